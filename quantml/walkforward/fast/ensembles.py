"""scikit-learn's forests and AdaBoost, with each tree's checks made only for the first.

On a few hundred rows, cloning, seeding and checking a tree take longer than growing it. The library still
draws the samples, weighs the trees and grows each one, from the same seeds.
"""

import threading
from contextlib import suppress
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from quantml.models.compat import regrown
from quantml.walkforward.fast.recognise import modelled


class _Generator(threading.local):
    """Seeding one anew is many times quicker than making one."""

    def __init__(self) -> None:
        self.random = np.random.RandomState()


_GENERATOR = _Generator()


def _singles(X: Any) -> np.ndarray | None:
    """The rows in a tree's precision; None unless they are dense and finite."""
    rows = X.astype(np.float32, copy=False) if type(X) is np.ndarray else None
    return rows if rows is not None and np.isfinite(rows).all() else None


@cache
def _tags(kind: type) -> Tags:
    return get_tags(kind.__bases__[-1]())


class _Sibling(tree.BaseDecisionTree):
    """One tree of an ensemble. `first` is shared, and holds what the first tree's own `fit` worked out."""

    seed: int
    first: dict[str, Any]

    @property
    def random_state(self) -> np.random.RandomState:
        _GENERATOR.random.seed(self.seed)
        return _GENERATOR.random

    def __sklearn_tags__(self) -> Tags:
        kind: type = type(self)
        return _tags(kind)

    def fit(self, X: Any, y: np.ndarray, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: np.ndarray, sample_weight: Any = None, **checks: Any) -> Self:
        rows = _singles(X) if y.size == len(y) else None
        if rows is not None and self.first:
            self.__dict__.update(self.first, seed=self.seed)
            self.tree_ = regrown(self, rows, y, sample_weight)
            return self
        super()._fit(X, y, sample_weight, **checks)
        with suppress(Exception):  # another version of the library may grow its trees otherwise
            if rows is not None and np.array_equal(
                regrown(self, rows, y, sample_weight).value, self.tree_.value
            ):
                self.first.update(vars(self))
        return self

    def _validate_X_predict(self, X: Any, check_input: bool) -> Any:
        rows = _singles(X) if check_input else X
        return super()._validate_X_predict(X, check_input) if rows is None else rows


class _SiblingRegressor(_Sibling, tree.DecisionTreeRegressor):
    pass


class _SiblingClassifier(_Sibling, tree.DecisionTreeClassifier):
    pass


_SIBLINGS = {"DecisionTreeRegressor": _SiblingRegressor, "DecisionTreeClassifier": _SiblingClassifier}


class _OfSiblings(ensemble.BaseEnsemble):
    def _validate_estimator(self, *args: Any, **kwargs: Any) -> None:
        """Every fit calls this before it makes its trees."""
        super()._validate_estimator(*args, **kwargs)
        like = super()._make_estimator(append=False)
        self._sibling = _SIBLINGS.get(modelled(like)), vars(like) | {"first": {}}

    def _make_estimator(self, append: bool = True, random_state: Any = None) -> BaseEstimator:
        kind, settings = self._sibling
        if kind is None:
            return super()._make_estimator(append, random_state)
        sibling = object.__new__(kind)
        sibling.__dict__.update(settings, seed=random_state.randint(np.iinfo(np.int32).max))
        if append:
            self.estimators_.append(sibling)
        return sibling


class RandomForestRegressor(ensemble.RandomForestRegressor, _OfSiblings):
    """The library's, of sibling trees."""


class RandomForestClassifier(ensemble.RandomForestClassifier, _OfSiblings):
    """The library's, of sibling trees."""


class AdaBoostRegressor(ensemble.AdaBoostRegressor, _OfSiblings):
    """The library's, of sibling trees."""


class AdaBoostClassifier(ensemble.AdaBoostClassifier, _OfSiblings):
    """The library's, of sibling trees."""
