"""A finished fit forecasts other rows as the plain fit does, without its search."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import quantml as qm
from quantml.facts.labels import Labels
from quantml.walkforward import loop
from quantml.walkforward.rows import Rows


def searched(estimator, **grid):
    return make_pipeline(SimpleImputer(), StandardScaler(), GridSearchCV(estimator, grid, cv=2))


@pytest.mark.parametrize(
    ("model", "made"),
    [
        (searched(Ridge(), alpha=[0.1, 10]), "from slopes"),
        (make_pipeline(SimpleImputer(), Lasso(0.01, tol=1e-12)), "from slopes"),
        (searched(DecisionTreeRegressor(), max_depth=[1, 3]), "without its search"),
        (searched(LogisticRegression(), fit_intercept=[True, False]), "without its search"),
        (make_pipeline(SimpleImputer(), LassoCV(alphas=[0.01, 0.1], cv=2)), "either way"),
    ],
)
@pytest.mark.parametrize("half_life", [None, 20])
def test_a_replayed_fit_forecasts_as_the_plain_one(model, made, half_life):
    rng, day = np.random.default_rng(0), np.arange(80, dtype=np.int32) * 30
    X = rng.normal(5, 1, (80, 3))
    y = (X @ [1, -1, 0] + rng.normal(size=80) > 0).astype(float)
    X[rng.random(X.shape) < 0.05] = np.nan
    rows = Rows(day, X, list("abc"), pd.to_datetime(day, unit="D"), Labels(day + 30, y))
    run = loop.run(model, rows, day[[50, 60, 70]], half_life=half_life, tune_days=day[[50, 70]], n_jobs=1)
    for when in day[[50, 65]].tolist():
        quick, everything = run.forecaster_on(when), rows.frame(slice(None))
        pd.testing.assert_frame_equal(
            quick.forecast(everything), run.fit_on(when).forecast(everything), rtol=1e-4
        )
        if made == "from slopes":
            assert quick.estimator is None
        elif made == "without its search":
            assert not isinstance(quick.estimator[-1], GridSearchCV)


def test_the_training_errors_of_a_fast_ridge_are_those_of_its_estimators():
    market = qm.Data()["sample/Mkt"]
    features, models = {"a": market.compound(3), "b": market}, {"ridge": qm.model("ridge", "regression")}
    study = qm.Study(
        features, qm.ahead(market, 1), models, qm.month_ends("1990", "2001"), qm.year_ends("2000")
    )
    explanation, frame = study.run().explain(), study.frame()
    date, (rows, error, _) = next(explanation.errors().iterrows())
    train = frame.iloc[: int(rows)]
    fitted = explanation.estimator(date).predict(train[["a", "b"]])
    assert error == pytest.approx(((fitted - train["outcome"]) ** 2).mean(), rel=1e-9)
