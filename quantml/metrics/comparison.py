"""Tests of whether a forecast beats a rival, or chance.

A panel is tested on its means by date, so entities that move together are not counted as separate evidence.
Dates that hold almost none of the panel are left out, and counted in the result's ``attrs["thin_dates"]``.
`quantml.metrics.overlap` explains how the tests allow for serial correlation.
"""

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import require_choice, require_count
from quantml.inputs.values import Columns, Values, named_columns, require_between
from quantml.metrics import events, overlap
from quantml.metrics.rows import SharedRows, mean, ratio
from quantml.tracebacks import entry_point


def date_losses(rows: SharedRows, names: list[str], loss: str) -> Floats:
    """Each forecast's mean loss on each date, as forecast by date. The outcome is the first input."""
    require_choice("loss", loss, ["squared", "absolute", "log"])
    if loss != "log":
        power = 2 if loss == "squared" else 1
        return rows.date_means(lambda y, *forecasts: (np.abs(y - f) ** power for f in forecasts))
    events.require_binary(rows.column(0))
    for number, what in enumerate(names, start=1):
        events.require_probability(rows.span(number), what)
    return rows.date_means(lambda y, *chances: (events.log_loss(np.where(y > 0, p, 1 - p)) for p in chances))


def _allows_lags(gain: Floats, horizon: int, lags: int) -> bool:
    """Whether a textbook test with so many lags can be computed."""
    require_count("horizon", horizon)
    require_count("lags", lags, least=0)
    return len(gain) > lags + 1 and overlap.is_testable(gain, 1)


def _one_sided_test(gain: Floats, horizon: int, lags: int | None) -> pd.Series:
    """Test that a mean is positive. With `lags`, it is the textbook test with a normal p-value."""
    if lags is None:
        return overlap.mean_test(gain, horizon, sides=1)
    if not _allows_lags(gain, horizon, lags):
        return overlap.untested(mean(gain), lags, len(gain))
    t = overlap.newey_west_t(gain, 1, lags=lags)
    return overlap.result(mean(gain), t, overlap.p_value(t, np.inf, 1), lags, len(gain), np.inf)


@entry_point
def diebold_mariano(
    outcome: Values,
    forecast: Values,
    benchmark: Values,
    *,
    horizon: int = 1,
    loss: str = "squared",
    lags: int | None = None,
) -> pd.Series:
    """Test whether two forecasts have the same expected loss (two-sided).

    If the forecast's model contains the benchmark's, use `clark_west`.

    Parameters
    ----------
    outcome, forecast, benchmark : Series, array or number
        By date, or by (date, entity). Only the rows that all three hold are used.
    horizon : int, default 1
        How many dates one outcome spans.
    loss : {"squared", "absolute", "log"}, default "squared"
        Log loss needs outcomes of 0 or 1, and probabilities.
    lags : int, optional
        Run the textbook test, usually with ``horizon - 1``: this many autocovariances with equal weights,
        Harvey, Leybourne and Newbold's correction for ``h = lags + 1``, and Student's t with ``n - 1``
        degrees of freedom. Newey-West weights take over if that variance is negative. The textbook test
        rejects too often when forecasts move slowly, so the default is the equal-weighted cosine variance.

    Returns
    -------
    Series
        `estimate` is the benchmark's mean loss less the forecast's, so positive is better. Then the t
        `statistic`, its `p_value`, the `lags` of serial correlation allowed for, the number of dates `n`
        and the degrees of freedom `df`. The statistic is NaN if the difference in loss is constant or,
        without `lags`, with fewer than four horizons of dates.

    Examples
    --------
    >>> test = diebold_mariano([1, 2, 3, 4, 5], [1, 2, 3, 4, 4], benchmark=3, lags=0)
    >>> test[["estimate", "statistic", "df"]].round(2).tolist()
    [1.8, 2.45, 4.0]
    """
    rows = SharedRows({"outcome": outcome, "forecast": forecast, "benchmark": benchmark})
    own, rival = date_losses(rows, ["forecast", "benchmark"], loss)
    return rows.noted(_equal_loss_test(own, rival, horizon, lags))


def _equal_loss_test(own: Floats, rival: Floats, horizon: int, lags: int | None) -> pd.Series:
    gain, n = overlap.difference(rival, own), len(own)
    if lags is None:
        # The difference inherits the losses' memory, but its own noise often hides that.
        memory = overlap.autocorrelation_time(own + rival)
        return overlap.mean_test(gain, horizon, sides=2, least_memory=memory)
    if not _allows_lags(gain, horizon, lags):
        return overlap.untested(mean(gain), lags, n)
    covariances = overlap.autocovariances(gain)
    variance = 2 * covariances[: lags + 1].sum() - covariances[0]
    if variance <= 0:
        variance = overlap.newey_west_variance(gain, lags)
    correction = np.sqrt((n - lags) * (n - lags - 1)) / n
    t = correction * mean(gain) / np.sqrt(variance / n)
    return overlap.result(mean(gain), t, overlap.p_value(t, n - 1, 2), lags, n, n - 1)


@entry_point
def clark_west(
    outcome: Values, forecast: Values, benchmark: Values, *, horizon: int = 1, lags: int | None = None
) -> pd.Series:
    """Test whether a model improves on a benchmark that it contains, such as the historical mean (one-sided).

    Parameters
    ----------
    outcome, forecast, benchmark : Series, array or number
        By date, or by (date, entity). Only the rows that all three hold are used.
    horizon : int, default 1
        How many dates one outcome spans.
    lags : int, optional
        Run the textbook test: a Newey-West variance with this many lags, and a normal p-value.

    Returns
    -------
    Series
        As from `diebold_mariano`. `estimate` is the fall in mean squared error once the noise of the
        model's extra parameters is removed.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> signal = rng.normal(size=240)
    >>> test = clark_west(signal + rng.normal(size=240), signal, benchmark=0)
    >>> bool(test["p_value"] < 0.01)
    True
    """
    rows = SharedRows({"outcome": outcome, "forecast": forecast, "benchmark": benchmark})
    (gain,) = rows.date_means(lambda y, own, rival: [2 * (y - rival) * overlap.difference(own, rival)])
    return rows.noted(_one_sided_test(gain, horizon, lags))


@entry_point
def pesaran_timmermann(
    outcome: Values,
    forecast: Values,
    threshold: float | None = None,
    *,
    horizon: int = 1,
    lags: int | None = None,
) -> pd.Series:
    """Test whether the predicted direction is right more often than chance (one-sided).

    Parameters
    ----------
    outcome, forecast : Series or array
        By date, or by (date, entity). An outcome above zero is up.
    threshold : float, optional
        A forecast above this predicts up. By default 0.5 for probabilities, and otherwise zero.
    horizon : int, default 1
        How many dates one outcome spans.
    lags : int, optional
        Use this many lags and a normal p-value. Zero gives the test of 1992, which takes the dates as
        independent. On a panel the variance is Newey-West.

    Returns
    -------
    Series
        As from `diebold_mariano`. `estimate` is the directional accuracy less that of unrelated
        predictions with the same share of ups.
    """
    rows = SharedRows({"outcome": outcome, "forecast": forecast})
    outcomes = rows.column(0) if threshold is None else np.empty(0)  # a copy, needed only for the default
    cutoff = events.threshold_for(outcomes, rows.span(1), threshold)
    sums = rows.date_sums(lambda y, f: [y > 0, f > cutoff])[:, ~rows.is_thin[rows.date_sizes > 0]]
    ups, positives = ratio(sums.sum(axis=1), rows.date_sizes[~rows.is_thin].sum())

    def terms(outcome: Floats, forecast: Floats) -> list[Floats]:
        actual, predicted = (outcome > 0) - ups, (forecast > cutoff) - positives
        return [2 * actual * predicted, actual, predicted]

    gain, actual, predicted = rows.date_means(terms)
    if len(gain) < rows.count or overlap.is_flat(actual) or overlap.is_flat(predicted):
        return rows.noted(_one_sided_test(gain, horizon, lags))
    return rows.noted(_direction_test(gain, actual, predicted, horizon, lags))


def _direction_test(
    gain: Floats, actual: Floats, predicted: Floats, horizon: int, lags: int | None
) -> pd.Series:
    """The test for one series, whose variance under chance is known."""
    n = len(gain)
    if lags is None:
        # A few predictions that all came true show no spread of their own, however likely that was.
        require_count("horizon", horizon)
        reach = round(overlap.autocorrelation_time(actual, horizon)) - 1
        return overlap.mean_test(gain, horizon, sides=1, least_error=_chance_error(actual, predicted, reach))
    if not _allows_lags(actual, horizon, lags):
        return overlap.untested(mean(gain), lags, n)
    z = mean(gain) / _chance_error(actual, predicted, lags)
    return overlap.result(mean(gain), z, overlap.p_value(z, np.inf, 1), lags, n, np.inf)


def _chance_error(actual: Floats, predicted: Floats, lags: int) -> float:
    """The standard error of twice the covariance of two unrelated series, by Bartlett's formula."""
    terms = (overlap.autocovariances(actual) * overlap.autocovariances(predicted))[: lags + 1]
    return float(2 * np.sqrt(max(2 * terms.sum() - terms[0], terms[0]) / len(actual)))


@entry_point
def model_confidence_set(
    outcome: Values,
    forecasts: Columns,
    *,
    horizon: int = 1,
    loss: str = "squared",
    level: float = 0.9,
    draws: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Find Hansen, Lunde and Nason's set of models that holds the best one with probability `level`.

    The worst model is dropped while the largest t statistic of any pair's difference in loss is significant.
    Its distribution comes from a rotation test, since a block bootstrap rejects too often in short samples.

    Parameters
    ----------
    outcome : Series or array
        By date, or by (date, entity).
    forecasts : DataFrame or dict
        A column per model.
    horizon, loss
        As in `diebold_mariano`.
    level : float, default 0.9
        The confidence level.
    draws, seed : int
        The number of random rotations, and their seed.

    Returns
    -------
    DataFrame
        By model: the mean `loss`, the `p_value` and whether it is `included`. With fewer than four horizons
        of dates, the p-values are NaN and every model is included.
    """
    require_between("level", level, 0, 1)
    require_count("horizon", horizon)
    require_count("draws", draws)
    models = named_columns(forecasts, "forecasts")
    rows = SharedRows({"outcome": outcome} | {repr(name): values for name, values in models.items()})
    losses = date_losses(rows, [repr(name) for name in models], loss)
    p_values = np.full(len(models), np.nan)
    if losses.shape[1] >= overlap.FEWEST_SPANS * horizon:
        twins = [
            next(k for k, other in enumerate(losses) if not overlap.difference(own, other).any())
            for own in losses
        ]
        distinct, place = np.unique(twins, return_inverse=True)
        p_values = _confidence(losses[distinct], horizon, draws, seed)[place]
    columns = {
        "loss": [mean(own) for own in losses],
        "p_value": p_values,
        "included": ~(p_values <= 1 - level),
    }
    return rows.noted(pd.DataFrame(columns, pd.Index(list(models), name="model")))


def _confidence(losses: Floats, horizon: int, draws: int, seed: int) -> Floats:
    """The p-value of each of these distinct models."""
    common = losses.mean(axis=0)
    gaps = losses - common
    memory = max(overlap.autocorrelation_time(series, horizon) for series in (common, *gaps))
    terms = overlap.cosine_terms(gaps, memory)
    pairs = np.nan_to_num(overlap.unit_length(terms[:, None] - terms))
    left, dropped = list(range(len(losses))), []
    while len(left) > 1:
        deficits = pairs[..., 0][np.ix_(left, left)].max(axis=1)
        dropped.append((left.pop(deficits.argmax()), deficits.max()))
    # Putting the models back, best first, lets each round's simulated maximum build on the last.
    directions = overlap.random_directions(terms.shape[1], draws, seed)
    largest, p_values = np.zeros(draws), np.ones(len(losses))
    for model, deficit in reversed(dropped):
        largest = np.maximum(largest, np.abs(pairs[model, left] @ directions).max(axis=0))
        p_values[model] = overlap.share_above(largest, deficit)
        left.append(model)
    worst_first = left[::-1]
    p_values[worst_first] = np.maximum.accumulate(p_values[worst_first])
    return p_values
