"""Rules that time one asset, or hold a mix of assets."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.inputs.values import Table, require_number
from quantml.portfolio.rule import Rule, like, positive, read, shares
from quantml.portfolio.side_inputs import Input
from quantml.portfolio.tables import matrix
from quantml.portfolio.weights import Sized
from quantml.tracebacks import entry_point

Mix: TypeAlias = Mapping[Any, float]
_MOST = 10  # times wealth in one asset, beyond which a mix is in percent


@entry_point
@dataclass(frozen=True, eq=False)
class Fixed(Rule):
    """Restore the same weights at each decision, whatever the forecasts.

    Parameters
    ----------
    weights : dict or Series
        Shares of wealth by asset, such as `{"SPY": 0.6, "IEF": 0.4}`. The rest is in bills.
    """

    weights: Mix

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", _mix(self.weights, "weights"))
        if not self.weights:
            raise InputError("Fixed holds nothing. Give shares of wealth, as {'SPY': 0.6, 'IEF': 0.4}.")

    def _size(self, forecasts: Table) -> Sized:
        return Sized(pd.DataFrame(self.weights, forecasts.index, dtype=float), forecasts.index[:0])


@entry_point
@dataclass(frozen=True, eq=False)
class Switch(Rule):
    """Hold `above` when the forecast exceeds the threshold, else `below`; the rest is in bills.

    `Switch()` suits a return forecast, and `Switch(0.5, above=0, below=1)` a probability of recession.

    Parameters
    ----------
    threshold : float
        The level of the forecast that divides the two positions.
    above, below : float or dict
        Shares of wealth in the one asset, or mixes such as `{"SPY": 0.6, "IEF": 0.4}`. Beside a mix, 0
        stands for bills.
    """

    threshold: float = 0.0
    above: float | Mix = 1.0
    below: float | Mix = 0.0

    def __post_init__(self) -> None:
        require_number("threshold", self.threshold)
        for name in ("above", "below"):
            value = getattr(self, name)
            if not self.has_mixes:
                require_number(name, value)
            else:
                object.__setattr__(self, name, {} if np.isscalar(value) and not value else _mix(value, name))

    @property
    def has_mixes(self) -> bool:
        """Whether it switches between mixes of assets."""
        return any(isinstance(side, Mapping | pd.Series | Fixed) for side in (self.above, self.below))

    def _size(self, forecasts: Table) -> Sized:
        values = _one_series(forecasts, self)
        if not self.has_mixes:
            return self.by_asset(forecasts)
        mixes = pd.DataFrame([self.above, self.below, {}], dtype=float).fillna(0)
        choice = np.select([values > self.threshold, values <= self.threshold], [0, 1], 2)
        return Sized(mixes.iloc[choice].set_axis(forecasts.index), forecasts.index[:0])

    def by_asset(self, forecasts: Table) -> Sized:
        """Size each asset as if it were the only one."""
        above, below = cast(tuple[float, float], (self.above, self.below))
        return _timed(forecasts, np.where(matrix(forecasts) > self.threshold, above, below))


@entry_point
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
        _one_series(forecasts, self)
        return self.by_asset(forecasts)

    def by_asset(self, forecasts: Table) -> Sized:
        """Size each asset as if it were the only one."""
        return _timed(forecasts, np.clip((matrix(forecasts) - self.zero) / (self.full - self.zero), 0, 1))


@entry_point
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
        The least and the greatest weight.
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
        _one_series(forecasts, self)
        return self.by_asset(forecasts)

    def by_asset(self, forecasts: Table) -> Sized:
        """Size each asset as if it were the only one."""
        variance = positive(
            read(self.variance, forecasts, "variance"), ~np.isnan(matrix(forecasts)), forecasts
        )
        return _timed(forecasts, np.clip(matrix(forecasts) / (self.risk_aversion * variance), *self.bounds))


Timing: TypeAlias = Switch | Scale | MeanVariance


@entry_point
@dataclass(frozen=True, eq=False)
class PerAsset(Rule):
    """Give each asset of a panel its own share of wealth, and time it with a rule for one asset.

    `PerAsset(Switch(below=-1))` is long the assets with a positive forecast and short the rest.

    Parameters
    ----------
    rule : Switch, Scale or MeanVariance
    share : float, optional
        Each asset's share of wealth. By default, those that have a forecast get equal parts.
    """

    rule: Timing
    share: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Timing) or getattr(self.rule, "has_mixes", False):
            raise InputError(
                f"PerAsset takes a rule for one asset, not {self.rule!r}. Give Switch with two numbers, "
                "Scale or MeanVariance."
            )
        if self.share is not None:
            require_number("share", self.share, 0)

    def _size(self, forecasts: Table) -> Sized:
        weights, tied = self.rule.by_asset(forecasts)
        share = shares(~np.isnan(matrix(forecasts))) if self.share is None else self.share
        return Sized(like(weights, matrix(weights) * share), tied)


def require_one_asset(rule: Rule, width: int) -> None:
    """Refuse a panel, each of whose assets would get the whole of wealth."""
    name = type(rule).__name__
    if width > 1 and getattr(rule, "has_mixes", False):
        raise InputError(
            f"Switch chooses between its mixes by one forecast, but the forecasts are of {width:,} assets. "
            "Forecast a single series."
        )
    if width > 1:
        raise InputError(
            f"{name} sizes one asset, but the forecasts are of {width:,}, so it could hold {width:,} times "
            f"your wealth. Use qm.sizing.PerAsset({name}(...)) to give each an equal part, or a rule that "
            "ranks, such as TopN."
        )


def _one_series(forecasts: Table, rule: Rule) -> Floats:
    values = matrix(forecasts)
    if values.shape[1] == 1:
        return values[:, 0]
    require_one_asset(rule, np.isfinite(values).sum(axis=1).max())
    return np.fmax.reduce(values, axis=1)


def _mix(mix: object, what: str) -> dict[Hashable, float]:
    mix = mix.weights if isinstance(mix, Fixed) else mix
    if not isinstance(mix, Mapping | pd.Series):
        raise InputError(
            f"{what} is {mix!r}, which names no asset. Give shares of wealth by asset, as "
            "{'SPY': 0.6, 'IEF': 0.4}."
        )
    for asset, weight in mix.items():
        require_number(f"The share of wealth in {asset!r}", weight, -_MOST, _MOST)
    return {asset: float(weight) for asset, weight in mix.items()}


def _timed(forecasts: Table, weights: Floats) -> Sized:
    """Weights set asset by asset, with no position where the forecast or the weight is missing."""
    weights = np.where(np.isnan(matrix(forecasts) + weights), 0.0, weights)
    return Sized(like(forecasts, weights), forecasts.index[:0])
