"""Hand-worked tables for `backtest`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from pytest import approx

from quantml import Portfolio, backtest, sizing
from quantml.errors import InputError
from quantml.portfolio import Cash

DAYS = pd.bdate_range("2024-01-08", periods=30)
MONTHS = pd.date_range("2020-01-31", periods=12, freq="ME")


def table(dates=DAYS, **columns):
    return pd.DataFrame(columns, dates[: len(next(iter(columns.values())))], dtype=float)


def same_close(weights, returns, *args, **settings):
    return backtest(weights, returns, *args, fill="same_close", **settings)


def test_a_signal_never_earns_the_return_that_made_it():
    returns = pd.Series([100, 110, 121, 121], DAYS[:4]).pct_change()
    signal = pd.Series([1], DAYS[1:2])
    assert backtest(signal, returns).wealth.iloc[-1] == approx(1)
    assert same_close(signal, returns).wealth.iloc[-1] == approx(1.1)


def test_a_holiday_before_the_first_return_is_no_close_to_trade_at():
    returns, eve = pd.Series([0.5, 0.1], pd.bdate_range("2020-01-02", periods=2)), pd.Timestamp("2019-12-31")
    assert backtest(pd.Series({eve: 1}), returns).returns.tolist() == approx([0.1])
    assert same_close(pd.Series({eve: 1}), returns).turnover[eve] == 1


@pytest.mark.parametrize("spell", [lambda days: days.date, lambda days: days.strftime("%Y-%m-%d")])
def test_dates_and_numbers_may_have_other_types(spell):
    returns = table(A=[0, 0.1, 0.2], B=[nan, 0, 0]).astype("Float64").set_axis(spell(DAYS[:3]))
    weights = pd.DataFrame({"A": [True], "B": [None]}, spell(DAYS[:1]))
    assert same_close(weights, returns).returns.to_dict() == approx({DAYS[1]: 0.1, DAYS[2]: 0.2})


def test_weights_drift_and_costs_fall_on_what_is_traded():
    result = same_close(table(A=[0.5, 0.5], B=[0.5, 0.5]), table(A=[0, 0.2, 0.1], B=[0, 0, 0]), 100)
    assert result.turnover.tolist() == approx([1, 0.1 / 1.1, 0])
    assert result.returns.tolist() == approx([0.99 * 1.1 * (1 - 0.01 * 0.1 / 1.1) - 1, 0.05])
    assert result.weights["A"].tolist() == approx([0.5, 0.5, 0.55 / 1.05])
    assert result.trades.iloc[1].tolist() == approx([-0.05 / 1.1, 0.05 / 1.1])
    assert result.returns.index.equals(DAYS[1:3]) and result.wealth.index.equals(DAYS[:3])


def test_neither_the_first_nor_the_last_cost_is_lost():
    result = same_close(table(A=[1, nan]), table(DAYS[1:], A=[0.1]), 100)
    assert result.wealth.tolist() == approx([1, 0.99 * 1.1 * 0.99])
    assert result.to_frame()["turnover"].tolist() == [2]


def test_an_unchanged_full_position_costs_nothing_more():
    result = same_close(table(A=[1, 1, 1]), table(A=[0, 0.1, -0.1]), 100)
    assert result.turnover.tolist() == approx([1, 0, 0])


def test_decisions_on_closed_days_roll_forward_and_the_last_one_wins():
    weekend = pd.to_datetime(["2024-01-13", "2024-01-14", "2025-01-01"])
    result = backtest(pd.Series([1, 0.5, 0], weekend), pd.Series(0.1, DAYS[:7]))
    assert result.returns.to_dict() == approx({pd.Timestamp("2024-01-16"): 0.05})


def test_order_of_rows_and_columns_does_not_matter():
    weights, returns = (
        table(A=[0.7, 0.2], B=[0.3, 0.8]),
        table(A=[0, 0.1, 0.2], B=[0, -0.1, 0.3], C=[0, 1, 1]),
    )
    result = same_close(weights.iloc[::-1, ::-1], returns.iloc[::-1])
    assert result.returns.tolist() == approx([0.04, 0.28])


@pytest.mark.parametrize(
    "months",
    [
        pd.date_range("2024-02-01", periods=4, freq="MS"),
        pd.date_range("2024-02-01", periods=4, freq="ME"),
        pd.date_range("2024-02-01", periods=4, freq="ME", tz="Asia/Tokyo"),
        pd.period_range("2024-02", periods=4, freq="M"),
        pd.to_datetime(["2024-02-29", "2024-03-28", "2024-04-30", "2024-05-31"]),
    ],
)
def test_a_month_is_that_month_however_it_is_dated(months):
    returns, weights = pd.Series([0.01, 0.02, 0.03, 0.04], months), pd.Series([1.0], months[1:2])
    assert same_close(weights, returns).returns.to_dict() == approx(returns[2:].to_dict())
    assert backtest(weights, returns, fill="next_close").returns.to_dict() == approx(returns[3:].to_dict())
    assert same_close(weights, returns[2:]).weights.index[1:].equals(months[2:])
    with pytest.raises(InputError, match="fill='next_close'"):
        backtest(weights, returns)


def test_a_delisting_is_booked_once_and_the_proceeds_are_cash():
    returns = table(X=[0, 0.04, 0], Y=[0, -0.3, nan])
    cash = Cash(pd.Series(0.01, DAYS), max_rate=12)
    result = same_close(table(X=[0.5], Y=[0.5]), returns, exits={"Y": DAYS[1]}, cash=cash)
    assert result.returns.tolist() == approx([-0.13, 0.35 / 0.87 * 0.01])
    assert result.turnover.tolist() == [1, 0, 0]
    assert result.events.to_numpy().tolist() == [[DAYS[1], "Y", "delisted"]]


def test_a_missing_return_on_a_held_asset_needs_a_named_rule():
    weights, returns = table(X=[0.5], Y=[0.5]), table(X=[0, 0.04, 0], Y=[0, nan, nan])
    with pytest.raises(InputError, match=r"'Y' is held.*2024-01-09"):
        same_close(weights, returns)
    result = same_close(weights, returns, missing=-0.3)
    assert result.returns.tolist() == approx([-0.13, 0])
    assert result.counts["exit_assumed"] == 1
    assert same_close(weights[["X"]], returns).returns.tolist() == approx([0.02, 0])


def test_a_month_without_a_row_is_missing_too():
    returns = pd.Series(0.01, MONTHS.delete(3))
    with pytest.raises(InputError, match="2020-04"):
        same_close(pd.Series([1], MONTHS[:1]), returns)


def test_hold_freezes_a_position_and_sells_it_once_stale():
    returns = table(MONTHS, X=[0] * 8, Y=[0] + [nan] * 7)
    weights = table(MONTHS, X=[0.5] + [1] * 6, Y=[0.5] + [0] * 6)
    result = same_close(weights, returns, missing="hold")
    assert result.weights["Y"].tolist() == [0.5] * 5 + [0] * 3  # 30 June is over 135 days after 31 January
    assert result.exposures["gross"].tolist() == [1] * 8  # frozen money is not spent twice
    assert (result.counts["frozen"], result.counts["sold_stale"]) == (5, 1)
    assert any("frozen: 5" in note for note in result.notes)


def test_a_frozen_position_earns_its_return_when_trading_resumes():
    result = same_close(table(A=[1, 0]), table(A=[0, nan, -0.5]), missing="hold")
    assert result.returns.tolist() == [0, -0.5]


def test_an_unlisted_asset_is_refused_or_left_in_cash():
    weights, returns = table(A=[0.5], B=[0.5]), table(A=[0, 0.1, 0], B=[nan, nan, 0.5])
    with pytest.raises(InputError, match="'B' has a weight but is not trading"):
        same_close(weights, returns)
    result = same_close(weights, returns, missing=-1)
    assert result.returns.tolist() == approx([0.05, 0]) and result.counts["unfilled"] == 1


def test_an_asset_that_dies_before_the_fill_is_not_bought():
    result = backtest(table(A=[0.5], B=[0.5]), table(A=[0, 0, 0.1], B=[0, -0.9, nan]), exits={"B": DAYS[1]})
    assert result.returns.tolist() == approx([0.05]) and result.turnover.iloc[0] == 0.5


def test_a_halt_blocks_only_its_own_close():
    halted = pd.DataFrame({"A": [True]}, DAYS[1:2])
    result = same_close(table(A=[1, 0, 0]), table(A=[0, 0, -0.2, -0.2]), halted=halted)
    assert result.returns.tolist() == approx([0, -0.2, 0])


def test_loans_and_shorts_pay_their_rates():
    returns, cash = table(MONTHS, A=[0, 0.1], B=[0, 0.02]), pd.Series(0.01, MONTHS)
    weights = table(MONTHS, A=[2.5], B=[-0.5])
    result = same_close(weights, returns, cash=cash, borrow_bps=pd.Series({"B": 1200}), financing_bps=240)
    assert result.gross_returns.tolist() == approx([0.25 - 0.01 - 0.01])
    assert result.costs.iloc[0].tolist() == approx([0, 0, 0.005, 0.002])


def test_ruin_loses_everything_and_no_more():
    result = same_close(table(A=[2, 2, 2]), table(A=[0, -0.6, -0.6, 0.5]), 10)
    assert result.returns.tolist() == [-1, 0, 0] and result.ruined_at == DAYS[1]
    assert not result.weights.iloc[1:].any(axis=None)


def test_costs_may_differ_by_asset_and_date():
    costs = pd.DataFrame({"B": [200, 400], "A": [100, 300]}, DAYS[[0, 2]])
    weights, returns = table(A=[1, 0, 1], B=[0, 1, 0]), table(A=[0] * 4, B=[0] * 4)
    assert same_close(weights, returns, costs).returns.tolist() == approx([0.99 * 0.97 - 1, -0.07, 0])
    with pytest.raises(InputError, match="cost_bps has no value for 'B'"):
        same_close(weights, returns, pd.Series({"A": 1}))


def test_volume_limits_trades_and_impact_follows_the_square_root():
    settings = {"capital": 1e6, "volume": 1e7, "max_participation": 0.04, "impact_bps": 100}
    result = same_close(table(A=[1]), table(A=[0, 0]), **settings)
    assert result.turnover.iloc[0] == approx(0.4)
    assert result.costs["impact"].tolist() == approx([0.4 * 0.01 * 0.2])


def test_the_buffer_is_measured_from_drifted_weights():
    result = same_close(table(A=[0.5] * 3), table(A=[0, 0.1, 0.2]), buffer=0.03)
    assert result.turnover.tolist() == approx([0.5, 0, 0.66 / 1.16 - 0.5])


def test_cash_of_another_frequency_keeps_its_total():
    days = pd.bdate_range("2020-01-31", "2020-05-29")
    monthly = pd.Series([0.01, 0.02, 0.03, 0.04], pd.date_range("2020-02-01", periods=4, freq="MS"))
    daily = same_close(pd.Series([0], days[:1]), pd.Series(0.0, days), cash=monthly).returns
    totals = (1 + daily).resample("ME").prod() - 1
    assert totals.tolist()[:3] == approx([0.01, 0.02, 0.03])
    again = same_close(pd.Series([0], MONTHS[:1]), pd.Series(0.0, MONTHS[:5]), cash=daily).returns
    assert again.tolist() == approx(totals.tolist())


@pytest.mark.parametrize(
    "cash",
    [
        pd.Series(0.001, MONTHS.delete(3)),
        pd.Series(0.001, MONTHS[:3]),
        pd.Series(0.0001, pd.bdate_range("2020-01-01", "2020-04-20")),
        pd.Series(0.0001, pd.bdate_range("2020", "2021").drop(pd.bdate_range("2020-04-06", "2020-04-20"))),
    ],
)
def test_a_gap_in_cash_is_named(cash):
    with pytest.raises(InputError, match="cash does not cover 2020-04"):
        same_close(pd.Series([0], MONTHS[:1]), pd.Series(0.0, MONTHS), cash=cash)


GOOD = {"weights": table(A=[1]), "returns": table(A=[0, 0.1, 0, 0])}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"returns": table(A=[0, -2.5, 1])}, "-2.5 for 'A' on 2024-01-09"),
        ({"returns": table(A=[100, 101, 99, 98])}, "looks like prices"),
        ({"returns": table(A=[0, np.inf, 0])}, "infinite for 'A'"),
        ({"weights": table(A=[-np.inf])}, "infinite for 'A'"),
        ({"returns": table(DAYS[[0, 1, 1]], A=[0, 0, 0])}, "duplicate rows for 2024-01-09"),
        ({"returns": table(pd.date_range("2024-01-08", periods=3, freq="h"), A=[0, 0, 0])}, "intraday"),
        ({"weights": table(A=[1])[["A", "A"]]}, "'A' twice"),
        ({"weights": table(a=[1])}, "Did you mean 'A'"),
        ({"weights": table(A=[1]).reset_index(drop=True)}, "indexed by numbers"),
        ({"weights": table(A=[1]).assign(A="half")}, "only numbers"),
        ({"weights": table(A=[1]).iloc[:0]}, "empty"),
        ({"weights": table(DAYS[20:], A=[1])}, "too late"),
        ({"weights": table(A=[100])}, "percentages"),
        ({"weights": [1]}, "not list"),
        ({"cash": pd.Series(5.0, DAYS[:3])}, "yield"),
        ({"cost_bps": -1}, "at least 0"),
        ({"missing": "zero"}, "'hold'"),
        ({"missing": -30}, "at least -1"),
        ({"impact_bps": 10}, "capital="),
    ],
)
def test_bad_input_gets_a_clear_error(change, message):
    with pytest.raises(InputError, match=message):
        backtest(**{**GOOD, **change})


def test_results_can_be_saved(tmp_path):
    result = pickle.loads(pickle.dumps(backtest(**GOOD, cost_bps=5)))
    for frame in (result.to_frame(), result.weights, result.events, result.exposures):
        frame.to_parquet(tmp_path / "frame.parquet")
        assert pd.read_parquet(tmp_path / "frame.parquet").to_dict() == frame.to_dict()


def test_changing_the_inputs_later_cannot_change_the_result():
    values = np.array([[0.0], [0.1], [0.2]])
    result = same_close(table(A=[0.5]), pd.DataFrame(values, DAYS[:3], ["A"], copy=False))
    values[1] = 0.5
    assert result.returns.iloc[0] == approx(0.05)
    with pytest.raises(InputError, match="changed in place"):
        result.weights  # noqa: B018


def test_the_index_members_of_the_time_earn_less_than_the_survivors(reference):
    panel = pd.read_parquet(reference / "equity/prices/sp500_monthly_panel.parquet")
    panel = panel.assign(date=pd.to_datetime(panel["date"])).set_index(["date", "ticker"])
    returns = panel["ret"].unstack()[:"2017"]
    members = panel["member_at_end"].unstack().eq(True)[:"2017"] & returns.notna()

    def yearly(universe, missing):
        held = universe["2007-12":"2017-11"]
        result = same_close(held.div(held.sum(axis=1), axis=0), returns, missing=missing)
        return result.wealth.iloc[-1] ** 0.1 - 1

    assert yearly(members, 0) == approx(0.1001, abs=2e-4)
    assert yearly(members, "hold") == approx(0.1001, abs=1e-3)  # frozen money sits out for a few months
    assert yearly(returns.notna() & members.iloc[-1], "hold") == approx(0.1344, abs=2e-4)


@pytest.mark.parametrize("fill", ["same_close", "next_close"])
@pytest.mark.parametrize("weekday", [0, 4, 6])
def test_weekly_returns_dated_on_monday_are_those_of_the_week_that_follows(fill, weekday):
    mondays = pd.date_range("2024-01-08", periods=6, freq="7D")
    returns = pd.Series(np.arange(1, 7) / 100, mondays)
    weights = pd.Series([1.0, 0.0], mondays[:2] + pd.Timedelta(days=weekday))
    earned = backtest(weights, returns, fill=fill).returns
    week = 1 if fill == "same_close" else 2
    assert earned[earned != 0].to_dict() == {mondays[week]: pytest.approx(returns.iloc[week])}


def test_a_weekly_side_input_dated_on_monday_is_not_seen_during_its_week():
    days, mondays = (
        pd.bdate_range("2024-01-08", periods=20),
        pd.date_range("2024-01-08", periods=4, freq="7D"),
    )
    rule = sizing.Policy(lambda _, book: book.level, level=pd.Series([0.1, 0.2, 0.3, 0.4], mondays))
    weights = Portfolio(pd.Series(0.0, days), rule).weights(pd.Series(1.0, days[[7, 12]]))
    assert weights.tolist() == [0.1, 0.2]
