"""Several strategies in one book."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantml.errors import InputError, require_choice
from quantml.inputs.values import Table, require_number
from quantml.portfolio.desk import Blocks, Desk, Step
from quantml.portfolio.overlays import Stop
from quantml.portfolio.rule import Sizing, StepRule, bound_inside, like, nested, read, require_sizing
from quantml.portfolio.side_inputs import Input, SideInput
from quantml.portfolio.tables import matrix
from quantml.tracebacks import entry_point


@entry_point
@dataclass(frozen=True, eq=False, init=False)
class Combine(StepRule):
    """Run several rules in one book. Their weights are added up, so only the net change is traded.

    Each decision restores the rules' shares. A rule that reads its holdings sees those that it would have
    if it ran alone.

    Parameters
    ----------
    rules : dict or list
        The rules by name. Those of a list are named "0", "1" and so on.
    shares : dict or list, optional
        Each rule's share of wealth; by default equal parts. What they leave is in cash.
    signals : dict, optional
        By a rule's name, a feature or dated table that it reads in place of the forecasts, within the
        same universe.

    Examples
    --------
    >>> import pandas as pd
    >>> import quantml as qm
    >>> scores = pd.DataFrame({"A": 0.02, "B": 0.01}, pd.period_range("2024-01", periods=2, freq="M"))
    >>> both = Combine({"core": qm.sizing.EqualWeight(), "tilt": qm.sizing.RankWeight()}, [1, 0.25])
    >>> qm.Portfolio(scores, both).weights(scores).iloc[0].tolist()
    [0.75, 0.25]
    """

    rules: dict[str, Sizing]
    shares: dict[str, float]
    signals: dict[str, Input]

    def __init__(
        self,
        rules: Mapping[str, Sizing] | Sequence[Sizing],
        shares: Mapping[str, float] | Sequence[float] | None = None,
        signals: Mapping[str, Input] | None = None,
    ) -> None:
        named = _named_rules(rules)
        for name, signal in (signals or {}).items():
            require_choice("signals", name, named)
            if not isinstance(signal, Input):
                raise InputError(f"The signal of {name!r} must be a feature or a table, not {signal!r}.")
        object.__setattr__(self, "rules", named)
        object.__setattr__(self, "shares", _named_shares(shares, list(named)))
        object.__setattr__(self, "signals", dict(signals or {}))

    def start(self, desk: Desk) -> Step:
        parts = []
        for name, rule in self.rules.items():
            weights = desk.size_part(name, rule, self._forecasts(name, desk))
            parts.append((self.shares[name], desk.rows(weights, f"The rule {name!r}")))
            desk.notes.update(weights.notes)
        return lambda decision, held: np.sum([share * row(decision) for share, row in parts], axis=0)

    def _forecasts(self, name: str, desk: Desk) -> Blocks:
        if name not in self.signals:
            return desk.forecasts
        signal = SideInput(self.signals[name], f"The signal of {name!r}", desk.days)

        def block(rows: slice) -> Table:
            table = desk.forecasts(rows)
            if table.ndim != signal.known.ndim:
                return signal.known.iloc[rows].set_axis(table.index)
            return like(table, np.where(np.isnan(matrix(table)), np.nan, read(signal, table, signal.what)))

        return block


def _named_rules(rules: Any) -> dict[str, Sizing]:
    named = dict(enumerate(rules)) if isinstance(rules, list | tuple) else rules
    if not isinstance(named, Mapping) or not named or any(map(callable, named)):
        raise InputError(
            "Combine takes rules by name and then their shares, as Combine({'core': rule, 'trend': other}, "
            "shares=[0.7, 0.3])."
        )
    for name, rule in named.items():
        require_sizing(rule)
        if any(isinstance(inner, Stop) for inner in nested(rule)):
            raise InputError(
                f"{name!r} has a Stop, but the book holds only the net of its rules' positions. Put the stop "
                "around the whole, as Stop(Combine(...), trailing=0.10)."
            )
    return {str(name): bound_inside(rule) for name, rule in named.items()}


def _named_shares(shares: Any, names: list[str]) -> dict[str, float]:
    shares = [1 / len(names)] * len(names) if shares is None else shares
    if not isinstance(shares, Mapping) and np.shape(shares) == (len(names),):
        shares = dict(zip(names, shares, strict=True))
    if not isinstance(shares, Mapping) or set(shares) != set(names):
        raise InputError(
            f"shares= needs one number for each of {', '.join(map(repr, names))}, not {shares!r}."
        )
    for name in names:
        require_number(f"The share of {name!r}", shares[name], -10, 10)
    return {name: float(shares[name]) for name in names}
