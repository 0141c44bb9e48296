"""Delisting returns that a user imported, which the returns beside them take in when they are read.

The two are stored apart, so that either may be imported first, and again.
"""

from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.facts.build import in_order, stack
from quantml.facts.table import Facts, same_as_previous
from quantml.facts.vintage import distinct_days
from quantml.inputs.labels import entity_positions

FIELD = "delisting"
APART = "apart_from_returns"  # a key of `Info.extra`


def beside(name: str) -> str | None:
    """The name of the imported delisting returns that go with these returns."""
    return name.removesuffix("returns") + FIELD if name.endswith("/returns") else None


def aligned(exits: Facts, returns: Facts) -> Facts:
    """Each delisting return in the first period of the returns that ends on or after its day.

    Those of entities that have no returns are left out, and so are those that the returns have not reached.
    """
    exits = exits.take(exits.in_force(NEVER))
    entity = exits.entity
    if exits.entities is not None and returns.entities is not None:
        entity = entity_positions(returns.entities, exits.entities)[entity].astype(np.int32)
    period = periods.end_of(exits.period, returns.freq).astype(np.int32)
    if returns.freq == "D":
        days = distinct_days(returns.period)
        period = np.append(days, NEVER)[np.searchsorted(days, period)].astype(np.int32)
    rows = (entity >= 0) & (exits.period >= returns.period.min()) & (period <= returns.period.max())
    period = period[rows]
    found = in_order(
        Facts(returns.freq, returns.entities, entity[rows], period, period, exits.value[rows], exits.info)
    )
    return found.take(~(same_as_previous(found.entity) & same_as_previous(found.period)))


def included(returns: Facts, exits: Facts, name: str) -> Facts:
    """The returns compounded with the delisting returns `exits`, which are stored as `name`."""
    if APART not in exits.info.extra or returns.info.kind != "returns":
        return returns
    if (returns.entities is None) != (exits.entities is None):
        raise InputError(
            f"{name} and the returns beside it must both be panels, or both be single series. Import both "
            "with a column of tickers."
        )
    exits = aligned(exits, returns)
    loss = exits.lookup(returns.entity, returns.period, NEVER)
    value = np.where(np.isnan(loss), returns.value, (1 + returns.value) * (1 + loss) - 1)
    alone = exits.take(np.isnan(returns.lookup(exits.entity, exits.period, NEVER)))
    return stack([replace(returns, value=value), alone], replace(returns.info, exits=name))
