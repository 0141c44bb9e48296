"""A result as a page, as a notebook view and as text."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from quantml.clock.nouns import period_noun
from quantml.notes import NoteKind, gravest_first, sentences
from quantml.report import verdict
from quantml.text import ascii_signs, counted, date_range, model_table, shortened, term, text_list

if TYPE_CHECKING:
    from quantml.metrics.backtest_evaluation import BacktestEvaluation
    from quantml.metrics.forecast_evaluation import ForecastEvaluation
    from quantml.report.blocks import Block
    from quantml.report.page import Page
    from quantml.results.contents import Contents

_CLASS_SCORES = [
    "auc",
    "brier",
    "brier_skill",
    "rmse",
    "oos_r2",
    "hit_rate",
    "accuracy",
    "directional_accuracy",
]
_GLOSSES = {
    "hit_rate": term("hit_rate").meaning,
    "accuracy": "share of all predictions that were right",
    "always_up": "accuracy of always predicting an outcome above zero",
}
SHORT_RETURNS = ["cagr", "volatility", "sharpe", "max_drawdown", "win_rate", "turnover"]


def front(result: Contents) -> Page:
    """The first screen of the report: the verdict, what it takes on trust, and one figure."""
    from quantml.report.page import Page

    forecasting, traded = result.forecast_evaluation, result.backtest_evaluation
    best = forecasting.ranking[0]
    is_ranked = forecasting.scores[forecasting.measure].notna()[best]
    findings = [verdict.forecast_finding(forecasting, benchmark_name(result), result.models_tried)]
    if traded is not None:
        findings.append(
            trading_finding(result, traded, f"Trading on {'it' if is_ranked else shortened(best, 40)}")
        )
    return Page(
        title=str(result.title),
        subtitle=f"{extent(result)}. Target: {shortened(result.target, 200)}",
        warning=warning(result),
        findings=findings,
        caveats=verdict.picked(len(forecasting.models) if is_ranked else 1, "model", forecasting.measure)
        + caveats(result, best),
        lead=_overviews(result)[0],
        sections={},
    )


def _overviews(result: Contents) -> tuple[list[Block], list[Block], list[Block]]:
    """The figure that leads, then those of the forecasts and of wealth, unless it is one of them."""
    from quantml.report import sections

    forecasting, traded, plots = result.forecast_evaluation, result.backtest_evaluation, result.plot
    timeline = sections.timeline(forecasting, plots)
    growth = [] if traded is None else sections.growth(traded, plots, forecasting.ranking[0])
    return (
        (growth, timeline, [])
        if growth and (forecasting.is_amount or not timeline)
        else (timeline, [], growth)
    )


def page(result: Contents) -> Page:
    """All that the report says."""
    from quantml.report import holdings, sections
    from quantml.results import storage

    forecasting, traded, plots = result.forecast_evaluation, result.backtest_evaluation, result.plot
    _, timeline, portfolio = _overviews(result)
    if traded is not None:
        portfolio += sections.portfolio(traded, plots, forecasting.ranking, _few_episodes(forecasting))
    scores = sections.forecasts(forecasting, plots, benchmark_name(result))
    classes = "Direction" if forecasting.is_amount else "Classification"
    return replace(
        front(result),
        stamp=storage.stamp(storage.metrics_json(result)),
        sections={
            "Forecasts": timeline + scores + _by_days_to_release(result),
            classes: sections.classification(forecasting, plots),
            "Portfolio": portfolio,
            "Holdings": [] if traded is None else holdings.holdings(traded, forecasting.ranking[0]),
            "Models": sections.models(
                forecasting, result.comparison, result.folds, result.model_tables, plots
            ),
            "Data and assumptions": sections.data(_assumptions(result), result.inputs, result.features),
        },
    )


def trading_finding(result: Contents, traded: BacktestEvaluation, subject: str) -> verdict.Finding:
    """The verdict on trading the best forecasts."""
    forecasting = result.forecast_evaluation
    return verdict.trading_finding(traded, forecasting.ranking[0], subject, _few_episodes(forecasting))


def _few_episodes(forecasting: ForecastEvaluation) -> int | None:
    return forecasting.episode_count if verdict.too_few_episodes(forecasting) else None


def _by_days_to_release(result: Contents) -> list[Block]:
    """Only if several decisions forecast each period."""
    from quantml.report.blocks import of_one_statistic

    if result.forecast_evaluation.is_panel or not result.has_releases or result.periods.dropna().is_unique:
        return []
    error = result.forecast_evaluation.error
    table = result.by_days_to_release()[error].unstack().sort_index(ascending=False)
    names = [name for name in result.forecast_evaluation.ranking[:6] if name in table]
    return [of_one_statistic(error, "by days to release", table[[*names, "benchmark"]])]


def benchmark_name(result: Contents) -> str:
    if result.benchmark_text:
        return shortened(result.benchmark_text, 80) + " with its past errors" * bool(result.quantiles)
    if result.quantiles:
        return "the running quantile as known at the time"
    average = "historical mean" if result.forecast_evaluation.is_amount else "base rate"
    return f"the {average} as known at the time"


def extent(result: Contents) -> str:
    forecasting = result.forecast_evaluation
    if forecasting.dates.empty:
        return "No forecasts"
    rows = f" ({counted(len(result.outcomes), 'row')})" if forecasting.is_panel else ""
    decisions = f"{counted(len(forecasting.dates), 'decision')}{rows} {date_range(forecasting.dates)}"
    traded = result.backtest_evaluation
    if traded is None or _covers(traded.returns.index, forecasting.dates):
        return decisions
    return f"{decisions}, but returns {date_range(traded.returns.index)}"


def _covers(returns: pd.Index, decisions: pd.Index) -> bool:
    """Whether a backtest spans the decisions, give or take the few periods that a fill and a return need."""
    if returns.empty:
        return True
    ends = returns.to_timestamp(how="end") if isinstance(returns, pd.PeriodIndex) else returns
    slack = 2 * _spacing(ends) + pd.Timedelta(days=7)
    late = ends[-1] - decisions[-1]
    return abs(ends[0] - decisions[0]) <= slack and -slack <= late <= slack + _spacing(decisions)


def _spacing(dates: pd.Index) -> pd.Timedelta:
    return (dates[-1] - dates[0]) / max(len(dates) - 1, 1)


def warning(result: Contents) -> str:
    if not any(note.kind is NoteKind.SIMULATED for note in result.notes):
        return ""
    return "This rests on simulated data, and says nothing about real markets."


def _untrue_vintages(result: Contents) -> list[str]:
    notes = [note for note in result.notes if note.kind in (NoteKind.VINTAGES, NoteKind.EARLY_VINTAGES)]
    names = sorted(note.subject for note in notes)
    if not names:
        return []
    listed = ", ".join(shortened(name, 40) for name in names[:4]) + (" and others" if len(names) > 4 else "")
    extent = " throughout" if any(note.kind is NoteKind.EARLY_VINTAGES for note in notes) else ""
    return [f"Not true vintages{extent}, but dated by an assumed lag: {listed}."]


def caveats(result: Contents, model: str) -> list[str]:
    """The assumptions that could change the verdict."""
    found = _untrue_vintages(result) + sentences(
        note for note in result.notes if note.kind is NoteKind.UNTRADED
    )
    if provisional := int(result.provisional.sum()):
        found.append(f"Provisional outcomes: {provisional:,}.")
    notes = (
        result.backtests[model].notes if result.backtests else ["Nothing is traded, so there are no costs."]
    )
    return found + notes


def text(result: Contents) -> str:
    """The main scores and returns within 80 columns, then the assumptions, untrue vintages first."""
    parts = [f"{shortened(result.title, 80)}\n{wrapped(extent(result))}", _scores_text(result)]
    if result.backtest_evaluation is not None:
        parts.append(_returns_text(result.backtest_evaluation, result.forecast_evaluation.ranking[0]))
    if result.assumptions:
        parts.append(f"Assumptions\n{text_list(_assumptions(result))}")
    return "\n\n".join(parts)


def _scores_text(result: Contents) -> str:
    forecasting = result.forecast_evaluation
    if not result.scores["n"].iloc[0]:
        return "There are no outcomes to score yet."
    has_value = result.scores.iloc[:-1].notna().any()
    names = [name for name in main_scores(forecasting) if has_value.get(name)]
    table = result.scores[names].rename(columns={"directional_accuracy": "accuracy"})
    scored = f"Scored {date_range(forecasting.scored_dates)}; the benchmark is {benchmark_name(result)}."
    glosses = [f"{name}: {_GLOSSES[name]}." for name in table if name in _GLOSSES]
    glosses += verdict.nominal_coverage(forecasting)
    legend = wrapped(scored, *glosses, verdict.too_few_episodes(forecasting))
    return f"{model_table(table)}\n{legend}" if names else legend


def main_scores(forecasting: ForecastEvaluation) -> list[str]:
    """An amount is judged by its errors, and by its AUC only beside raw signals, which have no errors."""
    if forecasting.levels:
        return ["pinball", "pinball_skill", "coverage", "crps"]
    if not forecasting.is_amount:
        return ["rank_ic", "rank_ic_t", *_CLASS_SCORES]
    direction = [*(["auc"] if forecasting.signals else []), "directional_accuracy", "always_up"]
    return ["rank_ic", "rank_ic_t", "rmse", "oos_r2", *(direction if forecasting.has_direction else [])]


def _returns_text(traded: BacktestEvaluation, best: str) -> str:
    neutral = verdict.market_neutral(traded, best, shortened(best, 40))
    legend = wrapped(verdict.returns_note(traded), f"The benchmark is {traded.against}.", *neutral)
    columns = [{"win_rate": "information_ratio"}.get(name, name) for name in SHORT_RETURNS]
    table = traded.performance[columns if traded.is_benchmark_named else SHORT_RETURNS]
    return f"{model_table(table)}\n{legend}"


def wrapped(*parts: str) -> str:
    return textwrap.fill(ascii_signs(" ".join(parts)), 80, break_on_hyphens=False)


def _assumptions(result: Contents) -> list[str]:
    return sentences(gravest_first(result.notes))


def notebook(result: Contents) -> str:
    """The report's first screen, then the main scores and returns and the assumptions, as HTML."""
    from quantml.report.blocks import Notes, side_by_side
    from quantml.report.page import inline
    from quantml.report.sections import best_first

    forecasting, traded = result.forecast_evaluation, result.backtest_evaluation
    scores = best_first(result.scores, forecasting.ranking).filter([*main_scores(forecasting), "n"])
    blocks = side_by_side(
        "Scores", scores, "All are in .scores, and .report() shows much more.", "Rows scored"
    )
    if traded is not None:
        returns = (
            best_first(result.performance, forecasting.ranking)
            .filter(SHORT_RETURNS)
            .rename({"benchmark": traded.benchmark_label})
        )
        note, period = verdict.returns_note(traded), period_noun(traded.returns.index)
        blocks += side_by_side("Performance", returns, note, period=period)
    blocks += [Notes("Assumptions", _assumptions(result))] if result.notes else []
    return inline(replace(front(result), sections={"": blocks}))
