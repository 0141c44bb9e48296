"""Forecasts beside their outcomes, on the rows that every model is scored on.

All rows are held once, as the result holds them. Whatever can be summed up by date is worked out on one
block of dates at a time.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.clock.periods import Days, Floats, Mask
from quantml.metrics import classes, events
from quantml.metrics.date_blocks import date_blocks, mean_by_date
from quantml.metrics.ranks import denoise, rounding_error
from quantml.metrics.rows import SharedRows
from quantml.walkforward.forecasts import Kind

MOST_SAMPLED = 500_000  # rows; a curve through more looks the same


class Block(NamedTuple):
    """Some of the scored rows, with denoised forecasts."""

    outcomes: pd.Series
    forecasts: pd.DataFrame
    benchmark: pd.Series | pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredRows:
    """Outcomes, forecasts and a benchmark on one index of dates or of (date, entity), in date order.

    `kinds` holds each model's kind of forecast. `kind` is that of the benchmark, and of every model that is
    not a raw signal. A probability above `threshold` predicts the event.
    """

    outcomes: pd.Series
    forecasts: pd.DataFrame
    benchmark: pd.Series | pd.DataFrame
    kinds: Mapping[str, Kind]
    kind: Kind
    threshold: float = 0.5

    @property
    def models(self) -> list[str]:
        """The models' names, in the order given."""
        return list(self.kinds)

    @property
    def signals(self) -> list[str]:
        """The models that are raw signals."""
        return [name for name, kind in self.kinds.items() if kind is Kind.SIGNAL]

    @property
    def task(self) -> str:
        """The `task` that `metrics.score_table` takes for this kind."""
        return "regression" if self.kind is Kind.MEAN else "classification"

    @property
    def is_panel(self) -> bool:
        """Whether a date has several entities."""
        return self.outcomes.index.nlevels > 1

    @property
    def is_multiclass(self) -> bool:
        """Whether there are more than two classes."""
        return self.kind is Kind.CLASSES

    @property
    def is_event(self) -> bool:
        """Whether the outcome is yes or no, be it forecast by a classifier or by a regression."""
        if self.kind is not Kind.MEAN:
            return self.kind is Kind.PROBABILITY
        return bool(self.count) and events.is_binary(self._distinct_outcomes)

    @property
    def is_amount(self) -> bool:
        """Whether the outcome is a quantity, such as a return."""
        return not (self.is_event or self.is_multiclass)

    @property
    def cutoff(self) -> float:
        """The forecast above which a model that is not a raw signal predicts the event."""
        return events.cutoff_for(self._distinct_outcomes, self.task, self.threshold)

    def cutoff_of(self, model: str) -> float:
        """Return the forecast above which this model predicts the event."""
        return 0.0 if self.kinds[model] is Kind.SIGNAL else self.cutoff

    @cached_property
    def rows(self) -> SharedRows:
        """The outcomes, then each column of the forecasts and of the benchmark."""
        named = {repr(name): values for name, values in self.forecasts.items()}
        named |= {
            f"benchmark {name}": values for name, values in pd.DataFrame(self.benchmark, copy=False).items()
        }
        return SharedRows({"outcomes": self.outcomes} | named)

    @property
    def is_scored(self) -> Mask:
        """Which rows have an outcome, a benchmark and every model's forecast."""
        return self.rows.is_complete

    @property
    def count(self) -> int:
        """The number of scored rows."""
        return self.rows.count

    @property
    def dates(self) -> pd.Index:
        """The distinct decision dates."""
        return self.rows.dates

    @property
    def scored_dates(self) -> pd.Index:
        """The decision dates that have a scored row."""
        return self.dates[self.rows.date_sizes > 0]

    @cached_property
    def scored_outcomes(self) -> pd.Series:
        """The outcomes of all rows, missing on those that are not scored."""
        return self.outcomes if self.outcomes.count() == self.count else self.outcomes.where(self.is_scored)

    @cached_property
    def denoised(self) -> pd.DataFrame:
        """The forecasts of all rows, without floating-point error that would give them a sign or an order."""
        errors = (len(known) * rounding_error(known) for (known,) in self.rows.blocks(0))
        table, tolerance = self.forecasts.copy(deep=False), sum(errors) / max(self.count, 1)
        for name, column in self.forecasts.items():
            values = column.to_numpy(float)
            if name not in self.signals and (cleaned := self._denoise(values, tolerance)) is not values:
                table[name] = pd.Series(cleaned, table.index, copy=False)
        return table

    def take(self, rows: slice = slice(None)) -> Block:
        """Return a copy of the scored ones among these rows."""
        return self._take(np.flatnonzero(self.is_scored[rows]) + (rows.start or 0))

    def sample(self) -> Block:
        """Return the scored rows or, of more than `MOST_SAMPLED`, a seeded sample of about that many."""
        share, random = MOST_SAMPLED / max(self.count, 1), np.random.default_rng(0)
        scored = (np.flatnonzero(self.is_scored[rows]) + rows.start for rows in self._blocks)
        return self._take(np.concatenate([rows[random.random(len(rows)) < share] for rows in scored]))

    @cached_property
    def losses(self) -> pd.DataFrame:
        """Scored date by model, then `benchmark`: the mean squared error. Raw signals have none."""
        return pd.concat(mean_by_date(self._losses(block)) for block in self._scored_blocks())

    @property
    def rows_by_date(self) -> Days:
        """The number of scored rows on each scored date."""
        return self.rows.date_sizes[self.rows.date_sizes > 0]

    @cached_property
    def ics(self) -> pd.DataFrame:
        """Scored date by model: a panel's rank IC."""
        ics = {name: metrics.rank_ic(self.denoised[name], self.scored_outcomes) for name in self.models}
        return pd.DataFrame(ics)[self.rows.date_sizes > 0]

    def ic_decay(self, model: str, lags: int) -> pd.Series:
        """Return by `lag` a panel's mean rank IC against the outcomes of that many decisions later."""
        return metrics.ic_decay(self.denoised[model], self.scored_outcomes, range(lags))["mean"]

    def quantile_outcomes(self, model: str, groups: int) -> pd.DataFrame:
        """Return date by quantile: a panel's mean outcome in `groups` equal groups of the forecast."""
        # Quantiles are formed from every forecast: who will have an outcome is not known on the day.
        if (key := (model, groups)) not in self._sorts:
            self._sorts[key] = metrics.quantile_returns(self.denoised[model], self.scored_outcomes, groups)
        return self._sorts[key].iloc[:, :groups][self.rows.date_sizes > 0]

    @cached_property
    def _sorts(self) -> dict[tuple[str, int], pd.DataFrame]:
        return {}

    def confusion(self, model: str) -> pd.DataFrame:
        """Return `metrics.confusion_matrix` of one model."""
        cutoff = None if self.is_multiclass else self.cutoff_of(model)
        tables = (
            metrics.confusion_matrix(outcomes, forecasts[model], cutoff)
            for outcomes, forecasts, _ in self._scored_blocks()
        )
        return reduce(lambda total, table: total.add(table, fill_value=0), tables).fillna(0).astype(int)

    @cached_property
    def _blocks(self) -> list[slice]:
        return date_blocks(self.outcomes.index)

    def _take(self, rows: Days) -> Block:
        outcomes = self.outcomes.iloc[rows]
        tables = (table.iloc[rows].set_axis(outcomes.index) for table in (self.denoised, self.benchmark))
        return Block(outcomes, *tables)

    def _scored_blocks(self) -> Iterator[Block]:
        """The blocks that have scored rows, or else one empty block."""
        return map(self.take, [rows for rows in self._blocks if self.is_scored[rows].any()] or [slice(0)])

    @cached_property
    def _distinct_outcomes(self) -> Floats:
        """The values that the scored outcomes take; just three of them, if there are more."""
        values = np.empty(0)
        for (known,) in self.rows.blocks(0):
            if len(values) < 3:
                values = np.union1d(values, known)[:3].copy()
        return values

    def _denoise(self, values: Floats, tolerance: float) -> Floats:
        """`denoise` by blocks. The values are copied only if one of them changes."""
        span = np.array([np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)])
        result = values
        for rows in self._blocks:
            is_present = ~np.isnan(values[rows])
            raw = values[rows][is_present]
            dates = self.outcomes.index.codes[0][rows][is_present] if self.is_panel else None
            cleaned = denoise(raw, tolerance, dates, signed=self.kind is Kind.MEAN, span=span)
            if not np.array_equal(cleaned, raw):
                result = values.copy() if result is values else result
                result[rows][is_present] = cleaned
        return result

    def _losses(self, block: Block) -> pd.DataFrame:
        named = {name: block.forecasts[name] for name in self.models if name not in self.signals}
        named["benchmark"] = block.benchmark
        if self.is_multiclass:
            _, actual, probabilities = classes.class_rows(block.outcomes, named)
            losses = {name: classes.brier_losses(actual, table) for name, table in probabilities.items()}
        else:
            outcomes = block.outcomes.to_numpy()
            losses = {name: (forecast.to_numpy() - outcomes) ** 2 for name, forecast in named.items()}
        return pd.DataFrame(losses, block.outcomes.index)
