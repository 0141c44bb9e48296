"""Rules that see their book, in `predict`, the audit, hindsight, sweeps and saved results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import quantml as qm
from quantml import sizing
from quantml.errors import InputError
from quantml.records.identity import identify

DAYS = pd.bdate_range("2022-01-03", "2022-12-30")
ASSETS = list("ABCDEFGH")


@pytest.fixture
def data():
    data, rng = qm.Data(), np.random.default_rng(0)
    returns = pd.DataFrame(rng.normal(0, 0.02, (len(DAYS), 8)), DAYS, ASSETS)
    data.add("my/returns", returns, kind="returns")
    data.add("my/price", 50 * (1 + returns).cumprod(), kind="price")
    return data


def traded(rule, fill="next_close"):
    def study(data):
        r = data["my/returns"]
        portfolio, decide = qm.Portfolio(r, rule(data), cost_bps=10), qm.month_ends("2022-04")
        return qm.Study(
            {}, qm.forward_return(r), {"m": r.compound(20)}, decide, portfolio=portfolio, fill=fill
        )

    return study


def patient(forecasts, book):
    return (book.weights + (forecasts > 0) * book.price / book.price.sum()) / 2


RULES = {
    "drop": lambda data: sizing.Stop(sizing.TopN(4, drop=1), 0.1),
    "policy": lambda data: sizing.Policy(patient, price=data["my/price"]),
    "combined": lambda data: sizing.Combine(
        [sizing.RiskParity(40), sizing.Optimize(position=0.3, turnover_penalty=0.02)]
    ),
}


@pytest.mark.parametrize(
    ("name", "fill"), [("drop", "next_close"), ("policy", "same_close"), ("combined", "next_close")]
)
def test_predict_the_audit_and_a_saved_result_agree_with_the_backtest(name, fill, data, tmp_path):
    study = traded(RULES[name], fill)
    result = study(data).run()
    targets = result.backtests["m"].targets
    assert_allclose(
        qm.predict(study, data, as_of="2022-09-30").weights["m"], targets.loc["2022-09-30"], atol=1e-7
    )
    assert qm.audit(study, data, cuts=1, dates=2).passed
    assert_allclose(qm.Result.load(result.save(tmp_path / "out")).backtests["m"].targets, targets)
    assert identify(study(data)) == identify(study(data))


def test_hindsight_and_sweeps_run_a_policy(data):
    def study(data, speed=0.5):
        rule = sizing.Policy(
            lambda forecasts, book: book.weights + speed * ((forecasts > 0) / 8 - book.weights)
        )
        return traded(lambda _: rule)(data)

    assert identify(study(data, 0.5)).trials != identify(study(data, 0.2)).trials
    assert qm.hindsight(study, data).performance["cagr"].nunique() > 2
    assert len(qm.sweep(study, data, {"speed": [0.2, 0.5]}).table) == 2


def test_the_audit_catches_a_policy_that_reads_ahead_for_itself(data):
    def rule(data):
        coming = data["my/returns"].as_of().to_timestamp().shift(-2)
        return sizing.Policy(lambda forecasts, book: (coming.loc[: book.date].iloc[-1] > 0) / 8)

    assert [leak.kind for leak in qm.audit(traded(rule), data, cuts=1, dates=2).leaks] == ["weights"]


def test_predict_says_that_a_combined_rule_has_not_seen_the_holdings(data):
    study = traded(lambda _: sizing.Combine({"slow": sizing.TopN(4, drop=1), "fast": sizing.TopN(2)}))
    notes = " ".join(qm.predict(study, data, as_of="2022-09-30", holdings={"A": 1}).notes)
    assert "combined rule 'slow'" in notes and "'fast'" not in notes


def test_predict_hands_the_rule_the_real_holdings_and_trades_in_shares(data):
    study, day = traded(lambda _: sizing.TopN(4, drop=1)), "2022-09-30"
    ranked = data["my/returns"].compound(20).at(day).iloc[0].sort_values().index
    price = data["my/price"].at(day).iloc[0]
    holdings = pd.DataFrame({"asset": ranked[:4], "shares": [100.5, 200, 300, 400]})
    trades = qm.predict(study, data, as_of=day, holdings=holdings).trades.loc["m"]
    bought = np.trunc(100.5 * price[ranked[0]] / price[ranked[-1]])
    assert trades["shares"][trades["trade"] != 0].to_dict() == {ranked[0]: -100.5, ranked[-1]: bought}

    valued = holdings.assign(price=10.0)
    trades = qm.predict(study, data, as_of=day, holdings=valued, prices={ranked[-1]: 4}).trades.loc["m"]
    assert trades["shares"][trades["trade"] != 0].to_dict() == {ranked[0]: -100.5, ranked[-1]: 251}
    with pytest.raises(InputError, match="price is not known"):
        qm.predict(study, data, as_of=day, holdings=holdings, prices={"A": 1})


def test_predict_keeps_stops_in_force_between_decisions(data):
    study = traded(lambda _: sizing.Stop(sizing.EqualWeight(), 0.08))
    events = study(data).run().backtests["m"].events
    stopped = events[events["date"].between("2022-10-04", "2022-10-24")]["asset"]
    weights = qm.predict(study, data, as_of="2022-10-24").weights["m"]
    assert len(stopped) and weights.to_dict() == approx(
        {one: (one not in set(stopped)) / 8 for one in ASSETS}
    )
