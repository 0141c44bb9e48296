"""The ways to make facts. All of them sort, check and drop rows that say nothing new."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.table import Facts, Info, same_as_previous, sort_keys
from quantml.inputs.labels import entity_ids, entity_positions


def from_columns(
    name: str, freq: str, period: Days, known_at: Any, value: Any, info: Info, entity: Any = None
) -> Facts:
    """Facts from columns in any order. `name` is for messages.

    `period` is any day in each period. `known_at` is days, one day for all, or None for each period's end.
    `entity` is None for a single series, else ids (text or integers); a Categorical is the quickest.
    """
    freq = periods.parse_freq(freq, period)
    end = periods.end_of(period, freq).astype(np.int32, copy=False)
    known = end if known_at is None else np.broadcast_to(np.asarray(known_at, dtype=np.int32), end.shape)
    codes, entities = (
        (np.zeros(len(end), np.int32), None) if entity is None else encode_entities(name, entity)
    )
    return checked(
        name, in_order(Facts(freq, entities, codes, end, known, np.asarray(value, np.float64), info))
    )


def checked(name: str, facts: Facts) -> Facts:
    """Sorted rows less those that say nothing new. What cannot be stored is refused."""
    _check(name, facts)
    return without_repeats(facts)


def from_matrix(name: str, freq: str, period: Days, entities: Any, values: Floats, info: Info) -> Facts:
    """Facts from a matrix of period by entity in which each value is known at its period's end."""
    column, row = np.nonzero(~np.isnan(values.T))
    codes, ids = encode_entities(name, entities)
    entity = pd.Categorical.from_codes(codes[column], ids)
    return from_columns(name, freq, period[row], None, values[row, column], info, entity)


def from_vintages(name: str, freq: str, period: Days, vintages: Days, values: Floats, info: Info) -> Facts:
    """One series from a matrix of period by vintage. A period that a vintage lacks is withdrawn."""
    for days, what in (
        (periods.end_of(period, periods.parse_freq(freq, period)), "period"),
        (vintages, "vintage"),
    ):
        repeated = pd.Index(days).duplicated()
        if repeated.any():
            raise InputError(
                f"{name} has the {what} {periods.day_text(days[repeated][0])} twice. Remove one."
            )
    order = np.argsort(vintages)
    values = values[:, order]
    before = np.column_stack([np.full(len(values), np.nan), values[:, :-1]])
    row, column = np.nonzero(~same_values(values, before))
    info = replace(info, full_vintages=True)
    return from_columns(name, freq, period[row], vintages[order][column], values[row, column], info)


def from_spells(name: str, entity: Any, start: Days, end: Days, info: Info) -> Facts:
    """A membership from each spell's first day in and first day out (NEVER if it runs on).

    Nobody knows of an exit until it happens. Spells that overlap or touch are joined.
    """
    codes, ids = encode_entities(name, entity)
    if (end < start).any():
        raise InputError(
            f"{name}: a spell of {ids[codes[(end < start).argmax()]]} ends before it starts. Correct it."
        )
    steps = pd.Series(np.repeat([1, -1], len(codes))).groupby(
        [np.tile(codes, 2), np.concatenate([start, end])]
    )
    is_in = steps.sum().groupby(level=0).cumsum().drop(periods.NEVER, level=1, errors="ignore") > 0
    code, day = (is_in.index.get_level_values(level).to_numpy() for level in (0, 1))
    return from_columns(name, "D", day, None, is_in, info, pd.Categorical.from_codes(code, ids))


def with_evident_kind(facts: Facts) -> Facts:
    """A panel of 0s and 1s that lists only its changes is a membership, whether or not it was called one.

    French's factors are excess returns, though the first release stored them as plain ones.
    """
    factor = re.fullmatch(r"Fama-French (?:.*/)?(.+), \w+", facts.info.description)
    if factor and factor[1] not in ("Mkt", "RF") and facts.info.kind == "returns" and not facts.info.excess:
        return replace(facts, info=replace(facts.info, excess=True))
    is_flag = facts.info.kind == "series" and facts.entities is not None
    if not (is_flag and all(np.isin(values, (0, 1)).all() for values in (facts.value[:99], facts.value))):
        return facts
    rows = facts.take(~facts.is_revision)
    follows = same_as_previous(rows.entity)
    steps = np.diff(periods.period_number(rows.period, rows.freq), prepend=0)[follows]
    skips = (steps > (4 if rows.freq == "D" else 1)).any()
    only_joins = rows.value[~follows].all() and (np.bincount(rows.entity) == 1).any()
    if (follows & same_as_previous(rows.value)).any() or not (skips or only_joins):
        return facts
    note = "Its 0s and 1s list only changes, so it is read as a membership, which does not go stale."
    return replace(facts, info=replace(facts.info, kind="membership", notes=(*facts.info.notes, note)))


def stack(parts: Sequence[Facts], info: Info) -> Facts:
    """The rows of several tables of one frequency, which must not share an (entity, period, known_at)."""
    return without_repeats(concatenate(parts, info))


def concatenate(parts: Sequence[Facts], info: Info) -> Facts:
    """The rows of several tables, sorted. Rows that tie keep the order of their tables."""
    entities, codes = entity_codes([part.entities for part in parts])
    entity = np.concatenate([code[part.entity] for part, code in zip(parts, codes, strict=True)])
    period, value = (np.concatenate([getattr(part, name) for part in parts]) for name in ("period", "value"))
    is_at_close = all(part.known_at is part.period for part in parts)
    known_at = period if is_at_close else np.concatenate([part.known_at for part in parts])
    facts = Facts(parts[0].freq, entities, entity, period, known_at, value, info)
    return facts if (np.diff(np.concatenate(codes)) > 0).all() else in_order(facts)


def entity_codes(indexes: Sequence[pd.Index | None]) -> tuple[pd.Index | None, list[Days]]:
    """All the entities of several tables, and where each table's own stand among them."""
    if indexes[0] is None:
        return None, [np.zeros(1, np.int32)] * len(indexes)
    ids = [index.tolist() for index in indexes if index is not None]
    flat = list(chain.from_iterable(ids))
    is_mixed = len(set(map(type, flat))) > 1
    codes, entities = pd.Index(list(map(str, flat)) if is_mixed else flat).factorize(sort=True)
    return entities.rename("entity"), np.split(codes.astype(np.int32), np.cumsum(list(map(len, ids)))[:-1])


def with_entities(facts: Facts, entities: pd.Index | None) -> Facts:
    """The same facts, coded against a wider list of entities."""
    if entities is None or facts.entities is None or facts.entities is entities:
        return facts
    codes = entity_positions(entities, facts.entities).astype(np.int32)
    return in_order(replace(facts, entities=entities, entity=codes[facts.entity]))


def in_order(facts: Facts) -> Facts:
    """The rows sorted by entity, period and known_at."""
    keys = sort_keys(facts.entity, facts.period, facts.known_at)
    if (keys[1:] >= keys[:-1]).all():
        return facts
    order = np.argsort(keys, kind="stable")
    del keys
    return facts.select(order)


def without_repeats(facts: Facts) -> Facts:
    """Sorted facts less the rows that repeat what was already known."""
    revisions = np.flatnonzero(facts.is_revision)
    news = ~np.isnan(facts.value)
    news[revisions] = ~same_values(facts.value[revisions], facts.value[revisions - 1])
    return facts.take(news)


def same_values(left: Floats, right: Floats) -> Mask:
    """Equal but for the last digits, which differ between parsers. Two gaps are equal."""
    with np.errstate(invalid="ignore"):
        close = np.abs(left - right) <= 1e-15 * np.minimum(np.abs(left), np.abs(right))
    return close | (np.isnan(left) & np.isnan(right))


def encode_entities(name: str, entity: Any) -> tuple[Days, pd.Index]:
    """Positions in a sorted index of ids, which are integers if all are whole numbers, else text."""
    codes, ids = pd.factorize(entity if hasattr(entity, "dtype") else pd.Index(entity))
    if (codes < 0).any():
        raise InputError(
            f"{name} has no entity in row {(codes < 0).argmax() + 1}. Fill it in or drop the row."
        )
    ranks, ids = entity_ids(pd.Index(np.asarray(ids))).factorize(sort=True)
    return ranks.astype(np.int32)[codes], ids.rename("entity")


def _check(name: str, facts: Facts) -> None:
    def refuse(rows: Mask, complaint: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            known = periods.day_text(facts.known_at[row])
            raise InputError(f"{name}: " + complaint.format(row=facts.describe_row(row), known=known))

    refuse(np.isinf(facts.value), "the value for {row} is infinite. Correct it or leave it empty.")
    refuse(
        facts.is_revision & same_as_previous(facts.known_at),
        "{row} has duplicate rows known at {known}. Keep one, or give a revision a later known_at; "
        f"check too that the data is really {periods.freq_name(facts.freq)}.",
    )
    if facts.info.kind != "forecast":
        refuse(
            (facts.known_at < periods.start_of(facts.period, facts.freq)) & ~np.isnan(facts.value),
            "the value for {row} is known at {known}, before its period begins. Correct known_at; or, for "
            "a forecast or projection, pass kind='forecast' (--kind forecast).",
        )
