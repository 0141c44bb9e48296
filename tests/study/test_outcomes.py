"""Which outcomes exist, and which have settled."""

import pandas as pd
import pytest

import quantml as qm


def recession_result(day, **options):
    data = qm.Data().as_of(day)
    target = qm.ahead(data["nber/recession"], 3, how="any", **options)
    return qm.Study({}, target, {"fall": -data["sample/Mkt"]}, qm.month_ends("1985")).run()


@pytest.mark.parametrize(
    ("day", "last_scored"),
    [("2008-11-30", "2007-08-31"), ("2010-06-30", "2008-06-30"), ("2012-06-30", "2011-03-31")],
)
def test_the_nber_takes_12_months_to_settle_and_21_in_an_open_recession(day, last_scored):
    then, later = recession_result(day), recession_result("2015-12-31")
    final = then.outcomes[~then.provisional].dropna()
    assert final.index[-1] == pd.Timestamp(last_scored)
    assert final.equals(later.outcomes[final.index])


def test_a_period_that_a_whole_panel_lacks_gives_no_outcome():
    data, dates = qm.Data(), pd.date_range("2020-01-31", periods=8, freq="ME")
    data.add("t/r", pd.DataFrame(0.01, dates, ["a", "b"]).drop(dates[4]), freq="M", kind="returns")
    r = data["t/r"]
    table = qm.Study(
        {}, qm.forward_return(r, 2), {"m": r}, qm.month_ends("2020", "2020-04"), fill="same_close"
    ).frame()
    assert table.outcome.isna().tolist() == [False] * 2 + [False] * 2 + [True] * 4
