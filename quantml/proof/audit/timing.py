"""Check that every decision comes before its fill, and before what it earns is known."""

from collections.abc import Iterator

import numpy as np

from quantml.clock import periods
from quantml.clock.fills import fill_positions, resolve_fill
from quantml.clock.periods import Days
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.engine.trading import fill_days
from quantml.facts.quotes import named_calendars
from quantml.facts.table import Facts
from quantml.features.expressions import least_lag, sources
from quantml.features.traded import Traded
from quantml.proof.audit.findings import Finding, finding_at

# By frequency, how many days before its end a period may close on a market with no named calendar.
_GRACE = {"D": 0, "W": 3, "B": 3, "M": 5, "Q": 5, "S": 5, "Y": 5}


def timing_leaks(study: Spec, dataset: Dataset, days: Days) -> list[Finding]:
    """Return the faults of timing in the decisions of these days."""
    leaks = [*_early_prices(study, days), *_early_fills(study, dataset, days)]
    for traded in dict.fromkeys(dataset.timetable.traded):
        leaks += _known_returns(traded, days, study.fill)
    return leaks


def _early_prices(study: Spec, days: Days) -> Iterator[Finding]:
    """Returns and prices that are dated before their close."""
    for source in {source.name: source for source in study.sources}.values():
        facts = source.uncut
        if facts.info.kind not in ("returns", "price") or facts.info.timing == "close":
            continue
        rows = np.flatnonzero((facts.known_at < _earliest_closes(facts)) & (facts.known_at <= days[-1]))
        if len(rows):
            row = rows[facts.known_at[rows].argmin()]
            message = (
                f"{source.name} is stored as known before its close: the value of "
                f"{periods.period_text(facts.period[row], facts.freq)} is dated {{where}}. "
                "Leave known_at out."
            )
            entity = None if facts.entities is None else facts.entities[facts.entity[row]]
            yield finding_at("timing", source.name, message, facts.known_at[row], entity)


def _earliest_closes(facts: Facts) -> Days:
    """For each row, the first day on which its period may have closed."""
    closes = facts.period - _GRACE[facts.freq[0]]
    if facts.freq != "D":
        for calendar, entities in named_calendars(facts).items():
            rows = np.isin(facts.entity, entities)
            closes[rows] = np.minimum(closes[rows], calendar.last_session(facts.period[rows]))
    return closes


def _early_fills(study: Spec, dataset: Dataset, days: Days) -> Iterator[Finding]:
    """Trades at a close that a later session separates from their decision."""
    if study.portfolio is None or not dataset.timetable.traded:
        return
    filled_at = fill_days(study, dataset, days)
    is_early = filled_at < dataset.timetable.traded[0].calendar.last_session(days)
    if is_early.any():
        row = is_early.argmax()
        message = (
            f"The decision {{where}} is filled at the earlier close of {periods.day_text(filled_at[row])}. "
            "Use fill='next_close'."
        )
        yield finding_at("timing", "fill", message, days[row])


def _known_returns(traded: Traded, days: Days, fill: str | None) -> Iterator[Finding]:
    """Lagged returns, with which a trade earns what had already happened."""

    node, freq = traded.node, traded.freq
    lag = least_lag(node)
    if not lag or any(source.freq != freq for source in sources(node)):
        return
    closes = traded.ends
    earned = fill_positions(days, closes, freq, resolve_fill(fill, freq), traded.calendar) + 1
    ends = closes[np.clip(earned - lag, 0, len(closes) - 1)]
    is_known = (earned >= lag) & (earned < len(closes)) & (ends <= days)
    if is_known.any():
        row = is_known.argmax()
        message = (
            f"The decision {{where}} earns the return of {periods.period_text(ends[row], freq)}, which it "
            f"has already seen, since it trades {node.text}. Drop the lag: fills are timed for you."
        )
        yield finding_at("timing", node.text, message, days[row])
