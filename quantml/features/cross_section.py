"""Operators across the entities of one date. Each takes that date's values, none of them missing."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from quantml.clock.periods import Days, Floats


def _ranks(values: Floats) -> tuple[Days, Days]:
    """The lowest and highest rank, from 1, that each value shares with its ties."""
    _, group, size = np.unique(values, return_inverse=True, return_counts=True)
    highest = np.cumsum(size)
    return (highest - size + 1)[group], highest[group]


def rank(values: Floats) -> Floats:
    lowest, highest = _ranks(values)
    return (lowest + highest) / (2 * len(values))


def top(values: Floats, n: int) -> Floats:
    return (_ranks(-values)[0] <= n).astype(np.float64)


def demean(values: Floats) -> Floats:
    return values - values.mean()


def zscore(values: Floats) -> Floats:
    return demean(values) / values.std(ddof=1) if np.ptp(values) else np.zeros(len(values))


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


def by_date(
    operator: Callable[..., Any],
    bounds: Days,
    *columns: Floats,
    options: tuple[Any, ...] = (),
    fill: bool = False,
) -> Floats:
    """Run an operator on each date's complete rows. With `fill`, its answer goes to that date's gaps."""
    out = columns[0].copy() if fill else np.full(len(columns[0]), np.nan)
    complete = ~np.isnan(sum(columns))
    for first, last in pairwise(bounds):
        rows = complete[first:last]
        if rows.any():
            result = operator(*(column[first:last][rows] for column in columns), *options)
            out[first:last][~rows if fill else rows] = result
    return out
