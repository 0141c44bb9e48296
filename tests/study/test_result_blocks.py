"""Working by blocks of dates gives what whole tables give, without copying them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import quantml as qm
from quantml.engine import run as running
from quantml.metrics import date_blocks, scored_rows
from quantml.results import storage
from tests.report.results import made
from tests.study.result_studies import simulated


@pytest.fixture(autouse=True, params=[1, 70, 10**6])
def _block_rows(request, monkeypatch):
    monkeypatch.setattr(date_blocks, "BLOCK_ROWS", request.param)
    monkeypatch.setattr("quantml.metrics.rows.BLOCK", request.param)


def with_gaps(result):
    """Outcomes go missing at random, and the second model starts late."""
    rng, forecasts = np.random.default_rng(1), result.forecasts.copy()
    forecasts.iloc[:100, -1] = np.nan
    outcomes = result.outcomes.mask(rng.random(len(forecasts)) < 0.1)
    return dataclasses.replace(result, outcomes=outcomes, forecasts=forecasts)


def test_tests_and_figures_equal_those_of_the_whole_tables():
    result = with_gaps(made(entities=20, dates=40, skills=(0.1, 1), trade=False))
    rows = result.forecasts.assign(y=result.outcomes, benchmark=result.benchmark).dropna()
    evaluation, forecasts = result.forecast_evaluation, rows.drop(columns="y")
    losses = forecasts.sub(rows["y"], axis=0) ** 2
    assert_frame_equal(evaluation.losses, losses.groupby(level=0).mean())
    assert evaluation.tests.loc["m0", "diebold_mariano_p"] == pytest.approx(
        qm.metrics.diebold_mariano(rows["y"], rows["m0"], rows["benchmark"])["p_value"]
    )
    members = qm.metrics.model_confidence_set(rows["y"], forecasts)
    assert evaluation.tests["confidence_set_p"].tolist() == members["p_value"].tolist()
    assert (
        evaluation.confusion("m0").to_numpy().tolist()
        == pd.crosstab(rows["y"] > 0, rows["m0"] > 0).to_numpy().tolist()
    )
    assert evaluation.ics["m0"].tolist() == pytest.approx(
        [day["m0"].corr(day["y"], "spearman") for _, day in rows.groupby(level=0)]
    )


def test_skill_by_part_weighs_rows_and_not_dates():
    result = with_gaps(made(entities=9, dates=40, classes=3, skills=(0.1, 1), trade=False))
    expected = result.luck.scores_by("year")["brier_skill"].unstack()[["m0", "m1"]].dropna()
    assert result.forecast_evaluation.measure_by("year").to_numpy() == pytest.approx(expected.to_numpy())


def test_rounding_noise_gets_no_order_across_blocks_and_clean_forecasts_are_not_copied():
    result = made(entities=10, dates=20, skills=(1, 1), trade=False)
    noisy = result.forecasts.assign(m1=0.01 + 1e-16 * np.linspace(0, 1, 200))
    denoised = dataclasses.replace(result, forecasts=noisy).forecast_evaluation.denoised
    assert noisy["m1"].nunique() > 1
    assert denoised["m1"].nunique() == 1
    assert np.shares_memory(denoised["m0"].to_numpy(), noisy["m0"].to_numpy())


def test_the_feature_summary_equals_pandas():
    table = (
        with_gaps(made(entities=7, dates=30, skills=(1, 2), trade=False)).forecasts.assign(empty=np.nan) + 1e3
    )
    expected = [table.isna().mean(), table.mean(), table.std(), table.min(), table.max()]
    assert pytest.approx(np.array(expected), nan_ok=True) == date_blocks.describe(table).to_numpy().T


def test_curves_of_a_large_panel_are_drawn_from_a_repeatable_sample(monkeypatch):
    evaluation = with_gaps(made(entities=50, dates=100, trade=False)).forecast_evaluation
    assert len(evaluation.sample().outcomes) == evaluation.count
    monkeypatch.setattr(scored_rows, "MOST_SAMPLED", 1000)
    sample = evaluation.sample()
    assert 900 < len(sample.outcomes) == sample.outcomes.count() == sample.forecasts["m0"].count() < 1100
    assert sample.outcomes.equals(evaluation.sample().outcomes)


def test_saving_and_loading_build_no_dense_weights_until_they_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_CELLS", 40)
    result = running.run(simulated())
    loaded = qm.Result.load(result.save(tmp_path))
    repr(loaded)
    assert "weights" not in vars(result)
    assert "targets" not in vars(loaded.backtests["ols"])
    for name, weights in result.weights.items():
        assert_frame_equal(loaded.weights[name], weights, check_freq=False)
