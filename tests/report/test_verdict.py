"""A verdict claims no more than its sample shows, and its labels say what they mean."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score

import quantml as qm
from quantml.metrics.regimes import count_episodes
from quantml.results import views
from quantml.walkforward.forecasts import Kind
from tests.report.results import made, verdict, words

pytestmark = pytest.mark.filterwarnings("error")


def with_episodes(count, *, rare=1.0, **options):
    """Near-perfect forecasts of 400 months, in which the `rare` class comes in `count` runs of eight."""
    result = made(dates=400, task="classification", **options)
    month = result.outcomes.index.get_level_values(0).factorize()[0]
    is_rare = (month % 30 >= 22) & (month < 30 * count)
    outcomes = pd.Series(np.where(is_rare, rare, 1 - rare), result.outcomes.index)
    forecasts = (0.1 * result.forecasts).add(0.8 * outcomes, axis=0) - (0.5 if result.signals else 0)
    return dataclasses.replace(result, outcomes=outcomes, forecasts=forecasts)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def axes():
    return Figure().add_subplot()


@pytest.mark.parametrize("options", [{}, {"rare": 0.0}, {"signals": ("m0",)}, {"entities": 8}])
def test_nine_episodes_cannot_tell_skill_from_luck_and_ten_can(options):
    few, enough = (with_episodes(count, trade=False, **options) for count in (9, 10))
    assert "with only 9 episodes we cannot tell skill from luck" in verdict(few)
    assert not re.search(r"luck explains|\bp\s[=<]|interval", verdict(few))
    assert few.luck.forecasts.isna().all(axis=None)
    assert few.luck.intervals.filter(regex="low|high").isna().all(axis=None)
    assert few.luck.intervals.loc["m0", "auc"] == 1
    assert few.scores.filter(["rank_ic_t"]).isna().all(axis=None)
    for view in (repr(few), repr(few.luck), words(few._repr_html_()), words(few.luck._repr_html_())):
        assert "cannot tell" in " ".join(view.split())
    assert "cannot tell" not in verdict(enough)
    assert enough.luck.forecasts.loc["m0"].notna().any()


def test_trading_on_few_episodes_makes_no_claim_either(tmp_path):
    result = qm.Result.load(with_episodes(5).save(tmp_path))
    text = words(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "beat buy-and-hold after costs, but with only 5 episodes we cannot tell" in text
    assert not re.search(r"luck explains|p-value|95% interval|Deflated", text)


def test_only_scored_episodes_count():
    result = with_episodes(12, trade=False)
    late = dataclasses.replace(result, benchmark=result.benchmark.where(np.arange(400) >= 120))
    assert "only 8 episodes" in verdict(late)


def test_episodes_of_classes_and_panels_match_a_worked_count():
    assert count_episodes(pd.Series([0, 0, 1, 1, 2, 0, 0, 2, 0])) == 3
    assert count_episodes(pd.Series([0, 1, 1, 1, 0, 1])) == 2
    firms = pd.DataFrame({"a": [0, 1, 1, 0, 0], "b": [0, 1, 0, 0, 0], "c": [0, 0, 0, 1, 0]})
    assert count_episodes(firms.stack()) == 2


def test_an_amount_whose_sign_seldom_changes_is_tested_on_its_errors_alone():
    events = with_episodes(4, trade=False)
    amounts = dataclasses.replace(
        events,
        task="regression",
        kinds={"m0": Kind.MEAN},
        outcomes=2 * events.outcomes - 0.5,
        forecasts=2 * events.forecasts - 0.5,
    )
    tests = amounts.luck.forecasts.loc["m0"]
    assert tests["diebold_mariano_p"] < 0.05
    assert np.isnan(tests["pesaran_timmermann_p"])
    assert "cannot tell" in verdict(dataclasses.replace(amounts, kinds={"m0": Kind.SIGNAL}))


@pytest.mark.parametrize("options", [{}, {"task": "classification"}, {"classes": 3}, {"entities": 8}])
def test_only_a_named_benchmark_is_scored_on_ranking(options, tmp_path):
    result = made(trade=False, **options)
    default = qm.Result.load(dataclasses.replace(result, benchmark=result.forecasts["m0"]).save(tmp_path))
    named = dataclasses.replace(default, benchmark_text="a survey")
    ranking = result.scores.filter(regex="auc|rank_ic").columns
    assert named.scores.loc["benchmark", ranking].tolist() == named.scores.loc["m0", ranking].tolist()
    assert default.scores.loc["benchmark", ranking].isna().all()
    assert default.luck.scores_by("year").xs("benchmark", level="model")[ranking].isna().all(axis=None)
    pd.testing.assert_frame_equal(default.scores.drop(columns=ranking), named.scores.drop(columns=ranking))


@pytest.mark.parametrize("no", [0, -1])
def test_a_regression_on_yes_or_no_predicts_the_event_above_the_threshold(no):
    classifier = made(task="classification", threshold=0.7, trade=False)
    coded = {
        name: no + (1 - no) * getattr(classifier, name) for name in ("outcomes", "forecasts", "benchmark")
    }
    linear = dataclasses.replace(classifier, task="regression", kinds={"m0": Kind.MEAN}, **coded)
    predicted = classifier.forecasts["m0"] > 0.7
    assert linear.scores.loc["m0", "hit_rate"] == recall_score(classifier.outcomes, predicted)
    cells = [int(text.get_text().split()[0]) for text in linear.plot.confusion(axes()).texts]
    assert cells == confusion_matrix(classifier.outcomes, predicted).ravel().tolist()
    for view in (
        lambda one: one.luck.scores_by(one.outcomes > 0)[["hit_rate", "false_alarm_rate"]],
        lambda one: one.luck.episodes().drop(columns="peak"),
        lambda one: one.luck.false_alarms().drop(columns="peak"),
        lambda one: one.luck.forecasts[["pesaran_timmermann_p"]],
    ):
        pd.testing.assert_frame_equal(view(linear), view(classifier))
    assert "Classification" in views.page(linear).sections
    assert "base rate" in verdict(linear)


@pytest.mark.parametrize("level", [0.0, 0.001, "by date"])
def test_rounding_error_gives_forecasts_no_sign_and_no_order(level):
    result = made(entities=12, dates=40, trade=False)
    if level == "by date":
        level = result.forecasts.groupby(level=0).transform("mean")
    exact = dataclasses.replace(
        result, forecasts=0 * result.forecasts + level, benchmark=0 * result.benchmark
    )
    error = 1e-16 * result.outcomes  # in perfect order
    noisy = dataclasses.replace(exact, forecasts=exact.forecasts.add(error, axis=0), benchmark=error)
    assert not noisy.forecasts.equals(exact.forecasts)
    pd.testing.assert_frame_equal(noisy.scores, exact.scores)
    pd.testing.assert_frame_equal(noisy.luck.intervals, exact.luck.intervals)
    assert noisy.luck.forecasts["rank_ic_p"].isna().all()
    assert np.ptp(noisy.plot.quantiles(axes()).patches[0].get_data().values[::2]) == 0
    assert qm.metrics.hit_rate(result.outcomes, error) == 0


@pytest.mark.parametrize(("scale", "signals"), [(1e-9, ()), (1e-18, ("m0",))])
def test_small_forecasts_and_signals_in_tiny_units_keep_their_order(scale, signals):
    result = made(trade=False, signals=signals)
    small = dataclasses.replace(result, forecasts=scale * result.forecasts)
    expected = roc_auc_score(result.outcomes > 0, result.forecasts["m0"])
    assert small.scores.loc["m0", "auc"] == pytest.approx(expected)
    assert small.luck.intervals.loc["m0", "auc"] == pytest.approx(expected)


def test_tiny_probabilities_keep_their_order():
    table = qm.metrics.score_table([0, 1, 0, 1], {"m": [1e-30, 1e-20, 1e-25, 0.9]}, 0.5, "classification")
    assert table.loc["m", "auc"] == 1


@pytest.mark.parametrize("seed", range(4))
def test_the_best_of_forty_noise_signals_is_never_beyond_luck(seed):
    rng, base = np.random.default_rng(seed), made(dates=240, signals=("m0",))
    returns = base.passive.returns
    signals = pd.DataFrame(rng.normal(size=(240, 40)), base.outcomes.index)
    trials = np.sign(signals).mul(returns.to_numpy(), axis=0).apply(qm.metrics.sharpe)
    best = signals[trials.idxmax()]
    backtest = qm.Portfolio(returns, qm.sizing.Switch(below=-1)).run(best, "same_close")
    result = dataclasses.replace(
        base, forecasts=best.to_frame("m0"), backtests={"m0": backtest}, trials=tuple(trials)
    )
    said = verdict(result)
    assert "more than luck" not in said
    assert said.count("allowing for 40 trials") == 2
    assert f"deflated Sharpe ratio is {result.luck.strategies.loc['m0', 'deflated_sharpe']:.1%}" in said


def test_a_low_deflated_sharpe_ratio_overrules_an_interval_above_zero():
    result = made(dates=240)
    assert "after costs, by more than luck explains" in verdict(result)
    spread = dataclasses.replace(result, trials=(result.performance.loc["m0", "sharpe"], -4.0, -2.0, 0.0))
    assert spread.luck.strategies.loc["m0", "deflated_sharpe"] < 0.95
    assert re.search(r"lead in Sharpe ratio is \d", verdict(spread))
    assert "after costs, but that could be luck" in verdict(spread)


@pytest.mark.parametrize("kept", [slice(None, 60), slice(60, None)])
def test_the_heading_gives_the_dates_of_a_backtest_that_is_shorter_than_the_decisions(kept):
    whole = made()
    returns = whole.passive.returns.iloc[kept]
    backtest = qm.backtest(pd.Series(1.0, returns.index), returns, fill="same_close")
    short = dataclasses.replace(whole, backtests={"m0": backtest}, passive=backtest)
    first, last = backtest.returns.index[[0, -1]].date
    for heading in (repr(short).split("\n\n")[0], views.page(short).subtitle):
        assert f"but returns from {first} to {last}" in " ".join(heading.split())
    assert f"From {first} to {last} it earned" in verdict(short)
    assert "but returns" not in repr(whole)


def test_the_chart_under_the_verdict_shows_what_the_verdict_compares_with():
    neutral, timing = made(entities=20), made()
    assert "beat cash" in verdict(neutral)
    ax = neutral.plot.wealth(axes())
    assert legend(ax) == ["m0", "cash"]
    assert (ax.lines[1].get_ydata() == 1).all()
    assert legend(neutral.plot.drawdown(axes())) == ["m0", "equal-weighted universe"]
    assert legend(timing.plot.wealth(axes())) == ["m0", "buy-and-hold"]


def test_a_printed_regression_shows_its_errors():
    result = made(trade=False)
    heading, row = repr(result).splitlines()[3:5]
    assert heading.split() == ["rmse", "oos_r2", "accuracy", "always_up"]
    rmse = np.sqrt(((result.outcomes - result.forecasts["m0"]) ** 2).mean())
    assert float(row.split()[1]) == pytest.approx(rmse, rel=1e-3)


def test_an_amount_that_is_always_positive_boasts_no_accuracy():
    result = made(trade=False)
    positive = dataclasses.replace(result, outcomes=result.outcomes + 1, forecasts=result.forecasts + 1)
    assert "accuracy" not in repr(positive) + verdict(positive)
    assert not views.page(positive).sections["Direction"]


def test_labels_say_one_thing_each(tmp_path):
    result = made(task="classification")
    text = words(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Clark-West p-value small if it adds information to a nested benchmark" in text
    assert not re.search(r"\bcall(s|ed|ing)?\b", text + repr(result), re.IGNORECASE)
    sheet = qm.tear_sheet(result.backtests["m0"], tmp_path / "sheet.html", benchmark=result.passive)
    assert not re.search(r"benchmark (here )?is the benchmark", words(sheet.read_text(encoding="utf-8")))
