"""What each section of a report holds. A section that does not apply has no blocks."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock.nouns import period_noun
from quantml.metrics.backtest_evaluation import BacktestEvaluation, deepest_drawdowns
from quantml.metrics.date_blocks import describe
from quantml.metrics.forecast_evaluation import ForecastEvaluation
from quantml.metrics.quantile_evaluation import QuantileEvaluation
from quantml.metrics.scored_rows import MOST_SAMPLED
from quantml.report import effects, holdings, verdict
from quantml.report.blocks import (
    Block,
    Chart,
    Notes,
    heat_table,
    listing,
    of_one_statistic,
    side_by_side,
    wide,
)
from quantml.report.plots import MOST_FEATURES, MOST_KEPT, MOST_MODELS, Plots, model_color
from quantml.text import counted, date_range, number, shortened
from quantml.walkforward.forecasts import Kind, percent

_MOST_EPISODES = 20
_MOST_EXPLAINED = 24
_MOST_YEARS = 20
_DIRECTION = ["auc", "hit_rate", "false_alarm_rate", "directional_accuracy", "always_up"]
_FOLD_COLUMNS = ["rows", "first", "last", "flag", "at_edge", "tuned"]


def timeline(forecasting: ForecastEvaluation, plots: Plots) -> list[Block]:
    """The forecasts by date, unless they are amounts of a panel, whose mean says little."""
    if forecasting.is_panel and forecasting.measure == "rank_ic":
        return []
    if forecasting.levels:
        note = "Of one entity, the one with the most scored rows. " if forecasting.is_panel else ""
        return [
            wide(
                plots.fan, f"{note}Each outcome is drawn at the date of its forecast.", forecasting.ranking[0]
            )
        ]
    return [wide(plots.forecasts, of=forecasting.ranking[0] if forecasting.is_multiclass else "")]


def growth(traded: BacktestEvaluation, plots: Plots, model: str) -> list[Block]:
    """The growth of wealth, beside what the verdict compares `model` with."""
    neutral = verdict.market_neutral(traded, model, shortened(model, 40))
    return [wide(plots.wealth, " ".join([verdict.returns_note(traded), *neutral]))]


def forecasts(forecasting: ForecastEvaluation, plots: Plots, benchmark: str) -> list[Block]:
    """Scores, tests, and how the forecasts fared over time. `benchmark` says what the benchmark is."""
    if not forecasting.count:
        return [of_one_statistic("forecast", "on the latest rows", _latest(forecasting))]
    best, is_single = forecasting.ranking[0], not forecasting.is_multiclass
    note = f"All on the same rows, {date_range(forecasting.scored_dates)}. The benchmark is {benchmark}."
    scores = best_first(forecasting.scores, forecasting.ranking)
    if forecasting.has_direction:
        note += f" {_unranked(forecasting)}{prediction_rule(forecasting)}"
    else:
        scores = scores.drop(columns=_DIRECTION, errors="ignore")
    blocks = side_by_side("Scores", scores, note + _cut_short(forecasting.models), "Rows scored")
    blocks += _tests(forecasting)
    if _scaled(forecasting):
        blocks.append(
            Chart(plots.gain, "A line rises while that model’s errors are smaller than the benchmark’s.")
        )
    if isinstance(forecasting, QuantileEvaluation):
        blocks += _by_quantile(forecasting)
    elif forecasting.is_panel and is_single:
        blocks += [
            Chart(plots.ic, "A steady rise means that the ranking kept working."),
            Chart(plots.quantiles, "On each date, entities are sorted into equal groups by their forecast."),
            Chart(
                plots.quantiles_over_time,
                "The lines fan out in order while the ranking works. Before costs.",
                best,
            ),
            Chart(plots.ic_decay, of=best),
        ]
    return blocks + _by_part(forecasting)


def _by_quantile(forecasting: QuantileEvaluation) -> list[Block]:
    table, names = forecasting.by_quantile, [*forecasting.ranking[:MOST_MODELS], "benchmark"]
    return [
        of_one_statistic(name, "by quantile", table[name].unstack()[names].rename(index=percent))
        for name in ("below", "pinball")
    ]


def _tests(forecasting: ForecastEvaluation) -> list[Block]:
    if forecasting.is_inconclusive:
        return [Notes("Is it luck?", [verdict.too_few_episodes(forecasting)])]
    evidence = forecasting.tests
    if forecasting.is_event or (
        forecasting.is_amount and not forecasting.is_panel and not forecasting.levels
    ):
        evidence = pd.concat([forecasting.intervals, evidence], axis=1)
    reach = counted(forecasting.horizon, period_noun(forecasting.dates, "decision date"))
    jointly = " The confidence set allows for this study’s models." if "confidence_set_p" in evidence else ""
    note = (
        "A p-value is the chance of a result this extreme if there were no real difference. Unlike the "
        f"verdict, these do not allow for other trials.{jointly} Any ranges are 95% confidence intervals. "
        f"All allow for outcomes that reach {reach} ahead."
    )
    return side_by_side("Is it luck?", best_first(evidence, forecasting.ranking), note)


def _unranked(forecasting: ForecastEvaluation) -> str:
    if forecasting.is_benchmark_named or pd.notna(forecasting.scores.loc["benchmark", "auc"]):
        return ""
    return "It has no AUC, since it only follows past outcomes: judge a model’s AUC against 0.5. "


def best_first(table: pd.DataFrame, ranking: list[str]) -> pd.DataFrame:
    """Without the statistics that only the benchmark has."""
    return table.loc[[*ranking, *table.index.difference(ranking)], table.loc[ranking].notna().any()]


def _latest(forecasting: ForecastEvaluation) -> pd.DataFrame:
    table = forecasting.forecasts.tail(12)
    rows, columns = (
        [" ".join(map(number, label)) if isinstance(label, tuple) else number(label) for label in labels]
        for labels in table.axes
    )
    return table.set_axis(rows).set_axis(columns, axis=1).iloc[:, :MOST_MODELS]


def prediction_rule(forecasting: ForecastEvaluation) -> str:
    """How a forecast becomes a prediction of yes or no, or of a class."""
    if forecasting.is_multiclass:
        return "The likeliest class is predicted, and rates are means over the classes."
    if forecasting.is_amount:
        return "The event is an outcome above zero, and a forecast above zero predicts it."
    if len(forecasting.signals) == len(forecasting.models):
        return "A signal above zero predicts the event."
    signals = " A raw signal predicts it above zero." if forecasting.signals else ""
    kind = "probability" if forecasting.kind is Kind.PROBABILITY else "forecast"
    return f"A {kind} above {forecasting.cutoff:g} predicts the event.{signals}"


def _cut_short(models: list[str]) -> str:
    return f" Figures show the best {MOST_MODELS} of {len(models)}." if len(models) > MOST_MODELS else ""


def _scaled(forecasting: ForecastEvaluation) -> bool:
    """Whether any model in the figures is more than a raw signal."""
    return bool(set(forecasting.ranking[:MOST_MODELS]) - set(forecasting.signals))


def _by_part(forecasting: ForecastEvaluation) -> list[Block]:
    """The main score in up to six equal stretches of history."""
    dates = forecasting.scored_dates
    count = min(len(dates) // max(12, 2 * forecasting.horizon), 6)
    if count < 2:
        return []
    table = forecasting.measure_by(list(dates[np.arange(1, count) * len(dates) // count]))
    return [of_one_statistic(forecasting.measure, "by sub-period", table[forecasting.ranking[:MOST_MODELS]])]


def classification(forecasting: ForecastEvaluation, plots: Plots) -> list[Block]:
    """How well events, classes or the direction of an amount were predicted."""
    best = forecasting.ranking[0]
    if not forecasting.count or not forecasting.has_direction:
        return []
    blocks: list[Block] = []
    of = best if forecasting.is_multiclass else ""
    is_varied = forecasting.confusion(best).any(axis=1).sum() > 1
    sampled = f" Drawn from about {MOST_SAMPLED:,} random rows." if forecasting.count > MOST_SAMPLED else ""
    if is_varied:
        blocks.append(Chart(plots.roc, f"Each point is a threshold. The diagonal is chance.{sampled}", of))
    blocks.append(Chart(plots.confusion, prediction_rule(forecasting), best))
    if forecasting.is_amount:
        return blocks
    if forecasting.kind is not Kind.MEAN and _scaled(forecasting):
        note = "On the diagonal, events happen as often as forecast. Larger dots hold more rows."
        blocks.append(Chart(plots.calibration, note + sampled, of))
    if is_varied:
        note = "Precision is the share of predictions of the event that came true."
        blocks.append(Chart(plots.precision_recall, note + sampled, of))
    if forecasting.is_multiclass:
        table = metrics.class_table(forecasting.scored_outcomes, forecasting.denoised[best])
        return blocks + listing(f"Each class against the rest: {shortened(best, 40)}", table)
    return blocks if forecasting.is_panel else blocks + _episodes(forecasting, best)


def _episodes(forecasting: ForecastEvaluation, model: str) -> list[Block]:
    """Only for a rare event, whose every episode can be read."""
    episodes, alarms = forecasting.episodes(model), forecasting.false_alarms(model)
    if len(episodes) > _MOST_EPISODES:
        return []
    name = shortened(model, 40)
    note = "An episode is a run of decisions that the event followed. "
    step, periods = period_noun(forecasting.dates, "date"), forecasting.periods
    unit = (
        period_noun(pd.Index(periods.dropna().unique()))
        if "onset" in episodes and periods is not None
        else step
    )
    note += (
        f"The lead counts {unit}s from the first prediction to the event, and is negative if it came late."
    )
    table = episodes.set_axis(episodes["start"].dt.date).filter(
        ["end", "peak", "onset", "first_call", "lead"]
    )
    table = table.assign(
        first_call=table["first_call"].map(number).where(episodes["missed"].eq(False).to_numpy(), "missed")
    )
    blocks = listing(f"Episodes: {name}", table, note)
    longest = alarms.nlargest(10, "n").sort_index()
    note = "An early alarm stood until an episode began; a late one was left over from one."
    note += f" The 10 longest of {len(alarms):,}." if len(alarms) > 10 else ""
    table = longest.set_axis(longest["start"].dt.date)[["end", "n", "peak", "kind"]].rename(
        columns={"n": f"{step}s"}
    )
    return blocks + listing(f"False alarms: {name}", table, note)


def portfolio(
    traded: BacktestEvaluation, plots: Plots, ranking: list[str], episodes: int | None = None
) -> list[Block]:
    """Returns, their costs and risks, and how far they can be trusted.

    `episodes` is given if the strategies trade on too few of them to be tested.
    """
    model = ranking[0]
    own, name = traded.own_returns(model), shortened(model, 40)
    performance = best_first(traded.performance, ranking).rename({"benchmark": traded.benchmark_label})
    blocks = side_by_side(
        "Performance",
        performance,
        verdict.returns_note(traded) + _cut_short(ranking),
        "Periods",
        period_noun(traded.returns.index),
    )
    blocks += holdings.relative(traded, plots, ranking)
    if traded.has_trades:
        note = "The break-even cost is against what the verdict compares each strategy with."
        blocks += side_by_side("Costs and exposure", traded.costs.loc[ranking], note)
        blocks += holdings.pricing(traded, plots, model)
    evidence = traded.evidence.loc[ranking]
    note = f"Ranges are 95% confidence intervals, each for one strategy alone. {_selection(traded)}"
    if episodes is not None:
        evidence = evidence.drop(columns=evidence.filter(regex="_(low|high|sharpe)$").columns)
        note = f"No test is shown: a lead would rest on {counted(episodes, 'episode')}, which are too few."
    if traded.benchmark_label != "benchmark":
        note += f" The benchmark here is {traded.against}."
    blocks += side_by_side("Is it luck?", evidence, note)
    blocks.append(Chart(plots.drawdown))
    if traded.has_trades:
        blocks.append(Chart(partial(plots.exposure, model=model), of=model))
    if len(traded.returns) > 4 * traded.year:
        blocks.append(Chart(plots.rolling_sharpe))
    blocks += listing(f"Deepest drawdowns: {name}", deepest_drawdowns(own), kind="half")
    if own.index.year.nunique() > 1:
        blocks.append(wide(partial(plots.yearly_returns, models=model), "The first and last may be partial."))
    if traded.year >= 12 and own.count() > 1:
        months = metrics.monthly_table(own)
        note = f"The last {_MOST_YEARS} of {len(months)} years." if len(months) > _MOST_YEARS else ""
        blocks.append(heat_table(f"Monthly returns in percent: {name}", months.tail(_MOST_YEARS), note))
    return blocks


def _selection(traded: BacktestEvaluation) -> str:
    trials = f"The deflated Sharpe ratio counts {counted(traded.trial_count, 'trial')}."
    if len(traded.backtests) < 2:
        return trials
    spa, overfitting = traded.selection[["spa_p", "overfitting_probability"]]
    rival = "cash" if traded.benchmark is None else traded.against
    return (
        f"{trials} Hansen’s SPA p-value, which is small if any has a higher mean return than {rival}, is "
        f"{number(spa, 'p')}. The probability of backtest overfitting is {number(overfitting, '.0%')}."
    )


def models(
    forecasting: ForecastEvaluation,
    comparison: pd.DataFrame,
    folds: pd.DataFrame,
    learnt: Mapping[str, Mapping[str, pd.DataFrame]],
    plots: Plots,
) -> list[Block]:
    """The models side by side, their chosen hyperparameters, and what each has learnt."""
    if not learnt:
        return []
    note = (
        "A base-rate fit had one class or too few rows. At a grid’s edge, a better value may lie beyond it."
    )
    if len(learnt) > _MOST_EXPLAINED:
        note += f" Figures follow for the best {_MOST_EXPLAINED}."
    blocks = listing("All models", comparison, note, "long")
    blocks += listing(
        "Chosen hyperparameters", _settings(folds), "Tuned inside each fit’s own window.", "long"
    )
    for place, (name, tables) in enumerate(learnt.items()):
        blocks += _learnt(name, tables, plots) if place < _MOST_EXPLAINED else []
        blocks += effects.charts(name, tables, model_color(name, forecasting))
    return blocks + _standard_errors(learnt) + effects.left_out(learnt)


def _standard_errors(learnt: Mapping[str, Mapping[str, pd.DataFrame]]) -> list[Block]:
    """One table for each plain regression. A ridge and a lasso on the same inputs share theirs."""
    distinct: dict[str, tuple[pd.DataFrame, list[str]]] = {}
    for name, tables in list(learnt.items())[:_MOST_EXPLAINED]:
        if "inference" in tables:
            table = tables["inference"].drop(columns="df")
            distinct.setdefault(table.to_csv(float_format="%.6g"), (table, []))[1].append(name)
    note = (
        "The last fit’s inputs, refitted with no penalty or selection, so the estimates may differ from the "
        "model’s own coefficients. The errors allow for overlap."
    )
    blocks: list[Block] = []
    for table, names in distinct.values():
        title = f"Standard errors, without a penalty: {shortened(', '.join(names), 60)}"
        blocks += listing(title, table, note, "long")
    return blocks


def _settings(folds: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for model, own in folds.groupby(level=0, sort=False):
        edges = own["at_edge"].str.split(", ").explode().value_counts()
        for setting, values in own.drop(columns=_FOLD_COLUMNS, errors="ignore").items():
            if any(value is None or pd.notna(value) for value in values):  # None is a choice, NaN is none
                chosen = values[own["flag"] == ""].map(
                    lambda value: "None" if pd.isna(value) else number(value)
                )
                counts, edge = chosen.value_counts(), f"{edges.get(setting, 0):,} of {len(chosen):,} fits"
                rows.append(
                    [model, setting.rpartition("__")[2], chosen.iloc[-1], counts.index[0], len(counts), edge]
                )
    columns = ["model", "hyperparameter", "last_fit", "most_often", "values_chosen", "at_edge"]
    return pd.DataFrame(rows, columns=columns).set_index("model")


def _learnt(model: str, tables: Mapping[str, pd.DataFrame], plots: Plots) -> list[Block]:
    blocks: list[Block] = []
    notes = {
        "coefficients": "Per unit of each input as the pipeline prepared it, so after any scaling.",
        "importances": "Measured on the training rows.",
    }
    for kind, note in notes.items():
        if kind in tables:
            count = tables[kind].shape[1]
            note += f" The {MOST_FEATURES} largest of {count:,}." if count > MOST_FEATURES else ""
            blocks.append(Chart(partial(getattr(plots, kind), model=model), note, model))
    if "kept" in tables and not tables["kept"].to_numpy().all():
        count = tables["kept"].shape[1]
        note = f"The {MOST_KEPT} most often kept of {count:,}." if count > MOST_KEPT else ""
        blocks.append(Chart(partial(plots.kept, model=model), note, model))
    if "tree" in tables:
        draw = partial(plots.tree, model=model)
        note = "The last fit. A leaf gives its forecast and training rows; an ellipsis marks more splits."
        blocks.append(Chart(partial(draw, depth=2), note, model, draw))
    if "support_vectors" in tables:
        blocks += listing(
            f"Support vectors: {shortened(model, 40)}", tables["support_vectors"], "In the last fit.", "half"
        )
    return blocks


def data(assumptions: list[str], inputs: pd.DataFrame, features: pd.DataFrame) -> list[Block]:
    """The assumptions, the inputs and when they are taken as known, and the features."""
    summary = describe(features).rename_axis("feature")
    return [
        Notes("Assumptions", assumptions or ["None beyond the inputs’ own dates."]),
        *listing("Inputs", inputs, "", "long"),
        *listing("Features", summary, f"As first seen, on all {len(features):,} rows.", "long"),
    ]
