"""Ranks within one date. Tied values are treated alike, so the order of the rows never matters."""

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.metrics.rows import slices

_ROUNDING = 1e-13  # as a share of the outcomes' size: some hundreds of units in the last place


def rounding_error(outcome: Floats) -> float:
    """The largest forecast of these outcomes that may be nothing but floating-point error."""
    total = sum(float(np.abs(outcome[rows]).sum()) for rows in slices(len(outcome)))
    return _ROUNDING * total / max(len(outcome), 1)


def denoise(
    forecast: Floats, tolerance: float, dates: Days | None = None, *, signed: bool, span: Floats | None = None
) -> Floats:
    """Remove floating-point error that would otherwise give a forecast a sign or an order.

    A forecast that varies by no more than `tolerance`, overall or within one of a panel's numbered `dates`,
    becomes constant there. If it is `signed`, values that close to zero become zero. Probabilities are not
    signed: tiny ones are computed precisely, and their order is real. For a block of whole dates, `span` is
    the lowest and highest value of the whole forecast. The values are copied only if one changes.
    """
    if not len(forecast):
        return forecast
    lowest, highest = (forecast.min(), forecast.max()) if span is None else span
    if highest - lowest <= tolerance:
        return np.full(len(forecast), 0.0 if signed and abs(lowest) <= tolerance else lowest)
    cleaned, blocks = forecast, slices(len(forecast))
    if dates is not None:
        low, high = np.full((2, int(dates.max()) + 1), [[np.inf], [-np.inf]])
        for rows in blocks:
            np.minimum.at(low, dates[rows], forecast[rows])
            np.maximum.at(high, dates[rows], forecast[rows])
        if (is_noise := (low < high) & (high - low <= tolerance)).any():
            cleaned = forecast.copy()
            for rows in blocks:
                np.copyto(cleaned[rows], low[dates[rows]], where=is_noise[dates[rows]])
    for rows in blocks if signed else []:
        if (is_zero := (np.abs(cleaned[rows]) <= tolerance) & (cleaned[rows] != 0)).any():
            cleaned = forecast.copy() if cleaned is forecast else cleaned
            cleaned[rows][is_zero] = 0.0
    return cleaned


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


def balance(ordered: Floats, values: Floats) -> Days:
    """Return how many of the sorted numbers are below each value, less how many are above it."""
    if not len(ordered):
        return np.zeros(len(values), dtype=np.int64)
    below = ordered.searchsorted(values, "left")
    is_tied = ordered.take(below, mode="clip") == values
    not_above = below + is_tied
    again = np.flatnonzero(is_tied & (ordered.take(not_above, mode="clip") == values))
    not_above[again] = ordered.searchsorted(values[again], "right")
    return below + not_above - len(ordered)


def correlation(first: Floats, second: Floats) -> float:
    """The correlation of two centred arrays; NaN if either is flat."""
    scale = first.dot(first) * second.dot(second)
    return float(first.dot(second) / scale**0.5) if scale else np.nan
