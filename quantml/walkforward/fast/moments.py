"""Cross-products of any sample, as differences of running totals that take one pass over the rows.

A row counts as z = [1, features, label, missing flags]. Features and label are measured from the first
training row, so that a huge mean costs no digits. A missing feature is 0 in z and 1 among the flags, which
lets each sample fill it with its own mean afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.base import clone

from quantml.clock.periods import Floats
from quantml.walkforward.fast.recognise import Linear
from quantml.walkforward.fast.runs import Entries, SampleRuns, gathered
from quantml.walkforward.plan import Plan
from quantml.walkforward.rows import Positions, Rows, changes, slices

BLOCK = 4096  # rows that are expanded at a time


class Features:
    """The columns that the imputer gets, a block of rows at a time."""

    def __init__(self, linear: Linear, rows: Rows) -> None:
        self.X, self.names, self.step = rows.X, rows.columns, linear.steps.get("Interactions")
        if self.step is not None:
            self.step = clone(self.step).fit(pd.DataFrame(rows.X[:1], columns=rows.columns))
            self.names = self.step.get_feature_names_out()
        # Without an imputer a missing value spoils its fit, which the plain loop then explains.
        self.missing = np.empty(0, np.intp)
        if "SimpleImputer" in linear.steps:
            parts = (rows.X[block] for block in slices(len(rows.X)))
            sums = np.sum([np.ones((1, len(part)), part.dtype) @ part for part in parts], axis=0)
            self.missing = np.flatnonzero(np.isnan(sums if self.step is None else self.step.expand(sums)))

    def at(self, rows: Positions) -> Floats:
        """These rows, perhaps as a view."""
        values = gathered(self.X, rows)
        return values if self.step is None else self.step.expand(values)

    def first_values(self, rows: Positions) -> Floats:
        """Each column's first value on these rows, or 0."""
        values = self.at(rows[: BLOCK if len(self.missing) else 1])
        first = values[np.isnan(values).argmin(axis=0), np.arange(values.shape[1])].astype(float)
        return np.where(np.isnan(first), 0.0, first)


@dataclass(frozen=True, eq=False)
class Moments:
    """Each sample's sum of z'z. `size`, the diagonal of the totals behind it, sets its rounding error."""

    sums: Floats
    size: Floats
    missing: Positions

    @property
    def width(self) -> int:
        """The length of z up to the missing flags."""
        return self.sums.shape[1] - len(self.missing)

    @cached_property
    def mean(self) -> Floats:
        """The mean of the features and the label, where observed. It is 0 where none is."""
        observed = np.repeat(self.sums[:, 0, :1], self.width - 1, axis=1)
        observed[:, self.missing] -= self.sums[:, 0, self.width :]
        return self.sums[:, 0, 1 : self.width] / np.where(observed > 0, observed, np.inf)

    @cached_property
    def sum_squares(self) -> Floats:
        """The sums of squares about the mean."""
        squares = np.einsum("sii->si", self.sums)[:, 1 : self.width]
        return np.maximum(squares - self.mean * self.sums[:, 0, 1 : self.width], 0)

    @cached_property
    def error_growth(self) -> Floats:
        """By what factor centring magnifies rounding errors, in the worst column that moves at all."""
        size = self.size[:, 1 : self.width]
        return np.where(size == 0, 1, size / self.sum_squares).max(axis=1)

    def filled(self, fill: Floats) -> "Moments":
        """The moments once each sample's missing values hold its `fill`."""
        if not len(self.missing):
            return self
        width, columns, fill = self.width, self.missing + 1, fill[:, self.missing]
        sums = self.sums[:, :width].copy()
        sums[:, columns] += fill[:, :, None] * self.sums[:, width:]
        sums[:, :, columns] += fill[:, None, :] * sums[:, :, width:]
        size = self.size[:, :width].copy()
        size[:, columns] += fill**2 * self.sums[:, 0, width:]
        return Moments(sums[:, :, :width], size, self.missing[:0])

    def squared_errors(self, intercept: Floats, slopes: Floats, fill: Floats) -> tuple[Floats, Floats]:
        """The sum of squared errors by sample and candidate, and how much it magnifies rounding errors."""
        ones = np.ones((*intercept.shape, 1))
        filling = slopes[:, :, self.missing] * fill[:, None, self.missing]
        residual = np.concatenate([intercept[:, :, None], slopes, -ones, filling], axis=2)
        errors = np.einsum("sci,sci->sc", residual @ self.sums, residual)
        return errors, np.einsum("sci,sci,si->sc", residual, residual, self.size) / np.maximum(errors, 0)


class Totals:
    """Running totals of z'z at every start and stop of the samples' runs."""

    def __init__(self, plan: Plan, features: Features, entries: Entries, samples: SampleRuns) -> None:
        self.plan, self.features, self.entries, self.samples = plan, features, entries, samples
        cuts = np.sort(samples.runs, axis=None)
        self.cuts = cuts[np.append(True, changes(cuts))]
        self.ends = np.searchsorted(self.cuts, samples.runs)
        start = samples.runs[0, 0]
        rows, labels = entries.read(np.arange(start, min(start + BLOCK, entries.edges[-1])))
        self.origin = np.append(features.first_values(rows), labels[0])
        self.plain = self._accumulate(None)
        if plan.half_life is not None:
            self.date = np.searchsorted(plan.rows.dates, entries.day) / plan.half_life  # of each cohort
            self.newest = np.append(0, np.maximum.accumulate(self.date))[entries.cohort_of(self.cuts - 1) + 1]
            self.decayed = self._accumulate(self.newest)

    def _z(self, places: Positions, halvings: Floats | None) -> Floats:
        rows, labels = self.entries.read(places)
        values, missing, width = self.features.at(rows), self.features.missing, len(self.origin)
        z = np.empty(
            (len(values), 1 + width + len(missing)),
            order="F" if values.strides[0] < values.strides[1] else "C",
        )
        z[:, 0], z[:, width] = 1, labels - self.origin[-1]
        np.subtract(values, self.origin[:-1], out=z[:, 1:width])
        if len(missing):
            is_nan = np.isnan(values)
            np.copyto(z[:, 1:width], 0, where=is_nan)
            z[:, 1 + width :] = is_nan if len(missing) == width - 1 else is_nan[:, missing]
        if halvings is not None:
            z *= (0.5 ** ((halvings - self.date[self.entries.cohort_of(places)]) / 2))[:, None]
        return z

    def _accumulate(self, newest: Floats | None) -> Floats:
        """A total per cut. With `newest`, rows are weighted by their age at the cut's newest date."""
        cuts, width = self.cuts, 1 + len(self.origin) + len(self.features.missing)
        totals, sizes = np.empty((len(cuts), width, width)), np.diff(cuts)
        totals[0] = 0
        if (sizes == 1).any():  # as in a series: one call takes every step's first row
            z = np.ascontiguousarray(self._z(cuts[:-1], None if newest is None else newest[1:]))
            np.einsum("si,sj->sij", z, z, out=totals[1:])
            starts = cuts[:-1] + 1
        else:
            totals[1:], starts = 0, cuts[:-1]
        for step in np.flatnonzero(starts < cuts[1:]):
            for places in blocks(starts[step], cuts[step + 1], BLOCK):
                z = self._z(places, None if newest is None else newest[step + 1])
                totals[step + 1] += z.T @ z
        _cumsum_in_place(totals.reshape(len(cuts), -1), None if newest is None else 0.5 ** np.diff(newest))
        return totals

    def of(self, samples: Positions, fits: Positions | None = None) -> Moments:
        """The moments of these samples: unweighted, or weighted as in the fits at these places."""
        counts = np.diff(self.samples.first)[samples]
        ends, last = self.ends[concat_ranges(self.samples.first[samples], counts)], counts.cumsum()
        signs, totals = np.tile([-1.0, 1.0], (len(ends), 1)), self.plain
        if fits is not None:
            totals, fits = self.decayed, np.repeat(fits, counts)
            signs *= self._unit[fits, None] * 0.5 ** (self._now[fits, None] - self.newest[ends])
        size = np.einsum("sii->si", totals)[ends[last - 1, 1]] * signs[last - 1, 1:]
        if fits is None and not ends[:, 0].any():  # expanding windows are the totals themselves
            return Moments(gathered(totals, ends[:, 1]), size, self.features.missing)
        if fits is None and len(ends) == len(samples):  # so are rolling ones, less those at their starts
            sums = gathered(totals, ends[:, 1]) - gathered(totals, ends[:, 0])
            return Moments(sums, size, self.features.missing)
        picks = csr_array((signs.ravel(), ends.ravel(), np.append(0, 2 * last)), (len(samples), len(totals)))
        sums = (picks @ totals.reshape(len(totals), -1)).reshape(-1, *totals.shape[1:])
        return Moments(sums, size, self.features.missing)

    def distinct(self, samples: Positions) -> tuple[Positions, Positions]:
        """Places among these samples that stand for all of them, and which of those stands for each."""
        first = self.samples.first
        start, stop = self.ends[first[samples]].T
        key = np.where(np.diff(first)[samples] == 1, start * len(self.cuts) + stop, -1 - samples)
        return np.unique(key, return_index=True, return_inverse=True)[1:]

    @cached_property
    def _now(self) -> Floats:
        """The newest date in each fit's window, in half-lives."""
        return self.newest[self.ends[self.samples.first[1 : len(self.samples.fits) + 1] - 1, 1]]

    @cached_property
    def _unit(self) -> Floats:
        """The weight of each fit's newest date, such that its window's weights have a mean of 1."""
        first = self.samples.first[: len(self.samples.fits) + 1]
        ends = self.ends[: first[-1]]
        weights = self.decayed[ends, 0, 0] * 0.5 ** (
            np.repeat(self._now, np.diff(first))[:, None] - self.newest[ends]
        )
        return self.plan.size[self.samples.fits] / np.add.reduceat(weights[:, 1] - weights[:, 0], first[:-1])


def _cumsum_in_place(steps: Floats, decay: Floats | None) -> None:
    """Running totals in place. `np.cumsum` is several times slower down the first axis."""
    for step, (total, following) in enumerate(pairwise(steps)):
        following += total if decay is None else total * decay[step]


def concat_ranges(starts: Positions, counts: Positions) -> Positions:
    """Join the ranges of `counts` consecutive positions from each of `starts`."""
    return np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)


def blocks(start: int, stop: int, size: int) -> Iterator[Positions]:
    """The positions from start to stop, a block at a time."""
    return (np.arange(first, min(first + size, stop)) for first in range(start, stop, size))
