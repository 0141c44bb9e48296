import dataclasses
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.figures import drawing
from quantml.metrics.backtest_evaluation import deepest_drawdowns, yearly_returns
from quantml.text import number
from tests.report.results import first_screen, made, sections, verdict, words

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def page(tmp_path):
    return lambda result: result.report(tmp_path / "new" / "report.html").read_text(encoding="utf-8")


def test_the_first_screen_gives_the_verdict_its_numbers_recall_and_accuracy(page):
    result = made(task="classification", skills=(0.1, 1))
    markup, scores, returns = page(result), result.scores.loc["m1"], result.performance["cagr"]
    screen = first_screen(markup)
    assert "The best of 2 models, m1, beat its benchmark, by more than luck explains." in screen
    assert "Trading on it beat buy-and-hold after costs, by more than luck explains." in screen
    assert f"{scores['brier_skill']:.1%} below that of the base rate" in screen
    assert f"caught {scores['hit_rate']:.1%} of the months with the event" in screen
    assert f"accuracy was {scores['directional_accuracy']:.1%}" in screen
    assert f"earned {returns['m1']:.1%} a year" in screen
    assert "(10 bp on turnover" in screen
    assert "picked after the fact" in screen
    assert "the same close that the decision saw" in screen
    assert sections(markup) == [
        "Forecasts",
        "Classification",
        "Portfolio",
        "Holdings",
        "Data and assumptions",
    ]


def test_a_loss_is_called_a_loss():
    said = verdict(made(skills=(-1,)))
    assert "m0 lost to its benchmark." in said
    assert "Trading on it lost to buy-and-hold after costs." in said
    assert "picked" not in said


def test_a_lead_must_survive_being_the_best_of_many():
    alone = made(dates=55, trade=False)
    assert 0.05 / 20 < alone.luck.forecasts.loc["m0", "diebold_mariano_p"] < 0.05
    assert "by more than luck explains" in verdict(alone)
    rivals = {f"rival{number}": -alone.forecasts["m0"] * (1 + number) for number in range(19)}
    kinds = dict.fromkeys(["m0", *rivals], alone.kinds["m0"])
    crowd = dataclasses.replace(alone, forecasts=alone.forecasts.assign(**rivals), kinds=kinds)
    assert "m0, beat its benchmark, but that could be luck" in verdict(crowd)


def test_recorded_trials_widen_the_interval_for_the_sharpe_ratio():
    result = made(dates=240)
    lows = [
        float(re.search(r"Sharpe ratio is (\S+) to", verdict(dataclasses.replace(result, trials=trials)))[1])
        for trials in ((), (0.0,) * 25)
    ]
    assert lows[1] < lows[0]


def test_a_good_ranking_does_not_hide_a_larger_error():
    said = verdict(made(entities=20, skills=(5,)))
    assert "beat chance at ranking outcomes" in said
    assert "On squared error it lost to its benchmark." in said
    assert "beat cash" in said
    assert "not the equal-weighted universe" in said


SHAPES = {
    "no portfolio": (lambda: made(trade=False), "Nothing is traded", "Growth of wealth"),
    "raw signal": (lambda: made(signals=("m0",), trade=False), "interval for the AUC", "Gain over"),
    "panel of signals": (lambda: made(entities=12, dates=30, signals=("m0",)), "Outcome by quantile", "RMSE"),
    "mixed panel": (
        lambda: made(
            entities=12, dates=30, task="classification", skills=(1, 2), signals=("m0",), trade=False
        ),
        "Calibration",
        "Episodes",
    ),
    "three classes": (lambda: made(classes=3, trade=False), "Each class against the rest", "Clark-West"),
    "no outcomes": (lambda: _outcomes(np.nan), "no outcomes to judge", "ROC curve"),
    "one class": (lambda: _outcomes(0.0), "Only one class occurred", "ROC curve"),
    "three rows": (lambda: made(dates=3, task="classification"), "cannot tell", "Diebold"),
    "three amounts": (lambda: made(dates=3), "too short", "Diebold"),
    "one row": (lambda: made(dates=1, trade=False), "1 decision from", "ROC curve"),
}


def _outcomes(value):
    result = made(task="classification", trade=False)
    return dataclasses.replace(result, outcomes=result.outcomes * 0 + value)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_kind_of_result_gets_only_the_parts_that_apply(shape, page, tmp_path):
    make, present, absent = SHAPES[shape]
    result = make()
    text = words(page(result))
    assert present in text
    assert absent not in text
    assert not re.search(r"\b(nan|NaT|inf|None)\b", text.replace("None beyond", ""))
    assert max(map(len, repr(result).splitlines())) <= 80
    assert result.title in result._repr_html_()
    pd.testing.assert_frame_equal(qm.Result.load(result.save(tmp_path / "saved")).scores, result.scores)


def test_twenty_models_on_twenty_years_of_days_stay_small(page):
    result = made(dates=5000, freq="B", skills=np.linspace(0, 1, 20), task="classification")
    markup = page(result)
    assert len(markup.encode()) < 1_500_000
    assert all(f">{name}<" in markup for name in result.forecasts)
    assert "Figures show the best 6 of 20" in markup


def test_thinning_keeps_the_extremes_and_the_ends():
    series = pd.Series(np.random.default_rng(0).normal(size=50_000))
    thin = drawing.thinned(series)
    assert len(thin) < 1700
    assert {0, 49_999, series.idxmin(), series.idxmax()} <= set(thin.index)


def test_the_page_ignores_and_keeps_the_users_matplotlib_settings(page):
    result = made(dates=30, trade=False)
    plain = page(result)
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "axes.facecolor": "red"}):
        assert page(result) == plain
        assert matplotlib.rcParams["font.size"] == 30


def test_a_report_never_takes_the_place_of_another_kind_of_file(tmp_path):
    (tmp_path / "study.py").write_text("mine")
    with pytest.raises(InputError, match=r"ends in \.html"):
        made(dates=10, trade=False).report(tmp_path / "study.py")
    assert (tmp_path / "study.py").read_text() == "mine"


MONTHS = pd.period_range("2023-10", periods=6, freq="M")
RETURNS = pd.Series([0.1, -0.5, 0.2, 1.0, -0.1, 0.05], MONTHS)


def test_drawdowns_and_years_match_a_worked_table():
    table = deepest_drawdowns(RETURNS)
    assert table["depth"].tolist() == pytest.approx([-0.5, -0.1])
    assert table.iloc[0, :3].tolist() == [MONTHS[1], MONTHS[1], MONTHS[3]]
    assert pd.isna(table["recovered"].iloc[1])
    assert yearly_returns(RETURNS.to_frame()).iloc[:, 0].tolist() == pytest.approx([-0.34, 0.89])


def test_a_bare_backtest_gets_the_same_page(tmp_path):
    def held(weight):
        return qm.backtest(pd.Series(weight, MONTHS), RETURNS, fill="same_close")

    def text(backtests, **options):
        return words(qm.tear_sheet(backtests, tmp_path / "sheet.html", **options).read_text(encoding="utf-8"))

    alone = text(held(3.0))
    assert "The strategy lost all its wealth." in alone
    assert "nothing here checks that they could have been known in time" in alone
    both = text({"none": held(0.0), "all": held(1.0)}, benchmark=RETURNS)
    assert "The best of 2 backtests, all, earned the same as the benchmark with no costs charged." in both
    with pytest.raises(InputError, match=r"qm\.backtest"):
        text(RETURNS.tolist())
    with pytest.raises(InputError, match="same cash"):
        text(
            {
                "a": held(0.5),
                "b": qm.backtest(pd.Series(0.5, MONTHS), RETURNS, fill="same_close", cash=RETURNS / 9),
            }
        )
    with pytest.raises(InputError, match="share no period"):
        text(held(1.0), benchmark=RETURNS.set_axis(MONTHS + 60))


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (-0.00001, ".1%", "0.0%"),
        (-0.25, ".0%", "−25%"),
        (1e4, ".4g", "10,000"),
        (np.nan, ".2f", "–"),
        (1e-9, "p", "<0.001"),
    ],
)
def test_numbers_read_as_people_write_them(value, form, text):
    assert number(value, form) == text
