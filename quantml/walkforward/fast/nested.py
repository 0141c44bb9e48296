"""Searches inside a wrapper, such as `Trimmed`, a vote or a pipeline that starts with the user's own step.

The plain loop fits the wrapper. When that comes to fit a search, the engine scores the candidates on the rows
and folds that the search was given, and the search then tries only the winner.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier

from quantml.models.compat import VOTING
from quantml.models.estimators import Matrix, Vector, children, weight_keys
from quantml.models.forward import Fold
from quantml.models.histogram import MANY_ROWS
from quantml.walkforward.fast.design import Design, read
from quantml.walkforward.fast.folds import window_scores
from quantml.walkforward.fast.recognise import candidates, class_name, is_search
from quantml.walkforward.fast.sample import Sample, positions
from quantml.walkforward.fitting import Job, global_seed
from quantml.walkforward.hooks import hooks_on
from quantml.walkforward.rows import Positions
from quantml.walkforward.window import Window

# Each fits its estimators with the settings that they have, and reads nothing of a search but its forecasts.
_WRAPPERS = (*VOTING, "Pipeline", "TransformedTargetRegressor", "Trimmed", "Calibrated", "CostThreshold")


def searches_in(model: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield the searches that only known wrappers surround."""
    if is_search(model):
        yield model
    elif class_name(model) in _WRAPPERS and getattr(model, "n_jobs", None) in (None, 1):
        for child in children(model):
            yield from searches_in(child)


@dataclass(eq=False)
class NestedJob(Job):
    """A job in which the engine makes the choice of each nested search."""

    _designs: dict[tuple[int, bool], Design | None] = field(default_factory=dict)

    def guarded(self, model: BaseEstimator, window: Window, k: int) -> BaseEstimator:
        """As for `Job`, with the engine behind each search."""
        hooked = super().guarded(model, window, k)
        for number, search in enumerate(searches_in(hooked) if model is self.model else ()):
            hooks_on(search).narrow = partial(self._narrowed, number, k)
        return hooked

    def _design(self, number: int, rows: int) -> Design | None:
        if (key := (number, rows >= MANY_ROWS)) not in self._designs:
            self._designs[key] = read(list(searches_in(self.model))[number], rows)
        return self._designs[key]

    def _narrowed(
        self,
        number: int,
        k: int,
        search: BaseEstimator,
        X: Matrix,
        y: Vector,
        params: Mapping[str, object],
        rows: Positions,
        folds: list[Fold],
    ) -> dict[str, object]:
        """The settings that leave a search its best candidate and one fold; none if the engine cannot say."""
        with suppress(Exception), global_seed(), config_context(enable_metadata_routing=False):
            design, plan = self._design(number, len(rows)), self.plan
            is_same_task = is_classifier(search) == (plan.classes is not None)
            if design is None or design.scoring is None or not is_same_task:
                return {}
            if np.ndim(y) != 1 or (params and list(params) != weight_keys(search)):
                return {}
            weights = np.asarray(next(iter(params.values())), float) if params else None
            own = positions(plan.training(k)[0])[rows]
            sample = Sample(plan, own, int(plan.day[k]), None, None, np.asarray(y), weights).after(None, X)
            if (choice := design.scoring.choice(window_scores(design, sample, folds))) is not None:
                # The search's own, since estimators among them carry the guard's hooks.
                grid = {name: [value] for name, value in candidates(search)[choice].items()}
                is_grid = hasattr(search, "param_grid")
                only = {"param_grid": grid} if is_grid else {"param_distributions": grid, "n_iter": 1}
                return {"cv": folds[:1], **only}
        return {}
