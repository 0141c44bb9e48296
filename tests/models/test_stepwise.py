"""Stepwise selection walks its whole path, and then picks."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import quantml as qm
from quantml.errors import InputError
from quantml.metrics import diagnostics
from tests.models.samples import TASKS


def spread(task, seed=0, rows=300):
    """Only the difference of two close series matters."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["long", "short", "u", "v"])
    X[["long", "short"]] += 30 * rng.normal(size=(rows, 1))
    y = X["long"] - X["short"] + rng.normal(size=rows)
    return X, y if task == "regression" else (y > 0).astype(int)


def kept(X, y, task, **settings):
    return set(X.columns[qm.model("stepwise", task, **settings).fit(X, y)[-1].support_])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("direction", ["forward", "backward", "hybrid"])
@pytest.mark.parametrize("criterion", ["bic", "aic", "cp", "deviance", "adjusted_r2", "cv"])
def test_the_spread_of_two_close_series_is_found(task, direction, criterion):
    assert {"long", "short"} <= kept(*spread(task), task, direction=direction, criterion=criterion)


def best_on_the_path(X, y, task, direction):
    def bic(columns):
        design = np.column_stack([np.ones(len(X)), X[sorted(columns)]])
        return (sm.OLS(y, design).fit() if task == "regression" else sm.Logit(y, design).fit(disp=0)).bic

    path = [set() if direction == "forward" else set(X)]
    for _ in X:
        movable = set(X) - path[-1] if direction == "forward" else path[-1]
        path.append(min((path[-1] ^ {column} for column in movable), key=bic))
    return min(path, key=bic)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_choice_is_the_best_on_a_path_walked_with_statsmodels(task, direction):
    for seed in range(12):
        X, y = spread(task, seed, rows=60)
        y = y.where(np.arange(60) < 35, y.to_numpy()[::-1])  # weak enough that the price of two may not pay
        assert kept(X, y, task, direction=direction) == best_on_the_path(X, y, task, direction)


def test_backward_selection_drops_a_pair_that_is_not_worth_its_price():
    # Orthogonal columns: the pair lowers n log(RSS) by 7, more than one feature's price of 4.6 but not two's.
    noise = np.random.default_rng(0).normal(size=(100, 3))
    level, gap, rest = np.linalg.qr(noise - noise.mean(axis=0))[0].T
    X = pd.DataFrame({"long": 30 * level + gap, "short": 30 * level - gap})
    assert kept(X, rest + np.sqrt(np.expm1(0.07)) * gap, "regression", direction="backward") == set()


def test_a_nearly_saturated_model_of_noise_is_not_chosen():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 57))).add_prefix("x")
    assert len(kept(X, rng.normal(size=60), "regression")) < 30


@pytest.mark.parametrize("direction", ["forward", "backward", "hybrid"])
def test_max_features_bounds_the_choice(direction):
    assert len(kept(*spread("regression"), "regression", direction=direction, max_features=1)) <= 1


@pytest.mark.parametrize("task", TASKS)
def test_the_best_subsets_and_their_criteria_are_statsmodels(task):
    X, y = spread(task, rows=80)
    table = diagnostics.subset_path(qm.model("stepwise", task, direction="best"), X, y)
    for size, row in table.iterrows():
        designs = {names: np.column_stack([np.ones(80), X[list(names)]]) for names in combinations(X, size)}
        model = sm.OLS if task == "regression" else sm.Logit
        fits = {names: model(y, design).fit(disp=0) for names, design in designs.items()}
        best = max(fits, key=lambda names: fits[names].llf)
        assert row["features"] == best
        assert [row["aic"], row["bic"]] == pytest.approx([fits[best].aic, fits[best].bic], rel=1e-3)
        if task == "regression":
            assert row["adjusted_r2"] == pytest.approx(fits[best].rsquared_adj)
    assert set(table.loc[table["chosen"], "features"].item()) == kept(X, y, task, direction="best")


def test_cross_validation_selects_again_inside_each_fold():
    X, y = spread("regression", rows=60)
    table = diagnostics.subset_path(qm.model("stepwise", "regression", cv=KFold(3)), X, y)
    for size in (1, 2, 3):
        every_row = [(np.arange(40), np.arange(40))]
        forward = SequentialFeatureSelector(LinearRegression(), n_features_to_select=size, cv=every_row)
        model = make_pipeline(forward, LinearRegression())
        errors = cross_val_score(model, X.to_numpy(), y, cv=KFold(3), scoring="neg_mean_squared_error")
        assert table.loc[size, "cv_error"] == pytest.approx(-errors.mean())


@pytest.mark.parametrize("direction", ["forward", "backward", "hybrid", "best"])
def test_copies_and_constants_are_not_kept(direction):
    X, y = spread("regression")
    found = kept(X.assign(long2=3 * X["long"], flat=0.1), y, "regression", direction=direction)
    assert sorted(name.rstrip("2") for name in found) == sorted(kept(X, y, "regression", direction=direction))


@pytest.mark.parametrize("direction", ["forward", "backward", "hybrid"])
def test_more_features_than_rows(direction):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 50))).add_prefix("x")
    assert kept(X, 2 * X["x40"] - X["x3"], "regression", direction=direction) == {"x3", "x40"}


@pytest.mark.parametrize(
    ("settings", "remedy"), [({"direction": "best"}, "hybrid"), ({"criterion": "cp"}, "bic")]
)
def test_too_many_features_are_refused_with_a_remedy(settings, remedy):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 50)))
    with pytest.raises(InputError, match=remedy):
        kept(X, X[0], "regression", **settings)
