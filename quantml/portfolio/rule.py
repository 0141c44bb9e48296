"""What all sizing rules share: their base class, their side inputs, and the guard on users' functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.errors import InputError, LookAheadError
from quantml.features.feature import Feature
from quantml.features.nodes import sources
from quantml.features.traded import Traded, returns_node
from quantml.features.vintages import epochs
from quantml.portfolio import align
from quantml.portfolio.align import Table

Sizing = Callable[[Any], Table]
Input: TypeAlias = Feature | Table


class Sized(NamedTuple):
    """Weights by decision, and the decisions at which tied scores straddled a cut-off."""

    weights: Table
    tied: pd.Index


class Rule(ABC):
    """Turns forecasts (a Series by decision, or a frame of decision by asset) into target weights."""

    def __call__(self, forecasts: Table) -> Table:
        """The target weights. A missing forecast gets no position."""
        return size(self, forecasts).weights

    @abstractmethod
    def _size(self, forecasts: Table) -> Sized:
        """Size forecasts that are sorted floats."""


def size(sizing: Sizing, forecasts: Table) -> Sized:
    """Apply a built-in rule or a user's function."""
    require_sizing(sizing)
    return (sizing if isinstance(sizing, Rule) else Custom(sizing))._size(tidy(forecasts, "forecasts"))


def require_sizing(sizing: Any) -> None:
    """Refuse what cannot turn forecasts into weights."""
    if isinstance(sizing, type) or not callable(sizing):
        raise InputError(
            f"The sizing rule is {sizing!r}. Give a rule with its settings, such as qm.sizing.TopN(10), or a "
            "function from forecasts to weights."
        )


def nested(sizing: Sizing) -> Iterator[Sizing]:
    """A rule and those that it adjusts, outermost first. The user's own code is not looked into."""
    yield sizing
    if not is_users_code(sizing) and hasattr(sizing, "rule"):
        yield from nested(sizing.rule)


def is_users_code(sizing: Sizing) -> bool:
    """Whether this is a function, a `Custom` or the user's own subclass, any of which may read anything."""
    return isinstance(sizing, Custom) or not type(sizing).__module__.startswith(f"{__package__}.")


def tidy(table: Table, what: str) -> Table:
    """The same Series or frame, checked and in date order."""
    checked = align.dated(table, what)
    align.require_finite(checked, what)
    return checked.frame.iloc[:, 0].rename(table.name) if table.ndim == 1 else checked.frame


def matrix(table: Table) -> Floats:
    """Values as decisions by asset, also for a Series."""
    return table.to_numpy().reshape(len(table), -1)


def like(table: Table, values: Floats) -> Table:
    """Values with the labels of `table`."""
    if table.ndim == 1:
        return pd.Series(values[:, 0], table.index, name=table.name)
    return pd.DataFrame(values, table.index, table.columns, copy=False)


def read(source: Input, table: Table, what: str) -> Floats:
    """A side input as it was known at each of the table's decisions, for each of its assets."""
    days = periods.to_days(table.index)
    if isinstance(source, Feature):
        known = source.at(periods.to_dates(days)).astype(float)
    elif isinstance(source, pd.Series) and table.ndim == 2 and not align.is_by_date(source):
        known = pd.DataFrame(align.by_asset(source, table.columns, what)[None], columns=table.columns)
    else:
        known = align.latest(align.dated(source, what), days)
        known = known.iloc[:, 0] if source.ndim == 1 else known
    if known.ndim == 2 and table.ndim == 2:
        known = known.reindex(columns=table.columns)
    elif known.ndim == 2 and known.shape[1] > 1:
        raise InputError(f"{what} has several assets but the forecasts are one series. Give one series.")
    return np.broadcast_to(matrix(known), matrix(table).shape)


def return_histories(returns: Input, decisions: pd.Index) -> Iterator[tuple[slice, Table]]:
    """Runs of decisions, each with one history of returns that its decisions saw up to their own dates."""
    days = periods.to_days(decisions)
    if not isinstance(returns, Feature):
        yield slice(None), returns
        return
    node = returns_node(returns, "VolatilityTarget")
    traded = Traded(node)
    late = [one.facts.known_at[one.facts.known_at > one.facts.period] for one in sources(node)]
    starts = [run.start for run in epochs([node], days)]
    for first, last in pairwise(np.union1d([*starts, len(days)], days.searchsorted(np.concatenate(late)))):
        history = returns.as_of(periods.day_text(days[last - 1]))
        if len(history) > 1:
            history = history if history.ndim == 1 else history.reindex(columns=node.entities)
            closes = traded.close_days()[np.searchsorted(traded.ends, periods.to_days(history.index))]
            yield slice(first, last), history.set_axis(periods.to_dates(closes))


def require_on(lacking: Any, table: Table, what: str) -> None:
    """Refuse to go on if a side input is lacking at any of these decisions."""
    if lacking.any():
        day = periods.day_text(periods.to_days(table.index)[lacking.argmax()])
        raise InputError(
            f"The decision on {day} cannot be sized: {what}. Start the decisions later, or give data that "
            "covers that date under the same asset labels."
        )


@dataclass(frozen=True, eq=False)
class Custom(Rule):
    """Your own function from all the forecasts to all the weights. A bare function is wrapped in this.

    The function is run again on a few truncated histories, and if an earlier weight changes it has read
    later forecasts: a LookAheadError. `check=False` saves those runs. Other data that it reads is not cut
    here, so the backtest notes that it is unchecked until `qm.audit` has been run.
    """

    function: Sizing
    check: bool = True

    def _size(self, forecasts: Table) -> Sized:
        weights = self._run(forecasts)
        if self.check:
            self._refuse_look_ahead(forecasts, weights)
        return Sized(weights, forecasts.index[:0])

    def _run(self, forecasts: Table) -> Table:
        return tidy(self.function(forecasts.copy()), "The result of the sizing function").fillna(0)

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
                raise LookAheadError(
                    f"The sizing function looks ahead: its weights for "
                    f"{periods.day_text(earlier.index[changed][0])} change when the forecasts after "
                    f"{periods.day_text(cut)} are removed. Use only each row and those before it (expanding "
                    "or rolling statistics, not those of the whole sample), and seed anything random."
                )


def _by_day(weights: Table) -> pd.DataFrame:
    return pd.DataFrame(weights).set_axis(periods.to_days(weights.index))


def _cuts(decided_at: Any, weights: pd.DataFrame) -> list[int]:
    """A few days to cut at: spread over the sample, and on both sides of changes in the weights."""
    moves = np.flatnonzero(np.diff(weights.to_numpy(), axis=0).any(axis=1))
    spread = decided_at[np.linspace(0, max(len(decided_at) - 2, 0), 4).astype(int)]
    pair = moves[len(moves) // 4 :][:2]
    cuts = np.union1d(spread, weights.index[np.append(pair, pair[:1] + 1)])
    return cuts[(cuts >= decided_at[0]) & (cuts < decided_at[-1])].tolist()
