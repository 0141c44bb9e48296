"""Time quantml beside a peer, once their answers are shown to agree."""

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from quantml.execution import cache

_ROUNDS = 7
_BUDGET = 4.0  # seconds after which a side is not run again
_SHORT = 0.1  # the same for a case that is timed `once`


@dataclass(frozen=True)
class Case:
    """One piece of work, done by `ours` and by `peer` on inputs that are already built.

    `agree(our_answer, peer_answer)` raises AssertionError if they differ. `target` is the least ratio of the
    peer's time to ours. A case with no peer has a `limit` in seconds, and `agree` gets None for the peer.
    `workers` marks work that uses worker processes. As each side would restart the other's, each then runs
    three times in a row, and so is timed with its workers running. A peer that would take minutes does only
    one refit in `every`, and its time is multiplied by that. `once` marks one of many long cases on one
    thread: it is timed in processor time, and a side is run again only if it is very short.
    """

    work: str
    ours: Callable[[], Any]
    agree: Callable[[Any, Any], object]
    peer_name: str = ""
    peer: Callable[[], Any] | None = None
    target: float | None = None
    limit: float | None = None
    workers: bool = False
    every: int = 1
    once: bool = False


@dataclass(frozen=True)
class Timing:
    """The best seconds of each side."""

    case: Case
    ours: float
    peer: float | None

    @property
    def met(self) -> bool:
        """Whether the case reached its target and kept its limit."""
        ahead = self.peer is None or self.peer / self.ours >= (self.case.target or 0)
        return ahead and self.ours <= (self.case.limit or math.inf)


def measure(case: Case) -> Timing:
    """Check the answers, then time the sides in turn and keep the best of each.

    Each side runs at least twice, so that neither is charged for imports or compilation, unless its first
    run is so long that they hardly count.
    """
    sides = [case.ours] if case.peer is None else [case.ours, case.peer]
    clock, budget = (time.process_time, _SHORT) if case.once else (time.perf_counter, _BUDGET)
    first = [_timed(side, clock) for side in sides]
    case.agree(first[0][1], first[1][1] if case.peer else None)
    times = [[seconds] for seconds, _ in first]
    del first
    for side, taken in zip(sides, times, strict=True) if case.workers else ():
        taken += [_timed(side, clock)[0] for _ in range(3)]
    for _ in range(0 if case.workers else _ROUNDS):
        for side, taken in zip(sides, times, strict=True):
            if sum(taken[1:]) < budget and taken[0] < 15 * budget:
                taken.append(_timed(side, clock)[0])
    return Timing(case, min(times[0]), case.every * min(times[1]) if case.peer else None)


def _timed(work: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    cache.clear()  # every timing starts with nothing to reuse
    gc.collect()
    start = clock()
    answer = work()
    return clock() - start, answer
