import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import VAR, DynamicFactorMQ

import quantml as qm
from quantml.errors import InputError, UnknownNameError
from quantml.records.identity import identify
from tests import economy


@pytest.fixture(scope="module")
def facts():
    return economy.frames()


@pytest.fixture(scope="module")
def data(facts, tmp_path_factory):
    return economy.store(tmp_path_factory.mktemp("economy"), facts)


def study(data, **models):
    return qm.Study(
        data["db/*"][["jobs", "sales"]],
        qm.ahead(data["q/gdp"], 0),
        models or {"bridge": qm.models.Bridge(), "jobs": lambda vintage: vintage.features["jobs"].iloc[-1]},
        qm.month_ends("2002", "2002-09"),
    )


def one(own, date, **changes):
    return replace(own, decide=[date], **changes).run().forecasts.iloc[0, 0]


def test_a_function_is_handed_the_ragged_vintage_and_nothing_later(data, facts):
    seen = []
    own = replace(study(data, spy=lambda vintage: seen.append(vintage) or 0), features=data["db/*"])
    one(own, "2001-11-10")
    [vintage] = seen
    assert (vintage.date, vintage.period) == (pd.Timestamp("2001-11-10"), pd.Period("2001Q4"))
    assert vintage.target.tolist() == economy.vintage(facts, "q/gdp", "2001-11-10").tolist()
    assert vintage.features["sales"].tolist() == economy.vintage(facts, "db/sales", "2001-11-10").tolist()
    ends = vintage.frame("M").apply(pd.Series.last_valid_index).astype(str).to_dict()
    assert ends == {
        "gone": "2001-03",
        "jobs": "2001-10",
        "prices": "2001-09",
        "sales": "2001-08",
        "short": "2001-10",
    }


def test_a_nowcast_is_an_amount_before_any_outcome_is_known(data, facts):
    result = replace(study(data.as_of("2002-01-31")), decide=["2002-01-31"]).run()
    assert result.task == "regression"
    assert result.benchmark.iloc[0] == pytest.approx(economy.vintage(facts, "q/gdp", "2002-01-31").mean())


def test_a_model_is_fitted_on_the_refit_dates_and_its_window(data):
    class Dates(qm.models.VintageModel):
        def fit(self, vintage):
            return vintage.date.month

        def forecast(self, fitted, vintage):
            return 100 * fitted + len(vintage.target)

    own = replace(study(data, dates=Dates()), refit=["2002-02-15", "2002-08-01"], window=8)
    assert own.run(n_jobs=1).forecasts["dates"].tolist() == [208, 208, 209, 209, 209, 210, 808, 808]


def test_functions_made_in_a_loop_keep_their_own_values_and_identities(data):
    models = {f"m{value}": (lambda vintage: value) for value in (1, 2)}  # noqa: B023
    studies = [study(data, m=lambda vintage: value) for value in (1, 2)]  # noqa: B023
    assert [one(own, "2002-03-31") for own in studies] == [1, 2]
    assert len({identify(own).code for own in [*studies, study(data, m=models["m1"])]}) == 2


@pytest.mark.parametrize(("how", "weights"), [("mean", [1, 1, 1]), ("change", [1, 2, 3, 2, 1])])
def test_the_bridge_fills_the_quarter_and_regresses_on_it(data, facts, how, weights):
    jobs, gdp = (economy.vintage(facts, name, "2002-05-31") for name in ("db/jobs", "q/gdp"))
    slope, intercept = np.polyfit(jobs.iloc[:-1], jobs.iloc[1:], 1)
    for month in pd.period_range("2002-05", "2002-06", freq="M"):
        jobs[month] = intercept + slope * jobs.iloc[-1]
    quarters = jobs.rolling(len(weights)).apply(lambda months: months @ weights).iloc[2::3].dropna()
    line = np.polyfit(quarters.iloc[:-1], gdp.iloc[1 - len(quarters) :], 1)
    found = one(study(data, m=qm.models.Bridge(features="jobs", how=how)), "2002-05-31")
    assert found == pytest.approx(np.polyval(line, quarters.iloc[-1]))


def test_the_var_is_statsmodels_and_conditions_on_the_ragged_edge(data, facts):
    def fitted(date):
        table = pd.DataFrame({n: economy.vintage(facts, f"db/{n}", date) for n in ("prices", "jobs")})
        return VAR(table.dropna().to_numpy()).fit(2), table.to_numpy()

    own = replace(study(data, m=qm.models.VAR(2)), features=data["db/*"][["prices", "jobs"]])
    var, table = fitted("2002-05-20")
    target = qm.ahead(data["db/prices"], 3, how="mean", start="published")
    assert one(own, "2002-05-20", target=target) == pytest.approx(var.forecast(table, 3)[:, 0].mean())
    var, table = fitted("2002-05-10")  # April's jobs are out, and its prices are not
    (prices, jobs), covariance = var.forecast(table[:-1], 1)[0], var.sigma_u
    expected = prices + covariance[0, 1] / covariance[1, 1] * (table[-1, 1] - jobs)
    assert one(own, "2002-05-10", target=qm.ahead(data["db/prices"], -1)) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:EM reached")
def test_the_factor_model_is_statsmodels(data, facts):
    monthly = pd.DataFrame({n: economy.vintage(facts, f"db/{n}", "2002-04-20") for n in ("jobs", "sales")})
    gdp = economy.vintage(facts, "q/gdp", "2002-04-20").to_frame("gdp")
    model = DynamicFactorMQ(monthly, endog_quarterly=gdp, factor_orders=2, idiosyncratic_ar1=False)
    results = model.fit(disp=False, maxiter=3)
    expected = results.predict("2002-03", "2002-03", information_set="smoothed")["gdp"].iloc[0]
    own = study(data, m=qm.models.DynamicFactor(maxiter=3))
    assert one(own, "2002-04-20", target=qm.ahead(data["q/gdp"], -1)) == pytest.approx(expected)


def test_the_change_since_a_day_is_split_by_release(data, facts):
    prediction = qm.predict(study, data, as_of="2002-06-20", since="2002-06-01")
    news, jobs = prediction.news, economy.vintage(facts, "db/jobs", "2002-06-20")
    assert news.index.tolist() == [
        ("previous", "2002-06-01"),
        ("revisions", "2002-06-20"),
        ("db/jobs", "2002-06-05"),
        ("db/sales", "2002-06-14"),
        ("refitting", "2002-06-20"),
        ("forecast", "2002-06-20"),
    ]
    assert news["jobs"].iloc[1:5].tolist() == pytest.approx([0, jobs.diff().iloc[-1], 0, 0])
    assert news.iloc[0].tolist() == pytest.approx(
        qm.predict(study, data, as_of="2002-06-01").forecasts.tolist()
    )
    assert news.iloc[:-1].sum().tolist() == pytest.approx(prediction.forecasts.tolist())
    assert json.loads(prediction.to_json())["news"]["db/jobs"]["2002-06-05"].keys() == {"bridge", "jobs"}
    assert "Change by release since 2002-06-01" in repr(prediction)
    assert "time passing" in qm.predict(study, data, as_of="2002-07-02", since="2002-06-29").news.index
    for since, message in [("2002-06-20", "must come before"), ("2001-06-20", "Give 2002-01-31 or later")]:
        with pytest.raises(InputError, match=message):
            qm.predict(study, data, as_of="2002-06-20", since=since)


def test_the_audit_catches_a_function_that_holds_later_data(data):
    def leaky(data):
        mean = data["q/gdp"].as_of().mean()
        return study(data, m=lambda vintage: mean)

    assert qm.audit(study, data, cuts=1, dates=2).to_frame().empty
    assert [(leak.kind, leak.name) for leak in qm.audit(leaky, data, cuts=1, dates=2).leaks] == [
        ("forecast", "m")
    ]
    assert qm.hindsight(study, data, shortcuts=["revised data"]).table("rmse")["bridge"].nunique() == 2


def test_models_that_cannot_work_are_refused(data):
    own = study(data)
    for changes, error, message in [
        ({"target": own.target > 0}, InputError, "is a class"),
        ({"target": qm.forward_return(data["sample/Mkt"])}, InputError, "single series"),
        ({"models": {"m": qm.models.VAR(features=["job"])}}, UnknownNameError, "jobs"),
        ({"half_life": 5}, InputError, "half_life"),
        ({"models": {"m": lambda vintage: vintage.target}}, InputError, "one finite number.*Series"),
        ({"models": {"m": qm.models.VAR(12)}}, InputError, "fewer lags"),
        ({"models": {"m": qm.models.Bridge(start="2005")}}, InputError, "earlier start="),
        ({"models": {"m": qm.models.Bridge(how="growth")}}, InputError, "positive levels"),
    ]:
        with pytest.raises(error, match=message):
            replace(own, **changes).run()


def test_a_level_is_not_silently_taken_for_a_change(data):
    own = replace(study(data), features={"level": data["db/jobs"].cumsum() + 500})
    with pytest.raises(InputError, match=r"'level' looks like a level.*how='growth'"):
        one(own, "2002-05-31", models={"m": qm.models.Bridge()})
    for how in ("growth", "change"):
        assert np.isfinite(one(own, "2002-05-31", models={"m": qm.models.Bridge(how=how)}))


def test_releases_of_one_day_share_its_change_whatever_their_names(tmp_path, facts):
    twins = {"db/jobs": facts["db/jobs"], "db/sales": facts["db/jobs"], "q/gdp": facts["q/gdp"]}

    def product(data):
        return study(
            data, m=lambda vintage: vintage.features["jobs"].iloc[-1] * vintage.features["sales"].iloc[-1]
        )

    news = qm.predict(product, economy.store(tmp_path, twins), as_of="2002-06-06", since="2002-06-01").news[
        "m"
    ]
    half = economy.vintage(facts, "db/jobs", "2002-06-06").pow(2).diff().iloc[-1] / 2
    assert news[["db/jobs", "db/sales"]].tolist() == pytest.approx([half, half])
