"""Walk rows that are in date order a block of whole dates at a time, so that no step copies them all."""

import numpy as np
import pandas as pd

from quantml.clock.periods import Days
from quantml.inputs.values import AnyTable
from quantml.metrics.rows import date_edges, whole_dates

BLOCK_ROWS = 250_000  # more than `rows.BLOCK`, as pandas has a higher cost for each block


def date_bounds(index: pd.Index) -> Days:
    """Return the first row of each date, followed by the number of rows."""
    if not isinstance(index, pd.MultiIndex) or index.empty:
        return np.arange(len(index) + 1)
    return date_edges(index.codes[0])


def date_blocks(index: pd.Index) -> list[slice]:
    """Split the rows into blocks of whole dates. Without rows there is one empty block."""
    bounds = date_bounds(index)
    return [slice(bounds[dates.start], bounds[dates.stop]) for dates in whole_dates(bounds, BLOCK_ROWS)]


def mean_by_date(table: AnyTable) -> AnyTable:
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
