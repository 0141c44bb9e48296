"""FRED-MD's and FRED-QD's files: reading one vintage, and turning many into each series' history.

1. A file as the publisher serves it is parsed straight to numbers. Any other goes through the general table
   reader, which gives the same answer and words the errors.
2. Vintages are taken in order, and each is compared with what stood before it. Only changed cells are kept.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.table import Facts, Info
from quantml.sources import cells
from quantml.sources.table import Table, key
from quantml.sources.upload import Options, Upload

SOURCES = {"M": "fred_md", "Q": "fred_qd"}
TIMING = "A FRED-MD or FRED-QD vintage is taken as known on the first day of the month after its own."
_REBUILT = "FRED-MD's vintages before 2015 were rebuilt afterwards from archived databases."
_LABEL = re.compile(r"(?<!\d)((?:19|20)\d\d)(?:-rev)?[-_m](1[0-2]|0?[1-9])(?!\d|-\d)", re.IGNORECASE)
_SERVED = re.compile(
    rb"(sasdate,.+)\n((?:(?:sasdate|factors|transform).*\n)*)(?=\d\d?/0?1/\d{4},)", re.IGNORECASE
)
_RESPELLED = {"VXOCLSX": "VXOCLSx"}  # FRED-QD, in February 2019


@dataclass(frozen=True, eq=False)
class Vintage:
    """One file: `levels` by series and period, and each series' transform code."""

    file: str
    month: pd.Period
    known_at: int
    freq: str
    period: Days
    series: list[str]
    levels: Floats
    codes: Floats


Cells = tuple[list[str], Days, Floats, Floats]  # series, periods, levels and transform codes


def names_series(row: list[str]) -> bool:
    """Whether a row is the header of a vintage."""
    return "sasdate" in map(key, row)


def label(file: str) -> pd.Period | None:
    """The month of the vintage that a file's name gives, if any."""
    found = _LABEL.search(file)
    return pd.Period(year=int(found[1]), month=int(found[2]), freq="M") if found else None


def month_of(day: int) -> pd.Period:
    """The month that holds a day."""
    return periods.to_periods([day], "M")[0]


def release_day(month: pd.Period) -> int:
    """A vintage holds releases up to its month's last day. One that is in hand is out by today."""
    return min(periods.to_day(month) + 1, periods.today())


def is_served(upload: Upload) -> bool:
    """Whether a file starts as the publisher's own do, which is quick to see."""
    return bool(_SERVED.match(upload.data))


def parse(upload: Upload, options: Options) -> Vintage:
    """The vintage in a file. One whose name gives no month counts as a download."""
    series, days, levels, codes = _served_cells(upload, options) or _table_cells(upload, options)
    freq, month = periods.infer_freq(days, upload.name), label(upload.stem)
    _require_fit(upload.name, freq, days[~np.isnan(levels).all(axis=0)], month)
    known_at = release_day(month) if month else options.download_day
    return Vintage(upload.name, month or month_of(known_at), known_at, freq, days, series, levels, codes)


def _served_cells(upload: Upload, options: Options) -> Cells | None:
    """None unless the file is exactly in the publisher's form."""
    head = _SERVED.match(upload.data)
    if head is None or options.dayfirst or options.decimal == ",":
        return None
    try:
        header, *above = ([cell.strip() for cell in row] for row in csv.reader(head[0].decode().splitlines()))
        kinds = {f"f{column}": pa.float64() if column else pa.timestamp("s") for column in range(len(header))}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(upload.data)[head.end() :]),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=list(kinds), block_size=8 << 20),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=kinds, null_values=["", "NaN"], timestamp_parsers=["%m/%d/%Y"]
            ),
        )
        row = next((row for row in above if key(row[0]) == "transform"), [""] * len(header))
        codes = np.array([float(cell or "nan") for cell, _ in zip(row[1:], header[1:], strict=True)])
    except ValueError:
        return None
    [numbers] = table.drop_columns("f0").combine_chunks().to_batches()
    levels = numbers.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    dated, named = np.asarray(table["f0"].is_valid()), np.array(header[1:]) != ""
    series = list(filter(None, header[1:]))
    if len(set(series)) < len(series) or not (
        np.isnan(levels[~named]).all() and np.isnan(levels[:, ~dated]).all()
    ):
        return None
    days = periods.to_days(table["f0"].drop_null().to_numpy(), upload.name)
    if len(days) < 24 or (days != periods.start_of(days, "M")).any():  # else the month surely comes first
        return None
    return series, days, levels[named].compress(dated, axis=1), codes[named]


def _table_cells(upload: Upload, options: Options) -> Cells:
    table = upload.table(options, names_series)
    date = table.require("sasdate")
    series = [name for name in table.names if name and name != date]
    labels = np.array([key(cell) for cell in table.columns[date].to_pylist()])
    table, labels = table.take(labels != "sasdate"), labels[labels != "sasdate"]  # a header may come twice
    if not len(table):
        raise InputError(f"{upload.name} holds no values. Download it again.")
    values, dated = table.matrix(series), ~np.isin(labels, ("transform", "factors"))
    codes = next(iter(values[labels == "transform"]), np.full(len(series), np.nan))
    return series, _dates(table.take(dated), date), values[dated].T, codes


def _dates(table: Table, date: str) -> Days:
    """The publisher puts the month first, but a spreadsheet may have turned the dates round."""
    dayfirst = table.options.dayfirst
    if dayfirst is None:
        dayfirst = bool(cells.settle_dayfirst([cells.cell_text(c) for c in table.columns[date].to_pylist()]))
    return replace(table, options=replace(table.options, dayfirst=dayfirst)).dates(date)


def _require_fit(file: str, freq: str, days: Days, month: pd.Period | None) -> None:
    """A vintage that is dated too early would leak, and one that is cut short would withdraw periods."""
    if freq not in SOURCES or not len(days):
        raise InputError(f"{file} holds no monthly or quarterly values. Write its dates as 1/31/1959.")
    last = month_of(days.max())
    if month and not month - (4 if freq == "M" else 8) <= last <= month:
        raise InputError(
            f"{file} is named as the vintage of {month}, but its values end in {last}. If it is cut short, "
            "download it again; else name it for its own month."
        )


def histories(
    vintages: Iterable[Vintage], extra: Mapping[str, str], stored: Iterable[str] = ()
) -> dict[str, Facts]:
    """Each series over these vintages. A vintage that lacks a series says nothing of it.

    Names that differ only in letter case are one series, spelled as in `stored`, else as in its last vintage.
    """
    vintages = sorted(vintages, key=lambda vintage: vintage.known_at)
    spellings = [_RESPELLED.get(name, name) for vintage in vintages for name in vintage.series]
    held = {name.lower() for name in spellings}
    names = {name.lower(): name for name in (*spellings, *stored) if name.lower() in held}
    position = {name: at for at, name in enumerate(names)}
    rows = [np.array([position[name.lower()] for name in vintage.series]) for vintage in vintages]
    row, period, known_at, value = map(np.concatenate, zip(*_changes(vintages, rows), strict=True))
    codes = np.full(len(names), np.nan)
    for vintage, own in zip(vintages, rows, strict=True):
        codes[own] = vintage.codes
    order = np.argsort(row, kind="stable")
    parts = np.split(order, np.searchsorted(row[order], np.arange(1, len(names))))
    months = {vintage.known_at: vintage.month for vintage in vintages}
    fields = {}
    for name, code, part in zip(names.values(), codes, parts, strict=True):
        if len(part):
            info = replace(_info(months[known_at[part[0]]], code, extra), full_vintages=True)
            levels = _rounded(value[part])
            fields[name] = build.from_columns(
                name, vintages[0].freq, period[part], known_at[part], levels, info
            )
    return fields


def _changes(vintages: Sequence[Vintage], rows: Sequence[Days]) -> Iterator[tuple[Days, Days, Days, Floats]]:
    """For each vintage, the series' position, period, known_at and value of the cells that it changed."""
    ends = [periods.end_of(vintage.period, vintage.freq) for vintage in vintages]
    axis = np.unique(np.concatenate(ends))
    standing = np.full((max(own.max() for own in rows) + 1, len(axis)), np.nan)
    last = np.full(len(standing), -1)  # the vintage that last held each series
    days = np.array([*(vintage.known_at for vintage in vintages), periods.NEVER])
    for number, (vintage, own, end) in enumerate(zip(vintages, rows, ends, strict=True)):
        for what, labels in (("date", end), ("series", own)):
            if len(np.unique(labels)) < len(labels):
                raise InputError(f"{vintage.file} has a {what} twice. Remove one.")
        held = ~np.isnan(vintage.levels).all(axis=1)
        own, levels = own[held].astype(np.int16), np.full((held.sum(), len(axis)), np.nan)
        levels[:, np.searchsorted(axis, end)] = vintage.levels[held]
        before = standing[own]
        row, column = np.nonzero((levels != before) & ~(np.isnan(levels) & np.isnan(before)))
        if (again := row[days[last[own[row]]] == vintage.known_at]).size:
            raise InputError(
                f"{vintage.file} and {vintages[last[own[again[0]]]].file} are both the vintage of "
                f"{vintage.month}, and disagree. Leave one out, or name each for its own month."
            )
        standing[own], last[own] = levels, number
        yield own[row], axis[column], np.full(len(row), vintage.known_at, np.int32), levels[row, column]


def _rounded(values: Floats) -> Floats:
    """Values to ten digits, as recent files print them, lest older files' longer ones pass for revisions."""
    scale = 10.0 ** (9 - np.floor(np.log10(np.clip(np.abs(values), 1e-9, 1e9))))
    return np.round(values * scale) / scale


def _info(first: pd.Period, code: float, extra: Mapping[str, str]) -> Info:
    info = Info(notes=(TIMING, _REBUILT) if first.year < 2015 else (TIMING,), extra=extra)
    if code not in range(1, 8):
        return info
    description = f"In levels; its transform code is {code:.0f}"
    return replace(info, description=description, extra={**extra, "transform_code": int(code)})
