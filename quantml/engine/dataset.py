"""From a study to the table that its models walk over.

1. Take the decision dates, and on each the entities that could be traded and are in the universe.
2. Read each feature's latest value on those rows, and drop the dates on which some are still warming up.
3. Date each row's label, and follow its revisions from fit to fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats, Mask
from quantml.clock.schedules import Schedule
from quantml.engine import reuse
from quantml.engine.closes import Closes
from quantml.engine.spec import Spec
from quantml.engine.timetable import Timetable, require_days
from quantml.engine.universes import mortal_returns
from quantml.engine.vintage_training import FeatureHistory, VintageTraining
from quantml.errors import InputError
from quantml.facts.table import union_entities
from quantml.features import expressions
from quantml.features.block import is_optional
from quantml.features.expressions import Node, require_vintage, sources
from quantml.features.feature import Feature
from quantml.features.grid import Grid
from quantml.features.labels import Clock, Outcome, settled_until
from quantml.features.rivals import ForTarget
from quantml.features.targets import Ahead
from quantml.walkforward.rows import Rows


@dataclass(frozen=True, eq=False)
class Dataset:
    """`rows` are what the estimators see, and `given` the forecasts that come straight from features.

    Forecasts are made for the rows from `start` on. `notes` are sentences for the report. `outcome` holds
    its latest values, as `Outcome.kept` leaves them.
    """

    grid: Grid
    rows: Rows
    given: dict[str, Floats]
    outcome: Outcome
    fit_days: Days
    start: int
    timetable: Timetable
    notes: list[str]
    decisions_spanned: int | None
    settled_until: int
    shares_outcomes: bool = False  # whether decisions overlap until a release, and not until a period's end
    wanted: Days | None = (
        None  # the only days whose forecasts will be read, which spares slow models the rest
    )

    @property
    def features(self) -> pd.DataFrame:
        """The features as first seen."""
        return pd.DataFrame(self.rows.X, self.rows.index, list(self.rows.columns), copy=False)

    @cached_property
    def outcomes(self) -> pd.Series:
        """Each row's outcome in the vintage that it is scored on; missing until that is published."""
        return pd.Series(self.outcome.scored, self.rows.index, name="outcome", copy=False)

    @cached_property
    def is_yes_or_no(self) -> bool:
        """Whether every known outcome is 0 or 1. Until there is one, the last fit's vintage may tell."""
        outcomes = self.outcomes.to_numpy()
        if self.rows.vintages is not None and np.isnan(outcomes).all():
            outcomes = self.rows.vintages(self.fit_days[-1:], None).labels
        return bool(((outcomes == 0) | (outcomes == 1) | np.isnan(outcomes)).all())

    @cached_property
    def forecast_grid(self) -> Grid:
        """The rows that get a forecast, on the decision dates from the first of them."""
        return self.grid.since(int(self.grid.date[self.start]) if self.start < len(self.grid) else None)

    @cached_property
    def forecast_index(self) -> pd.Index:
        """The pandas labels of those rows."""
        return self.forecast_grid.index() if self.start else self.rows.index

    @property
    def provisional(self) -> pd.Series:
        """Which forecast rows have an outcome that has not settled yet."""
        rows = slice(self.start, None)
        is_young = self.outcome.settled[rows] > self.timetable.now
        is_young |= self.outcome.ends[rows] > self.settled_until
        is_young &= ~np.isnan(self.outcomes.to_numpy()[rows])
        return pd.Series(is_young, self.forecast_index, name="provisional", copy=False)

    @property
    def horizon(self) -> int:
        """How many decision dates one outcome spans, and so how far neighbouring errors overlap."""
        if self.decisions_spanned is not None:
            return self.decisions_spanned
        first = self.grid.bounds[:-1][np.diff(self.grid.bounds) > 0]
        ends = self.outcome.ends[first]
        if self.shares_outcomes or (np.diff(ends[ends < NEVER]) == 0).sum() > len(ends) / 4:
            whole = self.outcome.whole[first]
            waits = (np.searchsorted(self.grid.days, whole) - self.grid.date[first])[whole < LAST_DAY]
            waits = waits[~np.isnan(self.outcomes.to_numpy()[first][whole < LAST_DAY])]
            return max(int(np.quantile(waits, 0.75, method="lower")), 1) if len(waits) else max(len(first), 1)
        spans = np.searchsorted(self.grid.days, ends, side="right") - 1 - self.grid.date[first]
        inside = ends <= self.grid.days[-1]
        return max(int(np.median(spans[inside])), 1) if inside.any() else max(len(first), 1)


def build_dataset(study: Spec, timetable: Timetable | None = None) -> Dataset:
    """Everything that a study of one horizon needs before any model is fitted."""
    [(_, dataset)] = build_datasets(study, timetable)
    return dataset


def build_datasets(study: Spec, timetable: Timetable | None = None) -> Iterator[tuple[Spec, Dataset]]:
    """The study at each of its horizons, with its dataset. They share their rows and features."""
    timetable = timetable or Timetable.of(study)
    return with_labels(study, timetable, *read_rows(study, decision_days(study, timetable), timetable))


def decision_days(study: Spec, timetable: Timetable) -> Days:
    """The days of a study's schedule, before any is dropped for want of a feature."""
    days = timetable.days(study.decide, "decide")
    require_days(days, study.decide, "decide", timetable)
    return days


def with_labels(
    study: Spec,
    timetable: Timetable,
    grid: Grid,
    X: Floats,
    given: dict[str, Floats],
    notes: list[str],
    fits: slice = slice(None),
) -> Iterator[tuple[Spec, Dataset]]:
    """What `build_datasets` yields, from what `read_rows` gave. The labels serve only these `fits`."""
    refits = None if study.refit is None else timetable.days(study.refit, "refit")
    if refits is not None:
        require_days(refits, study.refit, "refit", timetable)
    elif study.fitted_models:
        refits = grid.days
    history = _history(study)
    if refits is None and _rivals_can_face_history(study, int(grid.days[0])):
        refits, history = grid.days, FeatureHistory({})
    checks = grid.days if refits is None else periods.distinct(grid.days, refits)
    decisions = timetable.continued(study.decide, grid.days)
    timing, index = clock(study, timetable, grid, decisions, checks), grid.index()
    start = 0 if refits is None else int(grid.bounds[np.searchsorted(grid.days, refits[0])])
    settled = settled_until(study.target.nodes, timetable.now)
    members = np.array([is_optional(feature.node) for feature in study.features.values()], bool)
    for own in study.by_horizon().values():
        if study.target.horizons and (joined := _rival_features(own, grid)):
            X, history = X.copy(), history and _history(own)
            X[:, list(joined)] = np.column_stack(list(joined.values()))
        target, outcome = own.target, outcome_of(own, timing)
        _require_unpublished(own, outcome)
        given = given | _rivals(own, grid, start)
        fit_days = _benchmark_days(own, grid, outcome) if refits is None else refits
        if len(fit_days):
            require_vintage(int(fit_days[0]), *target.nodes)
        labels = reuse.labels(target, timing, outcome, fit_days[fits])
        vintages = None if history is None else VintageTraining(target, history)
        rows = Rows(
            grid.day, X, list(study.features), index, labels, vintages, members if members.any() else None
        )
        overlap = target.decisions, settled, target.is_timed_by_releases
        yield own, Dataset(grid, rows, given, outcome, fit_days, start, timetable, notes, *overlap)


def _rivals(study: Spec, grid: Grid, start: int) -> dict[str, Floats]:
    """Others' forecasts of the period that each row forecasts, which differs by horizon."""
    nodes = {name: node for name, node in study.given.items() if isinstance(node, ForTarget)}
    rivals = {name: expressions.read_one(node, grid) for name, node in nodes.items()}
    for name, values in rivals.items():
        if start < len(grid) and np.isnan(values[start:]).all():
            raise InputError(
                f"{name!r} ({nodes[name].text}) has no forecast of {study.target.text} at any decision from "
                f"{periods.day_text(grid.day[start])} on. See with .as_of(date) "
                "which periods it covers, and check the horizon, the dates and any ids."
            )
    return rivals


def _rival_features(study: Spec, grid: Grid) -> dict[int, Floats]:
    """By column, the features that are others' forecasts of the period that each row forecasts."""
    nodes = enumerate(study.regressors.values())
    return {column: expressions.read_one(node, grid) for column, node in nodes if isinstance(node, ForTarget)}


def _rivals_can_face_history(study: Spec, day: int) -> bool:
    """Whether rivals can be judged from the first decision on, against the mean of the target's history."""
    window = study.target.window
    has_rivals = any(isinstance(node, ForTarget) for node in study.given.values())
    if not has_rivals or study.benchmark is not None or not isinstance(window, Ahead):
        return False
    if window.node.entities is not None or any(
        day < (one.first_vintage or day) for one in sources(window.node)
    ):
        return False
    return len(Feature(window.node).as_of(periods.day_text(day))) > abs(window.n) + window.settle + 2


def _history(study: Spec) -> FeatureHistory | None:
    """The features that fits read in their vintage; None if fits and benchmark use rows as first seen."""
    if study.train_on != "vintage" and (study.estimators or not study.vintage_models):
        return None
    return FeatureHistory(study.regressors if study.estimators else {})


def outcome_of(study: Spec, timing: Clock) -> Outcome:
    """The target's outcome on some rows, with the values of the release that the study is scored on."""
    outcome = reuse.outcome(study.target, timing)
    if study.release is None:
        return outcome
    released = study.target.outcome(replace(timing, release=study.release))
    return replace(outcome, released=released.values(LAST_DAY))


def _require_unpublished(study: Spec, outcome: Outcome) -> None:
    published = outcome.published
    if published is not None and published.any() and (published | (outcome.whole_at == NEVER)).all():
        raise InputError(
            f"At every decision, the period of {study.target.text} is already published, so there is nothing "
            "to forecast. Decide earlier, or look further ahead. To forecast a revision, take a later "
            "release as the target, such as feature.release(3)."
        )


def clock(study: Spec, timetable: Timetable, grid: Grid, decisions: Days, checks: Days) -> Clock:
    """The timing of a study's labels on these rows."""
    is_mixed = timetable.same_close and Closes(timetable.uncut, decisions, decisions).is_mixed
    return Clock(grid, decisions, checks, study.fill, exit_return(study), timetable.markets, int(is_mixed))


def exit_return(study: Spec) -> float:
    """What outcomes book where returns stop unexplained: the portfolio's `missing=` number, else nothing."""
    missing = "raise" if study.portfolio is None else study.portfolio.missing
    return 0.0 if isinstance(missing, str) else float(missing)


def read_rows(
    study: Spec, days: Days, timetable: Timetable
) -> tuple[Grid, Floats, dict[str, Floats], list[str]]:
    """The rows on these days, their features, the given forecasts, and notes on dates left out."""
    return usable_rows(study, *read_values(study, days, timetable))


def _columns(study: Spec) -> tuple[list[str], list[Node]]:
    given = study.given
    return [*study.features, *given], [*study.regressors.values(), *given.values()]


def read_values(study: Spec, days: Days, timetable: Timetable) -> tuple[Grid, Floats]:
    """All the rows on these days, and row by column the features and then the given forecasts."""
    names, nodes = _columns(study)
    grid = sample(study, days, dict(zip(names, nodes, strict=True)), timetable)
    return grid, reuse.features(nodes, grid, study.dtype)


def usable_rows(study: Spec, grid: Grid, values: Floats) -> tuple[Grid, Floats, dict[str, Floats], list[str]]:
    """What `read_rows` returns, from what `read_values` gave."""
    (names, nodes), days = _columns(study), grid.days
    present = _has_values(values, grid)
    width = len(study.features)
    present[width:][[isinstance(node, ForTarget) for node in nodes[width:]]] = (
        True  # short records cost no rows
    )
    for own in study.by_horizon().values() if study.target.horizons else ():
        for column, joined in _rival_features(own, grid).items():
            present[column] &= _has_values(joined[:, None], grid)[0]
    members = [column for column, node in enumerate(nodes[:width]) if is_optional(node)]
    present[members] = present[members].any(axis=0)  # a block has a value while any of its members has
    first, last, notes = _usable_dates(names, present, days, isinstance(study.decide, Schedule))
    rows = slice(grid.bounds[first], grid.bounds[last])
    grid = Grid(days[first:last], grid.entities, grid.date[rows] - first, grid.entity[rows])
    given = dict(zip(names[width:], np.asarray(values[rows, width:].T, np.float64), strict=True))
    return grid, values[rows, :width], given, notes


def _has_values(values: Floats, grid: Grid) -> Mask:
    """Column by date: whether any row has a value. Mostly a date's first row settles it."""
    has_rows = np.diff(grid.bounds) > 0
    present = ~np.isnan(values.take(grid.bounds[:-1], axis=0, mode="clip")) & has_rows[:, None]
    for date in np.flatnonzero(~present.all(axis=1) & (np.diff(grid.bounds) > 1)):
        unsure = np.flatnonzero(~present[date])
        present[date, unsure] = ~np.isnan(values[grid.bounds[date] : grid.bounds[date + 1], unsure]).all(
            axis=0
        )
    return present.T


def sample(study: Spec, days: Days, nodes: dict[str, Node], timetable: Timetable | None = None) -> Grid:
    """The (date, entity) rows of a study. Whether a row is in depends on nothing later than its date."""
    if study.universe is not None:
        nodes = {**nodes, "universe": study.universe.node}
    if all(node.entities is None for node in study.target.nodes):
        panels = [name for name, node in nodes.items() if node.entities is not None]
        if panels:
            raise InputError(
                f"{panels[0]!r} is a panel, but the target {study.target.text} is a single series. "
                "Forecast a panel too, pick one entity with [id], or reduce the panel with .across('mean')."
            )
        grid = Grid.full(days, None)
    else:
        grid = Grid.full(days, union_entities(n.entities for n in [*study.target.nodes, *nodes.values()]))
        grid = _alive(study, grid, list(nodes.values()), timetable or Timetable.of(study))
    if study.universe is not None:
        grid = grid.keep(expressions.members(study.universe.node, grid))
    if not len(grid):
        raise InputError(
            f"No entity is in the study from {periods.day_text(days[0])} to {periods.day_text(days[-1])}. "
            "Check the dates, and that the universe, the features and the returns use the same ids."
        )
    return grid


def _alive(study: Spec, grid: Grid, nodes: list[Node], timetable: Timetable) -> Grid:
    """Entities that traded at the latest close or, where nothing is traded, that have any fresh data."""
    traded = dict.fromkeys(timetable.traded or map(timetable.markets.of, mortal_returns(study)))
    markets = [market for market in traded if market.node.entities is not None]
    for market in markets:
        grid = grid.keep(market.eligible(grid))
    if markets:  # weights must carry the ids of the returns: 7, not "7"
        grid = grid.spelt_as(markets[0].node.entities)
    return grid if markets else grid.keep(expressions.has_fresh_data([*study.target.nodes, *nodes], grid))


def _usable_dates(names: list[str], present: Mask, days: Days, trim: bool) -> tuple[int, int, list[str]]:
    """The span of dates from the first on which every feature has a value to (with `trim`) the last."""
    complete = np.flatnonzero(present.all(axis=0))
    if not len(complete):
        name = names[int(present.sum(axis=1).argmin())]
        raise InputError(
            f"On no date from {periods.day_text(days[0])} to {periods.day_text(days[-1])} does every "
            f"feature have a value; {name!r} has one on {present.sum(axis=1).min()} dates. Check its "
            "periods, its window and its entities against the others', or leave it out."
        )
    first, last = int(complete[0]), int(complete[-1]) + 1 if trim else len(days)
    notes = []
    if first:
        late = names[int(present[:, first - 1].argmin())]
        notes.append(f"Rows start on {periods.day_text(days[first])}, once {late} has a value.")
    if last < len(days):
        early = names[int(present[:, last].argmin())]
        notes.append(
            f"Rows end on {periods.day_text(days[last - 1])}, after which {early} has no fresh value."
        )
    return first, last, notes


def _benchmark_days(study: Spec, grid: Grid, outcome: Outcome) -> Days:
    """With nothing to fit, the benchmark is updated at the first decision of each month that has labels."""
    has_label = ~np.isnan(outcome.values(LAST_DAY))
    vintage_days = (source.first_vintage or -NEVER for source in sources(*study.target.nodes))
    days = grid.days[grid.days >= max(outcome.usable_at[has_label].min(initial=NEVER), *vintage_days)]
    return days[np.unique(periods.period_number(days, "M"), return_index=True)[1]]
