"""Facts: the table of (entity, period, known_at, value) that everything else is computed from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_choice

KINDS = ("series", "returns", "excess_returns", "price", "membership", "state", "forecast")
TIMINGS = ("published", "download", "close", "assumed")
LABEL = "label:"  # in `Info.extra`, followed by a category's code
UNIT = "unit"  # in `Info.extra`: "shares" for a volume that is not money
BLOCK_CELLS = 1 << 19  # worked on at a time, so that temporary arrays stay small
_BITS = 19  # enough for any day, counted from 2 * FIRST_DAY


@dataclass(frozen=True)
class Info:
    """What a table of facts is, and how far its dates can be trusted.

    kind: "returns" are simple and decimal; a "price" is the raw price of its day. A "membership" is 1 from
        the day of joining and 0 from the day of leaving, and 0 where nothing is said. Neither it nor any
        other "state" goes stale. A "forecast" is stored under the period that it forecasts, and is the only
        kind that may be known before its period.
    timing: "published" dates are the publisher's own; a "download" is known from the day it was taken;
        "close" values are known at their period's end; "assumed" dates follow a rule that `notes` states.
    full_vintages: each vintage lists every period, so that an absent one is withdrawn.
    notes: sentences that a report must show, such as that the publisher rewrites its history.
    exits: for returns, the name of the facts that hold each delisting return, in the period whose return
        already includes it.
    excess: the returns are over cash, as those of futures and long-short factors are, so a position needs
        no funding. The kind "excess_returns" is short for returns with this set.
    extra: what a source keeps for itself, such as a transform code or the date of its last fetch.
    """

    kind: Literal["series", "returns", "price", "membership", "state", "forecast"] = "series"
    timing: Literal["published", "download", "close", "assumed"] = "published"
    full_vintages: bool = False
    description: str = ""
    notes: tuple[str, ...] = ()
    exits: str | None = None
    simulated: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    excess: bool = False

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KINDS)
        if str(self.kind) == "excess_returns":
            vars(self).update(kind="returns", excess=True)
        require_choice("timing", self.timing, TIMINGS)

    @property
    def label(self) -> str:
        """The kind, as users name it."""
        return "excess_returns" if self.excess else self.kind

    @property
    def delay(self) -> int:
        """The days by which a source that is slow to publish stays fresh for longer than others."""
        return int(self.extra.get("delay", 0))

    @property
    def is_state(self) -> bool:
        """Whether each value holds until the next one, and so never goes stale."""
        return self.kind in ("membership", "state")


@dataclass(frozen=True, eq=False)
class Facts:
    """Rows sorted by entity, period and known_at. Build them with the functions of `quantml.facts.build`.

    `entity` holds positions in the sorted `entities`, which is None for a single series. `period` is the
    period's last day. A row always changes what was known: a missing `value` withdraws the period.
    Values that are known at their period's end hold one array as both `period` and `known_at`.
    """

    freq: str
    entities: pd.Index | None
    entity: Days
    period: Days
    known_at: Days
    value: Floats
    info: Info = field(default_factory=Info)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def width(self) -> int:
        """The number of entities; a single series has one."""
        return 1 if self.entities is None else len(self.entities)

    @cached_property
    def is_revision(self) -> Mask:
        """Which rows change an earlier row of the same entity and period."""
        revises = same_as_previous(self.entity) & same_as_previous(self.period)
        return revises if revises.any() else np.zeros(len(self), dtype=bool)  # unwritten pages take no memory

    @cached_property
    def bounds(self) -> Days:
        """The rows of entity i run from bounds[i] to bounds[i + 1]."""
        return np.searchsorted(self.entity, np.arange(self.width + 1, dtype=self.entity.dtype))

    @cached_property
    def digest(self) -> str:
        """A SHA-256 of the rows, the entities and the `info`: equal tables have equal digests anywhere."""
        entities = None if self.entities is None else self.entities.tolist()
        is_at_close = self.known_at is self.period or np.array_equal(self.known_at, self.period)
        header = [self.freq, entities, self.bounds.tolist(), is_at_close, vars(self.info)]
        digest = sha256(json.dumps(header, sort_keys=True, default=repr).encode())
        for days in [self.period] if is_at_close else [self.period, self.known_at]:
            digest.update(np.ascontiguousarray(days, "<i4").data)
        digest.update(np.ascontiguousarray(self.value, "<f8").data)
        return digest.hexdigest()

    @cached_property
    def _keys(self) -> Days:
        return sort_keys(self.entity, self.period, self.known_at)

    def take(self, rows: Mask) -> Facts:
        """The same facts with only these rows."""
        return self if rows.all() else self.select(rows)

    def select(self, rows: Mask | Days | slice) -> Facts:
        """Some rows, given as a mask, as positions or as a slice."""
        period = self.period[rows]
        known_at = period if self.known_at is self.period else self.known_at[rows]
        entity, value = self.entity[rows], self.value[rows]
        return replace(self, entity=entity, period=period, known_at=known_at, value=value)

    def rows_of(self, entities: Days) -> Days:
        """The rows of the entities at these positions; -1 has none."""
        starts = self.bounds[entities]
        return ranges(starts, np.where(entities >= 0, self.bounds[entities + 1] - starts, 0))

    def of_entities(self, entities: Days) -> Facts:
        """The facts of the entities at these sorted positions. A single series has only one."""
        if self.entities is None:
            return self
        is_run = len(entities) and entities[-1] - entities[0] == len(entities) - 1
        rows = slice(*self.bounds[[entities[0], entities[-1] + 1]]) if is_run else self.rows_of(entities)
        entity = np.arange(len(entities), dtype=np.int32).repeat(np.diff(self.bounds)[entities])
        return replace(self.select(rows), entities=self.entities[entities], entity=entity)

    def until(self, day: int) -> Facts:
        """What had been published by the end of `day`, with no trace of entities that came later."""
        known = self.take(self.known_at <= day)
        if known is self or self.entities is None:
            return known
        used = np.bincount(known.entity, minlength=self.width) > 0
        codes = (np.cumsum(used) - 1).astype(np.int32)
        return replace(known, entities=self.entities[used], entity=codes[known.entity])

    def in_force(self, day: int) -> Mask:
        """Which rows make up the vintage of `day`."""
        rows = self.known_at <= day
        rows[:-1] &= ~(rows[1:] & self.is_revision[1:])
        return rows & ~np.isnan(self.value)

    def lookup(self, entity: Days | int, period: Days, day: Days | int) -> Floats:
        """The value of each (entity position, period end) as it stood on `day`. The arguments broadcast."""
        wanted = sort_keys(entity, period, np.minimum(day, periods.LAST_DAY))
        if not len(self):
            return np.full(wanted.shape, np.nan)
        row = np.searchsorted(self._keys, wanted, side="right") - 1
        found = (row >= 0) & (self._keys[row] >> _BITS == wanted >> _BITS)
        return np.where(found, self.value[row], np.nan)

    def describe_row(self, row: int) -> str:
        """A row's period, and its entity if there is one, for a message."""
        period = periods.period_text(self.period[row], self.freq)
        return period if self.entities is None else f"{self.entities[self.entity[row]]} in {period}"

    def to_frame(self) -> pd.DataFrame:
        """Every row, with the columns `entity` (for a panel), `period`, `known_at` and `value`."""
        entity = {} if self.entities is None else {"entity": self.entities.take(self.entity)}
        period = periods.to_periods(self.period, self.freq)
        frame = pd.DataFrame(
            {**entity, "period": period, "known_at": periods.to_dates(self.known_at), "value": self.value}
        )
        labels = {float(k.removeprefix(LABEL)): v for k, v in self.info.extra.items() if k.startswith(LABEL)}
        return frame.assign(label=frame["value"].map(labels)) if labels else frame


def blocks(count: int, width: int = 1) -> Iterator[slice]:
    """Split `count` rows of `width` cells each into slices of about `BLOCK_CELLS` cells."""
    step = max(BLOCK_CELLS // max(width, 1), 1)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def ranges(starts: Days, counts: Days) -> Days:
    """Runs of consecutive positions, each with its start and its count, joined end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def sort_keys(entity: ArrayLike, period: ArrayLike, known_at: ArrayLike) -> Days:
    """One integer per row that sorts as (entity, period, known_at) does."""
    origin = 2 * periods.FIRST_DAY
    cell = (np.asarray(entity, dtype=np.int64) << _BITS) + (np.asarray(period) - origin)
    return (cell << _BITS) + (np.asarray(known_at) - origin)


def same_as_previous(column: np.ndarray) -> Mask:
    """Which elements equal the one before them."""
    same = np.zeros(len(column), dtype=bool)
    np.equal(column[1:], column[:-1], out=same[1:])
    return same


def union_entities(indexes: Iterable[pd.Index | None]) -> pd.Index | None:
    """All the entities of these panels, sorted; as text if numbers and text are mixed. None if no panel."""
    panels = [index for index in indexes if index is not None]
    if not panels:
        return None
    if all(index is panels[0] or index.equals(panels[0]) for index in panels):
        return panels[0]
    if len({index.dtype.kind == "i" for index in panels if len(index)}) > 1:
        panels = [index.astype(str) for index in panels]
    panels = [index for index in panels if len(index)]
    return panels[0].append(panels[1:]).unique().sort_values().rename("entity")


def require_same_shape(name: str, old: Facts, new: Facts, remedy: str) -> None:
    """Refuse to put together facts of different frequencies, or a panel and a single series."""
    shapes = [
        f"a {periods.freq_name(facts.freq)} {'series' if facts.entities is None else 'panel'}"
        for facts in (old, new)
    ]
    if shapes[0] != shapes[1]:
        raise InputError(f"{name} is {shapes[0]}, but the new values are {shapes[1]}. {remedy}")
