import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from quantml import metrics as m
from quantml.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
MONTHS = pd.date_range("2000-01-31", periods=200, freq="ME")


@pytest.fixture
def binary():
    rng = np.random.default_rng(0)
    chance = pd.Series(rng.integers(1, 21, 200) / 21, MONTHS)  # full of ties
    return (rng.random(200) < chance).astype(int), chance


@pytest.fixture
def three():
    rng = np.random.default_rng(1)
    chances = pd.DataFrame(rng.dirichlet([1, 2, 3], 200), MONTHS, ["bear", "bull", "flat"])
    return pd.Series([rng.choice(chances.columns, p=row) for row in chances.to_numpy()], MONTHS), chances


def test_binary_scores_agree_with_scikit_learn(binary):
    y, p = binary
    assert m.auc(y, p) == approx(sk.roc_auc_score(y, p))
    assert m.brier(y, p) == approx(sk.brier_score_loss(y, p))
    assert m.log_loss(y, p) == approx(sk.log_loss(y, p))
    assert m.deviance(y, p) == -2 * m.log_likelihood(y, p) == approx(2 * sk.log_loss(y, p, normalize=False))
    assert m.hit_rate(y, p) == m.recall(y, p) == approx(sk.recall_score(y, p > 0.5))
    assert m.type_ii_rate(y, p, 0.3) == approx(1 - sk.recall_score(y, p > 0.3))
    assert m.false_alarm_rate(y, p) == m.type_i_rate(y, p) == approx(1 - sk.recall_score(1 - y, p <= 0.5))
    assert m.precision(y, p) == approx(sk.precision_score(y, p > 0.5))
    assert m.f1(y, p) == approx(sk.f1_score(y, p > 0.5))
    assert m.directional_accuracy(y, p) == approx(sk.accuracy_score(y, p > 0.5))
    assert m.confusion_matrix(y, p).to_numpy().tolist() == sk.confusion_matrix(y, p > 0.5).tolist()
    assert m.hit_rate(2 * y - 1, p) == m.hit_rate(y, p)


def test_curves_agree_with_scikit_learn(binary):
    y, p = binary
    np.testing.assert_allclose(m.roc_curve(y, p).T, sk.roc_curve(y, p, drop_intermediate=False)[:2])
    precision, recall, _ = sk.precision_recall_curve(y, p)
    np.testing.assert_allclose(m.precision_recall_curve(y, p).T, [recall[-2::-1], precision[-2::-1]])
    np.testing.assert_allclose(
        m.calibration_table(y, p, 5)[["event_rate", "forecast"]].T,
        calibration_curve(y, p, n_bins=5, strategy="uniform"),
    )


def test_lift_shares_ties_whatever_the_row_order():
    y, p = np.array([1, 1, 0, 0]), np.array([0.9, 0.5, 0.5, 0.1])
    table = m.lift_table(y, p, bins=2)
    assert table["lift"].tolist() == [1.5, 0.5]
    assert table["captured"].tolist() == [0.75, 1]
    pd.testing.assert_frame_equal(table, m.lift_table(y[::-1], p[::-1], bins=2))


def test_many_classes_agree_with_scikit_learn_in_any_column_order(three):
    y, p = three
    expected = {
        "auc": sk.roc_auc_score(y, p, multi_class="ovr"),
        "auc_ovo": sk.roc_auc_score(y, p, multi_class="ovo"),
        "brier": sk.brier_score_loss(y, p),
        "log_loss": sk.log_loss(y, p),
        "accuracy": sk.accuracy_score(y, p.idxmax(axis=1)),
        "hit_rate": sk.recall_score(y, p.idxmax(axis=1), average="macro"),
        "f1": sk.f1_score(y, p.idxmax(axis=1), average="macro"),
    }
    turned = p.iloc[::-1, ::-1]
    table = m.score_table(y, pd.concat({"svm": turned}, axis=1), p * 0 + 1 / 3, "classification")
    assert table.loc["svm", list(expected)].to_dict() == approx(expected)
    assert table.loc["benchmark", "log_loss"] == approx(np.log(3))
    assert m.auc(y, turned, versus="one") == approx(expected["auc_ovo"])
    assert m.brier(y.tolist(), p.to_numpy()) == approx(expected["brier"])
    assert m.class_table(y, turned).loc["bull", "auc"] == approx(sk.roc_auc_score(y == "bull", p["bull"]))
    assert m.confusion_matrix(y, p).to_numpy().tolist() == sk.confusion_matrix(y, p.idxmax(axis=1)).tolist()


def test_two_columns_of_probabilities_score_as_one(binary):
    y, p = binary
    for score in (m.auc, m.brier, m.log_loss):
        assert score(y, np.column_stack([1 - p, p])) == approx(score(y, p))
        assert score(y == 1, pd.DataFrame({1: p, 0: 1 - p})) == approx(score(y, p))


def test_a_single_class_has_no_auc_but_pools_with_other_folds():
    assert np.isnan(m.auc([0, 0], [0.1, 0.4]))
    assert m.auc([0, 1], [0.2, 0.3]) == 1
    assert m.auc([0, 0, 0, 1], [0.1, 0.4, 0.2, 0.3]) == approx(2 / 3)
    assert m.brier([0, 0, 0, 1], [0.1, 0.4, 0.2, 0.3]) == approx(0.175)


def test_out_of_sample_r2_uses_the_benchmark_and_not_the_test_mean():
    assert m.oos_r2([4, 0], [2, 1], [1, 2]) == approx(1 - 5 / 13)
    assert m.oos_r2([4, 0], [2, 1], 0) == approx(0.6875)


def test_returns_are_judged_on_their_sign():
    outcome, forecast = [0.02, -0.01, 0.03, 0.01], [0.01, -0.02, -0.01, 0.02]
    assert m.hit_rate(outcome, forecast) == approx(2 / 3)
    assert m.directional_accuracy(outcome, forecast) == m.always_up(outcome) == 0.75
    assert m.mae(outcome, forecast) == approx(0.0175)
    assert m.rmse(outcome, forecast) == approx(sk.root_mean_squared_error(outcome, forecast))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda s: s.iloc[::-1],
        lambda s: s.to_period("M"),
        lambda s: s.tz_localize("Asia/Tokyo"),
        lambda s: s.set_axis(s.index.strftime("%Y-%m-%d")),
        lambda s: s.to_frame().astype("Float64"),
    ],
)
def test_rows_align_by_label_however_dates_are_held(binary, relabel):
    y, p = binary
    assert m.brier(y, relabel(p.iloc[5:])) == approx(sk.brier_score_loss(y.iloc[5:], p.iloc[5:]))


def test_every_model_is_scored_on_the_same_rows(binary):
    y, p = binary
    forecasts = pd.DataFrame({"full": p, "late": p.iloc[50:], "raw": 10 * p - 5})
    table = m.score_table(y.iloc[:-10], forecasts, 0.4, "classification", 0.3, signals=["raw"])
    y, p = y.iloc[50:-10], p.iloc[50:-10]
    assert table.index.tolist() == ["full", "late", "raw", "benchmark"]
    assert (table["n"] == 140).all()
    assert table.loc["full", "log_loss"] == approx(sk.log_loss(y, p))
    assert table.loc["full", "hit_rate"] == approx(sk.recall_score(y, p > 0.3))
    assert table.loc["full", "brier_skill"] == approx(1 - ((y - p) ** 2).sum() / ((y - 0.4) ** 2).sum())
    assert table.loc["raw", "auc"] == approx(sk.roc_auc_score(y, p))
    assert table.loc["raw", "hit_rate"] == approx(sk.recall_score(y, p > 0.5))
    assert table.loc["raw", ["brier", "log_loss"]].isna().all()


def test_a_panel_gets_rank_ic_and_a_benchmark_by_date():
    rng = np.random.default_rng(2)
    index = pd.MultiIndex.from_product([MONTHS[:30], list("abcdefgh")])
    rows = pd.DataFrame(rng.normal(size=(240, 2)).round(1), index, ["y", "f"]).sample(200, random_state=0)
    benchmark = pd.Series(rng.normal(size=30), MONTHS[:30])
    table = m.score_table(rows["y"], rows[["f"]].swaplevel().sort_index(), benchmark, "regression")
    ics = rows.groupby(level=0).apply(lambda day: day["y"].corr(day["f"], method="spearman"))
    rival = ((rows["y"] - benchmark[rows.index.get_level_values(0)].to_numpy()) ** 2).sum()
    assert table.loc["f", "rank_ic"] == approx(ics.mean())
    assert table.loc["f", "oos_r2"] == approx(1 - ((rows["y"] - rows["f"]) ** 2).sum() / rival)
    assert np.isnan(table.loc["benchmark", "rank_ic"])


def test_no_rows_give_nan_without_a_warning(three):
    nothing = pd.Series(np.nan, pd.MultiIndex.from_product([MONTHS[:2], ["a", "b"]]))
    for score in (m.auc, m.brier, m.log_loss, m.deviance, m.hit_rate, m.f1, m.rmse):
        assert np.isnan(score(nothing, nothing.fillna(0.5)))
    for task in ("regression", "classification"):
        assert m.score_table(nothing, {"a": nothing}, 0.5, task).drop(columns="n").isna().all(axis=None)
    y, p = three
    table = m.score_table(y.where(y == ""), pd.concat({"a": p}, axis=1), p, "classification")
    assert table.drop(columns="n").isna().all(axis=None)
    assert m.lift_table([], [])["lift"].isna().all()
    assert m.calibration_table([], []).empty


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, p: m.auc([0, 1], [0.1, 0.2, 0.3]), "cannot be matched"),
        (lambda y, p: m.auc(y, p.reset_index(drop=True)), "share no label"),
        (lambda y, p: m.auc(y, pd.concat([p, p])), "twice"),
        (lambda y, p: m.rmse(y, p * np.inf), "infinite"),
        (lambda y, p: m.auc(["up", "down"], [0.1, 0.2]), "only numbers"),
        (lambda y, p: m.brier(y, 100 * p), "between 0 and 1"),
        (lambda y, p: m.brier(y + 1, p), "must be 0 or 1"),
        (lambda y, p: m.auc(y, pd.DataFrame({"logit": p, "forest": p})), "named after an outcome"),
        (lambda y, p: m.score_table(y, {"z": 9 * p}, 0.5, "classification"), "signals="),
        (lambda y, p: m.score_table(y, {"raw": p}, 0.5, "classification", signals=["rw"]), "'raw'"),
        (lambda y, p: m.score_table(y, {"benchmark": p}, 0.5, "regression"), "Rename"),
        (lambda y, p: m.score_table(y, {"a": p}, 0.5, "regresion"), "'regression'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(binary, call, message):
    with pytest.raises(InputError, match=message):
        call(*binary)
