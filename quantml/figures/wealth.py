"""Figures of wealth. Each takes a frame of date by strategy, and returns the matplotlib Axes.

The argument `benchmark` is the label, in the legend, of a column named "benchmark".
"""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from quantml.figures import drawing, style


def plot_growth(wealth: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """What 1 grew to, on a log scale if it ranges widely and was never lost."""
    ax = style.axes(ax, x="Date", title="Growth of wealth")
    drawn = drawing.lines(ax, wealth)
    low, high = ax.dataLim.intervaly  # which includes any lines drawn before
    is_wide = low > 0 and high > 5 * low
    ax.set_ylabel("Value of 1 invested" + (" (log scale)" if is_wide else ""))
    if is_wide:
        ax.set_yscale("log")
        ax.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)),
            major_formatter=FuncFormatter(lambda value, _: f"{value:,g}"),
            minor_locator=NullLocator(),
        )
    elif ax.get_yscale() == "log":
        ax.set_yscale("linear")
    drawing.zero_line(ax, 1)
    return drawing.joined(ax, drawn, benchmark, always=True)


def plot_falls(falls: pd.DataFrame, benchmark: str, ax: Axes | None = None) -> Axes:
    """How far wealth stood below its peak, given as negative decimals."""
    ax = style.axes(ax, x="Date", y="Fall from the peak", title="Drawdown")
    drawing.percent(ax.yaxis)
    return drawing.joined(ax, drawing.lines(ax, falls, linewidth=0.9), benchmark, always=True)
