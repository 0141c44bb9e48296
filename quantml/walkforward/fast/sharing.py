"""Find the training rows that several fits have in common, and put their work in order.

In an expanding window, the inner folds of many refits train on the very same rows, and those rows are often
the whole window of an earlier refit. Such a fold is fitted once. If the earlier refit has already chosen its
candidate, from folds that are shorter still, that candidate's fit on the fold is its own.
"""

import hashlib
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from quantml.clock.periods import Floats
from quantml.models.histogram import MANY_ROWS
from quantml.walkforward.fast.design import Design
from quantml.walkforward.fast.sample import Which, compact, positions
from quantml.walkforward.fitting import Task
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions

_MOST_POSITIONS = 10_000_000  # held for the folds whose rows do not follow one another
_MOST_STAGES = 12  # workers wait for one another at the end of each


class Shared(NamedTuple):
    """Training rows, and each fit that has a fold on them, with that fold's test rows."""

    train: Which
    tests: list[tuple[int, Which]]


@dataclass(frozen=True, eq=False)
class Sharing:
    """The shared `folds`, by numbers that run on from the last fit's.

    `needs` lists each fit's folds in order, as a number and a place among its tests. `windows` has the number
    of the fold that trains on a fit's whole window.
    """

    folds: dict[int, Shared] = field(default_factory=dict)
    needs: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    windows: dict[int, int] = field(default_factory=dict)

    def stages(self, spans: list[range], done: Container[int]) -> list[list[Task]]:
        """The spans and the folds that they need. A fold on a span's first window ends that span's task."""
        numbers = {span: [number for number, _ in self.needs.get(span.start, ())] for span in spans}
        levels = {number: 0 for own in numbers.values() for number in own if number not in done}
        stages: dict[int, list[Task]] = defaultdict(list)
        for span, own in numbers.items():
            level = 1 + max((levels.get(number, 0) for number in own), default=0)
            if (window := self.windows.get(span.start)) in levels and level < _MOST_STAGES:
                levels[window] = level
                stages[level].append((*span, window))
            else:
                stages[level].append(span)
        stages[0] = [(number,) for number in sorted(levels) if not levels[number]]
        return [tasks for _, tasks in sorted(stages.items()) if tasks]


def find_sharing(plan: Plan, design: Design) -> Sharing:
    """The distinct training sides of all folds; none if hardly any recurs."""
    if design.splitter is None or design.outer or plan.vintages or plan.half_life is not None or plan.balance:
        return Sharing()
    sharing, numbers, windows, held = Sharing(), dict[object, int](), dict[int, object](), 0
    for k in np.flatnonzero(plan.tunes).tolist():
        window, labels = plan.training(k)
        rows = positions(window)
        windows[k] = _key(plan, k, rows, labels)
        for train, test in plan.inner_folds(k, design.splitter):
            sides = compact(rows[train]), compact(rows[test])
            number = numbers.setdefault(_key(plan, k, rows[train], labels[train]), len(plan) + len(numbers))
            held += sum(len(side) for side in sides[number in sharing.folds :] if not isinstance(side, slice))
            tests = sharing.folds.setdefault(number, Shared(sides[0], [])).tests
            sharing.needs.setdefault(k, []).append((number, len(tests)))
            tests.append((k, sides[1]))
        if held > _MOST_POSITIONS:
            return Sharing()
    for k, key in windows.items() if design.fits_folds_as_windows else ():
        if key in numbers and sharing.folds[numbers[key]].tests[0][0] > k:
            sharing.windows[k] = numbers.pop(key)
    return sharing if len(sharing.folds) < 0.9 * sum(map(len, sharing.needs.values())) else Sharing()


def _key(plan: Plan, k: int, rows: Positions, labels: Floats) -> object:
    """Equal for two training sets only if they have the same rows and labels, and the same kind of trees."""
    key: object = rows[0], len(rows)
    if len(plan.rows.labels.revised_row) or not isinstance(compact(rows), slice):
        key = hashlib.sha256(rows.tobytes() + labels.tobytes()).digest()
    return key, plan.size[k] >= MANY_ROWS
