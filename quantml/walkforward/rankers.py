"""The arguments of a library's ranker: each date is one group, and the outcomes are grades of relevance."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.models.compat import is_a, take_rows
from quantml.models.estimators import Matrix, Vector
from quantml.models.ranking import ranks_by_date

GRADES = 5
_HIGHEST_GRADE = 30  # the libraries' gains double with each grade, and end here


def grouped(
    ranker: BaseEstimator, X: Matrix, y: Vector, params: dict[str, Any], day: Days, *, held_out: bool = False
) -> tuple[Matrix, np.ndarray, dict[str, Any]]:
    """X, y and the other arguments of `fit` for rows with these dates. `held_out` rows are only scored."""
    if (np.diff(day) < 0).any():
        order = np.argsort(day, kind="stable")
        X, y, day = take_rows(X, order), take_rows(y, order), day[order]
        params = {name: take_rows(values, order) for name, values in params.items()}
    _, group, sizes = np.unique(day, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        raise InputError(
            f"{type(ranker).__name__} learns to order the rows of each date, but no date has more than one. "
            "Give it a panel, or use a regressor."
        )
    labels, objective = np.asarray(y, float), ranker.get_params().get("objective")
    if objective != "rank:pairwise" or held_out:
        labels = grades(labels, group, 2 if objective == "rank:map" else GRADES)
    if is_a(ranker, "LGBMRanker"):
        return X, labels, params | {"group": sizes}
    others = {name: values for name, values in params.items() if name != "sample_weight"}
    weights = params.get("sample_weight")
    weights = None if weights is None else np.bincount(group, weights) / sizes  # these two weigh whole groups
    if is_a(ranker, "XGBRanker"):
        return X, labels, others | {"qid": group, "sample_weight": weights}
    return (
        X,
        labels,
        others | {"group_id": group, "group_weight": None if weights is None else weights[group]},
    )


def grades(labels: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """Labels that are grades already, as they are; else each one's quantile in its group, from 0."""
    if np.isin(labels, np.arange(2 if count == 2 else _HIGHEST_GRADE + 1)).all():
        return labels
    [ranks] = ranks_by_date(group, labels)
    return np.floor((ranks - 0.5) * count / np.bincount(group)[group])
