"""The parts of a page: tables whose cells are text already, and figures that are yet to be drawn."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import pandas as pd

from quantml.text import Term, number, shortened, shown, term

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Draw: TypeAlias = Callable[..., "Axes"]

_MOST_COLUMNS = 7  # what a printed page holds
_MOST_ROWS = 120
_LONGEST = 160


class Row(NamedTuple):
    """A row's heading, the gloss beneath it, and its cells. `tints` shade them, from -1 to 1."""

    label: str
    meaning: str
    cells: list[str]
    tints: list[float] | None = None


@dataclass(frozen=True)
class Table:
    """`kind` is its CSS class. `is_text` marks the columns that align left."""

    title: str
    note: str
    corner: str
    columns: list[str]
    rows: list[Row]
    kind: str = ""
    is_text: list[bool] = field(default_factory=list)


@dataclass(frozen=True)
class Chart:
    """`draw(ax)` makes the figure. With `draw_wide`, that spans the page and `draw` serves narrow screens."""

    draw: Draw
    note: str = ""
    of: str = ""
    draw_wide: Draw | None = None


@dataclass(frozen=True)
class Notes:
    """A list of sentences."""

    title: str
    sentences: list[str]


Block = Table | Chart | Notes


def wide(draw: Draw, note: str = "", of: str = "") -> Chart:
    """A figure that spans the page."""
    return Chart(draw, note, of, draw)


def side_by_side(
    title: str, table: pd.DataFrame, note: str = "", count: str = "Count", period: str = "period"
) -> list[Block]:
    """A table of model by statistic, turned so that each statistic has room for its meaning.

    `period` is what the table's periods are called, such as "month".
    """
    table = table.dropna(axis=1, how="all")
    if table.empty:
        return []
    rows = {
        (Term(count) if name == "n" else term(name)): _cells(table, name)
        for name in table
        if not name.endswith(("_low", "_high"))
    }
    size = -(-len(table) // -(-len(table) // _MOST_COLUMNS))
    return [
        Table(
            f"{title} (continued)" if start else title,
            "" if start else note,
            "",
            [shortened(name, 40) for name in table.index[start : start + size]],
            [
                Row(
                    _called(statistic.label, period),
                    _called(statistic.meaning, period),
                    cells[start : start + size],
                )
                for statistic, cells in rows.items()
            ],
            "glossed",
        )
        for start in range(0, len(table), size)
    ]


def _called(text: str, period: str) -> str:
    return text.replace("period", period).replace("Period", period.capitalize())


def _cells(table: pd.DataFrame, name: str) -> list[str]:
    cells = [shown(name, value) for value in table[name]]
    if f"{name}_low" not in table:
        return cells
    bounds = zip(cells, table[f"{name}_low"], table[f"{name}_high"], strict=True)
    return [
        cell if pd.isna(low) else f"{cell}\n{shown(name, low)} to {shown(name, high)}"
        for cell, low, high in bounds
    ]


def listing(title: str, table: pd.DataFrame, note: str = "", kind: str = "") -> list[Block]:
    """A table as it stands, cut off past a hundred-odd rows."""
    if table.empty:
        return []
    if len(table) > _MOST_ROWS:
        note, table = (
            f"{note} The first {_MOST_ROWS} of {len(table):,} rows.".strip(),
            table.iloc[:_MOST_ROWS],
        )
    columns = [
        [shortened(shown(name, value), _LONGEST) for value in column] for name, column in table.items()
    ]
    labels = [shortened(label, 60) for label in table.index]
    rows = [Row(label, "", list(cells)) for label, *cells in zip(labels, *columns, strict=True)]
    is_text = [not pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
    corner = "" if table.index.name is None else term(table.index.name).label
    return [Table(title, note, corner, [term(name).label for name in table], rows, kind, is_text)]


def of_one_statistic(name: str, how: str, table: pd.DataFrame) -> Table:
    """A table whose columns are models, and whose every cell is this statistic."""
    rows = [
        Row(str(label), "", [shown(name, value) for value in values]) for label, values in table.iterrows()
    ]
    columns = [shortened(model, 40) for model in table]
    return Table(f"{term(name).label} {how}", "", "", columns, rows, "half" if len(columns) <= 4 else "")


def heat_table(title: str, returns: pd.DataFrame, note: str) -> Table:
    """Returns in percent, tinted by their size."""
    tints = (returns / (returns.iloc[:, :-1].abs().max().max() or 1)).clip(-1, 1).fillna(0)
    rows = [
        Row(
            str(year), "", [number(100 * value, ".1f") for value in values], tints.loc[year].round(2).tolist()
        )
        for year, values in returns.iterrows()
    ]
    return Table(title, note, "", list(returns.columns), rows, "dense")
