"""The figures printed in An Introduction to Statistical Learning, through our own interface."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import quantml as qm
from quantml.metrics import diagnostics


@pytest.fixture
def islr(reference):
    return lambda name: pd.read_csv(reference / "equity" / "islr" / f"{name}.csv")


def test_advertising_regression(islr):
    data = islr("Advertising")
    X, y = data[["TV", "Radio", "Newspaper"]], data["Sales"]
    summary = diagnostics.regression_summary(X, y)
    published = approx([2.93889, 0.045765, 0.188530, -0.001037], rel=1e-6, abs=1e-6)
    assert summary.coefficients["coefficient"].tolist() == published
    assert (
        diagnostics.coefficients(qm.model("ols", "regression").fit(X, y))["coefficient"].tolist() == published
    )
    assert summary.coefficients["t"].round(2).tolist() == [9.42, 32.81, 21.89, -0.18]
    assert summary.statistics["r2"] == approx(0.89721, abs=5e-6)
    assert summary.statistics["f"] == approx(570.27, abs=5e-3)
    assert summary.statistics["rse"] == approx(1.69, abs=5e-3)


def test_default_on_balance(islr):
    data = islr("Default")
    X, y = data[["balance"]], data["default"]
    summary = diagnostics.classification_summary(X, y).coefficients
    assert summary["se"].iloc[0] == approx(0.3612, abs=5e-5)
    for table in (summary, diagnostics.coefficients(qm.model("logit", "classification").fit(X, y))):
        assert table["coefficient"].iloc[0] == approx(-10.6513, abs=5e-5)
        assert table.loc["balance", "coefficient"] == approx(0.005499, abs=5e-7)


@pytest.mark.parametrize("criterion", ["cp", "aic", "bic", "adjusted_r2", "deviance"])
def test_credit_forward_selection(islr, criterion):
    data = islr("Credit")
    X = pd.get_dummies(data.drop(columns=["ID", "Balance"]), drop_first=True)
    fitted = qm.model("stepwise", "regression", criterion=criterion).fit(X, data["Balance"])
    assert fitted[-1].steps_["feature"][:4].tolist() == ["Rating", "Income", "Student_Yes", "Limit"]


def test_credit_hybrid_selection_finds_the_best_subset_of_four(islr):
    data = islr("Credit")
    X = pd.get_dummies(data.drop(columns=["ID", "Balance"]), drop_first=True)
    for direction in ("hybrid", "backward"):
        fitted = qm.model("stepwise", "regression", direction=direction).fit(X, data["Balance"])
        kept = diagnostics.kept_features(fitted).query("kept").index
        assert set(kept) == {"Cards", "Income", "Student_Yes", "Limit"}


def test_hitters_tree(islr):
    data = islr("Hitters").dropna()
    fitted = qm.model("tree", "regression", max_leaf_nodes=3).fit(
        data[["Years", "Hits"]], np.log(data["Salary"])
    )
    nodes = diagnostics.tree_nodes(fitted)
    splits, leaves = nodes.dropna(), nodes[nodes["feature"].isna()]
    assert dict(zip(splits["feature"], splits["threshold"], strict=True)) == approx(
        {"Years": 4.5, "Hits": 117.5}
    )
    assert leaves["value"].round(3).tolist() == [5.107, 5.998, 6.740]


@pytest.mark.parametrize(
    ("columns", "accuracy"),
    [(["Lag1", "Lag2", "Lag3", "Lag4", "Lag5", "Volume"], 0.4802), (["Lag1", "Lag2"], 0.5595)],
)
def test_smarket_accuracy(islr, columns, accuracy):
    data = islr("Smarket")
    train, test = data[data["Year"] < 2005], data[data["Year"] == 2005]
    fitted = qm.model("logit", "classification").fit(train[columns], train["Direction"])
    assert (fitted.predict(test[columns]) == test["Direction"]).mean() == approx(accuracy, abs=5e-5)


def best_subsets(data, outcome, direction="best"):
    X = pd.get_dummies(data.drop(columns=outcome), drop_first=True)
    return diagnostics.subset_path(qm.model("stepwise", "regression", direction=direction), X, data[outcome])


def chosen_sizes(table):
    return [table["cp"].idxmin(), table["bic"].idxmin(), table["adjusted_r2"].idxmax()]


def test_credit_best_subsets(islr):
    table = best_subsets(islr("Credit").drop(columns="ID"), "Balance")
    assert table["features"][1:5].tolist() == [
        ("Rating",),
        ("Income", "Rating"),
        ("Income", "Rating", "Student_Yes"),
        ("Income", "Limit", "Cards", "Student_Yes"),
    ]
    assert chosen_sizes(table) == [6, 4, 7]


def test_hitters_best_forward_and_backward_subsets(islr):
    data = islr("Hitters").dropna()
    best, forward, backward = (best_subsets(data, "Salary", way) for way in ("best", "forward", "backward"))
    assert chosen_sizes(best) == [10, 6, 11]
    assert best["r2"][[1, 2, 19]].round(3).tolist() == [0.321, 0.425, 0.546]
    shared = {"Hits", "Walks", "Division_W", "PutOuts"}
    assert set(best["features"][7]) == shared | {"CAtBat", "CHits", "CHmRun"}
    assert set(forward["features"][7]) == shared | {"AtBat", "CRBI", "CWalks"}
    assert set(backward["features"][7]) == shared | {"AtBat", "CRuns", "CWalks"}
