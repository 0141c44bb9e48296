import dataclasses

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import quantml as qm
from quantml import metrics
from quantml.engine import run as running
from quantml.errors import InputError, UnknownNameError
from quantml.results import views
from tests.report.results import first_screen, made, sections, words
from tests.study.result_studies import fitted, recession, simulated


def axes():
    return Figure().add_subplot()


def test_the_text_view_fits_a_terminal_and_puts_untrue_vintages_first():
    text = repr(fitted())
    assert text.isascii()
    assert max(map(len, text.splitlines())) <= 80
    assert f"{fitted().scores.loc['lasso', 'auc']:.3f}" in text
    assert f"{fitted().performance.loc['benchmark', 'cagr']:.1%}" in text
    assert "Assumptions\n- sample/aaa, sample/baa: Not true vintages." in text


def test_the_report_shows_what_fits_each_model_and_owns_up_to_assumed_lags(tmp_path):
    markup = fitted().report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "assumed lag: sample/aaa, sample/baa" in first_screen(markup)
    assert "nber/recession" in first_screen(markup).partition("The event followed")[2]
    assert "only 5 episodes" in first_screen(markup)
    assert "Models" in sections(markup)
    text = words(markup)
    for part in (
        "Coefficients at each refit: lasso",
        "Importances at each refit: tree",
        "Support vectors: svm",
    ):
        assert part in text
    assert (
        text.count("Features kept") == text.count("Tree (left") == text.count("Chosen hyperparameters") == 1
    )
    assert text.count("max_features None None") == 1
    edges = fitted().folds.loc["tree", "at_edge"].str.contains("max_depth").sum()
    assert f"{edges} of 3 fits" in text.partition("Chosen hyperparameters")[2]


def test_simulated_data_and_a_named_benchmark_are_on_the_first_screen(tmp_path):
    result = running.run(simulated(benchmark=0.0, models={"ols": LinearRegression()}, portfolio=None))
    screen = first_screen(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "rests on simulated data" in screen
    assert "that of a constant forecast of 0." in screen


def test_a_running_base_rate_has_no_auc_and_the_report_says_why():
    def note(result):
        return next(one for one in views.page(result).sections["Forecasts"] if one.note).note

    yearly = dataclasses.replace(recession({"logit": LogisticRegression()}), refit=qm.year_ends("1979"))
    default = running.run(yearly)
    named = dataclasses.replace(default, benchmark_text="a survey")
    assert np.isnan(default.scores.loc["benchmark", "auc"])
    assert named.scores.loc["benchmark", "auc"] < 0.45
    assert "It has no AUC" in note(default)
    assert "no AUC" not in note(named)


def test_recessions_are_shaded_from_the_month_after_the_peak_through_the_trough():
    spells = fitted().spells.set_index("start")
    assert spells.loc["2008-01-01", "end"] == pd.Timestamp("2009-07-01")


def test_lags_follow_the_horizon_unasked():
    result = made(task="classification", horizon=12, trade=False)
    given = (result.outcomes, result.forecasts["m0"], result.benchmark)
    row = result.luck.forecasts.loc["m0"]
    assert row["clark_west_p"] == metrics.clark_west(*given, horizon=12)["p_value"]
    assert row["diebold_mariano_p"] == pytest.approx(metrics.diebold_mariano(*given, horizon=12)["p_value"])
    interval = metrics.auc_interval(*given[:2], horizon=12)
    assert result.luck.intervals.loc["m0", ["auc", "auc_low", "auc_high"]].tolist() == interval.tolist()
    overlapping, apart = (
        made(horizon=horizon).luck.forecasts["diebold_mariano_p"]["m0"] for horizon in (12, 1)
    )
    assert overlapping > apart


def test_tests_use_the_rows_that_every_model_has():
    result = made(skills=(1, 0.5), trade=False)
    late = result.forecasts.assign(m1=result.forecasts["m1"].iloc[60:])
    expected = metrics.clark_west(result.outcomes, late["m0"].iloc[60:], result.benchmark)["p_value"]
    assert dataclasses.replace(result, forecasts=late).luck.forecasts.loc["m0", "clark_west_p"] == expected


@pytest.mark.parametrize("classes", [0, 3])
def test_the_confidence_set_drops_a_bad_model_and_the_benchmark(classes):
    p_values = made(dates=400, skills=(1, -1), classes=classes, trade=False).luck.forecasts[
        "confidence_set_p"
    ]
    assert (p_values > 0.1).to_dict() == {"m0": True, "m1": False, "benchmark": False}


def test_the_deflated_sharpe_falls_as_trials_are_recorded():
    result = made(skills=(0.05,))
    alone = result.luck.strategies.loc["m0"]
    assert alone["deflated_sharpe"] == pytest.approx(alone["probabilistic_sharpe"])
    trials = (alone["sharpe"], *np.linspace(-1, 1, 30))
    tried = dataclasses.replace(result, trials=trials).luck
    expected = metrics.deflated_sharpe(result.backtests["m0"].returns, trials)
    assert tried.strategies.loc["m0", "deflated_sharpe"] == pytest.approx(expected)
    assert expected < alone["deflated_sharpe"]
    assert tried.selection["trials"] == 31


def test_the_constant_mix_holds_the_same_mean_exposure():
    result = made()
    share = result.weights["m0"].mean()
    market = result.passive.gross_returns
    mix = qm.backtest(pd.Series(share, result.weights["m0"].index), market, 10, "same_close")
    gap = result.performance.loc["m0", "cagr"] - metrics.cagr(mix.returns)
    assert result.luck.strategies.loc["m0", "cagr_over_constant_mix"] == pytest.approx(gap)
    assert result.luck.strategies.loc["m0", "cost_bps"] == pytest.approx(10, rel=0.05)


def test_scores_and_returns_split_by_period_and_by_regime():
    result = fitted()
    nineties = slice("1990", "1999")
    expected = roc_auc_score(result.outcomes[nineties], result.forecasts["lasso"][nineties])
    assert result.luck.scores_by("decade").loc[(1990, "lasso"), "auc"] == pytest.approx(expected)
    growth = (1 + result.backtests["tree"].returns[nineties]).prod() ** 0.1 - 1
    assert result.luck.performance_by("decade").loc[(1990, "tree"), "cagr"] == pytest.approx(growth)
    counts = result.luck.scores_by(result.features["stocks"] > 0).xs("lasso", level="model")["n"]
    assert counts.sum() == result.scores.loc["lasso", "n"]
    assert len(result.luck.episodes("lasso")) == 5
    assert set(result.luck.false_alarms()["kind"]) <= {"early", "late", "isolated"}
    assert "clark_west_p" in repr(made().luck)
    assert "Deflated Sharpe" in result.luck._repr_html_()


def test_one_table_compares_all_models():
    table = fitted().comparison
    assert table["brier_skill"].iloc[:-1].is_monotonic_decreasing
    assert table.loc["tree", ["sharpe", "fits"]].tolist() == [fitted().performance.loc["tree", "sharpe"], 3]


def test_the_estimator_of_a_date_is_the_one_that_forecast_it():
    result = fitted()
    lasso, row = result.explain("lasso"), result.features.loc[["2001-03-31"]]
    estimator = lasso.estimator("2001-03-31")
    assert estimator.predict_proba(row)[0, 1] == pytest.approx(result.forecasts.loc["2001-03-31", "lasso"])
    assert lasso.coefficients.loc["1994-12-31"].to_numpy() == pytest.approx(estimator[-1].coef_[0])
    assert not lasso.kept["constant"].any()
    assert lasso.importances is lasso.tree is lasso.support_vectors is None
    assert result.explain("tree").tree["rows"].iloc[0] == result.folds.loc["tree", "rows"].iloc[-1]


def test_training_and_test_errors_match_scikit_learn():
    result = fitted()
    errors, served = result.explain("lasso").errors().loc["1994-12-31"], slice("1994-12-31", "2009-11-30")
    assert errors["test"] == pytest.approx(
        brier_score_loss(result.outcomes[served], result.forecasts["lasso"][served])
    )
    trained = recession({"any": LogisticRegression()}).frame().iloc[: int(errors["rows"])]
    chances = result.explain("lasso").estimator("1995").predict_proba(trained.drop(columns="outcome"))[:, 1]
    assert errors["train"] == pytest.approx(brier_score_loss(trained["outcome"], chances))


def test_effects_are_of_the_forecasts_that_the_study_made():
    result = running.run(recession({"logit": LogisticRegression()}, balance=True))
    explanation = result.explain()
    importance = explanation.permutation_importance(2)["importance"]
    assert importance["constant"] == pytest.approx(0, abs=1e-12)
    assert importance.idxmax() == "curve"
    # The bare estimator's probabilities are those of balanced classes, and would average far higher.
    assert explanation.partial_dependence("constant").iloc[0, 0] == pytest.approx(
        result.forecasts["logit"].mean(), rel=1e-3
    )
    assert explanation.partial_dependence("curve")["probability"].is_monotonic_decreasing


def test_three_classes_are_explained_and_reloaded(tmp_path):
    study = simulated(models={"logit": LogisticRegression()})
    result = running.run(dataclasses.replace(study, target=study.target.classes(-0.03, 0.03)))
    assert result.explain().partial_dependence("x1").sum(axis=1).to_numpy() == pytest.approx(1)
    assert result.explain().errors()["test"].iloc[0] == pytest.approx(result.scores.loc["logit", "brier"])
    loaded = qm.Result.load(result.save(tmp_path))
    pd.testing.assert_frame_equal(loaded.forecasts, result.forecasts)
    assert loaded.report(tmp_path / "a.html").read_bytes() == result.report(tmp_path / "b.html").read_bytes()


def test_every_figure_takes_and_returns_axes_with_units():
    panel = made(entities=12, dates=24)
    for name in (name for name in dir(panel.plot) if not name.startswith(("_", "fan"))):  # see test_quantiles
        ax, plots = axes(), (panel if name.startswith(("ic", "quantiles")) else fitted()).plot
        given = ["curve"] if name == "partial_dependence" else []
        options = (
            {"model": "lasso"} if name in ("errors", "partial_dependence", "permutation_importance") else {}
        )
        assert getattr(plots, name)(*given, ax, **options) is ax
        assert ax.has_data() or ax.texts
        assert name == "tree" or ax.get_xlabel()
        assert name in ("tree", "kept", "permutation_importance") or ax.get_ylabel()


def test_figures_draw_the_numbers_of_the_result():
    result = fitted()
    own, passive = result.plot.wealth(axes(), models="tree").lines[:2]
    assert own.get_ydata() == pytest.approx(result.backtests["tree"].wealth.to_numpy())
    assert passive.get_ydata()[-1] == pytest.approx(result.passive.wealth.iloc[-1])
    curve = result.plot.roc(axes(), models=["lasso"]).lines[0]
    assert np.trapezoid(curve.get_ydata(), curve.get_xdata()) == pytest.approx(
        result.scores.loc["lasso", "auc"]
    )
    gain, brier = result.plot.gain(axes(), models="svm").lines[0].get_ydata()[-1], result.scores["brier"]
    assert gain == pytest.approx((brier["benchmark"] - brier["svm"]) * result.scores.loc["svm", "n"])


def test_what_does_not_apply_is_refused_with_the_reason():
    bare = made(trade=False)
    for ask in (bare.plot.wealth, lambda: bare.luck.strategies):
        with pytest.raises(InputError, match="portfolio"):
            ask()
    with pytest.raises(InputError, match="panel"):
        bare.plot.ic()
    with pytest.raises(InputError, match="'mean' is not fitted"):
        fitted().explain("mean")
    with pytest.raises(UnknownNameError, match="Did you mean 'lasso'"):
        fitted().plot.roc(models="laso")
