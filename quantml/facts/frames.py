"""Facts from market data that is laid out by date, as pandas users keep it."""

from typing import Any

import pandas as pd

from quantml.clock import periods
from quantml.facts.build import from_columns, from_matrix
from quantml.facts.table import Facts, Info
from quantml.inputs.labels import date_first
from quantml.inputs.values import Table, numbers


def by_date(table: Table) -> Table:
    """Return a Series by (date, entity) as a frame of date by entity, and any other table as it is."""
    is_long = isinstance(table, pd.Series) and table.index.nlevels == 2
    return table.set_axis(date_first(table.index)).unstack() if is_long else table


def from_pandas(name: str, table: Table, freq: str | None, kind: Any, exits: str | None) -> Facts:
    """Return facts that are known at their close, from a Series by date or a frame of date by entity."""
    table, info = by_date(table), Info(kind, "close", exits=exits)
    period = periods.to_days(table.index, f"{name}: the index", intraday=False)
    freq = freq or periods.index_freq(table.index, f"{name}: the index")
    values = numbers(table, name, finite=False)
    if isinstance(table, pd.Series):
        return from_columns(name, freq, period, None, values, info)
    return from_matrix(name, freq, period, table.columns, values, info)
