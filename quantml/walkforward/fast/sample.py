"""Rows on their way through a model's steps, and what several candidates can learn from them once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.models.compat import take_rows
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions

Which = slice | Positions


class PlainFitNeededError(Exception):
    """Only the plain loop can say what this fit gives."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The means of the features and the label, and the rows about them, each times the root of its weight."""

    mean: Floats
    level: float
    X: Floats
    y: Floats

    @cached_property
    def gram(self) -> Floats:
        """X'X."""
        return self.X.T @ self.X

    @cached_property
    def xy(self) -> Floats:
        """X'y."""
        return self.y @ self.X

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        """The eigenvalues of X'X from the greatest down, and a column for each one's vector."""
        values, vectors = np.linalg.eigh(self.gram)
        return values[::-1], vectors[:, ::-1]

    @property
    def rank(self) -> int:
        """How many independent directions the columns have, as the ready models count them."""
        values = self.spectrum[0]
        return int((values > 1e-10 * values[0]).sum())


@dataclass(eq=False)
class Sample:
    """The `rows` of a plan, as some step receives them in the plain loop.

    `X` is an array wherever it can be. It has `columns` if the plain loop would hold it as a frame. Rows to
    forecast have no `y`. `scalings` holds the scale and mean that each target scaler so far took out of `y`,
    and `naming` the fitted steps so far that changed the columns' names.
    """

    plan: Plan
    rows: Which
    fitted_at: int
    X: Any
    columns: pd.Index | None
    y: Any = None
    weights: Floats | None = None
    scalings: tuple[tuple[float, float], ...] = ()
    naming: tuple[object, ...] = ()
    is_spare: bool = False  # only one estimator will read `X`, so it needs no copy

    def holding(self, X: Any, columns: pd.Index | None, named_by: object = None) -> "Sample":
        """The same rows with other features."""
        naming = self.naming if named_by is None else (*self.naming, named_by)
        kept = self.y, self.weights, self.scalings, naming, self.is_spare
        return Sample(self.plan, self.rows, self.fitted_at, X, columns, *kept)

    def after(self, step: object, output: Any) -> "Sample":
        """The same rows with the output of a library's fitted step."""
        is_frame = isinstance(output, pd.DataFrame)
        if is_frame and set(output.dtypes) == {np.dtype(float)} and output.index.equals(self.index):
            return self.holding(output.to_numpy(), output.columns, step)
        return self.holding(output, None, step)

    def take(self, places: Positions) -> "Sample":
        """Some of the rows, as a search hands them on."""
        which, rows = compact(places), self.rows
        rows = places + rows.start if isinstance(rows, slice) else rows[places]
        is_array = isinstance(self.X, np.ndarray)
        X = np.asfortranarray(self.X[which]) if is_array else take_rows(self.X, places)
        weights = None if self.weights is None else self.weights[which]
        return Sample(self.plan, rows, self.fitted_at, X, self.columns, self.y[which], weights)

    @property
    def index(self) -> pd.Index:
        """The rows' pandas labels."""
        return self.plan.rows.index[self.rows]

    @property
    def is_numeric(self) -> bool:
        """Whether `X` is a table of doubles."""
        X = self.X
        return type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0

    def handed(self, *, bare: bool) -> Any:
        """A copy of `X` for an estimator, which may work in place. With `bare` it carries no labels."""
        if not isinstance(self.X, np.ndarray):
            return self.X.copy()
        X = self.X if self.is_spare and self.X.flags.writeable else self.X.copy(order="K")
        return X if bare or self.columns is None else pd.DataFrame(X, self.index, self.columns, copy=False)

    @cached_property
    def moments(self) -> Moments:
        """What linear models learn from."""
        if self.weights is None:
            mean, level = self.X.sum(axis=0) / len(self.y), self.y.sum() / len(self.y)
            moments = Moments(mean, level, self.X - mean, self.y - level)
        else:
            shares, roots = self.weights / self.weights.sum(), np.sqrt(self.weights)
            mean, level = shares @ self.X, shares @ self.y
            moments = Moments(mean, level, (self.X - mean) * roots[:, None], (self.y - level) * roots)
        if not np.isfinite(mean.sum() + level):
            raise PlainFitNeededError
        return moments


def compact(places: Positions) -> Which:
    """Ascending positions, as a slice if they follow one another."""
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first == len(places) - 1 else places


def positions(which: Which) -> Positions:
    """The positions that a slice stands for."""
    return np.arange(which.start, which.stop) if isinstance(which, slice) else which
