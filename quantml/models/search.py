"""The pipeline and the grid search behind the catalogue."""

from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn import get_config, pipeline
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils.validation import check_is_fitted

from quantml.errors import InputError
from quantml.models.compat import overridden
from quantml.models.estimators import Matrix, Vector, weights_for
from quantml.models.histogram import MANY_ROWS, with_histogram_trees
from quantml.models.ranking import rank_scoring
from quantml.models.validation import CV, align, folds, purged_like


class Pipeline(pipeline.Pipeline):
    """scikit-learn's pipeline, with y and the weights matched to X by label, as in `Search`.

    From 10,000 rows, a forest or gradient boosting at its end is replaced by one of histogram trees.
    """

    steps: list[tuple[str, BaseEstimator]]

    def fit(self, X: Matrix, y: Vector | None = None, **params: object) -> Self:
        """Fit each step in turn. A plain `sample_weight`, as a vote hands on, goes to the last."""
        if not get_config()["enable_metadata_routing"]:
            params |= weights_for(self, params.pop("sample_weight", None))
        params = {name: align(X, values, name) for name, values in params.items()}
        if (sized := self.sized_for(np.shape(X)[0])) is not self:
            self.steps = [*self.steps[:-1], sized.steps[-1]]
        return super().fit(X, align(X, y), **params)

    def sized_for(self, rows: int) -> "Pipeline":
        """The pipeline to fit on so many rows: itself, or a copy with histogram trees."""
        return with_histogram_trees(self) if rows >= MANY_ROWS else self

    def score(self, X: Matrix, y: Vector | None = None, sample_weight: Vector | None = None) -> float:
        """R² for a regression, and accuracy for a classifier."""
        return super().score(X, align(X, y), align(X, sample_weight, "sample_weight"))


class Search(GridSearchCV):
    """`GridSearchCV` for short, ordered and unbalanced samples.

    A numeric `cv` runs forward on dated rows and is shuffled, with a seed, on others. Folds that lack a class
    to learn from are left out. If none remains the first candidate is taken, so list the simplest first.

    Parameters
    ----------
    estimator, param_grid, scoring, n_jobs, refit, verbose, pre_dispatch, error_score, return_train_score
        As for `GridSearchCV`. `scoring` may also be "rank_ic".
    cv : int or splitter
        Outside a walk-forward, a number takes each outcome to end before the next date. If outcomes overlap,
        pass one of `qm.splitters` with `known_at=`, which also purges the folds of our estimators inside.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> Search(Ridge(), {"alpha": [100.0, 0.1]}).fit([[row] for row in range(20)], range(20)).best_params_
    {'alpha': 0.1}
    """

    def fit(
        self, X: Matrix, y: Vector | None = None, sample_weight: Vector | None = None, **params: object
    ) -> Self:
        """Choose the best candidate and fit it on all rows."""
        y, sample_weight = align(X, y), align(X, sample_weight, "sample_weight")
        splits = folds(self.cv, X, y, classify=is_classifier(self.estimator))
        estimator = purged_like(self.cv, self.estimator_for(len(y)))
        settings = {"cv": splits, "estimator": estimator, **rank_scoring(self)}
        if not splits:
            first = next(iter(ParameterGrid(self.param_grid)))
            settings["cv"] = [(np.arange(len(y)),) * 2]
            settings["param_grid"] = {name: [value] for name, value in first.items()}
        with overridden(self, settings):
            return super().fit(X, y, **params, **weights_for(self.estimator, sample_weight))

    def estimator_for(self, rows: int) -> BaseEstimator:
        """What to search on so many rows. A ready model's folds get the same kind of trees as the whole."""
        if rows < MANY_ROWS or not isinstance(self.estimator, Pipeline):
            return self.estimator
        return with_histogram_trees(self.estimator, ParameterGrid(self.param_grid))

    def score(self, X: Matrix, y: Vector | None = None, sample_weight: Vector | None = None) -> float:
        """R² for a regression, and accuracy for a classifier, whatever `scoring` chose the candidate."""
        check_is_fitted(self, "best_estimator_")
        weights = {} if sample_weight is None else {"sample_weight": align(X, sample_weight, "sample_weight")}
        return self.best_estimator_.score(X, align(X, y), **weights)


class KernelSearch(Search):
    """A search over a kernel machine, which refuses more than `max_rows` rows before fitting anything."""

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: dict[str, list[object]],
        *,
        scoring: str | Callable[..., float] | None = None,
        cv: CV = None,
        n_jobs: int | None = None,
        error_score: str | float = "raise",
        max_rows: int = 20_000,
    ) -> None:
        super().__init__(
            estimator, param_grid, scoring=scoring, cv=cv, n_jobs=n_jobs, error_score=error_score
        )
        self.max_rows = max_rows

    def check_rows(self, rows: int) -> None:
        """Refuse a training set of this size if it is too large."""
        if rows > self.max_rows:
            raise InputError(
                f"A kernel SVM's time grows with the square of its rows or faster, and {rows:,} rows exceed "
                f'the limit of {self.max_rows:,}. Use kernel="linear" or the "xgboost" model, shorten '
                "window=, or raise max_rows=."
            )

    def fit(
        self, X: Matrix, y: Vector | None = None, sample_weight: Vector | None = None, **params: object
    ) -> Self:
        """Choose the best candidate and fit it on all rows."""
        self.check_rows(len(X))
        return super().fit(X, y, sample_weight, **params)
