"""Is it luck? Tests and intervals of a result, with lags that follow its own horizon."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from quantml import metrics
from quantml.errors import InputError
from quantml.metrics.backtest_evaluation import BacktestEvaluation
from quantml.metrics.forecast_evaluation import ForecastEvaluation
from quantml.metrics.regimes import By
from quantml.report.verdict import too_few_episodes
from quantml.text import ascii_signs, counted, model_table, term, text_list


@dataclass(frozen=True, eq=False, repr=False)
class Luck:
    """Tests and intervals on the rows of `result.scores` or `result.performance`.

    NaN means that the sample is too short to test. So does a yes-or-no outcome or a class with fewer than ten
    separate episodes, however many dates they cover: its p-values and the bounds of its intervals are NaN.
    """

    _forecasting: ForecastEvaluation
    _trading: BacktestEvaluation | None
    _models_tried: int

    @property
    def forecasts(self) -> pd.DataFrame:
        """By model, the p-values that apply. None allows for the other models tried, but the last.

        `diebold_mariano_p` (two-sided) and `clark_west_p` are against the benchmark; `pesaran_timmermann_p`
        and a panel's `rank_ic_p` are against chance. With `confidence_set_p` above 0.1, a model or the
        `benchmark` is in the 90% model confidence set.
        """
        return self._forecasting.tests

    @property
    def intervals(self) -> pd.DataFrame:
        """By model, `auc` and `brier_gap` (Brier less the benchmark's), with 95% `_low` and `_high`."""
        return self._forecasting.intervals

    @property
    def strategies(self) -> pd.DataFrame:
        """By strategy, a year and after costs.

        `sharpe` and `sharpe_gap` (over the benchmark's) have a 95% `_low` and `_high`. Then come the
        `certainty_equivalent_gain`, `cagr_over_constant_mix` (its own mean weights or, if its assets come and
        go, the benchmark at its mean net exposure), `probabilistic_sharpe`, and `deflated_sharpe`, which
        counts `result.trials` or else the result's own models. Last are
        `gross_cagr`, `cost`, `cost_bps`, `break_even_bps` and mean exposures.
        """
        return self._traded.evidence.join(self._traded.costs)

    @property
    def relative(self) -> pd.DataFrame:
        """By strategy and a year, against the benchmark.

        The columns are `excess_return` (the gap in compounded return), `tracking_error`, `information_ratio`,
        `alpha`, its Newey-West `alpha_t`, and `beta`.
        """
        return self._traded.relative

    @property
    def selection(self) -> pd.Series:
        """The count of `trials`; and of this result's strategies, `spa_p` and `overfitting_probability`."""
        return self._traded.selection

    def episodes(self, model: str | None = None) -> pd.DataFrame:
        """List each episode of the event, and how early it was predicted.

        Parameters
        ----------
        model : str, optional
            By default the best.

        Returns
        -------
        DataFrame
            As from `qm.metrics.episodes`. If the target looks ahead at a yes-or-no series, each of its spells
            has a row, and the `lead` counts that series' periods from the first prediction to the `onset`.
        """
        return self._forecasting.episodes(self._forecasting.pick(model))

    def false_alarms(self, model: str | None = None) -> pd.DataFrame:
        """List each run of false alarms.

        Parameters
        ----------
        model : str, optional
            By default the best.

        Returns
        -------
        DataFrame
            As from `qm.metrics.false_alarms`.
        """
        return self._forecasting.false_alarms(self._forecasting.pick(model))

    def scores_by(self, by: By) -> pd.DataFrame:
        """Score the forecasts within each part of history.

        Parameters
        ----------
        by : str, list or Series
            "year", "decade", the dates on which parts begin, or a Series of regimes by date.

        Returns
        -------
        DataFrame
            The columns of `result.scores`, by (part, model).
        """
        return self._forecasting.scores_by(by)

    def performance_by(self, by: By) -> pd.DataFrame:
        """Measure the backtests within each part of history.

        Parameters
        ----------
        by : str, list or Series
            "year", "decade", the dates on which parts begin, or a Series of regimes by date.

        Returns
        -------
        DataFrame
            The columns of `result.performance` without turnover, by (part, strategy).
        """
        traded = self._traded
        own = traded.returns[list(traded.backtests)]
        return metrics.score_by(metrics.return_table, by, own, cash=traded.cash, benchmark=traded.benchmark)

    @property
    def _traded(self) -> BacktestEvaluation:
        if self._trading is None:
            raise InputError("This result has no returns. Give the study portfolio=qm.Portfolio(...).")
        return self._trading

    def __repr__(self) -> str:
        parts = [
            f"{title}\n{model_table(table)}\n{text_list([note, *_meanings(table)])}"
            for title, table, note in self._tables()
        ]
        return "\n\n".join([text_list(self._notes), *parts]).strip()

    def _repr_html_(self) -> str:
        from quantml.report.blocks import Block, Notes, side_by_side
        from quantml.report.page import fragment

        blocks: list[Block] = [Notes("Forecasts", self._notes)] if self._notes else []
        blocks += [block for table in self._tables() for block in side_by_side(*table)]
        return fragment("Is it luck?", blocks)

    @property
    def _notes(self) -> list[str]:
        sentence = too_few_episodes(self._forecasting)
        if not sentence:
            return []
        traded = "The strategies trade on the same episodes, so their figures below overstate the evidence."
        return [sentence] if self._trading is None else [sentence, traded]

    def _tables(self) -> Iterator[tuple[str, pd.DataFrame, str]]:
        """Each table with its title, and what it makes of the other trials."""
        if not self._notes:
            tried = counted(self._models_tried, "trial")
            note = f"These do not allow for other trials. The report's verdict allows for {tried}."
            yield "Forecasts (p-values)", self.forecasts, note
        if self._trading is not None:
            trials = counted(self._trading.trial_count, "trial")
            note = f"Ranges are 95% intervals for one strategy. The deflated Sharpe ratio counts {trials}."
            yield "Strategies", self._trading.evidence, note


def _meanings(table: pd.DataFrame) -> list[str]:
    """What each p-value and probability says, which its name does not."""
    return [f"{name}: {ascii_signs(term(name).meaning)}." for name in table.filter(regex="_(p|sharpe)$")]
