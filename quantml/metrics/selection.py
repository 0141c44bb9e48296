"""Whether a strategy's record survives the luck of the sample and of being picked from many.

`horizon` is how many periods one return spans: 1 for a backtest, whose returns do not overlap.
"""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.values import Columns, Values, named_columns, numbers, require_between
from quantml.metrics import overlap
from quantml.metrics.intervals import sharpe_influence
from quantml.metrics.return_arrays import deviation
from quantml.metrics.returns import beside, excess
from quantml.metrics.rows import mean, ratio, slices
from quantml.tracebacks import entry_point

_CELLS = 200_000  # splits times strategies, worked on at a time
_STRATEGIES = 256  # whose returns are copied at a time
_MOST_BLOCKS = 20  # 184,756 splits


def _normal_score(values: Floats, bar: float, horizon: int) -> float:
    """How many standard errors the Sharpe ratio of one period is above a bar.

    The error allows for skewness and kurtosis, and for serial correlation where there is any.
    """
    from scipy.special import ndtri

    estimate, influence = sharpe_influence(values)
    if not overlap.is_testable(values, horizon) or np.isnan(estimate):
        return np.nan
    centred, n = values - mean(values), len(values)
    squares = centred * centred
    second = mean(squares)
    skewness, kurtosis = squares @ centred / n / second**1.5, squares @ squares / n / second**2
    variance = max(1 - skewness * estimate + (kurtosis - 1) / 4 * estimate**2, 0)
    score = ratio(estimate - bar, (variance / (n - 1)) ** 0.5)
    if overlap.span(influence, horizon) == 1:
        return score
    error, df = overlap.standard_error(influence, overlap.autocorrelation_time(influence, horizon))
    t = ratio(estimate - bar, error)
    return float(np.sign(t) * -ndtri(overlap.p_value(abs(t), df, 1)))


@entry_point
def probabilistic_sharpe(
    returns: Values,
    cash: Values = None,
    *,
    above: float = 0.0,
    horizon: int = 1,
    periods_per_year: float | None = None,
) -> float:
    """Return Bailey and López de Prado's confidence, from 0 to 1, that the Sharpe ratio exceeds a level.

    It allows for skewness and kurtosis, and for serial correlation where the returns show any.

    Parameters
    ----------
    returns : Series or array
        Simple returns as decimals, by period.
    cash : Series or number, optional
        The risk-free return of each period.
    above : float, default 0
        The annualised Sharpe ratio to beat.
    horizon : int, default 1
        How many periods one return spans.
    periods_per_year : float, optional
        By default, inferred from the index.

    Returns
    -------
    float
        NaN with fewer than four horizons of returns.
    """
    from scipy.special import ndtr

    require_between("above", above, -np.inf, np.inf)
    values, year = excess(returns, cash, periods_per_year if above else 1)
    return float(ndtr(_normal_score(values, above / year**0.5, horizon)))


@entry_point
def deflated_sharpe(
    returns: Values,
    trials: int | Iterable[float],
    cash: Values = None,
    *,
    horizon: int = 1,
    periods_per_year: float | None = None,
) -> float:
    """Return the confidence, from 0 to 1, that the Sharpe ratio beats the best of as many unskilled trials.

    Parameters
    ----------
    returns, cash, horizon, periods_per_year
        As in `probabilistic_sharpe`.
    trials : int or iterable of float
        The annualised Sharpe ratio of everything tried, this strategy included. A bare count takes the trials
        as independent, which sets a higher bar than is needed when they are alike.

    Returns
    -------
    float
        NaN with fewer than four horizons of returns.
    """
    if isinstance(trials, Iterable):
        trials = numbers(trials if isinstance(trials, np.ndarray) else list(trials), "trials")
    is_annual = isinstance(trials, np.ndarray) and _spread(trials) > 0
    return deflated(*excess(returns, cash, periods_per_year if is_annual else 1), trials, horizon)


def deflated(gains: Floats, year: float, trials: int | Floats, horizon: int = 1) -> float:
    """Return `deflated_sharpe` of returns over cash that have no gaps, given the periods in a year."""
    from scipy.special import ndtr

    count, spread = (len(trials), _spread(trials)) if isinstance(trials, np.ndarray) else (trials, np.nan)
    if np.isnan(spread):
        return float(ndtr(_normal_score(gains, 0, horizon) - _expected_best(count)))
    return float(ndtr(_normal_score(gains, spread * _expected_best(count) / year**0.5, horizon)))


def _spread(ratios: Floats) -> float:
    return deviation(ratios[~np.isnan(ratios)])


def _expected_best(count: int) -> float:
    """The expected largest of so many standard normal draws."""
    from scipy.special import ndtri

    require_count("The number of trials", count)
    if count == 1:
        return 0.0
    return -(1 - np.euler_gamma) * ndtri(1 / count) - np.euler_gamma * ndtri(np.exp(-1) / count)


class _Gains:
    """Each strategy's returns less the benchmark's or cash, on their shared dates."""

    def __init__(self, returns: Columns, over: Values, what: str) -> None:
        if (shared := _on_one_calendar(returns)) is not None:
            name, shortest, self._rows = shared
            lead = beside({repr(name): shortest}, over, what)  # which lines it up for all
            self._over = lead[what].to_numpy()
            if lead.index.equals(shortest.index) and np.isfinite(sum(map(np.sum, [self._over, *self._rows]))):
                return
        inputs = {repr(name): values for name, values in named_columns(returns, "returns").items()}
        *self._rows, self._over = beside(inputs, over, what).dropna().to_numpy().T

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of strategies and of periods."""
        return len(self._rows), len(self._over)

    def __iter__(self) -> Iterator[Floats]:
        """Yield them as strategy by period, in blocks, since a copy of them all may not fit in memory."""
        for rows in slices(len(self._rows), _STRATEGIES):
            block = np.array(self._rows[rows])
            yield np.subtract(block, self._over, out=block)


def _on_one_calendar(returns: Columns) -> tuple[Hashable, pd.Series, list[Floats]] | None:
    """If the series differ only in when they start: the shortest's name, itself, and all on its dates."""
    if isinstance(returns, pd.DataFrame) and not returns.empty and returns.columns.is_unique:
        return returns.columns[0], returns.iloc[:, 0], list(numbers(returns, "returns", finite=False).T)
    named = named_columns(returns, "returns")
    series = {name: own for name, own in named.items() if isinstance(own, pd.Series) and len(own)}
    if len(series) < len(named):
        return None
    name, shortest = min(series.items(), key=lambda item: len(item[1]))
    tail, indexes = slice(-len(shortest), None), {id(own.index): own.index for own in series.values()}
    if not all(own.is_monotonic_increasing and own[tail].equals(shortest.index) for own in indexes.values()):
        return None
    return name, shortest, [numbers(own, repr(key), finite=False)[tail] for key, own in series.items()]


@entry_point
def overfitting_probability(
    returns: Columns, cash: Values = None, *, blocks: int = 16, horizon: int = 1
) -> float:
    """Return the probability of backtest overfitting of Bailey, Borwein, López de Prado and Zhu.

    History is cut into blocks. Over every way to take half of them, this is how often the best Sharpe ratio
    in that half is below the median in the other; at the median counts half.

    Parameters
    ----------
    returns : DataFrame or dict
        A column for each strategy tried.
    cash, horizon
        As in `probabilistic_sharpe`.
    blocks : int, default 16
        An even number, up to 20.

    Returns
    -------
    float
        Near 0.5 when the strategies differ only by luck. NaN for one strategy, or for too few returns.
    """
    require_count("blocks", blocks, least=2)
    require_count("horizon", horizon)
    if blocks % 2 or blocks > _MOST_BLOCKS:
        raise InputError(f"blocks must be an even number up to {_MOST_BLOCKS}, not {blocks}.")
    gains = _Gains(returns, cash, "cash")
    strategies, n = gains.shape
    if strategies < 2 or n // blocks <= horizon:
        return np.nan
    moments = np.concatenate([_moments(some, blocks, horizon) for some in gains], axis=2)
    subsets = np.flatnonzero(np.bitwise_count(np.arange(2**blocks)) == blocks // 2)  # a bit for each block
    halves = (subsets[:, None] >> np.arange(blocks) & 1).astype(bool)
    batches = np.array_split(halves, -(-len(halves) // np.clip(_CELLS // strategies, 1, 500)))
    return sum(_overfitted(batch @ moments, ~batch @ moments) for batch in batches) / len(halves)


def _moments(gains: Floats, blocks: int, horizon: int) -> Floats:
    """Counts, sums and sums of squares, each as block by strategy. No return spans two blocks."""
    parts = [part[:, horizon - 1 :] for part in np.array_split(gains, blocks, axis=1)]
    return np.array([[(part**power).sum(axis=1) for part in parts] for power in (0, 1, 2)])


def _overfitted(inside: Floats, outside: Floats) -> float:
    """In how many splits the winner inside is below the median outside. Tied winners share the split."""
    trained, tested = _sharpes(inside), _sharpes(outside)
    winners = trained == trained.max(axis=1, keepdims=True)
    below = 0.5 + 0.5 * np.sign(np.median(tested, axis=1, keepdims=True) - tested)
    return float(((below * winners).sum(axis=1) / winners.sum(axis=1)).sum())


def _sharpes(moments: Floats) -> Floats:
    """Ratios that rank as Sharpe's do, from counts, sums and sums of squares. Cash scores zero."""
    count, total, squares = moments
    return (total / np.sqrt(count * squares + 1e-18)).round(12)


@entry_point
def spa(
    returns: Columns, benchmark: Values, *, horizon: int = 1, draws: int = 1000, seed: int = 0
) -> pd.Series:
    """Test whether the best of several strategies beats a benchmark: Hansen's superior predictive ability.

    The distribution of the largest t statistic comes from a rotation test, since a block bootstrap rejects
    too often in short samples. As in Hansen's consistent p-value, it leaves out clearly worse strategies.

    Parameters
    ----------
    returns : DataFrame or dict
        A column for each strategy tried. For forecasts, pass minus their losses, all on the same dates.
    benchmark : Series, array or number
        The returns to beat.
    horizon : int, default 1
        How many periods one return spans.
    draws, seed : int
        The number of random rotations, and their seed.

    Returns
    -------
    Series
        As from `diebold_mariano`. `estimate` is the highest mean return per period over the benchmark's, and
        `statistic` the highest t.
    """
    from scipy.special import ndtr, stdtr

    require_count("draws", draws)
    require_count("horizon", horizon)
    gains = _Gains(returns, benchmark, "benchmark")
    n, best, memories = gains.shape[1], -np.inf, []
    for means, is_risky, centred in map(_centred, gains):
        best = float(means.max(initial=best))
        memories += [overlap.longest_autocorrelation_time(centred, horizon)] if is_risky.any() else []
    if n < overlap.FEWEST_SPANS * horizon or not memories:
        return overlap.untested(best, horizon - 1, n)
    memory, parts = max(memories), []
    for means, is_risky, centred in map(_centred, gains):
        parts.append(overlap.cosine_terms(centred, memory, overwrite=True))
        parts[-1][:, 0] = means[is_risky]
    terms = np.concatenate(parts)
    t, df = ratio(terms[:, 0], np.sqrt(np.mean(terms[:, 1:] ** 2, axis=1))), terms.shape[1] - 1
    if np.isnan(t).any():
        return overlap.untested(best, horizon - 1, n)
    contends = (stdtr(df, t) > ndtr(-np.sqrt(2 * np.log(np.log(n))))) | (t == t.max())
    units = overlap.unit_length(terms[contends])
    largest = (units @ overlap.random_directions(df + 1, draws, seed)).max(axis=0)
    p_value = overlap.share_above(largest, units[:, 0].max())
    return overlap.result(best, t.max(), p_value, round(memory) - 1, n, df)


def _centred(gains: Floats) -> tuple[Floats, Mask, Floats]:
    """Each strategy's mean, whether it varies, and the gains less the mean of those that do."""
    n = gains.shape[1]
    means = ratio(gains.sum(axis=1), n)
    gains -= means[:, None]
    is_risky = np.sqrt(np.vecdot(gains, gains) / max(n - 1, 1)) > np.maximum(1e-13, 1e-12 * np.abs(means))
    return means, is_risky, gains if is_risky.all() else gains[is_risky]
