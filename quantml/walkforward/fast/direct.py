"""Least squares and ridge, solved window by window where running totals cannot help.

That is where each fit has rows of its own, or more columns than rows. Each sample is prepared once, and its
smaller Gram matrix, of columns or (the dual form) of rows, serves every penalty.
"""

from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from quantml.clock.periods import Floats
from quantml.execution.parallel import parallel_map
from quantml.execution.progress import progress
from quantml.walkforward.fast.recognise import Linear
from quantml.walkforward.fast.solution import Solution, best, scaler_divisor
from quantml.walkforward.plan import Plan

_TASKS = 16  # each is sent the plan
_LEAST_SINGULAR = 1e-5  # of the greatest: below this, the plain least squares might drop a direction


class _UnsolvedError(Exception):
    """The plain loop would refuse, flag or warn of this fit, or its digits cannot be trusted."""


class _Preparation(NamedTuple):
    """What the imputer and the scaler learn."""

    mean: Floats
    scale: Floats


class _Solved(NamedTuple):
    k: int
    choice: int
    slopes: Floats
    forecasts: Floats


def can_solve(linear: Linear, plan: Plan) -> bool:
    """Whether this module models the estimator, its steps and the plan's weights."""
    is_plain = linear.steps.keys() <= {"SimpleImputer", "StandardScaler"} and plan.half_life is None
    is_ridge = linear.kind == "Ridge" and bool((linear.setting("alpha") > 0).all())
    return is_plain and (is_ridge or linear.kind == "LinearRegression")


def solve(
    linear: Linear, plan: Plan, solution: Solution, spans: list[range], label: str, jobs: int | None
) -> None:
    """Add to the solution the fits of these spans, each of which starts with a tuned one."""
    tasks = [spans[first::_TASKS] for first in range(min(_TASKS, len(spans)))]
    results = parallel_map(_Windows(linear, plan).solve, tasks, n_jobs=jobs)
    with closing(results), progress(sum(map(len, spans)), label) as advance:
        for _, fits in results:
            for k, choice, slopes, forecasts in fits:
                solution.choice[k], solution.solved[k], solution.coefficients[k] = choice, True, np.nan
                solution.coefficients[k, plan.columns(k)] = slopes
                solution.forecasts[plan.serves[k] - plan.serves[0] :][: len(forecasts), 0] = forecasts
            advance(len(fits))


@dataclass(frozen=True, eq=False)
class _Windows:
    linear: Linear
    plan: Plan

    def solve(self, spans: list[range]) -> list[_Solved]:
        """The fits of these spans, each up to the first that cannot be solved."""
        fits = []
        for span in spans:
            with suppress(_UnsolvedError), np.errstate(all="ignore"):
                choice = 0 if self.linear.tuning is None else None
                for k in span:
                    fits.append(self._fit(k, choice))
                    choice = fits[-1].choice
        return fits

    def _fit(self, k: int, choice: int | None) -> _Solved:
        own, place = self.plan.own(k)
        train, y = own.training(place)
        X = np.ascontiguousarray(own.rows.X[train], dtype=float)
        Z, preparation = self._prepare(X)
        if choice is None:
            choice = self._choose(own, place, X, Z, y)
        slopes = self._slopes(Z, y - y.mean(), self.linear.setting("alpha")[[choice]])[:, 0]
        served = self.plan.rows.X[self.plan.served(k)][:, self.plan.columns(k)].astype(float)
        if self.plan.vintages is not None:
            served = np.where(np.isnan(served), self.plan.vintages.fill_values(k, X), served)
        forecasts = y.mean() + self._apply(preparation, served) @ slopes
        if not np.isfinite(forecasts).all():
            raise _UnsolvedError
        return _Solved(k, choice, slopes, forecasts)

    def _choose(self, plan: Plan, k: int, X: Floats, Z: Floats, y: Floats) -> int:
        """The candidate with the best mean score over the fit's inner folds."""
        tuning, alphas, scores = self.linear.tuning, self.linear.setting("alpha"), []
        assert tuning is not None
        for train, test in plan.inner_folds(k, tuning.splitter):
            if tuning.prepares_folds:
                inside, preparation = self._prepare(X[train])
                outside = self._apply(preparation, X[test])
            else:
                inside, outside = (Z[rows] - Z[train].mean(axis=0) for rows in (train, test))
            mean = y[train].mean()
            errors = (y[test] - mean)[:, None] - outside @ self._slopes(inside, y[train] - mean, alphas)
            loss = (errors**2).mean(axis=0) / (y[test].var() if tuning.scoring in (None, "r2") else 1)
            scores.append(-(loss ** (0.5 if tuning.scoring == "neg_root_mean_squared_error" else 1)))
        if not scores or not np.isfinite(scores).all():
            raise _UnsolvedError
        return int(best(np.sum(scores, axis=0)))

    def _prepare(self, X: Floats) -> tuple[Floats, _Preparation]:
        """The rows imputed, centred and scaled as the pipeline would, with what it learnt."""
        mean = X.mean(axis=0)
        if len(gaps := np.flatnonzero(np.isnan(mean))):
            imputer, counts = self.linear.steps.get("SimpleImputer"), (~np.isnan(X[:, gaps])).sum(axis=0)
            if imputer is None or not (counts.all() or imputer.keep_empty_features):
                raise _UnsolvedError
            mean[gaps] = np.nansum(X[:, gaps], axis=0) / np.maximum(counts, 1)
        Z, scale = X - mean, np.ones(len(mean))
        Z[:, gaps] = np.where(np.isnan(X[:, gaps]), 0, Z[:, gaps])
        if self.linear.scales:
            scale = scaler_divisor(np.einsum("ij,ij->j", Z, Z) / len(Z), mean, len(Z))
            Z *= 1 / scale
        return Z, _Preparation(mean, scale)

    def _apply(self, preparation: _Preparation, X: Floats) -> Floats:
        Z = (X - preparation.mean) / preparation.scale
        return np.where(np.isnan(Z), 0, Z) if "SimpleImputer" in self.linear.steps else Z

    def _slopes(self, Z: Floats, y: Floats, alphas: Floats) -> Floats:
        """Column by penalty, for centred rows."""
        if not np.isfinite(Z.sum()):
            raise _UnsolvedError
        if self.linear.kind == "LinearRegression":
            slopes, _, rank, _ = np.linalg.lstsq(Z, y[:, None], rcond=_LEAST_SINGULAR)
            if rank < Z.shape[1]:
                raise _UnsolvedError
            return slopes.astype(float)
        is_dual = Z.shape[1] > len(Z)
        gram, right = (Z @ Z.T, y) if is_dual else (Z.T @ Z, y @ Z)
        found = np.column_stack([_penalised(gram, right, alpha) for alpha in alphas])
        return Z.T @ found if is_dual else found


def _penalised(gram: Floats, right: Floats, alpha: float) -> Floats:
    """Solve (gram + alpha I) x = right."""
    matrix = gram.copy()
    matrix.flat[:: len(matrix) + 1] += alpha
    _, solution, failed = dposv(matrix.T, right, lower=True, overwrite_a=True)
    if failed or gram.diagonal().max() > 1e8 * alpha:
        raise _UnsolvedError
    return solution
