"""A table of facts as same-close decisions see it: with nothing later than the close at which they trade."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from quantml.clock.periods import NEVER, Days, Mask
from quantml.facts.table import Facts


def _none() -> Days:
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

    days: Days = field(default_factory=_none)
    through: Days = field(default_factory=_none)
    later: tuple[object, ...] | bool = False

    @cached_property
    def key(self) -> str:
        return blake2b(repr((self.days.tolist(), self.through.tolist(), self.later)).encode()).hexdigest()

    def apply(self, facts: Facts) -> Facts:
        """The facts, each dated at the first day on which a decision may see it."""
        known_at = facts.known_at
        if len(self.days):
            decision = np.minimum(np.searchsorted(self.days, known_at), len(self.days) - 1)
            is_hidden = (known_at > self.through[decision]) & (known_at <= self.days[decision])
            if facts.freq != "D":  # a slower value that is dated at its period's end stands for that close
                is_hidden &= known_at != facts.period
            known_at = np.where(is_hidden, self.days[decision] + 1, known_at)
        if self.later:
            known_at = known_at + (self._is_later(facts) & (known_at <= facts.period))
        return (
            facts
            if (known_at == facts.known_at).all()
            else replace(facts, known_at=known_at.astype(np.int32))
        )

    def _is_later(self, facts: Facts) -> Mask | bool:
        if isinstance(self.later, bool) or facts.entities is None:
            return True
        return facts.entities.isin(self.later)[facts.entity]

    def complete_through(self, days: Days) -> Days:
        """The last day that is over for a decision on each day."""
        position = np.searchsorted(self.days, days)
        is_decision = np.append(self.days, [NEVER])[position] == days
        return np.where(is_decision, np.append(self.through, [NEVER])[position], days).astype(np.int32)

    def is_at_close(self, period: Days) -> Mask:
        """Whether data that ends with each period has reached the close of a decision."""
        return np.isin(period, self.days)
