"""The command line, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import quantml as qm

STUDY = """import quantml as qm


def study(data):
    market = data["sample/Mkt"]
    signal = {signal}
    return qm.Study({{}}, qm.ahead(market, 1), {{"trend": signal}}, qm.month_ends("2010"))
"""


@pytest.fixture
def quantml(tmp_path):
    def call(*words):
        command = [Path(sys.executable).with_name("quantml"), *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, encoding="utf-8")
        assert "Traceback" not in done.stderr
        return done

    return call


def test_the_demo_forecasts_trades_and_says_what_it_assumes(quantml, tmp_path):
    done = quantml("demo", "--out", "demo")
    complaints = [line for line in done.stderr.splitlines() if "to go at this pace" not in line]
    assert (done.returncode, complaints) == (0, [])  # a slow machine may be told how long it will take
    assert "Not true vintages" in done.stdout
    forecasts = pd.read_parquet(tmp_path / "demo/forecasts.parquet")
    assert list(forecasts.columns) == ["logit", "forest", "xgboost"]
    scores = json.loads((tmp_path / "demo/metrics.json").read_text())["scores"]
    assert scores["logit"]["brier"] < scores["benchmark"]["brier"]
    assert {"report.html", "weights.parquet", "returns.parquet"} <= {
        f.name for f in (tmp_path / "demo").iterdir()
    }


def test_the_command_and_the_package_give_one_version(quantml):
    done = quantml("--version")
    assert (done.returncode, done.stdout) == (0, f"quantml {qm.__version__}\n")


def test_the_version_is_printed_without_loading_the_numerical_libraries(quantml, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    loaded = {line.split("|")[-1].strip() for line in quantml("--version").stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pandas", "sklearn"}


def test_new_writes_a_study_and_never_overwrites_one(quantml, tmp_path):
    assert quantml("new", "timing").returncode == 0
    assert (tmp_path / "timing.py").read_text() == Path("strategies/timing.py").read_text()
    (tmp_path / "timing.py").write_text("mine")
    assert quantml("new", "timing").returncode == 2
    assert (tmp_path / "timing.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ('data["sample/Mk"]', "Did you mean 'sample/Mkt'"),
        ("markte.lag(1)", "NameError"),
        ("market.lag(", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_study_file_points_at_its_line(quantml, tmp_path, signal, message):
    (tmp_path / "mine.py").write_text(STUDY.format(signal=signal))
    done = quantml("run", "mine.py")
    assert done.returncode == 2
    assert message in done.stderr
    assert "mine.py, line 6" in done.stderr


def test_show_prints_one_vintage_as_csv_and_list_the_names(quantml):
    rows = [("=a,b", "2021-01", "2021-02-10", 200), ("=a,b", "2021-01", "2021-03-10", 196)]
    qm.Data().add("my/x", pd.DataFrame(rows, columns=["entity", "period", "known_at", "value"]), "M")
    assert (
        quantml("show", "my/x", "--as-of", "2021-02-28").stdout
        == 'entity,period,value\n"\'=a,b",2021-01,200\n'
    )
    assert "2021-03-10" in quantml("list").stdout


def test_a_study_that_fits_nothing_does_not_wait_for_scikit_learn(tmp_path):
    script = (
        "import sys, quantml as qm; x = qm.Data()['sample/Mkt']; held = qm.Portfolio(x, qm.sizing.Switch());"
        "qm.Study({}, qm.forward_return(x), {'x': x}, qm.month_ends('2000'), portfolio=held,"
        "fill='same_close').run(); print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "False"
