"""Why the latest forecast is what it is: its drivers, its change since the last decision, and drift."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import permutations

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.engine.dataset import Dataset
from quantml.engine.forecast import ModelForecasts
from quantml.engine.forecasters import Average, given_feature
from quantml.engine.spec import Spec
from quantml.engine.vintage_models import VintageFit, VintageReader, fit_on
from quantml.engine.vintage_training import forecast_periods
from quantml.facts.table import Facts
from quantml.features.expressions import Source, read, sources, with_sources
from quantml.features.grid import Grid
from quantml.live.decision import on_day, rows_on
from quantml.walkforward.fitting import Fit
from quantml.walkforward.forecasts import Forecasts

RECENT = 12  # decisions that are compared with the training rows
_EXACT = 6  # up to this many inputs, every order is taken
_EVALUATIONS = 64  # about as many as are spent on more inputs
_SAMPLE = 200_000  # training rows that are enough for a median or a mean


@dataclass(frozen=True, eq=False)
class Forecaster:
    """Every model as it stood on `day`, as a function of its inputs: the features, then the given forecasts.

    `fitted_at` is the latest scheduled fit, if there has been one, and `fits` has each estimator's. A vintage
    model's forecast counts as given.
    """

    study: Spec
    dataset: Dataset
    forecasts: ModelForecasts
    day: int
    fitted_at: int | None = None
    fits: dict[str, Fit] = field(default_factory=dict)

    def on(self, day: int) -> "Forecaster":
        """Return the models as they stood on a day, fitting them only if another fit was then in force."""
        fit_days = self.dataset.fit_days[self.dataset.fit_days <= day]
        fitted_at = int(fit_days[-1]) if len(fit_days) else None
        if fitted_at == self.fitted_at:
            return replace(self, day=day)
        fits = {name: run.forecaster_on(day) for name, run in self.forecasts.runs.items()}
        return replace(self, day=day, fitted_at=fitted_at, fits=fits)

    @cached_property
    def given(self) -> list[str]:
        """The models that come straight from features, then those that are handed vintages."""
        return [*(name for name in self.dataset.given if name != "benchmark"), *self.study.vintage_models]

    @cached_property
    def sources(self) -> list[Source]:
        """The facts that the models read at a decision."""
        study = self.study
        nodes = [*study.features.values(), *(given_feature(model) for model in study.models.values())]
        target = study.target.nodes if study.vintage_models else ()
        return sources(*(feature.node for feature in nodes if feature is not None), *target)

    @cached_property
    def _points(self) -> dict[str, Forecasts]:
        """Each model's forecasts, before any quantiles of its errors were added."""
        return {name: own.point or own for name, own in self.forecasts.by_model.items()}

    @cached_property
    def _offsets(self) -> dict[str, Floats]:
        """What each point forecast has added to it on this day, for each quantile."""
        found = {}
        for name, own in self.forecasts.by_model.items():
            if own.point is not None:
                found[name] = on_day(own.frame - own.point.values, self.dataset, self.day).max().to_numpy()
        return found

    @cached_property
    def _given_values(self) -> dict[str, Floats]:
        before, made = np.full(self.dataset.start, np.nan), self._points
        own = {name: np.append(before, made[name].values) for name in self.study.vintage_models}
        return self.dataset.given | own

    @cached_property
    def _vintage_fits(self) -> list[VintageFit]:
        return [fit_on(self.study, name, self.fitted_at or 0) for name in self.study.vintage_models]

    @cached_property
    def _weights(self) -> dict[str, Floats | None]:
        by_model = self._points
        return {
            name: model.discounted_weights(
                np.stack([by_model[part].values for part in model.names]), self.dataset.rows, day
            )
            for name, model in self.study.models.items()
            if isinstance(model, Average) and model.how == "discounted"
            if (day := self.fitted_at) is not None
        }

    def inputs(self, rows: slice) -> Floats:
        """The inputs on some rows of the dataset."""
        return np.column_stack(
            [self.dataset.rows.X[rows], *(self._given_values[name][rows] for name in self.given)]
        )

    def read(self, day: int, rows: slice, changed: Mapping[bytes, Source]) -> Floats:
        """The inputs of these rows' entities on `day`, with the sources of some keys changed."""
        study, grid, days = self.study, self.dataset.grid, np.array([day], np.int32)

        def change(source: Source) -> Source:
            return changed.get(source.key, source)

        given = [study.given[name] for name in self.given if name in study.given]
        nodes = [with_sources(node, change) for node in (*study.regressors.values(), *given)]
        entity = grid.entity[rows]
        values = dict(read(nodes, Grid(days, grid.entities, np.zeros_like(entity), entity)))
        columns = [values[position] for position in range(len(nodes))]
        if study.vintage_models:
            reader = VintageReader.of(study).with_sources(change)
            [end] = forecast_periods(study.target, days).tolist()
            columns += [np.array([fit.forecast(reader, day, end)]) for fit in self._vintage_fits]
        return np.column_stack(columns)

    def __call__(self, inputs: Floats, rows: slice) -> Floats:
        """Row by column of the combined forecasts, had these rows held these inputs."""
        whole, width, values = self.dataset.rows, len(self.study.features), {}
        for name, model in self.study.models.items():
            if name in self.fits:
                X = pd.DataFrame(inputs[:, :width].copy(), whole.index[rows], whole.names)
                values[name] = self.fits[name].forecast(X).to_numpy()
            elif not isinstance(model, Average):
                values[name] = inputs[:, [width + self.given.index(name)]]
            elif model.how == "discounted":
                values[name] = np.average([values[part] for part in model.names], 0, self._weights.get(name))
            elif self.study.levels and name not in self._offsets:
                parts = np.stack([values[part] + self._offsets.get(part, 0) for part in model.names])
                values[name] = getattr(np, model.how)(parts, axis=0)
            else:
                parts = np.stack([values[part] for part in model.names])
                values[name] = model.combine(parts, whole, whole.day[:0])
        return np.hstack([own + self._offsets.get(name, 0) for name, own in values.items()])

    @cached_property
    def training(self) -> Floats:
        """A sample of the inputs over the fit's window or, with nothing fitted, over all decisions."""
        first, last = 0, len(self.dataset.grid)
        if self.forecasts.runs:
            plan = next(iter(self.forecasts.runs.values())).job.plan
            if plan.vintages is not None:
                own = pd.DataFrame(self.inputs(slice(None)), columns=self.names)[
                    self.names[len(plan.rows.columns) :]
                ]
                trained = plan.own(len(plan) - 1)[0].rows.frame(slice(None))
                return pd.concat([trained, own]).reindex(columns=self.names).to_numpy()
            first, last = plan.start[-1], plan.stop[-1]
        return self.inputs(slice(first, last, (last - first) // _SAMPLE + 1))

    @property
    def names(self) -> list[str]:
        """The inputs' names."""
        taken = self.study.features
        return [*taken, *(f"{name} (model)" if name in taken else name for name in self.given)]

    @property
    def vintage_names(self) -> list[str]:
        """Those of the `names` that are vintage models."""
        return self.names[len(self.names) - len(self.study.vintage_models) :]


def drivers(now: Forecaster, forecasts: pd.DataFrame) -> pd.DataFrame:
    """Shapley values: each input's mean effect as the inputs move, in turn, from their medians to today."""
    rows = rows_on(now.dataset, now.day)
    inputs, medians = now.inputs(rows), pd.DataFrame(now.training).median().to_numpy()
    count = inputs.shape[1]

    @cache
    def value(moved: frozenset[int]) -> Floats:
        if len(moved) == count:
            return forecasts.to_numpy()
        return now(np.where(np.isin(np.arange(count), list(moved)), inputs, medians), rows)

    orders, effects = _orders(count), np.zeros((count, *forecasts.shape))
    for order in orders:
        for step, column in enumerate(order):
            effects[column] += value(frozenset(order[: step + 1])) - value(frozenset(order[:step]))
    base = "baseline" if "baseline" not in now.names else "baseline (forecast)"
    table = _long([base, *now.names], [value(frozenset()), *effects / len(orders)], forecasts)
    if not now.study.vintage_models:
        return table
    # They read no row, so `news` explains them.
    table = table[~table.index.isin(list(now.study.vintage_models), level=0)]
    return table.drop(columns=[name for name in now.vintage_names if not table[name].any()])


def _orders(count: int) -> list[Sequence[int]]:
    """Every order of a few inputs, else seeded ones and their reverses: exact for pairwise effects."""
    if count <= _EXACT:
        return list(permutations(range(count)))
    rng = np.random.default_rng(0)
    drawn = [rng.permutation(count).tolist() for _ in range(max(_EVALUATIONS // (2 * count), 1))]
    return [*drawn, *(order[::-1] for order in drawn)]


def change(then: Forecaster, now: Forecaster, combined: pd.DataFrame) -> pd.DataFrame:
    """The last forecast, moved in three steps to today's, for the entities that have both.

    1. `revisions`: the old fit, on the periods known then, at today's values.
    2. `new_data`: the old fit on today's features.
    3. `refitting`: the new fit in place of the old.
    """
    dataset = now.dataset
    old_rows, rows = rows_on(dataset, then.day), rows_on(dataset, now.day)
    previous, forecast = on_day(combined, dataset, then.day).to_numpy(), on_day(combined, dataset, now.day)
    seen, restated = then.inputs(old_rows), _restated(then, now.day)
    revisions = np.zeros_like(previous)
    if restated is not None:
        revisions = then(np.where(np.isnan(restated), seen, restated), old_rows) - then(seen, old_rows)
    refitting = np.zeros(forecast.shape)
    if then.fitted_at != now.fitted_at:
        old = then.read(now.day, rows, {}) if now.study.vintage_models else now.inputs(rows)
        refitting = now(now.inputs(rows), rows) - then(old, rows)
    _, before, after = np.intersect1d(
        dataset.grid.entity[old_rows], dataset.grid.entity[rows], return_indices=True
    )
    forecast, previous, revisions = forecast.iloc[after], previous[before], revisions[before]
    new_data = forecast.to_numpy() - previous - revisions - refitting[after]
    parts = [previous, new_data, revisions, refitting[after], forecast.to_numpy()]
    return _long(["previous", "new_data", "revisions", "refitting", "forecast"], parts, forecast)


def _restated(then: Forecaster, day: int) -> Floats | None:
    """The last decision's inputs as revised by `day`, with no new period; None if nothing was revised."""
    changed = {
        source.key: replace(source, stored=facts, cut=None, lens=None, lag=None)
        for source in then.sources
        if (facts := _revised(source, then.day, day)) is not None
    }
    return then.read(then.day, rows_on(then.dataset, then.day), changed) if changed else None


def _revised(source: Source, before: int, day: int) -> Facts | None:
    """The periods published by `before`, at their values on `day`."""
    facts = source.facts
    if not (facts.is_revision & (facts.known_at > before) & (facts.known_at <= day)).any():
        return None
    released = facts.take(~facts.is_revision & (facts.known_at <= before))
    values = facts.lookup(released.entity, released.period, day)
    return replace(released, value=values).take(~np.isnan(values))


def _long(names: list[str], parts: list[Floats], like: pd.DataFrame) -> pd.DataFrame:
    """Matrices like one decision's forecasts, as columns by model, any class or quantile, and entity."""
    index = like.columns.to_frame(index=False).set_axis(["model", *like.columns.names[1:]], axis=1)
    if like.index.nlevels > 1:
        index = index.merge(pd.DataFrame({"entity": like.index.get_level_values(1)}), how="cross")
    labels = pd.MultiIndex.from_frame(index) if index.shape[1] > 1 else pd.Index(index["model"])
    return pd.DataFrame(np.column_stack([part.T.ravel() for part in parts]), labels, names)


def drift(now: Forecaster) -> pd.DataFrame:
    """By input, today's and the recent decisions' values against the training rows'."""
    dataset = now.dataset
    first = dataset.grid.bounds[max(len(dataset.grid.days) - RECENT, 0)]
    training, recent, today = (
        pd.DataFrame(values, columns=pd.Index(now.names, name="feature"))
        for values in (now.training, now.inputs(slice(first, None)), now.inputs(rows_on(dataset, now.day)))
    )
    with warnings.catch_warnings(action="ignore"):  # a feature may be constant or missing throughout
        return pd.DataFrame(
            {
                "today": today.mean(),
                "recent": recent.mean(),
                "training": training.mean(),
                "shift": (recent.mean() - training.mean()) / training.std().where(lambda std: std > 0),
                "outside": (today.lt(training.min()) | today.gt(training.max())).mean(),
                "missing": today.isna().mean(),
            }
        ).drop(now.vintage_names)
