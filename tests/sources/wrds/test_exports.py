import gzip

import pytest
from pytest import approx

from quantml.errors import InputError
from quantml.facts.store import Store
from quantml.sources.importing import import_files
from quantml.sources.upload import Options, Upload
from quantml.sources.wrds import exports
from tests.sources.wrds.reading import in_period, known_on

LEGACY = """PERMNO,date,SHRCD,EXCHCD,SICCD,TICKER,DLSTCD,DLRET,PRC,VOL,RET,SHROUT
10001,20010131,11,1,3571,NA,,,-16.25,5,C,1000
10001,20010228,11,1,3571,NA,,,17.5,6,0.076923,1000
10001,20010330,12,1,Z,NA,,,17.5,7,0.000000,1000
10002,20010131,10,1,2834,OLD,,,5.0,8,0.010000,200
10002,20010228,10,1,2834,OLD,574,-0.500000,2.0,9,-0.600000,200
10003,20010131,11,3,7372,DOT,,,1.5,10,-0.250000,300
10003,20010228,11,3,7372,DOT,552,S,,,B,300
"""
CIZ = """PERMNO,MthCalDt,MthRet,MthPrc,MthCap,MthDelFlg,PrimaryExch,DelRet,DelActionType,DelReasonType
10002,2001-01-31,0.01,5.0,1000.0,N,N,-0.25,GDR,BKPY
10002,2001-02-28,-0.40,0,,A,N,-0.25,GDR,BKPY
10003,2001-01-31,0.02,1.5,450.0,N,Q,,GDR,LP
10003,2001-02-28,-0.20,1.2,360.0,M,Q,,GDR,LP
"""
QUARTERLY = """GVKEY,datadate,fyearq,fqtr,indfmt,consol,popsrc,datafmt,cusip,curcdq,rdq,epspxq,oancfy,costat
001004,2000-12-31,2000,4,INDL,C,D,STD,000000109,USD,2001-02-15,1.0,100.5,A
001004,2001-03-31,2001,1,INDL,C,D,STD,000000109,USD,2001-07-20,-2.0,10.5,A
001004,2001-06-30,2001,2,INDL,C,D,STD,000000109,USD,,0.5,25.5,A
001004,2001-06-30,2001,2,FS,C,D,STD,000000109,USD,,9.5,99.5,A
"""
LINKS = """gvkey,LINKPRIM,LINKTYPE,LPERMNO,LINKDT,LINKENDDT
001004,P,LC,10001,19900115,20010731
001004,C,LU,10002,20010801,E
"""


def read(text, **options):
    return exports.read(Upload.from_bytes("export.csv", text.encode()), Options(**options))


def test_a_gzipped_legacy_export_is_imported_with_its_delistings(tmp_path):
    (file := tmp_path / "a1b2c3.csv.gz").write_bytes(gzip.compress(LEGACY.encode()))
    import_files(store := Store(), [file])
    assert in_period(store.read("crsp_legacy/returns"), "2001-02") == approx(
        {10001: 0.076923, 10002: -0.8, 10003: -0.55}
    )
    assert in_period(store.read("crsp_legacy/cap"), "2001-01")[10001] == 16.25
    assert known_on(store.read("crsp_legacy/permno"), "2001-01-31")["NA"] == 10001
    assert [
        known_on(store.read("crsp_legacy/common"), day)[10001] for day in ("2001-03-29", "2001-03-30")
    ] == [1, 0]


def test_a_ciz_export_counts_each_delisting_once():
    assert in_period(read(CIZ).facts["crsp/returns"], "2001-02") == approx({10002: -0.4, 10003: -0.64})


def test_a_drop_for_no_stated_reason_counts_as_poor_performance():
    assert in_period(read(CIZ.replace(",LP", ",")).facts["crsp/delisting"], "2001-02")[10003] == -0.55


def test_without_the_flag_a_ciz_return_is_left_alone_and_the_gap_is_noted():
    returns = read(CIZ.replace("MthDelFlg", "Other")).facts["crsp/returns"]
    assert in_period(returns, "2001-02") == approx({10002: -0.4, 10003: -0.2})
    assert "lacks mthdelflg" in returns.info.notes[-1]


STOCKS = """PERMNO,MthCalDt,MthRet,MthDelFlg,PrimaryExch
1,2001-01-31,0.01,N,N
1,2001-02-28,-0.10,G,N
2,2001-02-28,-0.40,A,N
3,2001-02-28,-0.20,M,Q
"""
DELISTINGS = """PERMNO,DelistingDt,DelActionType,DelReasonType,DelRet,DelDlyDt
1,2001-02-14,GDR,BKPY,-0.5,2001-02-15
2,2001-02-14,GDR,BKPY,-0.25,2001-02-15
3,2001-02-14,GDR,LP,,
4,2001-02-14,MER,UNAV,0.1,2001-02-15
"""


def test_a_delisting_file_gives_its_known_returns_to_the_stock_file(tmp_path):
    (stocks := tmp_path / "stocks.csv").write_text(STOCKS)
    (gone := tmp_path / "gone.csv").write_text(DELISTINGS)
    import_files(store := Store(), [stocks])
    with pytest.raises(InputError, match=r"gone.csv.*together with the CIZ stock file, with --replace"):
        import_files(store, [gone])
    import_files(store, [gone, stocks], replace=True)
    assert in_period(store.read("crsp/returns"), "2001-02") == approx({1: -0.55, 2: -0.4, 3: -0.64})
    assert in_period(store.read("crsp/delisting"), "2001-02") == approx({1: -0.5, 2: -0.25, 3: -0.55})
    assert not any("lacks" in note for note in store.read("crsp/returns").info.notes)


def test_a_legacy_delisting_file_is_booked_too(tmp_path):
    (stocks := tmp_path / "stocks.csv").write_text(
        "PERMNO,date,RET\n1,20010131,0.1\n1,20010228,0.1\n2,20010330,0\n"
    )
    (gone := tmp_path / "gone.csv").write_text("PERMNO,DLSTDT,DLSTCD,DLRET\n1,20010315,574,-0.5\n")
    import_files(store := Store(), [stocks, gone])
    assert in_period(store.read("crsp_legacy/returns"), "2001-03") == {1: -0.5, 2: 0}


def test_without_its_date_a_delisting_paid_within_the_month_and_never_priced_again_is_a_part_month():
    text = "PERMNO,date,EXCHCD,DLPDT,NEXTDT,DLSTCD,DLRET,RET\n9,20010430,1,,,,,0\n9,20010531,1,,,,,0\n"
    text += "1,20010531,1,20010515,,574,-0.2,\n2,20010531,1,20010612,,574,-0.2,\n"
    text += "3,20010531,1,20010516,20010516,574,-0.2,\n4,20010531,1,20010515,,231,-0.2,\n"
    returns = read(text).facts["crsp_legacy/returns"]
    assert in_period(returns, "2001-05") == approx({1: -0.44, 2: -0.2, 3: -0.2, 4: -0.2, 9: 0})


@pytest.mark.parametrize("item", ["CSHPRY", "cshfdy"])
def test_average_share_counts_are_not_split_into_quarters(item):
    facts = read(QUARTERLY.replace("oancfy", item)).facts[f"comp/quarterly/{item.lower()}"]
    assert facts.value.tolist() == [100.5, 10.5, 25.5]


def test_the_smallest_daily_exports_are_read():
    legacy = read("permno,date,ret\n1,2001-01-02,0.01\n1,2001-01-03,-66\n1,2001-01-04,0.02\n").facts
    assert legacy["crsp_legacy/daily/returns"].value.tolist() == [0.01, 0.02]
    ciz = read("PERMNO,DlyCalDt,DlyRet,DlyDelFlg\n1,2001-01-02,0.01,N\n1,2001-01-03,-0.2,Y\n").facts
    assert ciz["crsp/daily/returns"].value.tolist() == [0.01, -0.2]
    assert in_period(ciz["crsp/daily/delisting"], "2001-01-03") == {1: -0.2}


def test_renamed_returns_still_find_their_delistings():
    facts = read(LEGACY, name="mine").facts
    assert facts["mine/returns"].info.exits == "mine/delisting" in facts


def test_a_compustat_export_is_dated_by_report_and_split_into_quarters():
    facts = read(QUARTERLY).facts
    assert set(facts) == {"comp/quarterly/epspxq", "comp/quarterly/oancfy"}
    eps = [
        known_on(facts["comp/quarterly/epspxq"], day)[1004]
        for day in ("2001-06-30", "2001-12-30", "2001-12-31")
    ]
    assert eps == [1, -2, 0.5]
    assert facts["comp/quarterly/oancfy"].value.tolist() == [10.5, 15]


def test_a_merged_export_is_by_primary_permno():
    text = "GVKEY,LINKPRIM,LPERMNO,datadate,fyear,ceq\n"
    text += "1004,P,10001,20001231,2000,5\n1004,J,10009,20001231,2000,5\n"
    assert known_on(read(text).facts["ccm/annual/ceq"], "2001-06-30") == {10001: 5}


def test_links_and_index_members_stay_open_at_the_end():
    assert known_on(read(LINKS).facts["ccm/permno"], "2020-01-01") == {1004: 10002}
    members = read("PERMNO,MbrStartDt,MbrEndDt\n1,2000-01-03,2001-02-14\n2,2000-01-03,2005-12-30\n").facts
    assert known_on(members["crsp/sp500"], "2020-01-01") == {1: 0, 2: 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEGACY.replace("-0.250000", "-25"), r"row 7.*decimals"),
        (LEGACY.replace("10003,20010131", ",20010131"), r"row 7.*permno"),
        (LEGACY.replace("0.010000", "oops"), "not a number"),
        (LEGACY + "10002,20010131,10,1,2834,OLD,,,5.0,8,0.5,200\n", "two values for permno 10002"),
        (QUARTERLY.replace("fqtr", "other"), "fyearq and fqtr"),
        (QUARTERLY.replace("USD", "CAD"), "US dollars"),
        (QUARTERLY.replace("indfmt", "other"), r"row 5 repeats.*indfmt"),
        (CIZ.splitlines()[0], "no rows"),
    ],
    ids=["percent", "no id", "text", "clash", "no quarter", "currency", "two formats", "empty"],
)
def test_what_cannot_be_right_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_other_tables_are_left_to_other_layouts():
    assert read("permno,date,score\n1,2001-01-31,0.5\n") is None
    assert read(LEGACY, units="percent") is None
