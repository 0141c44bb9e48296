"""The record of runs, the trials that it counts, and sweeps."""

import inspect
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from typer.testing import CliRunner

import quantml as qm
from quantml.cli.main import app
from quantml.engine import run as running
from quantml.errors import InputError
from quantml.execution import cache
from quantml.records import journal
from quantml.results import views

MONTHS = pd.date_range("2018-01-31", periods=48, freq="ME")
RETURNS = pd.Series(np.random.default_rng(0).normal(0.01, 0.04, 48), MONTHS)


def trend(data, months=3, name="sample/Mkt", start="2010", cost=0):
    returns = data[name]
    return qm.Study(
        {},
        qm.forward_return(returns),
        {"trend": returns.pipe(lambda r: r.rolling(months).sum(), causal=True)},
        qm.month_ends(start),
        portfolio=qm.Portfolio(returns, qm.sizing.Switch(), cost_bps=cost),
        fill="next_close",
    )


def sharpe(result):
    return result.performance.loc["trend", "sharpe"]


def test_a_run_is_recorded_in_its_own_store_and_the_stages_record_nothing(tmp_path):
    data = qm.Data(tmp_path / "other")
    running.run(trend(data))
    result = trend(data).run()
    [row] = qm.runs(data).to_dict("records")
    assert (row["auc"], row["sharpe"]) == (result.scores.loc["trend", "auc"], sharpe(result))
    [file] = (data.path / "runs").iterdir()
    record = json.loads(file.read_text(), parse_constant=pytest.fail)
    assert (record["format_version"], record["versions"]["pandas"]) == (2, pd.__version__)
    assert qm.runs().empty


def test_trials_are_the_distinct_models_tried_on_the_same_returns():
    data, study = qm.Data(), trend(qm.Data())
    first = study.run()
    for same in (study, trend(qm.Data()), replace(study, title="Renamed")):
        assert same.run().trials == (sharpe(first),)
    assert len(trend(data, name="sample/RF").run().trials) == 1
    longer, costly = trend(data, months=6).run(), trend(data, cost=50).run()
    assert sharpe(costly) < sharpe(first)
    assert costly.trials == (sharpe(costly), sharpe(longer))
    assert len(replace(study, models={**study.models, "last": data["sample/Mkt"]}).run().trials) == 3
    assert len(qm.runs().index.unique("run")) == 8


def test_the_verdict_on_forecasts_allows_for_studies_that_traded_nothing(tmp_path):
    data, rng = qm.Data(), np.random.default_rng(10)
    months = pd.date_range("2000-01-31", periods=120, freq="ME")
    for name in ["r", *range(20)]:
        data.add(f"my/{name}", pd.Series(rng.normal(0, 0.04, 120), months), kind="returns")

    def study(data, k, horizon=1):
        target, models = qm.forward_return(data["my/r"], horizon), {"noise": data[f"my/{k}"]}
        return qm.Study({}, target, models, qm.month_ends("2000"), fill="same_close")

    sweep = qm.sweep(study, data, {"k": range(20)}, n_jobs=1)
    k = sweep.table["auc"].idxmax()[0]
    best = study(data, k)
    assert "more than luck explains" in views.page(running.run(best)).findings[0].headline
    traded = replace(best, portfolio=qm.Portfolio(data["my/r"], qm.sizing.Switch()))
    loaded = qm.Result.load(best.run().save(tmp_path / "out"))
    for result in (sweep.result(k=k), best.run(), loaded, traded.run()):
        finding = views.page(result).findings[0]
        assert result.forecast_trials == 20 and finding.headline.endswith("could be luck.")
        assert "allows for 20 trials" in " ".join(str(result.luck).split())
    report = loaded.report(tmp_path / "report.html").read_text("utf-8")
    assert "Unlike the verdict, these do not allow" in report and "confidence set" not in report
    assert study(data, k, horizon=3).run().forecast_trials == 21
    assert replace(best, target=qm.forward_return(data["my/0"])).run().forecast_trials == 1


def test_printed_tests_say_what_they_mean_and_how_many_trials_they_count():
    data = qm.Data()
    trend(data, months=6).run()
    study = replace(trend(data), models={"mean": qm.Forecast(data["sample/Mkt"].rolling(60).mean())})
    text = " ".join(str(study.run().luck).split())
    assert "The deflated Sharpe ratio counts 2 trials." in text and text.isascii()
    assert "clark_west_p: small if it adds information to a nested benchmark" in text


def test_a_run_a_sweep_the_command_and_a_loaded_result_allow_for_the_same_trials(tmp_path):
    file, out = tmp_path / "mine.py", tmp_path / "out"
    file.write_text(f"import quantml as qm\n{inspect.getsource(trend)}study = trend\n")
    sweep = qm.sweep(file, None, {"months": [2, 3, 6, 9, 12]}, n_jobs=1)
    fresh = trend(qm.Data()).run()
    CliRunner().invoke(app, ["run", str(file), "--out", str(out)], catch_exceptions=False)
    expected = qm.metrics.deflated_sharpe(fresh.backtests["trend"].returns, sweep.table["sharpe"])
    assert expected < fresh.luck.strategies.loc["trend", "probabilistic_sharpe"]
    for result in (fresh, sweep.result(months=3), qm.Result.load(out)):
        assert result.luck.selection["trials"] == 5
        assert result.luck.strategies.loc["trend", "deflated_sharpe"] == pytest.approx(expected)
        assert result.report(tmp_path / "a.html").read_bytes() == (out / "report.html").read_bytes()


def test_newer_releases_make_no_new_trial_but_a_signal_worked_out_anew_does():
    data, counts = qm.Data(), []
    for signal, anew in [(RETURNS[:40], False), (RETURNS, False), (RETURNS, True), (-RETURNS, True)]:
        data.add("t/signal", signal, kind="returns", replace=anew)
        study = replace(trend(data, name="sim/market", start="2018"), models={"trend": data["t/signal"]})
        counts.append(len(study.run().trials))
    assert counts == [1, 1, 1, 2]


def test_what_a_function_caches_while_it_runs_makes_no_new_trial():
    def study(data):
        seen, market = [], data["sample/Mkt"]
        return replace(trend(data), models={"trend": market.pipe(lambda r: seen.append(len(r)) or r, True)})

    for day in ("2015-12-31", "2016-12-31"):
        assert len(study(qm.Data().as_of(day)).run().trials) == 1


def test_simulated_markets_do_not_share_their_trials():
    for seed in (0, 1):
        assert len(trend(qm.Data().simulate(assets=5, seed=seed), name="sim/market").run().trials) == 1


def test_a_store_that_cannot_be_written_or_read_does_not_fail_the_run():
    data = qm.Data()
    data.path.mkdir()
    (data.path / "runs").write_text("in the way, which stops even the superuser")
    with pytest.warns(UserWarning, match="Nothing was recorded"):
        assert len(trend(data).run().trials) == 1
    (data.path / "runs").unlink()
    (data.path / "runs").mkdir()
    for text, cause in [('{"format_ver', "cannot be read"), ('{"format_version": 3}', "newer quantml")]:
        (data.path / "runs" / "odd.json").write_text(text)
        with pytest.warns(UserWarning, match=cause):
            assert len(trend(data).run().trials) == 1


def test_a_run_parses_only_the_records_that_are_new_or_changed(monkeypatch):
    monkeypatch.delenv(cache.SETTING)
    data, parsed, parse = qm.Data(), [], journal._parsed
    monkeypatch.setattr(journal, "_parsed", lambda path, *rest: parsed.append(path) or parse(path, *rest))
    qm.sweep(trend, data, [{"months": 2}])
    for months in (3, 4, 5):
        trend(data, months).run()
    assert len(parsed) == len(set(parsed)) == 3

    edited, deleted, _ = parsed
    record = json.loads(edited.read_text())
    record["performance"]["trend"]["sharpe"] = 9.0
    edited.write_text(json.dumps(record))
    deleted.unlink()
    trials = trend(data, 6).run().trials
    assert (len(trials), trials[0]) == (4, 9.0)
    cache.clear()
    assert trend(data, 6).run().trials == trials


def test_an_as_of_run_repeats_after_newer_releases_and_says_when_its_data_changed():
    def add(period, known_at, value):
        data.add("t/x", pd.DataFrame({"period": period, "known_at": known_at, "value": value}), "M")

    def run():
        x = data.as_of("2020-12-31")["t/x"]
        return qm.Study(
            {"x": x}, qm.ahead(x, 1), {"m": DummyRegressor()}, qm.month_ends("2018"), qm.month_ends("2020")
        ).run()

    data = qm.Data()
    add(MONTHS[:34], MONTHS[:34], RETURNS.to_numpy()[:34])
    first = run()
    add(MONTHS[30:40], "2021-05-15", 1.0)
    again = run()
    assert again.forecasts.equals(first.forecasts)
    assert again.scores.equals(first.scores)
    assert again.assumptions == first.assumptions
    assert qm.runs()["data"].nunique() == 1
    add(MONTHS[34:35], "2020-12-15", 2.0)
    assert "as of 2020-12-31 has changed" in run().assumptions[0]


class Interrupted(DummyRegressor):
    def fit(self, X, y):
        with Path(self.constant).open("a+") as log:
            if log.tell() == 5:
                log.write("!")
                raise KeyboardInterrupt
            log.write(".")
        return DummyRegressor.fit(self.set_params(constant=None), X, y)


def test_a_run_resumes_from_its_store(tmp_path):
    x, log = qm.Data()["sample/Mkt"], tmp_path / "fits"
    models = {"m": Interrupted(constant=str(log))}
    study = qm.Study({"x": x}, qm.ahead(x, 1), models, qm.month_ends("2000", "2010"), qm.month_ends("2010"))
    with pytest.raises(KeyboardInterrupt):
        study.run(n_jobs=1)
    study.run(n_jobs=1)
    assert log.read_text() == ".....!......."


def test_a_sweep_equals_its_single_runs_and_each_knows_every_trial():
    sweep = qm.sweep(trend, qm.Data(), {"months": [3, 9], "cost": [0, 20]})
    alone = trend(qm.Data(), months=9, cost=20).run()
    assert sweep.result(months=9, cost=20).backtests["trend"].returns.equals(alone.backtests["trend"].returns)
    assert sweep.table.loc[(9, 20, "trend"), "sharpe"] == sharpe(alone)
    free, costly = (sweep.table["sharpe"].xs(cost, level="cost").tolist() for cost in (0, 20))
    assert list(sweep.result(months=9, cost=20).trials) == list(alone.trials) == costly
    assert list(sweep.results[0].trials) == [free[0], costly[1]]  # its own price, and the others' last
    expected = qm.metrics.deflated_sharpe(alone.backtests["trend"].returns, costly)
    assert sweep.table["deflated_sharpe"].iloc[-1] == pytest.approx(expected)
    compared = qm.compare_runs(*sweep.table["run"].iloc[[0, 2]])
    assert compared.loc["parameters"].to_numpy().tolist() == [[3, 9]]


def test_a_sweep_on_a_cluster_is_recorded_here():
    distributed = pytest.importorskip("distributed")
    data = qm.Data()
    data.add("t/r", RETURNS, kind="returns")
    grid = [{"name": "t/r", "start": "2018", "months": months} for months in (2, 3)]
    options = {"n_workers": 1, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(protocol="tcp://", **options) as cluster:
        spread = qm.sweep(trend, data, grid, cluster=cluster.scheduler_address)
    assert qm.runs()["parameters"].tolist() in (grid, grid[::-1])
    assert spread.table["sharpe"].equals(qm.sweep(trend, data, grid, n_jobs=1).table["sharpe"])


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"months": 3}, "Give a list"),
        ({"months": []}, "no settings"),
        ({"month": [3]}, "unexpected keyword argument 'month'"),
        ({"months": range(10**9), "cost": range(10**9)}, "over 10,000"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(grid, message):
    with pytest.raises(InputError, match=message):
        qm.sweep(trend, qm.Data(), grid)
    assert qm.runs().empty


def test_the_commands_set_parameters_and_list_and_compare_runs(tmp_path):
    def command(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    file = tmp_path / "mine.py"
    file.write_text(
        "import quantml as qm\ndef study(data, months=1, name=None):\n    r = data[name]\n"
        "    return qm.Study({}, qm.ahead(r, 1), {'trend': r.compound(months)}, qm.month_ends('2015'))\n"
    )
    assert "No run is recorded" in command("runs")
    command("run", str(file), "--out", str(tmp_path / "out"), "--set", "months=6", "--set", "name=sample/Mkt")
    qm.sweep(file, None, {"months": [6, 7], "name": ["sample/Mkt"]})
    runs = qm.runs()
    assert runs["code"].iloc[0] == runs["code"].iloc[1] != runs["code"].iloc[2]
    assert "months=6 name=sample/Mkt" in command("runs")
    ids = runs.index.unique("run")
    assert "parameters months 6 7" in " ".join(command("runs", ids[0][:6], ids[2]).split())
    with pytest.raises(InputError, match="No runs have an id"):
        command("runs", "zz")
