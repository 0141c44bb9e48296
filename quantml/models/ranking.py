"""Models that order each date's rows, and the rank IC as the score of a search."""

from itertools import pairwise

import bottleneck as bn
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError
from quantml.models.compat import RANKERS, is_a
from quantml.models.estimators import Matrix, Vector, children, is_estimator
from quantml.models.validation import row_dates


def is_ranker(model: object) -> bool:
    """Whether a model's forecasts come from a ranker, so that only their order within a date counts."""
    if isinstance(model, Pipeline):
        return is_ranker(model.steps[-1][1])
    return is_estimator(model) and (is_a(model, *RANKERS) or any(map(is_ranker, children(model))))


def rank_ic(estimator: BaseEstimator, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> float:
    """Score a fitted model by its mean rank correlation with the outcomes of each date.

    This is what `scoring="rank_ic"` stands for. A date on which the forecasts are all equal scores 0.

    Parameters
    ----------
    estimator : estimator
        A fitted regressor or ranker, or a classifier, whose expected class is ranked.
    X, y : DataFrame, Series
        Features and outcomes. One of them must be indexed by (date, entity), or by date for a single series,
        which is ranked over time.
    sample_weight : array-like, optional
        A date counts by the mean weight of its rows.

    Returns
    -------
    float
        From -1 to 1; higher is better.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> rows = pd.MultiIndex.from_product([pd.to_datetime(["2020-01-31", "2020-02-29"]), ["A", "B"]])
    >>> X, y = pd.DataFrame({"x": [1, 2, 3, 4]}, rows), pd.Series([1, 2, 9, 8], rows)
    >>> rank_ic(LinearRegression().fit(X, y), X, y)
    0.0
    """
    dates = next((found for found in map(row_dates, (y, X)) if found is not None), None)
    if dates is None:
        raise InputError(
            "The rank IC compares the rows of each date, but these rows have no dates. Index X and y by "
            "(date, entity), and search with GridSearchCV, RandomizedSearchCV or qm.model."
        )
    date = np.zeros(len(dates), int) if dates.is_unique else pd.factorize(dates)[0]
    if is_classifier(estimator):
        forecast = estimator.predict_proba(X) @ np.arange(len(estimator.classes_))
    else:
        forecast = estimator.predict(X)
    count = np.bincount(date)
    own, real = ranks_by_date(date, forecast, y) - (count[date] + 1) / 2
    shared, spread, real_spread = (np.bincount(date, values) for values in (own * real, own**2, real**2))
    weights = np.bincount(date, sample_weight) / count * (real_spread > 0)
    by_date = shared / np.sqrt(np.maximum(spread * real_spread, np.finfo(float).tiny))
    return float(np.average(by_date, weights=weights)) if weights.any() else 0.0


def ranks_by_date(date: Days, *columns: Vector) -> Floats:
    """Each column's average ranks within the numbered dates. One sort of all, as in pandas, is slower."""
    values = np.array([np.ravel(column) for column in columns], float)
    order, edges = date.argsort(kind="stable"), pairwise([0, *np.bincount(date).cumsum().tolist()])
    ordered, ranks = values[:, order], np.empty_like(values)
    ranks[:, order] = np.concatenate([bn.nanrankdata(ordered[:, a:b], axis=1) for a, b in edges], axis=1)
    return ranks


def rank_scoring(search: BaseEstimator) -> dict[str, object]:
    """The `scoring` to fit a search with, if it asks for "rank_ic" or tunes a ranker; else nothing."""
    scoring = getattr(search, "scoring", ())
    if scoring is None:
        return {"scoring": rank_ic} if is_ranker(search) else {}
    if isinstance(scoring, str) or callable(scoring):
        return {"scoring": rank_ic} if scoring in ("rank_ic", rank_ic) else {}
    named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    if not {"rank_ic", rank_ic} & set(named.values()):
        return {}
    return {"scoring": {name: rank_ic if score == "rank_ic" else score for name, score in named.items()}}
