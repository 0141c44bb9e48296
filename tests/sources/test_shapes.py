"""The same values arrive whatever the table's shape, and whether it is a file or a frame."""

import calendar
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError

DAYS = pd.bdate_range("2021-03-01", periods=4, name="Date")
CLOSES = pd.DataFrame({"AAA": [10, 11, 11, 11.0], "NA": [8, 8, 6.8, 6.8]}, DAYS)


def load(source, **options):
    """Latest values by name and then by period, or by (entity, period)."""
    if isinstance(source, str):
        Path("x.csv").write_text(source, "utf-8")
    data = qm.Data()
    names = data.import_files("x.csv" if isinstance(source, str) else source, **options).names
    frames = {name: data.facts(name).astype({"period": str}) for name in names}
    return {
        name: frame.set_index(list(frame.columns[:-2]))["value"].to_dict() for name, frame in frames.items()
    }


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "country,year,value\nAA,2001,1\nAA,2002,2\nBB,2002,3\n",
        "country,2001,2002\nAA,1,2\nBB,,3\n",
        "2002,2001,iso3,Name\nkg,kg,,\n2,1,AA,Aland\n3,,BB,Bland\n5,1,,Total\n",
        "Country,FY2002,FY2001\nAA,2,1\nBB,3,n/a\n",
        "Source,Bank,\n\nUpdated,2005-03-01,\n\nCountry Name,Country Code,Indicator Code,2000,2001,2002,\n"
        "None,XX,G,,,,\nAland,AA,G,,1,2,\nBland,BB,G,,,3,\n",
        "Series Name,Country Code,2001 [YR2001],2002 [YR2002]\nG,AA,1,2\nG,BB,..,3\n,,,\nA note,,,\n",
        "Unit;Land;2001;2002\nkg;AA;1,0;2,0\nkg;BB;:;3,0\n",
    ],
)
def test_a_panel_is_the_same_long_or_with_its_periods_across(text):
    assert load(text, name="my/g") == {"my/g": {("AA", "2001"): 1, ("AA", "2002"): 2, ("BB", "2002"): 3}}


@pytest.mark.parametrize(
    "text",
    [
        "country,indicator,2001,2002\nAA,gdp,1,2\nAA,cpi,3,\n",
        "country,year,variable,value\nAA,2001,gdp,1\nAA,2001,cpi,3\nAA,2002,gdp,2\n",
    ],
)
def test_each_variable_of_a_long_table_gets_a_name(text):
    assert load(text) == {"x/gdp": {("AA", "2001"): 1, ("AA", "2002"): 2}, "x/cpi": {("AA", "2001"): 3}}


def test_tickers_that_look_like_years_are_no_periods():
    found = load(",1801,1802\n2020-01-31,1,2\n2020-02-29,3,4\n", wide=True)
    assert found["x/value"][1802, "2020-02"] == 4


def grid(headings):
    return (
        f"Year,{','.join(headings)},Annual\n1990,{','.join(map(str, range(1, 13)))},78\n1991,13{',' * 12}\n"
    )


def by_month(spell):
    return "Date,value\n" + "".join(f"{spell(1990 + n // 12, n % 12 + 1)},{n + 1}\n" for n in range(13))


@pytest.mark.parametrize(
    "text",
    [
        "Prices\nSeries Id:,CU1\n\n" + grid(calendar.month_abbr[1:]),
        grid(calendar.month_name[1:]).replace("1990", "1990.0") + f"Total{',9' * 13}\n",
        grid(map(str, range(1, 13))),
        "Month,1990,1991\n"
        + "".join(f"{calendar.month_abbr[n]},{n},{'13' * (n == 1)}\n" for n in range(1, 13)),
        by_month(lambda year, month: round(year + month / 100, 2)),
        by_month(lambda year, month: f"{year}.{month}"),
        by_month(lambda year, month: round(year + (month - 1) / 12, 3)),
        by_month(lambda year, month: round(year + (month - 0.5) / 12, 2)),
        by_month(lambda year, month: f"{year},M{month:02}").replace("Date", "Year,Period"),
    ],
)
def test_months_are_the_same_in_a_grid_or_as_decimals(text):
    months = pd.period_range("1990-01", periods=13, freq="M").astype(str)
    assert load(text) == {"x/value": dict(zip(months, range(1, 14), strict=True))}


@pytest.mark.parametrize(
    "text", ["year,Q1,Q2,Q3,Q4\n1990,1,2,3,4\n", "date,value\n1990.1,1\n1990.2,2\n1990.3,3\n1990.4,4\n"]
)
def test_so_are_quarters(text):
    assert load(text) == {"x/value": {f"1990Q{n}": n for n in (1, 2, 3, 4)}}


@pytest.mark.parametrize(
    ("headings", "names"),
    [
        (
            "Title\n,,,Real\n,Stock,Real,Total\nDate,P,Level,Level\n",
            ["Stock_P", "Real_Level", "Real_Total_Level"],
        ),
        (",US,,UK\nDate,gdp,cpi,cpi\n", ["gdp", "cpi", "UK_cpi"]),
        ("Date,a,b,c\n,%,%,bn\n", ["a", "b", "c"]),
    ],
)
def test_stacked_headings_tell_columns_apart(headings, names):
    found = load(headings + "2020-01,1,2,3\n2020-02,4,5,6\n,an estimate,,revised\n")
    assert [values["2020-02"] for values in found.values()] == [4, 5, 6]
    assert [name.removeprefix("x/").removeprefix("US_") for name in found] == names


def test_merged_headings_span_their_columns():
    found = load(",US,,UK,\nDate,gdp,cpi,gdp,cpi\n2020-01,1,2,3,4\n")
    assert list(found) == ["x/US_gdp", "x/US_cpi", "x/UK_gdp", "x/UK_cpi"]


@pytest.mark.parametrize(
    "below", ["\nYearly\ndate,a\n2019,9\n2020,9\n", "\n\nfund,date,fee,units\nF,2020-01-05,9,9\n"]
)
def test_a_table_below_is_named_and_kept_apart(below):
    Path("x.csv").write_text("date,a\n2020-01,1\n2020-02,2\n" + below)
    assert "first of 2 tables" in str(qm.Data().import_files("x.csv"))
    assert qm.Data()["x/a"].as_of().tolist() == [1, 2]
    assert (
        9 in qm.Data()[qm.Data().import_files("x.csv", table=2, name="y", freq="Y").names[0]].as_of().values
    )


def test_files_pasted_together_are_one_table():
    assert load("date,a\n2020-01,1\ndate,a\n2020-02,2\n") == {"x/a": {"2020-01": 1, "2020-02": 2}}


def test_a_header_longer_than_a_csv_field_is_read():
    header = ",".join(f"{'company ' * 20}{n}" for n in range(1000))
    found = load(f"date,{header}\n2020-01{',1' * 1000}\n", wide=True)
    assert len(found["x/value"]) == 1000


def yfinance(levels=("Price", "Ticker")):
    return pd.concat({"Close": CLOSES, "Volume": CLOSES * 0 + 500}, axis=1, names=levels)


@pytest.mark.parametrize(
    "frame",
    [
        yfinance(),
        yfinance().swaplevel(axis=1),
        yfinance(("Attributes", "Symbols"))[::-1],
        yfinance().tz_localize("Asia/Tokyo"),
        yfinance().tz_localize("Europe/Paris").tz_convert("UTC"),
        CLOSES.rename_axis(columns="symbol").unstack().rename("adjClose"),
        CLOSES.stack().rename_axis([None, None]).to_frame("Close"),
        {ticker: CLOSES[[ticker]].set_axis(["Close"], axis=1) for ticker in CLOSES},
    ],
)
def test_frames_of_several_tickers_give_one_panel(frame):
    returns = load(frame, name="px")["px/returns"]
    assert len(returns) == 6
    assert [returns["AAA", "2021-03-02"], returns["NA", "2021-03-03"]] == pytest.approx([0.1, -0.15])


@pytest.mark.parametrize("frame", [yfinance(), yfinance().swaplevel(axis=1), yfinance().rename_axis(None)])
def test_a_frame_gives_what_its_file_does(frame):
    assert list(load(frame, name="a").values()) == list(load(frame.to_csv(), name="b").values())


def test_datareaders_fred_series_are_known_from_their_download():
    months = pd.date_range("2020-01-01", periods=3, freq="MS", name="DATE")
    found = load(pd.DataFrame({"GS10": [1, 2, 3], "GDP": [7, np.nan, np.nan]}, months), name="my")
    assert found["my/GS10"] == {"2020-01": 1, "2020-02": 2, "2020-03": 3}
    assert qm.Data().summary().loc["my/GS10", "timing"] == "download"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (CLOSES, {}, "name="),
        ([CLOSES], {"name": "x"}, "cannot read this list"),
        (pd.DataFrame(), {"name": "x"}, "no table"),
        (CLOSES[:0], {"name": "x"}, "no rows"),
        (pd.DataFrame({"date": ["2020-01", "2020-02"], "value": [1, "oops"]}), {"name": "x"}, "row 2.*oops"),
    ],
)
def test_a_bad_frame_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        load(source, **options)


def test_stata_files_are_read():
    frame = pd.DataFrame({"firm": pd.Categorical(["A", "A"]), "month": DAYS[:1].append(DAYS[:1].shift(30))})
    frame.assign(sales=[1, 2]).to_stata("x.dta", convert_dates={"month": "tm"}, write_index=False)
    assert load(Path("x.dta")) == {"x/sales": {("A", "2021-03"): 1, ("A", "2021-04"): 2}}


@pytest.mark.parametrize("suffix", ["dta", "sas7bdat", "xpt"])
@pytest.mark.parametrize("content", [b"", b"no table" * 200])
def test_a_damaged_stata_or_sas_file_is_named(suffix, content):
    Path(f"x.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"x.{suffix} is damaged"):
        load(Path(f"x.{suffix}"))
