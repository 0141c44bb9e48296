"""Tables of any origin: long or wide, with or without publication dates."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from quantml.clock import periods
from quantml.clock.periods import NEVER, Mask
from quantml.errors import InputError
from quantml.facts import releases
from quantml.facts.table import Facts, Info
from quantml.sources.layouts import bars, market
from quantml.sources.layouts.records import (
    FILED,
    TICKERS,
    Records,
    as_panel,
    date_column,
    entity_column,
    known_column,
    to_records,
)
from quantml.sources.layouts.shapes import tidy_table
from quantml.sources.layouts.timing import AT_CLOSE, Timing, undated
from quantml.sources.options import Options, Reading
from quantml.sources.pieces import undated_name
from quantml.sources.pooling import Piece
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

MAX_SERIES = 500
_MANY_TICKERS = 10
_MANY_ROWS = 100_000
_KIND_COLUMNS = {"returns": market.RETURNS, "adjusted": market.ADJUSTED + market.PRICES, "raw": market.PRICES}
_LEVEL = "(close|closing|open|high|low|price|prc|px|bid|ask|vwap|volume|factor)"
_ADJUSTED_LEVEL = re.compile(f"adj(usted)?{_LEVEL}|{_LEVEL}adj(usted)?$")
_HINT = "If this is market data, known at its close, pass --kind returns, adjusted, raw or market."


def read(upload: Upload, options: Options) -> Reading | Piece | None:
    """Read any table that has dates. Market data is joined to other files later, by its prices."""
    header = upload.header(options)
    if not header and not any(map(any, upload.top(options.sheet))):
        return None
    names = {*map(key, header)}
    if not names.isdisjoint(map(key, market.DELISTINGS)):
        if names.isdisjoint(map(key, market.RETURNS + market.ADJUSTED + market.PRICES)):
            options = replace(options, freq="D", kind=None)  # delistings fall on any day
    elif options.units and not options.kind and names.isdisjoint(map(key, market.RETURNS)):
        options = replace(options, kind="returns")
    table = tidy_table(upload, options)
    if options.sheet is None and upload.format == "workbook" and len(upload.sheets) > 1:
        remark = f"One sheet was read, of {', '.join(upload.sheets)}. Choose with --sheet."
        table = replace(table, remarks=(*table.remarks, remark))
    if not _is_market(table):
        is_bare = known_column(table) is None and entity_column(table) is None
        return Piece(table, upload.stem, _read_values, date_column(table) if is_bare else None)
    header, records = table.names, to_records(table, market.UNUSED)
    del table
    if len(records.period) > _MANY_ROWS:
        pa.default_memory_pool().release_unused()  # for NumPy to use
    return _market(_with_kind_column(records, options), header, upload.stem, options)


def _read_values(table: Table, stem: str) -> Reading:
    """Read a table of anything but prices and returns."""
    options, records = table.options, to_records(table)
    if options.wide and records.entity is None:
        records = as_panel(records, "value")
    _refuse_unexplained_tickers(records, options)
    if options.kind == "market" and records.known_at is None:
        _refuse_adjusted(records, list(records.values))
        records = bars.in_their_periods(records, table.names, options)
    timing = _timing(records, options, AT_CLOSE if options.kind == "market" else undated(options))
    if options.kind == "forecast":
        if options.lag is not None and records.known_at is None:
            raise InputError(
                f"{table.source}: a forecast needs the day it was made. Pass --known-at, not --lag."
            )
        timing = replace(timing, info=replace(timing.info, kind="forecast"))
    if key(known_column(table)) in map(key, FILED):
        timing = replace(timing, info=replace(timing.info, extra={releases.FILINGS: True}))
    are_ends = bool(re.search("end|datadate", key(date_column(table))))
    fields = _plain(records, list(records.values), timing, are_ends=are_ends)
    is_own_series = records.known_at is None and records.entity is None and not table.files
    if options.as_prefix and options.name and list(map(key, fields)) == ["value"] and is_own_series:
        fields = dict.fromkeys([stem], *fields.values())
    hint = [_HINT] if timing.info.timing == "download" else []
    if any(facts.info.full_vintages for facts in fields.values()) and records.known_at is not None:
        hint = [
            "The releases repeat unchanged values, so each is a full vintage: what one lacks is withdrawn."
        ]
    layout = "a table " + ("without" if records.known_at is None else "with") + " publication dates"
    label = stem if is_own_series else None
    return Reading(options.named(stem, fields), layout, timing.words, (*records.remarks, *hint), label)


def _refuse_unexplained_tickers(records: Records, options: Options) -> None:
    """A daily column for each ticker is likely one panel, and would fill the store with stray series."""
    is_explained = options.kind or options.lag or options.known_at or records.known_at is not None
    tickers = [name for name in records.values if re.fullmatch(r"[A-Z]{1,5}([.-][A-Z]{1,2})?", name)]
    if records.freq == "D" and len(tickers) >= _MANY_TICKERS and records.entity is None and not is_explained:
        raise InputError(
            f"{records.source} has a column for each of {len(tickers):,} tickers, but does not say what they "
            "hold. Pass --kind adjusted or raw for prices, or --kind returns. For other data, pass --kind "
            "market, --lag or --known-at to say when it was known."
        )


def _refuse_adjusted(records: Records, names: list[str]) -> None:
    """A level that is adjusted for later splits was not known at its close."""
    for name in names:
        if _ADJUSTED_LEVEL.search(key(name)):
            raise InputError(
                f"{records.source}: {name!r} is adjusted for later splits, so it was not known at its close. "
                "Choose the other columns with --column, or take returns from it with --kind adjusted."
            )


def _is_market(table: Table) -> bool:
    if table.options.kind not in (None, "market"):
        return table.options.kind in _KIND_COLUMNS
    chosen = table.options.columns if table.options.kind else ()
    words = {key(word) for name in chosen or table.names for word in re.findall(r"'(.*?)'", name) or [name]}

    def has(*names: str) -> bool:
        return not words.isdisjoint(map(key, names))

    if table.options.kind == "market":  # an adjusted level was not known at its close, whatever is said
        return has(*market.ADJUSTED[:-1])
    # A bare "price" may be a house price index, published months later.
    traded = has(*market.PRICES) and has("open", "volume", *TICKERS, *market.ADJUSTED[:-1])
    return known_column(table) is None and (
        traded or has(*market.RETURNS, *market.DELISTINGS, *market.ADJUSTED[:3], *market.CLOSES)
    )


def _with_kind_column(records: Records, options: Options) -> Records:
    """Apply --kind to columns whose names do not say what they are."""
    spellings = _KIND_COLUMNS.get(options.kind or "")
    if spellings is None or (records.find(*spellings) and not options.wide):
        return records
    if len(records.values) == 1:
        percent = frozenset(spellings[:1] if records.percent else ())
        return replace(
            records, values=dict.fromkeys(spellings[:1], *records.values.values()), percent=percent
        )
    if records.entity is None:
        if not options.wide and options.kind != "returns":
            bars.refuse_one_asset(records)
        return as_panel(records, spellings[0])
    raise InputError(
        f"{records.source} has several columns that --kind {options.kind} could mean: "
        f"{', '.join(records.values)}. Choose one with --column."
    )


def _market(records: Records, header: list[str], stem: str, options: Options) -> Reading:
    timing = _timing(records, options, AT_CLOSE)
    other_timing = timing if options.kind == "market" else _timing(records, options, undated(options))
    fields, used = market.market_facts(records, header, timing, options)
    if not fields and options.suspects == "drop":
        left_out = records.left_out or [records.label or stem, undated_name(stem, int(records.period[0]))]
        remarks = tuple(dict.fromkeys(records.remarks))
        return Reading({}, "prices or returns", timing.words, remarks, left_out=tuple(left_out))
    if not fields:
        raise InputError(f"{records.source} has too few prices to give a return. Give at least two dates.")
    unused = [name for name in records.values if name not in used]
    if options.kind == "market" and unused and records.known_at is None:
        _refuse_adjusted(records, unused)
        records = bars.in_their_periods(records, header, options)
    others = _plain(records, unused, other_timing)
    words = timing.words
    if others and records.known_at is None and other_timing is not timing:
        words += f" But {', '.join(others)} may not be market data. {other_timing.words}"
    names = options.named(stem, fields | {name: one for name, one in others.items() if name not in fields})
    remarks = tuple(dict.fromkeys(records.remarks))
    return Reading(names, "prices or returns", words, remarks, records.label or stem, tuple(records.left_out))


def _timing(records: Records, options: Options, otherwise: Timing) -> Timing:
    """A publication date always beats a rule; --lag only fills in for those that are missing."""
    if records.known_at is None:
        return otherwise
    words, notes = "Each value is known from its publication date in the file.", []
    known_at, absent = records.known_at, records.known_at == NEVER
    lacking = absent & np.any([~np.isnan(values) for values in records.values.values()], axis=0)
    if lacking.any() and options.lag_days is None:
        raise InputError(
            f"{records.source} has no publication date for {periods.day_text(records.period[lacking][0])} "
            f"({lacking.sum():,} such rows). Fill them in, or pass --lag to assume one."
        )
    if lacking.any():
        notes = [
            f"Where a publication date is missing, it is assumed {options.lag_days} days after the period."
        ]
    assumed = periods.end_of(records.period, records.freq) + (options.lag_days or 0)
    return Timing(" ".join([words, *notes]), Info(notes=tuple(notes)), np.where(absent, assumed, known_at))


def _plain(records: Records, names: list[str], timing: Timing, *, are_ends: bool = False) -> dict[str, Facts]:
    """Return the facts of each of these columns."""
    if len(names) > MAX_SERIES:
        raise InputError(
            f"{records.source} has {len(names):,} columns, and at most {MAX_SERIES} become "
            "separate series. If they are entities, pass --wide, or --kind returns, adjusted or raw. Else "
            "choose some with --column."
        )
    period = records.period
    if records.freq in ("Q", "Y") and timing.info.timing != "close":
        period = releases.fiscal_ends(period, records.entity, are_ends=are_ends)
    fields = {}
    for name in names:
        values = records.values[name]
        # A filing that omits one of its figures does not withdraw it.
        rows: Mask | slice = ~np.isnan(values) if len(names) > 1 else slice(None)
        entity = None if records.entity is None else records.entity[rows]
        field = re.sub(r"[/\\\s]+", "_", name)
        if field in fields:
            raise InputError(
                f"{records.source} has two columns that would both be named {field!r}. Rename one."
            )
        if records.known_at is None:
            fields[field] = timing.facts(name, records.freq, period[rows], values[rows], entity)
        else:
            known_at = np.asarray(timing.known_at)[rows]
            fields[field] = releases.published(
                name, records.freq, period[rows], known_at, values[rows], timing.info, entity
            )
    if percent := records.percent.intersection(names):
        records.remarks.append(
            f"Cells ending in % are stored as decimals: {', '.join(sorted(percent)[:20])}."
        )
    return fields
