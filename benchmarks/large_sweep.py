"""Time and peak memory of a sweep of 10,000 moving-average rules on 5,040 days, which may take 2 GB.

Run from the project's root: python -m benchmarks.large_sweep
"""

import resource
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import quantml as qm

DAYS = pd.bdate_range("2000-01-03", periods=5040)
PRICES = 100 * (1 + pd.Series(np.random.default_rng(0).normal(3e-4, 0.01, len(DAYS)), DAYS)).cumprod()
START, COST_BPS = "2001-01-02", 10


def store(folder: str) -> qm.Data:
    """A store with one asset's prices and returns."""
    data = qm.Data(folder)
    data.add("price", PRICES, kind="price")
    data.add("returns", PRICES.pct_change().dropna(), kind="returns")
    return data


def crossover(data: qm.Data, fast: int, slow: int) -> qm.Study:
    """Hold the asset while its fast moving average is above its slow one."""
    price, returns = data["price"], data["returns"]
    return qm.Study(
        {},
        qm.forward_return(returns),
        {"rule": price.rolling(fast).mean() - price.rolling(slow).mean()},
        qm.business_days(START),
        portfolio=qm.Portfolio(returns, qm.sizing.Switch(), COST_BPS),
        fill="same_close",
    )


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sweep = qm.sweep(crossover, store(folder), {"fast": range(1, 101), "slow": range(101, 201)}, n_jobs=1)
        print(sweep)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(sweep.table):,} settings: {time.process_time():.0f} s of CPU, {peak / 1e9:.2f} GB")
