"""The shortcuts: when each applies, and what it changes.

Each takes the setup so far and the study that it gave, and returns the next setup or the reason to skip it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import FIRST_DAY, LAST_DAY, NEVER
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec, features_in
from quantml.engine.timetable import as_seen
from quantml.facts.build import from_spells
from quantml.facts.labels import Labels
from quantml.facts.table import Facts, Info
from quantml.features.expressions import PICKED, Source, entities_among, sources
from quantml.features.feature import Feature
from quantml.features.targets import Ahead, Target
from quantml.portfolio.portfolio import Portfolio
from quantml.proof.audit.baseline import candidates
from quantml.proof.rebuilder import Rebuilder

_NOTHING_FITTED = "No model is fitted."
_RATES = ("cost_bps", "borrow_bps", "financing_bps", "impact_bps")


def _final_values(facts: Facts) -> Facts:
    """Each period's last value, dated at its first release. Forecasts of later periods are left alone."""
    first = ~facts.is_revision
    if first.all():
        return facts
    if facts.info.kind == "forecast":
        last = facts.lookup(facts.entity, facts.period, NEVER)
        return replace(
            facts, value=np.where((facts.known_at > facts.period) & ~np.isnan(last), last, facts.value)
        )
    final = replace(facts.take(first), value=facts.value[np.roll(first, -1)])
    return final.take(~np.isnan(final.value))


def _without_lag(facts: Facts) -> Facts:
    """Each period's first release, known at the period's end."""
    late = ~facts.is_revision & (facts.known_at > facts.period)
    return replace(facts, known_at=np.where(late, facts.period, facts.known_at)) if late.any() else facts


def _final_members(facts: Facts, day: int) -> Facts:
    """A membership in which those who belong on `day` always have, and nobody else."""
    members = facts.take(facts.in_force(day))
    members = members.take(
        np.append(np.diff(members.entity) != 0, True)[: len(members)] & (members.value > 0)
    )
    start = periods.end_of(np.full(len(members), facts.period.min(initial=day)), facts.freq).astype(np.int32)
    return replace(members, period=start, known_at=start)


def _without_exits(facts: Facts, exits: Facts) -> Facts:
    """Returns with each delisting return taken out of its period again."""
    if (facts.entities is None) != (exits.entities is None):
        return facts
    entity = entities_among(facts, exits.entities)
    loss = np.nan_to_num(exits.lookup(entity, periods.end_of(facts.period, exits.freq), NEVER))
    with np.errstate(divide="ignore", invalid="ignore"):
        before = np.where(loss == -1, 0 * facts.value, (1 + facts.value) / (1 + loss) - 1)
    return replace(facts, value=np.where(loss == 0, facts.value, before))


@dataclass(frozen=True, eq=False)
class LookAheadView:
    """A lens that lets look-ahead into every source.

    `until` is the last day whose knowledge it may borrow. The named `memberships` are frozen as they stood on
    `members_on`, and `exits` holds the delisting returns to take out, by the name of the returns.
    """

    until: int
    is_revised: bool = False
    has_lag: bool = True
    memberships: frozenset[str] = frozenset()
    members_on: int = NEVER
    exits: dict[str, Facts] = field(default_factory=dict)

    def __call__(self, name: str, facts: Facts) -> Facts:
        facts = facts.until(self.until)
        facts = _final_values(facts) if self.is_revised else facts
        facts = facts if self.has_lag else _without_lag(facts)
        facts = _final_members(facts, self.members_on) if name in self.memberships else facts
        exits = self.exits.get(facts.info.extra.get(PICKED, name))
        return facts if exits is None else _without_exits(facts, exits)


@dataclass(frozen=True, eq=False)
class Setup:
    """The shortcuts taken so far."""

    lens: LookAheadView
    final_labels: bool = False
    purged: bool = True
    shuffled: bool = False
    survivors: pd.Index | None = None
    same_close: bool = False
    costs: bool = True

    def study(self, builder: Rebuilder) -> Spec:
        """Rebuild the study with these shortcuts."""
        study = builder.build(lens=self.lens)[0]
        if self.final_labels != self.lens.is_revised:  # one series may be both a feature and the target
            lens = replace(self.lens, is_revised=self.final_labels)
            study = replace(study, target=builder.build(lens=lens)[0].target)
        if self.final_labels:
            study = replace(study, target=_unsettled(study.target))
        if self.survivors is not None:
            alive = _membership(self.survivors)
            study = replace(study, universe=alive if study.universe is None else study.universe & alive)
        if study.portfolio is not None:
            study = replace(study, portfolio=self._portfolio(study.portfolio))
        return as_seen(replace(study, fill="same_close") if self.same_close else study)

    def labelled(self, dataset: Dataset) -> Dataset:
        """Unpurged, a fit trains on every earlier row, even if its outcome is later."""
        if self.purged:
            return dataset
        outcomes = dataset.outcome.values(LAST_DAY)
        known_at = np.where(np.isnan(outcomes), NEVER, dataset.rows.day + 1).astype(np.int32)
        return replace(dataset, rows=replace(dataset.rows, labels=Labels(known_at, outcomes)))

    def _portfolio(self, portfolio: Portfolio) -> Portfolio:
        if self.lens.exits and not isinstance(portfolio.missing, str):
            portfolio = replace(portfolio, missing=0.0)
        free: dict[str, Any] = {} if self.costs else dict.fromkeys(_charged(portfolio), 0)
        return replace(portfolio, **free)


def _unsettled(target: Target) -> Target:
    """With final labels there is nothing to wait for once a window is whole."""
    window = target.window
    return replace(target, window=replace(window, settle=0)) if isinstance(window, Ahead) else target


def _membership(entities: pd.Index) -> Feature:
    start, end = np.full(len(entities), FIRST_DAY), np.full(len(entities), NEVER)
    facts = from_spells("survivors", entities, start, end, Info("membership", "close"))
    return Feature(Source((), "survivors", facts))


def _charged(portfolio: Portfolio) -> list[str]:
    rates = {name: getattr(portfolio, name) for name in _RATES}
    return [
        name for name, rate in rates.items() if rate is not None and not (np.isscalar(rate) and rate == 0)
    ]


def _labels(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    is_revised = any(source.facts.is_revision.any() for source in sources(*study.target.nodes))
    if not is_revised and (dataset.outcome.settled_at <= dataset.outcome.ends_at).all():
        return "The target is never revised."
    return replace(setup, final_labels=True) if study.fitted_models else _NOTHING_FITTED


def _revised(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    inputs = sources(*(feature.node for feature in features_in(study)))
    if not any(source.facts.is_revision.any() for source in inputs):
        return "The store holds no revision of any feature."
    return replace(setup, lens=replace(setup.lens, is_revised=True))


def _no_lag(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    if all(_without_lag(source.uncut) is source.uncut for source in study.sources):
        return "Every value is known at the end of its period."
    return replace(setup, lens=replace(setup.lens, has_lag=False))


def _unpurged(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    if reason := _no_shared_rows(study, dataset):
        return reason
    fit_days = np.append(dataset.fit_days, [NEVER])
    next_fit = fit_days[np.searchsorted(dataset.fit_days, dataset.rows.day, side="right")]
    if not (dataset.outcomes.notna() & (dataset.rows.labels.known_at > next_fit)).any():
        return "Every earlier outcome is known by the next fit, so none is purged."
    return replace(setup, purged=False)


def _shuffled(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    return _no_shared_rows(study, dataset) or replace(setup, shuffled=True)


def _no_shared_rows(study: Spec, dataset: Dataset) -> str | None:
    """Why no table of training rows is there to be split badly."""
    if not study.fitted_models:
        return _NOTHING_FITTED
    if dataset.rows.vintages is not None:
        return "Each fit learns from its own vintage, which holds no later rows or outcomes."
    return None


def _survivors(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    grid = dataset.grid
    if grid.entities is None:
        return "The study is of a single series."
    last, day = candidates(study, grid.day[-1:]), int(grid.day[-1])
    universe = [] if study.universe is None else sources(study.universe.node)
    changing = frozenset(
        source.name
        for source in universe
        if source.facts.info.kind == "membership"
        and not np.array_equal(_final_members(source.facts, day).period, source.facts.period)
    )
    if not changing and np.isin(grid.entity, last.entity).all():
        return "No entity leaves the study."
    lens = replace(setup.lens, memberships=changing, members_on=day)
    return replace(setup, lens=lens, survivors=grid.entities[last.entity])


def _no_delistings(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    returns = [source for source in study.sources if source.facts.info.kind == "returns"]
    exits = {leaf.name: leaf.exits for leaf in returns if leaf.exits is not None and leaf.exits.value.any()}
    if not exits:
        return "The returns hold no delisting returns."
    if setup.survivors is not None:
        return "No survivor delists. To price it, choose the shortcuts and leave out 'survivors only'."
    return replace(setup, lens=replace(setup.lens, exits=exits))


def _same_close(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    if study.portfolio is None and not dataset.timetable.traded:
        return "Nothing is traded."
    if study.fill == "same_close":
        return "The study already fills at the same close."
    return replace(setup, same_close=True)


def _no_costs(setup: Setup, study: Spec, dataset: Dataset) -> Setup | str:
    if study.portfolio is None:
        return "The study has no portfolio."
    return replace(setup, costs=False) if _charged(study.portfolio) else "The portfolio pays no costs."


SHORTCUTS: dict[str, Callable[[Setup, Spec, Dataset], Setup | str]] = {
    "hindsight labels": _labels,
    "revised data": _revised,
    "no release lag": _no_lag,
    "unpurged labels": _unpurged,
    "shuffled k-fold": _shuffled,
    "survivors only": _survivors,
    "no delisting returns": _no_delistings,
    "same-close fills": _same_close,
    "no costs": _no_costs,
}
