"""Scores for forecasts of a yes-or-no event.

The event is an outcome above zero: class 1, or a return that is up. It is predicted when the forecast exceeds
`threshold`, which by default is 0.5 for a yes-or-no outcome and zero for a return.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.values import Values, require_between
from quantml.metrics.ranks import balance, rounding_error
from quantml.metrics.rows import SharedRows, mean, ratio, shared, slices
from quantml.tracebacks import entry_point

MIN_PROBABILITY = float(np.finfo(float).eps)  # as in scikit-learn: one sure error costs 36, not infinity


def pair(outcome: Values, forecast: Values) -> list[Floats]:
    """Both on their shared rows."""
    return shared({"outcome": outcome, "forecast": forecast})


def is_binary(outcome: Floats) -> bool:
    """Whether the outcomes are all 0 or 1, or all -1 or 1."""
    others = np.count_nonzero(outcome != 1)
    return others in (np.count_nonzero(outcome == 0), np.count_nonzero(outcome == -1))


def require_binary(outcome: Floats) -> None:
    """Refuse outcomes that are not yes or no."""
    if not is_binary(outcome):
        raise InputError(
            f"The outcome must be 0 or 1, but holds {outcome[(outcome != 0) & (outcome != 1)][0]:g}. Compare "
            "it with a level, as in `outcome > 0`, or pass a column of probabilities for each class."
        )


def require_probability(forecast: Floats, what: str, remedy: str = "Pass probabilities.") -> None:
    """Refuse values outside 0 to 1, beyond rounding."""
    outside = (forecast < -1e-6) | (forecast > 1 + 1e-6)
    if outside.any():
        raise InputError(f"{what} holds {forecast[outside][0]:g}, which is not between 0 and 1. {remedy}")


def threshold_for(outcome: Floats, forecast: Floats, threshold: float | None) -> float:
    """Return the threshold as given, else the default. Only the forecast's lowest value matters."""
    if threshold is None:
        signed = (outcome < 0).any() and (forecast < 0).any()
        threshold = 0.5 if is_binary(outcome) and not signed else rounding_error(outcome)
    require_between("threshold", threshold, -np.inf, np.inf)
    return threshold


def predicted(outcome: Floats, forecast: Floats, threshold: float | None) -> Mask:
    """Mark where the forecast predicts the event."""
    return forecast > threshold_for(outcome, forecast, threshold)


def cutoff_for(outcome: Floats, task: str, threshold: float) -> float:
    """The forecast above which a model predicts the event.

    A regression on a yes-or-no outcome estimates a probability, so it is cut where that equals `threshold`.
    Any other regression is cut at zero.
    """
    if task == "classification":
        return threshold
    if not len(outcome) or not is_binary(outcome):
        return 0.0
    return 2 * threshold - 1 if (outcome < 0).any() else threshold


def rates(event: Mask, predicted: Mask) -> dict[str, float]:
    """Every score that follows from the four counts of a confusion matrix."""
    masks = event, predicted, event & predicted
    return rates_from_counts(len(event), *(int(np.count_nonzero(mask)) for mask in masks))


def rates_from_counts(n: int, events: int, positives: int, hits: int) -> dict[str, float]:
    """Return `rates` from the numbers of rows, events, predicted events, and events that were predicted."""
    return {
        "hit_rate": ratio(hits, events),
        "false_alarm_rate": ratio(positives - hits, n - events),
        "precision": ratio(hits, positives),
        "f1": ratio(2 * hits, events + positives),
        "directional_accuracy": ratio(n - events - positives + 2 * hits, n),
        "always_up": ratio(events, n),
    }


def _rate(name: str, outcome: Values, forecast: Values, threshold: float | None) -> float:
    outcome, forecast = pair(outcome, forecast)
    return rates(outcome > 0, predicted(outcome, forecast, threshold))[name]


@entry_point
def hit_rate(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """Recall: the share of events that were predicted. Also exported as `recall`.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.

    Examples
    --------
    >>> hit_rate([1, 1, 0, 0], [0.9, 0.2, 0.1, 0.3])
    0.5
    """
    return _rate("hit_rate", outcome, forecast, threshold)


@entry_point
def false_alarm_rate(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """The share of non-events that were predicted to be events. Also exported as `type_i_rate`.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    """
    return _rate("false_alarm_rate", outcome, forecast, threshold)


recall = hit_rate
type_i_rate = false_alarm_rate


@entry_point
def type_ii_rate(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """The share of events that were not predicted.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    """
    return 1 - hit_rate(outcome, forecast, threshold)


@entry_point
def precision(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """The share of predictions of the event that came true.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    """
    return _rate("precision", outcome, forecast, threshold)


@entry_point
def f1(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """The harmonic mean of precision and recall.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    """
    return _rate("f1", outcome, forecast, threshold)


@entry_point
def directional_accuracy(outcome: Values, forecast: Values, threshold: float | None = None) -> float:
    """The share of all predictions, yes or no, that were right. Read it beside `always_up`.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    """
    return _rate("directional_accuracy", outcome, forecast, threshold)


@entry_point
def always_up(outcome: Values) -> float:
    """The share of outcomes above zero, which is the accuracy of always predicting the event.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    """
    return mean(shared({"outcome": outcome})[0] > 0)


def sorted_by_event(blocks: Iterable[tuple[Mask, Floats]], count: int) -> tuple[Floats, Floats]:
    """Sort the forecasts of events and of non-events, from blocks of `count` rows in all, in one array."""
    both, events, others = np.empty(count), 0, count
    for event, forecast in blocks:
        yes, no = forecast.compress(event), forecast.compress(~event)
        both[events : events + len(yes)], both[others - len(no) : others] = yes, no
        events, others = events + len(yes), others - len(no)
    both[:events].sort()
    both[events:].sort()
    return both[:events], both[events:]


def sorted_auc(yes: Floats, no: Floats) -> float:
    """Return the chance that an event has a higher forecast than a non-event, a tie counting half."""
    pairs = len(yes) * len(no)
    return ratio(pairs + sum(int(balance(no, yes[rows]).sum()) for rows in slices(len(yes))), 2 * pairs)


def roc_auc(event: Mask, forecast: Floats) -> float:
    """Return the area under the ROC curve, for arrays without missing values."""
    blocks = ((event[rows], forecast[rows]) for rows in slices(len(event)))
    return sorted_auc(*sorted_by_event(blocks, len(event)))


def sorted_forecasts(rows: SharedRows, number: int = 1) -> tuple[Floats, Floats]:
    """Return `sorted_by_event` for one input of rows whose first is the outcome."""
    blocks = ((outcome > 0, forecast) for outcome, forecast in rows.blocks(0, number))
    return sorted_by_event(blocks, rows.count)


def log_loss(probability: Floats) -> Floats:
    """The log loss of each row, from the probability that was given to what happened."""
    return -np.log(np.clip(probability, MIN_PROBABILITY, 1))


def _counts_by_threshold(outcome: Values, forecast: Values) -> tuple[pd.Index, Floats, Floats]:
    """Each distinct forecast from the top down, with the events and the rows at or above it."""
    outcome, forecast = pair(outcome, forecast)
    levels, counts = np.unique(forecast, return_counts=True)
    yes = np.sort(forecast[outcome > 0])
    hits = len(yes) - yes.searchsorted(levels)
    index = pd.Index(np.append(np.inf, levels[::-1]), name="threshold")
    return index, np.append(0.0, hits[::-1]), np.append(0.0, counts[::-1].cumsum())


@entry_point
def roc_curve(outcome: Values, forecast: Values) -> pd.DataFrame:
    """The receiver operating characteristic.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.

    Returns
    -------
    DataFrame
        By `threshold`, the `false_alarm_rate` and `hit_rate` of predicting the event at or above it.
    """
    index, hits, positives = _counts_by_threshold(outcome, forecast)
    alarms = positives - hits
    return pd.DataFrame(
        {"false_alarm_rate": ratio(alarms, alarms[-1]), "hit_rate": ratio(hits, hits[-1])}, index
    )


@entry_point
def precision_recall_curve(outcome: Values, forecast: Values) -> pd.DataFrame:
    """Precision against recall, over all thresholds.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.

    Returns
    -------
    DataFrame
        By `threshold`, the `recall` and `precision` of predicting the event at or above it.
    """
    index, hits, positives = _counts_by_threshold(outcome, forecast)
    curve = pd.DataFrame({"recall": ratio(hits, hits[-1]), "precision": ratio(hits, positives)}, index)
    return curve.iloc[1:]


@entry_point
def lift_table(outcome: Values, forecast: Values, bins: int = 10) -> pd.DataFrame:
    """Event rates in equal groups of rows, highest forecasts first.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    bins : int
        The number of groups. Tied rows are shared among the groups that they span.

    Returns
    -------
    DataFrame
        By `group`: `n`, `events`, `event_rate`, `lift` (over the overall rate), and, down to and including
        each group, `cumulative_lift` and the share of all events `captured`.
    """
    require_count("bins", bins)
    _, hits, positives = _counts_by_threshold(outcome, forecast)
    rows = np.linspace(0, positives[-1], bins + 1)
    found = np.interp(rows, positives, hits)
    rate, overall = ratio(np.diff(found), np.diff(rows)), ratio(hits[-1], positives[-1])
    columns = {
        "n": np.diff(rows),
        "events": np.diff(found),
        "event_rate": rate,
        "lift": ratio(rate, overall),
        "cumulative_lift": ratio(found[1:], rows[1:] * overall),
        "captured": ratio(found[1:], hits[-1]),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, bins + 1, name="group"))


@entry_point
def calibration_table(outcome: Values, forecast: Values, bins: int = 10) -> pd.DataFrame:
    """How often the event happened at each level of forecast probability.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        The probability of the event.
    bins : int
        The number of bands of equal width.

    Returns
    -------
    DataFrame
        By band of `probability` that has rows: the mean `forecast`, the `event_rate` and `n`.
    """
    require_count("bins", bins)
    outcome, forecast = pair(outcome, forecast)
    require_binary(outcome)
    require_probability(forecast, "forecast")
    edges = np.arange(bins + 1) / bins
    band = edges[1:-1].searchsorted(forecast)
    n, probabilities, events = (np.bincount(band, weights, bins) for weights in (None, forecast, outcome > 0))
    table = pd.DataFrame(
        {"forecast": ratio(probabilities, n), "event_rate": ratio(events, n), "n": n},
        pd.IntervalIndex.from_breaks(edges, name="probability"),
    )
    return table[n > 0]
