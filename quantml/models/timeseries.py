"""ARMA and GARCH forecasts for `feature.pipe`, refitted on each vintage that they are handed."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantml.errors import require_choice, require_count


@dataclass(frozen=True)
class _Forecast:
    p: int = 1
    q: int = 1
    horizon: int = 1
    window: int | None = None
    min_periods: int = 36

    def __post_init__(self) -> None:
        require_count("p", self.p, 0)
        require_count("q", self.q, 0)
        require_count("horizon", self.horizon)
        require_count("min_periods", self.min_periods, self.p + self.q + 3)
        if self.window is not None:
            require_count("window", self.window, self.min_periods)

    @property
    def __name__(self) -> str:
        """What a feature's text, and so a report, calls it."""
        return f"{type(self).__name__}({self.p}, {self.q})"

    def __call__(self, history: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        """The forecast at the last period that has a value, and NaN elsewhere; a frame goes by column."""
        if isinstance(history, pd.DataFrame):
            return history.apply(self)
        if not history.index.is_monotonic_increasing:
            return self(history.sort_index()).reindex(history.index)
        values = history.to_numpy(float)
        seen = np.flatnonzero(np.isfinite(values))
        if self.window and len(seen):
            seen = seen[seen > seen[-1] - self.window]
        forecasts = np.full(len(values), np.nan)
        if len(seen) >= self.min_periods:
            span = np.where(np.isfinite(values), values, np.nan)[seen[0] : seen[-1] + 1]
            forecasts[seen[-1]] = self._forecast(span)
        return pd.Series(forecasts, history.index, name=history.name)

    def _forecast(self, values: np.ndarray) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class ARMA(_Forecast):
    """An ARMA(p, q) forecast, with a mean, of the `horizon` periods after the last published one.

    Called on a history by period, it returns one on the same index whose only value is the forecast, at the
    last period that has data.

    Parameters
    ----------
    p, q : int
        The autoregressive and moving-average orders.
    horizon : int
        The number of periods ahead.
    window : int, optional
        Fit on only this many of the latest periods.
    min_periods : int
        With fewer values than this, the forecast is missing.
    how : {"last", "sum", "mean"}
        What to take of the periods ahead.

    Examples
    --------
    >>> history = pd.Series([1.0, 3.0] * 20, pd.period_range("2020-01", periods=40, freq="M"))
    >>> round(float(ARMA(0, 0)(history).iloc[-1]), 2)
    2.0
    """

    how: str = "last"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("how", self.how, ("last", "sum", "mean"))

    def _forecast(self, values: np.ndarray) -> float:
        from quantml.models.arma import mean_forecast
        from quantml.models.compat import quiet_numpy_deprecations

        centre, scale = np.nanmean(values), np.nanstd(values)
        path = np.full(self.horizon, centre)
        if np.nanmax(values) > np.nanmin(values):
            with quiet_numpy_deprecations():
                # Notes on starting values and flat likelihoods are routine, and would come on every date.
                warnings.filterwarnings("ignore", module="statsmodels|quantml.models.arma")
                path += scale * mean_forecast((values - centre) / scale, self.p, self.q, self.horizon)
        return float({"last": path[-1], "sum": path.sum(), "mean": path.mean()}[self.how])


@dataclass(frozen=True)
class GARCH(_Forecast):
    """A GARCH(p, q) forecast of the standard deviation per period over the next `horizon` periods.

    It is in the units of the returns given, not annualised. Missing values are skipped. If the fit does not
    converge, the forecast is the sample standard deviation.

    Parameters
    ----------
    p, q : int
        The lags of squared returns, from 1, and of the variance.
    horizon, window, min_periods
        As for `ARMA`.

    Examples
    --------
    >>> returns = pd.Series(np.random.default_rng(0).normal(0, 0.01, 200))
    >>> round(float(GARCH()(returns).iloc[-1]), 2)
    0.01
    """

    min_periods: int = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("p", self.p)

    def _forecast(self, values: np.ndarray) -> float:
        from quantml.models.garch import variance_forecast

        values = values[~np.isnan(values)]
        if not np.ptp(values):
            return 0.0
        scale = values.std()
        variances = variance_forecast(values / scale, self.p, self.q, self.horizon)
        if variances is None:
            return float(scale)  # Parameters from a failed search can be wild; the sample deviation is not.
        return float(scale * np.sqrt(variances.mean()))
