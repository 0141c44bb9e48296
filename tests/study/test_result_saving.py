import dataclasses
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import quantml as qm
from quantml.engine import run as running
from quantml.errors import InputError, StoreError
from quantml.results import storage
from tests.report.results import made, words
from tests.study.result_studies import fitted, simulated

VERSION_1 = Path(__file__).with_name("result_v1")
FILES = {"result.zip", "metrics.json", "forecasts.parquet", "weights.parquet", "returns.parquet"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("make", [fitted, lambda: running.run(simulated())], ids=["series", "panel"])
def test_a_loaded_result_has_the_same_tables_and_the_same_report(make, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_CELLS", 400)  # so that tables are written in several parts
    result = dataclasses.replace(make(), trials=(0.1, np.float64(0.2), 0.3, 0.4, 0.5))
    loaded = qm.Result.load(result.save(tmp_path / "out"))
    for name in ("forecasts", "features", "folds", "inputs", "scores", "performance", "comparison"):
        assert_frame_equal(getattr(loaded, name), getattr(result, name), check_freq=False)
    for name in ("outcomes", "provisional", "benchmark"):
        assert_series_equal(getattr(loaded, name), getattr(result, name), check_freq=False)
    for name, weights in result.weights.items():
        assert_frame_equal(
            *(pd.DataFrame(one).rename(columns=str) for one in (loaded.weights[name].T.T, weights))
        )
    assert repr(loaded) == repr(result)
    assert loaded.report(tmp_path / "a.html").read_bytes() == result.report(tmp_path / "b.html").read_bytes()
    assert_frame_equal(qm.Result.load(loaded.save(tmp_path / "out")).luck.strategies, result.luck.strategies)


def test_the_open_files_need_only_pandas_and_strict_json(tmp_path):
    result = made(entities=8, dates=12, skills=(1, -1))
    result.save(tmp_path)
    figures = json.loads((tmp_path / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert figures["scores"]["m0"]["oos_r2"] == result.scores.loc["m0", "oos_r2"]
    assert figures["scores"]["benchmark"]["rank_ic"] is None
    assert figures["performance"]["m1"]["sharpe"] == result.performance.loc["m1", "sharpe"]
    assert_frame_equal(pd.read_parquet(tmp_path / "forecasts.parquet"), result.forecasts)
    assert pd.read_parquet(tmp_path / "returns.parquet")["m1"].equals(result.backtests["m1"].returns)
    held = pd.read_parquet(tmp_path / "weights.parquet")["m0"]
    assert held[held != 0].to_dict() == {key: one for key, one in result.weights["m0"].stack().items() if one}


def test_nothing_of_an_earlier_run_is_left_and_other_files_are(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = made(dates=12)
    report = first.report(tmp_path / "report.html")
    first.save(first.save(tmp_path))
    assert report.exists()
    made(dates=12, trade=False).save(tmp_path)
    assert set(contents(tmp_path)) == FILES | {"notes.txt"}
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert all(pd.read_parquet(tmp_path / f"{name}.parquet").empty for name in ("weights", "returns"))
    assert qm.Result.load(tmp_path).performance.empty


@pytest.mark.parametrize("name", ["returns.parquet", "metrics.json", "result.zip"])
def test_a_users_own_file_of_the_same_name_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("[1]")
    with pytest.raises(InputError, match=f"{name} is not part of a saved result"):
        made(dates=12).save(tmp_path)
    assert contents(tmp_path) == {name: b"[1]"}


def test_a_failed_save_leaves_the_old_result_whole(tmp_path, monkeypatch):
    before = contents(made(dates=12).save(tmp_path))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(storage, "flush", full)
    with pytest.raises(StoreError, match="No space left"):
        made(dates=24).save(tmp_path)
    assert contents(tmp_path) == before


def test_names_never_become_paths(tmp_path):
    names = ["../up", "a/b", "CON", "decided_at", "M", "m"]
    result = made(dates=12, skills=range(6), names=names)
    loaded = qm.Result.load(result.save(tmp_path / "out"))
    assert {path.name for path in tmp_path.rglob("*")} == FILES | {"out"}
    assert list(loaded.backtests) == names
    assert_frame_equal(loaded.forecasts, result.forecasts, check_freq=False)


@pytest.mark.parametrize("name", ["result.zip", "forecasts.parquet", "weights.parquet"])
@pytest.mark.parametrize("harm", ["cut", "flipped", "other run"])
def test_damage_is_named_and_can_be_saved_over(name, harm, tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "out")
    content = bytearray((folder / name).read_bytes())
    if harm == "other run":
        content = (made(dates=12).save(tmp_path / "other") / name).read_bytes()
    elif harm == "cut":
        content = content[: len(content) // 2]
    else:
        content[200] ^= 1
    (folder / name).write_bytes(content)
    with pytest.raises(StoreError, match="damaged"):
        qm.Result.load(folder)
    assert qm.Result.load(made(dates=3, trade=False).save(folder)).title == "Made by hand"


def test_a_newer_format_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no saved result"):
        qm.Result.load(tmp_path)
    with ZipFile(tmp_path / "result.zip", "w") as archive:
        archive.writestr("result.json", json.dumps({"format_version": 2}))
    with pytest.raises(StoreError, match="Upgrade quantml"):
        qm.Result.load(tmp_path)


def test_a_result_of_version_1_opens_whole(tmp_path):
    """The folder is `simulated()`, saved once. Never write it again: users hold folders like it."""
    result, figures = qm.Result.load(VERSION_1), json.loads((VERSION_1 / "metrics.json").read_text())
    for name in ("scores", "performance"):
        expected = pd.DataFrame(figures[name], dtype=float).T
        assert getattr(result, name)[expected.columns].to_numpy() == pytest.approx(
            expected.to_numpy(), nan_ok=True
        )
    assert result.signals == ("raw",)
    assert list(result.features) == list(result.explain().coefficients) == ["x1", "x2"]
    assert result.weights["ols"].sum(axis=1).eq(1).all()
    assert result.backtests["ols"].costs["trading"].sum() > 0
    assert "Eight simulated firms" in words(
        result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    )
    with pytest.raises(InputError, match="not saved with a result"):
        result.explain().estimator()
    with pytest.raises(AttributeError, match="only its totals are saved"):
        _ = result.backtests["ols"].trades


def test_provisional_outcomes_are_kept_but_reach_no_score_test_or_figure(tmp_path):
    whole = made(dates=60)
    is_young = pd.Series(np.arange(60) >= 50, whole.outcomes.index, name="provisional")
    result = dataclasses.replace(whole, provisional=is_young)
    unknown = dataclasses.replace(result, outcomes=whole.outcomes.mask(is_young))
    expected = unknown.report(tmp_path / "unknown.html").read_bytes()
    for one in (result, qm.Result.load(result.save(tmp_path / "out"))):
        assert one.outcomes.tolist() == whole.outcomes.tolist()
        assert one.scores["n"].eq(50).all()
        assert_frame_equal(one.luck.forecasts, unknown.luck.forecasts)
        assert one.report(tmp_path / "report.html").read_bytes() == expected


def test_a_result_that_scored_its_provisional_outcomes_keeps_the_scores_it_was_saved_with(tmp_path):
    """The first release wrote the folder, and its assumptions say that those rows are scored."""
    folder = VERSION_1.with_name("result_v1_provisional")
    result, saved = (
        qm.Result.load(folder),
        json.loads((folder / "metrics.json").read_text())["scores"]["last"],
    )
    assert result.provisional.sum() == 3
    for one in (result, qm.Result.load(result.save(tmp_path))):
        assert one.scores.loc["last", ["n", "rmse"]].tolist() == pytest.approx([19, saved["rmse"]])
