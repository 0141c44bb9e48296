"""The base of `qm.splitters`, and the forward splitter that every numeric `cv` on dated rows becomes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError, LookAheadError, require_count

Fold = tuple[NDArray[np.intp], NDArray[np.intp]]  # training and test positions
Block = tuple[int, int]  # the first and last date of a run of test dates
MAX_FOLDS = 10_000


def blocks_between(dates: Days, edges: Iterable[int]) -> list[Block]:
    """The runs of these sorted, distinct dates from each edge to the next, less the empty ones."""
    return [(dates[start], dates[stop - 1]) for start, stop in pairwise(edges) if start < stop]


@dataclass(frozen=True, eq=False)
class DateSplitter(ABC):
    """What the splitters share. Each only says which dates are tested together."""

    known_at: pd.Series | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def tests(self, dates: Days) -> list[list[Block]]:
        """For each fold, its blocks of test dates among these sorted, distinct dates."""

    def fold(self, day: Days, known_at: Days, blocks: list[Block]) -> Fold:
        """Train on the labels known before the test begins."""
        ((first, last),) = blocks
        return np.flatnonzero(known_at < first), np.flatnonzero((day >= first) & (day <= last))

    def folds(self, day: Days, known_at: Days) -> list[Fold]:
        """Training and test positions of each fold. A fold that purging leaves empty is dropped."""
        folds = (self.fold(day, known_at, blocks) for blocks in self.tests(np.unique(day)))
        return [(train, test) for train, test in folds if len(train)]

    def split(self, X: ArrayLike, y: ArrayLike | None = None, groups: object = None) -> Iterator[Fold]:
        """Yield the positions in X of each fold's training rows and test rows."""
        folds = self.folds(*self._timing(X, y))
        if not folds:
            raise InputError(f"{self!r} has no training rows left after purging. Give it more dates.")
        return iter(folds)

    def get_n_splits(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, groups: object = None
    ) -> int:
        """The number of folds that `split` yields."""
        if self.known_at is None and X is None:
            return len(self.tests(np.arange(MAX_FOLDS + 1)))
        return len(self.folds(*self._timing(self.known_at if X is None else X, y)))

    def _timing(self, X: pd.DataFrame | ArrayLike, y: pd.Series | ArrayLike | None) -> tuple[Days, Days]:
        """Each row's date and the date on which its label is known."""
        known_at = self.known_at
        if not isinstance(known_at, pd.Series) or not known_at.index.is_unique:
            raise InputError(
                f"Outside a walk-forward, {self!r} needs known_at=: a Series with one date per row of X, "
                "on which that row's label is known."
            )
        index = next((part.index for part in (X, y) if isinstance(part, pd.Series | pd.DataFrame)), None)
        if index is not None:
            found = known_at.index.get_indexer(index)
            if (found < 0).any():
                raise InputError(f"known_at has no row {index[found.argmin()]}. Give it the index of X.")
            known_at = known_at.iloc[found]
        elif np.shape(X)[0] != len(known_at):
            raise InputError(
                f"X is an array of {np.shape(X)[0]} rows, but known_at has {len(known_at)}. "
                "Pass X as a DataFrame."
            )
        day, known = _clock(known_at.index.get_level_values(0), "The index"), _clock(known_at, "known_at")
        if (known < day).any():
            raise LookAheadError(
                f"The label of {known_at.index[(known < day).argmax()]} is known before its row's date. "
                "Correct known_at."
            )
        return day, known


def _clock(times: pd.Index | pd.Series, what: str) -> Days:
    """Dates as days; whole numbers already count time."""
    if pd.api.types.is_integer_dtype(times):
        return times.to_numpy()
    return periods.to_days(times, what, allow_missing=what == "known_at")


@dataclass(frozen=True, eq=False)
class Forward(DateSplitter):
    """Expanding folds: each of the last `n_splits` equal blocks of dates is tested on the labels before it.

    This is what an unset or numeric `cv` becomes inside a walk-forward.

    Parameters
    ----------
    n_splits : int
        The number of test blocks. At least as many dates as one block holds come before the first.
    known_at : Series, optional
        On the index of X, the date on which each row's label is known. Leave it out inside a walk-forward,
        which knows it. It is required elsewhere.

    Examples
    --------
    >>> known_at = pd.Series([2, 3, 4, 5, 6, 7])  # each label takes two steps
    >>> [(train.tolist(), test.tolist()) for train, test in Forward(2, known_at=known_at).split(known_at)]
    [([0, 1], [4, 5])]
    """

    n_splits: int = 5

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits)

    def tests(self, dates: Days) -> list[list[Block]]:
        size = max(len(dates) // (self.n_splits + 1), 1)
        first = len(dates) - min(self.n_splits, len(dates) - 1) * size
        return [[block] for block in blocks_between(dates, range(first, len(dates) + 1, size))]
