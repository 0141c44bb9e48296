"""Figures of portfolios. Each takes a plain frame and optionally `ax`, and returns the matplotlib Axes.

`returns` has a column of simple returns for each strategy, and may have one named `benchmark`. The
argument `benchmark` is that column's label in the legend.
"""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from quantml import metrics
from quantml.metrics.backtest_evaluation import yearly_returns
from quantml.report import drawing, style


def plot_wealth(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """What 1 grew to, on a log scale if it ranges widely and was never lost."""
    wealth = returns.apply(metrics.wealth)
    if len(wealth) > 1:  # wealth starts at 1, a period before the first return
        wealth.index = drawing.plottable(wealth.index)
        wealth.loc[wealth.index[0] - (wealth.index[1] - wealth.index[0])] = 1.0
        wealth = wealth.sort_index()
    low, high = wealth.min().min(), wealth.max().max()
    is_wide = low > 0 and high > 5 * low
    unit = "Value of 1 invested" + (" (log scale)" if is_wide else "")
    ax = style.axes(ax, x="Date", y=unit, title="Growth of wealth")
    drawn = drawing.lines(ax, wealth)
    if is_wide:
        ax.set_yscale("log")
        ax.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)),
            major_formatter=FuncFormatter(lambda value, _: f"{value:,g}"),
            minor_locator=NullLocator(),
        )
    drawing.zero_line(ax, 1)
    return drawing.named(ax, drawn, benchmark)


def plot_drawdown(returns: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """How far wealth stood below its peak."""
    ax = style.axes(ax, x="Date", y="Fall from the peak", title="Drawdown")
    drawing.percent(ax.yaxis)
    return drawing.named(ax, drawing.lines(ax, returns.apply(metrics.drawdown), linewidth=0.9), benchmark)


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
    ax = style.axes(ax, x="Date", y="Share of wealth", title="Exposure")
    sides = ["long", "short", "net"] if (exposures["short"] < 0).any() else ["long"]
    drawn = drawing.lines(ax, exposures[sides], linewidth=0.9, drawstyle="steps-post")
    drawing.percent(ax.yaxis)
    drawing.zero_line(ax)
    return drawing.named(ax, drawn)
