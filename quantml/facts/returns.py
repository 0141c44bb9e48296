"""Telling whole simple returns in decimals from percentages, prices, and returns with days lost."""

from collections.abc import Callable

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE, weekday
from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.gaps import rows_after_gaps
from quantml.facts.table import Facts
from quantml.facts.vintage import distinct_days, positions

_LONG_HISTORY = 12  # values: enough to judge one entity apart from the rest of its panel
_FEW = 3  # fewer breaks say nothing by their lengths
_OTHER_KINDS = " Store prices with kind='price', and other values with no kind and a known_at column."


def require_simple_returns(values: Floats, what: str, cell: Callable[[Mask], str], hint: str = "") -> None:
    """Refuse values that cannot be simple returns in decimals. `cell` names the first value of a mask."""
    low = np.fmin.reduce(values, axis=None, initial=np.nan)
    if low < -1:
        raise InputError(
            f"{what} holds {cell(values < -1)}, a loss of more than 100%. Give simple returns as "
            "decimals: divide percentages by 100, convert log returns, and turn missing-value codes into NaN."
            + hint
        )
    if low >= 0 and np.nanmedian(values) > (0.5 if low > 0 and np.isfinite(values).sum() > 3 else 5):
        raise InputError(
            f"{what} is never negative and typically {np.nanmedian(values):g}, so it looks like prices or "
            "percentages. Give simple returns as decimals, as from prices.pct_change()." + hint
        )


def require_return_facts(name: str, facts: Facts, suspects: str | None = None) -> None:
    """Refuse facts that are not simple returns, as a whole or for one entity with a long history."""

    def cell(rows: Mask) -> str:
        row = int(rows.argmax())
        return f"{facts.value[row]:g} for {facts.describe_row(row)}"

    require_simple_returns(facts.value, name, cell, _OTHER_KINDS)
    if facts.entities is not None:
        bounds = facts.bounds
        for code in np.flatnonzero(np.diff(bounds) >= _LONG_HISTORY):
            values = facts.value[bounds[code] : bounds[code + 1]]
            require_simple_returns(values, f"{facts.entities[code]} in {name}", cell, _OTHER_KINDS)
    require_whole_moves(name, facts, suspects)


def require_whole_moves(name: str, facts: Facts, suspects: str | None) -> None:
    """Refuse daily returns that lack the day after each holiday, as those of `prices.pct_change()` do."""
    if suspects == "keep" or facts.freq != "D" or not len(rows := _after_lost_days(facts)):
        return
    lost = periods.day_text(
        np.busday_offset(np.datetime64(int(facts.period[rows[0]]), "D"), -1, "forward").astype(int)
    )
    who = "" if facts.entities is None else f" for {facts.entities[facts.entity[rows[0]]]}"
    raise InputError(
        f"{name} seems to lack the return of the day after each break in trading, as{who} on {lost} "
        f"({len(rows):,} such). prices.pct_change() loses the move across a gap in this way. Use "
        "prices.ffill().pct_change().where(prices.notna()), or import the prices. If the market was shut on "
        "those days, pass suspects='keep' (--suspects keep)."
    )


def _after_lost_days(facts: Facts) -> Days:
    """The rows that follow a short break, if the breaks show that each has lost its next day.

    Most holidays last one weekday, so it is telling if no break does and most last two. Beside assets that
    trade every day, `pct_change` takes every Monday from the others.
    """
    rows = rows_after_gaps(facts, 1)
    rows = rows[facts.period[rows] - facts.period[rows - 1] <= LONGEST_CLOSURE]
    before, after, entity = facts.period[rows - 1], facts.period[rows], facts.entity[rows]
    days = distinct_days(facts.period)
    skipped = positions(days, after) - positions(days, before) - 1  # days on which others traded
    is_weekend = (weekday(before) == 4) & (skipped >= 2) & (skipped == after - before - 1)
    is_lost, is_kept = is_weekend & (skipped == 3), is_weekend & (skipped == 2)
    lost, kept = (np.bincount(entity, one, facts.width) for one in (is_lost, is_kept))
    if (is_lost := is_lost & ((lost >= _FEW) & (kept == 0))[entity]).any():
        return rows[is_lost]
    is_own = (skipped > 0) | (facts.entities is None)
    week = [day < 5 and (day == 0 or day in weekday(days)) for day in range(7)]
    start, stop = (day[is_own].astype("datetime64[D]") for day in (before + 1, after))
    missed = np.busday_count(start, stop, week)
    twos = (missed == 2).sum()
    is_telling = twos >= max(_FEW, (missed > 0).sum() / 2) and not (missed == 1).any()
    return rows[is_own][missed > 0] if is_telling else rows[:0]
