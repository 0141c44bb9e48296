"""The simulator, one close at a time. It defines the answer; `fast` is held to it.

Positions are shares of wealth, and the rest is cash; futures and factors take none of it. At each close:

1. Held assets earn their return and cash its own; shorts and loans pay their rates. Weights drift.
2. A delisted position becomes cash. One that is shut or halted keeps its value, and earns the move when it
   reopens. Any other held asset with no return is an error, is frozen or is written off, as `missing` says.
3. A position frozen for longer than `max_age` is sold at its last price.
4. If a decision is due, each asset trades to its target as far as halts, volume and the buffer allow.
   Purchases shrink if money that is tied up would otherwise have to be borrowed. An order for an asset that
   is shut or halted waits for its next close, and so do the purchases that shrank. The rest lapses.
5. Fees on the amounts traded come out of wealth, and the targets are shares of what remains.
6. A position that has passed the limit of a stop gets the target zero, from the next close to the next fill.

With next-open fills, a period in which an order is due has two parts. Holdings earn the overnight return,
with a day's interest and rates; steps 4 and 5 follow at the open; then the new holdings earn the rest. An
asset without an open counts as shut until its close. Both parts are booked as one period.

Wealth that reaches zero stays there.
"""

from collections.abc import Callable
from math import isnan
from typing import Literal

import numpy as np

from quantml.clock.periods import Days, Floats, Mask, max_age, period_text
from quantml.errors import InputError
from quantml.features.market import Break
from quantml.portfolio.market_data import TRADING
from quantml.portfolio.plan import Book, Path, Plan, Schedule
from quantml.portfolio.stops import Trail

Detail = Literal["weights", "trades", "contributions"]
_DUST = 1e-12  # a share of wealth that is only rounding error
_READ_AHEAD = 32  # closes
_CLOSURE, _HALT, _STOP = Break.CLOSURE.value, Break.HALT.value, Break.STOP.value
_any, _sum = (
    np.count_nonzero,
    np.add.reduce,
)  # on one close's rows, the arrays' own methods are mostly overhead
_STORE_AGAIN = (
    " If this is a halt, import or add the returns again with --replace (replace=True in Python): an earlier "
    "quantml stored them, and made no return across a long gap."
)


class _Rows:
    """The rows of a matrix. One that is stored by column is far quicker to read a few rows at a time."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix, self.first = matrix, 0
        self.block = matrix if matrix.flags.c_contiguous else matrix[:0]

    def __getitem__(self, row: int) -> Floats:
        if not self.first <= row < self.first + len(self.block):
            self.first = max(row - 1, 0)
            self.block = np.ascontiguousarray(self.matrix[self.first : row + _READ_AHEAD].copy("K"))
        return self.block[row - self.first]


class Simulator:
    """Runs a plan, and keeps its totals in `path`."""

    def __init__(self, plan: Plan) -> None:
        periods, assets = plan.returns.shape
        self.plan, self.returns = plan, _Rows(plan.returns)
        due = plan.fills + (plan.overnight is not None)
        self.decisions = {close: decision for decision, close in enumerate(due.tolist())}
        self.path = Path.empty(periods)
        self.wealth = 1.0
        self.held, self.target = np.zeros((2, assets))
        self.unpriced = np.isnan(plan.previous)
        self.state = np.full(assets, TRADING)  # or the kind of break that the asset is in
        self.delisted = np.zeros(assets, bool)
        self.frozen = np.zeros(assets, bool)
        self.priced_at = np.full(assets, plan.closes[0])  # of the frozen positions
        self.waiting = np.empty(0, np.intp)  # the assets whose orders wait for their next close
        self.shrunk = np.zeros(assets, bool)  # the purchases that wait with them
        self.trail: Trail | None = None  # if there are stops
        self.everything, self.nothing = np.ones(assets, bool), np.zeros(assets, bool)  # never written to
        self.growth = 1.0  # of wealth since the last close, before fees

    def run(self, after_close: Callable[[int, Floats], None] | None = None) -> "Simulator":
        """Go through every close, or up to ruin. `after_close` is shown each one's final holdings."""
        plan, shape = self.plan, (len(self.plan.closes), len(self.held))
        states = zip(plan.breaks.states(*shape), plan.delistings.states(*shape), strict=True)
        for close, (state, listing) in enumerate(states):
            self.step(close, state, listing != TRADING)
            if self.wealth <= 0:
                self.path.ruined_at = close
                break
            if after_close is not None:
                after_close(close, self.held)
        self._cancel_orders(close)
        return self

    def step(self, close: int, state: Days, delisted: Mask) -> None:
        """Go on to this close, given each asset's kind of break there and whether it has delisted."""
        plan, at_opens = self.plan, self.plan.overnight is not None
        earning, decision, night = self.held, self.decisions.get(close), None
        was_delisted = self.delisted
        self.state, self.delisted, self.growth = state, delisted, 1.0
        is_stopping = self.trail is not None and self.held[self.trail.is_hit].any()
        if at_opens and (decision is not None or len(self.waiting) or is_stopping):
            night = self._open(close, decision, was_delisted)
            is_new = (earning == 0) | (decision is not None)
            earning, decision = self.held, None
        if close and self.wealth > 0:
            self._earn_to_close(close, night)
        if self.wealth > 0:
            orders = self._orders(close, decision)
            if orders is not None or _any(self.frozen):
                self._trade(close, orders)
        if self.wealth <= 0:
            return
        self._keep("weights", close, self.held)
        self.path.exposures[close] = _sum(np.maximum(self.held, 0.0)), _sum(np.minimum(self.held, 0.0))
        if plan.stop is not None and close in self.decisions:
            self.trail = Trail(plan.stop, len(self.held))
        if self.trail is not None and (at_opens or close not in self.decisions):
            moves = self.returns[close - 1]
            if night is not None:  # a price counts from its fill
                moves = np.where(is_new, (1 + moves) / (1 + night) - 1, moves)
            self._note(close, "stopped", self.trail.advance(moves, earning) & (self.held != 0))

    def _open(self, close: int, decision: int | None, was_delisted: Mask) -> Floats:
        """Earn the returns up to the open before this close, which are returned, and trade there."""
        plan = self.plan
        assert plan.overnight is not None
        night = plan.overnight[close - 1]
        has_none = np.isnan(night)
        self._earn(close, np.where(has_none, 0, night), accrues=plan.freq == "D")
        if self.wealth <= 0:
            return night
        at_close = self.state, self.delisted, self.frozen, self.unpriced
        self.state = np.where(has_none & (self.state == TRADING), _CLOSURE, self.state)
        self.delisted = self.delisted & was_delisted
        self.frozen = self.unpriced = self.nothing
        if (orders := self._orders(close, decision)) is not None:
            self._trade(close, orders)
        self.state, self.delisted, self.frozen, self.unpriced = at_close
        if len(priced := self.waiting[~np.isnan(plan.returns[close - 1, self.waiting])]):
            self.path.events.append((close, "no_open", priced))
        return night

    def _earn_to_close(self, close: int, night: Floats | None) -> None:
        """Steps 1 and 2, since the last close or, given the overnight returns, since the open."""
        returns, leaving = self._booked_returns(close)
        if night is not None:
            returns = np.where(np.isnan(night), returns, (1 + returns) / (1 + night) - 1)
        self._earn(close, returns, accrues=night is None or self.plan.freq != "D")
        if self.wealth > 0:
            self.held[leaving] = 0

    def _earn(self, close: int, returns: Floats, *, accrues: bool) -> None:
        """Book some or all of the period up to this close. One part of it `accrues` interest and rates."""
        plan, period = self.plan, close - 1
        profit = self.held * returns
        idle = 1 - _sum(self.held if plan.unfunded is None else self.held[~plan.unfunded])
        gross, borrow, financing = _sum(profit), 0.0, 0.0
        if accrues:
            gross += idle * plan.cash[period]
        if accrues and (plan.borrow or plan.financing):
            borrow = self._charge(plan.borrow, "borrow_bps", period, -self.held)
            financing = self._charge(plan.financing, "financing_bps", period, np.array([-idle - _DUST]))
        growth = 1 + gross - borrow - financing
        if growth <= _DUST:  # The owner can lose no more than everything.
            share = 1 / (1 - growth)
            profit, gross, borrow, financing = (share * part for part in (profit, gross, borrow, financing))
        self._keep("contributions", close, profit if self.growth == 1 else self.growth * profit)
        if growth <= _DUST:
            self.wealth = 0
        else:
            self.held = (self.held + profit) / growth
            self.wealth *= growth
        self.path.gross[period] += self.growth * gross
        if borrow or financing:
            self.path.carry[period] += self.growth * borrow, self.growth * financing
        self.growth *= growth

    def _booked_returns(self, close: int) -> tuple[Floats, Mask]:
        """The returns up to this close with gaps settled by the rule, and the positions that end here."""
        plan, invested = self.plan, self.held != 0
        returns = self.returns[close - 1]
        was_unpriced, self.unpriced = self.unpriced, np.isnan(returns)
        gaps = self.unpriced & invested
        leaving = invested & self.delisted & ~gaps
        self._note(close, "delisted", leaving)
        if plan.ends_halt[close]:
            self._note(close, "halted", invested & ~self.unpriced & ~was_unpriced)
        returns = np.where(self.unpriced, 0.0, returns)
        if not _any(gaps):
            self.frozen = gaps
            return returns, leaving
        self._note(close, "halted", gaps & (self.state == _HALT) & ~was_unpriced)
        gaps &= ~self._is_shut()
        if plan.missing == "raise" and gaps.any():
            raise self._missing(close, gaps, "is held but has no return")
        if not isinstance(plan.missing, str):  # A period that the whole data lacks is nobody's exit.
            stopped = gaps.copy() if plan.is_bare else gaps & (self.state == _STOP)
            returns[stopped] = plan.missing
            leaving |= stopped
            gaps &= ~stopped
            self._note(close, "exit_assumed", stopped)
        self.priced_at[gaps & ~self.frozen] = plan.closes[close - 1]
        self.frozen = gaps
        self._note(close, "frozen", gaps)
        return returns, leaving

    def _is_shut(self) -> Mask:
        """The assets that cannot trade now, but will reopen."""
        return (self.state == _CLOSURE) | (self.state == _HALT)

    def _orders(self, close: int, decision: int | None) -> Mask | None:
        """The assets that are to trade to their targets at this close, if any are."""
        if decision is not None:
            self._cancel_orders(close)
            self.trail = None
            target = self.plan.targets.at(decision, Book(self.plan.closes[close], self.held, self.wealth))
            self.target = np.where(np.isnan(target), 0.0, target)
            return self.everything
        due = self.waiting
        if self.trail is not None and self.trail.is_hit.any():
            self.target = np.where(self.trail.is_hit, 0, self.target)
            due = np.union1d(due, np.flatnonzero(self.trail.is_hit & (self.held != 0)))
        if not len(due) or self._is_shut()[due].all():
            return None
        orders = self.shrunk & (len(self.waiting) > 0)
        orders[due] = True
        return orders

    def _cancel_orders(self, close: int) -> None:
        """Count the orders that a halt outlasted. Those that met a closure are routine."""
        if len(self.waiting) and len(halted := self.waiting[self.state[self.waiting] == _HALT]):
            self.path.events.append((close, "unfilled", halted))

    def _trade(self, close: int, orders: Mask | None) -> None:
        """Steps 3 to 5."""
        plan, before = self.plan, self.held
        after, stale, on_target = before, self.frozen, self.nothing
        if _any(stale):
            stale = stale & (plan.closes[close] - self.priced_at > max_age(plan.freq))
            self._note(close, "sold_stale", stale)
            after = np.where(stale, 0, before)
        if orders is not None:
            after = self._reachable(close, after, orders)
            on_target = orders & (after == self.target)
        trades = after - before
        size = np.abs(trades)
        fees = self._charge(plan.cost, "cost_bps", close, size), self._impact(close, size, stale)
        left = 1 - sum(fees)
        paid = self.path.fees[close].tolist()
        unspent = 1 - sum(paid)  # below 1 after trades at the open
        share = unspent if left > 0 else unspent / sum(fees)
        self.path.fees[close] = paid[0] + share * fees[0], paid[1] + share * fees[1]
        self.path.turnover[close] += _sum(size)
        self._keep("trades", close, trades)
        self.wealth *= left
        if left > 0:  # A position that was left alone keeps its value.
            self.held = np.where((trades == 0) & ~on_target, after / left, after)

    def _reachable(self, close: int, held: Floats, orders: Mask) -> Floats:
        """The weights nearest to the targets that can be had at this close. Note the orders that wait."""
        plan, target = self.plan, self.target
        wanted = np.where(orders, buffered(target, held, plan.buffer), held)
        after = np.where(self._blocked(close, orders), held, wanted)
        if plan.volume is not None and plan.max_participation is not None:
            limit = plan.max_participation * np.fmax(plan.volume.at(close), 0.0) / self.wealth
            after = np.minimum(np.maximum(after, held - limit), held + limit)
        if not _any(after != target):
            self.waiting = self.waiting[:0]
            return after
        unfilled, is_shut = np.abs(after - wanted) > _DUST, self._is_shut()
        self._note(close, "unfilled", unfilled & ~is_shut)
        paid_for = affordable(after, held, target) - affordable(-after, -held, -target)
        self.waiting, self.shrunk = (unfilled & is_shut).nonzero()[0], np.abs(paid_for - after) > _DUST
        return paid_for

    def _blocked(self, close: int, orders: Mask) -> Mask:
        """The assets that cannot trade at this close."""
        plan = self.plan
        blocked = self.frozen | self.delisted | (self.state != TRADING)
        if plan.halted is not None:
            blocked |= plan.halted.at(close) > 0
        if close == len(plan.returns):
            unpriced = self.unpriced
        else:  # A return that starts from this close shows that it had a price, as on a listing day.
            unpriced = self.unpriced & np.isnan(self.returns[close])
            if plan.missing == "raise" and _any(bought := unpriced & orders & ~blocked & (self.target != 0)):
                raise self._missing(close + 1, bought, "has a weight but is not trading: it has no return")
        if plan.volume is not None:
            blocked |= ~(plan.volume.at(close) > 0)
        return blocked | unpriced

    def _impact(self, close: int, size: Floats, stale: Mask) -> float:
        """The square-root law: the price moves with the root of the share of volume taken."""
        if self.plan.impact is None or self.plan.volume is None:
            return 0.0
        size = size * ~stale
        taken = np.divide(size * self.wealth, self.plan.volume.at(close), np.zeros(len(size)), where=size > 0)
        return self._charge(self.plan.impact, "impact_bps", close, size * np.sqrt(taken))

    def _charge(self, rates: Schedule | None, what: str, close: int, amounts: Floats) -> float:
        """The sum of rate times amount, over the positive amounts."""
        if rates is None:
            return 0.0
        charges = np.where(amounts > 0, amounts * rates.at(close), 0.0)
        if isnan(total := float(_sum(charges))):
            asset = f" for {self._name(np.isnan(charges))}" if len(amounts) > 1 else ""
            raise InputError(
                f"{what} has no value{asset} on or before {self._date(close)}, when it is due. Give one."
            )
        return total

    def _missing(self, close: int, assets: Mask, problem: str) -> InputError:
        return InputError(
            f"{self._name(assets)} {problem} for {self._date(close)}. Correct the data, give its delisting "
            "in exits=, or give the Portfolio or backtest a rule: missing='hold' freezes the position, and a "
            "number is booked as its exit return (missing=0 sells at the last price)."
            + ("" if self.plan.spans_halts else _STORE_AGAIN)
        )

    def _name(self, assets: Mask) -> str:
        name = self.plan.assets.tolist()[assets.argmax()]
        return "The asset" if len(assets) == 1 and name == 0 else repr(name)

    def _date(self, close: int) -> str:
        day, freq = self.plan.closes[close], self.plan.freq
        return period_text(day, "D") + (f" ({period_text(day, freq)})" if freq in "QY" else "")

    def _note(self, close: int, kind: str, assets: Mask) -> None:
        if _any(assets):
            self.path.events.append((close, kind, assets.nonzero()[0]))

    def _keep(self, detail: Detail, close: int, row: Floats) -> None:
        """Hear of a close's weights, or of a part of its trades or contributions."""


def buffered(target: Floats, held: Floats, buffer: float) -> Floats:
    """Return the weights to trade to: `held` where it is within `buffer` of `target`, else `target`.

    Opening a position, closing it and changing sides always trade.
    """
    if not buffer:
        return target
    return np.where((np.abs(target - held) <= buffer) & (target * held > 0), held, target)


def affordable(after: Floats, held: Floats, target: Floats) -> Floats:
    """The long side of `after`, with purchases cut so that it exceeds neither wealth nor the target's."""
    long = np.maximum(after, 0.0)
    excess = _sum(long) - 1
    if excess > _DUST:
        excess = _sum(long) - max(1, _sum(np.maximum(target, 0.0)))
    if excess <= _DUST or not _any(bought := np.maximum(long - np.maximum(held, 0.0), 0.0)):
        return long
    if excess >= bought.sum() - _DUST:
        return np.minimum(long, np.maximum(held, 0))
    return long - bought * (excess / bought.sum())
