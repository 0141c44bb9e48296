"""Confidence intervals for a score, or for its difference from a benchmark's.

1. Write the score's error as a mean over dates of each date's influence on it (the delta method). A panel's
   rows are summed by date, so entities that move together are not counted as separate evidence.
2. Take that mean's standard error and degrees of freedom from `quantml.metrics.overlap`.
3. For a yes-or-no outcome, allow for as much memory as the outcome has, and more if one class is rare.
   Hundreds of months may hold only a few recessions, and the influence series alone does not show that.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats
from quantml.errors import require_count
from quantml.inputs.values import Values, require_between
from quantml.metrics import events, overlap
from quantml.metrics.history import by_period, year_length
from quantml.metrics.ranks import balance
from quantml.metrics.return_arrays import deviation
from quantml.metrics.rows import SharedRows, mean, ratio
from quantml.tracebacks import entry_point

_CELLS = 1_000_000  # blocks drawn at a time, which bounds the memory


class _Score(NamedTuple):
    """A score and, summed by date, the rows' influence on it and the forecast as the score sees it."""

    estimate: float
    influence: Floats
    forecast: Floats


@dataclass(frozen=True)
class _Method:
    """The settings that every interval takes."""

    horizon: int
    level: float
    block_size: int | None
    draws: int
    seed: int

    def __post_init__(self) -> None:
        require_count("horizon", self.horizon)
        require_between("level", self.level, 0, 1)
        require_count("draws", self.draws)
        if self.block_size is not None:
            require_count("block_size", self.block_size)

    def margin(self, influence: Floats, memory: float = 1) -> float:
        """Half the width of the interval for the mean of a centred series with at least this memory."""
        from scipy.special import stdtrit

        if np.isnan(influence).any() or not overlap.is_testable(influence, self.horizon):
            return np.nan
        if self.block_size is not None:
            return self._bootstrap_margin(influence, self.block_size)
        memory = overlap.autocorrelation_time(influence, max(self.horizon, memory))
        error, df = overlap.standard_error(influence, memory)
        return float(-stdtrit(df, (1 - self.level) / 2) * error)

    def _bootstrap_margin(self, influence: Floats, width: int) -> float:
        """The symmetric studentised circular block bootstrap of Ledoit and Wolf (2008)."""
        n = len(influence)
        if n < overlap.FEWEST_SPANS * width:
            return np.nan
        running = np.concatenate([[0], influence, influence[:width]]).cumsum()
        blocks, count = (running[width : width + n] - running[:n]) / width, n // width
        rng, batch, scores = np.random.default_rng(self.seed), max(1, _CELLS // count), []
        for done in range(0, self.draws, batch):
            drawn = blocks[rng.integers(n, size=(min(batch, self.draws - done), count))]
            scores.append(
                np.abs(drawn.mean(axis=1)) / np.maximum(drawn.std(axis=1), 1e-12 * blocks.std() + 1e-300)
            )
        return float(
            np.quantile(np.concatenate(scores), self.level) * blocks.std() * np.sqrt(count * width / n)
        )


def _interval(estimate: float, low: float, high: float) -> pd.Series:
    return pd.Series({"estimate": estimate, "low": low, "high": high})


def _memories(rows: Days, positives: Floats, forecast: Floats) -> tuple[float, float]:
    """The memory of the outcome, and of the slower of it and the forecast, both scaled up for a rare class.

    A score of two classes is about as precise as a mean over twice the dates that the rarer class fills.
    The arguments are sums by date.
    """
    if not 0 < positives.sum() < rows.sum():
        return 1, 1
    filled = min(counts.sum() ** 2 / (counts @ counts) for counts in (positives, rows - positives))
    rarity = max(1, len(rows) / (2 * filled))
    memory = overlap.autocorrelation_time(positives / rows)
    slower = overlap.autocorrelation_time(forecast / rows, memory)
    return rarity * memory, rarity * slower


def _forecast_interval(
    score: Callable[[SharedRows, int], _Score],
    outcome: Values,
    forecast: Values,
    benchmark: Values,
    method: _Method,
    chance: float | None = None,
) -> pd.Series:
    """The interval for a score between 0 and 1, or for a difference of two.

    A score's level depends on how far a slow forecast happened to swing in the sample, so its bounds allow
    for the forecast's memory too. A useless forecast scores `chance` however it swings, so the bound that
    faces `chance` does not.
    """
    from scipy.special import expit, logit

    rival = {} if benchmark is None else {"benchmark": benchmark}
    rows = SharedRows({"outcome": outcome, "forecast": forecast, **rival})
    estimate, influence, scored = score(rows, 1)
    if rival:
        other = score(rows, 2)
        estimate, influence = estimate - other.estimate, overlap.difference(influence, other.influence)
    influence = influence * ratio(len(influence), rows.count)
    (positives,) = rows.date_sums(lambda outcome: [outcome > 0], 0)
    memory, slower = _memories(rows.date_sizes[rows.date_sizes > 0], positives, scored)
    near = method.margin(influence, memory)
    if rival:
        return _interval(estimate, max(estimate - near, -1), min(estimate + near, 1))
    far = max(near, method.margin(influence, slower))
    below = near if chance is not None and estimate >= chance else far
    above = near if chance is not None and estimate < chance else far
    steps = ratio(np.array([-below, above]), estimate * (1 - estimate))
    return _interval(estimate, *expit(logit(estimate) + steps))  # errors are more symmetric in log odds


def _auc(rows: SharedRows, number: int) -> _Score:
    """The AUC. A row's influence on it comes from the share of its own pairs that are in order."""
    yes, no = events.sorted_forecasts(rows, number)
    estimate = events.sorted_auc(yes, no)

    def terms(outcome: Floats, forecast: Floats) -> list[Floats]:
        order = forecast.argsort()  # sorted values are found several times faster
        ordered, (over_yes, over_no) = forecast[order], np.empty((2, len(order)))
        over_yes[order], over_no[order] = balance(yes, ordered), balance(no, ordered)
        of_event = (0.5 + ratio(over_no, 2 * len(no)) - estimate) * ratio(rows.count, len(yes))
        of_other = (0.5 - ratio(over_yes, 2 * len(yes)) - estimate) * ratio(rows.count, len(no))
        return [np.where(outcome > 0, of_event, of_other), over_yes + over_no]

    return _Score(estimate, *rows.date_sums(terms, 0, number))


def _brier(rows: SharedRows, number: int) -> _Score:
    events.require_binary(rows.column(0))
    events.require_probability(rows.span(number), "The forecast or benchmark")
    losses, forecast = rows.date_sums(lambda outcome, p: [(p - (outcome > 0)) ** 2, p], 0, number)
    estimate = ratio(losses.sum(), rows.count)
    return _Score(estimate, losses - estimate * rows.date_sizes[rows.date_sizes > 0], forecast)


def sharpe_influence(excess: Floats) -> tuple[float, Floats]:
    """The Sharpe ratio of one period, and each period's influence on it."""
    average, spread = mean(excess), deviation(excess) or np.nan
    estimate, z = average / spread, (excess - average) / spread
    squares = z * z
    return estimate, z - estimate / 2 * (squares - mean(squares))


@entry_point
def auc_interval(
    outcome: Values,
    forecast: Values,
    benchmark: Values = None,
    *,
    horizon: int = 1,
    level: float = 0.95,
    block_size: int | None = None,
    draws: int = 2000,
    seed: int = 0,
) -> pd.Series:
    """Return a confidence interval for the area under the ROC curve.

    Parameters
    ----------
    outcome, forecast : Series or array
        By date, or by (date, entity). An outcome above zero is the event.
    benchmark : Series, array or number, optional
        Another forecast. The interval is then for the forecast's AUC less the benchmark's.
    horizon : int, default 1
        How many dates one outcome spans.
    level : float, default 0.95
        The confidence level.
    block_size : int, optional
        Use a studentised block bootstrap with blocks of this many dates. The default, the equal-weighted
        cosine variance, is more reliable in short samples.
    draws, seed : int
        The bootstrap's number of samples and its seed. They matter only with `block_size`.

    Returns
    -------
    Series
        The `estimate`, `low` and `high`. The bounds are NaN with fewer than four horizons, or blocks, of
        dates.
    """
    method = _Method(horizon, level, block_size, draws, seed)
    return _forecast_interval(_auc, outcome, forecast, benchmark, method, chance=0.5)


@entry_point
def brier_interval(
    outcome: Values,
    forecast: Values,
    benchmark: Values = None,
    *,
    horizon: int = 1,
    level: float = 0.95,
    block_size: int | None = None,
    draws: int = 2000,
    seed: int = 0,
) -> pd.Series:
    """Return a confidence interval for the Brier score.

    Parameters
    ----------
    outcome, forecast : Series or array
        Outcomes of 0 or 1 and their probabilities, by date or by (date, entity).
    benchmark : Series, array or number, optional
        Another forecast. The interval is then for the forecast's score less the benchmark's, where negative
        is better.
    horizon, level, block_size, draws, seed
        As in `auc_interval`.

    Returns
    -------
    Series
        The `estimate`, `low` and `high`.
    """
    method = _Method(horizon, level, block_size, draws, seed)
    return _forecast_interval(_brier, outcome, forecast, benchmark, method)


@entry_point
def sharpe_interval(
    returns: Values,
    benchmark: Values = None,
    *,
    cash: Values = None,
    horizon: int = 1,
    level: float = 0.95,
    block_size: int | None = None,
    draws: int = 2000,
    seed: int = 0,
    periods_per_year: float | None = None,
) -> pd.Series:
    """Return a confidence interval for the annualised Sharpe ratio.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, by period.
    benchmark : Series or array, optional
        Other returns. The interval is then for the Sharpe ratio less the benchmark's, both compounded
        between the dates that they share.
    cash : Series or number, optional
        The risk-free return of each period.
    horizon, level, block_size, draws, seed
        As in `auc_interval`.
    periods_per_year : float, optional
        By default, inferred from the index.

    Returns
    -------
    Series
        The `estimate`, `low` and `high`.
    """
    rival = {} if benchmark is None else {"benchmark": benchmark}
    table = by_period({"returns": returns, **rival}, cash=0.0 if cash is None else cash)
    *series, riskless = table.dropna().to_numpy().T
    estimate, influence = sharpe_influence(series[0] - riskless)
    if rival:
        other, its_influence = sharpe_influence(series[1] - riskless)
        estimate, influence = estimate - other, overlap.difference(influence, its_influence)
    margin = _Method(horizon, level, block_size, draws, seed).margin(influence)
    return (
        _interval(estimate, estimate - margin, estimate + margin)
        * year_length(table.index, periods_per_year) ** 0.5
    )
