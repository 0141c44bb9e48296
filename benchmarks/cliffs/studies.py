"""Portfolios, studies, their results and checks, and the commands."""
# ruff: noqa: E501

from contextlib import chdir
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import Ridge

import quantml as qm
from benchmarks.cliffs import floors
from benchmarks.cliffs.inputs import WINDOWS
from quantml import sizing as z
from quantml.cli.main import app

AROUND_GAPS = (
    "The closes around a halt or an exit go through the simulator. The floor ignores those, and drift"
)
FIVE = z.LongShort(5)


def rule(make, floor=floors.ranks):
    """A rule traded daily."""
    return lambda s: portfolio(s, make(s)).run(s.signal, "same_close").returns, lambda s: floors.traded(
        s, floor(s)
    )


def timing(make):
    return lambda s: qm.Portfolio(s.a, make(s), 10).run(s.guess, "same_close").returns, lambda s: (
        s.guess.clip(0, 1).shift() * s.a - s.guess.diff().abs()
    ).cumsum()


def monthly(sizing):
    """A rule that needs a covariance matrix, and one solve with it, each month."""
    return lambda s: portfolio(s, sizing).run(s.monthly, "same_close").returns, lambda s: [
        np.linalg.solve(ledoit_wolf(s.R[:day].tail(60).fillna(0))[0], np.ones(s.R.shape[1]))
        for day in s.monthly.index
    ]


def portfolio(s, sizing, **settings):
    return qm.Portfolio(s.R, sizing, 10, missing="hold", **settings)


def stepped(s):
    """Ranks, in a loop over the days, as a rule needs that reads its own holdings."""
    return pd.DataFrame([row.argsort() for row in s.signal.to_numpy()], s.signal.index, s.signal.columns)


def simulated(**settings):
    return lambda s: qm.backtest(s.weights, s.R, **s.trading, **settings).to_frame(), lambda s: floors.traded(
        s, s.weights
    )


def studies(count):
    return lambda s: [floors.study(s) for _ in range(count)]


def scored(s):
    return (
        s.ran.forecasts.iloc[:, 0]
        .unstack()
        .rank(axis=1)
        .corrwith(s.ran.outcomes.unstack().rank(axis=1), axis=1)
    )


def saved(s):
    return s.once("saved", lambda: s.written(s.result.save, ""))


def trend(data, months):
    market = data["sample/Mkt"]
    return qm.Study(
        {}, qm.ahead(market, 1), {"trend": market.compound(months)}, qm.month_ends("1990", "2009")
    )


def payrolls(data, first):
    jobs = data["fred/PAYEMS"].diff()
    return qm.Study(
        qm.FeatureBlock({"jobs": jobs}).lags(3),
        qm.ahead(jobs, 1),
        {"ridge": Ridge()},
        qm.month_ends(first),
        qm.month_ends(first + pd.DateOffset(years=3)),
    )


def recorded(s):
    """A store with 6 or 60 recorded runs."""
    return s.once(
        "runs",
        lambda: qm.Data(
            s.written(
                lambda path: qm.sweep(trend, qm.Data(path), {"months": range(1, 6 * s.scale + 1)}, n_jobs=1),
                "",
            )
        ),
    )


def records(s):
    return pd.DataFrame(
        [file.read_bytes()[:9] for file in recorded(s).path.rglob("*") if file.is_file()]
    ).to_string()


def plot(name, result="ran"):
    return {
        f"Result.plot: {name}": (
            lambda s: floors.drawn(getattr(replace(getattr(s, result)).plot, name)()),
            floors.chart,
        )
    }


def command(s, *words, store=None):
    """A command in this process, so without Python's start-up, which `benchmarks.run` times."""
    app([*map(str, words), "--data", str(store or s.data.path)], standalone_mode=False)


def new(s):
    (folder := s.path()).mkdir()
    with chdir(folder):
        app(["new", "stocks"], standalone_mode=False)


# fmt: off
CASES = {
    "backtest": (*simulated(), AROUND_GAPS),
    "backtest: a fee on shorts": (*simulated(borrow_bps=50), AROUND_GAPS),
    "backtest: its tables by asset": (lambda s: (b := qm.backtest(s.weights, s.R, **s.trading), b.weights, b.trades, b.contributions), lambda s: [floors.traded(s, s.weights) for _ in range(3)], "The fast path keeps only totals, so the simulator runs once for the three tables: 0.08 ms a close"),
    "backtest: a buffer, and limits on volume": (simulated(buffer=0.002, capital=1e8, volume=5e7, impact_bps=100, max_participation=0.05)[0], floors.traded_in_turn),
    "Portfolio Portfolio.run sizing.LongShort": rule(lambda s: FIVE),
    "Portfolio.weights Portfolio.benchmark": (lambda s: (portfolio(s, FIVE).weights(s.signal, "same_close"), portfolio(s, FIVE).benchmark(s.signal, "same_close")), lambda s: floors.traded(s, floors.ranks(s))),
    "sizing.LongOnly": rule(lambda s: z.LongOnly(5)),
    "sizing.EqualWeight": rule(lambda s: z.EqualWeight()),
    "sizing.RankWeight": rule(lambda s: z.RankWeight()),
    "sizing.Fixed": rule(lambda s: z.Fixed({"ABBV": 0.6, "ABC": 0.4})),
    "sizing.Fixed: of stocks that are mostly absent": (*rule(lambda s: z.Fixed({"A": 0.6, "AAPL": 0.4})), "Orders that cannot be filled go through the simulator: about 0.1 ms a close"),
    "sizing.TopN": rule(lambda s: z.TopN(20)),
    "sizing.TopN: with drop": rule(lambda s: z.TopN(20, drop=3), stepped),
    "sizing.Capped": rule(lambda s: z.Capped(z.RankWeight(), position=0.015)),
    "sizing.ValueWeight": rule(lambda s: z.ValueWeight(FIVE, s.V.ffill())),
    "sizing.InverseVolatility": rule(lambda s: z.InverseVolatility(FIVE, s.V.ffill())),
    "sizing.Overlapping": rule(lambda s: z.Overlapping(FIVE, 60), lambda s: floors.ranks(s).rolling(60).mean()),
    "sizing.Combine": (*rule(lambda s: z.Combine({"a": FIVE, "b": z.TopN(20)})), AROUND_GAPS),
    "sizing.PerAsset": rule(lambda s: z.PerAsset(z.Switch())),
    "sizing.Custom": rule(lambda s: z.Custom(lambda forecasts: forecasts.clip(-0.01, 0.01))),
    "sizing.Stop": rule(lambda s: z.Stop(FIVE, trailing=0.05), stepped),
    "sizing.VolatilityTarget": rule(lambda s: z.VolatilityTarget(FIVE, s.R), lambda s: floors.ranks(s) / s.R.rolling(60).std()),
    "sizing.Policy": rule(lambda s: z.Policy(lambda forecasts, book: forecasts.fillna(0) / 100), lambda s: pd.DataFrame([row.fillna(0) / 100 for _, row in s.signal.iterrows()])),
    "sizing.RiskParity": monthly(z.RiskParity(60, "ledoit_wolf")),
    "sizing.Optimize": monthly(z.Optimize(risk_aversion=5, position=0.1, window=60)),
    "sizing.Switch": timing(lambda s: z.Switch()),
    "sizing.Scale": timing(lambda s: z.Scale(0, 0.001)),
    "sizing.MeanVariance": timing(lambda s: z.MeanVariance(1e-4 + s.b**2)),
    "tear_sheet: stocks": (lambda s: qm.tear_sheet(s.backtest, s.path(".html")), floors.short_report),
    "tear_sheet: a long series": (lambda s: qm.tear_sheet(s.a, s.path(".html"), benchmark=s.b), lambda s: (floors.short_report(s), floors.resampled(s.a, 2000))),
    "sort": (lambda s: qm.sort({"r": s.r.compound(21), "v": s.v}, s.r, (3, 3), decide=s.weeks, weights=s.v, missing="hold").table(), lambda s: [floors.traded(s, floors.ranks(s)) for _ in range(9)]),
    "fama_macbeth": (lambda s: qm.fama_macbeth(s.features, s.target, s.weeks, fill="same_close"), lambda s: [np.linalg.lstsq(rows.iloc[:, :-1], rows[0]) for _, rows in floors.rows(s).groupby(level=0)]),
    "screen": (lambda s: qm.screen(s.features, s.target, s.weeks, fill="same_close"), lambda s: (floors.rows(s), [scored(s) for _ in WINDOWS])),

    "Study Study.run": (lambda s: s.study().run(n_jobs=1), floors.study),
    "Study.run: daily, at the next open": (lambda s: s.study(decide=s.days[90:], fill="next_open").run(n_jobs=1), studies(5)),
    "Study.frame": (lambda s: s.study().frame(), floors.rows),
    "Average Forecast": (lambda s: s.study(models={"a": Ridge(), "b": qm.Forecast(s.r / 10), "c": qm.Average("a", "b", how="discounted")}).run(n_jobs=1), studies(3)),
    "Study.run: vintages": (lambda s: s.nowcast(qm.ahead(s.jobs.diff(), 1), score_on="first").run(n_jobs=1), floors.vintage_fits),
    "Study.run: inside each vintage": (lambda s: s.nowcast(qm.ahead(s.jobs.diff(), 1), train_on="vintage").run(n_jobs=1), floors.vintage_fits),
    "Study.run Study.by_horizon Target.at: three horizons": (lambda s: s.nowcast(qm.ahead(s.jobs.diff(), [1, 2, 3])).run(n_jobs=1).scores, lambda s: floors.vintage_fits(s, 3)),
    "Study.run Result.by_quantile Result.relative_pinball: quantiles": (lambda s: (r := s.nowcast(qm.ahead(s.jobs.diff(), 1), qm.model("quantile", "regression"), quantiles=[0.1, 0.9], refit=s.releases[40::40]).run(n_jobs=1), r.by_quantile(), r.relative_pinball()), lambda s: floors.vintage_fits(s, 2)),
    "Result Result.scores Result.relative_rmse": (lambda s: (s.result.scores, s.result.relative_rmse()), scored),
    "Result.scores: classes": (lambda s: replace(s.classified).scores, scored),
    "Result.performance Result.comparison Result.luck": (lambda s: str(s.result), lambda s: (scored(s), floors.resampled(s.market, 2000))),
    "Result.attribution Result.cost_curve Result.capacity_curve": (lambda s: (s.result.attribution(), s.result.cost_curve([0, 10]), s.result.capacity_curve([1e7, 1e8])), lambda s: [floors.traded(s, s.weights) for _ in range(3)]),
    "Result.by_days_to_release": (lambda s: replace(s.horizons[1]).by_days_to_release(), lambda s: s.horizons[1].outcomes.groupby(lambda day: day.day).std()),
    "Result.explain": (lambda s: (e := s.result.explain(), e.tables, e.errors()), floors.study),
    "Result.explain: inference": (lambda s: s.result.explain().inference(), floors.study),
    "Result.explain: permutation importance": (lambda s: s.result.explain().permutation_importance(), floors.study),
    "Result.explain: partial dependence": (lambda s: s.result.explain().partial_dependence("r5"), floors.study),
    "Result.report": (lambda s: s.result.report(s.path(".html")), floors.report),
    "Result.report: classes": (lambda s: replace(s.classified).report(s.path(".html")), floors.report),
    "Result.save": (lambda s: s.result.save(s.path()), lambda s: [floors.stored(s, table) for table in (s.ran.features, s.ran.forecasts, s.weights)]),
    "Result.load": (lambda s: qm.Result.load(saved(s)), lambda s: [pd.read_parquet(file) for file in saved(s).rglob("*.parquet")]),
    **{name: case for one in ("forecasts", "gain", "ic", "ic_decay", "quantiles", "quantiles_over_time", "wealth", "drawdown", "yearly_returns", "exposure", "turnover", "legs", "coefficients", "errors", "excess_return", "group_exposure") for name, case in plot(one).items()},
    **{name: case for one in ("roc", "precision_recall", "calibration", "confusion") for name, case in plot(one, "classified").items()},
    **{name: case for one in ("importances", "tree") for name, case in plot(one, "grown").items()},
    **plot("fan", "banded"),
    **{f"HorizonResults.plot: {name}": (lambda s, name=name: floors.drawn(getattr(s.horizons.plot, name)()), floors.chart) for name in ("paths", "forecasts", "relative_rmse", "days_to_release")},
    "HorizonResults HorizonResults.relative_rmse HorizonResults.by_days_to_release": (lambda s: (s.horizons.relative_rmse(), s.horizons.by_days_to_release()), lambda s: [s.horizons[1].outcomes.groupby(lambda day: day.day).std() for _ in range(6)]),
    "HorizonResults.report": (lambda s: s.horizons.report(s.path(".html")), floors.short_report),
    "HorizonResults.save": (lambda s: s.horizons.save(s.path()), lambda s: [floors.stored(s, s.horizons[1].features) for _ in range(12)]),

    "audit": (lambda s: qm.audit(s.study_file, s.data), studies(5)),
    "hindsight": (lambda s: qm.hindsight(s.study_file, s.data, n_jobs=1), studies(5)),
    "audit: vintages": (lambda s: qm.audit(partial(payrolls, first=s.releases[0]), s.macro), floors.vintage_fits),
    "hindsight: vintages": (lambda s: qm.hindsight(partial(payrolls, first=s.releases[0]), s.macro, n_jobs=1), lambda s: [floors.vintage_fits(s) for _ in range(5)]),
    "hindsight: its report": (lambda s: s.once("hindsight", lambda: qm.hindsight(s.study_file, s.data, n_jobs=1)).report(s.path(".html")), floors.short_report),
    "predict": (lambda s: qm.predict(s.study_file, s.data, as_of=s.days[-1], n_jobs=1), floors.study),
    "predict: on vintages, with news": (lambda s: qm.predict(partial(payrolls, first=s.releases[0]), s.macro, as_of=s.releases[-1], since=s.releases[-3], n_jobs=1), floors.vintage_fits),
    "sweep": (lambda s: qm.sweep(s.study_file, s.data, {"alpha": [1, 10, 100]}, n_jobs=1).selection, studies(3)),
    "runs": (lambda s: qm.runs(recorded(s)), records),
    "compare_runs": (lambda s: qm.compare_runs(*s.once("ids", lambda: list(qm.runs(recorded(s)).index.get_level_values(0)[:3])), data=recorded(s)), records),

    "quantml-import": (lambda s: command(s, "import", s.bars_file, "--as", "p", store=s.path()), lambda s: floors.stored(s, pd.read_csv(s.bars_file, parse_dates=["date"]))),
    "quantml-list": (lambda s: command(s, "list", store=s.md.path), lambda s: [pd.read_parquet(file) for file in s.md.path.rglob("*.parquet")]),
    "quantml-show": (lambda s: command(s, "show", "p/returns"), lambda s: s.o.to_csv()),
    "quantml-check": (lambda s: command(s, "check", "p/returns"), lambda s: s.R.describe()),
    "quantml-new": (new, lambda s: s.path().write_text("")),
    "quantml-run quantml-demo": (lambda s: command(s, "run", s.study_file, "--out", s.path(), "--jobs", 1), lambda s: (floors.study(s), floors.report(s))),
    "quantml-sweep": (lambda s: command(s, "sweep", s.study_file, "--grid", "alpha=1,10", "--out", s.path(), "--jobs", 1), lambda s: (studies(2)(s), floors.chart(s))),
    "quantml-audit": (lambda s: command(s, "audit", s.study_file), studies(5)),
    "quantml-hindsight": (lambda s: command(s, "hindsight", s.study_file), studies(5)),
    "quantml-predict": (lambda s: command(s, "predict", s.study_file, "--as-of", s.days[-1].date()), floors.study),
    "quantml-runs": (lambda s: command(s, "runs", store=recorded(s).path), records),
}
