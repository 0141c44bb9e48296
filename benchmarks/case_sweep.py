"""A sweep over five cost levels, which may cost 1.3 runs, and the SPA test across a sweep's settings."""

from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from arch.bootstrap import SPA
from sklearn.ensemble import RandomForestRegressor

import quantml as qm
from benchmarks.harness import Case

_COSTS = [0, 5, 10, 25, 50]


def fitted_study(model: Any, refit: Callable[[str], Any], data: qm.Data, cost: float = _COSTS[0]) -> qm.Study:
    """Time the market from 20 of its own past returns."""
    market = data["sample/Mkt"]
    return qm.Study(
        {f"months_{n}": market.compound(n) for n in range(1, 21)},
        qm.forward_return(market),
        {"model": model},
        qm.month_ends("1958"),
        refit("1978"),
        portfolio=qm.Portfolio(market, qm.sizing.Switch(), cost, cash=data["sample/RF"]),
        fill="same_close",
    )


def _agree(table: pd.DataFrame, result: qm.Result) -> None:
    assert table["sharpe"].iloc[0] == result.performance.loc["model", "sharpe"]


def _costs(name: str, model: Any, refit: Callable[[str], Any], data: qm.Data) -> Case:
    study = partial(fitted_study, model, refit)
    return Case(
        work=f"Five cost levels of {name}",
        ours=lambda: qm.sweep(study, data, {"cost": _COSTS}, n_jobs=1).table,
        peer_name="one run of the study",
        peer=lambda: study(data).run(n_jobs=1),
        agree=_agree,
        target=1 / 1.3,
    )


def _spa(dates: pd.Index, unit: str) -> Case:
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (len(dates), 200)), dates)

    def bootstrap(returns: pd.DataFrame = returns) -> float:
        test = SPA(np.zeros(len(dates)), -returns.to_numpy(), block_size=1, bootstrap="circular", seed=0)
        test.compute()
        return test.pvalues["consistent"]

    def agree(test: pd.Series, p_value: float) -> None:
        """Ours rotates t statistics and arch bootstraps, so they share a verdict, not a p-value."""
        np.testing.assert_allclose(test["estimate"], returns.mean().max())
        assert min(test["p_value"], p_value) > 0.05  # no strategy here has any skill
        skilled = returns + np.eye(1, 200) * 0.07 / len(dates) ** 0.5  # a t statistic of about 7
        assert max(qm.metrics.spa(skilled, 0.0)["p_value"], bootstrap(skilled)) < 0.01

    work = f"SPA test, 200 strategies on {len(dates):,} {unit}"
    return Case(work, lambda: qm.metrics.spa(returns, 0.0), agree, "arch's SPA", bootstrap, target=10)


def cases() -> Iterator[Case]:
    forest, ridge = RandomForestRegressor(20, max_depth=3, random_state=0), qm.model("ridge", "regression")
    with TemporaryDirectory() as folder:
        yield _costs("a fast ridge, refitted monthly", ridge, qm.month_ends, qm.Data(folder))
        yield _costs("a fast ridge, refitted yearly", ridge, qm.year_ends, qm.Data(folder))
        yield _costs("a forest", forest, qm.year_ends, qm.Data(folder))
    yield _spa(pd.date_range("1970", periods=600, freq="ME"), "months")
    yield _spa(pd.bdate_range("2000", periods=5040), "days")
