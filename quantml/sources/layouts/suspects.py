"""Rows of prices or returns that cannot be true, and what the user chose to do about them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts import moves
from quantml.sources.layouts import bars, columns
from quantml.sources.layouts.records import Records
from quantml.sources.options import Options

_PANIC = 2.5  # times the usual traded value; a split leaves that as it was
_YEARS = 500  # of entities' lives; a column with fewer splits than one in so many has been adjusted
_NEAR, _EXACT = 0.035, 0.005  # a split's ratio, in logs
_HISTORY = 8  # rows: fewer do not show how an asset usually moves
_TICKS = 25  # a price of fewer cents than this moves by whole ratios in the ordinary way


class Fault(NamedTuple):
    """Some rows, what is wrong with one of them, and the remedy. One that `may_be_real` can be kept."""

    rows: Days
    complaint: Callable[[int], str]
    remedy: str
    may_be_real: bool = False


def bad_prices(records: Records, column: str) -> Fault:
    """Prices that are negative or infinite."""
    level = records.values[column]
    return Fault(
        np.flatnonzero((level < 0) | np.isinf(level)),
        lambda row: f"{column!r} for {bars.describe(records, row)} has a negative or infinite price",
        "Correct it." + " If it is no price, pass --kind market." * (records.find(*columns.ADJUSTED) is None),
    )


def bad_returns(records: Records, returns: Floats) -> Fault:
    """Losses of over 100%."""
    return Fault(
        np.flatnonzero(returns < -1),
        lambda row: (
            f"the return for {bars.describe(records, row)} is {returns[row]:.2%}, a loss of more than "
            "everything"
        ),
        "Check --units, and leave missing returns empty.",
    )


def false_moves(records: Records, returns: Floats, level: str | None, *, is_adjusted: bool) -> Fault:
    """Returns that look like a split or a change of unit. `level` is the column that they were made from."""
    rows = moves.large_moves(returns)
    if level is None and len(rows):  # a loss in an entity's last period may be its delisting return
        goes_on = np.roll(records.follows & ~np.isnan(returns), -1)
        if records.freq[0] not in "DW":  # so may one before a gap, as the ticker can come back
            goes_on[:-1] &= np.diff(periods.period_number(records.period, records.freq)) == 1
        rows = rows[(returns[rows] > 0) | goes_on[rows]]
    if len(rows):
        is_false = moves.is_change_of_unit(returns[rows])
        if level is None and records.freq[0] not in "DW":  # a firm can lose 99% in a month
            is_false &= returns[rows] > 0
        is_false |= _are_splits(records, returns, rows, level, is_adjusted)
        if level is not None:
            price = records.values[level][rows]
            is_false &= ~_is_a_few_cents(price) | ~_is_a_few_cents(price / (1 + returns[rows]))
        rows = rows[is_false]
    return Fault(
        rows,
        lambda row: _describe(records, returns, row),
        "Correct the prices, or import ones that are adjusted for splits.",
        may_be_real=True,
    )


def changes_of_unit(records: Records, column: str) -> Fault:
    """Raw prices that move a hundredfold from one row to the next. Their splits are no fault."""
    price = bars.positive(records.values[column])
    change = np.where(records.follows, price / np.roll(price, 1) - 1, np.nan)
    rows = moves.large_moves(change)
    rows = rows[moves.is_change_of_unit(change[rows])]
    return Fault(rows, lambda row: _describe(records, change, row), "Correct it.", may_be_real=True)


def _describe(records: Records, returns: Floats, row: int) -> str:
    return f"the price for {bars.describe(records, row)} moves by {moves.describe_move(returns[row])}"


def _are_splits(records: Records, returns: Floats, rows: Days, level: str | None, is_adjusted: bool) -> Mask:
    """Which of these large moves are splits. Any other that fits a split's ratio is named in a remark."""
    entity = np.cumsum(~records.follows)
    change, usual = returns[rows], moves.usual_moves(entity, returns, rows)
    fits = moves.is_split(change, usual) & ~_is_traded(records, level, rows)
    if level is None or is_adjusted:
        # Real crashes fall near a whole ratio by chance, but most of them do not.
        stands_out = fits & (usual > 0) & (np.bincount(entity)[entity[rows]] >= _HISTORY)
        is_near = stands_out & moves.is_split(change, usual, least=2, within=_NEAR)
        is_exact = stands_out & moves.is_split(change, usual, least=2, within=_EXACT / 5)
        is_split = is_exact.copy()
        if level is not None or records.freq[0] in "DW":  # a month's own move blurs a ratio
            is_split |= is_near & moves.is_split(change, usual, least=3, within=_NEAR)
        is_split &= 2 * is_near.sum() >= (np.abs(change) > 0.47).sum()
        if level is not None:
            is_split |= is_exact | (fits & moves.is_split(change, usual, least=3, within=_EXACT))
    elif fits.sum() * _YEARS * periods.PER_YEAR[records.freq[0]] < len(returns):
        is_split = fits & ~_leaves_volume_alone(records, change, rows)
    else:
        is_split = fits
    if len(passed := rows[fits & ~is_split]):
        first = _describe(records, returns, int(passed[0]))
        records.remarks.append(f"Taken as real, but check it: {first} ({len(passed):,} such).")
    return is_split


def _is_a_few_cents(price: Floats) -> np.ndarray:
    return np.asarray((price < _TICKS / 100) & (np.abs(price * 100 - np.rint(price * 100)) < 1e-6))


def _is_traded(records: Records, level: str | None, rows: Days) -> np.ndarray:
    """Whether the bar shows each move to be real: it came after the open, or with a burst of trading."""
    is_real = np.zeros(len(rows), bool)
    if (close := records.find(*columns.PRICES, *columns.ADJUSTED) or level) is None:
        return is_real
    price = records.values[close]
    with np.errstate(all="ignore"):
        if records.freq == "D" and (opening := records.find(*columns.BAR["open"])):
            is_real |= np.abs(np.log(bars.positive(records.values[opening][rows]) / price[rows])) > 0.2
        if volume := records.find(*columns.VOLUMES):
            shares, before = records.values[volume], np.maximum(rows[:, None] - np.arange(1, 11), 0)
            # In shares and in money, as a vendor may have adjusted the volume and not the price.
            bursts = [amount[rows] / np.median(amount[before], axis=1) for amount in (shares, shares * price)]
            is_real |= np.minimum(*bursts) > _PANIC
    return is_real


def _leaves_volume_alone(records: Records, change: Floats, rows: Days) -> np.ndarray:
    """Whether each move is a rough halving or less, after which no more shares trade than before."""
    if (volume := records.find(*columns.VOLUMES)) is None:
        return np.zeros(len(rows), bool)
    before, after = (
        np.median(records.values[volume].take(rows[:, None] + days, mode="clip"), axis=1)
        for days in (np.arange(-10, 0), np.arange(1, 11))
    )
    return np.asarray(
        (change > -0.6) & (change < 0) & (np.abs(change + 0.5) > 0.002) & (after < 1.2 * before)
    )


def settle(records: Records, faults: list[Fault], options: Options) -> Records:
    """Refuse the first fault; or keep what may be real, or leave out the entities, as the user chose."""
    faults = [fault for fault in faults if len(fault.rows)]
    if options.suspects == "keep":
        for fault in faults:
            if fault.may_be_real:
                first = fault.complaint(int(fault.rows[0]))
                records.remarks.append(f"Kept as real: {first} ({len(fault.rows):,} such).")
        faults = [fault for fault in faults if not fault.may_be_real]
    if not faults:
        return records
    fault = faults[0]
    problem = f"{records.source}: {fault.complaint(int(fault.rows[0]))} ({len(fault.rows):,} such)."
    if options.suspects != "drop":
        keep = " If the move is real, pass --suspects keep (suspects='keep' in Python)." * fault.may_be_real
        raise InputError(f"{problem} {fault.remedy}{keep} To leave such tickers out, pass --suspects drop.")
    if records.entity is None:
        records.remarks.append(f"Left out as suspect. {problem}")
        return bars.take(records, np.zeros(len(records.period), bool))
    bad = np.unique(records.entity.codes[np.concatenate([fault.rows for fault in faults])])
    is_kept = ~np.isin(records.entity.codes, bad)
    records.left_out.extend(map(str, records.entity.categories[bad]))
    names = ", ".join(map(str, records.entity.categories[bad[:20]])) + ", ..." * (len(bad) > 20)
    records.remarks.append(f"Left out as suspect: {len(bad):,} of the entities ({names}).")
    return bars.take(records, is_kept)
