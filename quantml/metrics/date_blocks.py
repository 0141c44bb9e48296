"""Walk rows that are in date order a block of whole dates at a time, so that no step copies them all."""

from itertools import pairwise
from typing import TypeVar

import numpy as np
import pandas as pd

from quantml.clock.periods import Days

BLOCK_ROWS = 250_000

Table = TypeVar("Table", pd.Series, pd.DataFrame)


def date_bounds(index: pd.Index) -> Days:
    """Return the first row of each date, followed by the number of rows."""
    if not isinstance(index, pd.MultiIndex) or index.empty:
        return np.arange(len(index) + 1)
    codes = index.codes[0]
    return np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(index)]])


def date_blocks(index: pd.Index) -> list[slice]:
    """Split the rows into blocks of whole dates. Without rows there is one empty block."""
    bounds = date_bounds(index)
    stops = np.unique(bounds[bounds.searchsorted([*range(BLOCK_ROWS, len(index), BLOCK_ROWS), len(index)])])
    return [slice(start, stop) for start, stop in pairwise([0, *stops])]


def mean_by_date(table: Table) -> Table:
    """Return a panel's mean on each date, and a single series as it is."""
    if table.index.nlevels == 1:
        return table
    return pd.concat(table.iloc[rows].groupby(level=0).mean() for rows in date_blocks(table.index))


def describe(table: pd.DataFrame) -> pd.DataFrame:
    """Return by column the share `missing`, the `mean`, `std`, `minimum` and `maximum`."""
    blocks = [table.iloc[rows] for rows in date_blocks(table.index)]

    def over_blocks(statistic: str) -> pd.DataFrame:
        return pd.DataFrame([block.agg(statistic) for block in blocks], columns=table.columns)

    counts = over_blocks("count").sum()
    mean = over_blocks("sum").sum() / counts
    squares = sum(((block - mean) ** 2).sum() for block in blocks)
    columns = {
        "missing": 1 - counts / len(table),
        "mean": mean,
        "std": (squares / (counts - 1).where(counts > 1)) ** 0.5,
        "minimum": over_blocks("min").min(),
        "maximum": over_blocks("max").max(),
    }
    return pd.DataFrame(columns)
