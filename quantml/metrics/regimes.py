"""Scores over parts of history: sub-periods, regimes, and the episodes of a rare event."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.labels import date_codes, frequency, index_days, is_same_index, positions, require_unique
from quantml.inputs.values import Values
from quantml.metrics import events
from quantml.metrics.history import set_aside
from quantml.metrics.rows import SharedRows
from quantml.tracebacks import entry_point

By: TypeAlias = str | pd.Series | Iterable[periods.DateLike]


@entry_point
def score_by(score: Callable[..., Any], by: By, *inputs: Values, **options: Any) -> pd.Series | pd.DataFrame:
    """Compute a score within each part of history.

    Parameters
    ----------
    score : callable
        Any score or table of this package.
    by : str, list or Series
        "year", "decade", the dates on which new parts begin, or regimes. A row takes the regime of the
        period that holds its date.
    *inputs
        The score's arguments. The first must be indexed by date.
    **options
        The score's keyword arguments.

    Returns
    -------
    Series or DataFrame
        The score's result, with `part` as the first level of its index. Returns are annualised on the
        calendar of the whole series.

    Examples
    --------
    >>> returns = pd.Series([0.1, -0.2, 0.3], pd.period_range("2023-11", periods=3, freq="M"))
    >>> from quantml.metrics import win_rate
    >>> score_by(win_rate, "year", returns).to_dict()
    {2023: 0.5, 2024: 1.0}
    """
    first = inputs[0] if inputs else None
    if not callable(score) or not isinstance(first, pd.Series | pd.DataFrame):
        raise InputError(
            "Pass a score, the parts and dated inputs, as in score_by(auc, 'decade', y, forecast)."
        )
    codes, dates = date_codes(first.index)
    if not isinstance(dates, pd.DatetimeIndex):
        raise InputError("score_by needs inputs that are indexed by date. Set the dates as their index.")
    part, names = _parts(by, dates).factorize(sort=True)
    if not len(names):
        raise InputError("No row falls in any of the parts. Check that `by` covers the same dates.")
    results = {name: score(*_within((part == k)[codes], *inputs), **options) for k, name in enumerate(names)}
    sample = results[names[0]]
    if isinstance(sample, pd.DataFrame):
        return pd.concat(results, names=["part"])
    table = pd.DataFrame(results).T if isinstance(sample, pd.Series) else pd.Series(results)
    return table.rename_axis("part")


def _parts(by: By, dates: pd.DatetimeIndex) -> pd.Index:
    """The name of the part that each date falls in; missing where there is none."""
    days = periods.to_days(dates)
    if isinstance(by, pd.Series):
        freq = periods.index_freq(by.index, "by")
        if freq[0] == frequency(dates):
            rows = positions(by.index, dates, "by", "the inputs")
        else:
            ends = periods.end_of(index_days(by.index, "by"), freq)
            require_unique(by.index, "by", ends)
            rows = pd.Index(ends).get_indexer(periods.end_of(days, freq))
        return pd.Index(by.convert_dtypes().reset_index(drop=True).reindex(rows))
    if isinstance(by, str):
        require_choice("by", by, ["year", "decade"])
        years = dates.year.rename(None)
        return years if by == "year" else years // 10 * 10
    if not isinstance(by, Iterable):
        raise InputError(f"by={by!r} is one value. Put the dates on which parts begin in a list.")
    part = np.sort([first_day(date, "by") for date in by]).searchsorted(days, side="right")
    spans = {k: " to ".join(periods.day_text(day) for day in days[part == k][[0, -1]]) for k in set(part)}
    return pd.Index([spans[k] for k in part])


def first_day(date: periods.DateLike, what: str) -> int:
    """The day on which a date begins. Elsewhere a year, quarter or month stands for its last day."""
    last, text = periods.to_day(date, what), str(date).strip()
    if len(text) >= 8:
        return last
    return int(periods.start_of(last, "Y" if len(text) == 4 else "Q" if "Q" in text.upper() else "M"))


def _within(rows: Mask, first: pd.Series | pd.DataFrame, *others: Values) -> list[Values]:
    """The inputs with only these rows of the first left to score."""
    if first.index.nlevels == 1:
        return [set_aside(first, ~rows), *others]
    start, count = rows.argmax(), np.count_nonzero(rows)
    part = slice(start, start + count) if rows[start : start + count].all() else rows  # a slice is no copy
    return [
        values.iloc[part]
        if isinstance(values, pd.Series | pd.DataFrame) and is_same_index(values.index, first.index)
        else values
        for values in (first, *others)
    ]


def _timeline(
    outcome: Values, forecast: Values, threshold: float | None
) -> tuple[pd.Index, Mask, Mask, Floats]:
    """The dates in order, with the events, the predictions and the forecasts."""
    rows = SharedRows({"outcome": outcome, "forecast": forecast})
    index = rows.index[rows.is_complete]
    if index.nlevels > 1:
        raise InputError("Episodes are found in a single series, not in a panel. Pass one entity at a time.")
    require_unique(index, "outcome")
    order = date_codes(index)[0].argsort()
    outcome, forecast = rows.column(0)[order], rows.column(1)[order]
    return index[order], outcome > 0, events.predicted(outcome, forecast, threshold), forecast


def _runs(mask: Mask, dates: pd.Index, forecast: Floats) -> tuple[periods.Days, periods.Days, pd.DataFrame]:
    """Where each run of true values starts and stops, and a table of them."""
    starts, stops = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    peaks = np.array([forecast[start:stop].max() for start, stop in zip(starts, stops, strict=True)])
    table = pd.DataFrame(
        {"start": dates[starts], "end": dates[stops - 1], "n": stops - starts, "peak": peaks}
    )
    return starts, stops, table


@entry_point
def episodes(
    outcome: Values, forecast: Values, threshold: float | None = None, *, horizon: int = 1
) -> pd.DataFrame:
    """List each run of dates whose outcome is the event, and how early it was predicted.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.
    horizon : int
        How many dates the outcome looks ahead. The event itself begins that many dates after `start`.

    Returns
    -------
    DataFrame
        The run's `start`, `end` and `n` dates, the `peak` forecast, the date of the first prediction
        (`first_call`), `missed` and `lead`. The lead counts the dates from the first prediction until the
        event: negative if late, and NaN if the run began before the sample.
    """
    require_count("horizon", horizon, least=0)
    dates, event, predicted, forecast = _timeline(outcome, forecast, threshold)
    starts, stops, table = _runs(event, dates, forecast)
    positives = np.append(np.flatnonzero(predicted), len(predicted))
    first = positives[positives.searchsorted(starts)]
    missed = first >= stops
    return table.assign(
        first_call=pd.Series(dates[np.minimum(first, stops - 1)]).mask(missed),
        missed=missed,
        lead=np.where(missed | (starts == 0), np.nan, horizon - (first - starts)),
    )


def count_episodes(classes: pd.Series) -> int:
    """How many separate runs the classes other than the commonest make, in rows that are in date order.

    In a panel, runs that begin on the same date count once, since they may have a single cause.
    """
    if classes.empty:
        return 0
    before = classes.groupby(level=1).shift() if classes.index.nlevels > 1 else classes.shift()
    begins = (classes != classes.mode().iloc[-1]) & (classes != before)
    return int(classes.index[begins].get_level_values(0).nunique())


@entry_point
def false_alarms(outcome: Values, forecast: Values, threshold: float | None = None) -> pd.DataFrame:
    """List each run of dates on which the event was predicted and did not follow.

    Parameters
    ----------
    outcome : Series or array
        What happened. The event is a value above zero.
    forecast : Series or array
        Higher where the event is likelier. Series align by label.
    threshold : float, optional
        The event is predicted above it: by default 0.5 for a yes-or-no outcome, and zero for an amount.

    Returns
    -------
    DataFrame
        `start`, `end`, `n` dates, the `peak` forecast, and the `kind`: "early" if the prediction stood until
        an episode began, else "late" if it was left over from one, else "isolated".
    """
    dates, event, predicted, forecast = _timeline(outcome, forecast, threshold)
    starts, stops, table = _runs(predicted & ~event, dates, forecast)
    hit = np.append(predicted & event, False)  # the extra value serves for both ends
    return table.assign(kind=np.select([hit[stops], hit[starts - 1]], ["early", "late"], "isolated"))
