"""A table of facts as same-close decisions see it: with nothing later than the close at which they trade."""

from dataclasses import dataclass, field, replace

import numpy as np

from quantml.clock.periods import NEVER, Days, Mask
from quantml.facts.table import Facts, blocks
from quantml.facts.vintage import positions


def _no_days() -> Days:
    return np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class View:
    """Decision i is dated `days[i]`. All before the end of `through[i]` is over for it, and nothing later.

    A month-end decision that trades at Friday's close may be dated Sunday, and `through` is then Friday: the
    weekend's news is hidden. One that was moved back to 30 December, as the 31st is a holiday, has that
    holiday as `through`: the month is complete.

    `later` are the ids of entities whose market closes after the one traded, or True for all. What they
    publish at a close is seen from the next day.
    """

    days: Days = field(default_factory=_no_days)
    through: Days = field(default_factory=_no_days)
    later: tuple[object, ...] | bool = False

    def apply(self, facts: Facts) -> Facts:
        """The facts, each dated at the first day on which a decision may see it."""
        is_at_close = facts.freq != "D" and facts.known_at is facts.period
        if not len(facts) or (is_at_close and not self.later):
            return facts
        known_at = np.concatenate([self._seen_at(facts, rows) for rows in blocks(len(facts))], dtype=np.int32)
        return facts if np.array_equal(known_at, facts.known_at) else replace(facts, known_at=known_at)

    def _seen_at(self, facts: Facts, rows: slice) -> Days:
        known_at, period = facts.known_at[rows], facts.period[rows]
        if self.later:  # first, since the day after a Friday close may be in a hidden weekend
            is_later = known_at <= period
            if not isinstance(self.later, bool) and facts.entities is not None:
                is_later &= facts.entities.isin(self.later)[facts.entity[rows]]
            known_at = (known_at + is_later).astype(np.int32)
        if not len(self.days):
            return known_at
        decision = np.minimum(positions(self.days, known_at), len(self.days) - 1)
        is_hidden = (known_at > self.through[decision]) & (known_at <= self.days[decision])
        if facts.freq != "D":  # a slower value that is dated at its period's end stands for that close
            is_hidden &= facts.known_at[rows] != period
        return np.where(is_hidden, self.days[decision] + 1, known_at)

    def complete_through(self, days: Days) -> Days:
        """The last day that is over for a decision on each day."""
        position = np.searchsorted(self.days, days)
        is_decision = np.append(self.days, [NEVER])[position] == days
        return np.where(is_decision, np.append(self.through, [NEVER])[position], days).astype(np.int32)

    def is_at_close(self, period: Days) -> Mask:
        """Whether data that ends with each period has reached the close of a decision."""
        return np.isin(period, self.days)
