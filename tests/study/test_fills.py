"""When a study's decisions are filled, what they see at a close, and what exits cost."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from tests.study.worked import MONTHS, levels, market, mean_study, published


@pytest.mark.parametrize(("fill", "earned"), [("next_close", 0), ("same_close", 0.1)])
def test_a_signal_earns_nothing_before_its_fill(fill, earned):
    days = pd.bdate_range("2021-01-05", periods=3)
    r = market("t/r", [0.1, 0.1, 0.0], days)
    portfolio = qm.Portfolio(r, qm.sizing.Switch(0))
    result = qm.Study({}, qm.forward_return(r, 1), {"up": r}, days[:2], portfolio=portfolio, fill=fill).run()
    assert result.backtests["up"].wealth.iloc[-1] == pytest.approx(1 + earned)
    assert result.outcomes.iloc[0] == pytest.approx(earned)


def test_monthly_returns_need_a_named_fill():
    x = market("t/x", np.arange(12) / 100)
    with pytest.raises(InputError, match="fill='next_close'"):
        mean_study(qm.forward_return(x, 1), x).run()


@pytest.mark.parametrize("fill", ["next_close", "same_close"])
def test_labels_are_what_the_portfolio_earns_between_fills(fill):
    data = qm.Data()
    r = data["sample/sp500/returns"]
    portfolio = qm.Portfolio(r, qm.sizing.Switch(-1))
    result = qm.Study(
        {}, qm.forward_return(r, 1), {"in": r}, qm.month_ends("2003", "2005"), portfolio=portfolio, fill=fill
    ).run()
    assert (1 + result.outcomes).prod(skipna=False) == pytest.approx(result.backtests["in"].wealth.iloc[-1])
    assert result.horizon == 1
    assert (pd.Timestamp("2004-05-28") in result.outcomes.index) == (fill == "same_close")


def test_excess_returns_take_off_the_bill_over_the_same_window():
    r, bill = market("t/r", [0.1] * 12), market("t/b", [0.01] * 12)
    frame = mean_study(qm.forward_return(r, 2, excess=bill), r, fill="same_close").frame()
    assert frame["outcome"].dropna().tolist() == pytest.approx([1.1**2 - 1.01**2] * 10)


def test_a_firm_that_dies_stays_in_the_sample_with_its_loss_and_cannot_be_bought():
    market("t/exit", {"b": [-0.5]}, MONTHS[2:3], freq="M")
    r = market("t/r", {"a": [0.1] * 12, "b": [0, 0, -0.5] + [np.nan] * 9}, exits="t/exit")
    study = mean_study(qm.forward_return(r, 3), r, fill="same_close", refit=qm.month_ends("2020-04"))
    outcomes = study.frame()["outcome"]
    assert outcomes.xs("b", level="entity").to_dict() == {MONTHS[0]: -0.5, MONTHS[1]: -0.5}
    assert study.run().folds["rows"].tolist()[:3] == [2, 4, 5]  # known at the scheduled end, not at the exit


def test_a_default_counts_although_no_rows_follow_it():
    flag = market("t/flag", {"a": [0] * 12, "b": [0, 0, 1] + [np.nan] * 9, "c": [0, 0] + [np.nan] * 10})
    outcomes = mean_study(qm.ahead(flag, 6, "any"), flag).frame()["outcome"]
    assert outcomes.loc[MONTHS[0]].to_dict() == {"a": 0, "b": 1, "c": 0}


LAST_SESSIONS = pd.date_range("2020-01-31", periods=12, freq="BME")


@pytest.mark.parametrize("decide", [qm.month_ends("2020", "2020-11"), qm.week_ends("2020-02", "2020-12-11")])
def test_same_close_sees_nothing_after_the_months_last_trading_day(decide):
    r = published("t/r", np.arange(12) / 100, LAST_SESSIONS, "M")
    days = pd.date_range("2020-01-01", "2020-12-31")
    news = pd.DataFrame({"period": days - pd.Timedelta(days=1), "known_at": days, "value": days.day})
    qm.Data().add("t/day", news, freq="D")  # each morning's news, whose value is that day of the month
    today = qm.Data()["t/day"]
    rows = mean_study(qm.forward_return(r, 1), today, decide=decide, fill="same_close").frame()
    assert rows.index.tolist() == LAST_SESSIONS[:11].tolist()
    assert rows["x"].tolist() == LAST_SESSIONS.day[:11].tolist()
    assert rows["outcome"].tolist() == pytest.approx(np.arange(1, 12) / 100)


def test_same_close_waits_for_market_data_dated_at_the_months_end():
    r, other = published("t/r", [0.0] * 12, LAST_SESSIONS, "M"), levels("t/x", range(12))
    study = mean_study(qm.forward_return(r, 1), other, fill="same_close")
    assert study.frame()["x"].tolist() == list(range(12))
    assert len(replace(study, decide=qm.business_days("2020-01-31")).frame()) == 12
    with pytest.raises(InputError, match=r"holds 2020-02-28.*known on 2020-02-29"):
        replace(study, decide=LAST_SESSIONS).frame()


def test_next_close_never_fills_at_a_close_that_the_decision_saw():
    closes = pd.to_datetime(["2019-11-29", "2019-12-30", "2020-01-31", "2020-02-28", "2020-03-31"])
    r = published("t/r", [0.0, 0.1, 0.2, 0.3, 0.4], closes, "M")  # a market that shuts on 31 December
    portfolio = qm.Portfolio(r, lambda forecasts: forecasts * 0 + 1)
    study = qm.Study(
        {}, qm.forward_return(r, 1), {"r": r}, closes[1:], portfolio=portfolio, fill="next_close"
    )
    result = study.run()
    assert result.outcomes.iloc[0] == pytest.approx(0.3)
    assert result.backtests["r"].wealth.iloc[-1] == pytest.approx(1.3 * 1.4)


def test_returns_given_as_a_frame_set_the_closes_and_who_can_be_bought():
    returns = pd.DataFrame({"a": [0.0] * 12, "b": [0.0] * 3 + [np.nan] * 9}, LAST_SESSIONS)
    x = published("t/x", {"a": range(12), "b": range(12)}, LAST_SESSIONS, "M")
    portfolio = qm.Portfolio(returns, qm.sizing.EqualWeight(), missing="hold")
    rows = mean_study(qm.ahead(x, 1), x, portfolio=portfolio, fill="same_close").frame()
    assert rows.xs("b", level="entity").index.tolist() == LAST_SESSIONS[:3].tolist()


def test_an_exit_dated_in_mid_month_does_not_shut_out_the_living():
    r = {"a": [0.0] * 12, "b": [0.0] * 12, "c": [0, 0, -0.5] + [np.nan] * 9}
    known_at = [*MONTHS, *MONTHS, *MONTHS[:2], pd.Timestamp("2020-03-10")]
    r = published("t/r", r, MONTHS, "M", known_at)
    rows = mean_study(qm.forward_return(r, 1), r, decide=["2020-03-16"], fill="next_close").frame()
    assert rows.index.get_level_values("entity").tolist() == ["a", "b"]


def test_an_exits_loss_survives_compounding_to_quarters():
    r = market(
        "t/r", {"a": [0.0] * 12, "b": [0, 0, 0, 0.1, -0.9] + [np.nan] * 7, "c": [0, np.nan] + [0] * 10}
    )
    quarters = r.resample("Q").compound()
    assert np.isnan(quarters.as_of().loc["2020Q1", "c"])
    study = mean_study(qm.forward_return(quarters, 1), r, decide=qm.quarter_ends("2020"), fill="same_close")
    assert study.frame().loc[(MONTHS[2], "b"), "outcome"] == pytest.approx(-0.89)


def test_a_month_of_a_market_that_trades_at_weekends_is_not_complete_on_friday():
    days = pd.date_range("2020-12-01", "2021-02-10")
    total = published("t/coin", np.arange(len(days)), days, "D").resample("M").last()
    assert total.at(["2021-01-29", "2021-01-30", "2021-01-31"]).tolist() == [30, 30, 61]


@pytest.mark.parametrize(("missing", "booked"), [(-0.3, -0.3), ("hold", 0)])
def test_a_firm_that_vanishes_costs_its_label_what_it_costs_the_portfolio(missing, booked):
    market("t/exit", {"c": [0.0]}, MONTHS[4:5], freq="M")
    gone = [0.0] * 5 + [np.nan] * 7
    r = market("t/r", {"a": [0.0] * 12, "b": gone, "c": gone}, exits="t/exit")
    portfolio = qm.Portfolio(r, qm.sizing.EqualWeight(), missing=missing)
    result = qm.Study(
        {}, qm.forward_return(r, 2), {"r": r}, MONTHS, portfolio=portfolio, fill="same_close"
    ).run()
    assert result.outcomes[MONTHS[3]].to_dict() == pytest.approx({"a": 0, "b": booked, "c": 0})
    assert result.backtests["r"].wealth.iloc[-1] == pytest.approx(1 + booked / 2)
    assert any("no delisting return: 1." in note for note in result.assumptions)
