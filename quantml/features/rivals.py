"""Other people's forecasts, read for the period that a target forecasts.

Facts of the kind "forecast" are stored under the period that they forecast. As a study's model, benchmark or
feature, an expression of them gives each row its value for its target period, in the decision's vintage.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.facts.table import Facts
from quantml.features import vintages
from quantml.features.current import Reading
from quantml.features.grid import Grid
from quantml.features.nodes import Node, sources, walk
from quantml.features.operators import reach_of, with_future
from quantml.features.pipes import Pipe
from quantml.features.targets import Ahead, Target


def is_rival(node: Node) -> bool:
    """Whether an expression has periods, and reads nothing but forecasts."""
    return node.freq is not None and node.kinds <= {"forecast"}


@dataclass(frozen=True, eq=False, repr=False)
class ForTarget(Reading):
    """The first input's value `n` periods ahead, or its sum or mean over the periods from 1 to `n`.

    They count from the decision's period or, if there is a second input, from the last that it has published.
    """

    n: int = 1
    how: str = "last"

    @cached_property
    def entities(self) -> pd.Index | None:
        return self.inputs[0].entities

    @cached_property
    def freq(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return inputs[0]

    def read(self, grid: Grid, plain: bool) -> Floats:
        node, freq = with_future(self.inputs[0]), str(self.inputs[0].freq)
        origin = grid.day if len(self.inputs) == 1 else _reach(self.inputs[1], grid)
        steps = np.arange(self.n if self.how == "last" else 1, self.n + 1)
        number = periods.period_number(np.maximum(origin, periods.FIRST_DAY), freq)[:, None] + steps
        ends, entity = periods.period_end(number, freq), grid.positions_in(node.entities)
        is_out = (ends[:, -1] <= _reach(node, grid)) & _is_one_path(node, grid, number[:, 0])
        plain = plain or any(isinstance(part, Pipe) for part in walk(node))  # its promises are not relied on
        values = np.full(ends.shape, np.nan)
        for run in vintages.epochs([node], grid.days, plain=plain):
            first = grid.bounds[run.start]
            rows = first + np.flatnonzero(is_out[first : grid.bounds[run.stop]])
            if len(rows):
                axis = np.unique(ends[rows])
                block = vintages.vintage(node, int(grid.days[run.stop - 1])).on(axis)
                values[rows] = block.values[entity[rows, None], np.searchsorted(axis, ends[rows])]
        return values.mean(axis=1) if self.how == "mean" else values.sum(axis=1)


def _reach(node: Node, grid: Grid) -> Days:
    """The end of the last period that each row's entity had, or -NEVER."""
    reach = np.vstack([reach_of(node, grid.days), np.full(len(grid.days), -NEVER)])
    return reach[grid.positions_in(node.entities), grid.date]


def _is_one_path(node: Node, grid: Grid, first: Days) -> np.ndarray:
    """The rows whose value, from the period numbered `first` on, draws on no forecast that was superseded.

    Growth from last quarter's forecast of a level to this quarter's would be nobody's forecast.
    """
    is_whole = np.ones(len(grid), dtype=bool)
    for source in sources(node) if node.lookback else ():
        if not source.stored.info.full_vintages:
            entity = grid.positions_in(source.entities)
            start = _path_starts(source.facts).lookup(np.maximum(entity, 0), np.zeros_like(first), grid.day)
            is_whole &= ~(first - (node.lookback or 0) < start)
    return is_whole


def _path_starts(facts: Facts) -> Facts:
    """By entity and day of each release that changed an earlier forecast, the number of its first period."""
    rows = pd.DataFrame(
        {"first": periods.period_number(facts.period, facts.freq), "revises": facts.is_revision}
    )
    releases = rows.groupby([facts.entity, facts.known_at]).agg({"first": "min", "revises": "any"})
    first = releases["first"][releases["revises"]]
    entity, known_at = (first.index.get_level_values(level).to_numpy() for level in (0, 1))
    return Facts("D", facts.entities, entity, np.zeros_like(known_at), known_at, first.to_numpy(float))


def as_regressor(node: Node, target: Target) -> Node:
    """A feature, joined on the target's period if it is a rival that can be. Else it is read as it stands."""
    try:
        return for_target(node, target, "The feature")
    except InputError:
        return node


def for_target(node: Node, target: Target, role: str) -> Node:
    """A rival's expression, joined on the target's period; any other expression as it is."""
    if not is_rival(node):
        return node
    window, joined = target.window, f"{role} is {node.text}, a forecast that is joined on the target's period"
    escape = "or end it with .latest() for its value in the decision's own period."
    if not isinstance(window, Ahead):
        raise InputError(f"{joined}, but a forward return runs between two fills. Use qm.ahead(), {escape}")
    if node.freq != window.node.freq:
        raise InputError(
            f"{joined}, but it is {periods.freq_name(str(node.freq))} and {window.node.text} is "
            f"{periods.freq_name(str(window.node.freq))}. Bring the faster one to the slower frequency with "
            f".resample(), {escape}"
        )
    if node.freq == "D":
        raise InputError(
            f"{joined}, but which day lies {window.n} trading days ahead is not known at a decision. Store "
            f"the forecast under the day on which it was made, {escape}"
        )
    if window.how == "any" and window.n > 1:
        raise InputError(
            f"{joined}, but the chances of single periods do not give that of how='any' over {window.n}. "
            f"Store that chance under the period in which it was made, {escape}"
        )
    inputs = (node,) if window.start == "decision" else (node, window.node)
    return ForTarget(inputs, n=window.n, how=window.how)
