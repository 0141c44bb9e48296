"""CRSP's stock files: returns with each delisting counted once, raw prices, market caps and volume.

1. Each batch of rows is cut down to a few arrays in common units.
2. A blank row is added for each delisting, in case its period has none.
3. The rows are sorted once, and WRDS's repeats (one per distribution) are dropped.
4. Delisting returns that the file's returns leave out are compounded into them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts.build import from_columns
from quantml.facts.quotes import NEW_YORK
from quantml.facts.table import Facts, Info, same_as_previous, sort_keys

_RENAMED = {
    **{"date": "day", "ret": "returns", "prc": "price", "vol": "volume"},
    **{
        f"{period}{theirs}": ours
        for period in ("mth", "dly")
        for theirs, ours in {
            **{"caldt": "day", "ret": "returns", "prc": "price"},
            **{"cap": "cap", "vol": "volume", "delflg": "flag"},
        }.items()
    },
}
_INFO = {
    "returns": Info(
        "returns", "close", description="Total return of every security, by permno", extra=NEW_YORK
    ),
    "price": Info("price", "close", description="Raw price: the close, or else the quote midpoint"),
    "cap": Info("series", "close", description="Market cap, $ millions"),
    "volume": Info("series", "close", description="Shares traded"),
}
VALUE_COLUMNS = frozenset(theirs for theirs, ours in _RENAMED.items() if ours in _INFO)
_BOOKED = "CRSP delisting returns are booked in the period of the delisting, though some were paid later."
_IMPUTED = (
    "Where a stock was dropped for poor performance and CRSP has no delisting return, it is taken to be -30% "
    "(-55% on Nasdaq), after Shumway."
)

Columns = dict[str, np.ndarray]


def tables(
    prefix: str,
    freq: str,
    batches: Iterable[pd.DataFrame],
    delistings: Callable[[pd.DataFrame], pd.DataFrame],
) -> dict[str, Facts]:
    """The facts in a stock file of either format. `delistings` is given the rows flagged as delisting."""
    parts, flagged = defaultdict(list), []
    for batch in batches:
        rows = _in_common_units(batch, freq)
        flagged.append(rows[~rows["flag"].isin(("N", ""))] if "flag" in rows else rows.iloc[:0])
        for field in {"permno", "day", *_INFO} & set(rows):
            parts[field].append(rows[field].to_numpy(copy=True))
    events = _within(delistings(pd.concat(flagged)), parts, freq)
    columns = _sorted(prefix, freq, parts, events)
    result = {}
    if "returns" in columns:
        _book(columns, events)
    first = ~same_as_previous(columns["permno"])
    entities = pd.Index(columns.pop("permno")[first].astype(np.int64), name="entity")
    entity, day = np.cumsum(first, dtype=np.int32) - 1, columns.pop("day")
    for field in [field for field in _INFO if field in columns]:
        facts = Facts(freq, entities, entity, day, day, columns.pop(field), _INFO[field])
        result[f"{prefix}/{field}"] = facts.take(~np.isnan(facts.value))
    return _with_exits(prefix, result, events)


def _in_common_units(batch: pd.DataFrame, freq: str) -> pd.DataFrame:
    rows = batch.rename(columns=_RENAMED)
    rows["permno"] = rows["permno"].astype(np.int32)
    rows["day"] = periods.end_of(rows["day"].to_numpy(np.int32), freq).astype(np.int32)
    if "returns" in rows:  # -66, -77, -88 and -99 say why a return is missing
        rows["returns"] = rows["returns"].where(rows["returns"] >= -1)
    if "price" in rows:  # a minus sign marks a quote midpoint, and 0 no price at all
        rows["price"] = rows["price"].abs().where(rows["price"] != 0)
    if "cap" not in rows and {"price", "shrout"} <= set(rows):
        rows["cap"] = rows["price"] * rows["shrout"]
    if "cap" in rows:
        rows["cap"] = rows["cap"].where(rows["cap"] > 0) / 1000
    if "volume" in rows:
        lot = 100 if "vol" in batch and freq == "M" else 1
        rows["volume"] = rows["volume"].where(rows["volume"] >= 0) * lot
    return rows


def _within(events: pd.DataFrame, parts: dict[str, list[np.ndarray]], freq: str) -> pd.DataFrame:
    """The delistings of these securities in these periods, each dated at its period's end."""
    day = periods.end_of(events["day"].to_numpy(), freq).astype(np.int32)
    last = max(days.max(initial=-periods.NEVER) for days in parts["day"])
    first = min(days.min(initial=periods.NEVER) for days in parts["day"])
    present = events["permno"].isin(np.concatenate([pd.unique(ids) for ids in parts["permno"]]))
    return events.assign(day=day)[present & (day >= first) & (day <= last)]


def _sorted(prefix: str, freq: str, parts: dict[str, list[np.ndarray]], events: pd.DataFrame) -> Columns:
    """One row for each security and period. Uses up `parts`, so that each column is held only once."""
    blank = events[["permno", "day"]].reindex(columns=list(parts))
    columns = {field: np.concatenate([*parts.pop(field), blank[field]]) for field in list(parts)}
    keys = sort_keys(columns["permno"], columns["day"], 0)
    order = np.argsort(keys, kind="stable")
    repeated = same_as_previous(keys[order])
    del keys
    again, before = order[repeated], order[np.flatnonzero(repeated) - 1]
    for field in {"returns", "price"} & set(columns):
        clash = again[np.abs(columns[field][again] - columns[field][before]) > 0]
        if len(clash):
            permno, period = columns["permno"][clash[0]], periods.period_text(columns["day"][clash[0]], freq)
            raise InputError(f"{prefix}/{field} has two values for permno {permno} in {period}. Keep one.")
    order = order[~repeated]
    return {field: columns.pop(field)[order] for field in list(columns)}


def _book(columns: Columns, events: pd.DataFrame) -> None:
    due = events[~events["included"]]
    keys = sort_keys(columns["permno"], columns["day"], 0)
    rows = np.searchsorted(keys, sort_keys(due["permno"], due["day"], 0))
    before, exit_return = np.nan_to_num(columns["returns"][rows]), due["exit"].to_numpy()
    columns["returns"][rows] = before + exit_return + before * exit_return


def _with_exits(prefix: str, result: dict[str, Facts], events: pd.DataFrame) -> dict[str, Facts]:
    returns, name = result.get(f"{prefix}/returns"), f"{prefix}/delisting"
    if returns is None or events.empty:
        return result
    notes = (_BOOKED, _IMPUTED) if events["imputed"].any() else (_BOOKED,)
    info = Info("returns", "close", description="Delisting return, which the returns already include")
    day = events["day"].to_numpy()
    return result | {
        f"{prefix}/returns": replace(returns, info=replace(returns.info, exits=name, notes=notes)),
        name: from_columns(name, returns.freq, day, None, events["exit"], info, events["permno"]),
    }
