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

from dataclasses import dataclass, field
from itertools import combinations
from math import comb
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, LookAheadError, require_count
from quantml.models.forward import MAX_FOLDS, Block, DateSplitter, Fold, Forward, blocks_between

__all__ = ["CombinatorialPurged", "Forward", "HoldOut", "PurgedKFold"]

_LAST_RESORTS = (0.3, 0.5, 0.2, 0.7, 0.1, 0.05)  # shares to hold out when no regular fold can be used


@dataclass(frozen=True, eq=False)
class HoldOut(DateSplitter):
    """One fold that tests on the latest dates, and trains on the labels known before them.

    Parameters
    ----------
    test_size : float or int
        The share of the dates to test on, or their number.
    known_at : Series, optional
        As for `Forward`.

    Examples
    --------
    >>> HoldOut(12).get_n_splits()
    1
    """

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
    """Test on each block of dates in turn, and train on the earlier and later rows that do not overlap it.

    Parameters
    ----------
    n_splits : int
        The number of blocks, from 2.
    embargo : int
        Also leave out this many dates after the last test label is known.
    known_at : Series, optional
        As for `Forward`.

    Examples
    --------
    >>> PurgedKFold(4, embargo=2).get_n_splits()
    4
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
    """Test on every choice of `n_test` blocks of dates, and train on the rows that do not overlap them.

    Parameters
    ----------
    n_splits, n_test : int
        The number of blocks, and how many of them each fold tests on. At most 10,000 folds may result.
    embargo, known_at
        As for `PurgedKFold`.

    Examples
    --------
    >>> CombinatorialPurged(6, 2).get_n_splits()
    15
    """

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


def as_splitter(cv: object, owner: str = "The estimator") -> DateSplitter:
    """The splitter that an estimator's `cv` stands for."""
    if isinstance(cv, DateSplitter):
        return cv
    if cv is None:
        return Forward()
    if isinstance(cv, Integral):
        return Forward(int(cv))
    shown = repr(cv) if isinstance(cv, str | float) else type(cv).__name__
    raise LookAheadError(
        f"{owner} has cv={shown}, which does not purge by date, so training would overlap the tests. "
        "Leave cv unset or give a number, for purged forward folds, or use a splitter from qm.splitters."
    )


def inner_folds(cv: object, day: Days, known_at: Days, classes: Floats | None = None) -> list[Fold]:
    """The folds of `cv` that can be fitted and scored; none if the rows are too few.

    `classes` holds each row's class. A fold needs two rows and every class on each side, since AUC and log
    loss are undefined otherwise. A forward test block that falls short joins its neighbour.
    """
    splitter, dates = as_splitter(cv), np.unique(day)
    count = 0 if classes is None else len(np.unique(classes))

    def enough(rows: NDArray[np.intp]) -> bool:
        return len(rows) > 1 and (classes is None or len(np.unique(classes[rows])) == count)

    def usable(by: DateSplitter, tests: list[list[Block]]) -> list[Fold]:
        folds = (by.fold(day, known_at, blocks) for blocks in tests)
        return [(train, test) for train, test in folds if enough(train) and enough(test)]

    if not isinstance(splitter, Forward):
        return usable(splitter, splitter.tests(dates))
    joined: list[list[Block]] = []
    start = None
    for ((first, last),) in splitter.tests(dates):
        if start is None and enough(np.flatnonzero(known_at < first)):
            start = first
        if start is not None and enough(np.flatnonzero((day >= start) & (day <= last))):
            joined.append([(start, last)])
            start = None
    if joined:
        joined[-1] = [(joined[-1][0][0], dates[-1])]
        return usable(splitter, joined)
    attempts = (usable(splitter, HoldOut(share).tests(dates)) for share in _LAST_RESORTS)
    return next(filter(None, attempts), [])
