"""A sweep's pick, its hold-out, and what it shares and keeps."""

import gc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from typer.testing import CliRunner

import quantml as qm
from quantml.cli.main import app
from quantml.errors import InputError
from tests.study.test_records import trend

MONTHS = [2, 3, 6, 12]


def test_the_pick_is_judged_across_the_distinct_settings():
    sweep = qm.sweep(trend, None, {"months": MONTHS, "cost": [0, 20]}, n_jobs=1)
    results = {months: sweep.result(months=months, cost=20) for months in MONTHS}
    returns = {months: result.backtests["trend"].returns for months, result in results.items()}
    ratios = {months: qm.metrics.sharpe(own) for months, own in returns.items()}
    best = max(ratios, key=ratios.get)
    assert sweep.best == {"months": best, "cost": 20}
    assert sweep.selection.to_dict() == pytest.approx(
        {
            "trials": 4,
            "deflated_sharpe": qm.metrics.deflated_sharpe(returns[best], ratios.values()),
            "overfitting_probability": qm.metrics.overfitting_probability(returns),
            "spa_p": qm.metrics.spa(returns, results[best].passive.returns)["p_value"],
        }
    )
    assert len(qm.runs()) == 8
    drawn = sweep.heatmap().images[0].get_array()
    assert np.allclose(drawn, sweep.table["sharpe"].droplevel("model").unstack("months"))
    with pytest.raises(InputError, match="months"):
        sweep.heatmap("month")


class Counted(DummyRegressor):
    def fit(self, X, y):
        with open(self.quantile, "a") as log:  # noqa: PTH123
            log.write(".")
        return DummyRegressor.fit(self.set_params(quantile=None), X, y)


def test_costs_share_their_fits_but_other_data_does_not(tmp_path):
    def study(data, cost, until):
        x = data.as_of(until)["sample/Mkt"]
        models, portfolio = {"m": Counted(quantile=str(log))}, qm.Portfolio(x, qm.sizing.Switch(), cost)
        schedules = qm.month_ends("2000"), ["2010-12-31"]
        return qm.Study(
            {"x": x}, qm.forward_return(x), models, *schedules, portfolio=portfolio, fill="same_close"
        )

    log = tmp_path / "fits"
    sweep = qm.sweep(study, None, {"cost": [0, 10, 50], "until": ["2012", "2014"]}, n_jobs=1)
    assert log.read_text() == ".."
    alone = study(qm.Data(), 10, "2014").run()
    assert sweep.table.loc[(10, "2014", "m"), "cagr"] == alone.performance.loc["m", "cagr"]


def test_a_sweep_keeps_only_its_best_result():
    def count():
        gc.collect()
        return sum(type(one) is qm.Result for one in gc.get_objects())

    before = count()
    sweep = qm.sweep(trend, None, {"months": MONTHS}, n_jobs=1)
    assert count() == before + 1
    assert [one.performance["sharpe"].iloc[0] for one in sweep.results] == sweep.table["sharpe"].tolist()


def test_a_setting_that_comes_out_differently_when_run_again_says_so():
    def study(data, months):
        built, rule = trend(data, months), qm.sizing.Policy(lambda _, book: np.random.default_rng().random())
        return replace(built, portfolio=replace(built.portfolio, sizing=rule))

    sweep = qm.sweep(study, None, {"months": [3, 6]}, n_jobs=1)
    with pytest.warns(UserWarning, match="differs from its row"):
        list(sweep.results)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_holdout_is_hidden_and_every_look_at_it_is_counted(is_table):
    def study(data, months):
        built = trend(data, months)
        returns = qm.Data()["sample/Mkt"].as_of() if is_table else built.portfolio.returns
        return replace(built, portfolio=replace(built.portfolio, returns=returns))

    sweep = qm.sweep(study, None, {"months": [3, 6]}, holdout="2015", n_jobs=1)
    assert str(sweep.result().backtests["trend"].returns.index[-1])[:7] == "2014-12"
    assert sweep.looks.empty
    look = sweep.look()
    later = look.result.backtests["trend"].returns["2015":]
    assert look.table.loc[("holdout", "trend"), "sharpe"] == pytest.approx(qm.metrics.sharpe(later))
    assert look.table.loc[("before", "trend"), "sharpe"] == pytest.approx(sweep.table["sharpe"].max())
    assert (look.count, len(look.result.trials)) == (1, 2)
    study(qm.Data(), 9).run()
    study(qm.Data().as_of("2013"), 9).run()
    again = qm.sweep(study, None, {"months": [4]}, holdout=pd.Timestamp("2015-01-01"))
    assert len(again.looks) == 2
    assert "seen by 2 earlier runs" in repr(again.look(months=4))


@pytest.mark.parametrize(
    ("study", "holdout", "message"),
    [
        (lambda data, months: trend(qm.Data(), months), "2015", "cannot be hidden"),
        (trend, "2030", "after the end of the data"),
        (trend, "soon", "holdout"),
    ],
)
def test_a_holdout_that_cannot_be_kept_is_refused(study, holdout, message):
    with pytest.raises(InputError, match=message):
        qm.sweep(study, None, {"months": [3]}, holdout=holdout)
    assert qm.runs().empty


def test_the_command_sweeps_looks_and_draws(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("from tests.study.test_records import trend as study\n")
    words = f"--grid months=3,6 --grid name=sample/Mkt --set cost=5 --holdout 2015 --look --out {tmp_path}"
    printed = CliRunner().invoke(app, ["sweep", str(file), *words.split()], catch_exceptions=False).stdout
    assert "Probability of overfitting" in printed
    assert "first recorded look" in printed
    assert pd.read_csv(tmp_path / "sweep.csv")["months"].tolist() == [3, 6]
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "terms",
    [{}, {"buffer": 0.05, "borrow_bps": 50}, {"benchmark": {"Mkt": 1.0}}],
    ids=["plain", "frictions", "named"],
)
def test_each_cost_level_is_what_a_run_at_that_cost_gives(terms):
    def study(data, cost):
        returns = qm.panel({name: data[f"sample/{name}"] for name in ("Mkt", "RF")})
        portfolio = qm.Portfolio(returns, qm.sizing.TopN(1), cost, **terms)
        models, decide = {"trend": returns.compound(6)}, qm.month_ends("2000", "2009")
        return qm.Study(
            {}, qm.forward_return(returns), models, decide, portfolio=portfolio, fill="same_close"
        )

    swept, alone = qm.sweep(study, None, {"cost": [0, 25]}, n_jobs=1).result(), study(qm.Data(), 25).run()
    pd.testing.assert_frame_equal(swept.performance, alone.performance, check_exact=True)
    assert swept.notes == alone.notes
    with pytest.raises(qm.errors.InputError, match="cost_bps must be a number of at least 0"):
        qm.sweep(study, None, {"cost": [0, -1]}, n_jobs=1)
