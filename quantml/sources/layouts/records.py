"""A tidy table as rows of period, entity and values. Lists of column names say which column is which."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.errors import InputError
from quantml.facts.table import same_as_previous
from quantml.sources import cells
from quantml.sources.layouts.columns import ADJUSTED, CLOSES
from quantml.sources.options import NotDataError
from quantml.sources.table import Table, key

# Each list is in order of preference.
TICKERS = (
    "permno", "gvkey", "ticker", "symbol", "tic", "asset", "security", "stock", "isin", "cusip", "sedol",
    "ric",
)  # fmt: skip
ENTITIES = (
    "entity",
    *TICKERS,
    "cik",
    "id",
    "code",
    "firm",
    "company",
    "country_code",
    "iso3",
    "country",
    "country_name",
    "geo",
    "ref_area",
    "region",
    "economy",
    "series_id",
    "series",
    "name",
)
_DATES = (
    "period", "period_end", "date", "observation_date", "datadate", "end_date", "trade_date", "datetime",
    "time_period", "fiscal_date_ending", "fiscal_period_end", "fiscal_year_end", "period_end_date",
)  # fmt: skip
_DATES_IF_SPELLED_SO = ("timestamp", "time", "day", "week", "yyyymm", "month", "quarter", "year")
FILED = ("first_seen", "filed", "filing_date", "date_filed", "rdq")
_KNOWN = (
    "known_at", *FILED, "published", "published_at", "publication_date", "release_date", "released",
    "announced", "available_at", "vintage", "vintage_date", "realtime_start",
)  # fmt: skip
_ID_KEYS = {*map(key, ENTITIES), "unnamed0", "indexlevel0", ""}
_PAIR = re.compile(r"\('(.*)', '(.*)'\)")  # how pandas saves two header rows as one


@dataclass(frozen=True, eq=False)
class Records:
    """Columns of equal length, sorted by entity and period.

    `percent` names the values whose cells ended in %. `label` is the ticker of a one-ticker table.
    `left_out` gains the entities that are dropped as suspect.
    """

    source: str
    freq: str
    period: Days
    entity: pd.Categorical | None
    known_at: Days | None
    values: dict[str, Floats]
    percent: frozenset[str] = frozenset()
    label: str | None = None
    remarks: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def follows(self) -> np.ndarray:
        """Which rows have the entity of the row before."""
        return same_as_previous(
            np.zeros(len(self.period), np.int8) if self.entity is None else self.entity.codes
        )

    def find(self, *spellings: str) -> str | None:
        """The first of these value columns that is present, whatever its case and punctuation."""
        return _first_present(tuple(self.values), spellings)


@lru_cache(256)
def _first_present(names: tuple[str, ...], spellings: tuple[str, ...]) -> str | None:
    by_key = {key(name): name for name in names}
    return next((by_key[key(name)] for name in spellings if key(name) in by_key), None)


def entity_column(table: Table) -> str | None:
    """The column of ids that the user or the header names."""
    named = table.options.entity_column
    return table.find(*ENTITIES) if named is None else table.require(named)


def known_column(table: Table) -> str | None:
    """The column of publication dates that the user or the header names."""
    named = table.options.known_column
    return table.find(*_KNOWN) if named is None else table.require(named)


def date_column(table: Table) -> str:
    """The column of periods: by the user's word, by its name, or the first that holds dates."""
    if table.options.date_column is not None:
        return table.require(table.options.date_column)
    known = known_column(table)
    for name in map(table.find, _DATES):
        if name not in (None, known):
            return str(name)
    likely = [name for name in map(table.find, _DATES_IF_SPELLED_SO) if name is not None]
    for name in (*likely, *table.names[:20], table.names[-1]):
        sample = table.sample(name)
        # A number passes for a year or a month only where a date is expected.
        plausible = name in likely or name == table.names[0] or not any(map(cells.is_number, sample))
        if name != known and plausible and sum(map(cells.is_date, sample)) > len(sample) / 2:
            return name
    raise NotDataError(
        f"{table.source} has no column of dates, so it is no time series. If one of "
        f"{', '.join(filter(None, table.names[:12]))} holds the periods, name it with --date-column."
    )


def to_records(table: Table, unused: tuple[str, ...] = ()) -> Records:
    """A table's periods, ids, publication dates and columns of numbers, less those named in `unused`."""
    date = date_column(table)
    period, known = table.dates(date), known_column(table)
    entity = entity_column(table)
    if entity is None and known is None:
        entity = _entity_by_content(table, date, period)
    names, remarks = value_columns(table, {date, known, entity}, unused)
    records = Records(
        table.source,
        "D",
        period,
        None if entity is None else table.ids(entity),
        None if known is None else table.dates(known, allow_missing=True, intraday=True),
        {name: table.numbers(name) for name in names},
        frozenset(
            name for name in names if not table.is_numeric(name) and "%" in "".join(table.sample(name))
        ),
        remarks=[*table.remarks, *remarks],
    )
    records = in_entity_order(_unpaired(records, unused) if any(map(_PAIR.fullmatch, names)) else records)
    return replace(records, freq=spaced_freq(table, date, records))


def _entity_by_content(table: Table, date: str, period: Days) -> str | None:
    """Where dates repeat, the column of text that tells their rows apart."""
    steps = np.diff(period)
    if (steps > 0).all() or (steps < 0).all() or not (repeated := pd.Index(period).duplicated()).any():
        return None
    for name in table.names[:20]:
        if name != date and (sample := table.sample(name)) and not any(map(_is_value_or_date, sample)):
            ids = table.ids(name, allow_missing=True).codes
            if not pd.Index((ids.astype(np.int64) << 32) + period).duplicated().any():
                return name
    row = int(repeated.argmax())
    raise (NotDataError if repeated.mean() > 0.9 else InputError)(
        f"{table.where(date)(row)} holds a duplicate date, {periods.day_text(period[row])}. Keep one row "
        "a date, or name the column of ids (--entity-column) or of publication dates (--known-column)."
    )


def _is_value_or_date(cell: str) -> bool:
    return cells.is_number(cell) or cells.is_date(cell) or cell.lower() in cells.FLAGS


def value_columns(
    table: Table, taken: set[str | None], unused: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    """The columns to read as numbers, and a remark on the others."""
    if table.options.columns:
        return [table.require(name) for name in table.options.columns], []
    candidates = [name for name in table.names if name not in taken and key(name) not in _ID_KEYS]
    samples = {name: ["1"] if table.is_numeric(name) else table.sample(name) for name in candidates}
    names = [
        name
        for name, sample in samples.items()
        if not unused or _is_wanted(name, sample, unused)
        if key(name) == "value" or _holds_numbers(sample)
    ]
    if not names:
        raise NotDataError(
            f"{table.source} has dates but no column of numbers. For text, pass --kind category."
        )
    left = sorted(set(candidates) - set(names))
    remarks = [f"Columns left out: {', '.join(left[:20])}."] if left else []
    dated = [name for name in left if samples[name] and all(map(cells.is_date, samples[name]))]
    if dated and known_column(table) is None:
        remarks.append(f"If {dated[0]!r} is the day of publication, pass --known-column.")
    return names, remarks


def _holds_numbers(sample: list[str]) -> bool:
    """Whether at least half of the cells are numbers. It stops counting as soon as they are."""
    numbers = (cell for cell in sample if cells.is_number(cell) or cell.lower() in cells.FLAGS)
    return bool(sample) and next(islice(numbers, (len(sample) - 1) // 2, None), None) is not None


def _is_wanted(name: str, sample: list[str], unused: tuple[str, ...]) -> bool:
    """Beside prices, a true-or-false column is the vendor's own bookkeeping, unless it marks members."""
    is_flag = bool(sample) and sample[0].lower() in cells.FLAGS and not key(name).startswith("member")
    return not is_flag and key(name) not in unused


def _unpaired(records: Records, unused: tuple[str, ...]) -> Records:
    """Columns headed by a field and a ticker, in either order, as one column for each field."""
    pairs = {name: _PAIR.findall(name)[0] for name in records.values if _PAIR.fullmatch(name)}
    flip = any(key(second) in ("close", "adjclose") for _, second in pairs.values())
    by_field: dict[str, dict[str, Floats]] = defaultdict(dict)
    for name, pair in pairs.items():
        column, ticker = reversed(pair) if flip else pair
        if key(column) not in unused:
            by_field[column][ticker] = records.values[name]
    long = _melted(records, by_field)
    tickers = list(pd.Categorical(long.entity).categories)
    return replace(long, entity=None, label=tickers[0]) if len(tickers) == 1 else long


def as_panel(records: Records, name: str) -> Records:
    """A wide table's columns as the entities of one column, `name`."""
    if records.percent and len(records.percent) < len(records.values):
        raise InputError(f"{records.source} has % in some columns and not in others. Write them all one way.")
    return replace(
        _melted(records, {name: records.values}), percent=frozenset([name] if records.percent else [])
    )


def _melted(records: Records, by_field: dict[str, dict[str, Floats]]) -> Records:
    tickers = sorted({ticker for columns in by_field.values() for ticker in columns})
    gap = np.full(len(records.period), np.nan)
    ids = cells.ids(pa.array(tickers), lambda _: f"{records.source}, the header")
    return replace(
        records,
        period=np.tile(records.period, len(tickers)),
        known_at=None if records.known_at is None else np.tile(records.known_at, len(tickers)),
        entity=ids.repeat(len(gap)),
        values={name: np.concatenate([of.get(t, gap) for t in tickers]) for name, of in by_field.items()},
    )


def in_entity_order(records: Records) -> Records:
    """Return the records sorted by entity and period."""
    codes = 0 if records.entity is None else records.entity.codes.astype(np.int64)
    keys = (codes << 32) + records.period
    if (keys[1:] >= keys[:-1]).all():
        return records
    order = np.argsort(keys, kind="stable")
    for name, column in records.values.items():  # in place, so that only one column is ever held twice
        records.values[name] = column[order]
    return replace(
        records,
        period=records.period[order],
        entity=None if records.entity is None else records.entity[order],
        known_at=None if records.known_at is None else records.known_at[order],
    )


def spaced_freq(table: Table, date: str, records: Records) -> str:
    """Return the frequency, from the spacing within each entity: firms' quarters end on many days."""
    period, follows = records.period, records.follows
    if (close := records.find(*ADJUSTED, *CLOSES)) and (is_event := np.isnan(records.values[close])).any():
        # A dividend may have a row of its own between two bars.
        period, follows = period[~is_event], same_as_previous(np.cumsum(~follows)[~is_event])
    gaps = np.diff(period)[follows[1:]]
    gaps = gaps[gaps > 0]
    if table.options.freq or not len(gaps) or cells.spelled_freq(table.sample(date)[0]):
        return table.freq(date, records.period)
    if 2 * np.count_nonzero(gaps == 1) >= len(gaps):
        return "D"
    usual = int(np.partition(gaps, middle := (len(gaps) - 1) // 2)[middle])
    freq = periods.parse_freq(periods.infer_freq(np.array([0, usual]))[0], records.period)
    return "SA" if freq == "Q" and periods.start_half_years(records.period) else freq
