"""The training rows of one fit, as the estimators inside a model find them again."""

from dataclasses import dataclass, field

import joblib
import numpy as np
import pandas as pd

from quantml.clock.periods import Days
from quantml.models.estimators import Matrix, Vector
from quantml.walkforward.rows import Positions


@dataclass(eq=False)
class Window:
    """The labels and dates of the rows, and the subsets of them that folds have handed down so far."""

    y: pd.Series
    day: Days
    known_at: Days
    classify: bool
    subsets: list[Positions] = field(default_factory=list)
    held_out: list[Positions] = field(default_factory=list)
    closed: bool = False
    _by_content: dict[str, list[Positions]] = field(default_factory=dict)

    def __deepcopy__(self, memo: object) -> "Window":
        return self

    def close(self) -> None:
        """Let go of the rows, which a fitted estimator would otherwise keep alive."""
        self.day = self.known_at = np.empty(0, int)
        self.y, self.subsets, self.held_out, self.closed = pd.Series(dtype=float), [], [], True
        self._by_content = {}

    def locate(self, X: Matrix, y: Vector, in_order: bool) -> Positions | None:
        """Which rows these are: by their index, or else as the one known subset whose labels match.

        `in_order` vouches that the rows are a known subset, so that their number is enough to tell which.
        """
        for values in (y, X):
            if (found := self._by_index(values)) is not None:
                return found
        sized = self._sized(X, self.subsets)
        if in_order and (only := _only(sized)) is not None:
            return only
        ranks = _ranks(y)  # wrappers may encode or rescale the labels
        return _only([rows for rows in sized if np.array_equal(_ranks(self.y.to_numpy()[rows]), ranks)])

    def remember(self, X: Matrix, rows: Positions) -> None:
        """Note which rows an array holds. Their number may not tell, if dates differ in size."""
        self._by_content.setdefault(_digest(X), []).append(rows)

    def dates(self, X: Matrix, in_order: bool) -> Positions:
        """A label for each row, shared only by rows that are certain to be of one date."""
        if (found := self._by_index(X)) is not None:
            return self.day[found]
        sized = in_order and (
            self._by_content.get(_digest(X)) or self._sized(X, [*self.subsets, *self.held_out])
        )
        if not sized:
            return np.arange(np.shape(X)[0])
        return np.any(
            [np.diff(self.day[rows], prepend=self.day[rows[:1]]) for rows in sized], axis=0
        ).cumsum()

    def _by_index(self, values: object) -> Positions | None:
        index = self.y.index
        if not isinstance(values, pd.Series | pd.DataFrame) or values.index.nlevels != index.nlevels:
            return None
        found = np.arange(len(index)) if values.index.equals(index) else index.get_indexer(values.index)
        return found if (found >= 0).all() else None

    def _sized(self, X: Matrix, subsets: list[Positions]) -> list[Positions]:
        """Those of the whole window and the subsets that have as many rows as X."""
        return [rows for rows in (np.arange(len(self.y)), *subsets) if len(rows) == np.shape(X)[0]]


def _digest(X: Matrix) -> str:
    return joblib.hash(np.ascontiguousarray(X) if isinstance(X, np.ndarray | pd.DataFrame) else X)


def _only(subsets: list[Positions]) -> Positions | None:
    return subsets[0] if subsets and all(np.array_equal(rows, subsets[0]) for rows in subsets) else None


def _ranks(labels: Vector) -> Positions:
    return np.unique(np.ravel(labels), return_inverse=True)[1]
