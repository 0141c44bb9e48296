"""Properties of feature evaluation over random revision histories."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.clock import periods
from quantml.features.current import current, read_one
from quantml.features.grid import Grid
from quantml.features.tails import Tails
from tests.histories import FREQUENCIES, STEPS, expression, history, rewritten_after, vintage

SLOWER = {"D": "W", "W-FRI": "M", "M": "Q", "Q": "Y"}


def world(seed, length=40):
    rng = np.random.default_rng(seed)
    freq = list(FREQUENCIES)[seed % 4]
    style = rng.choice(["close", "late", "revised", None])
    frames = {name: history(rng, freq, ids[rng.integers(2)], length, style) for name, ids in ENTITIES.items()}
    days = np.unique(rng.integers(0, (length + 4) * FREQUENCIES[freq] + 14, 45))
    return rng, freq, frames, pd.Timestamp("2000-01-03") + pd.to_timedelta(days, "D")


ENTITIES = {"t/a": (None, ["x", "y", "z"]), "t/b": (None, ["x", "z", "w"])}


def stored(path, frames, freq):
    data = qm.Data(path)
    for name, frame in frames.items():
        data.add(name, frame, freq)
    return data


@pytest.mark.parametrize("seed", range(80))
def test_fast_paths_equal_a_fresh_computation_in_each_vintage(seed, tmp_path):
    rng, freq, frames, dates = world(seed)
    data = stored(tmp_path, frames, freq)
    node = expression(rng, SLOWER[freq])(data["t/a"], data["t/b"]).node
    grid = Grid.full(periods.to_days(dates), node.entities)
    np.testing.assert_allclose(read_one(node, grid), read_one(node, grid, plain=True), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(0, 96, 4))
def test_a_daily_tail_holds_nothing_that_was_published_later(seed, tmp_path):
    rng, freq, _, dates = world(seed)
    frame = history(rng, freq, ["x", "y", "z"], style=["close", "late", "revised"][seed % 3])
    node = current(STEPS[seed // 4 % 12][0](stored(tmp_path, {"t/a": frame}, freq)["t/a"]).node)
    grid = Grid.full(periods.to_days(dates), node.entities)
    tails, own = Tails(grid).read(node), read_one(node, grid, plain=True)
    is_settled = np.isfinite(tails)
    np.testing.assert_allclose(tails[is_settled], own[is_settled], rtol=1e-7, atol=1e-9)
    if seed % 3 == 0:
        np.testing.assert_allclose(tails, own, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(48))
def test_a_value_with_no_tail_is_settled_only_by_what_was_published_on_its_day(seed, tmp_path):
    rng, freq, _, dates = world(seed)
    frame = history(rng, freq, ["x", "y", "z"], style=["close", "late", "revised"][seed % 3])
    x = stored(tmp_path, {"t/a": frame}, freq)["t/a"]
    slower = x.resample(SLOWER[freq]).mean().cummax()
    node = current([x.ewm(span=4).mean(), x.cumsum().lag(), slower, x.fillna(0).diff()][seed // 12].node)
    grid = Grid.full(periods.to_days(dates), node.entities)
    tails, own = Tails(grid).read(node), read_one(node, grid, plain=True)
    is_settled = ~np.isinf(tails)
    np.testing.assert_allclose(tails[is_settled], own[is_settled], rtol=1e-7, atol=1e-9)
    assert is_settled.all() if seed % 3 == 0 else is_settled.any()


@pytest.mark.parametrize("seed", range(1000, 1048))
def test_nothing_published_later_changes_a_feature(seed, tmp_path):
    rng, freq, frames, dates = world(seed)
    build, cut = expression(rng, SLOWER[freq]), dates[rng.integers(10, len(dates))]
    changed = {name: rewritten_after(rng, frame, cut) for name, frame in frames.items()}
    whole, other = stored(tmp_path / "a", frames, freq), stored(tmp_path / "b", changed, freq)
    expected, *answers = (
        pd.DataFrame(build(data["t/a"], data["t/b"]).at(dates).loc[:cut]).dropna(axis=1, how="all")
        for data in (whole, other, whole.as_of(cut))
    )
    for answer in answers:
        assert list(answer.columns) == list(expected.columns)
        np.testing.assert_allclose(answer, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(45))
def test_features_agree_with_pandas_on_each_vintage(seed, tmp_path):
    rng, freq, _, dates = world(seed)
    frame = history(rng, freq)
    data = stored(tmp_path, {"t/a": frame}, freq)
    (ours, theirs), (ours_after, theirs_after) = STEPS[seed % len(STEPS)], STEPS[rng.integers(len(STEPS))]
    feature = ours_after(ours(data["t/a"]))
    expected = []
    for date in dates:
        result = theirs_after(theirs(vintage(frame, date, freq)))
        is_fresh = len(result) and (date - result.index[-1].end_time.normalize()).days <= periods.max_age(
            freq
        )
        expected.append(result.iloc[-1] if is_fresh else np.nan)
    np.testing.assert_allclose(feature.at(dates), expected, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(feature.as_of(dates[-1]), result.dropna(), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_rows_in_any_order_get_the_values_of_the_full_table(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("quantml.facts.timeline._TABLE_CELLS", 8)
    rng, freq, _, dates = world(seed)
    frame = history(rng, freq, list("uvwxyz"), style="revised")
    source = stored(tmp_path, {"t/a": frame if seed % 3 == 0 else frame.dropna()}, freq)["t/a"]
    rows = pd.MultiIndex.from_arrays([rng.choice(dates, 30), rng.choice(list("uvwxyzq"), 30)])
    for feature in (source, source.diff()):
        expected = (feature + 0).at(dates).stack().reindex(rows)
        np.testing.assert_allclose(feature.at(rows), expected)
