"""Welch and Goyal (2008): their annual Table 1, then the monthly question to 2025."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import quantml as qm
from quantml.figures import style
from research import common
from strategies import equity_premium

HERE = Path(__file__).parent
ORIGINAL = common.Input(
    "macro/goyal_welch/PredictorData2005.xls", "the paper's own data, from Amit Goyal's website"
)
CURRENT = common.Input(
    "macro/goyal_welch/PredictorData2025.xlsx", "the edition with data to 2025, from the same site"
)
TABLE_1 = common.Input(
    "macro/published/welch_goyal_2008_table1_annual.csv",
    "Table 1 in Review of Financial Studies 21(4), typed in percent with the columns variable, data_start, "
    "is_adj_r2, oos_adj_r2_after_20y and oos_adj_r2_from_1965",
)
COLUMNS = {
    "is_adj_r2": "in sample",
    "oos_adj_r2_after_20y": "after 20 years",
    "oos_adj_r2_from_1965": "from 1965",
}
COMBINATIONS = ("mean", "median", "discounted")


def annual_predictors(data: qm.Data, names: list[str]) -> dict[str, qm.Feature]:
    """The paper takes a year's accounts and inflation as known on 31 December, and so does this."""
    market = ("tbl", "lty", "ltr", "tms", "dfy", "dfr", "svar")
    return {
        name: data[f"goyal/{'' if name in market else 'paper/'}annual/{name.replace('/', '')}"]
        for name in names
    }


def adjusted(r2: float, rows: int, slopes: int) -> float:
    """Adjusted R² in percent, which the paper reports out of sample too."""
    return 100 * (1 - (1 - r2) * (rows - 1) / (rows - slopes - 1))


def annual_scores(premium: qm.Feature, features: dict[str, qm.Feature], start: int) -> list[float]:
    """In sample, then forecasting from year `start` + 20 and from 1965, each decided the December before."""
    study = qm.Study(
        features=features,
        target=qm.ahead(premium, 1),
        models={"ols": LinearRegression()},
        decide=qm.year_ends(str(start), "2004"),
        refit=qm.year_ends(str(min(start + 19, 1964)), "2004"),
    )
    result, rows = study.run(), study.frame()
    X, y = rows[list(features)], rows["outcome"]
    whole = LinearRegression().fit(X, y)
    slopes = np.linalg.matrix_rank(X)  # d/e and tms are differences of other predictors
    scores = [adjusted(whole.score(X, y), len(y), slopes)]
    for first in (start + 19, 1964):
        forecasts = result.forecasts["ols"][str(first) :]
        scores.append(adjusted(qm.metrics.oos_r2(y, forecasts, result.benchmark), len(forecasts), slopes))
    return scores


def table_1(data: qm.Data, published: pd.DataFrame) -> pd.DataFrame:
    """Our adjusted R² of the log premium, beside the paper's, for each of its rows."""
    premium = (1 + data["goyal/annual/index_return"]).log() - (1 + data["goyal/annual/Rfree"]).log()
    predictors = annual_predictors(data, [name for name in published.index if name != "all"])
    everything = {name: feature for name, feature in predictors.items() if name != "i/k"}
    ours = {
        name: annual_scores(premium, everything if name == "all" else {name: predictors[name]}, start)
        for name, start in published["data_start"].items()
    }
    ours = pd.DataFrame(ours, list(COLUMNS)).T
    both = {
        f"{label}, {whose}": frame[column]
        for column, label in COLUMNS.items()
        for whose, frame in (("ours", ours), ("paper", published))
    }
    return pd.DataFrame(both).rename_axis("predictor")


def unrestricted(study: qm.Study) -> qm.Study:
    """The same one-predictor regressions and combinations, with no sign and no floor."""
    free = {name: qm.models.SignedRegression({name: 0}) for name in equity_premium.SIGNS}
    return replace(study, models=free | {name: study.models[name] for name in COMBINATIONS}, portfolio=None)


def r2(result: qm.Result, first: str = "1964", last: str = "2025") -> pd.Series:
    """Out-of-sample R² against the historical mean, in percent, over the decisions of these dates."""
    forecasts = result.forecasts[first:last].drop(columns="history", errors="ignore")
    return 100 * forecasts.apply(lambda one: qm.metrics.oos_r2(result.outcomes, one, result.benchmark))


def clark_west(result: qm.Result) -> pd.Series:
    """One-sided p-values against the historical mean."""
    return result.forecasts.apply(
        lambda one: qm.metrics.clark_west(result.outcomes, one, result.benchmark)["p_value"]
    )


def timing(result: qm.Result) -> pd.DataFrame:
    """Each portfolio, and its gain over the same rule fed with the historical mean."""
    names = [name for name in result.backtests if name not in equity_premium.SIGNS]
    table = result.performance.loc[
        [*names, "benchmark"], ["cagr", "volatility", "sharpe", "max_drawdown", "turnover"]
    ]
    history, cash = result.backtests["history"].returns, result.passive.cash_returns
    for name in table.index.drop("history"):
        returns = result.backtests.get(name, result.passive).returns
        interval = qm.metrics.sharpe_interval(returns, history, cash=cash)
        table.loc[name, "certainty_equivalent_gain"] = qm.metrics.certainty_equivalent_gain(returns, history)
        table.loc[name, ["sharpe_gain_low", "sharpe_gain_high"]] = interval["low"], interval["high"]
    return table.rename(index={"benchmark": "buy and hold"})


def error_gains(result: qm.Result) -> pd.DataFrame:
    """The historical mean's cumulative squared error less each model's: it rises while the model wins."""
    errors = result.forecasts.sub(result.outcomes, axis=0) ** 2
    return errors.rsub((result.benchmark - result.outcomes) ** 2, axis=0).cumsum()


def draw_predictors(free: qm.Result, restricted: qm.Result) -> None:
    figure = Figure((9, 6), layout="constrained")
    names = [*equity_premium.SIGNS, "mean"]
    gains = error_gains(free), error_gains(restricted)
    for ax, name in zip(figure.subplots(3, 5, sharex=True, sharey=True).flat, names, strict=True):
        style.axes(ax, title=name).axhline(0, color=style.GREY, linewidth=0.8)
        lines = [ax.plot(one.index.year + one.index.month / 12, one[name], linewidth=1)[0] for one in gains]
    figure.legend(lines, ["Unrestricted", "Restricted"], loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle("Cumulative squared error saved against the historical mean", fontweight="bold")
    common.write_figure(ax, HERE / "predictors.png")


def monthly(data: qm.Data) -> None:
    study, early = equity_premium.study(data), equity_premium.study(data, accounts="goyal/paper")
    result, as_paper, free = study.run(), early.run(), unrestricted(study).run()
    linear = {name: study.models[name] for name in (*equity_premium.SIGNS, *COMBINATIONS)}
    often = replace(study, models=linear, refit=qm.month_ends("1964-12"), portfolio=None).run()
    table = {
        "R²": r2(result),
        "Clark-West p": clark_west(result),
        "1965-2005": r2(result, last="2005-11"),
        "2006-2025": r2(result, first="2005-12"),
        "paper's timing": r2(as_paper),
        "unrestricted": r2(free),
        "monthly refits": r2(often),
    }
    common.write_table(
        pd.DataFrame(table, r2(result).index).rename_axis("model"), HERE / "monthly.md", digits=2
    )
    common.write_table(
        timing(result).assign(sharpe_paper_timing=as_paper.performance["sharpe"]), HERE / "timing.md"
    )
    returns = {name: one.returns for name, one in result.backtests.items() if name != "history"}
    print(f"\nDoes the best of them beat buy-and-hold?\n{qm.metrics.spa(returns, result.passive.returns)}")
    print(result.performance.nlargest(3, "cagr")[["cagr", "volatility", "sharpe"]].round(3))
    draw_predictors(free, result)
    ax = common.new_axes(title="Cumulative squared error saved against the historical mean")
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    shown = ["mean", "median", "ridge", "elastic_net", "pcr", "random_forest", "xgboost"]
    common.write_figure(common.draw_lines(ax, error_gains(result)[shown]), HERE / "models.png")


def main() -> None:
    published = pd.read_csv(common.locate(ORIGINAL, CURRENT, TABLE_1)[-1], index_col="variable")
    with common.scratch_store(ORIGINAL) as data:
        table = table_1(data, published)
    common.write_table(table, HERE / "table_1.md", digits=2)
    for suffix in ("csv", "tex"):
        qm.export_table(table.round(2), HERE / f"table_1.{suffix}", digits=2)
    with common.scratch_store(CURRENT) as data:
        monthly(data)


if __name__ == "__main__":
    main()
