"""Covariances against pandas and scikit-learn, and optimised weights against plain programs."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn.covariance import LedoitWolf

import quantml as qm
from quantml import sizing
from quantml.errors import InputError
from quantml.portfolio import program

MONTHS = pd.date_range("2015-01-31", periods=66, freq="ME")


def market(assets, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 0.04, (66, 1)) * rng.uniform(0.3, 1.5, assets) + rng.normal(0, 0.05, (66, assets))
    return pd.DataFrame(values, MONTHS), pd.DataFrame(rng.normal(0, 0.01, (4, assets)), MONTHS[60:64])


@pytest.mark.parametrize("assets", [5, 90])
def test_covariances_equal_those_of_other_libraries(assets):
    returns, _ = market(assets)
    decayed = np.cov(returns.T, aweights=0.5 ** (np.arange(66)[::-1] / 12))
    assert_allclose(sizing.Covariance()(returns), returns.cov(), atol=1e-14)
    assert_allclose(sizing.Covariance("exponential", 12)(returns), decayed, atol=1e-14)
    assert_allclose(
        sizing.Covariance("ledoit_wolf")(returns), LedoitWolf().fit(returns).covariance_, atol=1e-14
    )
    values, vectors = np.linalg.eigh(returns.corr())
    common = (vectors * values)[:, -2:] @ vectors[:, -2:].T
    np.fill_diagonal(common, 1)
    expected = common * np.outer(returns.std(), returns.std())
    assert_allclose(sizing.Covariance("factor", factors=2)(returns), expected, atol=1e-14)


def test_a_new_listing_keeps_its_own_variance_once_it_has_half_the_window():
    returns, _ = market(3)
    returns.iloc[:20, 0] = returns.iloc[:40, 1] = np.nan
    assert_allclose(np.diag(sizing.Covariance()(returns)), returns.var() * [1, np.nan, 1])


@pytest.mark.parametrize(("assets", "method"), [(8, "sample"), (90, "ledoit_wolf"), (900, "factor")])
def test_risk_parity_gives_each_asset_the_same_share_of_the_variance(assets, method):
    returns, scores = market(assets)
    weights = qm.Portfolio(returns, sizing.RiskParity(48, method)).weights(scores).iloc[-1]
    risk = weights * (sizing.Covariance(method)(returns.loc[: scores.index[-1]].tail(48)) @ weights)
    assert_allclose(risk, risk.mean(), rtol=1e-7)
    assert weights.sum() == approx(1)


def test_risk_parity_counts_what_it_leaves_out_and_refuses_what_it_cannot_do():
    returns, scores = market(3)
    returns.iloc[:55, 0] = np.nan
    result = qm.Portfolio(returns, sizing.RiskParity(48)).run(scores, "same_close")
    assert not result.targets[0].any() and "too few returns: 4." in result.notes[0]
    with pytest.raises(InputError, match="only 61 returns are known"):
        qm.Portfolio(returns, sizing.RiskParity()).weights(scores)
    returns[1] = -returns[2]
    with pytest.raises(InputError, match="no risk in the window"):
        qm.Portfolio(returns, sizing.RiskParity(48)).weights(scores)


def test_a_volatility_target_by_asset_scales_each_by_its_own():
    returns, scores = market(4)
    rule = sizing.VolatilityTarget(sizing.PerAsset(sizing.Switch(below=-1)), returns, 0.1, 24, by_asset=True)
    own = (returns.rolling(24).std() * 12**0.5).loc[scores.index]
    assert_allclose(rule(scores), np.sign(scores) * 0.1 / own / 4)


SECTORS = np.arange(40) % 4
LIMITS = {
    "long": (
        {"position": 0.15, "volatility": 0.14, "group_weight": (0.1, 0.3)},
        lambda w, held, index, root, sums: (
            [w >= 0, w <= 0.15, cp.sum(w) == 1, cp.norm(root @ w) <= 0.14, sums @ w <= 0.3, sums @ w >= 0.1]
        ),
    ),
    "neutral": (
        {"market_neutral": True, "leverage": 1.5, "position": 0.1, "group_weight": 0},
        lambda w, held, index, root, sums: [cp.norm1(w) <= 1.5, cp.abs(w) <= 0.1, sums @ w == 0],
    ),
    "relative": (
        {"active": 0.02, "tracking_error": 0.012, "group_active": {1: 0.005}, "turnover": 0.2},
        lambda w, held, index, root, sums: [
            *(w >= 0, cp.sum(w) == 1, cp.abs(w - index) <= 0.02, cp.norm(root @ (w - index)) <= 0.012),
            *(cp.abs(sums[1] @ (w - index)) <= 0.005, cp.norm1(w - held) <= 0.2),
        ],
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_optimize_equals_a_program_written_out_for_the_drifted_book(name, monkeypatch):
    (returns, scores), (limits, written) = market(40), LIMITS[name]
    rule = sizing.Optimize(4, turnover_penalty=0.002, groups=dict(enumerate(SECTORS)), **limits)
    weights = qm.Portfolio(returns, rule).weights(scores, "same_close")
    day, before = scores.index[-1], weights.iloc[-2]
    held = (before * (1 + returns.loc[day]) / (1 + before @ returns.loc[day])).to_numpy()
    root = np.linalg.cholesky(12 * LedoitWolf().fit(returns.loc[:day].tail(60)).covariance_).T
    w, index = cp.Variable(40), np.full(40, (name == "relative") / 40)
    gain = scores.loc[day].to_numpy() @ w - 2 * cp.sum_squares(root @ (w - index)) / 12
    sums = 1.0 * (np.arange(4)[:, None] == SECTORS)
    goal = cp.Maximize(100 * (gain - 0.002 * cp.norm1(w - held)))
    cp.Problem(goal, written(w, held, index, root, sums)).solve("CLARABEL")
    assert_allclose(weights.iloc[-1], w.value, atol=2e-4)


@pytest.mark.parametrize(
    "limits",
    [
        {"volatility": 0.13, "turnover_penalty": 0.002, "group_weight": 0.22},
        {"volatility": 0.13, "turnover_penalty": 0.002, "group_weight": 0.05, "market_neutral": True},
        {"tracking_error": 0.04, "group_active": 0.05},
        {"group_active": 0.05, "covariance": "factor", "long_only": False},
    ],
)
def test_pricing_the_assets_that_were_left_out_gives_the_answer_of_the_whole_program(limits, monkeypatch):
    returns, scores = market(150, seed=1)
    rule = sizing.Optimize(9, window=24, groups=dict(enumerate(np.arange(150) % 5)), **limits)
    answers, rounds, solve = [], [], program._Program.solve
    monkeypatch.setattr(
        program._Program,
        "solve",
        lambda *args, is_whole: rounds.append(is_whole) or solve(*args, is_whole=is_whole),
    )
    for first in (5, 150):
        monkeypatch.setattr(program, "_FIRST", first)
        monkeypatch.setattr(program, "_MANY_FACTORS", first)
        answers.append(qm.Portfolio(returns, rule).weights(scores[:2], "same_close"))
    assert len(rounds) > 4 and sum(rounds) == 2
    assert_allclose(*answers, atol=1e-4)


def test_the_program_is_built_once(monkeypatch):
    built, plain = [], program._Program
    monkeypatch.setattr(program, "_Program", lambda shapes: built.append(shapes) or plain(shapes))
    returns, scores = market(40)
    scores.iloc[1, 0] = np.nan
    weights = qm.Portfolio(returns, sizing.Optimize(5, turnover_penalty=0.001)).weights(scores, "same_close")
    assert len(built) == 1 and weights.iloc[1, 0] == 0


def test_an_infeasible_date_names_the_limits_at_odds_or_is_held():
    returns, scores = market(6)
    scores.iloc[2, :3] = np.nan
    limits = {"position": 0.25, "volatility": 0.9, "leverage": 3}
    with pytest.raises(InputError, match=r"2020-03-31.*all of position=0\.25, net=1\. Loosen"):
        qm.Portfolio(returns, sizing.Optimize(**limits)).run(scores, "same_close")
    result = qm.Portfolio(returns, sizing.Optimize(**limits, infeasible="hold")).run(scores, "same_close")
    assert result.turnover["2020-03-31"] == approx(0)
    assert "nothing was traded: 1." in result.notes[0]


def test_a_member_of_the_index_with_no_forecast_is_held_at_its_weight():
    returns, scores = market(4)
    scores[0] = np.nan
    rule, index = sizing.Optimize(active=0.05), dict(enumerate([0.4, 0.2, 0.2, 0.2]))
    assert_allclose(qm.Portfolio(returns, rule, benchmark=index).weights(scores)[0], 0.4, atol=1e-7)
