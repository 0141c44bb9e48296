"""Every classifier in the catalogue on the real-time recession study, and whether they differ by luck."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import quantml as qm
from quantml.figures import style
from research import common
from strategies import recession

HERE = Path(__file__).parent


def study(data: qm.Data) -> qm.Study:
    """The recession study with the catalogue's own grids, refitted each January and tuned every third."""
    models = {name: qm.model(name, "classification") for name in qm.model_names("classification")}
    return replace(
        recession.study(data),
        models=models | {"average": qm.Average(*models)},
        decide=qm.month_ends("1962", "2025-03"),
        refit=qm.month_ends("1980", "2025-03", every=12),
        tune=qm.month_ends("1980", every=36),
    )


def settled(result: qm.Result) -> pd.Series:
    """The outcomes that the result scores: all but the last, which the NBER could still change."""
    return result.outcomes[~result.provisional]


def intervals(result: qm.Result, interval, rival: pd.Series | None = None) -> pd.DataFrame:
    """Model by estimate, low and high: of a score, or of its difference from the rival's."""
    outcomes = settled(result)
    return result.forecasts.apply(lambda one: interval(outcomes, one, rival, horizon=result.horizon)).T


def significance(result: qm.Result) -> pd.DataFrame:
    """95% intervals against the base rate and against the logit, and the model confidence set."""
    everyone = result.forecasts.assign(benchmark=result.benchmark)
    confidence = qm.metrics.model_confidence_set(settled(result), everyone, horizon=result.horizon)
    parts = {
        "auc": intervals(result, qm.metrics.auc_interval),
        "auc_less_logit": intervals(result, qm.metrics.auc_interval, result.forecasts["logit"]),
        "brier_less_base_rate": intervals(result, qm.metrics.brier_interval, result.benchmark),
    }
    bounds = [part[["low", "high"]].add_prefix(f"{name}_") for name, part in parts.items()]
    return pd.concat([*bounds, confidence["p_value"].rename("confidence_set_p")], axis=1)


def draw_intervals(auc: pd.DataFrame) -> None:
    ax = common.new_axes(x="AUC, with its 95% interval", title="Recession within twelve months, 1980 to 2024")
    auc = auc.sort_values("estimate")
    ax.hlines(auc.index, auc["low"], auc["high"], color=style.GREY)
    ax.plot(auc["estimate"], auc.index, "o")
    ax.axvline(0.5, color=style.GREY, linestyle=":")
    common.write_figure(ax, HERE / "auc.png")


def main() -> None:
    with common.scratch_store(*common.RECESSION) as data:
        result = study(data).run()
    print(result)
    scores = result.scores[["auc", "brier", "brier_skill", "hit_rate", "false_alarm_rate"]]
    table = scores.join(result.performance[["cagr", "sharpe", "max_drawdown"]])
    common.write_table(table.sort_values("brier"), HERE / "scores.md")
    common.write_table(significance(result).loc[table["brier"].sort_values().index], HERE / "significance.md")
    returns = {name: backtest.returns for name, backtest in result.backtests.items()}
    print(f"\nDoes the best switch beat buy-and-hold?\n{qm.metrics.spa(returns, result.passive.returns)}")
    outcomes, logit = settled(result), result.forecasts["logit"]
    print(
        f"\n{len(outcomes)} of {len(logit)} decisions are scored, the last on {outcomes.index[-1]:%Y-%m-%d}."
    )
    print(qm.metrics.episodes(outcomes, logit, horizon=result.horizon).to_string())
    print(qm.metrics.false_alarms(outcomes, logit).to_string())
    draw_intervals(intervals(result, qm.metrics.auc_interval))
    ax = common.new_axes(
        x="Decision (grey: a recession followed within twelve months)", title="Probability of recession"
    )
    common.shade(ax, outcomes)
    common.write_figure(
        common.draw_lines(ax, result.forecasts[["logit", "random_forest"]]), HERE / "probabilities.png"
    )


if __name__ == "__main__":
    main()
