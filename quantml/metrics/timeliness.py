"""Accuracy as a release comes nearer, and how early an event was predicted."""

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days

_SHORTEST_STEP = 7  # days
_SMALLEST_SHARE = 0.2  # of the largest group's rows, in any other
_GRACE = 92  # days after an event in which a prediction is late, and not absent: its data is still coming in


def by_days_to_release(
    losses: pd.DataFrame, decided_at: Days, released_at: Days, error: str = "rmse"
) -> pd.DataFrame:
    """By (days_to_release, model): the `rmse`, the `relative_rmse` and `n`, from each row's squared error.

    Another `error` is the plain mean of its losses.

    Release dates wander by a few days, so rows are grouped in steps of the time between decisions, placed
    where the rows cluster. Stray rows join the nearest group, and a group is named by its median.
    """
    days = released_at - decided_at
    gaps = np.diff(np.unique(decided_at))
    usual = gaps[gaps < 1.5 * np.median(gaps)].mean() if len(gaps) else 0
    steps = days / np.maximum(usual, _SHORTEST_STEP)
    phase = np.angle(np.exp(2j * np.pi * steps).sum()) / (2 * np.pi)
    places, sizes = np.unique(np.round(steps - phase), return_counts=True)
    places = places[sizes >= _SMALLEST_SHARE * sizes.max()]
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, steps - phase)
    median = pd.Series(days).groupby(nearest).transform("median").round().astype(int)
    groups = losses.rename_axis(columns="model").groupby(pd.Index(median, name="days_to_release"))
    rmse = groups.mean().sort_index(ascending=False) ** (0.5 if error == "rmse" else 1)
    ratios = rmse.div(rmse["benchmark"].where(rmse["benchmark"] > 0), axis=0)
    index = pd.MultiIndex.from_product([rmse.index, rmse.columns])
    counts = groups.size()[rmse.index].to_numpy().repeat(rmse.shape[1])
    columns = {error: rmse.to_numpy().ravel(), f"relative_{error}": ratios.to_numpy().ravel(), "n": counts}
    return pd.DataFrame(columns, index)


def spell_leads(
    outcome: pd.Series, forecast: pd.Series, cutoff: float, forecast_periods: pd.Series, spells: pd.DataFrame
) -> pd.DataFrame | None:
    """`metrics.episodes` with a row for each spell of the series, and leads counted to the spell's `onset`.

    A spell's rows are those whose event is that spell. Its first prediction is the start of the first run of
    predictions that touches them, or that comes before the grace after the spell is over. A run that is left
    over from the spell before counts only if it stands until the onset. None if the event is not the spell.
    """
    dates, values = forecast.index, forecast.to_numpy()
    day, freq = periods.to_days(dates), periods.index_freq(pd.PeriodIndex(forecast_periods))
    onsets, stops = periods.to_days(spells["start"]), periods.to_days(spells["end"])
    ends = periods.to_days(forecast_periods, allow_missing=True)
    latest = np.searchsorted(onsets, ends, side="right") - 1
    is_inside = (latest >= 0) & (ends < stops[latest])
    if freq == "D" or (outcome[is_inside] <= 0).any():
        return None
    spell = np.where(outcome > 0, latest, -1)
    runs = np.flatnonzero(np.diff(values > cutoff, prepend=False, append=False)).reshape(-1, 2)
    found, over = [], -NEVER
    for k in np.unique(spell[spell >= 0]).tolist():
        rows, later = np.flatnonzero(spell == k), day[spell > k].min(initial=NEVER)
        over = max(over, stops[k - 1] if k else -NEVER)
        until = max(stops[k], day[rows[-1]] + 1, min(stops[k] + _GRACE, later))
        call = _first_call(runs, day, rows[0], over, onsets[k], until)
        lead = np.nan  # also if the prediction already stood when the sample began
        if call is not None:
            over = max(over, day[call] + 1)
            if call > np.isnan(values).argmin():
                lead = float(np.subtract(*periods.period_number([onsets[k], day[call]], freq)))
        first_call = pd.NaT if call is None else dates[call]
        onset = periods.to_periods(onsets[[k]], freq)[0]
        found.append(
            (*dates[rows[[0, -1]]], len(rows), values[rows].max(), first_call, call is None, lead, onset)
        )
    columns = ["start", "end", "n", "peak", "first_call", "missed", "lead", "onset"]
    return pd.DataFrame(found, columns=columns).astype({"first_call": dates.dtype})


def _first_call(runs: Days, day: Days, first_row: int, over: int, onset: int, until: int) -> int | None:
    """The row of a spell's first prediction. Runs that began before the day `over` are left over."""
    for start, stop in runs[(runs[:, 1] > first_row) & (day[runs[:, 0]] < until)]:
        if day[start] >= over:
            return int(start)
        if stop == len(day) or day[stop] > onset:
            return min(max(int(first_row), int(np.searchsorted(day, over))), len(day) - 1)
    return None
