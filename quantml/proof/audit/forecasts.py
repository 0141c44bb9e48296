"""Do a study's labels, forecasts and weights depend on anything later than their date?

Each step is given the original's inputs, which the step before has found equal within rounding. So a last
digit cannot grow into another split of a tree or the other side of a threshold. At each cut only the fit in
force is made, on both sides by the plain loop.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.engine.dataset import Dataset, build_dataset
from quantml.engine.forecast import with_unfitted
from quantml.engine.spec import Spec
from quantml.engine.trading import target_weights
from quantml.errors import LookAheadError
from quantml.execution.parallel import MANY, threads_for
from quantml.models.estimators import seeded, task_of
from quantml.proof.audit.findings import Finding, contrast, differs, found, place
from quantml.walkforward import guard
from quantml.walkforward.fitting import Fit, Job
from quantml.walkforward.forecasts import Forecasts, Kind
from quantml.walkforward.plan import make_plan


@dataclass(eq=False)
class Walk:
    """The original's fits at the cuts. Each forecasts on to the next, which gives sizing a history to use."""

    study: Spec
    table: Dataset
    cuts: Days
    served: dict[tuple[str, int], pd.DataFrame] = field(default_factory=dict)
    forecasts: dict[str, pd.DataFrame] = field(default_factory=dict)
    weights: dict[str, pd.DataFrame] = field(default_factory=dict)

    def run(self) -> list[Finding]:
        """Fit and size. The answer lists any sizing function that is caught reading later forecasts."""
        fitted = {name: self._walk(name) for name in self.study.estimators}
        self.forecasts = {
            name: one.frame for name, one in with_unfitted(self.study, self.table, fitted).items()
        }
        for name, frame in self.forecasts.items() if self.study.portfolio is not None else ():
            try:
                self.weights[name] = _weights(self.study, self.table, frame)
            except LookAheadError as error:
                if "sizing function" not in str(error):
                    raise
                return [Finding("weights", name, str(error))]
        return []

    def _walk(self, name: str) -> pd.DataFrame:
        rows, parts = self.table.rows, []
        edges = [self.table.start, *np.searchsorted(rows.day, self.cuts[1:]), len(rows.day)]
        for cut, first, last in zip(self.cuts, edges[:-1], edges[1:], strict=True):
            fit, self.served[name, cut] = _fit_in_force(self.study, self.table, name, cut)
            parts.append(fit.forecast(rows.frame(slice(first, last))))
        return pd.concat(parts)

    def differences(self, rebuilt: Spec, cut: int) -> list[Finding]:
        """How a study rebuilt on the day `cut`, whose features agree, differs further down."""
        table = self._truncated(rebuilt, cut)
        leaks = list(self._labels(table, cut)) or list(self._forecasts(rebuilt, table, cut))
        with suppress(ValueError, np.linalg.LinAlgError):  # sizing may refuse so short a history
            leaks = leaks or list(self._weights(rebuilt, table, cut))
        return leaks

    def weight_differences(self, rebuilt: Spec, cut: int) -> list[Finding]:
        """How a study rebuilt on the day `cut` sizes the original's forecasts differently."""
        return list(self._weights(rebuilt, self._truncated(rebuilt, cut), cut))

    def _truncated(self, rebuilt: Spec, cut: int) -> Dataset:
        """The rebuild's table on the original's days, since its own would end with the data."""
        days, fit_days = (
            periods.to_dates(one[one <= cut]) for one in (self.table.grid.days, self.table.fit_days)
        )
        table = build_dataset(
            replace(rebuilt, decide=days, refit=None if rebuilt.refit is None else fit_days)
        )
        columns = [list(self.study.features).index(name) for name in rebuilt.features]
        count = np.searchsorted(self.table.rows.day, cut, side="right")
        return replace(table, rows=replace(table.rows, X=self.table.rows.X[:count, columns]))

    def _labels(self, table: Dataset, cut: int) -> Iterator[Finding]:
        for day in self.table.fit_days[self.table.fit_days <= cut][-1:]:
            truncated = table.rows.labels.as_of(day)
            full = self.table.rows.labels.as_of(day)[: len(truncated)]
            if (wrong := differs(full, truncated)).any():
                row = wrong.argmax()
                message = (
                    f"The label {{where}}, as the fit of {periods.day_text(day)} sees it, "
                    f"{contrast(full[row], truncated[row], cut)}. The target is defined with hindsight."
                )
                yield found("target", self.study.target.text, message, *place(table.grid, row))

    def _forecasts(self, rebuilt: Spec, table: Dataset, cut: int) -> Iterator[Finding]:
        for name in self.study.estimators:
            full, truncated = self.served[name, cut], _fit_in_force(rebuilt, table, name, cut)[1]
            if full.shape[1] != truncated.shape[1]:  # a class had yet to occur
                continue
            values, again = full.reindex(truncated.index).to_numpy(), truncated.to_numpy()
            if (wrong := differs(values, again)).any():
                row, column = np.unravel_index(wrong.argmax(), wrong.shape)
                both = contrast(values[row, column], again[row, column], cut)
                message = (
                    f"The forecast of {name!r} {{where}} {both}, on the same features and labels. The model "
                    "was set up from later data, or reads later rows."
                )
                yield found("forecast", name, message, *place(table.grid, len(table.grid) - len(again) + row))

    def _weights(self, rebuilt: Spec, table: Dataset, cut: int) -> Iterator[Finding]:
        for name, weights in self.weights.items():
            again = _weights(rebuilt, table, self.forecasts[name].iloc[: len(table.grid) - table.start])
            full, truncated = (one.fillna(0) for one in weights.loc[:cut].align(again.loc[:cut]))
            if (wrong := differs(full.to_numpy(), truncated.to_numpy())).any():
                row, column = np.unravel_index(wrong.argmax(), wrong.shape)
                values = contrast(full.iloc[row, column], truncated.iloc[row, column], cut)
                message = (
                    f"The weight of {name!r} {{where}} {values}, on the same forecasts. The sizing "
                    "rule was set up from later data, or reads later data or forecasts."
                )
                asset = full.columns[column] if full.shape[1] > 1 else None
                yield found("weights", name, message, full.index[row], asset)
                return


def _fit_in_force(study: Spec, table: Dataset, name: str, day: int) -> tuple[Fit, pd.DataFrame]:
    """The fit that a decision on this day uses, and its forecasts of all the rows that it serves."""
    model, rows = study.models[name], table.rows
    task = task_of(model)
    guard.check(model)
    plan = make_plan(
        rows, table.fit_days, task, window=study.window, half_life=study.half_life, balance=study.balance
    )
    job, k = Job(seeded(model), plan), int(np.searchsorted(plan.day, day, side="right")) - 1
    with threads_for(MANY):  # one thread, so that sums keep their order
        fit = job.fit(job.model, k)
        return fit, fit.forecast(rows.frame(plan.served(k)))


def _weights(study: Spec, table: Dataset, forecasts: pd.DataFrame) -> pd.DataFrame:
    """Day by asset."""
    classes = forecasts.columns if forecasts.shape[1] > 1 else None
    rows = Forecasts(Kind.SIGNAL, table.forecast_grid, forecasts.index, forecasts.to_numpy(), classes)
    weights = target_weights(study, table, rows)
    frame = weights.to_frame(0) if weights.ndim == 1 else weights
    return frame.set_axis(periods.to_days(frame.index))
