"""The holdings at each close, as a backtest on the data of that day would have had them.

A backtest knows from the start whether a gap in an asset's returns will end. On the day, nobody does:

1. A gap looks like a closure for as long as a closure can last.
2. After that it looks like a stop, which `missing=` settles from the gap's first close.
3. If returns resume, it was a halt all along.

Whenever a gap changes its look, the simulator goes back to its first close and trades to the same targets
again. That is skipped if the asset was neither held nor wanted meanwhile.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from quantml.clock.periods import Floats
from quantml.features.market import Break, patience
from quantml.portfolio.market_data import TRADING, Spells
from quantml.portfolio.plan import Plan
from quantml.portfolio.simulator import Simulator


class _Change(NamedTuple):
    """An asset's gap, from close `first` to `last`, and the kind that it now seems to be."""

    asset: int
    first: int
    last: int
    kind: int


def has_hindsight(plan: Plan) -> bool:
    """Whether the holdings show which gaps will end. Under "raise", to hold one that does not is an error."""
    return plan.missing != "raise" and bool((plan.breaks.kind != Break.CLOSURE).any())


def follow(plan: Plan, after_close: Callable[[int, Floats], None]) -> None:
    """Show `after_close` each close's holdings, with no knowledge of how the gaps under way will end."""
    shape = len(plan.closes), len(plan.assets)
    states, delisted = np.empty(shape, np.int8), np.empty(shape, bool)
    for close, spells in enumerate(
        zip(plan.breaks.states(*shape), plan.delistings.states(*shape), strict=True)
    ):
        states[close], delisted[close] = np.minimum(spells[0], Break.CLOSURE), spells[1] != TRADING
    changes = _changes(plan)
    needed_until = {one.first: close for close in sorted(changes) for one in changes[close]}
    simulator, saved, used_at = Simulator(plan), dict[int, Simulator](), np.full(shape[1], -2)
    for close in range(shape[0]):
        start = close
        for asset, first, last, kind in changes.get(close, ()):
            states[first : last + 1, asset] = kind
            start = min(start, first) if used_at[asset] >= first - 1 else start
        simulator = saved[start] if start < close else simulator
        for again in range(start, close + 1):
            if again in needed_until:
                saved[again] = _copy(simulator)
            if simulator.wealth > 0:
                simulator.step(again, states[again], delisted[again])
            used_at[(simulator.held != 0) | (simulator.target != 0)] = close
        saved = {first: kept for first, kept in saved.items() if needed_until[first] > close}
        after_close(close, simulator.held)


def _changes(plan: Plan) -> dict[int, list[_Change]]:
    """By close, the gaps that look different from then on."""
    gaps = Spells(*(part[plan.breaks.kind != Break.CLOSURE] for part in plan.breaks))
    priced_at = plan.closes[np.maximum(gaps.first - 1, 0)]
    overdue = np.searchsorted(plan.closes, priced_at + patience(plan.freq), "right")
    changes = defaultdict(list)
    for close, asset, first, last, kind in np.column_stack([overdue, *gaps]).tolist():
        if close <= last:
            changes[close].append(_Change(asset, first, last, Break.STOP))
        if kind == Break.HALT or close > last:
            changes[last + 1].append(_Change(asset, first, last, kind))
    return changes


def _copy(simulator: Simulator) -> Simulator:
    """A copy of its state. The plan is shared, and so are the totals, which nobody reads."""
    shared = simulator.plan, simulator.returns, simulator.path, simulator.decisions
    return deepcopy(simulator, {id(part): part for part in shared})
