"""The simulator's totals without a loop over closes, for plans in which every order fills.

Each holding period then starts from its own target, whatever came before, so many can be advanced side by
side. They are taken in blocks that fit the processor's cache.
"""

from dataclasses import replace

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.portfolio.plan import FixedTargets, Path, Plan

_BLOCK = 100_000  # cells of targets
_NEAR_RUIN = 1e-9
_DUST = 1e-12  # cash this far below zero is rounding error, and no loan


def fast_path(plan: Plan) -> Path | None:
    """Return the plan's path, or None if anything happens that needs the simulator."""
    if plan.has_frictions or len(plan.delistings.asset):
        return None
    if not isinstance(plan.targets, FixedTargets) or plan.ends_halt.any():
        return None
    return _at_closes(plan) if plan.overnight is None else _at_opens(plan, plan.overnight)


def _at_opens(plan: Plan, overnight: Floats) -> Path | None:
    """Each open with a fill counts as one more close, and the two parts of its period are joined again."""
    periods = len(plan.returns)
    split = plan.fills[plan.fills < periods]
    if not len(split) or plan.borrow is not None or plan.financing is not None:
        return None
    period = np.sort(np.append(np.arange(periods), split))  # of each part
    night = split + np.arange(len(split))
    returns, cash, earned = plan.returns[period], plan.cash[period], overnight[split]
    returns[night] = earned
    returns[night + 1] = (plan.returns[split] - earned) / (1 + earned)
    cash[night + (plan.freq == "D")] = 0
    # Nothing is held in the first night, so the plan of parts starts at its end.
    cost = replace(plan.cost, rows=plan.cost.rows[period + 1])
    parts = _at_closes(
        replace(plan, returns=returns[1:], previous=returns[0], cash=cash[1:], fills=night, cost=cost)
    )
    if parts is None:
        return None
    path, gross = Path.empty(periods), np.append(cash[0], parts.gross)
    last = np.searchsorted(period, np.arange(periods), side="right") - 1
    path.gross[:], path.exposures[1:] = gross[last], parts.exposures[last]
    path.gross[split] += gross[night] * (1 + gross[night + 1])
    path.fees[split + 1], path.turnover[split + 1] = parts.fees[night], parts.turnover[night]
    return path


def _at_closes(plan: Plan) -> Path | None:
    assert isinstance(plan.targets, FixedTargets)
    periods, assets = plan.returns.shape
    path, held = Path.empty(periods), np.zeros(assets)
    lengths = np.append(plan.fills[1:], periods) - plan.fills
    step = max(1, _BLOCK // assets)
    for first in range(0, len(plan.fills), step):
        fills = plan.fills[first : first + step]
        targets = np.array(plan.targets.block(first, first + len(fills)), order="C")
        if np.isnan(lowest := targets.min()):
            targets[np.isnan(targets)] = 0
            lowest = targets.min()
        if _lacks_prices(plan, fills, targets):
            return None
        drifted = _drift(plan, path, fills, lengths[first : first + step], targets, has_shorts=lowest < 0)
        if drifted is None:
            return None
        targets[0] -= held
        targets[1:] -= drifted[:-1]
        held, traded = drifted[-1], np.abs(targets, out=targets)
        closes = _positions(fills)
        path.turnover[closes] = turnover = _row_sums(traded)
        rates = plan.cost.along(closes)
        path.fees[closes, 0] = rates[:, 0] * turnover if rates.shape[1] == 1 else np.vecdot(rates, traded)
    path.exposures[-1] = np.maximum(held, 0).sum(), np.minimum(held, 0).sum()
    return path if path.fees.max() < 1 else None


def _lacks_prices(plan: Plan, fills: Days, targets: Floats) -> bool:
    """Whether an order meets an asset without a price where no missing return would show it afterwards."""
    if not len(plan.breaks.asset):
        if fills[-1] < len(plan.returns):
            return False
        fills, targets = fills[-1:], targets[-1:]
    last_returns = np.where((fills > 0)[:, None], plan.returns[fills - 1], plan.previous)
    return bool(targets[np.isnan(last_returns)].any())


def _drift(
    plan: Plan, path: Path, fills: Days, lengths: Days, targets: Floats, *, has_shorts: bool
) -> Floats | None:
    """Book these holding periods' gross returns and exposures, and give the weights at the end of each."""
    order = None
    if (lengths[1:] > lengths[:-1]).any():  # those still running must always be the first rows
        order = np.argsort(-lengths, kind="stable")
        fills, lengths = fills[order], lengths[order]
    values = targets.copy() if order is None else targets[order]
    wealth, net = np.ones(len(fills)), _row_sums(values).copy()
    cash = wealth - (net if plan.unfunded is None else values @ ~plan.unfunded)
    for age, running in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
        rows, live = _positions(fills[:running] + age, order is None), values[:running]
        short = _row_sums(np.minimum(live, 0)) if has_shorts else 0
        path.exposures[rows, 0] = (net[:running] - short) / wealth[:running]
        path.exposures[rows, 1] = short / wealth[:running]
        gains = plan.returns[rows] * live
        profit = _row_sums(gains)
        if np.isnan(profit).any():
            gains[live == 0] = 0
            profit = _row_sums(gains)
        interest = cash[:running] * plan.cash[rows]
        path.gross[rows] = gross = (profit + interest) / wealth[:running]
        if plan.borrow is not None or plan.financing is not None:
            paid = _carry(plan, rows, live, cash[:running])
            path.carry[rows] = paid / wealth[:running, None]
            interest, gross = interest - _row_sums(paid), gross - _row_sums(path.carry[rows])
        if not gross.min() > _NEAR_RUIN - 1:  # also if a held asset has no return, or no rate
            return None
        cash[:running] += interest if plan.unfunded is None else interest + gains @ plan.unfunded
        net[:running] += profit
        wealth[:running] *= 1 + gross
        live += gains
    values *= 1 / wealth[:, None]
    return values if order is None else values[np.argsort(order)]


def _carry(plan: Plan, rows: slice | Days, values: Floats, cash: Floats) -> Floats:
    """Period by (borrow, financing): what these holdings pay on their shorts and on their loan."""
    paid = np.zeros((len(values), 2))
    if plan.borrow is not None:
        paid[:, 0] = _row_sums(np.where(values < 0, -values * plan.borrow.along(rows), 0))
    if plan.financing is not None:
        paid[:, 1] = np.where(cash < -_DUST, -cash * plan.financing.along(rows)[:, 0], 0)
    return paid


def _positions(closes: Days, is_rising: bool = True) -> slice | Days:
    """A slice where the closes are adjacent, as daily fills are, since that needs no copy."""
    is_run = is_rising and closes[-1] - closes[0] == len(closes) - 1
    return slice(closes[0], closes[-1] + 1) if is_run else closes


def _row_sums(values: Floats) -> Floats:
    if values.shape[1] == 1:
        return values[:, 0]
    return np.einsum("ij->i", values)  # twice as quick as sum, which adds pairwise
