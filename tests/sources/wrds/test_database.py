import os
import subprocess
import sys
import traceback
from pathlib import Path

import psycopg
import pytest
from pytest import approx

from quantml.clock import periods
from quantml.errors import FetchError, UnknownNameError
from quantml.facts.store import Store
from quantml.sources import registry, wrds
from quantml.sources.wrds import server
from tests.sources.wrds import postgres
from tests.sources.wrds.reading import in_period, known_on

both_formats = pytest.mark.parametrize("source", ["crsp", "crsp_legacy"])


@pytest.fixture(scope="session")
def settings():
    if not postgres.binaries():
        stop = pytest.fail if os.environ.get("QUANTML_REQUIRE_SERVICES") == "1" else pytest.skip
        stop("PostgreSQL's server programs are not installed")
    with postgres.wrds((postgres.HERE / "rows.sql").read_text()) as found:
        yield found


@pytest.fixture(autouse=True)
def _on_loopback(settings, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PG", "QUANTML_WRDS_"))]:
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def admin(settings):
    port = settings["QUANTML_WRDS_PORT"]
    with psycopg.connect(host="127.0.0.1", port=port, dbname="wrds", user="admin", autocommit=True) as link:
        yield link


def fetch(name):
    return registry.fetch(name, Store())


def get(name):
    return fetch(name)[name]


def test_every_crsp_name_is_served_and_fetching_twice_changes_nothing():
    store, names = Store(), [name for name in wrds.NAMES if name.startswith("crsp")]
    for name in [*names, "ccm/permno", "ccm/quarterly/oancfy", "comp/annual/ceq"]:
        if name not in store:
            store.add(fetch(name))
            assert name in store
            assert not any(change.added for change in store.add(fetch(name)))


def test_a_legacy_delisting_return_is_compounded_and_imputed_only_for_poor_performance():
    tables = fetch("crsp_legacy/returns")
    returns = tables["crsp_legacy/returns"]
    assert in_period(returns, "2001-02") == approx({2: -0.8, 3: -0.37, 4: -0.55, 5: 0.05, 7: -0.44})
    assert in_period(tables[returns.info.exits], "2001-02") == approx(
        {2: -0.5, 3: -0.3, 4: -0.55, 5: 0, 7: -0.44}
    )
    assert 1 not in tables[returns.info.exits].entities
    assert "Shumway" in " ".join(returns.info.notes)


def test_a_ciz_delisting_return_is_counted_once():
    tables = fetch("crsp/returns")
    assert in_period(tables["crsp/returns"], "2001-02") == approx(
        {2: -0.4, 3: -0.37, 4: -0.55, 5: 0.05, 7: -0.6}
    )
    assert in_period(tables["crsp/delisting"], "2001-02") == approx(
        {2: -0.25, 3: -0.3, 4: -0.55, 5: 0, 7: -0.2}
    )


def test_daily_delisting_returns_are_counted_once():
    ciz, legacy = get("crsp/daily/returns"), get("crsp_legacy/daily/returns")
    assert in_period(ciz, "2001-02-14") == approx({2: -0.2, 3: -0.1})
    assert in_period(ciz, "2001-02-15") == approx({2: -0.25, 3: -0.3})
    assert legacy.value == approx([0.1, -0.8])
    assert get("crsp_legacy/daily/volume").value.tolist() == [7, 8]


@both_formats
def test_prices_are_raw_and_both_formats_share_their_units(source):
    tables = fetch(f"{source}/price")
    january = [in_period(tables[f"{source}/{field}"], "2001-01")[1] for field in ("price", "cap", "volume")]
    assert january == [16, 16, 500]  # the split of 2005 leaves 2001's price above a $5 screen
    assert tables[f"{source}/price"].value.min() > 0


@both_formats
def test_the_filter_holds_as_of_each_date_and_takes_no_returns_away(source):
    common = get(f"{source}/common")
    assert known_on(common, "2001-02-14") == {1: 1, 2: 1, 3: 1, 4: 1, 6: 1}
    assert known_on(common, "2006-06-30") == known_on(common, "2001-02-21") == {1: 1, 2: 0, 3: 0, 4: 0, 6: 0}
    assert in_period(get(f"{source}/returns"), "2001-03") == {6: -0.07}
    assert [known_on(get(f"{source}/exchange"), day)[6] for day in ("2001-02-20", "2001-02-21")] == [3, 1]


@both_formats
def test_tickers_resolve_by_date(source):
    permno = get(f"{source}/permno")
    assert [known_on(permno, day)["OLD"] for day in ("2001-02-14", "2001-02-20", "2001-02-21")] == [2, 0, 6]
    assert known_on(permno, "2001-01-31") == {"NA": 1, "OLD": 2, "SIX": 6, "TWO": 0, "TWO.A": 3, "TWO.B": 4}


@both_formats
def test_leaving_the_index_is_unknown_until_it_happens(source):
    members = get(f"{source}/sp500")
    days = ("2002-06-28", "2002-06-29", "2004-01-02", "2006-01-31")
    assert [known_on(members, day)[1] for day in days] == [1, 0, 1, 1]


def test_a_late_report_is_not_seen_early():
    eps = get("comp/quarterly/epspxq")
    assert [known_on(eps, day) for day in ("2001-06-30", "2001-07-31")] == [{1004: 1.0}, {1004: -2.0}]
    assert "restated" in eps.info.notes[0]


def test_year_to_date_items_become_quarters_where_the_quarter_before_is_known():
    rows = get("comp/quarterly/oancfy").to_frame()
    assert dict(zip(rows["period"].astype(str), rows["value"], strict=True)) == {"2001Q1": 10, "2001Q2": 15}


def test_annual_values_take_their_last_quarters_report_date_or_six_months():
    rows = get("comp/annual/ceq").to_frame().astype({"period": str, "known_at": str})
    assert rows.to_numpy().tolist() == [
        [1004, "2000", "2001-02-10", 50],
        [1004, "2001", "2002-06-30", 55],
        [2000, "2001", "2001-09-30", 7],
        [2000, "2001", "2002-06-30", 8],
    ]


def test_accounts_go_to_the_primary_permno_of_their_report_date():
    eps = get("ccm/quarterly/epspxq")
    assert [in_period(eps, period) for period in ("2001Q1", "2001Q2")] == [{1: -2.0}, {6: 0.5}]
    assert [known_on(get("ccm/permno"), day) for day in ("2001-07-31", "2001-08-01")] == [
        {1004: 1},
        {1004: 6},
    ]


def test_a_restatement_between_fetches_is_a_revision_dated_at_the_fetch(admin):
    store, name = Store(), "comp/annual/ceq"
    store.add(fetch(name))
    admin.execute("update comp.funda set ceq = 51 where ceq = 55")
    try:
        store.add(fetch(name), today=periods.to_day("2010-01-04"))
    finally:
        admin.execute("update comp.funda set ceq = 55 where ceq = 51")
    assert [known_on(store.read(name), day)[1004] for day in ("2010-01-03", "2010-01-04")] == [55, 51]


@both_formats
def test_the_size_of_batches_changes_nothing(source, monkeypatch):
    whole = get(f"{source}/returns").to_frame()
    monkeypatch.setattr(server, "BATCH_BYTES", 50)
    assert get(f"{source}/returns").to_frame().equals(whole)


@both_formats
def test_a_start_year_leaves_out_earlier_rows_and_delistings(source, monkeypatch):
    monkeypatch.setenv("QUANTML_WRDS_START", "2005")
    assert get(f"{source}/returns").value.tolist() == [0.02]
    monkeypatch.setenv("QUANTML_WRDS_START", "2006")
    with pytest.raises(FetchError, match=r"no values.*QUANTML_WRDS_START"):
        fetch(f"{source}/returns")


@pytest.mark.parametrize("item", ["ceqq", "conm", "gvkey", "ceq, conm", "ceq'", 'ceq"'])
def test_only_a_numeric_column_of_the_table_is_an_item(item):
    with pytest.raises(UnknownNameError, match="has no"):
        fetch(f"comp/annual/{item}")


def test_offline_forbids_connecting(monkeypatch):
    monkeypatch.setenv("QUANTML_OFFLINE", "1")
    with pytest.raises(FetchError, match="QUANTML_OFFLINE"):
        fetch("crsp/returns")


def test_a_wrong_password_gets_the_remedy_and_is_not_shown(settings, monkeypatch, tmp_path):
    password = Path(settings["PGPASSFILE"]).read_text().strip().rpartition(":")[2] + "x"
    passfile = tmp_path / ".pgpass"
    passfile.write_text(f"*:*:*:ann:{password}\n")
    passfile.chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(passfile))
    with pytest.raises(FetchError, match=r"authentication failed.*\.pgpass") as caught:
        fetch("crsp/returns")
    assert password[:-1] not in "".join(traceback.format_exception(caught.value))


def test_encryption_is_required_unless_turned_off(monkeypatch):
    monkeypatch.delenv("QUANTML_WRDS_SSLMODE")
    with pytest.raises(FetchError, match="SSL"):
        fetch("crsp/returns")


def test_a_table_outside_the_subscription_is_named(admin):
    admin.execute("revoke select on crsp.dsp500list from ann")
    try:
        with pytest.raises(FetchError, match=r"dsp500list.*subscription"):
            fetch("crsp_legacy/sp500")
    finally:
        admin.execute("grant select on crsp.dsp500list to ann")


def test_a_query_that_fails_midway_gives_no_part_of_the_data(admin):
    admin.execute("alter table crsp.dsf rename to kept")
    try:
        admin.execute(
            "create view crsp.dsf as select permno, date, ret, prc, shrout, 1 / (8 - vol) vol from crsp.kept"
        )
        admin.execute("grant select on crsp.dsf to ann")
        with pytest.raises(FetchError, match="Nothing is stored"):
            fetch("crsp_legacy/daily/returns")
    finally:
        admin.execute("drop view crsp.dsf; alter table crsp.kept rename to dsf")


def test_a_daily_file_that_breaks_off_resumes_at_the_year_in_which_it_stopped(admin, monkeypatch):
    name, stream, asked = "crsp_legacy/daily/returns", server.Server.stream, []

    def failing_once(self, table, columns, dated_by=None, year=None):
        asked.extend([year] if year else [])
        if year and asked == [2001, 2002, 2003]:
            raise psycopg.OperationalError("the connection is lost")
        return stream(self, table, columns, dated_by, year)

    admin.execute("insert into crsp.dsf (permno, date, ret) values (99, '2003-12-31', 0.5)")
    try:
        whole = get(name).to_frame()
        monkeypatch.setattr(server.Server, "stream", failing_once)
        with pytest.raises(FetchError, match="resumes"):
            fetch(name)
        assert get(name).to_frame().equals(whole)
    finally:
        admin.execute("delete from crsp.dsf where permno = 99")
    assert asked == [2001, 2002, 2003, 2003]
    assert whole.query("entity == 99")["value"].tolist() == [0.5]
    assert not list(Store().path.rglob("*.parquet"))


def test_without_psycopg_the_names_are_listed_and_a_fetch_names_the_extra():
    script = "import sys; sys.modules['psycopg'] = None\n"
    script += "from quantml.sources import wrds; wrds.fetch(wrds.NAMES[0], None)"
    assert (
        "wrds extra" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
