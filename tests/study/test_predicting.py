"""One decision by the backtest's code: its date, its explanation and its track record."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import quantml as qm
from quantml.clock import periods
from quantml.errors import InputError

MONTHS = pd.date_range("2020-01-31", periods=12, freq="ME")
SIZING = qm.sizing.Scale(-0.02, 0.02)


@pytest.fixture
def today(monkeypatch):
    return lambda date: monkeypatch.setattr(periods, "today", lambda: periods.to_day(date))


def timing(data, sizing=SIZING, **settings):
    market = data["sample/Mkt"]
    defaults = {
        "features": {"trend": market.compound(6), "credit": data["sample/baa"].assume_lag("5D").diff(3)},
        "target": qm.forward_return(market, 2),
        "models": {"ols": LinearRegression()},
        "decide": qm.month_ends("2005"),
        "refit": qm.quarter_ends("2012"),
        "portfolio": qm.Portfolio(market, sizing),
        "fill": "next_close",
    }
    return qm.Study(**defaults | settings)


def stocks(data, sizing=None, **settings):
    returns = data["sim/returns"]
    defaults = {
        "features": {
            "x1": data["sim/x1"].rank(),
            "debt": (data["sim/debt"] / data["sim/assets"]).fill_median(),
        },
        "target": qm.forward_return(returns, 1).demean(),
        "models": {"ridge": Ridge(), "raw": data["sim/x2"]},
        "decide": qm.month_ends("2021-07"),
        "refit": qm.quarter_ends("2023"),
        "portfolio": qm.Portfolio(returns, sizing or qm.sizing.LongShort(4), missing="hold"),
        "fill": "same_close",
    }
    return qm.Study(**defaults | settings)


def assert_equals_the_backtest(build, dates, data=None):
    data = data or qm.Data()
    result = build(data).run()
    for date in dates:
        prediction = qm.predict(build, data, as_of=date)
        expected = result.forecasts.loc[prediction.decided_at]
        assert prediction.forecasts.index.equals(expected.index)
        np.testing.assert_allclose(prediction.forecasts, expected, atol=1e-9)
        for name, weights in result.weights.items():
            row, own = weights.loc[: prediction.decided_at].iloc[-1], prediction.weights[name]
            own = own.reindex(row.index, fill_value=0) if weights.ndim == 2 else own
            np.testing.assert_allclose(own, row, atol=1e-9)
        np.testing.assert_allclose(prediction.drivers.sum(axis=1), np.ravel(expected.T), atol=1e-9)
        if prediction.change is not None:
            steps = prediction.change.drop(columns="forecast").sum(axis=1)
            np.testing.assert_allclose(steps, prediction.change["forecast"], atol=1e-14)
    return prediction


@pytest.mark.parametrize("settings", [{}, {"fill": "same_close", "window": 30, "half_life": 12}])
def test_a_series_is_decided_as_in_the_backtest(settings):
    assert_equals_the_backtest(
        lambda data: timing(data, **settings), ["2012-03-31", "2014-06-30", "2018-11-30"]
    )


@pytest.mark.parametrize("sizing", [None, qm.sizing.Capped(qm.sizing.Overlapping(qm.sizing.TopN(3), 7), 0.2)])
def test_a_panel_with_deaths_and_restatements_is_decided_as_in_the_backtest(sizing):
    data = qm.Data().simulate(assets=40, periods=60)
    assert_equals_the_backtest(lambda data: stocks(data, sizing), ["2023-05-31", "2025-06-30"], data)


def test_three_classes_are_decided_as_in_the_backtest():
    def build(data):
        target = qm.forward_return(data["sim/returns"], 1).classes(-0.03, 0.03)
        return stocks(data, target=target, models={"logit": LogisticRegression(tol=1e-12)})

    prediction = assert_equals_the_backtest(build, ["2024-06-30"], qm.Data().simulate(assets=30, periods=60))
    assert list(json.loads(prediction.to_json())["forecasts"]["logit"]) == ["0", "1", "2"]
    assert "logit 2" in repr(prediction)


@pytest.mark.parametrize(
    ("start", "dates"), [("2005", ["2014-03-31", "2015-09-30"]), ("2011-10", ["2013-03-31"])]
)
def test_choices_come_from_the_last_tuning_even_if_its_window_was_too_short(start, dates):
    search = GridSearchCV(
        DecisionTreeRegressor(), {"max_depth": [1, 2, 6]}, cv=2, scoring="neg_mean_squared_error"
    )

    def build(data):
        schedules = {"decide": qm.month_ends(start, "2015"), "tune": qm.year_ends("2013", every=2)}
        return timing(data, models={"tree": search}, **schedules)

    assert_equals_the_backtest(build, dates)


@pytest.mark.parametrize("how", ["median", "discounted"])
def test_averages_are_decided_as_in_the_backtest(how):
    def build(data):
        models = {"ols": LinearRegression(), "bill": qm.Forecast(data["sample/RF"]), "mean": DummyRegressor()}
        return timing(data, models={**models, "all": qm.Average("ols", "bill", "mean", how=how)})

    prediction = assert_equals_the_backtest(build, ["2015-06-30"])
    assert prediction.change.loc["all", "refitting"] != 0
    assert qm.predict(build, as_of="2015-06-30", model="all").forecasts.equals(prediction.forecasts)


@pytest.mark.parametrize(
    "sizing",
    [
        qm.sizing.Overlapping(SIZING, 9),
        lambda forecasts: (forecasts > forecasts.expanding().mean()) * forecasts.ewm(span=40).mean() * 50,
        lambda forecasts: 50 * forecasts[forecasts.index.month == 12],
    ],
)
def test_sizing_sees_the_earlier_decisions_that_it_depends_on(sizing):
    assert_equals_the_backtest(lambda data: timing(data, sizing), ["2013-01-31", "2016-08-31"])


def test_only_the_last_fits_are_made_and_no_run_is_recorded():
    sizes = set()

    class Counting(DummyRegressor):
        def fit(self, X, y):
            sizes.add(len(X))
            return super().fit(X, y)

    qm.predict(lambda data: timing(data, models={"m": Counting()}), as_of="2016-06-30", n_jobs=1)
    assert len(sizes) == 2
    assert qm.runs().empty


def test_a_day_between_decisions_gets_its_own_features_and_the_latest_scheduled_fit():
    for fill in ("next_close", "same_close"):
        prediction = qm.predict(timing, as_of="2015-08-12", parameters={"fill": fill})
        study = timing(qm.Data(), fill=fill)
        X = pd.DataFrame({name: one.at(["2015-08-12"]) for name, one in study.features.items()})
        fit = study.run().runs["ols"].fit_on(periods.to_day("2015-06-30"))
        dates = [prediction.decided_at, prediction.previous_at, prediction.fitted_at]
        assert [str(date.date()) for date in dates] == ["2015-08-12", "2015-07-31", "2015-06-30"]
        assert prediction.forecasts["ols"] == pytest.approx(fit.forecast(X).iloc[0, 0])
        assert prediction.inputs.loc["sample/baa"].tolist() == [
            "2015-07",
            pd.Timestamp("2015-08-05"),
            12,
            135,
        ]


def test_a_month_that_ends_on_a_weekend_is_decided_and_refitted_at_its_last_close(today):
    def build(data):
        returns = data["t/r"]
        settings = {"features": {"trend": returns.compound(20)}, "target": qm.forward_return(returns, 1)}
        portfolio = qm.Portfolio(returns, SIZING)
        return timing(data, **settings, refit=qm.month_ends("2009"), portfolio=portfolio, fill="same_close")

    data, returns = qm.Data(), qm.Data()["sample/sp500/returns"].as_of().to_timestamp()["2004":"2010"]
    data.add("t/r", returns[:"2010-05-28"], kind="returns")
    today("2010-05-28")
    on_the_day = qm.predict(build)
    today("2011-01-01")
    data.add("t/r", returns, kind="returns")
    later = assert_equals_the_backtest(build, ["2010-05-28", "2010-05-31"])
    assert later.decided_at == on_the_day.fitted_at == pd.Timestamp("2010-05-28")
    assert on_the_day.forecasts["ols"] == pytest.approx(later.forecasts["ols"])
    assert "decided at the close of 2010-05-28" in later.notes[0]


def test_a_schedule_with_an_end_still_decides_today_and_says_that_it_has_stopped_learning(today):
    def build(data):
        return timing(data, decide=qm.month_ends("2005", "2013"), refit=qm.quarter_ends("2012", "2013"))

    today("2016-02-10")
    prediction = qm.predict(build)
    dates = [prediction.decided_at, prediction.previous_at, prediction.fitted_at]
    assert [str(date.date()) for date in dates] == ["2016-02-10", "2016-01-31", "2013-12-31"]
    assert any("refit= ended on 2013-12-31" in note for note in prediction.notes)


def revised(data):
    """y is twice last month's growth of x, except in November, when October's x is also revised."""
    x = np.cumsum(np.arange(1.0, 13))
    rows = [*zip(MONTHS, MONTHS, x, strict=True), (MONTHS[9], "2020-11-20", x[9] + 3)]
    data.add("t/x", pd.DataFrame(rows, columns=["period", "known_at", "value"]), "M")
    y = 2 * np.arange(12.0) + 5 * (np.arange(12) == 10)
    data.add("t/y", pd.DataFrame({"period": MONTHS, "known_at": MONTHS, "value": y}), "M")

    def build(data, growth=None):
        features = {"growth": (growth or (lambda x: x))(data["t/x"].diff())}
        models = {"ols": LinearRegression()}
        return qm.Study(
            features, qm.ahead(data["t/y"], 1), models, qm.month_ends("2020"), qm.month_ends("2020-06")
        )

    return build


def test_the_change_splits_into_new_data_revisions_and_refitting():
    change = qm.predict(revised(qm.Data()), as_of="2020-11-30").change.loc["ols"]
    # October's growth goes from 10 to 13, and November's is then 8.
    refitted = np.polyval(np.polyfit(range(2, 11), [*range(4, 20, 2), 25], 1), 8)
    expected = {
        "previous": 20,
        "new_data": -10,
        "revisions": 6,
        "refitting": refitted - 16,
        "forecast": refitted,
    }
    assert change.to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("count", [3, 9])
def test_a_linear_models_drivers_are_its_slopes_times_the_distance_from_the_median(count):
    def build(data):
        return timing(data, features={f"lag {n}": data["sample/Mkt"].lag(n) for n in range(count)})

    prediction, frame = qm.predict(build, as_of="2015-06-30"), build(qm.Data()).frame()
    training = frame[:"2015-03-31"]
    X, y = training.drop(columns="outcome"), training["outcome"]
    expected = LinearRegression().fit(X, y).coef_ * (frame.loc["2015-06-30", X.columns] - X.median())
    assert prediction.drivers.loc["ols", X.columns].tolist() == pytest.approx(expected.tolist())


def test_a_feature_that_has_left_its_training_range_is_named():
    prediction = qm.predict(revised(qm.Data()), as_of="2020-09-30")
    expected = {"today": 9, "recent": 5.5, "training": 5, "outside": 1, "missing": 0}
    assert prediction.drift.loc["growth"].to_dict() == pytest.approx(
        expected | {"shift": 0.5 / np.sqrt(14 / 3)}
    )
    assert "Outside the range of the training rows: growth." in prediction.notes


def test_stale_inputs_are_refused_by_name_even_where_a_default_would_fill_them(today):
    build = revised(qm.Data())
    today("2021-06-30")
    for growth in (None, lambda x: x.fillna(0)):
        with pytest.raises(InputError, match=r"(?s)t/x ends with 2020-12, which is 181 days old.*135.*fetch"):
            qm.predict(build, parameters={"growth": growth})
    assert not (qm.Data().path / "track").exists()
    allowed = qm.predict(build, parameters={"growth": lambda x: x.latest(max_age="200D")})
    assert allowed.decided_at == pd.Timestamp("2021-06-30")


@pytest.mark.parametrize(
    ("last_news", "offered"), [("2021-01-20", "2021-01-20"), ("2021-06-01", "2021-05-15")]
)
def test_the_date_offered_for_stale_inputs_is_that_of_their_last_news_while_fresh(today, last_news, offered):
    build = revised(qm.Data())
    qm.Data().add("t/x", pd.DataFrame({"period": ["2020-12"], "known_at": last_news, "value": 80.0}), "M")
    today("2021-06-30")
    with pytest.raises(InputError, match=f"--as-of {offered};"):
        qm.predict(build)
    assert f"`quantml run FILE --as-of {offered}`" in qm.predict(build, as_of=offered).notes[-1]


def test_dates_without_a_decision_are_refused(today):
    today("2016-01-15")
    for date, message in [("2016-01-16", "has not come yet"), ("2011-06-30", "refit= starts on 2012-03-31")]:
        with pytest.raises(InputError, match=message):
            qm.predict(timing, as_of=date)
    today("2027-01-01")
    with pytest.raises(InputError, match="sim/returns ends with 2025-12"):
        qm.predict(stocks, qm.Data().simulate(assets=20, periods=60))


def test_live_forecasts_count_once_and_reruns_never(today):
    build, made = revised(qm.Data()), {}
    for date in ["2020-09-30", "2020-09-30", "2020-10-05", "2020-10-31"]:
        today(date)
        made[date] = qm.predict(build).forecasts["ols"]
    today("2020-12-31")
    assert not qm.predict(build, as_of="2020-11-30").live
    backtest = build(qm.Data()).run().scores.loc["ols"]
    prediction = qm.predict(build)
    assert prediction.track_record["ols"].iloc[:-1].tolist() == list(made.values())
    assert len(list(qm.Data().path.glob("track/*/live/*"))) == 4
    # 5 October repeats September's decision. October's forecast of 20 met 25.
    assert prediction.accuracy.loc[("ols", "live"), ["n", "mae"]].tolist() == pytest.approx([2, 2.5])
    assert prediction.accuracy.loc[("ols", "backtest"), "rmse"] == backtest["rmse"]


def test_a_late_live_forecast_is_scored_over_a_whole_horizon_from_its_own_fill(today):
    def build(data):
        returns = data["sim/daily/returns"]
        models = {"zero": qm.Forecast(0 * returns)}
        return qm.Study({}, qm.forward_return(returns, 1), models, qm.month_ends("2023"))

    today("2024-04-02")
    qm.predict(build)
    today("2024-06-03")
    accuracy = qm.predict(build).accuracy
    earned = (1 + qm.Data()["sim/daily/returns"].as_of()["2024-04-04":"2024-05-03"]).prod() - 1
    assert accuracy.loc[("zero", "live"), ["n", "mae"]].tolist() == pytest.approx([12, earned.abs().mean()])
    assert accuracy.loc[("zero", "backtest"), "n"] > 12


def test_a_live_forecast_is_scored_only_once_its_outcome_has_settled(today):
    def build(data):
        market = data["sample/Mkt"]
        return qm.Study(
            {}, qm.ahead(market, 1, settle=2), {"last": qm.Forecast(market)}, qm.month_ends("2014")
        )

    counts = []
    for date in ["2015-01-31", "2015-02-28", "2015-03-31", "2015-04-30", "2015-05-31"]:
        today(date)
        counts.append(qm.predict(build).accuracy.get("n", {}).get(("last", "live"), 0))
    assert counts == [0, 0, 0, 1, 2]


def test_live_forecasts_of_several_classes_are_scored(today):
    def build(data):
        target = qm.forward_return(data["sample/Mkt"]).classes(-0.02, 0.02)
        return timing(data, target=target, models={"logit": LogisticRegression()}, portfolio=None)

    for date in ("2015-06-30", "2015-09-30"):
        today(date)
        prediction = qm.predict(build)
    chance_of_a_fall = prediction.track_record.loc["2015-06-30", ("logit", 0)]  # August lost 6%
    assert prediction.accuracy.loc[("logit", "live"), "log_loss"] == pytest.approx(-np.log(chance_of_a_fall))


def test_writers_at_once_leave_one_entry_and_an_edit_adds_one_without_touching_it(today):
    def build(data):
        return qm.Study(
            {}, qm.ahead(data["sample/Mkt"], 1), {"m": data["sample/Mkt"] * scale}, qm.month_ends("2014")
        )

    today("2015-01-31")
    scale = 1
    with ThreadPoolExecutor(4) as pool:
        first, *_ = pool.map(lambda _: qm.predict(build), range(4))
    [entry] = qm.Data().path.glob("track/*/live/*")
    content, scale = entry.read_bytes(), 2
    assert qm.predict(build).track_record["m"].tolist() == [2 * first.forecasts["m"]]
    assert entry.read_bytes() == content
    assert json.loads(content)["format_version"] == 1
    assert len(list(entry.parent.iterdir())) == 2


def test_json_is_strict_and_alone_on_stdout(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\nimport quantml as qm\nprint('noise')\nos.write(1, b'more noise')\n"
        "def study(data, months=1):\n"
        "    r = data['sample/Mkt']\n"
        "    return qm.Study({}, qm.ahead(r, 1), {'trend': r.compound(months)}, qm.month_ends('2000'),\n"
        "        portfolio=qm.Portfolio(r, qm.sizing.Switch()), fill='next_close')\n"
    )
    (tmp_path / "held.csv").write_text("asset,value\nMkt,750\ncash,250\n")
    command = [
        sys.executable,
        "-c",
        "from quantml.cli.main import main; main()",
        "predict",
        "mine.py",
        "--json",
    ]
    options = ["--as-of", "2008-10-31", "--holdings", "held.csv", "--set", "months=12"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, check=True)
    answer = json.loads(done.stdout, parse_constant=pytest.fail)
    assert answer["forecasts"]["trend"] == pytest.approx(
        qm.Data()["sample/Mkt"].compound(12).as_of()["2008-10"]
    )
    assert answer["trades"]["trend"]["sample/Mkt"] == {
        "held": 0.75,
        "target": 0,
        "trade": -0.75,
        "amount": -750,
    }
    assert (answer["decided_at"], answer["fitted_at"], answer["live"]) == ("2008-10-31", None, False)
