"""What is kept of a result once it is dropped: the figures of its record, and one series for each model."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.results.result import Result

Figures = dict[str, dict[str, Any]]  # by model, then by statistic


class Summary(NamedTuple):
    """`scores` and `performance` are empty for a result too short to be scored.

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
        dates = [result.outcomes.index[-1:].get_level_values(0), [] if cash is None else cash.index]
        reach = max((periods.to_day(own[-1]) for own in dates if len(own)), default=0)
        return cls(periods.day_text(reach), scores, performance, returns, cash)

    def part(self, scored: Mapping[str, str], traded: Mapping[str, str]) -> Summary:
        """Some models under other names: each new name gives that of its scores, and that of its backtest."""
        scores, performance = _renamed(self.scores, scored), _renamed(self.performance, traded)
        return Summary(self.reach, scores, performance, _renamed(self.returns, traded), self.cash)


def summarise(result: Result) -> Summary:
    """Return the summary of a result, scored or not."""
    tables: dict[str, Figures] = {"scores": {model: {} for model in result.kinds}, "performance": {}}
    for name in tables:
        with suppress(InputError):
            tables[name] = by_row(getattr(result, name))
    returns = {model: backtest.returns for model, backtest in result.backtests.items()}
    cash = None if result.backtest_evaluation is None else result.backtest_evaluation.cash
    return Summary.of(result, tables["scores"], tables["performance"], returns, cash)


def _renamed(by_model: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    pairs = *names.items(), ("benchmark", "benchmark")
    return {new: by_model[old] for new, old in pairs if old in by_model}


def by_row(table: pd.DataFrame) -> Figures:
    """Return a table of numbers by row and column, with None for what is missing or infinite, as in JSON."""
    cells = table.to_numpy(object, copy=True)
    cells[~np.isfinite(table.to_numpy(float))] = None
    names, rows = table.columns.tolist(), zip(table.index, cells.tolist(), strict=True)
    return {label: dict(zip(names, row, strict=True)) for label, row in rows}
