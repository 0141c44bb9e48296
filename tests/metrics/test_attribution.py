"""Attribution, cost and capacity curves, and a backtest's alpha."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import quantml as qm
from quantml import metrics
from quantml.errors import InputError
from quantml.metrics import overlap
from quantml.metrics.backtest_evaluation import trailing_returns

RNG = np.random.default_rng(3)
MONTHS = pd.date_range("2010-01-31", periods=72, freq="ME")
RETURNS = pd.DataFrame(RNG.normal(0.006, 0.05, (72, 6)), MONTHS, list("ABCDEF"))
BILLS = pd.Series(RNG.uniform(0.001, 0.003, 72), MONTHS)
FACTORS = pd.DataFrame({"market": RETURNS.mean(axis=1) - BILLS, "spread": RETURNS["A"] - RETURNS["B"]})
WEIGHTS = pd.DataFrame(RNG.normal(0.1, 0.3, (24, 6)), MONTHS[::3], RETURNS.columns)
GROUPS = {"A": "x", "B": "x", "C": "y", "D": "y", "E": "y"}
TERMS = {"cost_bps": 20, "cash": BILLS, "borrow_bps": 80, "capital": 1e6, "volume": 2e7, "impact_bps": 100}


def run(weights=WEIGHTS, **terms):
    return qm.backtest(weights, RETURNS, fill="same_close", **TERMS | terms)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "leg"},
        {"by": "group", "groups": GROUPS},
        {"by": "factor", "factors": FACTORS},
        {"by": "factor", "factors": FACTORS.iloc[:50]},
    ],
)
def test_the_parts_add_up_to_the_return(options):
    backtest = run()
    assert metrics.attribution(backtest, **options).sum(axis=1).tolist() == approx(backtest.returns.tolist())
    linked = metrics.attribution(backtest, linked=True, **options)
    assert linked.to_numpy().sum() == approx(backtest.wealth.iloc[-1] - 1)


def test_each_part_is_weight_times_return():
    backtest = run()
    held = backtest.weights.shift().iloc[1:]
    earned = held * RETURNS.iloc[1:]
    legs = metrics.attribution(backtest, "leg")
    assert legs["short"].tolist() == approx(earned[held < 0].sum(axis=1).tolist())
    assert legs["cash"].tolist() == approx(((1 - held.sum(axis=1)) * BILLS.iloc[1:]).tolist())
    moving = pd.DataFrame(GROUPS, MONTHS)
    moving.loc["2012-06":, "A"] = "y"
    groups = metrics.attribution(backtest, "group", groups=moving)
    assert groups["x"].tolist() == approx((earned["B"] + earned["A"] * (earned.index < "2012-07")).tolist())
    assert groups["no group"].tolist() == approx(earned["F"].tolist())
    exposure = metrics.exposure_by_group(backtest, GROUPS)
    assert exposure["x"].tolist() == approx(backtest.weights[["A", "B"]].sum(axis=1).tolist())


def test_a_factors_part_is_its_loading_times_its_return():
    backtest = run()
    design = np.column_stack([np.ones(71), FACTORS.iloc[1:]])
    alpha, beta, _ = np.linalg.lstsq(design, backtest.returns - BILLS.iloc[1:], rcond=None)[0]
    parts = metrics.attribution(backtest, "factor", factors=FACTORS)
    assert parts["market"].tolist() == approx((beta * FACTORS["market"].iloc[1:]).tolist())
    assert parts["alpha"].tolist() == approx([alpha] * 71)


@pytest.mark.parametrize("cash", [None, BILLS])
@pytest.mark.parametrize("mix", [dict.fromkeys("ABCDEF", 1 / 6), {"A": 1, "B": -1}, {"A": 0.5, "B": -0.5}])
def test_a_factor_has_no_alpha_however_it_is_funded(mix, cash):
    backtest = qm.backtest(pd.DataFrame(mix, MONTHS), RETURNS, fill="same_close", cash=cash)
    for table in (
        metrics.factor_alpha(backtest, FACTORS, BILLS),
        metrics.factor_alpha(backtest, FACTORS.assign(RF=BILLS)),
    ):
        assert table.loc["alpha", "estimate"] == approx(0, abs=1e-12)


@pytest.mark.parametrize("cap", [None, 0.02])
def test_the_curves_equal_new_backtests(cap):
    backtest = run(max_participation=cap)
    curves = {"capital": metrics.capacity_curve(backtest, [1e5, 1e6, 3e7])}
    if cap is None:
        curves["cost_bps"] = metrics.cost_curve(backtest, [0, 20, 150])
    for name, curve in curves.items():
        for level, row in curve.iterrows():
            again = run(max_participation=cap, **{name: level}).returns
            assert [row["cagr"], row["sharpe"]] == approx([metrics.cagr(again), metrics.sharpe(again, BILLS)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.attribution(BILLS), "takes a backtest"),
        (lambda: metrics.attribution(run(), "sector"), "by"),
        (lambda: metrics.attribution(run(), "group"), "No groups"),
        (lambda: metrics.attribution(run(), groups=GROUPS), "by='group'"),
        (lambda: metrics.attribution(run(), "group", groups={"x": "A"}), "none of the assets"),
        (lambda: metrics.attribution(run(), "factor"), "needs factors"),
        (lambda: metrics.cost_curve(run(), [-1]), "cost_bps"),
        (lambda: metrics.capacity_curve(qm.backtest(WEIGHTS, RETURNS, 0, "same_close")), "capital="),
        (lambda: metrics.factor_alpha(run(WEIGHTS.abs(), cash=None), FACTORS), "would count as alpha"),
    ],
)
def test_what_cannot_be_answered_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def fund(sizing, **options):
    data = qm.Data()
    data.add("t/returns", RETURNS, kind="returns")
    returns = data["t/returns"]
    portfolio = qm.Portfolio(returns, sizing, **options)
    models, decide = {"m": returns.compound(3)}, qm.quarter_ends("2011", "2015-09")
    return qm.Study({}, qm.forward_return(returns), models, decide, portfolio=portfolio, fill="same_close")


def test_a_loaded_result_gives_the_same_answers_and_none_is_a_trial(tmp_path):
    study = fund(qm.sizing.LongShort(3), groups=GROUPS, benchmark={"A": 0.6, "C": 0.4}, **TERMS)
    result = study.run()
    loaded = qm.Result.load(qm.Result.load(result.save(tmp_path / "a")).save(tmp_path / "b"))
    for answer in (
        lambda one: one.attribution(),
        lambda one: one.attribution("group"),
        lambda one: one.attribution("factor", factors=FACTORS),
        lambda one: one.cost_curve(),
        lambda one: one.capacity_curve(),
        lambda one: one.luck.relative.join(one.luck.strategies),
        lambda one: one.backtests["m"].weights,
        lambda one: one.backtests["m"].trades,
        lambda one: one.backtests["m"].contributions,
    ):
        pd.testing.assert_frame_equal(answer(loaded), answer(result), check_freq=False)
    plain = replace(study, portfolio=replace(study.portfolio, benchmark=None, groups=None))
    assert len(plain.run().trials) == 1
    page = loaded.report(tmp_path / "loaded.html").read_text()
    assert page == result.report(tmp_path / "fresh.html").read_text()
    for words in ("Excess return over 60% A, 40% C", "Its information ratio was", "Exposure by group"):
        assert words in page
    assert "equal-weighted" not in page
    assert "compared with cash" not in page


@pytest.mark.parametrize("benchmark", [None, {"B": 1}])
def test_a_fixed_mix_has_no_lead_over_its_constant_mix(benchmark):
    result = fund(qm.sizing.Fixed({"A": 0.5, "C": 0.3}), cost_bps=20, cash=BILLS, benchmark=benchmark).run()
    assert result.luck.strategies.loc["m", "cagr_over_constant_mix"] == approx(0, abs=1e-12)


@pytest.mark.parametrize("index", [MONTHS, MONTHS.to_period("M"), MONTHS.to_period("M").to_timestamp()])
def test_trailing_returns_span_whole_months(index):
    table = trailing_returns(RETURNS.set_axis(index), 12)["A"]
    assert table["3 months"] == approx((1 + RETURNS["A"].tail(3)).prod() - 1)
    assert table["5 years, a year"] == approx(metrics.cagr(RETURNS["A"].tail(60)))
    assert "10 years, a year" not in table


def test_a_tear_sheet_takes_plain_returns(tmp_path):
    page = qm.tear_sheet(RETURNS["A"], tmp_path / "a.html", benchmark=RETURNS["B"], cash=BILLS).read_text()
    assert f"it earned {metrics.cagr(RETURNS['A']):.1%} a year".replace("-", "−") in page
    assert f"<b>{metrics.sharpe(RETURNS['A'], BILLS):.2f}</b>".replace("-", "−") in page
    assert "Turnover" not in page
    with pytest.raises(InputError, match="after 2010-05"):
        qm.tear_sheet(RETURNS["A"].drop(MONTHS[5]), tmp_path / "a.html")


@pytest.mark.parametrize("persistence", [0, 0.3, 0.97])
def test_the_longest_memory_of_many_series_is_that_of_each_alone(persistence):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 30)))
    rows = noise.ewm(alpha=1 - persistence).mean().to_numpy().T
    longest = overlap.longest_autocorrelation_time(rows - rows.mean(axis=1, keepdims=True))
    assert longest == approx(max(map(overlap.autocorrelation_time, rows)))
