"""Whole inputs: a frame by date, or several series as arrays on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.inputs.labels import entity_positions, index_days, is_same_index, positions, require_unique
from quantml.inputs.values import AnyTable, Table, Values, column, float_frame, numbers, place


@dataclass(frozen=True, eq=False)
class Dated:
    """A frame of floats in date order, and the day of each row."""

    frame: pd.DataFrame
    days: Days

    def cell(self, mask: Mask) -> str:
        """Return the first value that `mask` marks and where it stands, for a message."""
        row, entity = np.unravel_index(np.argmax(mask), mask.shape)
        return f"{self.frame.iat[row, entity]:g}{place(self.frame, mask)}"


def dated(table: Table, what: str) -> Dated:
    """Check that `table` holds numbers, one row a date and one column an entity, and sort it.

    Infinities pass: refuse them with `require_finite`.
    """
    if not isinstance(table, Table):
        raise InputError(f"{what} must be a pandas Series or DataFrame by date, not {type(table).__name__}.")
    if isinstance(table.index, pd.MultiIndex):
        raise InputError(f"{what} has several index levels. Use .unstack() to get dates by asset.")
    frame = float_frame(table.to_frame() if isinstance(table, pd.Series) else table, what, finite=False)
    return Dated(*in_date_order(frame, what))


def in_date_order(table: AnyTable, what: str) -> tuple[AnyTable, Days]:
    """Return the rows sorted by date, and the day of each. A date that repeats is refused."""
    order, days = date_order(table.index, what)
    return table if order is None else table.iloc[order], days


def date_order(index: pd.Index, what: str) -> tuple[Days | None, Days]:
    """Return the positions that sort these dates, or None if they are in order, and the sorted days."""
    days = index_days(index, what)
    if (days[1:] > days[:-1]).all():
        return None, days
    require_unique(index, what, days)
    order = days.argsort()
    return order, days[order]


def by_entity(values: pd.Series, entities: pd.Index, what: str) -> Floats:
    """Return one number for each entity; NaN for those that `values` lacks. Infinities pass."""
    return take(numbers(values, what, finite=False), entity_positions(values.index, entities, what))


def take(values: Floats, rows: Days) -> Floats:
    """Return the values at these positions, and NaN for the position -1."""
    taken = values[rows] if len(values) else np.empty(len(rows))
    taken[rows < 0] = np.nan
    return taken


def aligned(inputs: Mapping[str, Values], *, sample: bool = True) -> tuple[pd.Index, list[Floats]]:
    """Return the index of the first Series, and every input on it, with NaN where it has no value.

    A number repeats, as does a date's value over a panel. Lists and arrays align by position. `sample` is as
    in `positions`.
    """
    columns = {what: column(values, what) for what, values in inputs.items()}
    indexes = {what: values.index for what, values in columns.items() if isinstance(values, pd.Series)}
    if indexes:
        lead = max(indexes, key=lambda what: indexes[what].nlevels)
        index = indexes[lead]
    else:
        lead = max(columns, key=lambda what: columns[what].ndim)
        index = pd.RangeIndex(columns[lead].size)
    differing = {what for what, other in indexes.items() if not is_same_index(other, index)}
    arrays = []
    for what, values in columns.items():
        array = numbers(values, what)
        if what in differing:
            array = take(array, positions(indexes[what], index, what, lead, sample=sample))
        elif what not in indexes and array.ndim and (differing or len(array) != len(index)):
            raise InputError(
                f"The {len(array)} unlabelled values of {what} cannot be matched to the {len(index)} rows of "
                f"{lead}. Pass Series, which align by label, or lists of equal length."
            )
        arrays.append(np.broadcast_to(array, len(index)))
    return index, arrays


def complete(arrays: list[Floats]) -> Mask:
    """Mark the rows on which every array has a value."""
    missing = np.isnan(arrays[0])
    for array in arrays[1:]:
        missing |= np.isnan(array)
    return np.logical_not(missing, out=missing)
