"""FRED-MD and FRED-QD: a file per monthly vintage, with a column per series and a row of transform codes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import FetchError, InputError
from quantml.facts import build
from quantml.facts.merge import merge
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import cells, web
from quantml.sources.packing import members
from quantml.sources.table import Table, key
from quantml.sources.upload import Options, Reading, Upload

SITE = web.Site(
    "the St. Louis Fed",
    "QUANTML_FRED_MD_URL",
    "https://www.stlouisfed.org/-/media/project/frbstl/stlouisfed/research/fred-md",
    interval=0.2,
)
NAMES = [
    *(f"fred_md/{series}" for series in ("INDPRO", "PAYEMS", "UNRATE", "CPIAUCSL", "HOUST", "RPI", "GS10")),
    *(f"fred_qd/{series}" for series in ("GDPC1", "PCECC96", "GPDIC1")),
]
_SOURCES = {"M": "fred_md", "Q": "fred_qd"}
_THROUGH = "fetched_through"  # in Info.extra: the last vintage that a download reached
_FIRST_ARCHIVE_YEAR = 2024
_LABEL = re.compile(r"(?<!\d)((?:19|20)\d\d)(?:-rev)?[-_m](1[0-2]|0?[1-9])(?!\d|-\d)", re.IGNORECASE)
_COLUMN = re.compile(r"(.+)_((?:19|20)\d\d-(?:1[0-2]|0[1-9]))")
_TIMING = "A FRED-MD or FRED-QD vintage is taken as known on the first day of the month after its own."
_REBUILT = "FRED-MD's vintages before 2015 were rebuilt afterwards from archived databases."


@dataclass(frozen=True, eq=False)
class _Vintage:
    """One file: levels by series, for `period`."""

    month: pd.Period
    known_at: int
    freq: str
    period: Days
    levels: dict[str, Floats]
    codes: dict[str, float]


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """Every series of the database, asking only for the vintages that the store lacks."""
    source = name.partition("/")[0]
    marks = store.read(name).info.extra if name in store else {}
    if _THROUGH not in marks:
        return fetch_afresh(name, store)
    tables = {name: store.read(name)}
    for other, new in _download(source, pd.Period(marks[_THROUGH], "M")).items():
        tables[other] = merge(other, store.read(other), new, periods.today()) if other in store else new
    return tables


def fetch_afresh(name: str, store: Store) -> dict[str, Facts]:
    """Every series of the database, in all its vintages."""
    tables = _download(name.partition("/")[0], None)
    web.require_name(name, tables)
    return tables


def _download(source: str, after: pd.Period | None) -> dict[str, Facts]:
    """Past years come in archives, and the months since then one by one."""
    now = _month_of(periods.today())
    with SITE.parsing(source):
        vintages = {vintage.month: vintage for vintage in _archived(source, after, now)}
        months = pd.period_range(max([*vintages, *([after] if after else [])]) + 1, now)
        vintages |= {month: vintage for month in months if (vintage := _recent(source, month))}
    missed = ", ".join(str(month) for month in months if month not in vintages and month < now - 1)
    if missed and not vintages:
        raise FetchError(
            f"The St. Louis Fed sent none of the {source} vintages {missed}. Try again later, or download "
            "them in a browser and load them with `quantml import FOLDER`."
        )
    if missed:
        warnings.warn(f"{source} lacks the vintages {missed}, which could not be found.", stacklevel=2)
    if not vintages:
        return {}
    fields = _histories([vintages[month] for month in sorted(vintages)], {_THROUGH: str(max(vintages))})
    return Options().named(source, fields)


def _archived(source: str, after: pd.Period | None, now: pd.Period) -> Iterator[_Vintage]:
    if after is None and source == "fred_md":
        yield from _unpacked("historical_fred-md.zip", after)
    # The archive's name ends with its last year, which moves on some time after each new year.
    start = "md-2015-01" if source == "fred_md" else "qd-2018-05"
    oldest = _FIRST_ARCHIVE_YEAR if after is None else (after + 3).year
    for year in range(now.year - 1, oldest - 1, -1):
        try:
            yield from _unpacked(f"historical-vintages-of-fred-{start}-to-{year}-12.zip", after)
            return
        except web.AbsentError:
            if after is None and year == oldest:
                raise


def _unpacked(file: str, after: pd.Period | None) -> Iterator[_Vintage]:
    _, contents = members(file, SITE.get(file))
    months = []
    for name, data in contents:
        if name.lower().endswith(".csv") and (month := _label(name)):
            months.append(month)
            if after is None or month > after:
                yield _vintage(Upload(name, data), Options())
    if not months:
        raise InputError(f"{file} holds no vintage.")


def _recent(source: str, month: pd.Period) -> _Vintage | None:
    """A month's file, under any of the names that the publisher has used."""
    folder, tag = ("monthly", "md") if source == "fred_md" else ("quarterly", "qd")
    year, number = str(month).split("-")
    for stem in (f"{month}-{tag}", str(month), f"fred-{tag}_{year}m{number}", f"{year}-rev-{number}-{tag}"):
        try:
            return _vintage(Upload.from_bytes(f"{stem}.csv", SITE.get(f"{folder}/{stem}.csv")), Options())
        except web.AbsentError:
            continue
    return None


def read(upload: Upload, options: Options) -> Reading | None:
    """One vintage of the database, or series cut from many with a column SERIES_YYYY-MM for each."""
    top = upload.top(options.sheet)
    if any(map(_names_series, top)):
        vintage = _vintage(upload, options)
        first = periods.day_text(vintage.known_at)
        rule = (
            _TIMING
            if _label(upload.stem)
            else "The file's name gives no vintage, so it counts as a download."
        )
        return Reading(
            options.named(_SOURCES[vintage.freq], _histories([vintage], {})),
            f"A vintage of {_SOURCES[vintage.freq].upper().replace('_', '-')}, in levels",
            f"{rule} All of this one is known from {first}.",
        )
    if any(map(_names_vintages, top)):
        table = upload.table(options, _names_vintages)
        return Reading(_by_column(table, options), "FRED-MD series, with a column for each vintage", _TIMING)
    return None


def _names_series(row: list[str]) -> bool:
    return "sasdate" in map(key, row)


def _names_vintages(row: list[str]) -> bool:
    return sum(bool(_COLUMN.fullmatch(cell)) for cell in row) >= max(1, (sum(map(bool, row)) - 1) / 2)


def _label(file: str) -> pd.Period | None:
    found = _LABEL.search(file)
    return pd.Period(year=int(found[1]), month=int(found[2]), freq="M") if found else None


def _month_of(day: int) -> pd.Period:
    return periods.to_periods([day], "M")[0]


def _known_at(month: pd.Period) -> int:
    """A vintage holds releases up to its month's last day. One that is in hand is out by today."""
    return min(periods.to_day(month) + 1, periods.today())


def _vintage(upload: Upload, options: Options) -> _Vintage:
    table = upload.table(options, _names_series)
    date = table.require("sasdate")
    series = [name for name in table.names if name and name != date]
    labels = np.array([key(cell) for cell in table.columns[date].to_pylist()])
    if not len(table):
        raise InputError(f"{upload.name} holds no values. Download it again.")
    values = _rounded(table.matrix(series))
    dated = ~np.isin(labels, ("transform", "factors"))
    codes = next(iter(values[labels == "transform"]), np.full(len(series), np.nan))
    days = _dates(table.take(dated), date)
    freq, month = periods.infer_freq(days, upload.name), _label(upload.stem)
    _require_fit(upload.name, freq, days[~np.isnan(values[dated]).all(axis=1)], month)
    known_at = _known_at(month) if month else options.download_day
    levels = dict(zip(series, values[dated].T, strict=True))
    return _Vintage(
        month or _month_of(known_at), known_at, freq, days, levels, dict(zip(series, codes, strict=True))
    )


def _rounded(values: Floats) -> Floats:
    """Values to ten digits, as recent files print them, lest older files' longer ones pass for revisions."""
    scale = 10.0 ** (9 - np.floor(np.log10(np.clip(np.abs(values), 1e-9, 1e9))))
    return np.round(values * scale) / scale


def _dates(table: Table, date: str) -> Days:
    """The publisher puts the month first, but a spreadsheet may have turned the dates round."""
    dayfirst = table.options.dayfirst
    if dayfirst is None:
        dayfirst = bool(cells.settle_dayfirst([cells.cell_text(c) for c in table.columns[date].to_pylist()]))
    return replace(table, options=replace(table.options, dayfirst=dayfirst)).dates(date)


def _require_fit(file: str, freq: str, days: Days, month: pd.Period | None) -> None:
    """A vintage that is dated too early would leak, and one that is cut short would withdraw periods."""
    if freq not in _SOURCES or not len(days):
        raise InputError(f"{file} holds no monthly or quarterly values. Write its dates as 1/31/1959.")
    last = _month_of(days.max())
    if month and not month - (4 if freq == "M" else 8) <= last <= month:
        raise InputError(
            f"{file} is named as the vintage of {month}, but its values end in {last}. If it is cut short, "
            "download it again; else name it for its own month."
        )


def _histories(vintages: list[_Vintage], extra: Mapping[str, str]) -> dict[str, Facts]:
    """Each series over these vintages, in order. A vintage that lacks a series says nothing of it."""
    period = np.unique(np.concatenate([vintage.period for vintage in vintages]))
    holders: dict[str, list[_Vintage]] = defaultdict(list)
    for vintage in vintages:
        if len(np.unique(vintage.period)) < len(vintage.period):
            raise InputError(f"The vintage of {vintage.month} has a date twice. Remove one.")
        for series, levels in vintage.levels.items():
            if not np.isnan(levels).all():
                holders[series].append(vintage)
    fields = {}
    for series, held in holders.items():
        values = np.full((len(period), len(held)), np.nan)
        for column, vintage in enumerate(held):
            values[np.searchsorted(period, vintage.period), column] = vintage.levels[series]
        info = _info(held[0].month, held[-1].codes[series], extra)
        known_at = np.array([vintage.known_at for vintage in held])
        fields[series] = build.from_vintages(series, held[0].freq, period, known_at, values, info)
    return fields


def _info(first: pd.Period, code: float, extra: Mapping[str, str]) -> Info:
    info = Info(notes=(_TIMING, _REBUILT) if first.year < 2015 else (_TIMING,), extra=extra)
    if code not in range(1, 8):
        return info
    description = f"In levels; its transform code is {code:.0f}"
    return replace(info, description=description, extra={**extra, "transform_code": int(code)})


def _by_column(table: Table, options: Options) -> dict[str, Facts]:
    date, columns = table.find("date") or table.names[0], filter(_COLUMN.fullmatch, table.names)
    days = table.dates(date)
    freq = table.freq(date, days)
    vintages = []
    for column in columns:
        series, _, label = column.rpartition("_")
        month = pd.Period(label, "M")
        levels = {series: _rounded(table.numbers(column))}
        vintages.append(_Vintage(month, _known_at(month), freq, days, levels, {series: np.nan}))
    fields = _histories(sorted(vintages, key=lambda vintage: vintage.known_at), {})
    return options.named(_SOURCES.get(freq, "fred_md"), fields)
