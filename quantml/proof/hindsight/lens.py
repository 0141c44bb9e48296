"""Facts with look-ahead let in on purpose, as the shortcuts need them."""

from dataclasses import dataclass, field, replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.facts.table import Facts, entity_positions


def revised(facts: Facts) -> Facts:
    """Each period's last value, dated at its first release."""
    first = ~facts.is_revision
    if first.all():
        return facts
    final = replace(facts.take(first), value=facts.value[np.roll(first, -1)])
    return final.take(~np.isnan(final.value))


def without_lag(facts: Facts) -> Facts:
    """Each period's first release, known at the period's end."""
    late = ~facts.is_revision & (facts.known_at > facts.period)
    return replace(facts, known_at=np.where(late, facts.period, facts.known_at)) if late.any() else facts


def final_members(facts: Facts, day: int) -> Facts:
    """A membership in which those who belong on `day` always have, and nobody else."""
    members = facts.take(facts.in_force(day))
    members = members.take(
        np.append(np.diff(members.entity) != 0, True)[: len(members)] & (members.value > 0)
    )
    start = periods.end_of(np.full(len(members), facts.period.min(initial=day)), facts.freq).astype(np.int32)
    return replace(members, period=start, known_at=start)


def without_exits(facts: Facts, exits: Facts) -> Facts:
    """Returns with each delisting return taken out of its period again."""
    if facts.entities is None or exits.entities is None:
        return facts
    entity = entity_positions(exits.entities, facts.entities)[facts.entity]
    loss = np.nan_to_num(exits.lookup(entity, periods.end_of(facts.period, exits.freq), NEVER))
    with np.errstate(divide="ignore", invalid="ignore"):
        before = np.where(loss == -1, 0 * facts.value, (1 + facts.value) / (1 + loss) - 1)
    return replace(facts, value=np.where(loss == 0, facts.value, before))


@dataclass(frozen=True, eq=False)
class LookAheadView:
    """A lens that lets look-ahead into every source.

    `until` is the last day whose knowledge it may borrow. The named `memberships` are frozen as they stood on
    `members_on`, and `exits` holds the delisting returns to take out, by the name of the returns.
    """

    until: int
    is_revised: bool = False
    has_lag: bool = True
    memberships: frozenset[str] = frozenset()
    members_on: int = NEVER
    exits: dict[str, Facts] = field(default_factory=dict)

    def __call__(self, name: str, facts: Facts) -> Facts:
        facts = facts.until(self.until)
        facts = revised(facts) if self.is_revised else facts
        facts = facts if self.has_lag else without_lag(facts)
        facts = final_members(facts, self.members_on) if name in self.memberships else facts
        return without_exits(facts, self.exits[name]) if name in self.exits else facts
