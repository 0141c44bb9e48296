"""Scores for forecasts of quantiles."""

from itertools import pairwise

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.inputs.values import Values
from quantml.metrics.rows import mean, ratio, shared
from quantml.tracebacks import entry_point
from quantml.walkforward.forecasts import Levels, checked_levels


@entry_point
def pinball(outcome: Values, forecast: Values, quantile: float | None = None) -> float:
    """The mean pinball loss, in the outcome's units. The true quantile makes it least.

    An outcome above the forecast costs `quantile` times the gap, and one below it `1 - quantile` times.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : DataFrame, Series or array
        A column for each quantile, labelled with it, such as `result.forecasts["qr"]`. The loss is then the
        mean over the quantiles.
    quantile : float, optional
        Which quantile a Series or array forecasts.

    Examples
    --------
    >>> pinball([4, 0], [2, 1], quantile=0.25)
    0.625
    """
    return mean(pinball_losses(*_rows(outcome, forecast, quantile)).mean(axis=1))


@entry_point
def coverage(outcome: Values, forecast: pd.DataFrame) -> float:
    """The share of outcomes from the lowest quantile to the highest; with only one, at or below it.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : DataFrame
        A column for each quantile, labelled with it.

    Examples
    --------
    >>> coverage([1, 5], pd.DataFrame({0.05: [0, 0], 0.95: [2, 2]}))
    0.5
    """
    return mean(_is_covered(*_rows(outcome, forecast)[:2]))


@entry_point
def crps(outcome: Values, forecast: pd.DataFrame) -> float:
    """The mean continuous ranked probability score, in the outcome's units; NaN for a single quantile.

    It is exact for the distribution whose quantiles run in straight lines between those given, and stay level
    beyond the outermost. More quantiles bring it closer to that of the model's whole distribution.

    Parameters
    ----------
    outcome : Series or array
        What happened.
    forecast : DataFrame
        A column for each quantile, labelled with it.

    Examples
    --------
    >>> round(crps([3], pd.DataFrame({0.1: [1], 0.9: [1]})), 6)
    2.0
    """
    return mean(_crps(*_rows(outcome, forecast)))


def quantile_scores(outcomes: pd.Series, forecasts: pd.DataFrame, benchmark: pd.DataFrame) -> pd.DataFrame:
    """Model by metric, from columns of (model, quantile), on the rows that all hold."""
    named = {name: forecasts[name] for name in forecasts.columns.unique(0)} | {"benchmark": benchmark}
    is_shared = outcomes.notna() & forecasts.notna().all(axis=1) & benchmark.notna().all(axis=1)
    outcome, records = outcomes.to_numpy(float)[is_shared], []
    for table in named.values():
        values, levels = table.to_numpy(float)[is_shared], tuple(table.columns)
        loss = mean(pinball_losses(outcome, values, levels).mean(axis=1))
        records.append([loss, mean(_is_covered(outcome, values)), mean(_crps(outcome, values, levels))])
    table = pd.DataFrame(records, pd.Index(list(named), name="model"), ["pinball", "coverage", "crps"])
    table.insert(1, "pinball_skill", 1 - ratio(table["pinball"].to_numpy(), records[-1][0]))
    return table.assign(n=len(outcome))


def pinball_losses(outcome: Floats, forecasts: Floats, levels: Levels) -> Floats:
    """Row by quantile, the pinball loss."""
    errors = outcome[:, None] - forecasts
    return errors * (np.array(levels) - (errors < 0))


def _rows(outcome: Values, forecast: Values, quantile: float | None = None) -> tuple[Floats, Floats, Levels]:
    """The outcomes and forecasts on their shared rows, and the quantiles in rising order."""
    if quantile is not None:
        columns = {checked_levels(quantile)[0]: forecast}
    elif isinstance(forecast, pd.DataFrame) and forecast.columns.nlevels == 1:
        columns = dict(
            zip(
                checked_levels(list(forecast)),
                (own for _, own in forecast.sort_index(axis=1).items()),
                strict=True,
            )
        )
    else:
        raise InputError(
            "forecast must be a frame with a column for each quantile, such as result.forecasts['model']. "
            "The pinball loss also takes a Series, with quantile=."
        )
    known, *values = shared(
        {"outcome": outcome} | {f"forecast {level}": own for level, own in columns.items()}
    )
    return known, np.column_stack(values), tuple(columns)


def _is_covered(outcome: Floats, forecasts: Floats) -> Floats:
    low = forecasts[:, 0] if forecasts.shape[1] > 1 else -np.inf
    return ((low <= outcome) & (outcome <= forecasts[:, -1])).astype(float)


def _crps(outcome: Floats, forecasts: Floats, levels: Levels) -> Floats:
    """Twice the integral of the pinball loss over all quantiles, one straight piece at a time."""
    if len(levels) < 2:
        return np.full(len(outcome), np.nan)
    gaps = [column - outcome for column in np.sort(forecasts, axis=1).T]
    ends, total = pairwise([gaps[0], *gaps, gaps[-1]]), np.zeros(len(outcome))
    for (low, high), (start, stop) in zip(ends, pairwise([0, *levels, 1]), strict=True):
        share_above = np.divide(high, high - low, out=np.ones_like(low), where=(low < 0) & (high > 0))
        above = share_above * (np.maximum(low, 0) + np.maximum(high, 0))
        total += (stop - start) * (above - (2 * start + stop) / 3 * low - (start + 2 * stop) / 3 * high)
    return total
