"""Statistics of trailing windows, built by doubling.

1. The rows of a matrix are laid end to end. A *table* for `n` holds one figure for each run of `n` cells,
   by the cell at which the run starts. Runs that cross from one row to the next are thrown away.
2. The table for `n` is merged from two shorter ones: two halves or, if `n` is odd, the newest cell and the
   rest. So a window of 60 costs eight passes, and windows of several lengths share most of theirs.
3. Means and co-moments merge as in Chan, Golub and LeVeque's pairwise algorithm, which gives a constant
   window a variance of exactly zero. Sorted runs merge by Batcher's network.

Unlike a running total, a result depends on its own window alone, to the last bit. So it is the same whichever
dates are asked for, and a return of -100% does not spoil the windows after it.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from quantml.clock.periods import Floats

Method = TypeVar("Method", bound=Callable[..., Any])

ORDER_STATISTICS = ("rank", "quantile")  # these need whole windows, and are quick only on short ones
STATISTICS = (
    *("sum", "mean", "count", "prod", "compound", "min", "max", "argmin", "argmax", "var", "std"),
    *("cov", "corr", "beta", "slope", "r2", "residual", "decay"),
)
_TIME = -1  # in place of an input's number: the periods, counted so that a run's newest is 0


def _kept(method: Method) -> Method:
    @wraps(method)
    def remembered(self: "Trailing", *arguments: object) -> Any:
        key = method.__name__, *arguments
        if key not in self.tables:
            self.tables[key] = method(self, *arguments)
        return self.tables[key]

    return cast(Method, remembered)


def _parts(n: int) -> tuple[int, int]:
    """The lengths of a run's older and newer part."""
    return (n - 1, 1) if n % 2 else (n // 2, n // 2)


def _is_table(figure: object) -> bool:
    return isinstance(figure, np.ndarray) and figure.ndim > 0


def _halves(table: Callable[[int], Any], n: int) -> tuple[Any, Any]:
    """A figure of the older and of the newer part of each run of `n`. One number may stand for all runs."""
    older, newer = _parts(n)
    old, new = table(older), table(newer)
    return old[:-newer] if _is_table(old) else old, new[older:] if _is_table(new) else new


class Trailing:
    """Windows along the rows of one or two matrices of entity by period.

    With `longest` given, windows up to that length may have gaps, and a period counts only if every input
    has it. Otherwise a gap spreads to each window that holds it.
    """

    def __init__(self, *inputs: Floats, longest: int | None = None) -> None:
        matrices = np.broadcast_arrays(*inputs)
        self.tables: dict[tuple[object, ...], Any] = {}
        self._rows, self._periods = matrices[0].shape
        self._margin = 0 if longest is None else min(longest, self._periods) - 1
        if self._margin:
            margin = np.full((self._rows, self._margin), np.nan)
            matrices = tuple(np.hstack([margin, matrix]) for matrix in matrices)
        self._cells = [matrix.ravel() for matrix in matrices]
        self._gaps = None if longest is None else np.isnan(sum(self._cells))

    def statistic(self, name: str, n: int, min_periods: int, **options: Any) -> Floats:
        """Entity by period: a statistic of the `n` periods up to each."""
        if self._gaps is not None:
            options = {"window": n} if name == "decay" else options
            n = min(n, self._periods)
        out = np.empty((self._rows, self._margin + self._periods))
        if n > self._periods or not out.size:
            return np.full((self._rows, self._periods), np.nan)
        with np.errstate(all="ignore"):
            table = getattr(self, f"_{name}")(n, **options)
        if self._gaps is not None:
            table = np.where(self._count(n) >= min_periods, table, np.nan)
        out.reshape(-1)[n - 1 :] = table
        out[:, : n - 1] = np.nan
        return out[:, self._margin :]

    def _filled(self, cells: Floats, gap: float) -> Floats:
        return cells if self._gaps is None else np.where(self._gaps, gap, cells)

    def _if_whole(self, table: Any, n: int) -> Any:
        """For figures through which a gap does not spread by itself."""
        return table + self._spoilt(n) if self._gaps is None else table

    @_kept
    def _spoilt(self, n: int) -> Floats:
        return 0 * self._sum(n)

    # Totals and extremes

    @_kept
    def _count(self, n: int) -> Any:
        if self._gaps is None:
            return n
        return 1.0 - self._gaps if n == 1 else np.add(*_halves(self._count, n))

    @_kept
    def _total(self, combine: np.ufunc, gap: float, plus: int, n: int) -> Floats:
        if n == 1:
            return self._filled(self._cells[0] + plus if plus else self._cells[0], gap)
        return combine(*_halves(lambda part: self._total(combine, gap, plus, part), n))

    def _sum(self, n: int) -> Floats:
        return self._total(np.add, 0, 0, n)

    def _mean(self, n: int) -> Floats:
        return self._sum(n) / self._count(n)

    def _prod(self, n: int) -> Floats:
        return self._total(np.multiply, 1, 0, n)

    def _compound(self, n: int) -> Floats:
        return self._total(np.multiply, 1, 1, n) - 1

    def _max(self, n: int) -> Floats:
        return self._total(np.maximum, -np.inf, 0, n)

    def _min(self, n: int) -> Floats:
        return self._total(np.minimum, np.inf, 0, n)

    @_kept
    def _place(self, is_max: bool, n: int) -> Any:
        """How many of a run's values come before its first extreme."""
        kind = np.int16 if self._periods < 1 << 15 else np.int32
        if n == 1:
            return kind(0)
        before, after = _halves(self._max if is_max else self._min, n)
        old, new = _halves(lambda part: self._place(is_max, part), n)
        skipped = np.asarray(_halves(self._count, n)[0], kind)
        return old + (after > before if is_max else after < before) * (skipped + new - old)

    def _argmax(self, n: int) -> Floats:
        return self._if_whole(self._place(True, n), n)

    def _argmin(self, n: int) -> Floats:
        return self._if_whole(self._place(False, n), n)

    # Moments

    @_kept
    def _shares(self, n: int) -> tuple[Any, Any]:
        """The newer part's share of a run's values, and that times the older part's count."""
        share = _halves(self._count, n)[1] / np.maximum(self._count(n), 1)
        return share, share * _halves(self._count, n)[0]

    @_kept
    def _step(self, variable: int, n: int) -> Any:
        """The mean of a run's newer part less that of its older part."""
        old, new = _halves(lambda part: self._centre(variable, part), n)
        return new - old + _parts(n)[1] if variable == _TIME else new - old

    @_kept
    def _centre(self, variable: int, n: int) -> Any:
        if n == 1:
            return 0.0 if variable == _TIME else self._filled(self._cells[variable], 0)
        centre = self._step(variable, n) * self._shares(n)[0]
        centre += _halves(lambda part: self._centre(variable, part), n)[0]
        return centre - _parts(n)[1] if variable == _TIME else centre

    @_kept
    def _moment(self, first: int, second: int, n: int) -> Any:
        """The sum over a run of the products of two variables' deviations from their means."""
        if n == 1:
            return 0.0
        moment = self._step(second, n) * self._shares(n)[1]
        moment *= self._step(first, n)
        for part in _halves(lambda part: self._moment(first, second, part), n):
            if _is_table(part) or part:
                moment += part
        return moment

    def _per_degree(self, moment: Any, n: int, ddof: int) -> Floats:
        degrees = self._count(n) - ddof
        return self._whole_cells(moment, n) / np.where(degrees > 0, degrees, np.nan)

    def _whole_cells(self, moment: Any, n: int) -> Floats:
        return self._if_whole(moment, n) if n == 1 else moment

    def _var(self, n: int, ddof: int) -> Floats:
        return self._per_degree(self._moment(0, 0, n), n, ddof)

    def _std(self, n: int, ddof: int) -> Floats:
        return np.sqrt(self._var(n, ddof))

    def _cov(self, n: int) -> Floats:
        return self._per_degree(self._moment(0, 1, n), n, 1)

    def _corr(self, n: int, other: int = 1) -> Floats:
        scale = np.sqrt(self._moment(0, 0, n) * self._moment(other, other, n))
        return np.clip(self._moment(0, other, n) / scale, -1, 1)

    def _beta(self, n: int, other: int = 1) -> Floats:
        return np.divide(self._moment(0, other, n), self._moment(other, other, n))

    def _slope(self, n: int) -> Floats:
        return self._beta(n, _TIME)

    def _r2(self, n: int) -> Floats:
        scale = np.multiply(self._moment(0, 0, n), self._moment(_TIME, _TIME, n))
        return np.minimum(np.square(self._moment(0, _TIME, n)) / scale, 1)

    def _residual(self, n: int) -> Floats:
        return self._cells[0][n - 1 :] - self._centre(0, n) + self._slope(n) * self._centre(_TIME, n)

    def _decay(self, n: int, window: int | None = None) -> Floats:
        weights = self._count(n) * ((window or n) + self._centre(_TIME, n))
        return self._centre(0, n) + self._moment(0, _TIME, n) / weights

    # Order statistics

    @_kept
    def _order(self) -> tuple[Any, Floats, Any]:
        """Each cell's rank in its row, in few bits; the rows' sorted values; where each cell's row starts.

        Equal values get different ranks, which no quantile can tell.
        """
        matrix = self._cells[0].reshape(self._rows, self._periods)
        start = np.arange(self._rows)[:, None] * self._periods
        order = np.argsort(np.fmin(matrix, np.inf), axis=1) + start  # NaN would slow the sort
        ranks = np.empty(matrix.size, np.int16 if self._periods < 1 << 15 else np.int32)
        ranks[order] = np.arange(self._periods, dtype=ranks.dtype)
        return ranks, self._cells[0].take(order.ravel()), start.repeat(self._periods)

    @_kept
    def _sorted(self, n: int) -> list[Any]:
        """The tables of each run's lowest rank, its second lowest, and so on."""
        return [self._order()[0]] if n == 1 else _merged(*self._sorted_parts(n))

    def _sorted_parts(self, n: int) -> tuple[list[Any], list[Any]]:
        older, newer = _parts(n)
        return [x[:-newer] for x in self._sorted(older)], [x[older:] for x in self._sorted(newer)]

    def _smallest(self, n: int, place: int) -> Floats:
        """Each run's value that has `place` others below it."""
        if n == 1:
            return self._cells[0]
        old, new = self._sorted_parts(n)
        # It is the least, over the ways to take place + 1 values from the two parts, of the largest taken.
        rank = None
        for taken in range(max(place + 1 - len(new), 0), min(place + 1, len(old)) + 1):
            tops = [part[count - 1] for part, count in ((old, taken), (new, place + 1 - taken)) if count]
            top = np.maximum(*tops) if len(tops) == 2 else tops[0]
            rank = top if rank is None else np.minimum(rank, top)
        _, ordered, start = self._order()
        return ordered.take(start[n - 1 :] + rank)

    def _quantile(self, n: int, q: float) -> Floats:
        place, beyond = divmod(q * (n - 1), 1)
        value = self._smallest(n, int(place))
        if beyond:
            value = value + (self._smallest(n, int(place) + 1) - value) * beyond
        return self._if_whole(value, n)

    @_kept
    def _lead(self, n: int) -> Any:
        """How many more of a run's values lie below its newest than above it."""
        cells = self._cells[0]
        if n == 1:
            return np.zeros(len(cells), np.int8)
        newest, oldest = cells[n - 1 :], cells[: 1 - n]
        return self._lead(n - 1)[1:] + (newest > oldest).view(np.int8) - (newest < oldest).view(np.int8)

    def _rank(self, n: int, pct: bool) -> Floats:
        return self._if_whole((self._lead(n) + (n + 1.0)) / (2 * n if pct else 2), n)


def _merged(old: list[Any], new: list[Any]) -> list[Any]:
    """Batcher's odd-even merge of two lists of tables, each of which ascends cell by cell."""
    if not old or not new:
        return old or new
    if len(old) == len(new) == 1:
        return [np.minimum(old[0], new[0]), np.maximum(old[0], new[0])]
    even, odd = _merged(old[::2], new[::2]), _merged(old[1::2], new[1::2])
    pairs = list(zip(odd, even[1:], strict=False))
    middle = [extreme(*pair) for pair in pairs for extreme in (np.minimum, np.maximum)]
    return [even[0], *middle, *odd[len(pairs) :], *even[len(pairs) + 1 :]]
