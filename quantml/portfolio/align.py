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
    if len(absent := assets[~assets.isin(known)]):
        name = absent.tolist()[0]
        raise InputError(
            f"{what} has {name!r}, which {other} lacks.{suggest(str(name), map(str, known))} "
            "Assets are matched by label, so use the same labels, of the same type, in both."
        )


def at_period_starts(days: Days, freq: str) -> bool:
    """Whether months, quarters or years are named by their first day or first trading day, as FRED does."""
    return freq[0] in "MQY" and bool((days - periods.start_of(days, freq) < 4).all())


def closing_days(table: Dated, decided_at: Days) -> tuple[Days, Days]:
    """The days on which a table's rows are complete, and the decisions on the same clock.

    A row dated at a month's start is that month, and so is a decision that is dated the same way.
    """
    freq = periods.index_freq(table.frame.index) if len(table.days) > 1 else "D"
    if not at_period_starts(table.days, freq):
        return table.days, decided_at
    alike = at_period_starts(decided_at, freq)
    return periods.end_of(table.days, freq), periods.end_of(decided_at, freq) if alike else decided_at


def latest(table: Dated, days: Days) -> pd.DataFrame:
    """Each column's latest value on each day, never a later one; NaN if it has none or has gone stale."""
    known_at, days = closing_days(table, days)
    life = periods.max_age(periods.index_freq(table.frame.index)) if len(known_at) > 1 else periods.NEVER
    values = table.frame.to_numpy()
    rows = np.where(np.isnan(values), np.int32(-1), np.arange(len(values), dtype=np.int32)[:, None])
    row = np.searchsorted(known_at, days, side="right") - 1
    rows = np.maximum.accumulate(rows, axis=0, out=rows)[row]
    usable = (row >= 0)[:, None] & (rows >= 0) & (days[:, None] - known_at[rows] <= life)
    found = np.where(usable, np.take_along_axis(values, rows, axis=0), np.nan)
    return pd.DataFrame(found, columns=table.frame.columns, copy=False)


def is_by_date(values: pd.Series) -> bool:
    """Whether a Series runs over dates, not over assets."""
    return values.index.inferred_type in ("datetime64", "datetime", "date", "period")


def by_asset(values: pd.Series, assets: pd.Index, what: str) -> Floats:
    """One number for each asset; NaN for those that `values` lacks."""
    _require_distinct(values.index, what)
    return _floats(values, what).reindex(assets).to_numpy()
