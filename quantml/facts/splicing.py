"""Joining pieces of a price history, so that they give the returns of one file that holds all their rows.

1. Sort the rows of all pieces by entity and period.
2. Where one piece holds two neighbouring prices, its own return stands, since each download may be scaled
   differently. A later piece changes that return only if it differs by more than rounding.
3. Any other two neighbours are a *joint*, and its return is the ratio of their levels.
4. A joint is left *open*, with no return, if a piece seems to be missing there or the levels cannot be
   compared. One that looks like a split is refused: the pieces may have been downloaded either side of one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts import gaps, moves
from quantml.facts.build import entity_codes, with_entities
from quantml.facts.levels import Levels, Origin, Priced
from quantml.facts.merge import merge, overwrite
from quantml.facts.table import Facts, Info, require_same_shape, same_as_previous, sort_keys

NOISE = 5e-6  # of a return: vendors keep prices to about seven digits
_REMEDY = "To put the new history in its place, pass --replace (replace=True in Python); or use another name."


def splice(name: str, pieces: Sequence[Priced], info: Info, *, onto_stored: bool = False) -> Priced:
    """The returns of all the pieces. With `onto_stored`, the first is what the store holds."""
    freq, suspects = pieces[0].freq, pieces[-1].suspects
    entities, codes = entity_codes([piece.entities for piece in pieces])
    rows = Levels.concatenate(
        [replace(one.levels, entity=code[one.levels.entity]) for one, code in zip(pieces, codes, strict=True)]
    )
    joints = [
        sort_keys(code[entity], period, 0)
        for code, (entity, period) in zip(codes, map(gaps.open_joints, pieces), strict=True)
        if len(entity)
    ]
    shell = Priced(freq, entities, *_no_rows(), info, levels=rows, suspects=suspects)
    order = np.concatenate(codes)
    if not joints and (np.diff(order) > 0).all():  # each entity has one piece, and they are in order
        return _with_returns(shell, rows, np.empty(0, np.intp))
    lengths = [len(piece.levels) for piece in pieces]
    is_new = np.arange(len(rows)) >= lengths[0] * onto_stored
    levels, is_new, is_known, is_loose = _united(rows, np.repeat(np.arange(len(pieces)), lengths), is_new)
    if joints:
        is_loose |= np.isin(sort_keys(levels.entity, levels.period, 0), np.concatenate(joints))
    follows = same_as_previous(levels.entity) & (np.diff(levels.period, prepend=0) <= longest_link(freq))
    unknown = np.flatnonzero(follows & ~is_known & (np.isnan(levels.change) | is_loose))
    return _with_returns(shell, levels, _close_joints(name, shell, levels, unknown, is_new))


def priced(returns: Facts, levels: Levels, suspects: str | None) -> Priced:
    """One file's returns as a piece."""
    rows = returns.entity, returns.period, returns.known_at, returns.value
    piece = Priced(returns.freq, returns.entities, *rows, returns.info, levels=levels, suspects=suspects)
    return piece if piece.freq == "D" else _with_returns(piece, levels, np.empty(0, np.intp))


def longest_link(freq: str) -> int:
    """The most days between two prices that a return spans."""
    return max(periods.LONGEST_HALT, periods.max_age(freq))


def _no_rows() -> tuple[Days, Days, Days, Floats]:
    days = np.empty(0, np.int32)
    return days, days, days, np.empty(0)


def _with_returns(shell: Priced, levels: Levels, left_open: Days) -> Priced:
    rows = ~np.isnan(levels.change)
    period = levels.period[rows]
    returns = replace(
        shell, entity=levels.entity[rows], period=period, known_at=period, value=levels.change[rows]
    )
    spanned = {}
    if shell.freq != "D":
        linked = np.flatnonzero(rows & same_as_previous(levels.entity) & ~np.isnan(levels.level))
        spanned = gaps.spanning(shell.freq, levels.period[linked - 1], levels.period[linked])
    info = gaps.with_breaks(returns, levels.entity[left_open], levels.period[left_open], spanned)
    return replace(returns, info=info, levels=levels)


def _united(rows: Levels, piece: Days, is_new: Mask) -> tuple[Levels, Mask, Mask, Mask]:
    """One row for each entity and period, with the latest piece's level.

    Also which of them a new piece holds; which have a return that a piece's own prices vouch for; and which
    have one that came without prices and now follows another row than it did.
    """
    own_before = np.where(
        same_as_previous(rows.entity) & same_as_previous(piece), np.roll(rows.period, 1), NEVER
    )
    order = np.argsort(sort_keys(rows.entity, rows.period, 0), kind="stable")
    entity, period = rows.entity[order], rows.period[order]
    is_first = ~(same_as_previous(entity) & same_as_previous(period))
    cell, last = np.cumsum(is_first) - 1, order[np.roll(is_first, -1)]
    levels = rows.select(last)
    if rows.rounding is not None or (np.abs(np.diff(rows.change[order]))[~is_first[1:]] > NOISE).any():
        error = np.fmax(_rounding(rows, piece), rows.column("rounding"))
        rows = replace(rows, rounding=error)
        levels = replace(levels, rounding=np.maximum.reduceat(error[order], np.flatnonzero(is_first)))
    before = np.where(same_as_previous(levels.entity), np.roll(levels.period, 1), NEVER)
    has_change, is_bare = ~np.isnan(rows.change[order]), np.isnan(rows.level[order])
    fits = has_change & (own_before[order] == before[cell])
    levels.change[:] = np.nan
    levels.change[cell[has_change & is_bare]] = rows.change[order[has_change & is_bare]]
    is_loose = ~np.isnan(levels.change)
    starts = ~same_as_previous(cell[fits])
    cells, earliest, latest = cell[fits][starts], order[fits][starts], order[fits][np.roll(starts, -1)]
    levels.change[cells], is_loose[cells] = _standing(rows, earliest, latest), False
    is_known = np.zeros(len(levels), bool)
    is_known[cell[fits & (~is_bare | is_new[order])]] = True
    return levels, is_new[last], is_known, is_loose


def _standing(rows: Levels, earliest: Days, latest: Days) -> Floats:
    """The earlier of two returns for one period, unless rounding cannot explain the later one."""
    old, new = rows.change[earliest], rows.change[latest]
    if rows.rounding is None:
        return old
    slack = sum(rows.rounding[at] + rows.rounding[at - 1] for at in (earliest, latest))
    return np.where(np.abs(old - new) > NOISE + slack * (1 + np.maximum(old, 0)), new, old)


def _rounding(rows: Levels, piece: Days) -> Floats:
    """The most by which each level was rounded, as a share of it. The decimals of its neighbours tell."""
    tick = np.zeros(len(rows))
    for decimals in range(6, 1, -1):
        scaled = rows.level * 10**decimals
        tick[np.abs(scaled - np.rint(scaled)) < 1e-6] = 10.0**-decimals
    finest = tick
    for step in (-2, -1, 1, 2):
        is_own = (np.roll(rows.entity, step) == rows.entity) & (np.roll(piece, step) == piece)
        finest = np.where(is_own, np.minimum(finest, np.roll(tick, step)), finest)
    return np.asarray(np.nan_to_num(finest / 2 / rows.level))


def _close_joints(name: str, shell: Priced, levels: Levels, rows: Days, is_new: Mask) -> Days:
    """Write the returns at the joints before `rows` into `levels`, and give the rows that stay open."""
    change = _across(levels, rows)
    is_fresh = is_new[rows] | is_new[rows - 1]
    is_kept = is_fresh & (shell.suspects == "keep")
    is_safe = ~np.isnan(change) & (is_kept | _abuts(shell.freq, levels, rows))
    large = moves.large_moves(change)
    large = large[is_safe[large] & ~is_kept[large]]
    usual = moves.usual_moves(levels.entity, levels.change, rows[large])
    suspect = large[moves.is_split(change[large], usual) | moves.is_change_of_unit(change[large])]
    if shell.suspects is None and len(fresh := suspect[is_fresh[suspect]]):
        row = rows[fresh[0]]
        who = "the price" if shell.entities is None else shell.entities[levels.entity[row]]
        before, after = (periods.period_text(levels.period[at], shell.freq) for at in (row - 1, row))
        raise InputError(
            f"{name}: between one file's {before} and another's {after}, {who} moves by "
            f"{moves.describe_move(change[fresh[0]])} ({len(fresh):,} such). Files downloaded on different "
            "days can be scaled differently. Download one again so that they overlap. Or pass "
            "--suspects keep (suspects='keep' in Python) if the move is real, or --suspects drop to leave "
            "a gap there."
        )
    is_safe[suspect] = False
    levels.change[rows[is_safe]] = change[is_safe]
    return rows[~is_safe]


def _across(levels: Levels, rows: Days) -> Floats:
    """The return from the row before each of these; missing if their levels are of different kinds."""
    growth = levels.column("worth")[rows] / levels.level[rows - 1]
    if levels.close is not None:
        # Within one download, a dividend only ever lifts the adjusted level over the close. A fall shows
        # that the later piece was scaled for later events, and then the closes tell the move.
        plain = levels.close[rows] / levels.close[rows - 1]
        with np.errstate(divide="ignore", invalid="ignore"):
            fall = np.log(plain / growth)
            is_reverse_split = (fall > 0.3) & (np.abs(np.log(plain)) > np.abs(np.log(growth)))
        growth = np.where((fall > 1e-4 + 0.01 / levels.level[rows]) & ~is_reverse_split, plain, growth)
    is_alike = (levels.origin[rows] ^ levels.origin[rows - 1]) & (Origin.ADJUSTED | Origin.RAW) == 0
    return np.where(is_alike, growth - 1, np.nan)


def _abuts(freq: str, levels: Levels, rows: Days) -> Mask:
    """Whether no piece is missing before each row: the break is short, or the panel's others go on."""
    step = LONGEST_CLOSURE if freq == "D" else 1
    before, after = (periods.period_number(levels.period[at], freq) for at in (rows - 1, rows))
    is_short = after - before <= step
    if is_short.all():
        return is_short
    quoted = periods.period_number(np.unique(levels.period[levels.origin & Origin.IN_PANEL > 0]), freq)
    holes = quoted[1:][np.diff(quoted) > step]
    goes_on = np.searchsorted(holes, before, "right") == np.searchsorted(holes, after, "right")
    is_in_panel = (levels.origin[rows] | levels.origin[rows - 1]) & Origin.IN_PANEL > 0
    is_covered = (before >= quoted.min(initial=NEVER) - step) & (after <= quoted.max(initial=-NEVER) + step)
    return np.asarray(is_short | (goes_on & is_in_panel & is_covered))


def as_piece(returns: Facts) -> Priced:
    """The latest vintage of returns that came without prices, as a piece."""
    if isinstance(returns, Priced):
        return returns
    latest = returns.take(returns.in_force(NEVER))
    unknown = np.full(len(latest), np.nan)
    levels = Levels(latest.entity, latest.period, latest.value, unknown, np.zeros(len(latest), np.int8))
    return Priced(returns.freq, returns.entities, *_no_rows(), returns.info, levels=levels)


def stored_piece(old: Facts | None, kept: tuple[str, pd.Index | None, Levels] | None) -> Priced | None:
    """The stored returns as a piece, with the frequency, entities and levels that it `kept`."""
    if kept is None:
        return None if old is None else as_piece(old)
    freq, entities, levels = kept
    if old is not None:
        change = with_entities(old, entities).lookup(levels.entity, levels.period, NEVER)
        levels = replace(levels, change=change)
    return Priced(freq, entities, *_no_rows(), Info() if old is None else old.info, levels=levels)


def extend(
    name: str, old: Facts | None, stored: Priced | None, new: Priced, today: int, *, overwriting: bool
) -> tuple[Facts, Priced]:
    """What to store once `new` is joined to the `old` returns, whose piece is `stored`; and its levels.

    A return that spanned a gap which `new` fills is worked out again in place, as the move would otherwise
    count twice. Any other change is a revision. `overwriting` drops the stored history of the new entities.
    """
    if stored is None or (
        overwriting and (stored.freq != new.freq or stored.entities is None or new.entities is None)
    ):
        return new, new
    require_same_shape(name, stored, new, _REMEDY)
    if overwriting:
        _, (own, theirs) = entity_codes([stored.entities, new.entities])
        stored = replace(stored, levels=stored.levels.select(~np.isin(own, theirs)[stored.levels.entity]))
    whole = splice(name, [stored, new], gaps.with_breaks_of(new.info, stored.info), onto_stored=True)
    if old is None:
        return whole, whole
    if overwriting:
        merged = overwrite(old, new)
    else:
        old = with_entities(old, whole.entities)
        was, now = (_previous_periods(piece, old) for piece in (stored, whole))
        merged = merge(name, old.take((now == was) | np.isnan(was + now)), whole, today)
    return replace(merged, info=gaps.with_breaks_of(merged.info, whole.info)), whole


def _previous_periods(piece: Priced, returns: Facts) -> Floats:
    """For each return, the period of the price that it starts from in a piece; missing if that has none."""
    levels = piece.levels
    rows = np.flatnonzero(same_as_previous(levels.entity) & ~np.isnan(levels.level))
    period, before = levels.period[rows], levels.period[rows - 1].astype(float)
    table = Facts(piece.freq, piece.entities, levels.entity[rows], period, period, before)
    return with_entities(table, returns.entities).lookup(returns.entity, returns.period, NEVER)
