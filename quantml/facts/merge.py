"""Adding new facts to stored ones without changing what any past date knew.

1. Values dated by rule (at their close, or by an assumed lag) are added where none is stored. A changed
   one becomes a revision, dated today.
2. Values with their own dates are added if they are later than all that is stored for their entity, or
   fill a gap. Any other must agree with the store.
3. A full vintage that revises something also withdraws the periods it lacks. One that revises nothing is
   a shorter date range of the same data.
4. A membership or state holds until its next row, so there is no gap between two of its rows to fill.
"""

from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.facts.build import same_values, stack, with_entities
from quantml.facts.table import Facts, Info, require_same_shape, sort_keys, union_entities

_REMEDY = "To put the new history in its place, pass --replace (replace=True in Python); or use another name."
_BY_RULE = ("close", "assumed")


class RewriteError(InputError):
    """New facts that would change what a past date knew."""


def merge(name: str, old: Facts, new: Facts, today: int) -> Facts:
    """`old` with the knowledge that `new` adds."""
    require_same_shape(name, old, new, _REMEDY)
    if not len(old) or not len(new):
        return new if len(new) else old
    entities = union_entities([old.entities, new.entities])
    info = _joint_info(old.info, new.info)
    old, new = with_entities(old, entities), with_entities(new, entities)
    _refuse_mixture(name, old, new)
    if old.freq == "D" and old.info.is_state:
        _refuse_changed_spells(name, old, new)
    if new.info.timing in _BY_RULE:
        additions = [_dated_today(name, old, new, today)]
    else:
        if (
            old.info.full_vintages
            and new.info.timing == "published"
            and new.known_at.max() < old.known_at.min()
        ):
            return stack([new, old, _withdrawals(new, old)], info)
        additions = [_dated_additions(name, old, new), _withdrawals(old, new)]
    return stack([old, *additions], info) if any(map(len, additions)) else replace(old, info=info)


def count_news(old: Facts, merged: Facts) -> int:
    """How many rows of `merged` say something that `old` did not say on their date."""
    if merged.value is old.value:
        return 0
    known = with_entities(old, merged.entities).lookup(merged.entity, merged.period, merged.known_at)
    return int((~same_values(known, merged.value)).sum())


def overwrite(old: Facts, new: Facts) -> Facts:
    """`new` in place of the stored history of its entities. A panel's other entities stay."""
    if old.entities is None or new.entities is None or old.freq != new.freq:
        return new
    entities = union_entities([old.entities, new.entities])
    old, new = with_entities(old, entities), with_entities(new, entities)
    kept = old.take(_last_known(new)[old.entity] == -NEVER)
    return stack([kept, new], _joint_info(old.info, new.info) if len(kept) else new.info)


def _joint_info(old: Info, new: Info) -> Info:
    return replace(
        old,
        kind="forecast" if new.kind == "forecast" else old.kind,
        timing="assumed" if (old.timing, new.timing) == ("published", "assumed") else old.timing,
        description=new.description or old.description,
        notes=tuple(dict.fromkeys(old.notes + new.notes)),
        exits=new.exits or old.exits,
        simulated=old.simulated or new.simulated,
        excess=old.kind == "returns" and (old.excess or new.excess),
        extra={**old.extra, **new.extra},
    )


def _last_known(facts: Facts) -> Days:
    """The latest known_at of each entity."""
    last = np.full(facts.width, -NEVER, dtype=np.int32)
    np.maximum.at(last, facts.entity, facts.known_at)
    return last


def _last_word(old: Facts, new: Facts, day: Days | int) -> Floats:
    """For each new row, the known_at of the stored row that is in force on `day`; NaN if there is none."""
    return replace(old, value=old.known_at.astype(float)).lookup(new.entity, new.period, day)


def _refuse_mixture(name: str, old: Facts, new: Facts) -> None:
    kinds, timings = (old.info.kind, new.info.kind), (old.info.timing, new.info.timing)
    if kinds[0] != kinds[1] and "series" not in kinds:
        problem = f"is of the kind {kinds[0]!r}, and the new values are of the kind {kinds[1]!r}"
    elif timings[0] == "download" and timings[1] != "download":
        problem = "is stored as a download of latest values. The new values have earlier dates of their own"
    elif timings == ("published", "assumed"):
        problem = "is stored with its true dates of publication, and the new values have assumed ones"
    elif timings == ("assumed", "published") and (new.known_at <= _last_known(old)[new.entity]).any():
        problem = "is stored with assumed dates of publication, and the new values have true ones"
    else:
        return
    raise RewriteError(f"{name} {problem}, which would rewrite its past. {_REMEDY}")


def _refuse_changed_spells(name: str, old: Facts, new: Facts) -> None:
    cells = sort_keys(old.entity, old.period, 0)
    row = np.searchsorted(cells, sort_keys(new.entity, new.period, 0), side="right") - 1
    following = np.minimum(row + 1, len(old) - 1)
    inside = (row >= 0) & (old.entity[row] == new.entity) & (old.entity[following] == new.entity)
    inside &= (old.period[row] < new.period) & (new.period < old.period[following])
    _refuse_rewrite(name, new, inside & ~same_values(old.value[row], new.value), old.value[row], new.known_at)


def _dated_today(name: str, old: Facts, new: Facts, today: int) -> Facts:
    stored, stored_at = old.lookup(new.entity, new.period, NEVER), _last_word(old, new, NEVER)
    added = np.isnan(stored_at)
    is_final = ~np.append(new.is_revision[1:], False)
    revised = ~added & is_final & ~same_values(stored, new.value)
    known_at = np.where(revised, np.maximum(new.known_at, today), new.known_at).astype(np.int32)
    _refuse_rewrite(name, new, revised & (stored_at >= known_at), stored, stored_at)
    return replace(new, known_at=known_at).take(added | revised)


def _dated_additions(name: str, old: Facts, new: Facts) -> Facts:
    stored = old.lookup(new.entity, new.period, new.known_at)
    past = new.known_at <= _last_known(old)[new.entity]
    settled = past & ~np.isnan(_last_word(old, new, new.known_at))
    _refuse_rewrite(name, new, settled & ~same_values(stored, new.value), stored, new.known_at)
    return new.take(~settled)


def _withdrawals(old: Facts, new: Facts) -> Facts:
    first = int(new.known_at.min())
    standing = old.take(old.in_force(first) & (_last_known(new)[old.entity] > -NEVER))
    restated = new.lookup(standing.entity, standing.period, first)
    absent = np.isnan(restated)
    revises = absent.all() or not same_values(restated, standing.value)[~absent].all()
    gone = standing.take(absent & new.info.full_vintages & revises & (first > old.known_at.max()))
    return replace(gone, known_at=np.full(len(gone), first, np.int32), value=np.full(len(gone), np.nan))


def _refuse_rewrite(name: str, new: Facts, clash: np.ndarray, stored: np.ndarray, day: np.ndarray) -> None:
    if clash.any():
        row = int(clash.argmax())
        raise RewriteError(
            f"This would rewrite the past of {name}: as of {periods.day_text(day[row])} the stored value for "
            f"{new.describe_row(row)} is {stored[row]:.12g}, and the new one is {new.value[row]:.12g} "
            f"({clash.sum():,} such). {_REMEDY}"
        )
