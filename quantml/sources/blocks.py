"""Telling apart the tables that lie one below another in a file or a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quantml.clock.periods import Days, Mask
from quantml.sources import cells
from quantml.sources.options import Options
from quantml.sources.table import Column, Table

_LOOKED_AT = 30  # columns: enough to tell a header from data


@dataclass(frozen=True, eq=False)
class Block:
    """A header, the cells under it, and each row's number in the file."""

    header: Sequence[Any]
    columns: list[Column]
    rows: Days

    def table(self, source: str, options: Options, separator: str) -> Table:
        """Return the block as a table."""
        return Table.from_columns(source, self.header, self.columns, options, self.rows, separator)

    def row(self, position: int, width: int | None = None) -> list[str]:
        """Return the cells of one row as text."""
        return [cells.cell_text(column[position].as_py()) for column in self.columns[:width]]


def split(block: Block) -> list[Block]:
    """Cut a block at each further header. A header that only repeats, as in joined files, is dropped."""
    starts = sorted({*_repeated_headers(block), *_headers_after_gaps(block)})
    if not starts:
        return [block]
    parts = [(block.header, [np.arange(starts[0])])]
    for start, stop in pairwise([*starts, len(block.rows)]):
        header, rows = block.row(start), np.arange(start + 1, stop)
        if _names(header) == _names(parts[-1][0]) and _continues(block, parts[-1][1][0], rows):
            parts[-1][1].append(rows)
        else:
            parts.append((header, [rows]))
    found = [(header, np.concatenate(runs)) for header, runs in parts]
    return [
        Block(header, [column.take(rows) for column in block.columns], block.rows[rows])
        for header, rows in found
    ]


def _names(header: Sequence[Any]) -> list[str]:
    return [name for name in map(cells.cell_text, header) if name]


def _repeated_headers(block: Block) -> list[int]:
    names = _names(block.header[:_LOOKED_AT])
    position = next((n for n, name in enumerate(block.header) if name), 0)
    column = block.columns[position]
    if not names or not cells.is_text(column) or pc.index(column, names[0]).as_py() < 0:
        return []
    rows = np.flatnonzero(np.asarray(pc.equal(column, names[0]).fill_null(False)))
    return [row for row in rows.tolist() if _names(block.row(row, _LOOKED_AT)) == names]


def _headers_after_gaps(block: Block) -> list[int]:
    """Rows of words that follow an empty row or a title, and stand over numbers."""
    columns = block.columns[:_LOOKED_AT]
    if sum(not column.null_count for column in columns) > 1:
        return []
    filled = np.sum([np.asarray(column.is_valid()) for column in columns], axis=0)
    rows = 1 + np.flatnonzero((filled[:-2] < 2) & (filled[1:-1] >= np.maximum(filled[2:] - 1, 2)))
    rows = rows[rows > (filled > 1).argmax()]
    for column in columns:
        rows = rows[~_starts_with_digit(column.take(rows))]
    return [int(row) for row in rows if _heads(block.row(row, _LOOKED_AT), block.row(row + 1, _LOOKED_AT))]


def _starts_with_digit(column: Column) -> Mask:
    is_digit = pc.match_substring_regex(column.cast(pa.string()), r"^[-+($ ]*\d[^a-zA-Z]*$")
    return np.asarray(is_digit.fill_null(False), dtype=bool)


def _heads(row: list[str], below: list[str]) -> bool:
    return not any(map(cells.is_figure, row)) and any(
        name.lower() not in cells.MISSING and cells.is_figure(cell)
        for name, cell in zip(row, below, strict=True)
    )


def _continues(block: Block, earlier: Days, later: Days) -> bool:
    """Whether later rows under the same header go on, or start again as yearly or equal-weighted ones do."""
    if not len(earlier) or not len(later):
        return True
    first, second = (block.row(int(rows[0]), _LOOKED_AT) for rows in (earlier, later))
    if cells.spelled_freq(first[0]) != cells.spelled_freq(second[0]):
        return False
    labels = [[row[0], *(cell for cell in row if not cells.is_number(cell))] for row in (first, second)]
    return labels[0] != labels[1]
