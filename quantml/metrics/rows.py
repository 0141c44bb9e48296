"""Sums over the rows that several inputs share, taken in blocks so that a large panel is never copied."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask, to_days
from quantml.inputs.labels import date_codes, is_thin
from quantml.inputs.tables import aligned, complete
from quantml.inputs.values import AnyTable, Values

BLOCK = 2**17  # rows at a time


def ratio(top: Any, bottom: Any) -> Any:
    """Return a quotient of numbers or arrays that is NaN, without a warning, where the divisor is zero."""
    if isinstance(top, int | float) and isinstance(bottom, int | float):
        return float(top) / float(bottom) if bottom else np.nan
    quotient = np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))
    return quotient if np.ndim(quotient) else float(quotient)


def mean(values: Floats | Mask | list[float]) -> float:
    """Return the mean, or NaN of nothing."""
    return float(np.add.reduce(values, axis=None)) / len(values) if len(values) else np.nan


def slices(count: int, size: int | None = None) -> list[slice]:
    """Cut so many rows into blocks."""
    size = size or BLOCK
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def date_edges(dates: Days) -> Days:
    """Return the first row of each date, then the number of rows. Each date's rows must be adjacent."""
    return np.concatenate([[0], np.flatnonzero(dates[1:] != dates[:-1]) + 1, [len(dates)]])


def whole_dates(edges: Days, size: int) -> list[slice]:
    """Cut the dates that have these `date_edges` into blocks of about `size` rows."""
    stops = np.unique(edges.searchsorted([*range(size, edges[-1], size), edges[-1]]))
    return [slice(start, stop) for start, stop in pairwise([0, *stops])]


def thin_dates(dates: pd.Index, counts: Days) -> Mask:
    """Mark the dates on which a panel has some entities, but almost none of those of the days before."""
    if not isinstance(dates, pd.DatetimeIndex) or counts.max(initial=0) <= 1:
        return np.zeros(len(dates), dtype=bool)
    return is_thin(to_days(dates), counts) & (counts > 0)


def with_thin_count(result: AnyTable, count: int) -> AnyTable:
    """Record in ``result.attrs["thin_dates"]`` how many dates were left out as thin."""
    result.attrs["thin_dates"] = count
    return result


class DateGroups:
    """Which rows fall on each of `count` numbered dates."""

    def __init__(self, codes: Days, count: int) -> None:
        self._order = None if (codes[1:] >= codes[:-1]).all() else codes.argsort(kind="stable")
        self.sizes = np.zeros(count, dtype=np.int64)
        for block in slices(len(codes)):
            self.sizes += np.bincount(codes[block], minlength=count)
        self.bounds = np.append(0, self.sizes.cumsum())

    def rows(self, dates: Days) -> slice | Days:
        """Return the rows of these dates, date by date: a slice if they are adjacent."""
        rows: slice | Days = slice(self.bounds[dates[0]], self.bounds[dates[-1] + 1])
        if (np.diff(dates) != 1).any():
            rows = np.concatenate([np.arange(self.bounds[date], self.bounds[date + 1]) for date in dates])
        return rows if self._order is None else self._order[rows]


class SharedRows:
    """Several inputs, read on the rows where all have a value. Inputs are numbered in the order given."""

    def __init__(self, inputs: Mapping[str, Values]) -> None:
        self.index, self._arrays = aligned(inputs)
        self.is_complete = complete(self._arrays)
        self.count = int(np.count_nonzero(self.is_complete))

    def column(self, number: int) -> Floats:
        """Return all of one input, which is a copy if any row is left out."""
        array = self._arrays[number]
        return array if self.count == len(array) else array[self.is_complete]

    def span(self, number: int) -> Floats:
        """Return one input's lowest and highest value; nothing if there are no rows."""
        ends = [(values.min(), values.max()) for (values,) in self.blocks(number) if len(values)]
        return np.array([np.min(ends), np.max(ends)] if ends else [])

    def blocks(self, *numbers: int) -> Iterator[list[Floats]]:
        """Yield these inputs, a block of rows at a time."""
        for rows in slices(len(self.index)):
            yield self._read(rows, [self._arrays[number][rows] for number in numbers])

    def date_blocks(self, *numbers: int) -> Iterator[tuple[Days, list[Floats]]]:
        """Yield each row's date number and these inputs (by default all), some whole dates at a time."""
        groups = self._dates[1]
        arrays = [self._arrays[number] for number in numbers] or self._arrays
        for block in whole_dates(groups.bounds, BLOCK) if self.count else []:
            dates = np.arange(block.start, block.stop)
            rows = groups.rows(dates)
            date, *values = self._read(rows, [dates.repeat(groups.sizes[block]), *(a[rows] for a in arrays)])
            if len(date):
                yield date, values

    def _read(self, rows: slice | Days, arrays: list[np.ndarray]) -> list[np.ndarray]:
        keep = self.is_complete[rows]
        return arrays if keep.all() else [array[keep] for array in arrays]

    @cached_property
    def _dates(self) -> tuple[pd.Index, DateGroups]:
        codes, dates = date_codes(self.index)
        return dates, DateGroups(codes, len(dates))

    @property
    def dates(self) -> pd.Index:
        """The distinct dates of all rows, in order."""
        return self._dates[0]

    @cached_property
    def date_sizes(self) -> Days:
        """The number of rows on each date, which may be zero."""
        sizes = self._dates[1].sizes
        if self.count < len(self.index):
            sizes = np.zeros_like(sizes)
            for date, _ in self.date_blocks(0):
                sizes[date[0] : date[-1] + 1] = np.bincount(date - date[0])
        return sizes

    @cached_property
    def is_thin(self) -> Mask:
        """Which dates hold too little of a panel to be a cross-section."""
        return thin_dates(self.dates, self.date_sizes)

    def date_sums(self, terms: Callable[..., Iterable[np.ndarray]], *numbers: int) -> Floats:
        """Sum each array of ``terms(*inputs)`` by date, as term by date, over the dates that have rows."""
        sums = []
        for date, values in self.date_blocks(*numbers):
            starts = date_edges(date)[:-1]
            sums.append([np.add.reduceat(term, starts, dtype=float) for term in terms(*values)])
        nothing = [np.empty(0)] * len(numbers or self._arrays)
        return np.concatenate(sums, axis=1) if sums else np.array(list(terms(*nothing)), dtype=float)

    def date_means(self, terms: Callable[..., Iterable[np.ndarray]]) -> Floats:
        """Average each array of ``terms(*inputs)`` by date, as term by date, without the thin dates."""
        has_rows = self.date_sizes > 0
        return (self.date_sums(terms) / self.date_sizes[has_rows])[:, ~self.is_thin[has_rows]]

    def noted(self, result: AnyTable) -> AnyTable:
        """Return a result with the number of thin dates that it left out."""
        return with_thin_count(result, int(self.is_thin.sum()))


def shared(inputs: Mapping[str, Values]) -> list[Floats]:
    """Return each input on the rows where all have a value."""
    rows = SharedRows(inputs)
    return [rows.column(number) for number in range(len(inputs))]
