"""Statistics over trailing windows, along the last axis of a matrix."""

from collections.abc import Callable
from typing import Any

import bottleneck as bn
import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask

_CHUNK = 1 << 16  # cells that stay in the processor's cache through every pass


def along(is_open: Mask | None, function: Callable[..., Floats], *inputs: Floats) -> Floats:
    """A function along each entity's own trading days, which `is_open` marks. Other days get no value."""
    if is_open is None:
        return function(*inputs)
    # Only an entity whose days are not all in one run needs them moved together.
    is_broken = np.count_nonzero(is_open[:, 1:] > is_open[:, :-1], axis=1) + is_open[:, 0] > 1
    if not is_broken.any():
        return np.where(is_open, function(*inputs), np.nan)
    out = np.full(is_open.shape, np.nan)
    if not is_broken.all():
        whole = [values if len(values) == 1 else values[~is_broken] for values in inputs]
        out[~is_broken] = np.where(is_open[~is_broken], function(*whole), np.nan)
    own = is_open & is_broken[:, None]
    front = np.arange(own.shape[1]) < np.count_nonzero(is_open[is_broken], axis=1, keepdims=True)
    packed = [np.full(front.shape, np.nan) for _ in inputs]
    for new, old in zip(packed, inputs, strict=True):
        new[front] = np.broadcast_to(old, own.shape)[own]
    out[own] = function(*packed)[front]
    return out


def shift(values: Floats, n: int, fill: float = np.nan) -> Floats:
    """Each value moved `n` periods later."""
    out = np.full(values.shape, fill)
    out[:, n:] = values[:, : max(values.shape[1] - n, 0)]
    return out


def window_total(values: Floats, n: int, combine: np.ufunc = np.add) -> Floats:
    """The sum (or product) of the last `n` values, or of as many as there are.

    Windows are built by doubling instead of as a running total. A result then depends on its own window
    alone, to the last bit, and a return of -100% does not spoil the windows after it.
    """
    out = np.empty(values.shape)
    step = max(_CHUNK // max(values.shape[1], 1), 1)
    for first in range(0, len(values), step):
        out[first : first + step] = _doubled(values[first : first + step], min(n, values.shape[1]), combine)
    return out


def _doubled(values: Floats, n: int, combine: np.ufunc) -> Floats:
    total = np.full(values.shape, float(combine.identity))
    span, covered = 1, 0
    values = values.astype(np.float64)
    while span <= n:
        if n & span:
            combine(total[:, covered:], values[:, : values.shape[1] - covered], out=total[:, covered:])
            covered += span
        if 2 * span <= n:
            values[:, span:] = combine(values[:, span:], values[:, :-span])
        span *= 2
    return total


def rolling(stat: str, n: int, min_periods: int, options: dict[str, Any], *inputs: Floats) -> Floats:
    """What `DataFrame.rolling(n, min_periods).<stat>()` gives; "compound" chains simple returns."""
    values = inputs[0]
    if len(inputs) == 2:
        return _paired(stat, n, min_periods, *inputs)
    if stat in ("sum", "mean", "count", "compound"):
        return _totals(stat, n, min_periods, values)
    if stat not in ("std", "var", "min", "max", "median"):
        return by_pandas(pd.DataFrame(values.T).rolling(n, min_periods), stat, options)
    if values.shape[1] < min_periods:
        return np.full(values.shape, np.nan)
    window = {"window": min(n, values.shape[1]), "min_count": min_periods}
    out = getattr(bn, f"move_{stat}")(values, **window, **options)
    if stat in ("std", "var"):  # running moments leave a trace of earlier values in a constant window
        out[(bn.move_max(values, **window) == bn.move_min(values, **window)) & ~np.isnan(out)] = 0
        out[np.isinf(out)] = np.nan
    return out


def by_pandas(window: Any, stat: str, options: dict[str, Any]) -> Floats:
    """A statistic of a pandas window over a frame of period by entity."""
    return getattr(window, stat)(**options).to_numpy().T


def _totals(stat: str, n: int, min_periods: int, values: Floats) -> Floats:
    combine = np.multiply if stat == "compound" else np.add
    terms = values + 1 if stat == "compound" else values
    if min_periods == n and stat != "count":  # a gap spreads through the total by itself
        count: Any = n
        total = window_total(terms, n, combine)
        total[:, : n - 1] = np.nan
    else:
        gaps = np.isnan(values)
        count = window_total(~gaps, n)
        total = (
            count if stat == "count" else window_total(np.where(gaps, combine.identity, terms), n, combine)
        )
        total[count < (1 if stat == "count" else min_periods)] = np.nan
    return total / count if stat == "mean" else total - 1 if stat == "compound" else total


def _paired(stat: str, n: int, min_periods: int, x: Floats, y: Floats) -> Floats:
    """Covariance, correlation or slope on `y`, from variances over the periods that both have."""
    x, y = x + 0 * y, y + 0 * x
    var_x, var_y = (rolling("var", n, min_periods, {"ddof": 1}, side) for side in (x, y))
    count = window_total(~np.isnan(x), n)
    mean_x, mean_y, product = (_totals("mean", n, min_periods, side) for side in (x, y, x * y))
    with np.errstate(divide="ignore", invalid="ignore"):
        cov = (product - mean_x * mean_y) * count / (count - 1)
        scale: Any = {"cov": 1.0, "beta": var_y, "corr": np.sqrt(var_x * var_y)}[stat]
        return np.where((count > 1) & (scale != 0), cov / scale, np.nan)
