"""A sizing rule suits its forecasts, and the user's own is marked as unchecked until an audit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import quantml as qm
from quantml.errors import InputError
from quantml.portfolio.rule import Rule, Sized

sizing = qm.sizing
VARIANCE = pd.Series(0.002, pd.date_range("1990-01-31", "2030-12-31", freq="ME"))


class NeverFitted(LogisticRegression):
    def fit(self, X, y):
        raise AssertionError("fitted")


def timing(data, rule, kind="signal"):
    market = data["sample/Mkt"]
    trend, target = market.compound(6), qm.forward_return(market)
    chance = 0.6 + trend / 10
    target, models = {
        "signal": (target, {"m": trend}),
        "mean": (target, {"m": qm.Forecast(trend / 6)}),
        "classifier": (target > 0, {"m": LogisticRegression()}),
        "unfitted": (target > 0, {"m": NeverFitted()}),
        "linear": (target > 0, {"m": LinearRegression()}),
        "given": (target > 0, {"m": qm.Forecast(chance)}),
        "bare": (target > 0, {"m": chance}),
        "flag": (target > 0, {"m": qm.Forecast(trend > 0)}),
        "average": (target > 0, {"a": qm.Forecast(chance), "b": NeverFitted(), "m": qm.Average("a", "b")}),
        "classes": (target.classes(-0.02, 0.02), {"m": LogisticRegression()}),
    }[kind]
    schedules = qm.month_ends("2005"), qm.year_ends("2014")
    portfolio = qm.Portfolio(market, rule)
    return qm.Study({"x": trend}, target, models, *schedules, portfolio=portfolio, fill="same_close")


@pytest.mark.parametrize("kind", ["unfitted", "linear", "given", "bare", "average"])
@pytest.mark.parametrize(
    "rule",
    [
        sizing.Switch(),
        sizing.Switch(0.005, below=-1),
        sizing.Switch(50),
        sizing.Scale(-0.01, 0.02),
        sizing.MeanVariance(VARIANCE),
        sizing.Overlapping(sizing.Capped(sizing.Switch(), 0.5), 3),
    ],
)
def test_a_rule_for_returns_refuses_probabilities_before_fitting(rule, kind):
    with pytest.raises(InputError, match=r"gives probabilities.*Switch\(0.5\)"):
        timing(qm.Data(), rule, kind).run()


def test_predict_refuses_them_too():
    with pytest.raises(InputError, match="gives probabilities"):
        qm.predict(lambda data: timing(data, sizing.Switch(), "unfitted"), as_of="2017-06-30")


@pytest.mark.parametrize(
    ("rule", "kind", "message"),
    [
        (sizing.MeanVariance(VARIANCE), "signal", r"raw signals.*qm\.Forecast"),
        (sizing.MeanVariance(VARIANCE), "flag", "probabilities"),
        (sizing.MeanVariance(VARIANCE), "classes", "expected classes"),
        (sizing.Switch(), "classes", "expected classes"),
    ],
)
def test_other_misreadings_are_refused(rule, kind, message):
    with pytest.raises(InputError, match=message):
        timing(qm.Data(), rule, kind).run()


def test_a_forecast_rank_is_no_expected_return():
    returns = qm.Data().simulate(assets=10, periods=30)["sim/returns"]
    portfolio = qm.Portfolio(returns, sizing.PerAsset(sizing.MeanVariance(VARIANCE)))
    target, models = qm.forward_return(returns).rank(), {"m": qm.Forecast(returns)}
    with pytest.raises(InputError, match="gives ranks"):
        qm.Study({}, target, models, qm.month_ends("1900"), portfolio=portfolio, fill="same_close").run()


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        (sizing.Switch(0.6), "given"),
        (sizing.Scale(1, 0), "classifier"),
        (sizing.Scale(0, 1), "linear"),
        (sizing.Switch(), "flag"),
        (sizing.Switch(), "signal"),
        (sizing.Scale(0, 2), "classes"),
        (sizing.MeanVariance(VARIANCE), "mean"),
    ],
)
def test_a_suitable_rule_follows_the_forecasts(rule, kind):
    result = timing(qm.Data(), rule, kind).run()
    assert result.weights["m"].nunique() > 1
    assert "unchecked" not in str(result)


class Mine(Rule):
    def _size(self, forecasts):
        return Sized(np.sign(forecasts), forecasts.index[:0])


@pytest.mark.parametrize(
    "rule", [np.sign, sizing.Custom(np.sign, False), sizing.Capped(np.sign, 0.5), Mine()]
)
def test_a_result_with_the_users_sizing_says_that_it_is_unchecked(rule, tmp_path):
    result = timing(qm.Data(), rule).run()
    result.save(tmp_path / "saved")
    for one in (result, qm.Result.load(tmp_path / "saved")):
        assert "unchecked" in str(one)
        assert "qm.audit" in one.backtests["m"].notes[0]
    assert not any("unchecked" in note for note in result.passive.notes)


def next_returns(data, forecasts):
    returns = data["sample/Mkt"].as_of().shift(-1)
    return returns.reindex(forecasts.index.to_period("M")).set_axis(forecasts.index)


def peeks(data):
    return timing(data, lambda forecasts: 1.0 * (next_returns(data, forecasts) > 0))


def dodges_losses(data):
    return timing(data, sizing.Capped(lambda forecasts: 1.0 - (next_returns(data, forecasts) < -0.01), 1))


def opens_a_store(data):
    return timing(data, lambda forecasts: 1.0 * (next_returns(qm.Data(), forecasts) > 0))


def scales_by_the_whole_sample(data):
    risk = data["sample/Mkt"].as_of().std()
    return timing(data, lambda forecasts: np.sign(forecasts) * 0.02 / risk)


@pytest.mark.parametrize("study", [peeks, dodges_losses, opens_a_store, scales_by_the_whole_sample])
def test_the_audit_catches_what_a_sizing_function_reads(study):
    assert [leak.kind for leak in qm.audit(study, cuts=1, dates=3).leaks] == ["weights"]


def test_the_audit_passes_an_honest_function_and_names_a_file_that_one_opens(tmp_path):
    audit = qm.audit(lambda data: timing(data, np.sign))
    assert not audit.leaks
    assert any("own sizing code" in line for line in audit.checked)
    file = tmp_path / "scale.txt"
    file.write_text("0.5")
    audit = qm.audit(lambda data: timing(data, lambda forecasts: forecasts * float(file.read_text())))
    assert str(file) in [doubt.name for doubt in audit.suspicions]


@pytest.mark.parametrize("wrap", [lambda f: f, qm.sizing.Custom, lambda f: qm.sizing.Capped(f, position=2)])
def test_sizing_functions_made_in_a_loop_keep_their_own_setting_and_are_unchecked(wrap):
    market, results = qm.Data()["sample/Mkt"], []
    portfolios = [qm.Portfolio(market, wrap(lambda f: f * 0 + share)) for share in (0.3, 1.0)]  # noqa: B023
    for portfolio in portfolios:
        target, decide = qm.forward_return(market), qm.month_ends("2015")
        results.append(
            qm.Study({}, target, {"m": market}, decide, fill="same_close", portfolio=portfolio).run()
        )
    assert [result.weights["m"].iloc[0] for result in results] == [0.3, 1.0]
    assert any(note.kind == "caveat" and "unchecked" in note.text for note in results[0].notes)
