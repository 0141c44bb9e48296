"""The linear support vector machine's problem, solved by Mehrotra's interior-point method.

scikit-learn has two solvers. libsvm's time grows with the square of the rows or faster. liblinear penalises
the intercept, and with the hinge loss often fails to converge on noisy classes. This one takes a few dozen
weighted least-squares fits, however many rows there are.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

_TOLERANCE = 1e-11
_MOST_STEPS = 300


def minimise_hinge(
    design: np.ndarray, targets: np.ndarray | float, costs: np.ndarray, penalty: float = 1.0
) -> np.ndarray:
    """The b that minimises penalty |b[1:]|² / 2 + sum(costs * max(0, targets - design @ b))."""
    counted = costs > 0
    design, targets, costs = design[counted], np.broadcast_to(targets, costs.shape)[counted], costs[counted]
    estimates, ridge = np.zeros(design.shape[1]), np.append(0.0, np.full(design.shape[1] - 1, penalty))
    # A row is beyond its target by slacks[0] or short of it by slacks[1]. Their prices add up to its cost.
    slacks = np.maximum([-targets, targets], 0) + 1
    prices = np.array([costs, costs]) / 2
    for _ in range(_MOST_STEPS):
        objective = ridge @ estimates**2 / 2 + costs @ slacks[1]
        if np.vdot(slacks, prices) < _TOLERANCE * max(objective, 1e-3 * min(costs.mean(), 1)):
            break
        change, slack_change, price_change = _step(design, ridge, estimates, slacks, prices)
        estimates, slacks, prices = estimates + change, slacks + slack_change, prices + price_change
    else:
        warnings.warn("The linear SVM did not converge. Lower C.", ConvergenceWarning, stacklevel=2)
    # Where one class swamps the other the exact slopes are zero, and rounding must not pass for a signal.
    if np.abs(design[:, 1:] @ estimates[1:]).max() < 1e-6 * min(costs.sum(), 1) * np.abs(targets).max():
        estimates[1:] = 0
    return estimates


def _step(
    design: np.ndarray, ridge: np.ndarray, estimates: np.ndarray, slacks: np.ndarray, prices: np.ndarray
) -> tuple[np.ndarray, ...]:
    """A Newton step towards zero products of slack and price, corrected to keep them all alike."""
    weights = 1 / (slacks / prices).sum(axis=0)
    curvature = (design.T * weights) @ design
    curvature += np.diag(ridge + 1e-14 * curvature.diagonal())
    imbalance = prices[0] @ design - ridge * estimates

    def towards(products: np.ndarray | float) -> tuple[np.ndarray, ...]:
        wanted = products / prices - slacks
        pull = wanted[0] - wanted[1]
        change = np.linalg.solve(curvature, imbalance + (weights * pull) @ design)
        price_change = weights * (pull - design @ change) * [[1.0], [-1.0]]
        slack_change = wanted - slacks / prices * price_change
        length = 1 / max(1.0, -(slack_change / slacks).min() / 0.995, -(price_change / prices).min() / 0.995)
        return change, slack_change, price_change, np.array(length)

    _, slack_change, price_change, length = towards(0.0)
    gap = np.vdot(slacks, prices)
    shrinkage = np.vdot(slacks + length * slack_change, prices + length * price_change) / gap
    *changes, length = towards(shrinkage**3 * gap / slacks.size - slack_change * price_change)
    return tuple(length * change for change in changes)
