"""Two years of monthly optimisation over 500 assets, against cvxportfolio and skfolio.

All three maximise the forecast, less a penalty on the sample variance of 252 days, with at most 2% in an
asset, and all use Clarabel with the same factorisation. Against cvxportfolio there is also a penalty on
trades from the drifted book.
"""

from collections.abc import Iterator
from functools import partial

import cvxportfolio as cvx
import numpy as np
import pandas as pd
from skfolio.model_selection import WalkForward, cross_val_predict
from skfolio.optimization import MeanRisk, ObjectiveFunction

import quantml as qm
from benchmarks.harness import Case

ASSETS, DECISIONS, WINDOW, MONTH = 500, 24, 252, 21
AVERSION, POSITION, PENALTY = 20, 0.02, 0.0005
SOLVER = {"direct_solve_method": "qdldl"}  # ours, and twice as fast here as the peers' default


def cases() -> Iterator[Case]:
    rng, count = np.random.default_rng(0), WINDOW + DECISIONS * MONTH + 1
    common = rng.normal(0, 0.006, (count, 5)) @ rng.normal(0.4, 0.6, (5, ASSETS))
    values = 0.0004 + common + rng.normal(0, 0.015, (count, ASSETS))
    returns = pd.DataFrame(values, pd.bdate_range("2015-01-01", periods=count)).add_prefix("A")
    forecasts = returns.rolling(WINDOW).mean().iloc[WINDOW - 1 : -2 : MONTH]
    work = f"Optimised backtest, {ASSETS} assets, {DECISIONS} decisions"
    for neutral, style in ((False, "long only"), (True, "market neutral")):
        for name, peer, penalty in (("cvxportfolio", _cvxportfolio, PENALTY), ("skfolio", _skfolio, 0)):
            yield Case(
                work=f"{work}, {style}" + (", turnover penalty" if penalty else ""),
                ours=partial(_ours, returns, forecasts, neutral, penalty),
                peer_name=name,
                peer=partial(peer, returns, forecasts, neutral),
                agree=partial(np.testing.assert_allclose, rtol=0, atol=1e-3),
                target=2,
            )


def _ours(returns: pd.DataFrame, forecasts: pd.DataFrame, neutral: bool, penalty: float) -> np.ndarray:
    limits = {"market_neutral": neutral, "position": POSITION}
    rule = qm.sizing.Optimize(
        AVERSION, turnover_penalty=penalty, covariance="sample", window=WINDOW, **limits
    )
    return qm.Portfolio(returns, rule).run(forecasts, "same_close").targets.to_numpy()


def _cvxportfolio(returns: pd.DataFrame, forecasts: pd.DataFrame, neutral: bool) -> np.ndarray:
    """It trades in every period of its returns, so it gets monthly ones, and its risk model ready made.

    That is in the factor form, which it solves faster than the full matrix.
    """
    days, ends = forecasts.index, returns.index.get_indexer(forecasts.index) + 1
    monthly = pd.DataFrame([(1 + returns.iloc[end : end + MONTH]).prod() - 1 for end in ends], days)
    windows = {day: returns.iloc[end - WINDOW : end] for day, end in zip(days, ends, strict=True)}
    loadings = pd.concat(
        {
            day: (past - past.mean()).reset_index(drop=True) / np.sqrt(WINDOW - 1)
            for day, past in windows.items()
        }
    )
    risk = cvx.FactorModelCovariance(F=loadings, d=pd.Series(0.0, returns.columns))
    objective = cvx.ReturnsForecast(forecasts) - AVERSION / 2 * risk - cvx.TransactionCost(a=PENALTY, b=None)
    both_sides = [cvx.DollarNeutral(), cvx.LeverageLimit(2), cvx.MinWeights(-POSITION)]
    limits = [*(both_sides if neutral else [cvx.LongOnly(), cvx.NoCash()]), cvx.MaxWeights(POSITION)]
    policy = cvx.SinglePeriodOptimization(
        objective, limits, include_cash_return=False, solver="CLARABEL", **SOLVER
    )
    monthly.loc[returns.index[-1]] = 0.0
    market = cvx.UserProvidedMarketData(
        monthly.assign(cash=0.0), cash_key="cash", min_history=pd.Timedelta(0)
    )
    result = cvx.MarketSimulator(market_data=market).backtest(policy, start_time=days[0])
    return result.w_plus.loc[days, returns.columns].to_numpy()


def _skfolio(returns: pd.DataFrame, forecasts: pd.DataFrame, neutral: bool) -> np.ndarray:
    """Its default forecast is the window's mean, which is what `forecasts` holds."""
    limits = {"budget": 0, "min_weights": -POSITION, "max_long": 1} if neutral else {}
    model = MeanRisk(
        ObjectiveFunction.MAXIMIZE_UTILITY,
        risk_aversion=AVERSION / 2,
        max_weights=POSITION,
        solver_params=SOLVER,
        **limits,
    )
    months = cross_val_predict(model, returns, cv=WalkForward(test_size=MONTH, train_size=WINDOW))
    return np.array([month.weights for month in months])
