"""Searches inside wrappers, whose choices the engine makes, against the plain loop."""

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, VotingClassifier, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

import quantml as qm
from quantml.models import CostThreshold, Trimmed
from quantml.walkforward.fast.nested import NestedJob, searches_in
from tests.walkforward.twins import FIT_DAYS, compare, twisted

pytestmark = pytest.mark.filterwarnings("ignore:.*in .* fits")

RIDGE = qm.model("ridge", "regression", alpha=[300.0, 20.0, 0.1], cv=2)
LOGIT = qm.model("ridge", "classification", C=[0.001, 0.05, 10.0], cv=2)
FILLED = Pipeline([("fill", SimpleImputer()), ("last", Ridge())])
MODELS = {
    "trimmed": Trimmed(RIDGE, deviations=2),
    "transformed target": TransformedTargetRegressor(RIDGE, func=np.arcsinh, inverse_func=np.sinh),
    "vote": VotingRegressor([("ridge", RIDGE), ("tree", qm.model("tree", "regression", cv=2))]),
    "soft vote": VotingClassifier([("logit", LOGIT)], voting="soft"),
    "threshold": CostThreshold(LOGIT, cv=2),
    "own step": make_pipeline(FunctionTransformer(lambda X: X - X.mean()), RIDGE),
    "random": Trimmed(RandomizedSearchCV(FILLED, {"last__alpha": loguniform(1, 300)}, n_iter=4, cv=2)),
}


@pytest.fixture
def narrowed(monkeypatch):
    """What the engine told each search."""
    told, narrow = [], NestedJob._narrowed
    monkeypatch.setattr(NestedJob, "_narrowed", lambda *args: told.append(narrow(*args)) or told[-1])
    return told


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "twists", [["gaps", "missing labels", "revisions"], ["late labels", "weights", "float32", "schedule"]]
)
def test_a_wrapped_search_chooses_as_the_plain_loop(name, twists, narrowed):
    rows, settings = twisted(MODELS[name], twists, 1, entities=3)
    compare(MODELS[name], rows, FIT_DAYS[1:], **settings)
    assert narrowed and all(narrowed)


def test_a_winner_that_is_an_estimator_keeps_its_guard(narrowed, monkeypatch):
    boosting = GradientBoostingRegressor(n_estimators=5, n_iter_no_change=2)
    model, seen, fit = Trimmed(GridSearchCV(FILLED, {"last": [boosting]}, cv=2)), set(), type(boosting).fit

    def watched(self, *args, **params):
        seen.add(self.n_iter_no_change)
        return fit(self, *args, **params)

    monkeypatch.setattr(type(boosting), "fit", watched)
    compare(model, twisted(model, [], 0, entities=2)[0], FIT_DAYS[-1:])
    assert all(narrowed) and seen == {None}  # it never stopped early on shuffled rows


class Weighing(RegressorMixin, BaseEstimator):
    """A wrapper of the user's, which may read all of a search's scores."""

    def __init__(self, search):
        self.search = search


def test_a_search_inside_the_users_own_wrapper_is_left_whole():
    assert not list(searches_in(Weighing(RIDGE)))
    assert list(searches_in(MODELS["trimmed"])) == [RIDGE]
