"""The nodes of a feature expression, and how to walk one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError, LookAheadError
from quantml.execution.usercode import Hasher
from quantml.facts.quotes import Quotes
from quantml.facts.table import Facts, union_entities
from quantml.facts.timeline import Timeline, backdate, first_vintage
from quantml.facts.views import View
from quantml.facts.vintage import Block, full_axis
from quantml.features import windows
from quantml.inputs.labels import entity_positions

T = TypeVar("T")
Lens = Callable[[str, Facts], Facts]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation on its inputs. Matrices are entity by period; a single series has one row.

    A node either runs along periods inside a vintage, or has no `freq` and works on latest values.
    """

    inputs: tuple[Node, ...]

    def __post_init__(self) -> None:
        # Settling these now checks the expression as it is built, and spares deep ones any recursion.
        for name in ("freq", "entities", "key", "lookback", "text"):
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
        return [getattr(self, field.name) for field in fields(self) if field.name != "inputs"]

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

    @cached_property
    def lookback(self) -> int | None:
        """How many earlier periods a value depends on; None if it needs to know their dates too."""
        needs = [node.lookback for node in self.inputs]
        return None if None in needs else max(filter(None, needs), default=0) + self.depth()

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
        """The result inside the vintage of `day`, for blocks whose rows are the same entities.

        Daily inputs meet on the trading days that they share.
        """
        axis = blocks[0].period
        for block in blocks[1:]:
            if self.freq == "D":
                axis = np.intersect1d(axis, block.period, assume_unique=True)
            else:
                axis = full_axis(np.concatenate([axis, block.period]), str(self.freq))
        blocks = tuple(block.on(axis) for block in blocks)
        values = [block.values for block in blocks]
        shape = np.broadcast_shapes(*(matrix.shape for matrix in values))
        if not len(axis):
            return Block(axis, np.empty(shape))
        masks = [block.open for block in blocks if block.open is not None]
        is_open = None
        if masks:
            is_open = np.broadcast_to(masks[0] if len(masks) == 1 else np.logical_and(*masks), shape)
        if self.depth():
            return Block(axis, windows.along(is_open, self.apply, *values), is_open)
        return Block(axis, self.apply(*values), is_open)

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
        return aligned[0] if len(aligned) == 1 else np.minimum(*aligned)


@dataclass(frozen=True, eq=False, repr=False)
class Source(Node):
    """Named facts: backdated by `lag`, then seen through `lens` and `view`, then cut off after day `cut`.

    An `optional` source is one of a block's. Before its first vintage it is missing, and that is no error.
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

    @cached_property
    def uncut(self) -> Facts:
        facts = self.stored if self.lag is None else backdate(self.stored, self.lag)
        return facts if self.lens is None else self.lens(self.name, facts)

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

    def compute(self, day: int, *blocks: Block) -> Block:
        return self.timeline.vintage(day)

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return self.timeline.reach(days, idle=idle)


class _Hasher(Hasher):
    """Takes tables and expressions by the fingerprints that they already hold.

    It also tells apart what a run's identity need not: the names and types of a pandas object's parts.
    """

    def __call__(self, value: object) -> str:
        if type(value) is tuple and len(value) < 8:  # most settings, which are not worth a hash of their own
            return f"({','.join(map(self, value))})"
        if isinstance(value, Facts):
            return value.digest
        return value.key.hex() if isinstance(value, Node) else super().__call__(value)

    def _table(self, table: np.ndarray | pd.Index | pd.Series | pd.DataFrame) -> object:
        if isinstance(table, pd.DataFrame):
            return self(table.index), self(table.columns), [self(column) for _, column in table.items()]
        if isinstance(table, np.ma.MaskedArray):
            return self(table.data), self(np.ma.getmaskarray(table))
        names = list(table.names) if isinstance(table, pd.Index) else getattr(table, "name", None)
        return str(table.dtype), self(names), super()._table(table)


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


def fold(
    roots: Iterable[Node], visit: Callable[..., T], stop: Callable[[Node], bool] = lambda node: False
) -> Iterable[tuple[Node, T]]:
    """Yield each root with `visit(node, *results of its inputs)`. A result is dropped once used."""
    wanted = {root.key: root for root in roots}
    order = walk(*wanted.values(), stop=stop)
    inputs = {node.key: [] if stop(node) else [child.key for child in node.inputs] for node in order}
    uses = Counter(key for keys in inputs.values() for key in keys)
    results: dict[bytes, T] = {}
    for node in order:
        results[node.key] = visit(node, *(results[key] for key in inputs[node.key]))
        if node.key in wanted:
            yield node, results[node.key]
        uses.subtract(inputs[node.key])
        for key in {node.key, *inputs[node.key]}:
            if uses[key] <= 0:
                del results[key]


def reduce(root: Node, visit: Callable[..., T], stop: Callable[[Node], bool] = lambda node: False) -> T:
    """`fold` for one root."""
    [(_, result)] = fold([root], visit, stop)
    return result


def sources(*roots: Node) -> list[Source]:
    """The facts that these expressions read."""
    return [node for node in walk(*roots) if isinstance(node, Source)]


def with_sources(root: Node, change: Callable[[Source], Source]) -> Node:
    """The same expression on other sources."""

    def rebuild(node: Node, *inputs: Node) -> Node:
        if isinstance(node, Source):
            return change(node)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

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
