"""The New York Fed's yield-curve probit: as published, as it could have been estimated, and against ML."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy.special import ndtr

import quantml as qm
from quantml.metrics import diagnostics
from research import common

HERE = Path(__file__).parent
WORKBOOK = common.Input(
    "macro/nyfed/allmonth.xls", "the data of the New York Fed's yield-curve model, from newyorkfed.org"
)
INTERCEPT, SLOPE = -0.5333, -0.6330
LEARNERS = ("logit", "tree", "random_forest", "gradient_boosting", "xgboost", "svm")


def study(data: qm.Data) -> qm.Study:
    """Recession in the twelfth month from now. A month's mean spread is known at its last close."""
    return qm.Study(
        features={"spread": data["nyfed/spread"].assume_lag("0D")},
        target=qm.ahead(data["nber/recession"], 12, how="last", settle=12),
        models={
            "published": qm.Forecast(data["nyfed/recession_probability"].assume_lag("0D")),
            "probit": qm.model("probit", "classification"),
        },
        decide=qm.month_ends("1959", "2024-03"),
        refit=qm.month_ends("1980", "2024-03"),
    )


def coefficients(data: qm.Data) -> pd.DataFrame:
    """The published probit, and ours on the same months and on others, with today's recession dates."""
    rows = study(data).frame()
    table = {"Published": [INTERCEPT, SLOPE]}
    for last in ("2008", "1978", "2024"):
        sample = rows.loc[:last]
        summary = diagnostics.classification_summary(
            sample[["spread"]], sample["outcome"], "probit", horizon=12
        )
        table[f"Ours, spreads of 1959 to {last}"] = summary.coefficients.iloc[:, 0].tolist()
    return pd.DataFrame(table, ["intercept", "slope"]).T


def formula_gap(data: qm.Data) -> float:
    """How far the workbook's probabilities are, at most, from the published formula."""
    spread, published = (data[f"nyfed/{name}"].as_of() for name in ("spread", "recession_probability"))
    return (ndtr(INTERCEPT + SLOPE * spread) - published).abs().max()


def scores(outcomes: pd.Series, forecasts: pd.DataFrame, base_rate: pd.Series) -> pd.DataFrame:
    """Scores, with 95% intervals for the AUC and for the Brier score less the real-time probit's."""
    table = qm.metrics.score_table(outcomes, forecasts, base_rate, "classification", rank_benchmark=False)
    table = table[["auc", "brier", "brier_skill"]].copy()
    for name, forecast in forecasts.items():
        auc = qm.metrics.auc_interval(outcomes, forecast, horizon=12)
        table.loc[name, ["auc_low", "auc_high"]] = auc["low"], auc["high"]
    for name, forecast in forecasts.assign(benchmark=base_rate).items():
        brier = qm.metrics.brier_interval(outcomes, forecast, forecasts["probit"], horizon=12)
        table.loc[name, ["brier_less_probit_low", "brier_less_probit_high"]] = brier["low"], brier["high"]
    return table


def main() -> None:
    with common.scratch_store(WORKBOOK) as data:
        print(f"Largest gap between the workbook and the formula: {formula_gap(data):.1e}")
        common.write_table(coefficients(data), HERE / "coefficients.md", digits=4)
        result = study(data).run()
        learners = replace(
            study(data),
            models={name: qm.model(name, "classification") for name in LEARNERS},
            refit=qm.month_ends("1980", "2024-03", every=12),
            tune=qm.month_ends("1980", every=36),
        ).run()
    forecasts = result.forecasts.join(learners.forecasts)
    common.write_table(scores(result.outcomes, forecasts, result.benchmark), HERE / "scores.md")
    brier = {
        f"{first} to {last}": forecasts.assign(benchmark=result.benchmark)
        .loc[first:last]
        .apply(lambda forecast: qm.metrics.brier(result.outcomes, forecast))
        for first, last in (("1980", "2008"), ("2009", "2024"))
    }
    common.write_table(pd.DataFrame(brier), HERE / "brier_by_period.md")
    print(f"\nPeaks since 2022:\n{forecasts['2022':].max().round(2).to_string()}")
    ax = common.new_axes(
        x="Decision (grey: in recession twelve months later)", title="Probability of recession"
    )
    common.shade(ax, result.outcomes)
    lines = forecasts[["published", "probit", "random_forest"]].set_axis(
        ["Published", "Real-time probit", "Real-time forest"], axis=1
    )
    common.write_figure(common.draw_lines(ax, lines), HERE / "probabilities.png")


if __name__ == "__main__":
    main()
