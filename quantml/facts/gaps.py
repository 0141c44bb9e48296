"""What stored returns say of their gaps: whether the first return after one holds the move across it."""

from dataclasses import replace
from typing import Any

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.facts.table import Facts, Info, blocks

# Keys of `Info.extra`. A period has a key of its own, so that merging two tables keeps those of both.
_SPANNED = "spanned:"
_UNSPANNED = "unspanned_gaps"
_JOINTS = "open_joints"  # [entity, day] pairs


def rows_after_gaps(facts: Facts, days: int) -> Days:
    """The rows whose period ends more than `days` after their entity's previous one."""
    found = [np.empty(0, np.intp)]
    for part in blocks(len(facts)):
        steps = np.diff(facts.period[part.start : part.stop + 1])
        found.append(np.flatnonzero(steps > days) + part.start + 1)
    rows = np.concatenate(found)
    return rows[facts.entity[rows] == facts.entity[rows - 1]]


def spanning(freq: str, before: Days, after: Days) -> dict[str, bool]:
    """The `Info.extra` of returns that run from the prices of the days `before` to those of `after`.

    It names the weeks, months or quarters that have no return at all, but which a later return spans.
    """
    if freq == "D" or not len(after):
        return {}
    first, last = periods.period_number(before, freq), periods.period_number(after, freq)
    empty = np.setdiff1d(np.arange(first.min() + 1, last.max()), last)
    is_spanned = np.array([((first < number) & (number < last)).any() for number in empty], bool)
    return {_SPANNED + periods.day_text(day): True for day in periods.period_end(empty[is_spanned], freq)}


def spanned_periods(facts: Facts) -> Days:
    """The ends of the periods that `spanning` named."""
    days = [key.removeprefix(_SPANNED) for key in facts.info.extra if key.startswith(_SPANNED)]
    return np.array(days, "datetime64[D]").astype(np.int32)


def with_breaks(facts: Facts, entity: Days, period: Days, spanned: dict[str, bool]) -> Info:
    """The info of returns with these open joints, and these spanned periods besides earlier ones."""
    earlier = np.setdiff1d(spanned_periods(facts), facts.period) if facts.freq != "D" else ()
    extra = (
        _without_breaks(facts.info) | {_SPANNED + periods.day_text(day): True for day in earlier} | spanned
    )
    if len(entity):
        ids = [""] * len(entity) if facts.entities is None else map(str, facts.entities[entity])
        extra[_JOINTS] = [[one, periods.day_text(day)] for one, day in zip(ids, period, strict=True)]
    return replace(facts.info, extra=extra)


def with_breaks_of(info: Info, other: Info) -> Info:
    """`info` with the open joints and spanned periods of `other` in place of its own."""
    breaks = {key: other.extra[key] for key in other.extra.keys() - _without_breaks(other).keys()}
    return replace(info, extra=_without_breaks(info) | breaks)


def _without_breaks(info: Info) -> dict[str, Any]:
    return {key: value for key, value in info.extra.items() if not key.startswith((_SPANNED, _JOINTS))}


def open_joints(facts: Facts) -> tuple[Days, Days]:
    """Where imported pieces could not be joined: the entity's position, and the later one's first period.

    The move into that period is unknown.
    """
    if not (joints := facts.info.extra.get(_JOINTS)):
        return np.empty(0, np.int32), np.empty(0, np.int32)
    ids, days = zip(*joints, strict=True)
    entity = (
        np.zeros(len(ids), int) if facts.entities is None else facts.entities.astype(str).get_indexer(ids)
    )
    return entity[entity >= 0], np.array(days, "datetime64[D]").astype(np.int32)[entity >= 0]


def with_unspanned_gaps(name: str, facts: Facts) -> Facts:
    """Mark returns that were stored when none spanned a gap of over `max_age`, if they have such a gap."""
    limit = periods.max_age(facts.freq)
    if facts.info.kind != "returns" or not len(rows := rows_after_gaps(facts, limit)):
        return facts
    note = (
        f"An earlier quantml stored these returns, and made none from prices across a gap of over {limit} "
        f"days. Such gaps: {len(rows):,}, as before {facts.describe_row(int(rows[0]))}. The moves across "
        f"them may be lost. Import or add {name} again with --replace (replace=True in Python)."
    )
    info = replace(facts.info, notes=(*facts.info.notes, note), extra={**facts.info.extra, _UNSPANNED: True})
    return replace(facts, info=info)


def longest_halt(facts: Facts) -> int:
    """The most days from one return to the next over which the later one holds the whole move."""
    is_unspanned = _UNSPANNED in facts.info.extra
    return min(periods.max_age(facts.freq), periods.LONGEST_HALT) if is_unspanned else periods.LONGEST_HALT
