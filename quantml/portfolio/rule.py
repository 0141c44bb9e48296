"""What all sizing rules share: their base class, sizing in blocks, and the guard on users' functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, SizingLookAheadError
from quantml.execution.binding import bound
from quantml.execution.shared import KeepsBound, is_bound, running
from quantml.features.feature import Feature
from quantml.features.traded import Markets
from quantml.inputs.labels import is_dated
from quantml.inputs.tables import by_entity
from quantml.inputs.values import Table, require_finite
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.side_inputs import Input, SideInput, side_input
from quantml.portfolio.tables import by_columns, matrix, tidy
from quantml.portfolio.weights import Sized, Weights
from quantml.tracebacks import entry_point

Sizing = Callable[[Any], Table]
_BLOCK = 1 << 19  # cells of forecasts that are sized at a time


class Reads(IntEnum):
    """The most that a rule needs to know. Each includes those before it."""

    FORECASTS = 0
    MARKET = 1  # the portfolio's returns or benchmark
    HOLDINGS = 2


class Rule(KeepsBound, ABC):
    """The base class of sizing rules. A subclass implements `_size`."""

    def __call__(self, forecasts: Table) -> Table:
        """Turn forecasts into target weights.

        Parameters
        ----------
        forecasts : Series or DataFrame
            By decision date, with a column for each asset. A missing forecast gets no position.

        Returns
        -------
        Series or DataFrame
            Shares of wealth, with the labels of `forecasts`.
        """
        return self.sized(forecasts).weights

    def sized(self, forecasts: Table) -> Sized:
        """Return the weights, and the decisions at which tied scores straddled a cut-off."""
        if self.reads > Reads.FORECASTS:
            raise _needs_portfolio(self)
        return self._size(tidy(forecasts, "forecasts"))

    @property
    def reads(self) -> Reads:
        """What this rule needs, besides what a rule inside it needs."""
        return Reads.FORECASTS

    def start(self, desk: Desk) -> Step:
        """Return the function that takes each decision of a run, for a rule that reads beyond forecasts."""
        raise NotImplementedError

    @property
    def earlier_decisions(self) -> int:
        """How many earlier decisions this rule reads, besides those that a rule inside it reads."""
        return 0

    @abstractmethod
    def _size(self, forecasts: Table) -> Sized:
        """Size forecasts that are sorted floats."""


class StepRule(Rule):
    """A rule that takes one decision at a time, inside a portfolio. A subclass implements `start`."""

    @property
    def reads(self) -> Reads:
        return Reads.MARKET

    def _size(self, forecasts: Table) -> Sized:
        raise _needs_portfolio(self)


def _needs_portfolio(rule: Rule) -> InputError:
    return InputError(
        f"This {type(rule).__name__} reads a portfolio's returns or holdings, so forecasts alone give no "
        "weights. Use qm.Portfolio(returns, rule).weights(forecasts), or .run(forecasts)."
    )


def size(sizing: Sizing, forecasts: Table) -> Sized:
    """Apply a built-in rule or a user's function."""
    require_sizing(sizing)
    return (sizing if isinstance(sizing, Rule) else Custom(sizing)).sized(forecasts)


def size_in_blocks(
    sizing: Sizing, forecasts: Callable[[slice], Table], days: Days, width: int, markets: Markets
) -> Weights:
    """Size the decisions on `days` a block at a time. `forecasts` gives the dense table of a slice of them.

    The user's own code gets all the decisions at once, since it may read any earlier one.
    """
    overlap = lookback(sizing)
    if overlap is None:
        weights, tied = size(sizing, forecasts(slice(0, len(days))))
        return Weights.from_blocks([Sized(tidy(weights, "weights"), tied)])
    rule, step = with_side_inputs(sizing, days, markets), max(_BLOCK // width, overlap, 1)

    def block(first: int) -> Sized:
        start = max(first - overlap, 0)
        require_finite(table := forecasts(slice(start, min(first + step, len(days)))), "forecasts")
        weights, tied = rule._size(table)  # noqa: SLF001  # the blocks are in date order already
        if start == first:
            return Sized(weights, tied)
        weights = weights.iloc[first - start :]
        return Sized(weights, tied[tied.isin(weights.index)])

    return Weights.from_blocks(map(block, range(0, len(days), step)), days)


def lookback(sizing: Sizing) -> int | None:
    """Return how many earlier decisions bear on a decision's weights; None if any may."""
    rules = list(nested(sizing))
    if any(map(is_users_code, rules)) or reads(sizing) is Reads.HOLDINGS:
        return None
    return sum(rule.earlier_decisions for rule in rules if isinstance(rule, Rule))


def reads(sizing: Sizing) -> Reads:
    """Return the most that a rule, or any inside it, needs to know."""
    return max((rule.reads for rule in nested(sizing) if isinstance(rule, Rule)), default=Reads.FORECASTS)


def with_side_inputs(rule: Any, days: Days, markets: Markets) -> Rule:
    """A built-in rule whose side inputs are each read once, not once a block."""
    changes: dict[str, object] = {
        name: SideInput(value, name, days, markets)
        for name, value in vars(rule).items()
        if isinstance(value, Feature | Table)
    }
    if hasattr(rule, "rule"):
        changes["rule"] = with_side_inputs(rule.rule, days, markets)
    return replace(rule, **changes) if changes else rule


def require_sizing(sizing: object) -> None:
    """Refuse what cannot turn forecasts into weights."""
    if isinstance(sizing, type) or not callable(sizing):
        raise InputError(
            f"The sizing rule is {sizing!r}. Give a rule with its settings, such as qm.sizing.TopN(10), or a "
            "function from forecasts to weights."
        )
    if not isinstance(sizing, Rule) and not takes(sizing, 1) and takes(sizing, 2):
        raise InputError("The sizing function takes a book as well. Give it as qm.sizing.Policy(function).")


def takes(function: Callable[..., object], count: int) -> bool:
    """Whether a function can be called with this many arguments."""
    try:
        signature(function).bind(*range(count))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # a compiled function may not say
    return True


def nested(sizing: Sizing) -> Iterator[Sizing]:
    """A rule and all those inside it, outermost first. The user's own code is not looked into."""
    yield sizing
    for inner in inside(sizing):
        yield from nested(inner)


def inside(sizing: Any) -> list[Sizing]:
    """The rule that a built-in rule adjusts, or those that it combines."""
    if is_users_code(sizing):
        return []
    return [sizing.rule] if hasattr(sizing, "rule") else list(getattr(sizing, "rules", {}).values())


def bound_inside(sizing: Any) -> Sizing:
    """What a rule is given, bound now so that functions made in a loop stay apart.

    One that names a helper which is defined further down waits for the portfolio.
    """
    return sizing if isinstance(sizing, Rule) or is_bound(sizing) else bound(sizing, if_defined=True)


def bound_sizing(sizing: Any) -> Sizing:
    """The rule with every function of the user's bound."""
    if not isinstance(sizing, Rule):
        return sizing if is_bound(sizing) else bound(sizing)
    rule: Any = sizing
    if isinstance(rule, Custom) or (_is_built_in(rule) and hasattr(rule, "function")):
        return replace(rule, function=bound_sizing(rule.function))
    if not inside(rule):
        return rule
    if hasattr(rule, "rule"):
        return replace(rule, rule=bound_sizing(rule.rule))
    return replace(rule, rules={name: bound_sizing(one) for name, one in rule.rules.items()})


def is_users_code(sizing: Sizing) -> bool:
    """Whether this is, or holds, the user's own function or subclass, which may read anything."""
    return not _is_built_in(sizing) or hasattr(sizing, "function")


def _is_built_in(sizing: Sizing) -> bool:
    return type(sizing).__module__.startswith(f"{__package__}.")


def like(table: Table, values: Floats) -> Table:
    """Values with the labels of `table`."""
    if table.ndim == 1:
        return pd.Series(values[:, 0], table.index, name=table.name, copy=False)
    return pd.DataFrame(values, table.index, table.columns, copy=False)


def read(source: Input | SideInput, table: Table, what: str) -> Floats:
    """Return a side input as it was known at each of the table's decisions, for each of its assets."""
    days, shape = periods.to_days(table.index), matrix(table).shape
    side = side_input(source, what, days)
    if isinstance(side.source, pd.Series) and table.ndim == 2 and not is_dated(side.source.index):
        return np.broadcast_to(by_entity(side.source, table.columns, what), shape)
    first = int(side.days.searchsorted(days[0]))
    known = side.known.iloc[first : first + len(days)]
    if known.ndim == 2 and table.ndim == 2:
        return by_columns(known, table.columns)
    if known.ndim == 2 and known.shape[1] > 1:
        raise InputError(f"{what} has several assets but the forecasts are one series. Give one series.")
    return np.broadcast_to(matrix(known), shape)


def require_on(lacking: Mask | np.bool_, table: Table, what: str) -> None:
    """Refuse to go on if a side input is lacking at any of these decisions."""
    if lacking.any():
        day = periods.day_text(periods.to_days(table.index)[lacking.argmax()])
        raise InputError(
            f"The decision on {day} cannot be sized: {what}. Start the decisions later, or give data that "
            "covers that date under the same asset labels."
        )


def shares(amounts: Floats | Mask) -> Floats:
    """Each row over its sum; an empty row stays empty."""
    totals = amounts.sum(axis=1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def without_dust(weights: Floats) -> Floats:
    """Where weights cancel, rounding error would otherwise count as a position."""
    return np.where(np.abs(weights) > 1e-12, weights, 0)


def positive(values: Floats, needed: Mask, table: Table, what: str = "variance") -> Floats:
    """A side input with NaN for whatever is not a positive number. A decision needs at least one."""
    usable = np.isfinite(values) & (values > 0)
    require_on(needed.any(axis=1) & ~(needed & usable).any(axis=1), table, f"no positive {what} is known")
    return np.where(usable, values, np.nan)


@entry_point
@dataclass(frozen=True, eq=False)
class Custom(Rule):
    """Your own function from all the forecasts to all the weights. A bare function is wrapped in this.

    The function is run again on a few truncated histories, and if an earlier weight changes it has read
    later forecasts: a LookAheadError. `check=False` saves those runs. Other data that it reads is not cut
    here, so the backtest notes that it is unchecked until `qm.audit` has been run.

    Parameters
    ----------
    function : callable
        Takes a Series or frame of forecasts by decision date, and returns weights by date.
    check : bool
        Whether to run it again on truncated histories.
    """

    function: Sizing
    check: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "function", bound_inside(self.function))

    def _size(self, forecasts: Table) -> Sized:
        weights = self._run(forecasts)
        if self.check:
            self._refuse_look_ahead(forecasts, weights)
        return Sized(weights, forecasts.index[:0])

    def _run(self, forecasts: Table) -> Table:
        with running(self.function):
            weights = self.function(forecasts.copy())
        return tidy(weights, "The result of the sizing function").fillna(0)

    def _refuse_look_ahead(self, forecasts: Table, weights: Table) -> None:
        decided_at, full = periods.to_days(forecasts.index), _by_day(weights)
        for cut in _cuts(decided_at, full):
            seen = forecasts[decided_at <= cut]
            try:
                part = _by_day(self._run(seen))
            except Exception:
                if full.loc[:cut].any(axis=None) and len(seen) > len(forecasts) / 2:
                    raise
                continue  # An optimiser may well refuse a very short history.
            earlier, again = full.loc[:cut].align(part.reindex(full.loc[:cut].index), axis=1)
            changed = ~np.isclose(earlier.fillna(0), again.fillna(0), rtol=1e-6, atol=1e-8).all(axis=1)
            if changed.any():
                raise SizingLookAheadError(
                    f"The sizing function looks ahead: its weights for "
                    f"{periods.day_text(earlier.index[changed][0])} change when the forecasts after "
                    f"{periods.day_text(cut)} are removed. Use only each row and those before it (expanding "
                    "or rolling statistics, not those of the whole sample), and seed anything random."
                )


def _by_day(weights: Table) -> pd.DataFrame:
    return pd.DataFrame(weights).set_axis(periods.to_days(weights.index))


def _cuts(decided_at: Days, weights: pd.DataFrame) -> list[int]:
    """A few days to cut at: spread over the sample, and on both sides of changes in the weights."""
    moves = np.flatnonzero(np.diff(weights.to_numpy(), axis=0).any(axis=1))
    spread = decided_at[np.linspace(0, max(len(decided_at) - 2, 0), 4).astype(int)]
    pair = moves[len(moves) // 4 :][:2]
    cuts = np.union1d(spread, weights.index[np.append(pair, pair[:1] + 1)])
    return cuts[(cuts >= decided_at[0]) & (cuts < decided_at[-1])].tolist()
