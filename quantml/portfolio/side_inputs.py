"""Features and tables that a portfolio reads, each as it was known at the time."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.facts.table import Facts
from quantml.features import expressions
from quantml.features.expressions import Source, require_vintage, sources
from quantml.features.feature import Feature
from quantml.features.funding import is_excess
from quantml.features.grid import Grid
from quantml.features.market import Market
from quantml.features.traded import Markets, Traded, returns_node
from quantml.inputs.tables import Dated, dated
from quantml.inputs.values import Table
from quantml.portfolio.market_data import MarketData
from quantml.portfolio.tables import closing_days, require_returns, table_freq

Input: TypeAlias = Feature | Table


def market_data(returns: Input, what: str, nearby: Days, markets: Markets) -> MarketData:
    """Return a table of returns, or the latest vintage of a feature, as a market with labels."""
    if not isinstance(returns, Feature):
        return MarketData.from_table(returns, what, nearby)
    traded = markets.of(returns_node(returns, "A portfolio"))
    data = _labelled(traded, traded.market, what, nearby)
    if data is None:
        raise InputError(f"{traded.node.text} has no returns. Check the data, or any as_of date.")
    return data


def _labelled(traded: Traded, market: Market, what: str, nearby: Days) -> MarketData | None:
    """The periods from the first return to the last, dated at their closes; None without any."""
    market, node = market.trimmed(), traded.node
    if not len(market.ends):
        return None
    days = traded.close_days()[np.searchsorted(traded.ends, market.ends)]
    index = periods.to_dates(days, "date")
    assets = pd.Index([node.text]) if node.entities is None else node.entities
    if not (isinstance(node, Source) and node.stored.info.kind == "returns"):  # checked when stored
        require_returns(Dated(pd.DataFrame(market.returns.T, index, assets, copy=False), days), what)
    excess = is_excess(node)
    return MarketData(market, index, assets, False, nearby, excess=excess if excess.any() else None)


@dataclass(eq=False)
class SideInput:
    """An input of a sizing rule. It is read once for all the decision `days`, and handed out by block."""

    source: Input
    what: str
    days: Days
    markets: Markets = field(default_factory=Markets)
    _history: tuple[int, MarketData | None] | None = None  # the last one used, and its day

    @cached_property
    def known(self) -> Table:
        """The latest value on each of the days: a Series, or a frame of day by asset."""
        if isinstance(self.source, Feature):
            return self.source.at(periods.to_dates(self.days)).astype(float)
        known = _latest(dated(self.source, self.what), self.days)
        return known.iloc[:, 0] if self.source.ndim == 1 else known

    def histories(self, days: Days) -> Iterator[tuple[slice, MarketData]]:
        """Yield runs of these decisions, each with returns that its decisions saw up to their own dates."""
        for first, last in self._runs:
            rows = slice(days.searchsorted(first), days.searchsorted(last, side="right"))
            if rows.start < rows.stop and (history := self.history_on(last)) is not None:
                yield rows, history

    def history_on(self, day: int) -> MarketData | None:
        """Return returns that one of the decisions saw up to its own date; None if it saw none."""
        last = self._runs[bisect_left(self._runs, day, key=itemgetter(1))][1]
        if self._history is None or self._history[0] != last:
            self._history = last, self._returns_on(last)
        return self._history[1]

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """The first and last day of each run of decisions that one vintage serves."""
        starts = [0]
        if isinstance(self.source, Feature):
            starts = [run.start for run in expressions.epochs([self._traded.node], self.days)]
            starts += self.days.searchsorted(self._late_days).tolist()
        edges = np.union1d(starts, len(self.days))
        return [(int(self.days[first]), int(self.days[last - 1])) for first, last in pairwise(edges)]

    @cached_property
    def _traded(self) -> Traded:
        return self.markets.of(returns_node(self.source, "A sizing rule"))

    @cached_property
    def _late_days(self) -> Days:
        """The days on which a return was published after its period."""
        tables = [source.facts for source in sources(self._traded.node)]
        return np.unique(np.concatenate([facts.known_at[facts.known_at > facts.period] for facts in tables]))

    def _returns_on(self, day: int) -> MarketData | None:
        if not isinstance(self.source, Feature):
            return MarketData.from_table(self.source, self.what, self.days)
        traded = self._traded
        require_vintage(day, traded.node)
        market = traded.vintage(day) if len(self._late_days) else traded.market_on(day)
        return _labelled(traded, market, self.what, self.days)


def side_input(source: Input | SideInput, what: str, days: Days) -> SideInput:
    """Return a rule's field as a `SideInput`, which it already is while the rule sizes blocks."""
    return source if isinstance(source, SideInput) else SideInput(source, what, days)


def _latest(table: Dated, days: Days) -> pd.DataFrame:
    """Each column's latest value on each day, by the rule for features: never a later or a stale one."""
    frame = table.frame
    freq = table_freq(frame.index) if len(frame) > 1 else None
    known_at, days = closing_days(table.days, freq or "D", days)
    values, columns = frame.to_numpy().T, pd.RangeIndex(frame.shape[1])
    column, row = np.nonzero(~np.isnan(values))
    facts = Facts("D", columns, column.astype(np.int32), known_at[row], known_at[row], values[column, row])
    distinct, order = np.unique(days, return_inverse=True)
    max_age = periods.NEVER if freq is None else periods.max_age(freq)
    found, _ = expressions.latest(Source((), "table", facts), Grid.full(distinct, columns), max_age)
    return pd.DataFrame(found.reshape(len(distinct), -1)[order], columns=frame.columns, copy=False)
