"""The Survey of Professional Forecasters, and the Bank of England's tables."""

import pytest

from quantml.data import Data
from quantml.errors import InputError, UnknownNameError
from tests.sources.publishers import server, workbook

__all__ = ["server"]

GROWTH = ["YEAR", "QUARTER", *(f"drgdp{n}" for n in range(2, 7))]


def imported(tmp_path, name, rows):
    (file := tmp_path / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return Data().import_files(file)


def test_levels_and_means_are_fetched_under_the_quarter_that_they_forecast(server):
    header = ["YEAR", "QUARTER", *(f"UNEMP{n}" for n in "123456A")]
    server.files["/spf/meanLevel.xlsx"] = workbook(
        UNEMP=[header, [2010, 1, 1, 2, 3, 4, 5, "#N/A", 9], [2010, 2, *range(11, 18)]],
        RECESS=[["YEAR", "QUARTER", *(f"RECESS{n}" for n in range(1, 6))], [2010, 1, 1, 2, 3, 4, 5]],
    )
    data = Data()
    path = data["spf/mean/level/UNEMP"].as_of("2010-05-30")
    assert path.rename(str).to_dict() == {"2009Q4": 1, "2010Q1": 2, "2010Q2": 3, "2010Q3": 4, "2010Q4": 5}
    assert data["spf/mean/level/UNEMP"].as_of("2010-05-31").tolist() == list(range(11, 17))
    assert list(data.summary().index) == ["spf/mean/level/UNEMP"]
    with pytest.raises(UnknownNameError, match="spf/growth/RGDP"):
        data["spf/rgdp"]


def test_no_survey_is_known_before_it_came_out(tmp_path):
    surveys = [(1980, 1), (1990, 2), (1993, 2), (2018, 4), (2019, 1)]
    imported(tmp_path, "median.csv", [GROWTH, *([*when, *[when[0]] * 5] for when in surveys)])
    released = Data().facts("spf/growth/RGDP").dropna().groupby("value")["known_at"].max()
    assert released.dt.strftime("%F").tolist() == ["1980-03-31", "1993-06-30", "2018-11-30", "2019-03-31"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([GROWTH, [2010, 5, *range(5)]], "row 2.*names no survey"),
        ([GROWTH, [2200, 1, *range(5)]], "row 2.*names no survey"),
        ([GROWTH, [2010, 1, *range(5)], [2010, 1, *range(1, 6)]], "row 3.*repeats"),
        ([[*GROWTH, "ID"], [2010, 1, *range(6)]], "each forecaster's own"),
    ],
)
def test_a_survey_that_cannot_be_dated_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, "median.csv", rows)


def test_a_bank_of_england_vintage_withdraws_the_periods_that_it_lacks(tmp_path):
    header = ["date", "vintage_date", "variable", "source", "frequency", "forecast_horizon", "value"]
    paths = [
        ("03-31", "03-31", 100),
        ("06-30", "03-31", 101),
        ("06-30", "06-30", 200),
        ("09-30", "06-30", 204),
    ]
    rows = [
        [f"2010-{period}", f"2010-{day}", "gdp", "ar(p) model", "Q", 0, value] for period, day, value in paths
    ]
    assert imported(tmp_path, "paths.csv", [header, *rows]).names == ["boe/ar_p_model/gdp"]
    assert Data()["boe/ar_p_model/gdp"].diff().as_of("2010-06-30").tolist() == [4]
    with pytest.raises(InputError, match="two values for 2010-09-30"):
        imported(tmp_path, "twice.csv", [header, *rows, [*rows[-1][:-1], 1]])
