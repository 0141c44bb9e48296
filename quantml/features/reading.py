"""Features as pandas objects: one vintage's history, or the latest values on some dates or rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike, Days
from quantml.clock.schedules import Dates, Schedule
from quantml.errors import InputError
from quantml.facts.table import union_entities
from quantml.features import vintages
from quantml.features.current import (
    direct_readings,
    has_fresh_data,
    members,
    read_matrix,
    read_one,
    read_rows,
    rows_in,
)
from quantml.features.grid import Grid
from quantml.features.history import has_own_rows, in_universes, periodic
from quantml.features.nodes import Node, require_vintage, walk
from quantml.features.operators import to_pandas, vintage_within_reach
from quantml.features.panels import Pooled


def history(node: Node, date: DateLike | None) -> Any:
    """See `Feature.as_of`."""
    day = periods.LAST_DAY if date is None else periods.to_day(date)
    if node.freq is None:
        if not any(isinstance(found, Pooled) for found in walk(*direct_readings(node))):
            return latest_values(node, periods.to_dates([periods.today() if date is None else day]), [])
        node = periodic(node)
    require_vintage(day, node)
    block = vintage_within_reach(node, vintages.vintage(node, day), day)
    return to_pandas(node, block).dropna(how="all")


def latest_values(node: Node, dates: Dates, universes: Sequence[Node]) -> Any:
    """See `Feature.at`."""
    if universes and has_own_rows(node):
        node = in_universes(node, universes)
        universes = [found for found in universes if node.entities is not None or found.entities is None]
    if isinstance(dates, pd.MultiIndex):
        return pd.Series(read_rows(node, Grid.of(dates), universes), dates, name=node.text, copy=False)
    days = days_of(dates)
    distinct, order = np.unique(days, return_inverse=True)
    entities = union_entities(found.entities for found in [node, *universes])
    grid = rows_in([node], universes, distinct, entities)
    values = grid.spread(read_one(node, grid), node.text)
    return values if np.array_equal(distinct, days) else values.iloc[order]


def latest_table(nodes: dict[str, Node], dates: Dates, universes: Sequence[Node], dtype: str) -> pd.DataFrame:
    """See `FeatureBlock.at`."""
    roots = list(nodes.values())
    if universes and has_own_rows(*roots):
        roots = [in_universes(root, universes) for root in roots]
    days, entities = np.unique(days_of(dates)), union_entities(node.entities for node in roots)
    grid = Grid.full(days, entities)
    if entities is not None:
        grid = grid.keep(has_fresh_data(roots, grid))
    for universe in universes:
        if entities is not None or universe.entities is None:
            grid = grid.keep(members(universe, grid))
    return pd.DataFrame(read_matrix(roots, grid, dtype), grid.index(), list(nodes), copy=False)


def float_type(dtype: object) -> str:
    """The name of a type that features can be held in."""
    if not any(dtype == known for known in ("float32", "float64", np.float32, np.float64, float)):
        raise InputError(f"dtype={dtype!r} is not a type for features. Use 'float64' or 'float32'.")
    return np.dtype(dtype).name  # type: ignore[call-overload]


def days_of(dates: Dates) -> Days:
    """The days of a schedule up to today, or of one date or several in their order."""
    if isinstance(dates, Schedule):
        return dates.days(periods.today())
    return periods.to_days(dates if pd.api.types.is_list_like(dates) else [dates])
