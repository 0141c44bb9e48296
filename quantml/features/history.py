"""Periods for an expression on latest values, so that lags and windows apply to it too.

1. `where` and `fillna` on inputs of one frequency need nothing but periods, and run inside the vintage.
2. Anything else, such as a rank, becomes a table of facts of its own: its *history*. That has the frequency
   of its fastest input. An entity's value for a period is the expression as it stood on the day that the
   period was first published, in that day's universe. It is never revised.
3. Its rows and dates are cheap to find. Values are computed only for the rows that are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.periods import NEVER, Days, Floats
from quantml.facts.table import Facts, Info, blocks
from quantml.facts.timeline import Timeline
from quantml.facts.vintage import distinct_days, full_axis, positions
from quantml.features.current import (
    CrossSection,
    Latest,
    current,
    direct_readings,
    is_reading,
    lists_changes,
    pace_of,
    read_one,
    rows_in,
    with_latest,
)
from quantml.features.nodes import Leaf, Node, Source, reduce, sources, walk, with_inputs
from quantml.features.operators import FILLNA, Fill, Pointwise
from quantml.inputs.labels import entity_positions

_TIMELINES: WeakValueDictionary[bytes, Timeline] = WeakValueDictionary()  # equal histories share one
_OUTLINES: WeakValueDictionary[bytes, Timeline] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Within(Node):
    """An expression on latest values that is read on rows of its own, then the universes that limit them."""

    @cached_property
    def freq(self) -> None:
        return None

    @cached_property
    def entities(self) -> pd.Index | None:
        return self.inputs[0].entities

    @property
    def compares(self) -> bool:
        """Whether the universe changes its values."""
        return any(isinstance(node, CrossSection) for node in walk(self.inputs[0], stop=is_reading))

    def spell(self, *inputs: str) -> str:
        return inputs[0]

    def table(self, days: Days, plain: bool = False) -> Floats:
        """Entity by sorted day: the latest values, which are missing outside the universes."""
        grid = rows_in(self.inputs[:1], self.inputs[1:], days, self.entities)
        values = read_one(self.inputs[0], grid, plain=plain)
        table = np.full((1 if self.entities is None else len(self.entities), len(days)), np.nan)
        for rows in blocks(len(grid)):
            table[grid.entity[rows], grid.date[rows]] = values[rows]
        return table


@dataclass(frozen=True, eq=False, repr=False)
class History(Leaf):
    """A `Within` as first seen in each period. A second input sets the periods in its place.

    In its table, infinity stands for a period that has no value, since a missing one would be no period.
    """

    @cached_property
    def _pacer(self) -> Node:
        return self.inputs[0].inputs[0] if len(self.inputs) == 1 else self.inputs[1]

    @cached_property
    def freq(self) -> str:
        return _fastest(self._pacer) or "D"

    @cached_property
    def entities(self) -> pd.Index | None:
        return self.inputs[0].entities

    @cached_property
    def _tables(self) -> list[Source]:
        """The facts whose publication opens its periods."""
        return sources(*(node for node in _paced(self._pacer) if node.freq == self.freq))

    def spell(self, *inputs: str) -> str:
        return inputs[0]

    def decoded(self, values: Floats) -> Floats:
        return np.where(np.isinf(values), np.nan, values)

    @cached_property
    def timeline(self) -> Timeline:
        return _TIMELINES.get(self.key) or _TIMELINES.setdefault(self.key, self._computed(self.outline))

    @cached_property
    def outline(self) -> Timeline:
        return _OUTLINES.get(self.key) or _OUTLINES.setdefault(self.key, self._first_seen())

    def with_values(self, part: Timeline) -> Timeline:
        return self.timeline if part is self.outline else self._computed(part)

    def _computed(self, part: Timeline) -> Timeline:
        facts, within = part.facts, self.inputs[0]
        assert isinstance(within, Within)
        if not len(facts):
            return part
        days = distinct_days(facts.known_at)
        value = within.table(days)[facts.entity, positions(days, facts.known_at)]
        value[np.isnan(value)] = np.inf
        return Timeline(replace(facts, value=value), part.view)

    def _first_seen(self) -> Timeline:
        days, reach = self._releases()
        is_new = reach > -NEVER
        is_new[:, 1:] &= reach[:, 1:] > reach[:, :-1]
        entity = np.arange(len(reach), dtype=np.int32).repeat(is_new.sum(axis=1))
        period, known_at = reach[is_new], np.broadcast_to(days, is_new.shape)[is_new]
        known_at = period if np.array_equal(period, known_at) else known_at
        # It keeps its data's calendars, and is seen by same-close decisions as that data is.
        tables = self._tables
        alike = [source for source in tables if (source.entities is None) == (self.entities is None)]
        info = alike[0].stored.info if alike else Info()
        info = Info("price" if info.kind in ("price", "returns") else "series", extra=info.extra)
        facts = Facts(
            self.freq, self.entities, entity, period, known_at, np.broadcast_to(np.inf, len(entity)), info
        )
        return Timeline(facts, tables[0].view if tables else None)

    def _releases(self) -> tuple[Days, Days]:
        """The days on which a period may have been published, and entity by day the newest one so far."""
        tables, everything = self._tables, sources(self)
        if tables:
            dated = [pd.unique(source.facts.known_at) for source in tables]
            days = np.unique(np.concatenate([*dated, *(s.view.days for s in tables if s.view is not None)]))
            if len(days) and any(source.freq != self.freq for source in tables):
                # A resampled period that ends on a holiday is complete on a day without news.
                ends = periods.end_of([days[0], days[-1] + periods.max_age(self.freq)], self.freq)
                days = np.union1d(days, full_axis(ends, self.freq))
        else:  # states have no periods of their own, and count weekdays
            first = min(int(source.facts.known_at.min(initial=periods.today())) for source in everything)
            days = WEEKDAYS.sessions(first, periods.today())
        days = days[days >= max(source.first_vintage or -NEVER for source in everything)].astype(np.int32)
        reach = pace_of(self._pacer, self.freq, days) if tables and len(days) else None
        if reach is None:
            reach = days[None]
        elif self.entities is None or self._pacer.entities is None:
            reach = reach.max(axis=0, keepdims=True, initial=-NEVER)
        else:
            absent = np.full((1, len(days)), -NEVER)
            reach = np.vstack([reach, absent], dtype=np.int32)[
                entity_positions(self._pacer.entities, self.entities)
            ]
        shape = 1 if self.entities is None else len(self.entities), len(days)
        return days, np.maximum.accumulate(np.broadcast_to(reach, shape), axis=1, dtype=np.int32)


def _paced(node: Node) -> list[Node]:
    """The expressions with periods of their own whose latest values this one reads."""
    found = []
    for reading in direct_readings(node):
        for inner in reading.inputs:
            if inner.freq is None:
                found += _paced(inner.inputs[0] if isinstance(inner, Within) else inner)
            elif not lists_changes(inner):
                found.append(inner)
    return found


def _fastest(node: Node) -> str | None:
    freqs = [str(inner.freq) for inner in _paced(node)]
    return min(freqs, key=lambda freq: periods.FASTEST_FIRST.index(freq[0]), default=None)


def operand(node: Node) -> Node:
    """A membership or other daily state lists only its changes, so it is always taken at its latest value."""
    return current(node) if lists_changes(node) else node


def periodic(node: Node) -> Node:
    """The expression itself if it has periods, else the same along periods."""
    node = operand(node)
    if node.freq is not None:
        return node
    if isinstance(node, Latest) and _is_aligned(node):
        return node.inputs[0]
    if isinstance(node, Pointwise) and node.form == FILLNA:
        if len(node.inputs) == 1 or (node.entities is None and _is_aligned(node)):
            return Fill(tuple(map(periodic, node.inputs)), node.operands[1])
        node = with_inputs(node, with_latest(node.inputs[0], newest_only=True), node.inputs[1])
    elif isinstance(node, Pointwise) and (len(node.inputs) == 1 or _is_aligned(node)):
        return with_inputs(node, *map(periodic, node.inputs))
    return History((Within((node,)),))


def _is_aligned(root: Node) -> bool:
    """Whether it only does arithmetic on inputs of one frequency, none of them asked for at its latest."""
    freqs = set()
    for node in walk(root, stop=is_reading):
        if isinstance(node, Latest) and not node.is_asked and not lists_changes(node.inputs[0]):
            freqs.add(node.inputs[0].freq)
        elif not isinstance(node, Pointwise):
            return False
    return len(freqs) == 1


def together(nodes: Sequence[Node]) -> tuple[Node, ...]:
    """The expressions along periods. If one is a latest value, all are taken on the fastest one's periods."""
    found = tuple(map(periodic, nodes))
    if len({node.freq for node in found}) == 1 or all(operand(node).freq for node in nodes):
        return found
    fastest = min(found, key=lambda node: periods.FASTEST_FIRST.index(str(node.freq)[0]))
    return tuple(
        own if own.freq == fastest.freq else History((Within((current(node),)), current(fastest)))
        for node, own in zip(nodes, found, strict=True)
    )


def has_own_rows(*roots: Node) -> bool:
    """Whether any cross-section in these expressions needs to be told its universe."""
    return any(isinstance(node, Within) and node.compares for node in walk(*roots))


def in_universes(root: Node, universes: Sequence[Node]) -> Node:
    """The expression with all its cross-sections, past ones included, limited to these universes.

    One that shares no entity with a cross-section is about something else, and leaves it whole.
    """

    def applies(universe: Node, node: Node) -> bool:
        if universe.entities is None or node.entities is None:
            return False
        return universe.entities.empty or bool(
            (entity_positions(universe.entities, node.entities) >= 0).any()
        )

    def rebuild(node: Node, *inputs: Node) -> Node:
        if isinstance(node, Within) and node.compares:
            return replace(node, inputs=(inputs[0], *(u for u in universes if applies(u, node))))
        return with_inputs(node, *inputs)

    return reduce(root, rebuild)
