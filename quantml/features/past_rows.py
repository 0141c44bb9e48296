"""A decision's row of features, moved back a period at a time inside the decision's own vintage.

If July's row holds June's payrolls and May's sales, the row before it holds May's payrolls and April's sales,
all as July knew them. A feature of another frequency moves back by as much time, to the last period that had
ended by then. A rival's forecast is the one that a decision so much earlier would have read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.features import vintages
from quantml.features.current import Latest, current, lists_changes
from quantml.features.grid import Grid
from quantml.features.history import periodic
from quantml.features.nodes import Node, reduce
from quantml.features.operators import Lag, Pointwise, reach_of
from quantml.features.rivals import ForTarget


def moved_back(days: Days | int, steps: Days, freq: str) -> Days:
    """Days moved back by numbers of periods. A day keeps its distance from its month's end."""
    per_year = periods.PER_YEAR[freq[0]]
    if per_year > 12:
        return days - 364 // per_year * steps
    month = periods.period_number(days, "M")
    to_end, earlier = periods.period_end(month, "M") - days, month - 12 // per_year * steps
    return np.maximum(periods.period_end(earlier, "M") - to_end, periods.period_end(earlier - 1, "M") + 1)


@dataclass(frozen=True, eq=False)
class PastRows:
    """`values` is an array of day by series by step back. Column c is series `series[c]`, `lags[c]` back."""

    values: Floats
    series: Days
    lags: Days

    def on(self, position: int, steps: Days, columns: Days | slice = slice(None)) -> Floats:
        """The matrix of step by column, for the day at this position."""
        starts = self.series[columns] * self.values.shape[2] + self.lags[columns]
        return np.asarray(self.values[position]).take(starts + steps[:, None])


def past_rows(nodes: Sequence[Node], days: Days, freq: str, count: int) -> PastRows:
    """The first `count` rows back from each of the sorted days, of expressions that are single series."""
    split = [(n.inputs[0], n.n) if isinstance(n, Lag) and n.freq == freq else (n, 0) for n in nodes]
    lags = np.array([lag for _, lag in split], np.intp)
    distinct = {node.key: node for node, _ in split}
    steps = np.arange(count + lags.max(initial=0))
    values = np.empty((len(days), len(distinct), len(steps)))
    for position, node in enumerate(distinct.values()):
        visit = partial(_visit, days, steps, freq)
        values[:, position] = reduce(current(node), visit, stop=lambda node: not isinstance(node, Pointwise))
    places = {key: place for place, key in enumerate(distinct)}
    return PastRows(values, np.array([places[node.key] for node, _ in split], np.intp), lags)


def _visit(days: Days, steps: Days, freq: str, node: Node, *inputs: Floats) -> Floats:
    """An expression's matrix of day by step back."""
    if isinstance(node, Pointwise):
        return node.apply(*inputs)
    if isinstance(node, ForTarget):
        earlier, places = np.unique(moved_back(days[:, None], steps, freq), return_inverse=True)
        return node.read(Grid.full(earlier.astype(np.int32), None), False)[places].reshape(len(days), -1)
    inner, max_age = (node.inputs[0], node.max_age) if isinstance(node, Latest) else (periodic(node), None)
    values = np.full((len(days), len(steps)), np.nan)
    reach = reach_of(inner, days)[0]
    is_fresh = reach >= vintages.oldest_fresh(inner, days, max_age)
    last = days if lists_changes(inner) else reach
    wanted = moved_back(np.where(is_fresh, last, days)[:, None], steps, freq)
    for run in vintages.epochs([inner], days):
        if is_fresh[run].any():
            block = vintages.vintage(inner, int(days[run.stop - 1]))
            column = np.searchsorted(block.period, wanted[run], side="right")
            values[run] = np.append(np.nan, block.values[0])[column]
    values[~is_fresh] = np.nan
    return values
