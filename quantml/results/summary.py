"""What is kept of a result once it is dropped: the figures of its record, and one series for each model."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.results.result import Result

Figures = dict[str, dict[str, Any]]  # by model, then by statistic


class Summary(NamedTuple):
    """In `scores` and `performance`, what is missing or infinite is None, as in JSON.

    `reach` is the last date that it scores or trades, which tells whether it has seen a hold-out. `returns`
    are each model's net returns, beside those of `cash`.
    """

    reach: str
    scores: Figures
    performance: Figures
    returns: dict[str, pd.Series]
    cash: pd.Series | None

    @classmethod
    def of(
        cls,
        result: Result,
        scores: Figures,
        performance: Figures,
        returns: dict[str, pd.Series],
        cash: pd.Series | None,
    ) -> Summary:
        """Return the summary of a result's forecasts, with these backtests of them."""
        dates = [result.outcomes.index[-1:].get_level_values(0), *([] if cash is None else [cash.index])]
        reach = max((periods.to_day(own[-1]) for own in dates if len(own)), default=0)
        return cls(periods.day_text(reach), _strict(scores), _strict(performance), returns, cash)

    def part(self, scored: Mapping[str, str], traded: Mapping[str, str]) -> Summary:
        """Some models under other names: each new name gives that of its scores, and that of its backtest."""
        scores, performance = _renamed(self.scores, scored), _renamed(self.performance, traded)
        return Summary(self.reach, scores, performance, _renamed(self.returns, traded), self.cash)


def summarise(result: Result) -> Summary:
    """Return the summary of a result. One that is too short to be scored has no figures."""
    scores: Figures = {model: {} for model in result.kinds}
    performance: Figures = {}
    traded = result.backtest_evaluation
    with suppress(InputError):
        scores = result.forecast_evaluation.figures
    with suppress(InputError):
        performance = {} if traded is None else traded.figures
    returns = {model: backtest.returns for model, backtest in result.backtests.items()}
    return Summary.of(result, scores, performance, returns, None if traded is None else traded.cash)


def _renamed(by_model: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    pairs = *names.items(), ("benchmark", "benchmark")
    return {new: by_model[old] for new, old in pairs if old in by_model}


def _strict(figures: Figures) -> Figures:
    return {
        model: {name: value if isfinite(value) else None for name, value in own.items()}
        for model, own in figures.items()
    }
