import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arch.bootstrap import MCS, SPA, CircularBlockBootstrap
from pytest import approx
from scipy import stats
from sklearn.metrics import roc_auc_score

from quantml import metrics as m
from quantml.errors import InputError
from quantml.metrics.overlap import autocorrelation_time

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SIZES = runpy.run_path(str(Path(__file__).parents[2] / "research" / "test_sizes" / "run.py"))


def test_diebold_mariano_with_lags_agrees_with_another_library(noise, peers):
    summed = noise.rolling(3).sum()
    test = m.diebold_mariano(summed["a"], summed["b"], summed["c"], lags=2)
    assert test[["statistic", "p_value", "lags"]].tolist() == approx([*peers["diebold_mariano"], 2])


def test_a_negative_textbook_variance_gives_way_to_newey_west():
    gain = np.resize([3.0, 1.0], 40)
    fit = sm.OLS(gain, np.ones(40)).fit(cov_type="HAC", cov_kwds={"maxlags": 1})
    test = m.diebold_mariano(0, np.zeros(40), gain, loss="absolute", lags=1)
    assert test["statistic"] == approx(fit.tvalues[0] * np.sqrt((40 + 1 - 4 + 2 / 40) / 40))


def test_without_memory_the_default_is_the_published_cosine_test():
    gain = 9 + np.diff(np.random.default_rng(0).normal(size=201))
    df = int(0.4 * 200 ** (2 / 3))
    cosines = np.cos(np.pi * np.outer(np.arange(200) + 0.5, np.arange(1, df + 1)) / 200)
    t = gain.mean() / np.sqrt(np.mean(2 / 200 * (gain @ cosines) ** 2) / 200)
    test = m.diebold_mariano(0, np.zeros(200), gain, loss="absolute")
    assert test[["statistic", "df", "lags"]].tolist() == approx([t, df, 0])
    assert test["p_value"] == approx(2 * stats.t.sf(t, df), rel=1e-6, abs=0)


def test_memory_is_the_overlap_or_that_of_an_autoregression():
    rng = np.random.default_rng(0)
    series = rng.normal(size=100_000), SIZES["overlapping"](rng, 100_000, 12), SIZES["slow"](rng, 100_000)
    assert [autocorrelation_time(one) for one in series] == approx([1, 12, 1.95 / 0.05], rel=0.15)


def test_diebold_mariano_without_lags_is_a_paired_t_test(noise):
    y, own, rival = noise["a"], noise["b"], noise["c"]
    expected = stats.ttest_rel((y - rival).abs(), (y - own).abs())
    test = m.diebold_mariano(y, own, rival, loss="absolute", lags=0)
    assert test[["statistic", "p_value"]].tolist() == approx([expected.statistic, expected.pvalue])


def test_clark_west_regresses_the_adjusted_loss_on_a_constant(noise):
    y, own, rival = noise["a"], noise["b"], noise["c"]
    adjusted = (y - rival) ** 2 - ((y - own) ** 2 - (rival - own) ** 2)
    fit = sm.OLS(adjusted.to_numpy(), np.ones(128)).fit(cov_type="HAC", cov_kwds={"maxlags": 6})
    test = m.clark_west(y, own, rival, lags=6)
    assert test[["statistic", "p_value"]].tolist() == approx([fit.tvalues[0], stats.norm.sf(fit.tvalues[0])])


def test_pesaran_timmermann_agrees_with_statsmodels(noise):
    if not hasattr(sm.stats.diagnostic, "pesaran_timmermann"):
        pytest.skip("statsmodels has this test from version 0.15")
    expected = sm.stats.diagnostic.pesaran_timmermann(noise["a"], noise["b"], alternative="larger")
    test = m.pesaran_timmermann(noise["a"], noise["b"], lags=0)
    assert test[["statistic", "p_value"]].tolist() == approx(expected[:2])


def test_a_few_right_predictions_of_a_common_event_prove_nothing():
    rng = np.random.default_rng(0)
    outcome, forecast = np.ones(400), np.zeros(400)
    down, called = np.split(rng.permutation(400)[:50], [40])
    outcome[down], forecast[called] = 0, 1  # ten blind guesses all come true 35% of the time
    assert m.pesaran_timmermann(outcome, forecast)["p_value"] > 0.1


@pytest.mark.parametrize("test", [m.diebold_mariano, m.clark_west, m.auc_interval])
def test_copies_of_one_entity_in_any_order_add_no_evidence(noise, test):
    panel = pd.concat(dict.fromkeys("xyz", noise)).swaplevel().sample(frac=1, random_state=0)
    alone = test(noise["a"], noise["b"], noise["c"], horizon=2)
    pd.testing.assert_series_equal(test(panel["a"], panel["b"], panel["c"], horizon=2), alone)


@pytest.mark.parametrize("block_size", [None, 5])
def test_intervals_agree_with_a_plain_block_bootstrap(block_size):
    rng = np.random.default_rng(0)
    x, e = rng.normal(size=(2, 3000))
    y, p, returns = x + e > 0.8, stats.norm.cdf(x - 0.8), 0.1 + e
    plain = CircularBlockBootstrap(5, y, p, returns, seed=0).conf_int(
        lambda y, p, r: np.array([roc_auc_score(y, p), np.mean((y - p) ** 2), r.mean() / r.std()]),
        reps=300,
        method="norm",
    )
    ours = [
        m.auc_interval(y, p, block_size=block_size),
        m.brier_interval(y, p, block_size=block_size),
        m.sharpe_interval(returns, periods_per_year=1, block_size=block_size),
    ]
    for interval, (low, high) in zip(ours, plain.T, strict=True):
        assert interval[["low", "high"]].tolist() == approx([low, high], abs=0.15 * (high - low))


def test_reversing_a_signal_mirrors_its_auc_interval():
    outcome, signal, _ = SIZES["_informed"](np.random.default_rng(0), 480, 1, 0)
    estimate, low, high = m.auc_interval(outcome, signal)
    assert m.auc_interval(outcome, -signal).tolist() == approx([1 - estimate, 1 - high, 1 - low])


def test_real_skill_is_found():
    rng = np.random.default_rng(1)
    x, useless = SIZES["slow"](rng, 480, 2).T
    y = x + SIZES["overlapping"](rng, 480, 12)
    assert m.diebold_mariano(y, x, useless, horizon=12)["p_value"] < 0.05
    assert m.clark_west(y, x, 0, horizon=12)["p_value"] < 0.05
    assert m.pesaran_timmermann(y, x, horizon=12)["p_value"] < 0.05
    assert m.auc_interval(y, x, useless, horizon=12)["low"] > 0
    assert m.brier_interval(y > 0, stats.norm.cdf(x), 0.5, horizon=12)["high"] < 0
    table = m.model_confidence_set(y, {"good": x, "twin": x, "bad": -x}, horizon=12, draws=200)
    assert table["included"].tolist() == [True, True, False]


def test_deflated_sharpe_gives_the_published_example():
    # Bailey and López de Prado (2014): a Sharpe ratio of 2.5 over 1,250 days, with skewness -3 and kurtosis
    # 10, the best of 100 trials whose variance is 1/2, deflates to 0.9004.
    z = stats.zscore(-1.0 * (np.random.default_rng(0).permutation(1250) < 105), ddof=1)
    trials = stats.zscore(np.arange(100), ddof=1) * 0.5**0.5
    assert (stats.skew(z), stats.kurtosis(z) + 3) == approx((-3, 10), abs=0.01)
    assert m.deflated_sharpe(0.01 * (z + 2.5 / 250**0.5), trials, periods_per_year=250) == approx(
        0.9004, abs=1e-4
    )


def test_more_trials_deflate_more(noise):
    one, ten, hundred = (m.deflated_sharpe(noise["a"], trials) for trials in (1, 10, 100))
    assert m.probabilistic_sharpe(noise["a"]) == one > ten > hundred
    assert m.deflated_sharpe(noise["a"], [0.6]) == one
    assert m.probabilistic_sharpe(noise["a"], above=m.sharpe(noise["a"])) == approx(0.5)


def test_overfitting_probability_agrees_with_another_library(noise, peers):
    assert m.overfitting_probability(noise) == approx(peers["overfitting"])
    assert m.overfitting_probability(noise.assign(star=noise["a"] + 0.05), blocks=8) == 0
    assert m.overfitting_probability({"a": noise["a"], "b": noise["a"]}, blocks=4) == 0.5


def test_spa_and_the_confidence_set_agree_with_arch_in_a_long_sample():
    rng = np.random.default_rng(0)
    gains = pd.DataFrame(rng.normal(size=(20_000, 4)))
    gains += np.array([1.8, 0.8, -0.3, -1.2]) / 20_000**0.5 - gains.mean()
    plain = SPA(np.zeros(20_000), -gains, block_size=1, reps=500, bootstrap="circular", seed=0)
    plain.compute()
    assert m.spa(gains, 0)["p_value"] == approx(plain.pvalues["consistent"], abs=0.05)
    plain = MCS(9 - gains, 0.1, reps=500, block_size=1, bootstrap="circular", seed=0)
    plain.compute()
    ours = m.model_confidence_set(9, gains, loss="absolute")["p_value"]
    assert ours.tolist() == approx(plain.pvalues["Pvalue"].sort_index().tolist(), abs=0.06)


def test_with_one_rival_the_rotation_tests_are_t_tests(noise):
    y, own, rival = noise["a"], noise["b"], noise["c"]
    pair = m.model_confidence_set(y, {"own": own, "rival": rival}, horizon=6, draws=50_000)
    assert pair["p_value"].min() == approx(m.diebold_mariano(y, own, rival, horizon=6)["p_value"], abs=0.01)
    test = m.spa({"own": own}, rival, horizon=6, draws=50_000)
    assert test["p_value"] == approx(stats.t.sf(test["statistic"], test["df"]), abs=0.01)


def test_hopeless_strategies_do_not_hide_a_good_one(noise):
    good = {"good": noise["b"] + 0.01}
    hopeless = {name: noise[name] - 0.1 for name in "cdef"}
    alone, crowd = (m.spa(tried, noise["a"], horizon=3)["p_value"] for tried in (good, good | hopeless))
    assert crowd == alone


@pytest.mark.parametrize("rows", [0, 1, 3, 40])
def test_too_short_a_sample_proves_nothing(noise, rows):
    short = noise.iloc[:rows]
    a, b, c = short["a"], short["b"], short["c"]
    for result in (test(a, b, c, horizon=12) for test in (m.diebold_mariano, m.clark_west)):
        assert np.isnan(result["p_value"])
    assert np.isnan(m.pesaran_timmermann(a, b, horizon=12)["p_value"])
    assert np.isnan(m.spa(short, a, horizon=12)["p_value"])
    assert np.isnan(
        [m.auc_interval(a, b, horizon=12)["low"], m.sharpe_interval(a, b, horizon=12)["low"]]
    ).all()
    assert np.isnan([m.deflated_sharpe(a, 5, horizon=12), m.overfitting_probability(short, horizon=12)]).all()
    assert m.model_confidence_set(a, short, horizon=12)["included"].all()


def test_nothing_to_compare_gives_nan(noise):
    a, b = noise["a"], noise["b"]
    assert np.isnan(m.diebold_mariano(a, b, b)["p_value"])
    assert np.isnan(m.diebold_mariano(a, (b + 1) - 1, b)["p_value"])
    assert np.isnan(m.clark_west(a, (b + 1) - 1, b)["p_value"])
    assert np.isnan(m.pesaran_timmermann(a, b + 1)["p_value"])
    assert np.isnan(m.auc_interval(a, a)["low"])
    assert m.auc_interval(a + 1, b).isna().all()
    assert np.isnan(m.sharpe_interval(a, 2 * a)["low"])
    assert np.isnan(m.sharpe_interval(a, (a + 1) - 1)["low"])
    assert np.isnan(m.diebold_mariano(a, b, b, lags=0)["p_value"])
    assert np.isnan(m.diebold_mariano(a, b, 0, lags=127)["p_value"])
    assert np.isnan(m.pesaran_timmermann(a, b + 1, lags=0)["p_value"])
    assert np.isnan(m.sharpe_interval(a, block_size=40)["low"])
    assert np.isnan(m.spa({"same": a}, a)["p_value"])


@pytest.mark.parametrize("design", SIZES["DESIGNS"], ids=lambda design: design.__name__)
def test_overlapping_outcomes_are_not_mistaken_for_skill(design):
    size, _ = SIZES["simulate"](design, 120, 12, skill=0, trials=100)
    assert size <= 0.05 + 3 * (0.05 * 0.95 / 100) ** 0.5


@pytest.mark.parametrize("design", SIZES["DESIGNS"], ids=lambda design: design.__name__)
def test_every_test_finds_skill_in_a_long_sample(design):
    power, unanswered = SIZES["simulate"](design, 3000, 1, skill=0.35, trials=5)
    assert power >= 0.8 and not unanswered


@pytest.mark.parametrize("name", ["diebold_mariano", "brier_interval", "auc_chance_states"])
def test_slow_forecasts_are_not_mistaken_for_skill(name):
    assert SIZES["simulate"](SIZES[name], 120, 1, skill=0, trials=800)[0] <= 0.075


def test_slow_forecasts_fool_the_textbook_diebold_mariano_test():
    assert SIZES["simulate"](SIZES["diebold_mariano_textbook"], 480, 1, skill=0, trials=800)[0] > 0.075


def test_the_simulated_overlap_fools_a_plain_t_test():
    rng = np.random.default_rng(0)
    assert (stats.ttest_1samp(SIZES["overlapping"](rng, 240, 12, 200), 0).pvalue < 0.05).mean() > 0.4


def test_episodes_give_leads_misses_and_false_alarms():
    months = pd.period_range("2000-01", periods=16, freq="M")
    outcome = pd.Series([1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1], months)
    forecast = pd.Series([9, 0, 0, 0, 7, 8, 6, 0, 0, 1, 2, 0, 6, 0, 0, 9], months) / 10
    table = m.episodes(outcome.iloc[::-1], forecast, horizon=3)
    assert table["start"].tolist() == list(months[[0, 3, 9, 14]])
    assert table["missed"].tolist() == [False, False, True, False]
    assert table["lead"].tolist() == approx([np.nan, 2, np.nan, 2], nan_ok=True)
    assert table["first_call"].dropna().tolist() == list(months[[0, 4, 15]])
    assert m.false_alarms(outcome, forecast)["kind"].tolist() == ["late", "isolated"]
    assert m.false_alarms([0, 1], [0.9, 0.9])["kind"].tolist() == ["early"]
    assert m.episodes([0, 0], [0.1, 0.2]).empty


def test_any_score_splits_by_period_or_regime(noise):
    a, b = noise["a"], noise["b"]
    assert m.score_by(m.auc, "decade", a, b)[2000] == approx(roc_auc_score(a[:"2009"] > 0, b[:"2009"]))
    assert m.score_by(m.cagr, ["2005"], a).to_dict() == approx(
        {"2000-01-31 to 2004-12-31": m.cagr(a[:"2004"]), "2005-01-31 to 2010-08-31": m.cagr(a["2005":])}
    )
    regime = pd.Series(np.arange(128) % 3 == 0, a.index.to_period("M"))
    assert m.score_by(m.sharpe, regime, a)[True] == approx(m.sharpe(a.iloc[::3], periods_per_year=12))
    panel = noise.stack()
    table = m.score_by(m.score_table, "year", panel, (panel**3).to_frame("cube"), 0, task="regression")
    assert table.loc[(2003, "cube"), ["rank_ic", "n"]].tolist() == [1, 72]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: m.clark_west(r["a"], r["b"], 0, horizon=0), "horizon"),
        (lambda r: m.clark_west(r["a"].set_axis(r.index.strftime("%m/%d/%Y")), 0.1, 0), "year first"),
        (lambda r: m.clark_west(r["a"], r["b"], None), "benchmark is None"),
        (lambda r: m.diebold_mariano(r["a"], r["b"], 0, lags=-1), "lags"),
        (lambda r: m.pesaran_timmermann(r["a"], r["b"], lags=1.5), "lags"),
        (lambda r: m.sharpe_interval(r["a"], block_size=0), "block_size"),
        (lambda r: m.auc(r, r), "Pass one column"),
        (lambda r: m.auc_interval(r["a"], r["b"], level=95), "level"),
        (lambda r: m.diebold_mariano(r["a"], r["b"], 0, loss="log"), "0 or 1"),
        (lambda r: m.deflated_sharpe(r["a"], 0), "trials"),
        (lambda r: m.overfitting_probability(r, blocks=40), "up to 20"),
        (lambda r: m.episodes(r.stack(), r.stack()), "panel"),
        (lambda r: m.score_by(m.cagr, "month", r["a"]), "decade"),
        (lambda r: m.score_by(m.cagr, 2008, r["a"]), "list"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(noise, call, message):
    with pytest.raises(InputError, match=message):
        call(noise)
