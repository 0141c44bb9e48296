"""Shuffled k-fold: the shortcut that a walk-forward replaces, kept to measure what it would have added."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold

from quantml.clock.periods import NEVER, Floats
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map
from quantml.facts.labels import Labels
from quantml.models.estimators import SEED, seeded, task_of
from quantml.walkforward import guard
from quantml.walkforward.fitting import Job
from quantml.walkforward.forecasts import forecast_frame
from quantml.walkforward.plan import find_classes, whole_plan
from quantml.walkforward.rows import Positions, Rows


def shuffled_forecasts(model: BaseEstimator, rows: Rows, outcomes: Floats, n_splits: int = 5) -> pd.DataFrame:
    """Each row's forecast by a model trained on the other folds, past and future alike.

    The frame has the columns of `Run.forecasts` and every row; those without an outcome get NaN. Searches
    inside the model keep their forward folds, so that the outer split is the only shortcut taken.
    """
    task = task_of(model)
    guard.check(model)
    known = np.flatnonzero(np.isfinite(outcomes))
    if len(known) < n_splits:
        raise InputError(f"{len(known)} rows have an outcome, too few for {n_splits} folds. Give more dates.")
    known_at = np.where(rows.labels.known_at < NEVER, rows.labels.known_at, rows.day[-1])
    labels = Labels(known_at, outcomes)
    classes = find_classes(labels) if task == "classification" else None
    tests = [known[test] for _, test in KFold(n_splits, shuffle=True, random_state=SEED).split(known)]
    values = np.full((len(outcomes), 1 if classes is None else len(classes)), np.nan)
    for position, forecasts in parallel_map(partial(_held_out, seeded(model), rows, labels, classes), tests):
        values[tests[position]] = forecasts
    return forecast_frame(values, rows.index, classes)


def _held_out(
    model: BaseEstimator, rows: Rows, labels: Labels, classes: Floats | None, test: Positions
) -> Floats:
    value = labels.value.copy()
    value[test] = np.nan
    training = replace(rows, labels=Labels(labels.known_at, value), vintages=None)
    return Job(model, whole_plan(training, classes)).fit(model, 0).predict(rows.frame(test))
