"""Following each position's price between decisions, for stop orders."""

from typing import NamedTuple

import numpy as np

from quantml.clock.periods import Floats, Mask

_ROUNDING = 1e-12  # a fall of exactly the limit counts


class StopLimits(NamedTuple):
    """The moves against a position that close it: from its best close, and from its first."""

    trailing: float = np.inf
    loss: float = np.inf


class Trail:
    """Prices since a decision was filled, at which each was 1. `is_hit` marks the positions to close."""

    def __init__(self, limits: StopLimits, width: int) -> None:
        self.limits = limits
        self.price, self.best = np.ones((2, width))
        self.is_hit = np.zeros(width, bool)

    def advance(self, returns: Floats, held: Floats) -> Mask:
        """Take in the returns that these holdings earned, and mark the positions that they newly stop."""
        side = np.sign(held)
        self.price *= 1 + np.where(np.isnan(returns) | (side == 0), 0, returns)
        self.best = np.where(side * (self.price - self.best) > 0, self.price, self.best)
        is_over = side * (self.best - self.price) >= self.limits.trailing * self.best - _ROUNDING
        is_over |= side * (1 - self.price) >= self.limits.loss - _ROUNDING
        is_new = is_over & ~self.is_hit
        self.is_hit |= is_new
        return is_new


def stopped(limits: StopLimits, returns: Floats, held: Floats) -> Mask:
    """Mark the positions that a run of returns, as period by asset, would have stopped."""
    trail = Trail(limits, len(held))
    for row in returns:
        trail.advance(row, held)
    return trail.is_hit
