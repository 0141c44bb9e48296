import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_series_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import quantml as qm
from quantml.errors import InputError, UnknownNameError
from tests import economy


@pytest.fixture(scope="module")
def facts():
    return economy.frames()


@pytest.fixture(scope="module")
def data(facts, tmp_path_factory):
    return economy.store(tmp_path_factory.mktemp("economy"), facts)


def test_a_pattern_gives_a_mapping_of_the_names_that_match(data):
    block = data["db/*"]
    assert list(block) == ["gone", "jobs", "late", "prices", "sales", "short"]
    assert list(data["db/s*"]) == ["sales", "short"]
    assert "db/jobs" in block
    assert list({**block[["jobs"]].lags(3)}) == ["jobs", "jobs_lag1", "jobs_lag2"]
    assert list({"gdp": data["q/gdp"]} | block.drop("gone", "db/late", "short")) == [
        "gdp",
        "jobs",
        "prices",
        "sales",
    ]
    assert "late" not in block.as_of("2001-12-31")
    assert block.as_of("2003-06-10").iloc[-1].dropna().index.tolist() == ["jobs", "late", "short"]


def test_the_seven_transform_codes_of_a_file(tmp_path):
    levels = pd.Series([2.0, 3.0, 6.0, 8.0])
    rows = [f"{month}/1/2020" + f",{level}" * 7 for month, level in enumerate(levels, 1)]
    (tmp_path / "2020-05.csv").write_text(
        "\n".join(["sasdate,A,B,C,D,E,F,G", "Transform:,1,2,3,4,5,6,7", *rows])
    )
    data = qm.Data()
    data.import_files(tmp_path / "2020-05.csv")
    expected = [8, 2, -1, np.log(8), np.log(8 / 6), np.log(8 / 6 / 2), 1 / 3 - 1]
    assert data["fred_md/*"].transformed().as_of().iloc[-1].tolist() == pytest.approx(expected)
    assert data["fred_md/*"].transformed({"A": 2}).as_of()["A"].iloc[-1] == 2


def test_outliers_are_judged_inside_each_vintage():
    data, months = qm.Data(), pd.period_range("2000-01", periods=40, freq="M")
    values = np.r_[np.tile([0.0, 1.0], 6), 12, np.tile([-5.0, 5.0], 14)[1:]]
    data.add(
        "a/x", pd.DataFrame({"period": months, "known_at": months.end_time.normalize(), "value": values})
    )
    clean = data["a/*"].without_outliers()["x"]
    assert clean.at(["2000-12-31", "2001-01-31", "2003-04-30"]).tolist() == pytest.approx(
        [1, np.nan, 5], nan_ok=True
    )
    assert clean.as_of()["2001-01"] == 12


@pytest.mark.parametrize(
    ("date", "names"),
    [
        ("2000-12-20", ["gone", "jobs", "prices", "sales"]),
        ("2003-06-20", ["jobs", "late", "prices", "sales"]),
    ],
)
def test_factors_are_the_principal_components_of_the_series_that_span_the_vintage(data, facts, date, names):
    table = pd.DataFrame({name: economy.vintage(facts, f"db/{name}", date) for name in names})
    expected = PCA(2).fit_transform(scale(table.ffill(limit=2).iloc[-60:]))
    factors = data["db/*"].factors(2, window=60)
    found = factors.as_of(date)
    np.testing.assert_allclose(found * np.sign(found.iloc[0] / expected[0]), expected, atol=1e-9)
    dates = pd.date_range(end=date, periods=8, freq="20D")
    assert factors["factor2"].lag(1).at(dates).iloc[-1] == found["factor2"].iloc[-2]


def test_a_factor_keeps_its_sign_from_vintage_to_vintage(data):
    block = qm.FeatureBlock({"jobs": data["db/jobs"], "idle": -data["db/prices"]})  # no loading is the larger
    factor = block.factors(1)["factor1"]
    assert (
        len({np.sign(factor.as_of(date)["1996-06"]) for date in pd.date_range("2000", "2004", freq="QE")})
        == 1
    )


def test_a_view_of_the_past_gives_the_same_factors(data):
    whole, cut = (view["db/*"].without_outliers(2).factors(2) for view in (data, data.as_of("2001-09-30")))
    assert_series_equal(whole["factor2"].as_of("2001-09-30"), cut["factor2"].as_of(), check_exact=True)


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda data: data["none/*"], UnknownNameError, "No stored name matches"),
        (lambda data: data["db/*"]["job"], UnknownNameError, "jobs"),
        (lambda data: data["db/*"].transformed(), InputError, "'gone' has no transform code"),
        (lambda data: data["db/j*"].transformed({"jobs": 8}), InputError, "from 1 to 7"),
        (lambda data: data["db/*"].lags(2).transformed(), InputError, "transform code"),
        (lambda data: data["db/*"].lags(0), InputError, "n"),
        (lambda data: data["db/*"].lags(10**6), InputError, "Take fewer"),
        (lambda data: data["db/*"].lags(2).lags(2), InputError, "once"),
        (lambda data: data["db/*"].factors(7), InputError, "6 series cannot give 7"),
        (lambda data: data["db/*"].without_outliers(0), InputError, "above 0"),
        (lambda data: qm.FeatureBlock(data["db/*"] | data["q/*"]).factors(1), InputError, "one frequency"),
    ],
)
def test_what_cannot_be_is_refused(data, ask, error, message):
    with pytest.raises(error, match=message):
        ask(data)
