import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor, VotingClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import quantml as qm
from quantml.clock.periods import NEVER
from quantml.errors import InputError, LookAheadError
from quantml.facts.labels import Labels
from quantml.walkforward.frames import rows_from_frames
from quantml.walkforward.plan import make_plan
from quantml.walkforward.rows import Rows
from quantml.walkforward.shuffled import shuffled_forecasts


@pytest.mark.parametrize("entities", [None, 4])
@pytest.mark.parametrize("window", [None, 12])
def test_forecasts_equal_a_loop_written_by_hand(sample, entities, window):
    s = sample(40, entities)
    y = s.y.mask(np.arange(len(s.y)) % 7 == 0)
    model = make_pipeline(StandardScaler(copy=False), Ridge())
    expected = pd.Series(np.nan, s.X.index)
    for fitted_at in s.dates[20::7]:
        train = (s.known_at <= fitted_at) & y.notna()
        train &= s.day.isin(s.day[train].unique()[-(window or 99) :])
        fitted = clone(model).fit(s.X[train], y[train])
        expected[s.day >= fitted_at] = fitted.predict(s.X[s.day >= fitted_at])
    before = s.X.copy()
    result = s.walk(model, y, refit=s.dates[20::7], window=window)
    pd.testing.assert_series_equal(result.forecasts, expected.dropna(), check_names=False, check_freq=False)
    pd.testing.assert_frame_equal(s.X, before)
    assert not hasattr(model[-1], "coef_")
    assert result.folds["rows"].iloc[-1] == train.sum()
    assert result.folds["last"].iloc[-1] == s.day[train].max()
    np.testing.assert_allclose(result.coefficients.iloc[-1], fitted[-1].coef_)
    np.testing.assert_allclose(result.estimator()[-1].coef_, fitted[-1].coef_)
    assert result.benchmark.iloc[-1] == pytest.approx(y[train].mean())


def random_rows(rng):
    day = np.sort(rng.integers(0, 30, 60))
    known_at = day + (rng.integers(1, 6, 60) if rng.random() < 0.4 else 2)
    known_at[3:][rng.random(57) < 0.1] = NEVER
    value = rng.normal(size=60)
    value[3:][rng.random(57) < 0.1] = np.nan
    row = rng.integers(3, 60, rng.choice([0, 6]))
    row = row[known_at[row] < NEVER]
    at = known_at[row] + rng.integers(1, 9, len(row))
    new = np.where(rng.random(len(row)) < 0.1, np.nan, rng.normal(size=len(row)))
    order = np.argsort(at)
    labels = Labels(known_at, value, row[order], at[order], new[order])
    return Rows(day, rng.normal(size=(60, 1)), ["a"], pd.RangeIndex(60), labels)


def test_each_decision_is_served_by_the_labels_as_they_stood_at_its_fit():
    kinds = set()
    for seed in range(150):
        rng = np.random.default_rng(seed)
        rows, window = random_rows(rng), rng.choice([None, 1, 5])
        fit_days = np.unique(rng.integers(12, 40, 14))
        plan = make_plan(rows, fit_days, "regression", window=window)
        benchmark = pd.Series(plan.benchmark(0)[:, 0]).dropna()
        kinds.add(plan.orderly)
        assert benchmark.index.tolist() == np.flatnonzero(rows.day >= fit_days[0]).tolist()
        for row in benchmark.index[::4]:
            labels = rows.labels.as_of(fit_days[fit_days <= rows.day[row]][-1])
            usable = np.isfinite(labels)
            usable &= np.isin(rows.day, np.unique(rows.day[usable])[-(window or 99) :])
            train, y = plan.training(np.searchsorted(plan.serves, row, side="right") - 1)
            assert np.arange(60)[train].tolist() == np.flatnonzero(usable).tolist()
            assert y.tolist() == labels[usable].tolist()
            assert benchmark[row] == pytest.approx(labels[usable].mean())
    assert kinds == {True, False}


def test_later_data_changes_no_earlier_forecast(sample):
    s = sample(60, 3)
    model, cut = GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2), s.dates[45]
    later = s.X.copy()
    later[s.day > cut] *= -9
    whole = s.walk(model, refit=s.dates[40::5]).forecasts
    spoilt = s.walk(model, s.y.mask(s.known_at > cut, 99), later, refit=s.dates[40::5]).forecasts
    assert whole.loc[:cut].equals(spoilt.loc[:cut]) and not whole.equals(spoilt)


def test_idle_and_repeated_fits_are_not_run(sample):
    sizes = []

    class Counting(DummyRegressor):
        def fit(self, X, y):
            sizes.append(len(X))
            return super().fit(X, y)

    s = sample(36)
    yearly = s.day + pd.offsets.YearEnd(0) + pd.Timedelta(days=1)
    result = s.walk(Counting(), known_at=yearly, refit=pd.date_range("2001-01-05", "2005-01-01"))
    assert sizes == [12, 24]
    assert result.folds.index.tolist() == s.dates[12:].tolist()


def test_order_index_type_and_schedule_do_not_matter(sample):
    s = sample(30, 3)
    expected = s.walk(Ridge(), refit=s.dates[23::3]).forecasts
    X, y, known_at = (part.sample(frac=1, random_state=n) for n, part in enumerate([s.X, s.y, s.known_at]))
    refit = qm.month_ends("2001-12", every=3)
    pd.testing.assert_series_equal(s.walk(Ridge(), y, X, known_at=known_at, refit=refit).forecasts, expected)
    s = sample(30)
    for convert in (lambda part: part.to_period("M"), lambda part: part.tz_localize("Asia/Tokyo")):
        result = s.walk(Ridge(), convert(s.y), convert(s.X), known_at=convert(s.known_at), refit=refit)
        assert result.forecasts.equals(convert(s.walk(Ridge(), refit=refit).forecasts))


def test_the_memory_layout_of_x_changes_no_digit(sample):
    s = sample(30, 150)
    by_row, by_column = (pd.DataFrame(np.array(s.X, order=order), s.X.index, copy=False) for order in "CF")
    assert s.walk(Ridge(), features=by_row).forecasts.equals(s.walk(Ridge(), features=by_column).forecasts)


def test_rows_without_an_outcome_are_forecast_and_warm_up_is_dropped(sample):
    s = sample(30)
    result = s.walk(Ridge(), s.y[:-5], s.X.assign(b=s.X["b"].shift(4)))
    assert result.forecasts.notna().all() and result.forecasts.index[-1] == s.dates[-1]
    assert result.folds["first"].item() == s.dates[4]


def spoil(part, value):
    part = part.copy()
    part.iloc[(5, 1) if part.ndim == 2 else 5] = value
    return part


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"features": pd.concat([s.X, s.X[5:6]])}, "duplicate rows for 2000-06-30"),
        (lambda s: {"target": pd.concat([s.y, s.y[5:6]])}, "y has duplicate rows for 2000-06-30"),
        (lambda s: {"features": spoil(s.X, np.inf)}, "'b' is infinite on 2000-06-30"),
        (lambda s: {"features": spoil(s.X, np.nan)}, "'b' is missing on 2000-06-30"),
        (lambda s: {"features": spoil(s.X[::-1], np.nan)}, "'b' is missing on 2002-01-31.*forecasting"),
        (lambda s: {"features": s.X.assign(b=np.nan)}, "'b' has no value"),
        (lambda s: {"features": s.X.assign(b="text")}, "'b' holds .*not numbers"),
        (lambda s: {"features": s.X.reset_index(drop=True)}, "indexed by numbers"),
        (lambda s: {"features": s.X.set_axis(pd.date_range("2000", periods=30, freq="h"))}, "intraday"),
        (lambda s: {"target": spoil(s.y, -np.inf)}, "y is infinite on 2000-06-30"),
        (lambda s: {"target": s.y.to_numpy()}, "y must be a Series"),
        (lambda s: {"target": s.y.reset_index(drop=True)}, "y and X share no label"),
        (lambda s: {"known_at": spoil(s.known_at, s.dates[0])}, "2000-06-30 has known_at 2000-01-31"),
        (lambda s: {"refit": s.dates}, "2000-01-31 is empty.*first label is known on 2000-03-31"),
        (lambda s: {"refit": ["2030-01-31"]}, "No refit is dated on or before"),
        (lambda s: {"refit": []}, "No refit"),
        (lambda s: {"window": 0}, "window must be"),
        (lambda s: {"half_life": "1Y"}, "half_life counts"),
        (lambda s: {"n_jobs": 0}, "n_jobs must be"),
        (lambda s: {"model": Ridge}, r"Pass an instance: Ridge\(\)"),
        (lambda s: {"model": StandardScaler()}, "cannot predict"),
        (lambda s: {"model": Ridge(alpha=-1)}, "in the fit of 2001-11-30.*alpha"),
        (lambda s: {"model": LogisticRegression()}, "is a classifier, but the target holds"),
        (lambda s: {"model": KNeighborsRegressor(), "half_life": 5}, "takes no sample weights"),
        (lambda s: {"model": qm.model("svm", "regression", max_rows=9)}, "21 rows exceed"),
    ],
)
def test_bad_input_is_refused_with_its_culprit(sample, change, message):
    s = sample(30)
    with pytest.raises(InputError, match=message):
        s.walk(**{"model": Ridge()} | change(s))


def test_a_gap_in_a_panel_is_named_with_its_entity_through_a_search(sample):
    s = sample(30, 3)
    date, entity = s.X.index[5]
    with pytest.raises(InputError, match=f"'b' is missing on {date.date()} for {entity}"):
        s.walk(GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2), features=spoil(s.X, np.nan))


def test_no_fit_trains_on_a_row_that_it_forecasts(sample):
    s = sample(30)
    folds = s.walk(Ridge(), known_at=s.day).folds
    assert (folds["last"] < folds.index).all()
    with pytest.raises(LookAheadError):
        s.walk(Ridge(), known_at=s.day - pd.Timedelta(days=1))


def test_a_single_class_window_gives_a_flagged_base_rate(sample):
    s = sample(40)
    result = s.walk(LogisticRegression(), (s.y > 0) & (s.day > s.dates[20]), refit=s.dates[[15, 35]])
    assert result.folds["flag"].tolist() == ["single class", ""]
    assert (result.forecasts[:20] == 0).all() and result.forecasts[20:].between(0.001, 0.999).all()
    assert result.estimator(s.dates[20]) is None and "1 of 2 fits saw a single class" in result.notes[0]


@pytest.mark.parametrize("model", [LogisticRegression(), XGBClassifier(n_estimators=3, max_depth=1)])
def test_classes_may_have_any_labels_and_be_absent_from_a_window(sample, model):
    s = sample(60)
    y = pd.Series(np.where(s.X["a"] > 0, 7, -3), s.dates).mask((s.day > s.dates[40]) & (s.X["b"] > 0), 2)
    forecasts = s.walk(model, y, refit=s.dates[[35, 55]]).forecasts
    assert forecasts.columns.tolist() == [-3, 2, 7]
    assert (forecasts[2][:20] == 0).all() and (forecasts[2][20:] > 0).all()
    assert forecasts[7][:20].corr(s.X["a"]) > 0.7
    np.testing.assert_allclose(forecasts.sum(axis=1), 1, atol=1e-6)
    named = s.walk(model, y.map({-3: "down", 2: "flat", 7: "up"}), refit=s.dates[[35, 55]]).forecasts
    np.testing.assert_allclose(named[["down", "flat", "up"]], forecasts)


@pytest.mark.parametrize(("yes", "no"), [(1, -1), (1, 2), (5, 3), (True, False)])
def test_two_classes_give_the_probability_of_one_or_else_the_greater(sample, yes, no):
    s = sample()
    result = s.walk(LogisticRegression(), (s.y > 0).map({True: yes, False: no}))
    expected = LogisticRegression().fit(s.X[:59], s.y[:59] > 0).predict_proba(s.X[60:])[:, 1]
    np.testing.assert_allclose(result.forecasts, expected, atol=1e-6)
    assert result.benchmark.iloc[0] == pytest.approx((s.y[:59] > 0).mean())


def test_a_classifier_without_probabilities_is_calibrated_or_refused(sample):
    s = sample()
    forecasts = s.walk(LinearSVC(), s.y > 0).forecasts
    assert forecasts.between(0, 1).all() and forecasts.corr(s.X["a"]) > 0.5
    with pytest.raises(InputError, match="voting='soft'"):
        s.walk(VotingClassifier([("logit", LogisticRegression())]), s.y > 0)


def test_weights_halve_by_date_and_reach_the_last_step(sample):
    s = sample(40, 3)
    search = GridSearchCV(make_pipeline(StandardScaler(), DummyRegressor()), {}, cv=2)
    train = s.known_at <= s.dates[30]
    age = 28 - s.dates.get_indexer(s.day[train])
    expected = np.average(s.y[train], weights=0.5 ** (age / 6))
    assert s.walk(search, half_life=6).forecasts.iloc[0] == pytest.approx(expected)


def test_balanced_classes_keep_calibrated_probabilities(sample):
    s = sample(100, 40)
    y = s.y > 1.8
    result = s.walk(LogisticRegression(), y, balance=True)
    train = s.known_at <= s.dates[75]
    library = LogisticRegression(class_weight="balanced").fit(s.X[train], y[train])
    np.testing.assert_allclose(result.coefficients.iloc[0], library.coef_[0], atol=1e-6)
    assert library.predict_proba(s.X)[:, 1].mean() > 0.3
    assert result.forecasts.mean() == pytest.approx(y.mean(), abs=0.02)


def test_unseeded_models_repeat_and_leave_the_global_generator_alone(sample):
    class Noisy(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.level_ = np.random.rand()
            return self

        def predict(self, X):
            return np.full(len(X), self.level_)

    s = sample(30)
    for model in (make_pipeline(StandardScaler(), RandomForestRegressor(3)), Noisy()):
        np.random.seed(1)
        first = s.walk(model).forecasts
        assert np.random.rand() == np.random.RandomState(1).rand()
        assert s.walk(model).forecasts.equals(first)


def test_kept_features_and_importances_keep_their_names(sample):
    s = sample()
    result = s.walk(make_pipeline(SelectKBest(f_regression, k=1), RandomForestRegressor(3)))
    assert result.kept.iloc[0].to_dict() == {"a": True, "b": False, "c": False}
    assert result.importances.iloc[0].to_dict() == {"a": 1.0} and result.coefficients is None


def test_coefficients_are_in_the_targets_own_units(sample):
    s = sample()
    scaled = TransformedTargetRegressor(LinearRegression(), transformer=StandardScaler())
    np.testing.assert_allclose(s.walk(scaled).coefficients, s.walk(LinearRegression()).coefficients)


def test_a_kept_model_is_an_ordinary_estimator_afterwards(sample):
    s = sample()
    result = s.walk(GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=2), keep_models=True)
    kept = pickle.loads(pickle.dumps(result.estimator()))
    assert kept.feature_names_in_.tolist() == ["a", "b", "c"] and kept.cv == 2
    np.testing.assert_allclose(kept.predict(s.X[60:]), result.forecasts)
    assert type(clone(kept)) is GridSearchCV and kept.fit(s.X.to_numpy(), s.y.to_numpy()).n_splits_ == 2


def test_a_warning_of_every_fit_is_given_once(sample):
    s = sample(40)
    with pytest.warns(UserWarning, match="ConvergenceWarning in 4 of 4 fits") as caught:
        s.walk(LogisticRegression(max_iter=1), s.y > 0, refit=s.dates[-4:])
    assert len(caught) == 1


def test_shuffled_forecasts_equal_scikit_learns(sample):
    s = sample(30, 3)
    rows, _ = rows_from_frames(s.X, s.y, s.known_at, classify=False)
    outcomes = np.append(s.y.to_numpy()[:-1], np.nan)
    expected = cross_val_predict(
        LinearRegression(), s.X[:-1], s.y[:-1], cv=KFold(shuffle=True, random_state=0)
    )
    forecasts = shuffled_forecasts(LinearRegression(), rows, outcomes)["forecast"]
    np.testing.assert_allclose(forecasts, [*expected, np.nan])


def test_a_classifier_that_a_grid_fills_in_still_gives_probabilities(sample):
    s = sample()
    grid = {"last": [LogisticRegression()]}
    search = GridSearchCV(Pipeline([("last", "passthrough")]), grid, cv=2, scoring="accuracy")
    assert s.walk(search, s.y > 0).forecasts.equals(s.walk(LogisticRegression(), s.y > 0).forecasts)
