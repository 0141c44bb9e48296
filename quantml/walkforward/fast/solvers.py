"""Least squares, ridge and the elastic net for many samples at once, from their cross-products."""

from contextlib import suppress

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.linear_model import enet_path

from quantml.clock.periods import Floats, Mask
from quantml.models.active_set import optimal_slopes
from quantml.models.lasso import is_exact
from quantml.walkforward.fast.moments import Moments
from quantml.walkforward.rows import Positions, slices

MAX_GROWTH = 1e7  # rounding errors that grow by less than this leave eight digits
_IN_CACHE = 256  # samples whose factors fit the processor's cache
NARROW = 64  # with more columns, a library call per sample beats arithmetic on all samples in step
MANY_COLUMNS = 32  # from here, a grid of lassos spends its time on solving, not on sums
_FEW = 24  # with fewer samples too, a descent is quicker by a library call for each


def ridge(moments: Moments, penalties: Floats) -> tuple[Floats, Floats]:
    """Slopes by sample, candidate and column, and the factor by which each solve magnifies rounding errors.

    `penalties` has the slopes' shape. A constant column gets a slope of 0.
    """
    slopes, growth = np.empty(penalties.shape), np.empty(penalties.shape[:2])
    for some in slices(len(slopes), _IN_CACHE):
        sums, size = moments.sums[some].transpose(1, 2, 0), moments.size[some, 1:-1].T
        sums = np.ascontiguousarray(sums) if len(sums) <= NARROW and penalties.shape[1] > 1 else sums
        added = np.zeros((len(sums) - 1, size.shape[1]))
        for candidate in range(penalties.shape[1]):
            added[1:] = penalties[some, candidate].T + (size == 0)
            found, inverse = _solve(sums, added)
            slopes[some, candidate] = found.T
            growth[some, candidate] = ((size + added[1:]) * inverse).max(axis=0)
    return slopes, growth


def _solve(sums: Floats, added: Floats) -> tuple[Floats, Floats]:
    """Slopes, and a rough diagonal of the inverse, for samples along the last axis.

    The Cholesky factor of the sums of [1, x, y] centres the columns and solves forward in its last row, which
    leaves one backward pass. A second pass, on fixed signs, measures the inverse.
    """
    factor = _factor_in_step(sums, added) if len(sums) <= NARROW else _factor_each(sums, added)
    pivots, solved = np.einsum("iis->is", factor[:-1]), np.empty((2, *added.shape))
    solved[0], solved[1] = factor[-1], np.sign(np.sin(np.arange(1, len(added) + 1) ** 2))[:, None]
    for column in range(len(added) - 1, 0, -1):
        now = solved[:, column]
        now -= np.einsum("is,ris->rs", factor[column + 1 : -1, column], solved[:, column + 1 :])
        now /= pivots[column]
    return solved[0, 1:], solved[1, 1:] ** 2 + 1 / pivots[1:] ** 2


def _factor_in_step(sums: Floats, added: Floats) -> Floats:
    """Cholesky factors of small matrices along the last axis, with `added` on the diagonal, or NaN."""
    factor = np.empty((len(sums), *added.shape))
    for column, extra in enumerate(added):
        below = factor[column:, column]
        np.einsum("iks,ks->is", factor[column:, :column], factor[column, :column], out=below)
        np.subtract(sums[column, column:], below, out=below)
        below[0] += extra
        below *= 1 / np.sqrt(below[0])
    return factor


def _factor_each(sums: Floats, added: Floats) -> Floats:
    """Cholesky factors as in `_factor_in_step`, by a LAPACK call for each large matrix."""
    factors = np.full(sums.shape[::-1], np.nan)
    for place, extra in enumerate(added.T):
        matrix = sums[:, :, place].copy()
        # The label's pivot is not used, and must not fail on a perfect fit.
        matrix.flat[:: len(matrix) + 1] += np.append(extra, matrix[-1, -1] + 1)
        with suppress(np.linalg.LinAlgError):
            factors[place] = np.linalg.cholesky(matrix)
    return factors.transpose(1, 2, 0)[:, :-1]


def standardised(sums: Floats, scale: Floats) -> Floats:
    """The cross-products of features and label about their means, each divided by its `scale`."""
    centred = sums[:, 1:, 1:] - sums[:, 1:, :1] * (sums[:, :1, 1:] / sums[:, :1, :1])
    centred /= scale[:, :, None] * scale[:, None, :]
    return centred


def least_norm(products: Floats, size: Floats, cutoff: float) -> tuple[Floats, Mask]:
    """The shortest least-squares slopes, and whether each direction was clearly either absent or present.

    The plain solver drops the directions whose singular value is below `cutoff` times the greatest.
    """
    finite = np.isfinite(products.sum(axis=(1, 2)))
    values, vectors = np.linalg.eigh(np.where(finite[:, None, None], products[:, :-1, :-1], 0))
    greatest = values[:, -1:]
    rounding = np.maximum(greatest, size[:, :-1].max(axis=1, keepdims=True))
    present = values > rounding / MAX_GROWTH
    absent = np.maximum(values, 1e-16 * rounding) <= 0.03 * cutoff**2 * greatest
    along = np.einsum("sij,si->sj", vectors, products[:, :-1, -1]) / np.where(present, values, np.inf)
    slopes = np.einsum("sij,sj->si", vectors, along) * (size[:, :-1] > 0)
    return slopes, finite & (present | absent).all(axis=1)


def elastic_net(
    products: Floats, alpha: Floats, mix: Floats, path_length: int, estimator: BaseEstimator
) -> Floats:
    """Slopes by sample, candidate and column, from mean cross-products and each one's `alpha` and `mix`.

    The ready models are solved exactly. scikit-learn's own stop short of the optimum, and where they stop
    decides close calls between penalties, so their solves start, move and stop as in the plain loop.
    """
    if is_exact(estimator):
        return optimal_slopes(products, alpha, mix)
    count, width = len(products), products.shape[1] - 1
    slopes = np.zeros((*alpha.shape, width))
    in_step = count > _FEW and width <= NARROW and alpha.shape[1] > 1 and mix.all()
    by_column = np.ascontiguousarray(products.transpose(1, 2, 0)) if in_step else products
    with config_context(skip_parameter_validation=True):
        for first in range(0, alpha.shape[1], path_length):
            path, start = slice(first, first + path_length), np.zeros((count, width))
            if not in_step:
                for sample in range(count):
                    slopes[sample, path] = _descend(
                        products[sample], alpha[sample, path], mix[sample, first], start[sample], estimator
                    )
                continue
            for step in range(first, path.stop):
                l1, l2 = alpha[:, step] * mix[:, step], alpha[:, step] * (1 - mix[:, step])
                slopes[:, step], left = _descend_in_step(by_column, l1, l2, start, estimator)
                for sample in left:
                    slopes[sample, step] = _descend(
                        products[sample], alpha[sample, [step]], mix[sample, step], start[sample], estimator
                    )
                start = slopes[:, step]
    return slopes


def _descend(products: Floats, alphas: Floats, mix: float, start: Floats, estimator: BaseEstimator) -> Floats:
    """The library's own descent. Given the cross-products, it reads only the shape of X and the norm of y."""
    return enet_path(
        np.zeros((1, len(start))),
        np.sqrt(np.maximum(products[-1, -1:], 0)),
        precompute=np.ascontiguousarray(products[:-1, :-1]),
        Xy=products[-1, :-1].copy(),
        alphas=alphas,
        l1_ratio=mix,
        coef_init=start.copy(),
        tol=estimator.tol,
        max_iter=estimator.max_iter,
        check_input=False,
        copy_X=False,
    )[1].T


def _descend_in_step(
    products: Floats, l1: Floats, l2: Floats, start: Floats, estimator: BaseEstimator
) -> tuple[Floats, Positions]:
    """One descent for all samples, which run along the last axis, and the few that it leaves unfinished."""
    slopes, result, places = start.T.copy(), start.copy(), np.arange(len(l1))
    squares = np.einsum("iis->is", products)[:-1].copy()
    free = squares > 0
    live, due = np.ones(len(l1), bool), np.ones(len(l1), bool)
    for sweep in range(estimator.max_iter):
        if due.any():
            gap, slack = _duality_gap(products, slopes, l1, l2)
            done = due & (gap <= estimator.tol * products[-1, -1]) & ((gap >= 0) | (sweep > 0))
            result[places[done]], live = slopes.T[done], live & ~done
            # A column this far from entering is 0 at the optimum (Fercoq, Gramfort and Salmon's safe rule).
            free &= ~due | (slack * l1 <= np.sqrt(2 * np.abs(gap) * (squares + l2)))
            slopes *= free
        if live.sum() <= 2 * sweep:  # the library would by now be quicker
            break
        if live.mean() < 0.6:
            kept = (
                np.compress(live, array, axis=-1)
                for array in (products, slopes, squares, free, l1, l2, places, live)
            )
            products, slopes, squares, free, l1, l2, places, live = kept
        before, gain, low = slopes.copy(), np.where(free, 1 / (squares + l2), 0), -l1
        for column, products_with in enumerate(products[:-1]):
            slopes[column] = 0
            correlation = products_with[-1] - np.einsum("is,is->s", products_with[:-1], slopes)
            slopes[column] = (correlation - np.minimum(np.maximum(correlation, low), l1)) * gain[column]
        largest = np.abs(slopes).max(axis=0)
        due = live & ((largest == 0) | (np.abs(slopes - before).max(axis=0) <= estimator.tol * largest))
    return result, places[live]


def _duality_gap(products: Floats, slopes: Floats, l1: Floats, l2: Floats) -> tuple[Floats, Floats]:
    """A bound on each objective's distance from its least value, and how far each column is from entering."""
    xy, yy = products[-1, :-1], products[-1, -1]
    correlation = xy - np.einsum("ijs,js->is", products[:-1, :-1], slopes) - l2 * slopes
    strongest = np.maximum(np.abs(correlation).max(axis=0), l1)
    with_y = yy - np.einsum("is,is->s", xy, slopes)
    residual = with_y - np.einsum("is,is->s", correlation, slopes)
    shrink = l1 / strongest
    gap = (1 + shrink**2) / 2 * residual + l1 * np.abs(slopes).sum(axis=0) - shrink * with_y
    return gap, 1 - np.abs(correlation) / strongest
