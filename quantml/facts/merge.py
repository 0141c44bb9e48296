"""Adding new facts to stored ones without changing what any past date knew.

1. Values dated by rule (at their close, or by an assumed lag) are added where none is stored. A changed
   one becomes a revision, dated today.
2. Values with their own dates are added if they are later than all that is stored for their entity, or
   fill a gap. So are releases that were missing between two stored ones. Any other must agree with the store.
3. A full vintage withdraws the periods that it lacks. A download of recent periods leaves older ones alone,
   unless it shows a rebasing.
4. A state holds until its next row, so there is no gap between two of its rows to fill. The pieces of a
   membership join as `memberships` says.
"""

from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts import memberships
from quantml.facts.build import same_values, stack, with_entities
from quantml.facts.releases import FILINGS, NEAR_THE_JOINT, shows_rebasing
from quantml.facts.table import Facts, Info, require_same_shape, sort_keys, union_entities

_REMEDY = "To put the new history in its place, pass --replace (replace=True in Python); or use another name."
_BY_RULE = ("close", "assumed")


class RewriteError(InputError):
    """New facts that would change what a past date knew."""


def merge(name: str, old: Facts, new: Facts, today: int) -> Facts:
    """`old` with the knowledge that `new` adds."""
    new = _in_stored_weeks(old, new)
    require_same_shape(name, old, new, _REMEDY)
    if not len(old) or not len(new):
        return new if len(new) else old
    entities = union_entities([old.entities, new.entities])
    info = _joint_info(old.info, new.info)
    old, new = with_entities(old, entities), with_entities(new, entities)
    _refuse_mixture(name, old, new)
    if old.freq == "D" and old.info.is_state:
        if (members := _joined_members(name, old, new, info)) is not None:
            return members
        _refuse_changed_spells(name, old, new)
    if new.info.timing in _BY_RULE:
        additions = [_dated_today(name, old, new, today)]
    else:
        if old.info.timing == new.info.timing == "published" and not old.info.is_state:
            if new.known_at.max() < old.known_at.min():
                return stack([new, old, _withdrawals(new, old)], info)
            if (later := _after_missing_releases(old, new)) is not None:
                earlier = merge(name, old.take(old.known_at < new.known_at.min()), new, today)
                return replace(merge(name, earlier, later, today), info=info)
            if not info.full_vintages and old.info.kind == "series" and _is_full(old, new).any():
                info = replace(info, full_vintages=True)  # as one table of both would show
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
        full_vintages=old.full_vintages or (new.full_vintages and new.timing == old.timing),
        description=new.description or old.description,
        notes=tuple(dict.fromkeys(old.notes + new.notes)),
        exits=new.exits or old.exits,
        simulated=old.simulated or new.simulated,
        excess=old.kind == "returns" and (old.excess or new.excess),
        extra={**old.extra, **new.extra, **memberships.joint_form(old, new)},
    )


def _in_stored_weeks(old: Facts, new: Facts) -> Facts:
    """A short download of a weekly series may lack the late dates that set the stored week's last day."""
    if old.freq == new.freq or not old.freq[0] == new.freq[0] == "W" or new.info.timing == "close":
        return new
    later = (periods.end_of(new.period, old.freq) - new.period).astype(np.int32)
    known_at = new.known_at + later if new.info.timing == "assumed" else new.known_at
    return (
        replace(new, freq=old.freq, period=new.period + later, known_at=known_at)
        if (later <= 3).all()
        else new
    )


def _joined_members(name: str, old: Facts, new: Facts, info: Info) -> Facts | None:
    try:
        return memberships.joined(name, old, new, info)
    except memberships.ClashError as clash:
        raise RewriteError(
            f"This would rewrite the past of {name}: the stored members and the new ones disagree about "
            f"{clash}. {_REMEDY}"
        ) from None


def _after_missing_releases(old: Facts, new: Facts) -> Facts | None:
    """Return the stored releases that follow `new`, if it holds ones that were missing between two.

    Such releases bring a period sooner than the store had it, which a corrected file does not. The store
    keeps only changes, so a full vintage after the gap is written out again.
    """
    first, last = new.known_at.min(), new.known_at.max()
    is_later = old.known_at > last
    if not is_later.any() or not (is_later | (old.known_at < first)).all():
        return None
    stored = old.lookup(new.entity, new.period, first)
    is_shared = np.isin(new.entity, old.entity[is_later])
    if not (np.isnan(stored) & is_shared).any() or new.info.extra.get(FILINGS):
        return None
    earlier = old.take(~is_later)
    if not old.info.full_vintages and not _is_full(earlier, new).any():
        # What a release repeats is not stored, so it cannot be put back after the gap.
        return None if same_values(stored, new.value).any() else old.take(is_later)
    day = _first_known(old.take(is_later))[old.entity]
    is_last = ~np.append(old.is_revision[1:] & (old.known_at[1:] <= day[1:]), False)
    rows = (day < NEVER) & ((old.known_at > day) | (is_last & ~np.isnan(old.value)))
    info = replace(old.info, full_vintages=True)
    return replace(old, known_at=np.maximum(old.known_at, day), info=info).take(rows)


def _first_known(facts: Facts) -> Days:
    """The earliest known_at of each entity."""
    first = np.full(facts.width, NEVER, dtype=np.int32)
    np.minimum.at(first, facts.entity, facts.known_at)
    return first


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
    stored_at = _last_word(old, new, new.known_at)
    # A filing is an event of its own, whatever was filed before or after it.
    settled = stored_at == new.known_at if new.info.extra.get(FILINGS) else past & ~np.isnan(stored_at)
    _refuse_rewrite(name, new, settled & ~same_values(stored, new.value), stored, new.known_at)
    return new.take(~settled)


def _restated(old: Facts, new: Facts) -> tuple[Facts, Floats]:
    """The stored values that `new`'s first release follows, and what it says of each."""
    first = _first_known(new)
    follows = (first > _last_known(old)) & (first < NEVER)
    standing = old.take(old.in_force(NEVER) & follows[old.entity])
    return standing, new.lookup(standing.entity, standing.period, first[standing.entity])


def _is_full(old: Facts, new: Facts) -> Mask:
    """By entity, whether `new`'s first release is a full vintage, or rebases the stored one."""
    standing, restated = _restated(old, new)

    def count(rows: Mask) -> Days:
        return np.bincount(standing.entity[rows], minlength=old.width)

    listed = count(~np.isnan(restated))
    is_rebased = shows_rebasing(standing.entity, standing.value, restated, old.width)
    if new.info.timing == "download":
        return is_rebased & new.info.full_vintages
    if new.info.full_vintages:
        return is_rebased | (2 * listed >= count(np.ones(len(standing), dtype=bool)))
    if old.info.kind != "series" or new.info.extra.get(FILINGS):
        return np.zeros(old.width, dtype=bool)
    lists_most = 2 * listed > np.bincount(old.entity[~old.is_revision], minlength=old.width)
    if old.info.full_vintages:
        return lists_most | (is_rebased & (listed >= NEAR_THE_JOINT))
    return lists_most & (is_rebased | (count(same_values(restated, standing.value)) > 0))


def _withdrawals(old: Facts, new: Facts) -> Facts:
    """The stored periods that `new`'s first release speaks for, and lacks."""
    standing, restated = _restated(old, new)
    is_spoken_for = _is_full(old, new)[standing.entity]
    first = _first_known(new)
    if new.info.full_vintages:
        listed = new.take(new.known_at == first[new.entity])
        low, high = listed.bounds[standing.entity], listed.bounds[standing.entity + 1] - 1
        is_spoken_for |= (listed.period[low] < standing.period) & (standing.period < listed.period[high])
    gone = standing.take(np.isnan(restated) & is_spoken_for)
    return replace(gone, known_at=first[gone.entity], value=np.full(len(gone), np.nan))


def _refuse_rewrite(name: str, new: Facts, clash: np.ndarray, stored: np.ndarray, day: np.ndarray) -> None:
    if clash.any():
        row = int(clash.argmax())
        raise RewriteError(
            f"This would rewrite the past of {name}: as of {periods.day_text(day[row])} the stored value for "
            f"{new.describe_row(row)} is {stored[row]:.12g}, and the new one is {new.value[row]:.12g} "
            f"({clash.sum():,} such). {_REMEDY}"
        )
