"""Trading each model's forecasts."""

import pandas as pd

from quantml.clock.periods import Days
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.portfolio.portfolio import Trader
from quantml.portfolio.result import Backtest
from quantml.portfolio.weights import Weights
from quantml.walkforward.forecasts import Forecasts


def target_weights(study: Spec, dataset: Dataset, forecasts: Forecasts) -> pd.Series | pd.DataFrame:
    """Return what the sizing rule asks for: a Series by decision, or a frame of decision by asset."""
    return _weights(_trader(study, dataset, forecasts.grid.days), forecasts).to_pandas()


def trade(
    study: Spec, dataset: Dataset, by_model: dict[str, Forecasts]
) -> tuple[dict[str, Backtest], Backtest | None]:
    """Return each model's backtest, and that of the benchmark; none without a portfolio."""
    if study.portfolio is None:
        return {}, None
    grid = next(iter(by_model.values())).grid
    trader = _trader(study, dataset, grid.days)
    backtests = {name: trader.run(_weights(trader, forecasts)) for name, forecasts in by_model.items()}
    return backtests, trader.hold_rows(grid)


def fill_days(study: Spec, dataset: Dataset, days: Days) -> Days:
    """Return the day of the close at which each of these decisions fills; NEVER past the data."""
    return _trader(study, dataset, days).fill_days()


def _trader(study: Spec, dataset: Dataset, days: Days) -> Trader:
    assert study.portfolio is not None
    return Trader(study.portfolio, days, study.fill, dataset.timetable.markets)


def _weights(trader: Trader, forecasts: Forecasts) -> Weights:
    return trader.size_rows(trader.portfolio.sizing, forecasts.grid, forecasts.scores)
