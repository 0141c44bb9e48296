import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.portfolio import Cash

MONTHS = pd.date_range("2010-01-31", periods=120, freq="ME")


def in_cash(cash, dates):
    return qm.backtest(pd.Series(0.0, dates), pd.Series(0.0, dates), fill="same_close", cash=cash)


@pytest.mark.parametrize(("freq", "per_year"), [("B", 252), ("W-FRI", 52), ("ME", 12), ("QE", 4)])
def test_a_yield_is_refused_and_its_return_is_not(freq, per_year):
    dates = pd.date_range("2000-01-01", periods=3 * per_year, freq=freq)
    with pytest.raises(InputError, match=f"yield / 100 / {per_year}. If rates"):
        in_cash(pd.Series(0.05, dates), dates)
    earned = in_cash(pd.Series(0.17 / per_year, dates), dates).returns
    assert earned.to_numpy() == pytest.approx(0.17 / per_year)


def test_years_of_zero_rates_do_not_hide_a_yield():
    with pytest.raises(InputError, match="yield"):
        in_cash(pd.Series(np.where(MONTHS.year < 2019, 0.0005, 0.021), MONTHS), MONTHS)


def test_real_bills_pass_in_every_year():
    bills = qm.Data()["sample/RF"].as_of()
    for part in (bills, bills["1981"], bills["1981-05":"1981-08"]):
        assert in_cash(part, part.index).returns.to_numpy() == pytest.approx(part.to_numpy()[1:])


def test_high_rates_pass_once_declared():
    data = qm.Data()
    data.add("my/lira", pd.Series(0.03, MONTHS), kind="returns")

    def run(cash):
        portfolio = qm.Portfolio(pd.Series(0.0, MONTHS), qm.sizing.Switch(), cash=cash)
        return portfolio.run(pd.Series(-1.0, MONTHS), "same_close")

    assert run(Cash(data["my/lira"], max_rate=0.5)).returns.to_numpy() == pytest.approx(0.03)
    for cash in (data["my/lira"], Cash(data["my/lira"], max_rate=0.4)):
        with pytest.raises(InputError, match=r"portfolio\.Cash"):
            run(cash)


@pytest.mark.parametrize(
    ("cash", "returns", "decisions", "expected"),
    [
        (60, 120, 120, ["2019-12-31, because the cash returns"]),
        (60, 120, 72, ["2016-01-31, because the cash returns"]),
        (120, 60, 120, ["2019-12-31, because the portfolio's returns"]),
        (60, 120, 59, []),
        (120, 120, 120, []),
    ],
)
def test_a_backtest_that_is_cut_short_says_why(cash, returns, decisions, expected):
    bills = pd.Series(0.001, MONTHS[:cash])
    portfolio = qm.Portfolio(pd.Series(0.01, MONTHS[:returns]), qm.sizing.Switch(), cash=bills)
    notes = portfolio.run(pd.Series(1.0, MONTHS[:decisions]), "same_close").notes
    assert [note for note in notes if "stops" in note] == [
        f"The backtest stops on 2014-12-31, not {rest} end there." for rest in expected
    ]
