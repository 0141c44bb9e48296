"""Working a block at a time changes no number, and keeps a large dataset small."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

import quantml as qm
from quantml.clock import periods
from quantml.engine.dataset import build_dataset
from quantml.engine.timetable import as_seen
from quantml.facts.labels import Labels
from quantml.facts.store import Store
from quantml.features import cross_section
from quantml.features.expressions import read_one
from quantml.features.grid import Grid
from quantml.sources.sim import simulate
from quantml.walkforward.plan import find_classes
from tests import markets
from tests.features.test_vintages import SLOWER, stored, world
from tests.histories import expression


@pytest.mark.parametrize("seed", range(2000, 2060))
def test_blocks_of_entities_equal_a_fresh_computation_in_each_vintage(seed, tmp_path, monkeypatch):
    rng, freq, frames, dates = world(seed)
    build = expression(rng, SLOWER[freq])
    data = stored(tmp_path, frames, freq)
    node = build(data["t/a"], data["t/b"]).node
    grid = Grid.full(periods.to_days(dates), None if node.entities is None else pd.Index(list("qwxyz")))
    expected = read_one(node, grid, plain=True)
    monkeypatch.setattr("quantml.facts.table.BLOCK_CELLS", int(rng.choice([7, 100])))
    data = qm.Data(tmp_path)
    found = read_one(build(data["t/a"], data["t/b"]).node, grid)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def arrays(data, target, fill):
    returns = data["t/r"]
    features = {"mean": returns.rolling(5).mean().rank(), "spread": returns.lag(2) - returns.ewm(3).std()}
    decide, refit = qm.business_days("2021-02"), qm.month_ends("2021-03", "2021-08")
    study = qm.Study(features, target(returns), {"m": returns}, decide, refit, fill=fill)
    dataset = build_dataset(as_seen(study))
    outcome = dataset.outcome
    return (
        dataset.rows.X,
        dataset.outcomes,
        outcome.ends_at,
        outcome.whole_at,
        *vars(dataset.rows.labels).values(),
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_dataset_on_mixed_calendars_does_not_depend_on_the_size_of_blocks(seed, tmp_path, monkeypatch):
    markets.store(qm.Data(tmp_path), markets.random_listings(np.random.default_rng(seed)))
    targets = [qm.forward_return, lambda r: qm.forward_return(r, 3).demean(), lambda r: qm.ahead(r, 4, "sum")]
    settings = targets[seed % 3], ["next_close", "same_close"][seed % 2]
    expected = arrays(qm.Data(tmp_path), *settings)
    monkeypatch.setattr("quantml.facts.table.BLOCK_CELLS", 600)
    np.testing.assert_equal(
        *([np.asarray(x) for x in xs] for xs in (arrays(qm.Data(tmp_path), *settings), expected))
    )


@pytest.mark.parametrize("distinct", [1, 5, 10**9])
def test_ranks_and_the_top_agree_with_scipy(distinct):
    values = np.random.default_rng(0).integers(distinct, size=40).astype(float)
    np.testing.assert_array_equal(cross_section.rank(values), rankdata(values) / 40)
    for n in (1, 7, 40, 99):
        np.testing.assert_array_equal(cross_section.top(values, n), rankdata(-values, "min") <= n)


def test_an_index_keeps_only_the_dates_and_entities_that_have_rows():
    grid = Grid.full(np.arange(4), pd.Index(list("abc"))).keep(np.array([2, 6, 8, 9]))
    dates = periods.to_dates(grid.days)
    expected = pd.MultiIndex([dates, grid.entities], [grid.date, grid.entity]).remove_unused_levels()
    assert list(grid.index()) == list(expected)
    assert [list(level) for level in grid.index().levels] == [sorted(level) for level in expected.levels]


def test_daily_decisions_cost_about_a_hundred_bytes_a_row(tmp_path, monkeypatch):
    Store(tmp_path).add(simulate(prefix="big", assets=200, periods=3000, freq="D", features=1))
    for name in ("quantml.facts.table.BLOCK_CELLS", "quantml.facts.parquet.BLOCK_CELLS"):
        monkeypatch.setattr(name, 1 << 14)
    monkeypatch.setattr("quantml.features.market._CELLS", 1 << 14, raising=False)
    forward_return, study_type = qm.forward_return, qm.Study  # imported before the count begins
    tracemalloc.start()
    try:
        returns = qm.Data(tmp_path)["big/returns"]
        features = {f"over {n}": returns.lag().compound(n).rank() for n in (5, 10, 21, 63)}
        days = periods.to_dates(returns.node.timeline.span)
        decide, refit = qm.business_days(days[0]), qm.year_ends(days[0])
        dataset = build_dataset(
            study_type(features, forward_return(returns).demean(), {"m": returns}, decide, refit)
        )
        outcomes = dataset.outcomes.to_numpy()
        held, peak = np.array(tracemalloc.get_traced_memory()) / len(outcomes)
    finally:
        tracemalloc.stop()
    assert np.shares_memory(outcomes, dataset.rows.labels.value)
    assert returns.node.facts.known_at is returns.node.facts.period
    assert held < 105
    assert peak < 125


def test_a_class_that_no_fit_sees_is_no_class_of_the_model():
    labels = Labels(np.array([1, 2, periods.NEVER]), np.array([0.0, 1.0, 2.0]))
    assert find_classes(labels).tolist() == [0, 1]
