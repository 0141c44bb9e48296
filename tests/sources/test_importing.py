import gzip
import io
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from quantml.clock import periods
from quantml.errors import InputError
from quantml.sources import packing
from quantml.sources.importing import import_files
from tests.sources.imported import as_of, load, store, write  # noqa: F401

# ruff: noqa: F811


def states(store, name, day):
    return {entity: value for (entity, _), value in as_of(store, name, day).items()}


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return buffer.getvalue()


VINTAGES = (
    "observation_date,JOBS_20200310,JOBS_20200210\n2019-12-01,.,190\n2020-01-01,196,200\n2020-02-01,198,\n"
)
LATEST = "observation_date,JOBS\n2020-01-01,197\n2020-02-01,198\n2020-03-01,199\n"


@pytest.mark.parametrize(
    "content",
    [
        VINTAGES,
        VINTAGES.replace(",", "\t"),
        gzip.compress(VINTAGES.encode(), mtime=0),
        zipped(README="Notes", data=VINTAGES),
    ],
    ids=["csv", "tabs", "gzip", "zip"],
)
def test_each_vintage_is_known_from_its_own_day(store, load, content):
    assert load(content).names == ["fred/JOBS"]
    assert as_of(store, "fred/JOBS", "2020-02-09") == {}
    assert as_of(store, "fred/JOBS", "2020-03-09") == {"2019-12": 190, "2020-01": 200}
    assert as_of(store, "fred/JOBS", "2020-03-10") == {"2020-01": 196, "2020-02": 198}


def test_real_time_periods_give_revisions_and_withdrawals(store, load):
    load(
        "period_start_date,JOBS,realtime_start_date,realtime_end_date\n2019-12-01,190,2020-02-10,2020-03-09\n"
        "2020-01-01,200,2020-02-10,2020-03-09\n2020-01-01,196,2020-03-10,9999-12-31\n2020-02-01,198,2020-03-10,\n"
    )
    assert as_of(store, "fred/JOBS", "2020-03-09") == {"2019-12": 190, "2020-01": 200}
    assert as_of(store, "fred/JOBS", "2020-03-10") == {"2020-01": 196, "2020-02": 198}


def test_a_file_of_changes_only_withdraws_nothing(store, load):
    load(
        "date,A_20200210,A_20200310,A_20200410\n2019-12-01,1,,\n2020-01-01,2,,\n2020-02-01,,3,\n2020-03-01,,,4\n"
    )
    assert list(as_of(store, "fred/A").values()) == [1, 2, 3, 4]


def test_latest_values_are_known_only_from_their_download(store, load):
    load(LATEST)
    assert set(store.read("fred/JOBS").known_at) == {periods.today()}
    load(LATEST, name="my/jobs", known_at="2020-04-15")
    assert as_of(store, "my/jobs", "2020-04-14") == {}
    assert len(as_of(store, "my/jobs", "2020-04-15")) == 3


def test_a_folder_puts_vintages_before_downloads_and_names_what_it_skips(store, write):
    write("a_latest.csv", LATEST)
    write("notes.md", "# Notes")
    write("people.csv", "name,age\nAda,36\n")
    done = import_files(store, [write("b_vintages.csv", VINTAGES).parent])
    assert as_of(store, "fred/JOBS", "2021")["2020-01"] == 196
    assert as_of(store, "fred/JOBS")["2020-01"] == 197
    assert "Skipped: notes.md" in str(done)
    assert "Skipped: people.csv" in str(done)


def test_importing_twice_changes_nothing(load):
    load(VINTAGES)
    assert [change.added for change in load(VINTAGES).changes] == [0]


def test_one_bad_file_keeps_all_out(store, write):
    with pytest.raises(InputError, match=r"b\.csv, row 3, column 'JOBS' holds 'oops'"):
        import_files(store, [write("a.csv", VINTAGES), write("b.csv", LATEST.replace("198", "oops"))])
    assert store.names() == []


def test_a_name_for_several_files_is_their_prefix(store, write):
    files = [write("a.csv", VINTAGES), write("b.csv", VINTAGES.replace("JOBS", "PAY"))]
    assert import_files(store, files, name="my").names == ["my/JOBS", "my/PAY"]


def test_values_that_are_not_market_data_are_not_known_at_their_periods_end(store, load):
    load("date,ticker,adj_close,eps\n2020-01-31,A,10,1\n2020-02-29,A,11,2\n")
    assert as_of(store, "x/eps", "2021") == {}
    assert len(as_of(store, "x/returns", "2020-02-29")) == 1
    load("year,month,sales\n2020,1,5\n2020,2,6\n", name="my/sales", lag="10D")
    assert as_of(store, "my/sales", "2020-03-09") == {"2020-01": 5}


def test_a_late_filing_beats_a_fixed_lag(store, load):
    load("ticker,period,filed,eps\nA,2019-12-31,,1.0\nA,2020-03-31,2020-07-20,-2.0\n", lag="91D")
    assert as_of(store, "x/eps", "2020-06-30") == {("A", "2019Q4"): 1}
    assert as_of(store, "x/eps", "2020-07-31")["A", "2020Q1"] == -2


def test_filings_keep_years_apart_from_quarters(store, load):
    load(
        "symbol,end_date,period_focus,amend,net_income,first_seen\nA,2015-04-02,Q1,False,1,2015-05-01\n"
        "A,2015-07-02,Q2,False,2,2015-08-01\nA,2015-09-30,Q3,False,3,2015-11-01\n"
        "A,2015-12-31,FY,False,10,2016-02-20\nA,2015-12-31,FY,True,11,2016-04-01\n"
        "B,2015-03-31,Q1,False,7,2015-05-01\nB,2015-06-30,Q2,False,7,2015-08-01\n"
    )
    assert [as_of(store, "x/net_income", "2016-03")["A", f"2015Q{n}"] for n in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert as_of(store, "x/annual/net_income", "2016-04") == {("A", "2015"): 11}


@pytest.mark.parametrize(
    "text",
    [
        "ticker,start_date,end_date\nNA,2020-01-02,2020-03-02\nNA,2020-02-03,2020-06-15\nC,2020-06-15,\n",
        "date,add,remove\n2020-01-02,NA,\n2020-06-15,C,NA\n",
        "date,tickers\n2020-01-02,NA\n2020-03-02,NA\n2020-06-15,C\n",
    ],
)
def test_an_exit_is_unknown_until_it_happens(store, load, text):
    load(text, name="index")
    assert states(store, "index/member", "2020-06-14") == {"NA": 1}
    assert states(store, "index/member", "2020-06-15") == {"NA": 0, "C": 1}


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("member", "ticker,start_date,end_date\nA,2020-01-02,\n"),
        ("returns", "ticker,date,ret\nA,2020-01-02,1%\nA,2020-01-03,2%\n"),
        ("returns", "ticker,date,adj_close\nA,2020-01-02,10\nA,2020-01-03,11\nA,2020-01-06,12\n"),
    ],
)
def test_returns_and_members_take_a_bare_word_as_a_prefix(load, field, text):
    assert load(text, name="a").names == [f"a/{field}"]
    assert load(text, name=f"b/{field}").names == [f"b/{field}"]


PLAIN = "period,known_at,value\n2020-01-31,2020-02-14,1250.5\n2020-02-29,2020-03-13,-3\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeffSales by month\r\nSource:,us\r\n\r\n"
        "Period, Known At, Value\r\n2020-02-29, 2020-03-13, -3\r\n,,\r\n"
        "2020-01-31, 2020-02-14, 1250.5\r\nFigures are unaudited\r\n",
        "period;known_at;value\n31.01.2020;14.02.2020;1.250,5\n29.02.2020;13.03.2020;-3\n",
        'period,known_at,value,\nJan 2020,2/14/20,"$1,250.50"\nFeb 2020,3/13/20,(3)\n',
        "value|period|known_at\n1.2505K|202001|14FEB2020\n−3|202002|13MAR2020\n",
        "period,known_at,value\n2020:01,2020-02-14T23:30:00-05:00,1250.5\n2020:02,2020-03-13 08:30,-3\n",
    ],
)
def test_a_table_reads_the_same_however_it_is_spelled(store, load, text):
    load(text, name="my/sales")
    assert as_of(store, "my/sales", "2020-02-13") == {}
    assert as_of(store, "my/sales", "2020-02-14") == pytest.approx({"2020-01": 1250.5})
    assert as_of(store, "my/sales", "2020-03-13")["2020-02"] == -3


@pytest.mark.parametrize("save", ["to_parquet", "to_excel"])
def test_parquet_and_excel_read_as_csv_does(store, tmp_path, save):
    frame = pd.read_csv(io.StringIO(PLAIN), parse_dates=["period", "known_at"]).assign(entity="001004")
    path = tmp_path / ("x.xlsx" if save == "to_excel" else "x.parquet")
    getattr(frame.set_index("period"), save)(path)
    import_files(store, [path])
    assert as_of(store, "x/value", "2020-03-12") == {("001004", "2020-01"): 1250.5}


def test_parquet_saved_by_pandas_keeps_its_periods(store, tmp_path):
    index = pd.period_range("2020Q1", periods=2, freq="Q", name="period")
    pd.DataFrame({"sales": [1, 2], "tags": [["a"], []]}, index).to_parquet(tmp_path / "x.parquet")
    import_files(store, [tmp_path / "x.parquet"])
    assert as_of(store, "x/sales") == {"2020Q1": 1, "2020Q2": 2}


def test_the_order_of_day_and_month_is_asked_for_when_the_file_cannot_settle_it(store, load):
    text = "date,value\n01/02/2024,1\n01/03/2024,2\n"
    with pytest.raises(InputError, match="--dayfirst"):
        load(text)
    load(text, dayfirst=True)
    assert list(as_of(store, "x/value")) == ["2024-02", "2024-03"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,close\n2020-01-13 09:30,1\n2020-01-13 09:31,2\n", "intraday"),
        ("date,value\n2020-01-31,1\n2020-01-31,2\n2020-02-29,3\n", "row 3.*duplicate"),
        ("date,value\n2020-01-31,inf\n2020-02-29,3\n", "infinite"),
        ("date;value\n2020-01-31;1.234\n2020-02-29;2.345\n", "--decimal"),
        ("date,value\n2020-01-31,1,250\n2020-02-29,3\n", "row 2.*column 3"),
        ("date,value\n1/31/26,1\n1/31/80,2\n", "century"),
        ("date,a,b\n2020-01-31,1,2\n2020-02-29,3", "middle of its last row"),
        ("period,known_at,value\n2020-01,2019-12-31,1\n", "before its period begins"),
        ("period,known_at,value\n2020-01,,1\n", "--lag"),
        ("ticker,start,end\nA,2020-02-01,2020-01-01\n", "ends before it starts"),
        ("ticker,start,end\nAA,2020-01-01,\naa,2020-02-01,\n", "Spell it one way"),
        ("Symbol,Date added\nA,2020-01-01\n", "today's members only"),
        ("Ticker\nAA\nBB\n", "tickers with no dates"),
        ("Ticker,Sector\nAA,Tech\nBB,Retail\n", "tickers with no dates"),
        ("Town,Land\nRome,Italy\nOslo,Norway\n", "one of Town, Land"),
        (f"date,A,B,C,D,E,F,G,H,I,J\n2020-01-13{',5' * 10}\n2020-01-14{',6' * 10}\n", "10 tickers.*--kind"),
        ('date,value,note\n2020-01-31,1,\n2020-02-29,2,"a\n2020-03-31,3,\n', "row 3 opens a quote"),
        ("date,value\n", "no rows"),
        ("", "empty"),
        ("<!DOCTYPE html><p>Not found, sorry", "web page"),
        pytest.param(PLAIN.encode("utf-16"), "UTF-8", id="utf-16"),
        pytest.param(gzip.compress(PLAIN.encode())[:-12], "cut short", id="gzip"),
        (b"PAR1 and no more", "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(store, load, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(content)
    assert "x.csv" in str(refusal.value)
    assert store.names() == []


@pytest.mark.parametrize("pack", [lambda text: gzip.compress(text.encode()), lambda text: zipped(a=text)])
def test_what_unpacks_past_the_limit_is_refused(load, monkeypatch, pack):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes unpacked"):
        load(pack(PLAIN * 100))


def test_a_file_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(packing, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        load(PLAIN)


def test_a_stray_cell_far_from_the_table_is_refused(store, tmp_path):
    from openpyxl import Workbook

    book = Workbook()
    book.active["A1"], book.active["ZZ100000"] = "date", 1
    book.save(tmp_path / "x.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        import_files(store, [tmp_path / "x.xlsx"])


def test_the_command_says_what_it_stored_and_when_it_is_known(store, write):
    command = [
        sys.executable,
        "-c",
        "from quantml.cli.main import main; main()",
        "import",
        "--data",
        store.path,
    ]
    done = subprocess.run(
        [*command, write("x.csv", PLAIN), "--as", "my/sales"], capture_output=True, text=True
    )
    assert "known from its publication date" in done.stdout
    assert "my/sales: monthly series, 2020-01 to 2020-02, first known 2020-02-14" in done.stdout


def test_real_payrolls_fell_by_159_thousand_as_first_published(store, reference):
    import_files(store, [reference / "macro/alfred/PAYEMS.csv.gz"])
    first = as_of(store, "fred/PAYEMS", "2008-10-03")
    assert first["2008-09"] - first["2008-08"] == -159
    assert "2008-09" not in as_of(store, "fred/PAYEMS", "2008-10-02")


def test_real_spells_hold_about_500_members(store, reference):
    import_files(store, [reference / "equity/membership/sp500_spells.csv"], name="sp500")
    state = states(store, "sp500/member", "2008-09-12")
    assert state["LEHMQ"] == 1
    assert 490 <= sum(state.values()) <= 505


def test_the_new_york_feds_probability_sits_beside_its_spread(store, reference):
    from statistics import NormalDist

    import_files(store, [reference / "macro/nyfed/allmonth.xls"])
    spread, probability = (
        as_of(store, f"nyfed/{name}")["2007-01"] for name in ("spread", "recession_probability")
    )
    assert probability == pytest.approx(NormalDist().cdf(-0.5333 - 0.6330 * spread), abs=1e-3)
