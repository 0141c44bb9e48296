"""A report's account of one strategy: against its benchmark, what it held, and where its return came from."""

from functools import partial

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock.nouns import period_noun
from quantml.metrics.backtest_evaluation import BacktestEvaluation, trailing_returns
from quantml.metrics.contributions import by_position, weights_by
from quantml.portfolio.positions import Positions
from quantml.report.blocks import Block, Chart, Notes, listing, of_one_statistic, side_by_side
from quantml.report.plots import MOST_MODELS, Plots
from quantml.report.portfolio_figures import plot_group_exposure, plot_legs
from quantml.text import number, shortened

_MOST_ROWS = 10
_STRAGGLING = 0.1  # of the mean turnover, below which a close's trades are late orders or stops
_POINTS = "A contribution is a part of the portfolio’s mean return a year, not compounded."


def relative(traded: BacktestEvaluation, plots: Plots, ranking: list[str]) -> list[Block]:
    """Excess return, alpha and trailing returns."""
    names = [*ranking[: MOST_MODELS - 3], *([] if traded.benchmark is None else ["benchmark"])]
    trailing = trailing_returns(traded.returns[names], traded.year)
    trailing = trailing.rename(columns={"benchmark": traded.benchmark_label})
    blocks: list[Block] = []
    if traded.benchmark is not None and len(traded.returns) > 1:
        blocks += side_by_side(f"Against {traded.against}", traded.relative.loc[ranking])
        blocks.append(Chart(plots.excess_return, "A line rises while that strategy beats the benchmark."))
    if len(trailing):
        blocks.append(of_one_statistic("trailing", f"to {number(traded.returns.index[-1])}", trailing))
    return blocks


def pricing(traded: BacktestEvaluation, plots: Plots, model: str) -> list[Block]:
    """Turnover, and what other costs and more capital would have done."""
    backtest, name = traded.backtests[model], shortened(model, 40)
    if not backtest.turnover.any() or backtest.wealth.iloc[-1] <= 0 or len(backtest.returns) < 2:
        return []
    note = "Buys plus sells over wealth. The first year includes the opening trade."
    blocks: list[Block] = [Chart(partial(plots.turnover, model=model), note, model)]
    curves = {"At other costs": metrics.cost_curve(backtest).rename(lambda level: f"{level:g} bp")}
    if backtest.capital is not None and not backtest.is_capped:
        curves["With other capital"] = metrics.capacity_curve(backtest).rename(lambda level: f"{level:,.0f}")
    for title, curve in curves.items():
        table = curve[["cagr", "sharpe", "cost"]].rename_axis(None)
        blocks += listing(f"{title}: {name}", table, "The same trades, priced again.", "half")
    return blocks


def holdings(traded: BacktestEvaluation, model: str) -> list[Block]:
    """The last holdings and trades, and the return by leg, asset and group."""
    backtest, name = traded.backtests[model], shortened(model, 40)
    if not backtest.has_positions:
        return [Notes("Holdings", ["They were not saved with this result. Run the study again to see them."])]
    positions, year = backtest.positions, traded.year  # which may be large, so no chart keeps them
    if positions.rows.empty:
        return []
    blocks = _latest(positions, backtest.turnover, name)
    legs = by_position(backtest, positions, "leg")
    by_leg = _yearly(legs.assign(total=backtest.returns), weights_by(positions, "leg"), year)
    by_leg = by_leg[(by_leg["contribution"] != 0) | (by_leg.index == "total")]
    blocks += listing(f"Return by leg: {name}", by_leg, _POINTS, "half")
    if legs["short"].any():
        note = f"Each {period_noun(legs.index)}’s contribution, summed."
        blocks.append(Chart(partial(plot_legs, legs[["long", "short"]]), note, model))
    if len(positions.assets) < 2:
        return blocks
    blocks += _contributors(positions, year, name)
    by = "group" if "group" in positions.rows else "asset"
    if by == "asset" and positions.rows["asset"].nunique() > 2 * MOST_MODELS:
        return blocks
    held = weights_by(positions, by)
    if by == "group":
        table = _yearly(by_position(backtest, positions, by).iloc[:, :-2], held, year)
        table = table.sort_values("contribution", ascending=False)
        blocks += listing(f"Return by group: {name}", table, _POINTS, "half")
    return [*blocks, Chart(partial(plot_group_exposure, held, by), "Long less short.", model)]


def _yearly(earned: pd.DataFrame, held: pd.DataFrame, year: float) -> pd.DataFrame:
    means = {"mean_weight": held.iloc[:-1].mean(), "contribution": earned.mean() * year}
    return pd.DataFrame(means, earned.columns)


def _latest(positions: Positions, turnover: pd.Series, name: str) -> list[Block]:
    """The holdings at the end, and the last trades that were more than stragglers."""
    traded = np.flatnonzero(turnover >= _STRAGGLING * turnover[turnover > 1e-12].mean())
    return [
        _largest(positions, len(positions.labels) - 1, "weight", f"Holdings: {name}"),
        _largest(positions, int(traded.max(initial=0)), "trade", f"Trades at the last rebalancing: {name}"),
    ]


def _largest(positions: Positions, close: int, column: str, title: str) -> Block:
    table, date = positions.at(close), number(positions.labels[close])
    table = table[table[column].abs() > 1e-12].sort_values(column, key=abs, ascending=False, kind="stable")
    if table.empty:
        return Notes(title, [f"There were no positions at the close of {date}."])
    note = f"At the close of {date}, as shares of wealth."
    note += f" The {_MOST_ROWS} largest of {len(table):,}." if len(table) > _MOST_ROWS else ""
    columns = [name for name in dict.fromkeys(["group", column, "weight"]) if name in table]
    return listing(title, table[columns].head(_MOST_ROWS), note, "half")[0]


def _contributors(positions: Positions, year: float, name: str) -> list[Block]:
    periods = len(positions.labels) - 1
    rows = positions.rows.iloc[: np.count_nonzero(positions.rows["close"] < periods)]
    held = np.sort(rows["asset"].unique())
    weight, earned = (np.bincount(rows["asset"], rows[part])[held] / periods for part in ("weight", "earned"))
    table = pd.DataFrame({"mean_weight": weight, "contribution": earned * year})
    table = table.set_axis(positions.assets[held].rename("asset"))
    table, note = table.sort_values("contribution", ascending=False, kind="stable"), _POINTS
    if len(table) > _MOST_ROWS:
        note += f" The best and worst {_MOST_ROWS // 2} of {len(table):,}."
        table = table.iloc[np.r_[: _MOST_ROWS // 2, -_MOST_ROWS // 2 : 0]]
    return listing(f"Top contributors: {name}", table, note, "half")
