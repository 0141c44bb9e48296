"""Line up series of returns by period, and find how many periods make their year."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import periods_per_year as calendar_year
from quantml.errors import InputError
from quantml.metrics.rows import Values, aligned, column, require_between, require_unique


def by_period(inputs: Mapping[str, Values]) -> pd.DataFrame:
    """A column per input on the first one's rows, in date order, with NaN where it has no value.

    Periods are intervals: a return dated April 1 and one dated April 30 are both April's.
    """
    (lead, first), *others = ((what, column(values, what)) for what, values in inputs.items())
    if not first.ndim:
        raise InputError(f"{lead} must be a series of returns, not the single value {inputs[lead]!r}.")
    columns = {lead: first} | {what: _relabelled(values, first, what, lead) for what, values in others}
    index, arrays = aligned(columns)
    if index.nlevels > 1:
        raise InputError(
            f"{lead} is indexed by {index.nlevels} levels. Pass one series, indexed by date alone."
        )
    table = pd.DataFrame(dict(zip(columns, arrays, strict=True)), index)
    if not is_dated(index):
        return table
    days = periods.to_days(index, lead, intraday=False)
    require_unique(periods.to_dates(days), lead)
    return table.iloc[days.argsort()]


def is_dated(index: pd.Index) -> bool:
    """Whether the labels are meant as dates."""
    return index.nlevels == 1 and not pd.api.types.is_numeric_dtype(index)


def _relabelled(values: Values, first: Values, what: str, lead: str) -> Values:
    """`values` under the labels that `first` gives to the same periods."""
    if not all(
        isinstance(one, pd.Series) and is_dated(one.index) and len(one) > 1 for one in (values, first)
    ):
        return values
    if values.index.equals(first.index):
        return values
    freq, own = periods.index_freq(first.index, lead), periods.index_freq(values.index, what)
    if own[0] != freq[0]:
        raise InputError(
            f"{lead} is {periods.freq_name(freq)} but {what} is {periods.freq_name(own)}. Compound the "
            "faster one to the frequency of the slower."
        )
    ends = periods.to_dates(periods.end_of(periods.to_days(values.index, what), freq))
    wanted = periods.to_dates(periods.end_of(periods.to_days(first.index, lead), freq))
    require_unique(ends, what)
    if not wanted.isin(ends).any():
        raise InputError(f"{what} and {lead} share no period. Pass series that cover the same dates.")
    return values.set_axis(ends).reindex(wanted).set_axis(first.index)


def year_length(index: pd.Index, periods_per_year: float | None) -> float:
    """The periods in a year: as given, else from the index. NaN if it has too few dates to tell."""
    if periods_per_year is not None:
        require_between("periods_per_year", periods_per_year, 0, np.inf)
        return periods_per_year
    if len(index) < 2:
        return np.nan
    if not is_dated(index):
        raise InputError(
            "The returns have no dates, so they cannot be annualised. Index them by date, or pass "
            "periods_per_year=, such as 12 for months."
        )
    return calendar_year(index, "returns")
