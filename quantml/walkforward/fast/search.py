"""The search engine: any pipeline and its grid or random search, on arrays that were checked once.

1. Read the model as a `Design`. Its candidates form a tree, which branches where their settings differ.
2. In an expanding window, the folds of many refits train on the very same rows. Find those, fit each once
   and score it on every test block that follows it. This is a task of its own, before any refit.
3. For a fold, walk the tree: each step is fitted once for all that lie behind it (`steps`), and candidates
   that nest are read from one fit (`paths`). `folds` does that, and step 2's bookkeeping.
4. For a refit, choose by the mean score, fit the choice on the window in the same way, and forecast.

Whatever fails, or has no finite score, is done again by the plain loop, which explains it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn import config_context
from sklearn.pipeline import Pipeline

from quantml.clock.periods import Floats
from quantml.models.histogram import MANY_ROWS
from quantml.models.inspection import per_feature
from quantml.models.tuning import PlainValue, at_edge, best_params, freeze_best_params, plain_value
from quantml.walkforward.fast.design import Design, Part, read
from quantml.walkforward.fast.folds import Shared, fold_scores, mean_scores, shared_folds
from quantml.walkforward.fast.paths import Family, fit_family
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample, Which, compact, positions
from quantml.walkforward.fast.solution import best
from quantml.walkforward.fast.steps import prepare
from quantml.walkforward.fitting import Job, Record, global_seed, wants_doubles
from quantml.walkforward.plan import Plan


@dataclass(eq=False)
class SearchJob(Job):
    """A job whose fits the engine makes. Its tasks before the refits are the folds that they share."""

    fold_scores: Floats | None = None  # by fit and candidate; NaN unless shared folds gave them
    fold_warnings: dict[int, dict[str, str]] = field(default_factory=dict)

    @cached_property
    def designs(self) -> dict[bool, Design | None]:
        """The model as the engine reads it, by whether a window has many rows."""
        return {
            many: read(self.model, MANY_ROWS * many) for many in set(map(bool, self.plan.size >= MANY_ROWS))
        }

    @property
    def design(self) -> Design | None:
        """Any of the designs, which share their search."""
        return next(filter(None, self.designs.values()), None)

    def _design(self, k: int) -> Design | None:
        return self.designs[self.plan.size[k] >= MANY_ROWS]

    @cached_property
    def _doubles(self) -> bool:
        return wants_doubles(self.model)

    @cached_property
    def _shared(self) -> list[Shared]:
        plan, design = self.plan, self.design
        if design is None or design.splitter is None or design.outer or plan.vintages is not None:
            return []
        return [] if plan.half_life is not None or plan.balance else shared_folds(plan, design)

    def groundwork(self, fits: set[int]) -> list[range]:
        """The shared folds that these fits need, numbered on from the last fit."""
        numbered = enumerate(self._shared, len(self.plan))
        return [range(task, task + 1) for task, fold in numbered if any(k in fits for k, _ in fold.tests)]

    def building_on(self, records: dict[int, Record]) -> Job:
        """The job with the mean scores that the shared folds gave."""
        if self.design is None or not self._shared:
            return self
        width = len(self.design.chains)
        totals, counts = np.zeros((len(self.plan), width)), np.zeros((len(self.plan), 1))
        job = replace(self, fold_warnings={})
        for task, fold in enumerate(self._shared, len(self.plan)):
            record = records.get(task) or Record(np.full(len(fold.tests), np.nan))
            for (k, _), scores in zip(fold.tests, record.forecasts, strict=True):
                totals[k] += scores
                counts[k] += 1
                if record.warnings:
                    job.fold_warnings.setdefault(k, {}).update(record.warnings)
        job.fold_scores, job.designs = totals / np.where(counts, counts, np.nan), self.designs
        return job

    def records(self, span: range) -> list[Record]:
        """The records of a tuned fit and those that keep its choices, or of one shared fold."""
        if span.start >= len(self.plan):
            return [self._shared_record(self._shared[span.start - len(self.plan)])]
        design = self._design(span.start)
        if design is not None and all(self._design(k) is design for k in span):
            with suppress(Exception):
                return list(self._refits(design, span))
        return super().records(span)

    @contextmanager
    def _watched(self) -> Iterator[dict[str, str]]:
        """Fit under the plain loop's conditions. Yields the warnings, which are there once the block ends."""
        raised: dict[str, str] = {}
        unchecked = config_context(skip_parameter_validation=self._validated, enable_metadata_routing=False)
        with unchecked, global_seed(), warnings.catch_warnings(record=True) as caught:
            yield raised
        self._validated = True
        raised.update((entry.category.__name__, str(entry.message)) for entry in caught)

    def _sample(self, plan: Plan, k: int, rows: Which, *, labelled: bool = True) -> Sample:
        X = plan.rows.values(rows)
        X = X.astype(float, copy=False) if self._doubles else X
        sample = Sample(plan, rows, int(plan.day[k]), X, None if self.arrays else plan.rows.names)
        if labelled:
            sample.y = self._labels(plan, k, rows)
        return sample

    def _labels(self, plan: Plan, k: int, rows: Which) -> np.ndarray:
        labels = plan.labels(k)[compact(positions(rows) - plan.start[k])]
        return labels if plan.classes is None else self._encoded(labels)

    def _shared_record(self, fold: Shared) -> Record:
        plan, first = self.plan, fold.tests[0][0]
        with suppress(Exception):
            if (design := self._design(first)) is None:
                raise PlainFitNeededError
            with self._watched() as raised:
                rows = np.unique(np.concatenate([positions(test) for _, test in fold.tests]))
                blocks = []
                for k, test in fold.tests:
                    outcomes = Sample(plan, test, 0, None, None, self._labels(plan, k, test))
                    blocks.append((compact(np.searchsorted(rows, positions(test))), outcomes))
                train = self._sample(plan, first, fold.train)
                tests = self._sample(plan, first, compact(rows), labelled=False)
                scores = fold_scores(design, train, tests, blocks)
            return Record(scores, warnings=raised)
        return Record(np.full(len(fold.tests), np.nan))

    def _refits(self, design: Design, span: range) -> Iterator[Record]:
        chain: list[Part] = []
        for k in span:
            with self._watched() as raised:
                samples = self._window(k)
                naming = _pass_through(design.outer, samples)
                if not chain:
                    choice = self._choose(design, k, samples[0])
                    chain = design.chains[choice]
                naming += _pass_through(chain[:-1], samples)
                family = fit_family((chain[-1],), *samples, traced=design.names_are_traced)
                record = self._summary(k, naming, family)
            if k == span.start:
                chosen, edges = _choices(design, choice, family)
                if len(chosen) > len(design.tried[choice]) and len(span) > 1:  # the estimator chose, too
                    chain = [*chain[:-1], Part(freeze_best_params(family.first), chain[-1].path)]
            yield replace(record, chosen=chosen, edges=edges, warnings=self.fold_warnings.get(k, {}) | raised)

    def _window(self, k: int) -> list[Sample]:
        """Fit k's training rows and the rows that it forecasts."""
        plan, (own, place) = self.plan, self.plan.own(k)
        train = self._sample(own, place, own.training(place)[0])
        if plan.classes is not None and train.y.min() == train.y.max():
            raise PlainFitNeededError
        train.weights, served = own.weights(place), self._sample(plan, k, plan.served(k), labelled=False)
        if plan.vintages is not None:
            X = served.X[:, plan.columns(k)]
            X = np.where(np.isnan(X), plan.vintages.fill_values(k, own.rows.X), X)
            served = served.holding(X, train.columns)
        train.is_spare = served.is_spare = True
        return [train, served]

    def _choose(self, design: Design, k: int, window: Sample) -> int:
        """The candidate with the best mean score over fit k's folds."""
        if design.splitter is None:
            return 0
        scores = None if self.fold_scores is None else self.fold_scores[k]
        if scores is None or np.isnan(scores).any():
            folds = window.plan.inner_folds(0 if self.plan.vintages else k, design.splitter)
            scores = mean_scores(design, window, folds)
        if not np.isfinite(scores).all():
            raise PlainFitNeededError
        return int(best(scores))

    def _summary(self, k: int, naming: list[object], family: Family) -> Record:
        plan, own = self.plan, family.train.plan
        place, seen = (0 if plan.vintages else k), []
        if plan.classes is None:
            forecasts = family.answers("predict").astype(float).T
        else:
            present = own.base_rate(place) > 0
            forecasts, seen = (
                np.zeros((plan.serves[k + 1] - plan.serves[k], len(present))),
                plan.classes[present].tolist(),
            )
            forecasts[:, present] = family.answers("predict_proba")[0]
            if plan.balance:
                forecasts *= own.class_shares(place)
                forecasts /= forecasts.sum(axis=1, keepdims=True)
        if not np.isfinite(forecasts).all():
            raise PlainFitNeededError
        fitted = Pipeline([("", part) for part in (*naming, family.first)])
        tables = per_feature(fitted, own.rows.columns, seen)
        if "coefficients" in tables and family.train.scalings:
            unit = float(np.prod([scale for scale, _ in family.train.scalings]))
            tables["coefficients"] = {name: slope * unit for name, slope in tables["coefficients"].items()}
        return Record(forecasts, tables=tables)


def _pass_through(steps: list[Part], samples: list[Sample]) -> list[object]:
    """Replace the two samples with what the steps make of them. Gives the fitted steps that change names."""
    naming = []
    for step in steps:
        samples[0], samples[1], fitted = prepare(step, *samples)
        naming += [] if fitted is None else [fitted]
    return naming


def _choices(design: Design, choice: int, family: Family) -> tuple[dict[str, PlainValue], list[str]]:
    """The chosen hyperparameters, the estimator's own among them, and those at their grid's edge."""
    params, path = design.tried[choice], design.chains[choice][-1].path
    own, own_edges = best_params(family.first)
    chosen = {name: plain_value(value) for name, value in params.items()}
    edges = [name for name, value in params.items() if at_edge(value, design.listed[name])]
    return chosen | {path + name: own[name] for name in own}, edges + [path + name for name in own_edges]
