"""Fit candidates that differ in one setting all at once, where the fit for one value holds the others'.

Penalties and components come from the sample's cross-products (`paths`), pruning levels from the full tree,
and numbers of trees from the largest ensemble. Any other estimator is a family of one.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from quantml.clock.periods import Days, Floats
from quantml.models.compat import FORESTS, TREE_ATTRIBUTES, overridden, pruned
from quantml.models.forward import Fold
from quantml.walkforward.fast.design import Part
from quantml.walkforward.fast.paths import linear_slopes
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample, Which
from quantml.walkforward.fast.steps import called, component_count, own_seed_only
from quantml.walkforward.fitting import fitted_on
from quantml.walkforward.guard import guarded
from quantml.walkforward.hooks import release
from quantml.walkforward.splitters import inner_folds
from quantml.walkforward.window import Window


@dataclass(eq=False)
class Family:
    """Fitted candidates, and their output for the rows of `test`. Candidates run along its first axis."""

    train: Sample
    test: Sample
    _answers: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    def answers(self, method: str) -> np.ndarray:
        """What a method of the candidates gives, in the units that the labels had before any scaler."""
        if method not in self._answers:
            values = self._output(method)
            for scale, mean in self.train.scalings[::-1]:
                values = values * scale + mean
            self._answers[method] = values
        return self._answers[method]

    def at(self, places: Which) -> "Family":
        """The same candidates, answering for some of the rows only."""
        return _Narrowed(self.train, self.test, self, places)

    def _output(self, method: str) -> np.ndarray:
        raise NotImplementedError

    @property
    def first(self) -> Any:
        """The first candidate, as far as a fit's tables read it."""
        raise NotImplementedError


@dataclass(eq=False)
class _Narrowed(Family):
    whole: Family
    places: Which

    def answers(self, method: str) -> np.ndarray:
        return self.whole.answers(method)[:, self.places]

    @property
    def first(self) -> Any:
        return self.whole.first


@dataclass(frozen=True, eq=False)
class _Coefficients:
    coef_: Floats
    feature_names_in_: pd.Index | None


@dataclass(eq=False)
class _Linear(Family):
    slopes: Floats

    def _output(self, method: str) -> np.ndarray:
        moments = self.train.moments
        return self.slopes @ (self.test.X - moments.mean).T + moments.level

    @property
    def first(self) -> _Coefficients:
        return _Coefficients(self.slopes[0], self.train.columns)


@dataclass(eq=False)
class _Fitted(Family):
    part: Part
    estimators: list[BaseEstimator]
    bare: bool

    def _output(self, method: str) -> np.ndarray:
        with own_seed_only(self.part):
            methods = [getattr(estimator, method) for estimator in self.estimators]
            values = np.array([called(self.part, each, self.test, bare=self.bare) for each in methods])
        return values.reshape(len(methods), self.test.X.shape[0]) if method == "predict" else values

    @property
    def first(self) -> BaseEstimator:
        return self.estimators[0]


@dataclass(eq=False)
class _Forests(_Fitted):
    """The mean is summed once, in the forest's own order, for all numbers of trees."""

    def _output(self, method: str) -> np.ndarray:
        if method == "predict" and is_classifier(self.first):
            return self.first.classes_[self._output("predict_proba").argmax(axis=2)]
        counts = [len(forest.estimators_) for forest in self.estimators]
        rows, means, total = np.asarray(self.test.X, dtype=np.float32), {}, 0.0
        if np.isinf(rows).any():
            raise PlainFitNeededError
        for count, tree in enumerate(self.estimators[np.argmax(counts)].estimators_, 1):
            total = total + getattr(tree, method)(rows, check_input=False)
            if count in counts:
                means[count] = total / count
        return np.array([means[count] for count in counts])


def fit_family(members: tuple[Part, ...], train: Sample, test: Sample, *, traced: bool) -> Family:
    """Fit the members. `traced` says that names need no frame."""
    part, setting = members[0], members[0].nests_over
    values = [getattr(member.estimator, setting) if setting else 0.0 for member in members]
    is_solvable = part.is_modelled and train.is_numeric and test.is_numeric
    if is_solvable and (slopes := linear_slopes(part, np.array(values), train)) is not None:
        return _Linear(train, test, slopes)
    bare = traced and part.reads_numbers_only
    is_forest = setting == "n_estimators" and part.kind in FORESTS and isinstance(test.X, np.ndarray)
    family = _Forests if is_forest else _Fitted
    if len(members) == 1 or setting not in ("ccp_alpha", "n_estimators"):
        return family(train, test, part, [_fit(member, train, bare) for member in members], bare)
    if setting == "ccp_alpha":
        tree = _fit(members[np.argmin(values)], train, bare, ccp_alpha=0.0)
        return _Fitted(train, test, part, [pruned(tree, alpha) for alpha in values], bare)
    ensemble = _fit(members[np.argmax(values)], train, bare)
    return family(train, test, part, [_first_trees(ensemble, int(count)) for count in values], bare)


def component_regressions(steps: list[Part], train: Sample, test: Sample) -> Family | None:
    """Least squares on the components of each of these steps, which being orthogonal keep their slopes."""
    if train.weights is not None or not (train.is_numeric and test.is_numeric):
        return None
    counts = [component_count(step, train.moments) or 0 for step in steps]
    if not all(counts):
        return None
    values, vectors = (found[..., : max(counts)] for found in train.moments.spectrum)
    return _Linear(
        train,
        test,
        (vectors * (train.moments.xy @ vectors / values)).cumsum(axis=1).T[np.subtract(counts, 1)],
    )


def _fit(part: Part, train: Sample, bare: bool, **settings: object) -> BaseEstimator:
    X = train.handed(bare=bare)
    is_labelled = part.is_hooked or not (part.reads_numbers_only or train.scalings)
    y = pd.Series(train.y, train.index, copy=True) if is_labelled else train.y.copy()
    weights = None if train.weights is None else train.weights.copy()
    with own_seed_only(part):
        if not part.is_hooked:
            estimator = part.unfitted().set_params(**settings)
            with overridden(estimator, {"cv": _PurgedFolds(estimator.cv, train)} if part.is_guarded else {}):
                return fitted_on(estimator, X, y, weights)
        window = Window(pd.Series(y, copy=True), *_timing(train), classify=train.plan.classes is not None)
        estimator = guarded(part.estimator, window)
        try:
            return fitted_on(estimator, X, y, weights)
        finally:
            window.close()
            release(estimator)


@dataclass(frozen=True, eq=False)
class _PurgedFolds:
    """The folds that the guard would put in place of `cv`. They are found only if the estimator asks."""

    cv: object
    train: Sample

    def split(self, X: object, y: object = None, groups: object = None) -> list[Fold]:
        classes = None if self.train.plan.classes is None else self.train.y
        return inner_folds(self.cv, *_timing(self.train), classes)


def _timing(train: Sample) -> tuple[Days, Days]:
    """Each row's date, and the date on which its label became known."""
    rows = train.plan.rows
    day = rows.day[train.rows]
    return day, np.clip(rows.labels.known_at[train.rows], day, train.fitted_at)


def _first_trees(ensemble: BaseEstimator, count: int) -> BaseEstimator:
    (trees,) = vars(ensemble).keys() & TREE_ATTRIBUTES  # if the library moved them, the plain search runs
    smaller = copy(ensemble)
    setattr(smaller, trees, getattr(ensemble, trees)[:count])
    return smaller
