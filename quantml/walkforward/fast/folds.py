"""Score a search's candidates on inner folds, and find the folds that several refits share."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from quantml.clock.periods import Floats
from quantml.models.forward import Fold
from quantml.models.histogram import MANY_ROWS
from quantml.walkforward.fast.design import Branch, Design
from quantml.walkforward.fast.paths import Family, component_regressions, fit_family
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample, Which, compact, positions
from quantml.walkforward.fast.steps import prepare
from quantml.walkforward.plan import Plan

_MOST_POSITIONS = 10_000_000  # held for the folds whose rows do not follow one another


class Shared(NamedTuple):
    """Training rows, and each fit that has a fold on them, with that fold's test rows."""

    train: Which
    tests: list[tuple[int, Which]]


def shared_folds(plan: Plan, design: Design) -> list[Shared]:
    """The distinct training sides of all folds; none if hardly any recurs."""
    found: dict[object, Shared] = {}
    count, held = 0, 0
    for k in np.flatnonzero(plan.tunes).tolist():
        window, labels = plan.training(k)
        rows = positions(window)
        for train, test in plan.inner_folds(k, design.splitter):
            sides = compact(rows[train]), compact(rows[test])
            key: object = rows[train[0]], len(train)
            if len(plan.rows.labels.revised_row) or not isinstance(sides[0], slice):
                key = hashlib.sha256(rows[train].tobytes() + labels[train].tobytes()).digest()
            key = key, plan.size[k] >= MANY_ROWS
            held += sum(len(side) for side in sides[key in found :] if not isinstance(side, slice))
            found.setdefault(key, Shared(sides[0], [])).tests.append((k, sides[1]))
            count += 1
        if held > _MOST_POSITIONS:
            return []
    return list(found.values()) if len(found) < 0.9 * count else []


def mean_scores(design: Design, window: Sample, folds: list[Fold]) -> Floats:
    """Each candidate's mean score over these folds of the window."""

    def score(fold: Fold) -> Floats:
        train, test = map(window.take, fold)
        if test.weights is not None and not design.weighs_scores:
            test.weights = None
        return fold_scores(design, train, test, [(slice(None), test)])[0]

    if not folds:
        raise PlainFitNeededError
    if design.n_jobs in (None, 1):
        return np.mean([score(fold) for fold in folds], axis=0)
    return np.mean(Parallel(n_jobs=design.n_jobs)(map(delayed(score), folds)), axis=0)


def fold_scores(design: Design, train: Sample, test: Sample, blocks: list[tuple[Which, Sample]]) -> Floats:
    """Scores by block and candidate. A block is some places among the rows of `test`, and their outcomes."""
    assert design.scoring is not None
    scores = np.full((len(blocks), len(design.chains)), np.nan)
    for numbers, family in _families(design.branches, train, test):
        like = design.chains[numbers[0]][-1].estimator
        for row, (places, outcomes) in zip(scores, blocks, strict=True):
            row[numbers] = design.scoring(_answers_at(family, places), like, outcomes, len(numbers))
    return scores


def _answers_at(family: Family, places: Which) -> Callable[[str], np.ndarray]:
    return lambda method: family.answers(method)[:, places]


def _families(branches: Sequence[Branch], train: Sample, test: Sample) -> Iterator[tuple[list[int], Family]]:
    """Fit the candidates of these branches. Yields each family with its members' numbers."""
    steps = [branch.step for branch in branches if branch.step and branch.is_component_regression]
    if len(steps) == len(branches) and (family := component_regressions(steps, train, test)):
        yield [branch.numbers[0] for branch in branches], family
        return
    for branch in branches:
        if branch.step is None:
            yield branch.numbers, fit_family(branch.members, train, test, traced=True)
        else:
            yield from _families(branch.branches, *prepare(branch.step, train, test)[:2])
