"""The table that a walk-forward runs on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quantml.clock.periods import NEVER, Days, Mask, day_text
from quantml.facts.labels import Labels
from quantml.walkforward.vintage_rows import VintageRows

Positions = NDArray[np.integer[Any]]
_CACHED_ROWS = 2048  # few enough to stay in the processor's cache
_SCANNED_ROWS = 65_536


def slices(count: int, size: int = _SCANNED_ROWS) -> Iterator[slice]:
    """Cover `count` rows in blocks, so that temporary arrays stay small."""
    return (slice(start, start + size) for start in range(0, count, size))


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Runs of consecutive rows that every fit and fold either uses whole or not at all.

    The rows of a cohort share their decision date and the date on which their label is known. A row whose
    label is ever revised is a cohort of its own. A panel has about one cohort per date, so windows and folds
    are planned on cohorts without an array as long as the rows.

    Cohort c holds the rows `edges[c]:edges[c + 1]`, dated `day[c]`. `labels` are those of its first row.
    """

    edges: Positions
    day: Days
    labels: Labels

    @property
    def labelled(self) -> Mask:
        """Whether each cohort's first labels ever become known."""
        return np.isfinite(self.labels.value) & (self.labels.known_at < NEVER)


@dataclass(frozen=True, eq=False)
class Rows:
    """Features and labels of a series or a panel, sorted by (date, entity).

    `day[i]` is row i's decision date, `X[i]` its features as first seen, and `index[i]` its pandas label,
    which is unique: a date, or (date, entity). With `vintages`, these rows are only forecast: given
    the days of the fits and their window, it makes the rows that each trains on. `members` marks the
    columns that come from blocks, if any do.
    """

    day: Days
    X: NDArray[np.floating[Any]]
    columns: Sequence[str]
    index: pd.Index
    labels: Labels
    vintages: Callable[[Days, int | None], VintageRows] | None = None
    members: Mask | None = None

    @cached_property
    def names(self) -> pd.Index:
        """The columns, as a frame holds them."""
        return pd.Index(self.columns)

    @cached_property
    def cohorts(self) -> Cohorts:
        """The rows, grouped into cohorts."""
        labels = self.labels
        cuts = [np.array([0, len(self.day)]), labels.revised_row, labels.revised_row + 1]
        for block in slices(len(self.day)):
            rows = slice(block.start, block.stop + 1)
            keys = self.day[rows], labels.known_at[rows], np.isfinite(labels.value[rows])
            cuts.append(block.start + 1 + np.flatnonzero(changes(*keys)))
        edges = np.sort(np.concatenate(cuts), kind="stable")
        edges = edges[np.append(True, changes(edges))]
        first = edges[:-1]
        revisions = np.searchsorted(first, labels.revised_row), labels.revised_at, labels.revised_value
        return Cohorts(
            edges, self.day[first], Labels(labels.known_at[first], labels.value[first], *revisions)
        )

    @cached_property
    def dates(self) -> Days:
        """The distinct decision dates."""
        day = self.cohorts.day
        return day[np.append(True, changes(day))]

    def values(self, which: slice | Positions) -> NDArray[np.floating[Any]]:
        """A copy of some rows, so that an estimator that works in place cannot spoil a later fit.

        It is always stored by column, since the layout decides the order of sums and so their last digits.
        """
        count = len(self.day[which])
        values = np.empty((count, self.X.shape[1]), self.X.dtype, order="F")
        for part in slices(count, _CACHED_ROWS):
            values[part] = self.X[which][part] if isinstance(which, slice) else self.X[which[part]]
        return values

    def frame(self, which: slice | Positions) -> pd.DataFrame:
        """A copy of some rows as a DataFrame, with their index and column names."""
        return pd.DataFrame(
            self.values(which), index=self.index[which], columns=self.names.view(), copy=False
        )

    def describe(self, row: int | np.integer[Any]) -> str:
        """A row's date, with its entity in a panel."""
        entity = f" for {self.index[row][1]}" if self.index.nlevels > 1 else ""
        return day_text(self.day[row]) + entity


def changes(*keys: NDArray[np.generic]) -> Mask:
    """For each entry after the first, whether any of the keys differs from the entry before."""
    return np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
