"""What a study returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantml.errors import InputError
from quantml.notes import Note
from quantml.report.forecasting import Forecasting
from quantml.report.trading import Trading
from quantml.results import effects, views
from quantml.results.explanation import Explanation
from quantml.results.luck import Luck

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest
    from quantml.results.plots import ResultPlots
    from quantml.walkforward.loop import Run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A study's forecasts, scores and backtests. Rows are indexed by `decided_at`, and `entity` for a panel.

    forecasts: a column per model, from the first fit on. A binary classifier gives the probability of class
        1; with more classes the columns are (model, class).
    outcomes: what followed each decision, in the latest vintage; missing while it is unknown.
    provisional: which outcomes have not settled yet. They are left out of every score, test and figure.
    benchmark: the forecast to beat, by default the mean or base rate of each fit's training window.
    features: the features as first seen, on every row, those before the first fit included.
    folds: by (model, fitted_at), each fit's training rows, flags and chosen settings.
    weights: by model, the target weights of each decision.
    backtests: by model; `passive` is buy-and-hold, or the equal-weighted universe, over the same dates.
    inputs, assumptions: the data that was read, and all that the result takes on trust.
    horizon: how many decision dates one outcome spans.
    signals: the models that are raw signals, which get only scores of rank and direction.
    trials: the annual Sharpe ratios of all recorded trials, this result's included, for the deflated Sharpe.
    benchmark_text: what the benchmark is, if the study named one.
    spells: the `name`, `start` and `end` of each spell of a yes-or-no series that the target looks ahead at.
    """

    title: str
    target: str
    task: str
    horizon: int
    threshold: float
    signals: tuple[str, ...]
    forecasts: pd.DataFrame
    outcomes: pd.Series
    provisional: pd.Series
    benchmark: pd.Series | pd.DataFrame
    features: pd.DataFrame
    folds: pd.DataFrame
    weights: dict[str, Any]
    backtests: dict[str, Backtest]
    passive: Backtest | None
    inputs: pd.DataFrame
    assumptions: list[str]
    runs: dict[str, Run] = field(default_factory=dict)
    trials: tuple[float, ...] = ()
    benchmark_text: str = ""
    spells: pd.DataFrame = field(default_factory=pd.DataFrame)
    _saved: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)  # a loaded result's, for `runs`
    _scores_provisional: bool = False  # true of results saved by the first release, which scored every row

    @property
    def scores(self) -> pd.DataFrame:
        """Model by metric, with a `benchmark` row, all on the same rows."""
        return self._forecasting.scores

    @property
    def performance(self) -> pd.DataFrame:
        """Backtest by return statistic, with `passive` as the `benchmark` row; empty without a portfolio."""
        return pd.DataFrame() if self._trading is None else self._trading.performance

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """All models in one table, best first: the main scores, returns and counts of fits.

        Of its `fits`, `flagged` forecast a base rate, and `at_edge` chose a setting at the edge of a grid.
        """
        given = self._forecasting
        tables = [
            self.scores[
                list(
                    dict.fromkeys([given.measure, "rmse" if given.is_amount and not given.signals else "auc"])
                )
            ]
        ]
        if self._trading is not None:
            tables.append(self.performance[["cagr", "sharpe", "max_drawdown"]])
        if len(self.folds):
            marks = {
                "fits": True,
                "flagged": self.folds["flag"] != "",
                "at_edge": self.folds["at_edge"] != "",
            }
            tables.append(pd.DataFrame(marks).groupby(level="model").sum())
        return pd.concat(tables, axis=1).loc[[*given.ranking, "benchmark"]].rename_axis("model")

    @property
    def luck(self) -> Luck:
        """Is it luck? Tests, intervals, episodes and scores by sub-period."""
        return Luck(self._forecasting, self._trading)

    @property
    def plot(self) -> ResultPlots:
        """Each figure by name, as in `result.plot.roc(ax)`."""
        from quantml.results.plots import ResultPlots

        return ResultPlots(self._forecasting, self._trading, self._learnt, _explain=self.explain)

    def explain(self, model: str | None = None) -> Explanation:
        """What a fitted model has learnt; by default the best of them."""
        given = self._forecasting
        if model is None:
            model = next((name for name in given.ranking if name in self._fitted), None)
        model = given.pick(model)
        if model not in self._fitted:
            raise InputError(f"{model!r} is not fitted, so there is nothing to explain. Name an estimator.")
        return self._explanations[model]

    def report(self, path: str | Path) -> Path:
        """Write the report, one HTML file that needs no network. Returns `path`."""
        from quantml.report.page import write

        return write(views.page(self), path)

    def save(self, folder: str | Path) -> Path:
        """Write the result into a folder, in place of any earlier one and its report. Returns `folder`.

        `metrics.json` has the scores and performance by model. `forecasts.parquet`, `weights.parquet` and
        `returns.parquet` have a column per model, and the last two are empty without a portfolio.
        `result.zip` has the rest for `load`, including the features. Other files are left alone.
        """
        from quantml.results import storage

        folder = Path(folder).expanduser()
        storage.save(self, folder)
        return folder

    @classmethod
    def load(cls, folder: str | Path) -> Result:
        """A saved result, with the same scores and report. It lacks estimators and tables by asset."""
        from quantml.results import storage

        return cls(**storage.load(Path(folder).expanduser()))

    def __repr__(self) -> str:
        return views.text(self)

    def _repr_html_(self) -> str:
        return views.notebook(self)

    def with_history(self, trials: tuple[float, ...], notes: Sequence[Note]) -> Result:
        """Return a copy that knows the recorded trials and starts with these notes. For `quantml.records`."""
        return self._with_history(trials, [str(note) for note in notes])

    def _with_history(self, trials: tuple[float, ...], notes: Sequence[str]) -> Result:
        """A copy that knows the recorded trials, with these notes as its first assumptions."""
        informed = replace(self, trials=trials, assumptions=[*notes, *self.assumptions])
        vars(informed)["_forecasting"] = self._forecasting  # depends on neither, and is slow to score again
        return informed

    @cached_property
    def _scored_outcomes(self) -> pd.Series:
        if self._scores_provisional or not self.provisional.any():
            return self.outcomes
        return self.outcomes.mask(self.provisional.to_numpy())

    @cached_property
    def _forecasting(self) -> Forecasting:
        given = {one.name: getattr(self, one.name) for one in fields(Forecasting)}
        return Forecasting(**given | {"outcomes": self._scored_outcomes})

    @cached_property
    def _trading(self) -> Trading | None:
        if self.passive is None:
            return None
        is_universe = any(one.ndim > 1 and one.shape[1] > 1 for one in self.weights.values())
        return Trading(
            backtests=self.backtests,
            benchmark=self.passive.returns,
            benchmark_turnover=self.passive.turnover,
            against="the equal-weighted universe" if is_universe else "buy-and-hold",
            trials=self.trials,
        )

    @property
    def _fitted(self) -> list[str]:
        return list(self.runs or self._saved)

    @cached_property
    def _explanations(self) -> dict[str, Explanation]:
        return {
            name: Explanation(
                name, self.runs.get(name), self._saved.get(name, {}), self.features, self._scored_outcomes
            )
            for name in self._fitted
        }

    def _learnt(self, model: str) -> dict[str, pd.DataFrame]:
        return self._explanations[model]._tables if model in self._fitted else {}

    def _shown(self, model: str) -> dict[str, pd.DataFrame]:
        """All the tables of a model that the report draws, and that are therefore saved."""
        return self._learnt(model) | self._effects.get(model, {}) if self.runs else self._saved[model]

    @cached_property
    def _effects(self) -> dict[str, effects.Tables]:
        ranked = {name: self.runs[name] for name in self._forecasting.ranking if name in self.runs}
        return effects.measure(ranked, self._scored_outcomes)
