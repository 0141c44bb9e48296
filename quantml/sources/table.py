"""A header and the cells under it, whichever kind of file they came from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice, zip_longest
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError, suggest
from quantml.sources import cells
from quantml.sources.options import NotDataError, Options
from quantml.sources.stamps import stamp_days

Grid = list[list[Any]]
Column: TypeAlias = pa.Array | pa.ChunkedArray
HEAD_ROWS = 60  # the header lies within these
_DECIMAL_POINT = re.compile(r"-?\d*\.(\d\d?|\d{4,})")


@lru_cache(1 << 12, typed=True)
def key(name: Any) -> str:
    """A column's name without case or punctuation: "Adj. Close" and adj_close are both adjclose."""
    return re.sub(r"[\W_]+", "", cells.cell_text(name).lower())


def find_header(rows: Grid) -> int | None:
    """The position of the row that names the columns, below any titles; None if there is no such row."""
    texts = [(n, [cells.cell_text(cell) for cell in row]) for n, row in enumerate(rows[:HEAD_ROWS])]
    filled = [(n, row) for n, row in texts if any(row) and not is_note(row)]
    is_data = [any(map(cells.is_number, row[:30])) or any(map(cells.is_date, row[:30])) for _, row in filled]
    for at, (n, row) in enumerate(filled):
        below = [texts for _, texts in filled[at + 1 : at + 4]]
        if is_data[at] or not below:
            continue
        is_over_data = all(is_data[at + 1 : at + 4]) and _extent(row) >= min(map(_extent, below))
        if is_over_data or (_extent(row) == _extent(below[0]) and _is_dated_row(below[0])):
            is_units = at and not is_data[at - 1] and _is_units(row, filled[at - 1][1])
            return filled[at - 1][0] if is_units else n
    widest = max(filled, key=lambda item: _extent(item[1]), default=None)
    return None if widest is None or cells.is_date(widest[1][0]) else widest[0]


def _is_dated_row(row: list[str]) -> bool:
    """Whether a row is data by itself, as the first row of a short table must be."""
    return any(map(cells.is_date, row[:2])) and sum(map(cells.is_figure, row[:30])) > 1


def _is_units(row: list[str], above: list[str]) -> bool:
    """Whether a row only adds to the full row of names above it."""
    names = [cell for cell in above if cell]
    is_full = len(set(names)) == len(names) >= _extent(row)
    return is_full and _extent(row) > len({cell for cell in row if cell})


def _extent(row: list[str]) -> int:
    return max(position for position, cell in enumerate(row, 1) if cell)


def is_note(row: Sequence[Any]) -> bool:
    """Whether a row is a title, a comment or a footnote, and no part of the table."""
    first = cells.cell_text(row[0]) if row else ""
    if cells.is_date(first) or cells.is_number(first):
        return False
    return (
        first.startswith("# ") or first.endswith(":") or not any(map(cells.cell_text, islice(row, 1, None)))
    )


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name, read on demand as numbers, dates or ids. Errors name the file, the row and the cell.

    `rows` holds each row's number in the file. `separator` is a text file's. `remarks` say what was
    left out. A table pooled from several files has each row's position among them in `origins`.
    """

    source: str
    columns: dict[str, Column]
    rows: Days
    options: Options = field(default_factory=Options)
    separator: str = ","
    remarks: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    origins: Days | None = None

    @classmethod
    def from_rows(
        cls, source: str, rows: Grid, options: Options, *, first_row: int = 1, separator: str = ","
    ) -> "Table":
        """The table whose header is `rows[0]`, which is row `first_row` of its file."""
        numbers = np.arange(first_row + 1, first_row + len(rows), dtype=np.int32)
        return cls.from_columns(source, rows[0], to_columns(rows), options, numbers, separator)

    @classmethod
    def from_columns(
        cls,
        source: str,
        header: Sequence[Any],
        columns: list[Column],
        options: Options,
        rows: Days,
        separator: str,
    ) -> "Table":
        """The table of these columns, less empty rows, notes and unnamed empty columns."""
        named: dict[str, Column] = {}
        for position, (cell, column) in enumerate(zip_longest(header, columns)):
            name = cells.cell_text(cell)
            if column.null_count == len(column) and (not name or name in named):
                continue
            if not name and named:
                row = rows[pc.index(column.is_valid(), True).as_py()]
                raise InputError(
                    f"{source}, row {row} has a cell in column {position + 1}, which has no name. Name the "
                    "column, or put quotes round cells that hold the separator."
                )
            if name in named:
                raise InputError(f"{source} has two columns named {name!r}. Rename or remove one.")
            named[name] = column
        table = cls(source, named, rows, options, separator)
        table = table.take(table._data_rows()) if named else table
        if not named or not len(table):
            raise NotDataError(f"{source} has a header and no rows. Download or save it again.")
        return table

    def _data_rows(self) -> np.ndarray:
        first, *others = self.columns.values()
        keep = np.zeros(len(self), dtype=bool)
        if any(not column.null_count for column in others):
            return ~keep
        for column in others:
            keep |= np.asarray(column.is_valid())
            if keep.all():
                return keep
        lone = np.flatnonzero(~keep)
        codes, texts = cells.distinct(whole(first.take(lone)))
        keep[lone] = np.array([not is_note([text]) for text in texts], dtype=bool)[codes]
        return keep

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        """The columns' names, in order. The first may be empty, as in a saved index."""
        return list(self.columns)

    def find(self, *spellings: str) -> str | None:
        """The column with the first of these names that is present, whatever its case and punctuation."""
        return next((self._by_key[key(name)] for name in spellings if key(name) in self._by_key), None)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {key(name): name for name in reversed(self.columns)}

    def require(self, name: str) -> str:
        """The column of this name, which must exist."""
        found = name if name in self.columns else self.find(name)
        if found is None:
            raise InputError(
                f"{self.source} has no column {name!r}.{suggest(name, self.columns)} "
                f"It has: {', '.join(self.names[:30])}."
            )
        return found

    def take(self, keep: np.ndarray) -> "Table":
        """The rows for which `keep` is true."""
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        origins = None if self.origins is None else self.origins[keep]
        return replace(self, columns=columns, rows=self.rows[keep], origins=origins)

    def groups(self, names: Sequence[str]) -> Days:
        """Number the distinct combinations of these columns, in the order in which they first come."""
        groups = np.zeros(len(self), np.int64)
        for name in names:
            codes = whole(self.columns[name]).dictionary_encode(null_encoding="encode").indices.to_numpy()
            groups = pd.factorize((groups << 32) + codes)[0]
        return groups

    def where(self, name: str) -> cells.Where:
        """A function from a row's position (-1 for the whole column) to its place in the file."""

        def place(row: int) -> str:
            if row < 0:
                return f"{self.source}, column {name!r}"
            file = self.source if self.origins is None else self.files[self.origins[row]]
            return f"{file}, row {self.rows[row]}, column {name!r}"

        return place

    def sample(self, name: str) -> list[str]:
        """The first few cells of a column that are not missing, as text."""
        if name not in self._samples:
            self._samples[name] = _sample(self.columns[name])
        return self._samples[name]

    @cached_property
    def _samples(self) -> dict[str, list[str]]:
        return {}

    def numbers(self, name: str, missing: Sequence[str] = ()) -> Floats:
        """A column as floats, NaN where empty or one of `missing`. A cell such as 5% is 0.05."""
        column = whole(self.columns[name])
        return cells.numbers(column, self.where(name), self._mark if cells.is_text(column) else None, missing)

    def is_numeric(self, name: str) -> bool:
        """Whether a column is typed as floats and starts with one, so that its cells need no inspection."""
        column = self.columns[name]
        return bool(column.type == pa.float64() and len(column) and pd.notna(column[0].as_py()))

    def matrix(self, names: Sequence[str]) -> Floats:
        """Several columns as floats, row by column."""
        return np.stack([self.numbers(name) for name in names]).T

    def dates(self, name: str, *, allow_missing: bool = False, intraday: bool = False) -> Days:
        """A column as days; NEVER where missing. Several times on one day are refused unless `intraday`."""
        column = whole(self.columns[name])
        where, timezone = self.where(name), self.options.timezone
        if pa.types.is_temporal(column.type) and (allow_missing or not column.null_count):
            coded = column.dictionary_encode(null_encoding="encode")
            stamps = pd.DatetimeIndex(coded.dictionary.to_pandas(date_as_object=False))
            return stamp_days(stamps, where(-1), timezone, intraday=intraday)[coded.indices.to_numpy()]
        if (days := cells.iso_dates(column)) is not None:
            return days
        return cells.dates(
            column, where, self._dayfirst, allow_missing=allow_missing, intraday=intraday, timezone=timezone
        )

    def freq(self, name: str, days: Days) -> str:
        """The frequency of a column of dates: the user's, else the one that its spelling or spacing shows."""
        spelled = self.options.freq or next(map(cells.spelled_freq, self.sample(name)), None)
        days = pd.unique(days[days != NEVER])
        if spelled:
            return periods.parse_freq(spelled, days)
        if len(days) < 2:
            raise InputError(
                f"{self.source} has fewer than two dates, so its frequency is unknown. Pass --freq."
            )
        return "SA" if periods.start_half_years(days) else periods.infer_freq(days)

    def ids(self, name: str, *, allow_missing: bool = False) -> pd.Categorical:
        """A column as ids. Text such as NA or 001004 is kept as it is."""
        ids = cells.ids(whole(self.columns[name]), self.where(name))
        if not allow_missing and (ids.codes < 0).any():
            raise InputError(
                f"{self.where(name)(int(ids.codes.argmin()))} is empty. Fill it in or remove the row."
            )
        return ids

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark. Where commas part the cells it is a point unless the cells prove otherwise."""
        texts = [column for column in self.columns.values() if cells.is_text(column)]
        if self.options.decimal or not texts:
            return self.options.decimal
        if any(_DECIMAL_POINT.fullmatch(cell) for sample in self._samples.values() for cell in sample[:3]):
            return "."
        count = 10 + 10_000 // len(texts)
        ends = [
            whole(part).cast(pa.string()) for column in texts for part in (column[:count], column[-count:])
        ]
        return cells.decimal_mark(pa.concat_arrays(ends)) or (None if self.separator == ";" else ".")

    @cached_property
    def _dayfirst(self) -> bool | None:
        if self.options.dayfirst is not None:
            return self.options.dayfirst
        unsettled = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d")
        columns = [
            whole(column)
            for name, column in self.columns.items()
            if cells.is_text(column)
            and (name == self.names[0] or len(self.columns) < 100 or "date" in key(name))
            if any(map(unsettled.match, self.sample(name)))
        ]
        return cells.settle_dayfirst([text for column in columns for text in cells.distinct(column)[1]])


def _sample(column: Column) -> list[str]:
    for part in (column[:200], column):
        distinct = (part.drop_null() if part.null_count else part).unique()
        texts = map(cells.cell_text, distinct[:10].to_pylist())
        if present := [text for text in texts if text.lower() not in cells.MISSING]:
            return present
    return []


def whole(column: Column) -> pa.Array:
    """Return a column as one plain array."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def to_columns(rows: Grid) -> list[Column]:
    """Return the cells under the header, `rows[0]`, as columns."""
    columns = [_array(column) for column in zip_longest(*rows[1:], fillvalue="")]
    return columns + [pa.nulls(len(rows) - 1, pa.string())] * (len(rows[0]) - len(columns))


def _array(column: Sequence[Any]) -> pa.Array:
    """A workbook's numbers stay numbers; all else becomes text."""
    filled = [None if cell == "" else cell for cell in column]
    if all(cell is None or type(cell) in (float, int) for cell in filled):
        return pa.array(filled, pa.float64())
    return pa.array([cells.cell_text(cell) or None for cell in filled], pa.string())
