"""Features as pandas objects: one vintage's history, or the latest values on some dates or rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike, Days
from quantml.clock.schedules import Dates, Schedule
from quantml.facts.table import union_entities
from quantml.features import vintages
from quantml.features.current import direct_readings, read_one, read_rows, rows_in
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


def days_of(dates: Dates) -> Days:
    """The days of a schedule up to today, or of one date or several in their order."""
    if isinstance(dates, Schedule):
        return dates.days(periods.today())
    return periods.to_days(dates if pd.api.types.is_list_like(dates) else [dates])
