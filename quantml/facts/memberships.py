"""Putting pieces of a membership together, so that they give what one file of all their rows would.

A membership is stored as its changes. How two pieces join depends on the form in which they came:

- Lists name every member on their dates, so a firm that the next list lacks has left.
- Changes are events, which simply add up.
- Spells add up too, except that one piece may hold the end of a spell that the other leaves open.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Mask
from quantml.facts.build import from_columns, from_spells, stack
from quantml.facts.table import Facts, Info, same_as_previous, sort_keys

FORM = "form"  # in `Info.extra`: CHANGES, or the days of the lists
CHANGES = "changes"


class ClashError(Exception):
    """Two pieces that say different things of one entity on one day."""

    def __init__(self, facts: Facts, entity: int, day: int) -> None:
        super().__init__(f"{pd.Index(facts.entities)[entity]} on {periods.day_text(day)}")


def from_lists(name: str, entities: pd.Index, days: Days, is_in: Mask, info: Info) -> Facts:
    """Return a membership from a matrix of entity by list. Each list holds until the next."""
    entity, position = np.nonzero(np.diff(is_in, prepend=False))
    info = replace(info, extra={**info.extra, FORM: days.tolist()})
    ids = pd.Categorical.from_codes(entity, entities)
    return from_columns(name, "D", days[position], None, is_in[entity, position], info, ids)


def joined(name: str, old: Facts, new: Facts, info: Info) -> Facts | None:
    """Return the two memberships as one, or None if they follow the rules of any other state."""
    if old.entities is None or not all(map(_is_plain, (old, new))):
        return None
    forms = [facts.info.extra.get(FORM) for facts in (old, new)]
    if all(isinstance(form, list) for form in forms):
        return _joined_lists(name, old, new, info)
    if forms == [CHANGES, CHANGES]:
        stored = old.lookup(new.entity, new.period, NEVER)
        _refuse(new, new.entity, new.period, stored + new.value == 1)
        return stack([old, new], info)
    if isinstance(forms[1], list) and new.period.min() > old.period.max():
        return _with_later_lists(old, new, info)
    if forms == [None, None] and all(map(_alternates, (old, new))):
        return _joined_spells(name, old, new, info)
    return None


def joint_form(old: Info, new: Info) -> dict[str, object]:
    """Return what `Info.extra` must say of the form of two pieces together."""
    forms = [info.extra.get(FORM) for info in (old, new)]
    return {} if forms[0] == forms[1] or all(isinstance(form, list) for form in forms) else {FORM: None}


def _is_plain(facts: Facts) -> bool:
    is_membership = facts.info.kind == "membership" and facts.freq == "D"
    is_flag = bool(np.isin(facts.value, (0, 1)).all())
    return is_membership and is_flag and np.array_equal(facts.period, facts.known_at)


def _alternates(facts: Facts) -> bool:
    """Whether every entity joins first, and then leaves and joins in turn."""
    return bool((facts.value != np.where(same_as_previous(facts.entity), np.roll(facts.value, 1), 0)).all())


def _refuse(facts: Facts, entity: Days, day: Days, clash: Mask) -> None:
    if clash.any():
        raise ClashError(facts, int(entity[clash.argmax()]), int(day[clash.argmax()]))


def _members(facts: Facts, days: Days) -> Mask:
    """Entity by day: who is in."""
    entity = np.arange(facts.width)[:, None]
    row = np.searchsorted(sort_keys(facts.entity, facts.period, 0), sort_keys(entity, days, 0), "right") - 1
    return np.asarray((row >= 0) & (facts.entity[row] == entity) & (facts.value[row] == 1))


def _joined_lists(name: str, old: Facts, new: Facts, info: Info) -> Facts:
    """Two lists of one day are either equal, or parts of one list that share no member."""
    listed = [np.union1d(facts.info.extra[FORM], facts.period) for facts in (old, new)]
    days = np.union1d(*listed)
    was, now = (
        _members(facts, days) & np.isin(days, own) for facts, own in zip((old, new), listed, strict=True)
    )
    entity, position = np.nonzero((was != now) & (was & now).any(axis=0))
    _refuse(old, entity, days[position], np.ones(len(entity), dtype=bool))
    return from_lists(name, pd.Index(old.entities), days, was | now, info)


def _with_later_lists(old: Facts, new: Facts, info: Info) -> Facts:
    day = new.period.min(keepdims=True)
    was, now = _members(old, day)[:, 0], _members(new, day)[:, 0]
    left = np.flatnonzero(was & ~now).astype(np.int32)
    days = np.repeat(day, len(left))
    exits = replace(new, entity=left, period=days, known_at=days, value=np.zeros(len(left)))
    return stack([old, exits, new.take((new.period > day) | ~was[new.entity])], info)


def _spells(facts: Facts) -> pd.DataFrame:
    is_closed = np.append(same_as_previous(facts.entity)[1:], False)
    ends = np.where(is_closed, np.roll(facts.period, -1), NEVER)
    return pd.DataFrame({"entity": facts.entity, "start": facts.period, "end": ends})[facts.value == 1]


def _joined_spells(name: str, old: Facts, new: Facts, info: Info) -> Facts:
    stored, added = _spells(old), _spells(new)
    pairs = stored.merge(added, on="entity", suffixes=("", "_new"))
    cuts_short = (
        (pairs["start"] < pairs["end_new"]) & (pairs["end_new"] < pairs["end"]) & (pairs["end"] < NEVER)
    )
    _refuse(old, pairs["entity"].to_numpy(), pairs["end_new"].to_numpy(), cuts_short.to_numpy())
    spells = pd.concat([_closed_by(old, stored, added), _closed_by(old, added, stored)])
    entity = pd.Categorical.from_codes(spells["entity"], old.entities)
    return from_spells(name, entity, spells["start"].to_numpy(), spells["end"].to_numpy(), info)


def _closed_by(facts: Facts, spells: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """End each open spell at the first exit that the other piece has after its start."""
    still_open, closed = spells[spells["end"] == NEVER], others[others["end"] < NEVER]
    pairs = still_open.reset_index().merge(closed, on="entity", suffixes=("", "_other"))
    pairs = pairs[pairs["end_other"] > pairs["start"]]
    began_earlier = (pairs["start_other"] < pairs["start"]).to_numpy()  # so it may be another spell
    _refuse(facts, pairs["entity"].to_numpy(), pairs["end_other"].to_numpy(), began_earlier)
    ends = pairs.groupby("index")["end_other"].min().reindex(spells.index, fill_value=NEVER)
    return spells.assign(end=np.minimum(spells["end"], ends))
