"""Any operator on any other: past cross-sections, and panels that are picked from, reduced or assembled."""

import re

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.clock import periods
from quantml.errors import InputError, UnknownNameError
from quantml.features.expressions import read_one
from quantml.features.grid import Grid
from tests.features.test_vintages import SLOWER, stored, world
from tests.histories import PANEL_STEPS, STEPS, history, rewritten_after

DAYS = pd.bdate_range("2021-01-04", periods=60)
MONTHS = pd.date_range("2015-01-31", periods=60, freq="ME")
SPELLS = [("a", 0, None), ("b", 0, 30), ("c", 20, None), ("d", 0, None), ("f", 45, None)]


def market(index, seed=0):
    """Stored returns and a membership, each with its frame."""
    data, rng = qm.Data(), np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(0, 0.02, (len(index), 6)), index, list("abcdef"))
    inside = pd.DataFrame(False, index, frame.columns)
    for name, start, end in SPELLS:
        inside.loc[index[start:end], name] = True
    spells = [(name, index[start], end and index[end]) for name, start, end in SPELLS]
    data.add(f"t/r{seed}", frame, kind="returns")
    data.add("t/members", pd.DataFrame(spells, columns=["entity", "start", "end"]), kind="membership")
    return data[f"t/r{seed}"], frame, data["t/members"], inside


def same(found, expected):
    assert np.isfinite(np.asarray(expected, float)).any()
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(2 * len(PANEL_STEPS)))
def test_nothing_published_later_changes_a_nested_expression(seed, tmp_path):
    rng, freq, frames, dates = world(5000 + seed + seed // 4)
    frames["t/a"] = history(rng, freq, list("xyzv"))
    frames["t/u"] = history(rng, freq, list("xyzw"), style="late")
    inner, outer = (STEPS[number][0] for number in rng.integers(len(STEPS), size=2))
    second, slower = PANEL_STEPS[rng.integers(len(PANEL_STEPS))], rng.random() < 0.2

    def build(data):
        nested = outer(PANEL_STEPS[seed // 2](inner(data["t/a"]), data["t/b"]))
        nested = second(nested, data["t/b"]) if seed % 3 == 0 else nested
        return nested.resample(SLOWER[freq]).mean() if slower else nested.rolling(2, 1).mean()

    cut = dates[rng.integers(20, len(dates))]
    changed = {name: rewritten_after(rng, frame, cut) for name, frame in frames.items()}
    whole, other = stored(tmp_path / "a", frames, freq), stored(tmp_path / "b", changed, freq)
    features = [(build(data), data) for data in (whole, other, whole.as_of(cut))]
    past = dates[dates <= cut]  # a view that ends at the cut has nothing to add after it
    expected, *answers = (
        feature.at(days, data["t/u"] > -1 if seed % 2 else None).loc[:cut].dropna(axis=1, how="all")
        for (feature, data), days in zip(features, (dates, dates, past), strict=True)
    )
    for answer in answers:
        pd.testing.assert_frame_equal(answer, expected, rtol=1e-7, atol=1e-9)
    node = features[0][0].node
    grid = Grid.full(periods.to_days(dates[::4]), node.entities)
    np.testing.assert_allclose(read_one(node, grid), read_one(node, grid, plain=True), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("index", [DAYS, MONTHS])
def test_past_ranks_are_taken_in_each_days_own_universe(index):
    (x, frame, members, inside), (y, other, _, _) = market(index), market(index, 1)
    a, b = (table.where(inside).rank(axis=1, pct=True) for table in (frame, other))
    same(x.rank().rolling(5).mean().at(index, members), a.rolling(5).mean())
    same(x.where(members).rank().rolling(5).mean().at(index), a.rolling(5).mean())
    same(x.rank().rolling(5).cov(y.rank()).at(index, members), a.rolling(5).cov(b))
    same(
        x.rank().diff(2).rank().lag().at(index, members),
        a.diff(2).rank(axis=1, pct=True).shift().where(inside),
    )
    same(x.rank().lag().at(index), frame.rank(axis=1, pct=True).shift())
    rows = a.stack().dropna().index[::-3]
    same(x.rank().lag().at(rows, members), a.shift().stack().reindex(rows))
    same(members.rolling(3).sum().at(index[-1:]).iloc[0], [3, 0, 3, 3, 3])


def test_a_month_that_ends_on_a_holiday_is_ranked_at_its_end():
    x, frame, _, _ = market(pd.bdate_range("2021-02-01", "2021-07-30").drop(pd.Timestamp("2021-05-31")))
    expected = frame.resample("ME").sum().rank(axis=1, pct=True).rolling(2).mean()
    same(x.resample("M").sum().rank().rolling(2).mean().at(expected.index), expected)


def test_a_revision_leaves_past_cross_sections_as_first_seen():
    data = qm.Data()
    rows = [
        ("a", "2020-01", "2020-02-10", 1),
        ("b", "2020-01", "2020-02-10", 2),
        ("a", "2020-01", "2020-03-10", 3),
    ]
    rows += [("a", "2020-02", "2020-03-10", 5), ("b", "2020-02", "2020-03-10", 4)]
    data.add("t/x", pd.DataFrame(rows, columns=["entity", "period", "known_at", "value"]), "M")
    x = data["t/x"]
    same(x.rank().lag().at(["2020-03-15"]), [[0.5, 1]])
    same(x.lag().rank().at(["2020-03-15"]), [[1, 0.5]])
    same(x.fillna(0).lag().at(["2020-03-15"]), [[3, 2]])


@pytest.mark.parametrize("index", [DAYS, MONTHS])
def test_fillna_and_where_run_along_periods_as_in_pandas(index):
    _, frame, _, _ = market(index)
    frame = frame.mask(np.random.default_rng(2).random(frame.shape) < 0.1).assign(a=frame["a"])
    frame.iloc[0] = 0.01
    qm.Data().add("t/holes", frame, kind="returns")
    x = qm.Data()["t/holes"]
    same(x.fillna(0).rolling(5).sum().at(index), frame.fillna(0).rolling(5).sum())
    same(
        x.where(x < 0).fillna(0).rolling(5).std().at(index), frame.where(frame < 0).fillna(0).rolling(5).std()
    )
    same(x.across("mean").at(index), frame.mean(axis=1))
    same(x.across("mean").as_of(), frame.mean(axis=1))
    same(x.latest().across("count").at(index), np.full(len(index), 6))


def test_panels_are_picked_from_reduced_and_assembled():
    (x, frame, members, inside), (y, other, _, _) = market(DAYS), market(DAYS, 1)
    weights, groups = other.abs(), other > 0
    by_group = frame.stack().groupby([frame.stack().index.get_level_values(0), groups.stack()])
    mean = frame.where(inside).mean(axis=1)
    for feature, expected in [
        (x["c"].rolling(3).mean(), frame["c"].rolling(3).mean()),
        (x.diff()[["e", "b"]].rank(), frame.diff()[["b", "e"]].rank(axis=1, pct=True)),
        (x.rank()["c"], frame.rank(axis=1, pct=True)["c"]),
        (x.rank().lag()[["a", "c"]], frame.rank(axis=1, pct=True).shift()[["a", "c"]]),
        (
            x.rolling(9).beta(x["a"]),
            frame.rolling(9).cov(frame["a"]).div(frame["a"].rolling(9).var(), axis=0),
        ),
        (x.across("mean", weights=y.abs()), (frame * weights).sum(axis=1) / weights.sum(axis=1)),
        (x.across("median", by=y > 0), by_group.transform("median").unstack()),
        (x.where(members).across("mean").compound(4), (1 + mean).rolling(4).apply(np.prod) - 1),
        (qm.panel({"q": x["a"], "p": y["b"]}).diff(), pd.concat([other["b"], frame["a"]], axis=1).diff()),
        (x.pipe(lambda a, b, c: (a * b).div(c, axis=0), y, y["a"]), (frame * other).div(other["a"], axis=0)),
        (x.where(x > y, 0).rolling(2).sum(), frame.where(frame > other, 0).rolling(2).sum()),
        (np.maximum(x, y) - np.sign(y), np.maximum(frame, other) - np.sign(other)),
    ]:
        same(feature.at(DAYS), expected)
    same(x.across("mean").at(DAYS, members), mean)


def test_an_assembled_panel_keeps_each_series_own_days_and_frequency():
    data = qm.Data()
    weekdays, every_day = DAYS[:10], pd.date_range(DAYS[0], DAYS[9])
    for name, index in {
        "stock": weekdays,
        "coin": every_day,
        "slow": MONTHS + pd.offsets.MonthEnd(12),
    }.items():
        data.add(f"t/{name}", pd.Series(np.arange(1.0, len(index) + 1), index), kind="price")
    fast = {"stock": data["t/stock"], "coin": data["t/coin"]}
    same(qm.panel(fast).lag().at(["2021-01-10", "2021-01-11"]), [[6, 4], [7, 5]])
    same(qm.panel({**fast, "slow": data["t/slow"]}).rank().lag().at(["2021-01-12"]), [[2 / 3, 1, 1 / 3]])


def test_series_of_two_exchanges_are_traded_as_a_panel():
    data, days = qm.Data(), pd.bdate_range("2021-01-12", "2021-01-29")
    data.add("t/jp", pd.Series(0.01, days), kind="returns", calendar="XTKS")
    data.add("t/us", pd.Series(0.02, days.drop(pd.Timestamp("2021-01-18"))), kind="returns", calendar="XNYS")
    both = qm.panel({"jp": data["t/jp"], "us": data["t/us"]})
    study = qm.Study({}, qm.forward_return(both), {"m": both}, ["2021-01-13", "2021-01-20"])
    same(study.frame()["outcome"].iloc[:2], [1.01**5 - 1, 1.02**4 - 1])


def test_a_study_takes_past_cross_sections_among_its_own_rows():
    _, frame, members, inside = market(MONTHS)
    frame.iloc[40:, 3] = np.nan  # a member whose last return stays fresh for months after it stops trading
    qm.Data().add("t/dying", frame, kind="returns")
    x = qm.Data()["t/dying"]
    features = {"ranks": x.rank().rolling(3).mean(), "market": x.across("mean").lag()}
    target = qm.forward_return(x, excess=x.across("mean"))
    study = qm.Study(features, target, {"m": x}, qm.month_ends("2015"), universe=members, fill="same_close")
    found, own = study.frame(), frame.where(inside)
    ranks, dates = own.rank(axis=1, pct=True).rolling(3).mean(), found.index.get_level_values(0)
    same(found["ranks"], ranks.stack().reindex(found.index))
    same(found["market"], own.mean(axis=1).shift()[dates])
    excess = frame.sub(own.mean(axis=1), axis=0).shift(-1).stack().reindex(found.index)
    same(found["outcome"][excess.notna()], excess.dropna())


def test_a_study_on_the_new_operators_passes_its_audit_and_predicts():
    market(DAYS)

    def study(data):
        x = data["t/r0"]
        assets = qm.panel({"a": x["a"], "c": x["c"], "d": x["d"]})
        features = {"ranks": assets.rank().rolling(3).mean(), "breadth": (x > 0).across("mean").lag()}
        portfolio = qm.Portfolio(assets, qm.sizing.TopN(1))
        options = {"universe": data["t/members"], "portfolio": portfolio, "dtype": "float32"}
        models = {"ols": qm.model("ols", "regression")}
        return qm.Study(features, qm.forward_return(assets), models, DAYS, DAYS[[30, 45]], **options)

    result = study(qm.Data()).run()
    assert set(study(qm.Data()).frame().dtypes[:2]) == {np.dtype("float32")}
    assert qm.audit(study).passed
    latest = qm.predict(study, as_of=DAYS[50]).forecasts
    np.testing.assert_allclose(latest["ols"], result.forecasts["ols"].loc[DAYS[50]], rtol=1e-5)


@pytest.mark.parametrize("name", ["shift", "mean", "quantile", "corr", "interpolate", "expanding", "groupby"])
def test_what_an_error_advises_works(name):
    x, *_ = market(DAYS)
    for feature in (x, x.rank()):
        with pytest.raises(AttributeError) as method:
            getattr(feature, name)
        with pytest.raises(TypeError) as function:
            np.arctan2(feature, feature)
        for error in (method, function):
            for call in re.findall(r"(?:[Uu]se|or) (\.\S+(?: x: \S+|(?<=,) \S+)*\))", str(error.value)) or [
                ""
            ]:
                names = {"x": feature, "np": np, "n": 3, "y": x, "other_feature": x, "groups": x > 0}
                assert call
                assert np.isfinite(np.asarray(eval(f"x{call}", names).at(DAYS[-1:]))).all()


def test_the_advice_for_a_windows_apply_works():
    x, frame, *_ = market(DAYS)
    with pytest.raises(InputError) as error:
        x.rolling(3).apply(np.prod)
    advised = eval("x" + str(error.value).partition("use ")[2][:-1], {"x": x, "fn": np.prod})
    for feature in (advised, x.rolling(3).prod()):
        same(feature.at(DAYS), frame.rolling(3).apply(np.prod))


def test_bad_picks_and_panels_are_refused():
    x, *_ = market(DAYS)
    with pytest.raises(UnknownNameError, match="no entity 'z'"):
        x[["a", "z"]]
    for build, message in [
        (lambda: x["a"]["a"], "single series"),
        (lambda: x[x > 0], "ids of entities"),
        (lambda: x[[]], "got none"),
        (lambda: qm.panel({"all": x}), "is the panel"),
        (lambda: x.across("average"), "Choose from"),
        (lambda: x.across("max", weights=x), "goes with"),
        (lambda: qm.maximum(x), "two or more"),
    ]:
        with pytest.raises(InputError, match=message):
            build()


def test_the_covariance_of_ranks_among_sp500_members(reference):
    """The figures were worked out in pandas alone, from each day's members."""
    data, folder = qm.Data(), reference / "equity"
    table = pd.read_parquet(folder / "prices/sp500_wiki_daily.parquet")
    table["date"] = pd.to_datetime(table["date"])
    table = table[table["date"].between("2007-12", "2016-01-10")]
    close, volume, returns = (
        table.pivot(index="date", columns="ticker", values=name).astype(float)
        for name in ("close", "volume", "ret")
    )
    data.add("sp/close", close, kind="price")
    data.add("sp/volume", volume, kind="price", suspects="keep")
    spells = pd.read_csv(folder / "membership/sp500_spells.csv").set_axis(["entity", "start", "end"], axis=1)
    data.add("sp/members", spells, kind="membership")
    alpha = -data["sp/close"].rank().rolling(5).cov(data["sp/volume"].rank())
    days, later = close.loc["2008":"2015"].index, returns.shift(-2)
    signal = alpha.at(days, data["sp/members"]).round(12)
    assert signal.loc["2015-06-30", "AAPL"] == pytest.approx(-6.63e-6, abs=5e-9)
    assert qm.metrics.rank_ic(signal, later).mean() == pytest.approx(0.00339, abs=2e-5)
    # The rest of the gap is a stock with no quote: it stays in the ranks at its last close, and its windows
    # skip the day. pandas drops it from both.
    quoted = data["sp/members"] & (data["sp/close"].latest(max_age=0) > 0)
    signal = alpha.at(days, quoted).round(12).where(close.rolling(5).count() == 5)
    assert qm.metrics.rank_ic(signal, later).mean() == pytest.approx(0.0033948, abs=1e-7)
