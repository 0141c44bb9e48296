"""The results of several horizons as one page, as a notebook view and as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from quantml.clock.nouns import period_noun
from quantml.notes import Note, gravest_first, sentences
from quantml.report import verdict
from quantml.results import views
from quantml.results.horizon_tables import has_paths, on_shared_periods, ranking
from quantml.text import number, shortened, shown, term, text_list, text_table

if TYPE_CHECKING:
    from quantml.report.blocks import Block
    from quantml.report.page import Page
    from quantml.results.contents import Contents
    from quantml.results.horizon_plots import HorizonPlots

    Results = Mapping[int, Contents]

_MOST_DETAILED = 24  # horizons that get a section of their own
_TEST = (
    "Below 1 is better. In brackets, the two-sided Diebold-Mariano p-value, which does not allow for the "
    "other models and horizons."
)


def _front(results: Results, target: str) -> Page:
    """The first screen of the report."""
    from quantml.report.blocks import wide
    from quantml.report.page import Page
    from quantml.results.horizon_plots import HorizonPlots

    first, plots, order = _first(results), HorizonPlots(results), ranking(results)
    lead: list[Block] = []
    if has_paths(results):
        lead = [wide(plots.paths, "Each path joins the forecasts of one decision, from its dot on.")]
    elif not (first.forecasts.columns.nlevels > 1 or first.forecast_evaluation.is_panel):
        lead = [wide(plots.forecasts, of=order[0])]
    return Page(
        title=str(first.title),
        subtitle=f"{views.extent(first)}. Target: {shortened(target, 200)}",
        warning=views.warning(first),
        findings=[_finding(results), *_trading_findings(results)],
        caveats=verdict.picked(len(order), "model", first.forecast_evaluation.measure)
        + views.caveats(first, order[0]),
        lead=lead,
        sections={},
    )


def page(results: Results, target: str, notes: Sequence[Note], against: str) -> Page:
    """All that the report says."""
    from quantml.report import sections
    from quantml.results import storage
    from quantml.results.horizon_plots import HorizonPlots

    first, plots, order = _first(results), HorizonPlots(results), ranking(results)
    first.forecast_evaluation.relative_errors(against)  # refuses an unknown name
    detailed = list(results.items())[:_MOST_DETAILED]
    return replace(
        _front(results, target),
        stamp=storage.stamp(storage.horizons_json(results, target, sentences(notes))),
        sections={
            "By horizon": _by_horizon(results, plots, order, against),
            "Days to release": _by_days(results, plots),
            **{f"Horizon {horizon}": _details(result) for horizon, result in detailed},
            "Data and assumptions": sections.data(_assumptions(notes), first.inputs, first.features),
        },
    )


def _first(results: Results) -> Contents:
    return next(iter(results.values()))


def _assumptions(notes: Sequence[Note]) -> list[str]:
    return sentences(gravest_first(notes))


def _finding(results: Results) -> verdict.Finding:
    """How often some model won, and each horizon's own verdict."""
    lines, wins, sure = [], 0, 0
    for horizon, result in results.items():
        forecasting = result.forecast_evaluation
        own = verdict.forecast_finding(forecasting, views.benchmark_name(result), result.models_tried)
        lines.append(f"Horizon {horizon}: {own.headline}")
        best = forecasting.scores.loc[forecasting.ranking[0], forecasting.measure]
        if best > (0.5 if forecasting.measure == "auc" else 0.0) + 1e-9:
            wins, sure = wins + 1, sure + own.is_more_than_luck
    measure = _first(results).forecast_evaluation.measure
    rival = "chance at ranking outcomes" if measure in ("auc", "rank_ic") else "the benchmark"
    headline = f"A model beat {rival} {_tally(wins, sure, len(results))}."
    return verdict.Finding("Forecasts", headline, [], lines)


def _trading_findings(results: Results) -> list[verdict.Finding]:
    """How often trading the best forecasts won, and each horizon's own verdict, if anything is traded."""
    found = {
        horizon: views.trading_finding(
            result, traded, f"Trading on {shortened(result.forecast_evaluation.ranking[0], 40)}"
        )
        for horizon, result in results.items()
        if (traded := result.backtest_evaluation) is not None
    }
    wins, sure = (
        sum(getattr(own, name) for own in found.values()) for name in ("is_win", "is_more_than_luck")
    )
    headline = f"Trading on the best forecasts beat its benchmark {_tally(wins, sure, len(results))}."
    lines = [f"Horizon {horizon}: {own.headline} {own.sentences[0]}" for horizon, own in found.items()]
    return [verdict.Finding("Trading", headline, [], lines)] if found else []


def _tally(wins: int, sure: int, count: int) -> str:
    luck = f", at {sure} by more than luck explains" if sure else ", but that could be luck" if wins else ""
    return f"at {wins} of {count} horizons{luck}"


def _ratios(results: Results, against: str = "benchmark") -> pd.DataFrame:
    """Horizon by model: the relative RMSE or pinball loss and its p-value, as text."""
    name = f"relative_{_first(results).forecast_evaluation.error}"

    def cells(table: pd.DataFrame) -> pd.Series:
        ratios, tests = table[name], table["diebold_mariano_p"]
        return ratios.map(partial(shown, name)) + [
            "" if pd.isna(p) else f" ({number(p, 'p')})" for p in tests
        ]

    tables = {n: own.forecast_evaluation.relative_errors(against).drop(against) for n, own in results.items()}
    if tables[next(iter(tables))].empty:
        return pd.DataFrame()
    return pd.DataFrame({n: cells(table) for n, table in tables.items()}).T.rename_axis("horizon")


def _score_by_horizon(results: Results, name: str) -> pd.DataFrame:
    return pd.DataFrame({n: result.scores[name] for n, result in results.items()}).T.rename_axis("horizon")


def _by_horizon(results: Results, plots: HorizonPlots, order: list[str], against: str) -> list[Block]:
    from quantml.report.blocks import Chart, Row, Table, of_one_statistic

    measure, ratios = _first(results).forecast_evaluation.measure, _ratios(results, against)
    blocks: list[Block] = []
    if len(ratios):
        ratios = ratios[[name for name in [*order, "benchmark"] if name in ratios]]
        rival = views.benchmark_name(_first(results)) if against == "benchmark" else shortened(against, 40)
        rows = [Row(str(horizon), "", list(cells)) for horizon, cells in ratios.iterrows()]
        columns = [shortened(name, 40) for name in ratios]
        title = term(f"relative_{_first(results).forecast_evaluation.error}").label
        blocks.append(Table(f"{title} by horizon", f"Against {rival}. {_TEST}", "Horizon", columns, rows))
        blocks.append(Chart(partial(plots.relative_rmse, against=against)))
    return [*blocks, of_one_statistic(measure, "by horizon", _score_by_horizon(results, measure)[order])]


def _by_days(results: Results, plots: HorizonPlots) -> list[Block]:
    from quantml.report.blocks import wide

    if not all(result.has_releases for result in on_shared_periods(results).values()):
        return []
    return [
        wide(
            plots.days_to_release,
            "On the periods that every horizon has scored. Errors should fall to the right.",
        )
    ]


def _details(result: Contents) -> list[Block]:
    """One horizon's scores, tests and returns."""
    from quantml.report.blocks import side_by_side, wide

    forecasting = result.forecast_evaluation
    if not forecasting.count:
        return []
    scored = result.periods[forecasting.is_scored]
    noun = period_noun(pd.Index(scored.dropna().unique()).sort_values())
    note = f"The {noun}s scored run from {scored.min()} to {scored.max()}."
    note = f"{note} {verdict.too_few_episodes(forecasting)}".strip()
    scores = result.scores[[name for name in [*views.main_scores(forecasting), "n"] if name in result.scores]]
    tests = forecasting.tests.filter(["diebold_mariano_p", "rank_ic_p", "confidence_set_p"])
    blocks = side_by_side("Scores", scores.join(tests), note, "Rows scored")
    if forecasting.levels:
        blocks.append(wide(result.plot.fan, verdict.nominal_coverage(forecasting)[0], forecasting.ranking[0]))
    if result.backtest_evaluation is not None:
        note = verdict.returns_note(result.backtest_evaluation)
        period = period_noun(result.backtest_evaluation.returns.index)
        blocks += side_by_side("Performance", result.performance[views.SHORT_RETURNS], note, period=period)
    return blocks


def text(results: Results, target: str, notes: Sequence[Note]) -> str:
    """The main scores by horizon within 80 columns, then the assumptions."""
    first, parts = _first(results), []
    parts.append(
        f"{shortened(first.title, 80)}\n{views.wrapped(f'{views.extent(first)}.', f'Target: {target}')}"
    )
    measure, ratios = first.forecast_evaluation.measure, _ratios(results)
    if len(ratios):
        legend = views.wrapped(f"The benchmark is {views.benchmark_name(first)}.", _TEST)
        error = term(first.forecast_evaluation.error).label
        parts.append(
            f"{error} over the benchmark's\n{text_table(ratios.rename_axis(columns=None))}\n{legend}"
        )
    measure = "coverage" if first.quantiles else measure
    if measure != "oos_r2":
        scores = _score_by_horizon(results, measure).drop(columns="benchmark").rename_axis(columns=None)
        parts.append(f"{term(measure).label}\n{text_table(scores, term(measure).form)}")
    if first.backtest_evaluation is not None:
        sharpe = pd.DataFrame({n: result.performance["sharpe"] for n, result in results.items()}).T
        parts.append(f"Sharpe ratio\n{text_table(sharpe.rename_axis(index='horizon', columns=None), '.2f')}")
    if notes:
        parts.append(f"Assumptions\n{text_list(_assumptions(notes))}")
    return "\n\n".join(parts)


def notebook(results: Results, target: str, notes: Sequence[Note]) -> str:
    """The report's first screen, then the main scores by horizon and the assumptions as HTML."""
    from quantml.report.blocks import Chart, Notes
    from quantml.report.page import inline
    from quantml.results.horizon_plots import HorizonPlots

    blocks = _by_horizon(results, HorizonPlots(results), ranking(results), "benchmark")
    tables = [block for block in blocks if not isinstance(block, Chart)]
    assumed = [Notes("Assumptions", _assumptions(notes))] if notes else []
    return inline(replace(_front(results, target), sections={"": [*tables, *assumed]}))
