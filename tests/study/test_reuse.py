"""Work is reused while nothing changes, and never across a change of data or code."""

import functools
import sys
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import InitVar, dataclass
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Lasso, Ridge
from sklearn.tree import ExtraTreeRegressor

import quantml as qm
from quantml.engine import reuse, vintage_models
from quantml.errors import InputError
from quantml.execution import cache
from quantml.study.building import build_all
from quantml.walkforward import loop

MONTHS = pd.period_range("2000-01", periods=72, freq="M")
SCALE = 1.0


def noise(seed):
    values = np.random.default_rng(seed).normal(0, 0.03, len(MONTHS))
    return pd.DataFrame({"period": MONTHS, "known_at": MONTHS.end_time.normalize(), "value": values})


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.SETTING, "64")
    cache.clear()
    data = qm.Data(tmp_path)
    data.add("x", noise(0))
    data.add("y", noise(1))
    yield data
    cache.clear()


@pytest.fixture
def work(monkeypatch):
    """Counts the features, labels and walk-forwards that are computed."""
    done = Counter()

    def count(module, name, label, size=lambda *args: 1):
        original = getattr(module, name)

        def counted(*args, **options):
            done[label] += size(*args)
            return original(*args, **options)

        monkeypatch.setattr(module, name, counted)

    count(reuse, "read_matrix", "features", lambda nodes, *rest: len(nodes))
    count(reuse, "labels_of", "labels")
    count(loop, "make_plan", "fits")
    count(vintage_models, "_walk_forward", "fits")
    return done


def study(data, model=None, feature=lambda x: x.rolling(3).mean(), **settings):
    return qm.Study(
        {"x": data["x"], "made": feature(data["x"])},
        qm.ahead(data["y"], 1),
        {"model": Ridge(0.01) if model is None else model},
        qm.month_ends("2001", "2005"),
        qm.year_ends("2003", "2004"),
        **settings,
    )


def forecasts(one):
    return one.run(n_jobs=1).forecasts


def assert_changes(before, again):
    """After a change, the forecasts are others, and are those of a process that kept nothing."""
    after = forecasts(again())
    assert not after.equals(before)
    cache.clear()
    pd.testing.assert_frame_equal(after, forecasts(again()), check_exact=True)


class Mean(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.mean_ = y.mean() * SCALE
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


class Unseeded(Mean):
    def fit(self, X, y):
        self.mean_ = np.random.default_rng().normal()
        return self


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": Mean()},
        {"model": ExtraTreeRegressor()},
        {"model": qm.model("ridge", "regression"), "quantiles": [0.1, 0.9]},
        {"feature": lambda x: x.pipe(lambda past: np.tanh(past) * SCALE, causal=True)},
        {"train_on": "vintage"},
        {"model": lambda vintage: vintage.target.mean()},
    ],
)
def test_a_second_run_computes_nothing_and_gives_the_same_result(data, work, settings):
    first = study(data, **settings).run(n_jobs=1)
    assert work == {"features": 2, "labels": 1, "fits": 1}
    second = study(qm.Data(data.path), **settings).run(n_jobs=1)
    assert work == {"features": 2, "labels": 1, "fits": 1}
    for name in ("forecasts", "features", "folds", "scores"):
        pd.testing.assert_frame_equal(getattr(first, name), getattr(second, name), check_exact=True)
    if first.runs and "quantiles" not in settings:
        pd.testing.assert_frame_equal(first.explain().errors(), second.explain().errors())


def test_a_sweep_computes_only_what_each_setting_changes(data, work):
    def swept(data, n, alpha, threshold):
        return study(data, Ridge(alpha), lambda x: x.rolling(n).mean(), threshold=threshold)

    qm.sweep(swept, data, {"n": [2, 3], "alpha": [0.1, 1], "threshold": [0.4, 0.5]}, n_jobs=1)
    assert work == {"features": 3, "labels": 1, "fits": 4}


def test_a_new_vintage_is_computed_anew(data):
    def frame():
        late = qm.month_ends("2005", "2006-02")
        return qm.Study(
            {"x": data["x"].rolling(3).mean()}, qm.ahead(data["y"], 1), {"x": data["x"]}, late
        ).frame()

    before = frame()
    for name in "xy":
        data.add(
            name, pd.DataFrame({"period": MONTHS[-1:], "known_at": pd.Timestamp("2006-01-15"), "value": 0.5})
        )
    after = frame()
    assert after.loc["2005-11-30", "outcome"] == 0.5 != before.loc["2005-11-30", "outcome"]
    assert after.loc["2006-01-31", "x"] == pytest.approx((noise(0)["value"].iloc[-3:-1].sum() + 0.5) / 3)
    pd.testing.assert_series_equal(after["x"][:"2005"], before["x"][:"2005"])


@pytest.mark.parametrize("name", ["x", "y"])
def test_a_replaced_series_is_computed_anew(data, name):
    before = forecasts(study(data))
    data.add(name, noise(2), replace=True)
    assert_changes(before, lambda: study(data))


def test_an_edited_function_is_computed_anew(data):
    def edited(body):
        cell = {"__name__": "__main__"}
        exec(f"def feature(past): return {body}", cell)
        return study(data, feature=lambda x: x.pipe(cell["feature"], causal=True))

    assert_changes(forecasts(edited("past ** 2")), lambda: edited("past ** 3"))


@pytest.mark.parametrize("settings", [{"model": Mean()}, {"feature": lambda x: x.pipe(lambda s: s * SCALE)}])
def test_a_changed_global_is_computed_anew(data, monkeypatch, settings):
    before = forecasts(study(data, **settings))
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert_changes(before, lambda: study(data, **settings))


@dataclass
class Power:
    given: InitVar[int]

    def __post_init__(self, given):
        self.power = given

    def __call__(self, past):
        return past**self.power


def test_an_attribute_that_is_no_field_counts(data):
    def powered(n):
        return study(data, feature=lambda x: x.pipe(Power(n), causal=True))

    assert_changes(forecasts(powered(2)), lambda: powered(3))
    square, cube = (data["x"].pipe(Power(n), causal=True) for n in (2, 3))
    np.testing.assert_allclose((cube / square).as_of(), data["x"].as_of())


def test_attrs_a_method_added_to_pandas_and_a_cleared_cache_count(data, monkeypatch):
    table, powers = pd.Series([1.0]), [2]
    table.attrs["power"] = 2
    remembered = functools.cache(lambda: powers[0])
    remembered()
    powers[0] = 3
    monkeypatch.setattr(pd.Series, "raised", lambda past: past**2, raising=False)
    changes = {
        lambda past: past ** table.attrs["power"]: lambda: table.attrs.update(power=3),
        lambda past: past.raised(): lambda: monkeypatch.setattr(pd.Series, "raised", lambda past: past**3),
        lambda past: past ** remembered(): remembered.cache_clear,
    }
    for function, change in changes.items():
        make = functools.partial(study, data, feature=lambda x, own=function: x.pipe(own, causal=True))
        before = forecasts(make())
        change()
        assert_changes(before, make)


def test_a_changed_closure_is_computed_anew(data):
    weights = np.ones(2)

    class Weighted(Mean):
        def predict(self, X):
            return X.to_numpy() @ weights

    one = study(data, Weighted())
    before = forecasts(one)
    weights[1] = 3
    assert_changes(before, lambda: one)


def test_a_module_that_a_function_hands_on_is_watched_after_the_study_is_built(data, monkeypatch):
    config = ModuleType("own_config")
    config.power = 2
    monkeypatch.setitem(sys.modules, "own_config", config)

    def power_of(settings):
        return settings.power

    def built():
        return study(data, feature=lambda x: x.pipe(lambda past: past ** power_of(config), causal=True))

    before = forecasts(one := built())
    config.power = 3
    assert_changes(before, built)
    with pytest.raises(InputError, match=r"own_config\.power has changed"):
        one.run()  # and it does not borrow the results of the second


def test_a_mutated_estimator_or_a_patched_library_is_fitted_anew(data, monkeypatch):
    model = ExtraTreeRegressor(max_depth=1)
    one = study(data, model)
    before = forecasts(one)
    model.max_depth = 3
    assert_changes(before, lambda: one)
    before = forecasts(one)
    monkeypatch.setattr(ExtraTreeRegressor, "predict", lambda self, X: np.zeros(len(X)))
    assert_changes(before, lambda: one)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": Unseeded()},
        {"feature": lambda x: x.pipe(lambda past: past * np.random.normal(), causal=True)},
        {"feature": lambda x: x.pipe(lambda past: past * past.sample(30).mean(), causal=True)},
    ],
)
def test_chance_is_never_reused(data, settings):
    one = study(data, **settings)
    assert not forecasts(one).equals(forecasts(one))


def test_a_function_that_reads_a_file_is_never_reused(data, tmp_path):
    path = str(tmp_path / "power.txt")
    one = study(data, feature=lambda x: x.pipe(lambda past: past ** np.loadtxt(path), causal=True))
    np.savetxt(path, [2])
    before = forecasts(one)
    np.savetxt(path, [3])
    assert_changes(before, lambda: one)


def test_rows_that_differ_outside_the_sample_are_fitted_anew(data, monkeypatch):
    monkeypatch.setattr(reuse, "_SAMPLED_ROWS", 1)
    before, changed = forecasts(study(data)), noise(0)
    changed.loc[30, "value"] = 1
    data.add("x", changed, replace=True)
    assert_changes(before, lambda: study(data))


def test_editing_a_result_spoils_no_later_run(data):
    expected = None
    for _ in range(3):
        result = study(data).run(n_jobs=1)
        tables = [result.features, result.outcomes, result.forecasts, result.explain().coefficients]
        expected = expected or [table.copy() for table in tables]
        for table, same in zip(tables, expected, strict=True):
            assert table.equals(same)
            with suppress(ValueError):  # it is read-only
                table.iloc[:] = 7.0


def test_reused_fits_warn_again(data, work):
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            forecasts(study(data, Lasso(1e-9, max_iter=1, selection="random")))
        assert any("Convergence" in str(one.message) for one in caught)
    assert work["fits"] == 1


def test_memory_is_bounded_and_the_least_recently_used_goes_first(data, monkeypatch):
    monkeypatch.setenv(cache.SETTING, "1")
    made = []

    def compute(name, size=300_000):
        return reuse.made(name, size, lambda: made.append(name) or bytes(size))

    for name in "abcadab":
        compute(name)
        assert cache.used() <= 1e6
    compute("large", 600_000), compute("large", 600_000)
    assert made == [*"abcdb", "large", "large"]


def test_a_limit_that_is_no_number_is_refused(data, monkeypatch):
    monkeypatch.setenv(cache.SETTING, "1 GB")
    with pytest.raises(qm.errors.InputError, match="whole megabytes"):
        study(data).run()


def test_the_audit_finds_a_leak_in_work_that_was_run_before(data):
    honest = study(data)

    def leaky(data):
        level = study(data).frame()["x"].mean()
        return study(data, feature=lambda x: x - level)

    forecasts(honest), forecasts(leaky(data))
    for _ in range(2):
        assert [leak.name for leak in qm.audit(leaky, data).leaks] == ["made"]


def test_a_new_default_of_a_dataclass_with_slots_is_computed_anew(data):
    def capped(limit):
        source = f"@dataclass(slots=True)\nclass Config:\n    cap: float = {limit}"
        exec(source, names := {"dataclass": dataclass, "__name__": __name__})
        config = names["Config"]
        return study(data, feature=lambda x: x.pipe(lambda past: past.clip(upper=config().cap), causal=True))

    assert_changes(forecasts(capped(0.0)), lambda: capped(0.02))


def test_settings_that_share_one_estimator_each_keep_their_own_parameters(data):
    shared, alphas = Ridge(), [1e-4, 0.01, 1.0]
    swept = qm.sweep(lambda data, a: study(data, shared.set_params(alpha=a)), data, {"a": alphas}, n_jobs=1)
    alone = [study(data, Ridge(alpha)).run(n_jobs=1).scores.loc["model", "rmse"] for alpha in alphas]
    assert swept.table["rmse"].tolist() == alone and len(set(alone)) == 3


@pytest.mark.parametrize("reader", ["Mean", "scaled", "Holder"])
def test_a_sweep_whose_settings_change_what_earlier_ones_read_is_refused(data, monkeypatch, reader):
    class Config:
        scale = 1.0

    class Holder(Mean):
        def __init__(self, table=None):
            self.table = table

    table = np.ones(10_000)

    def scaled(past):
        return past * Config.scale

    def through_shared_state(data, scale):
        if reader == "Mean":
            monkeypatch.setitem(globals(), "SCALE", scale)
            return study(data, Mean())
        Config.scale = table[1] = scale  # a cell that no sample of the table holds
        if reader == "Holder":
            return study(data, Holder(table))
        return study(data, feature=lambda x: x.pipe(scaled, causal=True))

    with pytest.raises(InputError, match=rf"{reader} of the setting \{{'scale': 1.0\}} was changed"):
        qm.sweep(through_shared_state, data, {"scale": [1.0, 2.0, 1.5]}, n_jobs=1)
    assert qm.runs(data).empty


def test_settings_share_a_table_that_their_estimator_holds(data):
    shared = Ridge(np.ones(1))
    built = build_all(lambda data, n: study(data, shared), data, [{"n": 1}, {"n": 2}])
    first, second = (one.models["model"] for one in built)
    assert first is not second and first.alpha is second.alpha
