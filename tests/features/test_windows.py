"""Window statistics against their definitions, and the short cuts that must not change them."""

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.clock import periods
from quantml.features import windows
from quantml.features.expressions import read, read_one
from quantml.features.grid import Grid
from tests.features.test_vintages import SLOWER, stored, world
from tests.histories import STEPS


def line(x, t):
    return np.polyfit(t, x, 1) if len(x) > 1 else np.full(2, np.nan)


def varies(*sides):
    return 1 if all(map(np.ptp, sides)) else np.nan


# Of a window's values, a second input's, and their times, which are 0 for the newest period.
DEFINITIONS = {
    "sum": lambda x, y, t, n: x.sum(),
    "compound": lambda x, y, t, n: np.prod(1 + x) - 1,
    "prod": lambda x, y, t, n: x.prod(),
    "min": lambda x, y, t, n: x.min(),
    "argmax": lambda x, y, t, n: x.argmax(),
    "argmin": lambda x, y, t, n: x.argmin(),
    "std": lambda x, y, t, n: x.std(ddof=1),
    "slope": lambda x, y, t, n: line(x, t)[0],
    "r2": lambda x, y, t, n: np.corrcoef(x, t)[0, 1] ** 2 * varies(x),
    "residual": lambda x, y, t, n: x[-1] - line(x, t)[1] if t[-1] == 0 else np.nan,
    "decay": lambda x, y, t, n: np.average(x, weights=n + t),
    "quantile": lambda x, y, t, n: np.quantile(x, 0.8),
    "rank": lambda x, y, t, n: ((x < x[-1]).sum() + (x <= x[-1]).sum() + 1) / 2 if t[-1] == 0 else np.nan,
    "cov": lambda x, y, t, n: np.cov(x, y)[0, 1],
    "corr": lambda x, y, t, n: np.corrcoef(x, y)[0, 1] * varies(x, y),
    "beta": lambda x, y, t, n: np.cov(x, y)[0, 1] / y.var(ddof=1) * varies(y),
}
OPTIONS = {"std": (("ddof", 1),), "quantile": (("q", 0.8),), "rank": (("pct", False),)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stat", DEFINITIONS)
def test_each_statistic_follows_its_definition_through_gaps_and_ties(stat):
    rng = np.random.default_rng(0)
    x, y = np.where(rng.random((2, 2, 30)) < 0.04, np.nan, rng.integers(-3, 4, (2, 2, 30)) / 4)
    x[0, 5:12] = 0.25
    inputs = (x, y) if stat in ("cov", "corr", "beta") else (x,)
    sizes = [(1, 1), (2, 2), (5, 5), (6, 6), (13, 13), (7, 3), (4, 1), (40, 2), (40, 40)]
    wanted = [windows.Window(stat, n, least, OPTIONS.get(stat, ())) for n, least in sizes]
    for (n, least), found in zip(sizes, windows.rolling(wanted, *inputs), strict=True):
        expected = np.full(x.shape, np.nan)
        for row, now in np.ndindex(x.shape):
            t = np.arange(max(now - n + 1, 0), now + 1)
            t = t[~np.isnan(sum(inputs)[row, t])]
            if len(t) >= least:
                expected[row, now] = DEFINITIONS[stat](x[row, t], y[row, t], t - now, n)
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("stat", ["mean", "count", "std", "argmax", "decay", "slope"])
def test_a_result_depends_on_its_own_window_alone_to_the_last_bit(stat):
    values = np.random.default_rng(0).normal(size=(2, 90))
    values[0, 3] = np.nan
    window = windows.Window(stat, 7, 3, OPTIONS.get(stat, ()))
    [expected], [later] = windows.rolling([window], values), windows.rolling([window], values[:, 31:])
    np.testing.assert_array_equal(later[:, 6:], expected[:, 37:])
    values[1, -1] = np.nan
    np.testing.assert_array_equal(windows.rolling([window], values)[0][:, :-1], expected[:, :-1])


def test_a_constant_window_has_no_variance_whatever_came_before():
    values = np.array([[1e9, -3e7, 0.1, 0.1, 0.1, 0.1, 0.1]])
    assert windows.rolling([windows.Window("var", 5, 5, (("ddof", 1),))], values)[0][0, -1] == 0


@pytest.mark.parametrize("stat", ["mean", "var", "std"])
@pytest.mark.parametrize("options", [{}, {"adjust": False}, {"ignore_na": True, "min_periods": 4}])
def test_exponential_weights_on_many_rows_agree_with_pandas(stat, options):
    rng = np.random.default_rng(1)
    values = np.where(rng.random((40, 25)) < 0.2, np.nan, rng.normal(size=(40, 25)))
    for decay in ({"span": 4}, {"halflife": 9}, {"com": 1}, {"alpha": 1}):
        expected = getattr(pd.DataFrame(values.T).ewm(**decay, **options), stat)().T
        np.testing.assert_allclose(windows.ewm(stat, decay | options, values), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3000, 3024))
def test_features_read_together_on_a_few_dates_equal_each_in_its_own_vintage(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("quantml.features.spans._FEWEST_FACTS", 0)
    rng, freq, frames, dates = world(seed, length=120)
    data = stored(tmp_path, frames, freq)
    a, b = data["t/a"], data["t/b"]
    features = [a.rolling(2).mean() - b.lag(), (a.lag(2) * b).rolling(3).std(), b.rolling(2).quantile(0.5)]
    features += [STEPS[number][0](a) for number in rng.integers(13, size=2)]
    features += [b.diff().resample(SLOWER[freq]).mean().diff()] * (seed % 3 == 0)
    features += [(2 * b).cumsum().rolling(3).max() - a.cummin()]
    features += [x.rank().rolling(2).mean().rank().lag() for x in (a, b) if x.node.entities is not None]
    first = rng.integers(15, len(dates) - 3)
    grid = Grid.full(periods.to_days(dates[first : first + 3]), pd.Index(list("qwxyz")))
    for position, values in read([feature.node for feature in features], grid):
        np.testing.assert_allclose(values, read_one(features[position].node, grid, plain=True), atol=1e-12)


@pytest.fixture
def cells(monkeypatch):
    """The number of cells in each matrix that windows are run over."""
    sizes, rolling = [], windows.rolling
    monkeypatch.setattr(
        windows, "rolling", lambda wanted, x, *y: sizes.append(x.size) or rolling(wanted, x, *y)
    )
    return sizes


def test_one_asset_back_from_a_long_gap_does_not_make_the_rest_compute_their_past(cells):
    data, days = qm.Data(), pd.bdate_range("2010-01-01", periods=1000)
    frame = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (1000, 12)), days, list("abcdefghijkl"))
    frame.iloc[800:995, 3] = np.nan
    data.add("t/r", frame, kind="returns")
    found = data["t/r"].rolling(20).sum().at(days[-2:])
    assert sum(cells) < 2000
    np.testing.assert_allclose(found, frame.apply(lambda x: x.dropna().rolling(20).sum())[-2:])


def test_only_what_is_needed_is_computed_and_only_once(cells):
    data, days = qm.Data(), pd.bdate_range("2010-01-01", periods=1000)
    index = pd.MultiIndex.from_product([range(10), days], names=["entity", "period"])
    facts = index.to_frame(index=False).eval("known_at = period").assign(value=np.sin(np.arange(10_000.0)))
    correction = facts.iloc[[500]].assign(known_at=days[510], value=9.0)
    data.add("t/x", facts, "D")
    data.add("t/corrected", pd.concat([facts, correction]), "D")
    mean = data["t/x"].rolling(20).mean()
    table = qm.FeatureBlock({"b": mean.rank(), "c": (mean * 2).rank()}).at(days)
    assert cells == [10_000]
    cells.clear()
    assert mean.rank().at(days[-1:]).to_numpy().tolist() == [table["b"].iloc[-10:].tolist()]
    assert sum(cells) < 500
    cells.clear()
    data["t/corrected"].rolling(20).mean().at(days)
    assert cells == [11_000]
    for nested in (mean.rank().rolling(5).mean().rank().lag(2), data["t/x"].cumsum().rolling(5).max()):
        cells.clear()
        few = nested.at(days[700:703])
        assert sum(cells) < 1500
        pd.testing.assert_frame_equal(few, nested.at(days)[700:703], check_freq=False)
