"""Tables of any origin: long or wide, with or without publication dates."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from quantml.clock import periods
from quantml.clock.periods import NEVER, Mask
from quantml.errors import InputError
from quantml.facts.table import Facts, Info
from quantml.sources import cells
from quantml.sources.layouts import market
from quantml.sources.layouts.records import TICKERS, Records, as_panel, fiscal_ends, known_column, to_records
from quantml.sources.layouts.timing import AT_CLOSE, Timing, undated
from quantml.sources.options import Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

MAX_SERIES = 500
_MANY_TICKERS = 10
_KIND_COLUMNS = {"returns": market.RETURNS, "adjusted": market.ADJUSTED + market.PRICES, "raw": market.PRICES}
_HINT = "If this is market data, known at its close, pass --kind returns, adjusted, raw or market."


def read(upload: Upload, options: Options) -> Reading | None:
    """Any table that has a column of dates."""
    if not upload.header(options):
        return None
    if (
        options.units
        and not options.kind
        and not {*map(key, upload.header(options))} & {*map(key, market.RETURNS)}
    ):
        options = replace(options, kind="returns")
    table = _table(upload, options)
    header, is_market = table.names, _is_market(table)
    records = to_records(table, market.UNUSED if is_market else ())
    del table  # and hand its memory back, for NumPy to use
    pa.default_memory_pool().release_unused()
    if options.sheet is None and upload.format == "workbook" and len(upload.sheets) > 1:
        records.remarks.append(f"One sheet was read, of {', '.join(upload.sheets)}. Choose with --sheet.")
    if is_market:
        return _market(_with_kind_column(records, options), header, upload.stem, options)
    if options.wide and records.entity is None:
        records = as_panel(records, "value")
    _refuse_unexplained_tickers(records, options)
    timing = _timing(records, options, AT_CLOSE if options.kind == "market" else undated(options))
    fields = _plain(records, list(records.values), timing)
    if (
        options.as_prefix
        and options.name
        and list(map(key, fields)) == ["value"]
        and records.known_at is records.entity is None
    ):
        fields = dict.fromkeys(
            [upload.stem], *fields.values()
        )  # each of several such files is a series of its own
    hint = [_HINT] if timing.info.timing == "download" else []
    layout = "a table " + ("without" if records.known_at is None else "with") + " publication dates"
    label = upload.stem if records.known_at is None else None
    return Reading(options.named(upload.stem, fields), layout, timing.words, (*records.remarks, *hint), label)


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


def _table(upload: Upload, options: Options) -> Table:
    """The file's table. yfinance heads a column with a field and a ticker, and puts Date in a third row."""
    header = upload.header(options)
    if (
        len(header) > 2
        and all(map(cells.is_date, filter(None, header[1:])))
        and not cells.is_number(header[1])
    ):
        return _turned(upload.table(options))
    rows = [row for row in upload.top(options.sheet) if any(row)]
    for one, two, below in zip(rows, rows[1:], rows[2:], strict=False):
        if cells.is_date(two[0]):
            break
        fields = {key(cell) for cell in one + two}
        paired = len(one) == len(two) > 1 and all(one[1:2] + two[1:2]) and not any(below[1:2])
        if paired and fields & {"close", "adjclose"} and key(below[0]) in ("date", "datetime"):
            names, last = ["date"], ""
            for upper, lower in zip(one[1:], two[1:], strict=True):
                last = upper or last  # a workbook merges repeated cells
                names.append(f"('{last}', '{lower}')" if lower else upper)
            return upload.table(options, below.__eq__, names)
    return upload.table(options)


def _turned(table: Table) -> Table:
    """A table whose dates run along the top, with them down the side."""
    if any(cells.is_date(cell) and not cells.is_number(cell) for cell in table.sample(table.names[0])):
        raise InputError(
            f"{table.source} has dates both down the side and along the top. If its columns are vintages, "
            "head them as ALFRED does: SALES_20240131."
        )
    first, *others = ([name, *column.to_pylist()] for name, column in table.columns.items())
    return Table.from_rows(
        table.source, [["date", *first[1:]], *others], table.options, separator=table.separator
    )


def _is_market(table: Table) -> bool:
    if table.options.kind is not None:
        return table.options.kind in _KIND_COLUMNS
    words = {key(word) for name in table.names for word in re.findall(r"'(.*?)'", name) or [name]}

    def has(*names: str) -> bool:
        return not words.isdisjoint(map(key, names))

    # A bare "price" may be a house price index, published months later.
    traded = has(*market.PRICES) and has("open", "volume", *TICKERS)
    return known_column(table) is None and (
        traded or has(*market.RETURNS, *market.ADJUSTED[:3], *market.CLOSES)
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
        return as_panel(records, spellings[0])
    raise InputError(
        f"{records.source} has several columns that --kind {options.kind} could mean: "
        f"{', '.join(records.values)}. Choose one with --column."
    )


def _market(records: Records, header: list[str], stem: str, options: Options) -> Reading:
    timing, other_timing = _timing(records, options, AT_CLOSE), _timing(records, options, undated(options))
    fields, used = market.market_facts(records, header, timing, options)
    if not fields:
        raise InputError(f"{records.source} has too few prices to give a return. Give at least two dates.")
    others = _plain(records, [name for name in records.values if name not in used], other_timing)
    words = timing.words
    if others and records.known_at is None:
        words += f" But {', '.join(others)} may not be market data. {other_timing.words}"
    names = options.named(stem, fields | {name: one for name, one in others.items() if name not in fields})
    return Reading(
        names, "prices or returns", words, tuple(dict.fromkeys(records.remarks)), records.label or stem
    )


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


def _plain(records: Records, names: list[str], timing: Timing) -> dict[str, Facts]:
    if len(names) > MAX_SERIES:
        raise InputError(
            f"{records.source} has {len(names):,} columns, and at most {MAX_SERIES} become "
            "separate series. If they are entities, pass --wide, or --kind returns, adjusted or raw. Else "
            "choose some with --column."
        )
    fiscal = records.freq in ("Q", "Y") and timing.info.timing == "published"
    period = fiscal_ends(records.period) if fiscal else records.period
    fields = {}
    for name in names:
        values, rule = records.values[name], timing
        rows: Mask | slice = slice(None)
        if (
            records.known_at is not None and len(names) > 1
        ):  # a filing that omits a figure does not withdraw it
            rows = ~np.isnan(values)
            rule = replace(timing, known_at=np.asarray(timing.known_at)[rows])
        entity = None if records.entity is None else records.entity[rows]
        field = re.sub(r"[/\\\s]+", "_", name)
        if field in fields:
            raise InputError(
                f"{records.source} has two columns that would both be named {field!r}. Rename one."
            )
        fields[field] = rule.facts(name, records.freq, period[rows], values[rows], entity)
    if percent := records.percent.intersection(names):
        records.remarks.append(
            f"Cells ending in % are stored as decimals: {', '.join(sorted(percent)[:20])}."
        )
    return fields
