"""The span of periods that some days' values depend on, so that no others are computed."""

from collections.abc import Sequence

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Mask
from quantml.facts.table import Facts, ranges
from quantml.facts.timeline import Timeline
from quantml.features.nodes import Leaf, Node, leaves

_FEWEST_FACTS = 1 << 13  # a smaller table is quicker to compute whole


def period_count(timeline: Timeline) -> int:
    """How many periods, or weekdays, lie from a table's first to its last."""
    if not len(timeline.facts):
        return 1
    count = int(np.ptp(periods.period_number(timeline.span, timeline.facts.freq)))
    return (count * 5 // 7 if timeline.facts.freq == "D" else count) + 1


def needed_facts(
    roots: Sequence[Node], own: dict[bytes, Days], oldest: int, days: Days
) -> dict[bytes, Timeline]:
    """Each leaf's timeline, cut to what the roots read for periods from `oldest` on, as known on `days`.

    `own` has the positions in each leaf of the entities that are asked for.
    """
    tables = leaves(*roots)
    if max(len(leaf.outline.facts) for leaf in tables) < _FEWEST_FACTS:
        return {leaf.key: leaf.timeline for leaf in tables}
    start = _first_period(str(roots[0].freq), _lookback(roots), tables, own, oldest, days)
    return {leaf.key: leaf.with_values(_between(leaf.outline, start, int(days[-1]))) for leaf in tables}


def reaching_back(roots: Sequence[Node], own: dict[bytes, Days], oldest: int, days: Days) -> Mask | None:
    """The few entities, if there are any, whose daily windows span a long gap and so need far older facts."""
    tables, lookback = leaves(*roots), _lookback(roots)
    if roots[0].freq != "D" or any(
        len(t.outline.facts) < _FEWEST_FACTS or t.outline.withdraws for t in tables
    ):
        return None
    start = oldest - _margin(lookback)
    if 4 * (int(days[-1]) - start) > int(days[-1]) - min(leaf.outline.span[0] for leaf in tables):
        return None
    lacking = _lacks_days(lookback, tables, own, start, oldest, days)
    return lacking if 0 < lacking.mean() < 0.25 else None


def _lookback(roots: Sequence[Node]) -> int:
    return max(NEVER if root.lookback is None else root.lookback for root in roots)


def _margin(lookback: int) -> int:
    """The days that usually hold this many trading days."""
    return 2 * lookback + 10


def _first_period(
    freq: str, lookback: int, tables: list[Leaf], own: dict[bytes, Days], oldest: int, days: Days
) -> int:
    """A day before which no period is read."""
    if lookback >= max(period_count(leaf.outline) for leaf in tables):
        return -NEVER
    if freq != "D":
        return int(periods.period_end(periods.period_number(oldest, freq) - lookback - 1, freq)) + 1
    if any(leaf.outline.withdraws for leaf in tables):
        return -NEVER
    margin = _margin(lookback)
    earliest = min(leaf.outline.span[0] for leaf in tables if len(leaf.outline.facts))
    while 2 * margin < oldest - earliest:
        if not _lacks_days(lookback, tables, own, oldest - margin, oldest, days).any():
            return oldest - margin
        margin *= 4
    return -NEVER


def _lacks_days(
    lookback: int, tables: list[Leaf], own: dict[bytes, Days], start: int, oldest: int, days: Days
) -> Mask:
    """The entities that have under `lookback` trading days from `start` to `oldest`, and need earlier ones.

    Only days that all tables have are counted. A table in which the entity starts later loses nothing, but
    the others must be ready by its first day.
    """
    width = len(own[tables[0].key])
    counted, (is_cut, is_read) = np.ones((width, oldest - start), bool), np.zeros((2, width), bool)
    has_panel = any(leaf.entities is not None for leaf in tables)
    for leaf in tables:
        facts, entity = leaf.outline.facts, own[leaf.key]
        first, middle, stop = (_first_rows(facts, day)[entity] for day in (start, oldest, int(days[-1]) + 1))
        counts = np.where(entity >= 0, middle - first, 0)
        rows, row_entity = ranges(first, counts), np.arange(width).repeat(counts)
        quoted, known = np.zeros((2, *counted.shape), bool)
        quoted[row_entity, facts.period[rows] - start] = True
        is_known = facts.known_at[rows] <= days[0]
        known[row_entity[is_known], facts.period[rows[is_known]] - start] = True
        has_earlier = (entity >= 0) & (first > facts.bounds[entity])
        counted &= np.where(has_earlier[:, None], known, ~np.logical_or.accumulate(quoted, axis=1))
        is_cut |= has_earlier
        if leaf.entities is not None or not has_panel:
            is_read |= (entity >= 0) & (stop > middle)
    return is_cut & is_read & (counted.sum(axis=1) < lookback)


def _first_rows(facts: Facts, day: int) -> Days:
    """For each entity, the first of its rows whose period ends on `day` or later: a bisection of them all."""
    low, high = facts.bounds[:-1], facts.bounds[1:]
    while (low < high).any():
        middle = (low + high) // 2
        is_early = (low < high) & (facts.period.take(middle, mode="clip") < day)
        low, high = np.where(is_early, middle + 1, low), np.where(is_early, high, middle)
    return np.append(low, 0)  # for the position -1


def _between(timeline: Timeline, start: int, last_day: int) -> Timeline:
    """The timeline without its periods before `start` and those not yet known, if that halves it."""
    facts = timeline.facts
    first = _first_rows(facts, start)[:-1]
    stop = _first_rows(facts, last_day + 1)[:-1] if facts.known_at is facts.period else facts.bounds[1:]
    if 2 * (stop - first).sum() >= len(facts):
        return timeline
    return Timeline(facts.select(ranges(first, np.maximum(stop - first, 0))), timeline.view)
