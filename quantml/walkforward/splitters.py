"""Cross-validation that splits on dates and purges overlapping labels, with scikit-learn's interface.

A row's label covers the closed interval from the row's date to its `known_at`. A training row is purged if
that interval touches the span of a block of test rows. All rows of one date fall on the same side.

Inside a walk-forward, pass a splitter as an estimator's `cv` and leave `known_at` out. Elsewhere give
`known_at`, a Series on the index of X (dates, or (date, entity)) with the date on which each label is known.

>>> import pandas as pd
>>> dates = pd.date_range("2020-01-31", periods=6, freq="ME")
>>> known_at = pd.Series(dates + pd.offsets.MonthEnd(), index=dates)
>>> for train, test in Forward(2, known_at=known_at).split(pd.DataFrame(index=dates)):
...     print(train, test)
[0] [2 3]
[0 1 2] [4 5]
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from math import comb
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError, LookAheadError, require_count
from quantml.models.forward import Block, Fold, blocks_between, forward_blocks, purged_fold

__all__ = ["CombinatorialPurged", "Forward", "HoldOut", "PurgedKFold"]

MAX_FOLDS = 10_000


@dataclass(frozen=True, eq=False)
class DateSplitter(ABC):
    """What the splitters share. Each only says which dates are tested together."""

    known_at: pd.Series | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def tests(self, dates: Days) -> list[list[Block]]:
        """For each fold, its blocks of test dates among these sorted, distinct dates."""

    def fold(self, day: Days, known_at: Days, blocks: list[Block]) -> Fold:
        """Train on the labels known before the test begins."""
        (block,) = blocks
        return purged_fold(day, known_at, block)

    def folds(self, day: Days, known_at: Days) -> list[Fold]:
        """Training and test positions of each fold. A fold that purging leaves empty is dropped."""
        folds = (self.fold(day, known_at, blocks) for blocks in self.tests(np.unique(day)))
        return [(train, test) for train, test in folds if len(train)]

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield the positions in X of each fold's training rows and test rows."""
        folds = self.folds(*self._timing(X, y))
        if not folds:
            raise InputError(f"{self!r} has no training rows left after purging. Give it more dates.")
        return iter(folds)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds that `split` yields."""
        if self.known_at is None and X is None:
            return len(self.tests(np.arange(MAX_FOLDS + 1)))
        return len(self.folds(*self._timing(self.known_at if X is None else X, y)))

    def _timing(self, X: Any, y: Any) -> tuple[Days, Days]:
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
    """

    n_splits: int = 5

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits)

    def tests(self, dates: Days) -> list[list[Block]]:
        return [[block] for block in forward_blocks(dates, self.n_splits)]


@dataclass(frozen=True, eq=False)
class HoldOut(DateSplitter):
    """One fold that tests on the latest dates: a share of them, or a whole number."""

    test_size: float = 0.2

    def __post_init__(self) -> None:
        if isinstance(self.test_size, Integral) or not isinstance(self.test_size, Real):
            require_count("test_size", self.test_size)
        elif not 0 < self.test_size < 1:
            raise InputError(f"test_size must be a share below 1 or a count of dates, not {self.test_size}.")

    def tests(self, dates: Days) -> list[list[Block]]:
        size = self.test_size if self.test_size >= 1 else max(round(self.test_size * len(dates)), 1)
        return [[block] for block in blocks_between(dates, [max(len(dates) - int(size), 0), len(dates)])]


@dataclass(frozen=True, eq=False)
class PurgedKFold(DateSplitter):
    """Each of `n_splits` blocks of dates is tested on the rest, earlier and later, after purging.

    `embargo` also leaves out that many dates after the last test label is known.
    """

    n_splits: int = 5
    embargo: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        require_count("n_splits", self.n_splits, 2)
        require_count("embargo", self.embargo, 0)

    def tests(self, dates: Days) -> list[list[Block]]:
        edges = np.linspace(0, len(dates), min(self.n_splits, len(dates)) + 1).round().astype(int)
        return [[block] for block in blocks_between(dates, edges)]

    def fold(self, day: Days, known_at: Days, blocks: list[Block]) -> Fold:
        train, test = np.ones(len(day), bool), np.zeros(len(day), bool)
        for first, last in blocks:
            inside = (day >= first) & (day <= last)
            end = known_at[inside].max()
            if self.embargo:
                end = np.unique(day[day > end])[: self.embargo].max(initial=end)
            train &= (known_at < first) | (day > end)
            test |= inside
        return np.flatnonzero(train), np.flatnonzero(test)


@dataclass(frozen=True, eq=False)
class CombinatorialPurged(PurgedKFold):
    """Every choice of `n_test` among `n_splits` blocks of dates is tested on the rest, after purging."""

    n_splits: int = 6
    n_test: int = 2

    def __post_init__(self) -> None:
        require_count("n_test", self.n_test)
        require_count("n_splits", self.n_splits, self.n_test + 1)
        super().__post_init__()
        if self.n_splits > MAX_FOLDS or comb(self.n_splits, self.n_test) > MAX_FOLDS:
            raise InputError(f"{self!r} makes more than {MAX_FOLDS:,} folds. Lower n_splits or n_test.")

    def tests(self, dates: Days) -> list[list[Block]]:
        blocks = [block for (block,) in super().tests(dates)]
        return [list(chosen) for chosen in combinations(blocks, self.n_test)]
