"""The nodes of a feature expression, and how to walk one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast
from uuid import uuid4

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError, LookAheadError
from quantml.execution.usercode import StateHasher
from quantml.facts.quotes import Quotes
from quantml.facts.table import Facts, union_entities
from quantml.facts.timeline import Timeline, backdate, first_vintage
from quantml.facts.views import View
from quantml.facts.vintage import Block, full_axis
from quantml.features import windows
from quantml.inputs.labels import entity_positions

T = TypeVar("T")
Lens = Callable[[str, Facts], Facts]
PICKED = "picked"  # a key of `Info.extra`: the name of a pick, whose lens is given that of its panel


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on its inputs. Matrices are entity by period; a single series has one row.

    A node either runs along periods inside a vintage, or has no `freq` and works on latest values.
    """

    inputs: tuple[Node, ...]

    by_row: ClassVar[bool] = False  # each row of its result comes from that row of its inputs alone
    looks_across: ClassVar[bool] = False  # an entity's value may depend on what others have published
    uses_idle: ClassVar[bool] = False  # it waits for periods to be complete
    assembles: ClassVar[bool] = False  # its entities are not those of its inputs

    def __post_init__(self) -> None:
        # Settling these now checks the expression as it is built, and spares deep ones any recursion.
        for name in ("freq", "entities", "key", "lookback", "is_rowwise", "kinds", "text"):
            getattr(self, name)

    @cached_property
    def freq(self) -> str | None:
        freqs = list(dict.fromkeys(node.freq for node in self.inputs))
        if len(freqs) > 1:
            sides = " and ".join(
                f"{node.text} is {periods.freq_name(str(node.freq))}" for node in self.inputs
            )
            raise InputError(
                f"{sides}, so they share no periods. Bring the faster one to the slower frequency with "
                ".resample(), or combine the freshest value of each with .latest()."
            )
        return freqs[0]

    @cached_property
    def entities(self) -> pd.Index | None:
        return union_entities(node.entities for node in self.inputs)

    @cached_property
    def key(self) -> bytes:
        """A fingerprint of all that decides the values, the same in any process.

        Expressions with equal keys are computed once. A node whose settings cannot be hashed, such as a
        function that holds a connection, equals no other.
        """
        try:
            settings = list(map(_Hasher(), self._settings()))
        except Exception:  # the user's objects may raise anything when they are inspected
            settings = [uuid4().hex]
        parts = type(self).__name__, settings, [node.key for node in self.inputs]
        return sha256(repr(parts).encode()).digest()

    def _settings(self) -> list[object]:
        return [getattr(self, name) for name in _setting_names(cast(Any, type(self)))]

    @property
    def invents(self) -> bool:
        """Whether an entity with no data could get a value here, or change the values of others."""
        return False

    @property
    def is_whole_sample(self) -> bool:
        """Whether every period's value depends on the whole vintage, as a principal component's does.

        Such a node is costly, so its `compute` is given no blocks: it gets its inputs, and keeps its results.
        """
        return False

    @property
    def is_costly(self) -> bool:
        """Whether it may take far longer than a pass over its inputs."""
        return self.is_whole_sample

    @property
    def is_two_sided(self) -> bool:
        """Whether a newly published period may change the values of earlier ones."""
        return self.is_whole_sample

    @cached_property
    def is_rowwise(self) -> bool:
        """Whether the whole expression works on any rows apart from the others."""
        return self.by_row and all(node.is_rowwise for node in self.inputs)

    @cached_property
    def lookback(self) -> int | None:
        """How many earlier periods a value depends on; None if it needs to know their dates too."""
        needs = [node.lookback for node in self.inputs]
        return None if None in needs else max(filter(None, needs), default=0) + self.depth()

    @cached_property
    def kinds(self) -> frozenset[str | None]:
        """The kinds of the facts that the expression reads."""
        return frozenset().union(*[node.kinds for node in self.inputs])

    @cached_property
    def text(self) -> str:
        """The expression as the user wrote it, shortened if long."""
        text = self.spell(*(node.text for node in self.inputs))
        return text if len(text) <= 200 else f"{text[:140]} ... {text[-50:]}"

    def depth(self) -> int:
        """How many earlier periods of its inputs this node reads."""
        return 0

    def spell(self, *inputs: str) -> str:
        raise NotImplementedError

    def apply(self, *values: Floats) -> Floats:
        """The result for inputs that share their entities and periods."""
        raise NotImplementedError

    def compute(self, day: int, *blocks: Block) -> Block:
        """The result inside the vintage of `day`, for blocks whose rows are the same entities."""
        blocks = self.meet(*blocks)
        axis, is_open, values = blocks[0].period, blocks[0].open, [block.values for block in blocks]
        if not len(axis):
            return Block(axis, np.empty(np.broadcast_shapes(*(matrix.shape for matrix in values))))
        if self.depth():
            return Block(axis, windows.along(is_open, self.apply, *values), is_open)
        result = self.apply(*values)
        return Block(axis, result if is_open is None else np.where(is_open, result, np.nan), is_open)

    def meet(self, *blocks: Block) -> tuple[Block, ...]:
        """The blocks on one axis. Daily inputs meet on the trading days that they share."""
        axis = blocks[0].period
        for block in blocks[1:]:
            if self.freq == "D":
                axis = np.intersect1d(axis, block.period, assume_unique=True)
            else:
                axis = full_axis(np.concatenate([axis, block.period]), str(self.freq))
        blocks = tuple(block.on(axis) for block in blocks)
        masks = [block.open for block in blocks if block.open is not None]
        if not masks:
            return blocks
        shape = np.broadcast_shapes(*(block.values.shape for block in blocks))
        is_open = np.broadcast_to(functools.reduce(np.logical_and, masks), shape)
        return tuple(Block(axis, block.values, is_open) for block in blocks)

    def align(self, node: Node, values: np.ndarray, absent: float) -> np.ndarray:
        """An input's rows in the order of this node's entities."""
        if node.entities is None or self.entities is None or node.entities.equals(self.entities):
            return values
        out = np.full((len(self.entities), values.shape[1]), absent, dtype=values.dtype)
        out[entity_positions(self.entities, node.entities)] = values
        return out

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        """Entity by day: the last period that all the inputs had got to. See `Timeline.reach`."""
        aligned = [self.align(node, reach, -NEVER) for node, reach in zip(self.inputs, inputs, strict=True)]
        return functools.reduce(np.minimum, aligned)


@dataclass(frozen=True, eq=False, repr=False)
class Leaf(Node):
    """A table of facts, at which a computation along periods starts."""

    @cached_property
    def timeline(self) -> Timeline:
        raise NotImplementedError

    @property
    def outline(self) -> Timeline:
        """The timeline, if need be without its values, for questions about its rows and dates."""
        return self.timeline

    def with_values(self, part: Timeline) -> Timeline:
        """The outline, or some of its rows, with their values."""
        return part

    @cached_property
    def quotes(self) -> Quotes:
        """The days on which the entities are quoted."""
        return Quotes(self.outline.facts)

    @cached_property
    def lookback(self) -> int:
        return 0

    @cached_property
    def is_rowwise(self) -> bool:
        return True

    def decoded(self, values: Floats) -> Floats:
        """The values that those of its table stand for."""
        return values

    def compute(self, day: int, *blocks: Block) -> Block:
        block = self.timeline.vintage(day)
        return replace(block, values=self.decoded(block.values))

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return self.outline.reach(days, idle=idle)


@dataclass(frozen=True, eq=False, repr=False)
class Source(Leaf):
    """Named facts: backdated by `lag`, then seen through `lens` and `view`, then cut off after day `cut`.

    An `optional` source is one of a block's. Before its first vintage it is missing, and that is no error.
    One that was picked from a panel has a name of its own, and the stored one as `panel`. Returns have
    `read_opens`, which reads any open ratios that are stored beside them.
    """

    name: str
    stored: Facts
    cut: int | None = None
    lens: Lens | None = None
    lag: int | None = None
    exits: Facts | None = None
    store: Path | None = None
    view: View | None = None
    optional: bool = False
    panel: str | None = field(default=None, compare=False)
    read_opens: Callable[[], Facts | None] | None = field(default=None, compare=False)

    @cached_property
    def uncut(self) -> Facts:
        facts = self.stored if self.lag is None else backdate(self.stored, self.lag)
        return facts if self.lens is None else self.lens(self.panel or self.name, facts)

    @cached_property
    def facts(self) -> Facts:
        facts = self.uncut if self.view is None else self.view.apply(self.uncut)
        return facts if self.cut is None else facts.until(self.cut)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.facts, self.view)

    @cached_property
    def quotes(self) -> Quotes:
        """The days on which the entities are quoted, past any cut. Trading days are no secret."""
        return Quotes(self.uncut)

    @cached_property
    def freq(self) -> str:
        return self.stored.freq

    @cached_property
    def entities(self) -> pd.Index | None:
        return self.facts.entities

    @cached_property
    def kinds(self) -> frozenset[str | None]:
        return frozenset([self.stored.info.kind])

    def _settings(self) -> list[object]:
        return [self.name, self.stored, self.exits, self.cut, self.lens, self.lag, self.view, self.optional]

    @cached_property
    def first_vintage(self) -> int | None:
        """The day before which this source can be read only with hindsight, if there is one."""
        return first_vintage(self.uncut) if self.lag is None and not self.optional else None

    @property
    def expires(self) -> bool:
        """Whether its values go stale."""
        return not self.stored.info.is_state

    def spell(self, *inputs: str) -> str:
        return self.name if self.lag is None else f"{self.name}.assume_lag('{self.lag}D')"


@functools.cache
def _setting_names(kind: Any) -> list[str]:
    return [part.name for part in fields(kind) if part.name != "inputs"]


class _Hasher(StateHasher):
    """Takes tables and expressions by the fingerprints that they already hold."""

    def __call__(self, value: object) -> str:
        if type(value) is tuple and len(value) < 8:  # most settings, which are not worth a hash of their own
            return f"({','.join(map(self, value))})"
        if isinstance(value, Facts):
            return value.digest
        return value.key.hex() if isinstance(value, Node) else super().__call__(value)


def walk(*roots: Node, stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Each distinct node once, inputs first. The inputs of nodes that `stop` picks are left out."""
    done: dict[bytes, Node] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, ready = pending.pop()
        if node.key in done:
            continue
        if ready or stop(node):
            done[node.key] = node
        else:
            pending += [(node, True), *((child, False) for child in reversed(node.inputs))]
    return list(done.values())


class Plan:
    """The order in which to compute some expressions, each distinct node once."""

    def __init__(self, roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> None:
        self._roots = {root.key: root for root in roots}
        self.order = walk(*self._roots.values(), stop=stop)
        self._inputs = [[] if stop(node) else [child.key for child in node.inputs] for node in self.order]
        last_use = {key: i for i, node in enumerate(self.order) for key in [node.key, *self._inputs[i]]}
        self._spent: list[list[bytes]] = [[] for _ in self.order]
        for key, step in last_use.items():
            self._spent[step].append(key)

    def run(self, visit: Callable[..., T]) -> Iterator[tuple[Node, T]]:
        """Yield each root with `visit(node, *results of its inputs)`. A result is dropped once used."""
        results: dict[bytes, T] = {}
        for node, inputs, spent in zip(self.order, self._inputs, self._spent, strict=True):
            results[node.key] = visit(node, *[results[key] for key in inputs])
            if node.key in self._roots:
                yield node, results[node.key]
            for key in spent:
                del results[key]


def fold(
    roots: Iterable[Node], visit: Callable[..., T], stop: Callable[[Node], bool] = lambda node: False
) -> Iterable[tuple[Node, T]]:
    """Run a `Plan` once."""
    return Plan(roots, stop).run(visit)


def reduce(root: Node, visit: Callable[..., T], stop: Callable[[Node], bool] = lambda node: False) -> T:
    """`fold` for one root."""
    [(_, result)] = fold([root], visit, stop)
    return result


def sources(*roots: Node) -> list[Source]:
    """The facts that these expressions read."""
    return [node for node in walk(*roots) if isinstance(node, Source)]


def entities_among(facts: Facts, entities: pd.Index | None) -> Days:
    """Where each row's entity stands among these, or -1. A single series stands first."""
    if facts.entities is None or entities is None:
        return facts.entity
    return entity_positions(entities, facts.entities)[facts.entity]


def is_leaf(node: Node) -> bool:
    return isinstance(node, Leaf)


def leaves(*roots: Node) -> list[Leaf]:
    """The tables at which these expressions' computations along periods start."""
    return [node for node in walk(*roots, stop=is_leaf) if isinstance(node, Leaf)]


def with_inputs(node: Node, *inputs: Node) -> Node:
    """The same operation on other inputs."""
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def with_sources(root: Node, change: Callable[[Source], Source]) -> Node:
    """The same expression on other sources."""

    def rebuild(node: Node, *inputs: Node) -> Node:
        return change(node) if isinstance(node, Source) else with_inputs(node, *inputs)

    return reduce(root, rebuild)


def with_lag(root: Node, lag: int, only: Callable[[Source], bool] = lambda source: True) -> Node:
    """The same expression, with the first vintage of each source that has no lag yet backdated."""
    return with_sources(
        root, lambda node: replace(node, lag=lag) if node.lag is None and only(node) else node
    )


def require_vintage(day: int, *roots: Node) -> None:
    """Refuse to read, on `day`, history whose release dates are not known. The latest to start is named."""
    for source in sorted(sources(*roots), key=lambda source: source.first_vintage or 0, reverse=True):
        if source.first_vintage is not None and day < source.first_vintage:
            raise LookAheadError(
                f"{source.name} has no vintage on {periods.day_text(day)}: its history is known only as it "
                f"stood on {periods.day_text(source.first_vintage)}. Start later, or use "
                '.assume_lag("45D") to take those revised values as known 45 days after each period\'s end.'
            )
