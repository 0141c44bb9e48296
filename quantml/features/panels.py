"""Picking entities from a panel, reducing it to a series, and assembling one from series."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakValueDictionary, ref

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError, UnknownNameError, require_choice, suggest
from quantml.facts.table import union_entities
from quantml.facts.vintage import Block, full_axis
from quantml.features import cross_section
from quantml.features.current import CrossSection, Latest, Reading, current, pace_of, read_one, with_latest
from quantml.features.grid import Grid
from quantml.features.history import Within, operand
from quantml.features.nodes import PICKED, Node, Source, entities_among, reduce, sources, with_inputs
from quantml.inputs.labels import entity_positions

Id = str | int
REDUCTIONS = ("mean", "median", "sum", "min", "max", "std", "var", "count")
_picked = WeakValueDictionary[object, Source]()  # so that equal picks share what they cache, as in a sweep


@dataclass(frozen=True, eq=False, repr=False)
class _Reshaped(Reading):
    """A node whose rows are not those of its inputs. It has periods if they do."""

    @cached_property
    def lookback(self) -> None:
        return None

    def align(self, node: Node, values: np.ndarray, absent: float) -> np.ndarray:
        return values

    def _table(self, days: Days, plain: bool) -> Floats:
        """Entity by day, for a node on latest values."""
        raise NotImplementedError

    def read(self, grid: Grid, plain: bool) -> Floats:
        table = np.vstack([self._table(grid.days, plain), np.full(len(grid.days), np.nan)])
        return table[grid.positions_in(self.entities), grid.date]

    @property
    def _within(self) -> Within:
        assert isinstance(self.inputs[0], Within)
        return self.inputs[0]


@dataclass(frozen=True, eq=False, repr=False)
class Pick(_Reshaped):
    """Some of a panel's entities: one id gives a single series, and a tuple of them a panel."""

    ids: Id | tuple[Id, ...]

    @cached_property
    def _rows(self) -> Days:
        assert self.inputs[0].entities is not None
        found = entity_positions(self.inputs[0].entities, _index(self.ids))
        return np.unique(found[found >= 0]) if isinstance(self.ids, tuple) else found

    @cached_property
    def entities(self) -> pd.Index | None:
        among = self.inputs[0].entities
        return among[self._rows] if isinstance(self.ids, tuple) and among is not None else None

    def spell(self, *inputs: str) -> str:
        return _picked_name(inputs[0], self.ids)

    def _of(self, matrix: np.ndarray, absent: float) -> np.ndarray:
        if (self._rows < 0).any():
            return np.full((1, matrix.shape[1]), absent, dtype=matrix.dtype)
        return matrix[self._rows]

    def compute(self, day: int, *blocks: Block) -> Block:
        [block] = blocks
        values = self._of(block.values, np.nan)
        if block.open is None:
            return Block(block.period, values)
        is_open = self._of(block.open, False)
        return Block(block.period, values, is_open).on(block.period[is_open.any(axis=0)])

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return self._of(inputs[0], -NEVER)

    def _table(self, days: Days, plain: bool) -> Floats:
        return self._of(self._within.table(days, plain), np.nan)

    def pace(self, freq: str, days: Days, settled: bool) -> Days | None:
        reach = pace_of(self._within.inputs[0], freq, days, settled)
        return None if reach is None else self._of(reach, -NEVER)


@dataclass(frozen=True, eq=False, repr=False)
class Assembled(_Reshaped):
    """Single series as the entities of a panel, in the order of their sorted `ids`."""

    ids: tuple[Id, ...]

    assembles = True

    @cached_property
    def entities(self) -> pd.Index:
        return _index(self.ids)

    def spell(self, *inputs: str) -> str:
        return f"panel({', '.join(f'{id}={text}' for id, text in zip(self.ids, inputs, strict=True))})"

    def compute(self, day: int, *blocks: Block) -> Block:
        axis = full_axis(np.concatenate([block.period for block in blocks]), str(self.freq))
        values = np.vstack([block.on(axis).values for block in blocks])
        if self.freq != "D":
            return Block(axis, values)
        own = (block.period if block.open is None else block.period[block.open[0]] for block in blocks)
        return Block(axis, values, np.array([np.isin(axis, days) for days in own]))

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return np.vstack(inputs)

    def _table(self, days: Days, plain: bool) -> Floats:
        return np.array([read_one(node, Grid.full(days, None), plain=plain) for node in self.inputs])

    def pace(self, freq: str, days: Days, settled: bool) -> Days | None:
        paces = [pace_of(node, freq, days, settled) for node in self.inputs]
        known = [reach for reach in paces if reach is not None]
        if not known:
            return None
        return np.vstack([np.max(known, axis=0) if reach is None else reach for reach in paces])


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(CrossSection):
    """For each entity, a statistic of its date. The inputs are values, then any groups, then any weights."""

    has_groups: bool = False
    has_weights: bool = False

    def spell(self, *inputs: str) -> str:
        names = [name for name, has in (("by", self.has_groups), ("weights", self.has_weights)) if has]
        others = "".join(f", {name}={text}" for name, text in zip(names, inputs[1:], strict=True))
        return f"{inputs[0]}.across({self.options[0]!r}{others})"

    def across(self, grid: Grid, *values: Floats) -> Floats:
        groups, weights = values[1] if self.has_groups else None, values[-1] if self.has_weights else None
        return self.operator(self.options[0], grid.date, values[0], groups, weights)


@dataclass(frozen=True, eq=False, repr=False)
class Pooled(_Reshaped):
    """The one value that a `Reduction` with no groups has on each date, as a single series."""

    @cached_property
    def entities(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return inputs[0]

    def _table(self, days: Days, plain: bool) -> Floats:
        return np.fmax.reduce(self._within.table(days, plain), keepdims=True, initial=np.nan)

    def pace(self, freq: str, days: Days, settled: bool) -> Days | None:
        """The newest period that at least half of the entities have published, or are not awaited for."""
        reach = pace_of(self._within.inputs[0], freq, days, settled=True)
        if reach is None:
            return None
        ordered = np.sort(np.vstack([reach, np.full(len(days), -NEVER)], dtype=np.int32), axis=0)
        half = (np.count_nonzero(ordered > -NEVER, axis=0) + 1) // 2
        return np.take_along_axis(ordered, -np.maximum(half, 1)[None], axis=0)


def _index(ids: Id | Sequence[Id]) -> pd.Index:
    return pd.Index(ids if isinstance(ids, tuple | list) else [ids], name="entity")


def _picked_name(text: str, ids: Id | tuple[Id, ...]) -> str:
    return f"{text}[{list(ids) if isinstance(ids, tuple) else ids!r}]"


def _ids(keys: Sequence[object], what: str) -> list[Id]:
    """Entities' ids as plain Python values: all text if any is."""
    ids = [key.item() if isinstance(key, np.generic) else key for key in keys]
    odd = [id for id in ids if isinstance(id, bool) or not isinstance(id, Id)]
    if odd or not ids:
        given = repr(odd[0]) if odd else "none"
        raise InputError(
            f"{what} needs the ids of entities, which are text or whole numbers, but got {given}."
        )
    return [id if all(isinstance(id, int) for id in ids) else str(id) for id in ids]  # type: ignore[misc]


def pick(root: Node, key: object) -> Node:
    """One entity as a series, or a list of them as a panel. Where possible, only their facts are read."""
    if root.entities is None:
        raise InputError(
            f"{root.text} is a single series, with no entities to pick. For its values by period, "
            "call .as_of() first."
        )
    is_many = pd.api.types.is_list_like(key)
    wanted = _ids(list(key) if is_many else [key], "Picking from a panel")  # type: ignore[call-overload]
    # An as-of view may not have met an entity yet, which is no error.
    known = union_entities([root.entities, *(source.stored.entities for source in sources(root))])
    assert known is not None
    found = entity_positions(known, _index(wanted))
    if (found < 0).any():
        name = wanted[int(found.argmin())]
        near = suggest(str(name), map(str, known))
        some = ", ".join(map(repr, known[:5].tolist()))
        raise UnknownNameError(f"{root.text} has no entity {name!r}.{near} Its ids include {some}.")
    ids = tuple(known[np.unique(found)].tolist()) if is_many else known[found].tolist()[0]

    def is_barrier(node: Node) -> bool:
        return node.entities is None or not (node.by_row or isinstance(node, Latest))

    def picked(node: Node, *inputs: Node) -> Node:
        if node.entities is None:
            return node
        if inputs:
            return (
                inputs[0] if isinstance(node, Latest) and not inputs[0].freq else with_inputs(node, *inputs)
            )
        if isinstance(node, Source) and (source := _picked_source(node, ids)):
            return source
        node = operand(node)
        return Pick((node if node.freq else Within((node,)),), ids)

    return reduce(root, picked, stop=is_barrier)


def _picked_source(source: Source, ids: Id | tuple[Id, ...]) -> Source | None:
    """The source with only these entities' facts, if it has any."""
    if (shared := _picked.get((ref(source), ids))) is not None:
        return shared
    assert source.stored.entities is not None
    found = entity_positions(source.stored.entities, _index(ids))
    if (found < 0).all():
        return None
    facts, exits = source.stored.of_entities(np.unique(found[found >= 0])), source.exits
    name, extra = _picked_name(source.name, ids), dict(facts.info.extra)
    if not isinstance(ids, tuple):  # what is noted by entity, such as its calendar, is now the series' own
        extra |= {key.removesuffix(str(ids)): extra[key] for key in extra if key.endswith(f":{ids}")}
        facts = replace(facts, entities=None)
        if exits is not None:
            own = exits.select(entities_among(exits, _index(ids)) == 0)
            exits = replace(own, entities=None, entity=np.zeros_like(own.entity)) if len(own) else None
    facts = replace(facts, info=replace(facts.info, extra=extra | {PICKED: name}))
    picked = replace(source, name=name, stored=facts, exits=exits, panel=source.panel or source.name)
    return _picked.setdefault((ref(source), ids), picked)


def assemble(series: dict[object, Node]) -> Node:
    """A panel of these series: along periods if they share a frequency, else of their latest values."""
    ids = _ids(list(series), "qm.panel()")
    if len(set(ids)) < len(ids):
        raise InputError(f"qm.panel() has an id twice among {ids}. Give each series its own.")
    for id, node in series.items():
        if node.entities is not None:
            raise InputError(
                f"qm.panel() takes single series, but {id!r} is the panel {node.text}. Pick one of its "
                "entities with [id], or reduce it with .across('mean')."
            )
    by_id = dict(zip(ids, map(operand, series.values()), strict=True))
    inputs = [by_id[id] for id in sorted(ids)]
    is_alike = len({node.freq for node in inputs}) == 1
    return Assembled(tuple(inputs if is_alike else map(current, inputs)), tuple(sorted(ids)))


def across(node: Node, stat: str, groups: Node | None, weights: Node | None) -> Node:
    """A statistic of each date's entities: one series or, with groups, each entity's own group's."""
    require_choice("The statistic", stat, REDUCTIONS)
    if weights is not None and stat not in ("mean", "sum"):
        raise InputError(f"weights= goes with 'mean' or 'sum', not {stat!r}. Leave it out.")
    values = current(node)
    if not any(isinstance(found, Latest) and found.is_asked for found in [values, *values.inputs]):
        values = with_latest(values, newest_only=True)
    inputs = values, *(current(other) for other in (groups, weights) if other is not None)
    has = {"has_groups": groups is not None, "has_weights": weights is not None}
    reduction = Reduction(inputs, "across", cross_section.reduced, (stat,), **has)
    return reduction if groups is not None else Pooled((Within((reduction,)),))
