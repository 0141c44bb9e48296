"""How often each test in qm.metrics rejects at 5%: with nothing to find (size), and with skill (power).

Usage: python research/test_sizes/run.py [--trials 1500] [--seed 0]. Writes sizes.md beside this file.

A design simulates one sample and returns 1 if the test rejects, 0 if not, and NaN if it gives no answer.
With `skill` at zero, the null is true.
"""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr, ndtri

import quantml as qm

metrics = qm.metrics
LEVEL = 0.05
# The number of dates, and how many of them one outcome spans.
SAMPLES = [(120, 1), (480, 1), (60, 12), (120, 12), (240, 12), (480, 12)]
SKILL = {1: 0.25, 12: 0.6}  # by horizon, in standard deviations of the outcome's noise
SHARE = 0.25  # about the share of months with a recession in the year ahead
DRAWS = 399
Rng = np.random.Generator
Design = Callable[[Rng, int, int, float], float]
DESIGNS: list[Design] = []


def design(function: Design) -> Design:
    DESIGNS.append(function)
    return function


def summed(shocks: np.ndarray, horizon: int) -> np.ndarray:
    """Sums of the next `horizon` shocks, as returns over several months are, with the variance of one."""
    return np.lib.stride_tricks.sliding_window_view(shocks, horizon, axis=0).sum(axis=-1) / horizon**0.5


def overlapping(rng: Rng, n: int, horizon: int, *width: int) -> np.ndarray:
    """Standard normal outcomes that span `horizon` dates."""
    return summed(rng.normal(size=(n + horizon - 1, *width)), horizon)


def slow(rng: Rng, n: int, *width: int, rho: float = 0.95) -> np.ndarray:
    """A standard normal predictor that moves as slowly as a yield spread."""
    shocks = rng.normal(size=(n, *width))
    shocks[1:] *= (1 - rho**2) ** 0.5
    return lfilter([1], [1, -rho], shocks, axis=0)


def rejects(p_value: float) -> float:
    return np.nan if np.isnan(p_value) else float(p_value < LEVEL)


def excludes(interval: pd.Series, value: float) -> float:
    _, low, high = interval
    return np.nan if np.isnan(low) else float(not low <= value <= high)


@design
def diebold_mariano(rng: Rng, n: int, horizon: int, skill: float, lags: int | None = None) -> float:
    """Two slow forecasts, equally useless under the null."""
    first, second = slow(rng, n, 2).T
    outcome = skill * first + overlapping(rng, n, horizon)
    return rejects(
        metrics.diebold_mariano(outcome, 0.3 * first, 0.3 * second, horizon=horizon, lags=lags)["p_value"]
    )


def diebold_mariano_textbook(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """The same with `lags=horizon - 1`, for comparison. No verdict uses it."""
    return diebold_mariano(rng, n, horizon, skill, lags=horizon - 1)


@cache
def _panel_index(n: int) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([range(n), range(20)])


@design
def diebold_mariano_panel(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """The same for 20 entities that share a common shock."""
    first, second = ((slow(rng, n, 20) + slow(rng, n, 1)).ravel() for _ in range(2))
    noise = (overlapping(rng, n, horizon, 20) + overlapping(rng, n, horizon, 1)).ravel()
    outcome = pd.Series(skill * first + noise, _panel_index(n))
    return rejects(metrics.diebold_mariano(outcome, 0.2 * first, 0.2 * second, horizon=horizon)["p_value"])


def _informed(rng: Rng, n: int, horizon: int, skill: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An event on a quarter of the dates, and two probabilities of it, equally good under the null."""
    first, second = slow(rng, n, 2).T
    cut, tilt = ndtri(1 - SHARE), np.pi / 4 - skill
    weights = 0.5**0.5 * np.cos(tilt), 0.5**0.5 * np.sin(tilt)
    event = weights[0] * first + weights[1] * second + 0.5**0.5 * overlapping(rng, n, horizon) > cut
    own, rival = (
        ndtr((w * x - cut) / (1 - w**2) ** 0.5) for w, x in zip(weights, (first, second), strict=True)
    )
    return event, own, rival


@design
def diebold_mariano_events(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """The same for two probabilities of an event."""
    return rejects(metrics.diebold_mariano(*_informed(rng, n, horizon, skill), horizon=horizon)["p_value"])


@design
def clark_west(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """A regression on a slow predictor against the historical mean, both refitted on each date."""
    size = 120 + horizon + n
    x = slow(rng, size)
    y = skill * x + overlapping(rng, size, horizon)
    my, mx, mxy, mxx = ((v.cumsum() / np.arange(1, size + 1))[120:-horizon] for v in (y, x, x * y, x * x))
    forecast = my + (mxy - mx * my) / (mxx - mx**2) * (x[-n:] - mx)
    return rejects(metrics.clark_west(y[-n:], forecast, my, horizon=horizon)["p_value"])


@design
def pesaran_timmermann(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """A slow forecast of direction."""
    x = slow(rng, n)
    outcome = skill * x + overlapping(rng, n, horizon) + 0.2
    return rejects(metrics.pesaran_timmermann(outcome, x, horizon=horizon)["p_value"])


def _states(rng: Rng, n: int, skill: float) -> tuple[np.ndarray, np.ndarray]:
    """A state that lasts far longer than the horizon, as recessions do, and a slow signal of it."""
    x, noise = slow(rng, n, 2).T
    return skill * x + (1 - skill**2) ** 0.5 * noise - 0.8, x - 0.8


@design
def pesaran_timmermann_states(rng: Rng, n: int, horizon: int, skill: float) -> float:
    return rejects(metrics.pesaran_timmermann(*_states(rng, n, skill), horizon=horizon)["p_value"])


@design
def rank_ic(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """A slow signal for 20 entities. Each date holds 20 observations, so it gets a quarter of the skill."""
    signal = slow(rng, n, 20)
    returns = skill / 4 * signal + overlapping(rng, n, horizon, 20)
    return rejects(
        metrics.ic_summary(pd.DataFrame(signal), pd.DataFrame(returns), horizon=horizon)["p_value"]
    )


@design
def factor_alpha(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Returns that are one factor plus noise."""
    factor, noise = overlapping(rng, n, horizon, 2).T
    returns = skill + factor + noise
    table = metrics.factor_alpha(returns, {"market": factor}, horizon=horizon, periods_per_year=12)
    return rejects(table.loc["alpha", "p_value"])


@cache
def _true_scores() -> tuple[float, float]:
    """The AUC and the Brier score of `_informed` under the null, from a very long sample."""
    event, probability, _ = _informed(np.random.default_rng(0), 4_000_000, 1, 0)
    return metrics.auc(event, probability), metrics.brier(event, probability)


@design
def auc_interval(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Size is how often the interval misses the true AUC of 0.74, and power how often it excludes 0.5."""
    interval = metrics.auc_interval(*_informed(rng, n, horizon, skill)[:2], horizon=horizon)
    return excludes(interval, 0.5 if skill else _true_scores()[0])


@design
def auc_chance(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """A slow signal of direction, against an AUC of 0.5."""
    x = slow(rng, n)
    return excludes(metrics.auc_interval(skill * x + overlapping(rng, n, horizon), x, horizon=horizon), 0.5)


@design
def auc_chance_states(rng: Rng, n: int, horizon: int, skill: float) -> float:
    return excludes(metrics.auc_interval(*_states(rng, n, skill), horizon=horizon), 0.5)


@design
def auc_difference(rng: Rng, n: int, horizon: int, skill: float) -> float:
    return excludes(metrics.auc_interval(*_informed(rng, n, horizon, skill), horizon=horizon), 0)


@design
def brier_interval(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Size is how often it misses the true score, and power how often it excludes the base rate's."""
    interval = metrics.brier_interval(*_informed(rng, n, horizon, skill)[:2], horizon=horizon)
    return excludes(interval, SHARE * (1 - SHARE) if skill else _true_scores()[1])


@design
def brier_difference(rng: Rng, n: int, horizon: int, skill: float) -> float:
    return excludes(metrics.brier_interval(*_informed(rng, n, horizon, skill), horizon=horizon), 0)


@design
def sharpe_interval(rng: Rng, n: int, horizon: int, skill: float) -> float:
    returns = 0.15 + skill + overlapping(rng, n, horizon)
    return excludes(metrics.sharpe_interval(returns, horizon=horizon, periods_per_year=1), 0.15)


@design
def sharpe_fat_tails(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Returns whose volatility moves slowly, with a kurtosis of 8."""
    size = n + horizon - 1
    shocks = rng.normal(size=size) * np.exp(0.5 * slow(rng, size) - 0.25)
    returns = skill + summed(shocks, horizon)
    return excludes(metrics.sharpe_interval(returns, horizon=horizon, periods_per_year=1), 0)


@design
def sharpe_difference(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Two correlated strategies, with the same Sharpe ratio under the null."""
    first, second = (0.2 + overlapping(rng, n, horizon, 2) + overlapping(rng, n, horizon, 1)).T
    first = first + 2**0.5 * skill
    return excludes(metrics.sharpe_interval(first, 2 * second, horizon=horizon, periods_per_year=1), 0)


@design
def probabilistic_sharpe(rng: Rng, n: int, horizon: int, skill: float) -> float:
    return rejects(1 - metrics.probabilistic_sharpe(skill + overlapping(rng, n, horizon), horizon=horizon))


@design
def deflated_sharpe(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """The best of 20 strategies, of which at most one has skill, given all their Sharpe ratios."""
    tried = overlapping(rng, n, horizon, 20)
    tried[:, 0] += skill
    ratios = tried.mean(axis=0) / tried.std(axis=0, ddof=1)
    best = tried[:, ratios.argmax()]
    return rejects(1 - metrics.deflated_sharpe(best, ratios, horizon=horizon, periods_per_year=1))


@design
def deflated_sharpe_count(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """The same, given only the number of trials."""
    tried = overlapping(rng, n, horizon, 20)
    tried[:, 0] += skill
    best = tried[:, (tried.mean(axis=0) / tried.std(axis=0)).argmax()]
    return rejects(1 - metrics.deflated_sharpe(best, 20, horizon=horizon))


@design
def spa(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Five strategies, of which at most one has skill."""
    tried = overlapping(rng, n, horizon, 5)
    tried[:, 0] += 2**0.5 * skill
    benchmark, seed = overlapping(rng, n, horizon), int(rng.integers(2**32))
    test = metrics.spa(dict(enumerate(tried.T)), benchmark, horizon=horizon, draws=DRAWS, seed=seed)
    return rejects(test["p_value"])


@design
def model_confidence_set(rng: Rng, n: int, horizon: int, skill: float) -> float:
    """Any of four slow forecasts is left out. At most one has skill."""
    signals = slow(rng, n, 4).T
    outcome, seed = skill * signals[0] + overlapping(rng, n, horizon), int(rng.integers(2**32))
    forecasts = dict(enumerate(0.3 * signals))
    table = metrics.model_confidence_set(outcome, forecasts, horizon=horizon, draws=DRAWS, seed=seed)
    return rejects(table["p_value"].min())


def simulate(
    design: Design, n: int, horizon: int, skill: float, trials: int, seed: int = 0
) -> tuple[float, float]:
    """Of the trials with an answer, the share that reject; and the share of all trials with no answer."""
    rng = np.random.default_rng([seed, n, horizon, *design.__name__.encode()])
    results = np.array([design(rng, n, horizon, skill) for _ in range(trials)])
    return float(np.nanmean(results)), float(np.isnan(results).mean())


def cell(design: Design, n: int, horizon: int, trials: int, seed: int) -> str:
    """Size / power in percent, followed by the share of null samples with no answer if there are any."""
    size, unanswered = simulate(design, n, horizon, 0, trials, seed)
    power, _ = simulate(design, n, horizon, SKILL[horizon], max(trials // 6, 1), seed + 1)
    return f"{100 * size:.1f} / {100 * power:.0f}" + (f" ({100 * unanswered:.1f} NaN)" if unanswered else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1500, help="for size; power gets a sixth as many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    designs = [*DESIGNS, diebold_mariano_textbook]
    table = pd.DataFrame(
        [[cell(design, *sample, options.trials, options.seed) for sample in SAMPLES] for design in designs],
        pd.Index([design.__name__ for design in designs], name="Size / power, %"),
        [f"n={n}, h={horizon}" for n, horizon in SAMPLES],
    )
    print(qm.export_table(table, Path(__file__).with_name("sizes.md")).read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
