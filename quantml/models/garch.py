"""arch's GARCH fit, without the checks and objects that take most of its time.

The recursion, bounds, constraints and forecast are arch's. The search starts, differences and stops as in
`arch_model(values).fit()`, so it ends on the same peak. That call is the plain twin.
"""

import warnings
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from arch.univariate import GARCH
from arch.univariate.recursions import garch_recursion
from scipy.optimize import fmin_slsqp

from quantml.clock.periods import Floats

_STEP = np.finfo(float).eps ** 0.5  # SLSQP's own
_LOG_TWO_PI = np.log(2 * np.pi)
_STARTS = list(product([0.01, 0.05, 0.1, 0.2], [0.5, 0.7, 0.9, 0.98]))  # the sum of alphas, and persistence


def variance_forecast(values: Floats, p: int, q: int, horizon: int) -> Floats | None:
    """The variance of each period ahead, for values without gaps; None if the search does not converge."""
    problem = _Problem(values, p, q)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Values in x were outside bounds", RuntimeWarning)
        point, _, _, failed, _ = fmin_slsqp(
            problem.loss,
            problem.start(),
            fprime=problem.gradient,
            f_ieqcons=problem.slack,
            fprime_ieqcons=problem.slack_gradient,
            bounds=problem.bounds,
            iprint=0,
            full_output=True,
        )
    if failed:
        return None
    process, residuals = problem.process, values - point[0]
    ahead = process.forecast(
        point[1:], residuals, process.backcast(residuals), problem.limits, horizon=horizon
    )
    return np.asarray(ahead.forecasts)[-1]


@lru_cache
def _of_order(p: int, q: int) -> tuple[GARCH, Floats, Floats, Floats]:
    """The process, its constraints' loadings and floors, and its starting points for a variance of 1."""
    process = GARCH(p=p, q=q)
    loadings, floors = process.constraints()
    starts = [
        [0, 1 - total, *[alpha / p] * p, *[(total - alpha) / max(q, 1)] * q] for alpha, total in _STARTS
    ]
    return process, np.hstack([np.zeros((len(floors), 1)), loadings]), floors, np.array(starts)


class _Problem:
    """What arch hands to the optimiser. A point is [mean, omega, alphas, betas]."""

    def __init__(self, values: Floats, p: int, q: int) -> None:
        self.values = values
        self.process, self.loadings, self.floors, self._starts = _of_order(p, q)
        self.mean = np.linalg.pinv(np.ones((len(values), 1))).dot(values)[0]  # arch's, to the last digit
        self.residuals = values - self.mean
        self.limits = self.process.variance_bounds(self.residuals)
        self.settings = p, 0, q, len(values), float(self.process.backcast(self.residuals)), self.limits
        self.bounds = [(-np.inf, np.inf), *self.process.bounds(self.residuals)]
        self.upper, self.diagonal = np.array(self.bounds)[:, 1], np.eye(len(self.bounds), dtype=bool)
        self._latest, self._moved = (b"", 0.0), (b"", np.empty(0), np.empty(0))

    def start(self) -> Floats:
        """The likeliest point of arch's grid."""
        grid = self._starts.copy()
        grid[:, 0] = self.mean
        grid[:, 1] *= np.mean(self.residuals**2)
        return grid[self._losses(grid).argmin()]

    def loss(self, point: Floats) -> float:
        """Minus the log likelihood."""
        if (key := point.tobytes()) != self._latest[0]:
            squares, variances = np.square(self.values - point[0]), np.empty(len(self.values))
            # The third argument holds signs, which only an asymmetric model reads.
            garch_recursion(point[1:], squares, squares, variances, *self.settings)
            self._latest = key, _normal_loss(squares, variances)
        return self._latest[1]

    def _losses(self, points: Floats) -> Floats:
        squares = np.square(self.values - points[:, :1])
        variances = np.empty(squares.shape)
        for row, square in enumerate(squares):
            garch_recursion(points[row, 1:], square, square, variances[row], *self.settings)
        return _normal_loss(squares, variances)

    def gradient(self, point: Floats) -> Floats:
        """The loss's one-sided differences."""
        points, steps = self._neighbours(point)
        return (self._losses(points) - self.loss(point)) / steps

    def slack(self, points: Floats) -> Floats:
        """By how much a point, or each row of points, meets the constraints."""
        return np.vecdot(self.loadings, points[..., None, :]) - self.floors

    def slack_gradient(self, point: Floats) -> Floats:
        """By differences too, since on a flat likelihood their rounding can steer the search."""
        points, steps = self._neighbours(point)
        return (self.slack(points) - self.slack(point)).T / steps

    def _neighbours(self, point: Floats) -> tuple[Floats, Floats]:
        """A row for the step in each parameter, which goes back at a bound, and the steps."""
        if (key := point.tobytes()) != self._moved[0]:
            moved = point + _STEP
            moved = np.where(moved > self.upper, point - _STEP, moved)
            self._moved = key, np.where(self.diagonal, moved, point), moved - point
        return self._moved[1:]


def _normal_loss(squares: Floats, variances: Floats) -> Any:
    """Summed along the last axis, in arch's order. Overwrites `squares`."""
    terms = np.log(variances)
    terms += _LOG_TWO_PI
    squares /= variances
    terms += squares
    return 0.5 * np.add.reduce(terms, axis=-1)
