"""What our estimators share: validation folds, the score that tunes classifiers, and checked inputs."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator, KFold, StratifiedKFold, check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from quantml.clock.periods import to_dates, to_days
from quantml.errors import InputError, UnknownNameError, require_count, suggest
from quantml.inputs.labels import is_dated
from quantml.models.estimators import SEED, Matrix, Vector, is_ours, parts
from quantml.models.forward import DateSplitter, Fold, Forward

CV: TypeAlias = int | DateSplitter | BaseCrossValidator | Iterable[Fold] | None
TASKS = ("regression", "classification")


def folds(cv: CV, X: Matrix, y: Vector, *, classify: bool) -> list[Fold]:
    """The (training, validation) row numbers that `cv` stands for. There may be none.

    A walk-forward supplies purged folds. Elsewhere a number means forward folds if the rows are indexed by
    date, and seeded shuffled folds if not. A fold that lacks a class to learn from is left out.
    """
    y = np.asarray(y)
    if cv is None or isinstance(cv, Integral):
        count = 5 if cv is None else int(cv)
        require_count("cv", cv if cv is not None else count, 2)
        splits = _shuffled(count, y, classify) if row_dates(X) is None else _forward(count, date_numbers(X))
    else:
        splits = list(check_cv(cv, y, classifier=classify).split(X, y))
    classes = len(np.unique(y)) if classify else 0
    return [
        (train, test)
        for train, test in splits
        if len(train) > 1 and len(test) and (not classify or len(np.unique(y[train])) == classes)
    ]


def row_dates(X: Matrix) -> pd.Index | None:
    """Each row's date, if the index or one of its levels holds dates."""
    index = getattr(X, "index", None)
    if not isinstance(index, pd.Index):
        return None
    for number, labels in enumerate(getattr(index, "levels", [index])):
        if is_dated(labels):
            dates = index.get_level_values(number)
            is_parsed = isinstance(dates, pd.DatetimeIndex | pd.PeriodIndex)
            return dates if is_parsed else to_dates(to_days(dates, "The index of X"), dates.name)
    return None


def date_numbers(X: Matrix) -> np.ndarray:
    """Each row's place among the distinct dates, from 0. Undated rows count as successive."""
    dates = row_dates(X)
    return np.arange(len(X)) if dates is None else pd.factorize(dates, sort=True)[0]


def _shuffled(count: int, y: np.ndarray, classify: bool) -> list[Fold]:
    if len(y) < 2:
        return []
    stratify = classify and np.unique(y, return_counts=True)[1].min() >= count
    splitter = (StratifiedKFold if stratify else KFold)(min(count, len(y)), shuffle=True, random_state=SEED)
    return list(splitter.split(y, y))


def _forward(count: int, day: np.ndarray) -> list[Fold]:
    """Rows alone do not say when their outcomes are known, so each is taken to end before the next date."""
    splitter = Forward(count)
    tests = splitter.tests(np.unique(day[day >= 0]))
    return [splitter.fold(day, day, blocks) for blocks in tests] if len(tests) > 1 else []


class _NestedForward(Forward):
    """Forward folds that may number none, as those of the numeric `cv` that they replace may."""

    def split(self, X: Matrix, y: Vector | None = None, groups: object = None) -> Iterator[Fold]:
        return iter(self.folds(*self._timing(X, y)))


def purged_like(cv: CV, estimator: BaseEstimator) -> BaseEstimator:
    """The estimator, or if `cv` has a `known_at`, a copy whose own numeric folds are purged by it too."""
    if not isinstance(cv, DateSplitter) or cv.known_at is None:
        return estimator
    estimator = clone(estimator)
    for part in filter(is_ours, parts(estimator)):
        if isinstance(count := getattr(part, "cv", ()), Integral | None):
            part.cv = _NestedForward(5 if count is None else int(count), known_at=cv.known_at)
    return estimator


def neg_brier(estimator: BaseEstimator, X: Matrix, y: Vector, sample_weight: Vector | None = None) -> float:
    """Minus the Brier score, halved over the classes. Unlike scikit-learn's, it needs no class in `y`."""
    errors = estimator.predict_proba(X) - (np.asarray(y)[:, None] == estimator.classes_)
    return -float(np.average((errors**2).sum(axis=1) / 2, weights=sample_weight))


def align(X: Matrix, y: Vector | None, what: str = "y") -> Vector:
    """A Series in the order of X's rows, matched by label; anything else as it is."""
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)) or y.index.equals(X.index):
        return y
    if X.index.inferred_type == "integer" and y.index.inferred_type != "integer" and len(X) == len(y):
        return y  # a pipeline's steps may drop X's labels and number the rows
    if not y.index.is_unique:
        raise InputError(f"{what} repeats a label, so it cannot be matched to X. Give both the same index.")
    absent = X.index[~X.index.isin(y.index)]
    if len(absent):
        raise InputError(f"{what} has no row {absent[0]!r}, which X has. Give both the same index.")
    return y.reindex(X.index)


def column_places(argument: str, wanted: str | Iterable[str], names: list[str], remedy: str) -> list[int]:
    """Where one wanted column, or each of several, stands among the names."""
    wanted = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    for name in wanted:
        if name not in names:
            raise UnknownNameError(
                f"{argument}= names {name!r}, which is not a feature.{suggest(str(name), names)} {remedy}"
            )
    return [names.index(name) for name in wanted]


def training_arrays(
    estimator: BaseEstimator, X: Matrix, y: Vector, *, y_numeric: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """X as finite doubles, and y. scikit-learn's checks take as long as a small fit, so arrays skip them."""
    if is_clean(estimator, X) and type(y) is np.ndarray and y.shape == X.shape[:1] and _is_finite(y):
        estimator.n_features_in_ = X.shape[1]
        return X, y
    return validate_data(estimator, X, y, dtype=float, y_numeric=y_numeric)


def forecast_array(estimator: BaseEstimator, X: Matrix) -> np.ndarray:
    """Finite rows with the columns that the estimator was fitted on."""
    if is_clean(estimator, X) and X.shape[1] == getattr(estimator, "n_features_in_", None):
        return X
    check_is_fitted(estimator)
    return validate_data(estimator, X, reset=False)


def is_clean(estimator: BaseEstimator, X: Matrix) -> bool:
    """Whether X is a bare table of finite doubles, for an estimator that expects no column names."""
    is_table = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    return is_table and not hasattr(estimator, "feature_names_in_") and _is_finite(X)


def _is_finite(values: np.ndarray) -> bool:
    return values.dtype.kind in "if" and bool(np.isfinite(values).all())


def row_weights(sample_weight: Vector | None, rows: int) -> np.ndarray:
    """A checked weight for each row; ones if none are given."""
    weights = np.ones(rows) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise InputError(f"sample_weight must be {rows} numbers, none negative and not all zero.")
    return weights
