"""The part of an expression that works on latest values, and reading whole features on a grid of rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.features import cross_section, vintages
from quantml.features.grid import Grid
from quantml.features.nodes import Node, Source, fold, require_vintage, sources, walk
from quantml.features.operators import Pipe


@dataclass(frozen=True, eq=False, repr=False)
class Latest(Node):
    """Where periods end and decisions begin: the latest value that is not stale."""

    max_age: int | None = None

    @cached_property
    def freq(self) -> None:
        return None

    def limit(self, day: int) -> int:
        """The most days by which a period's end may precede `day` if its value is to be fresh."""
        return day - int(vintages.oldest_fresh(self.inputs[0], np.array([day]), self.max_age)[0])

    @property
    def has_user_code(self) -> bool:
        """Whether a function of the user's has a part in the value."""
        return any(isinstance(node, Pipe) for node in walk(self))

    @property
    def has_single_pass(self) -> bool:
        """Whether one vintage may serve many days, as every operator is causal or is promised to be."""
        return not any(n.is_whole_sample or (isinstance(n, Pipe) and not n.causal) for n in walk(self))

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.latest()"

    def read(self, grid: Grid, plain: bool) -> Floats:
        inner = self.inputs[0]
        values, _ = vintages.latest(inner, grid, self.max_age, plain=plain)
        is_membership = isinstance(inner, Source) and inner.stored.info.kind == "membership"
        return np.nan_to_num(values, copy=False) if is_membership else values


@dataclass(frozen=True, eq=False, repr=False)
class CrossSection(Node):
    """An operator across the rows of each date."""

    name: str
    operator: Callable[..., Any]
    options: tuple[Any, ...] = ()
    fill: bool = False

    def __post_init__(self) -> None:
        if self.inputs[0].entities is None:
            raise InputError(
                f".{self.name}() compares entities on one date, but {self.inputs[0].text} is a single "
                "series. To compare it with its own past, use .rolling() or .pipe()."
            )
        super().__post_init__()

    @property
    def invents(self) -> bool:
        return True

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.{self.name}({', '.join(map(str, self.options))})"


def current(node: Node) -> Node:
    """The node itself if it works on latest values, else its latest value."""
    return node if node.freq is None else Latest((node,))


def read(nodes: Sequence[Node], grid: Grid, *, plain: bool = False) -> Iterable[tuple[int, Floats]]:
    """Yield each node's position and its value on every row. Cross-sections span the grid's own rows."""

    def visit(node: Node, *values: Floats) -> Floats:
        if isinstance(node, Latest):
            return node.read(grid, plain)
        if isinstance(node, CrossSection):
            return cross_section.by_date(
                node.operator, grid.bounds, *values, options=node.options, fill=node.fill
            )
        return node.apply(*values)

    roots = [current(node) for node in nodes]
    if len(grid.days):
        require_vintage(int(grid.days[0]), *roots)
    for done, values in fold(roots, visit, stop=lambda node: isinstance(node, Latest)):
        yield from ((position, values) for position, root in enumerate(roots) if root.key == done.key)
        del values


def read_one(node: Node, grid: Grid, *, plain: bool = False) -> Floats:
    """One node's value on every row."""
    [(_, values)] = read([node], grid, plain=plain)
    return values


def read_rows(node: Node, grid: Grid, universes: Sequence[Node]) -> Floats:
    """One node's value on rows in any order; missing outside the universes."""
    if isinstance(node, Source) and not universes:
        return read_one(node, grid)
    rows = np.argsort(grid.date, kind="stable")
    for universe in universes:
        rows = rows[members(universe, grid.keep(rows))]
    values = np.full(len(grid), np.nan)
    values[rows] = read_one(node, grid.keep(rows))
    return values


def members(universe: Node, grid: Grid) -> Mask:
    """The rows that are known to be in a universe."""
    values = read_one(universe, grid)
    odd = (values != 0) & (values != 1) & ~np.isnan(values)
    if odd.any():
        raise InputError(
            f"A universe must be true or false, but {universe.text} takes the value {values[odd][0]:g}. "
            "Compare it with something, as in `price >= 5`."
        )
    return values == 1


def has_fresh_data(nodes: Sequence[Node], grid: Grid) -> Mask:
    """The rows whose entity has a value that is not stale in some panel that these expressions read."""
    panels = [source for source in sources(*nodes) if source.entities is not None]
    fresh = np.full(len(grid), not panels)
    for source in [source for source in panels if source.expires] or panels:
        fresh |= ~np.isnan(vintages.latest(source, grid)[0])
    return fresh


def can_invent(root: Node) -> bool:
    """Whether entities that are dead or not yet born could get a value, or change the values of others."""
    return any(node.invents for node in walk(root))
