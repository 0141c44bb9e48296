"""An expression's key depends on its content alone, and on all of it."""

import pickle
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.facts import table
from quantml.facts.views import View
from quantml.features.expressions import read, with_sources
from quantml.features.grid import Grid

DAYS = pd.bdate_range("2024-01-02", periods=6)
RETURNS = pd.DataFrame({"A": [0.01, -0.02, 0.03, 0.0, 0.01, 0.02], "B": 0.01 * np.arange(-3, 3)}, DAYS)


def stored(path, frame=RETURNS, name="t/r", **options):
    data = qm.Data(path)
    data.add(name, frame, **{"kind": "returns"} | options)
    return data[name]


def scaled_by(factor):
    return lambda x: x * factor


def shifted(name, facts, by=0):
    return replace(facts, value=facts.value + by)


def test_keys_are_equal_in_another_process_and_folder(tmp_path):
    script = tmp_path / "keys.py"
    script.write_text(
        "import sys, numpy as np, quantml as qm\n"
        "r, names = qm.Data(sys.argv[1]).as_of('2024-01-08')['t/r'], {'A', 'B', 'C'}\n"
        "piped = r.pipe(lambda x: x * len(names)).pipe(np.tanh).ewm(span=3).mean()\n"
        "print(r.node.key.hex(), (piped.rank() + qm.library.rsi(r).fill_median()).node.key.hex())\n"
    )
    here = stored(tmp_path / "a"), stored(tmp_path / "b")
    first, second = (
        subprocess.run([sys.executable, script, tmp_path / name], capture_output=True, check=True).stdout
        for name in "ab"
    )
    assert first == second
    assert here[0].node.key == here[1].node.key
    assert first.split()[0].decode() == qm.Data(tmp_path / "a").as_of("2024-01-08")["t/r"].node.key.hex()


def test_an_unpickled_expression_has_the_key_of_one_built_on_its_data(tmp_path):
    returns = stored(tmp_path)
    feature = returns.pipe(np.tanh).rolling(2).mean().rank()
    facts = replace(pickle.loads(pickle.dumps(returns.node.stored)))  # with no digest cached
    rebuilt = with_sources(pickle.loads(pickle.dumps(feature)).node, partial(replace, stored=facts))
    assert pickle.loads(pickle.dumps(feature)).node.key == rebuilt.key == feature.node.key


def test_identical_pipes_are_computed_once(tmp_path):
    returns, calls = stored(tmp_path), []

    def doubled(x):
        calls.append(len(x))
        return 2 * x

    nodes = [returns.pipe(doubled, causal=True).node for _ in range(2)]
    values = dict(read(nodes, Grid.full(returns.node.facts.period[:6], nodes[0].entities)))
    assert calls == [6]
    np.testing.assert_array_equal([values[0], values[1]], [2 * RETURNS.to_numpy().ravel()] * 2)


def test_whatever_changes_a_source_changes_its_key(tmp_path):
    source = stored(tmp_path).node
    facts, day = source.stored, source.stored.period[2:3]
    tables = [
        replace(facts, value=np.append(facts.value[:-1], np.nextafter(facts.value[-1], 1))),
        replace(facts, known_at=facts.known_at + 1),
        replace(facts, period=facts.period - 7),
        replace(facts, entities=pd.Index(["A", "C"])),
        replace(facts, entity=np.repeat(np.int32([0, 1]), [5, 7])),
        replace(facts, info=replace(facts.info, kind="state")),
    ]
    variants = [
        source,
        *(replace(source, stored=other) for other in tables),
        *(replace(source, cut=int(day[0]) + k) for k in (0, 1)),
        *(replace(source, lag=k) for k in (0, 1)),
        *(replace(source, lens=partial(shifted, by=k)) for k in (0, 1)),
        *(replace(source, view=View(day, day - k)) for k in (0, 1)),
        *(replace(source, view=View(later=later)) for later in (True, ("A",), ("B",))),
        *(stored(tmp_path / code, calendar=code).node for code in ("XNYS", "XLON")),
        replace(source, exits=facts),
        replace(source, name="t/other"),
    ]
    assert len({variant.key for variant in variants}) == len(variants)


def test_whatever_changes_a_function_changes_its_key(tmp_path):
    returns, long = stored(tmp_path), np.zeros(5000)
    bound = [1, 2, long, np.where(np.arange(5000) == 2500, 1.0, 0), returns, returns.lag()]
    bound += [RETURNS["A"], RETURNS["A"].rename("B"), np.ma.array([1.0], mask=True), np.ma.array([1.0])]
    bound += [pd.DataFrame({"id": [2**60 + k], "x": 0.5}) for k in (0, 1)]
    functions = [*map(scaled_by, bound), lambda x: x + 1, lambda x: x - 1, np.tanh, np.sin]
    functions += [partial(np.round, decimals=k) for k in (1, 2)]
    keys = {returns.pipe(fn, causal).node.key for fn in functions for causal in (False, True)}
    assert len(keys) == 2 * len(functions)
    assert {returns.pipe(scaled_by(value)).node.key for value in bound} <= keys


def test_a_function_that_cannot_be_hashed_equals_no_other_and_still_runs(tmp_path):
    returns, lock = stored(tmp_path), threading.Lock()

    def locked(x):
        with lock:
            return x + 1

    first, second = returns.pipe(locked), returns.pipe(locked)
    assert first.node.key != second.node.key
    np.testing.assert_allclose((first + second).as_of(), 2 * RETURNS + 2)


@pytest.mark.parametrize("uses", [1, 20])
def test_a_table_is_digested_once(uses, tmp_path, monkeypatch):
    stored(tmp_path)
    digests, sha256 = [], table.sha256
    monkeypatch.setattr(table, "sha256", lambda header: digests.append(header) or sha256(header))
    data = qm.Data(tmp_path)
    for n in range(uses):
        data.as_of(DAYS[n % 6])["t/r"].assume_lag(n).lag(n).rank()
    assert len(digests) == 1
