"""Figures of portfolios. Each takes a plain frame and optionally `ax`, and returns the matplotlib Axes.

`returns` has a column of simple returns for each strategy, and may have one named `benchmark`. The
argument `benchmark` is that column's label in the legend.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from quantml import metrics
from quantml.figures import drawing, style
from quantml.figures.wealth import plot_falls, plot_growth
from quantml.metrics.backtest_evaluation import yearly_returns

_AREAS = (*style.OTHERS, "#663300", "#444444", "#BBBBBB")
_SIDES = style.palette(["long", "short"]) | {"net": "black"}
_MOST_STEPS = 250


def plot_wealth(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """What 1 grew to, on a log scale if it ranges widely and was never lost."""
    wealth = returns.apply(metrics.wealth)
    if len(wealth) > 1:  # wealth starts at 1, a period before the first return
        wealth.index = drawing.plottable(wealth.index)
        wealth.loc[wealth.index[0] - (wealth.index[1] - wealth.index[0])] = 1.0
        wealth = wealth.sort_index()
    return plot_growth(wealth, benchmark, ax)


def plot_drawdown(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """How far wealth stood below its peak."""
    return plot_falls(returns.apply(metrics.drawdown), benchmark, ax)


def plot_rolling_sharpe(excess: pd.DataFrame, year: float, benchmark: str, ax: Axes | None = None) -> Axes:
    """The Sharpe ratio of returns over cash in the three years to each date. `year` counts its periods."""
    ax = style.axes(ax, x="Date", y="Sharpe ratio, a year", title="Rolling three-year Sharpe ratio")
    window = excess.rolling(max(round(3 * year), 2))
    deviation = window.std()
    ratios = window.mean() / deviation.where(deviation > 1e-9) * np.sqrt(year)
    drawn = drawing.lines(ax, ratios, linewidth=0.9)
    drawing.zero_line(ax)
    return drawing.named(ax, drawn, benchmark)


def plot_yearly_returns(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """Each calendar year's return. The first and last years may be partial."""
    ax = style.axes(ax, x="Year", y="Return", title="Return by year")
    drawing.percent(ax.yaxis)
    ax.xaxis.set_major_formatter("{x:.0f}")
    return drawing.named(ax, drawing.bars(ax, yearly_returns(returns)), benchmark)


def plot_exposure(exposures: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A backtest's `long`, `short` and `net` exposures; only the first if it is never short."""
    ax = style.axes(style.painted(ax, _SIDES), x="Date", y="Share of wealth", title="Exposure")
    sides = ["long", "short", "net"] if (exposures["short"] < 0).any() else ["long"]
    drawn = drawing.lines(ax, exposures[sides], linewidth=0.9, drawstyle="steps-post")
    drawing.percent(ax.yaxis)
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)


def plot_excess_return(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """How far each strategy's wealth stood above the benchmark's."""
    wealth = returns.apply(metrics.wealth)
    rival = wealth.pop("benchmark")
    ax = style.axes(ax, x="Date", y="Wealth over the benchmark’s", title=f"Excess return over {benchmark}")
    return _shares(ax, wealth.div(rival.where(rival > 0), axis=0) - 1)


def plot_turnover(turnover: pd.Series, ax: Axes | None = None) -> Axes:
    """Buys plus sells in each calendar year."""
    ax = style.axes(ax, x="Year", y="Share of wealth", title="Turnover")
    drawing.percent(ax.yaxis)
    ax.xaxis.set_major_formatter("{x:.0f}")
    drawing.bars(ax, turnover.groupby(turnover.index.year).sum().to_frame(turnover.name))
    return ax


def plot_legs(legs: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The contributions of the long and the short positions, summed over time."""
    ax = style.axes(style.painted(ax, _SIDES), x="Date", y="Summed return", title="Long and short legs")
    return _shares(ax, legs.cumsum())


def plot_group_exposure(weights: pd.DataFrame, by: str, ax: Axes | None = None) -> Axes:
    """The net holding in each group or asset, stacked on either side of zero. The smallest are merged."""
    order = weights.abs().mean().sort_values(ascending=False, kind="stable").index
    if len(order) > len(_AREAS):
        rest = weights[order[len(_AREAS) - 1 :]].sum(axis=1).rename(f"{len(order) - len(_AREAS) + 1} others")
        weights = pd.concat([weights[order[: len(_AREAS) - 1]], rest], axis=1)
    weights = weights.iloc[:: -len(weights) // _MOST_STEPS].iloc[::-1]
    ax = style.axes(ax, x="Date", y="Share of wealth", title=f"Exposure by {by}")
    dates, values = drawing.plottable(weights.index), weights.to_numpy().T
    for side in (np.maximum(values, 0), *([np.minimum(values, 0)] if (values < 0).any() else [])):
        tops = side.cumsum(axis=0)
        for top, color in zip(tops[::-1], _AREAS[: len(tops)][::-1], strict=True):
            ax.fill_between(dates, top, step="post", color=color, linewidth=0)
    drawing.date_axis(ax)
    drawing.percent(ax.yaxis)
    style.legend(ax, [Patch(color=color) for color in _AREAS[: len(values)]], weights.columns)
    return ax


def _shares(ax: Axes, table: pd.DataFrame) -> Axes:
    drawn = drawing.lines(ax, table)
    drawing.percent(ax.yaxis)
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)
