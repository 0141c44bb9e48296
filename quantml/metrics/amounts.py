"""Scores for forecasts of an amount, such as a return."""

import numpy as np

from quantml.clock.periods import Floats
from quantml.inputs.values import Values
from quantml.metrics.events import pair
from quantml.metrics.overlap import is_flat
from quantml.metrics.rows import mean, ratio, shared
from quantml.tracebacks import entry_point


@entry_point
def mse(outcome: Values, forecast: Values) -> float:
    """The mean squared error, in the square of the outcome's units.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.
    """
    return mean(np.subtract(*pair(outcome, forecast)) ** 2)


@entry_point
def rmse(outcome: Values, forecast: Values) -> float:
    """The root mean squared error, in the outcome's units.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.
    """
    return mse(outcome, forecast) ** 0.5


@entry_point
def mae(outcome: Values, forecast: Values) -> float:
    """The mean absolute error, in the outcome's units.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.
    """
    return mean(np.abs(np.subtract(*pair(outcome, forecast))))


@entry_point
def r2(outcome: Values, forecast: Values) -> float:
    """The textbook's R²: one less the squared error over that of the outcomes' own mean.

    Nobody knew that mean at the time, so `oos_r2` is the fairer score of a forecast. An outcome that never
    varies gives NaN.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.

    Examples
    --------
    >>> r2([4, 0], [2, 1])
    0.375
    """
    outcome, forecast = pair(outcome, forecast)
    return 1 - ratio(mean((outcome - forecast) ** 2), variance(outcome))


def variance(outcome: Floats) -> float:
    """The mean squared distance from the mean; exactly zero if the values differ only by rounding."""
    return 0.0 if is_flat(outcome) else float(outcome.var(dtype=float))


@entry_point
def oos_r2(outcome: Values, forecast: Values, benchmark: Values) -> float:
    """Out-of-sample R²: one less the forecast's squared error over the benchmark's, on their shared rows.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.
    benchmark : Series or float
        A forecast that could have been made at the time: the historical mean as a Series (Campbell and
        Thompson), or the number 0 (Gu, Kelly and Xiu).

    Examples
    --------
    >>> oos_r2([4, 0], [2, 1], benchmark=0)
    0.6875
    """
    outcome, forecast, benchmark = shared({"outcome": outcome, "forecast": forecast, "benchmark": benchmark})
    return 1 - ratio(np.sum((outcome - forecast) ** 2), np.sum((outcome - benchmark) ** 2))
