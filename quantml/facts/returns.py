"""Telling simple returns in decimals from percentages and prices."""

from collections.abc import Callable

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.facts.table import Facts

_LONG_HISTORY = 12  # values: enough to judge one entity apart from the rest of its panel
_OTHER_KINDS = " Store prices with kind='price', and other values with no kind and a known_at column."


def require_simple_returns(values: Floats, what: str, cell: Callable[[Mask], str], hint: str = "") -> None:
    """Refuse values that cannot be simple returns in decimals. `cell` names the first value of a mask."""
    low = np.fmin.reduce(values, axis=None, initial=np.nan)
    if low < -1:
        raise InputError(
            f"{what} holds {cell(values < -1)}, a loss of more than 100%. Give simple returns as "
            "decimals: divide percentages by 100, convert log returns, and turn missing-value codes into NaN."
            + hint
        )
    if low >= 0 and np.nanmedian(values) > (0.5 if low > 0 and np.isfinite(values).sum() > 3 else 5):
        raise InputError(
            f"{what} is never negative and typically {np.nanmedian(values):g}, so it looks like prices or "
            "percentages. Give simple returns as decimals, as from prices.pct_change()." + hint
        )


def require_return_facts(name: str, facts: Facts) -> None:
    """Refuse facts that are not simple returns, as a whole or for one entity with a long history."""

    def cell(rows: Mask) -> str:
        row = int(rows.argmax())
        return f"{facts.value[row]:g} for {facts.describe_row(row)}"

    require_simple_returns(facts.value, name, cell, _OTHER_KINDS)
    if facts.entities is not None:
        bounds = facts.bounds
        for code in np.flatnonzero(np.diff(bounds) >= _LONG_HISTORY):
            values = facts.value[bounds[code] : bounds[code + 1]]
            require_simple_returns(values, f"{facts.entities[code]} in {name}", cell, _OTHER_KINDS)
