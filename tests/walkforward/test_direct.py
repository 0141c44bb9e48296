import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import quantml as qm
from quantml.clock import periods
from quantml.facts.labels import Labels
from quantml.walkforward import fitting, loop
from quantml.walkforward.rows import Rows


@pytest.mark.parametrize(
    ("model", "has_gaps"),
    [
        (qm.model("ridge", "regression", alpha=[1e3, 30.0, 1.0], cv=2), True),
        (make_pipeline(StandardScaler(), RidgeCV([1.0, 30.0, 1e3], cv=2)), False),
        (Ridge(5.0), False),
    ],
)
def test_ridge_with_more_columns_than_rows_is_what_the_plain_loop_gives(model, has_gaps, monkeypatch):
    rng, dates = np.random.default_rng(0), pd.date_range("2000", periods=60, freq="ME")
    X = rng.normal(size=(60, 1)) * rng.normal(size=160) + rng.normal(3, 1, size=(60, 160))
    y = X[:, :5].sum(axis=1) + rng.normal(size=60)
    if has_gaps:
        X[rng.random(X.shape) < 0.05], X[:55, 7], X[:, 8] = np.nan, np.nan, 0.1
    day = periods.to_days(dates)
    rows = Rows(day, X, [f"x{column}" for column in range(160)], dates, Labels(day + 40, y))
    settings = {"tune_days": day[[45, 55]], "n_jobs": 1}
    plain = loop.run(model, rows, day[45::5], fast=False, **settings)
    monkeypatch.setattr(fitting.Job, "fit", lambda *_: pytest.fail("a fit fell back"))
    fast = loop.run(model, rows, day[45::5], **settings)
    for table in ("forecasts", "folds", "coefficients"):
        pd.testing.assert_frame_equal(getattr(fast, table), getattr(plain, table), atol=1e-9)
