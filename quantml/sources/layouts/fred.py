"""Downloads from the FRED and ALFRED sites. The series' names come from the header."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Floats
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.table import Facts, Info
from quantml.sources.fred_series import frequency, with_kind
from quantml.sources.layouts.market import ADJUSTED, PRICES, RETURNS
from quantml.sources.layouts.records import ENTITIES, date_column, value_columns
from quantml.sources.layouts.timing import undated
from quantml.sources.options import Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_VINTAGE = re.compile(r"([A-Za-z]\w*)[_ ]((?:19|20)\d\d[01]\d[0-3]\d)")
_SERIES = re.compile(r"[A-Z][A-Z0-9_]+")
_NOT_SERIES = {*map(key, (*ENTITIES, *PRICES, *ADJUSTED, *RETURNS, "known_at"))}
_TIMING = (
    "Each value is known from the date of its vintage. The history inside the first vintage is known only "
    "from that vintage's date."
)


def read(upload: Upload, options: Options) -> Reading | None:
    """ALFRED's vintages, by column or by real-time period, or FRED's latest values."""
    header = [name for name in upload.header(options) if name]
    keys = [key(name) for name in header]
    if any(map(_VINTAGE.fullmatch, header)) and {*map(key, ENTITIES)}.isdisjoint(keys):
        return _by_vintage(upload.table(options), options)
    if {"realtimestartdate", "realtimestart"} & set(keys) and {*map(key, ENTITIES)}.isdisjoint(keys):
        return _by_realtime_period(upload.table(options), upload.stem, options)
    if options.kind is None and len(header) > 1 and _is_latest_values(header, upload.stem):
        return _latest_values(upload.table(options), upload.stem, options)
    return None


def _is_latest_values(header: list[str], stem: str) -> bool:
    """The old header, DATE, is anyone's: it counts over one series' code, or in a file that FRED named."""
    names = [name for name in header if key(name) not in ("date", "observationdate")]
    if len(names) != len(header) - 1 or not all(_SERIES.fullmatch(name.upper()) for name in names):
        return False
    if not _NOT_SERIES.isdisjoint(map(key, names)):
        return False
    is_old = "DATE" in header and len(names) == 1 and names[0].isupper() and names[0] != "VALUE"
    return is_old or "observationdate" in map(key, header) or "fredgraph" in stem.lower()


def _by_vintage(table: Table, options: Options) -> Reading:
    layout = "ALFRED vintages, one column each"
    date = date_column(table)
    period = table.dates(date)
    by_series: dict[str, list[str]] = defaultdict(list)
    for name in table.names:
        if _VINTAGE.fullmatch(name):
            by_series[name[:-9].upper()].append(name)
    fields = {}
    for series, names in by_series.items():
        values = table.matrix(names)
        vintages = periods.to_days([name[-8:] for name in names], f"{table.source}: the header")
        rows = ~np.isnan(values).all(axis=1)
        in_order = values[:, np.argsort(vintages)]
        first = np.sort(vintages)[(~np.isnan(in_order[rows])).argmax(axis=1)]
        freq = frequency(period[rows], table.freq(date, period[rows] if rows.sum() > 1 else period), first)
        info = with_kind(Info(), freq, period[rows], first, np.zeros(len(first)))
        if "newandrevised" in key(table.source) or _holds_changes_only(in_order[rows]):
            values = pd.DataFrame(in_order).ffill(axis=1).to_numpy()
            vintages, layout = np.sort(vintages), "ALFRED vintages of new and revised values only"
        fields[series] = build.from_vintages(series, freq, period[rows], vintages, values[rows], info)
    return _vintages(table, fields, layout, options)


def _holds_changes_only(values: Floats) -> bool:
    """In ALFRED's "new and revised observations only", an empty cell means unchanged, so none repeats."""
    is_sparse = values.shape[1] > 2 and (np.isnan(values[:, -2:]).mean(axis=0) > 0.5).all()
    return bool(is_sparse and not (values[:, 1:] == values[:, :-1]).any())


def _by_realtime_period(table: Table, stem: str, options: Options) -> Reading:
    start = table.require(table.find("realtime_start_date") or "realtime_start")
    end = table.find("realtime_end_date", "realtime_end")
    date = table.require(table.find("period_start_date", "observation_date") or "date")
    period, known_at = table.dates(date), table.dates(start)
    until = np.full(len(table), NEVER) if end is None else table.dates(end, allow_missing=True)
    # A value that ends with no successor is withdrawn, unless it is only the end of the range asked for.
    successors = np.isin(
        (period.astype(np.int64) << 32) + until + 1, (period.astype(np.int64) << 32) + known_at
    )
    # A file of first releases has no successors at all.
    ends = ~successors & (until < until.max()) & successors.any()
    fields, freq = {}, frequency(period, table.freq(date, period), known_at)
    info = Info(full_vintages=bool(successors.any()))
    for name in value_columns(table, {start, end, date}, ())[0]:
        series = stem if key(name) == "value" else name.upper()
        fields[series] = build.from_columns(
            series,
            freq,
            np.concatenate([period, period[ends]]),
            np.concatenate([known_at, until[ends] + 1]),
            np.concatenate([table.numbers(name), np.full(ends.sum(), np.nan)]),
            with_kind(info, freq, period, known_at, table.numbers(name)),
        )
    return _vintages(table, fields, "ALFRED vintages, by real-time period", options)


def _vintages(table: Table, fields: dict[str, Facts], layout: str, options: Options) -> Reading:
    if not any(map(len, fields.values())):
        raise InputError(f"{table.source} holds no values. Download it again.")
    return Reading(options.named("fred", fields), layout, _TIMING)


def _latest_values(table: Table, stem: str, options: Options) -> Reading:
    date = table.require(table.find("observation_date") or "date")
    period, timing = table.dates(date), undated(options)
    fields = {}
    names, remarks = value_columns(table, {date}, ())
    for name in names:
        series, values = stem if key(name) == "value" else name.upper(), table.numbers(name)
        rows = ~np.isnan(values)
        freq = frequency(period[rows], table.freq(date, period[rows] if rows.sum() > 1 else period))
        kind = with_kind(timing.info, freq, period, options.download_day, values).kind
        fields[series] = timing.facts(series, freq, period[rows], values[rows], kind=kind)
    return Reading(
        options.named("fred", fields), "FRED's latest values, without vintages", timing.words, tuple(remarks)
    )
