"""Turn the caller's inputs into arrays over the rows that they share."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, to_dates, to_days
from quantml.errors import InputError

Values = Any  # a Series, a list or an array


def numbers(values: Any, what: str) -> Floats:
    """The values as floats, with NaN where one is missing. Text and infinities are refused."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            array = values.to_numpy(dtype=float, na_value=np.nan)
        else:
            array = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold only numbers ({error}). Convert or drop the rest.") from None
    if np.isinf(array).any():
        raise InputError(f"{what} holds an infinite value. Correct it, or make it NaN to leave it out.")
    return array


def column(values: Values, what: str) -> Values:
    """One value per row. A frame or array of a single column gives that column."""
    if isinstance(values, pd.Series):
        return values
    if values is None:
        raise InputError(f"{what} is None. Pass a Series, a list or a number.")
    table = values if isinstance(values, pd.DataFrame) else numbers(values, what)
    if table.ndim == 2 and table.shape[1] == 1:
        return table.iloc[:, 0] if isinstance(table, pd.DataFrame) else table[:, 0]
    if table.ndim > 1:
        raise InputError(f"{what} has {table.shape[1]} columns, but must be one series. Pass one column.")
    return table


def named_columns(table: Any, what: str) -> dict[Any, Values]:
    """The columns of a frame or mapping, by name. A Series is a table of one column."""
    if isinstance(table, pd.Series):
        return {what if table.name is None else table.name: table}
    if not isinstance(table, pd.DataFrame | Mapping) or not len(table.keys()):
        raise InputError(f"{what} must be a frame or a dict with at least one named column.")
    if isinstance(table, pd.DataFrame):
        require_unique(table.columns, what)
    return dict(table.items())


def shared(inputs: Mapping[str, Values]) -> tuple[pd.Index, list[Floats]]:
    """The labels of the rows where every input has a value, and each input on those rows."""
    index, arrays = aligned(inputs)
    missing = np.zeros(len(index), dtype=bool)
    for array in arrays:
        missing |= np.isnan(array)
    return (index[~missing], [array[~missing] for array in arrays]) if missing.any() else (index, arrays)


def aligned(inputs: Mapping[str, Values]) -> tuple[pd.Index, list[Floats]]:
    """Every input on the rows of the first Series. A number repeats, as does a date's value over a panel."""
    columns = {what: column(values, what) for what, values in inputs.items()}
    indexes = {what: values.index for what, values in columns.items() if isinstance(values, pd.Series)}
    if indexes:
        lead = max(indexes, key=lambda what: indexes[what].nlevels)
        index = indexes[lead]
    else:
        lead = max(columns, key=lambda what: columns[what].ndim)
        index = pd.RangeIndex(columns[lead].size)
    differing = {what for what, other in indexes.items() if not other.equals(index)}
    arrays = []
    for what, values in columns.items():
        array = numbers(values, what)
        if what in differing:
            array = np.append(array, np.nan)[positions(values.index, index, what, lead)]
        elif what not in indexes and array.ndim and (differing or len(array) != len(index)):
            raise InputError(
                f"The {len(array)} unlabelled values of {what} cannot be matched to the {len(index)} rows of "
                f"{lead}. Pass Series, which align by label, or lists of equal length."
            )
        arrays.append(np.broadcast_to(array, len(index)))
    return index, arrays


def positions(index: pd.Index, wanted: pd.Index, what: str, other: str) -> Days:
    """Where each wanted label stands in `index`, or -1."""
    index, wanted = comparable(index), comparable(wanted)
    require_unique(index, what)
    require_unique(wanted, other)
    if index.nlevels < wanted.nlevels:
        wanted = wanted.get_level_values(0)
    found = index.get_indexer(wanted)
    if len(index) and len(wanted) and found.max() < 0:
        raise InputError(
            f"{what} and {other} share no label: one starts at {index[0]} and the other at {wanted[0]}. "
            "Index both in the same way."
        )
    return found


def comparable(index: pd.Index, *, timed: bool = False) -> pd.Index:
    """The same labels with dates of any type as plain dates, and a panel's dates as its first level.

    With `timed`, the order in time matters, so labels in text must be dates.
    """
    if not isinstance(index, pd.MultiIndex):
        dated = _dated(index) or (timed and index.inferred_type == "string")
        return to_dates(to_days(index, "The index", intraday=False), index.name) if dated else index
    if not _dated(index.levels[0]) and _dated(index.levels[1]):
        index = index.swaplevel(0, 1)
    return index.set_levels(comparable(index.levels[0], timed=timed), level=0, verify_integrity=False)


def _dated(index: pd.Index) -> bool:
    if index.inferred_type == "string":
        return bool(index.str.match(r"\d{4}-\d\d(-\d\d|$)").all())
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def require_unique(index: pd.Index, what: str) -> None:
    """Refuse labels that repeat."""
    if not index.is_unique:
        raise InputError(f"{what} has the label {index[index.duplicated()][0]} twice. Keep one of them.")


def date_codes(index: pd.Index) -> tuple[Days, pd.Index]:
    """The distinct dates of these rows in order, and which of them each row falls on.

    Rows without dates count as consecutive, in the order of their labels.
    """
    index = comparable(index, timed=True)
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        order, dates = index.levels[0].factorize(sort=True)
        codes = np.append(order, -1)[index.codes[0]]
    else:
        codes, dates = index.factorize(sort=True)
    if (codes < 0).any():
        raise InputError(f"The index has no date in row {codes.argmin() + 1}. Fill it in or drop the row.")
    return codes, dates


def date_means(index: pd.Index, series: Iterable[Floats]) -> Floats:
    """The mean of each series on each date, as series by date, in date order."""
    codes = date_codes(index)[0]
    return np.array([np.bincount(codes, values) for values in series]) / np.bincount(codes)


def ratio(top: Any, bottom: Any) -> Any:
    """A quotient of numbers or arrays that is NaN, without a warning, where the divisor is zero."""
    quotient = np.divide(top, np.where(np.equal(bottom, 0), np.nan, bottom))
    return quotient if np.ndim(quotient) else float(quotient)


def mean(values: Any) -> float:
    """The mean, or NaN of nothing."""
    return ratio(np.sum(values), len(values))


def require_between(argument: str, value: object, low: float, high: float) -> None:
    """Refuse anything but a number strictly between two bounds."""
    if not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{argument} must be a number above {low:g} and below {high:g}, not {value!r}.")
