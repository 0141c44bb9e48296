"""Folds that several refits share, and windows that are a later refit's fold."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from quantml.walkforward import loop
from quantml.walkforward.fast.scores import Scoring
from tests.walkforward.test_search import Centring
from tests.walkforward.twins import compare, make_rows, with_column, with_late_labels, with_revisions

DAYS = 10_000 + 30 * np.array([12, 13, 14, 19, 20, 21, 22])  # the first windows are folds of the last
TREE = GridSearchCV(DecisionTreeRegressor(), {"max_depth": [1, 2]}, cv=2)


def rows_of(**settings):
    return make_rows(dates=24, entities=4, **settings)


def test_a_window_that_is_a_later_fold_is_fitted_once_for_each_candidate(monkeypatch):
    assert compare(TREE, rows_of(), DAYS, 0, by_engine=True) == 0
    fits, fit = [], DecisionTreeRegressor.fit

    def noted(tree, X, y):
        fits.append((tree.max_depth, len(X)))
        return fit(tree, X, y)

    monkeypatch.setattr(DecisionTreeRegressor, "fit", noted)
    loop.run(TREE, rows_of(), DAYS, n_jobs=1)
    assert {(1, 52), (2, 52)} <= set(fits)
    assert len(fits) == len(set(fits))


def test_revised_labels_and_a_tuning_schedule_leave_no_stale_fit():
    rows = with_revisions(rows_of(), np.random.default_rng(0))
    assert compare(TREE, rows, DAYS, 0, by_engine=True) == 0
    assert compare(TREE, rows_of(), DAYS, 0, by_engine=True, tune_days=DAYS[[0, 1, 3, 4, 5]]) == 0


def test_a_refit_learns_nothing_from_the_later_folds_that_it_serves():
    rows = rows_of()
    labels = replace(rows.labels, value=np.where(rows.labels.known_at > DAYS[1], 1e6, rows.labels.value))
    spoiled = replace(rows, X=np.where((rows.day > DAYS[1])[:, None], 1e6, rows.X), labels=labels)
    first, second = (loop.run(TREE, each, DAYS, n_jobs=1).forecasts[:8] for each in (rows, spoiled))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_a_model_that_mixes_rows_meets_only_those_whose_labels_the_fit_knew():
    def seen(fast):
        found = []
        scoring = make_scorer(
            lambda y, forecasts: found.append(np.std(forecasts) + forecasts[-1:].sum()) or 0
        )
        loop.run(
            GridSearchCV(Centring(), {"weight": [1.0]}, cv=2, scoring=scoring),
            rows,
            DAYS,
            n_jobs=1,
            fast=fast,
        )
        return sorted(set(found))

    rows = with_late_labels(rows_of(), np.random.default_rng(0))
    np.testing.assert_allclose(seen(fast=True), seen(fast=False))


class Noting(TransformerMixin, BaseEstimator):
    """Notes each batch that it is handed, by its first column."""

    batches: ClassVar = []

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        self.batches.append(tuple(-np.asarray(X)[:, 0]))
        return X


@pytest.mark.parametrize("before", [(), (SimpleImputer(),)], ids=["frame", "array"])
def test_a_step_behind_an_array_gets_whole_dates_though_folds_of_one_size_differ(before):
    random = np.random.default_rng(0)
    rows = with_column(make_rows(dates=24, entities=3), 0, np.arange(72.0))
    rows = with_revisions(with_late_labels(rows, random), random)
    steps = make_pipeline(SimpleImputer(), FunctionTransformer(np.negative), Noting(), Ridge())
    model = make_pipeline(*before, GridSearchCV(steps, {"ridge__alpha": [1.0]}, cv=3))
    for day in 10_000 + 30 * np.array([18, 19, 20, 23]):
        seen = []
        for fast in (True, False):
            Noting.batches.clear()
            loop.run(model, rows, np.array([day]), n_jobs=1, fast=fast)
            seen.append(set(Noting.batches))
        assert seen[0] == seen[1]


def test_a_users_metric_gets_a_series_as_in_a_plain_search():
    model = GridSearchCV(SVR(), {"C": [0.1, 1]}, cv=2, scoring=make_scorer(lambda y, forecasts: y.median()))
    assert compare(model, rows_of(), DAYS[:2], by_engine=True) == 0


def test_a_tie_in_accuracy_is_broken_by_rounding_as_in_a_plain_search():
    scores = np.array([[0.3, 0.1], [0.2, 0.2], [0.1, 0.3]])
    assert Scoring("accuracy", print).choice(scores) == np.average(scores.T, axis=1).argmax() == 1


def test_a_classifier_without_probabilities_is_searched_once(monkeypatch):
    model, rows = GridSearchCV(SVC(), {"C": [0.1, 1, 10]}, cv=2), rows_of(classify=True)
    compare(model, rows, DAYS[-2:])
    monkeypatch.setattr(GridSearchCV, "_run_search", None)
    assert loop.run(model, rows, DAYS[-1:], n_jobs=1).folds["C"].notna().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fast", [True, False])
def test_a_candidate_with_an_invalid_setting_is_never_chosen(fast):
    model = GridSearchCV(DecisionTreeClassifier(), {"min_impurity_decrease": [-1.0, 1.0]}, cv=2)
    folds = loop.run(model, rows_of(classify=True), DAYS[-3:], n_jobs=1, fast=fast).folds
    assert (folds["min_impurity_decrease"] == 1).all()
