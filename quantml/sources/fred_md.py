"""FRED-MD and FRED-QD: a file per monthly vintage, with a column per series and a row of transform codes."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import FetchError, InputError
from quantml.facts.merge import merge
from quantml.facts.store import Store
from quantml.facts.table import Facts
from quantml.sources import web
from quantml.sources.fred_md_files import (
    SOURCES,
    TIMING,
    Vintage,
    histories,
    is_served,
    label,
    month_of,
    names_series,
    parse,
    release_day,
)
from quantml.sources.packing import members
from quantml.sources.table import Table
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
_THROUGH = "fetched_through"  # in Info.extra: the last vintage that a download reached
_FIRST_ARCHIVE_YEAR = 2024
_COLUMN = re.compile(r"(.+)_((?:19|20)\d\d-(?:1[0-2]|0[1-9]))")


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """Every series of the database, asking only for the vintages that the store lacks."""
    source = name.partition("/")[0]
    marks = store.read(name).info.extra if name in store else {}
    if _THROUGH not in marks:
        return fetch_afresh(name, store)
    tables = {name: store.read(name)}
    for other, new in _download(source, pd.Period(marks[_THROUGH], "M"), store).items():
        tables[other] = merge(other, store.read(other), new, periods.today()) if other in store else new
    return tables


def fetch_afresh(name: str, store: Store) -> dict[str, Facts]:
    """Every series of the database, in all its vintages."""
    tables = _download(name.partition("/")[0], None, store)
    web.require_name(name, tables)
    return tables


def _download(source: str, after: pd.Period | None, store: Store) -> dict[str, Facts]:
    """Past years come in archives, and the months since then one by one."""
    now = month_of(periods.today())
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
    fields = histories(vintages.values(), {_THROUGH: str(max(vintages))}, _stored_series(store, source))
    return Options().named(source, fields)


def _archived(source: str, after: pd.Period | None, now: pd.Period) -> Iterator[Vintage]:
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


def _unpacked(file: str, after: pd.Period | None) -> Iterator[Vintage]:
    _, contents = members(file, SITE.get(file))
    months = []
    for name, data in contents:
        if name.lower().endswith(".csv") and (month := label(name)):
            months.append(month)
            if after is None or month > after:
                yield parse(Upload(name, data), Options())
    if not months:
        raise InputError(f"{file} holds no vintage.")


def _recent(source: str, month: pd.Period) -> Vintage | None:
    """A month's file, under any of the names that the publisher has used."""
    folder, tag = ("monthly", "md") if source == "fred_md" else ("quarterly", "qd")
    year, number = str(month).split("-")
    for stem in (f"{month}-{tag}", str(month), f"fred-{tag}_{year}m{number}", f"{year}-rev-{number}-{tag}"):
        try:
            return parse(Upload.from_bytes(f"{stem}.csv", SITE.get(f"{folder}/{stem}.csv")), Options())
        except web.AbsentError:
            continue
    return None


@dataclass(frozen=True, eq=False)
class _Series(Mapping[str, Facts]):
    """A file's series by name. They are built only if asked for, since `gathered` does many files at once."""

    vintage: Vintage
    options: Options

    @cached_property
    def _facts(self) -> dict[str, Facts]:
        return self.options.named(SOURCES[self.vintage.freq], histories([self.vintage], {}))

    def __getitem__(self, name: str) -> Facts:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)


def gathered(readings: list[tuple[str, Reading]], store: Store) -> list[tuple[str, Reading]]:
    """Files and their readings, with all the vintages of each database as one."""
    others, databases = [], defaultdict(list)
    for file, reading in readings:
        if isinstance(reading.facts, _Series):
            databases[reading.facts.vintage.freq].append(reading.facts)
        else:
            others.append((file, reading))
    for freq, files in databases.items():
        vintages, options = (
            sorted((file.vintage for file in files), key=lambda v: v.known_at),
            files[0].options,
        )
        fields = histories(vintages, {}, _stored_series(store, options.name or SOURCES[freq]))
        file = vintages[0].file + f" and {len(files) - 1} more" * (len(files) > 1)
        others.append((file, _reading(vintages, options.named(SOURCES[freq], fields))))
    return others


def _stored_series(store: Store, prefix: str) -> list[str]:
    return [name.removeprefix(f"{prefix}/") for name in store.names() if name.startswith(f"{prefix}/")]


def _reading(vintages: list[Vintage], facts: Mapping[str, Facts]) -> Reading:
    first, last = vintages[0], vintages[-1]
    database, day = SOURCES[first.freq].upper().replace("_", "-"), periods.day_text(first.known_at)
    remarks = [
        f"The name of {vintage.file} gives no vintage, so it counts as a download."
        for vintage in vintages
        if not label(vintage.file)
    ]
    if len(vintages) == 1:
        timing = f"{remarks[0] if remarks else TIMING} All of this one is known from {day}."
        return Reading(facts, f"A vintage of {database}, in levels", timing)
    months = {vintage.month for vintage in vintages}
    if absent := [str(month) for month in pd.period_range(first.month, last.month) if month not in months]:
        more = f" and {len(absent) - 6} more" * (len(absent) > 6)
        remarks.append(f"There is no file for {', '.join(absent[:6])}{more}; the vintage before stands.")
    return Reading(
        facts,
        f"{len(months)} vintages of {database}, {first.month} to {last.month}, in levels",
        f"{TIMING} The history inside the first vintage is known only from {day}.",
        tuple(remarks),
    )


def read(upload: Upload, options: Options) -> Reading | None:
    """One vintage of the database, or series cut from many with a column SERIES_YYYY-MM for each."""
    if is_served(upload) or any(map(names_series, upload.top(options.sheet))):
        vintage = parse(upload, options)
        return _reading([vintage], _Series(vintage, options))
    if any(map(_names_vintages, upload.top(options.sheet))):
        table = upload.table(options, _names_vintages)
        return Reading(_by_column(table, options), "FRED-MD series, with a column for each vintage", TIMING)
    return None


def _names_vintages(row: list[str]) -> bool:
    return sum(bool(_COLUMN.fullmatch(cell)) for cell in row) >= max(1, (sum(map(bool, row)) - 1) / 2)


def _by_column(table: Table, options: Options) -> dict[str, Facts]:
    date, columns = table.find("date") or table.names[0], filter(_COLUMN.fullmatch, table.names)
    days = table.dates(date)
    freq = table.freq(date, days)
    vintages = []
    for column in columns:
        series, _, spelled = column.rpartition("_")
        month = pd.Period(spelled, "M")
        levels, codes = table.numbers(column)[None], np.full(1, np.nan)
        vintages.append(Vintage(table.source, month, release_day(month), freq, days, [series], levels, codes))
    fields = histories(vintages, {})
    return options.named(SOURCES.get(freq, "fred_md"), fields)
