"""`qm.sort` and `qm.fama_macbeth`: asset-pricing tables on the rows that a study would have."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.fills import Fill
from quantml.clock.periods import Days, Floats
from quantml.clock.schedules import Dates, schedule_days
from quantml.engine.dataset import Dataset, build_dataset
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.errors import InputError
from quantml.features.block import FeatureBlock
from quantml.features.expressions import require_vintage
from quantml.features.feature import Feature
from quantml.features.targets import Target, forward_return
from quantml.features.traded import Markets
from quantml.inputs.labels import date_first, is_dated, panel_codes, require_known
from quantml.inputs.tables import aligned, by_entity
from quantml.metrics import pricing
from quantml.metrics.sorts import Quantiles, Sort, cut_points, groups_of
from quantml.portfolio.market_data import Exits
from quantml.portfolio.portfolio import Portfolio
from quantml.portfolio.side_inputs import Input
from quantml.portfolio.sizing import EqualWeight
from quantml.portfolio.trader import Trader
from quantml.portfolio.weights import Weights
from quantml.tracebacks import entry_point

_EVENTS = {
    "delisted": "Positions that ended in a delisting",
    "halted": "Halts through which a position was held",
    "exit_assumed": "Missing returns booked as the exit return that missing= gives",
    "frozen": "Missing returns over which a position was frozen",
    "unfilled": "Orders left unfilled for want of a price",
    "no_open": "Orders that met no opening price, and waited for that day's close",
}


@entry_point
def sort(
    by: Input | Mapping[Hashable, Input] | Sequence[Input],
    returns: Input,
    quantiles: Quantiles | Sequence[Quantiles] = 5,
    *,
    weights: Input | None = None,
    breakpoints: Input | None = None,
    dependent: bool = False,
    decide: Dates | None = None,
    universe: Input | None = None,
    fill: Fill = "same_close",
    missing: Literal["raise", "hold"] | float = "raise",
    exits: Exits | None = None,
) -> Sort:
    """Sort assets into portfolios on one or two signals, and hold each until the next sort.

    Lag nothing: a portfolio that is formed on a date earns the returns after it. The signals, `weights`,
    `breakpoints` and `universe` are either all features, or all pandas objects: frames of dates by asset,
    or Series by (date, entity), with each value dated when it was known. The last two may also be Series
    by asset.

    Parameters
    ----------
    by : Feature, DataFrame, Series, dict or list
        The signal, or one or two in a dict by name or in a list.
    returns : Feature, DataFrame or Series
        Each period's simple returns, dated at its end, as for `qm.Portfolio`.
    quantiles : int, list or tuple
        The number of equal groups, or the shares at which to cut, such as [0.3, 0.7]. For two signals it may
        be one of those for each, such as (2, [0.3, 0.7]).
    weights : Feature, DataFrame or Series, optional
        Market values, for value weights; by default equal weights. Both drift until the next sort.
    breakpoints : Feature, DataFrame or Series, optional
        True for the assets that set the breakpoints, such as those on the NYSE. All assets are then sorted.
    dependent : bool
        Cut the second signal within each group of the first, and not on all assets.
    decide : schedule or dates, optional
        When to sort. Features need it. For pandas objects it picks among the signal's dates.
    universe : Feature, DataFrame or Series, optional
        True for the assets to sort.
    fill : {"same_close", "next_close", "next_open"}
        Where the portfolios are bought. The default is the academic convention.
    missing, exits
        As in `qm.backtest`.

    Returns
    -------
    Sort
        `returns`, `counts` and `members`; `table()`, `factor()` and `weights()`.

    Examples
    --------
    >>> months = pd.period_range("2024-01", periods=3, freq="M")
    >>> returns = pd.DataFrame({"A": [0.01, 0.02, 0.0], "B": [0.03, 0.05, -0.01]}, months)
    >>> sort(returns, returns, 2).factor().round(2).tolist()  # last month's winner less its loser
    [0.03, -0.01]
    """
    if isinstance(by, list | tuple):
        by = {f"signal {number}": signal for number, signal in enumerate(by, 1)}
    if isinstance(returns, pd.Series) and returns.index.nlevels == 2:
        returns = returns.set_axis(date_first(returns.index)).unstack()
    signals: dict[Hashable, Any] = dict(by) if isinstance(by, Mapping) else {"signal": by}
    cuts = _cuts(quantiles, signals, dependent)
    sides = {"weights=": weights, "breakpoints=": breakpoints, "universe=": universe}
    inputs = {repr(name): signal for name, signal in signals.items()}
    inputs |= {what: side for what, side in sides.items() if side is not None}
    portfolio = Portfolio(returns, EqualWeight(), missing=missing, exits=exits)
    if any(isinstance(one, Feature) for one in inputs.values()):
        rows, markets = _feature_rows(inputs, returns, decide, fill)
    else:
        rows, markets = _frame_rows(inputs, decide), Markets()
    rows = rows[rows.iloc[:, : len(signals)].notna().any(axis=1) & (rows.get("universe=", 1) > 0)]
    if rows.empty:
        raise InputError("No asset has a signal on any date of the sort. Check decide= and universe=.")
    days, date, entities, entity = panel_codes(rows.index, "by")
    trader = Trader(portfolio, days, fill, markets)
    size = np.broadcast_to(rows.get("weights=", 1.0), len(rows))
    if (size < 0).any():
        raise InputError("weights= holds a negative value. Give market values.")
    values = rows.iloc[:, : len(signals)].to_numpy(float)
    kept = np.flatnonzero(
        ~np.isnan(values).any(axis=1) & (size > 0) & _is_trading(trader, date, entities, entity)
    )
    sets_cuts = np.broadcast_to(rows.get("breakpoints=", 1) > 0, len(rows))[kept]
    groups = _groups(values[kept], cuts, date[kept], sets_cuts, dependent)
    index = pd.MultiIndex(
        [periods.to_dates(days), entities], [date[kept], entity[kept]], names=["decided_at", "entity"]
    )
    members = pd.DataFrame(groups + 1, index, list(signals)).assign(weight=size[kept])
    members = members[(groups >= 0).all(axis=1)].sort_index()
    if members.empty:
        raise InputError(
            "No date has assets with every input and a breakpoint. Check weights= and breakpoints=."
        )
    members["weight"] /= members.groupby(["decided_at", *signals])["weight"].transform("sum")
    return _held(members, cuts, trader, len(rows) - len(members))


def _cuts(quantiles: Any, signals: Mapping[Hashable, Input], dependent: bool) -> list[Floats]:
    if len(signals) not in (1, 2) or signals.keys() & {"weight", "decided_at", "entity"}:
        raise InputError("by= takes one or two signals, with names other than weight, decided_at and entity.")
    if dependent and len(signals) == 1:
        raise InputError("dependent=True needs two signals. Pass by={'size': ..., 'value': ...}.")
    is_pair = isinstance(quantiles, list | tuple) and len(quantiles) == len(signals) == 2
    if is_pair and not any(isinstance(part, float) for part in quantiles):
        return [cut_points(part) for part in quantiles]
    return [cut_points(quantiles)] * len(signals)


def _feature_rows(
    inputs: dict[str, Any], returns: Input, decide: Dates | None, fill: Fill
) -> tuple[pd.DataFrame, Markets]:
    if decide is None or not all(isinstance(one, Feature) for one in (returns, *inputs.values())):
        raise InputError(
            "To sort on a feature, give every input as a feature, and the dates as decide=, such as "
            "qm.month_ends('1990'). Or turn the features into frames with .at(dates)."
        )
    universe = inputs.pop("universe=", None)
    dataset = panel_dataset(inputs, forward_return(returns), decide, universe=universe, fill=fill)
    return dataset.features.set_axis(list(inputs), axis=1), dataset.timetable.markets


def _frame_rows(inputs: dict[str, Any], decide: Dates | None) -> pd.DataFrame:
    stacked = {what: pricing.by_row(table) for what, table in inputs.items()}
    fixed = {
        what: stacked.pop(what) for what in ("breakpoints=", "universe=") if _is_by_asset(stacked.get(what))
    }
    for what, table in stacked.items():
        if not isinstance(table, pd.Series) or table.index.nlevels != 2:
            raise InputError(f"{what} must be a frame of dates by asset, or a Series by (date, entity).")
    index, arrays = aligned(stacked)
    days, date, entities, entity = panel_codes(index, "by")
    rows = pd.DataFrame(dict(zip(stacked, arrays, strict=True)), index)
    rows = rows.assign(**{what: by_entity(flags, entities, what)[entity] for what, flags in fixed.items()})
    if decide is None:
        return rows
    freq = periods.infer_freq(days) if len(days) > 1 else "D"
    ends = periods.end_of(days, freq)
    wanted = schedule_days(decide, int(ends[-1]), "decide")
    if freq == "D":  # the last trading day on or before each
        return rows[np.isin(date, np.searchsorted(days, wanted, side="right") - 1)]
    return rows[np.isin(ends, periods.end_of(wanted, freq))[date]]


def _is_by_asset(table: object) -> bool:
    return isinstance(table, pd.Series) and table.index.nlevels == 1 and not is_dated(table.index)


def _is_trading(trader: Trader, date: Days, entities: pd.Index, entity: Days) -> np.ndarray:
    """The rows whose asset had a return at its latest close and had not delisted. At first, any may trade."""
    data, seen = trader.data, trader.data.latest_closes(trader.days)
    column = require_known(entities, data.assets, "by", "returns")
    is_quoted = data.is_quoted(trader.days)
    is_quoted[~is_quoted.any(axis=1) & (seen <= 1)] = True
    return (is_quoted & ~data.delistings.mask(seen, len(data.assets)))[date, column[entity]]


def _groups(values: Floats, cuts: list[Floats], date: Days, sets_cuts: np.ndarray, dependent: bool) -> Days:
    """Row by signal: the group, from 0; -1 without a breakpoint."""
    first = groups_of(values[:, 0], cuts[0], date, sets_cuts)
    within = date.astype(np.int64) * (len(cuts[0]) + 2) + first if dependent else date
    return np.column_stack([first, *(groups_of(values[:, 1], own, within, sets_cuts) for own in cuts[1:])])


def _held(members: pd.DataFrame, cuts: list[Floats], trader: Trader, left_out: int) -> Sort:
    """Backtest each portfolio."""
    names, (dates, assets) = list(members.columns[:-1]), members.index.levels
    cells = pd.MultiIndex.from_product([range(1, len(own) + 2) for own in cuts], names=names)
    cell = cells.get_indexer(pd.MultiIndex.from_frame(members[names]))
    returns, events = [], Counter[str]()
    for own in (members[cell == number] for number in range(len(cells))):
        bounds = np.searchsorted(own.index.codes[0], np.arange(len(dates) + 1))
        held = Weights(dates, assets, False, bounds, own.index.codes[1], own["weight"].to_numpy(), dates[:0])
        backtest = trader.run(held)
        gross = backtest.exposures["gross"].to_numpy()
        is_invested = (gross[:-1] > 0) | ((gross[1:] > 0) & (trader.fill == "next_open"))
        returns.append(backtest.returns.where(is_invested))
        events.update(backtest.counts)
    table = pd.concat(returns, axis=1).set_axis(cells if len(names) > 1 else cells.levels[0], axis=1)
    counts = {label: events[kind] for kind, label in _EVENTS.items()}
    counts["Rows left out for want of a signal, weight, price or breakpoint"] = left_out
    counts["Periods in which some portfolio was empty"] = int(table.isna().any(axis=1).sum())
    notes = [*backtest.caveats, *(f"{label}: {count:,}." for label, count in counts.items() if count)]
    return Sort(table.dropna(how="all"), members, left_out, notes)


@entry_point
def fama_macbeth(
    features: Mapping[str, Feature],
    target: Target,
    decide: Dates,
    *,
    universe: Feature | None = None,
    weights: Feature | None = None,
    fill: Fill | None = None,
    lags: int | None = None,
) -> pd.DataFrame:
    """Regress a target on features as known at each decision, and test the mean of each slope.

    Parameters
    ----------
    features : dict or FeatureBlock
        The characteristics, by name.
    target : Target
        Such as `qm.forward_return(returns)`.
    decide, universe, fill
        As for `qm.Study`.
    weights : Feature, optional
        Such as market values, for weighted least squares.
    lags : int, optional
        As for `qm.metrics.fama_macbeth`. The default allows for outcomes that overlap.

    Returns
    -------
    DataFrame
        As from `qm.metrics.fama_macbeth`.

    Examples
    --------
    >>> import quantml as qm
    >>> returns, decide = qm.Data()["sim/returns"], qm.month_ends("2010", "2014")
    >>> table = qm.fama_macbeth({"last": returns}, qm.forward_return(returns), decide, fill="same_close")
    >>> table.index.tolist()
    ['const', 'last']
    """
    block = dict(FeatureBlock(features)) | ({} if weights is None else {"weights=": weights})
    dataset = panel_dataset(block, target, decide, universe=universe, fill=fill)
    X, y = dataset.features, dataset.outcomes.mask(dataset.provisional.to_numpy())
    size = None if weights is None else X.iloc[:, -1]
    return pricing.fama_macbeth(y, X.iloc[:, : len(features)], lags, weights=size, horizon=dataset.horizon)


def panel_dataset(features: Mapping[str, Feature], target: Target, decide: Dates, **settings: Any) -> Dataset:
    """The rows, features and outcomes of a study that compares entities on each date, and fits nothing."""
    block = dict(FeatureBlock(features))  # so that a feature that starts late costs the others no dates
    # A study needs a model, and starts when that has a value: this one always does.
    study = Spec(block, target, {"always": next(iter(block.values())).fillna(0)}, decide, **settings)
    if target.horizons or all(node.entities is None for node in target.nodes):
        raise InputError(
            f"Screens, sorts and regressions compare entities on each date at one horizon, which "
            f"{target.text} does not allow. Give a target such as qm.forward_return(returns, 1) on a panel, "
            "or run a study."
        )
    dataset = build_dataset(as_seen(study))
    require_vintage(int(dataset.grid.days[0]), *(feature.node for feature in features.values()))
    return dataset
