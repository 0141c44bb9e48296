import os
import subprocess
import sys
import threading

import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from quantml.execution.usercode import fingerprint
from quantml.walkforward import checkpoints

SOURCE = """
import os
from sklearn.linear_model import Ridge

SHIFT = 0.0

def shifted(y):
    return y + SHIFT if "a" in {"a", "b", "c"} else None

class Logged(Ridge):
    def fit(self, X, y):
        if len(X) == int(os.environ["STOP_AT"]):
            raise KeyboardInterrupt
        print(len(X))
        return super().fit(X, shifted(y))
"""


def build(source=SOURCE, **settings):
    namespace = {"__name__": "a_study"}
    exec(source, namespace)
    return namespace["Logged"](**settings)


@pytest.fixture
def interrupted(sample, tmp_path, monkeypatch, capsys):
    """Stops a run of five refits in its fourth, and gives a way to run again and count the fits."""
    s = sample(30)

    def again(model=None, **changes):
        settings = {"refit": s.dates[-5:], "checkpoints": tmp_path / "saved", "n_jobs": 1} | changes
        capsys.readouterr()
        return s.walk(model or build(), **settings), len(capsys.readouterr().out.split())

    monkeypatch.setenv("STOP_AT", "27")
    with pytest.raises(KeyboardInterrupt):
        again()
    monkeypatch.setenv("STOP_AT", "0")
    return s, again, tmp_path / "saved"


def test_an_interrupted_run_resumes_and_cleans_up(interrupted):
    _, again, folder = interrupted
    resumed, fits = again()
    assert fits == 2 and not list(folder.iterdir())
    whole, fits = again()
    assert fits == 5 and not list(folder.iterdir())
    for table in ("forecasts", "folds", "coefficients", "kept"):
        assert getattr(resumed, table).equals(getattr(whole, table))


def test_nothing_is_reused_once_data_settings_code_or_libraries_change(interrupted, monkeypatch):
    s, again, _ = interrupted
    assert again(features=s.X.assign(c=s.X["c"] + 1e-9))[1] == 5
    assert again(target=-s.y)[1] == 5
    assert again(window=26, refit=s.dates[-6:-1])[1] == 5
    assert again(build(alpha=2.0))[1] == 5
    for old, new in [("SHIFT = 0.0", "SHIFT = 1.0"), ("y + SHIFT", "y - SHIFT"), ("shifted(y))", "y)")]:
        assert again(build(SOURCE.replace(old, new)))[1] == 5
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version", "another")
        assert again()[1] == 5
    assert again()[1] == 2


def test_a_damaged_checkpoint_is_done_again(interrupted):
    _, again, folder = interrupted
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:300])
    assert again()[1] == 5


def test_a_folder_that_cannot_be_written_costs_only_the_checkpoints(sample, tmp_path, monkeypatch):
    s = sample(30)
    monkeypatch.setattr(checkpoints, "SAVE_EVERY", -1)
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be resumed"):
        assert len(s.walk(Ridge(), refit=s.dates[-3:], checkpoints=tmp_path / "file").forecasts) == 3


def test_a_model_that_cannot_be_compared_is_never_saved(sample, tmp_path, monkeypatch):
    s, lock = sample(30), threading.Lock()
    monkeypatch.setattr(checkpoints, "SAVE_EVERY", -1)
    model = GridSearchCV(Ridge(), {}, cv=2, scoring=lambda *_: float(lock.locked()))
    assert len(s.walk(model, refit=s.dates[-2:], checkpoints=tmp_path / "saved").forecasts) == 2
    assert not (tmp_path / "saved").exists()


def test_a_helper_module_is_part_of_the_code(tmp_path, monkeypatch):
    (tmp_path / "my_helper.py").write_text("SCALE = 1\ndef scaled(y):\n    return y * SCALE\n")
    monkeypatch.syspath_prepend(tmp_path)

    def use(y):
        import my_helper

        return my_helper.scaled(y)

    before = fingerprint(use)
    sys.modules["my_helper"].SCALE = 2
    assert fingerprint(use) != before
    del sys.modules["my_helper"]


def test_the_same_code_has_the_same_fingerprint_in_another_process():
    script = (
        "from quantml.execution.usercode import fingerprint\n"
        "class A:\n    def f(self, x):\n        return x in {'a', 'b', 'c', 'd'}\n"
        "print(fingerprint(A()))"
    )
    runs = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", script], env=env) for env in runs}) == 1
