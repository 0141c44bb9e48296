from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import quantml as qm
from quantml.engine.dataset import build_dataset
from quantml.engine.forecast import forecast
from quantml.errors import InputError
from tests import economy, histories


class Spy(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.y_ = X, y
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.fixture(scope="module")
def facts():
    return economy.frames()


@pytest.fixture(scope="module")
def data(facts, tmp_path_factory):
    return economy.store(tmp_path_factory.mktemp("economy"), facts)


def trained(features, target, date, **settings):
    result = qm.Study(features, target, {"spy": Spy()}, [date], train_on="vintage", **settings).run()
    spy = result.explain("spy").estimator()
    return spy.X_, spy.y_, result


def study(data):
    block = data["db/*"]
    features = block.without_outliers(5).lags(2) | block.factors(1).lags(2)
    target = qm.ahead(data["db/prices"], 2, start="published")
    models = {"ridge": Ridge()}
    return qm.Study(
        features, target, models, qm.month_ends("2001", "2002-09", every=2), train_on="vintage", window=40
    )


def test_training_rows_are_the_decisions_row_moved_back_inside_its_vintage(data, facts):
    jobs, sales, prices = (
        economy.vintage(facts, f"db/{n}", "2002-07-10") for n in ("jobs", "sales", "prices")
    )
    features = {"jobs": data["db/jobs"].lag(1), "gap": data["db/jobs"].latest() - data["db/sales"].latest()}
    X, y, result = trained(features, qm.ahead(data["db/prices"], 1), "2002-07-10", window=30)
    # Jobs end in June, sales in April and prices in May. August is forecast: the last row is 3 months back.
    assert y.tolist() == prices[:"2002-05"].iloc[-30:].tolist()
    assert X["jobs"].tolist() == jobs[:"2002-02"].iloc[-30:].tolist()
    assert X["gap"].tolist() == (jobs - sales.shift(2, freq="M"))[:"2002-03"].iloc[-30:].tolist()
    assert result.benchmark.iloc[0] == pytest.approx(y.mean())
    assert result.folds[["rows", "last"]].iloc[0].tolist() == [30, pd.Timestamp("2002-04-09")]


def test_monthly_features_move_back_by_quarters_of_a_quarterly_target(data, facts):
    X, y, _ = trained({"jobs": data["db/jobs"]}, qm.ahead(data["q/gdp"], 0), "2002-08-31")
    jobs = economy.vintage(facts, "db/jobs", "2002-08-31")
    assert X["jobs"].tolist() == jobs[:"2002-04"].iloc[::3].tolist()  # each quarter's first month
    assert y.tolist() == economy.vintage(facts, "q/gdp", "2002-08-31").tolist()


def test_sums_classes_and_settling_apply_to_the_labels(data, facts):
    target = qm.ahead(data["db/prices"], 3, how="sum", settle=4, start="published") > 0
    _, y, _ = trained({"jobs": data["db/jobs"]}, target, "2002-07-20", window=20)
    sums = economy.vintage(facts, "db/prices", "2002-07-20").rolling(3).sum()
    assert y.tolist() == (sums[:"2002-03"].iloc[-20:] > 0).tolist()
    logit = qm.Study(
        {"jobs": data["db/jobs"]},
        target,
        {"m": LogisticRegression()},
        ["2002-07-20"],
        train_on="vintage",
        window=20,
    )
    assert logit.run().benchmark.iloc[0] == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("date", "window", "names"),
    [
        ("2000-06-30", None, ["gone", "jobs", "prices", "sales"]),
        ("2003-06-30", None, ["jobs", "late", "prices", "sales"]),
        ("2003-06-30", 30, ["jobs", "late", "prices", "sales", "short"]),
    ],
)
def test_a_fit_leaves_out_the_members_that_do_not_span_its_rows(data, date, window, names):
    X, _, result = trained(data["db/*"], qm.ahead(data["db/prices"], 1), date, window=window)
    assert list(X) == names
    assert X.notna().all(axis=None)
    assert any("leaves out the block's features" in note for note in result.assumptions)


def test_members_that_begin_late_or_end_early_do_not_cut_a_study_short(data):
    target, decide = qm.ahead(data["db/prices"], 1), qm.month_ends("2000", "2003")
    frame = qm.Study({**data["db/*"]}, target, {"ols": qm.model("ols", "regression")}, decide, decide).frame()
    assert len(frame) == 48
    assert frame[["late", "gone"]].count().tolist() == [22, 19]


@pytest.mark.parametrize(
    "model", [LinearRegression(), qm.model("ridge", "regression", alpha=[100.0, 1.0], cv=2)]
)
def test_the_fast_path_is_the_plain_loop(data, model):
    own = replace(
        study(data), models={"m": model}, features=data["db/*"].lags(2), refit=qm.month_ends("2001", every=12)
    )
    own = replace(own, features={name: own.features[name] for name in own.features if "gone" not in name})
    dataset = build_dataset(own)
    fast, plain = (forecast(own, dataset, n_jobs=1, fast=is_fast).runs["m"] for is_fast in (True, False))
    assert_frame_equal(fast.forecasts, plain.forecasts, atol=1e-9)
    assert_frame_equal(fast.folds, plain.folds)
    assert_frame_equal(fast.coefficients[plain.coefficients.columns], plain.coefficients, atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_no_forecast_changes_when_later_facts_do(tmp_path, seed):
    def forecasts(name, facts):
        own = study(economy.store(tmp_path / name, facts))
        models = {**own.models, "bridge": qm.models.Bridge(features=["jobs", "sales"])}
        result = replace(own, models=models, decide=dates).run()
        return result.forecasts.assign(benchmark=result.benchmark)

    rng, facts, dates = np.random.default_rng(seed), economy.frames(seed), ["2001-01-31", "2001-10-12"]
    changed = {name: histories.rewritten_after(rng, frame, dates[-1]) for name, frame in facts.items()}
    assert_frame_equal(forecasts("a", facts), forecasts("b", changed), atol=1e-10)


def test_it_is_audited_priced_saved_and_predicted(data, tmp_path):
    assert qm.audit(study, data, cuts=1, dates=2).to_frame().empty
    priced = qm.hindsight(study, data, shortcuts=["hindsight labels", "shuffled k-fold"])
    assert priced.table("rmse")["ridge"].nunique() == 2
    assert "own vintage" in priced.skipped["shuffled k-fold"]
    result = study(data).run()
    assert result.explain("ridge").errors()["rows"].eq(40).all()
    assert_frame_equal(qm.Result.load(result.save(tmp_path / "out")).forecasts, result.forecasts)
    prediction = qm.predict(study, data, as_of="2002-07-31", since="2002-05-31")
    made = result.forecasts["ridge"]
    assert prediction.news["ridge"].iloc[[0, -1]].tolist() == pytest.approx(
        made["2002-05":"2002-07"].tolist()
    )
    assert prediction.drivers.sum(axis=1)["ridge"] == pytest.approx(made["2002-07-31"])


def test_what_cannot_be_moved_back_is_refused(data):
    own = study(data)
    with pytest.raises(InputError, match="first_seen"):
        replace(own, train_on="latest")
    with pytest.raises(InputError, match="single series"):
        replace(own, target=qm.forward_return(data["sample/Mkt"]))
    with pytest.raises(InputError, match="'last' has no values to go with"):
        replace(own, features={"last": data["db/jobs"].pipe(lambda x: x.tail(1))}).run()


def on_first_seen(data):
    target, models = qm.ahead(data["db/prices"], 1), {"ols": LinearRegression()}
    refit = ["2001-06-30", "2002-09-30"]
    return qm.Study(data["db/*"], target, models, qm.month_ends("2000", "2003"), refit)


def test_a_model_that_refuses_gaps_goes_on_while_members_come_and_go(data):
    result = on_first_seen(data).run()
    for fit, day in [("2001-06-30", "2002-05-31"), ("2002-09-30", "2003-05-31")]:
        y = data["db/prices"].as_of(fit)["2000-02":]
        X = result.features.drop(columns="late")  # which most training rows lack
        X = X.fillna(X[: len(y)].mean())
        expected = LinearRegression().fit(X[: len(y)], y).predict(X.loc[[day]])
        assert result.forecasts.loc[day, "ols"] == pytest.approx(expected.item())
    assert any("are in a block" in note for note in result.assumptions)
    explained = result.explain("ols")
    assert explained.inference()["estimate"]["gone"] == pytest.approx(explained.coefficients["gone"].iloc[-1])
    assert explained.errors().notna().all(axis=None)
    prediction = qm.predict(on_first_seen, data, as_of="2003-05-31", since="2003-03-31")
    assert prediction.drivers.sum(axis=1)["ols"] == pytest.approx(expected.item())
    assert qm.audit(on_first_seen, data, cuts=1, dates=2).to_frame().empty
    assert not qm.hindsight(on_first_seen, data, shortcuts=["shuffled k-fold"]).skipped


def test_a_gap_outside_a_block_is_still_refused(data):
    own = on_first_seen(data)
    with pytest.raises(InputError, match="'log' is missing"):
        replace(own, features={**own.features, "log": data["db/jobs"].log()}).run()


def test_an_outlier_among_a_vintages_rows_counts_as_the_mean(data):
    block, target = data["db/*"][["jobs"]].without_outliers(1), qm.ahead(data["db/prices"], 1)
    X, y, result = trained(block, target, "2002-07-10")
    assert X.isna().any(axis=None)
    expected = Ridge().fit(X.fillna(X.mean()), y).predict(result.features.fillna(X.mean()))
    found = qm.Study(block, target, {"m": Ridge()}, ["2002-07-10"], train_on="vintage").run()
    assert found.forecasts["m"].item() == pytest.approx(expected.item())


@pytest.mark.parametrize("seed", range(4))
def test_blocks_and_vintage_models_of_random_histories_ignore_later_facts(tmp_path, seed):
    rng = np.random.default_rng(seed)
    facts = {f"r/{name}": histories.history(rng, "M", style="revised") for name in "abc"}
    step, days = histories.STEPS[rng.integers(4, 13)][0], pd.date_range("2001-09-01", periods=4, freq="47D")

    def forecasts(name, facts):
        data = economy.store(tmp_path / name, facts)
        block = data["r/*"].map(step).without_outliers(2)
        models = {"ridge": Ridge(), "sum": lambda vintage: vintage.frame().sum().sum() + vintage.target.sum()}
        features, target = block.lags(2) | block.factors(1), qm.ahead(data["r/a"], [1, 2])
        return qm.Study(features, target, models, days, train_on="vintage").run().forecasts

    changed = {name: histories.rewritten_after(rng, frame, days[-1]) for name, frame in facts.items()}
    made = forecasts("a", facts)
    assert made.notna().all(axis=None)
    assert_frame_equal(made, forecasts("b", changed), atol=1e-10)
