"""What the first release may have stored wrongly, as far as the facts show it. Its importer checked less."""

import re
from collections.abc import Iterator

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import weekday
from quantml.clock.periods import NEVER, Days
from quantml.errors import InputError
from quantml.facts import gaps, moves
from quantml.facts.returns import require_whole_moves
from quantml.facts.table import Facts
from quantml.facts.vintage import distinct_days

_AGAIN = "Import or fetch it again with --replace (replace=True in Python)."


def early_faults(name: str, facts: Facts) -> Iterator[str]:
    """Yield a sentence for each sign of a fault in facts that the first release stored, with its remedy."""
    info, field = facts.info, name.rpartition("/")[2]
    if info.kind == "returns" and info.timing == "close":
        yield from _of_returns(name, facts.take(facts.in_force(NEVER)))
    if info.timing == "close" and facts.freq in ("W-TUE", "W-WED", "W-THU"):
        yield (
            "If these weekly bars were dated at their start, as Yahoo's are, each is known a week early. "
            "Import them again with --dated start and --replace."
        )
    if info.kind == "price":
        yield (
            "If this came from a close beside an adjusted close or returns, it may hold later splits. Import "
            "the file under a new name: a price is now stored only where the file proves it raw."
        )
    is_adjusted = info.timing == "close" and re.search(
        r"adj.*(close|price)|close.*adj|^adjusted$", field, re.I
    )
    if is_adjusted or "Volume may be adjusted for later splits." in info.notes:
        yield "These levels hold later splits. Delete their file, and import the prices again with --replace."
    is_dated = facts.freq != "D" and info.kind == "series" and info.timing == "published"
    if is_dated and (facts.known_at == periods.start_of(facts.period, facts.freq)).mean() > 0.5:
        yield (
            "Most values are known on their period's first day, before they could be measured. Add them "
            "again with their publication dates and replace=True."
        )
    if name.startswith("goyal/") and any(".lag() makes a stricter test" in note for note in info.notes):
        yield f"Accounting figures among these are dated before their publication. {_AGAIN}"
    if field in ("cshpry", "cshfdy") and "for the quarter alone" in info.description:
        yield f"These averages of shares were differenced as if they were sums. {_AGAIN}"


def _of_returns(name: str, facts: Facts) -> Iterator[str]:
    rows = moves.large_moves(facts.value)
    change, usual = facts.value[rows], moves.usual_moves(facts.entity, facts.value, rows)
    if len(rows := rows[moves.is_split(change, usual) | moves.is_change_of_unit(change)]):
        yield (
            f"The price for {facts.describe_row(rows[0])} moves by "
            f"{moves.describe_move(facts.value[rows[0]])} "
            f"({len(rows):,} such). If so, correct the file and import it with --replace."
        )
    if len(rows := _lost_joints(facts)):
        yield (
            f"A return is missing just before that of {facts.describe_row(rows[0])} ({len(rows):,} such). If "
            "two files met there, the move between them was lost. Import all the files again, at once."
        )
    try:
        require_whole_moves(name, facts, None)
    except InputError as error:
        yield f"{str(error).partition(' If the market')[0]} Then store them with replace=True."


def _lost_joints(facts: Facts) -> Days:
    """The rows before which a file may have begun: after a missing period, or a month's first weekday."""
    rows = gaps.rows_after_gaps(facts, 1)
    before, after = facts.period[rows - 1], facts.period[rows]
    if facts.freq != "D":
        eve = periods.start_of(after, facts.freq) - 1
        is_lacking = ~np.isin(eve, np.append(distinct_days(facts.period), gaps.spanned_periods(facts)))
        return rows[(eve > before) & is_lacking]
    first = periods.start_of(after, "M")
    is_turn = (before < first) & (first - before < 5)
    start = np.maximum(first, before + 1)
    missed = np.busday_count(start.astype("datetime64[D]"), after.astype("datetime64[D]"))
    if (missed[~is_turn] > 0).any():  # the market has holidays, and so New Year's Day
        missed -= (periods.period_number(first, "M") % 12 == 0) & (weekday(first) != 5)
    return rows[is_turn & (missed == 1)]
