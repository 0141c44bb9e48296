"""Many features side by side: how well each orders the entities, how steadily, and how alike they are.

Each date's features are ranked once. Every rank IC is still Spearman's correlation over exactly the entities
that have both the feature and the outcome, as in `rank_ic`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import bottleneck as bn
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.labels import (
    date_codes,
    date_first,
    entity_codes,
    positions,
    require_distinct,
    require_unique,
)
from quantml.inputs.values import numbers
from quantml.metrics.overlap import mean_test, newey_west_t
from quantml.metrics.ranks import centred_ranks
from quantml.metrics.rows import thin_dates
from quantml.text import counted, date_range, text_table
from quantml.tracebacks import entry_point

_FEW = 6  # entities, up to which it is quicker to take them out of the ranks than to rank again
_SHOWN = 20
_FORMATS: dict[Any, str] = {
    "ic": ".4f",
    "icir": ".3f",
    "t": ".2f",
    "q_value": ".3f",
    "turnover": ".0%",
    "coverage": ".0%",
}


@dataclass(frozen=True, eq=False, repr=False)
class Screen:
    """What `qm.screen` found. Every table but `ic` has a row per feature, in the order given.

    Attributes
    ----------
    table : DataFrame
        The mean rank `ic`; `icir`, its mean over its standard deviation, not annualised; its Newey-West `t`
        and two-sided `p_value`; Benjamini and Hochberg's `q_value` over all the features, and `discovery`,
        whether that is within `fdr`; `turnover`, the share of the top fifth that is new on a date;
        `coverage`, the share of rows with a value; the feature that it is `most_like`, their
        `correlation`; and the number of dates `n`.
    ic : DataFrame
        Date by feature. Thin dates, which hold almost none of the panel, are left out.
    decay : DataFrame
        The mean IC against the outcome of `lag` dates later.
    by_period : DataFrame
        The mean IC in each period.
    by_group : DataFrame or None
        The mean IC among the entities of each group.
    correlation : DataFrame
        Feature by feature: the correlation of their ranks within dates.
    fdr : float
        The false discovery rate that was allowed.
    thin_dates : int
        How many dates were left out as thin.
    """

    table: pd.DataFrame
    ic: pd.DataFrame
    decay: pd.DataFrame
    by_period: pd.DataFrame
    by_group: pd.DataFrame | None
    correlation: pd.DataFrame
    fdr: float
    thin_dates: int

    def __repr__(self) -> str:
        best = self.table.sort_values(["p_value", "n"]).head(_SHOWN)[list(_FORMATS)]
        dates = f"{counted(len(self.ic), 'date')}, {date_range(self.ic.index)}"
        lines = [
            f"{counted(len(self.table), 'feature')} on {dates}.",
            f"{self.table['discovery'].sum():,} pass at a false discovery rate of {self.fdr:g}.",
            *([f"{counted(self.thin_dates, 'thin date')} left out."] if self.thin_dates else []),
            text_table(best.rename_axis(None), _FORMATS, max_chars=18),
        ]
        return "\n".join(lines + [f"All {len(self.table):,} are in .table."] * (len(self.table) > _SHOWN))


@entry_point
def screen(
    X: pd.DataFrame,
    outcomes: pd.Series,
    *,
    by: pd.Series | None = None,
    period: str = "Y",
    lags: Iterable[int] = (0, 1, 2, 5, 10),
    fdr: float = 0.05,
    horizon: int = 1,
) -> Screen:
    """Screen the columns of a table as signals. `qm.screen` does the same for features.

    Parameters
    ----------
    X : DataFrame
        Indexed by (date, entity), with a column per feature.
    outcomes : Series
        By (date, entity): the return earned after each row.
    by : Series, optional
        By (date, entity): each row's group, such as its sector.
    period : {"W", "M", "Q", "Y"}
        The periods of `by_period`.
    lags : iterable of int
        For `decay`: by how many dates the outcomes are later.
    fdr : float
        The share of discoveries that may be false, on average.
    horizon : int
        How many dates one outcome spans.

    Returns
    -------
    Screen
    """
    lags, period = checked_options(lags, period, fdr)
    require_count("horizon", horizon)
    panel = _Panel(X, outcomes, by)
    sums = _Sums(panel, lags)
    names = pd.Index(X.columns, name="feature")
    ic = pd.DataFrame(sums.ic, panel.dates, names)
    with np.errstate(all="ignore"):
        alike = sums.products / np.sqrt(sums.squares * sums.squares.T)
        turnover, decay, by_group = (total / count for total, count in (sums.new, sums.later, sums.grouped))
    correlation = pd.DataFrame(alike, names, names)
    table = _tested(ic, horizon, fdr).assign(turnover=turnover, coverage=sums.present / sums.rows)
    table = table.join(_most_like(correlation)).assign(n=ic.count())
    ends = periods.to_periods(periods.end_of(periods.to_days(panel.dates), period), period)
    return Screen(
        table,
        ic,
        pd.DataFrame(decay.T, names, pd.Index(lags, name="lag")),
        ic.groupby(ends.rename("period")).mean().T,
        None if by is None else pd.DataFrame(by_group.T, names, panel.groups.rename("group")),
        correlation,
        fdr,
        panel.thin,
    )


def checked_options(lags: Iterable[int], period: str, fdr: float) -> tuple[list[int], str]:
    """The lags as a list and the period as a frequency, if a screen can use these options."""
    if not isinstance(lags, Iterable):
        raise InputError(f"lags must list the lags, as in range(12), not be {lags!r}.")
    lags = list(lags)
    for lag in lags:
        require_count("Each lag", lag, least=0)
    if not isinstance(fdr, Real) or not 0 < fdr < 1:
        raise InputError(f"fdr={fdr!r} must be a share between 0 and 1. Write 5% as 0.05.")
    return lags, periods.parse_freq(period)


class _Panel:
    """The rows of each date that is not thin, and date by entity the outcomes."""

    def __init__(self, X: pd.DataFrame, outcomes: pd.Series, by: pd.Series | None) -> None:
        if not isinstance(X, pd.DataFrame) or X.index.nlevels != 2 or not X.size:
            raise InputError("X must be a frame indexed by (date, entity), with a column per feature.")
        require_distinct(X.columns, "X")
        index = date_first(X.index)
        (date, dates), (self.entity, entities) = date_codes(index, "X"), entity_codes(index, "X")
        require_unique(index, "X", date * np.int64(len(entities)) + self.entity)
        self.values = X.to_numpy() if (X.dtypes == np.float32).all() else numbers(X, "X")
        outcome = numbers(_beside(outcomes, index, "outcomes"), "outcomes")
        if np.isnan(outcome).all():
            raise InputError("No row of X has an outcome. Check that both use the same dates and ids.")
        scored, sizes = np.bincount(date, ~np.isnan(outcome), len(dates)), np.bincount(date)
        is_thin = thin_dates(dates, np.where(scored > 0, scored, sizes).astype(np.int64))
        order, edges = np.argsort(date, kind="stable"), np.append(0, np.cumsum(sizes))
        self.rows = [order[a:b] for (a, b), thin in zip(pairwise(edges), is_thin, strict=True) if not thin]
        self.dates, self.thin = dates[~is_thin], int(is_thin.sum())
        table = np.full((len(dates), len(entities)), np.nan)
        table[date, self.entity] = outcome
        self.outcomes = table[~is_thin]
        self.group, self.groups = np.full(len(X), -1), pd.Index([])
        if by is not None:
            self.group, self.groups = pd.factorize(_beside(by, index, "by"), sort=True)
            if len(self.groups) > len(entities) / 2:
                raise InputError(
                    f"by= takes {len(self.groups):,} values among {len(entities):,} entities. Give a few "
                    "codes, such as sectors or a comparison like size > 1e9."
                )


def _beside(values: pd.Series, index: pd.Index, what: str) -> pd.Series:
    """A Series on these rows."""
    if not isinstance(values, pd.Series) or values.index.nlevels != 2:
        raise InputError(f"{what} must be a Series indexed by (date, entity). Use .stack() on a wide frame.")
    own = date_first(values.index)
    if own.equals(index):
        return values
    return values.reset_index(drop=True).reindex(positions(own, index, what, "X")).set_axis(index)


class _Sums:
    """One pass over the dates. `new`, `later` and `grouped` each hold totals and their counts."""

    def __init__(self, panel: _Panel, lags: list[int]) -> None:
        width = panel.values.shape[1]
        self.ic = np.empty((len(panel.rows), width))
        self.present, self.rows = np.zeros(width), sum(map(len, panel.rows))
        self.products, self.squares = np.zeros((2, width, width))
        self.new, self.later = np.zeros((2, width)), np.zeros((2, len(lags), width))
        self.grouped = np.zeros((2, len(panel.groups), width))
        was_top = np.zeros((width, panel.outcomes.shape[1]), dtype=bool)
        for date, rows in enumerate(panel.rows):
            ranks, entity, group = _Ranks(panel.values[rows].T), panel.entity[rows], panel.group[rows]
            self.ic[date] = ranks.ic(panel.outcomes[date, entity])
            for number, lag in enumerate(lags):
                if date + lag < len(panel.rows):
                    ics = ranks.ic(panel.outcomes[date + lag, entity]) if lag else self.ic[date]
                    _add(self.later[:, number], ics)
            for code in np.unique(group[group >= 0]):
                own = group == code
                _add(
                    self.grouped[:, code], _Ranks(ranks.values[:, own]).ic(panel.outcomes[date, entity[own]])
                )
            self._compare(ranks)
            is_top = np.zeros_like(was_top)
            is_top[:, entity] = ranks.ranks > 0.6 * ranks.counts[:, None] - 1e-9
            sizes = np.where(was_top.any(axis=1) & is_top.any(axis=1), is_top.sum(axis=1), np.nan)
            _add(self.new, (is_top & ~was_top).sum(axis=1) / sizes)
            was_top = is_top

    def _compare(self, ranks: "_Ranks") -> None:
        self.present += ranks.counts
        scaled = ranks.ranks / np.maximum(ranks.counts, 1)[:, None]
        self.products += scaled @ scaled.T
        squares = scaled**2
        for features, has in ranks.patterns:
            self.squares[:, features] += (squares @ has)[:, None]


def _add(sums: Floats, values: Floats) -> None:
    sums[0] += np.nan_to_num(values)
    sums[1] += ~np.isnan(values)


def _centred(values: NDArray[Any]) -> Floats:
    """For each row, twice its values' average ranks less the mean of that; 0 where a value is missing."""
    ranks = 2 * bn.nanrankdata(values, axis=1)
    gaps = np.isnan(values)
    ranks -= values.shape[1] - gaps.sum(axis=1, keepdims=True) + 1
    ranks[gaps] = 0
    return ranks


class _Ranks:
    """One date's values, feature by entity. `patterns` pairs features with the entities that all have."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = np.ascontiguousarray(values)
        self.ranks, present = _centred(self.values), ~np.isnan(self.values)
        self.counts = present.sum(axis=1)
        alike: dict[bytes, list[int]] = {}
        for feature, has in enumerate(present):
            alike.setdefault(has.tobytes(), []).append(feature)
        self.patterns: list[tuple[Days, Mask]] = [(np.array(own), present[own[0]]) for own in alike.values()]

    def ic(self, outcome: Floats) -> Floats:
        """Each feature's Spearman correlation with the outcomes, over the entities that have both."""
        ics, is_known = np.full(len(self.values), np.nan), ~np.isnan(outcome)
        for features, has in self.patterns:
            both, dropped = has & is_known, np.flatnonzero(has & ~is_known)
            if np.count_nonzero(both) < 2:
                continue
            ranks = self.ranks[features]
            if len(dropped):
                kept = ranks[:, both]
                if len(dropped) > _FEW:
                    ranks = _centred(kept)
                else:
                    ranks = kept - sum(np.sign(kept - ranks[:, [entity]]) for entity in dropped)
            target = np.zeros(ranks.shape[1])
            target[slice(None) if len(dropped) else both] = centred_ranks(outcome[both])
            scale = np.sqrt(np.vecdot(ranks, ranks) * (target @ target))
            ics[features] = ranks @ target / np.where(scale > 0, scale, np.nan)
        return ics


def _tested(ic: pd.DataFrame, horizon: int, fdr: float) -> pd.DataFrame:
    from scipy.stats import false_discovery_control

    series = [column.dropna().to_numpy() for _, column in ic.items()]
    p_values = np.array([mean_test(values, horizon, sides=2)["p_value"] for values in series])
    q_values, is_tested = np.full(len(series), np.nan), ~np.isnan(p_values)
    q_values[is_tested] = false_discovery_control(p_values[is_tested])
    columns = {
        "ic": ic.mean(),
        "icir": ic.mean() / ic.std().where(lambda std: std > 0),
        "t": [newey_west_t(values, horizon) for values in series],
        "p_value": p_values,
        "q_value": q_values,
        "discovery": q_values <= fdr,
    }
    return pd.DataFrame(columns, ic.columns)


def _most_like(correlation: pd.DataFrame) -> pd.DataFrame:
    others = np.where(np.eye(len(correlation), dtype=bool), np.nan, correlation)
    nearest = np.nan_to_num(np.abs(others), nan=-1).argmax(axis=1)
    values = others[np.arange(len(others)), nearest]
    names = correlation.index[nearest].where(~np.isnan(values))
    return pd.DataFrame({"most_like": names, "correlation": values}, correlation.index)
