"""The audit, hindsight, `predict` and run records on markets other than New York's."""

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import quantml as qm
from quantml.clock import periods
from quantml.errors import InputError
from tests.markets import random_listings, store

FILLS = ["same_close", "next_close"]
FILES = {"XNYS": "GSPC", "XTKS": "N225", "24/7": "BTC-USD"}


def sessions(code, start="2017-06", end="2021-12"):
    return exchange_calendars.get_calendar(code, start, end).sessions


def random_returns(*codes):
    """A column for each exchange, with a return on each of its sessions."""
    rng = np.random.default_rng(0)
    columns = {code: pd.Series(rng.normal(0, 0.01, len(days := sessions(code))), days) for code in codes}
    return pd.DataFrame(columns).sort_index()


def stored(folder, returns, is_named, until=None):
    """A store whose t/r is these returns up to a date: a series, or a panel of several columns."""
    data, returns = qm.Data(folder), returns.loc[:until].dropna(how="all")
    values, calendar = returns, {code: code for code in returns}
    if returns.shape[1] == 1:
        values, calendar = returns.iloc[:, 0], returns.columns[0]
    data.add("t/r", values, kind="returns", calendar=calendar if is_named else None)
    return data


def builder(fill, decide, refit="2018-06", leak=None):
    def study(data):
        r = data["t/r"]
        features = {"week": r.rolling(5).sum().fillna(0), "month": r.resample("M").compound().fillna(0)}
        features |= {"leak": leak(data, r).fillna(0)} if leak else {}
        sizing = qm.sizing.Scale(-0.02, 0.02) if r.node.entities is None else qm.sizing.TopN(1)
        portfolio = qm.Portfolio(r, sizing, cost_bps=5, missing="hold")
        target, models = qm.forward_return(r), {"ridge": Ridge(1e-4)}
        return qm.Study(
            features, target, models, decide, qm.month_ends(refit), fill=fill, portfolio=portfolio
        )

    return study


def assert_agree(prediction, result, date):
    assert prediction.decided_at == pd.Timestamp(date)
    expected = result.forecasts.loc[date]
    assert prediction.forecasts.index.equals(expected.index)
    np.testing.assert_allclose(prediction.forecasts, expected, atol=1e-12)
    for name, weights in result.weights.items():
        row, own = weights.loc[date], prediction.weights[name]
        np.testing.assert_allclose(own.reindex(row.index, fill_value=0) if weights.ndim == 2 else own, row)


def assert_no_alarm(audit):
    assert audit.to_frame().empty, audit
    assert any("forecasts and weights" in line for line in audit.checked)
    assert "could not be rebuilt" not in repr(audit)


def centred(data, r):
    return r.pipe(lambda past: past.rolling(3, center=True, min_periods=1).mean(), causal=True)


def demeaned(data, r):
    return r - float(np.nanmean(r.as_of()))


def later_returns(data, r):
    data.add("t/next", r.as_of().shift(-3), kind="returns")
    return data["t/next"]


@pytest.fixture(scope="module")
def bars(reference):
    files = {code: reference / "equity" / "calendars" / f"{name}.csv" for code, name in FILES.items()}
    closes = {code: pd.read_csv(file, index_col=0, parse_dates=True)["Close"] for code, file in files.items()}
    returns = pd.DataFrame({code: close.dropna().pct_change() for code, close in closes.items()})
    return returns.sort_index().loc["2017-06":"2019-10"]


@pytest.mark.parametrize("seed", range(12))
def test_random_closures_halts_and_delistings_raise_no_alarm_and_are_decided_as_in_the_backtest(seed):
    data = qm.Data()
    store(data, random_listings(np.random.default_rng(seed)))
    decide = [qm.week_ends, qm.business_days, qm.month_ends][seed % 3]("2021-02-05")
    reads = (lambda data, r: r + 0 * len(r.as_of())) if seed >= 6 else None  # so that it is rebuilt often
    study = builder(FILLS[seed % 2], decide, "2021-05", reads)
    assert_no_alarm(qm.audit(study, data, cuts=3, dates=8))
    result = study(data).run()
    for date in result.forecasts.index.unique(0)[[1, -2]]:
        assert_agree(qm.predict(study, data, as_of=date), result, date)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("leak", [centred, demeaned, later_returns])
def test_leaks_are_proved_among_closures_and_halts(leak, fill):
    data = qm.Data()
    store(data, random_listings(np.random.default_rng(3), exchanges=3))
    audit = qm.audit(builder(fill, qm.week_ends("2021-02-05"), "2021-05", leak), data)
    assert [(found.kind, found.name) for found in audit.leaks] == [("feature", "leak")]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("codes", [["XTKS"], ["24/7"], list(FILES)], ids=" ".join)
def test_real_bars_are_audited_and_decided_as_in_the_backtest(bars, tmp_path, codes, is_named, fill):
    data, decide = stored(tmp_path, bars[codes], is_named), qm.month_ends("2017-09")
    study = builder(fill, decide)
    assert_no_alarm(qm.audit(study, data, cuts=2, dates=8))
    assert [leak.name for leak in qm.audit(builder(fill, decide, leak=demeaned), data).leaks] == ["leak"]
    result = study(data).run()
    for month_end in ("2018-12-31", "2019-04-30"):  # Tokyo was shut on both
        prediction = qm.predict(study, data, as_of=month_end)
        assert_agree(prediction, result, result.forecasts.loc[:month_end].index.unique(0)[-1])


@pytest.mark.parametrize(
    ("codes", "is_named", "close", "fitted_at"),
    [
        (["XTKS"], True, "2019-04-26", "2019-04-26"),  # shut from 27 April to 6 May
        (["XSHG"], True, "2020-01-23", "2020-01-23"),  # shut from 24 January to 2 February
        (["XTKS", "XETR"], True, "2019-12-30", "2019-12-30"),  # both are shut on the 31st
        (["XTKS", "XNYS"], True, "2019-12-30", "2019-11-29"),  # New York is not
        (["XTAE"], True, "2019-08-29", "2019-08-29"),  # a Thursday, and the month ends on Saturday
        (["XTAE"], False, "2019-08-29", "2019-08-29"),
        (["XTAE"], False, "2019-06-27", "2019-05-30"),  # it trades on Sunday the 30th
        (["XTKS"], True, "2021-05-28", "2021-04-30"),  # it trades on Memorial Day, Monday the 31st
        (["XTKS"], False, "2021-05-28", "2021-04-30"),
        (["XNYS"], False, "2021-05-28", "2021-05-28"),
        (["24/7"], False, "2021-05-28", "2021-04-30"),
    ],
)
def test_before_later_closes_arrive_a_month_ends_where_the_backtest_will_end_it(
    tmp_path, codes, is_named, close, fitted_at
):
    returns = random_returns(*codes)
    study = builder("same_close", qm.business_days("2018-05"))
    prediction = qm.predict(study, stored(tmp_path / "then", returns, is_named, close), as_of=close)
    assert prediction.fitted_at == pd.Timestamp(fitted_at)
    assert_agree(prediction, study(stored(tmp_path / "all", returns, is_named)).run(), close)


@pytest.mark.parametrize(
    ("codes", "is_named", "close"),
    [
        (["XTKS"], True, "2019-04-26"),
        (["XSHG"], True, "2020-01-23"),
        (["XTKS", "XETR"], True, "2019-12-30"),
        (["XTAE"], True, "2019-08-29"),
        (["XNYS"], False, "2019-08-30"),
        (["XNYS"], False, "2021-05-28"),
        (["XTAE"], False, "2019-08-29"),
    ],
)
def test_a_month_end_decision_is_taken_at_the_last_close_before_a_foreseen_closure(
    tmp_path, codes, is_named, close
):
    returns, study = random_returns(*codes), builder("same_close", qm.month_ends("2017-09"))
    result = study(stored(tmp_path / "all", returns, is_named)).run()
    then = stored(tmp_path / "then", returns, is_named, close)
    for day in (close, pd.Timestamp(close) + pd.offsets.MonthEnd()):
        prediction = qm.predict(study, then, as_of=day)
        assert_agree(prediction, result, close)
        assert not any("not a scheduled date" in note for note in prediction.notes)


@pytest.mark.parametrize("is_named", [False, True])
def test_a_month_is_not_taken_for_complete_while_it_has_a_close_to_come(tmp_path, is_named):
    returns, study = random_returns("XNYS"), builder("same_close", qm.month_ends("2017-09"))
    prediction = qm.predict(study, stored(tmp_path, returns, is_named, "2019-10-29"), as_of="2019-10-29")
    september = (1 + returns.loc["2019-09", "XNYS"]).prod() - 1
    assert prediction.drift.loc["month", "today"] == pytest.approx(september)


@pytest.mark.parametrize("fill", FILLS)
def test_a_stray_day_is_decided_on_the_whole_universe(fill):
    rng, days = np.random.default_rng(0), sessions("XNYS", "2018-01", "2019-03")
    returns = pd.DataFrame(rng.normal(0, 0.01, (len(days), 20)), days)
    returns.loc[pd.Timestamp("2019-01-21"), 0] = 0.01  # Martin Luther King Day
    data, study = qm.Data(), builder(fill, qm.business_days("2018-05"))
    data.add("t/r", returns.sort_index(), kind="returns")
    result = study(data).run()
    for date in ("2019-01-18", "2019-01-22"):
        assert_agree(qm.predict(study, data, as_of=date), result, date)
    stray = qm.predict(study, data, as_of="2019-01-21")
    assert len(stray.forecasts) == 20
    assert "2019-01-21 is not a scheduled date" in stray.notes[0]
    assert_no_alarm(qm.audit(study, data, cuts=2, dates=8))


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    ("code", "early", "passes"), [("XSHG", 0, True), ("XTAE", 0, True), ("XTAE", 2, False)]
)
def test_monthly_returns_may_be_dated_at_their_exchanges_last_close(code, early, passes, fill):
    days = sessions(code).to_series()
    closes = days.groupby(days.dt.to_period("M")).last()[:-1]
    frame = pd.DataFrame({"period": closes.index, "known_at": closes.to_numpy() - pd.Timedelta(days=early)})
    values = np.random.default_rng(0).normal(0, 0.04, len(frame))
    qm.Data().add("t/r", frame.assign(value=values), "M", kind="returns", calendar=code)

    def study(data):
        r = data["t/r"]
        portfolio = qm.Portfolio(r, qm.sizing.Switch())
        return qm.Study(
            {}, qm.forward_return(r), {"r": r}, qm.month_ends("2018"), fill=fill, portfolio=portfolio
        )

    audit = qm.audit(study)
    assert [leak.kind for leak in audit.leaks] == ([] if passes else ["timing"]), audit


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("codes", [["XTAE"], ["XTKS", "XNYS"]], ids=" ".join)
def test_live_forecasts_are_scored_on_the_backtests_outcomes(tmp_path, monkeypatch, codes, fill):
    data, study = stored(tmp_path, random_returns(*codes), True), builder(fill, qm.month_ends("2017-09"))
    result = study(data).run()
    for day in ("2019-03-31", "2019-04-30", "2019-05-31", "2019-07-15"):
        monkeypatch.setattr(periods, "today", lambda day=day: periods.to_day(day))
        live = qm.predict(study, data).accuracy
    errors = (result.forecasts["ridge"] - result.outcomes).loc["2019-03":"2019-05"]
    assert live.loc[("ridge", "live"), ["n", "rmse"]].tolist() == pytest.approx(
        [len(errors), np.sqrt((errors**2).mean())]
    )


@pytest.mark.parametrize("code", ["XTKS", "XTAE"])
def test_returns_that_a_study_stores_itself_keep_their_holidays_in_a_rebuild(tmp_path, code):
    def study(data):
        data.add("t/copy", data["t/r"].as_of(), "D", kind="returns")
        return builder("same_close", qm.month_ends("2017-09", "2019-06"))({"t/r": data["t/copy"]})

    assert_no_alarm(qm.audit(study, stored(tmp_path, random_returns(code), False, "2019-07")))


def test_the_audit_names_a_missing_value_that_the_model_refuses(tmp_path):
    def study(data):
        r = data["t/r"]
        features, refit = {"x": r.where(r.lag(1) < 0.02)}, qm.year_ends("2017")
        return qm.Study(features, qm.forward_return(r), {"m": Ridge()}, qm.business_days("2017-12-20"), refit)

    with pytest.raises(InputError, match="The feature 'x' is missing on"):
        qm.audit(study, stored(tmp_path, random_returns("XNYS"), False), cuts=1, dates=2)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("is_named", [False, True])
def test_hindsight_keeps_every_decision_and_takes_a_later_close_for_no_release_lag(tmp_path, is_named, fill):
    data = stored(tmp_path, random_returns("XTKS", "XNYS"), is_named)
    study = builder(fill, qm.month_ends("2017-09", "2021-06"))
    price, result = qm.hindsight(study, data), study(data).run()
    assert price.skipped["no release lag"] == "Every value is known at the end of its period."
    assert not any("cannot run" in reason for reason in price.skipped.values())
    assert price.decisions.equals(result.forecasts.index.unique(0))
    assert price.table("rmse").loc["honest", "ridge"] == pytest.approx(result.scores.loc["ridge", "rmse"])


def test_a_runs_fingerprint_shows_a_change_of_calendar(tmp_path):
    returns, study = random_returns("XNYS")["XNYS"], builder("same_close", qm.month_ends("2017-09"))
    data = qm.Data()
    for calendar in (None, "XNYS", "NYSE", "XTSE"):
        data.add("t/r", returns, kind="returns", calendar=calendar, replace=calendar == "XTSE")
        result = study(data.as_of("2019-12-31")).run()
        assert ("New fingerprint: t/r" in result.assumptions[0]) == (calendar is not None)
    runs = qm.runs(data)
    assert pd.factorize(runs["data"])[0].tolist() == [0, 1, 1, 2]
    assert runs["code"].nunique() == 1


def seen_on_a_friday(data, feature):
    returns = data["t/weekly"]
    study = qm.Study(
        {"x": feature}, qm.forward_return(returns), {"m": returns}, ["2021-06-11"], fill="same_close"
    )
    return study.frame()["x"].tolist()


def test_weekly_returns_with_no_calendar_see_no_daily_close_of_their_own_day(tmp_path):
    data, days = qm.Data(tmp_path), sessions("XNYS")
    data.add(
        "t/weekly", pd.Series(0.01, pd.date_range("2021-01-01", "2021-12-31", freq="W-FRI")), kind="returns"
    )
    data.add("t/index", pd.Series(days.day, days), kind="price")  # its price is the day of the month
    assert seen_on_a_friday(data, data["t/index"]) == [10]


def test_a_weekly_panel_sees_the_daily_closes_of_its_own_assets(tmp_path):
    data, days = qm.Data(tmp_path), sessions("XNYS")
    weeks = pd.date_range("2021-01-01", "2021-12-31", freq="W-FRI")
    data.add("t/weekly", pd.DataFrame(0.01, weeks, ["A", "B"]), kind="returns")
    data.add("t/price", pd.DataFrame({"A": days.day, "B": days.day}, days), kind="price")
    assert seen_on_a_friday(data, data["t/price"]) == [11, 11]
