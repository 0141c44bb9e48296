"""A plan's totals, with the simulator's loop kept to the stretches that need it.

One delisting or halt in twenty years would otherwise send every close through the loop.

1. A decision is disturbed if an asset that it buys lacks a return, or is in a break, on any close up to the
   next fill.
2. The fast path books the others, with cash in place of the disturbed ones.
3. The simulator takes over at the fill before a disturbed decision, where the holdings are that fill's
   targets. It hands back at the first undisturbed fill that reaches its own.
"""

from dataclasses import dataclass, replace

import numpy as np

from quantml.clock.periods import Days, Floats, Mask
from quantml.portfolio.fast import fast_path
from quantml.portfolio.market_data import Spells
from quantml.portfolio.plan import FixedTargets, Path, Plan
from quantml.portfolio.positions import Recorder, is_small
from quantml.portfolio.simulator import Simulator

_BLOCK = 100_000  # cells of targets


def simulate(plan: Plan) -> Path:
    """Return the plan's totals, by the fast path wherever that applies."""
    path = fast_path(plan) or in_stretches(plan)
    return path or (Recorder(plan).recorded() if is_small(plan) else Simulator(plan).run().path)


def in_stretches(plan: Plan) -> Path | None:
    """Return the plan's path, or None if the simulator is needed for most of it."""
    targets = plan.targets
    if plan.has_frictions or plan.overnight is not None or not isinstance(targets, FixedTargets):
        return None
    if (disturbed := _disturbed(plan, targets)) is None:
        return None
    calm = _CalmTargets(targets.table, targets.rows, targets.columns, disturbed)
    path = fast_path(replace(plan, targets=calm, breaks=Spells.none(), delistings=Spells.none()))
    if path is None:
        return None
    stretches = _Stretches(plan, disturbed)
    if (patch := stretches.run().path).ruined_at is not None:
        return None
    own = stretches.is_booked
    path.gross[own[1:]], path.events = patch.gross[own[1:]], patch.events
    path.fees[own], path.turnover[own] = patch.fees[own], patch.turnover[own]
    path.exposures[own], path.carry[own[1:]] = patch.exposures[own], patch.carry[own[1:]]
    return path


def _disturbed(plan: Plan, targets: FixedTargets) -> Mask | None:
    """Step 1, by decision. None as soon as over half prove to be disturbed."""
    periods, assets = plan.returns.shape
    ends, disturbed = np.append(plan.fills[1:], periods), np.zeros(len(plan.fills), bool)
    step = max(1, _BLOCK // assets)
    for first in range(0, len(ends), step):
        starts, stops = plan.fills[first : first + step], ends[first : first + step]
        start, stop = starts[0], stops[-1]
        before = plan.returns[start - 1] if start else plan.previous
        unpriced = np.vstack([np.isnan(before), np.isnan(plan.returns[start:stop])])  # by close
        for spells in (plan.breaks, plan.delistings):
            _mark(unpriced, spells.within(start, stop, np.arange(assets)))
        is_hit = np.logical_or.reduceat(unpriced, starts - start) | unpriced[stops - start]
        is_bought = np.abs(targets.block(first, first + step)) > 0
        disturbed[first : first + step] = (is_hit & is_bought).any(axis=1)
        if disturbed.mean() > 0.5:
            return None
    return disturbed


def _mark(table: Mask, spells: Spells) -> None:
    for asset, first, last, _ in zip(*(part.tolist() for part in spells), strict=True):
        table[first : last + 1, asset] = True


@dataclass(frozen=True, eq=False)
class _CalmTargets(FixedTargets):
    """Step 2."""

    disturbed: Mask

    def block(self, first: int, last: int) -> Floats:
        return np.where(self.disturbed[first:last, None], 0.0, super().block(first, last))


class _Stretches(Simulator):
    """Step 3. Its path is right only at the closes that `is_booked` marks."""

    def __init__(self, plan: Plan, disturbed: Mask) -> None:
        super().__init__(plan)
        self.is_needed = disturbed | np.append(disturbed[1:], False)
        self.is_booked = np.zeros(len(plan.closes), bool)
        self.is_running = True

    def step(self, close: int, state: Days, delisted: Mask) -> None:
        decision = self.decisions.get(close)
        is_needed = decision is not None and bool(self.is_needed[decision])
        if self.is_running:
            self.is_booked[close] = True
        elif is_needed:
            self.held = np.zeros(len(state))  # this fill reaches its targets, whatever was held
        else:
            return
        super().step(close, state, delisted)
        self.is_running = decision is None or is_needed or not np.array_equal(self.held, self.target)
