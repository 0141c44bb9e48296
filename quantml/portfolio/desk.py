"""What a rule that takes one decision at a time may read, each as it was known at that decision."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, TradingCalendar, trading_days_a_year
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.inputs.labels import entity_positions, require_known
from quantml.inputs.values import Table
from quantml.portfolio.market_data import MarketData
from quantml.portfolio.side_inputs import SideInput
from quantml.portfolio.tables import closing_days, matrix
from quantml.portfolio.weights import Weights

Step: TypeAlias = Callable[[int, Floats], Floats]  # from a decision's number and the holdings, to weights
Blocks: TypeAlias = Callable[[slice], Table]  # the forecasts of a run of decisions
_CELLS = 1 << 17  # of forecasts that are read at a time
_COUNTED = 750  # the closes from which the trading days in a year are counted


class Recent(NamedTuple):
    """The last returns that a decision saw: those of `history` from row `start` up to `end`."""

    history: MarketData
    start: int
    end: int

    @property
    def values(self) -> Floats:
        return self.history.returns[self.start : self.end]

    @property
    def per_year(self) -> float:
        return periods_a_year(self.history, self.end - self.start, self.end)


@dataclass(frozen=True, eq=False)
class Desk:
    """One rule's view of a run. Arrays by asset follow the order of the portfolio's returns.

    `seen` is the last close that each decision has seen. `size_part` sizes a named part of the rule as a
    portfolio of its own. `is_rescaled` says that an outer rule changes the size of the positions. Each note
    is counted by the decisions that it applies to.
    """

    days: Days
    seen: Days
    data: MarketData
    returns: SideInput
    forecasts: Blocks
    benchmark: Callable[[], Weights]
    size_part: Callable[[str, Any, Blocks], Weights]
    is_rescaled: bool = False
    notes: Counter[str] = field(default_factory=Counter)

    @property
    def assets(self) -> pd.Index:
        return self.data.assets

    @property
    def is_lone(self) -> bool:
        """Whether the portfolio trades a single series."""
        return self.data.market.assets is None

    def forecast(self, decision: int) -> pd.Series | float:
        """Return a decision's forecasts by asset, without the missing ones; or its one forecast."""
        values = self._row(decision)
        if self._sample.ndim == 1:
            return float(values[0])
        known = ~np.isnan(values)
        return pd.Series(values[known], self._sample.columns[known], name=self.dates[decision])

    def scores(self, decision: int) -> Floats:
        """Return each asset's forecast, or NaN. A single series stands for every asset that is trading."""
        values = self._row(decision)
        if self._sample.ndim == 1:
            return values if self.is_lone else np.where(self.is_trading(decision), values[0], np.nan)
        return self._placed(values, self._sample.columns, self._columns, np.nan, "forecasts")

    def is_trading(self, decision: int) -> Mask:
        """Mark the assets that had a return at the latest close, or are merely shut, and are not delisted."""
        close, data = self.seen[decision], self.data
        patience = LONGEST_CLOSURE if data.freq == "D" and not data.is_bare else 0
        first = max(np.searchsorted(data.closes, data.closes[close] - patience) - 1, 0)
        is_quoted = ~np.isnan(data.returns[first:close]).all(axis=0)
        return is_quoted & ~data.delistings.mask(self.seen[[decision]], len(self.assets))[0]

    def recent(self, decision: int, count: int) -> Recent:
        """Return the last `count` periods of returns, or as many as are known."""
        history = self.returns.history_on(int(self.days[decision]))
        if history is None:
            return Recent(self.data, 0, 0)
        known_at, decided_at = closing_days(history.days, history.freq, self.days)
        closed = history.closes.searchsorted(self.data.closes[self.seen[decision]], "right") - 1
        end = max(min(int(known_at.searchsorted(decided_at[decision], "right")), int(closed)), 0)
        return Recent(history, max(end - count, 0), end)

    def window(self, decision: int, count: int) -> Recent:
        """Return exactly `count` periods of returns, or refuse."""
        recent = self.recent(decision, count)
        if recent.end < count:
            raise self.refusal(
                decision,
                f"window={count}, but only {recent.end} returns are known by then. Start the decisions "
                "later, or shorten the window.",
            )
        return recent

    def refusal(self, decision: int, reason: str) -> InputError:
        return InputError(
            f"The decision on {periods.day_text(self.days[decision])} cannot be sized: {reason}"
        )

    def rows(self, weights: Weights, what: str) -> Callable[[int], Floats]:
        """Return a reader of the weights that stand at each decision."""
        columns = self.positions(weights.assets)
        latest = weights.days.searchsorted(self.days, "right") - 1

        def row(decision: int) -> Floats:
            if (at := latest[decision]) < 0:
                return np.zeros(len(self.assets))
            return self._placed(weights[at : at + 1][0], weights.assets, columns, 0, what)

        return row

    def positions(self, labels: pd.Index) -> Days:
        """Return where these assets stand among the portfolio's, or -1. A lone asset goes by any name."""
        if self.is_lone and len(labels) == 1:
            return np.zeros(1, np.intp)
        return entity_positions(self.assets, labels)

    def book(self, held: pd.Series) -> Floats:
        """Return holdings as an array. Any that the portfolio does not trade count as sold."""
        if self.is_lone and self.assets[0] == 0:  # a series with no name
            held = held.rename({"asset": 0})
        return self.placed(held[entity_positions(self.assets, held.index) >= 0], "holdings")

    def placed(self, weights: pd.Series, what: str) -> Floats:
        """Return weights by label as an array, and refuse any in an asset that has no returns."""
        return self._placed(weights.to_numpy(), weights.index, self.positions(weights.index), 0, what)

    @cached_property
    def dates(self) -> pd.DatetimeIndex:
        return periods.to_dates(self.days, "decided_at")

    def _placed(self, values: Floats, labels: pd.Index, columns: Days, blank: float, what: str) -> Floats:
        is_given = ~np.isnan(values) & (values != blank)
        if (columns[is_given] < 0).any():
            require_known(labels[is_given], self.assets, what, "returns")
        placed = np.full(len(self.assets), float(blank))
        placed[columns[is_given]] = values[is_given]
        return placed

    def _row(self, decision: int) -> Floats:
        block, row = divmod(decision, self._step)
        return self._block(block)[row]

    @cached_property
    def _sample(self) -> Table:
        return self.forecasts(slice(0, 1))

    @cached_property
    def _columns(self) -> Days:
        return self.positions(self._sample.columns)

    @cached_property
    def _step(self) -> int:
        return max(_CELLS // self._sample.size, 1)

    @cached_property
    def _block(self) -> Callable[[int], Floats]:
        read, step, count = self.forecasts, self._step, len(self.days)
        return lru_cache(1)(lambda block: matrix(read(slice(block * step, min((block + 1) * step, count)))))


def periods_a_year(history: MarketData, window: int, end: int) -> float:
    """Going only by the closes before `end`, and only by the window's if the trading week has changed."""
    if history.freq != "D":
        return periods.PER_YEAR[history.freq[0]]
    recent, longer = (history.days[max(end - count, 0) : end] for count in (max(window, 28), _COUNTED))
    is_same_week = TradingCalendar.from_days(recent) == TradingCalendar.from_days(longer)
    return trading_days_a_year(longer if is_same_week else recent)
