"""Strokes that the figures of forecasts and portfolios share."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from quantml.errors import InputError
from quantml.figures import style

Drawn = dict[Hashable, Artist]  # by name, what stands for it in a legend

MOST_LABELS = 30
MOST_POINTS = 1600
_NAMED = "named"
_BENCHMARK: dict[str, Any] = {"color": style.GREY, "linestyle": "--", "linewidth": 1.1, "zorder": 1.9}


def lines(ax: Axes, table: pd.DataFrame, **options: Any) -> Drawn:
    """By name, a line for each column: the first on top, and any `benchmark` in dashed grey."""
    drawn: Drawn = {}
    for name, column in table.items():
        series = thinned(column)
        marker = "o" if series.count() == 1 else ""
        own = {"color": style.color(ax, name), "linewidth": 1.2, "zorder": 2.4 - len(drawn) / 100}
        look = (_BENCHMARK if name == "benchmark" else own) | options
        (drawn[name],) = ax.plot(plottable(series.index), series.to_numpy(float), marker=marker, **look)
    date_axis(ax)
    return drawn


def thinned(series: pd.Series) -> pd.Series:
    """No more points than can be seen. The ends stay, as do the highest and lowest of each stretch."""
    if len(series) <= MOST_POINTS:
        return series
    width = -(-2 * len(series) // MOST_POINTS)
    filled = np.nan_to_num(series.to_numpy(float), nan=series.median())
    stretches = np.pad(filled, (0, -len(series) % width), "edge").reshape(-1, width)
    starts = np.arange(len(stretches)) * width
    kept = [[0, len(series) - 1], starts + stretches.argmin(axis=1), starts + stretches.argmax(axis=1)]
    return series.iloc[np.unique(np.concatenate(kept))]


def date_axis(ax: Axes) -> None:
    """Few enough dates to fit a phone."""
    locator = AutoDateLocator(minticks=3, maxticks=8)
    ax.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    ax.margins(x=0.01)


def percent(*axes: Axis) -> None:
    """Show decimals as percentages."""
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def zero_line(ax: Axes, level: float = 0) -> None:
    """The level that means no effect."""
    ax.axhline(level, color=style.GREY, linewidth=0.8, zorder=1.5)


def bars(ax: Axes, table: pd.DataFrame) -> Drawn:
    """Bars side by side at each number of the index. Gives a bar of each column by name."""
    width, drawn = 0.8 / table.shape[1], Drawn()
    for place, (name, column) in enumerate(table.items()):
        own = style.color(ax, name) or style.COLORS[place % len(style.COLORS)]
        color = style.GREY if name == "benchmark" else own
        middle, height = table.index.to_numpy(float) - 0.4 + (place + 0.5) * width, column.fillna(0)
        edges = np.column_stack([middle - width / 2, middle + width / 2]).ravel()
        heights = np.column_stack([height, np.zeros(len(height))]).ravel()[:-1]
        drawn[name] = ax.stairs(heights, edges, fill=True, color=color)  # one outline draws faster than many
    ax.use_sticky_edges = False
    ax.locator_params("x", integer=True, min_n_ticks=1)
    zero_line(ax)
    return drawn


class LegendKey:
    """A legend entry that cannot clash with a model of the same name."""

    def __init__(self, label: str) -> None:
        self.label = label

    def __str__(self) -> str:
        return self.label


def named(ax: Axes, drawn: Drawn, benchmark: str = "benchmark") -> Axes:
    """Add the legend, in which the line named "benchmark" gets the label `benchmark`."""
    style.legend(ax, drawn.values(), [benchmark if name == "benchmark" else name for name in drawn])
    return ax


def joined(ax: Axes, drawn: Drawn, benchmark: str = "benchmark", *, always: bool = False) -> Axes:
    """Add to the legend of what was drawn here before. A line that is alone gets one only if `always`."""
    for name, artist in drawn.items():
        artist.set(gid=_NAMED, label=benchmark if name == "benchmark" else str(name))
    artists = [artist for artist in ax.get_children() if artist.get_gid() == _NAMED]
    if always or len(artists) > 1:
        style.legend(ax, artists, [artist.get_label() for artist in artists])
    return ax


def by_refit(table: pd.DataFrame, unit: str, title: str, ax: Axes | None) -> Axes:
    """A line for each column of a table by `fitted_at`, coloured in the columns' order."""
    ax = style.axes(ax, x="Fitted on", y=unit, title=title)
    drawn = lines(ax, table)
    zero_line(ax)
    return named(ax, drawn)


def plottable(index: pd.Index) -> pd.Index:
    """Periods as the dates that end them."""
    return index.to_timestamp(how="end").normalize() if isinstance(index, pd.PeriodIndex) else index


def label_ticks(axis: Axis, names: pd.Index, most: int = MOST_LABELS) -> None:
    """Name the positions 0, 1, 2 and so on, or evenly spaced ones if they are too many."""
    shown = np.arange(0, len(names), -(-len(names) // most))
    labels = names.strftime("%Y-%m-%d") if isinstance(names, pd.DatetimeIndex) else names
    axis.set_ticks(shown, [style.text(labels[position]) for position in shown], fontsize="small")


def require_column(table: pd.DataFrame, column: str, makers: str) -> None:
    """Refuse a table that a figure cannot draw, naming the functions that make the right one."""
    if not isinstance(table, pd.DataFrame) or column not in table:
        raise InputError(f"This figure needs a table with {column!r}. Give it the result of {makers}.")


def heat_map(
    ax: Axes, table: pd.DataFrame, colors: str, low: float, most: int = MOST_LABELS, high: float = 1
) -> Any:
    """A cell for each value, with at most `most` columns named. Gives the image, for a colour bar."""
    image = ax.imshow(
        table.to_numpy(float), colors, vmin=low, vmax=high, aspect="auto", interpolation="nearest"
    )
    label_ticks(ax.xaxis, table.columns, most)
    label_ticks(ax.yaxis, table.index)
    ax.grid(False)
    return image
