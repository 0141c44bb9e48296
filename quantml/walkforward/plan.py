"""What each refit trains on and what it forecasts, and the shape of what the refits give back.

1. Keep the fit days that serve a decision.
2. Find each one's window: a slice of the rows, less those whose label is not usable on that day.
3. Merge neighbours whose training rows and labels are identical.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER, Days, Floats, Mask, day_text, to_dates
from quantml.errors import InputError, require_count
from quantml.facts.labels import Labels
from quantml.models.forward import Fold
from quantml.walkforward.forecasts import Kind, reported
from quantml.walkforward.rows import Cohorts, Positions, Rows, changes
from quantml.walkforward.splitters import inner_folds
from quantml.walkforward.vintage_rows import VintageRows

if TYPE_CHECKING:
    from quantml.models.tuning import PlainValue

SINGLE_CLASS = "single class"
NO_FOLDS = "too short to tune"
MAX_CLASSES = 200
_PER_FIT = ("day", "start", "stop", "size", "tunes")


@dataclass(frozen=True, eq=False)
class Plan:
    """The distinct fits of a walk-forward, as arrays with one entry per fit.

    Fit k is dated `day[k]`. It trains on the `size[k]` rows of `start[k]:stop[k]` that have a usable label,
    and forecasts the rows `serves[k]:serves[k + 1]`. It runs the model's searches if `tunes[k]`, and
    otherwise keeps the last choices. `scheduled` holds the fit days before merging.

    With `vintages`, each fit trains on rows of its own, and `start` and `stop` count those. So ask `own` for
    the plan whose methods describe a fit's training rows.
    """

    rows: Rows
    classes: Floats | None  # every class, in order; None for regression
    scheduled: Days
    day: Days
    start: Positions
    stop: Positions
    size: Positions
    serves: Positions
    tunes: Mask
    orderly: bool  # labels become usable in row order and stay so: windows skip only rows that never have one
    half_life: float | None = None
    balance: bool = False
    vintages: VintageRows | None = None

    def __len__(self) -> int:
        return len(self.day)

    @property
    def kind(self) -> Kind:
        """What the fits forecast."""
        return Kind.of_classes(self.classes)

    @property
    def in_order(self) -> bool:
        """Whether labels become usable in row order and are never revised."""
        return self.orderly and not len(self.rows.labels.revised_row)

    @property
    def spans(self) -> list[range]:
        """Each tuned fit together with those that keep its choices."""
        return [range(*ends) for ends in pairwise([*np.flatnonzero(self.tunes).tolist(), len(self)])]

    def own(self, k: int) -> tuple[Plan, int]:
        """The plan whose rows fit k trains on, and the fit's place in it."""
        if self.vintages is None:
            return self, k
        vintages, columns, fit = self.vintages, self.columns(k), slice(k, k + 1)
        steps, (day, known_at) = vintages.steps(k), vintages.timing(k)
        X, names = vintages.past.on(k, steps, columns), [self.rows.columns[column] for column in columns]
        labels, members = Labels(known_at, vintages.labels[k, steps]), vintages.optional[columns]
        rows = Rows(day, X, names, to_dates(day, "decided_at"), labels, members=members)
        per_fit = {name: getattr(self, name)[fit] for name in (*_PER_FIT, "scheduled")}
        return replace(self, rows=rows, serves=np.full(2, len(day)), vintages=None, **per_fit), 0

    def columns(self, k: int) -> Positions:
        """The columns that fit k uses."""
        if self.vintages is None:
            return np.arange(len(self.rows.columns))
        return np.flatnonzero(self.vintages.kept[k])

    def training_dates(self) -> tuple[Days, Days]:
        """The date of each fit's first training row, and that of its last."""
        if self.vintages is not None:
            return self.vintages.spans()
        return self.rows.day[self.start], self.rows.day[self.stop - 1]

    def labels(self, k: int) -> Floats:
        """The labels of `start[k]:stop[k]` as fit k sees them; NaN on the rows that it skips."""
        return _labels_between(self.rows.labels, self.start[k], self.stop[k], self.day[k])

    def training(self, k: int) -> tuple[slice | Positions, Floats]:
        """Fit k's training rows, as a slice where it skips none, and their labels."""
        labels = self.labels(k)
        if len(labels) == self.size[k]:
            return slice(self.start[k], self.stop[k]), labels
        usable = np.flatnonzero(np.isfinite(labels))
        return usable + self.start[k], labels[usable]

    def served(self, k: int) -> slice:
        """The rows that fit k forecasts."""
        return slice(self.serves[k], self.serves[k + 1])

    def timing(self, k: int) -> tuple[Days, Days]:
        """The date of each of fit k's training rows, and the date on which its label became known."""
        train = self.training(k)[0]
        day = self.rows.day[train]
        return day, np.clip(self.rows.labels.known_at[train], day, self.day[k])

    def inner_folds(self, k: int, cv: object = None) -> list[Fold]:
        """The folds that `cv` gets in fit k, as positions among its training rows."""
        return inner_folds(cv, *self.timing(k), None if self.classes is None else self.training(k)[1])

    def weights(self, k: int) -> Floats | None:
        """Fit k's sample weights, with a mean of 1; None if all rows count alike."""
        if self.half_life is None and not self.balance:
            return None
        train, labels = self.training(k)
        weights = self._decay(train)
        if self.balance:
            assert self.classes is not None
            weights /= self.class_shares(k)[np.searchsorted(self.classes, labels)]
        return weights / weights.mean()

    def class_shares(self, k: int) -> Floats:
        """Each class's share of fit k's decayed weights: the factor that undoes `balance`."""
        assert self.classes is not None
        train, labels = self.training(k)
        totals = np.bincount(np.searchsorted(self.classes, labels), self._decay(train), len(self.classes))
        return totals / totals.sum()

    def _decay(self, train: slice | Positions) -> Floats:
        number = np.searchsorted(self.rows.dates, self.rows.day[train])
        halvings = (number[-1] - number) / (self.half_life or np.inf)
        return 0.5 ** np.minimum(halvings, 500)  # never exactly zero, so that every class keeps a share

    def base_rate(self, k: int) -> Floats:
        """Fit k's mean label, or the share of each class: what a flagged fit and the benchmark forecast."""
        labels = self.training(k)[1]
        if self.classes is None:
            return labels.mean(keepdims=True)
        return np.bincount(np.searchsorted(self.classes, labels), minlength=len(self.classes)) / len(labels)

    def benchmark(self, first_row: int) -> Floats:
        """The reported columns of each row's `base_rate`, from `first_row` on; NaN before the first fit."""
        rates = reported(_base_rates(self), self.classes)
        rates = np.vstack([np.full_like(rates[:1], np.nan), rates])
        return np.repeat(rates, np.diff(self.serves, prepend=first_row), axis=0)


def _base_rates(plan: Plan) -> Floats:
    """Every fit's `Plan.base_rate`, from one pass over the labels."""
    if plan.vintages is not None:
        own = plan.vintages.labels
        if plan.classes is None:
            return np.nanmean(own, axis=1, keepdims=True)
        return (own[:, :, None] == plan.classes).sum(axis=1) / plan.size[:, None]
    cohorts = plan.rows.cohorts

    def columns(labels: Floats) -> Iterable[Floats | Mask]:
        return [labels] if plan.classes is None else (labels == label for label in plan.classes)

    first, last = np.searchsorted(cohorts.edges, [plan.start, plan.stop])
    sums = np.column_stack(
        [
            np.add.reduceat(column, cohorts.edges[:-1], dtype=float)
            for column in columns(plan.rows.labels.value)
        ]
    )
    if plan.in_order:
        sums[~cohorts.labelled] = 0
        totals = np.vstack([np.zeros_like(sums[:1]), sums.cumsum(axis=0)])
        return (totals[last] - totals[first]) / plan.size[:, None]
    totals, revised = np.empty((len(plan), sums.shape[1])), cohorts.labels.revised_row
    for k, day in enumerate(plan.day):
        labels, window = cohorts.labels.as_of(day), slice(first[k], last[k])
        sums[revised] = np.column_stack(list(columns(labels[revised])))
        totals[k] = sums[window][np.isfinite(labels[window])].sum(axis=0)
    return totals / plan.size[:, None]


@dataclass(frozen=True, eq=False)
class Outputs:
    """What the fits of a plan give. The lists and frames have one entry or row per fit, or are left empty."""

    forecasts: Floats  # for the rows from serves[0] on: one column, or one for each of plan.classes
    flags: list[str] = field(default_factory=list)  # "", SINGLE_CLASS or NO_FOLDS
    chosen: list[dict[str, PlainValue]] = field(default_factory=list)
    edges: list[list[str]] = field(default_factory=list)
    tables: Callable[[], dict[str, pd.DataFrame]] = dict  # builds any of coefficients, importances and kept
    # By fit, three rows with a last column for the target: an origin, then as measured from it what fills a
    # gap, and the slopes and intercept. NaN for a fit that was made otherwise.
    linear: Floats | None = None


def make_plan(
    rows: Rows,
    fit_days: Days,
    task: str,
    *,
    window: int | None = None,
    half_life: float | None = None,
    balance: bool = False,
    tune_days: Days | None = None,
) -> Plan:
    """Plan a walk-forward. `window` and `half_life` count decision dates."""
    _check_settings(task, window, half_life, balance)
    days, serves = _serving(rows, np.unique(fit_days))
    tunes = np.ones(len(days), bool)
    if tune_days is not None:
        tunes[1:] = np.diff(np.searchsorted(np.unique(tune_days), days, side="right")) > 0
    if rows.vintages is not None:
        own = rows.vintages(days, window)
        size, labels = np.isfinite(own.labels).sum(axis=1), own.labels.ravel()
        classes = (
            find_classes(Labels(np.zeros(len(labels), int), labels)) if task == "classification" else None
        )
        windows, served = (0 * size, size, size), replace(rows, vintages=None)
        return Plan(served, classes, days, days, *windows, serves, tunes, True, half_life, balance, own)
    found = _orderly_windows(rows.cohorts, days, window)
    start, stop, size = found or np.array([_window(rows.cohorts, day, window) for day in days]).T
    if not size.all():
        raise _empty_window(rows, days[size.argmin()])
    classes = find_classes(rows.labels) if task == "classification" else None
    plan = Plan(rows, classes, days, days, start, stop, size, serves, tunes, bool(found), half_life, balance)
    return _merge_repeats(plan, forced=tunes & (tune_days is not None))


def whole_plan(rows: Rows, classes: Floats | None) -> Plan:
    """One fit on every row that ever has a label, which serves no decision."""
    day, end = np.array([NEVER - 1]), np.array([len(rows.day)] * 2)
    start, stop, size = np.array([_window(rows.cohorts, NEVER - 1, None)]).T
    return Plan(rows, classes, day, day, start, stop, size, end, np.ones(1, bool), orderly=False)


def _check_settings(task: str, window: int | None, half_life: float | None, balance: bool) -> None:
    if window is not None:
        require_count("window", window)
    if half_life is not None and not (isinstance(half_life, Real) and float(half_life) > 0):
        raise InputError(f"half_life counts decision dates and must be a number above 0, not {half_life!r}.")
    if balance and task != "classification":
        raise InputError("balance=True weights classes, but the model is a regressor. Leave it out.")


def find_classes(labels: Labels) -> Floats:
    """Every class that the labels ever take; at least two."""
    classes = np.union1d(pd.unique(labels.value[labels.known_at < NEVER]), labels.revised_value)
    classes = classes[np.isfinite(classes)]
    fractions = classes[classes != classes.round()]
    if len(fractions) or len(classes) > MAX_CLASSES:
        culprit = f"holds {fractions[0]:g}" if len(fractions) else f"has {len(classes):,} distinct values"
        raise InputError(
            f"The model is a classifier, but the target {culprit}. Use a regressor, or turn the target into "
            f"at most {MAX_CLASSES} whole-numbered classes, as `target > 0` does."
        )
    return classes if len(classes) > 1 else np.union1d(classes, [0.0 if 1 in classes else 1.0])


def _serving(rows: Rows, days: Days) -> tuple[Days, Positions]:
    """The fit days that serve a decision, and the row at which each takes over."""
    if not len(rows.day):
        raise InputError("There are no rows to train on or to forecast. Check the dates and the features.")
    first = np.searchsorted(rows.day, days.astype(rows.day.dtype))
    serving = first < np.append(first[1:], len(rows.day))
    if not serving.any():
        raise InputError(
            f"No refit is dated on or before the last decision, {day_text(rows.day[-1])}, so nothing would "
            "be forecast. Start refit earlier."
        )
    return days[serving], np.append(first[serving], len(rows.day))


def _orderly_windows(cohorts: Cohorts, days: Days, window: int | None) -> tuple[Positions, ...] | None:
    """All windows at once, if labels become usable in row order and stay so. `_window` is the plain twin."""
    labels, ever, edges = cohorts.labels, cohorts.labelled, cohorts.edges
    revised = labels.revised_row
    steady = (
        np.isfinite(labels.revised_value) & ever[revised] & (labels.revised_at >= labels.known_at[revised])
    )
    usable = np.flatnonzero(ever)
    known_at = labels.known_at[usable]
    if not (len(usable) and steady.all() and (known_at[1:] >= known_at[:-1]).all()):
        return None
    count = np.searchsorted(known_at, days.astype(known_at.dtype), side="right")
    dropped: Positions = np.zeros_like(count)
    if window is not None:
        firsts = _date_starts(cohorts.day[usable])
        dropped = firsts[np.maximum(np.searchsorted(firsts, count) - min(window, len(firsts)), 0)]
    rows_before = np.append(0, np.diff(edges)[usable].cumsum())
    return edges[usable[dropped]], edges[usable[count - 1] + 1], rows_before[count] - rows_before[dropped]


def _window(cohorts: Cohorts, day: int, window: int | None) -> tuple[int, int, int]:
    """The start, stop and number of the rows that a fit on `day` trains on."""
    usable = np.flatnonzero(np.isfinite(cohorts.labels.as_of(day)))
    if not len(usable):
        return 0, 0, 0
    if window is not None:
        usable = usable[_date_starts(cohorts.day[usable])[-window:][0] :]
    starts, stops = cohorts.edges[usable], cohorts.edges[usable + 1]
    return starts[0], stops[-1], (stops - starts).sum()


def _date_starts(day: Days) -> Positions:
    return np.flatnonzero(np.append(True, changes(day)))


def _labels_between(labels: Labels, start: int, stop: int, day: int) -> Floats:
    if not len(labels.revised_row):
        return np.where(labels.known_at[start:stop] <= day, labels.value[start:stop], np.nan)
    inside = (labels.revised_row >= start) & (labels.revised_row < stop)
    revisions = labels.revised_row[inside] - start, labels.revised_at[inside], labels.revised_value[inside]
    return Labels(labels.known_at[start:stop], labels.value[start:stop], *revisions).as_of(day)


def _empty_window(rows: Rows, day: int) -> InputError:
    first = rows.labels.known_at[np.isfinite(rows.labels.value)].min(initial=NEVER)
    remedy = "No row has a usable label: check the target."
    if first < NEVER:
        remedy = (
            f"The rows start on {day_text(rows.day[0])}, when every feature has a value, and the first label "
            f"is known on {day_text(first)}. Start refit later."
        )
    return InputError(f"The training window of the refit on {day_text(day)} is empty. {remedy}")


def _merge_repeats(plan: Plan, forced: Mask) -> Plan:
    """Let a fit serve on where the next one would train on the very same rows and labels."""
    new = forced.copy()
    new[0] = True
    new[1:] |= (np.diff(plan.start) != 0) | (np.diff(plan.stop) != 0) | (np.diff(plan.size) != 0)
    if len(plan.rows.labels.revised_row):
        for k in np.flatnonzero(~new).tolist():
            new[k] = not np.array_equal(plan.labels(k), plan.labels(k - 1), equal_nan=True)
    per_fit = {name: getattr(plan, name)[new] for name in _PER_FIT}
    return replace(plan, serves=plan.serves[np.append(new, True)], **per_fit)
