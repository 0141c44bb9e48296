"""Alpha158 against Qlib's own values, and on bars with a split."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError


def test_all_158_agree_with_qlib_on_real_bars(reference):
    """By feature, Qlib 0.9.7's mean, standard deviation and last value for three stocks in 2015."""
    expected = json.loads((Path(__file__).parent / "reference/alpha158.json").read_text())
    bars = pd.read_parquet(reference / "equity/prices/sp500_ohlcv_adjusted_2013_2018.parquet")
    bars, data = bars.query("ticker in ['TMO', 'V', 'WEC']"), qm.Data()
    data.import_files(bars.assign(vwap=bars[["high", "low", "close"]].mean(axis=1)), name="sp")
    X = qm.library.alpha158(data, "sp").at(bars["date"][bars["date"].dt.year == 2015])
    assert list(X) == list(expected)
    found = np.array([X.mean(), X.std(), X.iloc[-1]]).T
    np.testing.assert_allclose(found, list(expected.values()), rtol=1e-4, atol=2e-5)


def test_a_split_moves_no_feature_and_a_study_runs_without_a_vwap():
    rng, days = np.random.default_rng(0), pd.bdate_range("2020-01-06", periods=110)
    index = pd.MultiIndex.from_product([list("abc"), days], names=["ticker", "date"])
    close = (40 + rng.integers(-2, 3, len(index)).cumsum() / 4).round(2)  # with many ties
    bars = pd.DataFrame({"open": close + 0.25, "high": close + 0.5, "low": close - 1, "close": close}, index)
    bars = bars.assign(adj_close=close, volume=rng.integers(1e6, 2e6, len(index)).astype(float))
    split, before = bars.copy(), index.get_level_values(1) < days[80]
    split.loc[before, ["open", "high", "low", "close"]] *= 2
    split.loc[before, "volume"] /= 2
    data = qm.Data()
    data.import_files(bars.reset_index(), name="plain")
    data.import_files(split.reset_index(), name="split", kind="raw")
    features = qm.library.alpha158(data, "split")
    X = features.at(days[70:])
    pd.testing.assert_frame_equal(X, qm.library.alpha158(data, "plain").at(days[70:]))
    assert list(X.columns[X.isna().all()]) == ["VWAP0"]
    ranks = bars["close"].unstack(0).rolling(20).rank(pct=True)
    np.testing.assert_allclose(X["RANK20"].unstack(), ranks[70:])
    model, target = {"ridge": qm.model("ridge", "regression")}, qm.forward_return(data["split/returns"])
    forecasts = qm.Study(features, target, model, days, days[[100]]).run().forecasts
    assert forecasts["ridge"].notna().all()
    with pytest.raises(InputError, match="no sample/returns"):
        qm.library.alpha158(data, "sample")
