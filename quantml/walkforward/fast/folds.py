"""Fit a search's candidates on an inner fold, and score them."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from quantml.clock.periods import Floats
from quantml.models.forward import Fold
from quantml.walkforward.fast.design import Branch, Design
from quantml.walkforward.fast.families import Family, component_regressions, fit_family
from quantml.walkforward.fast.sample import PlainFitNeededError, Sample, Which
from quantml.walkforward.fast.steps import prepare

Block = tuple[Which, Sample]  # some places among the test rows, and their outcomes


def window_scores(design: Design, window: Sample, folds: list[Fold]) -> Floats:
    """Scores by fold of the window and candidate."""

    def score(fold: Fold) -> Floats:
        train, test = map(window.take, fold)
        if test.weights is not None and not design.weighs_scores:
            test.weights = None
        return fold_scores(design, train, test, [(slice(None), test)])[0]

    if not folds:
        raise PlainFitNeededError
    if design.n_jobs in (None, 1):
        return np.vstack([score(fold) for fold in folds])
    return np.vstack(Parallel(n_jobs=design.n_jobs)(map(delayed(score), folds)))


def fold_scores(
    design: Design, train: Sample, test: Sample, blocks: list[Block], keep: int | None = None
) -> tuple[Floats, Family | None]:
    """Scores by block and candidate, and the fit of the candidate whose number is `keep`."""
    assert design.scoring is not None
    scores, kept = np.full((len(blocks), len(design.chains)), np.nan), None
    for numbers, family in _families(design.branches, train, test):
        like = design.chains[numbers[0]][-1].estimator
        for row, (places, outcomes) in zip(scores, blocks, strict=True):
            row[numbers] = design.scoring(family.at(places).answers, like, outcomes, len(numbers))
        kept = family if numbers == [keep] else kept
    return scores, kept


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
            yield from _families(branch.branches, *prepare(branch.step, train, test))
