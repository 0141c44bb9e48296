"""Every public function gives one answer, however its dates and ids are spelt."""

import inspect
from itertools import cycle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import quantml as qm
from quantml import metrics as m
from quantml.errors import InputError, LookAheadError

pytestmark = pytest.mark.filterwarnings("error")

COUNT = 48
DATES = [
    lambda spans: spans.start_time,
    lambda spans: spans,
    lambda spans: spans.end_time.normalize().map(pd.offsets.BDay().rollback),
    lambda spans: spans.start_time.tz_localize("Asia/Tokyo"),
    lambda spans: spans.end_time.normalize().tz_localize("America/New_York") + pd.Timedelta(hours=21),
    lambda spans: spans.end_time.strftime("%Y-%m-%d"),
]
IDS = [lambda ids: ids, lambda ids: ids.astype(float), lambda ids: ids.astype(str)]


class Inputs:
    """Seeded inputs. Each takes the next spelling from `start` on; all take period ends if that is None."""

    def __init__(self, freq, start, panel=False):
        self.spans, self.rng = pd.period_range("1970", periods=COUNT, freq=freq), np.random.default_rng(1)
        self.is_panel = panel
        self.date_spellings = cycle([lambda spans: spans.end_time.normalize()])
        self.id_spellings = cycle(IDS[:1])
        if start is not None:
            self.date_spellings = cycle(DATES[start:] + DATES[:start])
            self.id_spellings = cycle(IDS[start % 3 :] + IDS[: start % 3])

    def dates(self):
        return next(self.date_spellings)(self.spans)

    def returns(self):
        return pd.Series(self.rng.normal(0.01, 0.05, COUNT), self.dates())

    def wide(self):
        ids = next(self.id_spellings)(pd.Index(range(7, 13)))
        return pd.DataFrame(self.rng.normal(0.01, 0.05, (COUNT, 6)), self.dates(), ids)

    def amount(self):
        return self.wide().stack() if self.is_panel else self.returns()

    def section(self):
        return self.wide().stack() if self.is_panel else self.wide()

    def event(self):
        return (self.amount() > 0).astype(float)

    def chance(self):
        return (0.5 + self.amount()).clip(0, 1)

    def quantiles(self):
        middle = self.amount()
        return pd.DataFrame({0.1: middle - 0.05, 0.9: middle + 0.05})

    def backtest(self):
        """Weights are dated as their returns are, since another day of the week is another decision."""
        returns = self.wide()
        weights = self.wide().set_axis(returns.index)
        return qm.backtest(weights, returns, 10, "same_close", capital=1e6, volume=1e7, impact_bps=50)

    def groups(self):
        return pd.Series(list("aabbcc"), next(self.id_spellings)(pd.Index(range(7, 13))))


def named(text, arguments):
    return dict.fromkeys(text.split(), arguments)


CALLS = {
    **named("always_up", lambda i: [i.amount()]),
    **named("mse r2 rmse mae pesaran_timmermann mincer_zarnowitz", lambda i: [i.amount(), i.amount()]),
    **named(
        "oos_r2 clark_west diebold_mariano fluctuation_path fluctuation_test",
        lambda i: [i.amount(), i.amount(), i.amount()],
    ),
    **named(
        "auc brier class_table confusion_matrix deviance log_likelihood log_loss calibration_table f1 recall "
        "directional_accuracy false_alarm_rate hit_rate lift_table precision precision_recall_curve "
        "roc_curve type_i_rate type_ii_rate",
        lambda i: [i.event(), i.chance()],
    ),
    **named("auc_interval brier_interval", lambda i: [i.event(), i.chance(), i.chance()]),
    **named("episodes false_alarms", lambda i: [i.returns(), i.returns()]),
    **named(
        "cagr calmar conditional_value_at_risk drawdown max_drawdown value_at_risk volatility wealth "
        "win_rate monthly_table",
        lambda i: [i.returns()],
    ),
    **named(
        "sharpe sortino information_ratio sharpe_interval probabilistic_sharpe certainty_equivalent_gain",
        lambda i: [i.returns(), i.returns()],
    ),
    **named("spa overfitting_probability", lambda i: [{"a": i.returns(), "b": i.returns()}, i.returns()]),
    **named("rank_ic ic_summary ic_decay quantile_returns quantile_table", lambda i: [i.section(), i.wide()]),
    **named("coverage crps pinball", lambda i: [i.amount(), i.quantiles()]),
    **named("grs spanning", lambda i: [i.wide(), {"a": i.returns(), "b": i.returns()}]),
    **named("capacity_curve cost_curve attribution", lambda i: [i.backtest()]),
    "exposure_by_group": lambda i: [i.backtest(), i.groups()],
    "fama_macbeth": lambda i: [i.section(), {"a": i.wide().stack(), "b": i.wide().stack()}],
    "screen": lambda i: [i.wide().stack().to_frame("a"), i.wide().stack()],
    "beta": lambda i: [i.returns(), i.returns(), i.returns()],
    "break_even_cost": lambda i: [i.returns().iloc[5:-5], i.returns().abs(), i.returns()],
    "constant_mix": lambda i: [i.wide(), i.wide(), i.returns()],
    "deflated_sharpe": lambda i: [i.returns(), 3, i.returns()],
    "factor_alpha": lambda i: [i.returns(), {"a": i.returns(), "b": i.returns()}, i.returns()],
    "model_confidence_set": lambda i: [i.amount(), {"a": i.amount(), "b": i.amount()}],
    "return_table": lambda i: [{"a": i.returns().iloc[3:], "b": i.returns().iloc[:-3]}],
    "score_by": lambda i: [m.rmse, (i.returns() > 0), i.amount(), i.amount()],
    "score_table": lambda i: [i.amount(), {"a": i.amount()}, i.returns(), "regression"],
}


def figures(result):
    result = getattr(result, "table", result)
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes(["number", "bool"])
    return np.asarray(result, dtype=float)


def test_the_calls_cover_every_public_function():
    assert set(CALLS) == {name for name in m.__all__ if inspect.isfunction(getattr(m, name))}


@pytest.mark.parametrize("name", CALLS)
def test_every_metric_gives_one_answer_in_every_spelling(name):
    function = getattr(m, name)
    for k, freq in enumerate("M" if name == "monthly_table" else "MWQY"):
        for panel in (False, True):
            expected = figures(function(*CALLS[name](Inputs(freq, None, panel))))
            assert np.isfinite(expected).any()
            for start in range(panel, 6, 2) if freq == "M" else [k + panel]:
                found = figures(function(*CALLS[name](Inputs(freq, start, panel))))
                np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=f"{freq} {start} {panel}")


@pytest.mark.parametrize("panel", [False, True])
@pytest.mark.parametrize("freq", "WMQY")
def test_walk_forward_and_regressions_join_in_every_spelling(freq, panel):
    def run(start):
        inputs = Inputs(freq, start, panel)
        X, y, known_at = inputs.amount().to_frame("x"), inputs.amount(), inputs.amount()
        following = (inputs.spans + 1).end_time.normalize()
        known_at = pd.Series(following.repeat(len(X) // COUNT), known_at.index)
        refit = inputs.spans.start_time[[20, 30]]
        result = qm.walk_forward(LinearRegression(), X, y, known_at=known_at, refit=refit, n_jobs=1)
        fit = m.diagnostics.permutation_importance(result.estimator(), X, y)
        return np.append(result.forecasts.sort_values(), figures(fit.iloc[:, 0]) * (not panel))

    for start in range(6):
        np.testing.assert_allclose(run(start), run(None), atol=1e-12)


def test_walk_forward_moves_no_date_when_it_joins_by_month():
    starts, ends = (pd.date_range("2020-01-01", periods=12, freq=freq) for freq in ("MS", "ME"))
    X = pd.DataFrame({"x": np.arange(12.0)}, starts)
    y, known_at = pd.Series(np.arange(12.0) ** 2, ends), pd.Series(ends, ends)
    result = qm.walk_forward(LinearRegression(), X, y, known_at=known_at, refit=["2020-06-01", "2020-08-15"])
    assert result.folds["rows"].tolist() == [5, 7]
    assert result.forecasts.index.equals(starts[5:])
    assert result.forecasts["2020-08-01"] == pytest.approx(np.polyval(np.polyfit(range(5), y[:5], 1), 7))
    with pytest.raises(LookAheadError, match="before the row's own date"):
        early = pd.Series(starts, starts)
        qm.walk_forward(LinearRegression(), X.set_axis(ends), y, known_at=early, refit=["2020-06-01"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda s: s.astype(object).mask(s == s.iloc[1], "n/a"),
            "on 2020-02-29 it has 'n/a', which is not a",
        ),
        (lambda s: s.mask(s == s.iloc[1], np.inf), "is infinite.* on 2020-02-29"),
        (lambda s: pd.concat([s, s.iloc[[1]]]), "has duplicate rows for 2020-02-29"),
        (lambda s: s.set_axis(s.index + pd.DateOffset(years=9)), "share no label"),
        (
            lambda s: s.set_axis(pd.period_range("2020", periods=12, freq="Q")),
            "is monthly but .* is quarterly",
        ),
    ],
)
def test_the_same_bad_input_gets_the_same_error(spoil, message):
    good = pd.Series(np.linspace(-0.1, 0.1, 12), pd.date_range("2020-01-31", periods=12, freq="ME"))
    bad, known_at = spoil(good), good.index.to_series()
    calls = [m.rmse, m.beta, m.sharpe, m.diagnostics.regression_summary, lambda a, b: m.clark_west(a, b, 0)]
    calls.append(lambda a, b: m.rank_ic(a.to_frame("A"), b.to_frame("A")))
    if bad.dtype == float:  # text in y names classes
        calls.append(
            lambda a, b: qm.walk_forward(LinearRegression(), a, b, known_at=known_at, refit=["2020-06"])
        )
    for call in calls:
        with pytest.raises(InputError, match=message):
            call(good, bad)
