"""Paths through the subsets of features, and the criteria that pick a model from one.

1. Walk the path by training loss alone, whether or not a step is worth its price. Two close series may be
   useless one at a time, and their spread a good forecast.
2. Take the best subset that the path met of each size.
3. Score the sizes. Cross-validation walks the path again inside each training fold, since a subset that was
   chosen on all rows would flatter itself on any of them.
4. Pick the smallest size with the best score.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from quantml.errors import InputError
from quantml.models.forward import Fold
from quantml.models.subset_fits import Subset, SubsetFits, toggled

_ROUNDING = 1e-9


class Visit(NamedTuple):
    """A subset on a path, and its training loss."""

    subset: Subset
    loss: float


def _beats(score: float, other: float) -> bool:
    return score < other - _ROUNDING * abs(other)


def _add(fits: SubsetFits, subset: Subset, most: int) -> Visit | None:
    """The best addition; of equals, the first column."""
    if len(subset) >= most:
        return None
    losses = fits.additions(subset)
    column = int((losses <= losses.min() * (1 + 1e-12)).argmax())
    return Visit(toggled(subset, column), float(losses[column])) if losses[column] < np.inf else None


def _drop(fits: SubsetFits, subset: Subset) -> Visit:
    losses = fits.removals(subset)
    return Visit(toggled(subset, subset[losses.argmin()]), float(losses.min()))


def _forward(fits: SubsetFits, most: int) -> Iterator[Visit]:
    visit: Visit | None = Visit((), fits.loss(()))
    while visit is not None:
        yield visit
        visit = _add(fits, visit.subset, most)


def _backward(fits: SubsetFits, most: int) -> Iterator[Visit]:
    """With too few rows to fit every feature, start from a forward path of one for every two rows."""
    start, rows = fits.independent, len(fits.y)
    visit = Visit(start, fits.loss(start)) if len(start) <= rows - 3 else list(_forward(fits, rows // 2))[-1]
    yield visit
    while visit.subset:
        visit = _drop(fits, visit.subset)
        yield visit


def _hybrid(fits: SubsetFits, most: int) -> Iterator[Visit]:
    """After each addition, drop features for as long as that gives the best model yet of its size."""
    least: dict[int, float] = {}
    visit: Visit | None = Visit((), fits.loss(()))
    while visit is not None:
        yield visit
        size = len(visit.subset)
        least[size] = min(visit.loss, least.get(size, np.inf))
        if size > 2 and _beats((smaller := _drop(fits, visit.subset)).loss, least[size - 1]):
            visit = smaller
        else:
            visit = _add(fits, visit.subset, most)


def _best(fits: SubsetFits, most: int) -> Iterator[Visit]:
    if (count := int(fits.usable.sum())) > fits.most_for_best:
        raise InputError(
            f"Best-subset selection fits every subset, so it takes at most {fits.most_for_best} features, "
            f'not {count}. Use direction="hybrid", or fewer features.'
        )
    return (Visit(subset, fits.loss(subset)) for subset in fits.best(most))


PATHS: dict[str, Callable[[SubsetFits, int], Iterator[Visit]]] = {
    "forward": _forward,
    "backward": _backward,
    "hybrid": _hybrid,
    "best": _best,
}


@dataclass(frozen=True)
class Selection:
    """One sample's path. `classes` counts a logit's classes, and is 0 for least squares."""

    fits: SubsetFits
    direction: str
    max_features: int | None
    classes: int
    splits: list[Fold]

    @property
    def _rows(self) -> int:
        return len(self.fits.y)

    @property
    def _most(self) -> int:
        return max(min(self.max_features or self._rows, self._rows - 3), 0)

    def walk(self) -> Iterator[Visit]:
        """Every subset on the path, in order."""
        return PATHS[self.direction](self.fits, self._most)

    def by_size(self, visits: Iterable[Visit]) -> list[Visit]:
        """The best visit of each size that may be chosen, from 0 up."""
        best = {len(visit.subset): visit for visit in sorted(visits, key=lambda visit: -visit.loss)}
        return [best[size] for size in range(min(self._most, max(best)) + 1)]

    def choose(self, criterion: str) -> list[Visit]:
        """The path from its start to the chosen subset."""
        if criterion == "cp" and np.isnan(self._noise):
            raise InputError(
                f"Cp needs the error variance of a fit on all features, and {self._rows} rows are too few "
                'for one. Use criterion="bic" or "cv".'
            )
        if self.direction == "forward" and criterion != "cv":
            visits = candidates = list(self._promising(criterion))
        else:
            visits = list(self.walk())
            candidates = self.by_size(visits)
        chosen = candidates[self.pick([self.score(criterion, visit) for visit in candidates])]
        return visits[: [visit.subset for visit in visits].index(chosen.subset) + 1]

    def _promising(self, criterion: str) -> Iterator[Visit]:
        """The forward path, up to where more features could not win even by fitting as well as all do."""
        best, least = np.inf, self.fits.least_loss
        for visit in self.walk():
            yield visit
            size, best = len(visit.subset), min(best, score := self.score(criterion, visit))
            if (least and self._penalised(criterion, least, size + 1) >= best) or (
                score > best and 2 * size >= self._rows
            ):
                return

    def pick(self, scores: list[float]) -> int:
        """The chosen size, given the score of each."""
        best = 0
        for size in range(1, len(scores)):
            if _beats(scores[size], scores[best]):
                best = size
            elif 2 * size >= self._rows:  # Any criterion admires a model that nearly interpolates.
                break
        return best

    def score(self, criterion: str, visit: Visit) -> float:
        """The criterion; lower is better, so adjusted R² is negated."""
        if criterion != "cv":
            return self._penalised(criterion, visit.loss, len(visit.subset))
        if not self.splits:
            return np.nan
        return float(np.average(self.fold_errors(len(visit.subset)), weights=self._fold_weights))

    def _penalised(self, criterion: str, loss: float, size: int) -> float:
        n, each = self._rows, max(self.classes - 1, 1)  # parameters that a feature brings
        if criterion == "adjusted_r2":
            return loss / max(n - 1 - each * size, 1) * max(n - 1, 1) / self._null_loss - 1
        if criterion == "cp":
            return (loss + 2 * each * size * self._noise) / n
        price = (
            chdtri(each, 0.05) if criterion == "deviance" else each * (2 if criterion == "aic" else np.log(n))
        )
        return float((loss if self.classes else n * (np.log(2 * np.pi * loss / n) + 1)) + price * (size + 1))

    @cached_property
    def _null_loss(self) -> float:
        return self.fits.loss(())

    @cached_property
    def _noise(self) -> float:
        """The error variance with every feature."""
        if self.classes:
            return 1.0
        spare = self._rows - 1 - len(self.fits.independent)
        return self.fits.loss(self.fits.independent) / spare if spare > 0 else np.nan

    def fold_errors(self, size: int) -> list[float]:
        """Each fold's mean loss. A fold whose path ends before this size uses its last model."""
        return [errors[min(size, len(errors) - 1)] for errors in self._fold_errors]

    @cached_property
    def _fold_weights(self) -> list[float]:
        return [max(self.fits.weights[test].sum(), 1e-300) for _, test in self.splits]

    @cached_property
    def _fold_errors(self) -> list[list[float]]:
        sample, errors = (self.fits.X, self.fits.y, self.fits.weights), []
        for (train, test), weight in zip(self.splits, self._fold_weights, strict=True):
            inner = replace(self, fits=type(self.fits)(*(part[train] for part in sample)))
            tested = [part[test] for part in sample]
            path = inner.by_size(inner.walk())
            errors.append([inner.fits.test_loss(visit.subset, *tested) / weight for visit in path])
        return errors
