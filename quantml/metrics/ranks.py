"""Ranks within one date. Tied values are treated alike, so the order of the rows never matters."""

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.metrics.rows import mean

_ROUNDING = 1e-13  # as a share of the outcomes' size: some hundreds of units in the last place


def rounding_error(outcome: Floats) -> float:
    """The largest forecast of these outcomes that may be nothing but floating-point error."""
    return _ROUNDING * mean(np.abs(outcome)) if len(outcome) else 0.0


def denoise(forecast: Floats, tolerance: float, dates: Days | None = None, *, signed: bool) -> Floats:
    """Remove floating-point error that would otherwise give a forecast a sign or an order.

    A forecast that varies by no more than `tolerance`, overall or within one of a panel's numbered `dates`,
    becomes constant there. If it is `signed`, values that close to zero become zero. Probabilities are not
    signed: tiny ones are computed precisely, and their order is real.
    """
    if not len(forecast):
        return forecast
    if np.ptp(forecast) <= tolerance:
        forecast = np.full(len(forecast), forecast.min())
    elif dates is not None:
        low, high = np.full(dates.max() + 1, np.inf), np.full(dates.max() + 1, -np.inf)
        np.minimum.at(low, dates, forecast)
        np.maximum.at(high, dates, forecast)
        is_noise = (low < high) & (high - low <= tolerance)
        if is_noise.any():
            forecast = np.where(is_noise[dates], low[dates], forecast)
    if signed and (is_zero := (forecast >= -tolerance) & (forecast <= tolerance)).any():
        forecast = np.where(is_zero, 0.0, forecast)
    return forecast


def sort_with_ties(values: Floats) -> tuple[Days, Days]:
    """The order that sorts the values, and where each run of equal values starts in it, then its length."""
    order = values.argsort()
    ordered = values[order]
    starts = np.ones(len(values) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:-1])
    return order, starts.nonzero()[0]


def centred_ranks(values: Floats) -> Floats:
    """Twice each value's average rank, less the mean of that."""
    order, edges = sort_with_ties(values)
    levels = edges[1:] + edges[:-1] - len(values)
    ranks = np.empty(len(values))
    ranks[order] = levels if len(levels) == len(values) else levels.repeat(np.diff(edges))
    return ranks


def correlation(first: Floats, second: Floats) -> float:
    """The correlation of two centred arrays; NaN if either is flat."""
    scale = first.dot(first) * second.dot(second)
    return float(first.dot(second) / scale**0.5) if scale else np.nan
