"""`Portfolio`: a sizing rule, returns and costs, waiting for forecasts."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import resolve_fill
from quantml.clock.periods import Days
from quantml.features.feature import Feature
from quantml.features.traded import Traded, returns_node
from quantml.portfolio import align
from quantml.portfolio.align import Table
from quantml.portfolio.backtest import backtest, check_missing, exit_closes
from quantml.portfolio.calendar import Calendar, cash_returns
from quantml.portfolio.cash import Cash
from quantml.portfolio.result import Backtest
from quantml.portfolio.rule import Input, Sized, Sizing, is_users_code, nested, require_sizing, size, tidy
from quantml.portfolio.sizing import EqualWeight

_UNCHECKED = (
    "Your own sizing code can read any data, so these returns are unchecked for look-ahead until the study "
    "is audited with qm.audit."
)


@dataclass(frozen=True, eq=False)
class Portfolio:
    """How forecasts are traded.

    `sizing` is a rule from `qm.sizing`, or a function from forecasts to weights. The other settings are those
    of `qm.backtest`, and each table among them may be a feature. A returns feature brings its own delistings.

    >>> from quantml import sizing
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> portfolio = Portfolio(pd.Series([0.01, 0.02, -0.05], months), sizing.Switch(0.5, above=0, below=1))
    >>> recession = pd.Series([0.1, 0.9], months[:2])
    >>> portfolio.run(recession, fill="same_close").returns.tolist()
    [0.02, 0.0]
    """

    returns: Input
    sizing: Sizing
    cost_bps: float | Input = 0
    cash: Feature | pd.Series | Cash | None = None
    missing: str | float = "raise"
    _: KW_ONLY
    exits: pd.Series | dict[Any, Any] | None = None
    borrow_bps: float | Input | None = None
    financing_bps: float | Feature | pd.Series | None = None
    capital: float | None = None
    volume: float | Input | None = None
    impact_bps: float | Input | None = None
    max_participation: float | None = None
    halted: Input | None = None
    buffer: float = 0

    def __post_init__(self) -> None:
        require_sizing(self.sizing)
        check_missing(self.missing)

    def weights(self, forecasts: Table) -> Table:
        """Target weights by decision date.

        `forecasts` is a Series by decision date, or a frame of decision date by asset with NaN outside the
        universe. An asset that has delisted by the decision is outside it too.
        """
        return self._size(self.sizing, forecasts).weights

    def run(self, forecasts: Table, fill: str | None = None) -> Backtest:
        """Backtest the forecasts, until the decision after the last would be filled or the data ends."""
        result = self._trade(self._size(self.sizing, forecasts), forecasts.index, fill)
        if any(map(is_users_code, nested(self.sizing))):
            return replace(result, _caveats=(_UNCHECKED, *result._caveats))
        return result

    def benchmark(self, forecasts: Table | pd.Index, fill: str | None = None) -> Backtest:
        """Buy and hold the one asset, or hold the universe in equal parts, over the same dates and costs.

        The universe is where a frame of forecasts has values, or where a boolean frame is true. Given only
        dates or one series, it is every asset that has a return at the decision's latest close.
        """
        dates = forecasts if isinstance(forecasts, pd.Index) else forecasts.index
        if self._market[0].ndim == 1:
            universe = pd.Series(1.0, dates)
        elif forecasts.ndim == 2:
            universe = forecasts.where(forecasts) if (forecasts.dtypes == "bool").all() else forecasts
        else:
            calendar = self._calendar(dates)
            rows = np.maximum(_latest_closes(calendar, dates) - 1, 0)
            universe = calendar.returns.frame.iloc[rows].set_axis(dates)
        return self._trade(self._size(EqualWeight(), universe), dates, fill)

    def fill_days(self, days: Days, fill: str | None) -> Days:
        """Return the day of the close at which each decision fills; NEVER past the data."""
        calendar = self._calendar(periods.to_dates(days))
        fills = calendar.fills(days, resolve_fill(fill, calendar.freq))
        return np.append(calendar.closes, [periods.NEVER])[np.minimum(fills, len(calendar.closes))]

    @cached_property
    def _market(self) -> tuple[Table, Any]:
        """The returns and their delistings."""
        if not isinstance(self.returns, Feature):
            return tidy(self.returns, "returns"), self.exits
        returns, exits = _from_feature(self.returns)
        return returns, exits if self.exits is None else self.exits

    def _calendar(self, decisions: pd.Index) -> Calendar:
        return Calendar.of(self._market[0], "returns", periods.to_days(decisions))

    def _size(self, sizing: Sizing, forecasts: Table) -> Sized:
        forecasts, exits = tidy(forecasts, "forecasts"), self._market[1]
        if forecasts.ndim == 2 and exits is not None:
            calendar = self._calendar(forecasts.index)
            ends = exit_closes(exits, calendar, forecasts.columns)
            forecasts = forecasts.mask(ends <= _latest_closes(calendar, forecasts.index)[:, None])
        return size(sizing, forecasts)

    def _trade(self, sized: Sized, decisions: pd.Index, fill: str | None) -> Backtest:
        calendar = self._calendar(decisions)
        cash, (returns, exits) = _as_series(self.cash), self._market
        end, caveats = _end(calendar, np.sort(periods.to_days(decisions)), cash, fill)
        frame = calendar.returns.frame.iloc[:end]
        closes = periods.to_dates(calendar.closes[: end + 1])
        settings = {
            name: value.at(closes) if isinstance(value := getattr(self, name), Feature) else value
            for name in ("cost_bps", "borrow_bps", "financing_bps", "volume", "impact_bps", "halted")
        }
        result = backtest(
            _from_first_decision(sized.weights, decisions),
            frame.iloc[:, 0] if returns.ndim == 1 else frame,
            fill=fill,
            cash=cash,
            missing=self.missing,
            exits=exits,
            capital=self.capital,
            max_participation=self.max_participation,
            buffer=self.buffer,
            **settings,
        )
        return replace(result, tied=sized.tied, targets=sized.weights, _caveats=caveats)


def _from_feature(feature: Feature) -> tuple[Table, pd.Series | None]:
    """The latest vintage of returns dated at their closes, and the date of each asset's delisting return."""
    traded, returns = Traded(returns_node(feature, "A portfolio")), feature.as_of()
    position = np.searchsorted(traded.ends, periods.to_days(returns.index))
    returns.index = periods.to_dates(traded.close_days()[position], "date")
    asset, period, _ = traded.exits
    if not len(asset):
        return returns, None
    exits = pd.Series(periods.to_dates(period), traded.node.entities[asset])  # type: ignore[index]
    return returns, exits[exits.index.isin(returns.columns) & ~exits.index.duplicated(keep="last")]


def _as_series(cash: Any) -> Any:
    """Cash, with a feature replaced by its returns."""
    if isinstance(cash, Cash):
        return replace(cash, returns=_as_series(cash.returns))
    return _from_feature(cash)[0] if isinstance(cash, Feature) else cash


def _latest_closes(calendar: Calendar, decisions: pd.Index) -> Days:
    """The last close that each decision has seen."""
    return np.maximum(calendar.fills(periods.to_days(decisions), "next_close") - 1, 0)


def _end(calendar: Calendar, decided_at: Days, cash: Any, fill: str | None) -> tuple[int, tuple[str, ...]]:
    """The close to stop at, and a note if cash or returns run out before the forecasts do."""
    closes, end = calendar.closes, _last_close(calendar, decided_at, fill)
    covered = np.flatnonzero(~np.isnan(cash_returns(cash, calendar)))
    if len(covered) and covered[-1] + 1 < end:
        cause, wanted, end = "cash returns", closes[end], covered[-1] + 1
    elif decided_at[-1] - closes[-1] > periods.max_age(calendar.freq):
        cause, wanted = "portfolio's returns", decided_at[-1]
    else:
        return end, ()
    last, due = periods.day_text(closes[end]), periods.day_text(wanted)
    return end, (f"The backtest stops on {last}, not {due}, because the {cause} end there.",)


def _last_close(calendar: Calendar, decided_at: Days, fill: str | None) -> int:
    """The close at which the last decision is due for replacement, or the returns run out."""
    end = len(calendar.returns.days)
    if len(decided_at) < 2:
        return end
    convention, freq = resolve_fill(fill, calendar.freq), periods.infer_freq(decided_at)
    last, before = periods.period_number(decided_at[[-1, -2]], freq)
    if freq == "D":
        following = decided_at[-1]
    elif align.at_period_starts(decided_at, freq):
        following = periods.period_end(2 * last - before - 1, freq) + 1
    else:
        following = periods.period_end(2 * last - before, freq)
    filled, replaced = calendar.fills(np.append(decided_at, following), convention)[-2:]
    return min(end, max(replaced, filled + 1))


def _from_first_decision(weights: Table, decisions: pd.Index) -> Table:
    """Start at the first decision, as the benchmark does: in cash, if a function gave no weights yet."""
    first, days = periods.to_days(decisions).min(), periods.to_days(weights.index)
    if days[0] == first:
        return weights
    weights = weights.set_axis(days)
    kept = weights.reindex(np.union1d(first, days[days > first]), method="ffill")
    return kept.set_axis(periods.to_dates(kept.index))
