"""Check that two workers, local or on Dask, are 1.7 times as fast as one: `python -m benchmarks.cores`.

This is wall-clock time, so it needs two idle cores, for about a minute. Workers are timed once they are
running, as their start is a fixed few seconds that a long job does not notice. The last column is the
processor time that stayed in the calling process, which bounds the gain from any number of workers.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import pandas as pd
from distributed import LocalCluster
from sklearn.ensemble import GradientBoostingRegressor

import quantml as qm
from benchmarks.walks import walk

TARGET = 1.7
Job = Callable[..., pd.Series | pd.DataFrame]


def refits(count: int = 60, **workers: Any) -> pd.Series:
    series = walk(720, 20, range(720 - 6 * count, 720, 6))
    return series.ours(GradientBoostingRegressor(n_estimators=60, random_state=0), **workers)


def _study(data: qm.Data, rate: float) -> qm.Study:
    market = data["sample/Mkt"]
    return qm.Study(
        {f"months_{n}": market.compound(n) for n in range(1, 11)},
        qm.forward_return(market),
        {"boosting": GradientBoostingRegressor(n_estimators=40, learning_rate=rate, random_state=0)},
        qm.month_ends("1958"),
        qm.year_ends("1990", every=4),
        portfolio=qm.Portfolio(market, qm.sizing.Switch(), 10, cash=data["sample/RF"]),
        fill="same_close",
    )


def sweep(count: int = 20, **workers: Any) -> pd.DataFrame:
    with TemporaryDirectory() as store:
        grid = {"rate": [0.01 * (1 + step) for step in range(count)]}
        return qm.sweep(_study, qm.Data(store), grid, **workers).table[["sharpe"]]


def _timed(job: Job) -> tuple[Any, float, float]:
    job(4)  # starts the workers, and has them import what the job needs
    wall, processor = perf_counter(), process_time()
    return job(), perf_counter() - wall, process_time() - processor


def main() -> None:
    """Print a Markdown table. Exit with 1 if a ratio misses the target; answers that differ stop the run."""
    os.environ["QUANTML_CACHE_MB"] = "0"  # here and in the workers, so that no run reuses another's fits
    print("| Work | Workers | One | Two | Ratio | Result | In the caller |\n" + "|---" * 7 + "|")
    ratios = []
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask:
        for work, job in {"60 refits of boosting": refits, "A sweep of 20 such studies": sweep}.items():
            expected, alone, _ = _timed(partial(job, n_jobs=1))
            for name, workers in {
                "Local": {"n_jobs": 2},
                "Dask": {"cluster": dask.scheduler_address},
            }.items():
                answer, seconds, here = _timed(partial(job, **workers))
                assert answer.equals(expected), f"{name} workers changed the answer"
                ratios.append(alone / seconds)
                verdict = "met" if ratios[-1] >= TARGET else "**missed**"
                cells = f"{alone:.1f} s | {seconds:.1f} s | {ratios[-1]:.2f} | {verdict} | {here:.1f} s"
                print(f"| {work} | {name} | {cells} |", flush=True)
    sys.exit(min(ratios) < TARGET)


if __name__ == "__main__":
    main()
