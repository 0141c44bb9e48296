"""The exact lasso and elastic net, by an active-set method on the cross-products.

Once it is known which slopes are not zero (the active set) and their signs, they solve a linear system. So,
starting from the solution for the next larger penalty:

1. Add some of the columns whose covariance with the residual exceeds the L1 penalty, and solve the system.
2. Move towards that solution. A slope that reaches zero leaves the set, and the solution is updated.
3. Stop when no column enters or leaves. These are the optimality (KKT) conditions.

Every move lowers the objective, so the method ends. Unlike coordinate descent, it takes no longer on nearly
collinear columns. Many small problems are first tried together, by changing all wrong signs at once.
"""

import numpy as np
from scipy.linalg.lapack import dposv, dpotrs

from quantml.clock.periods import Floats

# A ridge of this share of each variance picks the shortest of the optima on exactly collinear columns.
_TIE_BREAK = 1e-10
_ROUNDING = 1e-14
_MANY_SAMPLES, _FEW_COLUMNS, _TRIES = 8, 64, 6


def optimal_slopes(products: Floats, alpha: Floats, l1_ratio: Floats) -> Floats:
    """Slopes by sample, candidate and column; NaN where rounding has spoilt the cross-products.

    `products` holds each sample's covariance matrix of the columns and, last, the label. `alpha` and
    `l1_ratio` are by sample and candidate, and mean what they do to scikit-learn's `ElasticNet`.
    """
    gram, xy = np.ascontiguousarray(products[:, :-1, :-1]), products[:, -1, :-1]
    spreads = np.sqrt(np.maximum(np.einsum("sii->si", products), 0))
    ties, (count, width) = _TIE_BREAK * spreads[:, :-1] ** 2, xy.shape
    slopes, latest = np.empty((*alpha.shape, width)), np.zeros((count, width))
    l1, l2 = alpha * l1_ratio, alpha * (1 - l1_ratio)
    for candidate in np.argsort(-l1.sum(axis=0)):
        problems = gram, xy, spreads, l1[:, candidate], l2[:, candidate, None] + ties, latest
        left = (
            _pivot_together(*problems) if count >= _MANY_SAMPLES and width <= _FEW_COLUMNS else range(count)
        )
        for sample in left:
            latest[sample] = _minimise(*(each[sample] for each in problems))
        slopes[:, candidate] = latest
        latest[np.isnan(latest)] = 0
    return _shared_evenly(gram, slopes)


def _shared_evenly(gram: Floats, slopes: Floats) -> Floats:
    """Give copies of a column equal slopes. So slight a ridge makes them equal to only six digits."""
    variances = np.einsum("sii->si", gram)
    least = variances * (0.5 - _ROUNDING)
    is_copy = np.abs(gram) - least[:, None] > least[:, :, None]
    if np.count_nonzero(is_copy) <= np.count_nonzero(variances > 0):
        return slopes
    return slopes @ (is_copy * np.sign(gram) / np.maximum(is_copy.sum(axis=1, keepdims=True), 1))


def _excess(covariance: Floats, spreads: Floats, l1: Floats, slopes: Floats) -> Floats:
    """By how much more than rounding each column's covariance with the residual exceeds the penalty."""
    size = (np.abs(slopes) * spreads[..., :-1]).sum(axis=-1, keepdims=True) + spreads[..., -1:]
    return np.abs(covariance) - l1 - _ROUNDING * size * spreads[..., :-1]


def _minimise(gram: Floats, xy: Floats, spreads: Floats, l1: Floats, ridge: Floats, start: Floats) -> Floats:
    """One sample's slopes for one penalty."""
    slopes, signs, seen = start.copy(), np.sign(start), set()
    while True:
        is_solved = True
        if len(active := signs.nonzero()[0]):
            matrix, sides = gram.take(active, 0).take(active, 1), signs[active]
            matrix.flat[:: len(active) + 1] += ridge[active]
            factor, goal, failed = dposv(matrix.T, xy[active] - l1 * sides, lower=True, overwrite_a=True)
            if failed or not np.isfinite(goal.sum() + slopes.sum()):
                return np.full(len(slopes), np.nan)
            is_solved = (goal * sides).min() >= 0
            slopes[active] = goal if is_solved else _move(factor, sides, slopes[active], goal)
            signs = np.sign(slopes)
        state = signs.tobytes(), is_solved
        if state not in seen:  # if it comes back, only rounding made columns enter
            seen.add(state)
            covariance = xy - gram @ slopes
            excess = np.where(signs, 0, _excess(covariance, spreads, l1, slopes))
            entering = (excess > 0).nonzero()[0]
            most = 10 + len(active) // 6  # of more, too many would have to leave again
            if len(entering) > most:
                entering = entering[np.argsort(-excess[entering], kind="stable")[:most]]
            signs[entering] = np.sign(covariance[entering])
            is_solved &= not len(entering)
        if is_solved:
            return slopes


def _move(factor: Floats, signs: Floats, start: Floats, goal: Floats) -> Floats:
    """Go from `start` towards `goal`, holding at zero each slope that gets there.

    `factor` is the system's Cholesky factor. Holding a slope moves the goal along a column of the inverse,
    less its part along the columns of those already held.
    """
    now, goal, free = start * signs, goal * signs, signs.copy()
    held, count = np.empty((len(now), len(now))), 0
    while len(crossing := (goal < 0).nonzero()[0]):
        shares = now[crossing] / (now[crossing] - goal[crossing])
        first = np.lexsort((goal[crossing], shares))[0]
        column, unit = crossing[first], np.zeros(len(now))
        now = np.maximum(now + shares[first] * (goal - now), 0)
        unit[column] = free[column]
        direction = dpotrs(factor, unit, lower=True)[0] * free - held[:count, column] @ held[:count]
        goal -= direction * (goal[column] / direction[column])
        held[count], count = direction / np.sqrt(direction[column]), count + 1
        now[column] = goal[column] = free[column] = held[:count, column] = 0
    return goal * signs


def _pivot_together(
    gram: Floats, xy: Floats, spreads: Floats, l1: Floats, ridge: Floats, slopes: Floats
) -> list[int]:
    """Overwrite `slopes` where a few rounds of block pivoting meet the conditions. Gives the rest."""
    left, signs, l1 = np.arange(len(slopes)), np.sign(slopes), l1[:, None]
    found = slopes
    for attempt in range(_TRIES):
        if attempt or signs.any():
            active = signs != 0
            matrices = gram * (active[:, :, None] & active[:, None, :])
            np.einsum("sii->si", matrices)[:] += np.where(active, ridge, 1)
            found = np.linalg.solve(matrices, ((xy - l1 * signs) * active)[:, :, None])[:, :, 0]
        covariance = xy - np.einsum("sij,sj->si", gram, found)
        entering = (signs == 0) & (_excess(covariance, spreads, l1, found) > 0)
        wanted = np.where(entering, np.sign(covariance), signs * (found * signs > 0))
        is_wrong = (wanted != signs).any(axis=1)
        slopes[left[~is_wrong]], signs = found[~is_wrong], wanted
        if not is_wrong.all():
            left, signs, gram, xy, spreads, l1, ridge = (
                each[is_wrong] for each in (left, signs, gram, xy, spreads, l1, ridge)
            )
        if not len(left):
            break
    return left.tolist()
