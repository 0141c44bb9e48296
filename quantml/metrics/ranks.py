"""Ranks within one date. Tied values are treated alike, so the order of the rows never matters."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.metrics.rows import date_edges, ratio, slices

_ROUNDING = 1e-13  # as a share of the outcomes' size: some hundreds of units in the last place
_NARROW = 600  # rows of a date, up to which it is quicker to rank all the dates at once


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
    if dates is not None:
        edges = date_edges(dates)
        low, high = np.minimum.reduceat(forecast, edges[:-1]), np.maximum.reduceat(forecast, edges[:-1])
        if (is_noise := (low < high) & (high - low <= tolerance)).any():
            forecast = np.where(is_noise.repeat(np.diff(edges)), low.repeat(np.diff(edges)), forecast)
    if signed and (is_zero := (np.abs(forecast) <= tolerance) & (forecast != 0)).any():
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


def rank_correlations(edges: Days, outcome: Floats, forecasts: Sequence[Floats]) -> Floats:
    """Spearman's correlation as forecast by date, of rows without NaN that have these `date_edges`."""
    import bottleneck as bn

    sizes, found = np.diff(edges), np.empty((len(forecasts), len(edges) - 1))
    if not 0 < sizes.max(initial=0) <= _NARROW:
        for date, (start, stop) in enumerate(pairwise(edges)):
            ranks = centred_ranks(outcome[start:stop])
            found[:, date] = [correlation(centred_ranks(own[start:stop]), ranks) for own in forecasts]
        return found
    is_row = np.arange(sizes.max()) < sizes[:, None]
    table = np.full(is_row.shape, np.nan)

    def ranked(values: Floats) -> Floats:
        table[is_row] = values
        return np.where(is_row, 2 * bn.nanrankdata(table, axis=1) - 1 - sizes[:, None], 0)

    ranks = ranked(outcome)
    squares = np.vecdot(ranks, ranks)
    for number, own in enumerate(map(ranked, forecasts)):
        found[number] = ratio(np.vecdot(own, ranks), np.sqrt(np.vecdot(own, own) * squares))
    return found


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
