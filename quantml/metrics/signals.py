"""How well a signal orders the entities on each date.

`signal` and `returns` are frames of date by entity, or Series indexed by (date, entity). The return beside a
signal is the one earned after it, as in a study's outcomes. `horizon` is how many dates that return spans.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, require_count
from quantml.metrics.overlap import mean_test, newey_west_t
from quantml.metrics.ranks import centred_ranks, correlation, sort_with_ties
from quantml.metrics.returns import deviation
from quantml.metrics.rows import comparable, date_codes, mean, numbers, positions, ratio, require_unique

Panel: TypeAlias = pd.DataFrame | pd.Series


def _wide(panel: Any, what: str) -> pd.DataFrame:
    """Date by entity, in date order."""
    if isinstance(panel, pd.DataFrame) and panel.index.nlevels == 1:
        frame = panel.set_axis(comparable(panel.index, timed=True))
        require_unique(frame.index, what)
        require_unique(frame.columns, what)
        return frame if frame.index.is_monotonic_increasing else frame.sort_index()
    if isinstance(panel, pd.DataFrame):
        panel = panel.squeeze(axis=1)
    if not isinstance(panel, pd.Series) or panel.index.nlevels != 2:
        raise InputError(
            f"{what} must be a frame of date by entity, or one Series indexed by (date, entity)."
        )
    index = comparable(panel.index).remove_unused_levels()
    (rows, dates), columns, entities = date_codes(index), index.codes[1], index.levels[1]
    if (columns < 0).any():
        raise InputError(f"{what} has no entity in row {columns.argmin() + 1}. Fill it in or drop the row.")
    cells = rows * len(entities) + columns
    grid = np.full(len(dates) * len(entities), np.nan)
    grid[cells] = 0
    if np.count_nonzero(grid == 0) < len(cells):
        require_unique(index, what)
    grid[cells] = numbers(panel, what)
    return pd.DataFrame(
        grid.reshape(len(dates), len(entities)), dates.rename(index.names[0]), entities, copy=False
    )


def _grids(signal: Panel, returns: Panel) -> tuple[pd.Index, Floats, Floats]:
    """The signal's dates, and both inputs as arrays on its dates and entities."""
    signal, returns = _wide(signal, "signal"), _wide(returns, "returns")
    for own, wanted in zip(returns.axes, signal.axes, strict=True):
        positions(own, wanted, "returns", "signal")  # refuses labels that have nothing in common
    returns = returns.reindex(index=signal.index, columns=signal.columns)
    scores, gains = numbers(signal, "signal"), numbers(returns, "returns")
    return signal.index, np.ascontiguousarray(scores), np.ascontiguousarray(gains)


def _ics(scores: Floats, gains: Floats) -> Floats:
    ics = np.empty(len(scores))
    for date, (score, gain) in enumerate(zip(scores, gains, strict=True)):
        both = ~np.isnan(score + gain)
        ics[date] = correlation(centred_ranks(score[both]), centred_ranks(gain[both]))
    return ics


def _summary(ics: Floats, horizon: int) -> dict[str, float]:
    ics = ics[~np.isnan(ics)]
    return {
        "mean": mean(ics),
        "std": deviation(ics),
        "t": newey_west_t(ics, horizon),
        "p_value": mean_test(ics, horizon, sides=2)["p_value"],
        "share_positive": mean(ics > 0),
        "n": len(ics),
    }


def rank_ic(signal: Panel, returns: Panel) -> pd.Series:
    """Return the rank information coefficient: Spearman's correlation of signal and return on each date.

    Parameters
    ----------
    signal, returns : DataFrame or Series
        Date by entity, or indexed by (date, entity). The return beside a signal is the one earned after it.

    Returns
    -------
    Series
        By date. NaN where the signal or the return is the same for every entity.

    Examples
    --------
    >>> signal = pd.DataFrame({"A": [1], "B": [2], "C": [3]}, pd.to_datetime(["2024-01-31"]))
    >>> rank_ic(signal, signal * -0.01).tolist()
    [-1.0]
    """
    dates, scores, gains = _grids(signal, returns)
    return pd.Series(_ics(scores, gains), dates, name="rank_ic")


def ic_summary(signal: Panel, returns: Panel, *, horizon: int = 1) -> pd.Series:
    """Summarise the rank IC over the dates on which it is defined.

    Parameters
    ----------
    signal, returns : DataFrame or Series
        As in `rank_ic`.
    horizon : int, default 1
        How many dates one return spans.

    Returns
    -------
    Series
        The `mean`, `std`, Newey-West `t`, two-sided `p_value`, `share_positive` and number of dates `n`.
        The p-value uses the equal-weighted cosine variance, so it is more reliable than the t.
    """
    return pd.Series(_summary(_ics(*_grids(signal, returns)[1:]), horizon))


def ic_decay(
    signal: Panel, returns: Panel, lags: Iterable[int] = range(12), *, horizon: int = 1
) -> pd.DataFrame:
    """Summarise the rank IC of each signal against later and later returns.

    Parameters
    ----------
    signal, returns, horizon
        As in `ic_summary`.
    lags : iterable of int, default range(12)
        By how many of the signal's dates the returns are later.

    Returns
    -------
    DataFrame
        A row of `ic_summary` for each `lag`.
    """
    if not isinstance(lags, Iterable):
        raise InputError(f"lags must list the lags, as in range(12), not be {lags!r}.")
    _, scores, gains = _grids(signal, returns)
    rows = {}
    for lag in lags:
        require_count("Each lag", lag, least=0)
        later = gains[lag:]
        rows[lag] = _summary(_ics(scores[: len(later)], later), horizon)
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="lag"))


def _sorted(score: Floats, quantiles: int) -> tuple[Days, Days, Days] | None:
    """The entities in order of signal, the edges of its runs of ties, and the edges of the quantiles.

    The quantiles are those of `pandas.qcut`. They are formed from all that have a signal, since who will have
    a return is not known yet. There are none on a date with fewer entities than quantiles.
    """
    present = np.flatnonzero(~np.isnan(score))
    if len(present) < quantiles:
        return None
    order, edges = sort_with_ties(score[present])
    cuts = np.arange(quantiles + 1) * (len(present) - 1) // quantiles + 1
    cuts[0] = 0
    return present[order], edges, cuts


def _totals(values: Any, edges: Days, cuts: Days) -> Floats:
    """The sum of sorted values in each quantile. A run of ties that spans a cut is shared in proportion."""
    if (edges[edges.searchsorted(cuts)] == cuts).all():
        return np.add.reduceat(values, cuts[:-1], dtype=float)
    running = np.append(0.0, np.add.reduceat(values, edges[:-1], dtype=float).cumsum())
    return np.diff(np.interp(cuts, edges, running))


def _quantile_returns(dates: pd.Index, scores: Floats, gains: Floats, quantiles: int) -> pd.DataFrame:
    require_count("quantiles", quantiles, least=2)
    if quantiles > 1000:
        raise InputError(f"quantiles={quantiles} is beyond the limit of 1000. Ask for fewer.")
    sums, counts = np.zeros((2, len(dates), quantiles))
    tied = np.zeros(len(dates), dtype=bool)
    for date, (score, gain) in enumerate(zip(scores, gains, strict=True)):
        if (sort := _sorted(score, quantiles)) is not None:
            order, edges, cuts = sort
            earned = gain[order]
            missing = np.isnan(earned)
            earned[missing] = 0  # and left out of the count
            sums[date], counts[date] = _totals(earned, edges, cuts), _totals(~missing, edges, cuts)
            tied[date] = len(edges) == 2
    means = ratio(sums, counts)
    means[tied] = means[tied, :1]  # equal but for rounding
    table = pd.DataFrame(means, dates, range(1, quantiles + 1))
    return table.assign(spread=means[:, -1] - means[:, 0], tied=tied)


def quantile_returns(signal: Panel, returns: Panel, quantiles: int = 5) -> pd.DataFrame:
    """Return the mean return of each quantile of the signal, by date.

    Entities whose tie spans several quantiles count in each, in proportion.

    Parameters
    ----------
    signal, returns : DataFrame or Series
        As in `rank_ic`.
    quantiles : int, default 5
        How many groups to form on each date.

    Returns
    -------
    DataFrame
        Date by quantile, from 1 (lowest signal) up, then the top less bottom `spread`. A date on which all
        signals are equal has a spread of zero, and is flagged in the column `tied`.
    """
    return _quantile_returns(*_grids(signal, returns), quantiles)


def _turnover(scores: Floats, quantiles: int) -> Floats:
    """The mean share of each quantile that was not in it on the date before."""
    shares, before = [], None
    for score in scores:
        member = None
        if (sort := _sorted(score, quantiles)) is not None:
            order, edges, cuts = sort
            sizes = np.diff(edges)
            start, size = np.full(len(score), np.inf), np.ones(len(score))
            start[order], size[order] = edges[:-1].repeat(sizes), sizes.repeat(sizes)
            member = np.diff(((cuts[:, None] - start) / size).clip(0, 1), axis=0)
            if before is not None:
                shares.append((member - before).clip(min=0).sum(axis=1) / np.diff(cuts))
        before = member
    return np.mean(shares, axis=0) if shares else np.full(quantiles, np.nan)


def quantile_table(signal: Panel, returns: Panel, quantiles: int = 5, *, horizon: int = 1) -> pd.DataFrame:
    """Summarise `quantile_returns` over all dates.

    Parameters
    ----------
    signal, returns, quantiles
        As in `quantile_returns`.
    horizon : int, default 1
        How many dates one return spans.

    Returns
    -------
    DataFrame
        A row for each quantile and for the `spread`. Columns: the `mean` return, its Newey-West `t`,
        `hit_rate` (the share of the quantile's entities whose return is up; for the spread, of dates),
        `turnover` (the share of members that are new on a date; for the spread, the mean of its two ends)
        and the number of dates `n`.
    """
    dates, scores, gains = _grids(signal, returns)
    earned = _quantile_returns(dates, scores, gains, quantiles).drop(columns="tied")
    up = _quantile_returns(dates, scores, np.where(np.isnan(gains), np.nan, gains > 0), quantiles)
    series = [values.dropna().to_numpy() for _, values in earned.items()]
    turnover = _turnover(scores, quantiles)
    columns = {
        "mean": [mean(values) for values in series],
        "t": [newey_west_t(values, horizon) for values in series],
        "hit_rate": [*up.iloc[:, :quantiles].mean(), mean(series[-1] > 0)],
        "turnover": [*turnover, turnover[[0, -1]].mean()],
        "n": [len(values) for values in series],
    }
    return pd.DataFrame(columns, earned.columns.rename("quantile"))
