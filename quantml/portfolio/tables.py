"""What a portfolio asks of users' tables, beyond the checks of `quantml.inputs`."""

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.facts.returns import require_simple_returns
from quantml.inputs.labels import at_period_starts, entity_positions
from quantml.inputs.tables import Dated, dated, in_date_order, take
from quantml.inputs.values import Table, require_finite


def tidy(table: Table, what: str) -> Table:
    """Return the same Series or frame as finite floats in date order."""
    if isinstance(table, pd.Series) and table.index.nlevels == 1 and len(table) and table.dtype == float:
        series = in_date_order(table.copy(deep=False), what)[0]  # a frame would cost several times as much
        require_finite(series, what)
        return series
    frame = dated(table, what).frame
    require_finite(frame, what)
    return frame.iloc[:, 0].rename(table.name) if table.ndim == 1 else frame


def require_returns(table: Dated, what: str) -> None:
    """Refuse values that cannot be simple returns in decimals."""
    require_finite(table.frame, what)
    require_simple_returns(table.frame.to_numpy(), what, table.cell)


def matrix(table: Table) -> Floats:
    """Return the values as dates by asset, also for a Series."""
    return table.to_numpy().reshape(len(table), -1)


def by_columns(frame: pd.DataFrame, assets: pd.Index) -> Floats:
    """Return a frame's column for each asset; NaN for those that it lacks."""
    values = frame.to_numpy()
    return (
        values if frame.columns.equals(assets) else take(values.T, entity_positions(frame.columns, assets)).T
    )


def table_freq(index: pd.Index, what: str = "dates") -> str:
    """Return the frequency of a table of market data, in which a Monday starts its week."""
    freq = periods.index_freq(index, what)
    return "W-SUN" if freq == "W-MON" and not isinstance(index, pd.PeriodIndex) else freq


def closing_days(dates: Days, freq: str, decided_at: Days) -> tuple[Days, Days]:
    """Return the days on which rows with these dates are complete, and the decisions on the same clock.

    A row dated at a month's start is that month, and so is a decision that is dated the same way.
    """
    if not at_period_starts(dates, freq):
        return dates, decided_at
    alike = at_period_starts(decided_at, freq)
    return periods.end_of(dates, freq), periods.end_of(decided_at, freq) if alike else decided_at
