"""A change to what the user's code reads is picked up or refused, and never gives a stale result."""

import threading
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
