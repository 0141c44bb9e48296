"""The ready forests and boosting, which take histogram trees on many rows."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.models import histogram, search
from quantml.walkforward.fast import design, sharing
from quantml.walkforward.fast import search as engine
from tests.walkforward.twins import compare, make_rows


def sample(rows, classes=0):
    random = np.random.default_rng(rows)
    X = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    y = 1e-3 * (X["a"] * X["b"] + np.sin(2 * X["a"]) + random.normal(size=rows))
    return X, np.digitize(y, [-5e-4, 8e-4][: classes - 1]) if classes else y


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("name", ["random_forest", "gradient_boosting"])
def test_the_test_error_holds(name, classes):
    task = "classification" if classes else "regression"
    model = qm.model(name, task, n_estimators=12, max_depth=4, max_features=2)
    exact, (X, y), (later, outcome) = model[-1], sample(10_000, classes), sample(5_000, classes)
    binned = model.fit(X, y)
    assert type(binned[-1]).__name__.startswith("Histogram")

    def error(fitted):
        if not classes:
            return ((fitted.predict(later) - outcome) ** 2).mean()
        return ((fitted.predict_proba(later) - np.eye(classes)[outcome]) ** 2).mean()

    assert error(binned) < 1.02 * error(exact.fit(X, y))


@pytest.mark.parametrize(
    ("rows", "settings", "is_binned"),
    [
        (9_999, {}, False),
        (10_000, {"max_depth": [2, None]}, True),
        (10_000, {"criterion": "poisson"}, False),
        (10_000, {"min_samples_leaf": [5, 0.01]}, False),
    ],
)
def test_settings_that_histogram_trees_cannot_honour_keep_exact_ones(rows, settings, is_binned):
    last = qm.model("bagging", "regression", **settings).estimator_for(rows)[-1]
    assert isinstance(last, histogram.HistogramRegressor) == is_binned


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gradient_boosting", {"max_depth": 2, "n_estimators": [1, 4]}),
        ("random_forest", {"max_depth": [1, None], "n_estimators": 2}),
        ("bagging", {"max_depth": 2, "n_estimators": 2}),
    ],
)
def test_the_engine_changes_trees_where_the_plain_loop_does(name, settings, monkeypatch):
    for module in (search, design, sharing, engine):
        monkeypatch.setattr(module, "MANY_ROWS", 102)
    model, days = qm.model(name, "regression", cv=2, **settings), np.array([11_500, 11_530])
    assert compare(model, make_rows(entities=2), days, 1e-12, by_engine=True) == 0
