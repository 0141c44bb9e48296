"""Scores for forecasts of an amount, such as a return."""

import numpy as np

from quantml.inputs.values import Values
from quantml.metrics.events import pair
from quantml.metrics.rows import mean, ratio, shared


def rmse(outcome: Values, forecast: Values) -> float:
    """The root mean squared error, in the outcome's units.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : Series or array
        In the outcome's units. Series align by label.
    """
    return mean(np.subtract(*pair(outcome, forecast)) ** 2) ** 0.5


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
