from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats

from quantml import metrics as m
from quantml.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
DATES = pd.date_range("2000-01-31", periods=60, freq="ME")


def frame(*rows):
    return pd.DataFrame(list(rows), DATES[: len(rows)], dtype=float)


@pytest.fixture
def market():
    rng = np.random.default_rng(0)
    signal = pd.DataFrame(rng.normal(size=(60, 23)), DATES).add_prefix("firm")
    returns = 0.01 * signal + 0.03 * rng.normal(size=signal.shape)
    return signal.mask(rng.random(signal.shape) < 0.1), returns.mask(rng.random(signal.shape) < 0.05)


def test_rank_ic_is_spearman_in_any_layout_and_order(market):
    signal, returns = market[0].round(), market[1].round(2)
    expected = signal.corrwith(returns, axis=1, method="spearman")
    np.testing.assert_allclose(m.rank_ic(signal, returns.iloc[::-1, ::-1]), expected, atol=1e-12)
    shuffled = signal.stack().dropna().sample(frac=1, random_state=0)
    np.testing.assert_allclose(m.rank_ic(shuffled, returns.stack().swaplevel()), expected, atol=1e-12)


def test_the_t_is_newey_wests_with_lags_that_follow_the_horizon(market):
    ics = m.rank_ic(*market).to_numpy()
    for horizon, lags in [(1, 3), (4, 9)]:
        fit = sm.OLS(ics, np.ones(60)).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
        assert m.ic_summary(*market, horizon=horizon)["t"] == approx(fit.tvalues[0])


def test_the_p_value_is_that_of_the_cosine_variance(market):
    ics = m.rank_ic(*market).to_numpy()
    cosines = np.cos(np.pi * np.outer(np.arange(60) + 0.5, [1, 2]) / 60)  # one for every two horizons
    rho = (12 - 1) / (12 + 1)
    spectrum = (1 - rho) ** 2 / (1 + rho**2 - 2 * rho * np.cos(np.pi * np.array([1, 2]) / 60))
    t = ics.mean() / np.sqrt(np.mean(2 / 60 * (ics @ cosines) ** 2 / spectrum) / 60)
    assert m.ic_summary(*market, horizon=12)["p_value"] == approx(2 * stats.t.sf(abs(t), 2))


def test_decay_finds_the_lag_at_which_a_signal_pays(market):
    signal = market[0]
    decay = m.ic_decay(signal, signal.shift(2), [0, 2, 99])
    assert decay.loc[2, "mean"] == approx(1)
    assert abs(decay.loc[0, "mean"]) < 0.1
    assert decay["n"].tolist() == [58, 58, 0]


def test_quantiles_are_qcuts_and_formed_before_returns_are_known(market):
    signal, returns = market
    expected = [returns.loc[day].groupby(pd.qcut(signal.loc[day], 4, labels=False)).mean() for day in DATES]
    np.testing.assert_allclose(m.quantile_returns(signal, returns, 4)[[1, 2, 3, 4]], expected)


def test_equal_scores_have_no_spread_in_any_order():
    for returns in permutations([-0.04, -0.02, 0.02, 0.04]):
        row = m.quantile_returns(frame([1, 1, 1, 1]), frame(returns), 2).iloc[0]
        assert row["spread"] == 0 and row["tied"]
    assert m.rank_ic(frame([1, 1]), frame([0.1, 0.2])).isna().all()


def test_a_tie_across_a_cut_is_the_mean_over_every_way_to_break_it():
    returns = frame([0.01, 0.07, -0.03, 0.02, 0.2, -0.1])
    broken = [
        m.quantile_returns(frame([0, *tie, 8, 9]), returns, 3)[[1, 2, 3]] for tie in permutations([1, 2, 3])
    ]
    shared = m.quantile_returns(frame([0, 2, 2, 2, 8, 9]), returns, 3)
    np.testing.assert_allclose(shared[[1, 2, 3]], np.mean(broken, axis=0))
    assert not shared["tied"].any()


def test_the_quantile_table_counts_hits_and_new_members():
    signal = frame([1, 2, 3, 4], [1, 3, 2, 4], [1, 3, 2, 4], [1, np.nan, np.nan, np.nan])
    returns = frame([-0.1, 0.1, 0.1, 0.3], [-0.1, 0.1, -0.1, 0.1], [0.1, -0.1, 0.1, -0.1], [9, 9, 9, 9])
    table = m.quantile_table(signal, returns, 2)
    assert table["mean"].tolist() == approx([0, 0.2 / 3, 0.2 / 3])
    assert table["hit_rate"].tolist() == approx([0.5, 2 / 3, 2 / 3])
    assert table["turnover"].tolist() == [0.25] * 3
    assert table["n"].tolist() == [3] * 3


def test_the_callers_frames_are_left_alone(market):
    copies = [one.copy() for one in market]
    m.quantile_table(*market)
    assert all(one.equals(copy) for one, copy in zip(market, copies, strict=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, r: m.rank_ic(s["firm0"], r), "date by entity"),
        (lambda s, r: m.rank_ic(s, r.add_prefix("x")), "share no label"),
        (lambda s, r: m.rank_ic(pd.concat([s.stack()] * 2), r), "twice"),
        (lambda s, r: m.ic_decay(s, r, [-1]), "at least 0"),
        (lambda s, r: m.quantile_returns(s, r, 1), "at least 2"),
    ],
)
def test_bad_panels_are_refused_with_the_cause(market, call, message):
    with pytest.raises(InputError, match=message):
        call(*market)


def test_decay_ranks_each_pair_of_dates_among_the_entities_that_both_have():
    rng, dates = np.random.default_rng(0), pd.date_range("2020-01-31", periods=12, freq="ME")
    signal, returns = (pd.DataFrame(rng.normal(size=(12, 30)), dates) for _ in range(2))
    signal, returns = (side.mask(rng.random(side.shape) < 0.2) for side in (signal.round(1), returns))
    decay = m.ic_decay(signal, returns, [3, 0, 1])
    for lag in (3, 0, 1):
        ics = signal.iloc[: 12 - lag].corrwith(
            returns.shift(-lag).iloc[: 12 - lag], axis=1, method="spearman"
        )
        assert decay.loc[lag, ["mean", "n"]].tolist() == pytest.approx([ics.mean(), 12 - lag])
