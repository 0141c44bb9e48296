"""The files of Kenneth French, the Philadelphia Fed, FRED-MD and Welch and Goyal."""

import gzip
import io
import math
import zipfile

import exchange_calendars
import pandas as pd
import pytest

import quantml as qm
from quantml.clock import periods
from quantml.data import Data
from quantml.errors import FetchError, InputError, UnknownNameError
from quantml.facts.store import Store
from quantml.sources import french
from quantml.sources.importing import import_files, read_file
from quantml.sources.upload import Options, Upload
from tests.sources.publishers import fetch, rows, server, vintage, workbook, zipped

__all__ = ["server"]

PROSE = "This file was created using the 202003 CRSP database.\nIt has returns, in percent.\n\n"
FACTORS = ",Mkt-RF,SMB,HML,RF\n202001,  1.50, -0.25,  0.10,  0.50\n202002, -8.00,  1.00,  0.20,  0.25\n"
PORTFOLIOS = """  Average Value Weighted Returns -- Monthly
,Lo 10 ,Hi 10
202001,   1.00, -99.99
202002,   2.00,   3.00

  Average Equal Weighted Returns -- Annual
,Lo 10,Hi 10
  2019,  10.00,   -999

  Number of Firms in Portfolios
,Lo 10,Hi 10
202001,     40,      0

  Value-Weighted Average of Prior Returns
,Lo 10,Hi 10
202001, -30.00,  60.00

Copyright 2020 Eugene F. Fama and Kenneth R. French
"""
REAL_TIME = [
    ["DATE", "RUC99Q3", "RUC99Q4", "RUC00Q1"],
    ["1999:09", "#N/A", 4.2, "#N/A"],
    ["1999:10", "#N/A", 4.1, 4.0],
]


def read(name, content, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_file(Upload.from_bytes(name, data), Options(**options)).facts


def real(reference, path):
    return read_file(Upload.from_path(reference / "macro" / path), Options()).facts


def database(last, **levels):
    """A FRED-MD file whose rows end in the month `last`."""
    months = pd.period_range(end=last, periods=len(next(iter(levels.values()))), freq="M")
    lines = [["sasdate", *levels, ""], ["Transform:", *"5" * len(levels), ""]]
    lines += [[f"{m.month}/1/{m.year}", *row, ""] for m, *row in zip(months, *levels.values(), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def test_french_factors_are_decimal_returns_known_at_their_close(server):
    server.files["/french/F-F_Research_Data_Factors_CSV.zip"] = zipped({"x.CSV": PROSE + FACTORS})
    market = fetch("french/SMB").read("french/Mkt")
    assert rows(market) == [("2020-01", "2020-01-31", 0.02), ("2020-02", "2020-02-29", -0.0775)]
    assert (market.info.kind, market.info.timing) == ("returns", "close")
    assert "rebuilds his whole history" in market.info.notes[0]


def test_every_table_of_a_portfolio_file_is_a_panel_and_only_returns_are_rescaled(server):
    server.files["/french/Sorted_on_X_CSV.zip"] = zipped({"Sorted_on_X.csv": PROSE + PORTFOLIOS})
    store = fetch("french/Sorted_on_X")
    assert {name.removeprefix("french/"): vintage(store.read(name)) for name in store.names()} == {
        "Sorted_on_X": {("Lo 10", "2020-01"): 0.01, ("Lo 10", "2020-02"): 0.02, ("Hi 10", "2020-02"): 0.03},
        "annual/Sorted_on_X/equal": {("Lo 10", "2019"): 0.1},
        "Sorted_on_X/firms": {("Lo 10", "2020-01"): 40, ("Hi 10", "2020-01"): 0},
        "Sorted_on_X/prior_return": {("Lo 10", "2020-01"): -30, ("Hi 10", "2020-01"): 60},
    }


def test_other_factor_files_never_take_the_names_of_the_three_us_factors():
    assert "french/Europe_3_Factors/SMB" in read("Europe_3_Factors.csv", FACTORS)
    assert "french/renamed/SMB" in read("renamed.csv", PROSE.replace("CRSP", "Bloomberg") + FACTORS)
    assert "french/ff5/SMB" in read("f.csv", PROSE + ",Mkt-RF,SMB,HML,RMW,CMA,RF\n202001,1,2,3,4,5,6\n")


def test_weeks_that_closed_on_saturday_or_thursday_stay_apart():
    weeks = "".join(
        f"{day},1,2,3,4\n" for day in (19520517, 19520524, 19520529, 19520606, 19520613, 19520620)
    )
    assert len(read("f.csv", ",Mkt-RF,SMB,HML,RF\n" + weeks)["french/weekly/HML"]) == 6


def test_factors_that_someone_has_turned_into_decimals_are_not_divided_again():
    upload = Upload.from_bytes("f.csv", b",Mkt-RF,SMB,HML,RF\n202001,0.015,-0.0025,0.001,0.005\n")
    assert french.read(upload, Options()) is None
    assert vintage(french.read(upload, Options(units="decimal")).facts["french/RF"]) == {"2020-01": 0.005}


def test_a_french_file_cut_inside_a_row_is_refused():
    with pytest.raises(InputError, match="middle of row"):
        read("f.csv", PROSE + FACTORS[:-12])


def test_a_mistyped_factor_is_caught_before_any_download(server):
    with pytest.raises(UnknownNameError, match="french/daily/Mkt-RF"):
        fetch("french/daily/MktRF")
    assert not server.requests


def test_the_real_french_files_agree_with_pandas_and_with_each_other(server, reference):
    for path in (reference / "macro" / "french").glob("*.zip"):
        server.files[f"/french/{path.name}"] = path.read_bytes()
    for name in ("french/Mkt", "french/daily/Mkt", "french/49_Industry_Portfolios"):
        store = fetch(name)
    days = store.read("french/daily/Mkt").to_frame().set_index("period")["value"]
    assert (1 + days["2008-10"]).prod() - 1 == pytest.approx(
        vintage(store.read("french/Mkt"))["2008-10"], abs=2e-3
    )
    path = reference / "macro/french/49_Industry_Portfolios_CSV.zip"
    table = pd.read_csv(path, skiprows=11, nrows=1194, index_col=0).rename(columns=str.strip)
    panel = (
        store.read("french/49_Industry_Portfolios")
        .to_frame()
        .pivot(index="period", columns="entity")["value"]
    )
    assert panel[table.columns].to_numpy() == pytest.approx(
        table.mask(table == -99.99).to_numpy() / 100, nan_ok=True
    )
    assert sum("49_Industry" in name for name in store.names()) == 8


def test_the_industry_file_without_its_prose_is_still_recognised(reference):
    panel = real(reference, "french/10_Industry_Portfolios_Daily.csv.gz")[
        "french/daily/10_Industry_Portfolios"
    ]
    assert vintage(panel, "1926-07-01")["Enrgy", "1926-07-01"] == pytest.approx(0.0057)
    assert panel.width == 10


def test_a_quarterly_vintage_is_known_at_the_end_of_its_middle_month(server):
    server.files["/philly/rucQvMd.xlsx"] = workbook(ruc=REAL_TIME)
    assert rows(fetch("philly/RUC").read("philly/RUC")) == [
        ("1999-09", "1999-11-30", 4.2),
        ("1999-09", "2000-02-29", None),
        ("1999-10", "1999-11-30", 4.1),
        ("1999-10", "2000-02-29", 4.0),
    ]


def test_a_variable_is_found_whatever_its_workbook_is_called_and_a_wrong_one_is_named(server):
    server.files["/philly/m1QvMd.xlsx"] = workbook(m1=[["DATE", "M165Q4"], ["1965:10", 165.7]])
    assert rows(fetch("philly/M1").read("philly/M1")) == [("1965-10", "1965-11-30", 165.7)]
    with pytest.raises(FetchError, match="Did you mean 'philly/ROUTPUT'"):
        fetch("philly/ROUTPT")


def test_a_workbook_with_a_malformed_timestamp_is_read():
    with zipfile.ZipFile(io.BytesIO(workbook(ruc=REAL_TIME))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    start, stamp, rest = members["docProps/core.xml"].partition(b'W3CDTF">')
    assert stamp
    members["docProps/core.xml"] = start + stamp + b"2024-03-08T 9:58:09" + rest[19:]
    assert len(read("rucQvMd.xlsx", zipped(members))["philly/RUC"]) == 4


def test_real_workbooks_show_the_figures_as_first_published(reference):
    jobs = real(reference, "philly_rtdsm/employMvMd.xlsx")["philly/EMPLOY"]
    assert "2008-09" not in vintage(jobs, "2008-10-30")
    assert vintage(jobs, "2008-10-31")["2008-09"] - vintage(jobs, "2008-10-31")["2008-08"] == -159
    for file, name in (("routputMvQd", "ROUTPUT"), ("ROUTPUTQvQd", "quarterly/ROUTPUT")):
        output = real(reference, f"philly_rtdsm/{file}.xlsx")[f"philly/{name}"]
        assert "2008Q4" not in vintage(output, "2009-02-27")
        level = vintage(output, "2009-02-28")
        assert (level["2008Q4"] / level["2008Q3"]) ** 4 - 1 == pytest.approx(-0.038, abs=1e-4)


def test_releases_without_dates_are_known_only_from_their_download(reference):
    releases = real(reference, "philly_rtdsm/routput_first_second_third.xlsx")
    first = releases["philly/ROUTPUT/first"]
    assert vintage(first)["2008Q4"] == pytest.approx(-3.8, abs=0.01)
    assert (len(releases), first.info.timing, set(first.known_at)) == (4, "download", {periods.today()})


@pytest.mark.parametrize(
    "name", ["2020-03.csv", "2020-03-md.csv", "fred-md_2020m3.csv", "2020-rev-03-MD.csv"]
)
def test_a_fred_md_vintage_is_known_the_day_after_its_month(name):
    facts = read(name, database("2020-02", X=[1, 2]))["fred_md/X"]
    assert rows(facts) == [("2020-01", "2020-04-01", 1), ("2020-02", "2020-04-01", 2)]
    assert facts.info.extra["transform_code"] == 5


def test_a_vintage_without_a_month_in_its_name_is_known_from_its_download():
    assert set(read("current.csv", database("2020-02", X=[1, 2]))["fred_md/X"].known_at) == {periods.today()}


@pytest.mark.parametrize("name", ["2020-01.csv", "2021-01.csv"])
def test_a_vintage_whose_name_does_not_fit_its_values_is_refused(name):
    with pytest.raises(InputError, match="end in 2020-02"):
        read(name, database("2020-02", X=[1, 2]))


def test_fred_qd_has_a_row_of_flags_above_its_codes():
    facts = read("FRED-QD_2020m1.csv", "sasdate,X\nfactors,0\ntransform,6\n9/1/2019,1\n12/1/2019,2\n")[
        "fred_qd/X"
    ]
    assert (vintage(facts), facts.info.extra["transform_code"]) == ({"2019Q3": 1, "2019Q4": 2}, 6)


def test_fred_md_is_fetched_from_its_archives_then_month_by_month(server, monkeypatch):
    monkeypatch.setattr(periods, "today", lambda: periods.to_day("2025-02-20"))
    server.files = {
        "/fred_md/historical_fred-md.zip": zipped(
            {"a/2014-12.csv": database("2014-11", X=[1, 2], OLD=[7, 8])}
        ),
        "/fred_md/historical-vintages-of-fred-md-2015-01-to-2024-12.zip": zipped(
            {"fred-md_2024m12.csv": database("2024-11", X=[3, 4]), "README.txt": ""}
        ),
        "/fred_md/monthly/2025-01.csv": database("2024-12", X=[3, 5, 6]).encode(),
    }
    assert fetch("fred_md/X").names() == ["fred_md/OLD", "fred_md/X"]
    monkeypatch.setattr(periods, "today", lambda: periods.to_day("2025-05-20"))
    server.files["/fred_md/monthly/2025-03-md.csv"] = database("2025-02", X=[3, 5, 7, 8, 9]).encode()
    server.requests = []
    with pytest.warns(UserWarning, match="lacks the vintages 2025-02,"):
        facts = fetch("fred_md/X").read("fred_md/X")
    assert not server.asked(".zip") + server.asked("2025-01.csv")
    assert vintage(facts, "2024-12-31") == {"2014-10": 1, "2014-11": 2}
    assert vintage(facts, "2025-03-31") == {"2024-10": 3, "2024-11": 5, "2024-12": 6}
    assert list(vintage(facts, "2025-04-01").values()) == [3, 5, 7, 8, 9]


def test_a_folder_of_vintages_becomes_one_history_in_any_order_of_names(tmp_path):
    (folder := tmp_path / "vintages").mkdir()
    (folder / "fred-md_2020m9.csv").write_text(database("2020-08", X=[1, 2]))
    (folder / "fred-md_2020m10.csv").write_text(database("2020-09", X=[1, 3, 4]))
    (folder / "2020-11.csv").write_text(database("2020-10", X=[2, 4, 5]))
    import_files(Store(), [folder])
    assert rows(Store().read("fred_md/X")) == [
        ("2020-07", "2020-10-01", 1),
        ("2020-07", "2020-12-01", None),
        ("2020-08", "2020-10-01", 2),
        ("2020-08", "2020-11-01", 3),
        ("2020-08", "2020-12-01", 2),
        ("2020-09", "2020-11-01", 4),
        ("2020-10", "2020-12-01", 5),
    ]


def test_the_real_vintages_and_the_series_cut_from_them_join(reference):
    folder = reference / "macro" / "fred_md"
    import_files(Store(), [folder])
    facts = Store().read("fred_md/INDPRO")
    with gzip.open(folder / "derived_INDPRO_vintages.csv.gz") as file:
        cut = pd.read_csv(file)
    for month, day in (("2008-10", "2008-11-01"), ("2008-11", "2008-12-31"), ("2020-04", "2020-05-01")):
        assert list(vintage(facts, day).values()) == pytest.approx(list(cut[f"INDPRO_{month}"].dropna()))
    assert facts.info.extra["transform_code"] == 5


def test_predictors_follow_their_definitions_and_inflation_comes_a_month_late(server):
    header = ["Index", "D12", "E12", "b/m", "tbl", "lty", "AAA", "BAA", "ltr", "corpr", "infl"]
    cells = [[100, 2, 5, 0.3, *["NaN"] * 7], [110, 3, 6, 0.4, 0.01, 0.03, 0.04, 0.07, 0.02, 0.06, 0.005]]
    server.files["/goyal/export"] = workbook(
        Monthly=[["yyyymm", *header], [201912, *cells[0]], [202001, *cells[1]]],
        Quarterly=[["yyyyq", *header, "cay"], [20194, *cells[1], 0.01]],
    )
    store = fetch("goyal/dp")
    expected = {
        **{"dp": math.log(3 / 110), "dy": math.log(3 / 100), "ep": math.log(6 / 110), "de": math.log(0.5)},
        **{"bm": 0.4, "tms": 0.02, "dfy": 0.03, "dfr": 0.04, "index_return": 0.1025},
    }
    found = {field: vintage(store.read(f"goyal/{field}"), "2020-06-30")["2020-01"] for field in expected}
    assert [row[1] for row in rows(store.read("goyal/dp"))] == [
        "2020-03-31",
        "2020-06-30",
    ]  # January draws on March
    assert [row[1] for row in rows(store.read("goyal/bm"))] == ["2020-03-31", "2020-04-30"]
    assert [row[1] for row in rows(store.read("goyal/paper/dp"))] == ["2019-12-31", "2020-01-31"]
    assert found == pytest.approx(expected)
    assert rows(store.read("goyal/infl")) == [("2020-01", "2020-02-29", 0.005)]
    assert rows(store.read("goyal/quarterly/infl")) == [("2019Q4", "2020-01-31", 0.005)]
    timings = [store.read(f"goyal/quarterly/{field}").info.timing for field in ("tbl", "ep", "cay")]
    assert timings == ["close", "assumed", "download"]


def test_earnings_wait_for_their_publication_and_never_go_stale_meanwhile(reference):
    (data := Data()).import_files(reference / "macro/goyal_welch/PredictorData2025.xlsx")
    assert data["goyal/E12"].at(["2009-03-30", "2009-03-31"]).tolist() == pytest.approx([45.95, 14.88])
    assert data["goyal/paper/E12"].at(["2008-12-31"]).tolist() == pytest.approx([14.88])
    for name in ("ep", "ntis", "quarterly/ik", "annual/eqis"):
        assert data[f"goyal/{name}"].at(pd.date_range("2007", "2010")).notna().all()


def test_payrolls_releases_and_french_names_with_brackets_ask_for_their_own_files(server):
    sheet = [
        ["Date", "First", "Second", "Third", "Most_Recent"],
        ["2020:01", 1, 2, 3, 4],
        ["2020:02", 5, 6, 7, 8],
    ]
    server.files["/philly/employ_level_first_second_third.xlsx"] = workbook(DATA=sheet)
    server.files["/philly/employ_pct_chg_first_second_third.xlsx"] = workbook(DATA=sheet)
    sorts = "Japan_32_Portfolios_ME_BE-ME_INV(TA)_2x4x4"
    server.files[f"/french/{sorts}_CSV.zip"] = zipped({"j.csv": ",A,B\n202001,1,2\n202002,3,4\n"})
    for name in ("philly/EMPLOY/first", "philly/EMPLOY_PCT_CHG/first", f"french/{sorts}"):
        assert name in fetch(name)


@pytest.mark.parametrize(("code", "seen"), [("XNYS", 31), ("XTKS", 30), ("24/7", 30)])
def test_monthly_us_returns_see_the_days_close_of_their_own_market_only(code, seen):
    days = exchange_calendars.get_calendar(code, "2015", "2018").sessions
    (data := Data()).add("t/day", pd.Series(days.day, days), kind="price")
    data.add("t/named", pd.Series(days.day, days), kind="price", calendar=code)
    features, market = {name: data[f"t/{name}"] for name in ("day", "named")}, data["sample/Mkt"]
    study = qm.Study(features, qm.forward_return(market), {"m": market}, ["2017-08-31"], fill="same_close")
    assert study.frame()[["day", "named"]].iloc[0].tolist() == [seen, 30 if code == "24/7" else 31]


def test_the_wrong_returns_of_the_2025_edition_give_way_to_compounded_months(reference):
    market = vintage(real(reference, "goyal_welch/PredictorData2025.xlsx")["goyal/annual/market"])
    assert market["2025"] == pytest.approx(0.181, abs=5e-4)


def test_the_2005_edition_gives_the_published_fit_of_equity_issuing(reference):
    facts = real(reference, "goyal_welch/PredictorData2005.xls")
    fields = ("index_return", "Rfree", "eqis")
    frame = pd.DataFrame({field: vintage(facts[f"goyal/annual/{field}"]) for field in fields})
    premium = ((1 + frame["index_return"]) / (1 + frame["Rfree"])).map(math.log)
    frame = frame.assign(premium=premium).sort_index()
    years = frame["eqis"].shift().count()
    r2 = frame["premium"].corr(frame["eqis"].shift()) ** 2
    assert 1 - (1 - r2) * (years - 1) / (years - 2) == pytest.approx(0.0915, abs=1e-4)


def test_two_editions_join_and_importing_them_again_changes_nothing(reference):
    folder = reference / "macro" / "goyal_welch"
    import_files(Store(), [folder])
    assert not any(change.added for change in import_files(Store(), [folder]).changes)
    assert vintage(Store().read("goyal/annual/cay"), "2006-12-30") == {}


def test_a_sheet_with_its_columns_moved_and_a_column_of_remarks_reads_the_same():
    text = "RUC99Q4,DATE,Remarks,RUC00Q1\n4.2,1999:09,checked,\n4.1,1999:10,,4.0\n"
    clean = read("ruc.xlsx", workbook(ruc=REAL_TIME))
    assert rows(read("ruc.csv", text)["philly/RUC"]) == rows(clean["philly/RUC"])
