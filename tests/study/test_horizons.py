"""Nowcasts, horizons from the last published period, the release scored on, and lists of horizons."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from typer.testing import CliRunner

import quantml as qm
from quantml.cli.main import app
from quantml.engine.dataset import build_dataset
from quantml.errors import InputError
from tests import histories

MONTHS = pd.period_range("2000-01", periods=96, freq="M")
FIRST = pd.Series(np.random.default_rng(0).normal(size=96), MONTHS).ewm(2).mean()
RELEASED = pd.Series((MONTHS + 1).to_timestamp() + pd.Timedelta(days=9), MONTHS)  # the 10th of the next month
DECIDE, REFIT = qm.month_ends("2000-06", "2006-12"), qm.year_ends("2002")
TWICE_A_MONTH = pd.date_range("2000-06", "2006-12", freq="SMS")


@pytest.fixture
def data():
    """Each month is published on the 10th of the next, and raised by 1 in each of the two releases after."""
    vintages = [
        pd.DataFrame({"period": MONTHS, "known_at": RELEASED + pd.DateOffset(months=k), "value": FIRST + k})
        for k in range(3)
    ]
    store = qm.Data()
    store.add("my/x", pd.concat(vintages, ignore_index=True), freq="M")
    return store


def study(data, n=(0, 1, 3), start="decision", window=None, **options):
    x = data["my/x"]
    models = {"ols": LinearRegression(), "walk": qm.Forecast(x)}
    options = {"decide": DECIDE, "refit": REFIT, "window": window} | options
    return qm.Study({"x": x}, qm.ahead(x, n, start=start), models, **options)


@pytest.mark.parametrize(
    ("n", "start", "on_the_1st", "on_the_15th"),
    [(0, "decision", 0, 0), (2, "decision", 2, 2), (1, "published", -1, 0), (3, "published", 1, 2)],
)
@pytest.mark.parametrize(("score_on", "revision"), [("first", 0), (2, 1), ("latest", 2)])
def test_each_row_is_scored_on_its_period_and_release(
    data, n, start, on_the_1st, on_the_15th, score_on, revision
):
    result = study(data, n, start, decide=TWICE_A_MONTH, score_on=score_on).run()
    dates = result.outcomes.index
    expected = dates.to_period("M") + np.where(dates.day == 1, on_the_1st, on_the_15th)
    assert result.periods.tolist() == expected.tolist()
    assert result.released_at.tolist() == RELEASED[expected].tolist()
    np.testing.assert_allclose(result.outcomes, FIRST[expected] + revision)
    rmse = result.scores["rmse"]
    np.testing.assert_allclose(result.scores["relative_rmse"], rmse / rmse["benchmark"])


def test_the_release_scored_on_changes_no_forecast(data):
    first, latest = (study(data, 1, score_on=release).run() for release in ("first", "latest"))
    pd.testing.assert_frame_equal(first.forecasts, latest.forecasts)
    assert any("first release" in sentence for sentence in first.assumptions)
    assert any("typically 1 past the last published" in sentence for sentence in latest.assumptions)


def test_a_backcast_neither_learns_from_nor_is_scored_on_what_was_already_published(data):
    backcast = study(data, -1, decide=TWICE_A_MONTH)
    result, labels = backcast.run(), build_dataset(backcast).rows.labels
    assert (result.outcomes.notna() == (result.outcomes.index.day == 1)).all()
    assert (~np.isnan(labels.value) == (TWICE_A_MONTH.day == 1)).all()
    assert "Rows not scored (already published at the decision): 47 of 95." in result.assumptions
    with pytest.raises(InputError, match=r"already published.*release\(3\)"):
        study(data, -1).run()
    market = data["sample/Mkt"]  # its last decisions are past the end of the data
    with pytest.raises(InputError, match="already published"):
        qm.Study(
            {}, qm.ahead(market, 0), {"x": data["my/x"].fillna(0)}, qm.month_ends("2018"), benchmark=0
        ).run()
    revision = replace(study(data, -1), target=qm.ahead(data["my/x"].release(3), -1)).run()
    np.testing.assert_allclose(revision.outcomes, revision.forecasts["walk"] + 2)


@pytest.mark.parametrize("seed", range(18))
def test_no_label_or_period_depends_on_later_facts(seed, tmp_path):
    rng, freq = np.random.default_rng(seed), ["M", "D", "W-FRI"][seed % 3]
    n, start = [(0, "decision"), (-1, "decision"), (2, "published")][seed // 3 % 3]
    frame = histories.history(rng, freq, ["a", "b"] if seed >= 9 else None, n=30, style="revised")
    day = frame["known_at"].quantile(0.6).normalize()
    decide = pd.date_range(frame["known_at"].min(), day, periods=14).normalize().unique()
    seen = []
    for place, facts in enumerate([frame, histories.rewritten_after(rng, frame, day)]):
        store = qm.Data(tmp_path / str(place))
        store.add("my/x", facts, freq=freq)
        x = store["my/x"]
        own = qm.Study({"x": x}, qm.ahead(x, n, start=start), {"ols": LinearRegression()}, decide, decide)
        try:
            rows = build_dataset(own).rows
        except InputError as error:
            assert "already published" in str(error)
            continue
        assert (rows.labels.known_at > rows.day).all()
        seen.append(pd.DataFrame({fit: rows.labels.as_of(fit) for fit in rows.dates}, rows.index))
    if seen:
        pd.testing.assert_frame_equal(*seen)


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (0, {"how": "sum"}, "leaves none"),
        ([0, 1], {"start": "published"}, "already published"),
        (1, {"start": "publish"}, "Did you mean 'published'"),
        (-5000, {}, "100 years back"),
        (1.5, {}, "whole number"),
        ([1, "3"], {}, "whole number"),
        ([], {}, "list of 1 to"),
        (range(10**9), {}, "list of 1 to"),
        ([1, 3, 1], {}, "twice"),
    ],
)
def test_a_horizon_that_cannot_exist_is_refused(n, options, message):
    with pytest.raises(InputError, match=message):
        qm.ahead(qm.Data()["sample/Mkt"], n, **options)


@pytest.mark.parametrize("score_on", ["final", 0, 2.0, True, None, 500])
def test_a_release_that_cannot_be_scored_on_is_refused(data, score_on):
    with pytest.raises(InputError, match=r"score_on|no release"):
        study(data, score_on=score_on)


def test_each_horizon_of_a_list_is_its_ordinary_result_and_trial(data):
    results = study(data, [3, 0, 1], score_on="first").run()
    assert results.horizons == list(results) == [0, 1, 3]
    assert results.scores.index.names == ["horizon", "model"]
    assert results[0].forecast_trials == 6
    assert np.shares_memory(results[0].features.to_numpy(), results[3].features.to_numpy())
    alone = study(data, 3, score_on=1).run()
    assert alone.forecast_trials == 6
    pd.testing.assert_frame_equal(results.forecasts[3], alone.forecasts, check_names=False)
    pd.testing.assert_frame_equal(results.scores.loc[3], alone.scores)
    assert results.periods[3].tolist() == alone.periods.tolist()
    with pytest.raises(InputError, match=r"no horizon 2. Choose from: \[0, 1, 3\]"):
        results[2]
    with pytest.raises(AttributeError, match=r"as in \[0\].luck"):
        results.luck  # noqa: B018

    row = results.relative_rmse("walk").loc[(3, "ols")]
    pair = alone.outcomes, alone.forecasts["ols"], alone.forecasts["walk"]
    assert row["relative_rmse"] == pytest.approx(qm.metrics.rmse(*pair[:2]) / qm.metrics.rmse(*pair[::2]))
    assert row["diebold_mariano_p"] == pytest.approx(qm.metrics.diebold_mariano(*pair, horizon=3)["p_value"])


def test_errors_overlap_for_as_long_as_decisions_await_the_same_release(data):
    results = study(data, [0, 1], decide=TWICE_A_MONTH).run()
    assert [result.horizon for result in results.values()] == [3, 5]


def test_accuracy_is_grouped_by_days_to_release(data):
    result = study(data, 0, decide=TWICE_A_MONTH).run()
    table = result.by_days_to_release().xs("walk", level="model")
    errors = (result.forecasts["walk"] - result.outcomes).groupby(result.outcomes.index.day)
    assert table.index.tolist() == [40, 26]
    np.testing.assert_allclose(table["rmse"], errors.apply(lambda own: (own**2).mean() ** 0.5))
    assert table["n"].tolist() == errors.size().tolist()


def test_horizons_are_saved_loaded_and_reported_together(tmp_path):
    market = qm.Data()["sample/Mkt"]
    portfolio, models = qm.Portfolio(market, qm.sizing.Switch()), {"<ols>": LinearRegression()}
    features, target = {"trend": market.compound(6)}, qm.forward_return(market, [1, 3])
    results = qm.Study(features, target, models, DECIDE, REFIT, portfolio=portfolio, fill="same_close").run()
    results[1].save(tmp_path)
    loaded = qm.Result.load(results.save(tmp_path))
    for table in ("scores", "performance", "forecasts", "outcomes", "periods"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(results, table), check_freq=False)
    assert loaded[3].weights["<ols>"].tolist() == results[3].weights["<ols>"].tolist()
    assert str(loaded.periods.loc["2003-01-31", 3]) == "2003-04"
    assert repr(loaded) == repr(results)
    page = loaded.report(tmp_path / "report.html").read_text()
    assert "Relative RMSE by horizon" in page
    assert "<ols>" not in page + loaded._repr_html_()
    with pytest.raises(InputError, match="one series in each period"):
        loaded.plot.paths()


def recession(data, n=(3, 6, 12)):
    market = data["sample/Mkt"]
    features = {"trend": 100 * market.compound(6), "risk": 100 * market.rolling(6).std()}
    models = {"logit": LogisticRegression(), "mean": qm.Average("logit")}
    target = qm.ahead(data["nber/recession"], n, how="any", settle=12)
    return qm.Study(features, target, models, qm.month_ends("1960", "2009"), qm.year_ends("2005"), window=240)


def test_an_event_is_never_less_likely_within_a_longer_time():
    results = recession(qm.Data()).run()
    alone = np.column_stack([recession(qm.Data(), n).run().forecasts["logit"] for n in results])
    falls = (np.diff(alone) < 0).any(axis=1)
    assert falls.any()
    for model in ("logit", "mean"):
        np.testing.assert_allclose(results.forecasts.xs(model, axis=1, level="model"), np.sort(alone))
    assert (np.diff(results.benchmark) >= 0).all()
    assert any(f"were sorted: {falls.sum()}." in sentence for sentence in results.assumptions)
    day = results.forecasts.index[falls][0]
    np.testing.assert_allclose(qm.predict(recession, as_of=day).forecasts, results.forecasts.loc[day])


def test_a_lead_counts_to_the_onset_and_ignores_an_alarm_left_over():
    data, months = qm.Data(), pd.period_range("2000-01", periods=48, freq="M")
    for name, ones in {"event": [10, 11, 12, 20, 21, 35], "alarm": [7, 8, 9, 10, 11, 12, 13, 14, 23]}.items():
        facts = {"period": months, "known_at": months.end_time.normalize(), "value": np.isin(range(48), ones)}
        data.add(f"my/{name}", pd.DataFrame(facts).astype({"value": float}))
    for n in (1, 2, 9):
        target, models = qm.ahead(data["my/event"], n, "any"), {"alarm": qm.Forecast(data["my/alarm"])}
        episodes = qm.Study({}, target, models, qm.month_ends("2000"), benchmark=0.2).run().luck.episodes()
        np.testing.assert_equal(episodes["lead"].tolist(), [3, -3, np.nan])
        assert episodes["missed"].tolist() == [False, False, True]
        assert episodes["onset"].tolist() == months[[10, 20, 35]].tolist()


def test_predict_names_its_periods_and_repeats_the_backtest(data):
    def published(data):
        return study(data, [1, 3], "published", score_on="first")

    today = qm.predict(published, data, as_of="2005-06-30", since="2005-06-01")
    np.testing.assert_allclose(today.forecasts, published(data).run().forecasts.loc["2005-06-30"])
    assert today.periods.astype(str).tolist() == ["2005-06", "2005-08"]
    assert json.loads(today.to_json())["horizons"]["3"]["period"] == "2005-08"
    assert today[3].news["ols"].iloc[-1] == today[3].forecasts["ols"]
    late = qm.predict(lambda data: study(data, -1, decide=TWICE_A_MONTH), data, as_of="2005-06-20")
    assert "for 2005-05" in repr(late)
    assert "already published" in late.notes[0]


def test_the_audit_checks_every_horizon(data):
    assert qm.audit(lambda data: study(data, score_on="first"), data, cuts=1).passed

    def leaky(data):
        x = data["my/x"]
        return replace(study(data), target=qm.ahead(x - x.as_of().mean(), [0, 2]))

    assert [leak.kind for leak in qm.audit(leaky, data, cuts=1, dates=2).leaks] == ["target"]


def test_hindsight_scores_every_shortcut_on_the_same_releases(data):
    def nowcast(data):
        return study(data, [0, 1], score_on="first")

    prices = qm.hindsight(nowcast, data, shortcuts=["hindsight labels", "no release lag"])
    assert prices.scores.index.names == ["horizon", "shortcut", "model"]
    pd.testing.assert_frame_equal(prices[1].scores.loc["honest"], nowcast(data).run()[1].scores)
    walk = prices.table("rmse").loc[0, "walk"]
    assert walk["honest"] == walk["hindsight labels"] > 0
    assert walk["no release lag"] == 0  # it then reads the very value that it forecasts


def test_a_sweep_has_a_row_for_each_horizon(data):
    swept = qm.sweep(study, data, {"window": [12, 24]}, n_jobs=1)
    assert swept.table.index.names == ["window", "horizon", "model"]
    expected = study(data, 3, window=12).run()
    assert swept.table.loc[(12, 3, "ols"), "rmse"] == pytest.approx(expected.scores.loc["ols", "rmse"])
    pd.testing.assert_frame_equal(swept.result(window=12, horizon=3).forecasts, expected.forecasts)


def test_the_command_line_runs_a_list_of_horizons(data, tmp_path):
    file = tmp_path / "nowcast.py"
    file.write_text("from tests.study.test_horizons import study\n")
    done = CliRunner().invoke(app, ["run", str(file), "--out", str(tmp_path / "out")])
    assert "RMSE over the benchmark's" in done.output
    assert json.loads((tmp_path / "out/metrics.json").read_text())["horizons"] == [0, 1, 3]
    page = (tmp_path / "out/report.html").read_text()
    assert "Forecast paths over the outcome" in page
    assert "Accuracy by days to release" in page


@pytest.mark.parametrize(("n", "how"), [(0, "last"), (12, "any")])
def test_the_real_time_sahm_rule_calls_each_recession_months_after_it_began(reference, n, how):
    data = qm.Data()
    data.import_files(reference / "macro/alfred/UNRATE.csv.gz")
    models = {"sahm": qm.Forecast(qm.library.sahm_gap(data["fred/UNRATE"]) >= 0.5)}
    result = qm.Study(
        {}, qm.ahead(data["nber/recession"], n, how), models, qm.month_ends("1977", "2022")
    ).run()
    assert result.luck.episodes()["lead"].tolist() == [-3, -4, -4, -3, -4, -2]


def test_the_report_judges_the_trading_at_each_horizon(tmp_path):
    market = qm.Data()["sample/Mkt"]
    target, portfolio = qm.forward_return(market, [1, 3]), qm.Portfolio(market, qm.sizing.Switch())
    for signal, wins in ((market.compound(12), 2), (-market.compound(12), 0)):
        results = qm.Study(
            {},
            target,
            {"trend": signal},
            qm.month_ends("2000", "2012"),
            portfolio=portfolio,
            fill="same_close",
        ).run()
        cagr = results.performance["cagr"].unstack()
        assert (cagr["trend"] > cagr["benchmark"]).sum() == wins
        page = results.report(tmp_path / "report.html").read_text()
        assert f"Trading on the best forecasts beat its benchmark at {wins} of 2 horizons" in page
        assert f"Horizon 3: Trading on trend {'beat' if wins else 'lost to'} buy-and-hold" in page
