"""Inference about the mean of a series whose neighbouring values overlap or persist.

Tests and intervals use the equal-weighted cosine (EWC) variance of Lazarus, Lewis, Stock and Watson (2018):

1. Measure the series' memory: how many dates carry as much information as one independent observation.
2. Take its discrete cosine transform. The first term is the mean. The next few are close to independent
   normal draws with the same variance as the mean, and are centred on zero whatever the mean is.
3. Keep 0.4 n^(2/3) of those, as the authors advise, but at most one for every two independent observations.
   Memory makes the faster cosines too small, so scale each up by what an AR(1) with that memory would lose.
4. Their mean square is the variance, and the statistic follows Student's t with one degree of freedom each.

The limit and the scaling in step 3 are our additions, for outcomes that overlap. Newey-West t statistics are
here too, because papers report them. In short samples they overstate the evidence.
"""

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import require_count
from quantml.metrics.rows import mean, ratio

FEWEST_SPANS = 4  # with fewer non-overlapping stretches than this, no variance can be trusted
_DIRECT_PAIRS = 16
_DIRECT_LAGS = 128  # beyond which a Fourier transform is quicker
_RESULT = pd.Index(["estimate", "statistic", "p_value", "lags", "n", "df"])


def autocovariances(values: Floats, lags: int | None = None) -> Floats:
    """At every lag from zero up to `lags`, by default all, each divided by the length of the series."""
    from scipy.fft import next_fast_len

    n, centred = len(values), values - mean(values)
    lags = n - 1 if lags is None else min(lags, n - 1)
    if lags <= _DIRECT_LAGS:
        return np.correlate(np.concatenate([centred, np.zeros(lags)]), centred) / n
    size = next_fast_len(n + lags, real=True)
    return np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2, size)[: lags + 1] / n


def is_flat(values: Floats) -> bool:
    """Whether the values differ by no more than rounding."""
    if not len(values):
        return True
    low, high = values.min(), values.max()
    return bool(high - low <= 1e-12 * max(-low, high))


def difference(first: Floats, second: Floats) -> Floats:
    """One series less another; exactly zero if they differ only by rounding, which a test would magnify."""
    gap = first - second
    return gap if np.abs(gap).max(initial=0) > 1e-10 * np.abs(first).max(initial=0) else 0 * gap


def is_testable(values: Floats, horizon: int) -> bool:
    """Whether the series varies and is long enough to show by how much."""
    require_count("horizon", horizon)
    return len(values) >= FEWEST_SPANS * horizon and not is_flat(values)


def autocorrelation_time(values: Floats, at_least: float = 1) -> float:
    """The series' memory: the sum of its autocorrelations over all lags, both ways. White noise has 1.

    The sum stops at the first pair of lags that adds nothing (Geyer's rule), and is scaled up for what
    subtracting the sample mean took from each term.
    """
    if is_flat(values):
        return at_least
    n = len(values)
    for lags in (2 * _DIRECT_PAIRS, None):  # most sums stop within a few lags
        covariances = autocovariances(values, lags)
        pairs = covariances[: len(covariances) // 2 * 2].reshape(-1, 2).sum(axis=1)
        if (count := int(np.append(pairs > 0, False).argmin())) < len(pairs):
            break
    total = 2 * pairs[:count].sum() / covariances[0] - 1
    return max(at_least, float(total * (1 + (4 * count - 1) / n)))


def longest_autocorrelation_time(centred: Floats, at_least: float = 1) -> float:
    """The largest `autocorrelation_time` among rows that vary and have a mean of zero.

    Most sums stop within a few lags, so those are taken directly, for all rows that are still going.
    """
    n, rows, longest = centred.shape[1], centred, at_least
    variance, total = np.vecdot(rows, rows), np.zeros(len(rows))
    for count in range(min(_DIRECT_PAIRS, n // 2)):
        even = np.vecdot(rows[:, : n - 2 * count], rows[:, 2 * count :]) if count else variance
        pair = (even + np.vecdot(rows[:, : n - 2 * count - 1], rows[:, 2 * count + 1 :])) / variance
        goes_on = pair > 0
        longest = ((2 * total[~goes_on] - 1) * (1 + (4 * count - 1) / n)).max(initial=longest)
        total = total + pair
        if not goes_on.all():
            rows, variance, total = rows[goes_on], variance[goes_on], total[goes_on]
        if not len(rows):
            break
    return max([float(longest), *map(autocorrelation_time, rows)])


def cosine_terms(values: Floats, memory: float, *, overwrite: bool = False) -> Floats:
    """Along the last axis: the mean, then a term per degree of freedom, each with the mean's variance."""
    from scipy.fft import dct

    n = values.shape[-1]
    memory = min(memory, n)
    df = max(1, int(min(0.4 * n ** (2 / 3), n / (2 * memory))))
    shortfall = 1 + (memory**2 - 1) * np.sin(np.pi * np.arange(df + 1) / (2 * n)) ** 2
    return dct(values, norm="ortho", overwrite_x=overwrite)[..., : df + 1] * np.sqrt(shortfall / n)


def standard_error(values: Floats, memory: float) -> tuple[float, int]:
    """The EWC standard error of the mean, and its degrees of freedom."""
    terms = cosine_terms(values, memory)[1:]
    return mean(terms**2) ** 0.5, len(terms)


def mean_test(
    values: Floats, horizon: int, *, sides: int, least_memory: float = 1, least_error: float = 0
) -> pd.Series:
    """Test that the mean is zero, against its being above zero (one side) or either way (two).

    A caller that knows more than the series shows can set a floor under its memory or its standard error.
    """
    if not is_testable(values, horizon):
        return untested(mean(values), horizon - 1, len(values))
    memory = autocorrelation_time(values, max(horizon, least_memory))
    error, df = standard_error(values, memory)
    t = ratio(mean(values), max(error, least_error))
    return result(mean(values), t, p_value(t, df, sides), round(memory) - 1, len(values), df)


def p_value(t: float, df: float, sides: int) -> float:
    """The chance of a t statistic above this one (one side) or further from zero (two)."""
    from scipy.special import stdtr

    return float(sides * stdtr(df, -abs(t) if sides == 2 else -t))


def result(estimate: float, statistic: float, p_value: float, lags: int, n: int, df: float) -> pd.Series:
    """A test's result. `n` counts dates, and `df` is infinite for a normal statistic."""
    values = [estimate, statistic, p_value, lags, n, df]
    return pd.Series(np.array(values, dtype=float), _RESULT.copy())


def untested(estimate: float, lags: int, n: int) -> pd.Series:
    """The result for a sample that is too short or too uniform to test."""
    return result(estimate, np.nan, np.nan, lags, n, np.nan)


def unit_length(terms: Floats) -> Floats:
    """Each vector along the last axis over its length. Of `cosine_terms`, the first entry then ranks as t."""
    return ratio(terms, np.linalg.norm(terms, axis=-1, keepdims=True))


def random_directions(size: int, draws: int, seed: int) -> Floats:
    """Unit vectors, as entry by draw, for a rotation test of several means at once.

    Where the means are zero, the first of the `cosine_terms` is distributed like any other direction among
    them. So projecting every series on one random direction draws all their statistics under the null, with
    their correlation and with the noise in their standard errors, which a block bootstrap leaves out.
    """
    return unit_length(np.random.default_rng(seed).normal(size=(draws, size))).T


def share_above(simulated: Floats, observed: float) -> float:
    """A simulated p-value. The observed statistic counts as a draw, so it is never zero."""
    return (1 + np.count_nonzero(simulated >= observed)) / (1 + len(simulated))


def span(values: Floats, horizon: int) -> int:
    """How many dates apart two values must be to count as unrelated.

    That is the horizon, unless the series shows a longer memory at the 1% level. A strong one, as in the
    errors of a recession forecast, lasts until the autocorrelation is under 0.05. A faint one, which slowly
    moving forecasts leave, shows only in the sum over the next root-n lags, and adds that many.
    """
    require_count("horizon", horizon)
    n = len(values)
    if n <= horizon or is_flat(values):
        return horizon
    extra, window = 0, int(n**0.5)
    covariances = autocovariances(values, horizon + window - 1)
    within, beyond = covariances[:horizon] / covariances[0], covariances[horizon:] / covariances[0]
    if beyond[0] > 2.33 * ((2 * within @ within - 1) / n) ** 0.5:  # Bartlett's standard error
        later = beyond if beyond.min() < 0.05 else autocovariances(values)[horizon:] / covariances[0]
        extra = int((later < 0.05).argmax())
    if beyond.sum() > 2.33 * max(2 * within.sum() - 1, 1) * (window / n) ** 0.5:
        extra = max(extra, window)
    return max(horizon, min(horizon + extra, n // (2 * FEWEST_SPANS)))


def bandwidth(values: Floats, horizon: int) -> int:
    """One more than the lags of a Newey-West variance.

    Bartlett's weights fall from the first lag, so stopping at the overlap would miss a third of the variance.
    """
    n = len(values)
    lags = max(int(4 * (n / 100) ** (2 / 9)), 3 * (span(values, horizon) - 1))
    return max(1, min(lags + 1, n // 3))


def newey_west_variance(values: Floats, lags: int) -> float:
    """Newey and West's estimate of the long-run variance."""
    covariances = autocovariances(values, lags)
    return float(2 * covariances @ (1 - np.arange(lags + 1) / (lags + 1)) - covariances[0])


def newey_west_t(values: Floats, horizon: int, *, lags: int | None = None) -> float:
    """The mean over its Newey-West standard error, by default with lags that follow the horizon."""
    if not is_testable(values, horizon):
        return np.nan
    lags = bandwidth(values, horizon) - 1 if lags is None else lags
    return ratio(mean(values), np.sqrt(newey_west_variance(values, lags) / len(values)))
