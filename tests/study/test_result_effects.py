import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import quantml as qm
from quantml.engine import run as running
from quantml.report.blocks import Chart, Notes
from quantml.results import effects, views
from tests.report.results import words
from tests.study.result_studies import fitted, recession, simulated


class Square(RegressorMixin, BaseEstimator):
    """Forecasts the square of x1, and notes the dates that it is given."""

    trained, asked = [], []

    def fit(self, X, y):
        self.trained.append(X.index.get_level_values(0))
        self.fitted_ = True
        return self

    def predict(self, X):
        self.asked.append(X.index.get_level_values(0))
        return X["x1"].to_numpy() ** 2


def study_of(**models):
    return running.run(simulated(models=models, portfolio=None, refit=qm.month_ends("2024-06")), n_jobs=1)


def said(result):
    """The captions and notes of the models' section, without drawing anything."""
    blocks = views.page(result).sections["Models"]
    captions = [one.note for one in blocks if isinstance(one, Chart)]
    return " ".join(captions + [text for one in blocks if isinstance(one, Notes) for text in one.sentences])


def test_the_report_draws_effects_for_the_models_without_coefficients(tmp_path):
    text = words(fitted().report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Permutation importance: svm" in text
    assert text.count("Partial dependence: svm") == 2
    assert "Permutation importance: lasso" not in text
    later = fitted().outcomes["1994-12-31":].dropna()
    rows = fitted().folds.loc[("svm", "1994-12-31"), "rows"]
    assert f"that of 1994-12-31, on {rows} training rows" in text
    assert (
        f"all {len(later)} later rows that have an outcome, from 1994-12-31 to {later.index[-1].date()}"
        in text
    )


def test_the_effects_agree_with_scikit_learn_on_the_same_fit_and_rows(monkeypatch):
    monkeypatch.setattr(effects, "_MOST_REPEATS", 15)
    result = running.run(recession({"tree": DecisionTreeClassifier(max_depth=3)}), n_jobs=1)
    tables, tree = result.model_tables["tree"], result.explain().estimator("1994-12-31")
    y = result.outcomes["1994-12-31":].dropna()
    X = result.features.loc[y.index]
    expected = permutation_importance(tree, X, y, scoring="neg_brier_score", n_repeats=15, random_state=1)
    assert tables["permutation_importance"]["importance"].to_numpy() == pytest.approx(
        expected.importances_mean, abs=0.015
    )
    for (feature, value), mean in tables["partial_dependence"]["probability"].items():
        assert mean == pytest.approx(tree.predict_proba(X.assign(**{feature: value}))[:, 1].mean())


def test_one_fit_is_made_again_and_judged_only_on_a_repeatable_sample_of_later_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(effects, "_MOST_ROWS", 25)
    result = study_of(square=Square())
    forecasts = result.forecasts.copy()
    Square.trained.clear()
    Square.asked.clear()
    result.save(tmp_path)
    assert "a seeded sample of 24 of the" in said(result)
    (trained,) = Square.trained
    assert all(dates.nunique() == 1 and dates[0] > trained.max() for dates in Square.asked)
    assert len({dates[0] for dates in Square.asked}) == 3  # whole dates of eight firms
    pd.testing.assert_frame_equal(result.forecasts, forecasts)
    curve = result.model_tables["square"]["partial_dependence"]["forecast"]
    assert list(curve.index.unique("feature")) == ["x1"]
    assert curve.to_numpy() == pytest.approx(curve["x1"].index ** 2)
    assert dataclasses.replace(result).model_tables["square"]["partial_dependence"]["forecast"].equals(curve)


def test_a_dear_fit_is_not_made_and_the_report_says_how_to_get_its_effects(monkeypatch, tmp_path):
    monkeypatch.setattr(effects, "_MOST_VALUES", 50)
    result = study_of(square=Square())
    Square.trained.clear()
    text = said(qm.Result.load(result.save(tmp_path)))
    assert not Square.trained
    assert "square: another fit on" in text
    assert "result.plot.permutation_importance(model=name)" in text


def test_a_kernel_is_dear_on_fewer_rows_than_other_models(monkeypatch):
    monkeypatch.setattr(effects, "_MOST_KERNEL_ROWS", 50)
    text = said(study_of(svm=SVR(), square=Square()))
    assert "svm: another fit of a kernel on" in text
    assert text.count("One fit only") == 1


def test_every_candidate_of_nested_searches_counts_towards_the_cost():
    inner = GridSearchCV(DecisionTreeRegressor(), [{"max_depth": [1, 2], "ccp_alpha": [0, 1]}, {}])
    assert effects._candidates(RandomizedSearchCV(inner, {"cv": [2, 3, 4]}, n_iter=2)) == 10


class Fussy(Square):
    def predict(self, X):
        if X["x1"].duplicated().any():
            raise RuntimeError("No ties.")
        return super().predict(X)


class Gappy(Square):
    """Has no forecast for a row that differs from the first that it saw under the same label."""

    seen = {}  # noqa: RUF012

    def original(self, X):
        return all(self.seen.setdefault(label, value) == value for label, value in X["x1"].items())

    def predict(self, X):
        return super().predict(X) * (1 if self.original(X) else np.nan)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Fussy(), "failed (RuntimeError)"),
        (Gappy(), "no finite forecast"),
        (DummyRegressor(), "no difference"),
    ],
)
def test_an_odd_estimator_costs_only_its_own_figures(model, reason):
    text = said(study_of(odd=model, square=Square()))
    assert reason in text.partition("odd: ")[2]
    assert text.count("One fit only") == 1


def test_only_the_best_three_are_fitted_again():
    trees = {f"depth {depth}": DecisionTreeRegressor(max_depth=depth) for depth in range(1, 5)}
    result = study_of(ols=LinearRegression(), **trees)
    worst = [name for name in result.comparison.index if name in trees][-1]
    assert said(result).count("One fit only") == 3
    assert f"{worst}: only the best 3" in said(result)


def test_too_few_outcomes_are_not_judged():
    result = study_of(square=Square())
    few = result.outcomes.where(np.arange(len(result.outcomes)) < 19)
    assert "no fit is followed by 20 rows" in said(dataclasses.replace(result, outcomes=few))


def test_three_classes_get_a_curve_each_that_survives_saving(tmp_path):
    study = simulated(models={"tree": DecisionTreeClassifier(max_depth=2)}, portfolio=None)
    result = running.run(dataclasses.replace(study, target=study.target.classes(-0.03, 0.03)))
    curves = qm.Result.load(result.save(tmp_path)).model_tables["tree"]["partial_dependence"]
    pd.testing.assert_frame_equal(curves, result.model_tables["tree"]["partial_dependence"])
    assert curves.shape[1] == 3
    assert curves.sum(axis=1).to_numpy() == pytest.approx(1)
