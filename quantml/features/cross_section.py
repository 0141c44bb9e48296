"""Operators across the entities of one date. Each takes that date's values, none of them missing."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats


def _ranks(values: Floats) -> tuple[Days, Days, Days]:
    """The order that sorts the values, and in that order the lowest and highest rank (from 1) of each tie."""
    order = np.argsort(values)
    ordered, ranks = values[order], np.arange(1, len(values) + 1)
    is_last = ordered[:-1] != ordered[1:]
    if is_last.all():
        return order, ranks, ranks
    highest = ranks[np.append(is_last, True)]
    size = np.diff(highest, prepend=0)
    return order, np.repeat(highest - size + 1, size), np.repeat(highest, size)


def rank(values: Floats) -> Floats:
    order, lowest, highest = _ranks(values)
    out = np.empty(len(values))
    out[order] = (lowest + highest) / (2 * len(values))
    return out


def top(values: Floats, n: int) -> Floats:
    place = max(len(values) - n, 0)
    return (values >= np.partition(values, place)[place]).astype(np.float64)


def demean(values: Floats) -> Floats:
    return values - values.sum() / len(values)  # on one date's values, `mean` and `std` are mostly overhead


def zscore(values: Floats) -> Floats:
    if (values == values[0]).all():
        return np.zeros(len(values))
    deviations = demean(values)
    return deviations / np.sqrt(np.square(deviations).sum() / (len(values) - 1))


def winsorize(values: Floats, share: float) -> Floats:
    return np.clip(values, *np.quantile(values, [share, 1 - share]))


def neutralize(values: Floats, groups: Floats, *exposures: Floats) -> Floats:
    """The residual of a regression on the exposures and an intercept for each group."""
    _, group, size = np.unique(groups, return_inverse=True, return_counts=True)
    residual, *within = (x - (np.bincount(group, x) / size)[group] for x in (values, *exposures))
    if not within:
        return residual
    design = np.column_stack(within)
    design /= np.maximum(np.linalg.norm(np.column_stack(exposures), axis=0), np.finfo(float).tiny)
    return residual - design @ np.linalg.lstsq(design, residual, rcond=1e-10)[0]


def reduced(stat: str, date: Days, values: Floats, groups: Floats | None, weights: Floats | None) -> Floats:
    """For each row, a statistic of its date's values, or of those in its group. Gaps are left out."""
    keys = [date] if groups is None else [date, groups]

    def of(column: Floats, name: str) -> Floats:
        options = {"min_count": 1} if name == "sum" else {}
        return pd.Series(column).groupby(keys).transform(name, **options).to_numpy(np.float64)

    if weights is None or not len(values):
        return of(values, stat) if len(values) else values
    total = of(values * weights, "sum")
    if stat == "sum":
        return total
    scale = of(weights + 0 * values, "sum")
    return total / np.where(scale != 0, scale, np.nan)


def by_date(
    operator: Callable[..., Any],
    bounds: Days,
    *columns: Floats,
    options: tuple[Any, ...] = (),
    fill: bool = False,
) -> Floats:
    """Run an operator on each date's complete rows. With `fill`, its answer goes to that date's gaps."""
    out = columns[0].copy() if fill else np.full(len(columns[0]), np.nan)
    complete = ~np.isnan(columns[0])
    for column in columns[1:]:
        complete &= ~np.isnan(column)
    for first, last in pairwise(bounds.tolist()):
        rows = complete[first:last]
        count = np.count_nonzero(rows)
        if count and not (fill and count == len(rows)):
            result = operator(*(column[first:last][rows] for column in columns), *options)
            out[first:last][~rows if fill else rows] = result
    return out
