"""Components, clusters, margins, curves of flexibility and scores, against other libraries."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from sklearn import decomposition, metrics
from sklearn.cluster import AgglomerativeClustering
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

import quantml as qm
from quantml.errors import InputError
from quantml.metrics import diagnostics
from quantml.report import diagnostics as figures
from tests.models.samples import quick, sample

pytestmark = pytest.mark.filterwarnings("error")


def correlated():
    X, y = sample(dates=80)
    return X.assign(other=100 * (X["signal"] + X["other"]) + 7), y


def test_components_are_scikit_learns_on_standardised_features():
    X, _ = correlated()
    ours, theirs = qm.models.PCA(2).fit(X), decomposition.PCA().fit(scale(X))
    assert list(ours.transform(X)) == ["PC1", "PC2"]
    assert ours.transform(X).to_numpy() == approx(theirs.transform(scale(X))[:, :2])
    assert diagnostics.loadings(ours).to_numpy() == approx(theirs.components_[:2].T)
    table = diagnostics.explained_variance(ours)
    assert table["share"].tolist() == approx(theirs.explained_variance_ratio_)
    assert table["kept"].tolist() == [True, True, False]
    assert qm.models.PCA(table["cumulative"].iloc[0] + 0.01).fit(X).n_components_ == 2


def test_a_regression_on_components_is_pcr_and_traces_back_to_the_features():
    X, y = correlated()
    X.iloc[::9, 1] = np.nan
    ours = make_pipeline(qm.models.PCA(2), qm.model("ols")).fit(X, y)
    pcr = qm.model("pcr", "regression", n_components=2).fit(X, y)
    for table in (diagnostics.coefficients, diagnostics.loadings):
        pd.testing.assert_frame_equal(table(ours), table(pcr))


@pytest.mark.parametrize("method", ["ward", "complete", "average", "single"])
def test_hierarchical_regimes_are_scikit_learns_clusters(method):
    X, _ = correlated()
    regimes = qm.models.Regimes(3, method=method).fit_transform(X).filter(like="regime").idxmax(axis=1)
    theirs = AgglomerativeClustering(3, linkage=method).fit_predict(scale(X))
    assert metrics.adjusted_rand_score(regimes, theirs) == 1
    assert X["signal"].groupby(regimes).mean().is_monotonic_increasing


@pytest.mark.parametrize("C", [0.01, 1.0])
def test_the_linear_svm_is_libsvms(C):
    X, y = sample("classification", 90, strength=2)
    weights = 1.0 + np.arange(90) % 3
    ours = qm.model("svm", "classification", kernel="linear", C=C).fit(X, y, model__sample_weight=weights)
    theirs = SVC(kernel="linear", C=C, tol=1e-7).fit(scale(X), y, weights)
    assert ours.decision_function(X) == approx(theirs.decision_function(scale(X)), abs=1e-4)
    assert diagnostics.support_vectors(ours)["support_vectors"].tolist() == theirs.n_support_.tolist()
    X, y = sample(dates=90)
    tube = SVR(kernel="linear", C=C, tol=1e-7).fit(scale(X), scale(y)).predict(scale(X))
    ours = qm.model("svm", "regression", kernel="linear", C=C).fit(X, y)
    assert (ours.predict(X) - y.mean()) / y.std(ddof=0) == approx(tube, abs=1e-4)


def test_a_linear_svm_finds_no_signal_in_rounding_error():
    X, y = sample(strength=0)
    fitted = qm.model("svm", "classification", kernel="linear", C=1.0).fit(X, y > 0.06)
    assert fitted.decision_function(X) == approx(-1) and not np.ptp(fitted.predict_proba(X)[:, 1])


@pytest.mark.parametrize("name", ["ridge", "stepwise", "tree", "svm"])
def test_score_is_r2_or_accuracy_with_or_without_a_search(name):
    for task, score in (("regression", metrics.r2_score), ("classification", metrics.accuracy_score)):
        X, y = sample(task, 60)
        few = {"ridge": {"alpha": [1, 9]}, "tree": {"ccp_alpha": [0, 0.01]}, "svm": {"C": 1, "gamma": 0.1}}
        fitted = quick(name, task, **few.get(name, {})).fit(X, y)
        assert fitted.score(X, y[::-1]) == approx(score(y, fitted.predict(X)))


def test_a_task_is_needed_only_where_there_are_two():
    assert repr(qm.model("logit")) == repr(qm.model("logit", "classification"))
    assert repr(qm.model("pls", n_components=2)) == repr(qm.model("pls", "regression", n_components=2))
    with pytest.raises(InputError, match="two tasks"):
        qm.model("ridge")
    with pytest.raises(InputError, match="Did you mean 'logit'"):
        qm.model("logti")


def test_mse_and_r2_are_scikit_learns():
    X, y = sample()
    forecast = 0.03 * X["signal"]
    expected = approx([metrics.mean_squared_error(y, forecast), metrics.r2_score(y, forecast)])
    assert [qm.metrics.mse(y, forecast[::-1]), qm.metrics.r2(y, forecast[::-1])] == expected
    assert (
        qm.metrics.score_table(y, {"f": forecast}, 0, "regression").loc["f", ["mse", "r2"]].tolist()
        == expected
    )
    assert np.isnan(qm.metrics.r2([0.1] * 3, [0, 1, 2]))


def test_each_pruned_tree_has_its_leaves_and_scikit_learns_error():
    X, y = sample(dates=80, strength=2)
    tree = DecisionTreeRegressor(min_samples_leaf=5, random_state=0)
    table = diagnostics.pruning_curve(tree, X, y, KFold(2), max_leaves=4)
    assert table.index[0] == 1 and 3 <= len(table) <= 4
    for leaves, row in table.iterrows():
        assert tree.set_params(ccp_alpha=row["ccp_alpha"]).fit(X, y).get_n_leaves() == leaves
        errors = cross_val_score(tree, X, y, cv=KFold(2), scoring="neg_mean_squared_error")
        assert row["test"] == approx(-errors.mean())
    ready = diagnostics.pruning_curve(qm.model("tree", "regression"), X, y, KFold(2), max_leaves=4)
    assert ready["ccp_alpha"].tolist() == approx((table["ccp_alpha"] / y.var(ddof=0)).tolist())


def test_flexibility_trades_bias_for_variance():
    X, y = sample(dates=200, strength=3)
    table = diagnostics.bias_variance_curve(
        DecisionTreeRegressor(), X, y, "min_samples_leaf", [200, 1], draws=8
    )
    assert table["variance"].is_monotonic_increasing and table["bias2_and_noise"].is_monotonic_decreasing
    assert figures.plot_bias_variance(table, axes()).lines[2].get_ydata() == approx(table["error"])


def axes():
    return Figure().add_subplot()


def test_decision_regions_ring_the_support_vectors_and_shade_the_predictions():
    X, y = sample("classification", 60, strength=3)
    X = X.iloc[:, :2]
    fitted = SVC(kernel="linear").fit(X, y)
    ax = figures.plot_decision_regions(fitted, X, y, ax=axes())
    assert sorted(ax.collections[-1].get_offsets()[:, 0]) == sorted(fitted.support_vectors_[:, 0])
    assert ax.images[0].get_array()[100, [0, -1]].tolist() == [0, 1]


def test_a_dendrogram_colours_as_many_clusters_as_asked_for():
    ax = figures.plot_dendrogram(correlated()[0], n_clusters=4, ax=axes())
    assert len({line.get_color() for line in ax.lines}) == 4 + 1  # and grey above the cut


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: qm.models.PCA(2.5).fit(X), "whole number"),
        (lambda X, y: qm.models.Regimes(method="wart").fit(X), "Did you mean 'ward'"),
        (lambda X, y: qm.models.Regimes(method="ward").fit(np.arange(10_001.0)[:, None]), "kmeans"),
        (lambda X, y: diagnostics.loadings(qm.model("ols").fit(X, y)), "no principal components"),
        (lambda X, y: diagnostics.subset_path(qm.model("ols"), X, y), "stepwise"),
        (lambda X, y: diagnostics.pruning_curve(qm.model("adaboost", "regression"), X, y), "single tree"),
        (lambda X, y: figures.plot_decision_regions(qm.model("logit"), X, y > 0), "Call fit"),
        (
            lambda X, y: figures.plot_decision_regions(SVC().fit(X, y > 0), X, y > 0, ["no", "other"]),
            "Choose",
        ),
    ],
)
def test_a_mistake_names_its_remedy(call, message):
    with pytest.raises(InputError, match=message):
        call(*sample(dates=30))
