"""Line up series of returns without losing any, and find how many periods make their year.

Weekly and slower series join by period. Daily series may keep different calendars:

1. A series is shut outside its own week, and in a break of up to 20 days in which another series trades. Its
   next return spans the break. It does not matter whether those days are absent or NaN.
2. Any other day without a value is missing: before the first or after the last, in a longer break, or
   wherever the series lacks more than a fifth of its days, and so is a selection of them.
3. Each series is compounded between the days on which none is shut. A stretch with a missing day is NaN.
4. Cash closes no stretch. It is compounded over those of the others, and earns nothing while it is shut.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from quantml.clock.calendar import LONGEST_CLOSURE, TradingCalendar
from quantml.clock.calendar import periods_per_year as calendar_year
from quantml.clock.periods import NEVER, Days, Floats, Mask, distinct, end_of
from quantml.errors import InputError
from quantml.inputs.labels import at_period_starts, frequency, index_days, is_same_index, period_keys
from quantml.inputs.tables import aligned, complete, date_order, in_date_order
from quantml.inputs.values import AnyTable, Values, column, numbers, require_between

_LONGEST_BREAK = 2 * LONGEST_CLOSURE  # days
_MOST_SHUT = 0.2  # of a series' days; exchanges' holidays take less than a tenth
_FEW_DAYS = 5  # which any series may lack, however short it is
_WHOLE = "quantml.whole"


@dataclass(frozen=True, eq=False)
class _Whole:
    """What `set_aside` hid: the days on which each column had a value, and the days set aside."""

    quoted: dict[Hashable, Days]
    aside: Days

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies attrs in every operation


def set_aside(table: AnyTable, rows: Mask) -> AnyTable:
    """Blank these rows, and remember that they were trading days, so that the calendar stays whole."""
    days = index_days(table.index, "returns")
    blanked = table.mask(pd.Series(rows, table.index), axis=0)
    columns = table.items() if table.ndim == 2 else [(None, table)]
    quoted = {name: _quoted_days(values, days) for name, values in columns}
    blanked.attrs[_WHOLE] = _Whole(quoted, days[rows])
    return blanked


def _quoted_days(series: pd.Series, days: Days) -> Days:
    """The sorted days on which a series has a value, or had one that was set aside."""
    hidden = series.attrs[_WHOLE].quoted if _WHOLE in series.attrs else {}
    return distinct(days[series.notna().to_numpy()], hidden.get(series.name, hidden.get(None, days[:0])))


def is_set_aside(series: Values, index: pd.Index) -> Mask:
    """Mark the rows of `index` that were set aside in `series`."""
    whole = getattr(series, "attrs", {}).get(_WHOLE)
    return np.zeros(len(index), bool) if whole is None else np.isin(index_days(index, "returns"), whole.aside)


def has_dates(values: Values) -> bool:
    """Return whether this is a Series whose labels are meant as dates."""
    return isinstance(values, pd.Series) and not pd.api.types.is_numeric_dtype(values.index)


def _in_order(table: AnyTable, what: str) -> AnyTable:
    """The rows in date order, if they have dates."""
    return table if pd.api.types.is_numeric_dtype(table.index) else in_date_order(table, what)[0]


class _Lined(NamedTuple):
    """Inputs on the first one's rows in date order, as input by row; and those with dates, as given."""

    index: pd.Index
    values: Floats
    names: list[str]
    dated: dict[str, pd.Series]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.values.T, self.index, self.names, copy=False)


def _lined_up(inputs: Mapping[str, Values]) -> _Lined:
    columns = {what: column(values, what) for what, values in inputs.items()}
    lead = next(iter(columns))
    if not columns[lead].ndim:
        raise InputError(f"{lead} must be a series of returns, not the single value {inputs[lead]!r}.")
    series = {what: values for what, values in columns.items() if isinstance(values, pd.Series)}
    for what, values in series.items():
        if values.index.nlevels > 1:
            raise InputError(
                f"{what} is indexed by {values.index.nlevels} levels. Pass one series, indexed by date alone."
            )
    index, arrays = aligned(columns, sample=False)
    matrix = np.array(arrays)
    if not pd.api.types.is_numeric_dtype(index) and (order := date_order(index, lead)[0]) is not None:
        index, matrix = index[order], matrix[:, order]
    dated = {what: values for what, values in series.items() if has_dates(values)}
    return _Lined(index, matrix, list(columns), dated)


def _may_be_shut(lined: _Lined) -> bool:
    """Whether these are daily series, of which one lacks some day of the span that all cover."""
    index, values, _, dated = lined
    if not dated:
        return False
    is_whole = complete(list(values))
    if is_whole.all() and all(len(series) == len(index) for series in dated.values()):
        return False
    inside = first_to_last(is_whole)
    if is_whole.any() and is_whole[inside].all():
        first, last = index_days(index, "returns")[inside][[0, -1]]
        days = (index_days(series.index, what) for what, series in dated.items())
        if all(np.count_nonzero((own >= first) & (own <= last)) == inside.sum() for own in days):
            return False
    return frequency(index) == "D"


class _Calendars(NamedTuple):
    """Daily series on all their days, as day by series. `is_void` days have no returns in any of them."""

    days: Days
    values: Floats
    is_shut: Mask
    is_void: Mask


def _calendars(dated: Mapping[str, pd.Series], cash: str | None = None) -> _Calendars:
    own_days = [index_days(series.index, what) for what, series in dated.items()]
    days = np.unique(np.concatenate(own_days))
    values = np.full((len(days), len(dated)), np.nan)
    is_quoted = np.zeros(values.shape, dtype=bool)
    for k, series in enumerate(dated.values()):
        values[days.searchsorted(own_days[k]), k] = numbers(series, "returns")
        is_quoted[:, k] = np.isin(days, _quoted_days(series, own_days[k]))
    trades = is_quoted[:, [what != cash for what in dated]].any(axis=1)
    weeks = [_week(days[quoted], own) for quoted, own in zip(is_quoted.T, own_days, strict=True)]
    is_void = ~trades & np.isin(days, own_days[0]) & weeks[0].in_week(days)
    is_shut = [
        _is_shut(days, quoted, week.in_week(days), is_quoted.any(axis=1) & ~is_void)
        for quoted, week in zip(is_quoted.T, weeks, strict=True)
    ]
    return _Calendars(days, values, np.column_stack(is_shut), is_void)


def _week(quoted: Days, days: Days) -> TradingCalendar:
    """The week that a series' values show, unless they are too sparse to show one."""
    week = TradingCalendar.from_days(quoted)
    return week if week.weekmask.count("1") >= 5 else TradingCalendar.from_days(days)


def _is_shut(days: Days, is_quoted: Mask, in_week: Mask, any_trades: Mask) -> Mask:
    edges = np.concatenate([[-NEVER], days[is_quoted], [NEVER]])
    in_break = ~is_quoted & (np.diff(edges)[is_quoted.cumsum()] <= _LONGEST_BREAK)
    holidays = in_break & in_week & any_trades
    is_selection = holidays.sum() > max(_FEW_DAYS, _MOST_SHUT * (holidays.sum() + is_quoted.sum()))
    return (~is_quoted & ~in_week) | (holidays & ~is_selection)


def by_period(inputs: Mapping[str, Values], *, cash: Values | None = None) -> pd.DataFrame:
    """Put several series of returns on shared dates, compounding each between them.

    Parameters
    ----------
    inputs : dict
        Simple returns of one frequency, by name. After the first, a number repeats in every row.
    cash : Series or float, optional
        Adds the column "cash": what it earned between the same dates.

    Returns
    -------
    DataFrame
        A column per input, in date order, on the first one's labels less the days on which any is shut. NaN
        where a return is missing.
    """
    return _on_shared_dates(inputs, cash).table


def arrays_by_period(inputs: Mapping[str, Values], *, cash: Values | None = None) -> tuple[pd.Index, Floats]:
    """Return the labels of `by_period`, and its values as input by row, without the cost of a frame."""
    return _on_shared_dates(inputs, cash)[:2]


def _on_shared_dates(inputs: Mapping[str, Values], cash: Values | None) -> _Lined:
    lined = _lined_up(inputs if cash is None else {**inputs, "cash": cash})
    if not _may_be_shut(lined):
        return lined
    index, matrix, names, dated = lined
    payer = None if cash is None else "cash"
    days, values, is_shut, is_void = _calendars(dated, payer)
    is_close = ~is_shut[:, [what != payer for what in dated]].any(axis=1) & ~is_void
    earned = _compounded(values, is_shut | is_void[:, None], is_close)
    rows = days.searchsorted(index_days(index, "returns"))
    matrix[[what in dated for what in names]] = earned[rows].T
    kept = (is_close | is_void)[rows]
    return _Lined(index[kept], matrix[:, kept], names, dated)


def _compounded(values: Floats, is_idle: Mask, is_close: Mask) -> Floats:
    """On each close, the return since the close before. A single return stays exactly as it is."""
    earned = np.full(values.shape, np.nan)
    if len(ends := np.flatnonzero(is_close) + 1):
        values, starts = np.where(is_idle, 0, values)[: ends[-1]], np.append(0, ends[:-1])
        several = np.add.reduceat(values != 0, starts, dtype=int) > 1
        growth = np.multiply.reduceat(np.maximum(1 + values, 0), starts)
        earned[is_close] = np.where(several, growth - 1, np.add.reduceat(values, starts))
    return earned


def over_shared_span(
    inputs: Mapping[str, Values], periods_per_year: float | None
) -> list[tuple[pd.Series, float]]:
    """Return each series with all its own returns in the span that all cover, and its periods in a year."""
    lined = _lined_up(inputs)
    index, matrix, names, dated = lined
    is_whole = complete(list(matrix))
    inside = first_to_last(is_whole)
    if all(is_same_index(series.index, index) for series in dated.values()) and (
        not dated or is_whole[inside].all()
    ):
        year, spans = year_length(index, periods_per_year), np.where(inside, matrix, np.nan)
        return [(pd.Series(span, index, name=name), year) for name, span in zip(names, spans, strict=True)]
    table = lined.table
    own = dict(table.items()) | {what: _in_order(series, what) for what, series in dated.items()}
    aside = is_set_aside(next(iter(own.values())), table.index)
    keys = [period_keys(series.index, table.index, what, "returns") for what, series in own.items()]
    if not _may_be_shut(lined):
        year, found = year_length(table.index, periods_per_year), []
        for series, (key, lead_key) in zip(own.values(), keys, strict=True):
            span = lead_key[inside]
            is_out = (key < span.min(initial=NEVER)) | (key > span.max(initial=-NEVER))
            found.append((series.mask(is_out | np.isin(key, lead_key[aside])), year))
        return found
    return _daily_spans(own, keys, aside, periods_per_year)


def _daily_spans(
    own: Mapping[str, pd.Series], keys: list[tuple[Days, Days]], aside: Mask, periods_per_year: float | None
) -> list[tuple[pd.Series, float]]:
    """`over_shared_span` across calendars. `keys` pair each series' days with those of the first."""
    days, values, is_shut, _ = _calendars(own)
    inside = first_to_last(complete(list(values.T)))
    # A holiday at either end still belongs to the span, up to the first day on which a series is missing.
    stretch = ((np.isnan(values) & ~is_shut).any(axis=1) & ~inside).cumsum()
    inside = np.isin(stretch, stretch[inside]) & (inside | (np.diff(stretch, prepend=0) == 0))
    found: list[tuple[pd.Series, float]] = []
    for k, (series, (key, lead_key)) in enumerate(zip(own.values(), keys, strict=True)):
        rows = days.searchsorted(key)
        is_out = ~inside[rows] | aside.take(lead_key.searchsorted(key), mode="clip")
        series = set_aside(series, is_out)[~is_shut[rows, k]]
        is_alike = k and (is_shut[inside, k] == is_shut[inside, 0]).all()
        found.append((series, found[0][1] if is_alike else year_length(series.index, periods_per_year)))
    return found


def first_to_last(rows: Mask) -> Mask:
    """Every row from the first that is marked to the last."""
    return np.logical_or.accumulate(rows) & np.logical_or.accumulate(rows[::-1])[::-1]


def whole_rows(inputs: Mapping[str, Values], cash: Values) -> tuple[pd.Index, list[Floats]] | None:
    """Return the dates, and the values of each input and of cash, if all are whole and share their dates."""
    first, *others = *inputs.values(), cash
    if not isinstance(first, pd.Series) or not has_dates(first) or first.index.nlevels > 1 or first.empty:
        return None
    index = first.index
    for other in others:
        if not (
            is_same_index(other.index, index) if isinstance(other, pd.Series) else isinstance(other, Real)
        ):
            return None
    columns = [numbers(values, what) for what, values in (*inputs.items(), ("cash", cash))]
    if (
        any(np.isnan(values).any() for values in columns)
        or date_order(index, next(iter(inputs)))[0] is not None
    ):
        return None
    return index, [values if values.ndim else np.full(len(index), values) for values in columns]


class Span:
    """The periods of an index that are `scored`, and how many make a year.

    Periods that were set aside in the `returns` have no trades either.
    """

    def __init__(self, index: pd.Index, scored: Mask, returns: object, year: float = np.nan) -> None:
        self.year, self.count = year, int(np.count_nonzero(scored))
        self._index, self._scored, self._returns = index, scored, returns
        self._last: tuple[pd.Index, Mask] | None = None

    def traded(self, turnover: Values) -> float:
        """Sum the turnover over the span, with the trade that opened its very first period."""
        if isinstance(turnover, pd.Series) and self._last and turnover.index.is_(self._last[0]):
            trades = numbers(turnover, "turnover")
        else:
            dates, (trades,) = arrays_by_period({"turnover": turnover})
            self._last = dates, self._counted(dates)
        return float(np.nansum(trades[self._last[1]]))

    def _counted(self, dates: pd.Index) -> Mask:
        index = self._index
        if pd.api.types.is_numeric_dtype(dates) or pd.api.types.is_numeric_dtype(index) or not self.count:
            return np.ones(len(dates), bool)
        ends, days = index_days(index, "returns"), index_days(dates, "turnover")
        is_backtests_own = np.array_equal(days[1:], ends)
        ends, days, eve = (ends, days, days[0]) if is_backtests_own else _on_one_clock(index, dates)
        first, last = np.flatnonzero(self._scored)[[0, -1]]
        opening = max(days.searchsorted(eve, "right") - 1, 0)
        counted = np.zeros(len(days), bool)
        start = days.searchsorted(ends[first - 1], "right") if first else opening
        counted[start : days.searchsorted(ends[last], "right")] = True
        aside = is_set_aside(self._returns, index)
        return counted & ~aside.take(ends.searchsorted(days), mode="clip") if aside.any() else counted


def _on_one_clock(index: pd.Index, dates: pd.Index) -> tuple[Days, Days, int]:
    """The returns' periods and the trades' dates as comparable numbers, and the eve of the first period."""
    ends, days = index_days(index, "returns"), index_days(dates, "turnover")
    freq, trade_freq = (frequency(labels) or "D" for labels in (index, dates))
    if freq == trade_freq == "D":  # the first return may span a weekend on which the strategy traded
        before = ends[0] - 1 - np.arange(7)
        return ends, days, before[TradingCalendar.from_days(ends).in_week(before).argmax()]
    if freq[0] == trade_freq[0]:
        ends, days = period_keys(index, dates, "returns", "turnover")
    elif at_period_starts(ends, freq):
        ends = end_of(ends, freq[0])
    return ends, days, ends[0] - 1


def year_length(index: pd.Index, periods_per_year: float | None) -> float:
    """Return the periods in a year: as given, else from the index. NaN if it has too few dates to tell."""
    if periods_per_year is not None:
        require_between("periods_per_year", periods_per_year, 0, np.inf)
        return periods_per_year
    if len(index) < 2:
        return np.nan
    if pd.api.types.is_numeric_dtype(index):
        raise InputError(
            "The returns have no dates, so they cannot be annualised. Index them by date, or pass "
            "periods_per_year=, such as 12 for months."
        )
    return calendar_year(index, "returns")
