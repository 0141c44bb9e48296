"""Facts from the pandas objects that users hand to `data.add`."""

from typing import Any

import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts.build import from_columns, from_matrix, from_spells
from quantml.facts.table import Facts, Info
from quantml.inputs.labels import date_first
from quantml.inputs.values import Table, numbers


def from_pandas(name: str, table: Table, freq: str | None, kind: Any, exits: str | None) -> Facts:
    """Facts from a long table, from market data by date, or from membership spells."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(
            f"{name} needs a DataFrame of period, known_at, value, not a {type(table).__name__}."
        )
    is_market = kind in ("returns", "excess_returns", "price")
    long = _with_plain_columns(table)
    if kind == "membership" and "start" in long:
        return _from_spells(name, long)
    info = Info(kind, "close" if is_market and "known_at" not in long else "published", exits=exits)
    if info.timing == "close" and not {"period", "value"} <= set(long.columns):
        return _from_wide(name, table, freq, info)
    _require(name, long, ["period", "value"] if is_market else ["period", "known_at", "value"])
    period = periods.to_days(long["period"], f"{name}: period", intraday=False)
    known_at = periods.to_days(long["known_at"], f"{name}: known_at") if "known_at" in long else None
    if freq is None:
        freq = (
            "D" if kind == "membership" else periods.index_freq(pd.Index(long["period"]), f"{name}: period")
        )
    return from_columns(
        name, freq, period, known_at, numbers(long["value"], name, finite=False), info, long.get("entity")
    )


def _with_plain_columns(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    frame = pd.DataFrame(table)
    levels = [level for level in frame.index.names if level and level not in frame]
    return (frame.reset_index(levels) if levels else frame).rename(columns=lambda c: str(c).strip().lower())


def _require(name: str, frame: pd.DataFrame, needed: list[str]) -> None:
    found = list(frame.columns)
    if any(found.count(column) != 1 for column in needed):
        raise InputError(
            f"{name} needs one column each of {', '.join(needed)}; it has {', '.join(found[:12]) or 'none'}. "
            "known_at is the day on which each value was published. Market data needs none: pass "
            "kind='returns' or kind='price'."
        )


def _from_wide(name: str, table: Table, freq: str | None, info: Info) -> Facts:
    if isinstance(table, pd.Series) and table.index.nlevels == 2:
        table = table.set_axis(date_first(table.index)).unstack()
    period = periods.to_days(table.index, f"{name}: the index", intraday=False)
    freq = freq or periods.index_freq(table.index, f"{name}: the index")
    if isinstance(table, pd.Series):
        return from_columns(name, freq, period, None, numbers(table, name, finite=False), info)
    values = numbers(table, name, finite=False)
    return from_matrix(name, freq, period, table.columns, values, info)


def _from_spells(name: str, spells: pd.DataFrame) -> Facts:
    _require(name, spells, ["entity", "start", "end"])
    start = periods.to_days(spells["start"], f"{name}: start")
    end = periods.to_days(spells["end"], f"{name}: end", allow_missing=True)
    return from_spells(name, spells["entity"], start, end, Info("membership", "close"))
