"""The (date, entity) rows on which features are read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.inputs.labels import date_first, entity_positions, index_days, used_labels

_NARROW = 1 << 14  # two such positions can still be added in 16 bits


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows sorted by date, then entity. `date` and `entity` are positions in `days` and `entities`.

    A single series has `entities=None` and one row a day. The positions may be as narrow as the codes of a
    pandas index, with which they share memory, so widen them before multiplying.
    """

    days: Days
    entities: pd.Index | None
    date: Days
    entity: Days

    @classmethod
    def full(cls, days: Days, entities: pd.Index | None) -> Grid:
        """Every entity on every one of these sorted days."""
        width = 1 if entities is None else len(entities)
        dtype: type[np.signedinteger] = (
            np.int16 if entities is not None and max(width, len(days)) < _NARROW else np.int32
        )
        date = np.repeat(np.arange(len(days), dtype=dtype), width)
        return cls(days, entities, date, np.tile(np.arange(width, dtype=dtype), len(days)))

    @classmethod
    def of(cls, index: pd.MultiIndex) -> Grid:
        """The (date, entity) rows of a pandas index, in its order, which may not be by date."""
        if index.nlevels != 2 or min(codes.min(initial=0) for codes in index.codes) < 0:
            raise InputError("The rows must be an index of (date, entity) with no gaps. Check its levels.")
        index = date_first(index)
        days, position = np.unique(index_days(index.levels[0], "the rows"), return_inverse=True)
        is_in_order = (position == np.arange(len(position))).all()
        date = index.codes[0] if is_in_order else position[index.codes[0]]
        return cls(days, index.levels[1], date, index.codes[1])

    def __len__(self) -> int:
        return len(self.date)

    @cached_property
    def day(self) -> Days:
        """Each row's day."""
        return self.days[self.date]

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        """The days as the pandas index `decided_at`."""
        return periods.to_dates(self.days, "decided_at")

    @cached_property
    def bounds(self) -> Days:
        """The rows of date i run from bounds[i] to bounds[i + 1]."""
        return np.searchsorted(self.date, np.arange(len(self.days) + 1, dtype=self.date.dtype))

    def keep(self, rows: Mask | Days | slice) -> Grid:
        """Only these rows."""
        return replace(self, date=self.date[rows], entity=self.entity[rows])

    def since(self, date: int | None) -> Grid:
        """The days from this position on, and their rows; none for None."""
        first = len(self.days) if date is None else date
        return self.between(slice(first, len(self.days)))

    def between(self, dates: slice) -> Grid:
        """The days at these positions, and their rows."""
        if dates.stop - dates.start == len(self.days):
            return self
        rows = slice(self.bounds[dates.start], self.bounds[dates.stop])
        return Grid(self.days[dates], self.entities, self.date[rows] - dates.start, self.entity[rows])

    def spelt_as(self, entities: pd.Index | None) -> Grid:
        """The same rows, all of which are among `entities`, with those ids if they are of another type."""
        if entities is None or self.entities is None or entities.dtype.kind == self.entities.dtype.kind:
            return self
        entity = self.positions_in(entities)
        return replace(self, entities=entities, entity=entity).keep(np.lexsort((entity, self.date)))

    def positions_in(self, entities: pd.Index | None) -> Days:
        """Where each row's entity stands among others, or -1. A single series serves every row."""
        if entities is None or self.entities is None:
            return np.zeros(len(self), dtype=np.int32)
        if entities.equals(self.entities):
            return self.entity
        return entity_positions(entities, self.entities).astype(np.int32)[self.entity]

    def any_on_date(self, rows: Mask) -> Mask:
        """For each of `days`, whether one of these rows falls on it."""
        return self.reduce_by_date(np.logical_or, rows, False)

    def reduce_by_date(self, combine: np.ufunc, values: NDArray[Any], empty: int) -> NDArray[Any]:
        """For each of `days`, its rows' values combined into one, or `empty` if it has no rows."""
        found, has_rows = np.full(len(self.days), empty, dtype=values.dtype), np.diff(self.bounds) > 0
        found[has_rows] = combine.reduceat(values, self.bounds[:-1][has_rows])
        return found

    def index(self) -> pd.Index:
        """The rows as a pandas index of `decided_at`, and `entity` for a panel."""
        dates = self.dates
        if self.entities is None:
            return dates[self.date]
        codes, levels = zip(
            used_labels(self.date, dates), used_labels(self.entity, self.entities), strict=True
        )
        return pd.MultiIndex(levels, codes, names=["decided_at", "entity"], verify_integrity=False)

    def spread(self, values: Floats, name: str | None = None) -> pd.Series | pd.DataFrame:
        """One value per row as a Series by date, or a frame of date by entity with gaps outside the rows."""
        if self.entities is None and len(self) == len(self.days):
            return pd.Series(np.array(values, float), self.dates, name=name, copy=False)
        matrix = np.full((len(self.days), 1 if self.entities is None else len(self.entities)), np.nan)
        matrix[self.date, self.entity] = values
        if self.entities is None:
            return pd.Series(matrix[:, 0], self.dates, name=name)
        return pd.DataFrame(matrix, self.dates, self.entities, copy=False)


@dataclass(frozen=True, eq=False)
class ByDate:
    """A number for each row that is the same on all the rows of a date, and so is held once for each date."""

    values: Days
    grid: Grid

    def __getitem__(self, rows: slice | Days) -> Days:
        return self.values[self.grid.date[rows]]


ByRow = Days | ByDate
