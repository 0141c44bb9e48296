import json
import logging
import sys
import traceback
from dataclasses import replace

import pandas as pd
import pytest
import requests

from quantml.cli.main import main
from quantml.clock import periods
from quantml.data import Data
from quantml.errors import FetchError, InputError, UnknownNameError
from quantml.facts.store import Store
from quantml.sources import fred, web
from quantml.sources.importing import read_file
from quantml.sources.upload import NotDataError, Options, Upload
from tests.sources.publishers import KEY, OPEN, Reply, alfred_spans, fetch, fred_error, rows, server, vintage

__all__ = ["server"]

SPANS = [
    ("2020-01-01", "2020-02-10", "2020-03-09", "200"),
    ("2020-01-01", "2020-03-10", "2020-05-09", "196"),
    ("2020-02-01", "2020-03-10", OPEN, "198"),
    ("2020-03-01", "2020-04-10", "2020-05-09", "."),
    ("2020-03-01", "2020-05-10", OPEN, "190"),
]
ROWS = [
    ("2020-01", "2020-02-10", 200),
    ("2020-01", "2020-03-10", 196),
    ("2020-01", "2020-05-10", None),
    ("2020-02", "2020-03-10", 198),
    ("2020-03", "2020-05-10", 190),
]
LATEST = b"observation_date,X\n1950-01-01,1.5\n1950-02-01,\n1950-03-01,.\n1950-04-01,2.5\n2200-01-01,9\n"


def until(spans, day):
    """The spans as they stood on a day."""
    return [(p, start, OPEN if end >= day else end, v) for p, start, end, v in spans if start <= day]


def saved(reference, name):
    return read_file(Upload.from_path(reference / "macro" / "samples" / name), Options()).facts


@pytest.mark.parametrize(("window", "page_size"), [(1900, 100), (2, 100), (3, 1)])
def test_windows_and_pages_do_not_show_in_the_history(server, monkeypatch, window, page_size):
    monkeypatch.setattr(fred, "WINDOW", window)
    server.series["X"], server.page_size = SPANS, page_size
    assert rows(fetch("fred/X").read("fred/X")) == ROWS


def test_the_edge_of_a_window_is_not_taken_for_a_revision(server, monkeypatch):
    monkeypatch.setattr(fred, "WINDOW", 2)
    server.frequency["X"] = "D"
    server.series["X"] = [
        ("2021-01-04", "2021-01-05", "2021-03-19", "7"),
        ("2021-01-04", "2021-03-20", OPEN, "8"),
        ("2021-02-26", "2021-03-01", OPEN, "1"),
    ]
    history = rows(fetch("fred/X").read("fred/X"))
    assert [query["realtime_start"] for query in server.asked("observations")] == ["2021-01-05", "2021-03-01"]
    assert [row[1:] for row in history if row[0] == "2021-01-04"] == [("2021-01-05", 7), ("2021-03-20", 8)]


def test_a_series_with_more_vintages_than_the_cap_arrives_whole(server):
    days = list(pd.bdate_range("2005-01-03", periods=4101).strftime("%Y-%m-%d"))
    server.frequency["X"] = "D"
    server.series["X"] = [(days[n], days[n + 1], OPEN, str(n)) for n in range(4100)]
    assert rows(fetch("fred/X").read("fred/X")) == [(days[n], days[n + 1], n) for n in range(4100)]
    assert len(server.asked("observations")) == 3


@pytest.mark.parametrize("day", ["2020-02-10", "2020-03-10", "2020-04-10"])
def test_an_update_asks_only_for_new_vintages_and_ends_where_one_fetch_would(server, day):
    server.series["X"] = until(SPANS, day)
    fetch("fred/X")
    server.series["X"], server.requests = SPANS, []
    assert rows(fetch("fred/X").read("fred/X")) == ROWS
    assert [query["realtime_start"] for query in server.asked("observations")] == [day]
    fetch("fred/X")
    assert len(server.asked("observations")) == 1


def test_a_corrected_archive_needs_replace_which_fetches_everything(server):
    server.series["X"] = until(SPANS, "2020-02-10")
    fetch("fred/X")
    server.series["X"] = [(*SPANS[0][:3], "201"), *SPANS[1:]]
    with pytest.raises(InputError, match="--replace"):
        fetch("fred/X")
    assert rows(fetch("fred/X", replace=True).read("fred/X")) == [("2020-01", "2020-02-10", 201), *ROWS[1:]]


def test_a_projection_is_a_forecast_whose_latest_value_is_that_of_the_present(server):
    server.series["X"] = [
        ("2020-01-01", "2020-01-10", OPEN, "1"),
        ("2020-02-01", "2020-01-10", "2020-01-19", "2"),
        ("2020-02-01", "2020-01-20", "2020-02-09", "3"),
        ("2020-02-01", "2020-02-10", OPEN, "4"),
        ("2020-03-01", "2020-01-10", OPEN, "5"),
    ]
    assert fetch("fred/X").read("fred/X").info.kind == "forecast"
    x = Data()["fred/X"]
    assert x.as_of("2020-01-25").tolist() == [1, 3, 5]
    assert x.diff().as_of("2020-01-25").tolist() == [2, 2]
    days = ["2020-01-25", "2020-02-05", "2020-02-10", "2020-03-01"]
    assert x.at(days).tolist() == [1, 3, 4, 5]
    assert (2 * x).at(days).tolist() == [2, 6, 8, 10]


def test_a_series_that_gains_projections_becomes_a_forecast(server):
    server.series["X"] = [("2020-01-01", "2020-02-10", OPEN, "1")]
    fetch("fred/X")
    server.series["X"].append(("2020-09-01", "2020-02-20", OPEN, "2"))
    fetch("fred/X")
    assert Data()["fred/X"].at(["2020-02-25", "2020-09-01"]).tolist() == [1, 2]


def test_a_download_of_latest_values_keeps_its_projections(server, tmp_path):
    body = b"observation_date,X\n2020-01-01,1\n2020-04-01,2\n2020-07-01,3\n2200-01-01,4\n"
    server.files["/fred_graph/fredgraph.csv"] = body
    (tmp_path / "X.csv").write_bytes(body.replace(b",X", b",POT"))
    (data := Data()).import_files(tmp_path / "X.csv")
    assert data["fred/latest/X"].as_of().tolist() == data["fred/POT"].as_of().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("route", ["api", "keyless", "file"])
@pytest.mark.parametrize(
    ("code", "dates", "before", "end"),
    [
        ("SA", ["2019-01-01", "2019-07-01", "2020-01-01", "2020-07-01"], "2020-12-30", "2020-12-31"),
        ("BW", ["2020-01-02", "2020-01-16", "2020-01-30", "2020-02-13"], "2020-02-25", "2020-02-26"),
    ],
)
def test_half_years_and_fortnights_are_whole_periods(server, tmp_path, route, code, dates, before, end):
    server.series["X"] = [(day, "2021-06-01", OPEN, str(n * n)) for n, day in enumerate(dates)]
    server.frequency["X"] = code
    body = "observation_date,X\n" + "".join(f"{day},{n * n}\n" for n, day in enumerate(dates))
    server.files["/fred_graph/fredgraph.csv"] = body.encode()
    if route == "file":
        (tmp_path / "X.csv").write_text(body.replace(",X", ",XX"))
        Data().import_files(tmp_path / "X.csv")
    x = Data()[{"api": "fred/X", "keyless": "fred/latest/X", "file": "fred/XX"}[route]].assume_lag("0D")
    assert x.diff().at([before, end]).tolist() == [3, 5]
    history = x.as_of().index
    assert history.start_time.strftime("%F").tolist() == dates
    assert history[-1].end_time.strftime("%F") == end


def test_any_table_dated_on_the_first_of_january_and_july_holds_half_years(tmp_path):
    (tmp_path / "mine.csv").write_text("when,sales\n2019-01-01,1\n2019-07-01,2\n2020-01-01,3\n")
    (data := Data()).import_files(tmp_path / "mine.csv", name="my/sales", lag="10D")
    assert data["my/sales"].at(["2020-07-09", "2020-07-10"]).tolist() == [2, 3]
    assert "semiannual" in str(data.check("my/sales"))


def test_fortnights_that_are_published_within_days_are_dated_at_their_end(server):
    days = ["2020-01-01", "2020-01-15", "2020-01-29"]
    server.series["X"] = [(day, f"{day[:-2]}{int(day[-2:]) + 1:02}", OPEN, "1") for day in days]
    server.frequency["X"] = "BW"
    assert periods.day_text(fetch("fred/X").read("fred/X").period[-1]) == days[-1]


@pytest.mark.parametrize(("name", "route"), [("fred/X", "fred/latest/ID"), ("fred/latest/X", "FRED_API_KEY")])
def test_a_silent_fred_is_asked_once_and_the_other_routes_are_named(server, monkeypatch, name, route):
    monkeypatch.setattr(web, "TIMEOUT", (5, 0.02))
    server.fault = lambda path, reply: replace(reply, stall=True)
    with pytest.raises(FetchError, match=f"timed out.*{route}.*quantml import"):
        fetch(name)
    assert server.agents == [requests.utils.default_user_agent()]


@pytest.mark.parametrize(("series", "freq"), [("GDPC1", "Q"), ("PAYEMS", "M")])
def test_real_vintages_fetched_in_two_steps_equal_their_file(server, reference, monkeypatch, series, freq):
    monkeypatch.setattr(fred, "WINDOW", 200)
    path, name = reference / "macro" / "alfred" / f"{series}.csv.gz", f"fred/{series}"
    spans = alfred_spans(path)
    server.series[series], server.frequency[series], server.page_size = until(spans, "1995-12-31"), freq, 2000
    fetch(name)
    server.series[series] = spans
    assert rows(fetch(name).read(name)) == rows(read_file(Upload.from_path(path), Options()).facts[name])


def test_recorded_replies_give_the_same_history_fetched_or_imported(server, reference):
    replies = {"": "series_info", "/vintagedates": "vintagedates", "/observations": "all_releases"}
    for path, file in replies.items():
        server.files[f"/fred/series{path}"] = (reference / f"macro/samples/api_GDP_{file}.json").read_bytes()
    facts = fetch("fred/GDP").read("fred/GDP")
    assert rows(facts) == rows(saved(reference, "api_GDP_all_releases.json")["fred/GDP"])
    assert vintage(facts, "1992-01-29")["1991Q4"] == 5736.6
    assert "1991Q4" not in vintage(facts, "1992-01-28")
    assert "1946Q1" not in vintage(facts, "1996-01-19")
    assert facts.info.description == "Gross Domestic Product (Billions of Dollars)"


def test_a_default_request_is_one_vintage_dated_the_day_it_was_made(reference):
    facts = saved(reference, "api_GDP_current.json")["fred/GDP"]
    assert facts.info.timing == "download"
    assert {row[1] for row in rows(facts)} == {"2024-12-19"}


def test_first_releases_keep_their_dates_under_their_own_name(reference):
    history = rows(saved(reference, "api_GDP_initial_release.json")["fred/GDP/first"])
    assert (len(history), history[0]) == (132, ("1991Q4", "1992-01-29", 5736.6))


@pytest.mark.parametrize(
    ("file", "what"), [("vintagedates", "vintage dates"), ("series_info", "description")]
)
def test_a_reply_without_values_is_called_what_it_is(reference, file, what):
    with pytest.raises(NotDataError, match=what):
        saved(reference, f"api_GDP_{file}.json")


@pytest.mark.parametrize(
    ("file", "count", "length", "complaint"),
    [("GDP.json", 9, None, "one page"), ("reply.json", 0, None, "--as"), ("GDP.json", 0, 50, "cut short")],
)
def test_a_saved_reply_that_is_partial_or_nameless_is_refused(file, count, length, complaint):
    window = {"realtime_start": "1776-07-04", "realtime_end": OPEN, "units": "lin", "output_type": 1}
    body = json.dumps({**window, "count": count, "observations": []}).encode()[:length]
    with pytest.raises(InputError, match=complaint):
        read_file(Upload.from_bytes(file, body), Options())


def test_without_a_key_the_whole_history_is_one_vintage_and_says_so(server, monkeypatch):
    monkeypatch.delenv("FRED_API_KEY")
    server.files["/fred_graph/fredgraph.csv"] = LATEST
    with pytest.warns(UserWarning, match=r"latest, revised values.*FRED_API_KEY"):
        facts = fetch("fred/X").read("fred/X")
    today = periods.day_text(periods.today())
    assert rows(facts) == [("1950-01", today, 1.5), ("1950-04", today, 2.5), ("2200-01", today, 9)]
    assert facts.info.timing == "download"


@pytest.mark.parametrize("replacing", [False, True])
def test_stored_vintages_never_give_way_to_latest_values(server, monkeypatch, replacing):
    server.series["X"], server.files["/fred_graph/fredgraph.csv"] = SPANS, LATEST
    fetch("fred/X")
    monkeypatch.delenv("FRED_API_KEY")
    with pytest.raises(FetchError, match="stored with its vintages"):
        fetch("fred/X", replace=replacing)


def test_a_series_without_an_archive_must_be_asked_for_as_latest(server):
    server.series["X"], server.files["/fred_graph/fredgraph.csv"] = [], LATEST
    with pytest.raises(FetchError, match=r"no vintages.*fred/latest/X"):
        fetch("fred/X")
    assert fetch("fred/latest/X").read("fred/latest/X").info.timing == "download"


@pytest.mark.parametrize("name", ["fred/PAYEM", "fred/payems", "fred/PAYEMS&x=1", "frd/PAYEMS"])
def test_a_mistyped_name_gets_a_suggestion(server, name):
    with pytest.raises(UnknownNameError, match="Did you mean 'fred/PAYEMS'"):
        fetch(name)


def test_requests_keep_under_120_a_minute(server, monkeypatch):
    monkeypatch.setattr(web.time, "monotonic", lambda: 1000 + sum(server.sleeps))
    server.series["X"], server.page_size = SPANS, 1
    fetch("fred/X")
    assert server.sleeps == [0.5] * (len(server.requests) - 1)


FAULTS = {
    "echo": lambda path, reply: fred_error(400, f"Bad Request.  No use: {KEY}"),
    "echo as data": lambda path, reply: Reply(json.dumps({"seriess": [{}], "count": KEY}).encode()),
    "server error": lambda path, reply: fred_error(500, KEY),
    "cut": lambda path, reply: replace(reply, cut=True),
    "stall": lambda path, reply: replace(reply, stall=True),
    "redirects": lambda path, reply: Reply(b"", 302, {"Location": f"{path}?api_key={KEY}"}),
    "bad header": lambda path, reply: Reply(b"", 200, {"no header": "x"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_key_is_in_no_error_and_no_log(server, caplog, monkeypatch, fault):
    monkeypatch.setattr(web, "TIMEOUT", (5, 0.05) if fault == "stall" else web.TIMEOUT)
    server.series["X"], server.fault = SPANS, FAULTS[fault]
    with caplog.at_level(logging.DEBUG), pytest.raises(FetchError) as raised:
        fetch("fred/X")
    assert ("api_key=<key>" in caplog.text) == (fault != "stall")  # no reply and no retry, so no address
    assert KEY not in caplog.text
    error = raised.value
    while error:
        assert KEY not in repr(error) + "".join(traceback.format_exception(error))
        error = error.__context__


@pytest.mark.parametrize("secret", [KEY.upper(), KEY[::-1]])
def test_a_wrong_key_is_reported_without_being_shown(server, monkeypatch, secret):
    monkeypatch.setenv("FRED_API_KEY", secret)
    with pytest.raises(FetchError, match="FRED_API_KEY") as raised:
        fetch("fred/X")
    assert secret not in str(raised.value)


def test_the_command_reports_each_name_and_shows_the_notice_but_not_the_key(server, monkeypatch, capsys):
    server.series["X"] = SPANS
    monkeypatch.setattr(sys, "argv", ["quantml", "fetch", "fred/X", "fred/Y"])
    with pytest.raises(SystemExit) as exited:
        main()
    out, err = capsys.readouterr()
    assert exited.value.code == 2
    assert "fred/X: 5 rows, 5 new" in out
    assert fred.NOTICE in out
    assert "FRED has no series Y" in err
    assert KEY not in out + err + repr(Store().read("fred/X").info)
    assert KEY.encode() not in Store().file("fred/X").read_bytes()
