"""Reading several files as one that holds all their rows.

What a row means can depend on others: a firm leaves an index when the next list lacks it, and a table holds
full vintages if its releases repeat each other. So files with the same columns are put together first.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from quantml.sources.cells import MONTHS
from quantml.sources.options import Reading
from quantml.sources.table import Table, whole

_PART_WORDS = {*MONTHS, "old", "new", "early", "late", "recent", "history", "update", "part"}


@dataclass(frozen=True, eq=False)
class Piece:
    """A file's table, and the function that reads it given the file's stem.

    A table with no ids may be a part of one series, or a series of its own. `date` then names its column of
    dates, which must not clash with those of the other parts.
    """

    table: Table
    stem: str
    read: Callable[[Table, str], Reading]
    date: str | None = None

    def reading(self) -> Reading:
        """Read the piece alone."""
        return self.read(self.table, self.stem)


def pooled(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces with those that belong together made one."""
    groups: dict[Hashable, list[Piece]] = defaultdict(list)
    for piece in pieces:
        table = piece.table
        name = (table.options.name and piece.date and _family(piece.stem)) or table.options.name or piece.stem
        groups[piece.read, name, frozenset(table.names), table.separator].append(piece)
    return [piece for group in groups.values() for piece in _pooled(group)]


def _family(stem: str) -> tuple[str, ...]:
    """What is left of a file's name without its numbering: sales_2022 and sales_2023 are of one family."""
    words = re.findall(r"[^\W\d_]+", stem)
    return (
        "",
        *(word for word in words if word.lower() not in _PART_WORDS and not re.fullmatch("[a-z]", word)),
    )


def _pooled(group: list[Piece]) -> list[Piece]:
    first, tables = group[0], [piece.table for piece in group]
    if len(group) == 1:
        return group
    columns = {name: _concatenated([whole(t.columns[name]) for t in tables]) for name in first.table.names}
    files = tuple(table.source for table in tables)
    origins = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    table = replace(
        first.table,
        source=f"{files[0]} with {len(files) - 1} more",
        columns=columns,
        rows=np.concatenate([table.rows for table in tables]),
        remarks=tuple(dict.fromkeys(remark for table in tables for remark in table.remarks)),
        files=files,
        origins=origins,
    )
    is_in_first_file = origins == pd.Series(origins).groupby(table.groups(table.names)).transform("min")
    table = table.take(is_in_first_file.to_numpy())
    if first.date is not None and not _runs_on(table, first.date):
        return group
    return [replace(first, table=table)]


def _runs_on(table: Table, date: str) -> bool:
    """Whether no date has rows in two files, and the files are not all the same."""
    origins = pd.Series(table.origins)
    return origins.nunique() > 1 and origins.groupby(table.groups([date])).nunique().max() == 1


def _concatenated(columns: list[pa.Array]) -> pa.Array:
    if len({column.type for column in columns}) > 1:
        columns = [column.cast(pa.string()) for column in columns]
    return pa.concat_arrays(columns)
