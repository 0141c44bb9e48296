"""A function keeps the values that it had when it was handed over, or is refused."""

import os
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.execution import states
from tests.study.test_changed_code import cell
from tests.study.test_reuse import Mean, assert_changes, data, forecasts, study  # noqa: F401

# ruff: noqa: F811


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
    "settings.p": (
        "@functools.lru_cache\ndef settings(): return types.SimpleNamespace(p=2)\nsettings()",
        "settings().p",
        "settings().p = n",
    ),
    "ini._sections['a']['p']": (
        "import configparser; ini = configparser.ConfigParser(); ini.read_string('[a]\\np=2')",
        "ini.getint('a', 'p')",
        "ini['a']['p'] = str(n)",
    ),
    "Config.cast": (
        "class Config: cast = np.int8(2)\ndef power():\n Config.cast = int(Config.cast)\n return Config.cast",
        "power()",
        "Config.cast = np.int8(n)",
    ),
    "Config.merged['p']": (
        "class Config: merged = {'p': 2}\n"
        "def power():\n Config.merged = {'q': 0, **Config.merged}\n return Config.merged['p']",
        "power()",
        "Config.merged['p'] = n",
    ),
    "Config.frame": (
        "class Config: frame = pd.DataFrame({'p': [2]})\n"
        "def power():\n Config.frame['q'] = 0\n return Config.frame['p'][0]",
        "power()",
        "Config.frame['p'] = n",
    ),
    "Config.masked": (
        "class Config: masked = np.ma.array([2, 3], mask=[0, 1])",
        "Config.masked.max()",
        "Config.masked = np.ma.array([2, 3], mask=[0, n < 3])",
    ),
    "Config.raised": (
        "class Config: raised = 0\ndef power():\n Config.raised = Config.raised or 2\n return Config.raised",
        "power()",
        "Config.raised = 0 if n == 2 else n",
    ),
    "Config.noted": (
        "class Config: noted = pd.Series([0])\nConfig.noted.attrs['p'] = 2",
        "Config.noted.attrs['p']",
        "Config.noted.attrs['p'] = n",
    ),
    "cells['p']": ("cells = pd.DataFrame({'a': [{'p': 2}]})", "cells['a'][0]['p']", "cells['a'][0]['p'] = n"),
    "law.kwds['loc']": (
        "import scipy.stats; law = scipy.stats.norm(loc=2)",
        "law.mean()",
        "law.kwds['loc'] = n",
    ),
    "Config.shown": ("class Config: shown = 2", "int('{0.shown:d}'.format(Config))", "Config.shown = n"),
    "numpy.x.p": ("lib = types.ModuleType('numpy.x'); lib.p = 2", "lib.p", "lib.p = n"),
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
    assert f" {refusal.value}".count(f" {setting} has changed") == 1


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
    "result",
    [
        "x.to_frame('x').eval('x ** @p')",
        "eval('x ** p')",
        "x ** globals()['p']",
        "smf.ols('x ~ I(x ** p) - 1', x.to_frame('x')).exog[:, 0] + 0 * x",
    ],
)
def test_a_variable_that_is_spelt_only_in_text_keeps_features_apart(data, result):
    names, x = cell(f"import statsmodels.formula.api as smf\ndef f(x): return {result}"), data["x"]
    features = {f"power {names['p']}": x.pipe(names["f"], causal=True) for names["p"] in (2, 3)}
    table = replace(study(data), features=features | {"x": x}).run(n_jobs=1).features
    np.testing.assert_allclose(table[["power 2", "power 3"]], table[["x"]].to_numpy() ** [2, 3])


RETURNS = pd.Series(0.01, pd.period_range("2024-01", periods=6, freq="M"))
WRAPPERS = [
    qm.sizing.Custom,
    partial(qm.sizing.Overlapping, n=1),
    qm.sizing.Capped,
    lambda function: qm.sizing.Combine([function]),
    qm.sizing.Policy,
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_rule_binds_its_function_before_any_portfolio_does(wrap):
    names = cell("def f(scores, book=None): return scores * 0 + share")
    rules = [(names["share"], wrap(names["f"])) for names["share"] in (0.25, 0.5)]
    for share, rule in rules:
        np.testing.assert_allclose(qm.Portfolio(RETURNS, rule).weights(RETURNS, fill="same_close"), share)


def test_a_deep_copy_is_still_watched(data):
    names = cell("class F:\n p = 2\n def __call__(self, x): return x ** self.p")
    feature, portfolio = deepcopy([data["x"].pipe(names["F"]()), qm.Portfolio(RETURNS, names["F"]())])
    names["F"].p = 3
    for use in (feature.as_of, partial(portfolio.weights, RETURNS, fill="same_close")):
        with pytest.raises(InputError, match=r"F\.p has changed"):
            use()


def test_only_the_environment_variables_that_it_names_are_watched(data, monkeypatch):
    monkeypatch.setenv("OWN_POWER", "2")
    square = data["x"].pipe(lambda x: x ** int(os.environ["OWN_POWER"]), causal=True)
    monkeypatch.setenv("OWN_OTHER", "3")
    np.testing.assert_allclose(square.as_of(), data["x"].as_of() ** 2)
    monkeypatch.setenv("OWN_POWER", "3")
    with pytest.raises(InputError, match="OWN_POWER has changed"):
        square.as_of()


RESEARCH = """
notes = []
class Research:
    made, p = 0, 2
    def __init__(self): self.features = {}; Research.made += 1
    def square(self, x): return x ** self.p
    def add(self, x): self.features[len(self.features)] = x.pipe(self.square); notes.append("added")
class Cube:
    p = 3
    def __call__(self, x): return x ** Cube.p
"""


def test_what_only_other_methods_read_may_change_and_a_cell_may_run_again(data):
    names, x = cell(RESEARCH), data["x"]
    research, cube = names["Research"](), x.pipe(names["Cube"]())
    research.add(x)
    research.add(x)
    names["Research"]()
    exec(RESEARCH, names)
    np.testing.assert_allclose(research.features[0].as_of(), x.as_of() ** 2)
    np.testing.assert_allclose(cube.as_of(), x.as_of() ** 3)


def test_a_shared_table_is_not_compared_again_for_each_vintage(data, monkeypatch):
    names = cell(
        "class Config: table, calls = np.ones(9), 0\n"
        "def f(x):\n Config.calls += 1\n return x * Config.table[0]"
    )
    feature, compared, holds = data["x"].pipe(names["f"]), [], states._holds
    monkeypatch.setattr(states, "_holds", lambda *pair: compared.append(pair) or holds(*pair))
    feature.at(qm.month_ends("2001", "2004"))
    assert names["Config"].calls == 48 and len(compared) == 2


@pytest.mark.parametrize("setting", ["Config.p", "Config.of['p']"])
def test_what_another_function_writes_is_a_change_to_one_that_only_reads_it(data, setting):
    functions = f"def f(x): return x ** {setting}\ndef g(x): {setting} = 3; return f(x)"
    names, x = cell("class Config: p, of = 2, {'p': 2}\n" + functions), data["x"]
    square, cube = x.pipe(names["f"]), x.pipe(names["g"])
    np.testing.assert_allclose(cube.as_of(), x.as_of() ** 3)
    with pytest.raises(InputError, match="has changed"):
        square.as_of()


def test_an_interrupted_call_leaves_the_watch_on(data, monkeypatch):
    names = cell("class Config: p, table = 2, np.ones(9)\ndef f(x): return x ** Config.p * Config.table[0]")
    square, answers = data["x"].pipe(names["f"]), Mock(side_effect=[True, KeyboardInterrupt])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(states, "_holds", answers)
        square.as_of()
    names["Config"].p = 3
    with pytest.raises(InputError, match=r"Config\.p has changed"):
        square.as_of()


@pytest.mark.parametrize("step", ["np.timedelta64(1, 'D')", "10 ** 400", "np.ma.masked"])
def test_threads_may_share_what_their_function_writes(data, step):
    names = cell(f"class Log: step = last = {step}\ndef f(x): Log.last = Log.last + Log.step; return x")
    x = data["x"]
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(lambda _: x.pipe(names["f"]).as_of(), range(40)):
            np.testing.assert_allclose(values, x.as_of())


STATEFUL = """
state, seen = {"calls": 0}, []
class Book: last = None
@qm.sizing.Policy
def rule(scores, book):
    state["calls"] += 1
    seen.append(book.date)
    Book.last = book.date
    return share(state["calls"])
def share(calls): return 1 / calls
"""


def test_each_run_of_a_policy_starts_afresh_and_its_helper_may_come_later():
    names = cell(f"import quantml as qm{STATEFUL}")
    portfolio = qm.Portfolio(RETURNS, names["rule"])
    for _ in range(2):
        names["Book"].last = None
        np.testing.assert_allclose(portfolio.weights(RETURNS, fill="same_close"), 1 / np.arange(1, 7))
    assert len(names["seen"]) == 12
