"""Untidy rows, and the comparison of a fast run with the plain one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from quantml.clock.periods import NEVER, to_dates
from quantml.facts.labels import Labels
from quantml.models.estimators import task_of
from quantml.walkforward import loop
from quantml.walkforward.fast.search import SearchJob
from quantml.walkforward.fitting import Job
from quantml.walkforward.rows import Rows


def make_rows(seed=0, dates=60, entities=1, width=4, classify=False):
    """Monthly rows whose labels are known one date later."""
    random = np.random.default_rng(seed)
    day = np.repeat(10_000 + 30 * np.arange(dates, dtype=np.int32), entities)
    X = random.normal(size=(len(day), width)) + 0.5 * random.normal(size=(len(day), 1))
    y = X[:, 0] - 0.5 * X[:, 1] + 1.5 * random.normal(size=len(day))
    X = X * random.uniform(0.5, 3, width) + random.normal(size=width)
    index = pd.MultiIndex.from_arrays([to_dates(day), np.tile(np.arange(entities), dates)])
    labels = Labels(day + 30, (y > 0).astype(float) if classify else y)
    return Rows(day, X, [f"x{column}" for column in range(width)], index, labels)


def with_column(rows, column, values):
    X = rows.X.copy()
    X[:, column] = values
    return replace(rows, X=X)


def with_gaps(rows, random):
    return replace(rows, X=np.where(random.random(rows.X.shape) < [0.2, 0, 0.1, 0.3], np.nan, rows.X))


def with_missing_labels(rows, random):
    value = np.where(random.random(len(rows.day)) < 0.1, np.nan, rows.labels.value)
    known_at = np.where(random.random(len(rows.day)) < 0.05, NEVER, rows.labels.known_at)
    return replace(rows, labels=Labels(known_at, value))


def with_late_labels(rows, random):
    delay = random.choice([0, 7, 45, 200], len(rows.day), p=[0.6, 0.2, 0.1, 0.1])
    return replace(rows, labels=replace(rows.labels, known_at=rows.labels.known_at + delay))


def with_revisions(rows, random):
    """Some labels change, some twice, and some are withdrawn."""
    row = random.integers(len(rows.day), size=len(rows.day) // 3)
    at = np.minimum(rows.labels.known_at[row], 20_000) + random.integers(1, 600, len(row))
    value = np.where(random.random(len(row)) < 0.2, np.nan, random.permutation(rows.labels.value)[row])
    order = np.argsort(at, kind="stable")
    return replace(
        rows, labels=Labels(rows.labels.known_at, rows.labels.value, row[order], at[order], value[order])
    )


# Each changes the rows, or gives a setting of the walk.
TWISTS = {
    "gaps": with_gaps,
    "missing labels": with_missing_labels,
    "late labels": with_late_labels,
    "revisions": with_revisions,
    "collinear": lambda rows, _: with_column(rows, 3, rows.X[:, 1] - 2 * rows.X[:, 2]),
    "constant": lambda rows, _: with_column(rows, 2, 0.25),
    "constant lately": lambda rows, _: with_column(rows, 2, np.where(rows.day < 10_200, rows.X[:, 2], 3.0)),
    "huge mean": lambda rows, _: with_column(rows, 1, rows.X[:, 1] + 1e6),
    "early outlier": lambda rows, _: with_column(rows, 0, np.where(rows.day == 10_300, 1e9, rows.X[:, 0])),
    "float32": lambda rows, _: replace(rows, X=rows.X.astype(np.float32)),
    "column order": lambda rows, _: replace(rows, X=np.asfortranarray(rows.X)),
    "rolling": {"window": 28},
    "weights": {"half_life": 15},
    "schedule": {"tune_days": np.array([10_000, 11_400])},
}
FIT_DAYS = np.array([10_900, 11_200, 11_450, 11_700])


def twisted(model, names, seed, entities):
    rows = make_rows(seed, entities=entities, classify=task_of(model) == "classification")
    random, settings = np.random.default_rng(seed), {}
    for name in names:
        if callable(TWISTS[name]):
            rows = TWISTS[name](rows, random)
        else:
            settings |= TWISTS[name]
    return rows, settings


def compare(model, rows, fit_days=FIT_DAYS, tolerance=1e-8, *, by_engine=False, **settings):
    """Hold the fast run to the plain one. Gives the number of fits that it left to the refit loop.

    With `by_engine`, only those count that the search engine did not make either.
    """
    plain = loop.run(model, rows, fit_days, fast=False, n_jobs=1, **settings)
    left, kind = [], Job if by_engine else SearchJob
    records = kind.records
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "records", lambda job, span: left.extend(span) or records(job, span))
        fast = loop.run(model, rows, fit_days, n_jobs=1, **settings)
    close = {"rtol": tolerance, "atol": tolerance, "check_exact": False}
    pd.testing.assert_frame_equal(fast.forecasts, plain.forecasts, **close)
    pd.testing.assert_frame_equal(fast.folds, plain.folds, check_like=True, **close)
    assert fast.notes == plain.notes
    for table in ("coefficients", "importances"):
        if getattr(plain, table) is not None:
            pd.testing.assert_frame_equal(
                getattr(fast, table), getattr(plain, table), check_like=True, **close
            )
    if plain.kept is not None:
        assert list(fast.kept) == list(plain.kept) or not by_engine
    if plain.coefficients is not None and list(plain.kept) == list(plain.coefficients):
        clear = plain.coefficients.abs() > 1e-12  # rounding can leave a constant column a trace of a slope
        pd.testing.assert_frame_equal(fast.kept & clear, plain.kept & clear)
    return sum(k < len(fast.job.plan) for k in left)
