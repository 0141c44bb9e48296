"""A sweep over five cost levels, which may cost 1.3 runs, and the SPA test across a sweep's settings."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

import quantml as qm
from benchmarks.harness import Case

_COSTS = [0, 5, 10, 25, 50]


def _study(model: Any, data: qm.Data, cost: float = _COSTS[0]) -> qm.Study:
    market = data["sample/Mkt"]
    return qm.Study(
        {f"months_{n}": market.compound(n) for n in range(1, 21)},
        qm.forward_return(market),
        {"model": model},
        qm.month_ends("1958"),
        qm.year_ends("1978"),
        portfolio=qm.Portfolio(market, qm.sizing.Switch(), cost, cash=data["sample/RF"]),
        fill="same_close",
    )


def _agree(table: pd.DataFrame, result: qm.Result) -> None:
    assert table["sharpe"].iloc[0] == result.performance.loc["model", "sharpe"]


def _costs(name: str, model: Any, data: qm.Data) -> Case:
    study = partial(_study, model)
    return Case(
        work=f"Five cost levels of {name}",
        ours=lambda: qm.sweep(study, data, {"cost": _COSTS}, n_jobs=1).table,
        peer_name="one run of the study",
        peer=lambda: study(data).run(n_jobs=1),
        agree=_agree,
        target=1 / 1.3,
    )


def _spa() -> Case:
    days = pd.bdate_range("2000", periods=5040)
    returns = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (len(days), 200)), days)

    def agree(test: pd.Series, _: None) -> None:
        np.testing.assert_allclose(test["estimate"], returns.mean().max())

    return Case(
        "SPA test, 200 strategies on 5,040 days", lambda: qm.metrics.spa(returns, 0.0), agree, limit=0.008
    )


def cases() -> Iterator[Case]:
    yield _spa()
    with TemporaryDirectory() as folder:
        yield _costs("a forest", RandomForestRegressor(20, max_depth=3, random_state=0), qm.Data(folder))
        yield _costs("a fast ridge", qm.model("ridge", "regression"), qm.Data(folder))
