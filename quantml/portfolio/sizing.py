"""Sizing rules, which turn forecasts into target weights.

Forecasts are a Series by decision date, or a frame of decision date by asset in which NaN means outside the
universe. A rule is called on them and gives weights of the same shape. Rules that adjust another rule take
it first, and it may be your own function:

>>> import pandas as pd
>>> scores = pd.DataFrame({"A": [3.0], "B": [2.0], "C": [1.0]}, pd.to_datetime(["2024-01-31"]))
>>> Capped(TopN(2), position=0.4)(scores).iloc[0].tolist()
[0.4, 0.4, 0.0]

A side input (cap, volatility, variance, breakpoints) is a feature, or a Series or frame by date, and is read
as it stood on each decision date.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import TradingCalendar, periods_per_year
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.labels import entity_positions, require_known
from quantml.inputs.values import Table, require_number
from quantml.portfolio.market_data import MarketData
from quantml.portfolio.rule import Custom, Rule, Sizing, like, read, require_on, size
from quantml.portfolio.side_inputs import Input, side_input
from quantml.portfolio.tables import closing_days, matrix
from quantml.portfolio.weights import Sized

__all__ = [
    "Capped",
    "Custom",
    "EqualWeight",
    "InverseVolatility",
    "LongOnly",
    "LongShort",
    "MeanVariance",
    "Overlapping",
    "RankWeight",
    "Scale",
    "Switch",
    "TopN",
    "ValueWeight",
    "VolatilityTarget",
]

_RECOUNT = 10  # closes after which the trading days in a year are counted anew
_COUNTED = 750  # the closes that they are counted from


@dataclass(frozen=True, eq=False)
class Switch(Rule):
    """Hold `above` when the forecast exceeds the threshold, else `below`; the rest is in bills.

    `Switch()` suits a return forecast, and `Switch(0.5, above=0, below=1)` a probability of recession.

    Parameters
    ----------
    threshold : float
        The level of the forecast that divides the two positions.
    above, below : float
        Shares of wealth in the asset.
    """

    threshold: float = 0.0
    above: float = 1.0
    below: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(name, value)

    def _size(self, forecasts: Table) -> Sized:
        return _timed(forecasts, np.where(matrix(forecasts) > self.threshold, self.above, self.below))


@dataclass(frozen=True, eq=False)
class Scale(Rule):
    """Move in a straight line from bills at the forecast `zero` to fully invested at `full`, and no further.

    `Scale(zero=1, full=0)` holds one less the probability of recession.

    Parameters
    ----------
    zero, full : float
        The forecasts at which the weight is 0 and 1.
    """

    zero: float
    full: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_number(name, value)
        if self.zero == self.full:
            raise InputError("Scale needs zero and full to differ. For a step, use Switch.")

    def _size(self, forecasts: Table) -> Sized:
        return _timed(forecasts, np.clip((matrix(forecasts) - self.zero) / (self.full - self.zero), 0, 1))


@dataclass(frozen=True, eq=False)
class MeanVariance(Rule):
    """Hold forecast / (risk_aversion × variance), within bounds.

    The forecast is of the excess return, and `variance` is over the same horizon.

    Parameters
    ----------
    variance : Feature, Series or DataFrame
        The variance of the return, as known at each decision.
    risk_aversion : float
    bounds : (float, float)
        The least and the greatest weight of an asset.
    """

    variance: Input
    risk_aversion: float = 3.0
    bounds: tuple[float, float] = (0.0, 1.5)

    def __post_init__(self) -> None:
        require_number("risk_aversion", self.risk_aversion, 1e-6)
        if np.shape(self.bounds) != (2,):
            raise InputError(f"bounds must be a pair such as (0, 1.5), not {self.bounds!r}.")
        if self.bounds[0] != -np.inf:
            require_number("The lower bound", self.bounds[0])
        require_number("The upper bound", self.bounds[1], self.bounds[0])

    def _size(self, forecasts: Table) -> Sized:
        variance = _positive(
            read(self.variance, forecasts, "variance"), ~np.isnan(matrix(forecasts)), forecasts
        )
        return _timed(forecasts, np.clip(matrix(forecasts) / (self.risk_aversion * variance), *self.bounds))


@dataclass(frozen=True, eq=False)
class EqualWeight(Rule):
    """Hold every asset that has a forecast, in equal parts."""

    def _size(self, forecasts: Table) -> Sized:
        return Sized(like(forecasts, _shares(~np.isnan(matrix(forecasts)))), forecasts.index[:0])


@dataclass(frozen=True, eq=False)
class TopN(Rule):
    """Hold the `n` highest forecasts in equal parts. Assets tied at the cut-off share the places left.

    Parameters
    ----------
    n : int
        The number of assets to hold.
    """

    n: int

    def __post_init__(self) -> None:
        require_count("n", self.n)

    def _size(self, forecasts: Table) -> Sized:
        scores = _cross_section(forecasts, self)
        weights, tied = _top(scores, scores, np.full((len(scores), 1), self.n))
        return Sized(like(forecasts, weights), forecasts.index[tied])


@dataclass(frozen=True, eq=False)
class LongOnly(Rule):
    """Hold the top quantile in equal parts.

    Parameters
    ----------
    quantiles : int
        The number of groups; 10 gives deciles.
    breakpoints : Feature or DataFrame, optional
        True for the assets that set the cut-off, such as those listed on the NYSE. By default all do.
    """

    quantiles: int = 10
    breakpoints: Input | None = None

    def __post_init__(self) -> None:
        require_count("quantiles", self.quantiles, 2)

    def _size(self, forecasts: Table) -> Sized:
        scores = reference = _cross_section(forecasts, self)
        if self.breakpoints is not None:
            reference = np.where(read(self.breakpoints, forecasts, "breakpoints") > 0, scores, np.nan)
            lacking = np.isnan(reference).all(axis=1) & ~np.isnan(scores).all(axis=1)
            require_on(lacking, forecasts, "breakpoints marks no asset that has a forecast")
        places = (np.isfinite(reference).sum(axis=1, keepdims=True) - 1) / self.quantiles
        weights, tied = self._legs(scores, reference, places)
        return Sized(like(forecasts, weights), forecasts.index[tied])

    def _legs(self, scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
        return _top(scores, reference, places)


@dataclass(frozen=True, eq=False)
class LongShort(LongOnly):
    """Hold 100% in the top quantile and -100% in the bottom one, each in equal parts.

    Parameters
    ----------
    quantiles, breakpoints
        As for `LongOnly`.
    """

    def _legs(self, scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
        long, tied_top = _top(scores, reference, places)
        short, tied_bottom = _top(-scores, -reference, places)
        return _without_dust(long - short), tied_top | tied_bottom


@dataclass(frozen=True, eq=False)
class RankWeight(Rule):
    """Weights in proportion to rank less the mean rank, 100% long and 100% short. Ties share their rank."""

    def _size(self, forecasts: Table) -> Sized:
        _cross_section(forecasts, self)
        ranks = forecasts.rank(axis=1)
        centred = np.nan_to_num(matrix(ranks.sub(ranks.mean(axis=1), axis=0)))
        tied = ~centred.any(axis=1) & (ranks.count(axis=1).to_numpy() > 1)
        return Sized(like(forecasts, 2 * _shares(np.abs(centred)) * np.sign(centred)), forecasts.index[tied])


@dataclass(frozen=True, eq=False)
class ValueWeight(Rule):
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


@dataclass(frozen=True, eq=False)
class InverseVolatility(Rule):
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


@dataclass(frozen=True, eq=False)
class VolatilityTarget(Rule):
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
    """

    rule: Sizing
    returns: Input
    volatility: float = 0.10
    window: int = 60
    leverage: float = 2.0

    def __post_init__(self) -> None:
        require_number("volatility", self.volatility, 0, 2)
        require_number("leverage", self.leverage, 0)
        require_count("window", self.window, 2)

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        values = matrix(weights)
        risk, gross = np.full(len(values), np.nan), np.abs(values).sum(axis=1)
        days = periods.to_days(weights.index)
        for rows, history in side_input(self.returns, "returns", days).histories(days):
            risk[rows] = self._risk(weights.iloc[rows], history)
        require_on(np.isnan(risk) & (gross > 0), weights, f"{self.window} recent returns are not known yet")
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.where(gross > 0, np.fmin(self.volatility / risk, self.leverage / gross), 0)
        return Sized(like(weights, values * scale[:, None]), tied)

    def _risk(self, weights: Table, history: MarketData) -> Floats:
        """The yearly volatility of each row of weights; NaN where too few recent returns are known."""
        known_at, decided_at = closing_days(history.days, history.freq, periods.to_days(weights.index))
        columns: Days = np.zeros(1, np.intp)
        if weights.ndim == 2:
            require_known(weights.columns[weights.any()], history.assets, "weights", "returns")
            columns = entity_positions(history.assets, weights.columns)
        elif len(history.assets) > 1:
            raise InputError("returns has several assets but the weights are one series. Give one series.")
        ends, risk = np.searchsorted(known_at, decided_at, side="right"), np.full(len(weights), np.nan)
        fresh = decided_at - known_at[ends - 1] <= periods.max_age(history.freq)
        per_year = cache(partial(_periods_a_year, history, self.window))
        for row, (end, target) in enumerate(zip(ends, matrix(weights), strict=True)):
            recent = history.returns[max(end - self.window, 0) : end, columns[target != 0]]
            if fresh[row] and end >= self.window and not np.isnan(recent).all():
                deviation = (np.nan_to_num(recent) @ target[target != 0]).std(ddof=1)
                risk[row] = deviation * np.sqrt(per_year(end - (end - self.window) % _RECOUNT))
        return risk


@dataclass(frozen=True, eq=False)
class Capped(Rule):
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
        for name in ("position", "leverage"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 1e-9)

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        values = matrix(weights)
        if self.position is not None:
            values = np.clip(values, -self.position, self.position)
        if self.leverage is not None:
            values = values / np.maximum(np.abs(values).sum(axis=1, keepdims=True) / self.leverage, 1)
        return Sized(like(weights, values), tied)


@dataclass(frozen=True, eq=False)
class Overlapping(Rule):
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
        require_count("n", self.n)

    @property
    def earlier_decisions(self) -> int:
        return self.n - 1

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = size(self.rule, forecasts)
        mean = matrix(weights.rolling(self.n, min_periods=1).sum()) / self.n
        return Sized(like(weights, _without_dust(mean)), tied)


def _periods_a_year(history: MarketData, window: int, end: int) -> float:
    """Going only by the closes before `end`, and only by the window's if the trading week has changed."""
    if history.freq != "D":
        return periods.PER_YEAR[history.freq[0]]
    recent, longer = (history.days[max(end - count, 0) : end] for count in (max(window, 28), _COUNTED))
    is_same_week = TradingCalendar.from_days(recent) == TradingCalendar.from_days(longer)
    return periods_per_year(periods.to_periods(longer if is_same_week else recent, "D"))


def _without_dust(weights: Floats) -> Floats:
    """Where weights cancel, rounding error would otherwise count as a position."""
    return np.where(np.abs(weights) > 1e-12, weights, 0)


def _timed(forecasts: Table, weights: Floats) -> Sized:
    """Weights set asset by asset, with no position where the forecast or the weight is missing."""
    weights = np.where(np.isnan(matrix(forecasts) + weights), 0.0, weights)
    return Sized(like(forecasts, weights), forecasts.index[:0])


def _cross_section(forecasts: Table, rule: Rule) -> Floats:
    if forecasts.ndim == 1:
        raise InputError(
            f"{type(rule).__name__} compares assets, but the forecasts are one series. Give a frame of "
            "dates by asset, or time one asset with Switch, Scale or MeanVariance."
        )
    return matrix(forecasts)


def _shares(amounts: Floats | Mask) -> Floats:
    """Each row over its sum; an empty row stays empty."""
    totals = amounts.sum(axis=1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def _top(scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
    """Equal weights above the cut-off that leaves `places` of the reference above it, and where ties split.

    A fraction of a place interpolates the cut-off, as a quantile does. If all scores are equal they say
    nothing, and nothing is held.
    """
    ranked = -np.sort(-reference, axis=1)
    count = np.isfinite(reference).sum(axis=1, keepdims=True)
    whole = np.clip(np.ceil(places), 1, np.maximum(count, 1)).astype(int)
    last_in = np.take_along_axis(ranked, whole - 1, axis=1)
    first_out = np.take_along_axis(ranked, np.minimum(whole, ranked.shape[1] - 1), axis=1)
    cut = np.fmin(first_out + np.clip(whole - places, 0, 1) * (last_in - first_out), last_in)
    above, level = (test.sum(axis=1, keepdims=True) for test in (reference > last_in, reference == last_in))
    share = (whole - above) / np.maximum(level, 1)
    tied = (share < 1) & (count > 0)
    members = np.where(scores == last_in, share, scores > cut)
    uninformative = tied & ((scores == last_in) | np.isnan(scores)).all(axis=1, keepdims=True)
    return _shares(np.where(uninformative, 0, members)), tied[:, 0]


def _positive(values: Floats, needed: Mask, table: Table, what: str = "variance") -> Floats:
    """A side input with NaN for whatever is not a positive number. A decision needs at least one."""
    usable = np.isfinite(values) & (values > 0)
    require_on(needed.any(axis=1) & ~(needed & usable).any(axis=1), table, f"no positive {what} is known")
    return np.where(usable, values, np.nan)


def _tilted(sized: Sized, source: Input, what: str, power: int) -> Sized:
    """Multiply weights by a power of a side input, keeping the total of the long and of the short side."""
    values, known = matrix(sized.weights), read(source, sized.weights, what)
    tilted = np.zeros_like(values)
    for sign in (1, -1):
        side = np.maximum(sign * values, 0)
        tilt = np.nan_to_num(_positive(known, side > 0, sized.weights, what) ** power)
        tilted += sign * _shares(side * tilt) * side.sum(axis=1, keepdims=True)
    return Sized(like(sized.weights, tilted), sized.tied)
