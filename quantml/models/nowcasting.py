"""The usual models for series of mixed frequencies that are published at different times."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike, Floats
from quantml.errors import InputError, UnknownNameError, require_choice, require_count, suggest
from quantml.features.feature import Feature
from quantml.features.targets import Target
from quantml.models.vintage import Vintage, VintageModel, frequency

_KINDS = ("change", "mean", "growth")
_PARTS = {"MQ": 3, "MY": 12, "QY": 4}
_TARGET = "(target)"
_PERSISTENT = 0.8  # the AR(1) slope above which a positive series is not taken for a change unasked


@dataclass(frozen=True)
class _PathModel(VintageModel):
    """A model that forecasts the target's series period by period."""

    _: KW_ONLY
    features: Sequence[str] | None = None
    start: DateLike | None = None

    def __post_init__(self) -> None:
        if self.features is not None:
            names = [self.features] if isinstance(self.features, str) else self.features
            object.__setattr__(self, "features", tuple(names))
        if self.start is not None:
            periods.to_day(self.start, "start")

    def forecast(self, fitted: Any, vintage: Vintage) -> float:
        """Return the forecast. Any of the target's periods that is already published counts as it is."""
        path = vintage.target.reindex(vintage.periods).fillna(self.path(fitted, vintage))
        return float(path.sum(skipna=False) / (1 if vintage.how == "sum" else len(path)))

    def path(self, fitted: Any, vintage: Vintage) -> pd.Series:
        """Return the forecast of the target's series by period, up to `vintage.period`."""
        raise NotImplementedError

    def check(self, features: Mapping[str, Feature], target: Target) -> None:
        kind = type(self).__name__
        if target.steps or getattr(target.window, "how", None) == "any":
            raise InputError(f"{kind} forecasts amounts, but {target.text} is a class. Use a classifier.")
        for name in self.features or ():
            if name not in features:
                raise UnknownNameError(
                    f"{kind} names {name!r}, which is no feature.{suggest(name, features)}"
                )

    def _names(self, vintage: Vintage) -> list[str]:
        names = [name for name in vintage.features if self.features is None or name in self.features]
        if not names:
            raise InputError(f"{type(self).__name__} has no feature to work with. Give the study features=.")
        return names

    def _sample(self, table: Any) -> Any:
        """The periods that begin at `start` or later."""
        if self.start is None:
            return table
        start = (
            self.start.start_time if isinstance(self.start, pd.Period) else pd.Period(self.start).start_time
        )
        return table[table.index.start_time >= start.normalize()]


class _Fitted(NamedTuple):
    """Each feature's AR(1) intercept and slope, and what was estimated on the completed features."""

    autoregressions: dict[str, Floats]
    estimates: Any


@dataclass(frozen=True)
class _Aggregating(_PathModel):
    """A model that works at the target's frequency, to which it brings faster features."""

    _: KW_ONLY
    how: str | Mapping[str, str] | None = None

    def check(self, features: Mapping[str, Feature], target: Target) -> None:
        super().check(features, target)
        for name, kind in self.how.items() if isinstance(self.how, Mapping) else [(None, self.how)]:
            require_choice("how", "change" if kind is None else kind, _KINDS)
            if name is not None:
                require_choice("The keys of how", name, features)

    def _kind(self, name: str) -> str | None:
        """What the user said that a feature is. None counts as a change."""
        return self.how.get(name) if isinstance(self.how, Mapping) else self.how

    def _stationary(self, vintage: Vintage, name: str) -> pd.Series:
        series = vintage.features[name]
        if self._kind(name) != "growth":
            return series
        if (series <= 0).any():
            raise InputError(
                f"how='growth' needs positive levels, but {name!r} is not. Give it how='change'."
            )
        return np.log(series).interpolate().diff().iloc[1:]

    def _autoregressions(self, vintage: Vintage) -> dict[str, Floats]:
        found = {}
        for name in self._names(vintage):
            values = self._sample(self._stationary(vintage, name)).to_numpy()
            rows = np.column_stack([np.ones(len(values)), np.append(np.nan, values)[:-1], values])
            found[name] = _least_squares(rows, f"the AR(1) of {name!r}")
            is_level = self._kind(name) is None and np.nanmin(values) > 0 and found[name][1] > _PERSISTENT
            if is_level and _parts(vintage.features[name], name, vintage.period) > 1:
                raise InputError(
                    f"{type(self).__name__} takes features for changes, but {name!r} looks like a level: it "
                    "is always positive and moves slowly. Pass how='growth' for levels such as payrolls, "
                    "'mean' for a survey's index, or 'change' if it is one. A dict sets each by name."
                )
        return found

    def _aggregated(self, vintage: Vintage, name: str, ar: Floats, last: pd.Period) -> pd.Series:
        """A feature at the target's frequency, once its AR(1) has filled it up to the period `last`."""
        series, kind = self._stationary(vintage, name), self._kind(name)
        parts = _parts(series, name, last)
        index = pd.period_range(series.index[0], last.asfreq(series.index.freq, "end"))
        values = series.reindex(index).to_numpy(copy=True)
        for place in np.flatnonzero(np.isnan(values)):
            values[place] = ar[0] + ar[1] * values[place - 1]
        if parts == 1:
            return pd.Series(values, index)
        levels = values if kind == "mean" else values.cumsum()
        filled = pd.Series(np.exp(levels) if kind == "growth" else levels, index)
        means = filled.rolling(parts).mean().groupby(index.asfreq(last.freq)).last()
        return means if kind == "mean" else (np.log(means) if kind == "growth" else means).diff()


@dataclass(frozen=True)
class Bridge(_Aggregating):
    """A bridge equation: complete the period's indicators, then regress the target on them.

    An AR(1) forecasts each feature's unpublished months. The months are then combined into the target's
    periods, on which least squares, with an intercept, gives the forecast.

    Parameters
    ----------
    features : list of str, optional
        The study's features that it uses; by default all.
    how : {"change", "growth", "mean"}, or a dict of them by feature, optional
        What a feature is, which decides its quarterly value. A "change", such as monthly growth, gives the
        change in the quarter's mean level. For "growth" it is a positive level, such as payrolls, and gives
        the growth of the quarter's mean. A stationary level, such as a survey balance, gives its "mean".
        By default a feature is a change, and one that looks like a level is refused.
    start : date-like, optional
        The start of the sample, such as "1985".

    Examples
    --------
    >>> Bridge(start="1985", how={"survey": "mean"})
    Bridge(features=None, start='1985', how={'survey': 'mean'})
    """

    def fit(self, vintage: Vintage) -> _Fitted:
        """Estimate each feature's AR(1) and the equation on `vintage`."""
        autoregressions = self._autoregressions(vintage)
        table = self._sample(self._regressors(autoregressions, vintage).assign(**{_TARGET: vintage.target}))
        return _Fitted(autoregressions, _least_squares(table.to_numpy(), "the bridge equation"))

    def path(self, fitted: _Fitted, vintage: Vintage) -> pd.Series:
        return self._regressors(fitted.autoregressions, vintage) @ fitted.estimates

    def _regressors(self, autoregressions: dict[str, Floats], vintage: Vintage) -> pd.DataFrame:
        columns = {n: self._aggregated(vintage, n, ar, vintage.period) for n, ar in autoregressions.items()}
        return pd.DataFrame(columns).sort_index().assign(**{"(intercept)": 1.0})


@dataclass(frozen=True)
class VAR(_Aggregating):
    """statsmodels' vector autoregression of the target's series and the features, at the target's frequency.

    It is estimated on the longest run of periods that all have. Forecasts are conditional on whatever has
    been published since. A faster feature's latest period is completed as in `Bridge`.

    Parameters
    ----------
    lags : int
        The order.
    features, how, start
        As for `Bridge`. A feature that repeats the target's series is left out.

    Examples
    --------
    >>> VAR(4, features=["jobs"]).lags
    4
    """

    lags: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("lags", self.lags)

    def fit(self, vintage: Vintage) -> _Fitted:
        """Estimate the autoregression on `vintage`."""
        from statsmodels.tsa.vector_ar.var_model import VAR as Estimator

        autoregressions = self._autoregressions(_without_target(vintage))
        table = self._table(autoregressions, vintage)
        run = table.isna().any(axis=1).cumsum()[table.notna().all(axis=1)]
        sample = table.loc[run.index[run == run.mode().max()]]
        if len(sample) <= (self.lags + 1) * (table.shape[1] + 1):
            raise InputError(
                f"A VAR({self.lags}) of {table.shape[1]} series cannot be estimated on the {len(sample)} "
                "periods in a row that they share. Use fewer lags or features, or start the study later."
            )
        var = Estimator(sample.to_numpy()).fit(self.lags)
        root = np.linalg.cholesky(var.sigma_u)[np.tril_indices(var.neqs)]
        return _Fitted(autoregressions, np.concatenate([var.intercept, np.hstack(var.coefs).ravel(), root]))

    def path(self, fitted: _Fitted, vintage: Vintage) -> pd.Series:
        from statsmodels.tsa.statespace.varmax import VARMAX

        table = self._table(fitted.autoregressions, vintage)
        model = VARMAX(table.to_numpy(), order=(self.lags, 0), enforce_stationarity=False)
        return pd.Series(model.smooth(fitted.estimates, return_ssm=True).smoothed_state[0], table.index)

    def _table(self, autoregressions: dict[str, Floats], vintage: Vintage) -> pd.DataFrame:
        columns = {_TARGET: vintage.target}
        for name, ar in autoregressions.items():
            last = vintage.features[name].index[-1].asfreq(vintage.period.freq)
            columns[name] = self._aggregated(vintage, name, ar, last)
        return self._sample(_through(pd.DataFrame(columns), vintage.period))


@dataclass(frozen=True)
class DynamicFactor(_PathModel):
    """statsmodels' `DynamicFactorMQ` of the target's series and the features, monthly and quarterly.

    It is estimated by EM, which takes seconds, so refit it rarely. The Kalman smoother then takes in each
    decision's whole vintage. All series must be stationary, and quarterly ones are taken to be growth rates.

    Parameters
    ----------
    factors, factor_orders, idiosyncratic_ar1
        The number of factors, the order of their autoregression, and whether each series' own error is an
        AR(1), as in statsmodels.
    maxiter, tolerance
        When EM stops.
    features, start
        As for `Bridge`. A feature that repeats the target's series is left out.

    Examples
    --------
    >>> DynamicFactor(factors=2, start="1992-02").factor_orders
    2
    """

    factors: int = 1
    factor_orders: int = 2
    idiosyncratic_ar1: bool = False
    maxiter: int = 100
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("factors", "factor_orders", "maxiter"):
            require_count(name, getattr(self, name))

    def fit(self, vintage: Vintage) -> tuple[list[str], Any]:
        """Estimate the model on `vintage`."""
        from statsmodels.tsa.statespace.dynamic_factor_mq import DynamicFactorMQ

        names = self._names(_without_target(vintage))
        options = {name: getattr(self, name) for name in ("factors", "factor_orders", "idiosyncratic_ar1")}
        model = DynamicFactorMQ(**self._tables(names, vintage), **options)
        return names, model.fit(disp=False, maxiter=self.maxiter, tolerance=self.tolerance)

    def path(self, fitted: tuple[list[str], Any], vintage: Vintage) -> pd.Series:
        names, results = fitted
        months = vintage.periods.asfreq("M", "end")
        tables = self._tables(names, vintage)
        tables["endog"] = _through(tables["endog"], months[-1])
        applied = results.apply(**tables, retain_standardization=True)
        smoothed = applied.predict(months[0], months[-1], information_set="smoothed")[_TARGET]
        return pd.Series(smoothed[months].to_numpy(), vintage.periods)

    def _tables(self, names: list[str], vintage: Vintage) -> dict[str, pd.DataFrame]:
        """The monthly and the quarterly series, under the names that statsmodels gives them."""
        groups: dict[str, dict[str, pd.Series]] = {"M": {}, "Q": {}}
        for name, series in [*((name, vintage.features[name]) for name in names), (_TARGET, vintage.target)]:
            if frequency(series) not in groups or self._sample(series).count() < 3:
                raise InputError(
                    f"DynamicFactor takes monthly and quarterly series with some history, but {name!r} is "
                    f"{periods.freq_name(frequency(series))}, with {self._sample(series).count():,} values "
                    "in the sample. Resample it, as in .resample('M').mean(), or leave it out."
                )
            groups[frequency(series)][name] = series
        if not groups["M"]:
            raise InputError("DynamicFactor needs a monthly series. Add one to the features, or use VAR.")
        tables = {"endog": groups["M"], "endog_quarterly": groups["Q"]}
        return {key: self._sample(_through(pd.DataFrame(own))) for key, own in tables.items() if own}


def _parts(series: pd.Series, name: str, period: pd.Period) -> int:
    """How many periods of a series make one like `period`."""
    parts = 1 if series.index.freq == period.freq else _PARTS.get(frequency(series) + period.freqstr[0])
    if parts is None:
        raise InputError(
            f"{name!r} is {periods.freq_name(frequency(series))}, which does not add up to the target's "
            "periods. Bring faster data to those with .resample(), and leave slower data out of the "
            "model's features=."
        )
    return parts


def _through(table: pd.DataFrame, last: pd.Period | None = None) -> pd.DataFrame:
    """A table on every period from its first to its last, or to `last` if that is later."""
    end = table.index.max()
    return table.reindex(pd.period_range(table.index.min(), end if last is None else max(end, last)))


def _without_target(vintage: Vintage) -> Vintage:
    others = {name: series for name, series in vintage.features.items() if not series.equals(vintage.target)}
    return Vintage(vintage.date, vintage.periods, vintage.how, vintage.target, others)


def _least_squares(rows: Floats, what: str) -> Floats:
    """The coefficients of the last column on the others, over the complete rows."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < rows.shape[1]:
        raise InputError(
            f"Only {len(rows)} periods are complete for {what}, which has {rows.shape[1] - 1} coefficients. "
            "Use fewer features or an earlier start=, or start the study later."
        )
    return np.linalg.lstsq(rows[:, :-1], rows[:, -1], rcond=None)[0].astype(float)
