"""Trading each model's forecasts."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock.periods import Days
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.portfolio.result import Backtest
from quantml.walkforward.forecasts import Forecasts


def target_weights(study: Spec, dataset: Dataset, forecasts: Forecasts) -> pd.Series | pd.DataFrame:
    """What the study's sizing rule asks for: a Series by decision, or a frame of decision by asset."""
    assert study.portfolio is not None
    return study.portfolio.weights(_signal(forecasts))


def trade(
    study: Spec, dataset: Dataset, by_model: dict[str, Forecasts]
) -> tuple[dict[str, Backtest], Backtest | None]:
    """Each model's backtest, and that of holding the whole universe. Without a portfolio there are none."""
    portfolio = study.portfolio
    if portfolio is None:
        return {}, None
    backtests = {name: portfolio.run(_signal(one), study.fill) for name, one in by_model.items()}
    rows = next(iter(by_model.values()))
    everyone = replace(rows, values=np.ones((len(rows.grid), 1)), classes=None)
    return backtests, portfolio.benchmark(_signal(everyone), study.fill)


def fill_days(study: Spec, dataset: Dataset, days: Days) -> Days:
    """Return the day of the close at which each of these decisions fills; NEVER past the data."""
    assert study.portfolio is not None
    return study.portfolio.fill_days(days, study.fill)


def _signal(forecasts: Forecasts) -> Any:
    return forecasts.grid.spread(forecasts.scores)
