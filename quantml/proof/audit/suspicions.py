"""Signs of the leaks that truncation cannot show, because they are in the stored data itself."""

from collections.abc import Iterator

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.engine.assumptions import untraded_members
from quantml.engine.dataset import Dataset
from quantml.engine.spec import Spec
from quantml.features.expressions import Source, read_one, sources
from quantml.metrics.ranks import centred_ranks, correlation
from quantml.proof.audit.baseline import candidates, has_vintage, own_nodes, own_values
from quantml.proof.audit.findings import Finding

# About one listed firm in twenty leaves each year, so 100 firm-years pass without one once in 150 times.
_LARGE, _LONG = 20, 100  # entities, entity-years
_FEWEST_ROWS, _MOST_ROWS = 24, 50_000
# How much of the way from a naive forecast to a perfect one a single feature may plausibly go.
_PLAUSIBLE_FOR_RETURNS, _PLAUSIBLE = 0.25, 0.9


def suspicions(study: Spec, dataset: Dataset) -> list[Finding]:
    """Return the signs of survivorship, of a leaked target and of false publication dates."""
    gone = [
        Finding("universe", "survivors", str(note)) for note in untraded_members(study, dataset, above=0.05)
    ]
    return [*_no_deaths(study, dataset), *gone, *_too_good(study, dataset), *_dated_at_the_start(study)]


def _no_deaths(study: Spec, dataset: Dataset) -> Iterator[Finding]:
    grid = dataset.grid
    members = np.flatnonzero(np.bincount(grid.entity))
    years = (grid.days[-1] - grid.days[0]) / 365
    if grid.entities is None or len(members) < _LARGE or len(grid) / len(grid.days) * years < _LONG:
        return
    last = candidates(study, grid.day[-1:])
    if np.isin(members, last.entity).all():
        message = (
            f"None of the {len(members):,} entities in the study dies in {years:.0f} years. If they are "
            "firms, they were probably chosen for having survived. Add those that left."
        )
        yield Finding("universe", "survivors", message)


def _too_good(study: Spec, dataset: Dataset) -> Iterator[Finding]:
    rows = np.flatnonzero(dataset.outcomes.notna().to_numpy())
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    outcome, node = dataset.outcomes.to_numpy()[rows], study.target.nodes[0]
    naive, ranked = 0.0, dict[bytes, tuple[Floats, float]]()
    if has_vintage(node, dataset.grid.days[0]):
        naive = _match(read_one(node, dataset.grid)[rows], outcome, ranked)[0]
    is_return = study.target.returns is not None
    is_return |= isinstance(node, Source) and node.stored.info.kind == "returns"
    for name, values in own_values(study, dataset).items():
        match, count = _match(values[rows], outcome, ranked)
        bar = naive + (_PLAUSIBLE_FOR_RETURNS if is_return else _PLAUSIBLE) * (1 - naive)
        luck = min(3 * (dataset.horizon / max(count, 1)) ** 0.5 * (1 - match**2), 1)
        if match - luck > bar + 1e-9:
            message = (
                f"The feature {name!r} matches the target too well to be true: it puts the outcomes in order "
                f"with a score of {match:.2f}, where 1 is perfect. Check the dates of "
                f"{', '.join(dict.fromkeys(source.name for source in sources(own_nodes(study)[name])))}."
            )
            yield Finding("feature", name, message)


def _match(values: Floats, outcome: Floats, ranked: dict[bytes, tuple[Floats, float]]) -> tuple[float, int]:
    """The size of the rank correlation, over the greatest that ties in the outcome allow; and the rows.

    `ranked` keeps the outcome's ranks and that greatest, for the last set of rows.
    """
    present = ~np.isnan(values)
    if present.sum() < _FEWEST_ROWS:
        return 0.0, 0
    ranks = centred_ranks(values[present])
    if (rows := present.tobytes()) not in ranked:
        ranked.clear()
        own = centred_ranks(outcome[present])
        ranked[rows] = own, correlation(np.arange(len(own)) * 2.0 - len(own) + 1, np.sort(own))
    outcome_ranks, best = ranked[rows]
    return min(float(np.nan_to_num(abs(correlation(ranks, outcome_ranks)) / best)), 1), len(ranks)


def _dated_at_the_start(study: Spec) -> Iterator[Finding]:
    for name, source in {source.name: source for source in study.sources}.items():
        facts = source.facts
        if facts.freq == "D" or facts.info.kind != "series" or facts.info.timing == "close" or not len(facts):
            continue
        releases = source.timeline.releases
        if (releases.known_at == periods.start_of(releases.period, facts.freq)).mean() > 0.5:
            message = (
                f"{name} is stored as known on the first day of each period. That is usually the date of the "
                "observation, not of its publication. Correct known_at."
            )
            yield Finding("timing", name, message)
