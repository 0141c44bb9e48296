"""A table's shape, apart from its meaning.

Every shape is brought to one form: a column of dates, perhaps one of ids and one of publication dates, and a
column for each value.

1. Find the headings. They may be periods, months, a field over a ticker, or words stacked in several rows.
2. Take one table, if others lie below it.
3. Bring periods that run across the columns, or a grid of years by months, down into rows.
4. Make one column of dates from years and months, or from years with decimals.
5. Drop rows of units and footnotes.
6. Give each variable of a long table a column of its own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantml.errors import InputError
from quantml.sources import cells
from quantml.sources.layouts.records import date_column, entity_column, known_column
from quantml.sources.options import Options
from quantml.sources.table import Column, Grid, Table, is_note, key, whole
from quantml.sources.upload import Upload

_VARIABLES = (
    "indicator_code", "series_code", "indicator", "indicator_name", "series_name", "variable", "field",
    "metric", "measure", "item", "line_item", "concept", "attribute",
)  # fmt: skip
_SUMMARIES = ("total", "sum", "average", "mean")
_CLOSES = {"close", "adjclose"}
_DRESSED_PERIOD = re.compile(r"(?:FY|CY|YR|[XY_])\s?(\d{4})|(.+?)\s*\[.*\]", re.IGNORECASE)
_DECIMAL_YEAR = re.compile(r"(1[7-9]|2[01])\d\d([.,]\d+)?")


def tidy_table(upload: Upload, options: Options) -> Table:
    """Return a file's table with its dates in one column and each variable in a column of its own."""
    if upload.is_plain_bars:
        return _without_margins(upload.first_table(options))
    top = [] if upload.format == "json" else upload.top(options.sheet)
    if options.date_column is None and (across := _row_of_periods(top)) is not None:
        table = _periods_down(upload.first_table(options, top[across].__eq__))
    else:
        table = _with_one_date(_months_down(_under_headings(upload, top, options)))
    return _spread(_without_margins(table))


def _under_headings(upload: Upload, top: Grid, options: Options) -> Table:
    at = upload.header_row(options.sheet)
    if at is None or upload.is_typed:
        return upload.first_table(options)
    above = list(takewhile(_is_heading, reversed(top[:at])))[::-1]
    below = list(takewhile(lambda row: any(row) and not any(map(cells.is_figure, row)), top[at + 1 : at + 3]))
    if (paired := _paired_names([*above, top[at], *below])) is not None:
        return upload.first_table(options, [top[at], *below][-1].__eq__, paired)
    names = top[at]
    if above and (len(set(names)) < len(names) or not all(names[1:])):
        names = _stacked_names(above, names)
    return upload.first_table(options, None, names)


def _is_heading(row: list[str]) -> bool:
    return any(row[1:]) and not row[0].endswith(":") and not row[0].startswith("#")


def _spanned(row: Sequence[str]) -> list[str]:
    """A merged cell has its text in the first of its columns."""
    spanned: Iterator[str] = accumulate(row[1:], lambda last, cell: cell or last)
    return [row[0], *spanned]


def _paired_names(rows: Grid) -> list[str] | None:
    """Name the columns of pandas' two header rows, such as yfinance's fields over tickers."""
    has_index_row = len(rows) > 2 and not any(rows[-1][1:])
    rows = rows[-3:-1] if has_index_row else rows[-2:]
    if len(rows) < 2 or len(rows[0]) != len(rows[1]) or not all(row[1:2] != [""] for row in rows):
        return None
    upper, lower = _spanned(rows[0])[1:], rows[1][1:]
    is_labelled = any(key(row[0]) in ("ticker", "symbols") for row in rows)
    has_closes = not _CLOSES.isdisjoint(map(key, upper + lower))
    is_crossed = 1 < len(set(upper)) < len(upper) and len(set(lower)) < len(lower)
    if not (has_index_row or is_labelled or (has_closes and is_crossed)):
        return None
    if key(rows[0][0]) in ("ticker", "symbols"):
        upper, lower = lower, upper
    return ["date", *(f"('{one}', '{two}')" if two else one for one, two in zip(upper, lower, strict=True))]


def _stacked_names(above: Grid, header: list[str]) -> list[str]:
    """Join each column's words from top to bottom, with merged cells spread if that tells columns apart."""
    rows = [["", *row[1 : len(header)], *[""] * (len(header) - len(row))] for row in above]
    for headings in (rows, list(map(_spanned, rows))):
        names = [" ".join(filter(None, words)) for words in zip(*headings, header, strict=True)]
        if len(set(filter(None, names))) == sum(map(bool, names)):
            break
    return names


def _period(heading: str) -> str | None:
    """The period that a heading such as 2020, FY2020 or "2020 [YR2020]" names."""
    if dressed := _DRESSED_PERIOD.fullmatch(heading):
        heading = dressed[1] or dressed[2]
    return heading if cells.is_date(heading) else None


def _row_of_periods(top: Grid) -> int | None:
    """The position of a header whose headings are periods, beside any that name labels."""
    rows = [(n, row) for n, row in enumerate(top) if any(row) and not is_note(row)]
    widest = 0
    for place, (n, row) in enumerate(rows):
        filled = sum(map(bool, row))
        below = rows[place + 1][1] if place + 1 < len(rows) else []
        if filled > widest and len(row) > 2 and _heads_periods(row, below):
            return n
        widest = max(widest, filled + (not row[0]))
    return None


def _heads_periods(row: list[str], below: list[str]) -> bool:
    if cells.is_figure(row[0]) and cells.is_figure(row[-1]):
        return False
    dated = [column for column, cell in enumerate(row) if _period(cell)]
    if len(dated) < 2 or not sum(map(cells.is_figure, row)) <= len(dated) == dated[-1] - dated[0] + 1:
        return False
    is_dated_down = below and cells.is_date(below[0]) and not cells.is_number(below[0])
    if dated[0] and (is_dated_down or key(row[0]) in ("date", "yyyymm")):
        return not cells.is_number(row[dated[0]])  # Tokyo's tickers look like years
    under = [cell for cell in below[dated[0] : dated[-1] + 1][:20] if cell.lower() not in cells.MISSING]
    is_units = len(set(under)) == 1 < len(under)
    return is_units or 2 * sum(map(cells.is_number, under)) >= len(under)


def _periods_down(table: Table) -> Table:
    """Turn a table whose periods run across the columns."""
    dated = {name: period for name in table.names if (period := _period(name))}
    labels = [name for name in table.names if name not in dated and table.sample(name)]
    side = table.sample(labels[0]) if labels else []
    if side and all(cells.is_date(cell) and not cells.is_number(cell) for cell in side):
        raise InputError(
            f"{table.source} has dates both down the side and along the top. If its columns are vintages, "
            "head them as ALFRED does: SALES_20240131."
        )
    if len(side) > 1 and all(map(_part_of_year, side)):
        long = _melted(table, {"month": labels[0]}, dated, "year")
        return _with_one_date(long)
    roles = _label_roles(table, labels)
    for role in roles.values():
        rows = np.flatnonzero(np.asarray(table.columns[role].is_null())).tolist()
        table = table.take(~np.isin(np.arange(len(table)), [row for row in rows if _is_margin(table, row)]))
    return _melted(table, roles, dated, "date")


def _label_roles(table: Table, labels: list[str]) -> dict[str, str]:
    """Which of the labels beside the periods are the `entity`, the `variable` and the `known_at`."""
    entity, variable, known = entity_column(table), table.find(*_VARIABLES), known_column(table)
    others = [name for name in labels if name not in (entity, variable, known)]

    def count(*names: str | None) -> int:
        return int(table.groups([name for name in names if name is not None]).max()) + 1

    if len(labels) == 1 and not table.options.entity_column and key(entity) in ("", "name", "series"):
        entity, variable = None, labels[0]  # a row for each series
    elif entity is None and (variable is None or count(variable, known) < len(table)):
        entity = max(others, key=count, default=None)
    if entity is not None and count(variable) == 1:
        keys = (name for name in others if count(entity, known, name) > count(entity, known))
        variable = max(keys, key=lambda name: count(entity, known, name), default=None)
    roles = {"entity": entity, "variable": variable, "known_at": known}
    return {role: name for role, name in roles.items() if name is not None}


def _melted(table: Table, labels: dict[str, str], headings: dict[str, str], into: str) -> Table:
    """Stack the columns in `headings` as one, `value`, with their headings in `into`. `labels` are kept."""
    values = [whole(table.columns[name]) for name in headings]
    if len({column.type for column in values}) > 1:
        values = [column.cast(pa.string()) for column in values]
    rows = np.tile(np.arange(len(table)), len(values))
    columns: dict[str, Column] = {new: table.columns[old].take(rows) for new, old in labels.items()}
    columns[into] = pa.array(list(headings.values())).take(np.repeat(np.arange(len(values)), len(table)))
    columns["value"] = pa.concat_arrays(values)
    options = replace(table.options, entity_column=None, date_column=None, known_column=None)
    return replace(table, columns=columns, rows=table.rows[rows], options=options)


def _part_of_year(heading: str) -> str | None:
    """The month or quarter that a heading such as Jan, M01 or Q1 names, as 1 or Q1."""
    text = key(heading)
    if text in cells.MONTHS:
        return str(cells.MONTHS[text])
    if quarter := re.fullmatch(r"(?:q|qtr|quarter)0?([1-4])|([1-4])q", text):
        return f"Q{quarter[1] or quarter[2]}"
    month = re.fullmatch(r"(?:m0?|0)?([1-9]|1[012])", text)
    return month[1] if month else None


def _months_down(table: Table) -> Table:
    """Turn a grid with a row for each year and a column for each month or quarter."""
    if not 5 <= len(table.columns) <= 40:
        return table
    parts = {name: part for name in table.names if (part := _part_of_year(name))}
    months = {name: part for name, part in parts.items() if part.isdigit()}
    is_named = all(key(name) in cells.MONTHS for name in months)
    parts = months if len(months) >= (4 if is_named else 12) else dict(parts.items() - months.items())
    year = table.options.date_column or table.find("year") or table.names[0]
    if len(parts) < 4 or {*map(cells.spelled_freq, table.sample(table.require(year)))} - {None} != {"Y"}:
        return table
    roles = {"year": table.require(year), "entity": entity_column(table), "known_at": known_column(table)}
    labels = {role: name for role, name in roles.items() if name is not None}
    left = [name for name in table.names if name not in parts and name not in labels.values()]
    table = _without_margins(table, labels["year"])
    return replace(_melted(table, labels, parts, "month"), remarks=_leaving_out(table, left))


def _with_one_date(table: Table) -> Table:
    """Join the columns year and month (and day) or quarter, and respell years that have decimals."""
    year, month, day, quarter = map(table.find, ("year", "month", "day", "quarter"))
    month = month or (table.find("period") if year and _holds_parts(table, "period") else None)
    date = table.options.date_column or table.find("date", "period" if month is None else "date")
    if year and (month or quarter) and key(date or year) == "year" and _holds_parts(table, month or quarter):
        years, parts = _whole_texts(table, year), _whole_texts(table, str(month or quarter))
        spelled = {part: _part_of_year(part) or part for part in set(parts)}
        if not month:
            spelled = {part: "Q" + text.removeprefix("Q") for part, text in spelled.items()}
        dates = [f"{year}-{spelled[part]}" if year else "" for year, part in zip(years, parts, strict=True)]
        if month and day:
            dates = list(map("-".join, zip(dates, _whole_texts(table, day), strict=True)))
        kept = {name: cells for name, cells in table.columns.items() if name not in (month, day, quarter)}
        return replace(table, columns=kept | {year: pa.array(dates)})
    return _with_years_respelled(table, date or month or quarter or year)


def _with_years_respelled(table: Table, date: str | None) -> Table:
    name = table.names[0] if date is None else table.require(date)
    sample = table.sample(name)
    if not sample or not all(map(_DECIMAL_YEAR.fullmatch, sample)) or all(map(cells.is_date, sample)):
        return table
    others = (cell for other in table.names[1:20] for cell in table.sample(other)[:1])
    if date is None and any(cells.is_date(cell) and not cells.is_number(cell) for cell in others):
        return table  # they are prices
    return replace(table, columns=table.columns | {name: pa.array(_decimal_years(_texts(table, name)))})


def _holds_parts(table: Table, name: str | None) -> bool:
    found = name and table.find(name)
    return bool(found and table.sample(found) and _part_of_year(table.sample(found)[0].removesuffix(".0")))


def _texts(table: Table, name: str) -> list[str]:
    codes, texts = cells.distinct(whole(table.columns[name]))
    return [texts[code] for code in codes.tolist()]


def _whole_texts(table: Table, name: str) -> list[str]:
    return [text.removesuffix(".0") for text in _texts(table, name)]


def _decimal_years(texts: list[str]) -> list[str]:
    """Respell 1990.1. The column shows whether that is October, a quarter, January or a tenth of the year."""
    split = {text: re.split("[.,]", text + ".0")[:2] for text in set(texts) if _DECIMAL_YEAR.fullmatch(text)}
    digits = {decimals for _, decimals in split.values()}
    hundredths = {decimals: round(100 * float(f"0.{decimals}"), 4) for decimals in digits}
    if set(hundredths.values()) <= set(range(1, 13)):
        ends = {decimals: f"{part:02.0f}" for decimals, part in hundredths.items()}
    elif digits <= set("1234"):
        ends = {decimals: f"Q{decimals}" for decimals in digits}
    elif digits <= set(map(str, range(1, 13))):
        ends = {decimals: decimals for decimals in digits}
    else:  # a fraction of the year, perhaps rounded down to two places
        ends = {decimals: f"{int(part * 0.12 + 0.1) + 1:02}-01" for decimals, part in hundredths.items()}
    return [f"{split[text][0]}-{ends[split[text][1]]}" if text in split else text for text in texts]


def _without_margins(table: Table, date: str | None = None) -> Table:
    """Drop the rows of words above and below the data, and a closing row of totals."""
    column = table.columns[date_column(table) if date is None else date]
    keep = np.ones(len(table), dtype=bool)
    for rows in (range(len(table)), reversed(range(len(table)))):
        for row in takewhile(lambda row: not cells.is_date(column[row].as_py()), rows):
            if not _is_margin(table, row):
                break
            keep[row] = False
    return table.take(keep) if keep.any() else table


def _is_margin(table: Table, row: int) -> bool:
    texts = [text for column in table.columns.values() if (text := cells.cell_text(column[row].as_py()))]
    return not any(map(cells.is_figure, texts)) or any(key(text) in _SUMMARIES for text in texts)


def _spread(table: Table) -> Table:
    """Turn the rows (date, id, variable, value) into a column for each variable."""
    variable, value = table.find(*_VARIABLES), table.find("value", "obs_value")
    if variable is None or value is None or variable == table.options.entity_column:
        return table
    keys = [
        name for name in (date_column(table), entity_column(table), known_column(table)) if name is not None
    ]
    fields, entity = table.ids(variable), entity_column(table)
    if (
        entity is not None
        and len(fields.categories) > 1
        and (table.groups([entity]) == table.groups([variable])).all()
    ):
        return table  # the variable is only another name for the id
    if variable in keys or (len(fields.categories) == 1 and len(table.columns) > 3):
        return table
    groups = table.groups(keys)
    if (repeated := pd.Index(groups * len(fields.categories) + fields.codes).duplicated()).any():
        row = int(repeated.argmax())
        raise InputError(
            f"{table.where(variable)(row)} holds {fields[row]!r} twice for one date. Keep one row, or name "
            "the column of ids (--entity-column) or of publication dates (--known-column)."
        )
    first = np.unique(groups, return_index=True)[1]
    rows = np.full((len(fields.categories), len(first)), -1)
    rows[fields.codes, groups] = np.arange(len(table))
    columns = {name: table.columns[name].take(first) for name in keys}
    for field, taken in zip(map(str, fields.categories), rows, strict=True):
        columns[field + "_" * (field in keys)] = pc.take(
            table.columns[value], pa.array(taken, mask=taken < 0)
        )
    left = [name for name in table.names if name and name not in (*keys, variable, value)]
    return replace(table, columns=columns, rows=table.rows[first], remarks=_leaving_out(table, left))


def _leaving_out(table: Table, names: list[str]) -> tuple[str, ...]:
    return table.remarks + (f"Columns left out: {', '.join(names[:20])}.",) * bool(names)
