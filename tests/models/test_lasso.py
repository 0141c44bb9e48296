import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model

import quantml as qm
from quantml.models import lasso
from quantml.models.active_set import optimal_slopes
from quantml.records.identity import StudyHasher

ALPHAS = np.logspace(0, -4, 9)


def table(rows, width, seed=0):
    """Columns on a few factors, with a copy, a spread, a near copy and a constant among them."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3)) @ random.normal(size=(3, width)) + random.normal(size=(rows, width))
    X[:, 1], X[:, 4], X[:, 5], X[:, 6] = X[:, 0], X[:, 2] - X[:, 3], X[:, 2] + 1e-3 * X[:, 5], 0.1
    return X, X[:, 0] + X[:, 4] + random.normal(size=rows)


def covariances(X, y):
    return np.cov(np.column_stack([X, y]).T, bias=True)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.parametrize(("samples", "rows", "width"), [(2, 200, 70), (2, 30, 90), (12, 60, 10), (12, 8, 12)])
def test_slopes_meet_the_optimality_conditions(samples, rows, width, l1_ratio):
    products = np.array([covariances(*table(rows, width, seed)) for seed in range(samples)])
    alpha = np.tile(np.random.default_rng(0).permutation(ALPHAS), (samples, 1))
    slopes = optimal_slopes(products, alpha, np.full(alpha.shape, l1_ratio))
    l1, l2 = alpha[:, :, None] * l1_ratio, alpha[:, :, None] * (1 - l1_ratio)
    gradient = products[:, None, -1, :-1] - slopes @ products[:, :-1, :-1] - l2 * slopes
    violation = np.where(slopes, np.abs(gradient - l1 * np.sign(slopes)), np.abs(gradient) - l1)
    assert violation.max() < 1e-9 * np.abs(slopes).max() * products.max()


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
@pytest.mark.parametrize("rows", [15, 100])
def test_weighted_forecasts_equal_the_librarys_when_it_converges(name, rows):
    (X, y), weights = table(rows + 5, 20), np.arange(rows) % 4
    X = np.delete(X, 5, axis=1)
    ours = getattr(lasso, name)(0.02, precompute=True).fit(X[:rows], y[:rows], weights)
    theirs = getattr(linear_model, name)(0.02, tol=1e-13, max_iter=10**6).fit(X[:rows], y[:rows], weights)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)


def test_copies_of_a_column_share_its_slope_whatever_their_order_and_precision():
    X, y = table(100, 10)
    slopes = lasso.Lasso(0.1, precompute=True).fit(X, y).coef_
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-4)
    assert slopes[0] > 0.1
    reversed_ = lasso.Lasso(0.1, precompute=True).fit(X[:, ::-1].astype("float32"), y).coef_
    np.testing.assert_allclose(reversed_[::-1], slopes, atol=1e-3)


@pytest.mark.parametrize("settings", [{"positive": True}, {"fit_intercept": False}, {"precompute": False}])
def test_other_settings_are_left_to_the_library(settings):
    (X, y), settings = table(50, 8), {"alpha": 0.3, "precompute": True} | settings
    expected = linear_model.Lasso(**settings).fit(X, -y).coef_
    np.testing.assert_array_equal(lasso.Lasso(**settings).fit(X, -y).coef_, expected)


def test_sparse_rows_and_several_targets_are_left_to_the_library():
    X, y = table(50, 8)
    for given in (sparse.csr_array(X), y), (X, np.column_stack([y, -y])):
        expected = linear_model.Lasso(0.3, precompute=True).fit(*given).coef_
        np.testing.assert_array_equal(lasso.Lasso(0.3, precompute=True).fit(*given).coef_, expected)


def test_a_negative_penalty_is_refused():
    with pytest.raises(ValueError, match="'alpha' parameter of Lasso"):
        qm.model("lasso", "regression", alpha=-1.0).fit(*table(20, 8))


def test_cross_products_that_rounding_spoilt_give_no_slopes():
    products = np.array([[[1, 1 + 1e-6, 0.5], [1 + 1e-6, 1, 0.5], [0.5, 0.5, 1]]])
    assert np.isnan(optimal_slopes(products, np.array([[0.1]]), np.ones((1, 1)))).all()


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_recorded_trials_keep_their_identity(name):
    assert StudyHasher()(getattr(lasso, name)(0.1)) == StudyHasher()(getattr(linear_model, name)(0.1))


def test_a_constant_column_gets_no_slope_without_a_penalty():
    X = np.column_stack([np.sin(np.arange(100.0)), np.full(100, 0.1)])
    fitted = qm.model("lasso", "regression", alpha=0.0)[-1].regressor.fit(X, np.full(100, 0.1))
    assert not fitted.coef_.any()


def test_copies_of_a_column_share_its_slope_to_the_last_digits():
    X, y = table(40, 8)
    slopes = lasso.Lasso(0.01, precompute=True).fit(np.column_stack([X, -X[:, 0]]), y).coef_
    assert slopes[0] > 0.1
    np.testing.assert_allclose([slopes[1], -slopes[-1]], slopes[0], rtol=1e-12)
