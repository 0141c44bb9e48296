"""Numbers from users' objects, and the refusal of anything else."""

from collections.abc import Hashable, Mapping
from math import isfinite
from numbers import Real
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.inputs.labels import label_text, require_distinct

Table: TypeAlias = pd.Series | pd.DataFrame
AnyTable = TypeVar("AnyTable", pd.Series, pd.DataFrame)  # where the result is of the kind given
Values: TypeAlias = pd.Series | pd.DataFrame | ArrayLike
Columns: TypeAlias = pd.DataFrame | pd.Series | Mapping[Any, Values]  # keys of any one type


def place(values: Values, mask: Mask) -> str:
    """Return where the first marked value stands, as " for 'AAPL' on 2024-01-31"."""
    if not mask.ndim:
        return ""
    row, *column = np.unravel_index(mask.argmax(), mask.shape)
    if not isinstance(values, Table):
        return f" in row {row + 1}"
    is_named = values.ndim == 2 and values.columns.tolist() != [0]
    name = f" for {values.columns.tolist()[column[0]]!r}" if is_named else ""
    if isinstance(values.index, pd.RangeIndex):
        return f"{name} in row {row + 1}"
    return f"{name} on {label_text(values.index[row])}"


def numbers(values: Values, what: str, *, finite: bool = True) -> Floats:
    """Return the values as floats, with NaN where one is missing, and no copy if they are floats already.

    Dates and text that is no number are refused. So are infinities, unless `finite` is False.
    """
    if isinstance(values, pd.Series) and values.dtype == np.float64:
        array = values.to_numpy()
    elif isinstance(values, Table):
        dtypes = set(values.dtypes.to_numpy()) if values.ndim == 2 else {values.dtype}
        if not all(dtype.kind in "biuf" for dtype in dtypes):
            array = values.to_numpy()
        elif all(isinstance(dtype, np.dtype) for dtype in dtypes):
            array = values.to_numpy(dtype=float)  # na_value= would copy a frame
        else:
            array = values.to_numpy(dtype=float, na_value=np.nan)
    else:
        try:
            array = np.asarray(values)
        except ValueError:
            raise InputError(f"{what} has rows of different lengths. It must hold only numbers.") from None
    array = array.astype(float, copy=False) if array.dtype.kind in "biuf" else _parsed(values, array, what)
    if finite:
        require_finite(values, what, array)
    return array


def _parsed(values: Values, array: np.ndarray, what: str) -> Floats:
    missing = np.asarray(pd.isna(array))
    if array.dtype.kind in "mMc":
        wrong = ~missing
    else:
        try:
            return np.where(missing, np.nan, array.astype(object)).astype(float)
        except (TypeError, ValueError):
            wrong = ~missing & ~np.vectorize(_is_number, otypes=[bool])(array)
    if not wrong.any():
        return np.full(array.shape, np.nan)
    value = array[wrong][0]
    is_date = isinstance(value, pd.Timestamp | np.datetime64)
    remedy = "Move dates to the index" if is_date else "Correct or drop it, or encode categories as numbers"
    raise InputError(
        f"{what} must hold only numbers, but{place(values, wrong)} it has {str(value)!r}, which is not a "
        f"number. {remedy}."
    )


def _is_number(value: str) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def require_finite(values: Values, what: str, array: Floats | None = None) -> None:
    """Refuse infinite values; missing ones pass. `array` is the values as floats, if that is at hand."""
    if array is None:
        array = values.to_numpy() if isinstance(values, Table) else np.asarray(values)
    infinite = np.isinf(array)
    if infinite.any():
        raise InputError(
            f"{what} is infinite{place(values, infinite)}. Look for a division by zero, or make it NaN to "
            "leave it out."
        )


def float_frame(frame: pd.DataFrame, what: str, *, finite: bool = True) -> pd.DataFrame:
    """Return a frame of floats whose columns are distinct. It shares the data if that is floats already."""
    if frame.empty:
        raise InputError(f"{what} is empty. Give at least one row and one column.")
    require_distinct(frame.columns, what)
    if not finite and set(frame.dtypes.to_numpy()) == {np.dtype(float)}:
        return frame.copy(deep=False)
    return pd.DataFrame(numbers(frame, what, finite=finite), frame.index, frame.columns, copy=False)


def column(values: Values, what: str) -> pd.Series | Floats:
    """Return one value per row. A frame or array of a single column gives that column."""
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


def named_columns(table: Columns, what: str) -> dict[Hashable, Values]:
    """Return the columns of a frame or mapping, by name. A Series is a table of one column."""
    if isinstance(table, pd.Series):
        return {what if table.name is None else table.name: table}
    if not isinstance(table, pd.DataFrame | Mapping) or not len(table.keys()):
        raise InputError(f"{what} must be a frame or a dict with at least one named column.")
    if isinstance(table, pd.DataFrame):
        require_distinct(table.columns, what)
    return dict(table.items())


def require_number(argument: str, value: object, low: float = -np.inf, high: float = np.inf) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (isfinite(number) and low <= number <= high):
        limits = [f" of at least {low:g}"] * (low > -np.inf) + [f" at most {high:g}"] * (high < np.inf)
        raise InputError(f"{argument} must be a number{' and'.join(limits)}, not {value!r}.")


def require_between(argument: str, value: object, low: float, high: float) -> None:
    """Refuse anything but a number strictly between two bounds."""
    if not isinstance(value, Real) or not low < float(value) < high:
        raise InputError(f"{argument} must be a number above {low:g} and below {high:g}, not {value!r}.")
