"""Both spellings of a logit's penalty, and what happens when a library renames or changes something."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn import ensemble, frozen, neural_network, preprocessing, svm
from sklearn import linear_model as lm
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators
from xgboost import XGBRegressor

import quantml as qm
from quantml.errors import InputError, LookAheadError
from quantml.models import compat
from quantml.walkforward.fast import families
from quantml.walkforward.fast.recognise import recognise

TIGHT = {"solver": "newton-cholesky", "tol": 1e-12}
needs_alpha = pytest.mark.skipif(not compat.LOGIT_HAS_ALPHA, reason="alpha came with scikit-learn 1.10")


@pytest.fixture
def rename():
    """Renames classes for the length of a test."""
    names = {}

    def apply(kind):
        names[kind], kind.__name__ = kind.__name__, "Renamed"

    yield apply
    for kind, name in names.items():
        kind.__name__ = name


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", ["ridge", "lasso", "logit"])
def test_a_ready_logit_takes_either_spelling_and_reports_c(sample, name, fast):
    s = sample()
    for spellings in ({"C": 0.25, "alpha": 4}, {"C": [0.01, 2.0], "alpha": [100, 0.5]}):
        models = (qm.model(name, "classification", cv=2, **{key: one}) for key, one in spellings.items())
        by_c, by_alpha = (s.walk(model, s.y > 0, fast=fast) for model in models)
        assert by_c.forecasts.equals(by_alpha.forecasts) and by_c.folds.equals(by_alpha.folds)
    assert by_alpha.folds["model__C"].item() == 2.0


def test_a_ready_logit_minimises_the_loss_that_its_c_stands_for(sample):
    s = sample()
    fitted = pickle.loads(pickle.dumps(qm.model("logit", "classification", C=0.25).fit(s.X, s.y > 0)))
    gradient = ((s.y > 0) - fitted.predict_proba(s.X)[:, 1]) @ fitted[:-1].transform(s.X)
    np.testing.assert_allclose(0.25 * gradient, fitted[-1].coef_[0], atol=1e-6)


@pytest.mark.parametrize("settings", [{"C": 1, "alpha": 1}, {"alpha": -1}, {"alpha": ["high"]}])
def test_an_unclear_penalty_is_refused(settings):
    with pytest.raises(InputError, match="alpha"):
        qm.model("ridge", "classification", **settings)


@needs_alpha
@pytest.mark.filterwarnings("ignore:.*'C' was deprecated")
def test_the_fast_logit_reads_either_spelling_and_leaves_both_at_once_to_scikit_learn(sample):
    s = sample()
    grids = {"C": [0.01, 0.5]}, {"alpha": [100, 2]}
    searches = [ms.GridSearchCV(lm.LogisticRegression(**TIGHT), grid, cv=2) for grid in grids]
    for model in (*searches, lm.LogisticRegression(C=0.1, **TIGHT), lm.LogisticRegression(alpha=0, **TIGHT)):
        assert recognise(model) is not None
        fast, plain = (s.walk(model, s.y > 0, fast=fast).forecasts for fast in (True, False))
        np.testing.assert_allclose(fast, plain, atol=1e-8)
    assert recognise(ms.GridSearchCV(lm.LogisticRegression(C=3), grids[1])) is None


@pytest.mark.parametrize("spelling", ["Cs", pytest.param("alphas", marks=needs_alpha)])
def test_a_logit_with_its_own_search_keeps_its_choice_between_tuning_dates(sample, spelling):
    s, grid = sample(), [0.01, 0.1, 10.0]
    model = lm.LogisticRegressionCV(cv=2, scoring="neg_log_loss", l1_ratios=(0,), **TIGHT, **{spelling: grid})
    with warnings.catch_warnings(action="ignore"):
        result = s.walk(model, s.y > 0, refit=s.dates[[50, 70]], tune=s.dates[:1])
    chosen = result.folds[spelling[:-1]].iloc[1]
    assert chosen in grid
    plain = compat.LogisticRegression(C=chosen if spelling == "Cs" else 1 / chosen, **TIGHT)
    expected = plain.fit(s.X[:69], s.y[:69] > 0).predict_proba(s.X[70:])[:, 1]
    np.testing.assert_allclose(result.forecasts[-10:], expected, atol=1e-8)


def test_the_guard_can_place_every_estimator_that_is_installed():
    unplaced = {name for name, kind in all_estimators() if compat.unrecognised(object.__new__(kind))}
    # The others are refused by name, or cannot forecast a single target.
    assert unplaced == {"FrozenEstimator", "ClassifierChain", "RegressorChain", "GraphicalLassoCV"}


SPLITTERS = [
    (ensemble, ensemble.StackingRegressor([("ridge", lm.Ridge())])),
    (ensemble, ensemble.GradientBoostingRegressor(n_iter_no_change=1)),
    (ensemble, ensemble.HistGradientBoostingRegressor()),
    (neural_network, neural_network.MLPRegressor(early_stopping=True)),
    (lm, lm.SGDRegressor(early_stopping=True)),
    (lm, lm.LassoCV()),
    (svm, svm.SVC(probability=True)),
    (preprocessing, preprocessing.TargetEncoder()),
    (frozen, frozen.FrozenEstimator(lm.Ridge().fit(np.eye(3), [1, 2, 3]))),
]


@pytest.mark.parametrize(("module", "part"), SPLITTERS, ids=[type(part).__name__ for _, part in SPLITTERS])
def test_a_renamed_class_that_splits_its_rows_is_refused(sample, monkeypatch, rename, module, part):
    s, kind = sample(), type(part)
    monkeypatch.delattr(module, kind.__name__)
    rename(kind)
    model = make_pipeline(part) if hasattr(part, "predict") else make_pipeline(part, lm.Ridge())
    with pytest.raises(LookAheadError, match=r"Renamed .* might train on later rows"):
        s.walk(model, s.y > 0)


def test_renaming_private_base_classes_changes_nothing(sample, rename):
    s, model = sample(), ensemble.GradientBoostingRegressor(n_estimators=4, n_iter_no_change=1)
    expected = s.walk(model)
    for base in type(model).__mro__[1:-1]:
        rename(base)
    result = s.walk(model)
    assert result.forecasts.equals(expected.forecasts) and "early stopping is off" in result.notes[0]


def test_a_known_class_whose_setting_is_renamed_is_refused(sample, monkeypatch):
    class LassoCV(lm.LassoCV):
        __module__ = "sklearn.linear_model"

        def __init__(self, folds=5):
            self.folds = folds

    monkeypatch.setattr(lm, "LassoCV", LassoCV)
    with pytest.raises(LookAheadError, match="lacks the setting cv"):
        sample().walk(LassoCV())


def test_a_subclass_that_hides_its_cv_still_gets_purged_folds(sample):
    class Mine(lm.RidgeCV):
        def __init__(self):
            super().__init__(cv=2)

    s = sample()
    expected = lm.RidgeCV(cv=ms.TimeSeriesSplit(2, gap=2)).fit(s.X[:59], s.y[:59])
    assert s.walk(Mine()).estimator().best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize("place", [0, 1, None])
def test_a_renamed_class_takes_the_plain_loop(sample, rename, place):
    s, model = sample(), make_pipeline(preprocessing.StandardScaler(), lm.Ridge())
    expected = s.walk(model, fast=True).forecasts
    rename(type(model if place is None else model[place]))
    assert recognise(model) is None
    np.testing.assert_allclose(s.walk(model, fast=True).forecasts, expected)


@pytest.mark.parametrize("defaults", [{}, {"fit_intercept": False}, {"shrink_intercept": True}])
def test_a_changed_default_or_a_new_setting_takes_the_plain_loop(defaults):
    class Ridge(lm.Ridge):
        __module__ = "sklearn.linear_model"

        def get_params(self, deep=True):
            return super().get_params(deep) | defaults

    model = Ridge()
    vars(model).update(defaults)
    assert (recognise(model) is None) == bool(defaults)


def test_trees_that_cannot_be_found_are_grown_apart(sample, monkeypatch):
    s = sample()
    search = ms.GridSearchCV(XGBRegressor(n_jobs=1, learning_rate=0.05), {"n_estimators": [1, 12]}, cv=2)
    monkeypatch.setattr(families, "TREE_ATTRIBUTES", {"renamed"})
    assert s.walk(search, s.X["a"], fast=True).folds["n_estimators"].item() == 12


def test_knowing_the_classes_imports_none_of_them():
    heavy = {"sklearn.ensemble", "sklearn.linear_model", "sklearn.svm", "xgboost"}
    code = f"import sys, quantml.walkforward.loop; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
