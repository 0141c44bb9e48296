"""Other people's forecasts, as models and benchmarks."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import quantml as qm
from quantml.errors import InputError

MONTHS = pd.period_range("2000-01", "2004-12", freq="M")
DECIDE = qm.month_ends("2001-01", "2003-12")


def said(made, period):
    """A forecast that shows when it was made and what for."""
    return 1000.0 * (period - MONTHS[0]).n + (made - MONTHS[0]).n


def survey(made=MONTHS, ahead=range(4)):
    rows = [(m + h, m.start_time + pd.Timedelta(days=14), said(m, m + h)) for m in made for h in ahead]
    return pd.DataFrame(rows, columns=["period", "known_at", "value"])


@pytest.fixture
def data():
    data, values = qm.Data(), np.random.default_rng(0).normal(size=len(MONTHS))
    data.add("t/y", pd.DataFrame({"period": MONTHS, "known_at": (MONTHS + 2).start_time, "value": values}))
    data.add("t/rival", survey(), kind="forecast")
    return data


def made_in(forecasts):
    return forecasts.index.get_level_values(0).to_period("M")


@pytest.mark.parametrize("start", ["decision", "published"])
def test_each_horizon_gets_the_latest_forecast_of_its_own_period(data, start):
    rival, target = data["t/rival"], qm.ahead(data["t/y"], [1, 2, 3], start=start)
    models = {"bare": rival, "wrapped": qm.Forecast(rival + 1)}
    results = qm.Study({}, target, models, DECIDE, benchmark=rival).run()
    for n in (1, 2, 3):
        forecasts, ahead = results[n].forecasts, n - 2 * (start == "published")
        expected = [said(min(month, month + ahead), month + ahead) for month in made_in(forecasts)]
        assert forecasts["bare"].tolist() == results[n].benchmark.tolist() == expected
        assert (forecasts["wrapped"] - forecasts["bare"]).eq(1).all()
        assert results[n].scores.loc["bare", "relative_rmse"] == 1


def test_a_forecast_is_unseen_until_it_is_published(data):
    study = qm.Study({}, qm.ahead(data["t/y"], 3), {"r": data["t/rival"]}, ["2001-03-14", "2001-03-15"])
    np.testing.assert_equal(study.run().forecasts["r"].tolist(), [np.nan, said(MONTHS[14], MONTHS[17])])


@pytest.mark.parametrize("how", ["sum", "mean"])
def test_a_target_over_several_periods_takes_the_same_of_the_path(data, how):
    forecasts = qm.Study({}, qm.ahead(data["t/y"], 3, how), {"r": data["t/rival"]}, DECIDE).run().forecasts
    middle = np.array([said(month, month + 2) for month in made_in(forecasts)])
    np.testing.assert_allclose(forecasts["r"], middle * (3 if how == "sum" else 1))


def test_growth_never_spans_two_releases(data):
    def change(n):
        return qm.Study({}, qm.ahead(data["t/y"], n), {"r": data["t/rival"].diff()}, DECIDE).run()

    assert change(1).forecasts["r"].eq(1000).all()
    with pytest.raises(InputError, match=r"'r'.*has no forecast"):
        change(0)


@pytest.mark.parametrize("seed", range(4))
def test_a_panel_of_forecasts_in_any_order_matches_a_plain_search(seed):
    rng, data, entities = np.random.default_rng(seed), qm.Data(), ["a", "b", "c"]
    truth = pd.DataFrame({"period": MONTHS, "known_at": (MONTHS + 1).start_time, "value": np.arange(60.0)})
    data.add("t/y", pd.concat(truth.assign(entity=entity) for entity in entities))
    rows = pd.concat(survey().assign(entity=entity) for entity in entities[:2]).sample(
        frac=0.4, random_state=seed
    )
    rows["known_at"] += pd.to_timedelta(rng.integers(-12, 12, len(rows)), "D")
    data.add("t/rival", rows, kind="forecast", freq="M")
    days = pd.date_range("2001-01-01", "2002-12-31", freq="9D")
    found = qm.Study({}, qm.ahead(data["t/y"], 1), {"r": data["t/rival"]}, days).run().forecasts["r"]
    latest = {
        key: own.set_index("known_at")["value"].sort_index()
        for key, own in rows.groupby(["entity", "period"])
    }
    keys = [(entity, day.to_period("M") + 1) for day, entity in found.index]
    expected = [
        latest[key].asof(day) if key in latest else np.nan
        for key, (day, _) in zip(keys, found.index, strict=True)
    ]
    np.testing.assert_equal(found.tolist(), expected)


def build(data):
    y = data["t/y"]
    models = {"ols": LinearRegression(), "rival": data["t/short"]}
    return qm.Study(
        {"y": y}, qm.ahead(y, 1), models, qm.month_ends("2000-03", "2003-12"), qm.year_ends("2001")
    )


def test_a_short_record_costs_no_training_rows_and_passes_through_every_tool(data, tmp_path):
    data.add("t/short", survey(MONTHS[30:]), kind="forecast")
    result = build(data).run()
    assert result.features.index[0] == pd.Timestamp("2000-03-31")
    assert result.scores["n"].eq(18).all()
    assert "no leak" in str(qm.audit(build, data))
    assert "cannot run" not in str(qm.hindsight(build, data))
    assert qm.predict(build, data, as_of="2004-02-20").forecasts["rival"].item() == said(*MONTHS[49:51])
    result.save(tmp_path / "saved")
    pd.testing.assert_frame_equal(qm.Result.load(tmp_path / "saved").scores, result.scores)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda y: qm.ahead(y.resample("Q").mean(), 1), "monthly and .* quarterly"),
        (lambda y: qm.ahead(y > 0, 3, "any"), "how='any'"),
        (lambda y: qm.ahead(y, 1) > 0, r"wrap it in qm\.Forecast"),
        (lambda y: qm.forward_return(y), r"\.latest\(\)"),
        (lambda y: qm.ahead(y, [1, 9]), "has no forecast of .*9"),
    ],
)
def test_a_forecast_of_something_else_is_refused(data, target, message):
    with pytest.raises(InputError, match=message):
        qm.Study({}, target(data["t/y"]), {"r": data["t/rival"]}, DECIDE).run()


def test_latest_gives_the_forecast_of_the_decisions_own_period(data):
    study = qm.Study({}, qm.ahead(data["t/y"], 2), {"r": data["t/rival"].latest()}, ["2001-03-31"])
    assert study.run().forecasts["r"].item() == said(MONTHS[14], MONTHS[14])


@pytest.mark.parametrize(("score_on", "rmse"), [("first", 1.279), ("latest", 1.744)])
def test_the_professional_forecasters_nowcast_has_its_known_error(reference, score_on, rmse):
    data, folder = qm.Data(), reference / "macro"
    data.import_files(folder / "forecasts/spf_medianGrowth.xlsx", folder / "alfred/GDPC1.csv.gz")
    growth = 100 * ((1 + data["fred/GDPC1"].pct_change()) ** 4 - 1)
    models, decide = {"spf": data["spf/growth/RGDP"]}, qm.quarter_ends("2000", "2019")
    scores = qm.Study({}, qm.ahead(growth, 0), models, decide, score_on=score_on).run().scores
    assert scores.loc["spf", ["rmse", "n"]].tolist() == pytest.approx([rmse, 80], abs=5e-4)


def test_the_bank_of_englands_forecasts_of_growth_match_a_calculation_in_pandas(reference):
    files = [reference / f"macro/forecasts/boe_fer_{name}.parquet" for name in ("outturns", "forecasts")]
    (data := qm.Data()).import_files(*files)
    ons, bank = (data[f"boe/{source}/gdpkp"].pct_change() for source in ("ons", "mpr"))
    results = qm.Study(
        {}, qm.ahead(ons, [0, 4]), {"bank": bank}, qm.quarter_ends("2006", "2018"), score_on="first"
    ).run()

    rows = pd.concat(map(pd.read_parquet, files)).query("variable == 'gdpkp'").sort_values("date")
    rows["growth"] = rows.groupby(["source", "vintage_date"])["value"].pct_change()
    first = rows.query("source == 'ons'").sort_values("vintage_date").groupby("date")["growth"].first()
    made = rows.query("source == 'mpr' and '2006-01-01' < vintage_date < '2019-01-01'")
    for n in (0, 4):
        errors = made[made["forecast_horizon"] == n].set_index("date")["growth"] - first
        assert results[n].scores.loc["bank", "rmse"] == pytest.approx((errors**2).mean() ** 0.5)


@pytest.mark.parametrize("train_on", ["first_seen", "vintage"])
def test_as_a_feature_it_is_the_forecast_of_each_horizons_period(data, train_on):
    def study(data):
        features = {"joined": data["t/rival"], "present": data["t/rival"].latest()}
        target, decide = qm.ahead(data["t/y"], [1, 3]), qm.month_ends("2000", "2003")
        return qm.Study(
            features, target, {"ols": LinearRegression()}, decide, ["2003-06-30"], train_on=train_on
        )

    results, today = study(data).run(), qm.predict(study, data, as_of="2003-08-31")
    y = data["t/y"].as_of("2003-06-30")
    for n in (1, 3):
        months = made_in(X := results[n].features)
        assert X["joined"].tolist() == [said(month, month + n) for month in months]
        assert X["present"].tolist() == [said(month, month) for month in months]
        line = np.polyfit(range(len(y) - n), y.iloc[n:], 1)
        assert results[n].forecasts["ols"].iloc[0] == pytest.approx(np.polyval(line, 41))
        assert today[n].forecasts["ols"] == pytest.approx(results[n].forecasts.loc["2003-08-31", "ols"])
    assert "no leak" in str(qm.audit(study, data, cuts=1, dates=2))


def test_a_rivals_new_forecast_is_a_release_and_no_revision(data):
    def study(data):
        return qm.Study({}, qm.ahead(data["t/y"], 1), {"r": data["t/rival"]}, DECIDE)

    news = qm.predict(study, data, as_of="2003-08-20", since="2003-08-10").news["r"]
    assert news.iloc[1:-1].to_dict() == {("revisions", "2003-08-20"): 0, ("t/rival", "2003-08-15"): 1}
