"""Describe every window and inner fold as runs in one list of labelled rows.

An entry is a row with one vintage of its label. Entries are ordered by the fit that first sees them, so
nothing before the end of a fit's run was unknown to that fit. The list is never written out: it is held as
cohorts of consecutive rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantml.clock.periods import NEVER, Floats, Mask
from quantml.models.forward import DateSplitter, Forward
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions, changes
from quantml.walkforward.splitters import inner_folds


@dataclass(frozen=True, eq=False)
class SampleRuns:
    """Sample s is made of the `runs[first[s]:first[s + 1]]`, each the start and stop of some entries.

    The samples are the windows of `fits`, then the training side of every fold, then the test sides. Fold f
    belongs to the fit at place `owner[f]`.
    """

    fits: Positions
    owner: Positions
    runs: Positions
    first: Positions


class Entries:
    """The list of entries, by cohort.

    Cohort c holds the entries `edges[c]:edges[c + 1]`, which are the rows from `first_row[c]` on. The fits
    from `since[c]` up to, but not including, `until[c]` see them.
    """

    def __init__(self, plan: Plan) -> None:
        cohorts = plan.rows.cohorts
        self.plan, labels = plan, cohorts.labels
        cohort = np.concatenate([np.arange(len(labels.value)), labels.revised_row])
        order = np.argsort(cohort, kind="stable")
        cohort, value = cohort[order], np.concatenate([labels.value, labels.revised_value])[order]
        since = np.searchsorted(plan.day, np.concatenate([labels.known_at, labels.revised_at])[order])
        until = np.append(np.where(changes(cohort), len(plan), since[1:]), len(plan))
        day, known_at = cohorts.day[cohort], labels.known_at[cohort]
        seen = np.flatnonzero(np.isfinite(value) & (since < until))
        if not plan.in_order:
            seen = seen[np.lexsort((known_at[seen], day[seen], until[seen], since[seen]))]
        self.first_row, self.first_value = cohorts.edges[cohort[seen]], value[seen]
        self.edges = np.append(0, np.diff(cohorts.edges)[cohort[seen]].cumsum())
        self.day, self.known_at = day[seen], np.maximum(known_at, day)[seen]
        self.since, self.until = since[seen], until[seen]
        self.shift = self.first_row - self.edges[:-1]  # from an entry's place to its row

    def cohort_of(self, places: Positions) -> Positions:
        """The cohort of the entry at each place."""
        return np.searchsorted(self.edges, places, side="right") - 1

    def read(self, places: Positions) -> tuple[Positions, Floats]:
        """The row and the label of the entry at each of these ascending places."""
        labels = self.plan.rows.labels
        if self.plan.in_order:
            shift = self.shift[self.cohort_of(places[[0, -1]])]
            rows = places + (shift[0] if shift[0] == shift[1] else self.shift[self.cohort_of(places)])
            return rows, labels.value[rows]
        cohort = self.cohort_of(places)
        rows = places + self.shift[cohort]
        # A revised label is alone in its cohort, so it is always a first value.
        return rows, np.where(places == self.edges[cohort], self.first_value[cohort], labels.value[rows])

    def samples(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> SampleRuns:
        """The windows of these fits, and the folds of those that are tuned."""
        found = self._regular(fits, tuned, splitter) if self.plan.in_order else None
        return found or self._one_by_one(fits, tuned, splitter)

    def _regular(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> SampleRuns | None:
        """All samples at once, where each is a single run and no fold falls short."""
        windows = np.searchsorted(
            self.first_row, np.column_stack([self.plan.start[fits], self.plan.stop[fits]])
        )
        runs, owner = self.edges[windows], np.empty(0, np.intp)
        if splitter is not None and tuned.any():
            if type(splitter) is not Forward:
                return None
            count, (start, stop) = splitter.n_splits, windows[tuned].T[:, :, None]
            firsts = np.flatnonzero(np.diff(self.day, prepend=-NEVER // 2, append=NEVER))
            end = np.searchsorted(firsts, stop)
            size = (end - np.searchsorted(firsts, start)) // (count + 1)
            if not size.all():
                return None
            tests = np.minimum(firsts[end - size * np.arange(count, -1, -1)], stop)
            train_stop = np.searchsorted(self.known_at, self.day[tests[:, :-1]])
            sides = (np.broadcast_to(start, train_stop.shape), train_stop), (tests[:, :-1], tests[:, 1:])
            folds = self.edges[np.concatenate([np.stack(side, axis=-1).reshape(-1, 2) for side in sides])]
            if (np.diff(folds) < 2).any():
                return None
            runs, owner = np.concatenate([runs, folds]), np.repeat(np.flatnonzero(tuned), count)
        return SampleRuns(fits, owner, runs, np.arange(len(runs) + 1))

    @cached_property
    def _cells(self) -> tuple[Positions, ...]:
        """The edges, day, known_at, since and until of the runs of cohorts that no sample can separate."""
        dates = self.plan.rows.dates
        # Folds compare known_at with decision dates only.
        known_at = dates[np.searchsorted(dates, self.known_at, side="right") - 1]
        keys = self.day, known_at, self.since, self.until
        starts = np.flatnonzero(np.append(True, changes(*keys)))
        return np.append(self.edges[starts], self.edges[-1]), *(key[starts] for key in keys)

    def _one_by_one(self, fits: Positions, tuned: Mask, splitter: DateSplitter | None) -> SampleRuns:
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
        return SampleRuns(
            fits, np.array(owner, np.intp), np.concatenate(runs), np.cumsum([0, *map(len, runs)])
        )


def _runs(cells: Positions, edges: Positions) -> Positions:
    inside = np.zeros(len(edges) + 1, bool)
    inside[cells + 1] = True
    return edges[inside[1:] != inside[:-1]].reshape(-1, 2)


def gathered(values: np.ndarray, rows: Positions) -> np.ndarray:
    """These rows of an array, as a view if they follow one another."""
    consecutive = rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
    return values[rows[0] : rows[-1] + 1] if consecutive else values[rows]
