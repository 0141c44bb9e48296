"""Check that a study's labels, forecasts and weights depend on nothing later than their date.

Each step is given the baseline's inputs, which the step before has found equal within rounding. So a last
digit cannot grow into another split of a tree or the other side of a threshold. At each cut only the fit in
force is made, as a run would make it. A difference counts once the plain loop shows it too, since a fast
path's rounding may depend on which other fits it makes.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.engine.dataset import Dataset, sample, with_labels
from quantml.engine.forecast import forecast
from quantml.engine.spec import Spec
from quantml.engine.timetable import Timetable
from quantml.engine.trading import target_weights
from quantml.errors import SizingLookAheadError
from quantml.execution.parallel import MANY, threads_for
from quantml.portfolio.stepping import Books
from quantml.proof.audit.baseline import own_nodes
from quantml.proof.audit.findings import Finding, contrast, differs, finding_at, locate
from quantml.walkforward.forecasts import Forecasts


@dataclass(eq=False)
class Refits:
    """The baseline's fits at the cuts. Each forecasts on to the next, which gives sizing a history."""

    study: Spec
    dataset: Dataset
    cuts: Days
    weights: dict[str, pd.DataFrame] = field(default_factory=dict)
    books: dict[str, Books] = field(default_factory=dict)  # by model, for a rule that reads its holdings

    @cached_property
    def forecasts(self) -> dict[str, Forecasts]:
        """Every model's forecasts on all the data."""
        return self._on_all_data(fast=True)

    @cached_property
    def _plain_forecasts(self) -> dict[str, Forecasts]:
        return self._on_all_data(fast=False)

    def _on_all_data(self, *, fast: bool) -> dict[str, Forecasts]:
        first = self.dataset.grid.day[self.dataset.start]
        return _forecast(self.study, self._sparing(self.dataset), np.append(first, self.cuts), fast)

    def _sparing(self, dataset: Dataset) -> Dataset:
        """Slow models need forecast only the cuts, unless sizing reads their history."""
        return replace(dataset, wanted=self.cuts) if self.study.portfolio is None else dataset

    def run(self) -> list[Finding]:
        """Fit and size, and return a leak if a sizing function is caught reading later forecasts."""
        by_model = self.forecasts
        if self.study.portfolio is None:
            return []
        for name, forecasts in by_model.items():
            try:
                books = self.books[name] = {}
                self.weights[name] = _weights(self.study, self.dataset, forecasts, books)
            except SizingLookAheadError as error:
                return [Finding("weights", name, str(error))]
        return []

    def differences(self, rebuilt: Spec, cut: int) -> list[Finding]:
        """Compare the labels, forecasts and weights of a study rebuilt on `cut`, whose features agree."""
        dataset = self._truncated(rebuilt, cut)
        leaks = list(self._labels(dataset, cut))
        if not leaks and list(self._forecasts(rebuilt, dataset, cut, fast=True)):
            leaks = list(self._forecasts(rebuilt, dataset, cut, fast=False))
        with suppress(ValueError, np.linalg.LinAlgError):  # sizing may refuse so short a history
            leaks = leaks or list(self._weights(rebuilt, dataset, cut))
        return leaks

    def weight_differences(self, rebuilt: Spec, cut: int) -> list[Finding]:
        """Compare the weights that a study rebuilt on `cut` gives to the baseline's forecasts."""
        return list(self._weights(rebuilt, self._truncated(rebuilt, cut), cut))

    def _truncated(self, rebuilt: Spec, cut: int) -> Dataset:
        """The rebuild's rows on the baseline's days, with its features, and the labels of the last fit."""
        whole = self.dataset
        decide, refit = (periods.to_dates(days[days <= cut]) for days in (whole.grid.days, whole.fit_days))
        study = replace(rebuilt, decide=decide, refit=None if rebuilt.refit is None else refit)
        timetable = Timetable.of(study)
        grid = sample(study, timetable.days(decide, "decide"), own_nodes(study), timetable)
        columns = [list(self.study.features).index(name) for name in study.features]
        count = np.searchsorted(whole.rows.day, cut, side="right")
        given = {name: values[:count] for name, values in whole.given.items()}
        features = cast(Floats, whole.rows.X[:count, columns])
        [(_, dataset)] = with_labels(study, timetable, grid, features, given, [], fits=slice(-1, None))
        return dataset

    def _labels(self, dataset: Dataset, cut: int) -> Iterator[Finding]:
        fit_days = self.dataset.fit_days[self.dataset.fit_days <= cut]
        if not len(fit_days):
            return
        truncated = dataset.rows.labels.as_of(fit_days[-1])
        full = self.dataset.rows.labels.as_of(fit_days[-1])[: len(truncated)]
        if (wrong := differs(full, truncated)).any():
            row = int(wrong.argmax())
            message = (
                f"The label {{where}}, as the fit of {periods.day_text(fit_days[-1])} sees it, "
                f"{contrast(full[row], truncated[row], cut)}. The target is defined with hindsight."
            )
            yield finding_at("target", self.study.target.text, message, *locate(dataset.grid, row))

    def _forecasts(self, rebuilt: Spec, dataset: Dataset, cut: int, *, fast: bool) -> Iterator[Finding]:
        if not rebuilt.fitted_models:
            return
        fitted = replace(rebuilt, models=rebuilt.fitted_models)
        baseline = self.forecasts if fast else self._plain_forecasts
        for name, forecasts in _forecast(fitted, self._sparing(dataset), np.array([cut]), fast).items():
            # The quantiles around a point forecast follow from it and the labels, which are both checked.
            truncated, whole = ((own.point or own).values for own in (forecasts, baseline[name]))
            first = len(dataset.grid) - len(truncated)
            full = whole[first - self.dataset.start :][: len(truncated)]
            if full.shape[1] != truncated.shape[1]:  # a class had yet to occur
                continue
            if (wrong := differs(full, truncated)).any():
                row, column = np.argwhere(wrong)[0]
                values = contrast(full[row, column], truncated[row, column], cut)
                message = (
                    f"The forecast of {name!r} {{where}} {values}, on the same features and labels. The "
                    "model was set up from later data, or reads later rows."
                )
                yield finding_at("forecast", name, message, *locate(dataset.grid, first + row))

    def _weights(self, rebuilt: Spec, dataset: Dataset, cut: int) -> Iterator[Finding]:
        grid, index = dataset.forecast_grid, dataset.forecast_index
        for name, weights in self.weights.items():
            whole = self.forecasts[name]
            forecasts = replace(whole, grid=grid, index=index, values=whole.values[: len(grid)])
            again = _weights(rebuilt, dataset, forecasts, self.books[name])
            full, truncated = (side.fillna(0) for side in weights.loc[:cut].align(again.loc[:cut]))
            if (wrong := differs(full.to_numpy(), truncated.to_numpy())).any():
                row, column = np.argwhere(wrong)[0]
                values = contrast(full.iloc[row, column], truncated.iloc[row, column], cut)
                message = (
                    f"The weight of {name!r} {{where}} {values}, on the same forecasts. The sizing "
                    "rule was set up from later data, or reads later data or forecasts."
                )
                asset = full.columns[column] if full.shape[1] > 1 else None
                yield finding_at("weights", name, message, full.index[row], asset)
                return


def _forecast(study: Spec, dataset: Dataset, days: Days, fast: bool) -> dict[str, Forecasts]:
    """Make only the fits in force on these days, and forecast every row from the first of them."""
    if study.fitted_models:
        fit_days = np.unique(dataset.fit_days[np.searchsorted(dataset.fit_days, days, side="right") - 1])
        dataset = replace(
            dataset, fit_days=fit_days, start=int(np.searchsorted(dataset.grid.day, fit_days[0]))
        )
    with threads_for(MANY):  # one thread, so that sums keep their order
        return forecast(replace(study, tune=None, portfolio=None), dataset, n_jobs=1, fast=fast).by_model


def _weights(study: Spec, dataset: Dataset, forecasts: Forecasts, books: Books) -> pd.DataFrame:
    """Target weights as a frame of day by asset."""
    weights = target_weights(study, dataset, forecasts, books)
    frame = weights.to_frame(0) if weights.ndim == 1 else weights
    return frame.set_axis(periods.to_days(frame.index))
