"""The figure of a sweep."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from quantml.errors import InputError, require_choice
from quantml.figures import drawing, style
from quantml.text import number, shortened, shown, term

MOST_WRITTEN = 12  # rows or columns, beyond which the cells are too small for their numbers


def plot_heatmap(values: pd.Series, best: int, x: str | None, y: str | None, ax: Axes | None) -> Axes:
    """A statistic by setting over two levels of its index. Others stay as in row `best`, which is boxed."""
    levels = {str(name): values.index.get_level_values(name) for name in values.index.names}
    keys = pd.DataFrame(
        {
            name: ["None" if pd.isna(one) else number(one, ".10g") for one in level]
            for name, level in levels.items()
        }
    )
    x, y = _axes(keys, x, y)
    fixed = [name for name in keys if name not in (x, y) and keys[name].nunique() > 1]
    cells = keys[(keys[fixed] == keys.loc[best, fixed]).all(axis=1)]
    column, columns = cells[x].factorize()
    row, rows = cells[y].factorize() if y else (np.zeros(len(cells), int), pd.Index([""]))
    grid = np.full((len(rows), len(columns)), np.nan)
    grid[row, column] = values.to_numpy()[cells.index]
    label = term(values.name).label
    held = ", ".join(f"{name}={keys.loc[best, name]}" for name in fixed)
    ax = style.axes(ax, x=x, y=y or "", title=shortened(f"{label}, at {held}" if held else label, 70))
    image = ax.imshow(grid, style.SEQUENTIAL, aspect="auto", interpolation="nearest", origin="lower")
    if max(grid.shape) > MOST_WRITTEN:
        ax.figure.colorbar(image, ax=ax)
    drawing.label_ticks(ax.xaxis, pd.Index([shortened(name, 16) for name in columns]), MOST_WRITTEN)
    drawing.label_ticks(ax.yaxis, pd.Index([shortened(name, 16) for name in rows]))
    ax.grid(False)
    for (down, across), value in np.ndenumerate(grid) if max(grid.shape) <= MOST_WRITTEN else ():
        color = "white" if np.greater(image.norm(value), 0.6) else "black"
        ax.text(across, down, shown(values.name, value), ha="center", va="center", color=color, size="small")
    at = cells.index.get_loc(best)
    corner = column[at] - 0.5, row[at] - 0.5
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, color=style.COLORS[1], linewidth=2, clip_on=False))
    return ax


def _axes(keys: pd.DataFrame, x: str | None, y: str | None) -> tuple[str, str | None]:
    for argument, name in (("x", x), ("y", y)):
        if name is not None:
            require_choice(argument, name, keys.columns)
    if x is not None and x == y:
        raise InputError(f"x and y are both {x!r}. Name two parameters, or only x.")
    free = [name for name in keys if keys[name].nunique() > 1 and name not in (x, y)]
    x = x or (free.pop(0) if free else next((name for name in keys if name != y), "model"))
    return x, y or next(iter(free), None)
