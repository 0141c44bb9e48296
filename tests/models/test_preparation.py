import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from quantml import models
from quantml.errors import InputError
from quantml.models.linear import Components
from tests.models.samples import sample

STEPS = [
    models.DropMissing(),
    models.DropConstant(),
    models.DropCollinear(),
    models.Winsorize(),
    models.Regimes(),
    models.Regimes(method="ward"),
    models.PCA(),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "step",
    [*STEPS, models.Trimmed(LinearRegression()), models.StepwiseRegressor(), Components(2), models.Probit()],
    ids=repr,
)
def test_scikit_learns_checks_pass(step):
    assert [
        one["check_name"] for one in check_estimator(step, on_fail=None) if one["status"] == "failed"
    ] == []


def test_steps_keep_names_and_rows():
    X, y = sample(gaps=True)
    X, y = X[:200].copy(), y[:200]
    X["copy"] = -2 * X["signal"]
    before = X.copy()
    steps = make_pipeline(
        *STEPS[:4], models.impute(), models.standardize(), models.forest_selector("regression", 1)
    )
    prepared = steps.fit_transform(X, y)
    assert list(steps[:3].transform(X)) == ["signal", "noise[1]", "other"]
    assert list(prepared) == list(steps.get_feature_names_out()) == ["signal"]
    assert prepared.index.equals(X.index)
    assert X.equals(before)


def test_winsorising_uses_the_training_limits_and_spares_flags():
    train = pd.DataFrame({"a": [1.0, 2, 3, np.nan], "flag": [0, 0, 0, 1]})
    test = pd.DataFrame({"a": [-9, 9, np.nan], "flag": [1, 0, 1]})
    clipped = models.Winsorize(deviations=1).fit(train).transform(test)
    assert clipped["a"].tolist() == approx([1, 3, np.nan], nan_ok=True)
    assert clipped["flag"].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "settings", [{"percentiles": (0.01, 0.99)}, {"percentiles": 5}, {"deviations": 2, "percentiles": (1, 99)}]
)
def test_ambiguous_limits_are_refused(settings):
    with pytest.raises(InputError, match="percentiles"):
        models.Winsorize(**settings).fit(sample()[0])


def test_trimming_removes_training_rows_only():
    X = pd.DataFrame({"x": np.r_[np.arange(30.0), 1000]})
    y = 2 * X["x"].clip(upper=30)
    fitted = models.Trimmed(LinearRegression()).fit(X, y)
    assert fitted.n_trimmed_ == 1
    assert fitted.predict(X) == approx(2 * X["x"])


def test_regimes_are_numbered_from_low_to_high():
    X = pd.DataFrame({"noise": [9, 1, 5, 3, 7, 2], "level": [50, 0, 100, 1, 51, 101]})
    regimes = models.Regimes(3, columns=["level"]).fit_transform(X).filter(like="regime")
    assert regimes.idxmax(axis=1).str[-1].tolist() == list("213123")


def test_regimes_take_one_column_by_its_name():
    X = pd.DataFrame({"rate": [0.0, 0.1, 5.0, 5.1], "other": [1.0, 9.0, 1.0, 9.0]})
    assert models.Regimes(2, "rate").fit_transform(X)["regime_2"].tolist() == [0, 0, 1, 1]
