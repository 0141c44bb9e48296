"""The folds inside one training window."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quantml.clock.periods import Days
from quantml.errors import LookAheadError
from quantml.models.forward import Block, Fold
from quantml.walkforward.splitters import DateSplitter, Forward, HoldOut

_LAST_RESORTS = (0.3, 0.5, 0.2, 0.7, 0.1, 0.05)  # shares to hold out when no regular fold can be used


def as_splitter(cv: Any, owner: str = "The estimator") -> DateSplitter:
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


def inner_folds(cv: Any, day: Days, known_at: Days, classes: NDArray[Any] | None = None) -> list[Fold]:
    """The folds of `cv` that can be fitted and scored; none if the rows are too few.

    `classes` holds each row's class. A fold needs two rows and every class on each side, since AUC and log
    loss are undefined otherwise. A forward test block that falls short joins its neighbour.
    """
    splitter, dates = as_splitter(cv), np.unique(day)
    count = 0 if classes is None else len(np.unique(classes))

    def enough(rows: NDArray[Any]) -> bool:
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
