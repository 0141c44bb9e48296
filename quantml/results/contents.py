"""What a result holds, and what follows from it. `Result` adds the ways to show it and to save it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantml import metrics
from quantml.clock.periods import NEVER, to_days
from quantml.errors import InputError
from quantml.metrics import timeliness
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.metrics.forecast_evaluation import ForecastEvaluation
from quantml.metrics.quantile_evaluation import QuantileEvaluation
from quantml.notes import Note, sentences
from quantml.results import effects
from quantml.results.explanation import Explanation
from quantml.results.luck import Luck
from quantml.walkforward.forecasts import Kind

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest
    from quantml.results.periods import RowPeriods
    from quantml.results.plots import ResultPlots
    from quantml.walkforward.loop import Run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contents:
    """The fields and tables of a `Result`, which describes those that users read."""

    title: str
    target: str
    task: str
    horizon: int
    threshold: float
    kinds: dict[str, Kind]
    forecasts: pd.DataFrame
    outcomes: pd.Series
    provisional: pd.Series
    benchmark: pd.Series | pd.DataFrame
    features: pd.DataFrame
    folds: pd.DataFrame
    backtests: dict[str, Backtest]
    passive: Backtest | None
    inputs: pd.DataFrame
    notes: tuple[Note, ...]
    runs: dict[str, Run] = field(default_factory=dict)
    trials: tuple[float, ...] = ()
    forecast_trials: int = 0
    benchmark_text: str = ""
    spells: pd.DataFrame = field(default_factory=pd.DataFrame)
    row_periods: RowPeriods | None = None
    saved_tables: dict[str, effects.Tables] = field(default_factory=dict)  # a loaded result's, for `runs`
    sort_groups: int = 5
    is_return: bool = False  # whether the outcomes are returns
    scores_provisional: bool = False  # true of results saved by the first release, which scored every row

    @property
    def signals(self) -> tuple[str, ...]:
        """The models that are raw signals, which get only scores of rank and direction."""
        return tuple(self.forecast_evaluation.signals)

    @property
    def periods(self) -> pd.Series:
        """By row, the period that it forecasts: the last of its window. NaT if that is not yet known."""
        return self._row_periods.periods(self.outcomes.index)

    @property
    def released_at(self) -> pd.Series:
        """By row, the date of its period's first release. NaT if that is unknown, and for market data."""
        return self._row_periods.released_at(self.outcomes.index)

    @property
    def _row_periods(self) -> RowPeriods:
        if self.row_periods is None:
            raise InputError("This result was saved without its periods. Run the study again.")
        return self.row_periods

    @cached_property
    def assumptions(self) -> list[str]:
        """The `notes` as sentences. One that holds for several inputs or models is said once."""
        return sentences(self.notes)

    @cached_property
    def weights(self) -> dict[str, pd.Series | pd.DataFrame]:
        """By model, the target weights: by `decided_at`, with a column per asset if there are several.

        They are shares of wealth, and are built on first use.
        """
        return {name: backtest.targets for name, backtest in self.backtests.items()}

    @property
    def scores(self) -> pd.DataFrame:
        """Model by metric, with a `benchmark` row, all on the same rows."""
        return self.forecast_evaluation.scores

    @property
    def performance(self) -> pd.DataFrame:
        """Backtest by return statistic, with `passive` as the `benchmark` row; empty without a portfolio."""
        return pd.DataFrame() if self.backtest_evaluation is None else self.backtest_evaluation.performance

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """All models in one table, best first: the main scores, returns and counts of fits.

        Of its `fits`, `flagged` forecast a base rate, and `at_edge` chose a value at the edge of a grid.
        """
        evaluation = self.forecast_evaluation
        second = evaluation.error if evaluation.is_amount and not self.signals else "auc"
        tables = [self.scores[list(dict.fromkeys([evaluation.measure, second]))]]
        tables.append(self.scores.filter(["coverage"]))
        if self.backtest_evaluation is not None:
            tables.append(self.performance[["cagr", "sharpe", "max_drawdown"]])
        if len(self.folds):
            marks = {
                "fits": True,
                "flagged": self.folds["flag"] != "",
                "at_edge": self.folds["at_edge"] != "",
            }
            tables.append(pd.DataFrame(marks).groupby(level="model").sum())
        return pd.concat(tables, axis=1).loc[[*evaluation.ranking, "benchmark"]].rename_axis("model")

    def relative_rmse(self, against: str = "benchmark") -> pd.DataFrame:
        """Compare every model's errors with those of one, on the same rows.

        Parameters
        ----------
        against : str
            A model's name, or "benchmark".

        Returns
        -------
        DataFrame
            By model: the `rmse` (of probabilities, the root of the Brier score), the `relative_rmse`, the
            two-sided `diebold_mariano_p` and the number of rows `n`. Raw signals have no errors.
        """
        if self.quantiles:
            raise InputError("Quantiles are not judged by squared error. Use relative_pinball().")
        return self.forecast_evaluation.relative_errors(against)

    def relative_pinball(self, against: str = "benchmark") -> pd.DataFrame:
        """Compare every model's quantiles with those of one, on the same rows.

        Parameters
        ----------
        against : str
            A model's name, or "benchmark".

        Returns
        -------
        DataFrame
            By model: the mean `pinball` loss, the `relative_pinball`, the two-sided `diebold_mariano_p` and
            the number of rows `n`.
        """
        return self._quantile_evaluation.relative_errors(against)

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The quantiles that are forecast, in rising order; empty for any other study."""
        return self.forecast_evaluation.levels

    def by_quantile(self) -> pd.DataFrame:
        """Score each quantile on its own.

        Returns
        -------
        DataFrame
            By (quantile, model): `pinball`, `pinball_skill`, the share of outcomes at or `below` it,
            the two-sided `diebold_mariano_p` against the benchmark, and the number of rows `n`.
        """
        return self._quantile_evaluation.by_quantile

    @property
    def _quantile_evaluation(self) -> QuantileEvaluation:
        if not isinstance(self.forecast_evaluation, QuantileEvaluation):
            raise InputError("This result has no quantiles. Give the study quantiles=[0.05, 0.5, 0.95].")
        return self.forecast_evaluation

    def by_days_to_release(self) -> pd.DataFrame:
        """Measure accuracy as the outcome's first release comes nearer.

        Rows are grouped in steps of the time between decisions, and a group is named by its median.

        Returns
        -------
        DataFrame
            By (days_to_release, model), the `rmse`, the `relative_rmse` and the number of rows `n`.
            Quantiles have `pinball` and `relative_pinball` instead.
        """
        if not self.has_releases:
            raise InputError(
                "No scored row has a date of release. Forecast a series that is published after its period, "
                "with qm.ahead, and import its vintages."
            )
        scored = self.forecast_evaluation.is_scored
        released_at = to_days(self.released_at[scored], allow_missing=True)
        losses = self.forecast_evaluation.row_losses()[released_at < NEVER]
        decided_at = to_days(losses.index.get_level_values(0))
        error = self.forecast_evaluation.error
        return timeliness.by_days_to_release(losses, decided_at, released_at[released_at < NEVER], error)

    @property
    def has_releases(self) -> bool:
        """For the package's own use: whether some scored row's period has a date of first release."""
        if self.row_periods is None or self.row_periods.released is None:
            return False
        return bool(self.released_at[self.forecast_evaluation.is_scored].notna().any())

    @property
    def luck(self) -> Luck:
        """Is it luck? Tests, intervals, episodes and scores by sub-period."""
        return Luck(self.forecast_evaluation, self.backtest_evaluation, self.models_tried)

    @property
    def models_tried(self) -> int:
        """For the package's own use: the trials that the verdict on the forecasts allows for."""
        return max(len(self.kinds), len(self.trials), self.forecast_trials)

    @property
    def plot(self) -> ResultPlots:
        """Each figure by name, as in `result.plot.roc(ax)`."""
        from quantml.results.plots import ResultPlots

        evaluations = self.forecast_evaluation, self.backtest_evaluation
        return ResultPlots(
            *evaluations,
            self._learnt,
            self.spells,
            self.sort_groups,
            "return" if self.is_return else "outcome",
            _explain=self.explain,
        )

    def attribution(self, by: str = "asset", *, model: str | None = None, **options: Any) -> pd.DataFrame:
        """Split a strategy's return in each period into parts that add up to it.

        Parameters
        ----------
        by : {"asset", "group", "leg", "factor"}
        model : str, optional
            By default the best.
        **options
            `groups`, `factors`, `cash` and `linked`, as in `qm.metrics.attribution`.

        Returns
        -------
        DataFrame
            Period by part, as decimals.
        """
        return metrics.attribution(self._backtest(model), by, **options)

    def cost_curve(
        self, cost_bps: Iterable[float] | None = None, *, model: str | None = None
    ) -> pd.DataFrame:
        """Price a strategy's trades at other costs, which is no new trial.

        Parameters
        ----------
        cost_bps : iterable of float, optional
            By default from 0 to 100 basis points.
        model : str, optional
            By default the best.

        Returns
        -------
        DataFrame
            As from `qm.metrics.cost_curve`.
        """
        return metrics.cost_curve(self._backtest(model), cost_bps)

    def capacity_curve(
        self, capital: Iterable[float] | None = None, *, model: str | None = None
    ) -> pd.DataFrame:
        """Price a strategy's trades at other sizes, which is no new trial.

        Parameters
        ----------
        capital : iterable of float, optional
            By default from a tenth to 100 times the portfolio's own.
        model : str, optional
            By default the best.

        Returns
        -------
        DataFrame
            As from `qm.metrics.capacity_curve`.
        """
        return metrics.capacity_curve(self._backtest(model), capital)

    def _backtest(self, model: str | None) -> Backtest:
        if not self.backtests:
            raise InputError("This result has no returns. Give the study portfolio=qm.Portfolio(...).")
        return self.backtests[self.forecast_evaluation.pick(model)]

    def explain(self, model: str | None = None) -> Explanation:
        """Return what a fitted model has learnt.

        Parameters
        ----------
        model : str, optional
            Its name in the study; by default the best of the fitted models.

        Returns
        -------
        Explanation
            Its coefficients or importances by refit, its estimators, and out-of-sample diagnostics.
        """
        if model is None:
            fitted = (name for name in self.forecast_evaluation.ranking if name in self._explanations)
            model = next(fitted, None)
        model = self.forecast_evaluation.pick(model)
        if model not in self._explanations:
            raise InputError(f"{model!r} is not fitted, so there is nothing to explain. Name an estimator.")
        return self._explanations[model]

    @cached_property
    def forecast_evaluation(self) -> ForecastEvaluation:
        """For the package's own use: the scores and tests of the forecasts."""
        kind = Kind.MEAN if self.task == "regression" else Kind.PROBABILITY
        kind = next((own for own in self.kinds.values() if own in (Kind.CLASSES, Kind.QUANTILES)), kind)
        return (QuantileEvaluation if kind is Kind.QUANTILES else ForecastEvaluation)(
            outcomes=self._settled_outcomes,
            forecasts=self.forecasts,
            benchmark=self.benchmark,
            kinds=self.kinds,
            kind=kind,
            threshold=self.threshold,
            horizon=self.horizon,
            is_benchmark_named=bool(self.benchmark_text),
            spells=self.spells,
            periods=self.periods if len(self.spells) and self.row_periods else None,
        )

    @cached_property
    def backtest_evaluation(self) -> BacktestEvaluation | None:
        """For the package's own use: the statistics and tests of the backtests, if there are any."""
        if self.passive is None:
            return None
        axes = (backtest.target_axes for backtest in self.backtests.values())
        is_universe = any(len(own) > 1 and len(own[1]) > 1 for own in axes)
        return BacktestEvaluation(
            backtests=self.backtests,
            benchmark=self.passive.returns,
            benchmark_turnover=self.passive.turnover,
            against=self.passive.name or ("the equal-weighted universe" if is_universe else "buy-and-hold"),
            is_benchmark_named=bool(self.passive.name),
            trials=self.trials,
        )

    @cached_property
    def model_tables(self) -> dict[str, effects.Tables]:
        """For the package's own use: by fitted model, best first, the tables that are drawn and saved."""
        names = [name for name in self.forecast_evaluation.ranking if name in self._explanations]
        if not self.runs:
            return {name: self.saved_tables[name] for name in names}
        measured = effects.measure({name: self.runs[name] for name in names}, self._settled_outcomes)
        return {name: self._learnt(name) | measured.get(name, {}) for name in names}

    @cached_property
    def _settled_outcomes(self) -> pd.Series:
        if self.scores_provisional or not self.provisional.any():
            return self.outcomes
        return self.outcomes.mask(self.provisional.to_numpy())

    @cached_property
    def _explanations(self) -> dict[str, Explanation]:
        return {
            name: Explanation(
                name,
                self.runs.get(name),
                self.saved_tables.get(name, {}),
                self.features,
                self._settled_outcomes,
                self.horizon,
            )
            for name in self.runs or self.saved_tables
        }

    def _learnt(self, model: str) -> effects.Tables:
        return self._explanations[model].tables if model in self._explanations else {}
