"""How well a signal orders the entities on each date.

`signal` and `returns` are frames of date by entity, or Series indexed by (date, entity). The return beside a
signal is the one earned after it, as in a study's outcomes. `horizon` is how many dates that return spans.

A date is thin if it holds at most a tenth of the largest number of entities in the ten days up to it. It is
no cross-section: it is left out, and counted in the result's ``attrs["thin_dates"]``.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.calendar import LONGEST_CLOSURE
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.labels import (
    date_codes,
    date_first,
    entity_codes,
    level,
    positions,
    require_distinct,
    require_unique,
)
from quantml.inputs.values import numbers
from quantml.metrics.overlap import mean_test, newey_west_t
from quantml.metrics.ranks import correlation, rank_correlations, sort_with_ties
from quantml.metrics.return_arrays import deviation
from quantml.metrics.rows import BLOCK, DateGroups, mean, ratio, slices, thin_dates, with_thin_count
from quantml.tracebacks import entry_point

Panel: TypeAlias = pd.DataFrame | pd.Series


class _Panel:
    """A user's panel, wide or long, from which a few dates at a time are read as date by entity."""

    def __init__(self, panel: Panel, what: str) -> None:
        if isinstance(panel, pd.DataFrame) and panel.index.nlevels > 1:
            panel = panel.squeeze(axis=1)
        if not isinstance(panel, Panel) or panel.ndim + panel.index.nlevels != 3:
            raise InputError(
                f"{what} must be a frame of date by entity, or one Series indexed by (date, entity)."
            )
        index = date_first(panel.index)
        codes, self.dates = date_codes(index, what)
        labels = level(index, 0, what)[1]
        self.periods = labels.sort_values() if isinstance(labels, pd.PeriodIndex) else self.dates
        self._panel, self._what, self._groups = panel, what, DateGroups(codes, len(self.dates))
        if isinstance(panel, pd.DataFrame):
            require_unique(index, what, codes)
            require_distinct(panel.columns, what)
            self.entities = panel.columns
        else:
            self._entity, self.entities = entity_codes(index, what)

    def read(self, dates: Days) -> Floats:
        """Return the values on these numbered dates. The number -1 gives a row of NaN."""
        found, shape = np.flatnonzero(dates >= 0), (len(dates), len(self.entities))
        if not len(found):
            return np.full(shape, np.nan)
        rows = self._groups.rows(dates[found])
        block = self._panel.iloc[rows]
        values = numbers(block, self._what)
        if block.ndim == 2:
            cells = found
            if len(found) == len(dates):
                return np.ascontiguousarray(values)
        else:
            cells = (found * shape[1]).repeat(self._groups.sizes[dates[found]]) + self._entity[rows]
            if (cells[1:] > cells[:-1]).all():
                if len(cells) == shape[0] * shape[1]:
                    return values.reshape(shape)
            elif np.bincount(cells).max() > 1:
                require_unique(block.index, self._what, cells)
        grid = np.full(shape, np.nan)
        (grid if block.ndim == 2 else grid.ravel())[cells] = values
        return grid


class _CrossSections:
    """A signal and its returns, on the signal's dates and entities."""

    def __init__(self, signal: Panel, returns: Panel) -> None:
        self._signal, self._returns = own, other = _Panel(signal, "signal"), _Panel(returns, "returns")
        self.dates = own.dates
        self._rows = positions(other.periods, own.periods, "returns", "signal")
        self._columns = positions(other.entities, own.entities, "returns", "signal")
        self.is_thin = np.zeros(len(self.dates), dtype=bool)

    def __iter__(self) -> Iterator[tuple[int, Floats, Floats]]:
        """Yield the number, signals and returns of each date that is not thin."""
        for block, scores, gains in self.blocks():
            for row in np.flatnonzero(~self.is_thin[block]):
                yield block.start + row, scores[row], gains[row]

    def blocks(self) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield the signals and the returns, a block of dates at a time, and mark them in `is_thin`."""
        dates, counts = np.arange(len(self.dates)), np.zeros(len(self.dates), dtype=int)
        width = len(self._returns.entities)
        is_alike = np.array_equal(self._columns, np.arange(width))
        for block in slices(len(dates), max(2 * BLOCK // max(width, len(self._columns), 1), 1)):
            gains = self._returns.read(self._rows[dates[block]])
            if not is_alike:
                gains = np.column_stack([gains, np.full(len(gains), np.nan)]).take(self._columns, axis=1)
            scores = self._signal.read(dates[block])
            has_score = ~np.isnan(scores)
            pairs = _count(has_score & ~np.isnan(gains))
            counts[block] = pairs if pairs.all() else np.where(pairs, pairs, _count(has_score))
            recent = slice(max(block.start - LONGEST_CLOSURE, 0), block.stop)
            self.is_thin[block] = thin_dates(self.dates[recent], counts[recent])[-len(scores) :]
            yield block, scores, gains

    def noted(self, result: Panel, *, visibly: bool = False) -> Panel:
        """Return a result with the number of thin dates: in its attrs, and as an entry if there are any."""
        count = int(self.is_thin.sum())
        if visibly and count:
            result["thin_dates"] = count
        return with_thin_count(result, count)


def _count(cells: Mask) -> Days:
    return cells.sum(axis=1, dtype=np.int32)


def _ics(sections: _CrossSections) -> Floats:
    ics = np.full(len(sections.dates), np.nan)
    for block, scores, gains in sections.blocks():
        both = ~(np.isnan(scores) | np.isnan(gains))
        gain, score = (table.ravel() if both.all() else table[both] for table in (gains, scores))
        ics[block] = rank_correlations(np.append(0, _count(both).cumsum()), gain, [score])[0]
    return np.where(sections.is_thin, np.nan, ics)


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


@entry_point
def rank_ic(signal: Panel, returns: Panel) -> pd.Series:
    """Return the rank information coefficient: Spearman's correlation of signal and return on each date.

    Parameters
    ----------
    signal, returns : DataFrame or Series
        Date by entity, or indexed by (date, entity). The return beside a signal is the one earned after it.

    Returns
    -------
    Series
        By date. NaN where the signal or the return is the same for every entity, and on thin dates,
        which hold almost none of the panel. ``attrs["thin_dates"]`` counts those.

    Examples
    --------
    >>> signal = pd.DataFrame({"A": [1], "B": [2], "C": [3]}, pd.to_datetime(["2024-01-31"]))
    >>> rank_ic(signal, signal * -0.01).tolist()
    [-1.0]
    """
    sections = _CrossSections(signal, returns)
    return sections.noted(pd.Series(_ics(sections), sections.dates, name="rank_ic"))


@entry_point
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
        The p-value uses the equal-weighted cosine variance, so it is more reliable than the t. If thin
        dates were left out, `thin_dates` counts them.
    """
    sections = _CrossSections(signal, returns)
    return sections.noted(pd.Series(_summary(_ics(sections), horizon)), visibly=True)


@entry_point
def ic_decay(
    signal: Panel, returns: Panel, lags: Iterable[int] = range(12), *, horizon: int = 1
) -> pd.DataFrame:
    """Summarise the rank IC of each signal against later and later returns.

    Parameters
    ----------
    signal, returns, horizon
        As in `ic_summary`.
    lags : iterable of int, default range(12)
        By how many of the signal's dates the returns are later. Thin dates do not count.

    Returns
    -------
    DataFrame
        A row of `ic_summary` for each `lag`.
    """
    if not isinstance(lags, Iterable):
        raise InputError(f"lags must list the lags, as in range(12), not be {lags!r}.")
    sections, ics = _CrossSections(signal, returns), dict[int, list[float]]()
    for lag in lags:
        require_count("Each lag", lag, least=0)
        ics[lag] = []
    recent = deque[_Order](maxlen=int(min(max(ics, default=0), len(sections.dates))) + 1)
    for _, score, gain in sections:
        recent.appendleft(_Order(score))
        later = _Order(gain)
        for lag, found in ics.items():
            if lag < len(recent):
                both = recent[lag].is_present & later.is_present
                found.append(correlation(recent[lag].ranks(both), later.ranks(both)))
    rows = [_summary(np.array(found), horizon) for found in ics.values()]
    return sections.noted(pd.DataFrame(rows, pd.Index(list(ics), name="lag")), visibly=True)


class _Order:
    """One date's values, sorted once for all the lags, each of which ranks other entities."""

    def __init__(self, values: Floats) -> None:
        self.is_present = ~np.isnan(values)
        present = self.is_present.nonzero()[0]
        order, self._edges = sort_with_ties(values[present])
        self._order = present[order]

    def ranks(self, among: Mask) -> Floats:
        """Each entity's `centred_ranks` among some of those present; zero for the others."""
        kept, below = among.take(self._order), np.zeros(len(self._order) + 1, np.intp)
        kept.cumsum(out=below[1:])
        has_ties = len(self._edges) < len(below)
        below = below[self._edges] if has_ties else below
        levels, ranks = below[1:] + below[:-1] - below[-1], np.zeros(len(among))
        ranks[self._order] = kept * (levels.repeat(np.diff(self._edges)) if has_ties else levels)
        return ranks


def _sorted(score: Floats, quantiles: int) -> tuple[Days, Days, Days] | None:
    """The entities in order of signal, the edges of its runs of ties, and the edges of the quantiles.

    The quantiles are those of `pandas.qcut`. They are formed from all that have a signal, since who will have
    a return is not known yet. There are none on a date with fewer entities than quantiles.
    """
    present = (~np.isnan(score)).nonzero()[0]
    if len(present) < quantiles:
        return None
    is_whole = len(present) == len(score)
    order, edges = sort_with_ties(score if is_whole else score[present])
    cuts = np.arange(quantiles + 1) * (len(present) - 1) // quantiles + 1
    cuts[0] = 0
    return order if is_whole else present[order], edges, cuts


def _totals(values: np.ndarray, edges: Days, cuts: Days) -> Floats:
    """The sum of sorted values in each quantile. A run of ties that spans a cut is shared in proportion."""
    if (edges[edges.searchsorted(cuts)] == cuts).all():
        return np.add.reduceat(values, cuts[:-1], dtype=float)
    running = np.append(0.0, np.add.reduceat(values, edges[:-1], dtype=float).cumsum())
    return np.diff(np.interp(cuts, edges, running))


def _quantile_returns(sections: _CrossSections, quantiles: int, *, signs: bool = False) -> pd.DataFrame:
    """Each quantile's mean return by date or, with `signs`, the share of its returns that are up."""
    dates = sections.dates
    require_count("quantiles", quantiles, least=2)
    if quantiles > 1000:
        raise InputError(f"quantiles={quantiles} is beyond the limit of 1000. Ask for fewer.")
    sums, counts = np.zeros((2, len(dates), quantiles))
    tied = np.zeros(len(dates), dtype=bool)
    for date, score, gain in sections:
        if (sort := _sorted(score, quantiles)) is not None:
            order, edges, cuts = sort
            earned = gain[order]
            missing = np.isnan(earned)
            earned[missing] = 0  # and left out of the count
            sums[date] = _totals(earned > 0 if signs else earned, edges, cuts)
            counts[date] = _totals(~missing, edges, cuts)
            tied[date] = len(edges) == 2
    means = ratio(sums, counts)
    means[tied] = means[tied, :1]  # equal but for rounding
    table = pd.DataFrame(means, dates, range(1, quantiles + 1))
    return table.assign(spread=means[:, -1] - means[:, 0], tied=tied)


@entry_point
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
        signals are equal has a spread of zero, and is flagged in the column `tied`. Thin dates are NaN.
    """
    sections = _CrossSections(signal, returns)
    return sections.noted(_quantile_returns(sections, quantiles))


def _turnover(sections: _CrossSections, quantiles: int) -> Floats:
    """The mean share of each quantile that was not in it on the date before."""
    shares, before = [], None
    for _, score, _ in sections:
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


@entry_point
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
        and the number of dates `n`. If thin dates were left out, `thin_dates` counts them.
    """
    sections = _CrossSections(signal, returns)
    earned = _quantile_returns(sections, quantiles).drop(columns="tied")
    up = _quantile_returns(sections, quantiles, signs=True)
    series = [values.dropna().to_numpy() for _, values in earned.items()]
    turnover = _turnover(sections, quantiles)
    columns = {
        "mean": [mean(values) for values in series],
        "t": [newey_west_t(values, horizon) for values in series],
        "hit_rate": [*up.iloc[:, :quantiles].mean(), mean(series[-1] > 0)],
        "turnover": [*turnover, turnover[[0, -1]].mean()],
        "n": [len(values) for values in series],
    }
    return sections.noted(pd.DataFrame(columns, earned.columns.rename("quantile")), visibly=True)
