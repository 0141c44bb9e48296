"""Least squares, ridge, lasso and elastic net: every window, fold and penalty from running totals.

1. Take the fits in groups whose totals fit in memory, and make one pass over each group's rows.
2. Solve every fold for every candidate, score it on its test side's cross-products, and choose.
3. Solve each window with its choice, and forecast.
4. Where a window has drifted so far from the group's origin that digits are lost, try it in a new group.
   A fit that still cannot be trusted is left unsolved.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.execution.progress import progress
from quantml.walkforward.fast import solvers
from quantml.walkforward.fast.moments import BLOCK, Features, Moments, Totals, blocks, concat_ranges
from quantml.walkforward.fast.recognise import Linear
from quantml.walkforward.fast.runs import Entries
from quantml.walkforward.fast.solution import Solution, best, scaler_divisor, tuners
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions

GROUP_BYTES = 2.5e9  # for the running totals
BATCH_BYTES = 3e7  # for one array of the samples that are solved together
_MAX_GROUP = 2048
_ALWAYS_WIDTH = 150
_MAX_ERROR_GROWTH = 1e6


@dataclass(frozen=True, eq=False)
class _Prepared:
    """What the imputer and the scalers learn from each sample: a value per feature, and the label's last."""

    fill: Floats
    scale: Floats

    def __getitem__(self, samples: Positions) -> "_Prepared":
        return _Prepared(self.fill[samples], self.scale[samples])


def _is_wide(plan: Plan, columns: int) -> Mask:
    """Which fits have so many more columns than rows that solvers which work on the rows are quicker."""
    return columns > np.maximum(plan.size, _ALWAYS_WIDTH)


def suits_totals(linear: Linear, plan: Plan) -> bool:
    """False for a grid of lassos on many columns and few rows, whose time goes on solving, not on sums."""
    is_grid = linear.tuning is not None and linear.tuning.path_length == 1
    is_sparse = linear.kind in ("Lasso", "ElasticNet") and "Interactions" not in linear.steps
    width = len(plan.rows.columns)
    return not (is_grid and is_sparse and width > solvers.MANY_COLUMNS and plan.size.min() < 20 * width)


class Regressions:
    """The walk-forward of one linear regression."""

    def __init__(self, linear: Linear, plan: Plan) -> None:
        self.linear, self.plan, self.tuning = linear, plan, linear.tuning
        self.features, self.entries = Features(linear, plan.rows), Entries(plan)
        self.alpha, self.mix = linear.setting("alpha"), linear.setting("l1_ratio", 1.0)
        self.solution, self.tuner = Solution.blank(plan, self.features.names), tuners(plan)
        if "Interactions" not in linear.steps:  # with them, the slopes are not those of the rows' columns
            self.solution.linear = np.full((len(plan), 3, len(plan.rows.columns) + 1), np.nan)
        self.chose = np.full(len(plan), self.tuning is None)
        width = 2 + len(self.features.names) + len(self.features.missing)
        self.sample_bytes = 8 * width * max(width, len(self.alpha))
        self.total_bytes = 8 * width**2 * (1 if plan.half_life is None else 2)

    def solve(self, label: str) -> Solution:
        """Solve as many fits as can be trusted."""
        fits = np.flatnonzero(~_is_wide(self.plan, len(self.features.names)))
        groups: list[Positions] = [fits[places] for places in blocks(0, len(fits), _MAX_GROUP)]
        with progress(len(fits), label) as self.advance:
            while groups:
                groups[:1] = [group for group in self._group(groups[0]) if len(group)]
        return self.solution

    def _group(self, fits: Positions) -> list[Positions]:
        """Solve a group of fits. Gives the groups to try in its place."""
        plan = self.plan
        samples = self.entries.samples(fits, plan.tunes[fits], self.tuning.splitter if self.tuning else None)
        most = GROUP_BYTES / self.total_bytes
        if samples.runs.size > most and len(np.unique(samples.runs)) > most:
            return np.array_split(fits, 2) if len(fits) > 1 else []
        totals = Totals(plan, self.features, self.entries, samples)
        step = max(int(BATCH_BYTES * len(fits) / (self.sample_bytes * (len(fits) + len(samples.owner)))), 1)
        drifted = np.concatenate([self._batch(totals, places) for places in blocks(0, len(fits), step)])
        again = fits[drifted & (plan.start[fits] != plan.start[fits[0]])]
        if not len(again):
            return []
        waiting = fits[~self.chose[self.tuner[fits]] & np.isin(self.tuner[fits], again)]
        return np.array_split(np.union1d(again, waiting), 2)

    def _batch(self, totals: Totals, places: Positions) -> Mask:
        """Solve some of a group's fits. Says which of them a nearer origin might save."""
        fits, solution = totals.samples.fits[places], self.solution
        unweighted = totals.of(places)
        prepared = self._prepared(unweighted, totals.origin)
        moments = self._training(totals, places, places, unweighted, prepared)
        error_growth = np.maximum(moments.error_growth, unweighted.error_growth)
        if self.tuning is not None:
            error_growth = np.maximum(error_growth, self._tune(totals, places, moments, prepared))
        tuner = self.tuner[fits]
        choice = solution.choice[fits] = solution.choice[tuner]
        unit = solution.alpha_unit[fits] = solution.alpha_unit[tuner]
        alpha, mix = (self.alpha[choice] * unit)[:, None], self.mix[choice][:, None]
        intercept, slopes, trusted = self._fit(moments, prepared.scale, alpha, mix, final=True)
        trusted &= self.chose[tuner] & (error_growth < _MAX_ERROR_GROWTH) & self._keeps_columns(unweighted)
        trusted &= self._forecast(fits, totals.origin, intercept[:, 0], slopes[:, 0], prepared.fill)
        solution.coefficients[fits] = slopes[:, 0] * prepared.scale[:, :-1]
        solution.solved[fits] = trusted
        if (terms := solution.linear) is not None:
            terms[fits, 0], terms[fits, 1] = totals.origin, prepared.fill
            terms[fits, 2] = np.where(trusted[:, None], np.hstack([slopes[:, 0], intercept]), np.nan)
        self.advance(int(trusted.sum()))
        return ~trusted & ~(error_growth < 100)

    def _prepared(self, moments: Moments, origin: Floats) -> _Prepared:
        count = moments.sums[:, 0, :1]
        scale = scaler_divisor(moments.sum_squares / count, moments.mean + origin, count)
        if not self.linear.scales:
            scale[:, :-1] = 1
        if "TransformedTargetRegressor" not in self.linear.steps:
            scale[:, -1] = 1
        return _Prepared(moments.mean, scale)

    def _training(
        self, totals: Totals, samples: Positions, places: Positions, plain: Moments, prepared: _Prepared
    ) -> Moments:
        """What the estimator learns from. Only it sees the weights."""
        return (plain if self.plan.half_life is None else totals.of(samples, places)).filled(prepared.fill)

    def _keeps_columns(self, moments: Moments) -> Mask | np.bool_:
        """False where the imputer would drop an empty column, and warn of it."""
        if not len(moments.missing) or self.linear.steps["SimpleImputer"].keep_empty_features:
            return np.True_
        return (moments.sums[:, 0, moments.width :] < moments.sums[:, 0, :1]).all(axis=1)

    def _tune(self, totals: Totals, places: Positions, windows: Moments, prepared: _Prepared) -> Floats:
        """Make the choices of the tuned fits. Gives the worst loss of digits among each fit's folds."""
        assert self.tuning is not None
        samples, solution, error_growth = totals.samples, self.solution, np.ones(len(places))
        folds = np.arange(*np.searchsorted(samples.owner, [places[0], places[-1] + 1]))
        if not len(folds):
            return error_growth
        owner = samples.owner[folds] - places[0]
        alpha = np.tile(self.alpha, (len(places), 1))
        if self.tuning.relative:
            sums, scale = windows.sums, prepared.scale
            correlation = (sums[:, 1:-1, -1] - sums[:, 0, 1:-1] * windows.mean[:, -1:]) / (
                scale[:, :-1] * scale[:, -1:]
            )
            units = np.abs(correlation).max(axis=1, keepdims=True) / (sums[:, 0, :1] * self.mix)
            alpha *= np.where(units > 1e-14, units, np.nan)
        scores, trusted, fold_growth = self._scores(totals, folds, prepared[owner], alpha[owner])
        tuned, first = np.unique(owner, return_index=True)
        fits, choice = samples.fits[places[tuned]], best(np.add.reduceat(scores, first))
        solution.choice[fits], self.chose[fits] = choice, np.logical_and.reduceat(trusted, first)
        if self.tuning.relative:
            solution.alpha_unit[fits] = units[tuned, choice]
        error_growth[tuned] = np.maximum.reduceat(fold_growth, first)
        return error_growth

    def _scores(
        self, totals: Totals, folds: Positions, prepared: _Prepared, alpha: Floats
    ) -> tuple[Floats, Mask, Floats]:
        """Each fold's scores by candidate, whether they can be trusted, and its loss of digits."""
        assert self.tuning is not None
        samples, scoring = totals.samples, self.tuning.scoring
        intercept, slopes, fill, trusted, error_growth = self._fit_folds(totals, folds, prepared, alpha)
        weighted = self.plan.half_life is not None and self.tuning.weighs_scores
        test = totals.of(
            len(samples.fits) + len(samples.owner) + folds, samples.owner[folds] if weighted else None
        )
        errors, growth = test.squared_errors(intercept, slopes, fill)
        growth, total = growth.max(axis=1), test.sums[:, 0, 0]
        if scoring in (None, "r2"):
            total = test.sum_squares[:, -1]
            growth = np.maximum(growth, test.size[:, test.width - 1] / total)
        scores = -((errors / total[:, None]) ** (0.5 if scoring == "neg_root_mean_squared_error" else 1))
        error_growth = np.maximum(error_growth, growth / 100)  # scores need fewer digits
        return scores, trusted & (error_growth < _MAX_ERROR_GROWTH), error_growth

    def _fit_folds(
        self, totals: Totals, folds: Positions, prepared: _Prepared, alpha: Floats
    ) -> list[np.ndarray]:
        assert self.tuning is not None
        trains = len(totals.samples.fits) + folds
        source: Positions = np.arange(len(folds))
        if self.tuning.prepares_folds and self.plan.half_life is None:  # expanding windows repeat their folds
            kept, source = totals.distinct(trains)
            folds, trains, alpha = folds[kept], trains[kept], alpha[kept]
        unweighted = totals.of(trains)
        if self.tuning.prepares_folds:
            prepared = self._prepared(unweighted, totals.origin)
        moments = self._training(totals, trains, totals.samples.owner[folds], unweighted, prepared)
        mix = np.broadcast_to(self.mix, alpha.shape)
        intercept, slopes, trusted = self._fit(moments, prepared.scale, alpha, mix, final=False)
        trusted &= moments.sums[:, 0, 0] > 1e-100  # the plain loop puts a floor under weights
        error_growth = np.maximum(moments.error_growth, unweighted.error_growth)
        return [found[source] for found in (intercept, slopes, prepared.fill, trusted, error_growth)]

    def _fit(
        self, moments: Moments, scale: Floats, alpha: Floats, mix: Floats, *, final: bool
    ) -> tuple[Floats, Floats, Mask]:
        """Intercepts and slopes in the rows' units, by sample and candidate, and which samples to trust."""
        count = moments.sums[:, 0, 0]
        if self.linear.kind in ("Lasso", "ElasticNet"):
            products = solvers.standardised(moments.sums, scale) / count[:, None, None]
            trusted = np.isfinite(products).all(axis=(1, 2)) & np.isfinite(alpha).all(axis=1)
            trusted &= moments.error_growth < _MAX_ERROR_GROWTH
            length = 1 if final or self.tuning is None else self.tuning.path_length
            slopes = np.zeros((*alpha.shape, scale.shape[1] - 1))
            slopes[trusted] = solvers.elastic_net(
                products[trusted], alpha[trusted], mix[trusted], length, self.linear.estimator
            )
            trusted &= np.isfinite(slopes.sum(axis=(1, 2)))
            slopes *= (scale[:, -1:] / scale[:, :-1])[:, None]
        else:
            slopes, growth = solvers.ridge(moments, alpha[:, :, None] * scale[:, None, :-1] ** 2)
            # Scores need fewer digits. And on a long window the plain ridge solves these very equations.
            limit = np.maximum(solvers.MAX_GROWTH, 1e4 * count * alpha.all(axis=1)) * (1 if final else 1e3)
            trusted = growth.max(axis=1) < limit
            if self.linear.kind == "LinearRegression":
                self._solve_collinear(moments, scale, growth[:, 0], slopes[:, 0], trusted)
        intercept = moments.mean[:, -1:] - np.einsum("sci,si->sc", slopes, moments.mean[:, :-1])
        return intercept, slopes, trusted

    def _solve_collinear(
        self, moments: Moments, scale: Floats, growth: Floats, slopes: Floats, trusted: Mask
    ) -> None:
        """Solve again, in place, where plain least squares might drop a direction."""
        cutoff = self.linear.estimator.tol
        sum_squares = moments.sum_squares[:, :-1] / scale[:, :-1] ** 2
        least = np.where(moments.size[:, 1:-1] > 0, sum_squares, np.inf).min(axis=1)
        trusted &= growth * sum_squares.sum(axis=1) / least * cutoff**2 < 0.01
        if not trusted.all():
            doubtful, scale = ~trusted, scale[~trusted]
            products = solvers.standardised(moments.sums[doubtful], scale)
            found, trusted[doubtful] = solvers.least_norm(
                products, moments.size[doubtful, 1:] / scale**2, cutoff
            )
            slopes[doubtful] = found * scale[:, -1:] / scale[:, :-1]

    def _forecast(
        self, fits: Positions, origin: Floats, intercept: Floats, slopes: Floats, fill: Floats
    ) -> Mask:
        """Forecast the rows that these fits serve. Says which fits gave a number for each."""
        serves, finite = self.plan.serves, np.ones(len(fits), bool)
        counts = serves[fits + 1] - serves[fits]
        pieces: Iterable[tuple[Positions, int | Positions]] = (
            (rows, place) for place, k in enumerate(fits) for rows in blocks(serves[k], serves[k + 1], BLOCK)
        )
        if counts.sum() <= BLOCK:  # as in a series: one call takes every fit
            pieces = [(concat_ranges(serves[fits], counts), np.repeat(np.arange(len(fits)), counts))]
        for rows, place in pieces:
            values = self.features.at(rows) - origin[:-1]
            if len(self.features.missing):
                np.copyto(values, fill[place, :-1], where=np.isnan(values))
            moves = np.einsum("ri,ri->r", values, slopes[place]) if np.ndim(place) else values @ slopes[place]
            self.solution.forecasts[rows - serves[0], 0] = forecasts = origin[-1] + (intercept[place] + moves)
            if not np.isfinite(forecasts).all():
                finite[np.broadcast_to(place, rows.shape)[~np.isfinite(forecasts)]] = False
        return finite
