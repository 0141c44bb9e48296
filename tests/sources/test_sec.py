import gzip
import json

import pytest

from quantml.clock import periods
from quantml.errors import FetchError, InputError, UnknownNameError
from quantml.facts.store import Store
from quantml.sources.importing import import_files, read_file
from quantml.sources.upload import Options, Upload
from tests.sources.publishers import fetch, rows, server, vintage

__all__ = ["server"]

YEAR = [
    ("2020-01-01", "2020-03-31", "2020-05-01", "10-Q", 10),
    ("2020-01-01", "2020-06-30", "2020-08-01", "10-Q", 30),
    ("2020-01-01", "2020-09-30", "2020-11-01", "10-Q", 60),
    ("2020-01-01", "2020-12-31", "2021-02-20", "10-K", 100),
]
QUARTERS = [
    ("2020Q1", "2020-05-01", 10),
    ("2020Q2", "2020-08-01", 20),
    ("2020Q3", "2020-11-01", 30),
    ("2020Q4", "2021-02-20", 40),
]


def company(cik=7, **units):
    """A file with one tag, X. Each figure is (start, end, filed, form, value)."""
    keys = ("start", "end", "filed", "form", "val")
    facts = {
        unit: [
            {k: v for k, v in zip(keys, row, strict=True) if v is not None} | {"accn": row[2]}
            for row in figures
        ]
        for unit, figures in units.items()
    }
    return json.dumps({"cik": cik, "entityName": "A", "facts": {"us-gaap": {"X": {"units": facts}}}}).encode()


def read(body):
    return read_file(Upload.from_bytes("facts.json", body), Options()).facts


def history(name="sec/X", **units):
    return [row[1:] for row in rows(read(company(**units))[name])]


def test_quarters_come_from_year_to_date_sums_as_each_is_filed():
    assert history(USD=YEAR) == QUARTERS
    assert history("sec/annual/X", USD=YEAR) == [("2020", "2021-02-20", 100)]


def test_counts_of_shares_and_figures_per_share_are_never_differenced():
    assert history(shares=YEAR) == history(**{"USD/shares": YEAR}) == QUARTERS[:1]


def test_a_reported_quarter_beats_a_derived_one_from_the_day_it_is_filed():
    reported = [
        ("2020-04-01", "2020-06-30", "2020-08-01", "10-Q", 21),
        ("2020-10-01", "2020-12-31", "2022-02-20", "10-K", 41),
    ]
    later = [("2020Q2", "2020-08-01", 21), *QUARTERS[2:], ("2020Q4", "2022-02-20", 41)]
    assert history(USD=YEAR + reported)[1:] == later


def test_a_restatement_is_a_revision_and_never_mixes_with_the_old_basis():
    halved = [
        (start, end, f"{int(day[:4]) + 1}{day[4:]}", form, value / 2) for start, end, day, form, value in YEAR
    ]
    revisions = [(period, f"{int(day[:4]) + 1}{day[4:]}", value / 2) for period, day, value in QUARTERS]
    assert history(USD=YEAR + halved) == sorted(QUARTERS + revisions)
    assert history(USD=YEAR + halved[3:]) == QUARTERS
    amended = ("2020-01-01", "2020-12-31", "2021-03-15", "10-K/A", 90)
    assert history(USD=[*YEAR, amended]) == [*QUARTERS, ("2020Q4", "2021-03-15", 30)]


def test_quarters_of_12_and_16_weeks_fall_in_consecutive_calendar_quarters():
    ends = {
        "2020-11-22": "2020-12-16",
        "2021-02-14": "2021-03-10",
        "2021-05-09": "2021-06-03",
        "2021-08-29": "2021-10-06",
    }
    sums = [("2020-08-31", end, filed, "10-K", 10 * n) for n, (end, filed) in enumerate(ends.items(), 1)]
    assert [(row[0], row[2]) for row in history(USD=sums)] == [
        (q, 10) for q in ("2020Q4", "2021Q1", "2021Q2", "2021Q3")
    ]


def test_of_two_dates_in_one_period_the_later_stands_even_when_the_earlier_is_repeated():
    balances = [
        (None, "2020-03-31", "2020-05-01", "10-Q", 1),
        (None, "2020-04-30", "2020-06-01", "10-KT", 2),
        (None, "2020-03-31", "2021-05-01", "10-Q", 1),
    ]
    assert history(USD=balances) == [("2020Q1", "2020-05-01", 1), ("2020Q1", "2020-06-01", 2)]


def test_trailing_years_plans_and_mistyped_dates_are_left_out():
    strays = [
        ("2019-04-01", "2020-03-31", "2020-05-01", "10-Q", 77),
        (None, "2021-12-31", "2020-05-01", "10-Q", 78),
        (None, "3019-12-31", "2020-05-01", "10-Q", 79),
    ]
    assert history(USD=YEAR + strays) == QUARTERS
    assert history("sec/annual/X", USD=YEAR + strays) == [("2020", "2021-02-20", 100)]


def test_no_panel_mixes_currencies():
    assert set(read(company(USD=YEAR[:1], EUR=YEAR[:1]))) == {"sec/X", "sec/X/EUR"}


def test_companies_join_one_panel_and_fetching_the_panel_updates_them_all(server):
    for cik in (7, 8):
        server.files[f"/sec/CIK{cik:010}.json"] = company(cik, USD=YEAR[:2])
        fetch(f"sec/{cik}")
        server.files[f"/sec/CIK{cik:010}.json"] = company(cik, USD=YEAR)
    assert rows(fetch("sec/X").read("sec/X")) == [(cik, *row) for cik in (7, 8) for row in QUARTERS]
    assert set(server.agents) == {"Ann Lee ann@example.com"}


def test_the_sec_is_not_asked_without_a_contact_or_a_company(server, monkeypatch):
    with pytest.raises(UnknownNameError, match="by its CIK"):
        fetch("sec/Assets")
    monkeypatch.delenv("QUANTML_SEC_CONTACT")
    with pytest.raises(FetchError, match="QUANTML_SEC_CONTACT"):
        fetch("sec/7")
    assert not server.requests


def test_real_filings_give_the_figures_that_the_firms_announced(reference):
    import_files(
        Store(), [reference / f"equity/fundamentals/companyfacts_{t}.json.gz" for t in ("AAPL", "LPA")]
    )
    income = Store().read("sec/NetIncomeLoss")
    assert (320193, "2025Q3") not in vintage(income, "2025-10-30")
    assert vintage(income, "2025-10-31")[320193, "2025Q3"] == 27_466e6
    assert {period for _, period in vintage(Store().read("sec/annual/ifrs/Revenue"))} >= {"2023", "2024"}


def test_later_filings_change_nothing_that_was_known_before(reference):
    body = gzip.decompress((reference / "equity/fundamentals/companyfacts_SNOW.json.gz").read_bytes())
    whole, document, day = read(body), json.loads(body), "2022-12-31"
    for tags in document["facts"].values():
        for concept in tags.values():
            for figures in concept["units"].values():
                figures[:] = [figure for figure in figures if figure["filed"] <= day]

    def cells(facts):
        return list(zip(facts.period, facts.known_at, facts.value, strict=True))

    then = {name: cells(facts.until(periods.to_day(day))) for name, facts in whole.items()}
    cut = {name: cells(facts) for name, facts in read(json.dumps(document).encode()).items()}
    assert cut == {name: known for name, known in then.items() if known}
    assert vintage(whole["sec/annual/NetIncomeLoss"])[1640147, "2024"] == -1_285_640e3


@pytest.mark.parametrize("end", ["31/03/2020", "2021-03-31"])
def test_a_file_with_no_usable_figure_gets_a_message(end):
    with pytest.raises(InputError, match=r"not a date|nothing to store"):
        read(company(USD=[(None, end, "2020-05-01", "10-Q", 1)]))
