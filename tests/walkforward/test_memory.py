"""A linear walk-forward of a long panel holds its forecasts and benchmark, and nothing else of their size."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.clock.periods import NEVER
from quantml.facts.labels import Labels
from quantml.walkforward import loop
from quantml.walkforward.rows import Rows

DATES, ASSETS = 500, 4000
FIT_DAYS = np.array([60, 200, 400])


def panel(halted):
    rng = np.random.default_rng(0)
    day = np.repeat(np.arange(DATES, dtype=np.int32), ASSETS)
    X = rng.normal(size=(len(day), 2))
    value, known_at = X[:, 0] + rng.normal(size=len(day)), day + 2
    X[::9001, 1], value[::7001], known_at[-2 * ASSETS :] = np.nan, np.nan, NEVER
    if halted:
        known_at[: 300 * ASSETS : 5003] += 30
    return Rows(day, X, ["a", "b"], pd.RangeIndex(len(day)), Labels(known_at, value))


@pytest.mark.parametrize(("halted", "settings"), [(False, {}), (True, {"window": 100, "half_life": 50})])
def test_a_tuned_ridge_needs_no_other_array_as_long_as_the_rows(halted, settings):
    model, rows = qm.model("ridge", "regression"), panel(halted)
    loop.run(model, panel(halted), FIT_DAYS[:1])  # imports are not counted
    tracemalloc.start()
    try:
        run = loop.run(model, rows, FIT_DAYS, **settings)
        forecasts, plan = run.forecasts, run.job.plan
        fitting = tracemalloc.get_traced_memory()[1]
        benchmark = plan.benchmark(plan.serves[0])
        both = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert plan.orderly != halted and forecasts["forecast"].corr(pd.Series(rows.X[:, 0])) > 0.99
    assert fitting < 1.2 * benchmark.nbytes and both < 2.1 * benchmark.nbytes
    np.testing.assert_allclose(benchmark[-1], plan.base_rate(2))


def test_cohorts_end_wherever_a_date_or_a_label_changes_even_between_blocks():
    day = np.repeat([0, 1], [65_536, 65_540])
    value, known_at = np.ones(len(day)), day + 1
    value[131_072:], known_at[5] = np.nan, 3
    labels = Labels(known_at, value, np.array([9]), np.array([4]), np.array([2.0]))
    cohorts = Rows(day, np.empty((len(day), 0)), [], pd.RangeIndex(len(day)), labels).cohorts
    assert cohorts.edges.tolist() == [0, 5, 6, 9, 10, 65_536, 131_072, 131_076]
    np.testing.assert_array_equal(cohorts.labels.as_of(4), [1, 1, 1, 2, 1, 1, np.nan])
