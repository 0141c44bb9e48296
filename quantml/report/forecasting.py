"""Forecasts beside their outcomes, and the evidence that they beat the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.metrics import classes, events, overlap
from quantml.metrics.ranks import denoise, rounding_error
from quantml.metrics.regimes import count_episodes
from quantml.metrics.rows import date_codes

FEWEST_EPISODES = 10  # with fewer, a test mostly measures how long each episode lasted


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecasting:
    """The arguments of `metrics.score_table`, all on one index of dates or of (date, entity).

    `spells` has the `name`, `start` and `end` of each spell of the event itself, for shading.
    `benchmark_text` describes a benchmark that the user named; it is empty for the running mean or base rate.
    """

    outcomes: pd.Series
    forecasts: pd.DataFrame
    benchmark: pd.Series | pd.DataFrame
    task: str
    threshold: float = 0.5
    signals: tuple[str, ...] = ()
    horizon: int = 1
    spells: pd.DataFrame = field(default_factory=pd.DataFrame)
    benchmark_text: str = ""

    @property
    def models(self) -> list[str]:
        """The models' names, in the order given."""
        return list(self.forecasts.columns.unique(0))

    @property
    def is_panel(self) -> bool:
        """Whether a date has several entities."""
        return self.outcomes.index.nlevels > 1

    @property
    def is_multiclass(self) -> bool:
        """Whether there are more than two classes."""
        return self.forecasts.columns.nlevels > 1

    @cached_property
    def is_event(self) -> bool:
        """Whether the outcome is yes or no, be it forecast by a classifier or by a regression."""
        if self.task == "classification":
            return not self.is_multiclass
        return bool(len(self._known)) and events.is_binary(self._known)

    @property
    def is_amount(self) -> bool:
        """Whether the outcome is a quantity, such as a return."""
        return not (self.is_event or self.is_multiclass)

    @property
    def has_direction(self) -> bool:
        """Whether scores of direction mean anything: not for an amount that is always of one sign."""
        return not self.is_amount or 0 < self.scores["always_up"].iloc[0] < 1

    @cached_property
    def dates(self) -> pd.Index:
        """The distinct decision dates."""
        return date_codes(self.outcomes.index)[1]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Model by metric, with a `benchmark` row."""
        return self._score(self.outcomes, self.forecasts, self.benchmark)

    def scores_by(self, by: Any) -> pd.DataFrame:
        """`scores` by (part, model). `by` is as in `metrics.score_by`."""
        return metrics.score_by(self._score, by, self.outcomes, self.forecasts, self.benchmark)

    def _score(self, outcomes: pd.Series, forecasts: pd.DataFrame, benchmark: Any) -> pd.DataFrame:
        table = metrics.score_table(
            outcomes,
            forecasts,
            benchmark,
            self.task,
            self.threshold,
            signals=self.signals,
            horizon=self.horizon,
            rank_benchmark=bool(self.benchmark_text),
            cutoff=self.cutoff,
        )
        return table.assign(rank_ic_t=np.nan) if "rank_ic_t" in table and self.is_inconclusive else table

    @cached_property
    def is_scored(self) -> np.ndarray:
        """Which rows `scores` counts: those with an outcome, a benchmark and every model's forecast."""
        tables = (self.outcomes, self.forecasts, self.benchmark)
        return np.logical_and.reduce([pd.DataFrame(table).notna().all(axis=1) for table in tables])

    @cached_property
    def scored(self) -> "Forecasting":
        """Only those rows, so that every test and figure is of the same sample."""
        tables = {"outcomes": self.outcomes, "forecasts": self.denoised, "benchmark": self.benchmark}
        whole = self.is_scored
        index = self.outcomes.index[whole]
        return replace(self, **{name: table[whole].set_axis(index) for name, table in tables.items()})

    @cached_property
    def denoised(self) -> pd.DataFrame:
        """The forecasts without floating-point error that would give them a sign or an order."""
        table, tolerance = self.forecasts.copy(deep=False), rounding_error(self._known)
        dates = date_codes(self.outcomes.index)[0] if self.is_panel else None
        for name, column in self.forecasts.items():
            if name not in self.signals:
                values = column.to_numpy(float, copy=True)
                rows = ~np.isnan(values)
                on = None if dates is None else dates[rows]
                values[rows] = denoise(values[rows], tolerance, on, signed=self.task == "regression")
                if not np.array_equal(values, column, equal_nan=True):
                    table[name] = values
        return table

    @property
    def _known(self) -> np.ndarray:
        return self.outcomes.to_numpy()[self.is_scored]

    @cached_property
    def episode_count(self) -> int:
        """The scored sample's separate runs of the rarer class; for an amount, of the rarer sign."""
        outcomes = self.outcomes[self.is_scored]
        return count_episodes(outcomes if self.is_multiclass else (outcomes > 0).astype(float))

    @property
    def is_inconclusive(self) -> bool:
        """Whether the `measure` rests on too few episodes for any test to tell skill from luck."""
        rests_on_episodes = not self.is_amount or self.measure == "auc"
        return rests_on_episodes and self.episode_count < FEWEST_EPISODES

    @property
    def _can_test_direction(self) -> bool:
        return (self.is_amount and self.is_panel) or self.episode_count >= FEWEST_EPISODES

    @property
    def measure(self) -> str:
        """The score that ranks the models: one that all of them have, and that suits how they are used."""
        if self.is_panel and (self.signals or self.task == "regression"):
            return "rank_ic"
        if self.signals:
            return "auc"
        return "oos_r2" if self.task == "regression" else "brier_skill"

    @cached_property
    def ranking(self) -> list[str]:
        """The models, best first."""
        return list(self.scores[self.measure].iloc[:-1].sort_values(ascending=False, kind="stable").index)

    def pick(self, model: str | None) -> str:
        """The model named, or else the best."""
        return self.ranking[0] if model is None else require_model(model, self.models)

    @cached_property
    def cutoff(self) -> float:
        """The forecast above which a model that is not a raw signal predicts the event."""
        return events.cutoff_for(self._known, self.task, self.threshold)

    def cut(self, model: str) -> float:
        """The forecast above which this model predicts the event."""
        return 0.0 if model in self.signals else self.cutoff

    @cached_property
    def abs_errors(self) -> pd.DataFrame:
        """The absolute error on each scored row, whose square is the loss. Raw signals have none."""
        rows = self.scored
        named = {name: rows.forecasts[name] for name in self.models if name not in self.signals}
        named["benchmark"] = rows.benchmark
        if not self.is_multiclass:
            sizes = {
                name: np.abs(forecast.to_numpy() - rows.outcomes.to_numpy())
                for name, forecast in named.items()
            }
        else:
            _, actual, probabilities = classes.class_rows(rows.outcomes, named)
            sizes = {
                name: classes.brier_losses(actual, forecast) ** 0.5
                for name, forecast in probabilities.items()
            }
        return pd.DataFrame(sizes, rows.outcomes.index)

    @cached_property
    def ics(self) -> pd.DataFrame:
        """Date by model: a panel's rank IC."""
        rows = self.scored
        return pd.DataFrame(
            {name: metrics.rank_ic(rows.forecasts[name], rows.outcomes) for name in self.models}
        )

    @cached_property
    def tests(self) -> pd.DataFrame:
        """By model, the p-value of each test that applies; missing if there are too few episodes."""
        table = self._by_model(self._tests).reindex(columns=self._test_names)
        if self.abs_errors.shape[1] > 1:
            members = metrics.model_confidence_set(0.0, self.abs_errors, horizon=self.horizon)
            table = table.reindex(members.index.union(table.index, sort=False)).loc[
                [*self.models, "benchmark"]
            ]
            table["confidence_set_p"] = members["p_value"]
        return (table * np.nan if self.is_inconclusive else table).rename_axis("model")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """By model, 95% intervals for the AUC and, of probabilities, the Brier score less the benchmark's."""
        if self.is_multiclass:
            raise InputError("Intervals need two classes or an amount. With more classes, see the p-values.")
        return self._by_model(self._intervals)

    def auc_interval(self, model: str, level: float = 0.95) -> pd.Series:
        """The `estimate`, `low` and `high` of a model's AUC."""
        inputs = (self.scored.outcomes, self.scored.forecasts[model])
        return self._bounded(metrics.auc_interval(*inputs, horizon=self.horizon, level=level))

    def _bounded(self, interval: pd.Series) -> pd.Series:
        """The interval, or its estimate alone if there are too few episodes."""
        return interval if self._can_test_direction else interval.where(interval.index == "estimate")

    def measure_by(self, by: Any) -> pd.DataFrame:
        """Part of history by model: the `measure` alone, which is quick. `by` is as in `metrics.score_by`."""
        if self.measure == "rank_ic":
            return metrics.score_by(pd.DataFrame.mean, by, self.ics)
        if self.measure == "auc":
            rows = self.scored
            return pd.DataFrame(
                {
                    name: metrics.score_by(metrics.auc, by, rows.outcomes, forecast)
                    for name, forecast in rows.forecasts.items()
                }
            )
        losses = metrics.score_by(pd.DataFrame.mean, by, self.abs_errors**2)
        return 1 - losses[self.models].div(losses["benchmark"].where(losses["benchmark"] > 0), axis=0)

    def episodes(self, model: str) -> pd.DataFrame:
        """`metrics.episodes` of one model."""
        return metrics.episodes(*self._predictions(model), horizon=self.horizon)

    def false_alarms(self, model: str) -> pd.DataFrame:
        """`metrics.false_alarms` of one model."""
        return metrics.false_alarms(*self._predictions(model))

    def _predictions(self, model: str) -> tuple[pd.Series, pd.Series, float]:
        if self.is_multiclass:
            raise InputError("Episodes need a yes-or-no event. Compare the target with a level: target > 0.")
        return self.scored.outcomes, self.scored.forecasts[model], self.cut(model)

    def _by_model(self, row: Callable[[str], dict[str, float]]) -> pd.DataFrame:
        return pd.DataFrame([row(name) for name in self.models], pd.Index(self.models, name="model"))

    @property
    def _test_names(self) -> list[str]:
        has_errors, is_single = len(self.signals) < len(self.models), not self.is_multiclass
        applies = {
            "diebold_mariano_p": has_errors,
            "clark_west_p": has_errors and is_single,
            "pesaran_timmermann_p": is_single,
            "rank_ic_p": is_single and self.is_panel,
        }
        return [name for name in applies if applies[name]]

    def _tests(self, model: str) -> dict[str, float]:
        rows, horizon, tests = self.scored, self.horizon, {}
        if rows.outcomes.empty:
            return {}
        outcomes, forecast = rows.outcomes, rows.forecasts[model]
        if model not in self.signals:
            own, rival = self.abs_errors[model], self.abs_errors["benchmark"]
            tests["diebold_mariano_p"] = metrics.diebold_mariano(0.0, own, rival, horizon=horizon)
        if not self.is_multiclass:
            if model not in self.signals:
                tests["clark_west_p"] = metrics.clark_west(
                    outcomes, forecast, rows.benchmark, horizon=horizon
                )
            if self._can_test_direction:
                tests["pesaran_timmermann_p"] = metrics.pesaran_timmermann(
                    outcomes, forecast, self.cut(model), horizon=horizon
                )
            if self.is_panel:
                tests["rank_ic_p"] = overlap.mean_test(self.ics[model].dropna().to_numpy(), horizon, sides=2)
        return {name: test["p_value"] for name, test in tests.items()}

    def _intervals(self, model: str) -> dict[str, float]:
        rows, row = self.scored, spread("auc", self.auc_interval(model))
        if self.task == "classification" and model not in self.signals:
            inputs = (rows.outcomes, rows.forecasts[model], rows.benchmark)
            row |= spread("brier_gap", self._bounded(metrics.brier_interval(*inputs, horizon=self.horizon)))
        return row


def spread(name: str, interval: pd.Series) -> dict[str, float]:
    """An interval as three columns of a table."""
    return {name: interval["estimate"], f"{name}_low": interval["low"], f"{name}_high": interval["high"]}


def require_model(model: str, models: list[str]) -> str:
    """The name, if it is among the models."""
    if model not in models:
        raise UnknownNameError(
            f"{model!r} is no model here.{suggest(str(model), models)} Choose from: {', '.join(models)}."
        )
    return model
