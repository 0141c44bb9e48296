import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

import quantml as qm
from quantml.cli.main import main
from quantml.engine.dataset import Dataset
from quantml.errors import InputError
from quantml.models.estimators import SEED
from tests.study.leaks import MARKET, stocks, timing

STRATEGIES = Path(__file__).parents[2] / "strategies"
NBER = ["hindsight labels", "revised data", "no release lag", "unpurged labels"]


@pytest.fixture
def data():
    return qm.Data().simulate(**MARKET)


def rmse(forecasts, outcomes):
    return np.sqrt(((forecasts - outcomes) ** 2).mean())


def test_the_recession_logit_gains_what_an_independent_calculation_found(reference, monkeypatch):
    """That calculation scores all 543 months, the last of which are provisional."""
    monkeypatch.setattr(Dataset, "provisional", property(lambda self: self.outcomes[self.start :] > 1))
    data, macro = qm.Data(), reference / "macro"
    data.import_files(*(macro / f"alfred/{n}.csv.gz" for n in ("GS10", "TB3MS", "PAYEMS", "UNRATE", "HOUST")))
    data.import_files(macro / "french/F-F_Research_Data_Factors_CSV.zip")
    recession = runpy.run_path(str(STRATEGIES / "recession.py"))["study"]

    def study(data):
        whole = recession(data)
        return replace(
            whole, models={"logit": whole.models["logit"]}, decide=qm.month_ends("1962", "2025-03")
        )

    price = qm.hindsight(study, data, shortcuts=NBER, n_jobs=1)
    assert price.table("auc")["logit"].tolist() == approx([0.822, 0.826, 0.860, 0.868, 0.890], abs=0.001)
    assert set(price.scores["n"]) == {543}


def test_each_shortcut_in_fitting_equals_a_plain_calculation(data):
    def study(data):
        macro = data["sim/macro"]
        decide, refit = qm.month_ends("2005", "2011-03"), qm.month_ends("2009")
        return qm.Study({"macro": macro}, qm.ahead(macro, 3), {"ols": LinearRegression()}, decide, refit)

    final = data["sim/macro"].as_of()
    months = pd.period_range("2005-01", "2011-03", freq="M")
    y, scored = final.shift(-3)[months].to_numpy(), np.flatnonzero(months >= "2009-01")
    first_seen = data["sim/macro"].at(months).to_numpy()

    def walked(x, gap):
        fits = (np.polyfit(x[: row - gap + 1], y[: row - gap + 1], 1) for row in scored)
        return rmse(
            np.array([np.polyval(fit, x[row]) for fit, row in zip(fits, scored, strict=True)]), y[scored]
        )

    lagged, prompt = final.shift(1)[months].to_numpy(), final[months].to_numpy()
    folds = KFold(5, shuffle=True, random_state=SEED)
    shuffled = cross_val_predict(LinearRegression(), prompt[:, None], y, cv=folds)
    expected = {
        "hindsight labels": walked(first_seen, 4),
        "revised data": walked(lagged, 4),
        "no release lag": walked(prompt, 3),
        "unpurged labels": walked(prompt, 1),
        "shuffled k-fold": rmse(shuffled[scored], y[scored]),
    }
    price = qm.hindsight(study, data)
    assert price.table("rmse")["ols"].drop("honest").to_dict() == approx(expected)
    assert list(price.skipped) == ["survivors only", "no delisting returns", "same-close fills", "no costs"]


def market(data):
    """In February A earns 6%; B loses 20% and leaves the index; C earns 30% and joins; D delists."""
    months = pd.period_range("2020-01", periods=4, freq="M", name="period")
    returns = {"A": [0, 0.06, 0, 0], "B": [0, -0.2, 0, 0], "C": [0, 0.3, 0, 0], "D": [0, -0.55, None, None]}
    data.add("my/exits", pd.DataFrame({"D": [-0.5]}, months[1:2]), "M", kind="returns")
    data.add("my/returns", pd.DataFrame(returns, months), kind="returns", exits="my/exits")
    start, end = (
        ["2020-01-01", "2020-01-01", "2020-03-15", "2020-01-01"],
        [None, "2020-03-15", None, "2020-03-01"],
    )
    data.add(
        "my/index", pd.DataFrame({"entity": list("ABCD"), "start": start, "end": end}), kind="membership"
    )
    returns = data["my/returns"]
    return qm.Study(
        {},
        qm.forward_return(returns),
        {"all": returns * 0},
        qm.month_ends("2020-01", "2020-03"),
        universe=data["my/index"],
        portfolio=qm.Portfolio(returns, qm.sizing.EqualWeight()),
        fill="same_close",
    )


@pytest.mark.parametrize(
    ("shortcut", "february"),
    [("survivors only", (0.06 + 0.3) / 2), ("no delisting returns", (0.06 - 0.2 - 0.1) / 3)],
)
def test_survivors_and_delistings_change_a_worked_portfolio(shortcut, february):
    growth = qm.hindsight(market, shortcuts=shortcut).table("cagr")["all"]
    assert ((1 + growth) ** (3 / 12) - 1).to_dict() == approx({"honest": -0.69 / 3, shortcut: february})
    assert not qm.Data().path.exists()


def test_among_survivors_nobody_delists():
    assert "No survivor delists" in qm.hindsight(market).skipped["no delisting returns"]


def test_the_honest_row_is_the_study_as_it_runs(data):
    def study(data):
        return stocks(data, data["sim/earnings"].rank().fill_median())

    price, result = qm.hindsight(study, data), study(data).run()
    assert list(price.table("sharpe").index)[-2:] == ["shuffled k-fold", "survivors only"]
    pd.testing.assert_frame_equal(price.scores.loc["honest"], result.scores)
    pd.testing.assert_frame_equal(price.performance.loc["honest"], result.performance, check_names=False)


def test_fills_and_costs_are_priced_on_shared_dates(data):
    def study(data, cost_bps=50, fill="next_close"):
        returns = data["sample/sp500/returns"]
        portfolio = qm.Portfolio(returns, qm.sizing.Switch(), cost_bps)
        trend, decide = {"trend": returns.compound(20)}, qm.month_ends("2010", "2012")
        return qm.Study({}, qm.forward_return(returns), trend, decide, portfolio=portfolio, fill=fill)

    price = qm.hindsight(study, data)
    assert price.scores["n"].nunique() == price.performance["n"].nunique() == 1
    assert len(price.decisions) == 34  # two have no benchmark yet; those on weekends are kept
    honest, careless = (
        study(data, *settings).run().backtests["trend"].returns for settings in ((), (0, "same_close"))
    )
    shared = honest.index.intersection(careless.index)
    growth = price.table("cagr")["trend"]
    assert growth["honest"] == approx(qm.metrics.cagr(honest[shared]))
    assert growth["no costs"] == approx(qm.metrics.cagr(careless[shared]))
    assert growth["same-close fills"] < growth["no costs"]


def test_hindsight_borrows_nothing_from_after_an_as_of_date(data):
    facts = data.facts("sim/macro")
    data.add("my/macro", facts[facts["known_at"] <= "2011-06-30"])
    early, names = data.as_of("2011-06-30"), ("sim/macro", "my/macro")
    one, other = (qm.hindsight(lambda d, n=name: timing(d, d[n]), early).scores for name in names)
    pd.testing.assert_frame_equal(one, other)


def test_a_shortcut_that_the_study_cannot_run_with_is_skipped(data):
    def study(data):
        target = qm.ahead(data["sim/default"], 3, "any")
        return stocks(data, target=target, models={"debt": data["sim/debt"]}, portfolio=None)

    assert "Every outcome would be the same" in qm.hindsight(study, data).skipped["survivors only"]


def test_an_unknown_shortcut_gets_the_nearest(data):
    with pytest.raises(InputError, match="Did you mean 'revised data'"):
        qm.hindsight(timing, data, shortcuts=["revised"])


def test_the_command_prints_and_writes_a_table_and_a_figure(tmp_path, monkeypatch, capsys):
    arguments = [
        "hindsight",
        str(STRATEGIES / "momentum.py"),
        "--as-of",
        "2005",
        "--out",
        str(tmp_path / "out"),
    ]
    monkeypatch.setattr(sys, "argv", ["quantml", *arguments])
    with pytest.raises(SystemExit, match="0"):
        main()
    printed = capsys.readouterr().out
    assert "Sharpe ratio" in printed
    assert "- shuffled k-fold: No model is fitted." in printed
    table = pd.read_csv(tmp_path / "out/hindsight.csv", index_col=["model", "shortcut"]).loc["momentum"]
    assert list(table.index) == ["honest", "survivors only", "no costs"]
    assert table[["rank_ic", "sharpe"]].notna().all(axis=None)
    assert (tmp_path / "out/hindsight.png").read_bytes().startswith(b"\x89PNG")


def test_the_figure_draws_the_tables_own_numbers(data):
    price = qm.hindsight(lambda d: timing(d, models={"_$x$": d["sim/macro"]}), data)
    left, right = price.plot().axes
    assert list(left.lines[0].get_xdata()) == price.table("auc")["_$x$"].tolist()
    assert list(right.lines[0].get_xdata()) == price.table("sharpe")["_$x$"].tolist()
    assert [label.get_text() for label in left.get_yticklabels()] == [
        "honest",
        "+ revised data",
        "+ no release lag",
    ]
