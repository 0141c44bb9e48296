"""Prices and returns. Adjusted levels give returns and are then dropped, since they hold later splits."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.facts.gaps import spanning
from quantml.facts.table import Facts, same_as_previous
from quantml.sources.layouts.records import Records
from quantml.sources.layouts.timing import Timing
from quantml.sources.options import Options
from quantml.sources.table import key

RETURNS = (
    "ret", "return", "returns", "total_return", "daily_return", "monthly_return", "ret_pct", "return_pct",
    "return_percent",
)  # fmt: skip
ADJUSTED = (
    "adj_close", "adjusted_close", "close_adj", "adjusted", "adj_price", "adjusted_price",
    "total_return_index",
)  # fmt: skip
CLOSES = ("close", "close_last", "close_price", "closing_price", "px_last", "raw_close", "unadjusted_close")
PRICES = (*CLOSES, "price", "last", "prc")
VOLUMES = ("volume", "vol")
_DIVIDENDS = ("dividend", "dividends", "ex_dividend", "div_cash", "dividend_amount")
_SPLITS = ("split_ratio", "split_factor", "split_coefficient", "split", "splits", "stock_splits")
_OTHER_MARKET_DATA = {"volume": VOLUMES, "dividend": _DIVIDENDS, "split_ratio": _SPLITS} | {
    name: (name,)
    for name in (
        *("dollar_volume", "market_cap", "mktcap", "turnover", "shares_outstanding", "daily_vol"),
        *("n_days", "market_days", "member", "member_at_start", "member_at_end"),
    )
}
# These would hold later splits wherever the close does.
UNUSED = tuple(
    key(prefix + name)
    for prefix in ("", "adj", "adjusted")
    for name in ("open", "high", "low", "vwap", "openint", "capitalgains", *["volume"] * bool(prefix))
)
_OLD_YAHOO = ["open", "high", "low", "close", "volume", "adjclose"]  # until 2017, with a raw close
_SPLIT_RATIOS = np.log([1.5, 2, 3, 4, 5, 6, 7, 8, 10, 15, 20])
_YEARS_WITHOUT_A_SPLIT = 500  # over all of a panel's entities; so many show that its closes are adjusted
_PRICE_REMARKS = {
    True: "{!r} is taken as the raw price of its day. If it is adjusted, pass --kind adjusted.",
    False: "No price is stored, since {!r} may be adjusted for later splits, as Yahoo's is. If it is the "
    "price quoted on each day, pass --kind raw.",
}


def market_facts(
    records: Records, header: list[str], timing: Timing, options: Options
) -> tuple[dict[str, Facts], set[str]]:
    """The returns, raw price and other market data in a table, and the columns that those used up."""
    records = _at_week_ends(records, header, options)
    given, adjusted, close = (records.find(*names) for names in (RETURNS, ADJUSTED, PRICES))
    returns = _total_returns(records, given, adjusted, close, options)
    notes: tuple[str, ...] = ()
    is_raw = close is not None and _is_raw(records, header, close, returns, options)
    if returns is None and close is not None:
        returns, notes = _from_closes(records, close, is_raw, options)
    level = None if given else adjusted or close
    extra = {} if level is None or returns is None else _spans(records, level, returns)
    columns: dict[str, tuple[Floats | None, dict[str, Any]]] = {
        "returns": (returns, {"kind": "returns", "notes": notes, "extra": extra})
    }
    if close is not None:
        records.remarks.extend(notes)
        if options.kind is None:
            records.remarks.append(_PRICE_REMARKS[is_raw].format(close))
        price = np.where(records.values[close] > 0, records.values[close], np.nan) if is_raw else None
        columns["price"] = (price, {"kind": "price"})
    used = {given, adjusted, close, records.find("change") if close else None}
    is_adjusted = not is_raw and (close or adjusted) is not None
    for name, spellings in _OTHER_MARKET_DATA.items():
        used.add(column := records.find(*spellings))
        if column is not None and not (is_adjusted and name == "dividend"):
            doubt = ("Volume may be adjusted for later splits.",) * (is_adjusted and name == "volume")
            columns[name] = (records.values[column], {"notes": doubt})
    return _closed_facts(records, columns, timing), {name for name in used if name is not None}


def _closed_facts(
    records: Records, columns: dict[str, tuple[Floats | None, dict[str, Any]]], timing: Timing
) -> dict[str, Facts]:
    """The columns that hold values, as facts, less any week or month that is still under way."""
    today = periods.today()
    end = periods.end_of(today, records.freq)
    is_open = (records.period >= periods.start_of(today, records.freq)) & (records.period <= end)
    is_open &= timing.known_at is None and end > WEEKDAYS.shut_until(today)
    if is_open.any():
        records.remarks.append("The period under way has no close yet, and is left out.")
    fields = {}
    for name, (values, info) in columns.items():
        if values is not None:
            values = np.where(is_open, np.nan, values) if is_open.any() else values
            fields[name] = timing.facts(name, records.freq, records.period, values, records.entity, **info)
    return {name: facts for name, facts in fields.items() if len(facts)}


def _total_returns(
    records: Records, given: str | None, adjusted: str | None, close: str | None, options: Options
) -> Floats | None:
    if given is not None:
        return _in_decimals(records, given, adjusted or close, options)
    if adjusted is not None:
        records.remarks.append(f"The returns are total returns, from the changes in {adjusted!r}.")
        return _changes(records, adjusted)
    return None


def _at_week_ends(records: Records, header: list[str], options: Options) -> Records:
    """Yahoo dates a weekly bar on its Monday and Investing.com on the Sunday before: ahead of its close."""
    investing = records.freq == "W-SUN" and "change" in map(key, header)
    if options.freq not in (None, "W") or not (records.freq == "W-MON" or investing):
        return records
    records.remarks.append(
        f"Each date is taken as the start of its week. If it is the end, pass --freq {records.freq}."
    )
    return replace(records, freq="W-SUN", period=records.period + investing)


def _is_raw(
    records: Records, header: list[str], close: str, returns: Floats | None, options: Options
) -> bool:
    """Whether the file shows that its close is the price quoted on the day."""
    if options.kind in ("raw", "adjusted"):
        return options.kind == "raw"
    if key(close) in ("rawclose", "unadjustedclose"):
        return True
    if (splits := records.find(*_SPLITS)) is not None:
        ratio = records.values[splits]
        on = (ratio > 0) & ((ratio > 1.4) | (ratio < 0.7))
        moves = np.log1p(_changes(records, close)[on])
        known = ~np.isnan(moves)
        if known.any():
            return bool((np.abs(moves + np.log(ratio[on])) < np.abs(moves))[known].mean() > 0.5)
        return key(splits) != "stocksplits"  # yfinance's name, beside an adjusted close
    if returns is None:
        return False
    keys = [name for name in map(key, header) if name in _OLD_YAHOO]
    if keys == _OLD_YAHOO or _shows_a_split(records, close, returns):
        return True
    years = np.diff(records.period)[records.follows[1:]].sum() / 365
    return not {"open", "high", "low", "adjclose"} <= set(keys) and years < _YEARS_WITHOUT_A_SPLIT


def _shows_a_split(records: Records, close: str, returns: Floats) -> bool:
    """Whether the close ever parts from the total return by a split's ratio."""
    with np.errstate(all="ignore"):
        if (adjusted := records.find(*ADJUSTED)) is None:
            jumps = np.log1p(returns) - np.log1p(_changes(records, close))
        else:  # what is left at an entity's last row comes of a split after the file's end
            factor = np.log(records.values[close] / records.values[adjusted])
            jumps = factor - np.roll(np.where(records.follows, factor, 0), -1)
    jumps = np.abs(jumps[np.abs(jumps) > 0.3])
    return bool((np.abs(jumps[:, None] - _SPLIT_RATIOS) < 0.002).any())


def _changes(records: Records, column: str, scale: Floats | float = 1, extra: Floats | float = 0) -> Floats:
    """(level + extra) * scale over the entity's last level, less 1. A return spans a halt of up to a year."""
    level = records.values[column]
    wrong = (level < 0) | np.isinf(level)
    twice = records.follows & same_as_previous(records.period)
    for rows, complaint in (
        (wrong, "a negative or infinite price. Correct it, or pass --kind market if it is no price"),
        (twice, "duplicate rows. Keep one"),
    ):
        if rows.any():
            raise InputError(
                f"{records.source}: {column!r} for {_describe(records, int(rows.argmax()))} has {complaint}."
            )
    rows = np.flatnonzero(level > 0)  # vendors write 0 for no price
    now, before = rows[1:], rows[:-1]
    longest = max(periods.LONGEST_HALT, periods.max_age(records.freq))
    linked = records.period[now] - records.period[before] <= longest
    is_same = np.ones(len(now), bool)
    if records.entity is not None:
        is_same &= records.entity.codes[now] == records.entity.codes[before]
    if len(apart := now[is_same & ~linked]):
        remark = (
            f"No return spans a gap of over a year, as the ticker may have passed to another firm: "
            f"{len(apart):,}, such as the one before {_describe(records, int(apart[0]))}."
        )
        if remark not in records.remarks:
            records.remarks.append(remark)
    changes = np.full(len(level), np.nan)
    changes[now] = np.where(linked & is_same, ((level + extra) * scale)[now] / level[before] - 1, np.nan)
    return changes


def _spans(records: Records, column: str, returns: Floats) -> dict[str, bool]:
    """What the store must know of the periods that the file has no price for."""
    rows = np.flatnonzero(records.values[column] > 0)
    is_linked = ~np.isnan(returns[rows[1:]])
    return spanning(records.freq, records.period[rows[:-1][is_linked]], records.period[rows[1:][is_linked]])


def _describe(records: Records, row: int) -> str:
    day = periods.day_text(records.period[row])
    return day if records.entity is None else f"{records.entity[row]} on {day}"


def _from_closes(
    records: Records, close: str, is_raw: bool, options: Options
) -> tuple[Floats | None, tuple[str, ...]]:
    """Returns where there is no adjusted close, and what a report must say of them."""
    splits, dividends = records.find(*_SPLITS), records.find(*_DIVIDENDS)
    if is_raw and splits is None:
        records.remarks.append("No returns are stored: raw prices give none without splits and dividends.")
        return None, ()
    if is_raw and splits is not None:
        ratio = np.where(records.values[splits] > 0, records.values[splits], 1)
        paid = 0 if dividends is None else np.nan_to_num(records.values[dividends])
        notes = ("The returns leave out dividends, which the file lacks.",) * (dividends is None)
        return _changes(records, close, ratio, paid), notes
    note = (
        f"The returns are changes in {close!r}. They allow for dividends and splits only if the vendor did."
    )
    return _changes(records, close), (note,) * (options.kind != "adjusted")


def _in_decimals(records: Records, column: str, level: str | None, options: Options) -> Floats:
    values = records.values[column]
    shown = _units_shown(records, column, level)
    units = options.units or shown
    if units is None:
        raise InputError(
            f"{records.source} does not show whether its returns are in percent (1.5) or decimals (0.015). "
            "Pass --units percent or --units decimal."
        )
    if column not in records.percent:
        if shown not in (None, units):
            raise InputError(
                f"{records.source} shows that {column!r} is in {shown}, not {units}. Leave out --units."
            )
        values = values / 100 if units == "percent" else values
    if (values < -1).any():
        row = int((values < -1).argmax())
        raise InputError(
            f"{records.source}: the return for {_describe(records, row)} is {values[row]:.2%}, a loss of "
            "more than everything. Check --units, and leave missing returns empty."
        )
    return values


def _units_shown(records: Records, column: str, level: str | None) -> str | None:
    """The units that a % sign, or agreement with the prices beside them, proves."""
    if column in records.percent or "%" in column or "percent" in column.lower():
        return "percent"
    if level is None or records.known_at is not None:
        return None
    changes, values = _changes(records, level), records.values[column]
    both = (np.abs(changes) > 1e-4) & ~np.isnan(values)
    ratio = values[both] / changes[both]
    for units, scale in (("decimal", 1), ("percent", 100)):
        if both.any() and (np.abs(ratio / scale - 1) < 0.25).mean() > 0.5:
            return units
    return None
