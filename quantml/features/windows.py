"""Statistics over trailing windows and slower periods, along the last axis of a matrix."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import bottleneck as bn
import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.features.trailing import ORDER_STATISTICS, STATISTICS, Trailing

_CHUNK = 1 << 15  # cells that stay in the processor's cache through every pass
_LONGEST_SORTED = 127  # a longer window is quicker in pandas' skip list

# glibc hands freed memory back to the system once there is twice the largest block freed so far (mallopt(3)).
# Each chunk's tables would then be paged in anew, which takes four times as long as filling them.
np.empty(30_000_000, np.uint8)


class Window(NamedTuple):
    """A statistic of the last `n` periods, which needs `min_periods` values."""

    stat: str
    n: int
    min_periods: int
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def allows_gaps(self) -> bool:
        return self.min_periods < self.n or self.stat == "count"

    @property
    def is_doubled(self) -> bool:
        """Whether `Trailing` computes it."""
        is_short = not self.allows_gaps and self.n <= _LONGEST_SORTED
        return self.stat in STATISTICS or (self.stat in ORDER_STATISTICS and is_short)


def along(is_open: Mask | None, function: Callable[..., Floats], *inputs: Floats) -> Floats:
    """A function along each entity's own trading days, which `is_open` marks. Other days get no value."""
    if is_open is None:
        return function(*inputs)
    front = fronts(is_open)
    return moved(function(*(moved(values, is_open, front) for values in inputs)), front, is_open)


def fronts(is_open: Mask) -> Mask:
    """Where each row's trading days go when they are moved together, to its start."""
    counts = np.count_nonzero(is_open, axis=1, keepdims=True)
    return np.arange(max(counts.max(initial=0), 1)) < counts


def moved(values: Floats, origin: Mask, destination: Mask, fill: float = np.nan) -> Floats:
    """A matrix that has, in order, the marked cells of another, and `fill` elsewhere."""
    out = np.full(destination.shape, fill, np.float64)
    out[destination] = np.broadcast_to(values, origin.shape)[origin]
    return out


def shift(values: Floats, n: int, fill: float = np.nan) -> Floats:
    """Each value moved `n` periods later."""
    out = np.empty(values.shape)
    out[:, :n] = fill
    out[:, n:] = values[:, : max(values.shape[1] - n, 0)]
    return out


def window_total(values: Floats, n: int, combine: np.ufunc = np.add) -> Floats:
    """The sum (or product) of the last `n` values, or of as many as there are. A gap spreads."""
    out, n = np.full(values.shape, float(combine.identity)), min(n, values.shape[1])
    window = Window("sum" if combine is np.add else "prod", n, n)
    for rows in _chunks(values.shape) if n else ():
        padded = np.hstack([out[rows, : n - 1], values[rows]])
        out[rows] = Trailing(padded).statistic(*window[:3])[:, n - 1 :]
    return out


def _chunks(shape: tuple[int, ...]) -> list[slice]:
    step = max(_CHUNK // max(shape[1], 1), 1)
    return [slice(first, first + step) for first in range(0, shape[0], step)]


def rolling(wanted: Sequence[Window], *inputs: Floats) -> list[Floats]:
    """For each window, what `DataFrame.rolling(n, min_periods).<stat>()` gives. They share their work."""
    matrices = np.broadcast_arrays(*inputs)
    chunks = _chunks(matrices[0].shape)
    found = {window: _by_library(window, matrices[0]) for window in wanted if not window.is_doubled}
    for allows_gaps in (False, True):
        own = [window for window in wanted if window.is_doubled and window.allows_gaps == allows_gaps]
        found |= {window: np.empty(matrices[0].shape) for window in own if len(chunks) != 1}
        for rows in chunks if own else ():
            for window, values in zip(own, _doubled(own, [matrix[rows] for matrix in matrices]), strict=True):
                if len(chunks) == 1:
                    found[window] = values
                else:
                    found[window][rows] = values
    return [found[window] for window in wanted]


def _doubled(wanted: list[Window], matrices: list[Floats]) -> Iterator[Floats]:
    """Windows that all allow gaps, or none. Gaps are costly, so columns after the last are spared."""
    count, longest, head = matrices[0].shape[1], max(window.n for window in wanted), 0
    if wanted[0].allows_gaps:
        gaps = np.flatnonzero(np.isnan(sum(matrices)).any(axis=0))
        head = int(gaps.max(initial=0)) + longest
        head = head if 2 * head < count else count
    gappy = Trailing(*(matrix[:, :head] for matrix in matrices), longest=longest) if head else None
    whole = Trailing(*matrices) if head < count or not head else None
    for stat, n, min_periods, options in wanted:
        values = (
            np.empty(matrices[0].shape) if whole is None else whole.statistic(stat, n, n, **dict(options))
        )
        if gappy is not None:
            values[:, :head] = gappy.statistic(
                stat, n, 1 if stat == "count" else min_periods, **dict(options)
            )
        yield values


def _by_library(window: Window, values: Floats) -> Floats:
    stat, n, min_periods, options = window
    if values.shape[1] < min_periods:
        return np.full(values.shape, np.nan)
    if stat == "median":
        return bn.move_median(values, min(n, values.shape[1]), min_periods)
    return getattr(pd.DataFrame(values.T).rolling(n, min_periods), stat)(**dict(options)).to_numpy().T


def ewm(stat: str, options: dict[str, Any], values: Floats) -> Floats:
    """What `DataFrame.ewm(**options).<stat>()` gives. pandas loops over rows, so short ones go together."""
    if len(values) < max(32, values.shape[1]) or options.get("times") is not None:
        return getattr(pd.DataFrame(values.T).ewm(**options), stat)().to_numpy().T
    settings = pd.Series([0.0]).ewm(**options)
    alpha = float(pd.Series([0.0, 1.0]).ewm(**{**options, "adjust": False, "min_periods": 0}).mean()[1])
    values = np.ascontiguousarray(values.T)
    present = ~np.isnan(values)
    values = np.where(present, values, 0)
    out = np.empty(values.shape)
    mean, variance, weight, squares, count = np.zeros((5, values.shape[1]))
    for period, (value, has) in enumerate(zip(values, present, strict=True)):
        kept = np.where(has, 1 - alpha, 1) if settings.ignore_na else 1 - alpha
        new = has if settings.adjust else has * np.where(count > 0, alpha, 1)
        weight = weight * kept + new
        share = new / np.maximum(weight, np.finfo(float).tiny)
        step = value - mean
        mean += share * step
        count += has
        if stat != "mean":  # `squares` is the sum of the squared weights, each as a share of all
            variance = (1 - share) * (variance + share * step**2)
            squares = (1 - share) ** 2 * squares + share**2
        if not settings.adjust:
            weight = np.where(has, 1, weight)
        result = mean if stat == "mean" else variance / np.where(squares < 1, 1 - squares, np.nan)
        out[period] = np.where(count >= max(settings.min_periods, 1), result, np.nan)
    return (np.sqrt(out) if stat == "std" else out).T


def summarise(stat: str, groups: Floats) -> Floats:
    """A statistic along the last axis, over the values that there are; missing if there are none."""
    if stat in ("first", "last"):
        groups = groups if stat == "first" else groups[..., ::-1]
        return np.take_along_axis(groups, np.isnan(groups).argmin(axis=-1)[..., None], -1)[..., 0]
    if stat in ("sum", "compound"):
        total = bn.nansum(groups, -1) if stat == "sum" else np.nanprod(groups + 1, axis=-1) - 1
        return np.where(bn.allnan(groups, -1), np.nan, total)
    if stat in ("std", "var"):
        spread = getattr(bn, f"nan{stat}")(groups, -1, ddof=1)
        return np.where(bn.nanmax(groups, -1) == bn.nanmin(groups, -1), 0 * spread, spread)
    return getattr(bn, f"nan{stat}")(groups, -1)
