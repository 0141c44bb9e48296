"""Check that a study's features and universe depend on nothing later than their date.

There are two ways in. An expression may read ahead in its single pass, which shows beside each date's own
vintage. Or `study(data)` may have computed something from later data, which shows when it is rebuilt.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np

from quantml.clock.periods import Days, Floats, Mask, day_text
from quantml.engine.dataset import Dataset, sample
from quantml.engine.spec import Spec, features_in
from quantml.features.expressions import Latest, Node, Tails, read, read_one, readings, sources
from quantml.features.grid import Grid
from quantml.inputs.labels import entity_positions
from quantml.proof.audit.findings import Finding, FindingKind, contrast, differs, finding_at, locate

Part = tuple[FindingKind, str]  # with the name of a feature or expression
FEWEST_DATES = 12
# How many facts may be gone through again, over all dates. A promise of the user's needs checking far more
# than an operator of ours, which the test suite holds to the same standard.
_PROMISED_WORK, _BUILT_IN_WORK = 3e9, 1.2e8
_SUBJECTS = {
    "feature": "The feature {!r}",
    "universe": "The universe {}",
    "target": "The target's input {}",
    "portfolio": "The portfolio's input {}",
}


def evenly_spaced(days: Days, count: float) -> Days:
    """Return at most `count` of the days, evenly spaced from the first to the last."""
    return days[np.unique(np.linspace(0, len(days) - 1, int(min(count, len(days)))).round().astype(int))]


def own_nodes(study: Spec) -> dict[str, Node]:
    """Return by name the features, and the forecasts that come straight from features."""
    return study.regressors | {
        f"{name} (model)" if name in study.features else name: node for name, node in study.given.items()
    }


def own_values(study: Spec, dataset: Dataset) -> dict[str, Floats]:
    """Return the values of `own_nodes` on the dataset's rows."""
    return dict(zip(own_nodes(study), [*dataset.rows.X.T, *dataset.given.values()], strict=True))


def side_nodes(study: Spec) -> list[tuple[FindingKind, Node]]:
    """Return what the target and the portfolio read, each with its kind."""
    sides: list[tuple[FindingKind, Node]] = [("target", node) for node in study.target.nodes]
    return [*sides, *(("portfolio", feature.node) for feature in features_in(study.portfolio))]


def has_vintage(node: Node, day: int) -> bool:
    """Whether an expression can be read on this day without hindsight."""
    return all(source.first_vintage is None or source.first_vintage <= day for source in sources(node))


def _on_days(grid: Grid, days: Days) -> tuple[Grid, Mask]:
    """The grid on some of its days, and which rows those are."""
    is_kept = np.isin(grid.days, days)
    rows = is_kept[grid.date]
    date = (np.cumsum(is_kept, dtype=np.int32) - 1)[grid.date[rows]]
    return Grid(grid.days[is_kept], grid.entities, date, grid.entity[rows]), rows


def single_passes(study: Spec, dataset: Dataset, dates: int | None) -> tuple[list[Finding], int]:
    """Expressions that differ from each date's own vintage, and the fewest dates that any was checked on."""
    leaks, fewest, done = dict[Part, Finding](), len(dataset.grid.days), set()
    for grid, expressions in groupby(_expressions(study, dataset), key=itemgetter(2)):
        # Rounding could flip a rank or a cut-off, so values are compared before they get there.
        checks = []
        for part, node in ((part, node) for part, root, _ in expressions for node in readings(root)):
            if node.has_single_pass and node.key not in done:
                done.add(node.key)
                checks.append((part, node))
        tails = Tails(grid)
        for position, single in read([node for _, node in checks], grid):
            part, node = checks[position]
            days = evenly_spaced(grid.days, dates or _affordable_dates(study, node))
            fewest = min(fewest, len(days)) if len(days) < len(grid.days) else fewest
            if not np.array_equal(days, tails.grid.days):
                tails = Tails(_on_days(grid, days)[0])
            if part not in leaks and (leak := _against_own_vintages(part, node, single, grid, tails)):
                leaks[part] = leak
    return list(leaks.values()), fewest


def _affordable_dates(study: Spec, node: Latest) -> float:
    size = sum(len(source.facts) for source in sources(node)) + 1
    work = _PROMISED_WORK if node.has_user_code else _BUILT_IN_WORK / len(study.sources)
    return max(work / size, FEWEST_DATES)


def _expressions(study: Spec, dataset: Dataset) -> Iterator[tuple[Part, Node, Grid]]:
    """Each expression of a study, with the rows on which it counts."""
    grid = dataset.grid
    for name, node in own_nodes(study).items():
        yield ("feature", name), node, grid
    if study.universe is not None:
        node = study.universe.node
        yield ("universe", node.text), node, candidates(study, grid.days)
    traded = dataset.forecast_grid
    for kind, node in side_nodes(study):
        rows = traded if _fits(node, grid) else Grid.full(traded.days, node.entities)
        if has_vintage(node, traded.days[0]):
            yield (kind, node.text), node, rows


def candidates(study: Spec, days: Days) -> Grid:
    """Return the rows that the universe chooses from."""
    universe = {} if study.universe is None else {"universe": study.universe.node}
    return sample(replace(study, universe=None), days, own_nodes(study) | universe)


def _fits(node: Node, grid: Grid) -> bool:
    return node.entities is None or grid.entities is not None


def _against_own_vintages(
    part: Part, node: Latest, single: Floats, grid: Grid, tails: Tails
) -> Finding | None:
    """Whole vintages are slow, so they are computed only on the days that their tails leave in doubt."""
    (kind, name), (some, rows) = part, _on_days(grid, tails.grid.days)
    doubtful = some.days[some.any_on_date(differs(single[rows], tails.read(node)))]
    if not len(doubtful):
        return None
    some, rows = _on_days(grid, doubtful)
    own = read_one(node, some, plain=True)
    wrong = differs(single[rows], own)
    if not wrong.any() or differs(read_one(node, grid), read_one(node, grid)).any():  # chance is no proof
        return None
    row = int(wrong.argmax())
    day, entity = locate(some, row)
    message = (
        f"{_SUBJECTS[kind].format(name)} reads later periods: {{where}}, {node.inputs[0].text} "
        f"{contrast(single[rows][row], own[row], day)}. Make the function causal, or drop causal=True."
    )
    return finding_at(kind, name, message, day, entity)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The study on all the data, which each rebuild is held to."""

    study: Spec
    dataset: Dataset

    @cached_property
    def days(self) -> Days:
        """The decision dates that have a forecast."""
        grid = self.dataset.forecast_grid
        return grid.days[np.diff(grid.bounds) > 0]

    @cached_property
    def _sides(self) -> dict[int, Floats]:
        """By position, the side inputs that can be read on the forecast rows; gaps on the rows before."""
        grid, rows = _on_days(self.dataset.grid, self.days)
        values = {}
        for position, (_, node) in enumerate(side_nodes(self.study)):
            if _fits(node, grid) and has_vintage(node, self.days[0]):
                values[position] = np.full(len(rows), np.nan)
                values[position][rows] = read_one(node, grid)
        return values

    def differences(self, rebuilt: Spec, since: int, cut: int) -> list[Finding]:
        """Compare the rows and values of a study rebuilt on the day `cut`, from the day `since` on."""
        nodes, whole = own_nodes(rebuilt), self.dataset.grid
        if changed := sorted(nodes.keys() ^ own_nodes(self.study).keys()):
            message = "was chosen with hindsight: the study rebuilt {where} has other features."
            return [finding_at("feature", name, f"The feature {name!r} {message}", cut) for name in changed]
        grid, rows = _on_days(whole, whole.days[(whole.days >= since) & (whole.days <= cut)])
        again = sample(rebuilt, grid.days, nodes)
        if leak := _other_rows(grid, again, cut):
            return [leak]
        leaks = []
        for (kind, name), full, truncated in self._pairs(rebuilt, again, rows):
            if (wrong := differs(full, truncated)).any():
                row = int(wrong.argmax())
                message = (
                    f"{_SUBJECTS[kind].format(name)} {{where}} {contrast(full[row], truncated[row], cut)}. "
                    "study(data) computed something from later data; write it as a feature instead."
                )
                leaks.append(finding_at(kind, name, message, *locate(grid, row)))
        return leaks

    def _pairs(self, rebuilt: Spec, grid: Grid, rows: Mask) -> Iterator[tuple[Part, Floats, Floats]]:
        nodes, full = own_nodes(rebuilt), own_values(self.study, self.dataset)
        for position, values in sorted(read(list(nodes.values()), grid), key=lambda pair: pair[0]):
            name = list(nodes)[position]
            yield ("feature", name), full[name][rows], values.astype(full[name].dtype, copy=False)
        traded, kept = _on_days(grid, self.days)
        sides = zip(side_nodes(self.study), side_nodes(rebuilt), strict=False)
        for position, ((kind, node), (_, again)) in enumerate(sides):
            if position in self._sides:
                values = self._sides[position][rows]
                truncated = values.copy()
                truncated[kept] = read_one(again, traded)
                yield (kind, node.text), values, truncated


def _other_rows(grid: Grid, again: Grid, cut: int) -> Finding | None:
    """The first row that only one of two grids has."""
    width = 1 if grid.entities is None else len(grid.entities) + 1
    entity = again.entity
    if grid.entities is not None and again.entities is not None:
        entity = entity_positions(grid.entities, again.entities)[again.entity] % width
    keys = grid.date.astype(np.int64) * width + grid.entity, again.date.astype(np.int64) * width + entity
    if np.array_equal(*keys):
        return None
    extras = [
        (locate(side, int(extra.argmax())), state)
        for side, extra, state in (
            (grid, ~np.isin(*keys), "in the study with all the data, but not"),
            (again, ~np.isin(*keys[::-1]), "out of the study with all the data, but in it"),
        )
        if extra.any()
    ]
    if not extras:
        return None
    (day, who), state = min(extras, key=lambda extra: extra[0][0])
    then = f"with only what was known on {day_text(cut)}"
    message = f"The universe was chosen with hindsight: the row {{where}} is {state} {then}."
    return finding_at("universe", "universe", message, day, who)
