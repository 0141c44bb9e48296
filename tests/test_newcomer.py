"""The habits of a pandas user either work, or are refused briefly with advice that works."""

import pickle
import traceback

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import quantml as qm

MEMBERS = pd.DataFrame(
    {"B": [True, True, False], "A": [False, True, True]},
    pd.to_datetime(["2020-01-31", "2020-02-28", "2020-03-31"]),
)


@pytest.fixture
def data(tmp_path):
    return qm.Data(tmp_path)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: np.where(x > 0, 1, 0), r"qm\.where"),
        (lambda x: x - np.mean(x), r"\.rolling\(n\)\.mean\(\)"),
        (lambda x: np.clip(x, 0, 1), r"own \.clip"),
        (lambda x: LinearRegression().fit(x, x), r"\.as_of\(\)"),
        (lambda x: qm.metrics.sharpe(x), r"\.as_of\(\)"),
    ],
)
def test_a_feature_is_never_taken_for_an_array(data, mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake(data["sample/Mkt"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: qm.metrics.mse([1, 2], [1, 2, 3]),
        lambda: qm.sizing.TopN(0),
        lambda: qm.sizing.LongShort(0.1),
        lambda: qm.month_ends("2020", "2010"),
        lambda: qm.ahead(pd.Series([1.0]), 1),
    ],
)
def test_a_refusal_shows_only_the_users_lines(mistake, monkeypatch):
    monkeypatch.delenv("QUANTML_DEBUG", raising=False)
    with pytest.raises(qm.QuantmlError) as caught:
        mistake()
    assert {frame.filename for frame in traceback.extract_tb(caught.value.__traceback__)} == {__file__}


def test_metrics_can_be_sent_to_workers():
    assert pickle.loads(pickle.dumps(qm.metrics.mse)) is qm.metrics.mse


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        ([MEMBERS], {}),
        ([MEMBERS.stack()], {}),
        ([MEMBERS[::-1].astype(int)], {"kind": "membership"}),
        ([MEMBERS.astype(float).where(MEMBERS)], {"kind": "membership"}),
        ([MEMBERS[2:], MEMBERS[:2]], {}),
    ],
)
def test_each_row_of_a_wide_membership_holds_from_its_date(data, frames, options):
    for frame in frames:
        data.add("my/member", frame, **options)
    held = data["my/member"].at(["2020-02-27", "2020-02-28", "2020-03-30", "2020-03-31", "2023-01-01"])
    members = ["".join(sorted(row.index[row == 1])) for _, row in held.iterrows()]
    assert members == ["B", "AB", "AB", "A", "A"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (MEMBERS * 2, {"kind": "membership"}, "true or false"),
        (MEMBERS.iloc[[0, 0, 1]], {}, "twice"),
        (MEMBERS.reset_index(drop=True), {}, "dates as its index"),
        (MEMBERS.to_period("M").to_timestamp(), {}, "starts of months"),
    ],
)
def test_a_doubtful_wide_membership_is_refused(data, frame, options, message):
    with pytest.raises(qm.QuantmlError, match=message):
        data.add("my/member", frame, **options)


def test_half_a_name_is_answered_with_the_whole(data):
    data.add("yahoo/returns", MEMBERS / 100, "M", kind="returns")
    for name, advice in {"Mkt": "sample/Mkt", "yahoo/price": 'kind="raw"', "yahoo": "yahoo/returns"}.items():
        with pytest.raises(KeyError, match=advice):
            data[name]


def test_models_on_the_same_inputs_share_one_table_of_standard_errors(data, tmp_path):
    market = data["sample/Mkt"]
    qm.Study(
        features={"trend": market.compound(6)},
        target=qm.ahead(market, 1),
        models={"ols": qm.model("ols"), "ridge": qm.model("ridge", "regression", alpha=50)},
        decide=qm.month_ends("2000", "2011"),
        refit=qm.year_ends("2010"),
    ).run().report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("(intercept)") == 1
