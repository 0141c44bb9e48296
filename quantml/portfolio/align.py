"""Users' frames, checked and lined up by label."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, suggest
from quantml.facts.returns import require_simple_returns

Table = pd.Series | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Dated:
    """A frame of floats in date order, and the day of each row."""

    frame: pd.DataFrame
    days: Days


def dated(table: Any, what: str) -> Dated:
    """Check that `table` holds numbers with one row a date and one column an asset, and sort it."""
    if not isinstance(table, Table):
        raise InputError(f"{what} must be a pandas Series or DataFrame by date, not {type(table).__name__}.")
    if isinstance(table.index, pd.MultiIndex):
        raise InputError(f"{what} has several index levels. Use .unstack() to get dates by asset.")
    if table.empty:
        raise InputError(f"{what} is empty. Give at least one date and one asset.")
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    _require_distinct(frame.columns, what)
    if pd.api.types.is_numeric_dtype(frame.index):
        raise InputError(f"{what} is indexed by numbers. Index it by date, as with .set_index('date').")
    days = periods.to_days(frame.index, f"The index of {what}", intraday=False)
    if (np.diff(days) <= 0).any():
        order = np.argsort(days)
        frame, days = frame.iloc[order], days[order]
        if len(twice := days[1:][np.diff(days) == 0]):
            raise InputError(f"{what} has two rows dated {periods.day_text(twice[0])}. Keep one of them.")
    return Dated(_floats(frame, what), days)


def _require_distinct(assets: pd.Index, what: str) -> None:
    if not assets.is_unique:
        raise InputError(f"{what} names {assets[assets.duplicated()].tolist()[0]!r} twice. Keep one of them.")


def _floats(table: Any, what: str) -> Any:
    """The same numbers as floats, without a copy where they are floats already."""
    dtypes = set(table.dtypes.to_numpy()) if table.ndim == 2 else {table.dtype}
    if dtypes == {np.dtype(float)}:
        return table.copy(deep=False)
    if any(dtype.kind in "mM" for dtype in dtypes):
        raise InputError(f"{what} holds dates among its values. Move them to the index.")
    try:
        return table.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold only numbers ({error}). Correct or drop that value.") from None


def cell(table: Dated, mask: Any) -> str:
    """The first cell that `mask` marks, in words."""
    row, column = np.unravel_index(np.argmax(mask), mask.shape)
    asset = table.frame.columns.tolist()[column]
    named = "" if table.frame.shape[1] == 1 and asset == 0 else f" for {asset!r}"
    return f"{table.frame.iat[row, column]:g}{named} on {periods.day_text(table.days[row])}"


def require_finite(table: Dated, what: str) -> None:
    """Refuse infinite values; gaps pass."""
    if (infinite := np.isinf(table.frame.to_numpy())).any():
        raise InputError(f"{what} holds {cell(table, infinite)}. Look for a division by zero.")


def require_returns(table: Dated, what: str) -> None:
    """Refuse values that cannot be simple returns in decimals."""
    require_finite(table, what)
    require_simple_returns(table.frame.to_numpy(), what, partial(cell, table))


def require_number(argument: str, value: Any, low: float = -np.inf, high: float = np.inf) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not (number and np.isfinite(value) and low <= value <= high):
        limits = [f" of at least {low:g}"] * (low > -np.inf) + [f" at most {high:g}"] * (high < np.inf)
        raise InputError(f"{argument} must be a number{' and'.join(limits)}, not {value!r}.")


def require_known(assets: pd.Index, known: pd.Index, what: str, other: str) -> None:
    """Refuse assets that `known` lacks."""
    if len(absent := assets[positions(known, assets) < 0]):
        name = absent.tolist()[0]
        raise InputError(
            f"{what} has {name!r}, which {other} lacks.{suggest(str(name), map(str, known))} "
            "Assets are matched by label, so use the same labels in both."
        )


def at_period_starts(days: Days, freq: str) -> bool:
    """Whether months, quarters or years are named by their first day or first trading day, as FRED does."""
    return freq[0] in "MQY" and bool((days - periods.start_of(days, freq) < 4).all())


def closing_days(dates: Days, freq: str, decided_at: Days) -> tuple[Days, Days]:
    """Return the days on which rows with these dates are complete, and the decisions on the same clock.

    A row dated at a month's start is that month, and so is a decision that is dated the same way.
    """
    if not at_period_starts(dates, freq):
        return dates, decided_at
    alike = at_period_starts(decided_at, freq)
    return periods.end_of(dates, freq), periods.end_of(decided_at, freq) if alike else decided_at


def tidy(table: Table, what: str) -> Table:
    """Return the same Series or frame, checked and in date order."""
    checked = dated(table, what)
    require_finite(checked, what)
    return checked.frame.iloc[:, 0].rename(table.name) if table.ndim == 1 else checked.frame


def matrix(table: Table) -> Floats:
    """Return the values as dates by asset, also for a Series."""
    return table.to_numpy().reshape(len(table), -1)


def positions(among: pd.Index, wanted: pd.Index) -> Days:
    """Return where each wanted asset stands among others, or -1. The id 7 matches the id "7"."""
    found = among.get_indexer(wanted)
    if (found < 0).any():
        found = np.where(found < 0, among.map(str).get_indexer(wanted.map(str)), found)
    return found


def by_columns(frame: pd.DataFrame, assets: pd.Index) -> Floats:
    """Return a frame's column for each asset; NaN for those that it lacks."""
    if frame.columns.equals(assets):
        return frame.to_numpy()
    return pd.DataFrame(frame.to_numpy()).reindex(columns=positions(frame.columns, assets)).to_numpy()


def is_by_date(values: pd.Series) -> bool:
    """Whether a Series runs over dates, not over assets."""
    return values.index.inferred_type in ("datetime64", "datetime", "date", "period")


def by_asset(values: pd.Series, assets: pd.Index, what: str) -> Floats:
    """One number for each asset; NaN for those that `values` lacks."""
    _require_distinct(values.index, what)
    return by_columns(_floats(values, what).to_frame().T, assets)[0]
