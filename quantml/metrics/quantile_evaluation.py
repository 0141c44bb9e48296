"""The scores of forecasts of quantiles, and the evidence that they beat the benchmark."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.metrics.forecast_evaluation import ForecastEvaluation
from quantml.metrics.quantiles import pinball_losses, quantile_scores
from quantml.metrics.scored_rows import Block
from quantml.walkforward.forecasts import Levels


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileEvaluation(ForecastEvaluation):
    """The forecasts have columns of (model, quantile), and every loss is the mean pinball loss."""

    error: ClassVar[str] = "pinball"

    @property
    def levels(self) -> Levels:
        return tuple(self.benchmark.columns)

    @property
    def is_event(self) -> bool:
        return False

    @property
    def has_direction(self) -> bool:
        return False

    @property
    def skill(self) -> str:
        return "pinball_skill"

    @cached_property
    def denoised(self) -> pd.DataFrame:
        """No score of a quantile depends on its sign or its order among the rows."""
        return self.forecasts

    @cached_property
    def by_quantile(self) -> pd.DataFrame:
        """By (quantile, model), each quantile's own scores and test, all on the scored rows."""
        tables = {}
        for level in self.levels:
            forecasts = self.forecasts.xs(level, axis=1, level=1, drop_level=False)
            own = replace(
                self, outcomes=self.scored_outcomes, forecasts=forecasts, benchmark=self.benchmark[[level]]
            )
            tests = own.relative_errors("benchmark")["diebold_mariano_p"]
            scores = own.scores.rename(columns={"coverage": "below"})
            tables[level] = scores[["pinball", "pinball_skill", "below"]].join(tests).assign(n=self.count)
        return pd.concat(tables, names=["quantile"])

    @property
    def intervals(self) -> NoReturn:
        raise InputError("These intervals are of the AUC, which quantiles lack. See result.luck.forecasts.")

    def _score(self, outcomes: pd.Series, forecasts: pd.DataFrame, benchmark: pd.DataFrame) -> pd.DataFrame:
        return quantile_scores(outcomes, forecasts, benchmark)

    def _losses(self, block: Block) -> pd.DataFrame:
        def losses(table: pd.DataFrame) -> Floats:
            return pinball_losses(block.outcomes.to_numpy(), table.to_numpy(), self.levels).mean(axis=1)

        named = {name: block.forecasts[name] for name in self.models} | {"benchmark": block.benchmark}
        return pd.DataFrame({name: losses(table) for name, table in named.items()}, block.outcomes.index)

    def _pair(self, model: str) -> NoReturn:
        raise InputError("This needs one forecast a row, but the study forecasts quantiles.")

    @property
    def _test_names(self) -> list[str]:
        return ["diebold_mariano_p"]

    def _tests(self, model: str) -> dict[str, float]:
        return {"diebold_mariano_p": self._equal_loss_p(model, "benchmark") if self.count else np.nan}
