"""The timing rules for values with dates of publication, whether they come from a file or from `data.add`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.build import checked, from_columns, in_order, same_values, stack, with_evident_kind
from quantml.facts.table import Facts, Info, same_as_previous

FILINGS = "filings"  # in `Info.extra`: each release is one report, which speaks only for what it lists
_WEEK = 7
_LONG_WEEKEND = 4  # days: a period that ends on Sunday may close on a Thursday, or on its eve
_LONG_HOLIDAY = 13  # days, as at the lunar new year
_WEEKEND = (1, 2, 3)  # Friday to Sunday, as days modulo 7
NEAR_THE_JOINT = 6  # periods on which a rebasing is judged


def fiscal_ends(period: Days, entity: Any = None, *, are_ends: bool = False) -> Days:
    """Move the ends of 52-week years and quarters, such as 2 January, back to the month's end they stand for.

    Early dates may also be the starts of periods. They are ends if the column says so (`are_ends`), if most
    of an entity's dates are late in the month, or if all fall on one day from Friday to Sunday.
    """
    first = periods.start_of(period, "M")
    is_early = period - first < _WEEK
    if not is_early.any() or (period == first).all():
        return period
    rows = pd.DataFrame({"early": is_early, "first": period == first, "weekday": period % _WEEK})
    by_entity = rows.groupby(np.zeros(len(rows)) if entity is None else pd.factorize(entity)[0])
    weekday = by_entity["weekday"].transform("min")
    is_weekly = (weekday == by_entity["weekday"].transform("max")) & weekday.isin(_WEEKEND)
    is_end = (is_weekly & ~by_entity["first"].transform("all")) | (
        by_entity["early"].transform("mean") <= 0.5
    )
    return np.where(is_early & (is_end.to_numpy() | are_ends | (is_early.mean() < 0.5)), first - 1, period)


def published(
    name: str, freq: str, period: Days, known_at: Days, value: Floats, info: Info, entity: Any = None
) -> Facts:
    """Return facts from a long table of releases. `period` holds the dates as the table states them.

    A value may not be known before it could have been measured. If the table holds full vintages, the
    periods that one lacks are withdrawn. Rows with no value are kept, as they may withdraw a stored one.
    """
    freq = periods.parse_freq(freq, period)
    # With row numbers for values, no row is dropped as a repeat.
    listed = from_columns(name, freq, period, known_at, np.arange(len(value)), Info("forecast"), entity)
    rows = listed.value.astype(np.int64)
    listed, stated = replace(listed, value=value[rows], info=info), period[rows]
    facts = checked(name, listed)
    is_plain = freq == "D" and len(facts) == len(value) and not facts.is_revision.any()
    if is_plain or with_evident_kind(facts).info.is_state or info.kind == "forecast":
        return facts
    if info.kind in ("returns", "price"):
        require_closed(name, listed)
    _require_measured(name, listed, stated)
    _require_one_end(name, listed, stated)
    is_missing = np.isnan(listed.value)
    if info.kind == "series" and not info.extra.get(FILINGS):
        lacking = _lacking_from_full_vintages(listed, ~is_missing)
        facts = facts if lacking is None else stack([facts, lacking], replace(info, full_vintages=True))
    leading = listed.take(is_missing & ~listed.is_revision)
    return _concatenated(facts, leading) if len(leading) else facts


def _concatenated(first: Facts, second: Facts) -> Facts:
    names = ("entity", "period", "known_at", "value")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(second, name)]) for name in names
    }
    return in_order(replace(first, **columns))


def require_closed(name: str, facts: Facts) -> None:
    """Refuse returns or prices that are known before their period's close. Holidays move a few of those."""
    is_habit = 2 * np.count_nonzero(facts.known_at < facts.period - _LONG_WEEKEND) > len(facts) + 1
    _refuse_early(name, facts, facts.period - (_LONG_WEEKEND if is_habit else _LONG_HOLIDAY), may_exit=True)


def _require_measured(name: str, listed: Facts, stated: Days) -> None:
    """Surveys come out from the middle of their month. Nothing about a period is measured before that."""
    if listed.freq == "D":
        return
    if periods.max_age(listed.freq) < periods.max_age("M"):
        earliest = listed.period - _LONG_WEEKEND
    else:
        # A date inside the period, as at a fiscal year's end, is when it was measured. Its start is not.
        month = periods.start_of(stated, "M")
        own = np.where(stated - month >= _WEEK, stated, month + 2 * _WEEK)
        is_start = stated - periods.start_of(stated, listed.freq) < _WEEK
        earliest = np.minimum(
            periods.start_of(listed.period, "M") + 2 * _WEEK, np.where(is_start, listed.period, own)
        )
        # No publisher keeps to one day of the month through weekends: that is a label, such as the 15th.
        if len(np.unique(stated)) > 3 and (stated == listed.known_at).all() and not np.ptp(stated - month):
            earliest = np.maximum(earliest, periods.end_of(stated, "M") - _LONG_WEEKEND)
    _refuse_early(name, listed, earliest, may_exit=listed.info.kind != "series")


def _refuse_early(name: str, listed: Facts, earliest: Days, *, may_exit: bool) -> None:
    early = (listed.known_at < earliest) & ~np.isnan(listed.value)
    if listed.entities is not None and len(listed):  # an entity's last period ends on the day of its exit
        last = listed.bounds[1:] - 1
        early[last] &= (not may_exit) & (listed.period[last] == listed.period.max())
    if early.any():
        row = int(early.argmax())
        raise InputError(
            f"{name}: the value for {listed.describe_row(row)} is known at "
            f"{periods.day_text(listed.known_at[row])}, before it could have been measured ({early.sum():,} "
            "such). Give the day of publication as known_at, not the date that labels the period. For a "
            "forecast or an early survey, pass kind='forecast' (--kind forecast)."
        )


def _require_one_end(name: str, listed: Facts, stated: Days) -> None:
    """Two fiscal years that end in one calendar year would be stored as a figure and its revision."""
    if listed.freq not in ("Q", "Y"):
        return
    is_end = stated - periods.start_of(stated, "M") >= _WEEK
    apart = listed.is_revision[1:] & (np.abs(np.diff(stated)) > 3 * _WEEK) & is_end[1:] & is_end[:-1]
    if apart.any():
        row = int(apart.argmax())
        raise InputError(
            f"{name} has two periods for {listed.describe_row(row)}, which end on "
            f"{periods.day_text(stated[row])} and {periods.day_text(stated[row + 1])}. Keep one, or store "
            "each under its month with freq='M' (--freq M)."
        )


def _lacking_from_full_vintages(listed: Facts, has_value: Mask) -> Facts | None:
    """Return a withdrawal for each period that a vintage drops, or None if the table lists only changes.

    Full vintages typically restate most of the periods published so far, and repeat unchanged values.
    """
    again = np.flatnonzero(listed.is_revision)
    if not len(again):
        return None
    keys = (listed.entity.astype(np.int64) << 32) + listed.known_at
    _, first_row, release = np.unique(keys, return_index=True, return_inverse=True)
    entity, count = listed.entity[first_row], len(first_row)
    follows = same_as_previous(entity)
    added = np.bincount(release[~listed.is_revision], minlength=count)
    seen = pd.Series(added).groupby(entity).cumsum().to_numpy() - added
    restated = np.bincount(release[again], minlength=count)[follows] / seen[follows]
    if np.median(restated) <= 0.5:
        return None
    # A few rows that were added to a long history are an update, and no vintage.
    is_update = follows & (np.bincount(release) < np.minimum(NEAR_THE_JOINT, seen / 2))
    if is_update.any():
        return _lacking_from_full_vintages(listed.take(~is_update[release]), has_value[~is_update[release]])
    if not (same_values(listed.value[again], listed.value[again - 1]) & has_value[again]).any():
        again = again[np.argsort(release[again], kind="stable")]
        is_rebased = shows_rebasing(release[again], listed.value[again - 1], listed.value[again], count)
        if restated.min() <= 0.5 or not is_rebased.any():
            return None
    is_restated = np.append(listed.is_revision[1:] & (np.diff(release) == 1), False)
    dropped = ~is_restated & np.append(follows[1:], False)[release]
    days = listed.known_at[first_row][release[dropped] + 1]
    return replace(listed.select(dropped), known_at=days, value=np.full(len(days), np.nan))


def backdated_downloads(facts: Facts, lag: int) -> Facts:
    """Date each period's first value at the period's end plus `lag` days, whichever download brought it.

    Revisions keep their dates. But a rebased download moves as a whole, to the day of its first new period,
    so that no vintage has values on two bases.
    """
    assumed = np.minimum(facts.period + lag, facts.known_at)
    known_at = np.where(facts.is_revision, facts.known_at, assumed).astype(np.int32)
    for day in np.unique(facts.known_at[facts.is_revision]).tolist():
        before = facts.select(np.flatnonzero(facts.in_force(day - 1))[::-1])
        after = facts.lookup(before.entity, before.period, day)
        is_rebased = shows_rebasing(before.entity, before.value, after, facts.width)
        rows = (facts.known_at == day) & is_rebased[facts.entity]
        last, joint = np.full(facts.width, -periods.NEVER), np.full(facts.width, day)
        np.maximum.at(last, before.entity, before.period)
        is_new = rows & (facts.period > last[facts.entity])
        np.minimum.at(joint, facts.entity[is_new], known_at[is_new])
        earlier = (facts.known_at < day) & is_rebased[facts.entity]
        np.maximum.at(joint, facts.entity[earlier], known_at[earlier] + 1)
        known_at[rows] = np.maximum(assumed, joint[facts.entity])[rows]
    return replace(facts, known_at=known_at)


def shows_rebasing(group: Days, before: Floats, after: Floats, count: int) -> Mask:
    """Return for each of `count` groups whether its values were rescaled, as by a change of base year.

    A group's rows are adjacent, and run away from the joint with the periods that were not restated.
    `after` is NaN for those. One or two values show a rebasing only if it dwarfs the series' own moves.
    """
    both = np.flatnonzero(~np.isnan(before) & ~np.isnan(after))
    near = both[pd.Series(both).groupby(group[both]).cumcount().to_numpy() < NEAR_THE_JOINT]
    moved = np.flatnonzero(same_as_previous(group))
    with np.errstate(all="ignore"):
        shifts, size = np.log(after[near] / before[near]), np.bincount(group[near], minlength=count)
        shift = np.bincount(group[near], shifts, count) / size
        is_off = ~(np.abs(shifts / shift[group[near]] - 1) <= 0.25)
        moves = np.abs(np.log(before[moved] / before[moved - 1]))
        move = np.bincount(group[moved], moves, count) / np.bincount(group[moved], minlength=count)
        is_large = np.abs(shift) > np.where(size > 2, 0.02, np.maximum(3 * move, 0.05))
    return is_large & (np.bincount(group[near], is_off, count) == 0)
