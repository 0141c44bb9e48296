"""Does every decision come before its fill, and before what it earns is known?"""

from collections.abc import Iterator

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import WEEKDAYS
from quantml.clock.fills import fill_positions, resolve_fill
from quantml.clock.periods import NEVER, Days
from quantml.engine.spec import Spec
from quantml.engine.timetable import traded_returns
from quantml.features.nodes import Node, reduce, sources
from quantml.features.operators import Lag
from quantml.features.traded import Traded
from quantml.proof.audit.findings import Finding, found

_LAST_SESSION = 5  # a period's last close may come this many days before its end


def timing_leaks(study: Spec, days: Days) -> list[Finding]:
    """The faults of timing in the decisions of these days."""
    leaks = [*_early_prices(study, days), *_early_fills(study, days)]
    for node in {node.key: node for node in traded_returns(study)}.values():
        leaks += _known_returns(node, days, study.fill)
    return leaks


def _early_prices(study: Spec, days: Days) -> Iterator[Finding]:
    """Returns and prices that are dated before their close."""
    for source in {source.name: source for source in study.sources}.values():
        facts = source.facts
        if facts.info.kind not in ("returns", "price") or facts.info.timing == "close":
            continue
        grace = {"D": 0, "W": 3}.get(facts.freq[0], _LAST_SESSION)
        rows = np.flatnonzero((facts.known_at < facts.period - grace) & (facts.known_at <= days[-1]))
        if len(rows):
            row = rows[facts.known_at[rows].argmin()]
            message = (
                f"{source.name} is stored as known before its close: the value of "
                f"{periods.period_text(facts.period[row], facts.freq)} is dated {{where}}. "
                "Leave known_at out."
            )
            entity = None if facts.entities is None else facts.entities[facts.entity[row]]
            yield found("timing", source.name, message, facts.known_at[row], entity)


def _early_fills(study: Spec, days: Days) -> Iterator[Finding]:
    """Trades at a close that a later session separates from their decision."""
    if study.portfolio is None:
        return
    calendar = study.portfolio._calendar(periods.to_dates(days))
    fills = calendar.fills(days, resolve_fill(study.fill, calendar.freq))
    filled_at = np.append(calendar.closes, [NEVER])[np.minimum(fills, len(calendar.closes))]
    for row in np.flatnonzero(filled_at < WEEKDAYS.last_session(days))[:1]:
        message = (
            f"The decision {{where}} is filled at the earlier close of {periods.day_text(filled_at[row])}. "
            "Use fill='next_close'."
        )
        yield found("timing", "fill", message, days[row])


def _known_returns(node: Node, days: Days, fill: str | None) -> Iterator[Finding]:
    """Lagged returns, with which a trade earns what had already happened."""

    def delay(node: Node, *inputs: int) -> int:
        return min(inputs, default=0) + (node.n if isinstance(node, Lag) else 0)

    lag, freq = reduce(node, delay), str(node.freq)
    if not lag or any(source.freq != freq for source in sources(node)):
        return
    closes = Traded(node).ends
    earned = fill_positions(days, closes, freq, resolve_fill(fill, freq)) + 1
    ends = closes[np.clip(earned - lag, 0, len(closes) - 1)]
    for row in np.flatnonzero((earned >= lag) & (earned < len(closes)) & (ends <= days))[:1]:
        message = (
            f"The decision {{where}} earns the return of {periods.period_text(ends[row], freq)}, which it "
            f"has already seen, since it trades {node.text}. Drop the lag: fills are timed for you."
        )
        yield found("timing", node.text, message, days[row])
