"""Fit candidates that differ in one setting all at once, where the fit for one value holds the others'.

Penalties and components come from the sample's cross-products, pruning levels from the full tree, and numbers
of trees from the largest ensemble. Any other estimator is a family of one, which its library fits.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dposv
from sklearn.base import BaseEstimator, clone, is_classifier

from quantml.clock.periods import Floats
from quantml.models.compat import FORESTS, TREE_ATTRIBUTES, is_a, pruned
from quantml.walkforward.fast import solvers
from quantml.walkforward.fast.design import Part
from quantml.walkforward.fast.sample import Moments, PlainFitNeededError, Sample
from quantml.walkforward.fast.steps import called, component_count, own_seed_only
from quantml.walkforward.fitting import fitted_on
from quantml.walkforward.guard import guarded
from quantml.walkforward.hooks import release
from quantml.walkforward.window import Window

_FEW_PENALTIES = 16  # on many columns, solving for each is then quicker than finding eigenvectors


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

    def _output(self, method: str) -> np.ndarray:
        raise NotImplementedError

    @property
    def first(self) -> Any:
        """The first candidate, as far as a fit's tables read it."""
        raise NotImplementedError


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
    if is_solvable and (slopes := _slopes(part, np.array(values), train)) is not None:
        return _Linear(train, test, slopes)
    bare = traced and part.reads_numbers_only
    if len(members) == 1 or setting not in ("ccp_alpha", "n_estimators"):
        return _Fitted(train, test, part, [_fit(member, train, bare) for member in members], bare)
    if setting == "ccp_alpha":
        tree = _fit(members[np.argmin(values)], train, bare, ccp_alpha=0.0)
        return _Fitted(train, test, part, [pruned(tree, alpha) for alpha in values], bare)
    ensemble = _fit(members[np.argmax(values)], train, bare)
    family = _Forests if is_a(ensemble, *FORESTS) and isinstance(test.X, np.ndarray) else _Fitted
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
    is_labelled = part.is_guarded or not (part.reads_numbers_only or train.scalings)
    y = pd.Series(train.y, train.index, copy=True) if is_labelled else train.y.copy()
    weights = None if train.weights is None else train.weights.copy()
    with own_seed_only(part):
        if not part.is_guarded:
            return fitted_on(clone(part.estimator).set_params(**settings), X, y, weights)
        rows = train.plan.rows
        day = rows.day[train.rows]
        known_at = np.clip(rows.labels.known_at[train.rows], day, train.fitted_at)
        window = Window(pd.Series(y, copy=True), day, known_at, classify=train.plan.classes is not None)
        estimator = guarded(part.estimator, window)
        try:
            return fitted_on(estimator, X, y, weights)
        finally:
            window.close()
            release(estimator)


def _first_trees(ensemble: BaseEstimator, count: int) -> BaseEstimator:
    (trees,) = vars(ensemble).keys() & TREE_ATTRIBUTES  # if the library moved them, the plain search runs
    smaller = copy(ensemble)
    setattr(smaller, trees, getattr(ensemble, trees)[:count])
    return smaller


def _slopes(part: Part, values: np.ndarray, train: Sample) -> Floats | None:
    """A row for each value of the setting; None if the library must find them."""
    if part.kind in ("Ridge", "LinearRegression"):
        return _ridge(train.moments, values.astype(float))
    if part.kind == "PartialLeastSquares":
        return _partial_least_squares(train.moments, values)
    if part.kind in ("Lasso", "ElasticNet") and (
        part.estimator.precompute or train.X.shape[1] <= max(4 * len(train.y), 500)
    ):
        return _elastic_net(part.estimator, values.astype(float), train)
    return None


def _ridge(moments: Moments, alphas: Floats) -> Floats | None:
    """From the smaller Gram matrix: that of the columns, or that of the rows (the dual form)."""
    is_dual = len(moments.mean) > len(moments.y)
    gram, right = (moments.X @ moments.X.T, moments.y) if is_dual else (moments.gram, moments.xy)
    if (
        len(gram) > solvers.NARROW
        and len(alphas) <= _FEW_PENALTIES
        and gram.diagonal().max() < 1e8 * alphas.min()
    ):
        found = np.array([_penalised(gram, right, alpha) for alpha in alphas])
    else:
        values, vectors = np.linalg.eigh(gram)
        if not values[-1] < solvers.MAX_GROWTH * (values[0] + alphas.min()):
            return None
        found = (right @ vectors / (values + alphas[:, None])) @ vectors.T
    return found @ moments.X if is_dual else found


def _penalised(gram: Floats, right: Floats, alpha: float) -> Floats:
    """Solve (gram + alpha I) x = right."""
    matrix = gram.copy()
    matrix.flat[:: len(matrix) + 1] += alpha
    _, solution, failed = dposv(matrix.T, right, lower=True, overwrite_a=True)
    if failed:
        raise PlainFitNeededError
    return solution


def _partial_least_squares(moments: Moments, counts: np.ndarray) -> Floats | None:
    """Each component is a step of conjugate gradients on the normal equations."""
    counts = np.minimum(counts, moments.rank)
    if not counts.all() or not np.ptp(moments.y):
        return None
    directions, images = np.zeros((2, counts.max(), len(moments.mean)))
    residual, least = moments.xy, 1e-14 * moments.xy @ moments.xy
    for number in range(len(directions)):
        direction = residual - (images @ residual) @ directions
        image = moments.gram @ direction
        size = direction @ image
        if not (residual @ residual > least and size > 0):
            return None
        directions[number], images[number] = direction / size**0.5, image / size**0.5
        residual = residual - image * (direction @ residual / size)
    return (directions * (directions @ moments.xy)[:, None]).cumsum(axis=0)[counts - 1]


def _elastic_net(estimator: BaseEstimator, alphas: Floats, train: Sample) -> Floats:
    """From the cross-products, which all penalties share."""
    moments, mixes = train.moments, np.full((1, len(alphas)), estimator.l1_ratio)
    products = np.block([[moments.gram, moments.xy[:, None]], [moments.xy, moments.y @ moments.y]])
    products /= len(train.y) if train.weights is None else train.weights.sum()
    return solvers.elastic_net(products[None], alphas[None], mixes, 1, estimator)[0]
