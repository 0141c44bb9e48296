"""A result says what it left out, delayed or handed over with gaps, in notes that have a kind."""

import dataclasses
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.engine import run as running
from quantml.notes import Note, NoteKind
from tests.report.results import made, verdict
from tests.study.result_studies import simulated

MONTHS = pd.period_range("2015-01", periods=40, freq="M")
DAYS = pd.bdate_range("2021-01-04", periods=260)


@pytest.fixture
def data(tmp_path):
    return qm.Data(tmp_path / "store")


def noise(index, columns=None, seed=0):
    rng = np.random.default_rng(seed)
    if columns is None:
        return pd.Series(rng.normal(0, 0.01, len(index)), index)
    return pd.DataFrame(rng.normal(0, 0.01, (len(index), len(columns))), index, list(columns))


def texts(result, kind):
    return [str(note) for note in result.notes if note.kind == kind]


def signal_study(returns, signal, decide):
    target = qm.forward_return(returns, 1)
    return running.run(qm.Study(features={}, target=target, models=signal, decide=decide, fill="same_close"))


def test_rows_that_are_not_scored_are_counted_by_cause(data):
    data.add("t/r", noise(MONTHS, "ABCD"), "M", kind="returns")
    data.add("t/x", noise(MONTHS, "ABC", 1), "M", kind="returns")
    x, models = data["t/x"], {"whole": data["t/r"], "partial": data["t/x"]}
    result = signal_study(data["t/r"], models | {"twin": -x}, qm.month_ends("2016-01"))
    # Of 28 decisions on 4 assets, the first has the earliest benchmark and the last has no outcome.
    assert texts(result, "rows") == [
        "Rows not scored (no outcome yet, or never tradable): 4 of 112.",
        "partial: Rows with no forecast, on which no model is scored: 27 of 112.",
        "twin: Rows with no forecast, on which no model is scored: 27 of 112.",
        "benchmark: Rows with no forecast, on which no model is scored: 4 of 112.",
    ]
    assert result.scores["n"].iloc[0] == 26 * 3
    assert (
        "partial, twin: Rows with no forecast, on which no model is scored: 27 of 112." in result.assumptions
    )
    assert not texts(result, "missing features")


def test_missing_values_are_counted_if_a_model_is_fitted_on_them(data):
    data.add("t/r", noise(MONTHS, "ABCD"), "M", kind="returns")
    data.add("t/x", noise(MONTHS, "ABC", 1), "M", kind="returns")
    study = qm.Study(
        features={"last": data["t/r"], "gappy": data["t/x"]},
        target=qm.forward_return(data["t/r"], 1),
        models={"ols": qm.model("ols", "regression")},
        decide=qm.month_ends("2016-01"),
        refit=["2016-12-31"],
        fill="same_close",
    )
    assert texts(running.run(study), "missing features") == [
        "Missing feature values, left to each fitted model to handle: 28 of 224, with the most in gappy (28)."
    ]


def test_a_skipped_thin_day_is_named(data):
    returns = noise(DAYS, [f"S{number}" for number in range(30)])
    returns.loc["2021-07-05", "S1":] = np.nan
    data.add("t/r", returns, "D", kind="returns")
    result = signal_study(data["t/r"], {"last": data["t/r"]}, qm.business_days("2021-06-01"))
    assert "Days skipped because almost no asset was quoted: 1 (2021-07-05)." in result.assumptions
    assert pd.Timestamp("2021-07-05") not in result.outcomes.index.unique(0)


def test_an_input_of_another_market_is_named_as_a_day_late(data):
    data.add("t/r", noise(DAYS), "D", kind="returns")
    data.add("t/abroad", noise(DAYS, seed=1).drop(DAYS[7::15]), "D", kind="returns")
    data.add("t/home", noise(DAYS, seed=2), "D", kind="returns")
    models = {"abroad": data["t/abroad"], "home": data["t/home"]}
    [note] = texts(signal_study(data["t/r"], models, qm.business_days("2021-06-01")), "delayed")
    assert note.startswith("t/abroad: Closes are seen a day late")
    assert "calendar=" in note


def test_an_input_published_after_the_last_close_is_named(data):
    data.add("t/r", noise(MONTHS), "M", kind="returns")
    data.add("t/coin", noise(pd.date_range("2015-01-01", "2018-04-30")), "D", kind="returns")
    study = signal_study(data["t/r"], {"coin": data["t/coin"]}, qm.month_ends("2016-01"))
    closes, weekend = texts(study, "delayed")
    assert closes.startswith("t/coin: Closes are seen a day late")
    assert weekend.startswith("t/coin: Values published after a period's last close")


def test_the_verdict_follows_a_notes_kind_and_not_its_words():
    quoted = Note(NoteKind.DATA, "Simulated data is excluded. Not true vintages? They are.", "my/x")
    assert verdict(made(notes=(quoted,))) == verdict(made())
    notes = (Note(NoteKind.SIMULATED, "Invented.", "a"), Note(NoteKind.EARLY_VINTAGES, "Lagged.", "b"))
    said = verdict(made(notes=notes))
    assert "This rests on simulated data" in said
    assert "Not true vintages throughout, but dated by an assumed lag: b." in said


def test_a_saved_result_keeps_the_kinds_of_its_notes_and_forecasts(tmp_path):
    result = running.run(simulated())
    result = dataclasses.replace(result, notes=(*result.notes, *(Note(kind, "Any.") for kind in NoteKind)))
    loaded = qm.Result.load(result.save(tmp_path))
    assert loaded.notes == result.notes
    assert loaded.kinds == result.kinds == {"ols": "mean", "raw": "signal"}


def test_a_result_saved_with_kinds_opens():
    """Never write the folder again: users hold folders like it."""
    result = qm.Result.load(Path(__file__).with_name("result_v1_typed"))
    assert result.kinds == {"m0": "probability", "m1": "signal"}
    assert result.notes == (Note(NoteKind.VINTAGES, "Lagged.", "my/x"), Note(NoteKind.ROWS, "Left out."))
    assert result.scores["n"].eq(6).all()


def test_the_sentences_of_the_first_release_get_kinds_and_stay_word_for_word(tmp_path):
    sentences = {
        "The data as of 2020-12-31 has changed since run 1. New fingerprint: a.": "changed data",
        "sim/a, sim/b: Simulated data, which says nothing about real markets.": "simulated",
        "x, y: Not true vintages. Values are dated by an assumed lag.": "vintages",
        "z: Not true vintages before 1996-12-13. Revised values are taken as known 5 days.": "early vintages",
        "Members with no returns are left out: 9% of u on average, such as A, B.": "untraded",
        "ols, raw: Positions that ended in a delisting, with the proceeds going to cash: 1.": "other",
    }
    source = Path(__file__).with_name("result_v1")
    folder = shutil.copytree(source, tmp_path / "old")
    with ZipFile(source / "result.zip") as old, ZipFile(folder / "result.zip", "w") as new:
        for name in set(old.namelist()) - {"result.json"}:
            new.writestr(name, old.read(name))
        manifest = json.loads(old.read("result.json")) | {"assumptions": list(sentences)}
        new.writestr("result.json", json.dumps(manifest))
    result = qm.Result.load(folder)
    assert result.assumptions == list(sentences)
    assert list(dict.fromkeys(note.kind for note in result.notes)) == list(sentences.values())
    assert result.kinds == {"ols": "mean", "raw": "signal"}
    said = verdict(result)
    assert "Not true vintages throughout, but dated by an assumed lag: x, y, z." in said
    assert "Members with no returns are left out: 9%" in said
