"""Settings that run as one study get what each gets alone."""

import json
import re
from dataclasses import replace
from itertools import count, product

import numpy as np
import pandas as pd
import pytest

import quantml as qm
from quantml import sizing
from quantml.engine import batches, together
from quantml.errors import InputError
from quantml.execution import progress
from quantml.metrics import ranks, selection
from quantml.records import journal
from quantml.records.identity import Identifier

DAYS = pd.bdate_range("2018-01-01", "2020-12-31").delete([20, 21, 300])
_NOT_OWN = ("run", "recorded_at")


@pytest.fixture
def data(tmp_path):
    """One asset with a gap in its prices, and a panel with a late entrant, a halt and an early end."""
    data, random = qm.Data(tmp_path / "store"), np.random.default_rng(0)
    returns = pd.DataFrame(random.normal(3e-4, 0.01, (len(DAYS), 6)), DAYS, list("ABCDEF"))
    prices = (1 + returns["A"]).cumprod()
    data.add("one", returns["A"], kind="returns")
    data.add("price", prices.drop(DAYS[400:415]), kind="price")
    data.add("bills", pd.Series(1e-4, DAYS), kind="returns")
    returns.iloc[:200, 1] = returns.iloc[350:356, 2] = returns.iloc[600:, 3] = np.nan
    data.add("many", returns, kind="returns")
    data.add("other", 1 + returns[["A", "B", "C"]], kind="price")
    return data


def timing(data, a, b, fill="same_close", **terms):
    price, one = data["price"], data["one"]
    portfolio = qm.Portfolio(one, sizing.Switch(b / 1000, below=-0.5), 5 * b, data["bills"], **terms)
    models = {"rule": price / price.rolling(a).mean() - 1}
    return qm.Study(
        {}, qm.forward_return(one), models, qm.business_days("2018-02"), portfolio=portfolio, fill=fill
    )


def two_models(data, a, b):
    models = {"slow": data["one"].compound(a), "mean": qm.Forecast(data["one"].rolling(5 + b).mean())}
    return replace(timing(data, a, 0), models=models)


def untraded(data, a, b):
    models = {"mean": qm.Forecast(data["one"].rolling(a).mean() * (1 + b))}
    return qm.Study({}, qm.forward_return(data["one"], 5), models, qm.week_ends("2018-02"))


def ranked(data, a, b, **terms):
    many = data["many"]
    portfolio = qm.Portfolio(many, sizing.TopN(1 + b), 10, missing="hold", **terms)
    models = {"trend": many.rank().rolling(a).mean()}
    return qm.Study({}, qm.forward_return(many), models, qm.week_ends("2018-02"), portfolio=portfolio)


def other_entities(data, a, b):
    """With nothing traded, the rows are the entities that the signal's own panels hold."""
    signal = (
        data["many"][["A", "C", "E", "F"]] if b else data["many"] + data["other"].across("mean")
    ).rolling(a)
    return qm.Study({}, qm.ahead(data["other"], 1), {"level": signal.mean()}, qm.week_ends("2018-02"))


def side_input(data, a, b):
    study = timing(data, a, 0)
    rule = sizing.VolatilityTarget(sizing.Switch(), data["one"], window=3 + b)
    return replace(study, portfolio=replace(study.portfolio, sizing=rule))


def fitted(data, a, b):
    portfolio = qm.Portfolio(data["one"], sizing.Scale(0, a / 1e4), b)
    features, models = {"last": data["one"]}, {"ols": qm.model("ols", "regression")}
    schedules = qm.week_ends("2018-02"), qm.year_ends("2018")
    return qm.Study(features, qm.forward_return(data["one"]), models, *schedules, portfolio=portfolio)


STUDIES = {
    "timing": timing,
    "next close": lambda data, a, b: timing(data, a, b, "next_close", borrow_bps=30),
    "an index": lambda data, a, b: timing(data, a, b, benchmark=data["many"]["E"]),
    "a buffer": lambda data, a, b: timing(data, a, b, buffer=0.1),
    "two models": two_models,
    "untraded": untraded,
    "ranked": ranked,
    "weighted": lambda data, a, b: ranked(data, a, b, benchmark=data["many"].abs().rolling(3 + b).sum()),
    "ranked, untraded": lambda data, a, b: replace(ranked(data, a + b, b), portfolio=None),
    "other entities": other_entities,
    "side input": side_input,
    "fitted": fitted,
}


@pytest.mark.parametrize("name", STUDIES)
def test_each_setting_is_recorded_as_it_is_when_run_alone(data, name, monkeypatch):
    monkeypatch.setattr(together, "QuantmlError", ())  # so that no batch falls back to running them alone
    grid = {"a": [4, 9, 60], "b": [0, 1]}  # the longest window starts later, and has longer gaps
    sweep = qm.sweep(STUDIES[name], data, grid, n_jobs=1)
    swept = journal.read(data.path / "runs")
    results = [STUDIES[name](data, a, b).run() for a, b in product(*grid.values())]
    alone = journal.read(data.path / "runs")[len(swept) :]
    for one, other in zip(swept, alone, strict=True):
        for part in ("scores", "performance"):
            tables = [pd.DataFrame(record.pop(part), dtype=float) for record in (one, other)]
            pd.testing.assert_frame_equal(*tables, rtol=1e-9)
        assert one | dict.fromkeys([*_NOT_OWN, "file", "parameters"]) == other | dict.fromkeys(
            [*_NOT_OWN, "file", "parameters"]
        )
    best = results[sweep.settings.index(sweep.best)]
    assert sweep.result().notes == best.notes
    pd.testing.assert_frame_equal(sweep.result().forecasts, best.forecasts)


def test_a_batch_is_one_file_of_records_and_slow_rules_stay_apart(data):
    qm.sweep(timing, data, {"a": [4, 9, 60], "b": [0, 1]}, n_jobs=1)
    [file] = (data.path / "runs").iterdir()
    assert [json.loads(line)["parameters"]["a"] for line in file.read_text().splitlines()] == [
        4,
        4,
        9,
        9,
        60,
        60,
    ]
    qm.sweep(STUDIES["a buffer"], data, {"a": [4, 9], "b": [0]}, n_jobs=1)
    assert len(list((data.path / "runs").iterdir())) == 3
    assert len(qm.runs(data)) == 8


def test_a_failure_among_many_signals_names_its_own_setting_and_model(data):
    with pytest.raises(InputError, match="'rule' has one on 0 dates") as raised:
        qm.sweep(timing, data, {"a": [4, 5000, 9], "b": [0]}, n_jobs=1)
    assert raised.value.__notes__ == ["With the setting {'a': 5000, 'b': 0}."]


def test_a_model_that_cannot_be_scored_costs_the_others_no_scores(data):
    def study(data, level):
        chance = qm.Forecast((data["one"] > 0).rolling(20).mean() * level)
        return qm.Study({}, qm.forward_return(data["one"]) > 0, {"chance": chance}, qm.week_ends("2018-03"))

    assert qm.sweep(study, data, {"level": [1, 9]}, n_jobs=1).table["brier"].notna().tolist() == [True, False]


def test_a_rule_that_would_misread_a_late_starting_signal_is_refused_as_it_is_alone(data):
    def study(data, window, level):
        chance = qm.Forecast((data["one"] > 0).rolling(window).mean() * 0.9 + 0.05)
        portfolio = qm.Portfolio(data["one"], sizing.Switch(level))
        target = qm.forward_return(data["one"]) > 0
        return qm.Study({}, target, {"chance": chance}, qm.week_ends("2018-02"), portfolio=portfolio)

    with pytest.raises(InputError, match="'chance' gives probabilities") as raised:
        qm.sweep(study, data, [{"window": 5, "level": 0.5}, {"window": 60, "level": 0}], n_jobs=1)
    assert raised.value.__notes__ == ["With the setting {'window': 60, 'level': 0}."]


def test_a_damaged_line_costs_only_its_own_record(data):
    qm.sweep(timing, data, {"a": [4, 5, 6], "b": [0]}, n_jobs=1)
    [file] = (data.path / "runs").iterdir()
    first, second, third = file.read_bytes().splitlines()
    file.write_bytes(b"\r\n".join([first, second[:99] + b"\xff", third, b""]))
    with pytest.warns(UserWarning, match="Line 2 of .* cannot be read"):
        assert [record["parameters"]["a"] for record in journal.read(file.parent)] == [4, 6]


def test_settings_that_warm_up_alike_share_a_batch_and_keep_the_grids_order(data, monkeypatch):
    monkeypatch.setattr(batches, "_MOST_MERGED", 2)
    sweep = qm.sweep(timing, data, {"b": [0, 1], "a": [60, 4]}, n_jobs=1)
    files = [file.read_text().splitlines() for file in (data.path / "runs").iterdir()]
    windows = [[json.loads(line)["parameters"]["a"] for line in lines] for lines in files]
    assert sorted(windows) == [[4, 4], [60, 60]]
    assert [record["parameters"] for record in journal.read(data.path / "runs")] == sweep.settings


def test_the_selection_compares_settings_that_start_apart_on_their_shared_dates(data, monkeypatch):
    monkeypatch.setattr(selection, "_STRATEGIES", 2)
    sweep = qm.sweep(timing, data, {"a": [4, 30, 60], "b": [0]}, n_jobs=1)
    found, best = sweep.selection, sweep.result().backtest_evaluation
    monkeypatch.undo()
    returns = {at: result.backtests["rule"].returns for at, result in enumerate(sweep.results)}
    table = pd.DataFrame(returns)  # whose gaps send it the plain way
    assert table.isna().any(axis=None)
    assert found["overfitting_probability"] == pytest.approx(
        qm.metrics.overfitting_probability(table, best.cash)
    )
    rival = best.cash if best.benchmark_for("rule") is None else best.benchmark
    assert found["spa_p"] == qm.metrics.spa(table, rival)["p_value"]


@pytest.mark.parametrize("narrow", [0, 600])
def test_rank_ics_are_spearmans_whether_or_not_all_dates_are_ranked_at_once(monkeypatch, narrow):
    monkeypatch.setattr(ranks, "_NARROW", narrow)
    random = np.random.default_rng(0)
    signal, returns = (pd.DataFrame(random.integers(0, 6, (20, 12)), DAYS[:20], dtype=float) for _ in "ab")
    signal = signal.mask(random.random(signal.shape) < 0.3)
    expected = signal.corrwith(returns, axis=1, method="spearman")
    np.testing.assert_allclose(qm.metrics.rank_ic(signal, returns), expected, atol=1e-12)


def test_a_slow_batch_says_early_how_long_it_will_take(data, monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", count(step=20).__next__)
    qm.sweep(timing, data, {"a": range(4, 14), "b": [0]}, n_jobs=1)
    assert re.match(r"Settings: about \d minutes to go.* n_jobs=", capsys.readouterr().err)


def test_signals_are_cut_into_batches_for_the_workers_asked_for_but_costs_are_not(data):
    def sizes(studies):
        identify = Identifier()
        members = [batches.Member(study, identify(study)[1]) for study in studies]
        return list(map(len, batches.batches(members, parts=4)))

    assert sizes(timing(data, a, 0) for a in range(4, 14)) == [3, 3, 3, 1]
    assert sizes(timing(data, 4, 0, borrow_bps=rate) for rate in range(10)) == [10]
