"""Scores for probabilities of two or more classes.

`forecast` is the probability of class 1, or else a frame with a column of probabilities for each class, named
as the class is in `outcome`. The columns of a plain array stand for the sorted distinct outcomes.
"""

from collections.abc import Hashable, Mapping
from itertools import chain, permutations
from typing import TypeVar

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, require_choice
from quantml.inputs.values import Values, column, named_columns, numbers
from quantml.metrics import events
from quantml.metrics.rows import SharedRows, mean, shared
from quantml.tracebacks import entry_point

_Name = TypeVar("_Name", bound=Hashable)


def class_rows(
    outcome: Values, tables: Mapping[_Name, pd.DataFrame]
) -> tuple[pd.Index, Days, dict[_Name, Floats]]:
    """The classes, and on the shared rows each outcome's class number and each table as class by row."""
    outcome = column(outcome, "outcome") if isinstance(outcome, pd.DataFrame) else outcome
    labels = outcome if isinstance(outcome, pd.Series) else pd.Series(np.ravel(outcome))
    codes, seen = labels.factorize()
    classes = pd.Index(list(dict.fromkeys(chain(*(table.columns for table in tables.values()), seen))))
    if len(seen) and len(classes) >= len(seen) + max(table.shape[1] for table in tables.values()):
        raise InputError(
            f"No column of probabilities is named after an outcome, such as {seen[0]!r}. Name each column "
            "after its class, or pass a single column."
        )
    place = {label: number for number, label in enumerate(classes)}
    actual = np.array([*(place[label] for label in seen), np.nan])[codes]
    inputs = {"outcome": pd.Series(actual, outcome.index) if isinstance(outcome, pd.Series) else actual}
    for name, table in tables.items():
        columns = named_columns(table, str(name))  # a class that the model never met has probability zero
        inputs |= {f"{name!r} for class {label!r}": columns.get(label, 0.0) for label in classes}
    actual, *arrays = shared(inputs)
    probabilities = dict(zip(tables, np.split(np.array(arrays), len(tables)), strict=True))
    for name, probability in probabilities.items():
        events.require_probability(probability, str(name))
        if not np.allclose(probability.sum(axis=0), 1, atol=0.02):
            raise InputError(
                f"The probabilities of {name} do not add up to 1. Give a column for every class."
            )
    return classes, actual.astype(np.intp), probabilities


def _by_class(forecast: Values) -> bool:
    table = forecast if isinstance(forecast, pd.Series | pd.DataFrame) else numbers(forecast, "forecast")
    return table.ndim == 2 and table.shape[1] > 1


def _probabilities(outcome: Values, forecast: Values) -> tuple[pd.Index, Days, Floats]:
    """The classes, each row's class number, and the probabilities as class by row."""
    if not _by_class(forecast):
        outcome, forecast = events.pair(outcome, forecast)
        events.require_binary(outcome)
        events.require_probability(forecast, "forecast")
        return pd.Index([0, 1]), (outcome > 0).astype(np.intp), np.array([1 - forecast, forecast])
    if not isinstance(forecast, pd.DataFrame):
        outcome, forecast = np.ravel(outcome), pd.DataFrame(forecast)
        seen = pd.Series(outcome).factorize(sort=True)[1]
        if len(seen) == forecast.shape[1]:
            forecast.columns = seen
    classes, actual, probabilities = class_rows(outcome, {"forecast": forecast})
    return classes, actual, probabilities["forecast"]


def mean_roc_auc(actual: Days, probabilities: Floats, versus: str) -> float:
    """The mean AUC over the classes that occur, each against the rest or against each other one."""
    member = {k: actual == k for k in np.flatnonzero(np.bincount(actual))}
    if versus == "rest":
        return mean([events.roc_auc(member[k], probabilities[k]) for k in member])
    both = ((k, member[k] | member[other]) for k, other in permutations(member, 2))
    return mean([events.roc_auc(member[k][rows], probabilities[k][rows]) for k, rows in both])


def brier_losses(actual: Days, probabilities: Floats) -> Floats:
    """Each row's Brier score: summed over the classes, and halved when there are two."""
    total = sum((probability - (actual == k)) ** 2 for k, probability in enumerate(probabilities))
    return np.asarray(total) / (2 if len(probabilities) == 2 else 1)


def log_losses(actual: Days, probabilities: Floats) -> Floats:
    """Each row's log loss."""
    return events.log_loss(probabilities[actual, np.arange(len(actual))])


@entry_point
def auc(outcome: Values, forecast: Values, versus: str = "rest") -> float:
    """The area under the ROC curve; NaN if only one class occurs.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        One column of any score, which is judged on the sign of the outcome, or a column of probabilities
        named after each class.
    versus : {"rest", "one"}
        With a column per class, average over each class against the rest, or against each other class (Hand
        and Till).

    Examples
    --------
    >>> round(auc([0, 0, 0, 1], [0.1, 0.4, 0.2, 0.3]), 4)
    0.6667
    """
    require_choice("versus", versus, ["rest", "one"])
    if _by_class(forecast):
        return mean_roc_auc(*_probabilities(outcome, forecast)[1:], versus)
    return events.sorted_auc(*events.sorted_forecasts(SharedRows({"outcome": outcome, "forecast": forecast})))


@entry_point
def brier(outcome: Values, forecast: Values) -> float:
    """The mean squared error of probabilities: from 0 to 1 for two classes, and from 0 to 2 for more.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.
    """
    return mean(brier_losses(*_probabilities(outcome, forecast)[1:]))


@entry_point
def log_loss(outcome: Values, forecast: Values) -> float:
    """Minus the mean natural logarithm of the probability that was given to what happened.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.
    """
    return mean(log_losses(*_probabilities(outcome, forecast)[1:]))


@entry_point
def log_likelihood(outcome: Values, forecast: Values) -> float:
    """The summed natural logarithm of the probability that was given to what happened.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.
    """
    losses = log_losses(*_probabilities(outcome, forecast)[1:])
    return -mean(losses) * len(losses)


@entry_point
def deviance(outcome: Values, forecast: Values) -> float:
    """Minus twice the log likelihood.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.
    """
    return -2 * log_likelihood(outcome, forecast)


@entry_point
def confusion_matrix(outcome: Values, forecast: Values, threshold: float | None = None) -> pd.DataFrame:
    """Count each pair of outcome and prediction. Of a column per class, the likeliest is predicted.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.

    Returns
    -------
    DataFrame
        Counts by `outcome` (rows) and `forecast` (columns).
    """
    if _by_class(forecast):
        if threshold is not None:
            raise InputError("threshold applies to a single column of forecasts. Pass one, or leave it out.")
        classes, actual, probabilities = _probabilities(outcome, forecast)
        predicted = probabilities.argmax(axis=0)
    else:
        outcome, forecast = events.pair(outcome, forecast)
        classes, actual = pd.Index([0, 1]), (outcome > 0).astype(np.intp)
        predicted = events.predicted(outcome, forecast, threshold)
    size = len(classes)
    counts = np.bincount(actual * size + predicted, minlength=size**2).reshape(size, size)
    return pd.DataFrame(counts, classes.rename("outcome"), classes.rename("forecast"))


def one_vs_rest(actual: Days, probabilities: Floats) -> pd.DataFrame:
    """A row of scores for each class number."""
    predicted = probabilities.argmax(axis=0)
    rows = []
    for k, probability in enumerate(probabilities):
        event = actual == k
        rates = events.rates(event, predicted == k)
        rows.append({"auc": events.roc_auc(event, probability), **rates, "n": event.sum()})
    return pd.DataFrame(rows).drop(columns=["directional_accuracy", "always_up"])


@entry_point
def class_table(outcome: Values, forecast: Values) -> pd.DataFrame:
    """Score each class against the rest.

    Parameters
    ----------
    outcome : Series or array
        The class that occurred.
    forecast : Series, DataFrame or array
        The probability of class 1, or a column of probabilities named after each class.

    Returns
    -------
    DataFrame
        By `class`: `auc`, `hit_rate`, `false_alarm_rate`, `precision`, `f1` and `n`.
    """
    classes, actual, probabilities = _probabilities(outcome, forecast)
    return one_vs_rest(actual, probabilities).set_axis(classes.rename("class"))
