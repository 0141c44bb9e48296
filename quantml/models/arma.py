"""statsmodels' ARMA fit, with a quicker way to the same likelihood.

The starting values, the transform, the optimiser and its settings are the library's, and so is the step of
the differences, so the search takes the same path. `ARIMA(values).fit()` is the plain twin.

1. After the first p values, the series less its autoregression is a moving average. Its covariance matrix is
   then banded (Ansley, 1979), and one LAPACK call factors it where a Kalman filter would take a step a value.
2. The mean and the variance leave that factor alone, so their differences cost nothing.
3. A missing value is the slope on a dummy for its period, and so is a forecast.
"""

from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
from scipy.linalg.lapack import dgesv, dpbtrf, dtbtrs
from statsmodels.tsa.arima.model import ARIMA

from quantml.clock.periods import Floats

_STEP = 1e-5
_MOST_MISSING, _MOST_AHEAD = 40, 400  # with more, the Kalman filter is quicker
_MOST_VARIANCE = 1e8  # in shocks' variances. Nearer to a unit root, rounding decides where the search goes


def mean_forecast(values: Floats, p: int, q: int, horizon: int) -> Floats:
    """The forecast of each period ahead, for standardised values. NaN marks a gap."""
    model = ARIMA(values, order=(p, 0, q))
    if np.isnan(values).sum() <= _MOST_MISSING and horizon <= _MOST_AHEAD:
        with suppress(np.linalg.LinAlgError):
            objective = partial(_likelihood_and_score, model, _columns(values))
            settings = {"loglike_and_score": objective, "approx_grad": False, "epsilon": None}
            params = model.fit(method_kwargs=settings, return_params=True)
            ahead = _columns(np.append(values, np.full(horizon, np.nan)))
            products = _whitened_products(ahead, params[1 : 1 + p], params[1 + p : -1])[0]
            return -np.linalg.solve(products[2:, 2:], products[2:, :2] @ [1, -params[0]])[-horizon:]
    return model.fit(cov_type="none").forecast(horizon)


def _columns(values: Floats) -> Floats:
    """A row each for the values with 0 in their gaps, a constant, and every gap's dummy."""
    gaps = np.flatnonzero(np.isnan(values))
    return np.vstack([np.nan_to_num(values), np.ones(len(values)), gaps[:, None] == np.arange(len(values))])


def _likelihood_and_score(model: ARIMA, columns: Floats, free: Floats, *_: object) -> tuple[float, Floats]:
    """The log likelihood per period at the unconstrained parameters, and its forward differences."""
    p, periods = model.order[0], columns.shape[1]
    count, likelihoods = periods - len(columns) + 2, np.empty(len(free) + 1)
    points = np.vstack([free, free + _STEP * np.eye(len(free))])
    for place in (0, 1, len(free), *range(2, len(free))):  # the first three differ only in mean and variance
        params = model.transform_params(points[place])
        if place not in (1, len(free)):
            products, log_determinant = _whitened_products(columns, params[1 : 1 + p], params[1 + p : -1])
            if len(columns) > 2:
                gaps, across = products[2:, 2:], products[2:, :2]
                log_determinant += np.linalg.slogdet(gaps)[1]
                products = products[:2, :2] - across.T @ np.linalg.solve(gaps, across)
        mean, variance = params[0], params[-1]
        squares = products[0, 0] - 2 * mean * products[0, 1] + mean**2 * products[1, 1]
        likelihoods[place] = count * np.log(2 * np.pi * variance) + log_determinant + squares / variance
    likelihoods /= -2 * periods
    if not np.isfinite(likelihoods.sum()):
        raise np.linalg.LinAlgError
    return likelihoods[0], (likelihoods[1:] - likelihoods[0]) / (points[1:].diagonal() - free)


def _whitened_products(columns: Floats, ar: Floats, ma: Floats) -> tuple[Floats, float]:
    """Z inv(V) Z' for Z = `columns`, and log det V, where V is the series' covariance under unit shocks."""
    p, periods = len(ar), columns.shape[1]
    factor, failed = dpbtrf(_bands(ar, ma, periods), lower=True, overwrite_ab=True)
    if failed:
        raise np.linalg.LinAlgError
    filtered = columns.copy()
    for lag, slope in enumerate(ar, 1):
        filtered[:, p:] -= slope * columns[:, p - lag : periods - lag]
    white = dtbtrs(factor, filtered.T, uplo="L", overwrite_b=True)[0]
    return white.T @ white, 2 * np.log(factor[0]).sum()


def _bands(ar: Floats, ma: Floats, periods: int) -> Floats:
    """By lag and period, the covariances of p values and then the moving averages."""
    p, q = len(ar), len(ma)
    theta, width = np.concatenate([[1], ma]), max(p, q + 1)
    bands = np.zeros((width, periods), order="F")
    bands[: q + 1] = np.correlate(theta, theta, "full")[q:, None]
    if not p:
        return bands
    responses, mixed = theta.copy(), np.zeros(max(p, q) + 1)
    for lag in range(1, q + 1):
        responses[lag] += ar[:lag] @ responses[lag - 1 :: -1][:p]
    mixed[: q + 1] = np.correlate(theta, responses, "full")[q:]  # of a moving average with an earlier value
    *_, own, failed = dgesv(np.eye(p + 1) - _yule_walker(p) @ ar, mixed[: p + 1])
    if failed or not 0 < own[0] < _MOST_VARIANCE:
        raise np.linalg.LinAlgError
    for period in range(p):
        bands[:, period] = mixed[:width]
        bands[: p - period, period] = own[: p - period]
    return bands


@lru_cache
def _yule_walker(p: int) -> Floats:
    """By equation, autocovariance and slope: 1 where that slope multiplies that autocovariance."""
    equation, covariance, lag = np.ogrid[: p + 1, : p + 1, 1 : p + 1]
    return (np.abs(equation - lag) == covariance).astype(float)
