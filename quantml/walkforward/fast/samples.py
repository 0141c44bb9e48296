"""Describe every window and inner fold as runs in one list of labelled rows.

An entry is a row with one vintage of its label. Entries are ordered by the fit that first sees them, so
nothing before the end of a fit's run was unknown to that fit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from quantml.clock.periods import NEVER, Mask
from quantml.walkforward.inner import inner_folds
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions
from quantml.walkforward.splitters import DateSplitter, Forward


@dataclass(frozen=True, eq=False)
class Samples:
    """Sample s is made of the `runs[first[s]:first[s + 1]]`, each the start and stop of some entries.

    The samples are the windows of `fits`, then the training side of every fold, then the test sides. Fold f
    belongs to the fit at place `owner[f]`.
    """

    fits: Positions
    owner: Positions
    runs: Positions
    first: Positions


class Entries:
    """The `row` and `value` of each entry. It is seen by the fits from `since` up to, but not at, `until`."""

    row: Positions

    def __init__(self, plan: Plan) -> None:
        self.plan, labels = plan, plan.rows.labels
        self.in_order = plan.orderly and not len(labels.revised_row)
        if self.in_order:
            self.row = np.flatnonzero(np.isfinite(labels.value) & (labels.known_at < NEVER))
            self.value = labels.value[self.row]
            return
        row = np.concatenate([np.arange(len(labels.value)), labels.revised_row])
        order = np.argsort(row, kind="stable")
        row, value = row[order], np.concatenate([labels.value, labels.revised_value])[order]
        since = np.searchsorted(plan.day, np.concatenate([labels.known_at, labels.revised_at])[order])
        until = np.where(np.append(row[1:] == row[:-1], False), np.roll(since, -1), len(plan))
        seen = np.flatnonzero(np.isfinite(value) & (since < until))
        seen = seen[
            np.lexsort((labels.known_at[row[seen]], plan.rows.day[row[seen]], until[seen], since[seen]))
        ]
        self.row, self.value, self.since, self.until = row[seen], value[seen], since[seen], until[seen]

    def samples(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> Samples:
        """The windows of these fits, and the folds of those that are tuned."""
        found = self._regular(fits, tuned, splitter) if self.in_order else None
        return found or self._one_by_one(fits, tuned, splitter)

    @cached_property
    def _timing(self) -> tuple[Positions, Positions]:
        day = self.plan.rows.day[self.row]
        return day, np.maximum(self.plan.rows.labels.known_at[self.row], day)

    def _regular(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> Samples | None:
        """All samples at once, where each is a single run and no fold falls short."""
        runs = np.searchsorted(self.row, np.column_stack([self.plan.start[fits], self.plan.stop[fits]]))
        owner = np.empty(0, np.intp)
        if splitter is not None and tuned.any():
            if type(splitter) is not Forward:
                return None
            day, known_at = self._timing
            count, (start, stop) = splitter.n_splits, runs[tuned].T[:, :, None]
            firsts = np.flatnonzero(np.diff(day, prepend=-NEVER // 2, append=NEVER))
            end = np.searchsorted(firsts, stop)
            size = (end - np.searchsorted(firsts, start)) // (count + 1)
            if not size.all():
                return None
            edges = np.minimum(firsts[end - size * np.arange(count, -1, -1)], stop)
            learnt = np.searchsorted(known_at, day[edges[:, :-1]])
            sides = (np.broadcast_to(start, learnt.shape), learnt), (edges[:, :-1], edges[:, 1:])
            folds = np.concatenate([np.stack(side, axis=-1).reshape(-1, 2) for side in sides])
            if (np.diff(folds) < 2).any():
                return None
            runs, owner = np.concatenate([runs, folds]), np.repeat(np.flatnonzero(tuned), count)
        return Samples(fits, owner, runs, np.arange(len(runs) + 1))

    @cached_property
    def _cells(self) -> tuple[Positions, ...]:
        """The edges, day, known_at, since and until of the runs of entries that no sample can part."""
        plan, (day, known_at) = self.plan, self._timing
        dates = plan.rows.day[np.append(True, np.diff(plan.rows.day) != 0)]
        known_at = dates[
            np.searchsorted(dates, known_at, side="right") - 1
        ]  # folds compare it with dates only
        if self.in_order:
            since = np.searchsorted(plan.day, plan.rows.labels.known_at[self.row])
            keys = day, known_at, since, np.full(len(day), len(plan))
        else:
            keys = day, known_at, self.since, self.until
        starts = np.flatnonzero(np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0)))
        return np.append(starts, len(day)), *(key[starts] for key in keys)

    def _one_by_one(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> Samples:
        plan, (edges, day, known_at, since, until) = self.plan, self._cells
        stand_ins = np.minimum(np.diff(edges), 2)  # all that a fold asks of a side is two rows
        windows, trains, tests, owner = [], [], [], []
        for place, k in enumerate(fits):
            cells = np.flatnonzero((since <= k) & (until > k) & (day >= plan.rows.day[plan.start[k]]))
            windows.append(_runs(cells, edges))
            if splitter is not None and tuned[place]:
                cells = cells[np.argsort(day[cells], kind="stable")]
                cells = np.repeat(cells, stand_ins[cells])
                for train, test in inner_folds(
                    splitter, day[cells], np.minimum(known_at[cells], plan.day[k])
                ):
                    trains.append(_runs(cells[train], edges))
                    tests.append(_runs(cells[test], edges))
                    owner.append(place)
        runs = windows + trains + tests
        return Samples(fits, np.array(owner, np.intp), np.concatenate(runs), np.cumsum([0, *map(len, runs)]))


def _runs(cells: Positions, edges: Positions) -> Positions:
    inside = np.zeros(len(edges) + 1, bool)
    inside[cells + 1] = True
    return edges[inside[1:] != inside[:-1]].reshape(-1, 2)


def gathered(values: Any, rows: Positions) -> Any:
    """These rows of an array, as a view if they follow one another."""
    consecutive = rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return values[rows[0] : rows[-1] + 1] if consecutive else values[rows]
