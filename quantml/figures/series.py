"""Figures of a feature's history. Each takes pandas objects by period, and returns the matplotlib Axes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from quantml.clock.nouns import period_noun
from quantml.figures import drawing, style
from quantml.text import shortened

_MOST_KEYS = 12


def plot_history(history: pd.Series | pd.DataFrame, name: str, ax: Axes | None = None) -> Axes:
    """A line for a series or for each of a few entities; for more, their median and their middle 80%."""
    ax = _axes(history, name, ax)
    if history.ndim == 1:
        return drawing.joined(ax, drawing.lines(ax, history.to_frame(shortened(name, 40))))
    if history.shape[1] <= len(style.COLORS):
        return drawing.joined(ax, drawing.lines(ax, history.rename(columns=str)), always=True)
    shown = history.iloc[:: -len(history) // drawing.MOST_POINTS].iloc[::-1]
    low, median, high = np.nanquantile(shown.to_numpy(), [0.1, 0.5, 0.9], axis=1)
    drawn = drawing.lines(ax, pd.DataFrame({f"Median of {history.shape[1]:,} entities": median}, shown.index))
    drawn["10th to 90th percentile"] = ax.fill_between(
        drawing.plottable(shown.index), low, high, color=ax.lines[-1].get_color(), alpha=0.2, linewidth=0
    )
    return drawing.joined(ax, drawn, always=True)


def plot_vintages(
    vintages: Mapping[str, pd.Series], latest: pd.Series, name: str, ax: Axes | None = None
) -> Axes:
    """The history as known on each named date, ending in a dot, over the latest one in black."""
    ax, drawn = _axes(latest, name, ax), drawing.Drawn()
    shades = colormaps["viridis"](np.linspace(0.85, 0.15, len(vintages)))
    for shade, (date, history) in zip(shades, vintages.items(), strict=True):
        on_top = 2.5 - 0.4 * len(drawn) / len(vintages)  # a longer line would hide a shorter one
        drawn |= drawing.lines(
            ax, history.to_frame(f"As of {date}"), color=shade, linestyle="-", zorder=on_top
        )
        ax.plot(drawing.plottable(history.index[-1:]), history.to_numpy()[-1:], "o", color=shade, zorder=3)
    keys = dict(list(drawn.items())[:: -(-len(drawn) // _MOST_KEYS) or 1])
    keys |= drawing.lines(
        ax, latest.to_frame("Latest"), color="black", linestyle="-", linewidth=0.9, zorder=2
    )
    return drawing.named(ax, keys)


def _axes(history: pd.Series | pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    title = "" if ax is not None and ax.has_data() else shortened(name, 70)
    return style.axes(ax, x=period_noun(history.index).capitalize(), title=title)
