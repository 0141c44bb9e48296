"""Running totals as tables of their own, so that windows over them need only the periods asked for.

A value of `.cumprod()` depends on all that came before, and so would every window over it. Where a few days
of a long daily history are asked for, the total alone is computed in full.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from quantml.clock.periods import LAST_DAY, Days, Floats
from quantml.facts.timeline import Timeline
from quantml.facts.vintage import Block, positions
from quantml.features.nodes import Leaf, Node, Source, fold, is_leaf, leaves, reduce, walk, with_inputs
from quantml.features.operators import Cumulative, Pointwise

_SHARE = 4  # the history must be this many times as long as the days asked for


@dataclass(frozen=True, eq=False, repr=False)
class Running(Leaf):
    """A running total of one unrevised table, on that table's rows. Infinity stands for no value."""

    def spell(self, *inputs: str) -> str:
        return inputs[0]

    def decoded(self, values: Floats) -> Floats:
        return np.where(np.isinf(values), np.nan, values)

    @property
    def outline(self) -> Timeline:
        return leaves(*self.inputs)[0].outline

    @cached_property
    def timeline(self) -> Timeline:
        return self.with_values(self.outline)

    def with_values(self, part: Timeline) -> Timeline:
        def visit(node: Node, *inputs: Block) -> Block:
            return node.compute(LAST_DAY, *inputs)

        block, facts = reduce(self.inputs[0], visit, stop=is_leaf), part.facts
        value = block.values[facts.entity, positions(block.period, facts.period)]
        return Timeline(replace(facts, value=np.where(np.isnan(value), np.inf, value)), part.view)


def with_running_totals(roots: list[Node], days: Days) -> list[Node]:
    """The same expressions, with a table in place of each running total for which that pays."""
    totals = {node.key for node in walk(*roots, stop=is_leaf) if _pays(node, days)}
    if not totals:
        return roots

    def rebuild(node: Node, *inputs: Node) -> Node:
        if node.key in totals:
            return Running((node,))
        return with_inputs(node, *inputs) if inputs else node

    def is_kept(node: Node) -> bool:
        return node.key in totals or is_leaf(node) or not node.is_rowwise

    rebuilt = {root.key: new for root, new in fold(roots, rebuild, stop=is_kept)}
    return [rebuilt[root.key] for root in roots]


def _pays(node: Node, days: Days) -> bool:
    """Whether it totals plain arithmetic on one long daily table, and so has values on its rows alone."""
    if not isinstance(node, Cumulative) or node.freq != "D":
        return False
    source, *steps = walk(node.inputs[0], stop=is_leaf)
    if not isinstance(source, Source) or any(not isinstance(s, Pointwise) or s.invents for s in steps):
        return False
    timeline = source.timeline
    if not len(timeline.facts) or len(timeline.rewriting) or timeline.withdraws:
        return False
    return bool(_SHARE * (days[-1] - days[0] + 1) < days[-1] - timeline.span[0])
