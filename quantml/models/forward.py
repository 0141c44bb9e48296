"""Forward folds: the one rule behind `qm.splitters.Forward` and every numeric `cv` on dated rows."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Dates = NDArray[np.integer[Any]]
Fold = tuple[NDArray[np.integer[Any]], NDArray[np.integer[Any]]]  # training and test positions
Block = tuple[int, int]  # the first and last date of a run of test dates


def blocks_between(dates: Dates, edges: Iterable[int]) -> list[Block]:
    """The runs of these sorted, distinct dates from each edge to the next, less the empty ones."""
    return [(dates[start], dates[stop - 1]) for start, stop in pairwise(edges) if start < stop]


def forward_blocks(dates: Dates, n_splits: int) -> list[Block]:
    """The last `n_splits` equal blocks of the dates, which leave at least as many dates before them."""
    size = max(len(dates) // (n_splits + 1), 1)
    count = min(n_splits, len(dates) - 1)
    return blocks_between(dates, range(len(dates) - count * size, len(dates) + 1, size))


def purged_fold(day: Dates, known_at: Dates, block: Block) -> Fold:
    """Test on a block, and train on the rows whose labels are known before it begins."""
    first, last = block
    return np.flatnonzero(known_at < first), np.flatnonzero((day >= first) & (day <= last))
