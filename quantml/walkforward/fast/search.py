"""The search engine: any pipeline and its grid or random search, on arrays that were checked once.

1. Read the model as a `Design`. Its candidates form a tree, which branches where their settings differ.
2. Find the folds that several refits share (`sharing`). Each is fitted once, before those refits, and scored
   on every test block that follows it.
3. For a fold, walk the tree (`folds`): each step is fitted once for all that lie behind it (`steps`), and
   candidates that nest are read from one fit (`families`).
4. For a refit, choose by the mean score, fit the choice on the window in the same way, and forecast.

Whatever fails, or has no finite score, is done again by the plain loop, which explains it.
"""

import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn import clone, config_context
from sklearn.pipeline import Pipeline

from quantml.models.histogram import MANY_ROWS
from quantml.models.inspection import per_feature
from quantml.models.tuning import PlainValue, at_edge, best_params, freeze_best_params, plain_value
from quantml.walkforward.fast.design import Design, Part, read
from quantml.walkforward.fast.families import Family, fit_family
from quantml.walkforward.fast.folds import fold_scores, window_scores
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample, Which, compact, positions
from quantml.walkforward.fast.sharing import Shared, Sharing, find_sharing
from quantml.walkforward.fast.steps import prepare
from quantml.walkforward.fitting import Job, Record, Task, global_seed, wants_doubles
from quantml.walkforward.plan import Plan
from quantml.walkforward.replay import without_searches


@dataclass(eq=False)
class SearchJob(Job):
    """A job whose fits the engine makes.

    A shared fold has a record too, whose `forecasts` are its scores by test block and candidate.
    """

    finished: dict[int, Record] = field(default_factory=dict)  # of the shared folds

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
    def _sharing(self) -> Sharing:
        return Sharing() if self.design is None else find_sharing(self.plan, self.design)

    def stages(self, spans: list[range], done: Container[int]) -> list[list[Task]]:
        """The spans, each after the shared folds that it needs."""
        return self._sharing.stages(spans, done)

    def building_on(self, records: dict[int, Record]) -> Job:
        """The job with the scores of the shared folds so far."""
        job = copy(self)
        job.finished = {number: records[number] for number in self._sharing.folds.keys() & records}
        return job

    def records(self, span: Task) -> list[Record]:
        """The records of a tuned fit and those that keep its choices, of a shared fold, or of both."""
        if span[-1] not in self._sharing.folds:
            return self._span_records(span)
        *fits, number = span
        record, made = self._shared_record(self._sharing.folds[number], *fits[:1])
        return [*(self._span_records(fits, made) if fits else ()), record]

    def _span_records(self, span: Task, made: Family | None = None) -> list[Record]:
        design = self._design(span[0])
        if design is not None and all(self._design(k) is design for k in span):
            with suppress(Exception):
                if self.plan.classes is None or design.gives_probabilities:
                    return list(self._refits(design, span, made))
                return self._calibrated_refits(design, span)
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

    def _shared_record(self, fold: Shared, owner: int | None = None) -> tuple[Record, Family | None]:
        """The fold's scores, and if its rows are the window of the fit `owner`, what that fit would make."""
        plan, first = self.plan, fold.tests[0][0]
        with suppress(Exception):
            if (design := self._design(first)) is None:
                raise PlainFitNeededError
            served = [] if owner is None else [plan.served(owner)]
            rows, places = _united(plan, [*(test for _, test in fold.tests), *served], design.is_row_wise)
            outcomes = (
                Sample(plan, test, 0, None, None, self._labels(plan, k, test)) for k, test in fold.tests
            )
            blocks = list(zip(places, outcomes, strict=False))
            choice = None if owner is None else self._shared_choice(design, owner)
            with self._watched() as raised:
                samples = (
                    self._sample(plan, first, fold.train),
                    self._sample(plan, first, rows, labelled=False),
                )
                scores, kept = fold_scores(design, *samples, blocks, choice)
            # A warning may be another candidate's, so the owner must find out for itself.
            return Record(scores, warnings=raised), kept.at(places[-1]) if kept and not raised else None
        return Record(np.full((len(fold.tests), 1), np.nan)), None

    def _shared_choice(self, design: Design, k: int) -> int | None:
        """Fit k's best candidate, if shared folds gave all its scores."""
        scores = [self.finished[number].forecasts[place] for number, place in self._sharing.needs.get(k, ())]
        if design.scoring is None or {len(row) for row in scores} != {len(design.chains)}:
            return None
        return design.scoring.choice(np.array(scores))

    def _refits(self, design: Design, span: Task, made: Family | None) -> Iterator[Record]:
        choice, chain = self._shared_choice(design, span[0]), list[Part]()
        for k in span:
            with self._watched() as raised:
                family = None if chain else made
                if family is None:
                    samples = _pass_through(design.outer, self._window(k))
                    choice = self._choose(design, k, samples[0]) if choice is None else choice
                    *steps, last = chain or design.chains[choice]
                    family = fit_family(
                        (last,), *_pass_through(steps, samples), traced=design.names_are_traced
                    )
                record = self._summary(k, family)
            if not chain:
                assert choice is not None
                chain, (chosen, edges) = design.chains[choice], _choices(design, choice, family.first)
                if len(chosen) > len(design.tried[choice]) and len(span) > 1:  # the estimator chose, too
                    chain = [*chain[:-1], _frozen(chain[-1], family)]
            yield replace(record, chosen=chosen, edges=edges, warnings=self._fold_warnings(k) | raised)

    def _calibrated_refits(self, design: Design, span: Task) -> list[Record]:
        """The engine chooses. The plain loop fits that candidate, and turns scores into probabilities."""
        choice = self._shared_choice(design, span[0])
        with self._watched() as raised:
            if choice is None:
                choice = self._choose(design, span[0], _pass_through(design.outer, self._window(span[0]))[0])
        model = without_searches(clone(self.model)).set_params(**clone(design.tried[choice], safe=False))
        records, (chosen, edges) = Job(model, self.plan).records(span), _choices(design, choice)
        if any(record.flag or record.chosen for record in records):
            raise PlainFitNeededError
        records[0].warnings = self._fold_warnings(span[0]) | raised | records[0].warnings
        return [replace(record, chosen=chosen, edges=edges) for record in records]

    def _fold_warnings(self, k: int) -> dict[str, str]:
        needed = (self.finished[number] for number, _ in self._sharing.needs.get(k, ()))
        return {kind: text for record in needed for kind, text in record.warnings.items()}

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
        if design.scoring is None:
            return 0
        folds = window.plan.inner_folds(0 if self.plan.vintages else k, design.splitter)
        if (choice := design.scoring.choice(window_scores(design, window, folds))) is None:
            raise PlainFitNeededError
        return choice

    def _summary(self, k: int, family: Family) -> Record:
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
        fitted = Pipeline([("", part) for part in (*family.train.naming, family.first)])
        tables = per_feature(fitted, own.rows.columns, seen)
        if "coefficients" in tables and family.train.scalings:
            unit = float(np.prod([scale for scale, _ in family.train.scalings]))
            tables["coefficients"] = {name: slope * unit for name, slope in tables["coefficients"].items()}
        return Record(forecasts, tables=tables)


def _pass_through(steps: list[Part], samples: list[Sample]) -> list[Sample]:
    """Replace the two samples with what the steps make of them, in place, so that no input stays alive."""
    for step in steps:
        samples[:] = prepare(step, *samples)
    return samples


def _united(plan: Plan, blocks: list[Which], is_row_wise: bool) -> tuple[Which, list[Which]]:
    """The rows of all the blocks, and each block's places among them."""
    own = [positions(block) for block in blocks]
    rows, day = np.unique(np.concatenate(own)), plan.rows.day
    # A model that may mix a date's rows must not meet one whose label was unknown to the block's fit.
    if not is_row_wise and any(np.isin(day[rows], day[block]).sum() > len(block) for block in own):
        raise PlainFitNeededError
    return compact(rows), [compact(np.searchsorted(rows, block)) for block in own]


def _frozen(part: Part, family: Family) -> Part:
    """The part with what it chose for itself. A shortcut, like its parent, chooses anew in every fit."""
    return Part(freeze_best_params(family.first), part.path) if part.quickest is part.estimator else part


def _choices(design: Design, choice: int, fitted: object = None) -> tuple[dict[str, PlainValue], list[str]]:
    """The chosen hyperparameters, the estimator's own among them, and those at their grid's edge."""
    params, path = design.tried[choice], design.chains[choice][-1].path
    own, own_edges = best_params(fitted)
    chosen = {name: plain_value(value) for name, value in params.items()}
    edges = [name for name, value in params.items() if at_edge(value, design.listed[name])]
    return chosen | {path + name: own[name] for name in own}, edges + [path + name for name in own_edges]
