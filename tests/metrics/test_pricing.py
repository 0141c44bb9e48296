"""Sorts, Fama-MacBeth, GRS and spanning, against pandas, statsmodels and published data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx

import quantml as qm
from quantml import metrics
from quantml.errors import InputError

MONTHS = pd.period_range("2001-01", periods=37, freq="M")


@pytest.fixture
def panel():
    """Returns, market values that follow them, a value signal that is related to size, and NYSE listings."""
    rng, assets = np.random.default_rng(0), [f"s{n:02}" for n in range(80)]
    returns = pd.DataFrame(rng.normal(0.01, 0.05, (37, 80)), MONTHS, assets)
    size = (1 + returns).cumprod() * rng.lognormal(0, 1, 80)
    value = rng.normal(size=size.shape) - 0.3 * np.log(size)
    return returns, size, value, pd.Series(np.arange(80) % 3 > 0, assets)


def test_a_single_sort_earns_the_next_returns_of_pandas_quantiles(panel):
    returns, _, value, _ = panel
    value = value.mask(value > 2)
    group = value.apply(lambda row: pd.qcut(row, 5, labels=False) + 1, axis=1).shift()
    expected = pd.DataFrame({n: returns.where(group == n).mean(axis=1) for n in range(1, 6)}).iloc[1:]
    for signal in (value, value.stack().sample(frac=1, random_state=0), value.to_timestamp(how="end")):
        found = qm.sort(signal, returns)
        np.testing.assert_allclose(found.returns, expected)
    np.testing.assert_allclose(qm.sort([value], returns.stack().swaplevel()).returns, expected)
    assert found.returns.index.equals(MONTHS[1:]) and found.counts.iloc[0].sum() == value.iloc[0].count()
    spread, table = expected[5] - expected[1], found.table(cash=0.001, lags=0)["mean"]
    assert table.loc["high-low"].tolist() == approx([spread.mean(), spread.mean() / spread.sem()])
    assert table.loc[2, "estimate"] == approx(expected[2].mean() - 0.001)


def six_portfolios(returns, size, value, nyse):
    """Fama and French's recipe: sort each June on NYSE breakpoints, and weight by last month's value."""
    rows = {}
    for month in MONTHS[6:]:
        june = MONTHS[(MONTHS.month == 6) & (month > MONTHS)][-1]
        big = size.loc[june] > size.loc[june, nyse].median()
        third = sum(value.loc[june] > value.loc[june, nyse].quantile(share) for share in (0.3, 0.7))
        weight = size.loc[month - 1]
        rows[month] = (returns.loc[month] * weight).groupby([big, third]).sum() / weight.groupby(
            [big, third]
        ).sum()
    return pd.DataFrame(rows).T.to_numpy()


def test_size_and_value_factors_from_features_or_frames_can_be_stored_and_traded(panel):
    returns, size, value, nyse = panel
    expected, data, junes = six_portfolios(*panel), qm.Data(), qm.month_ends("2001-06", every=12)
    data.add("us/returns", returns, kind="returns")
    for name, table in {"size": size, "value": value + 10, "nyse": size * 0 + 1 + nyse}.items():
        data.add(f"us/{name}", table, kind="price")
    features = data["us/returns"], data["us/size"], data["us/value"], data["us/nyse"] > 1
    for earned, cap, cheap, listed in (panel, features):
        by = {"size": cap, "value": cheap}
        found = qm.sort(by, earned, (2, [0.3, 0.7]), weights=cap, breakpoints=listed, decide=junes)
        np.testing.assert_allclose(found.returns, expected)
    np.testing.assert_allclose(found.factor("value"), expected @ [-0.5, 0, 0.5, -0.5, 0, 0.5])
    np.testing.assert_allclose(found.factor("size"), expected @ [-1, -1, -1, 1, 1, 1] / 3)
    data.add("my/HML", found.factor(), kind="excess_returns")
    np.testing.assert_allclose(data["my/HML"].as_of(), found.factor())
    traded = qm.backtest(found.weights(), returns, fill="same_close")
    np.testing.assert_allclose(traded.returns.iloc[::12], found.factor().iloc[::12])
    market = returns.mean(axis=1)
    alphas = found.table({"market": market, "RF": market * 0 + 0.002}, lags=2)
    fit = sm.OLS(expected[:, 5] - 0.002, sm.add_constant(market.iloc[6:].to_numpy()))
    fit = fit.fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert alphas.loc[2, 3].tolist() == approx([fit.params[0], fit.tvalues[0]])
    corner = found.table().loc["high-low", ("high-low", "estimate")]
    assert corner == approx((expected @ [1, 0, -1, -1, 0, 1]).mean())


def test_a_dependent_sort_fills_every_portfolio_and_an_empty_one_has_no_return(panel):
    returns, size, _, _ = panel
    by = {"size": size, "again": size}
    assert (qm.sort(by, returns, (2, 4), dependent=True).counts == 10).all(axis=None)
    independent = qm.sort(by, returns, 2)
    assert independent.returns.notna().all().tolist() == [True, False, False, True]
    assert independent.factor().empty and not independent.weights().any(axis=None)


def test_a_missing_return_is_never_dropped_unseen(panel):
    returns, _, value, _ = panel
    returns.iloc[20:, 0] = np.nan
    with pytest.raises(InputError, match="'s00' is held but has no return"):
        qm.sort(value, returns)
    found = qm.sort(value, returns, missing=-0.3)
    assert found.left_out == 17 and any("exit return" in note for note in found.notes)
    assert found.returns.notna().all(axis=None) and found.counts.iloc[-1].sum() == 79


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantiles": 1}, "number of groups"),
        ({"quantiles": [0.7, 0.3]}, "rising shares"),
        ({"quantiles": (2, 3)}, "one for each signal"),
        ({"dependent": True}, "needs two signals"),
        ({"weights": pd.DataFrame(-1.0, MONTHS, ["s00"])}, "negative"),
        ({"breakpoints": pd.DataFrame(False, MONTHS, ["s00"])}, "a breakpoint"),
    ],
)
def test_a_sort_that_makes_no_sense_is_refused(panel, settings, message):
    with pytest.raises(InputError, match=message):
        qm.sort(panel[2], panel[0], **settings)


def test_fama_macbeth_averages_weighted_slopes_and_counts_what_it_leaves_out(panel):
    returns, size, value, _ = panel
    y, value = returns.shift(-1), value.mask(value > 2)
    value.iloc[3] = 1.0
    rows = pd.concat({"y": y.stack(), "value": value.stack(), "size": size.stack() * 1e9}, axis=1).dropna()
    slopes = pd.DataFrame(
        sm.WLS(own["y"], sm.add_constant(own[["value", "size"]] / [1, 1e9]), own["size"]).fit().params
        / [1, 1, 1e9]
        for _, own in rows.drop(MONTHS[3], level=0).groupby(level=0)
    )
    found = metrics.fama_macbeth(y, {"value": value, "size": size * 1e9}, lags=0, weights=size)
    np.testing.assert_allclose(found[["estimate", "t"]].T, [slopes.mean(), slopes.mean() / slopes.sem()])
    assert found.loc["const", ["periods", "n", "left_out"]].tolist() == [
        35,
        len(rows) - 80,
        36 * 80 - len(rows) + 80,
    ]
    with pytest.raises(InputError, match="a mix of the others"):
        metrics.fama_macbeth(y, {"size": size, "twice": 2 * size})


def test_grs_of_one_portfolio_is_its_alphas_squared_t_and_spanning_is_least_squares(panel):
    returns = panel[0].iloc[:, :3]
    fit = sm.OLS(returns["s00"], sm.add_constant(returns.iloc[:, 1:])).fit()
    found = metrics.grs(returns["s00"], returns.iloc[::-1, 1:].to_timestamp(how="end"))
    assert [found["statistic"], found["p_value"]] == approx([fit.tvalues["const"] ** 2, fit.pvalues["const"]])
    assert metrics.grs(returns.to_numpy()[:, 0], returns.to_numpy()[:, 1:]).tolist() == approx(found.tolist())
    table = metrics.spanning(returns, lags=0)["s00"].dropna()
    np.testing.assert_allclose(table[["estimate", "t"]].T, [fit.params, fit.tvalues])
    for excess, factors, message in [
        (panel[0], returns, "more periods than portfolios"),
        (returns, returns["s01"], "mix of the others"),
        (returns["s00"], {"RF": returns["s01"]}, "no factor"),
    ]:
        with pytest.raises(InputError, match=message):
            metrics.grs(excess, factors)


def test_latex_puts_each_t_under_its_estimate(tmp_path):
    first = pd.DataFrame(
        {"estimate": [0.5, -0.25], "t": [3.456, -1], "p_value": [0.001, 0.3], "n": 40}, ["a", "b_%"]
    )
    text = qm.export_table(pd.concat({"(1)": first[:1], "(2)": first}, axis=1), tmp_path / "t.tex", digits=2)
    assert text.read_text().splitlines()[2:-2] == [
        r" & (1) & (2) \\",
        r"\midrule",
        r"a & 0.50$^{***}$ & 0.50$^{***}$ \\",
        r" & (3.46) & (3.46) \\",
        r"b\_\% &  & $-$0.25 \\",
        r" &  & ($-$1.00) \\",
        r"\midrule",
        r"n & 40 & 40 \\",
    ]


def test_industry_momentum_has_the_published_slope(reference):
    data, name = qm.Data(), "french/49_Industry_Portfolios"
    data.import_files(reference / "macro/french/49_Industry_Portfolios_CSV.zip")
    returns = data[name]
    X = {"momentum": returns.compound(11).lag(1), "last": returns, "size": data[f"{name}/size"].log()}
    frames = {key: feature.as_of().loc["1969-12":"2024-11"] for key, feature in X.items()}
    for table in (
        metrics.fama_macbeth(returns.as_of().shift(-1).loc["1969-12":"2024-11"], frames, lags=6),
        qm.fama_macbeth(
            X, qm.forward_return(returns), qm.month_ends("1969-12", "2024-11"), fill="same_close", lags=6
        ),
    ):
        assert table.loc["momentum", "estimate"] == approx(0.015248, abs=5e-7)
        assert table.loc["momentum", "t"] == approx(3.945, abs=5e-4)


def test_three_and_five_factors_fail_to_price_the_25_portfolios(reference):
    factors, portfolios = (
        pd.read_csv(reference / "macro/french" / file, index_col=0).loc[196307:201312]
        for file in ("F-F_Research_Data_5_Factors_2x3.csv", "25_Portfolios_5x5.CSV")
    )
    excess = portfolios.sub(factors.pop("RF"), axis=0)
    found = [metrics.grs(excess, factors.iloc[:, :count]) for count in (3, 5)]
    assert [test["statistic"] for test in found] == approx([3.677, 3.129], abs=5e-4)
    assert abs(metrics.spanning(factors, lags=0).loc["alpha", ("HML", "t")]) < 1  # as Fama and French found
