"""Dates and ids in a pandas index, and the one way in which two indexes are joined.

1. Dates of one frequency join by period: 1 April, 30 April and Period("2020-04") are the same month. A week
   runs from Monday to Sunday, unless a PeriodIndex says otherwise. A zone-aware stamp keeps its local date.
2. Dates of different frequencies join only if the slower are a sample of the faster, as month ends are of
   days. Anything else has two readings, and is refused.
3. The ids 7, 7.0 and "7" are one entity.
"""

from collections.abc import Hashable
from datetime import date

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE
from quantml.clock.periods import Days, Mask
from quantml.errors import InputError, suggest

_THIN = 0.1  # the share of a panel that is almost none of it
_SAMPLED = 0.9  # the least share of its dates that a sample has in common with the whole
_WEEKEND = {"W-FRI", "W-SAT", "W-SUN"}  # weeks that hold the same trading days


def label_text(label: Hashable) -> str:
    """Return a row's label for a message, such as "2024-01-31, AAPL"."""
    parts = label if isinstance(label, tuple) else (label,)
    return ", ".join(str(part.date() if isinstance(part, pd.Timestamp) else part) for part in parts)


def require_unique(index: pd.Index, what: str, keys: Days | None = None) -> None:
    """Refuse rows that repeat. `keys`, one a row, say which labels mean the same."""
    compared = index if keys is None else pd.Index(keys, copy=False)
    if not compared.is_unique:
        label = label_text(index[compared.duplicated().argmax()])
        raise InputError(f"{what} has duplicate rows for {label}: it is there twice. Keep one of them.")


def _id_text(label: Hashable) -> str:
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def entity_ids(labels: pd.Index) -> pd.Index:
    """Return ids as integers if all are whole numbers, else as text in which 7.0 is "7"."""
    if labels.dtype == np.int64 or labels.inferred_type == "string":
        return labels
    ids = pd.Index(np.asarray(labels), tupleize_cols=False).infer_objects()
    if ids.dtype.kind in "iu" or (
        ids.dtype.kind == "f" and (np.isfinite(ids) & (ids == np.floor(ids))).all()
    ):
        return ids.astype(np.int64)
    return ids.astype(str) if ids.dtype.kind == "M" else pd.Index([_id_text(label) for label in ids])


def _comparable_ids(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    first, second = entity_ids(first), entity_ids(second)
    if (first.dtype.kind == "i") == (second.dtype.kind == "i"):
        return first, second
    return first.astype(str), second.astype(str)


def require_distinct(names: pd.Index, what: str) -> None:
    """Refuse columns or entities that repeat, in any spelling."""
    ids = names if names.nlevels > 1 else entity_ids(names)
    if not ids.is_unique:
        name = names[ids.duplicated()].tolist()[0]
        raise InputError(f"{what} names {name!r} twice. Keep one of them, or rename it.")


def entity_positions(among: pd.Index, wanted: pd.Index, what: str = "The panel") -> Days:
    """Return where each wanted entity stands in `among`, or -1."""
    among, wanted = _comparable_ids(among, wanted)
    require_distinct(among, what)
    return among.get_indexer(wanted)


def require_known(wanted: pd.Index, among: pd.Index, what: str, other: str) -> Days:
    """Return where each entity of `what` stands among those of `other`, and refuse any that is absent."""
    found = entity_positions(among, wanted, other)
    if (found < 0).any():
        name = wanted[found < 0].tolist()[0]
        raise InputError(
            f"{what} has {name!r}, which {other} lacks.{suggest(str(name), map(str, among))} "
            "Assets are matched by label, so use the same labels in both."
        )
    return found


def is_dated(index: pd.Index) -> bool:
    """Return whether the labels are dates, periods, or text such as 2024-01-31, 2024-01 or 2024Q1."""
    if isinstance(index, pd.CategoricalIndex):
        index = index.categories
    if index.inferred_type == "string":
        return bool(index.dropna().str.match(r"\d{4}(-\d\d$|-?Q[1-4]$|[-/]\d\d?[-/]\d)").all())
    if index.inferred_type == "mixed" and index.nlevels == 1:
        return all(isinstance(label, date | np.datetime64 | pd.Period) for label in index)
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def index_days(index: pd.Index, what: str) -> Days:
    """Return the day of each label of an index that must hold dates. A period stands for its last day."""
    if len(index) and pd.api.types.is_numeric_dtype(index):
        raise InputError(
            f"{what} is indexed by numbers, such as {index[0]}. Index it by date, as with .set_index('date')."
        )
    return periods.to_days(index, f"The index of {what}", intraday=False)


def at_period_starts(days: Days, freq: str) -> bool:
    """Return whether periods are named by their first day or first trading day."""
    slack = 4 if freq[0] in "MQY" else 2 if freq == "W-SUN" else 0
    return slack > 0 and bool((days - periods.start_of(days, freq) < slack).all())


def is_thin(days: Days, counts: Days) -> Mask:
    """Mark the sorted days on which a panel has at most a tenth of its largest count in ten days."""
    if counts.min(initial=np.iinfo(np.int32).max) > _THIN * counts.max(initial=0):
        return np.zeros(len(days), dtype=bool)
    recent = pd.Series(counts, periods.to_dates(days)).rolling(f"{LONGEST_CLOSURE}D").max()
    return counts <= _THIN * recent.to_numpy()


def date_first(index: pd.Index) -> pd.Index:
    """Return a panel's index with the dates as its first level; any other index as it is."""
    is_swapped = index.nlevels == 2 and not is_dated(index.levels[0]) and is_dated(index.levels[1])
    return index.swaplevel(0, 1) if is_swapped else index


def level(index: pd.Index, number: int, what: str) -> tuple[Days, pd.Index]:
    """Return each row's position among the labels that one level uses, and those labels."""
    if isinstance(index, pd.MultiIndex):
        codes, labels = index.codes[number], index.levels[number]
    elif index.is_unique and not index.hasnans:
        return np.arange(len(index)), index
    else:
        codes, labels = index.factorize()
    if codes.min(initial=0) < 0:
        missing = "entity" if number else "date"
        raise InputError(f"{what} has no {missing} in row {codes.argmin() + 1}. Fill it in or drop the row.")
    return used_labels(codes, labels)


def used_labels(codes: Days, labels: pd.Index) -> tuple[Days, pd.Index]:
    """Return the codes and labels without the labels that no row has. Their order is kept."""
    used = np.zeros(len(labels), dtype=bool)
    used[codes] = True
    return (codes, labels) if used.all() else (_renumbered(codes, used.cumsum() - 1), labels[used])


def _renumbered(codes: Days, numbers: Days) -> Days:
    """`numbers[codes]` in the narrow type of `codes`, with no copy if nothing changes."""
    return codes if (numbers == np.arange(len(numbers))).all() else numbers.astype(codes.dtype)[codes]


def panel_codes(index: pd.MultiIndex, what: str) -> tuple[Days, Days, pd.Index, Days]:
    """Split a (date, entity) index into sorted days, each row's place in them, entities, and its place there.

    Entities keep the user's spelling, and are in sorted order.
    """
    if index.nlevels != 2:
        raise InputError(f"{what} has {index.nlevels} index levels. Index it by date, or by (date, entity).")
    index = date_first(index)
    (date, dates), (entity, entities) = level(index, 0, what), entity_codes(index, what)
    days, day_number = np.unique(index_days(dates, what), return_inverse=True)
    return days, _renumbered(date, day_number), entities, entity


def entity_codes(index: pd.MultiIndex, what: str) -> tuple[Days, pd.Index]:
    """Return each row's place among the sorted entities of a (date, entity) index, and those entities."""
    codes, entities = level(index, 1, what)
    number = entity_ids(entities).factorize(sort=True)[0]
    return _renumbered(codes, number), entities[np.unique(number, return_index=True)[1]]


def date_codes(index: pd.Index, what: str = "The index") -> tuple[Days, pd.Index]:
    """Return each row's place among the distinct dates, and those dates in order.

    Rows without dates count as consecutive, in the order of their labels. If a panel's entities close one
    week or month on different days, that period is one date: the latest.
    """
    index = date_first(index)
    codes, labels = level(index, 0, what)
    if not (is_dated(labels) or labels.inferred_type == "string"):
        number, labels = labels.factorize(sort=True)
        return _renumbered(codes, number), labels
    days = index_days(labels, what)
    if index.nlevels == 2 and (freq := frequency(labels)) not in (None, "D"):
        period = _period_numbers(days, freq)
        latest = pd.Series(days).groupby(period).transform("max").to_numpy()
        if (latest != days).any() and pd.MultiIndex.from_arrays([period[codes], index.codes[1]]).is_unique:
            days = latest
    if (days[1:] <= days[:-1]).any():
        days, number = np.unique(days, return_inverse=True)
        codes = _renumbered(codes, number)
    return codes, periods.to_dates(days, index.names[0])


def frequency(labels: pd.Index) -> str | None:
    """Return the frequency, as pandas spells it, that periods carry or dates show. None for a single date."""
    if isinstance(labels, pd.PeriodIndex) and labels.freqstr[0] in "DWMQY":
        return labels.freqstr
    days = periods.to_days(labels)
    if not len(days) or days.min() == days.max():
        return None
    steps = np.diff(days)
    if steps.min() > 0 and 2 * np.count_nonzero(steps == 1) > len(steps):
        return "D"  # the common case, without a sort
    return periods.infer_freq(days)[0]


def _period_numbers(days: Days, freq: str) -> Days:
    return (
        periods.period_number(days, freq)
        if freq in ("D", "M", "Q", "Y")
        else periods.to_periods(days, freq).asi8
    )


def _is_sample(part: Days, whole: Days) -> bool:
    """Whether nearly all of these days are among the others, where the two overlap."""
    inside = part[(part >= whole.min()) & (part <= whole.max())]
    return bool(np.isin(inside, whole).sum() >= _SAMPLED * len(inside))


def period_keys(
    first: pd.Index, second: pd.Index, what: str, other: str, *, sample: bool = True
) -> tuple[Days, Days]:
    """Number the dates of two indexes so that the same period gets the same number, in order of time.

    With `sample=False` the frequencies must agree, as they must for returns.
    """
    days, other_days = index_days(first, what), index_days(second, other)
    freq, other_freq = frequency(first), frequency(second)
    freq, other_freq = freq or other_freq or "D", other_freq or freq or "D"
    if freq[0] == other_freq[0]:
        stated = {index.freqstr for index in (first, second) if isinstance(index, pd.PeriodIndex)}
        if freq[0] == "D" or (len(stated) > 1 and np.isin(days, other_days).any()):
            return days, other_days
        if len(stated) > 1 and not stated <= _WEEKEND:
            raise InputError(
                f"{what} has periods of {freq} but {other} of {other_freq}, which cover different days. "
                "Give both the same periods."
            )
        if not stated:
            _refuse_fiscal(days, other_days, freq, what, other)
        common = stated.pop() if len(stated) == 1 else freq[0]
        return _period_numbers(days, common), _period_numbers(other_days, common)
    is_slower = periods.FASTEST_FIRST.index(freq[0]) > periods.FASTEST_FIRST.index(other_freq[0])
    slow, part, whole = (first, days, other_days) if is_slower else (second, other_days, days)
    fast = other_freq if is_slower else freq
    if sample and not isinstance(slow, pd.PeriodIndex):
        if fast[0] in "MQ" and at_period_starts(part, fast[0]) == at_period_starts(whole, fast[0]):
            return _period_numbers(days, fast), _period_numbers(other_days, fast)
        if _is_sample(part, whole):
            return days, other_days
    raise InputError(
        f"{what} is {periods.FREQ_NAMES[freq[0]]} but {other} is {periods.FREQ_NAMES[other_freq[0]]}, so "
        "their rows are not the same periods. Compound or resample the faster one to the frequency of the "
        "slower."
    )


def _refuse_fiscal(days: Days, other_days: Days, freq: str, what: str, other: str) -> None:
    """Refuse years or quarters dated on either side of a month's end, as 30 June and 1 July are."""
    for starts, ends in ((days, other_days), (other_days, days)):
        if freq in "QY" and at_period_starts(starts, "M") and not at_period_starts(ends, "M"):
            eves = periods.start_of(starts, "M") - 1
            clash = np.isin(eves, periods.end_of(ends, "M")) & (periods.end_of(eves, freq) != eves)
            if clash.any():
                raise InputError(
                    f"{what} and {other} are dated on either side of {periods.day_text(eves[clash][0])}, "
                    "which may be the same period or two fiscal ones. Date both in the same way."
                )


def is_same_index(first: pd.Index, second: pd.Index) -> bool:
    """Return whether two indexes plainly hold the same rows. Two panels' labels are never expanded."""
    if first.is_(second):
        return True
    if not (isinstance(first, pd.MultiIndex) and isinstance(second, pd.MultiIndex)):
        return first.nlevels == second.nlevels and first.equals(second)
    if first.nlevels != second.nlevels or len(first) != len(second):
        return False
    for k in range(first.nlevels):
        number = np.append(second.levels[k].get_indexer(first.levels[k]), -1).astype(second.codes[k].dtype)
        if first.levels[k].dtype != second.levels[k].dtype:
            return False
        if not np.array_equal(number[first.codes[k]], second.codes[k]):
            return False
    return True


def _row_keys(index: pd.Index, wanted: pd.Index, what: str, other: str, sample: bool) -> tuple[Days, Days]:
    """One integer for each row of both indexes, equal where the rows are the same."""
    (codes, labels), (other_codes, other_labels) = level(index, 0, what), level(wanted, 0, other)
    both = labels, other_labels
    if any(map(is_dated, both)) and not any(map(pd.api.types.is_numeric_dtype, both)):
        exact = index_days(labels, what), index_days(other_labels, other)
        choices = [period_keys(other_labels, labels, other, what, sample=sample)[::-1]]
        repeats = not all(pd.Index(numbers).is_unique for numbers in choices[0])
        if repeats and (_is_sample(*exact) or _is_sample(*exact[::-1])):
            choices.append(exact)  # for dates that fall twice in some months, such as every fourth Friday
    else:
        choices = [_id_numbers(labels, other_labels)]
    for numbers, other_numbers in choices:
        keys, other_keys = numbers.astype(np.int64)[codes], other_numbers.astype(np.int64)[other_codes]
        shared_keys = other_keys
        for k in range(1, wanted.nlevels):
            entity, entities = level(wanted, k, other)
            own, own_entities = level(index, k, what) if k < index.nlevels else (entity[:0], entities[:0])
            ids, other_ids = _id_numbers(own_entities, entities)
            width = len(ids) + len(other_ids)
            other_keys = other_keys * width + other_ids[entity]
            if k < index.nlevels:
                keys, shared_keys = keys * width + ids[own], other_keys
        if all(pd.Index(found, copy=False).is_unique for found in (keys, other_keys)):
            return keys, shared_keys
    require_unique(index, what, keys)
    require_unique(wanted, other, other_keys)
    return keys, shared_keys


def _id_numbers(first: pd.Index, second: pd.Index) -> tuple[Days, Days]:
    first, second = _comparable_ids(first, second)
    numbers = pd.factorize(np.concatenate([np.asarray(first), np.asarray(second)]))[0]
    return numbers[: len(first)], numbers[len(first) :]


def positions(index: pd.Index, wanted: pd.Index, what: str, other: str, *, sample: bool = True) -> Days:
    """Return where each row of `wanted` stands in `index`, or -1. A date serves all of a panel's rows on it.

    Parameters
    ----------
    index, wanted : Index
        Dates, ids, or (date, entity).
    what, other : str
        Their names, for errors: repeated rows, ambiguous periods, or no row in common.
    sample : bool
        Whether dates of a slower frequency may pick rows from a faster one.
    """
    if not len(index) or not len(wanted):
        return np.full(len(wanted), -1)
    found = np.array([-1])
    if index.nlevels <= wanted.nlevels:
        keys, wanted_keys = _row_keys(date_first(index), date_first(wanted), what, other, sample)
        found = pd.Index(keys, copy=False).get_indexer(wanted_keys)
    if found.max() < 0:
        raise InputError(
            f"{what} and {other} share no label: one starts at {label_text(index[0])} and the other at "
            f"{label_text(wanted[0])}. If they are indexed alike, they share no period: check their dates."
        )
    return found
