"""Whether a forecast is unbiased and efficient, and whether its edge over a rival holds through time."""

from functools import lru_cache

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError, require_count
from quantml.inputs.values import Values, require_between
from quantml.metrics import overlap
from quantml.metrics.comparison import date_losses
from quantml.metrics.rows import SharedRows
from quantml.tracebacks import entry_point

_MINCER_ZARNOWITZ = ["intercept", "slope", "statistic", "p_value", "lags", "n", "df"]
_FLUCTUATION = ["statistic", "p_value", "critical_value", "window", "lags", "n"]
_DRAWS, _STEPS = 10_000, 400  # of the Brownian motion behind the fluctuation test


@entry_point
def mincer_zarnowitz(
    outcome: Values, forecast: Values, *, horizon: int = 1, lags: int | None = None
) -> pd.Series:
    """Regress the outcome on the forecast, and test that the intercept is 0 and the slope 1.

    A small p-value says that the forecast could be improved by shifting or scaling it.

    Parameters
    ----------
    outcome, forecast : Series or array
        By date, or by (date, entity). Only the rows that both hold are used, and dates count equally.
    horizon : int, default 1
        How many dates one outcome spans.
    lags : int, optional
        Run the textbook Wald test: a Newey-West variance with this many lags, and a chi-squared p-value.
        It rejects too often in short samples, so the default is an F test on the equal-weighted cosine
        variance of the forecast's own errors.

    Returns
    -------
    Series
        The `intercept` and `slope`, the Wald `statistic` and its `p_value`, the `lags` of serial correlation
        allowed for, the number of dates `n` and the F test's second degrees of freedom `df`. The statistic is
        NaN if the forecast is constant or exact, or the sample is too short.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> signal = rng.normal(size=400)
    >>> test = mincer_zarnowitz(signal + rng.normal(size=400), 2 * signal)
    >>> float(test["slope"].round(1)), bool(test["p_value"] < 0.01)
    (0.5, True)
    """
    require_count("horizon", horizon)
    require_count("lags", lags or 0, least=0)
    rows = SharedRows({"outcome": outcome, "forecast": forecast})
    found = dict.fromkeys(_MINCER_ZARNOWITZ, np.nan) | {"n": np.count_nonzero(rows.date_sizes[~rows.is_thin])}
    if not overlap.is_flat(span := rows.span(1)):
        centre = span.mean()  # so that large levels lose no digits
        f, ff, e, fe = rows.date_means(
            lambda y, f: [f - centre, (f - centre) ** 2, y - f, (f - centre) * (y - f)]
        )
        design, moments = np.array([[np.ones_like(f), f], [f, ff]]), np.array([e, fe])
        bias, tilt = np.linalg.solve(design.mean(axis=2), moments.mean(axis=1))
        found |= {"intercept": bias - tilt * centre, "slope": 1 + tilt}
        scores = moments - bias * design[0] - tilt * design[1]
        if overlap.is_testable(e, horizon) and overlap.difference(moments[0], moments[0] - scores[0]).any():
            found |= _wald(moments, scores, horizon, lags)
    return rows.noted(pd.Series(found, dtype=float))


def _wald(moments: Floats, scores: Floats, horizon: int, lags: int | None) -> dict[str, float]:
    """Test that two moments by date have means of zero. `scores` are what the regression leaves of them."""
    from scipy.special import chdtrc, fdtrc

    n, means = scores.shape[1], moments.mean(axis=1)
    if lags is not None:
        own = [overlap.newey_west_variance(row, min(lags, n - 1)) for row in (*scores, scores.sum(axis=0))]
        shared = (own[2] - own[0] - own[1]) / 2
        wald = n * means @ np.linalg.solve([[own[0], shared], [shared, own[1]]], means)
        return {"statistic": wald, "p_value": chdtrc(2, wald), "lags": lags, "df": np.inf}
    memory = max(overlap.autocorrelation_time(row, horizon) for row in scores)
    terms = overlap.cosine_terms(moments, memory)[:, 1:]
    count = terms.shape[1]
    if count < 2:
        return {}
    wald = means @ np.linalg.solve(terms @ terms.T / count, means)
    p_value = fdtrc(2, count - 1, wald * (count - 1) / (2 * count))  # Hotelling's T squared
    return {"statistic": wald, "p_value": p_value, "lags": round(memory) - 1, "df": count - 1}


@entry_point
def fluctuation_path(
    outcome: Values,
    forecast: Values,
    benchmark: Values,
    *,
    window: float = 0.3,
    horizon: int = 1,
    loss: str = "squared",
    lags: int | None = None,
) -> pd.Series:
    """Return the Diebold-Mariano statistic of each rolling window, to show when a forecast won or lost.

    Parameters
    ----------
    outcome, forecast, benchmark, window, horizon, loss, lags
        As in `fluctuation_test`.

    Returns
    -------
    Series
        By each window's last date. Positive where the forecast beat the benchmark. Compare it with the
        test's `critical_value`. ``attrs`` holds the test's `window`, `lags` and `n`.
    """
    rows = SharedRows({"outcome": outcome, "forecast": forecast, "benchmark": benchmark})
    own, rival = date_losses(rows, ["forecast", "benchmark"], loss)
    gain, dates = overlap.difference(rival, own), rows.dates[(rows.date_sizes > 0) & ~rows.is_thin]
    size = _window_size(window, len(gain))
    require_count("horizon", horizon)
    if lags is None:  # not from the series' own memory, as which the very swings that are sought would count
        lags = min(max(int(4 * (len(gain) / 100) ** (2 / 9)), 3 * (horizon - 1)), len(gain) // 3)
    require_count("lags", lags, least=0)
    is_testable = overlap.is_testable(gain, horizon) and lags < len(gain)
    variance = overlap.newey_west_variance(gain, lags) if is_testable else np.nan
    path = (pd.Series(gain, dates, name="statistic").rolling(size).sum() / np.sqrt(size * variance)).iloc[
        size - 1 :
    ]
    path.attrs = {"window": size, "lags": lags, "n": len(gain)}
    return rows.noted(path)


def _window_size(window: float, n: int) -> int:
    is_share = isinstance(window, float) and 0 < window < 1
    if not is_share:
        require_count("window", window, least=2)
    size = round(window * n) if is_share else int(window)
    if not 2 <= size < n:
        raise InputError(
            f"window={window!r} is {size:,} of the {n:,} dates that have an outcome and both forecasts. Give "
            "at least 2 and fewer than all, or a share such as 0.3."
        )
    return size


@entry_point
def fluctuation_test(
    outcome: Values,
    forecast: Values,
    benchmark: Values,
    *,
    window: float = 0.3,
    horizon: int = 1,
    loss: str = "squared",
    lags: int | None = None,
    level: float = 0.95,
) -> pd.Series:
    """Test whether two forecasts were equally good at all times (Giacomini and Rossi, 2010; two-sided).

    It finds an edge that came and went, which `diebold_mariano` averages away.

    Parameters
    ----------
    outcome, forecast, benchmark : Series, array or number
        By date, or by (date, entity). Only the rows that all three hold are used.
    window : int or float, default 0.3
        The rolling window: a number of dates, or a share of them.
    horizon, loss
        As in `diebold_mariano`.
    lags : int, optional
        Of the Newey-West variance, which is taken over the whole sample. By default they follow the horizon.
    level : float, default 0.95
        The confidence level of the critical value.

    Returns
    -------
    Series
        The `statistic`, which is the largest absolute value of `fluctuation_path`; its `p_value` and
        `critical_value`, from a seeded simulation of its limit; the `window` in dates, the `lags` and the
        number of dates `n`. The statistic is NaN if the difference in loss is constant.

    Examples
    --------
    >>> y = np.random.default_rng(0).normal(size=200)
    >>> fades = np.where(np.arange(200) < 100, y, -0.4 * y)
    >>> bool(fluctuation_test(y, fades, benchmark=0)["p_value"] < 0.05)
    True
    """
    require_between("level", level, 0, 1)
    path = fluctuation_path(
        outcome, forecast, benchmark, window=window, horizon=horizon, loss=loss, lags=lags
    )
    size, n, statistic = path.attrs["window"], path.attrs["n"], path.abs().max()
    null = _largest_swings(min(max(round(_STEPS * size / n), 1), _STEPS - 1))
    p_value = np.nan if np.isnan(statistic) else overlap.share_above(null, statistic)
    found = [statistic, p_value, np.quantile(null, level), size, path.attrs["lags"], n]
    result = pd.Series(found, _FLUCTUATION, dtype=float)
    result.attrs["thin_dates"] = path.attrs["thin_dates"]
    return result


@lru_cache(maxsize=16)
def _largest_swings(steps: int) -> Floats:
    """Draws of a random walk's largest move over so many steps, in standard deviations."""
    walks = np.random.default_rng(0).standard_normal((_DRAWS, _STEPS + 1), dtype=np.float32).cumsum(axis=1)
    return np.asarray(np.abs(walks[:, steps:] - walks[:, :-steps]).max(axis=1) / np.sqrt(steps), dtype=float)
