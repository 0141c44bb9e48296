"""A change to what the user's code reads is picked up or refused, and never gives a stale result."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.records.identity import StudyHasher
from tests.study.test_reuse import Mean, assert_changes, data, forecasts, study  # noqa: F401

# ruff: noqa: F811


def cell(source):
    """The variables of a notebook after this cell."""
    names = {"__name__": "__main__"}
    exec(f"import dataclasses, functools, types, numpy as np, pandas as pd\n{source}", names)
    return names


EDITS = {
    "metaclass": ("class M(type): p = 2\nclass C(metaclass=M): pass", "C.p", "M.p = 3"),
    "dunder": ("class C: __p__ = 2", "C.__p__", "C.__p__ = 3"),
    "docstring": ("def g(): '2'", "int(g.__doc__)", "g.__doc__ = '3'"),
    "library constant": ("lib = types.ModuleType('numpy.x'); lib.p = 2", "lib.p", "lib.p = 3"),
    "library function": (
        "lib = types.ModuleType('numpy.x'); lib.p = lambda: 2",
        "lib.p()",
        "lib.p = lambda: 3",
    ),
    "number type": ("p = np.int16(2)", "p.itemsize", "p = np.int32(2)"),
    "frequency": (
        "days = pd.date_range('2020', periods=1, freq='2D')",
        "days.freq.n",
        "days = pd.date_range('2020', periods=1, freq='3D')",
    ),
    "slot that pickle drops": (
        "class C:\n __slots__ = ('p',)\n def __getstate__(self): pass\nc = C(); c.p = 2",
        "c.p",
        "c.p = 3",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_study_built_after_an_edit_is_computed_anew(data, name):
    source, power, edit = EDITS[name]
    names = cell(f"{source}\ndef f(past): return past ** {power}")

    def built():
        return study(data, feature=lambda x: x.pipe(names["f"], causal=True))

    before = forecasts(built())
    exec(edit, names)
    assert_changes(before, built)


# By what the message names: a cell, the power that `f` reads, and how a loop sets it to n.
SHARED = {
    "Config.p": ("class Config: p = 2", "Config.p", "Config.p = n"),
    "config.p": ("config = types.ModuleType('config'); config.p = 2", "config.p", "config.p = n"),
    "Config.of['p']": ("class Config: of = {'p': 2}", "Config.of['p']", "Config.of['p'] = n"),
    "P": ("P = 2\nclass C:\n def power(self): return P", "C().power()", "P = n"),
    "Config.list": ("class Config: list = [2]", "Config.list[0]", "Config.list[0] = n"),
    "Config.set": ("class Config: set = {2}", "max(Config.set)", "Config.set.add(n)"),
    "Config.array": ("class Config: array = np.full(999, 2)", "Config.array[500]", "Config.array[500] = n"),
    "Config.table": ("class Config: table = pd.Series([2])", "Config.table[0]", "Config.table[0] = n"),
    "Config.slots.p": (
        "class S: __slots__ = ('p',)\nclass Config: slots = S()\nConfig.slots.p = 2",
        "Config.slots.p",
        "Config.slots.p = n",
    ),
    "Config.helper": (
        "class Config: helper = lambda n=2: n",
        "Config.helper()",
        "Config.helper = lambda n=n: n",
    ),
    "Config.lambda_": ("class Config: lambda_ = 2", "Config.lambda_", "Config.lambda_ = n"),
    "Config.long[7]": (
        "class Config: long = dict.fromkeys(range(999), 2)",
        "Config.long[7]",
        "Config.long[7] = n",
    ),
    "Config.grown[3]": ("class Config: grown = {2: 0}", "max(Config.grown)", "Config.grown[n] = 0"),
    "Config.window": (
        "class Config: window = 2\nclass W:\n def __init__(self, n): self.window = n",
        "W(Config.window).window",
        "Config.window = n",
    ),
    "Config.model.alpha": (
        "from sklearn.linear_model import Ridge\nclass Config: model = Ridge(2)",
        "max(v for v in Config.model.get_params().values() if type(v) is int)",
        "Config.model.set_params(alpha=n)",
    ),
    "folds.n_splits": (
        "from sklearn.model_selection import KFold; folds = KFold(2)",
        "folds.get_n_splits()",
        "folds.n_splits = n",
    ),
    "Config.hidden": ("class Config: hidden = 2", "getattr(Config, 'hid' + 'den')", "Config.hidden = n"),
    "ordered['p']": (
        "import collections; ordered = collections.OrderedDict(p=2)",
        "ordered['p']",
        "ordered['p'] = n",
    ),
    "Q": ("Q = 2\n@np.vectorize\ndef power(_): return Q", "power(0)", "Q = n"),
    "enclosed": (
        "def make(enclosed=2):\n class C:\n  def power(self): return enclosed\n"
        " def put(n):\n  nonlocal enclosed\n  enclosed = n\n return C, put\nC, put = make()",
        "C().power()",
        "put(n)",
    ),
}


@pytest.mark.parametrize("setting", SHARED)
def test_a_loop_over_a_setting_that_cannot_be_bound_is_refused(data, setting):
    source, power, edit = SHARED[setting]
    names, x = (
        cell(f"{source}\ndef f(x):\n out = {{}}\n out['x'] = x ** {power}\n return out['x']"),
        data["x"],
    )
    square = x.pipe(names["f"], causal=True)
    exec(f"n = 2; {edit}", names)  # the same value again
    np.testing.assert_allclose(square.as_of(), x.as_of() ** 2)
    exec(f"n = 3; {edit}", names)
    np.testing.assert_allclose(x.pipe(names["f"], causal=True).as_of(), x.as_of() ** 3)
    with pytest.raises(InputError) as refusal:
        square.as_of()
    assert str(refusal.value).startswith(f"{setting} has changed")


def test_a_setting_beside_a_counter_and_a_cache_is_still_watched(data):
    names, x = cell(BESIDE_A_CACHE), data["x"]
    square = x.pipe(names["f"], causal=True)
    names["f"](x.as_of()[:5])  # a call by hand counts, and caches, too
    names["Config"].note = "no function reads this"
    for day in ("2003-01-01", "2004-01-01", "2003-01-01"):
        np.testing.assert_allclose(square.as_of(day), x.as_of(day) ** 2)
    names["Config"].state["p"] = 3
    with pytest.raises(InputError, match=r"Config\.state\['p'\] has changed"):
        square.as_of()


BESIDE_A_CACHE = """
class Config: state, log, note = {"p": 2, "calls": 0}, [], ""
def f(x):
    state = Config.state
    state["calls"] += 1
    state[state["calls"]] = len(x)
    Config.log.append(len(x))
    return x ** state["p"]
"""


def test_a_function_in_a_librarys_decorator_is_bound(data):
    names, x, features = cell("@np.errstate(all='ignore')\ndef f(x): return x ** p"), data["x"], {}
    for names["p"] in (2, 3):
        features[names["p"]] = x.pipe(names["f"], causal=True)
    for power, feature in features.items():
        np.testing.assert_allclose(feature.as_of(), x.as_of() ** power)


def test_a_sweep_refuses_a_function_whose_setting_changed_before_it_goes_to_workers(data):
    names = cell("class Config: p = 2\ndef f(x): return x ** Config.p")
    square = data["x"].pipe(names["f"], causal=True)
    names["Config"].p = 3
    with pytest.raises(InputError, match=r"Config\.p has changed"):
        qm.sweep(lambda data, n: study(data, feature=lambda x: square.lag(n)), data, {"n": [1, 2]}, n_jobs=2)


@pytest.mark.parametrize("use", ["sizing", "policy", "vintage"])
def test_sizing_and_vintage_functions_are_refused_likewise(data, use):
    class Config:
        share = 0.5

    rules = {
        "sizing": lambda scores: (scores > 0) * Config.share,
        "policy": qm.sizing.Policy(lambda scores, book: Config.share),
    }
    data.add("returns", data["y"].as_of(), kind="returns")
    one = study(data, lambda vintage: Config.share) if use == "vintage" else study(data)
    if use in rules:
        returns = data["returns"]
        traded = {"portfolio": qm.Portfolio(returns, rules[use]), "fill": "same_close"}
        one = replace(one, target=qm.forward_return(returns), **traded)
    one.run(n_jobs=1)
    Config.share = 1.0
    with pytest.raises(InputError, match=r"Config\.share has changed"):
        one.run(n_jobs=1)


def test_an_object_with_slots_is_bound_and_counters_and_caches_may_change(data):
    names, x, features = cell(KEEPS_COUNT), data["x"], {}
    for power in (2, 3):
        names["options"].p = power
        features[power] = x.pipe(names["f"], causal=True)
    for power, feature in features.items():
        np.testing.assert_allclose(feature.as_of(), x.as_of() ** power)
    assert names["Log"].calls == 2 and set(names["Log"].seen) == {2, 3}


KEEPS_COUNT = """
class Options: __slots__ = ("p",)
from sklearn.dummy import DummyRegressor
class Log: calls, seen, model = 0, {}, DummyRegressor().fit([[0]], [0])
options = Options()
def f(x):
    Log.calls += 1
    Log.seen[options.p] = Log.model.fit([[0]], [options.p]).constant_
    return x ** options.p
"""


@pytest.mark.parametrize(
    "source",
    [
        "@dataclasses.dataclass(slots=True)\nclass C: p: int = {}\nf = lambda x: x ** C().p",
        "@dataclasses.dataclass\nclass C:\n p: dataclasses.InitVar[int]\n"
        " def __post_init__(self, p): self.power = p\nf = C({})",
    ],
)
def test_a_dataclass_with_another_setting_is_another_trial(source):
    first, again, other = (StudyHasher()(cell(source.format(power))["f"]) for power in (2, 2, 3))
    assert first == again != other


@pytest.mark.parametrize("size", [40, 500])
def test_a_sweep_over_deeply_linked_objects_that_nothing_changes_runs(data, size):
    rng, firms = np.random.default_rng(0), [SimpleNamespace(weight=1.0) for _ in range(size)]
    for firm in firms:
        firm.peers = [firms[other] for other in rng.choice(size, 10)]

    class Linked(Mean):
        def predict(self, X):
            return super().predict(X) * firms[0].weight

    def linked(data, n):
        return study(
            data, Linked(), lambda x: x.lag(n).pipe(lambda past: past * firms[1].weight, causal=True)
        )

    assert len(qm.sweep(linked, data, {"n": [1, 2, 3]}, n_jobs=1).table) == 3


def test_a_sweep_watches_an_estimator_that_also_holds_a_lock(data):
    lock, scales = threading.Lock(), [1.0]

    class Locked(Mean):
        def predict(self, X):
            with lock:
                return super().predict(X) * scales[0]

    def through_shared_state(data, scale):
        scales[0] = scale
        return study(data, Locked())

    with pytest.raises(InputError, match="Locked of the setting"):
        qm.sweep(through_shared_state, data, {"scale": [1.0, 2.0]}, n_jobs=1)
