"""Maximum likelihood for ARMA and GARCH, with each recursion run as one linear filter.

statsmodels and arch define the answers. These start where they start and maximise the same likelihoods, but
build no model object, and need few evaluations. Each gives None if its search fails. No fit starts from
another vintage's estimates, so a forecast does not depend on which dates are asked for. Terms that the data
do not need give a likelihood several peaks, and the two searches may then climb different ones.
"""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import minimize
from scipy.signal import lfilter

from quantml.clock.periods import Floats

_ONE = np.ones(1)


def arma_forecasts(values: Floats, p: int, q: int, horizon: int) -> Floats | None:
    """The next `horizon` values of a standardised series without gaps, by the exact Gaussian likelihood."""
    if p + q == 0:
        return np.full(horizon, values.mean())
    order = max(p, q)
    inputs = np.vstack([np.zeros((order, len(values))), np.ones(len(values)), values])
    states, transition, coefficients = np.eye(order + 2, order), np.eye(order, k=1), np.eye(2, order + 1)
    coefficients[1] = coefficients[0]

    def fit(free: Floats) -> tuple[float, float, Floats]:
        """The loss, the mean and the last state. Innovations are linear in the mean and the first state."""
        coefficients[0, 1 : p + 1], coefficients[1, 1 : q + 1] = _stable(free[:p]), _stable(free[p:])
        transition[:, 0], gain = -coefficients[0, 1:], coefficients[1, 1:] - coefficients[0, 1:]
        pairs = (transition[:, None, :, None] * transition[:, None]).reshape(order**2, -1)
        prior = np.linalg.solve(np.eye(order**2) - pairs, np.outer(gain, gain).ravel()).reshape(order, order)
        filtered, last = lfilter(*coefficients, inputs, zi=states)
        products = filtered @ filtered.T
        weighted = prior @ products[:order]
        spread = states[:order] + weighted[:, :order]
        first = np.linalg.solve(spread, weighted[:, order:])
        (ones, shared), (_, total) = products[order:, order:] - products[order:, :order] @ first
        mean = shared / ones
        state = mean * last[-2] - last[-1] + (first[:, 1] - mean * first[:, 0]) @ last[:order]
        return np.log(total - mean * shared) + np.log(np.linalg.det(spread)) / len(values), mean, state

    def loss(free: Floats) -> tuple[float, Floats]:
        here = fit(free)[0]
        return here / 2, np.array([fit(free + step)[0] - here for step in 1e-7 * np.eye(p + q)]) / 2e-7

    try:
        with np.errstate(all="ignore"):
            found = minimize(loss, _arma_start(values, p, q), jac=True, method="L-BFGS-B")
            _, mean, state = fit(found.x)
    except np.linalg.LinAlgError:
        return None
    path = np.array([mean + (np.linalg.matrix_power(transition, step) @ state)[0] for step in range(horizon)])
    return path if found.success and np.isfinite(found.fun + path.sum()) else None


def _stable(free: Floats) -> list[float]:
    """A lag polynomial after its leading 1, with no root inside the unit circle, from any real numbers."""
    lags: list[float] = []
    for number in free.tolist():
        partial = number / (1 + number * number) ** 0.5
        lags = [*(lag + partial * mirror for lag, mirror in zip(lags, lags[::-1], strict=True)), partial]
    return lags


def _free(lags: Floats) -> Floats:
    """What `_stable` turns into these lags; zeros if they are not stable."""
    partials = np.zeros(len(lags))
    for place in reversed(range(len(lags))):
        partials[place] = last = lags[place]
        if not abs(last) < 1:
            return np.zeros(len(partials))
        lags = (lags[:place] - last * lags[:place][::-1]) / (1 - last**2)
    return partials / np.sqrt(1 - partials**2)


def _lags(values: Floats, count: int) -> Floats:
    """A row for each period that has `count` values before it, which holds them from the latest back."""
    return sliding_window_view(values, count + 1)[:, -2::-1] if count else np.empty((len(values), 0))


def _arma_start(values: Floats, p: int, q: int) -> Floats:
    """Hannan and Rissanen's regression on past values, and on the residuals of an autoregression."""
    count, past = len(values) - max(3 * q, p), _lags(values, 2 * q)
    residuals = values[2 * q :] - past @ np.linalg.lstsq(past, values[2 * q :])[0]
    design = np.hstack([_lags(values, p)[-count:], _lags(residuals, q)[-count:]])
    slopes = np.linalg.lstsq(design, values[-count:])[0].astype(float)
    return np.append(_free(-slopes[:p]), _free(slopes[p:]))


def garch_variances(values: Floats, p: int, q: int, horizon: int) -> Floats | None:
    """The variance of each of the next `horizon` periods, for returns of unit variance and constant mean."""
    count, level = len(values), values.mean()
    decay = 0.94 ** np.arange(min(75, count))
    before = (
        decay @ (values[: len(decay)] - level) ** 2 / decay.sum()
    )  # stands for the periods before the first
    squares, variances = np.full(p + count, before), np.full(q + count, before)
    polynomial, latest = np.ones(q + 1), [np.nan]

    def loss(estimates: Floats) -> float:
        """Minus the log likelihood. It leaves its series in `squares` and `variances`."""
        latest[:] = mean, omega, *lags = estimates.tolist()
        np.square(values - mean, out=squares[p:])
        shocks = sum((lags[lag - 1] * squares[p - lag : -lag] for lag in range(1, p + 1)), omega)
        for lag in range(q):
            shocks[lag] += before * sum(lags[p + lag :])
            polynomial[lag + 1] = -lags[p + lag]
        variances[q:] = own = lfilter(_ONE, polynomial, shocks) if q else shocks
        return float((np.log(own) + squares[p:] / own).sum() / 2)

    def gradient(estimates: Floats) -> Floats:
        """By the same recursion, run backward."""
        if estimates.tolist() != latest:
            loss(estimates)
        errors, own = values - estimates[0], variances[q:]
        effect = (own - squares[p:]) / (2 * own * own)
        if q:
            effect = lfilter(_ONE, polynomial, effect[::-1])[::-1].copy()
        through = sum(estimates[1 + lag] * (effect[lag:] @ errors[:-lag]) for lag in range(1, p + 1))
        alphas = (effect @ squares[p - lag : -lag] for lag in range(1, p + 1))
        betas = (effect @ variances[q - lag : -lag] for lag in range(1, q + 1))
        return np.array([-(errors / own).sum() - 2 * through, effect.sum(), *alphas, *betas])

    starts = (
        np.array([level, 1 - total, *[alpha / p] * p, *[(total - alpha) / max(q, 1)] * q])
        for alpha, total in product((0.01, 0.05, 0.1, 0.2), (0.5, 0.7, 0.9, 0.98))
    )
    row = -np.array([0.0, 0.0, *[1.0] * (p + q)])
    stationary = {"type": "ineq", "fun": lambda estimates: 1 + row @ estimates, "jac": lambda _: row}
    bounds = [(-np.inf, np.inf), (1e-8, 10.0), *[(0.0, 1.0)] * (p + q)]
    with np.errstate(all="ignore"):
        start = min(starts, key=loss)
        found = minimize(loss, start, jac=gradient, method="SLSQP", bounds=bounds, constraints=stationary)
        if not (found.success and np.isfinite(loss(found.x))):
            return None
    for _ in range(horizon):
        expected = found.x[1:] @ np.concatenate([_ONE, squares[::-1][:p], variances[::-1][:q]])
        squares, variances = np.append(squares, expected), np.append(variances, expected)
    return variances[-horizon:]
