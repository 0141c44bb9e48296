"""FRED and ALFRED. With a key, every vintage through the API; without one, the latest values.

1. Ask for the vintage dates, from the last one stored if this is an update.
2. Ask for the observations in windows under the API's cap, which overlap by one vintage.
3. A reply cuts each value's span to its window. So a span that starts on the edge is no release, and one that
   ends on the edge is no withdrawal.
"""

import json
import os
import re
import warnings
from dataclasses import replace
from http import HTTPStatus
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import requests

from quantml.clock import periods
from quantml.errors import FetchError, InputError, UnknownNameError, suggest
from quantml.facts import build
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info, require_same_shape
from quantml.sources import web
from quantml.sources.fred_series import frequency, with_kind
from quantml.sources.table import key
from quantml.sources.upload import NotDataError, Options, Reading, Upload

_OTHER_ROUTES = (
    "Or download the series from fred.stlouisfed.org (its vintages from alfred.stlouisfed.org) in a browser "
    "and run `quantml import FILE`. philly/ and fred_md/ hold the main series, with vintages and no key."
)
API = web.Site(
    "FRED",
    "QUANTML_FRED_URL",
    "https://api.stlouisfed.org/fred",
    interval=0.5,
    patience=25,
    routes=f"fred/latest/ID gives the latest values from another server. {_OTHER_ROUTES}",
)
GRAPH = web.Site(
    "FRED",
    "QUANTML_FRED_GRAPH_URL",
    "https://fred.stlouisfed.org/graph",
    interval=0.5,
    patience=12,
    routes=f"With FRED_API_KEY set, fred/ID comes from FRED's API, which is another server. {_OTHER_ROUTES}",
)
NOTICE = (
    "This product uses the FRED® API but is not endorsed or certified by the Federal Reserve Bank of "
    "St. Louis."
)
NAMES = [
    f"fred/{series}"
    for group in (
        "GDP GDPC1 PAYEMS UNRATE ICSA INDPRO TCU HOUST PERMIT RSAFS CPIAUCSL CPILFESL PCEPI M2SL UMCSENT",
        "FEDFUNDS DFF TB3MS DTB3 GS1 GS10 DGS2 DGS10 T10Y2Y T10Y3M AAA BAA VIXCLS USREC SAHMREALTIME",
    )
    for series in group.split()
]
WINDOW = 1900  # vintages in one request; the API refuses more than 2,000
_EARLIEST, _LATEST = "1776-07-04", "9999-12-31"
_THROUGH = "fetched_through"  # in Info.extra: the store has every vintage up to this one
_FREQUENCIES = ("D", "W", "BW", "M", "Q", "SA", "A")
_PAGE = {"observations": 100_000, "vintage_dates": 10_000}
_LATEST_ONLY = "holds FRED's latest, revised values, known only from the day of their download."


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """A series' whole history, asking only for the vintages that the store lacks."""
    return _fetch(name, store, update=True)


def fetch_afresh(name: str, store: Store) -> dict[str, Facts]:
    """A series' whole history, whatever the store holds."""
    return _fetch(name, store, update=False)


def _fetch(name: str, store: Store, update: bool) -> dict[str, Facts]:
    field = name.removeprefix("fred/")
    series = field.removeprefix("latest/")
    if not re.fullmatch(r"[A-Z0-9_]+", series):
        raise UnknownNameError(
            f"{name!r} is not a FRED series.{suggest(name, NAMES)} Write its id in capitals, as fred/PAYEMS."
        )
    if series != field:
        return {name: _latest(series)}
    if os.environ.get("FRED_API_KEY", "").strip():
        stored = store.read(name) if update and name in store else None
        return {name: _vintages(series, stored if stored and _THROUGH in stored.info.extra else None)}
    if name in store and store.read(name).info.timing == "published":
        raise FetchError(
            f"{name} is stored with its vintages, and without a key FRED gives only revised values. Set "
            f"FRED_API_KEY, or fetch fred/latest/{series} to keep those under their own name."
        )
    facts = _latest(series)
    warnings.warn(f"{name} {_LATEST_ONLY} Set FRED_API_KEY to get its vintages.", stacklevel=2)
    return {name: facts}


class _Received(requests.Session):
    """Hands pandas-datareader a checked download, as its own takes a web page for data."""

    def __init__(self, body: bytes) -> None:
        super().__init__()
        self._body = body

    def send(self, *args: Any, **kwargs: Any) -> requests.Response:
        reply = requests.Response()
        reply.status_code, reply.raw = HTTPStatus.OK, BytesIO(self._body)
        return reply


def _latest(series: str) -> Facts:
    from pandas_datareader.fred import FredReader

    body = GRAPH.get("fredgraph.csv", {"id": series})
    with GRAPH.parsing(series), web.well_formed("The file", "FRED's"):
        if not re.match(rf"(DATE|observation_date),{series}\r?\n".encode(), body) or not body.endswith(b"\n"):
            raise InputError("The file is cut short, or is not this series.")
        first, last = periods.to_dates([periods.FIRST_DAY, periods.LAST_DAY])
        values = FredReader(series, first, last, session=_Received(body)).read()[series]
        days, today = periods.to_days(values.index, series), periods.today()
        freq, levels = frequency(days, periods.infer_freq(days, series)), values.to_numpy(float)
        info = Info(timing="download", full_vintages=True, notes=(f"{series} {_LATEST_ONLY}",))
        info = with_kind(info, freq, days, today, levels)
        return build.from_columns(series, freq, days, today, levels, info)


def _vintages(series: str, stored: Facts | None) -> Facts:
    with API.parsing(series), web.well_formed("The reply", "FRED's"):
        about = _call("series", series)["seriess"][0]
        since = stored.info.extra[_THROUGH] if stored else _EARLIEST
        dates = _pages("series/vintagedates", "vintage_dates", series, since, _LATEST)
        if stored is not None:
            dates = sorted({since, *dates})
            if len(dates) == 1:
                return stored
        changes = []
        for at in range(0, max(len(dates) - 1, 1), WINDOW - 1):
            start, end = dates[at], dates[at : at + WINDOW][-1]
            rows = _changes(_pages("series/observations", "observations", series, start, end), end)
            changes.append(rows[rows["known_at"] > periods.to_day(start)] if at else rows)
        info = Info(
            full_vintages=True,
            description=f"{about['title']} ({about['units']})",
            notes=(NOTICE,),
            extra={_THROUGH: dates[-1]},
        )
        freq = about["frequency_short"] if about["frequency_short"] in _FREQUENCIES else None
        if stored is not None and stored.freq.startswith("BW"):  # an update may not show where they end
            freq = stored.freq
        facts = _facts(series, pd.concat(changes), freq, info)
    if stored is None:
        return facts
    require_same_shape(f"fred/{series}", stored, facts, "Fetch it again with --replace (replace=True).")
    edge = periods.to_day(since)
    earlier = (stored.known_at < edge) | ((stored.known_at == edge) & np.isnan(stored.value))
    return build.stack(
        [stored.take(earlier), facts],
        facts.info if stored.info.kind == "series" else replace(info, kind="forecast"),
    )


def _pages(path: str, item: str, series: str, start: str, end: str) -> list[Any]:
    items: list[Any] = []
    while True:
        reply = _call(
            path, series, realtime_start=start, realtime_end=end, limit=_PAGE[item], offset=len(items)
        )
        items += reply[item]
        if len(items) >= reply["count"]:
            return items
        if not reply[item] or reply["offset"] + len(reply[item]) != len(items):
            raise InputError(f"The reply holds {len(items):,} of {reply['count']:,} rows.")


def _call(path: str, series: str, **params: Any) -> dict[str, Any]:
    status, body = API.request(path, {"series_id": series, "file_type": "json", **params, "api_key": _key()})
    if status == HTTPStatus.OK:
        return json.loads(body)
    message = web.redact(body.decode(errors="replace"))
    if "does not exist in ALFRED" in message:
        raise FetchError(
            f"FRED keeps no vintages of {series}. Fetch fred/latest/{series} for its latest, revised values."
        )
    if "series does not exist" in message:
        raise UnknownNameError(
            f"FRED has no series {series}.{suggest(f'fred/{series}', NAMES)} Look up its id on FRED."
        )
    if status == HTTPStatus.BAD_REQUEST and "api_key" in message:
        raise FetchError(
            "FRED does not accept the key in FRED_API_KEY. Check it at fredaccount.stlouisfed.org."
        )
    if status == HTTPStatus.BAD_REQUEST:
        raise FetchError(
            f"FRED refused the request for {series}, so nothing was stored. It said: {message[:400]}"
        )
    raise API.refusal(status)


def _key() -> str:
    secret = os.environ["FRED_API_KEY"].strip()
    if not re.fullmatch(r"[a-z0-9]{32}", secret):
        raise FetchError(
            "FRED_API_KEY does not hold a key, which is 32 lower-case letters and digits. Copy it again from "
            "fredaccount.stlouisfed.org, without quotes."
        )
    web.keep_secret(secret)
    return secret


def _changes(observations: list[dict[str, str]], end: str) -> pd.DataFrame:
    """Spans in a window that closes on `end`, as rows of period, known_at and value.

    A span that ends inside the window gives a withdrawal, which a release on the same day overrides.
    """
    spans = pd.DataFrame(observations, columns=["date", "realtime_start", "realtime_end", "value"])
    period = periods.to_days(spans["date"], "date")
    ended = (spans["realtime_end"] < end).to_numpy(bool)
    withdrawn_at = periods.to_days(spans["realtime_end"][ended], "realtime_end") + 1
    released_at = periods.to_days(spans["realtime_start"], "realtime_start")
    values = spans["value"].where(spans["value"] != ".").to_numpy(float, na_value=np.nan)
    return pd.DataFrame(
        {
            "period": np.concatenate([period[ended], period]),
            "known_at": np.concatenate([withdrawn_at, released_at]),
            "value": np.concatenate([np.full(len(withdrawn_at), np.nan), values]),
        }
    )


def _facts(series: str, rows: pd.DataFrame, freq: str | None, info: Info) -> Facts:
    """Facts from changes."""
    if rows["value"].isna().all():
        raise InputError(f"{series} has no values.")
    rows = rows.drop_duplicates(["period", "known_at"], keep="last")
    period, known_at, value = (rows[column].to_numpy() for column in ("period", "known_at", "value"))
    freq = frequency(period, freq or periods.infer_freq(period, series), known_at)
    return build.from_columns(
        series, freq, period, known_at, value, with_kind(info, freq, period, known_at, value)
    )


def read(upload: Upload, options: Options) -> Reading | None:
    """A saved JSON reply of the API."""
    if upload.format != "json" or not re.search(r'"realtime_start"|"error_message"', upload.head):
        return None
    with web.well_formed(upload.name, "FRED's"):
        reply = json.loads(upload.text)
        _require_observations(upload.name, reply)
        start, end = reply["realtime_start"], reply["realtime_end"]
        units = key(reply["units"]).upper()
        series = options.name or _series_in(upload) + ("" if units == "LIN" else f"_{units}")
        rows = _changes(reply["observations"], end)
        if reply["output_type"] == 4:
            series, rows = f"{series}/first", rows.dropna()
            note = "First releases only: a change between two periods compares different vintages."
            info, timing = Info(notes=(note,)), "Each value is known from the day of its first release."
        elif start == end:
            info = Info(timing="download", full_vintages=True)
            timing = f"All values are known from {start}, the day asked for, which is no release date."
        else:
            info = Info(full_vintages=True)
            timing = (
                "Each value is known from the date of its vintage. The history inside the first vintage, "
                f"{periods.day_text(rows['known_at'].min())}, is known only from that day."
            )
        facts = _facts(series, rows, options.freq, info)
    layout = "A reply of FRED's API"
    return Reading(options.named("fred", {series: facts}), layout, timing, info.notes)


def _require_observations(file: str, reply: dict[str, Any]) -> None:
    if "observations" not in reply:
        kinds = {"vintage_dates": "list of vintage dates", "seriess": "description of a series"}
        kind = next((text for item, text in kinds.items() if item in reply), "reply to another request")
        raise NotDataError(
            f"{file} is FRED's {'error message' if 'error_message' in reply else kind}, and holds no values. "
            "Save a reply of series/observations, or use `quantml fetch`."
        )
    if reply["output_type"] not in (1, 4):
        raise InputError(f"{file} has output_type={reply['output_type']}. Ask FRED for output_type=1.")
    if len(reply["observations"]) < reply["count"]:
        raise InputError(
            f"{file} is one page, with {len(reply['observations']):,} of {reply['count']:,} rows. "
            "Use `quantml fetch`, which gets them all."
        )


def _series_in(upload: Upload) -> str:
    """A reply does not name its series, so the file's name must."""
    ids = set(re.findall(r"(?<![A-Za-z0-9])[A-Z][A-Z0-9]+(?![A-Za-z0-9])", upload.stem)) - {
        "FRED",
        "ALFRED",
        "API",
    }
    if len(ids) != 1:
        raise InputError(f"{upload.name} does not say which series it holds. Name it, as in --as fred/GDP.")
    return ids.pop()
