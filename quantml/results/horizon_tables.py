"""What the tables and figures of several horizons share."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from quantml.results.contents import Contents


def on_shared_periods(results: Mapping[int, Contents]) -> dict[int, Contents]:
    """The results with outcomes only for the periods that all have scored; as they are if there are none."""
    scored = (set(result.periods[result.forecast_evaluation.is_scored]) for result in results.values())
    shared = list(set.intersection(*scored))
    return {
        n: replace(result, outcomes=result.outcomes.where(result.periods.isin(shared))) if shared else result
        for n, result in results.items()
    }


def by_days_to_release(results: Mapping[int, Contents]) -> pd.DataFrame:
    """See `HorizonResults.by_days_to_release`."""
    tables = {n: result.by_days_to_release() for n, result in on_shared_periods(results).items()}
    return pd.concat(tables, names=["horizon"])


def ranking(results: Mapping[int, Contents]) -> list[str]:
    """The models, by their mean rank over the horizons."""
    orders = [result.forecast_evaluation.ranking for result in results.values()]
    return sorted(orders[0], key=lambda name: sum(order.index(name) for order in orders))


def has_paths(results: Mapping[int, Contents]) -> bool:
    """Whether all horizons forecast the same amount of each period, so that one line shows the outcome."""
    evaluation = next(iter(results.values())).forecast_evaluation
    is_point = evaluation.is_amount and not evaluation.levels and evaluation.signals != evaluation.models
    if evaluation.is_panel or not is_point:
        return False
    values = by_period(results).groupby("period")["outcome"].nunique()
    return bool(values.max() == 1)


def by_period(results: Mapping[int, Contents]) -> pd.DataFrame:
    """The `period` and `outcome` of every row, one horizon after another."""
    return pd.concat(
        pd.DataFrame({"period": result.periods, "outcome": result.outcomes}) for result in results.values()
    )
