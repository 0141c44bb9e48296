"""Rankers, early stopping and searches by rank IC, against the libraries called by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRanker, XGBRegressor

import quantml as qm
from quantml.errors import InputError


@pytest.fixture
def s(sample):
    """A panel with its one fit's window, the latest fold of that, and the rows that it forecasts."""
    s = sample(48, entities=25)
    s.X, s.y, s.day, s.known_at = (table.sort_index() for table in (s.X, s.y, s.day, s.known_at))
    s.window, s.later = (s.known_at <= s.dates[36]).to_numpy(), (s.day >= s.dates[36]).to_numpy()
    *_, fold = qm.splitters.Forward(5, known_at=s.known_at[s.window]).split(s.X[s.window])
    s.train, s.test = ((s.X[s.window].iloc[rows], s.y[s.window].iloc[rows]) for rows in fold)
    s.by_hand = lambda model, y=s.y, **more: model.fit(s.X[s.window], y[s.window], **more).predict(
        s.X[s.later]
    )
    return s


def quintiles(s):
    by_date = s.y.groupby(s.day)
    return np.floor((by_date.rank() - 0.5) * 5 / by_date.transform("size"))


def ranker(library, **settings):
    if library == "xgboost":
        return XGBRanker(n_estimators=8, **settings)
    module = pytest.importorskip(library)
    return (module.LGBMRanker if library == "lightgbm" else module.CatBoostRanker)(n_estimators=8, **settings)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_ranker_gets_each_date_as_a_group(s, library, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    forecasts = s.walk(ranker(library)).forecasts
    assert not capfd.readouterr().out and not list(tmp_path.iterdir())
    date = pd.factorize(s.day[s.window])[0]
    groups = {
        "xgboost": {"qid": date},
        "lightgbm": {"group": np.bincount(date)},
        "catboost": {"group_id": date},
    }
    np.testing.assert_allclose(forecasts, s.by_hand(ranker(library), quintiles(s), **groups[library]))
    nested = make_pipeline(StandardScaler(), ranker(library, early_stopping_rounds=2))
    tuned = s.walk(GridSearchCV(nested, {f"{nested.steps[-1][0]}__max_depth": [1, 2]}, cv=2), half_life=20)
    assert tuned.forecasts.corr(s.X["a"]) > 0.5 and 0.4 < tuned.estimator().best_score_ < 0.9


def test_grades_and_pairwise_outcomes_are_used_as_given(s):
    date = pd.factorize(s.day[s.window])[0]
    for y, objective in [((s.y > 1) * 3, "rank:ndcg"), (s.y, "rank:pairwise")]:
        model = ranker("xgboost", objective=objective)
        np.testing.assert_allclose(s.walk(model, y).forecasts, s.by_hand(model, y, qid=date))


def test_a_ranker_refuses_a_single_series(sample):
    with pytest.raises(InputError, match="no date has more than one"):
        sample().walk(ranker("xgboost"))


def test_a_study_judges_a_ranker_as_a_signal(tmp_path):
    returns = qm.Data(tmp_path / "store")["sim/returns"]
    models = {"ranker": ranker("xgboost"), "ridge": Ridge()}
    decide, refit = qm.month_ends("2010-06", "2011-06"), qm.year_ends("2010", "2010")
    settings = {"window": 6, "fill": "same_close", "portfolio": qm.Portfolio(returns, qm.sizing.TopN(5))}
    result = qm.Study({"last": returns}, qm.forward_return(returns), models, decide, refit, **settings).run()
    assert result.kinds == {"ranker": "signal", "ridge": "mean"}
    assert result.scores["rank_ic"][list(models)].notna().all() and np.isnan(
        result.scores.loc["ranker", "rmse"]
    )


def test_lightgbm_stops_on_the_latest_purged_fold(s):
    lightgbm = pytest.importorskip("lightgbm")
    data = lightgbm.Dataset(*s.train), lightgbm.Dataset(*s.test)
    trial = lightgbm.train({"early_stopping_round": 3, "verbose": -1}, data[0], 300, [data[1]])
    expected = s.by_hand(lightgbm.LGBMRegressor(n_estimators=trial.best_iteration, verbose=-1))
    for settings in (
        {"n_estimators": 300, "early_stopping_rounds": 3},
        {"num_round": 300, "early_stopping": 3},
    ):
        result = s.walk(lightgbm.LGBMRegressor(**settings))
        np.testing.assert_allclose(result.forecasts, expected)
    assert 1 < trial.best_iteration < 100 and result.estimator().get_params()["early_stopping"] == 3


def test_catboost_stops_on_the_latest_purged_fold_and_keeps_its_learning_rate(s):
    catboost = pytest.importorskip("catboost")
    quiet = {"depth": 2, "verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostRegressor(n_estimators=200, early_stopping_rounds=3, **quiet)
    trial = clone(model).fit(*s.train, eval_set=s.test)
    final = catboost.CatBoostRegressor(trial.best_iteration_ + 1, trial.learning_rate_, **quiet)
    np.testing.assert_allclose(s.walk(model).forecasts, s.by_hand(final))


def test_histogram_boosting_stops_on_the_latest_purged_fold(s, monkeypatch):
    trial = HistGradientBoostingRegressor(max_iter=40, early_stopping=False).fit(*s.train)
    best = np.argmin([((stage - s.test[1]) ** 2).mean() for stage in trial.staged_predict(s.test[0])]) + 1
    expected = s.by_hand(HistGradientBoostingRegressor(max_iter=best))
    np.testing.assert_allclose(s.walk(HistGradientBoostingRegressor(early_stopping=True)).forecasts, expected)
    assert s.walk(HistGradientBoostingRegressor(max_iter=40)).estimator().n_iter_ == 40 > best
    monkeypatch.setattr("quantml.walkforward.stopping._AUTOMATIC_ROWS", 100)
    np.testing.assert_allclose(s.walk(HistGradientBoostingRegressor()).forecasts, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_stops_on_the_latest_purged_fold(s):
    settings = {"hidden_layer_sizes": 8, "learning_rate_init": 0.05, "random_state": 0, "tol": 0}
    trial = MLPRegressor(**settings)
    best = np.argmax([trial.partial_fit(*s.train).score(*s.test) for _ in range(15)]) + 1
    result = s.walk(MLPRegressor(early_stopping=True, max_iter=15, n_iter_no_change=15, **settings))
    np.testing.assert_allclose(result.forecasts, s.by_hand(MLPRegressor(max_iter=best, **settings)))
    assert (
        not result.notes
        and s.walk(MLPClassifier(early_stopping=True, **settings), s.y > 0).estimator().n_iter_ < 99
    )


def test_the_ready_network_learns_a_curve_and_takes_layers_as_one_value(s):
    model = qm.model("neural_network", "regression", hidden_layer_sizes=(16, 8), alpha=0.1)
    result = s.walk(model, 0.01 * (s.X["a"] ** 2 + 0.1 * s.y))
    assert result.forecasts.corr(s.X["a"] ** 2) > 0.9
    assert result.estimator()[-1].networks_[0].hidden_layer_sizes == (16, 8)


def test_a_search_is_scored_by_the_mean_rank_correlation_of_each_date(s):
    forecast = pd.Series(Ridge().fit(*s.train).predict(s.test[0]), s.test[1].index)
    expected = forecast.groupby(level=0).corr(s.test[1], method="spearman").mean()
    search = GridSearchCV(Ridge(), {"alpha": [1.0]}, scoring="rank_ic")
    assert s.walk(search).estimator().cv_results_["split4_test_score"] == pytest.approx(expected)
    stripped = make_pipeline(StandardScaler(with_std=False), TransformedTargetRegressor(search))
    assert s.walk(stripped).estimator()[-1].regressor_.cv_results_["split4_test_score"] == pytest.approx(
        expected
    )
    assert 0.5 < qm.model("ridge", "regression", scoring="rank_ic").fit(s.X, s.y).best_score_ < 0.8
    with pytest.raises(InputError, match="have no dates"):
        qm.model("ridge", "regression", scoring="rank_ic").fit(s.X.to_numpy(), s.y.to_numpy())


def test_shared_trees_score_the_rank_ic_as_the_plain_search_does(s):
    search = GridSearchCV(XGBRegressor(max_depth=2), {"n_estimators": [2, 9]}, scoring="rank_ic", cv=2)
    fast, plain = (s.walk(search, fast=fast).estimator() for fast in (True, False))
    assert fast.best_score_ == pytest.approx(plain.best_score_)
