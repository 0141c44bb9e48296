"""Running a batch of studies as one. Each gets the figures that it gets alone.

1. The features that serve the studies as models become the models of one study, and are read together.
2. A study's rows, and those that it is scored on, depend on where its models have no value. So the studies
   are split by those gaps, and each part gets one dataset, one fit of each estimator and one table of scores.
3. At each price, the benchmark is traded once, and each study's own models under its own rule.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.engine.assumptions import trading_notes
from quantml.engine.batches import Member, grouped, signals_of
from quantml.engine.dataset import Dataset, decision_days, read_values, usable_rows, with_labels
from quantml.engine.forecast import ModelForecasts, forecast, require_suitable
from quantml.engine.likeness import Likeness
from quantml.engine.run import run_horizons, untraded
from quantml.engine.spec import Spec
from quantml.engine.timetable import Timetable, seeing
from quantml.engine.trading import trader_of
from quantml.errors import QuantmlError
from quantml.execution.progress import progress
from quantml.metrics.returns import return_rows
from quantml.portfolio.result import Backtest
from quantml.portfolio.rule import Reads, Sizing, reads
from quantml.portfolio.trader import Trader
from quantml.portfolio.weights import Weights
from quantml.results.result import Result
from quantml.results.summary import Figures, Summary, summarise

ADVICE = "try a coarser grid first, refit less often, or spread the settings with n_jobs= or cluster="


class Outcome(NamedTuple):
    """A study's summary, the `measure` that ranks it, and its result unless it ran among others' signals.

    `gains` are, without a portfolio, each model's gains in accuracy by date.
    """

    summary: Summary
    measure: str
    gains: dict[str, pd.Series]
    result: Result | None

    @classmethod
    def of(cls, result: Result) -> "Outcome":
        return cls(summarise(result), _measure(result), {} if result.backtests else _gains(result), result)

    @property
    def series(self) -> dict[str, pd.Series]:
        """By model, what a choice among studies is tested on."""
        return self.summary.returns or self.gains


def _measure(result: Result) -> str:
    return "sharpe" if result.backtests else result.forecast_evaluation.measure


def _gains(result: Result) -> dict[str, pd.Series]:
    scored = result.forecast_evaluation
    if not scored.count or scored.is_inconclusive:
        return {}
    if scored.measure == "rank_ic":
        return dict(scored.ics.items())
    forecasters = (model for model in scored.models if model not in scored.signals)
    return {model: scored.losses["benchmark"] - scored.losses[model] for model in forecasters}


class _Entry(NamedTuple):
    """A member, its position in the batch, and the name that each of its models has in the shared study."""

    at: int
    member: Member
    names: dict[str, str]


@contextmanager
def blaming(study: Spec) -> Iterator[None]:
    """Name the study's parameters in any error."""
    try:
        yield
    except Exception as error:
        error.add_note(f"With the setting {study.origin.parameters}.")
        raise


def run_together(members: Sequence[Member], **execution: Any) -> list[Outcome]:
    """Run one of `batches`. If any of several signals or rules fails, each runs alone, with its own error."""
    study, strategies = members[0].study, grouped(members, lambda member: member.likeness.strategy)
    if study.target.horizons:
        with blaming(study):
            return list(map(Outcome.of, run_horizons(study, **execution).values()))
    if len(strategies) == 1 or signals_of(study) is None:
        names = {name: name for name in study.models}
        with blaming(study):
            [part] = _parts(study, [_Entry(at, one, names) for at, one in enumerate(members)], execution)
        return [Outcome.of(part.result(entry)) for entry in part.entries]
    with suppress(QuantmlError), progress(len(members), "Settings", ADVICE) as advance:
        found = dict(pair for part in _parts(*_merged(members), execution) for pair in part.outcomes(advance))
        return [found[at] for at in range(len(members))]
    return [outcome for member in members for outcome in run_together([member], **execution)]


def _merged(members: Sequence[Member]) -> tuple[Spec, list[_Entry]]:
    """Step 1."""
    numbers, models, entries = dict[Hashable, str](), dict[str, Any](), []
    for at, member in enumerate(members):
        names = {
            name: numbers.setdefault(own, str(len(numbers))) for name, own in member.likeness.models.items()
        }
        models |= {names[name]: model for name, model in member.study.models.items()}
        entries.append(_Entry(at, member, names))
    return members[0].study.changed(models=models), entries


def _parts(shared: Spec, entries: list[_Entry], execution: dict[str, Any]) -> Iterator["_Part"]:
    """Step 2."""
    see = seeing(shared)
    shared = see(shared)
    timetable = Timetable.of(shared)
    grid, values = read_values(shared, decision_days(shared, timetable), timetable)
    width = len(shared.features)
    columns = {name: column for column, name in enumerate(shared.given, width)}
    gaps = {name: np.packbits(np.isnan(values[:, column])).tobytes() for name, column in columns.items()}
    groups = grouped(entries, lambda entry: tuple(map(gaps.get, entry.names.values())))
    for own in groups:
        study, read = shared, values
        if len(groups) > 1:
            names = (name for entry in own for name in entry.names.values())
            study = shared.changed(models={name: shared.models[name] for name in names})
            read = values[:, [*range(width), *map(columns.__getitem__, study.given)]]
        [(_, dataset)] = with_labels(study, timetable, *usable_rows(study, grid, read))
        forecasts = forecast(study, dataset, **execution)
        trading = _Trading(
            study, dataset, forecasts, see, len({one.member.likeness.price for one in own}) > 1
        )
        yield _Part(own, untraded(study, dataset, forecasts), trading)


@dataclass(eq=False)
class _Trading:
    """Step 3. Where costs move no target, each strategy is sized once."""

    study: Spec
    dataset: Dataset
    forecasts: ModelForecasts
    see: Callable[[Spec], Spec]
    has_several_prices: bool
    _rules: dict[Hashable, Sizing] = field(default_factory=dict)
    _prices: dict[Hashable, tuple[Trader, Backtest]] = field(default_factory=dict)
    _weights: dict[Hashable, Weights] = field(default_factory=dict)

    def backtests(self, entry: _Entry) -> tuple[dict[str, Backtest], Backtest | None]:
        """As `trade` gives them for the entry's own study."""
        if self.study.portfolio is None:
            return {}, None
        study, likeness = entry.member
        if likeness.sizing not in self._rules or likeness.price not in self._prices:
            self._prepare(self.study.changed(portfolio=self.see(study).portfolio), likeness)
        rule, (trader, passive) = self._rules[likeness.sizing], self._prices[likeness.price]
        price, backtests = likeness.price if reads(rule) > Reads.FORECASTS else None, {}
        for own, name in entry.names.items():
            key, forecasts = (name, likeness.sizing, price), self.forecasts.by_model[name]
            weights = self._weights.get(key) or trader.size_rows(rule, forecasts.grid, forecasts.scores)
            if self.has_several_prices:
                self._weights[key] = weights
            backtests[own] = trader.run(weights, rule)
        return backtests, passive

    def _prepare(self, study: Spec, likeness: Likeness) -> None:
        assert study.portfolio is not None
        grid = self.dataset.forecast_grid
        if likeness.sizing not in self._rules:
            require_suitable(study, self.dataset)
            self._rules[likeness.sizing] = study.portfolio.sizing
        if likeness.price not in self._prices:
            trader = trader_of(study, self.dataset, grid.days)
            if self._prices:
                trader.take_over(next(iter(self._prices.values()))[0])
            self._prices[likeness.price] = trader, trader.hold_rows(grid)


class _Part(NamedTuple):
    """Entries that share their rows, and the result of all their models before any is traded."""

    entries: list[_Entry]
    untraded: Result
    trading: _Trading

    def result(self, entry: _Entry) -> Result:
        """The result of an entry that has all the models."""
        with blaming(entry.member.study):
            backtests, passive = self.trading.backtests(entry)
        notes = (*self.untraded.notes, *trading_notes(self.trading.dataset, backtests))
        title = entry.member.study.title
        result = replace(self.untraded, title=title, backtests=backtests, passive=passive, notes=notes)
        vars(result)["forecast_evaluation"] = self.untraded.forecast_evaluation
        return result

    def outcomes(self, advance: Callable[..., None]) -> Iterator[tuple[int, Outcome]]:
        """Each entry's position and outcome. Those at one price get their statistics from one table."""
        scores = self.untraded.forecast_evaluation.figures
        is_traded = self.trading.study.portfolio is not None
        measure, gains = ("sharpe", {}) if is_traded else (_measure(self.untraded), _gains(self.untraded))
        for entries in grouped(self.entries, lambda entry: entry.member.likeness.price):
            summary = Summary.of(self.untraded, scores, *self._traded(entries, advance))
            for at, _, names in entries:
                part = summary.part(names, {own: f"{at} {own}" for own in names})
                kept = {own: gains[name] for own, name in names.items() if name in gains}
                yield at, Outcome(part, measure, kept, None)

    def _traded(
        self, entries: list[_Entry], advance: Callable[..., None]
    ) -> tuple[Figures, dict[str, pd.Series], pd.Series | None]:
        """The statistics and the returns of their models, and those of cash. No backtest is kept."""
        returns, turnover = {}, {}
        for entry in entries:
            backtests, passive = self.trading.backtests(entry)
            for own, backtest in backtests.items():
                returns[key := f"{entry.at} {own}"], turnover[key] = backtest.returns, backtest.turnover
            advance()
        if passive is None:
            return {}, {}, None
        cash, turnover["benchmark"] = backtest.cash_returns, passive.turnover
        return return_rows(returns, cash, passive.returns, turnover), returns, cash
