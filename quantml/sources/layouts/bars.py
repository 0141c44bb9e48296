"""Bars: the period of each row, and its open, high, low and volume in a form that no split changes."""

from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.facts import weeks
from quantml.facts.table import same_as_previous
from quantml.sources.layouts import columns
from quantml.sources.layouts.records import Records
from quantml.sources.options import Options
from quantml.sources.table import key

_OLD_YAHOO = ["open", "high", "low", "close", "volume", "adjclose"]
_OLD_YAHOO_ENDED = periods.to_day("2017-05-31", "the day")


def is_old_yahoo(records: Records, header: list[str]) -> bool:
    """Whether this is Yahoo's layout until May 2017, with a raw close and a split-adjusted volume."""
    has_layout = [name for name in map(key, header) if name in _OLD_YAHOO] == _OLD_YAHOO
    return has_layout and bool(records.period.max() <= _OLD_YAHOO_ENDED)


def take(records: Records, rows: Mask) -> Records:
    """The records with only these rows."""
    if rows.all():
        return records
    return replace(
        records,
        period=records.period[rows],
        entity=None if records.entity is None else records.entity[rows],
        known_at=None if records.known_at is None else records.known_at[rows],
        values={name: values[rows] for name, values in records.values.items()},
    )


def describe(records: Records, row: int) -> str:
    """A row's date, and its entity if there is one, for a message."""
    day = periods.day_text(records.period[row])
    return day if records.entity is None else f"{records.entity[row]} on {day}"


def one_row_a_period(records: Records, header: list[str], options: Options) -> Records:
    """Finished bars, each dated inside the period that it covers."""
    if records.known_at is not None:
        return records
    if records.freq != "D":
        records = _without_unfinished(_with_events_folded(in_their_periods(records, header, options)))
    today = options.download_day
    end = periods.end_of(today, records.freq)
    if records.freq != "D" and end > WEEKDAYS.shut_until(today):
        is_open = periods.end_of(records.period, records.freq) == end
        if is_open.any():
            records.remarks.append("The period under way has no close yet, and is left out.")
        records = take(records, ~is_open)
    return records


def in_their_periods(records: Records, header: list[str], options: Options) -> Records:
    """Bars, moved into the period in which they close. Investing.com dates a week on the Sunday before."""
    if records.freq in ("Q", "Y"):
        return replace(
            records, period=weeks.last_months(records.source, records.freq, records.period, options.dated)
        )
    dated = options.dated or ("end" if (options.freq or "").upper().startswith("W-") else None)
    if dated is None and records.freq == "W-SUN" and "change" in map(key, header):
        dated = "start"
    is_bar = _is_laid_out_as_yahoo(records, header)
    is_bar |= records.freq != "W-FRI" and records.find(*columns.BAR["open"]) is not None
    if not weeks.is_dated_at_start(records.source, records.freq, records.period[0], dated, is_bar=is_bar):
        return records
    records.remarks.append("Each date is taken as the start of its week. If it is the end, pass --dated end.")
    freq, period = weeks.from_starts(records.freq, records.period)
    return replace(records, freq=freq, period=period)


def _is_laid_out_as_yahoo(records: Records, header: list[str]) -> bool:
    """Whether the columns are those of Yahoo's files, or of yfinance's `history` or `download`."""
    if records.find("adj_close"):
        return records.find("open", "close", "volume") is not None
    is_download = list(map(key, records.values))[:4] == ["close", "high", "low", "open"]
    return is_download or "stocksplits" in map(key, header)


def _with_events_folded(records: Records) -> Records:
    """yfinance gives a dividend or split a row of its own, with no price, inside the week or month."""
    prices = [name for name in map(records.find, columns.ADJUSTED + columns.PRICES) if name]
    end = periods.end_of(records.period, records.freq)
    repeats = records.follows & same_as_previous(end)
    if not prices or not repeats.any():
        return records
    group = np.cumsum(~repeats) - 1
    is_priced = np.any([records.values[name] > 0 for name in prices], axis=0)
    is_event = ~is_priced & (np.bincount(group, is_priced) > 0)[group]
    values = dict(records.values)
    if paid := records.find(*columns.DIVIDENDS):
        values[paid] = values[paid] + np.bincount(group, np.nan_to_num(values[paid]) * is_event)[group]
    if split := records.find(*columns.SPLITS):
        logs = np.log(np.where(values[split] > 0, values[split], 1))
        events = np.bincount(group, logs * is_event)[group]
        values[split] = np.where(events != 0, np.exp(logs + events), values[split])
    return take(replace(records, values=values), ~is_event)


def _without_unfinished(records: Records) -> Records:
    """Among bars dated at their start, a last row dated later is the day of the download: a part period."""
    is_late = records.period != periods.start_of(records.period, records.freq)
    is_last = ~np.roll(records.follows, -1)
    is_live = is_late & is_last & records.follows
    if not is_live.any() or is_late[~is_last].any():
        return records
    records.remarks.append(
        f"The last row, {describe(records, int(is_live.argmax()))}, is dated inside its period, which was "
        "not over when the file was made. That period is left out."
    )
    repeats = same_as_previous(periods.end_of(records.period, records.freq))
    return take(records, ~(is_live | np.roll(is_live & repeats, -1)))


def ratios(records: Records, close: str | None, adjusted: str | None) -> dict[str, Floats]:
    """Open, high, low and VWAP, each over the close of its own bar."""
    found = {}
    for part, spellings in columns.BAR.items():
        column, base = records.find(*spellings), close
        if column is None or base is None:
            column, base = records.find(*columns.ADJUSTED_BAR[part]), adjusted
        if column is not None and base is not None:
            found[f"{part}_ratio"] = positive(records.values[column]) / positive(records.values[base])
    return found or _ratios_to_adjusted(records, adjusted)


def _ratios_to_adjusted(records: Records, adjusted: str | None) -> dict[str, Floats]:
    """Beside an adjusted close alone, a bar is on the same scale only if that close lies inside it."""
    high, low = (records.find(*columns.BAR[part]) for part in ("high", "low"))
    if adjusted is None or high is None or low is None:
        return {}
    level = records.values[adjusted]
    is_outside = (level > records.values[high] * 1.0001) | (level < records.values[low] * 0.9999)
    return {} if is_outside.mean() > 0.01 else ratios(records, adjusted, None)


def traded_value(
    records: Records, header: list[str], close: str | None, adjusted: str | None
) -> tuple[Floats | None, tuple[str, ...]]:
    """Price times shares, with both on one split basis, and what a report must say of it."""
    if given := records.find(*columns.TRADED_VALUES):
        return records.values[given], ()
    volume = records.find(*columns.VOLUMES)
    price = adjusted if is_old_yahoo(records, header) else close or adjusted
    if volume is None:
        volume, price = records.find(*columns.ADJUSTED_BAR["volume"]), adjusted
    if volume is None or price is None:
        return None, ()
    note = "Traded value is volume times an adjusted close, so later dividends make it too low."
    return records.values[volume] * positive(records.values[price]), (note,) * (price == adjusted)


def positive(prices: Floats) -> Floats:
    """Prices less the zeros that vendors write for none."""
    return np.where(prices <= 0, np.nan, prices) if (prices <= 0).any() else prices


def refuse_one_asset(records: Records) -> None:
    """Refuse to read columns as assets if they are one asset's highs and lows, or its price and volume."""
    if len(records.values) > 8 or len(records.period) < 3:
        return
    names, table = list(records.values), np.array(list(records.values.values()))[:, -500:]
    if sign := _high_and_low(names, table) or _volume(names, table):
        raise InputError(
            f"{records.source} seems to hold one asset's bars, with {sign}. Name its close with --column, or "
            "head the columns Open, High, Low, Close and Volume. If each column is an asset, pass --wide."
        )


def _volume(names: list[str], table: Floats) -> str | None:
    """A volume is in whole numbers, and jumps about far more than a price does."""
    table = table[:, (table > 0).all(axis=0)]
    if table.shape[1] < 3:
        return None
    moves = np.median(np.abs(np.diff(np.log(table))), axis=1)
    is_volume = (
        (table % 1 == 0).all(axis=1) & (moves > max(0.05, 5 * moves.min())) & (table.max(axis=1) > 500)
    )
    is_volume |= np.array([key(name) == "volume" for name in names])
    return f"its volume in {names[is_volume.argmax()]!r}" if is_volume.any() else None


def _high_and_low(names: list[str], table: Floats) -> str | None:
    """One column is always the highest of its row, and another the lowest."""
    with np.errstate(all="ignore"):
        is_near = ~(np.abs(np.log(table[:, None] / table)) > 0.25)
    near = np.flatnonzero(max(is_near.mean(axis=2) > 0.9, key=np.sum))
    bar = table[near][:, ~np.isnan(table[near]).any(axis=0)]
    if len(near) < 3 or bar.shape[1] < 3:
        return None
    high, low = bar.sum(axis=1).argmax(), bar.sum(axis=1).argmin()
    inside = np.flatnonzero(((bar <= bar[high]) & (bar >= bar[low])).mean(axis=1) > 0.98)
    # Three assets may keep their order by chance. An open and a close also cross, or touch the ends.
    middle = bar[np.setdiff1d(inside, [high, low])]
    touches = (middle == bar[high]).any() or (middle == bar[low]).any()
    crosses = len(middle) > 1 and (np.diff(np.sign(middle[0] - middle[1])) != 0).mean() > 0.2
    if (bar[high] > bar[low]).mean() > 0.5 and (touches or crosses):
        return f"its high in {names[near[high]]!r} and its low in {names[near[low]]!r}"
    return None
