"""The scores of a result's forecasts, and the evidence that they beat the benchmark."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.metrics import overlap, timeliness
from quantml.metrics.regimes import By, count_episodes
from quantml.metrics.scored_rows import ScoredRows
from quantml.walkforward.forecasts import Kind, Levels

FEWEST_EPISODES = 10  # with fewer, a test mostly measures how long each episode lasted


@dataclass(frozen=True, eq=False, kw_only=True)
class ForecastEvaluation(ScoredRows):
    """Scores, tests and intervals, all on the scored rows.

    `horizon` is how many dates one outcome spans. `is_benchmark_named` is false for the running mean or base
    rate, which gets no score of rank. If the target looks ahead at a yes-or-no series, `spells` holds its
    runs of ones, and `periods` each row's period.
    """

    horizon: int = 1
    is_benchmark_named: bool = False
    spells: pd.DataFrame | None = None
    periods: pd.Series | None = None
    error: ClassVar[str] = "rmse"  # the score that sums up `losses`

    @property
    def levels(self) -> Levels:
        """The quantiles that are forecast, if any."""
        return ()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Model by metric, with a `benchmark` row."""
        return self._score(self.outcomes, self.forecasts, self.benchmark)

    @cached_property
    def figures(self) -> dict[str, dict[str, float]]:
        """The rows of `scores`. `to_dict("index")` would take ten times as long."""
        names, rows = self.scores.columns.tolist(), self.scores.to_numpy(object).tolist()
        return {
            model: dict(zip(names, row, strict=True))
            for model, row in zip(self.scores.index, rows, strict=True)
        }

    def scores_by(self, by: By) -> pd.DataFrame:
        """Return `scores` by (part, model)."""
        return metrics.score_by(self._score, by, self.outcomes, self.forecasts, self.benchmark)

    def _score(
        self, outcomes: pd.Series, forecasts: pd.DataFrame, benchmark: pd.Series | pd.DataFrame
    ) -> pd.DataFrame:
        table = metrics.score_table(
            outcomes,
            forecasts,
            benchmark,
            self.task,
            self.threshold,
            signals=self.signals,
            horizon=self.horizon,
            rank_benchmark=self.is_benchmark_named,
            cutoff=None if outcomes is self.outcomes else self.cutoff,  # a part takes that of all the rows
        )
        return table.assign(rank_ic_t=np.nan) if "rank_ic_t" in table and self.is_inconclusive else table

    @property
    def has_direction(self) -> bool:
        """Whether scores of direction mean anything: not for an amount that is always of one sign."""
        return not self.is_amount or 0 < self.scores["always_up"].iloc[0] < 1

    @cached_property
    def episode_count(self) -> int:
        """The scored sample's separate runs of the rarer class; for an amount, of the rarer sign."""
        classes = self.outcomes if self.is_multiclass else (self.outcomes > 0).astype(np.float32)
        return count_episodes(classes[self.is_scored])

    @property
    def is_inconclusive(self) -> bool:
        """Whether the `measure` rests on too few episodes for any test to tell skill from luck."""
        rests_on_episodes = not self.is_amount or self.measure == "auc"
        return rests_on_episodes and self.episode_count < FEWEST_EPISODES

    @property
    def _can_test_direction(self) -> bool:
        return (self.is_amount and self.is_panel) or self.episode_count >= FEWEST_EPISODES

    @property
    def skill(self) -> str:
        """The score that gives the share of the benchmark's squared error removed."""
        return "oos_r2" if self.kind is Kind.MEAN else "brier_skill"

    @property
    def measure(self) -> str:
        """The score that ranks the models: one that all of them have, and that suits how they are used."""
        if self.is_panel and (self.signals or self.kind is Kind.MEAN):
            return "rank_ic"
        return "auc" if self.signals else self.skill

    def measure_by(self, by: By) -> pd.DataFrame:
        """Return the `measure` alone, which is quick, as part of history by model."""
        if self.measure == "rank_ic":
            return metrics.score_by(pd.DataFrame.mean, by, self.ics)
        if self.measure == "auc":
            outcomes, forecasts, _ = self.take()
            return pd.DataFrame(
                {name: metrics.score_by(metrics.auc, by, outcomes, forecasts[name]) for name in self.models}
            )
        losses = metrics.score_by(pd.DataFrame.sum, by, self.losses.mul(self.rows_by_date, axis=0))
        return 1 - losses[self.models].div(losses["benchmark"].where(losses["benchmark"] > 0), axis=0)

    @cached_property
    def ranking(self) -> list[str]:
        """The models, best first."""
        return list(self.scores[self.measure].iloc[:-1].sort_values(ascending=False, kind="stable").index)

    def pick(self, model: str | None) -> str:
        """Return the model named, or else the best."""
        if model is not None:
            return require_model(model, self.models)
        return self.models[0] if len(self.models) == 1 else self.ranking[0]  # one needs no scoring

    @cached_property
    def tests(self) -> pd.DataFrame:
        """By model, the p-value of each test that applies; missing if there are too few episodes."""
        table = table_by("model", self.models, self._tests).reindex(columns=self._test_names)
        if len(self.signals) < len(self.models):
            members = metrics.model_confidence_set(
                0.0, self._tested_losses, horizon=self.horizon, loss="absolute"
            )
            table = table.reindex([*self.models, "benchmark"]).assign(confidence_set_p=members["p_value"])
        return (table * np.nan if self.is_inconclusive else table).rename_axis("model")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """By model, 95% intervals for the AUC and, of probabilities, the Brier score less the benchmark's."""
        if self.is_multiclass:
            raise InputError("Intervals need two classes or an amount. With more classes, see the p-values.")
        return table_by("model", self.models, self._intervals)

    def auc_interval(self, model: str, level: float = 0.95) -> pd.Series:
        """Return the `estimate`, `low` and `high` of a model's AUC."""
        return self._bounded(metrics.auc_interval(*self._pair(model), horizon=self.horizon, level=level))

    def _bounded(self, interval: pd.Series) -> pd.Series:
        """The interval, or its estimate alone if there are too few episodes."""
        return interval if self._can_test_direction else interval.where(interval.index == "estimate")

    def episodes(self, model: str) -> pd.DataFrame:
        """Return `metrics.episodes` of one model; the leads of a spell count to its onset."""
        outcomes, forecasts, cutoff = self._predictions(model)
        if self.spells is not None and self.periods is not None:
            leads = timeliness.spell_leads(outcomes, forecasts, cutoff, self.periods, self.spells)
            if leads is not None:
                return leads
        return metrics.episodes(outcomes, forecasts, cutoff, horizon=self.horizon)

    def relative_errors(self, against: str) -> pd.DataFrame:
        """Return by model the `error`, its ratio to that of `against`, and the test of their difference."""
        require_model(against, [*self.models, "benchmark"])
        if against in self.signals:
            raise InputError(f"{against!r} is a raw signal, which has no errors. Wrap it in qm.Forecast.")
        errors = self.losses.mul(self.rows_by_date, axis=0).sum(min_count=1) / max(self.count, 1)
        errors, tests = errors**0.5 if self.error == "rmse" else errors, pd.Series(np.nan, errors.index)
        for name in errors.index.drop(against) if self.count and not self.is_inconclusive else ():
            tests[name] = self._equal_loss_p(name, against)
        table = {self.error: errors, f"relative_{self.error}": errors / (errors[against] or np.nan)}
        return pd.DataFrame(table).assign(diebold_mariano_p=tests, n=self.count).rename_axis("model")

    def _equal_loss_p(self, model: str, against: str) -> float:
        losses = self._tested_losses[model], self._tested_losses[against]  # each its own distance from zero
        return metrics.diebold_mariano(0.0, *losses, horizon=self.horizon, loss="absolute")["p_value"]

    def row_losses(self) -> pd.DataFrame:
        """Return each scored row's loss, by model and then `benchmark`."""
        return self._losses(self.take())

    def false_alarms(self, model: str) -> pd.DataFrame:
        """Return `metrics.false_alarms` of one model."""
        return metrics.false_alarms(*self._predictions(model))

    @cached_property
    def _tested_losses(self) -> pd.DataFrame:
        """Like every test, without the dates that hold too little of a panel to be a cross-section."""
        return self.losses[~self.rows.is_thin[self.rows.date_sizes > 0]]

    def _pair(self, model: str) -> tuple[pd.Series, pd.Series]:
        return self.scored_outcomes, self.denoised[model]

    def _predictions(self, model: str) -> tuple[pd.Series, pd.Series, float]:
        if self.is_multiclass:
            raise InputError("Episodes need a yes-or-no event. Compare the target with a level: target > 0.")
        return *self._pair(model), self.cutoff_of(model)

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
        if not self.count:
            return {}
        kind, horizon, tests = self.kinds[model], self.horizon, {}
        if kind is not Kind.SIGNAL:
            tests["diebold_mariano_p"] = {"p_value": self._equal_loss_p(model, "benchmark")}
        if kind in (Kind.MEAN, Kind.PROBABILITY):
            tests["clark_west_p"] = metrics.clark_west(*self._pair(model), self.benchmark, horizon=horizon)
        if kind is not Kind.CLASSES and self._can_test_direction:
            tests["pesaran_timmermann_p"] = metrics.pesaran_timmermann(
                *self._predictions(model), horizon=horizon
            )
        if kind is not Kind.CLASSES and self.is_panel:
            tests["rank_ic_p"] = overlap.mean_test(self.ics[model].dropna().to_numpy(), horizon, sides=2)
        return {name: test["p_value"] for name, test in tests.items()}

    def _intervals(self, model: str) -> dict[str, float]:
        row = interval_columns("auc", self.auc_interval(model))
        if self.kinds[model] is Kind.PROBABILITY:
            interval = metrics.brier_interval(*self._pair(model), self.benchmark, horizon=self.horizon)
            row |= interval_columns("brier_gap", self._bounded(interval))
        return row


def table_by(label: str, names: Collection[str], row: Callable[[str], dict[str, float]]) -> pd.DataFrame:
    """Return a table with the `row` of each name, on an index called `label`."""
    return pd.DataFrame([row(name) for name in names], pd.Index(list(names), name=label))


def interval_columns(name: str, interval: pd.Series) -> dict[str, float]:
    """Return an interval as three columns of a table."""
    return {name: interval["estimate"], f"{name}_low": interval["low"], f"{name}_high": interval["high"]}


def require_model(model: str, models: list[str]) -> str:
    """Return the name, if it is among the models."""
    if model not in models:
        raise UnknownNameError(
            f"{model!r} is no model here.{suggest(str(model), models)} Choose from: {', '.join(models)}."
        )
    return model
