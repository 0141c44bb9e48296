"""Rules that adjust the weights of another rule."""

from dataclasses import dataclass

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, require_count
from quantml.inputs.labels import entity_positions, require_known
from quantml.inputs.values import Table, require_between, require_number
from quantml.portfolio.covariance import deviations
from quantml.portfolio.desk import periods_a_year
from quantml.portfolio.market_data import MarketData
from quantml.portfolio.rule import (
    Rule,
    Sizing,
    bound_inside,
    like,
    positive,
    read,
    require_on,
    shares,
    size,
    without_dust,
)
from quantml.portfolio.side_inputs import Input, side_input
from quantml.portfolio.tables import closing_days, matrix
from quantml.portfolio.weights import Sized
from quantml.tracebacks import entry_point

_CELLS = 1 << 17  # returns that are read at a time
_RECOUNT = 10  # closes after which the trading days in a year are counted anew
_RISKLESS = 1e-12  # stands for a volatility of zero, so that the leverage limit decides


class _Overlay(Rule):
    """A rule that adjusts the weights of another."""

    rule: Sizing

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule", bound_inside(self.rule))


@entry_point
@dataclass(frozen=True, eq=False)
class ValueWeight(_Overlay):
    """Tilt each side of another rule by market value. An asset with no known cap is left out.

    Parameters
    ----------
    rule : Rule or callable
    cap : Feature, Series or DataFrame
        Market values, as known at each decision.
    """

    rule: Sizing
    cap: Input

    def _size(self, forecasts: Table) -> Sized:
        return _tilted(size(self.rule, forecasts), self.cap, "cap", 1)


@entry_point
@dataclass(frozen=True, eq=False)
class InverseVolatility(_Overlay):
    """Tilt each side of another rule by 1 / volatility. An asset with no known volatility is left out.

    Parameters
    ----------
    rule : Rule or callable
    volatility : Feature, Series or DataFrame
        Volatilities in any one unit, as known at each decision.
    """

    rule: Sizing
    volatility: Input

    def _size(self, forecasts: Table) -> Sized:
        return _tilted(size(self.rule, forecasts), self.volatility, "volatility", -1)


@entry_point
@dataclass(frozen=True, eq=False)
class VolatilityTarget(_Overlay):
    """Scale another rule to a yearly volatility, up to a gross exposure of `leverage`.

    The estimate is the volatility that the new weights would have had over the last `window` returns known
    at the decision, so it allows for correlation. A gap in one asset's returns counts as no move.

    Parameters
    ----------
    rule : Rule or callable
    returns : Feature, Series or DataFrame
        Simple returns of the assets, as decimals.
    volatility : float
        The yearly standard deviation to aim for, as a decimal.
    window : int
        The number of closes to look back, counting those of every market in `returns`.
    leverage : float
        The greatest sum of absolute weights.
    by_asset : bool
        Scale each weight by `volatility` over its own asset's, as trend followers do. An asset with returns
        for less than half the window is left out.
    """

    rule: Sizing
    returns: Input
    volatility: float = 0.10
    window: int = 60
    leverage: float = 2.0
    by_asset: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("volatility", self.volatility, 0, 2)
        require_number("leverage", self.leverage, 0)
        require_count("window", self.window, 2)

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        values, days = matrix(weights), periods.to_days(weights.index)
        risk = np.full(values.shape if self.by_asset else (len(values), 1), np.nan)
        for rows, history in side_input(self.returns, "returns", days).histories(days):
            self._estimate(risk[rows], weights.iloc[rows], history)
        lacking = np.isnan(risk).all(axis=1) & values.any(axis=1)
        require_on(lacking, weights, f"{self.window} recent returns are not known yet")
        scaled = np.nan_to_num(values * self.volatility / np.maximum(risk, _RISKLESS))
        return Sized(like(weights, _within(scaled, self.leverage)), tied)

    def _estimate(self, risk: Floats, weights: Table, history: MarketData) -> None:
        """Fill in the yearly volatility of each row of weights, where enough recent returns are known."""
        known_at, decided_at = closing_days(history.days, history.freq, periods.to_days(weights.index))
        columns: Days = np.zeros(1, np.intp)
        if weights.ndim == 2:
            require_known(weights.columns[weights.any()], history.assets, "weights", "returns")
            columns = entity_positions(history.assets, weights.columns)
        elif len(history.assets) > 1:
            raise InputError("returns has several assets but the weights are one series. Give one series.")
        ends = np.searchsorted(known_at, decided_at, side="right")
        fresh = decided_at - known_at[ends - 1] <= periods.max_age(history.freq)
        targets, step = matrix(weights), max(_CELLS // (self.window * len(columns)), 1)
        known = np.flatnonzero(fresh & (ends >= self.window) & targets.any(axis=1))
        for rows in (known[at : at + step] for at in range(0, len(known), step)):
            held, first = np.flatnonzero(targets[rows].any(axis=0)), ends[rows[0]] - self.window
            span = history.returns[first : ends[rows[-1]], columns[held]]
            recent = span.take(ends[rows] - first + np.arange(-self.window, 0)[:, None], axis=0)
            risk[rows[:, None], held if self.by_asset else 0] = self._spread(recent, targets[rows][:, held])
        counted, which = np.unique(ends[known] - (ends[known] - self.window) % _RECOUNT, return_inverse=True)
        risk[known] *= np.sqrt([periods_a_year(history, self.window, end) for end in counted])[which, None]

    def _spread(self, recent: Floats, targets: Floats) -> Floats:
        """The standard deviations of one period, given returns as period by decision by asset."""
        if self.by_asset:
            moves, is_known = deviations(recent)
            return np.where(is_known & (targets != 0), moves.std(axis=0, ddof=1), np.nan)
        is_missing = np.isnan(recent)
        is_known = (~is_missing.all(axis=0) & (targets != 0)).any(axis=1)
        gains = np.einsum("pda,da->pd", np.where(is_missing, 0, recent), targets)
        return np.where(is_known, gains.std(axis=0, ddof=1), np.nan)[:, None]


@entry_point
@dataclass(frozen=True, eq=False)
class Capped(_Overlay):
    """Cut each of another rule's positions to `position`, then scale gross exposure down to `leverage`.

    What is cut goes to cash.

    Parameters
    ----------
    rule : Rule or callable
    position : float, optional
        The greatest absolute weight of one asset.
    leverage : float, optional
        The greatest sum of absolute weights.
    """

    rule: Sizing
    position: float | None = None
    leverage: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("position", "leverage"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 1e-9)

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        values = matrix(weights)
        if self.position is not None:
            values = np.clip(values, -self.position, self.position)
        if self.leverage is not None:
            values = _within(values, self.leverage)
        return Sized(like(weights, values), tied)


@entry_point
@dataclass(frozen=True, eq=False)
class Overlapping(_Overlay):
    """Hold each of another rule's portfolios for `n` decisions with 1 / n of wealth, starting in cash.

    Parameters
    ----------
    rule : Rule or callable
    n : int
        The number of decisions for which each portfolio is held.
    """

    rule: Sizing
    n: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("n", self.n)

    @property
    def earlier_decisions(self) -> int:
        return self.n - 1

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        mean = matrix(weights.rolling(self.n, min_periods=1).sum()) / self.n
        return Sized(like(weights, without_dust(mean)), tied)


@entry_point
@dataclass(frozen=True, eq=False)
class Stop(_Overlay):
    """Close any of another rule's positions that has lost too much, and stay out until the next decision.

    Every close is checked, and the order is filled at the one after. Each decision starts the count anew.
    A short position loses when its price rises.

    Parameters
    ----------
    rule : Rule or callable
    trailing : float, optional
        The move against the position from its best close since the decision was filled, as a decimal.
    loss : float, optional
        The move against it from the close at which the decision was filled.
    """

    rule: Sizing
    trailing: float | None = None
    loss: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trailing is None and self.loss is None:
            raise InputError("Stop needs a limit. Give trailing= or loss=, such as trailing=0.10 for 10%.")
        for name in ("trailing", "loss"):
            if getattr(self, name) is not None:
                require_between(name, getattr(self, name), 0, 1)

    def _size(self, forecasts: Table) -> Sized:
        return size(self.rule, forecasts)


def _within(weights: Floats, leverage: float) -> Floats:
    """Each row scaled down to a gross exposure of `leverage`."""
    gross = np.abs(weights).sum(axis=1, keepdims=True)
    return weights * np.divide(leverage, gross, np.ones_like(gross), where=gross > leverage)


def _tilted(sized: Sized, source: Input, what: str, power: int) -> Sized:
    """Multiply weights by a power of a side input, keeping the total of the long and of the short side."""
    values, known = matrix(sized.weights), read(source, sized.weights, what)
    tilted = np.zeros_like(values)
    for sign in (1, -1):
        side = np.maximum(sign * values, 0)
        tilt = np.nan_to_num(positive(known, side > 0, sized.weights, what) ** power)
        tilted += sign * shares(side * tilt) * side.sum(axis=1, keepdims=True)
    return Sized(like(sized.weights, tilted), sized.tied)
