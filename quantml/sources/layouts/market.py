"""Prices and returns. Adjusted levels hold later splits, so they give returns and ratios but no feature."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts import delistings
from quantml.facts.levels import Levels, Origin, Priced
from quantml.facts.releases import require_closed
from quantml.facts.returns import require_whole_moves
from quantml.facts.splicing import longest_link, priced
from quantml.facts.table import UNIT, Facts, same_as_previous
from quantml.sources.layouts import bars, columns, suspects
from quantml.sources.layouts.columns import ADJUSTED, CLOSES, DELISTINGS, PRICES, RETURNS
from quantml.sources.layouts.raw import raw_rows
from quantml.sources.layouts.records import Records
from quantml.sources.layouts.timing import AT_CLOSE, Timing
from quantml.sources.options import Options
from quantml.sources.pieces import Unproven
from quantml.sources.table import key

__all__ = ["ADJUSTED", "CLOSES", "DELISTINGS", "PRICES", "RETURNS", "UNUSED", "market_facts"]

UNUSED = tuple(map(key, ("open_int", "capital_gains")))
_READ = frozenset(
    key(name)
    for names in (
        *(ADJUSTED, PRICES, columns.VOLUMES, columns.TRADED_VALUES, columns.DIVIDENDS, columns.SPLITS),
        *(DELISTINGS, columns.OTHERS, *columns.BAR.values(), *columns.ADJUSTED_BAR.values()),
    )
    for name in names
)
Field = tuple[Floats | None, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class _Returns:
    """By row: the return, and whether the close is raw. `level` is the column that they were made from."""

    values: Floats | None
    is_raw: Mask
    level: str | None = None
    worth: Floats | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Rows:
    """The entities and periods of a table as checked facts, which all of its columns share."""

    index: Facts
    order: Days | slice

    @classmethod
    def of(cls, records: Records, timing: Timing) -> "_Rows":
        days, numbers = records.period, np.arange(len(records.period), dtype=float)
        if (
            records.freq == "D" and records.entity is None and (days[1:] > days[:-1]).all()
        ):  # nothing to check
            return cls(
                Facts("D", None, np.zeros(len(days), np.int32), days, days, numbers, timing.info), slice(None)
            )
        index = timing.facts(records.source, records.freq, records.period, numbers, records.entity)
        return cls(index, slice(None) if index.value is numbers else index.value.astype(np.intp))

    def facts(self, values: Floats, info: dict[str, Any]) -> Facts:
        index, values = self.index, values[self.order]
        is_missing = np.isnan(values)
        first = int(is_missing[0])  # returns lack just their first row, and a slice copies nothing
        rows: Mask | slice = ~is_missing if is_missing[first:].any() else slice(first, None)
        period = index.period[rows]
        known_at = period if index.known_at is index.period else index.known_at[rows]
        about = replace(index.info, **info) if info else index.info
        return Facts(index.freq, index.entities, index.entity[rows], period, known_at, values[rows], about)


def market_facts(
    records: Records, header: list[str], timing: Timing, options: Options
) -> tuple[dict[str, Facts], set[str]]:
    """The returns, bars and other market data in a table, and the columns that those used up."""
    given, adjusted, close = (records.find(*names) for names in (RETURNS, ADJUSTED, PRICES))
    used = {name for name in records.values if key(name) in _READ or name == given}
    used |= {change} if close and (change := records.find("change")) else set()
    records = bars.one_row_a_period(records, header, options)
    faults = [suspects.bad_prices(records, column) for column in (adjusted, close) if column]
    records = suspects.settle(records, faults, options)
    if not len(records.period):
        return {}, used
    returns = _returns(records, header, options)
    if returns.values is not None:
        is_adjusted = returns.level == adjusted or options.kind == "adjusted"
        faults = [
            suspects.bad_returns(records, returns.values),
            suspects.false_moves(records, returns.values, returns.level, is_adjusted=is_adjusted),
        ]
    else:
        faults = [suspects.changes_of_unit(records, close)] if close else []
    if (kept := suspects.settle(records, faults, options)) is not records:
        if not len(kept.period):
            return {}, used
        records, returns = kept, _returns(kept, header, options)
    records.remarks.extend(returns.notes)
    # Whether a close is raw may show only in another of the files, so that verdict waits for the store.
    is_pending = options.kind is None and not records.find(*columns.SPLITS) and records.known_at is None
    is_pending &= bool((options.as_prefix or options.name) and close and (given or adjusted))
    if close is not None and options.kind is None:
        records.remarks.append(_price_remark(records, close, returns.is_raw, is_pending))
    wanted = {"returns": (returns.values, {"kind": "returns", "notes": returns.notes})}
    wanted |= _beside_returns(records, header, returns.is_raw | is_pending)
    fields = {}
    rows = None if records.known_at is not None else _Rows.of(records, timing)
    for name, (values, info) in wanted.items():
        if values is not None and (rows is None or np.isinf(values).any()):
            fields[name] = timing.facts(name, records.freq, records.period, values, records.entity, **info)
            require_closed(records.source, fields[name])
        elif values is not None and rows is not None:
            fields[name] = rows.facts(values, info)
    if returns.values is not None and rows is not None:
        fields["returns"] = _with_levels(records, rows, fields["returns"], returns, options)
        if is_pending:
            proven = np.bincount(rows.index.entity, returns.is_raw[rows.order], rows.index.width) > 0
            for name in fields.keys() & {"price", "volume", "dividend"}:
                fields[name] = Unproven.of(fields[name], proven, header)
    if records.find(*DELISTINGS):
        fields[delistings.FIELD] = _delistings(records, options)
    return {name: one for name, one in fields.items() if len(one) or isinstance(one, Priced)}, used


def _delistings(records: Records, options: Options) -> Facts:
    """Delisting returns, by day. They are in the units of the returns beside them, if those show any."""
    column, given = str(records.find(*DELISTINGS)), records.find(*RETURNS)
    if given is not None and options.units is None and column not in records.percent:
        options = replace(options, units=_units_shown(records, given, records.find(*ADJUSTED, *PRICES)))
    values = _in_decimals(records, column, None, options)
    suspects.settle(records, [suspects.bad_returns(records, values)], replace(options, suspects=None))
    days = periods.end_of(records.period, records.freq)
    return AT_CLOSE.facts(
        column, "D", days, values, records.entity, kind="returns", extra={delistings.APART: True}
    )


def _beside_returns(records: Records, header: list[str], is_raw: Mask) -> dict[str, Field]:
    """Bars and other market data. What a later split would change is kept only where the close is raw."""
    adjusted, close = records.find(*ADJUSTED), records.find(*PRICES)

    def read(*spellings: str, raw_only: bool = False) -> Floats | None:
        if (column := records.find(*spellings)) is None:
            return None
        if not raw_only or is_raw.all() or not (close or adjusted):
            return records.values[column]
        return np.where(is_raw, records.values[column], np.nan) if is_raw.any() else None

    price = read(*PRICES, raw_only=True)
    traded, notes = bars.traded_value(records, header, close, adjusted)
    volume = None if bars.is_old_yahoo(records, header) else read(*columns.VOLUMES, raw_only=True)
    return {
        "price": (None if price is None else bars.positive(price), {"kind": "price"}),
        **{name: (ratio, {}) for name, ratio in bars.ratios(records, close, adjusted).items()},
        "dollar_volume": (traded, {"notes": notes}),
        "volume": (volume, {"extra": {UNIT: "shares"}}),
        "dividend": (read(*columns.DIVIDENDS, raw_only=True), {}),
        "split_ratio": (read(*columns.SPLITS), {}),
        **{name: (read(name), {}) for name in columns.OTHERS},
    }


def _price_remark(records: Records, close: str, is_raw: Mask, is_pending: bool) -> str:
    if is_raw.all():
        return f"{close!r} is taken as the raw price of its day. If it is adjusted, pass --kind adjusted."
    if is_pending:
        return (
            f"A price and share volume are stored only where splits show that {close!r} is raw. If it is the "
            "price quoted on each day, pass --kind raw."
        )
    others = ""
    if is_raw.any() and records.entity is not None:
        ids = records.entity[~is_raw].unique()
        others = f" for {len(ids):,} of the entities, such as {ids[0]}"
    return (
        f"No price or share volume is stored{others}, since {close!r} may be adjusted for later splits, as "
        "Yahoo's is. If it is the price quoted on each day, pass --kind raw."
    )


def _returns(records: Records, header: list[str], options: Options) -> _Returns:
    """From a column of returns, else the adjusted close, else the close."""
    given, adjusted, close = (records.find(*names) for names in (RETURNS, ADJUSTED, PRICES))
    total = None
    if given is not None:
        total = _in_decimals(records, given, adjusted or close, options)
    elif adjusted is not None:
        records.remarks.append(f"The returns are total returns, from the changes in {adjusted!r}.")
        total = _changes(records, adjusted)
    if close is None:
        return _Returns(total, np.zeros(len(records.period), bool), None if given else adjusted)
    is_raw = raw_rows(records, header, close, lambda: _changes(records, close), total, options)
    if total is not None:
        return _Returns(total, is_raw, None if given else adjusted)
    return _from_closes(records, close, is_raw, options)


def _from_closes(records: Records, close: str, is_raw: Mask, options: Options) -> _Returns:
    """Returns where there is no adjusted close, and what a report must say of them."""
    splits, dividends = records.find(*columns.SPLITS), records.find(*columns.DIVIDENDS)
    if is_raw.any() and splits is None:
        records.remarks.append("No returns are stored: raw prices give none without splits and dividends.")
        return _Returns(None, is_raw)
    notes, worth = [], None
    if is_raw.any() and splits is not None:
        ratio = np.where(records.values[splits] > 0, records.values[splits], 1)
        paid = 0 if dividends is None else np.nan_to_num(records.values[dividends])
        worth = np.where(is_raw, (records.values[close] + paid) * ratio, records.values[close])
        notes += ["The returns leave out dividends, which the file lacks."] * (dividends is None)
    if not is_raw.all() and options.kind != "adjusted":
        notes.append(
            f"The returns are changes in {close!r}. They allow for dividends and splits only if the vendor "
            "did."
        )
    return _Returns(_changes(records, close, worth), is_raw, close, worth, tuple(notes))


def _changes(records: Records, column: str, worth: Floats | None = None) -> Floats:
    """The level, or `worth`, over the entity's last level, less 1. A return spans a halt of up to a year."""
    level, follows = records.values[column], records.follows
    if (twice := follows & same_as_previous(records.period)).any():
        row = bars.describe(records, int(twice.argmax()))
        raise InputError(f"{records.source}: {column!r} for {row} has duplicate rows. Keep one.")
    is_priced = level > 0  # vendors write 0 for no price
    rows: Days | slice = slice(None) if is_priced.all() else np.flatnonzero(is_priced)
    is_same = follows[rows] if isinstance(rows, slice) else same_as_previous(np.cumsum(~follows)[rows])
    is_near = np.diff(records.period[rows]) <= longest_link(records.freq)
    if len(apart := np.flatnonzero(is_same[1:] & ~is_near)):
        first = bars.describe(records, int(np.flatnonzero(is_priced)[apart[0] + 1]))
        records.remarks.append(
            "No return spans a gap of over a year, as the ticker may have passed to another firm: "
            f"{len(apart):,}, such as the one before {first}."
        )
    linked = np.full(len(is_same), np.nan)
    np.divide(
        (level if worth is None else worth)[rows][1:],
        level[rows][:-1],
        linked[1:],
        where=is_same[1:] & is_near,
    )
    changes = np.full(len(level), np.nan)
    changes[rows] = linked - 1
    return changes


def _with_levels(records: Records, rows: _Rows, facts: Facts, returns: _Returns, options: Options) -> Facts:
    """The returns with what joins them to other files. Those that the file gives need nothing, as a rule."""
    entity, period, order = rows.index.entity, rows.index.period, rows.order
    change = np.asarray(returns.values)[order]
    origin = np.full(len(change), Origin.IN_PANEL * (facts.width > 1), np.int8)
    close, worth = None, None if returns.worth is None else returns.worth[order]
    if returns.level is None:
        require_whole_moves(records.source, facts, options.suspects)
        is_eve = period == period.min()
        if not len(facts) or not np.isnan(change[is_eve]).all():
            return facts
        # The returns were made from this file's prices alone, so the move into its first row is unknown.
        level, is_kept = change * np.nan, ~np.isnan(change) | is_eve & ~np.isnan(np.roll(change, -1))
    else:
        level = records.values[returns.level][order]
        is_kept = level > 0
        if returns.level != records.find(*ADJUSTED):
            origin[returns.is_raw[order]] |= np.int8(Origin.RAW)
        elif name := records.find(*PRICES):
            close = bars.positive(records.values[name][order])
        if returns.level == records.find(*ADJUSTED):
            origin |= np.int8(Origin.ADJUSTED)
    levels = Levels(entity, period, change, level, origin, worth, close)
    return priced(facts, levels if is_kept.all() else levels.select(is_kept), options.suspects)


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
