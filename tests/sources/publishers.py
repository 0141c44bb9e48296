"""A server on loopback that stands in for every publisher. Its FRED API follows the documented behaviour."""

import io
import json
import threading
import time
import zipfile
from dataclasses import dataclass, field
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest

from quantml.clock import periods
from quantml.facts.store import Store
from quantml.sources import registry, web

KEY = "0123456789abcdefghijklmnopqrstuv"
PAGE = b"<!DOCTYPE html><html><body>Sorry, something went wrong.</body></html>"
OPEN = "9999-12-31"
SETTINGS = ("FRED", "FRED_GRAPH", "FRENCH", "PHILLY", "FRED_MD", "GOYAL", "SEC", "SPF")


@dataclass
class Reply:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # hang up half-way
    sized: bool = True  # announce the length
    stall: bool = False  # never answer


def fred_error(status, message):
    return Reply(json.dumps({"error_code": status, "error_message": message}).encode(), status)


class Publishers(ThreadingHTTPServer):
    """`files` maps paths to bodies. `series` maps FRED ids to spans of (date, start, end, value).

    `fault(path, reply)` may spoil each reply.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.series, self.frequency = {}, {}, {}
        self.requests, self.agents, self.sleeps = [], [], []
        self.fault = lambda path, reply: reply
        self.page_size = 100_000
        self.closing = threading.Event()

    def asked(self, ending):
        return [query for path, query in self.requests if path.endswith(ending)]

    def answer(self, path, query):
        if path in self.files:
            return Reply(self.files[path])
        if path.startswith("/fred/"):
            return self._fred(path.removeprefix("/fred/"), query)
        return Reply(PAGE, 200 if path.startswith(("/philly/", "/fred_md/")) else 404)

    def _fred(self, path, query):
        if query.get("api_key") != KEY:
            return fred_error(400, "Bad Request.  The value for variable api_key is not registered.")
        if query.get("file_type") != "json":
            return Reply(b'<?xml version="1.0" encoding="utf-8" ?><observations/>')
        series = query["series_id"]
        if series not in self.series and "realtime_start" not in query:
            return fred_error(400, "Bad Request.  The series does not exist.")
        if path == "series":
            about = {"title": series, "units": "Units", "frequency_short": self.frequency.get(series, "M")}
            return Reply(json.dumps({"seriess": [about]}).encode())
        today = date.today().isoformat()
        start, end = query.get("realtime_start", today), query.get("realtime_end", today)
        spans = [span for span in self.series.get(series, []) if span[1] <= end and span[2] >= start]
        if not spans:
            return fred_error(400, "Bad Request.  The series does not exist in ALFRED but may exist in FRED.")
        changes = {span[1] for span in spans} | {
            _shift(day, 1) for day in {span[2] for span in spans} - {OPEN}
        }
        vintages = sorted(day for day in changes if start <= day <= end)
        if path == "series/vintagedates":
            return self._page("vintage_dates", vintages, query, 10_000)
        if len(vintages) > 2000:
            return fred_error(
                400,
                f"Bad Request.  There are {len(vintages)} vintage dates in the specified real-time period: "
                f"{start} to {end}.  This exceeds the maximum number of vintage dates allowed for this file "
                "type (2000).",
            )
        rows = [
            {
                "realtime_start": max(since, start),
                "realtime_end": min(until, end),
                "date": day,
                "value": value,
            }
            for day, since, until, value in sorted(spans)
        ]
        return self._page("observations", rows, query, 100_000)

    def _page(self, item, rows, query, most):
        limit, offset = int(query.get("limit", most)), int(query.get("offset", 0))
        if limit > most:
            return fred_error(400, f"Bad Request.  Variable limit is not between 1 and {most}.")
        page = rows[offset : offset + min(limit, self.page_size)]
        return Reply(json.dumps({"count": len(rows), "offset": offset, "limit": limit, item: page}).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.server.requests.append((url.path, query))
        self.server.agents.append(self.headers["User-Agent"])
        reply = self.server.fault(url.path, self.server.answer(url.path, query))
        if reply.stall:
            self.server.closing.wait()
            return
        self.send_response(reply.status)
        for header in (
            {"Content-Length": len(reply.body)} if reply.sized else {}
        ).items() | reply.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.body[: len(reply.body) // 2 | 1] if reply.cut else reply.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """The server, with every publisher's setting pointed at it and every wait recorded instead of served."""
    with Publishers() as publishers:
        threading.Thread(target=publishers.serve_forever, args=(0.005,), daemon=True).start()
        for setting in SETTINGS:
            url = f"http://127.0.0.1:{publishers.server_port}/{setting.lower()}"
            monkeypatch.setenv(f"QUANTML_{setting}_URL", url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("FRED_API_KEY", KEY)
        monkeypatch.setenv("QUANTML_SEC_CONTACT", "Ann Lee ann@example.com")
        monkeypatch.delenv("QUANTML_OFFLINE")
        monkeypatch.setattr(time, "sleep", publishers.sleeps.append)
        monkeypatch.setattr(web, "_last_request", {})
        yield publishers
        publishers.closing.set()
        publishers.shutdown()


def fetch(name, replace=False):
    """Fetch into the test's store, and give that store."""
    store = Store()
    store.add(registry.fetch(name, store, replace=replace), replace=replace)
    return store


def rows(facts):
    """Every row as ([entity,] period, known_at, value), with None for a withdrawal."""
    frame = facts.to_frame().astype({"period": str, "known_at": str, "value": object})
    return list(frame.where(frame.notna(), None).itertuples(index=False, name=None))


def vintage(facts, day=OPEN):
    """What was known on a day, by period, or by entity and period."""
    day = periods.LAST_DAY if day == OPEN else periods.to_day(day)
    return {row[0] if len(row) == 3 else row[:2]: row[-1] for row in rows(facts.take(facts.in_force(day)))}


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        for name, grid in sheets.items():
            pd.DataFrame(grid).to_excel(writer, sheet_name=name, header=False, index=False)
    return buffer.getvalue()


def alfred_spans(path):
    """The spans in a file with a column for each vintage."""
    frame = pd.read_csv(path, index_col=0, dtype=str, keep_default_na=False).sort_index(axis=1)
    days = [date.fromisoformat(column[-8:]).isoformat() for column in frame]
    spans = []
    for period, cells in zip(frame.index, frame.to_numpy().tolist(), strict=True):
        starts = [n for n, cell in enumerate(cells) if n == 0 or cell != cells[n - 1]]
        ends = [*(_shift(days[n], -1) for n in starts[1:]), OPEN]
        spans += [(period, days[n], end, cells[n]) for n, end in zip(starts, ends, strict=True) if cells[n]]
    return spans


def _shift(day, days):
    return (date.fromisoformat(day) + timedelta(days)).isoformat()
