"""The screen of many features, against pandas, statsmodels and the single-signal functions."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import quantml as qm
from quantml.errors import InputError


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([pd.date_range("2020-01-31", periods=30, freq="ME"), range(50)])
    y = pd.Series(rng.normal(size=len(index)), index)
    X = pd.DataFrame(rng.normal(size=(len(index), 3)), index, ["good", "noise", "gappy"])
    X["good"] += y / 2
    X = X.assign(tied=X["good"].round(), gappy=X["gappy"].mask(rng.random(len(y)) < 0.3), empty=np.nan)
    missing = rng.random(len(y)) < np.repeat(rng.choice([0, 0.05, 0.4], 30), 50)
    return X, y.mask(missing), pd.Series(np.tile(["odd", "even"], len(y) // 2), index)


def test_every_table_agrees_with_a_plain_computation(panel):
    X, y, groups = panel
    found = qm.metrics.screen(X.sample(frac=1, random_state=0), y, by=groups, lags=[0, 2])
    for name in X.columns[:-1]:
        x, row = X[name], found.table.loc[name]
        ic, summary = qm.metrics.rank_ic(x, y), qm.metrics.ic_summary(x, y)
        np.testing.assert_allclose(found.ic[name], ic)
        expected = [ic.mean(), ic.mean() / ic.std(), summary["t"], summary["p_value"], x.notna().mean()]
        assert row[["ic", "icir", "t", "p_value", "coverage"]].tolist() == pytest.approx(expected)
        np.testing.assert_allclose(found.decay.loc[name], qm.metrics.ic_decay(x, y, [0, 2])["mean"])
        np.testing.assert_allclose(found.by_period.loc[name], ic.groupby(ic.index.year).mean())
        odd = qm.metrics.rank_ic(x[groups == "odd"], y).mean()
        assert found.by_group.loc[name, "odd"] == pytest.approx(odd)
    assert found.table.loc["noise", "turnover"] == pytest.approx(
        qm.metrics.quantile_table(X["noise"], y).loc[5, "turnover"]
    )
    ranks = X.groupby(level=0).rank(pct=True)
    np.testing.assert_allclose(found.correlation, ranks.corr(), atol=0.01)
    assert found.table.loc["good", "most_like"] == "tied"
    q_values = multipletests(found.table["p_value"].dropna(), method="fdr_bh")[1]
    np.testing.assert_allclose(found.table["q_value"].dropna(), q_values)
    assert list(found.table.query("discovery").index) == ["good", "tied"]
    assert found.table.loc["empty", ["coverage", "n"]].tolist() == [0, 0]
    assert "2 pass at a false discovery rate of 0.05" in repr(found)


def test_features_are_screened_on_a_studys_rows_whenever_each_begins():
    data = qm.Data().simulate(assets=60, periods=60)
    returns, decide = data["sim/returns"], qm.month_ends("1900")
    features = {"x1": data["sim/x1"], "late": returns.rank().rolling(24).mean()}
    target, options = qm.forward_return(returns), {"universe": data["sim/index"], "fill": "same_close"}
    found = qm.screen(features, target, decide, by=data["sim/x2"] > 0, **options)
    for name, feature in features.items():
        rows = qm.Study({name: feature}, target, {"m": feature}, decide, **options).frame()
        ic = qm.metrics.rank_ic(rows[name], rows["outcome"]).dropna()
        assert found.table.loc[name, ["ic", "n"]].tolist() == pytest.approx([ic.mean(), len(ic)])
    assert found.table.loc["x1", "n"] > found.table.loc["late", "n"]
    assert list(found.by_group) == [0, 1]
    with pytest.raises(InputError, match="on a panel"):
        qm.screen({"m": data["sim/market"]}, qm.forward_return(data["sim/market"]), decide)


@pytest.mark.parametrize("options", [{"fdr": 5}, {"lags": 3}, {"lags": [-1]}, {"period": "decade"}])
def test_bad_options_are_refused(panel, options):
    with pytest.raises(InputError):
        qm.metrics.screen(*panel[:2], **options)
