"""Gaps in the members of a block, for a model that refuses missing values.

A member may begin late, end early or lose an outlier. Such a model's fit leaves out the members that most of
its training rows lack, and takes each remaining gap at the member's mean over those rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.models.estimators import Matrix
from quantml.walkforward.plan import Plan


class MissingValuesError(InputError):
    """A model refused a missing value."""


def member_means(X: np.ndarray, members: Mask) -> Floats:
    """Each member's mean over the rows that have it; NaN for the other columns."""
    with np.errstate(invalid="ignore"):
        return np.where(members, np.nansum(X, axis=0, dtype=float) / (~np.isnan(X)).sum(axis=0), np.nan)


def filled(X: Matrix, values: Floats) -> Matrix:
    """A copy of the rows with each column's gaps at its entry of `values`."""
    array = np.asarray(X)
    array = np.where(np.isnan(array), values.astype(array.dtype), array)
    return array if isinstance(X, np.ndarray) else pd.DataFrame(array, X.index, X.columns)


def completed(plan: Plan, k: int, members: Mask) -> tuple[Plan, Mask, Floats]:
    """The plan on which fit k meets no gap in a member, the columns that it keeps, and what fills those."""
    rows = plan.rows
    X = rows.X[plan.training(k)[0]]
    missing = np.isnan(X).mean(axis=0)
    kept = ~members | (missing <= max(0.5, missing.min()))
    means, names = member_means(X, members)[kept], [rows.columns[c] for c in np.flatnonzero(kept).tolist()]
    rows = replace(rows, X=np.asarray(filled(rows.X[:, kept], means)), columns=names, members=members[kept])
    return replace(plan, rows=rows), kept, means
