"""Universes, cross-sectional operators and the library of characteristics."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import quantml as qm
from quantml.errors import InputError

DAY = ["2021-01-31"]


def panel(name, **values):
    data = qm.Data()
    data.add(name, pd.DataFrame(values, pd.to_datetime(DAY)), "M", kind="price")
    return data[name]


def members(*spells):
    data = qm.Data()
    data.add("t/members", pd.DataFrame(spells, columns=["entity", "start", "end"]), kind="membership")
    return data["t/members"]


def row(feature, **options):
    return feature.at(DAY, **options).iloc[0].dropna().to_dict()


def test_a_spell_ends_only_when_it_ends():
    index = members(("a", "2000-01-01", "2010-06-15"), ("b", "2005-01-01", None))
    assert index.at(["2004-12-31", "2010-06-14", "2010-06-15"]).to_numpy().tolist() == [
        [1, 0],
        [1, 1],
        [0, 1],
    ]
    assert qm.Data().as_of("2004-12-31")["t/members"].at(["2020-01-01"]).to_dict("list") == {"a": [1]}


def test_universes_combine_across_frequencies_and_entities():
    index, price = members(("a", "2000-01-01", None), ("b", "2000-01-01", None)), panel("t/p", a=9, b=2, c=7)
    assert row(index & (price >= 5)) == {"a": 1, "b": 0, "c": 0}
    assert row(~index & (price >= 5)) == {"a": 0, "b": 0, "c": 1}
    assert row(index | (price >= 5)) == {"a": 1, "b": 1, "c": 1}
    assert row(price.where(index).top(1)) == {"a": 1, "b": 0}


def test_either_condition_suffices_where_the_other_has_no_data():
    assert row((panel("t/p", a=9, b=2) > 5) | (panel("t/q", b=1, c=7) > 5)) == {"a": 1, "b": 0, "c": 1}


def test_cross_sections_span_the_universe_alone():
    x, index = panel("t/x", a=1, b=3, c=100), members(("a", "2000-01-01", None), ("b", "2000-01-01", None))
    assert row(x.rank(), universe=index) == {"a": 0.5, "b": 1}
    assert row(x.neutralize(), universe=index) == {"a": -1, "b": 1}


def test_cross_sectional_operators_agree_with_pandas_and_statsmodels():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"x": rng.normal(size=40).round(1), "z": rng.normal(size=40), "g": rng.integers(3, size=40)}
    )
    frame.index = [f"e{i:02}" for i in range(40)]
    frame.loc["e03", "x"] = np.nan
    x, z, g = (panel(f"t/{name}", **frame[name]) for name in frame)
    own, keep = frame["x"], z > -9
    expected = [
        (x.rank(), own.rank(pct=True)),
        (x.zscore(), (own - own.mean()) / own.std()),
        (x.winsorize(0.1), own.clip(own.quantile(0.1), own.quantile(0.9))),
        (x.fill_median(), own.fillna(own.median())),
        (x.neutralize(g), own - own.groupby(frame["g"]).transform("mean")),
        (x.neutralize(g, on=z), smf.ols("x ~ z + C(g)", frame).fit().resid),
    ]
    for feature, answer in expected:
        assert row(feature, universe=keep) == pytest.approx(answer.dropna().to_dict())


def test_filling_gaps_invents_no_entity():
    data = qm.Data()
    x = data["sim/x1"].at(["2005-06-30"]).iloc[0]
    assert data["sim/x1"].fill_median().at(["2005-06-30"]).iloc[0].count() < 1.2 * x.count()


def test_a_macro_series_spreads_across_assets():
    assert row(panel("t/x", a=1, b=2) * qm.Data()["nber/recession"].latest() + 1) == {"a": 2, "b": 3}


def test_a_series_has_no_cross_section():
    with pytest.raises(InputError, match="single series"):
        qm.Data()["sample/Mkt"].rank()


def test_the_library_agrees_with_textbook_formulas():
    data, lib = qm.Data(), qm.library
    returns, market, daily = data["sim/returns"], data["sim/market"], data["sample/sp500/returns"]
    r, m, price = (
        returns.as_of("2010-12").dropna(axis=1),
        market.as_of("2010-12"),
        data["sample/sp500/price"].as_of(),
    )
    firm = r.columns[0]
    for feature, answer in [
        (lib.momentum(returns), (1 + r[firm].iloc[-12:-1]).prod() - 1),
        (lib.reversal(returns), -r[firm].iloc[-1]),
        (lib.volatility(returns), r[firm].iloc[-12:].std()),
        (lib.beta(returns, market), np.polyfit(m.iloc[-60:], r[firm].iloc[-60:], 1)[0]),
    ]:
        assert feature.at(["2010-12"])[firm].item() == pytest.approx(answer)
    assert lib.moving_average_gap(daily).as_of().iloc[-1] == pytest.approx(
        price.iloc[-1] / price.iloc[-200:].mean() - 1
    )
    gain = loss = 0.0
    for change in price.diff().dropna():
        gain, loss = (13 * gain + max(change, 0)) / 14, (13 * loss + max(-change, 0)) / 14
    assert lib.rsi(daily).as_of().iloc[-1] == pytest.approx(100 - 100 / (1 + gain / loss))


def test_accounting_ratios_use_the_last_filing():
    data, day = qm.Data(), ["2010-06-30"]
    book, cap, earnings, assets = (
        data[f"sim/{name}"] for name in ("book_equity", "cap", "earnings", "assets")
    )
    firm = earnings.as_of(day[0]).iloc[-9:-1].dropna(axis=1).columns[0]
    filed = {f: f.as_of(day[0])[firm].dropna() for f in (book, cap, earnings, assets)}
    assert filed[book].index[-1] < pd.Period("2010Q2")
    assert qm.library.book_to_market(book, cap).at(day)[firm].item() == pytest.approx(
        filed[book].iloc[-1] / filed[cap].iloc[-1]
    )
    assert qm.library.profitability(earnings, assets).at(day)[firm].item() == pytest.approx(
        filed[earnings].iloc[-4:].sum() / filed[assets].iloc[-1]
    )
