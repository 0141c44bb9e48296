"""Least squares and logits on many subsets of the same columns, without starting each from nothing.

The columns are standardised. A subset is a sorted tuple of column numbers, and its loss is the weighted sum
of squared errors, or the deviance.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, log_softmax

from quantml.models.linear import plain_logit

Subset = tuple[int, ...]
_COLLINEAR = 1e-11  # the share of a column's variance that others must leave unexplained
_RIDGE = 1 / plain_logit().C
_BATCH_CELLS = 200_000  # what fits the processor's cache


def toggled(subset: Subset, column: int) -> Subset:
    """The subset with a column added, or dropped if it is there."""
    return tuple(sorted({*subset} ^ {column}))


class SubsetFits(ABC):
    """The fits of one sample. Best-subset selection is quick on up to `most_for_best` columns."""

    most_for_best: int

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self.X, self.y, self.weights = X, y, weights
        self.usable = np.ptp(X, axis=0) > 0

    @cached_property
    def independent(self) -> Subset:
        """The columns that do not follow from earlier ones."""
        squares, kept = LeastSquares(self.X, self.y, self.weights), list[int]()
        for column in np.flatnonzero(self.usable).tolist():
            if len(kept) < len(self.y) - 1 and np.isfinite(squares.additions(tuple(kept))[column]):
                kept.append(column)
        return tuple(kept)

    @property
    def least_loss(self) -> float:
        """A loss that no subset beats, if knowing one saves time."""
        return 0.0

    @abstractmethod
    def loss(self, subset: Subset) -> float:
        """The loss on the sample itself."""

    @abstractmethod
    def additions(self, subset: Subset) -> np.ndarray:
        """By column, the loss once it is added; infinite if it cannot be."""

    @abstractmethod
    def removals(self, subset: Subset) -> np.ndarray:
        """For each of the subset's columns, the loss once it is dropped."""

    @abstractmethod
    def best(self, most: int) -> list[Subset]:
        """The subset with the least loss, of each size from 0 to `most`."""

    @abstractmethod
    def estimates(self, subset: Subset) -> np.ndarray:
        """A row for each score: the intercept, and a slope for every column."""

    @abstractmethod
    def test_loss(self, subset: Subset, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The loss of the subset's fit on other rows."""


class LeastSquares(SubsetFits):
    """Works on cross-products, in which the sweep operator adds or drops a column without reading a row.

    Once a subset is swept, the last column holds its slopes, the other columns' covariances with its
    residuals, and its loss.
    """

    most_for_best = 22

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(X, y, weights)
        table = np.column_stack([X, y])
        self._centre = weights @ table / weights.sum()
        table = (table - self._centre) * np.sqrt(weights)[:, None]
        self._moments = table.T @ table
        self._swept, self._inside = self._moments.copy(), set[int]()
        self._least_variance = np.where(self.usable, _COLLINEAR * weights.sum(), np.inf)
        self._floor = max(1e-13 * self._moments[-1, -1], np.finfo(float).tiny * len(y))  # below is rounding

    def _at(self, subset: Subset) -> np.ndarray:
        wanted, swept = set(subset), self._swept
        for column in (*self._inside - wanted, *wanted - self._inside):
            pivot, row = swept[column, column], swept[column].copy()
            swept -= row[:, None] * (row / pivot)
            swept[column] = swept[:, column] = row / abs(pivot)
            swept[column, column] = -1 / pivot
        self._inside = wanted
        return swept

    @cached_property
    def least_loss(self) -> float:
        """That of all features, less a margin for rounding, unless they are nearly collinear."""
        kept = np.append(self.usable, True)
        with suppress(np.linalg.LinAlgError):
            left = np.linalg.cholesky(self._moments[kept][:, kept]).diagonal() ** 2
            if (left > 1e-4 * self._moments.diagonal()[kept]).all():
                return float(left[-1]) * (1 - 1e-6)
        return 0.0

    def loss(self, subset: Subset) -> float:
        return max(float(self._at(subset)[-1, -1]), self._floor)

    def additions(self, subset: Subset) -> np.ndarray:
        swept = self._at(subset)
        left = swept.diagonal()[:-1]  # negative for the subset's own columns
        is_new = left > self._least_variance
        losses = swept[-1, -1] - swept[-1, :-1] ** 2 / np.where(is_new, left, 1)
        return np.where(is_new, np.maximum(losses, self._floor), np.inf)

    def removals(self, subset: Subset) -> np.ndarray:
        swept, columns = self._at(subset), list(subset)
        return np.maximum(swept[-1, -1] - swept[-1, columns] ** 2 / swept[columns, columns], self._floor)

    def best(self, most: int) -> list[Subset]:
        """Each column doubles the subsets, and shrinks the cross-products that each must carry on."""
        columns = np.flatnonzero(self.usable)
        left = self._moments[np.ix_([*columns, -1], [*columns, -1])][:, :, None]  # the last axis is subsets
        sizes = np.zeros(1, np.int8)
        for column in columns:
            pivot, row, without = left[0, 0], left[0, 1:], left[1:, 1:]
            is_new = pivot > self._least_variance[column]
            added = without - row[:, None] * (row / np.where(is_new, pivot, np.inf))
            added[-1, -1, ~is_new] = np.inf
            left, sizes = np.concatenate([without, added], axis=2), np.concatenate([sizes, sizes + 1])
        losses = np.maximum(left[0, 0], self._floor)
        by_size = (np.flatnonzero(sizes == size) for size in range(min(most, len(columns)) + 1))
        winners = (numbers[losses[numbers].argmin()] for numbers in by_size)
        bits = 1 << np.arange(len(columns))
        return [tuple(columns[number & bits > 0].tolist()) for number in winners if losses[number] < np.inf]

    def estimates(self, subset: Subset) -> np.ndarray:
        columns, slopes = list(subset), np.zeros(self.X.shape[1])
        slopes[columns] = np.linalg.solve(self._moments[np.ix_(columns, columns)], self._moments[columns, -1])
        return np.append(self._centre[-1] - self._centre[:-1] @ slopes, slopes)[None]

    def test_loss(self, subset: Subset, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        [estimates] = self.estimates(subset)
        return max(float(weights @ (y - estimates[0] - X @ estimates[1:]) ** 2), self._floor)


class Logits(SubsetFits):
    """`plain_logit` for class codes. With two classes, a step's candidates take Newton's steps together."""

    def __init__(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(X, y, weights)
        self._terms = np.vstack([np.ones(len(y)), X.T])
        shares = np.log(np.maximum(np.bincount(y, weights) / weights.sum(), 1e-15))
        self.most_for_best = 14 if len(shares) == 2 else 10
        base = np.zeros((len(shares), len(self._terms)))
        base[:, 0] = shares
        self._fitted: dict[Subset, tuple[float, np.ndarray]] = {}
        self._keep((), np.diff(base, axis=0) if len(base) == 2 else base)

    def _keep(self, subset: Subset, estimates: np.ndarray) -> None:
        self._fitted[subset] = _deviance(estimates, self.X, self.y, self.weights), estimates

    def _losses(self, subsets: Sequence[Subset], near: Subset = ()) -> np.ndarray:
        """The losses of subsets of one size, whose fits start from that of `near`."""
        start, new = self._fitted[near][1], [subset for subset in subsets if subset not in self._fitted]
        if new:
            places = np.column_stack([np.zeros(len(new), int), np.array(new) + 1])
            count = max(_BATCH_CELLS // (places.shape[1] * len(self.y)), 1)
            for first in range(0, len(new), count):
                self._fit(new[first : first + count], places[first : first + count], start)
        return np.array([self._fitted[subset][0] for subset in subsets])

    def _fit(self, subsets: Sequence[Subset], places: np.ndarray, start: np.ndarray) -> None:
        estimates = np.zeros((len(subsets), *start.shape))
        if len(start) > 1:
            for subset, own, terms in zip(subsets, estimates, places, strict=True):
                fitted = plain_logit().fit(self.X[:, list(subset)], self.y, self.weights)
                own[:, terms] = np.column_stack([fitted.intercept_, fitted.coef_])
                self._keep(subset, own)
            return
        found, losses = _newton(self._signed_terms[places], self.weights, start[0, places])
        np.put_along_axis(estimates[:, 0], places, found, axis=1)
        self._fitted.update(zip(subsets, zip(losses.tolist(), estimates, strict=True), strict=True))

    @cached_property
    def _signed_terms(self) -> np.ndarray:
        return self._terms * (2.0 * self.y - 1)

    @cached_property
    def least_loss(self) -> float:
        columns = tuple(np.flatnonzero(self.usable).tolist())
        return self.loss(columns) if len(columns) < len(self.y) / 2 else 0.0

    def loss(self, subset: Subset) -> float:
        return float(self._losses([subset])[0])

    def additions(self, subset: Subset) -> np.ndarray:
        losses = np.full(len(self.usable), np.inf)
        columns = [column for column in np.flatnonzero(self.usable).tolist() if column not in subset]
        losses[columns] = self._losses([toggled(subset, column) for column in columns], subset)
        return losses

    def removals(self, subset: Subset) -> np.ndarray:
        self.loss(subset)
        return self._losses([toggled(subset, column) for column in subset], subset)

    def best(self, most: int) -> list[Subset]:
        columns = np.flatnonzero(self.usable).tolist()
        by_size = (list(combinations(columns, size)) for size in range(min(most, len(columns)) + 1))
        return [subsets[self._losses(subsets).argmin()] for subsets in by_size]

    def estimates(self, subset: Subset) -> np.ndarray:
        self.loss(subset)
        if subset and len(found := self._fitted[subset][1]) == 1:  # to the last digits, whatever the start
            self._fit([subset], np.array([[-1, *subset]]) + 1, found)
        return self._fitted[subset][1]

    def test_loss(self, subset: Subset, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        return _deviance(self.estimates(subset), X, y, weights)


def class_scores(index: np.ndarray) -> np.ndarray:
    """Rows by classes, from a logit's scores, of which two classes have only one."""
    return np.column_stack([0 * index, index]) if index.shape[1] == 1 else index


def _deviance(estimates: np.ndarray, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    logs = log_softmax(class_scores(X @ estimates[:, 1:].T + estimates[:, 0]), axis=1)
    return float(-2 * weights @ logs[np.arange(len(y)), y])


def _newton(terms: np.ndarray, weights: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The estimates and deviance of several logits.

    `terms` is logit by term by row, with the sign flipped in the rows of the first class.
    """
    ridge = np.append(0.0, np.full(start.shape[1] - 1, _RIDGE))

    def measure(estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        margins = (estimates[:, None] @ terms)[:, 0]
        losses = (np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)) @ weights
        return margins, losses, losses + estimates**2 @ ridge / 2

    estimates, (margins, losses, objective) = start, measure(start)
    for _ in range(100):
        missed = expit(-margins)
        slope = terms @ (weights * missed)[:, :, None] - (ridge * estimates)[:, :, None]
        curvature = (terms * (weights * missed * (1 - missed))[:, None]) @ terms.transpose(0, 2, 1)
        step = np.linalg.solve(curvature + np.diag(ridge + 1e-10), slope)[:, :, 0]
        gain, before = np.vecdot(step, slope[:, :, 0]), objective
        for _ in range(60):
            margins, losses, objective = measure(estimates + step)
            if not (overshot := objective > before * (1 + 1e-12)).any():
                break
            step[overshot] /= 2
        estimates = estimates + step
        if (gain < 1e-7 * np.minimum(objective, 100)).all():  # what is left is about the square of this
            break
    return estimates, 2 * losses
