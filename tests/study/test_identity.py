"""What changes a study's hashes and what does not, and records that the first release wrote."""

import ast
import json
import linecache
import shutil
import subprocess
import sys
import threading
from dataclasses import field, make_dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import FunctionType

import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from xgboost import XGBRegressor

import quantml as qm
from quantml.live import track
from quantml.records.identity import StudyHasher, identify
from quantml.study import files
from tests.study import recorded_studies as studies

VERSION_1 = Path(__file__).with_name("records_v1")
GOLDEN = {
    "estimators": (
        "25f3d674e9b9",
        {"ridge": "374f2c3a5970", "search": "e0dc2e127d4a", "own": "ccd685c841fb", "average": "2f33713b7e60"},
        "0b0a6b8794d5",
    ),
    "ready": ("a629af05ed18", {"ols": "53ec92199118", "pcr": "59c5d2a2884c"}, "0b0a6b8794d5"),
    "classifiers": ("fb4b044ca656", {"logit": "d727fbd3fe4a", "ridge": "9a23080b22c9"}, "0b0a6b8794d5"),
    "pipes": (
        "4de79e863356",
        {"named": "49e8b67d01f2", "first": "554d8f7312f8", "second": "afa028efa336", "numpy": "0577340d850d"},
        "0b0a6b8794d5",
    ),
    "signals": (
        "f7e1d3aac227",
        {"momentum": "109c8a88995a", "rsi": "9b46ed729e6d", "quarter": "24581559895a"},
        "ebb6156dfe26",
    ),
    "untraded": ("9e79bda35436", {"last": "b120a35ccb18"}, None),
}


@pytest.fixture
def data():
    with studies.on(studies.RUN_ON):
        yield studies.fill(qm.Data())


def hashed(value):
    return StudyHasher()(value)


@pytest.mark.parametrize("name", GOLDEN)
def test_hashes_are_the_same_on_every_python_and_in_every_release(data, name):
    """Never update these: users' records hold such hashes. Give what has moved a tag instead."""
    assert tuple(identify(getattr(studies, name)(data))) == GOLDEN[name]


def test_the_ready_models_and_the_track_record_keep_their_hashes(data):
    models = [
        qm.model(name, task) for task in ("regression", "classification") for name in qm.model_names(task)
    ]
    assert len({hashed(model) for model in models}) == len(models)
    names = ["lasso", "pcr", "svm", "xgboost", "random_forest"]
    assert hashed([qm.model(name, "classification") for name in names])[:12] == "5760513e97b9"
    study = files.build(studies.untraded, data, rule=[Ridge(2.0), qm.sizing.TopN(3), studies.smooth, 1])
    assert track.folder(study, True).parent.name == "6beb4ee994101895"


def test_every_change_to_a_study_is_a_new_trial_except_its_pricing(data):
    study, market = studies.ready(data), data["my/market"]

    def trading(**settings):
        return replace(study, portfolio=replace(study.portfolio, **settings))

    changed = [
        study,
        replace(study, features={**study.features, "trend": market.compound(4)}),
        replace(study, features={**study.features, "trend": market.assume_lag("5D").compound(3)}),
        replace(study, features={**study.features, "trend": data["my/bills"].compound(3)}),
        replace(study, target=qm.ahead(market, 2, "mean")),
        replace(study, target=study.target > 0),
        replace(study, target=study.target >= 0),
        replace(study, decide=qm.month_ends("2009", every=2)),
        replace(study, refit=["2012-12-31"]),
        replace(study, refit=pd.to_datetime(["2013-12-31"])),
        replace(study, window=24),
        replace(study, models={"ols": qm.model("ols", "regression", positive=True)}),
        trading(sizing=qm.sizing.Scale(-0.1, 0.2)),
        trading(buffer=0.1),
    ]
    assert len({identify(one).trials["ols"] for one in changed}) == len(changed)
    priced = [study, trading(cost_bps=market.abs()), trading(borrow_bps=50), trading(capital=1e6)]
    assert len({identify(one).code for one in priced}) == len(priced)
    assert all(identify(one)[1:] == identify(study)[1:] for one in priced)


def test_a_move_a_new_default_and_the_order_of_fields_change_nothing():
    def switch(*extra):
        fields = [("below", float, 0), *extra, ("above", float, 1), ("threshold", float, 0)]
        kind = make_dataclass("Switch", fields)
        kind.__module__ = "quantml.elsewhere"
        return kind

    expected = hashed(qm.sizing.Switch(0.5, below=-1.0))
    assert hashed(switch(("delay", int, 0))(threshold=0.5, below=-1)) == expected
    assert hashed(switch(("text", str, field(default="", compare=False)))(-1, "a", threshold=0.5)) == expected
    assert hashed(switch(("delay", int, 0))(threshold=0.5, below=-1, delay=1)) != expected


def test_an_estimator_is_its_class_and_the_settings_that_are_not_defaults():
    assert hashed(Ridge()) == hashed(Ridge(alpha=np.float64(1), tol=1e-4))
    assert hashed(LogisticRegression()) == hashed(LogisticRegression(C=1))
    logit = partial(GridSearchCV, LogisticRegression())
    if "alpha" in LogisticRegression().get_params():
        assert hashed(LogisticRegression(C=0.3)) == hashed(LogisticRegression(alpha=1 / 0.3))
        assert hashed(logit({"C": [0.1, 4]})) == hashed(logit({"alpha": [10, 0.25]}))
    fitted = [Ridge().fit([[0], [1]], [0, slope]) for slope in (1, 2)]
    different = [
        *(Ridge(), Ridge(2.0), Lasso(2.0), *fitted, LogisticRegression(), LogisticRegression(C=2)),
        *(logit({"C": [0.1, 4]}), logit({"C": [4, 0.1]}), XGBRegressor(), XGBRegressor(max_depth=2)),
        *(XGBRegressor(max_depth=2, eta=0.1), studies.Shrunk(), studies.Shrunk(0.1)),
    ]
    assert len(set(map(hashed, different))) == len(different)
    assert hashed(XGBRegressor(n_estimators=50, max_depth=2))[:12] == "f2cb425ebbf9"


def test_a_random_search_does_not_depend_on_the_global_generator():
    def search(low):
        return hashed(RandomizedSearchCV(Ridge(), {"alpha": loguniform(low, 10)}))

    before = search(1)
    loguniform(1, 10).rvs()
    assert before == search(1) != search(2)


SOURCE = """
import numpy as np
from dataclasses import dataclass
SCALE = 2
def helper(x, power=2):
    return x ** power if x in {"a", "b"} else helper(x - 1)
@dataclass
class Box:
    size: int = 3
    def grown(self):
        return self.size + 1
def make(shift):
    def f(x):
        try:
            return [np.log(helper(v)) * SCALE + shift for v in x], f"{x!r:>{SCALE}} and", Box().grown()
        except ValueError:
            return lambda y: lambda z: y < z
    return f
f, g = make(1), (lambda x: x + 1, lambda x: x - 1, lambda a: lambda b: a * b)
"""


def defined(source, folder, where="file"):
    """The names that this source defines, run as a file, as a notebook's cell, or from nowhere."""
    path, names = str(folder / f"{len(list(folder.iterdir()))}.py"), {"__name__": "__main__"}
    Path(path).write_text(source if where == "file" else "")
    if where == "cell":
        linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
        for statement in ast.parse(source).body:
            exec(compile(ast.Module([statement], []), path, "exec"), names)
    else:
        exec(compile(source, path, "exec"), names)
    return names


def test_a_function_is_its_syntax_wherever_it_was_written(tmp_path):
    tidied = (
        SOURCE.replace("def f(x):", 'def f(x: list) -> tuple:\n        """Says why."""\n        # and how')
        .replace("x ** power", "(x**power)")
        .replace('{"a", "b"}', "{'a',\n 'b'}")
    )
    for source, where in [(SOURCE, "file"), (tidied, "file"), (SOURCE, "cell")]:
        names = defined(source, tmp_path, where)
        assert hashed([names["f"], names["g"]])[:12] == "1f4840307934"
    script = f"{SOURCE}from {StudyHasher.__module__} import StudyHasher\nprint(StudyHasher()([f, g])[:12])"
    assert (
        subprocess.check_output([sys.executable, "-c", script, "word"], text=True).strip() == "1f4840307934"
    )


@pytest.mark.parametrize("where", ["file", "cell", "nowhere"])
def test_any_edit_to_what_a_function_does_changes_its_hash(tmp_path, where):
    edits = [
        *(
            ("", ""),
            ("SCALE = 2", "SCALE = 3"),
            ("power=2", "power=3"),
            ("make(1)", "make(2)"),
            ("y < z", "y > z"),
        ),
        *(("np.log", "np.exp"), ("x - 1)\n", "x - 2)\n"), ("int = 3", "int = 4"), ("size + 1", "size - 1")),
        ("ValueError", "KeyError"),
    ]
    functions = [defined(SOURCE.replace(*edit), tmp_path, where)["f"] for edit in edits]
    first, second, third = defined(SOURCE, tmp_path, where)["g"]
    functions += [first, second, third, third(1), third(2)]
    assert len(set(map(hashed, functions))) == len(functions)
    assert hashed(defined(SOURCE, tmp_path, where)["f"]) == hashed(functions[0])


def test_a_file_that_was_edited_after_it_ran_does_not_speak_for_the_code_in_memory(tmp_path):
    old = defined("f = lambda x: x + 17", tmp_path)["f"]
    Path(old.__code__.co_filename).write_text("f = lambda x: x - 17")
    assert hashed(old) != hashed(defined("f = lambda x: x - 17", tmp_path)["f"])


def test_a_copy_of_a_function_with_its_globals_frozen_is_the_same_function():
    for function in (studies.smooth, pd.Series.cumsum):
        frozen = {name: value for name, value in function.__globals__.items() if name == "SPAN"}
        copy = FunctionType(function.__code__, frozen, None, function.__defaults__, function.__closure__)
        copy.__module__, copy.__qualname__ = function.__module__, function.__qualname__
        assert hashed(copy) == hashed(function)


def test_what_cannot_be_compared_is_always_a_new_trial(data):
    lock = threading.Lock()
    study = replace(studies.pipes(data), models={"m": data["my/market"].pipe(lambda x: x + lock.locked())})
    assert identify(study).trials != identify(study).trials


class Firm:
    def __init__(self, weight):
        self.weight, self.peers = weight, []


def sector(size):
    """Firms that all point at one another."""
    firms = [Firm(weight) for weight in range(size)]
    for firm in firms:
        firm.peers += firms
    return firms


def test_objects_that_point_at_one_another_are_hashed_and_told_apart():
    reweighted, rewired = sector(30), sector(30)
    reweighted[-1].weight = 0.5
    rewired[3].peers[-1] = rewired[-2]
    assert hashed(sector(30)) == hashed(sector(30))
    assert len({hashed(firms) for firms in (sector(30), reweighted, rewired)}) == 3


def test_a_study_whose_code_reads_such_objects_is_one_trial_until_they_change(data):
    firms, study = sector(30), studies.untraded(data)

    def built():
        scaled = study.models["last"].pipe(lambda values: values * firms[0].peers[-1].weight)
        return replace(study, models={"scaled": scaled})

    before = identify(built())
    assert identify(built()) == before
    assert built().run().models_tried == built().run().models_tried == 1
    firms[-1].weight = 2
    assert identify(built()) != before


def test_a_piped_function_may_read_a_long_chain_of_objects(data):
    firms, market = [Firm(2) for _ in range(2000)], data["my/market"]
    for firm, supplier in pairwise(firms):
        firm.peers.append(supplier)
    scaled = market.pipe(lambda values: values * firms[0].peers[0].weight)
    firms[1].weight = 3
    np.testing.assert_array_equal(scaled.as_of(), 2 * market.as_of())


def test_tables_go_by_their_values_and_labels():
    dates = pd.date_range("2020-01-31", periods=3, freq="ME")
    one = pd.Series([0.1, 0.2, 0.3], dates)
    assert hashed(one) == hashed(one.set_axis(dates.as_unit("ns")))
    tables = [one, -one, one.shift(1, "D"), one.to_period("M"), one.to_frame("a"), one.to_frame("b")]
    assert len(set(map(hashed, tables))) == len(tables)


@pytest.fixture(params=["as written", "another Python"])
def old(request, data):
    """A store with the first release's records. Another Python would have given code other hashes."""
    shutil.copytree(VERSION_1, data.path, dirs_exist_ok=True)
    for path in (data.path / "runs").iterdir() if request.param == "another Python" else ():
        record = json.loads(path.read_text())
        record["versions"]["python"] = "3.10.0"
        record["trials"] = {name: digest[::-1] for name, digest in record["trials"].items()}
        path.write_text(json.dumps(record | {"code": record["code"][::-1]}))
    return data


def run(study, data, **parameters):
    return files.build(study, data, **parameters).run(n_jobs=1)


def test_version_1_records_count_as_the_same_trials_after_newer_releases(old):
    """They hold 13 trials on the market, with one more setting of the pipes, and 3 on the stocks."""
    assert len(qm.runs(old).index.unique("run")) == 7
    with studies.on("2016-06-30"):
        assert [len(run(study, old).trials) for study in studies.TRADED] == [13, 13, 13, 13, 3]
        assert len(run(studies.signals, old, cost=25).trials) == 3
        assert len(run(studies.pipes, old, months=4).trials) == 14
    assert qm.runs(old).query("title == 'Estimators'")["code"].nunique() == 1


def test_version_1_runs_at_two_costs_merge_after_an_upgrade_of_python():
    def study(data, cost):
        market = data["sample/Mkt"]
        portfolio = qm.Portfolio(market, qm.sizing.Switch(), cost)
        models, decide = {"trend": market.compound(6)}, qm.month_ends("2010")
        return qm.Study({}, qm.forward_return(market), models, decide, portfolio=portfolio, fill="same_close")

    data = qm.Data()
    for cost in (10, 25):
        run(study, data, cost=cost)
    for path in (data.path / "runs").iterdir():  # version 1 hashed the costs too
        record = json.loads(path.read_text())
        record["versions"]["python"] = "3.10.0"
        hashes = {"code": f"code {path.stem}", "trials": {"trend": f"trial {path.stem}"}}
        path.write_text(json.dumps(record | hashes | {"format_version": 1}))
    assert [len(run(study, data, cost=cost).trials) for cost in (10, 25)] == [2, 1]


def test_an_edit_under_the_same_labels_is_not_taken_for_a_version_1_trial(old):
    def edited(data):
        study = studies.estimators(data)
        return replace(study, models={**study.models, "search": Ridge(0.02)})

    study = edited(old.as_of(studies.RUN_ON))
    vars(study)["origin"] = files.build(studies.estimators, old).origin
    assert len(study.run(n_jobs=1).trials) == 14


def test_a_version_1_run_tells_when_its_data_has_changed(old):
    assert "has changed" not in run(studies.estimators, old.as_of(studies.RUN_ON)).assumptions[0]
    old.add("my/market", old["my/market"].as_of() * 2, kind="returns", replace=True)
    note = run(studies.ready, old.as_of(studies.RUN_ON)).assumptions[0]
    assert "as of 2014-12-31 has changed" in note and note.endswith("fingerprint: my/market.")


@pytest.mark.parametrize(
    ("study", "parameters"),
    [(studies.estimators, {}), (studies.signals, {"cost": 10}), (studies.untraded, {"rule": Ridge(2.0)})],
)
def test_a_version_1_track_record_goes_on(old, study, parameters):
    with studies.on("2015-02-28"):
        prediction = qm.predict(study, old, parameters=parameters, n_jobs=1)
    assert prediction.track_record.index.unique(0).strftime("%F").tolist() == [*studies.LIVE_ON, "2015-02-28"]
    assert set(prediction.accuracy.index.unique("sample")) == {"live", "backtest"}


def test_predict_shows_the_scores_of_a_version_1_run(data):
    shutil.copytree(VERSION_1 / "runs", data.path / "runs")
    recorded = qm.runs(data).query("title == 'Signals'")["rank_ic"]
    assert qm.predict(studies.signals, data).accuracy["rank_ic"].tolist() == recorded.tolist()
