"""Trading each model's forecasts."""

import pandas as pd

from quantml.clock.periods import Days
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.features.grid import Grid
from quantml.portfolio.ranking import LongOnly, TopN
from quantml.portfolio.result import Backtest
from quantml.portfolio.rule import Reads, reads
from quantml.portfolio.stepping import Books
from quantml.portfolio.trader import Trader
from quantml.portfolio.weights import Weights
from quantml.walkforward.forecasts import Forecasts


def target_weights(
    study: Spec, dataset: Dataset, forecasts: Forecasts, books: Books | None = None, *, is_extra: bool = False
) -> pd.Series | pd.DataFrame:
    """Return what the sizing rule asks for: a Series by decision, or a frame of decision by asset.

    A rule that reads its holdings takes them from `books`, or leaves them there if it is empty. `is_extra`
    marks the last decision as one between those of the schedule, at which stops stay in force.
    """
    trader = trader_of(study, dataset, forecasts.grid.days, books)
    weights = _weights(trader, forecasts)
    table = weights.to_pandas()
    if is_extra and len(stopped := trader.stopped(weights)):
        table.loc[table.index[-1] if table.ndim == 1 else (table.index[-1], stopped)] = 0.0
    return table


def trade(
    study: Spec, dataset: Dataset, by_model: dict[str, Forecasts]
) -> tuple[dict[str, Backtest], Backtest | None]:
    """Return each model's backtest, and that of the benchmark; none without a portfolio."""
    if study.portfolio is None:
        return {}, None
    grid = next(iter(by_model.values())).grid
    trader = trader_of(study, dataset, grid.days)
    backtests = {name: trader.run(_weights(trader, forecasts)) for name, forecasts in by_model.items()}
    return backtests, trader.hold_rows(grid)


def sort_groups(study: Spec, grid: Grid) -> int:
    """Return how many quantiles figures should show, so that the top one is what the portfolio buys."""
    rule: object = study.portfolio and study.portfolio.sizing
    while hasattr(rule, "rule"):  # one that adjusts another
        rule = rule.rule
    if isinstance(rule, LongOnly):
        return int(rule.quantiles)
    groups = round(len(grid) / max(len(grid.days), 1) / rule.n) if isinstance(rule, TopN) else 0
    return groups if 2 <= groups <= 20 else 5


def fill_days(study: Spec, dataset: Dataset, days: Days) -> Days:
    """Return the day of the close at which each of these decisions fills; NEVER past the data."""
    return trader_of(study, dataset, days).fill_days()


def trader_of(study: Spec, dataset: Dataset, days: Days, books: Books | None = None) -> Trader:
    """Return the study's portfolio on these decision days."""
    assert study.portfolio is not None
    timetable, is_stepwise = dataset.timetable, reads(study.portfolio.sizing) > Reads.FORECASTS
    closes_differ = is_stepwise and timetable.same_close and timetable.same_closes(study).is_mixed
    return Trader(study.portfolio, days, study.fill, timetable.markets, closes_differ, books)


def _weights(trader: Trader, forecasts: Forecasts) -> Weights:
    return trader.size_rows(trader.portfolio.sizing, forecasts.grid, forecasts.scores)
