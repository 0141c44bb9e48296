"""The part of an expression that works on latest values, and reading whole features on a grid of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.table import blocks
from quantml.features import cross_section, nodes, vintages
from quantml.features.grid import Grid
from quantml.features.nodes import Node, Plan, Source, is_leaf, require_vintage, walk, with_inputs
from quantml.features.operators import reach_of, settled_reach
from quantml.features.pipes import Pipe


@dataclass(frozen=True, eq=False, repr=False)
class Reading(Node):
    """A node that finds its latest values for itself, if it has no `freq`."""

    def read(self, grid: Grid, plain: bool) -> Floats:
        """Its value on each row."""
        raise NotImplementedError

    def pace(self, freq: str, days: Days, settled: bool) -> Days | None:
        """Entity by day: the last period of its inputs of this frequency; None if it has none.

        With `settled`, as in `settled_reach`, and only for entities whose values are fresh.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Latest(Reading):
    """Where periods end and decisions begin: the latest value that is not stale.

    With `newest_only`, an entity that has missed its panel's newest period has none. `is_asked` marks the
    user's own `.latest()`, as opposed to one that an operator needed.
    """

    max_age: int | None = None
    newest_only: bool = False
    is_asked: bool = field(default=False, compare=False)

    @cached_property
    def freq(self) -> None:
        return None

    def limit(self, day: int) -> int:
        """The most days by which a period's end may precede `day` if its value is to be fresh."""
        return day - int(vintages.oldest_fresh(self.inputs[0], np.array([day]), self.max_age)[0])

    @property
    def has_user_code(self) -> bool:
        """Whether a function of the user's has a part in the value."""
        return any(isinstance(node, Pipe) and node.is_users for node in walk(self))

    @property
    def has_single_pass(self) -> bool:
        """Whether one vintage may serve many days, as every operator is causal or is promised to be."""
        return not any(node.is_two_sided for node in walk(self, stop=is_leaf))

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.latest()"

    def finish(self, values: NDArray[Any], grid: Grid) -> None:
        """Turn the latest values of its input, on these rows, into its own."""
        inner = self.inputs[0]
        if isinstance(inner, Source) and inner.stored.info.kind == "membership":
            np.nan_to_num(values, copy=False)
        if self.newest_only and inner.entities is not None and len(inner.entities):
            has_missed = settled_reach(inner, grid.days) > reach_of(inner, grid.days)
            values[has_missed[grid.positions_in(inner.entities), grid.date]] = np.nan

    def pace(self, freq: str, days: Days, settled: bool) -> Days | None:
        inner = self.inputs[0]
        if inner.freq != freq or lists_changes(inner):
            return None
        reach = reach_of(inner, days)
        if not settled:
            return reach
        return np.where(reach >= days - periods.max_age(freq), settled_reach(inner, days), -NEVER)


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
                "series. To compare it with its own past, use .rolling() or .pipe(). To compare it with "
                "other series, join them with qm.panel()."
            )
        super().__post_init__()

    @property
    def invents(self) -> bool:
        return True

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.{self.name}({', '.join(map(str, self.options))})"

    def across(self, grid: Grid, *values: Floats) -> Floats:
        """The result on each row."""
        return cross_section.by_date(
            self.operator, grid.bounds, *values, options=self.options, fill=self.fill
        )


def current(node: Node) -> Node:
    """The node itself if it works on latest values, else its latest value."""
    return node if node.freq is None else Latest((node,))


def lists_changes(node: Node) -> bool:
    """Whether it is a membership or other daily state, which has no row for a day without a change."""
    return isinstance(node, Source) and node.freq == "D" and not node.expires


def is_reading(node: Node) -> bool:
    return isinstance(node, Reading) and node.freq is None


def direct_readings(node: Node) -> list[Reading]:
    """The readings that an expression on latest values starts from."""
    return [found for found in walk(node, stop=is_reading) if isinstance(found, Reading)]


def with_latest(root: Node, **settings: Any) -> Node:
    """An expression on latest values, with other settings for those that it reads. States keep theirs."""

    def rebuild(node: Node, *inputs: Node) -> Node:
        if isinstance(node, Latest):
            return node if lists_changes(node.inputs[0]) else replace(node, **settings)
        return with_inputs(node, *inputs)

    return nodes.reduce(root, rebuild, stop=lambda node: isinstance(node, Latest))


def pace_of(node: Node, freq: str, days: Days, settled: bool = False) -> Days | None:
    """The furthest `Reading.pace` of an expression's panels or, if none has that frequency, of its series."""
    found = [(reading, reading.pace(freq, days, settled)) for reading in direct_readings(node)]
    paces = [(reading, reach) for reading, reach in found if reach is not None]
    panels = [node.align(reading, reach, -NEVER) for reading, reach in paces if reading.entities is not None]
    if not paces:
        return None
    reach = reduce(np.maximum, panels or [reach for _, reach in paces])
    return np.broadcast_to(reach, (1 if node.entities is None else len(node.entities), len(days)))


def _write(out: NDArray[Any], readings: dict[int, Latest], grid: Grid, plain: bool) -> None:
    """Write latest values, which share their work, to some columns of a matrix."""
    requests = [vintages.Request(node.inputs[0], node.max_age, column) for column, node in readings.items()]
    vintages.write_latest(out, requests, grid, plain)
    for column, node in readings.items():
        node.finish(out[:, column], grid)


def _evaluate(roots: list[Node], grid: Grid, plain: bool) -> Iterator[tuple[Node, Floats]]:
    """Latest values are read in batches: large enough to share work, and small beside all the features."""
    plan = Plan(roots, stop=is_reading)
    waiting = [node for node in plan.order if isinstance(node, Latest)]
    size = max(len(roots) // 8, next(blocks(len(waiting) + 1, len(grid))).stop)
    ready: dict[bytes, Floats] = {}

    def visit(node: Node, *values: Floats) -> Floats:
        if isinstance(node, Latest):
            if not ready:
                batch, waiting[:size] = waiting[:size], []
                matrix = np.empty((len(batch), len(grid)))
                _write(matrix.T, dict(enumerate(batch)), grid, plain)
                ready.update(zip((reading.key for reading in batch), matrix, strict=True))
            return ready.pop(node.key)
        if isinstance(node, Reading):
            return node.read(grid, plain)
        return node.across(grid, *values) if isinstance(node, CrossSection) else node.apply(*values)

    return plan.run(visit)


def read(nodes: Sequence[Node], grid: Grid, *, plain: bool = False) -> Iterable[tuple[int, Floats]]:
    """Yield each node's position and its value on every row. Cross-sections span the grid's own rows."""
    roots = [current(node) for node in nodes]
    if len(grid.days):
        require_vintage(int(grid.days[0]), *roots)
    for done, values in _evaluate(roots, grid, plain):
        yield from ((position, values) for position, root in enumerate(roots) if root.key == done.key)
        del values


def read_matrix(nodes: Sequence[Node], grid: Grid, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Row by node: what `read` gives, with little memory beside the matrix."""
    out = np.empty((len(grid), len(nodes)), dtype)
    roots = dict(enumerate(map(current, nodes)))
    direct = {column: root for column, root in roots.items() if isinstance(root, Latest)}
    others = [column for column in roots if column not in direct]
    if len(grid.days):
        require_vintage(int(grid.days[0]), *roots.values())
    with np.errstate(over="ignore"):
        _write(out, direct, grid, plain=False)
        for position, values in read([roots[column] for column in others], grid):
            out[:, others[position]] = values
            del values  # or it would be held while the next feature is computed
    for rows in blocks(*out.shape) if out.dtype != np.float64 else ():
        out[rows][np.isinf(out[rows])] = np.nan  # too large for the type
    return out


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


def panels_in(nodes: Sequence[Node]) -> list[Node]:
    """The stored or assembled panels from which these expressions take their entities."""
    found = walk(*nodes, stop=lambda node: node.entities is None or node.assembles)
    return [node for node in found if node.entities is not None and (node.assembles or not node.inputs)]


def has_fresh_data(nodes: Sequence[Node], grid: Grid) -> Mask:
    """The rows whose entity has a value that is not stale in some panel that these expressions read."""
    panels = panels_in(nodes)
    fresh = np.full(len(grid), not panels)
    for panel in [node for node in panels if not isinstance(node, Source) or node.expires] or panels:
        if not panel.freq:
            fresh |= ~np.isnan(read_one(panel, grid))
        elif not fresh.all():
            rows = np.flatnonzero(~fresh) if 4 * np.count_nonzero(~fresh) < len(grid) else slice(None)
            fresh[rows] |= ~np.isnan(vintages.latest(panel, grid.keep(rows))[0])
    return fresh


def rows_in(nodes: Sequence[Node], universes: Sequence[Node], days: Days, entities: pd.Index | None) -> Grid:
    """The rows of these entities on which to read expressions: in every universe, and none invented."""
    grid = Grid.full(days, entities)
    if entities is not None and any(map(can_invent, nodes)):
        grid = grid.keep(has_fresh_data([*nodes, *universes], grid))
    for universe in universes:
        grid = grid.keep(members(universe, grid))
    return grid


def can_invent(root: Node) -> bool:
    """Whether entities that are dead or not yet born could get a value, or change the values of others."""
    return any(node.invents for node in walk(root))
