"""Studies on tiny worked tables and on simulated markets."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline

import quantml as qm
from quantml.errors import InputError, LookAheadError
from tests.histories import expression, history, rewritten_after
from tests.study.worked import MONTHS, levels, market, mean_study, published


@pytest.mark.parametrize(("how", "first"), [("last", 4), ("sum", 9), ("mean", 3), ("any", 1)])
def test_ahead_starts_after_the_decisions_own_period(how, first):
    x = levels("t/x", range(1, 13))
    outcomes = mean_study(qm.ahead(x, 3, how), x).frame()["outcome"]
    assert outcomes.iloc[0] == first
    assert outcomes.isna().tolist() == [False] * 9 + [True] * 3


def test_a_fit_sees_whole_windows_only_and_settling_waits_longer():
    x = levels("t/x", range(1, 13))
    assert mean_study(qm.ahead(x, 3), x).run().forecasts["mean"].iloc[0] == np.mean([4, 5, 6])
    settled = mean_study(qm.ahead(x, 3, settle=2), x).run()
    assert settled.forecasts["mean"].iloc[0] == 4
    assert mean_study(qm.ahead(x, 1), x, window=2).run().forecasts["mean"].iloc[0] == 5.5


def test_unsettled_outcomes_are_provisional():
    levels("t/x", range(1, 13))
    x = qm.Data().as_of("2020-12-31")["t/x"]
    result = mean_study(qm.ahead(x, 1, settle=2), x).run()
    assert result.provisional[result.provisional].index.month.tolist() == [10, 11]


def test_a_fit_sees_labels_as_they_stood_and_scores_use_the_latest():
    data, x = qm.Data(), levels("t/x", range(12))
    rows = [(month, month + pd.Timedelta(days=10), 1.0) for month in MONTHS]
    rows += [("2020-03", "2020-08-15", 13.0), ("2020-08", "2022-01-01", 7.0)]
    data.add("t/y", pd.DataFrame(rows, columns=["period", "known_at", "value"]), "M")
    result = mean_study(qm.ahead(data["t/y"], 1), x).run()
    assert result.forecasts["mean"]["2020-06":"2020-08"].tolist() == [1, 1, 3]
    assert result.benchmark.tolist() == pytest.approx(result.forecasts["mean"].tolist())
    assert result.outcomes["2020-07-31"] == 7


def test_a_target_of_latest_values_cannot_be_fitted_in_the_past():
    data = qm.Data()
    study = mean_study(
        qm.ahead(data["sample/aaa"], 1), data["sample/Mkt"], decide=qm.month_ends("2000"), refit=["2010"]
    )
    with pytest.raises(LookAheadError, match="sample/aaa has no vintage on 2010-12-31"):
        study.run()


def test_members_at_formation_earn_the_return_not_todays():
    data, r = qm.Data(), market("t/r", {"A": [0, 0.06], "B": [0, -0.2], "C": [0, 0.3]}, MONTHS[:2])
    spells = {
        "entity": list("ABC"),
        "start": ["2019-01-01", "2019-01-01", "2020-02-20"],
        "end": [None, "2020-02-20", None],
    }
    data.add("t/index", pd.DataFrame(spells), kind="membership")
    portfolio = qm.Portfolio(r, qm.sizing.EqualWeight())
    study = qm.Study(
        {},
        qm.forward_return(r, 1),
        {"all": r},
        MONTHS[:1],
        universe=data["t/index"],
        portfolio=portfolio,
        fill="same_close",
    )
    assert study.run().backtests["all"].returns.tolist() == pytest.approx([-0.07])


def test_target_transforms_leave_realised_returns_alone():
    r = market("t/r", {"a": [0.1] * 12, "b": [0.0] * 12, "c": [-0.04] * 12})
    plain, portfolio = qm.forward_return(r, 1), qm.Portfolio(r, qm.sizing.TopN(1))
    for target, first in [
        (plain.demean(), [0.08, -0.02, -0.06]),
        (plain.rank(), [1 / 3, 0, -1 / 3]),
        (plain > 0, [1, 0, 0]),
    ]:
        result = qm.Study({}, target, {"r": r}, MONTHS, portfolio=portfolio, fill="same_close").run()
        assert result.outcomes.iloc[:3].tolist() == pytest.approx(first)
        assert result.backtests["r"].returns.tolist() == pytest.approx([0.1] * 11)


def test_warm_up_is_dropped_and_a_later_gap_is_named():
    y = levels("t/y", range(12))
    x = levels("t/x", [1, 2, 3, 4, 5, 6, np.nan, 8, 9, 10, 11, 12]).latest(max_age="0D")
    assert mean_study(qm.ahead(y, 1), y.lag(2)).frame().index[0] == MONTHS[2]
    with pytest.raises(InputError, match=r"'x'.*2020-07-31"):
        replace(mean_study(qm.ahead(y, 1), x), models={"ols": LinearRegression()}).run()


def test_mistakes_in_a_study_are_named():
    x = levels("t/x", range(12))
    target = qm.ahead(x, 6)
    with pytest.raises(TypeError, match=r"features\['x'\].*looks ahead"):
        mean_study(target, target)
    with pytest.raises(InputError, match="2020-02-29"):
        mean_study(target, x, refit=qm.month_ends("2020-02")).run()
    with pytest.raises(InputError, match="refit= starts on 2024-01-31, and the data ends on 2020-12-31"):
        mean_study(target, x, refit=qm.month_ends("2024")).run()
    with pytest.raises(InputError, match="is a panel"):
        mean_study(target, levels("t/p", {"a": range(12)})).run()


@pytest.mark.parametrize(
    ("bare", "text"), [(qm.models.ARMA(2, 0), "ARMA(p=2, q=0)"), (qm.models.GARCH(), "GARCH()")]
)
def test_a_bare_time_series_model_is_shown_how_to_be_piped(bare, text):
    x = levels("t/x", range(12))
    study, piped = mean_study(qm.ahead(x, 1), x), f"data['source/field'].pipe(qm.models.{text})"
    for spelling, mistake in [
        (f"qm.Forecast({piped})", lambda: replace(study, models={"own": bare})),
        (f"qm.Forecast({piped})", lambda: qm.Forecast(bare)),
        (piped, lambda: replace(study, benchmark=bare)),
        (piped, lambda: replace(study, features={"own": bare})),
    ]:
        with pytest.raises(InputError) as refusal:
            mistake()
        assert str(refusal.value).endswith(f": {spelling}.")


def test_averages_combine_forecasts_and_discounting_favours_the_accurate():
    y = levels("t/y", [1.0] * 12)
    models = {"near": qm.Forecast(y + 1), "far": qm.Forecast(y + 3)}
    models |= {"mean": qm.Average("near", "far"), "weighted": qm.Average("near", "far", how="discounted")}
    forecasts = qm.Study({}, qm.ahead(y, 1), models, MONTHS).run().forecasts
    assert forecasts["mean"].tolist() == [3] * 12
    assert forecasts["weighted"].tolist() == pytest.approx([3] + [0.9 * 2 + 0.1 * 4] * 11)


def test_more_than_two_classes_reach_the_scores():
    data = qm.Data()
    target = qm.forward_return(data["sim/returns"], 1).classes(-0.03, 0.03)
    models = {"logit": LogisticRegression()}
    result = qm.Study(
        {"s": data["sim/signal"]}, target, models, qm.month_ends("2015"), ["2019-12-31"], fill="same_close"
    ).run()
    assert result.forecasts["logit"].sum(axis=1).to_numpy() == pytest.approx(1)
    assert result.scores.loc["logit", "auc"] > 0.5


def test_the_planted_signal_is_recovered():
    data = qm.Data().simulate(assets=400, periods=120, strength=0.1)
    features = {f"x{i}": data[f"sim/x{i}"] for i in range(1, 6)}
    target = qm.forward_return(data["sim/returns"], 1).demean()
    models = {"ridge": Ridge(), "truth": data["sim/signal"]}
    result = qm.Study(
        features, target, models, qm.month_ends("2016"), qm.year_ends("2018"), fill="same_close"
    ).run()
    ic = result.scores["rank_ic"]
    assert 0.07 < ic["truth"] < 0.11
    assert ic["ridge"] > 0.9 * ic["truth"]


def test_overlapping_labels_on_noise_show_no_skill_where_row_splits_do():
    data = qm.Data().simulate(assets=60, periods=96, features=12, strength=0, delistings=False)
    features = {f"x{i}": data[f"sim/x{i}"] for i in range(1, 13)}
    target, trees = (
        qm.forward_return(data["sim/returns"], 12).demean(),
        ExtraTreesRegressor(10, random_state=0),
    )
    study = qm.Study(
        features,
        target,
        {"trees": trees},
        qm.month_ends("2018"),
        qm.month_ends("2021", every=3),
        fill="same_close",
    )
    assert abs(study.run().scores.loc["trees", "rank_ic_t"]) < 2
    rows = study.frame().dropna()
    X, y = rows.drop(columns="outcome"), rows["outcome"]
    naive = [
        y.iloc[test].corr(
            pd.Series(trees.fit(X.iloc[train], y.iloc[train]).predict(X.iloc[test]), y.index[test]),
            "spearman",
        )
        for train, test in TimeSeriesSplit(8, test_size=60).split(X)
    ]
    assert np.mean(naive) > 0.5


@pytest.mark.parametrize("seed", range(24))
def test_nothing_published_later_changes_a_forecast_or_a_weight(seed, tmp_path):
    rng = np.random.default_rng(seed)
    entities = [None, list("uvwxyz")][seed % 2]
    frames = {name: history(rng, "M", entities, n=60) for name in ("t/a", "t/b", "t/y")}
    returns = history(rng, "M", entities, n=60, style="close")
    frames["t/r"] = returns.assign(value=returns["value"] / 20)
    build, fill = expression(rng, "Q"), ["next_close", "same_close"][rng.integers(2)]
    kind, cut = rng.integers(3), pd.Timestamp("2003-01-01") + pd.Timedelta(days=int(rng.integers(600)))

    def decided(path, tables):
        data = qm.Data(path)
        for name, table in tables.items():
            data.add(name, table, "M")
        y, r = data["t/y"], data["t/r"]
        target = [qm.ahead(y, 2, "sum", settle=1), qm.ahead(y.diff(), 1), qm.forward_return(r, 3)][kind]
        x = build(data["t/a"], data["t/b"])
        features = {"x": (x.rank() if entities else x).fillna(0), "a": data["t/a"]}
        model = make_pipeline(SimpleImputer(keep_empty_features=True), Ridge())
        study = qm.Study(
            features,
            target,
            {"m": model},
            pd.date_range("2000", "2005", freq="ME"),
            qm.quarter_ends("2002"),
            fill=fill,
        )
        forecasts = study.run().forecasts["m"].loc[:cut]
        sizing = qm.sizing.RankWeight() if entities else qm.sizing.Scale(-1, 1)
        return forecasts, qm.Portfolio(r, sizing).weights(forecasts.unstack() if entities else forecasts)

    changed = {name: rewritten_after(rng, frame, cut) for name, frame in frames.items()}
    (forecasts, weights), (again, weights_again) = (
        decided(tmp_path / "a", frames),
        decided(tmp_path / "b", changed),
    )
    common = again.index  # a store that has lost its later rows may end its study a little earlier
    assert common.equals(forecasts.index[: len(common)])
    assert common.get_level_values(0)[-1] > cut - pd.Timedelta(days=62)
    np.testing.assert_allclose(again, forecasts[common], atol=1e-9)
    np.testing.assert_allclose(weights_again, weights.loc[weights_again.index], atol=1e-7)


@pytest.mark.parametrize("freq", ["D", "M"])
def test_a_list_of_joins_and_exits_is_a_membership_unasked(freq):
    r = market("t/r", {name: [0.0] * 12 for name in "abc"})
    changes = {"a": [1, np.nan], "b": [1, 0], "c": [np.nan, 1]}
    index = published("t/index", changes, ["2020-01-02", "2020-09-10"], freq)
    rows = mean_study(qm.ahead(r, 1), r, universe=index).frame().reset_index("entity")
    assert rows["entity"].groupby(level=0).agg("".join).tolist() == ["ab"] * 8 + ["ac"] * 4


def test_a_member_that_snapshots_stop_listing_goes_stale():
    index = published("t/index", {"a": [1] * 12, "b": [1] + [np.nan] * 11}, MONTHS, "M")
    assert index.at(MONTHS[-1:])["b"].isna().all()


def test_numpy_and_pandas_spellings_work_or_name_the_remedy():
    x = levels("t/x", [4.0] * 12)
    spelt = [np.log(x), np.sqrt(x), np.float64(2) - x, np.float64(2) < x, x.clip(None, 3)]
    assert [one.at(MONTHS).iloc[0] for one in spelt] == [np.log(4), 2, -2, 1, 3]
    assert qm.month_ends("202001") == qm.month_ends("2020Q1") == qm.month_ends(2020)
    with pytest.raises(AttributeError, match=r"\.lag\(n\)"):
        x.shift(1)
    with pytest.raises(TypeError, match=r"\.pipe\(np\.tanh, causal=True\)"):
        np.tanh(x)
    with pytest.raises(TypeError, match="Finish it with a statistic"):
        mean_study(qm.ahead(x, 1), x.rolling(3))


def test_ids_stored_as_text_in_a_feature_still_trade():
    r, x = market("t/r", {2: [0.1] * 12, 10: [0.0] * 12}), levels("t/x", {"2": [1] * 12, "10": [0] * 12})
    portfolio = qm.Portfolio(r, qm.sizing.TopN(1))
    result = qm.Study(
        {}, qm.forward_return(r, 1), {"x": x}, MONTHS, portfolio=portfolio, fill="same_close"
    ).run()
    assert result.forecasts["x"][MONTHS[0]].to_dict() == {2: 1, 10: 0}
    assert result.backtests["x"].returns.tolist() == pytest.approx([0.1] * 11)


def test_the_input_whose_vintages_start_last_is_the_one_named():
    data, x = qm.Data(), levels("t/x", range(12))
    for name, known_at in (("t/early", "2020-03-15"), ("t/late", "2020-05-15")):
        first_vintage = pd.DataFrame({"period": ["2019-12", "2020-01"], "known_at": known_at, "value": 1.0})
        data.add(name, first_vintage, "M")
    features = {"early": data["t/early"], "late": data["t/late"]}
    with pytest.raises(LookAheadError, match=r"t/late has no vintage on 2020-01-31.*2020-05-15"):
        replace(mean_study(qm.ahead(x, 1), x), features=features).run()


@pytest.mark.parametrize("members", ["ABC", "ABCD"])
def test_members_that_the_returns_lack_are_counted_by_the_report_and_the_audit(members):
    market("t/r", dict(zip("ABC", np.random.default_rng(0).normal(0, 0.05, (3, 12)), strict=True)))
    spells = pd.DataFrame({"entity": list(members), "start": "2019-01-01", "end": None})
    qm.Data().add("t/member", spells, kind="membership")

    def study(data):
        returns = data["t/r"]
        return mean_study(qm.forward_return(returns), returns, universe=data["t/member"], fill="same_close")

    result, sentence = study(qm.Data()).run(), "left out: 25% of t/member on average, such as D."
    told = [" ".join(result.assumptions), " ".join(str(qm.audit(study)).split())]
    assert [sentence in text for text in told] == ["D" in members] * 2


def test_a_frequency_given_as_a_schedule_is_pointed_to_the_schedules():
    returns = market("t/r", np.arange(12) / 100)
    with pytest.raises(InputError, match=r"decide is 'ME'.*month_ends"):
        mean_study(qm.ahead(returns, 1), returns, decide="ME").run()
