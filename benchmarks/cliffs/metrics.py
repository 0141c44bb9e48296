"""Scores, return statistics and tests."""
# ruff: noqa: E501

import numpy as np
import statsmodels.api as sm
from sklearn import metrics as sk

import quantml as qm
from benchmarks.cliffs import floors
from quantml import metrics as m


def each(names, inputs, floor):
    """Cases for functions that take the same arguments, and have the same floor."""
    return {
        f"metrics.{name}": (lambda s, name=name: getattr(m, name)(*inputs(s)), floor)
        for name in names.split()
    }


def errors(s):
    return (s.o - s.f).pow(2).mean()


def errors_by_date(s):
    return hac((s.o - s.f).pow(2).groupby(level=0).mean())


def hac(y, X=None):
    X = np.ones(len(y)) if X is None else sm.add_constant(X)
    return sm.OLS(y, X).fit(cov_type="HAC", cov_kwds={"maxlags": 8})


def counts(s):
    return s.event.groupby(s.p > 0.5).value_counts()


def drawdown(s):
    return (wealth := (1 + s.a).cumprod()) / wealth.cummax()


def summed(s):
    return (s.weights * s.after).T.groupby(s.sectors).sum()


def slopes(s):
    return [
        np.linalg.lstsq(np.c_[np.ones(len(x)), x], y)
        for x, y in zip(s.signal.fillna(0).to_numpy(), s.after.fillna(0).to_numpy(), strict=True)
    ]


# fmt: off
CASES = {
    **each("mse rmse mae r2 directional_accuracy", lambda s: (s.o, s.f), errors),
    "metrics.mse: rows in another order": (lambda s: m.mse(s.o, s.once("shuffled", lambda: s.f.sample(frac=0.9, random_state=0))), lambda s: (s.o - s.f.iloc[:0:-1]).pow(2).mean()),
    **each("always_up", lambda s: (s.o,), errors),
    **each("oos_r2", lambda s: (s.o, s.f, 0.0), errors),
    **each("pinball coverage crps", lambda s: (s.o, s.bands), lambda s: s.bands.sub(s.o, axis=0).abs().mean()),
    **each("brier log_loss log_likelihood deviance", lambda s: (s.event, s.p), lambda s: np.log(s.p.where(s.event == 1, 1 - s.p)).mean()),
    **each("auc roc_curve precision_recall_curve lift_table calibration_table", lambda s: (s.event, s.p), lambda s: sk.roc_curve(s.event, s.p)),
    **each("class_table confusion_matrix f1 precision recall hit_rate false_alarm_rate type_i_rate type_ii_rate", lambda s: (s.event, s.p), counts),
    **each("episodes false_alarms", lambda s: (s.up, s.chance), lambda s: s.chance.groupby(s.up.diff().ne(0).cumsum()).agg(["max", "idxmax", "size"])),
    **each("auc_interval brier_interval", lambda s: (s.up, s.chance), lambda s: floors.resampled(s.chance, 2000)),
    **each("clark_west diebold_mariano fluctuation_path fluctuation_test", lambda s: (s.o, s.f, 0.0), errors_by_date),
    **each("mincer_zarnowitz pesaran_timmermann", lambda s: (s.a, s.guess), lambda s: hac(s.a, s.guess)),
    "metrics.model_confidence_set": (lambda s: m.model_confidence_set(s.y, s.X), lambda s: floors.resampled(s.X, 1000)),
    "metrics.score_by": (lambda s: m.score_by(m.rmse, "year", s.a, s.guess), lambda s: [part.pow(2).mean() for _, part in (s.a - s.guess).groupby(s.a.index.year)], "Each part is scored inside the whole series, whose calendar annualises it"),
    "metrics.score_table: regression": (lambda s: m.score_table(s.o, {"f": s.f}, 0.0, "regression"), lambda s: (errors_by_date(s), floors.rank_ic(s))),
    "metrics.score_table: classification": (lambda s: m.score_table(s.event, {"p": s.p}, 0.5, "classification"), lambda s: (sk.roc_auc_score(s.event, s.p), sk.log_loss(s.event, s.p))),

    **each("rank_ic ic_summary quantile_returns quantile_table", lambda s: (s.signal, s.after), floors.rank_ic),
    **each("ic_decay", lambda s: (s.signal, s.after), lambda s: [floors.rank_ic(s) for _ in range(12)]),
    "metrics.rank_ic: rows, with ties": (lambda s: m.rank_ic(s.f.round(4), s.o), floors.rank_ic),
    "metrics.screen": (lambda s: m.screen(s.bands.rename(columns=str), s.o), lambda s: [floors.rank_ic(s) for _ in range(18)]),
    "metrics.fama_macbeth": (lambda s: m.fama_macbeth(s.o, s.f.to_frame()), slopes),
    "metrics.grs": (lambda s: m.grs(s.R.dropna(axis=1), s.R.median(axis=1).to_frame("market")), lambda s: np.linalg.inv(s.R.dropna(axis=1).sub(s.R.median(axis=1), axis=0).cov())),
    "metrics.spanning": (lambda s: m.spanning(s.industries), lambda s: [hac(s.industries[name], s.industries.drop(columns=name)) for name in s.industries]),

    **each("cagr calmar conditional_value_at_risk value_at_risk drawdown max_drawdown sharpe sortino volatility wealth win_rate probabilistic_sharpe", lambda s: (s.a,), drawdown),
    **each("beta information_ratio certainty_equivalent_gain", lambda s: (s.a, s.b), lambda s: s.a.cov(s.b)),
    **each("monthly_table", lambda s: (s.a,), lambda s: (1 + s.a).resample("ME").prod()),
    **each("break_even_cost", lambda s: (s.a, s.b.abs()), drawdown),
    **each("factor_alpha", lambda s: (s.b + s.guess, s.industries), lambda s: hac(s.b, s.industries)),
    **each("deflated_sharpe", lambda s: (s.a, (s.industries.mean() * 1e3).tolist()), lambda s: s.a.agg(["mean", "std", "skew", "kurt"])),
    **each("sharpe_interval", lambda s: (s.a, s.b), lambda s: floors.resampled(s.a, 2000)),
    **each("spa", lambda s: (s.X / 100, 0.0), lambda s: floors.resampled(s.X, 1000)),
    "metrics.overfitting_probability": (lambda s: m.overfitting_probability(s.industries), lambda s: (s.industries.std(), (np.ones((12870, 16)) @ np.ones((16, 10))).argsort()), "Three moments of both halves of 12,870 splits, with medians and ties. The floor sorts one table"),
    "metrics.return_table": (lambda s: m.return_table(s.industries, benchmark=s.b), lambda s: [(drawdown(s), s.a.describe(), s.a.cov(s.b)) for _ in s.industries]),
    "metrics.constant_mix": (lambda s: m.constant_mix(s.weights, s.R.fillna(0)), lambda s: floors.traded(s, s.weights)),
    "metrics.attribution metrics.exposure_by_group": (lambda s: (m.attribution(s.backtest, "group", groups=s.sectors, linked=True), m.exposure_by_group(s.backtest, s.sectors)), lambda s: (summed(s), s.weights.T.groupby(s.sectors).sum())),
    "metrics.cost_curve": (lambda s: m.cost_curve(s.backtest, [0, 5, 10, 25, 50]), lambda s: floors.traded(s, s.weights)),
    "metrics.capacity_curve": (lambda s: m.capacity_curve(s.backtest, [1e7, 1e8, 1e9]), lambda s: [floors.traded(s, s.weights) for _ in range(3)]),
    **{f"export_table: {kind}": (lambda s, kind=kind: qm.export_table(s.X, s.path(kind)), lambda s: s.X.to_csv(s.path(), float_format="%.4f")) for kind in (".csv", ".md", ".tex")},
}
