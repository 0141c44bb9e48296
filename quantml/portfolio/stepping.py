"""Sizing with a rule that reads the market or its own holdings.

1. The rule is parted into its core, which takes the decisions, and the rules around it that adjust weights.
2. A core that does not read its holdings takes every decision in advance.
3. Any other is run beside the simulator. Each decision gets the book at the last close that it has seen,
   which unless fills are at the same close comes before its own fill. `as_known` keeps from that book
   whether a gap under way will end.
4. Either way the result is a table of weights, and the backtest replays that. User code is called once a
   decision, however often the tables by asset are worked out.

If the book may differ at a decision's fill, a weight that it took from the book unchanged is no order: the
position is left as it is. A decision that hands back the whole book trades nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.execution.progress import progress
from quantml.execution.shared import running
from quantml.features.traded import Markets
from quantml.inputs.values import Table
from quantml.portfolio import as_known
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.overlays import Capped, Stop
from quantml.portfolio.plan import Book, FixedTargets, Plan, Targets
from quantml.portfolio.rule import (
    Reads,
    Rule,
    Sizing,
    nested,
    size_in_blocks,
    with_side_inputs,
    without_dust,
)
from quantml.portfolio.simulator import Simulator, affordable
from quantml.portfolio.stops import StopLimits
from quantml.portfolio.tables import matrix
from quantml.portfolio.weights import Sized, Weights

# By the name of a combined rule ("" for the whole) and a decision's day, the weights held.
Books: TypeAlias = dict[str, dict[int, pd.Series]]
_FEWER_DECISIONS = "decide less often, or size fewer assets"
_CELLS = 1 << 19  # of weights that are made dense at a time


@dataclass(frozen=True, eq=False)
class Stepper:
    """Sizes the decisions of a desk, which are filled at the closes that `fills` gives.

    `plan` lines up a backtest of some weights as far as a close. If `books` has holdings for the rule's
    `name`, only their decisions are taken, and on them. Otherwise it receives the simulated holdings.
    """

    desk: Desk
    fills: Callable[[], Days]
    plan: Callable[[Weights, int], Plan]
    markets: Markets
    name: str
    books: Books | None

    def size(self, sizing: Sizing) -> Weights:
        """Return the rule's weights, with the notes that its decisions left."""
        core, outer = _parted(sizing)
        desk = replace(self.desk, is_rescaled=any(map(_rescales, nested(outer))))
        with (
            running(getattr(core, "function", None)),
            progress(len(desk.days), type(core).__name__, _FEWER_DECISIONS) as advance,
        ):
            step, empty = _counted(core.start(desk), advance), np.zeros(len(desk.assets))
            if core.reads is Reads.HOLDINGS:
                weights = self._follow(_adjusted(step, outer, desk, self.markets), stop_limits(sizing))
            else:
                weights = self._table(lambda decision: without_dust(step(decision, empty)))
        if core.reads is not Reads.HOLDINGS and not isinstance(outer, _AsGiven):
            weights = size_in_blocks(outer, weights.table, desk.days, len(desk.assets), self.markets)
        return replace(weights, notes=+desk.notes)

    def _follow(self, step: Step, stop: StopLimits | None) -> Weights:
        desk, fills = self.desk, self.fills()
        run = _Run(desk, step, (fills > desk.seen) | (desk.data.overnight is not None))
        if self.books is not None and self.name in self.books:
            for decision in np.flatnonzero(np.isin(desk.days, list(self.books[self.name]))).tolist():
                run.decide(decision, desk.book(self.books[self.name][desk.days[decision]]))
        else:
            run.books = None if self.books is None else self.books.setdefault(self.name, {})
            end = min(int(desk.seen[-1]) + 1, len(desk.data.days))
            if fills[0] < end:
                run.simulate(replace(self.plan(self._nothing(), end), stop=stop), int(fills[0]))
            run.decide_until(len(desk.days), run.held)
        return replace(self._table(run.row), kept=run.kept or None)

    def _nothing(self) -> Weights:
        desk = self.desk
        bounds, none = np.zeros(len(desk.days) + 1, np.intp), np.empty(0, np.intp)
        return Weights(desk.dates, desk.assets, desk.is_lone, bounds, none, np.empty(0), desk.dates[:0])

    def _table(self, row: Callable[[int], Floats]) -> Weights:
        desk = self.desk
        count, step = len(desk.days), max(_CELLS // len(desk.assets), 1)

        def blocks() -> Iterator[Sized]:
            for first in range(0, count, step):
                rows = slice(first, min(first + step, count))
                index = desk.forecasts(rows).index
                yield Sized(_labelled(np.array([*map(row, range(count)[rows])]), index, desk), index[:0])

        return Weights.from_blocks(blocks())


@dataclass(eq=False)
class _Run:
    """The decisions that a rule has taken so far, and the simulator's source of targets meanwhile."""

    desk: Desk
    step: Step
    waits: Mask  # by decision, whether the book may differ at its fill from what it saw
    books: dict[int, pd.Series] | None = None
    taken: dict[int, tuple[Days, Floats]] = field(default_factory=dict)
    kept: dict[int, Days] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.held, self.every_asset = np.zeros(len(self.desk.assets)), np.arange(len(self.desk.assets))

    def simulate(self, plan: Plan, start: int) -> None:
        """Take the decisions as the simulator passes the closes that they saw. Its first is `start`."""
        assert isinstance(plan.targets, FixedTargets)
        self.rows = plan.targets.rows
        due = np.searchsorted(self.desk.seen, start + np.arange(len(plan.closes)), side="right")

        def after_close(close: int, held: Floats) -> None:
            self.held = held
            self.decide_until(due[close], held)

        plan = replace(plan, targets=self)
        if as_known.has_hindsight(plan):
            self.waits = np.ones_like(self.waits)
            as_known.follow(plan, after_close)
        else:
            Simulator(plan).run(after_close)

    def at(self, decision: int, book: Book) -> Floats:
        row = int(self.rows[decision])
        self.decide_until(row + 1, book.weights)
        return _left_alone(self.row(row), self.kept.get(row), book.weights)

    def decide_until(self, end: int, held: Floats) -> None:
        for decision in range(len(self.taken), end):
            if self.books is not None:
                self.books[int(self.desk.days[decision])] = pd.Series(held, self.desk.assets)[held != 0]
            self.decide(decision, held)

    def decide(self, decision: int, held: Floats) -> None:
        # Just after a fill, the book holds the last targets exactly. Its last bit is changed, so that a rule
        # which hands it back can be told from one which asks for those targets again.
        is_whole = np.count_nonzero(held) == 1 and held.sum() == 1
        shown = np.nextafter(held, 0) if self.waits[decision] and not is_whole else held.copy()
        weights = without_dust(asked := self.step(decision, shown))
        assets = np.flatnonzero(weights)
        self.taken[decision] = assets, weights[assets]
        if not self.waits[decision]:
            return
        if asked is shown or (len(assets) and not is_whole and np.array_equal(weights, shown)):
            self.kept[decision] = self.every_asset  # even one that the book has written off for now
        elif len(kept := assets[weights[assets] == shown[assets]]):
            self.kept[decision] = kept

    def row(self, decision: int) -> Floats:
        weights = np.zeros(len(self.held))
        if decision in self.taken:
            assets, values = self.taken[decision]
            weights[assets] = values
        return weights


@dataclass(frozen=True, eq=False)
class _KeptTargets:
    """Targets that were set in advance, but for the positions that each decision left alone."""

    targets: FixedTargets
    kept: dict[int, Days]

    def at(self, decision: int, book: Book) -> Floats:
        kept = self.kept.get(int(self.targets.rows[decision]))
        return _left_alone(self.targets.at(decision, book), kept, book.weights)


def _left_alone(target: Floats, kept: Days | None, held: Floats) -> Floats:
    """The target with the kept positions as they stand now, and purchases cut to what the sales raise."""
    if kept is None:
        return target
    wanted = target.copy()
    wanted[kept] = held[kept]
    return affordable(wanted, held, target) - affordable(-wanted, -held, -target)


def with_orders(plan: Plan, sizing: Sizing, weights: Weights) -> Plan:
    """Return the plan of a rule's weights, with its stops and the positions that it leaves alone."""
    targets: Targets = plan.targets
    if weights.kept and isinstance(targets, FixedTargets):
        targets = _KeptTargets(targets, weights.kept)
    return plan.changed(targets=targets, stop=stop_limits(sizing))


def stop_limits(sizing: Sizing) -> StopLimits | None:
    """Return the tightest limits of a rule's stops, if it has any."""
    stops = [rule for rule in nested(sizing) if isinstance(rule, Stop)]
    limits = [(stop.trailing or np.inf, stop.loss or np.inf) for stop in stops]
    return StopLimits(*np.min(limits, axis=0)) if limits else None


@dataclass(frozen=True, eq=False)
class _AsGiven(Rule):
    """Stands for the core inside the rules that adjust it: its forecasts are the core's weights."""

    def _size(self, forecasts: Table) -> Sized:
        return Sized(forecasts, forecasts.index[:0])


def _parted(rule: Any) -> tuple[Rule, Rule]:
    """The core, and the rules around it. A stop changes no weight, so it is left out."""
    if rule.reads > Reads.FORECASTS:
        return rule, _AsGiven()
    core, outer = _parted(rule.rule)
    if core.reads is Reads.HOLDINGS and rule.earlier_decisions:
        raise InputError(
            f"{type(rule).__name__} holds several portfolios at once, but this {type(core).__name__} reads "
            "the one book. Leave out one of the two: both serve to trade less."
        )
    return core, outer if isinstance(rule, Stop) else replace(rule, rule=outer)


def _rescales(rule: Sizing) -> bool:
    return not isinstance(rule, _AsGiven) and not (isinstance(rule, Capped) and rule.leverage is None)


def _counted(step: Step, advance: Callable[[], None]) -> Step:
    def counted(decision: int, held: Floats) -> Floats:
        weights = step(decision, held)
        advance()
        return weights

    return counted


def _adjusted(step: Step, outer: Rule, desk: Desk, markets: Markets) -> Step:
    if isinstance(outer, _AsGiven):
        return step
    rule = with_side_inputs(outer, desk.days, markets)

    def adjusted(decision: int, held: Floats) -> Floats:
        return matrix(rule(_labelled(step(decision, held)[None], desk.dates[[decision]], desk)))[0]

    return adjusted


def _labelled(values: Floats, index: pd.Index, desk: Desk) -> Table:
    return pd.Series(values[:, 0], index) if desk.is_lone else pd.DataFrame(values, index, desk.assets)
