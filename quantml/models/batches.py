"""Hand an estimator one date's rows at a time, unless it is known to treat rows separately.

A step that centres or ranks whatever batch it is given would otherwise read later dates' features.
"""

import dis
import inspect
from collections.abc import Callable, Iterator
from itertools import filterfalse
from types import FunctionType

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin

from quantml.models import compat
from quantml.models.estimators import Matrix, is_estimator, nested_values, parts, settings_of

ROW_METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples"),
    *("transform", "inverse_transform"),
)
_TRAINING_METHODS = {"__init__", "__repr__", "__sklearn_tags__", "fit", "partial_fit"}


def is_row_wise(model: BaseEstimator) -> bool:
    """Whether each row's forecast is known not to depend on the other rows that are forecast with it."""
    return all(map(treats_rows_separately, parts(model)))


def treats_rows_separately(part: BaseEstimator) -> bool:
    """Whether one estimator is known to be row-wise, leaving aside the estimators inside it."""
    is_known = compat.is_row_wise_class(type(part)) or _changes_only_training(type(part))
    return is_known and not any(map(_may_read_rows, plain_settings(part)))


def _changes_only_training(kind: type) -> bool:
    """Whether a subclass of scikit-learn's linear models or trees inherits all the code that forecasts."""
    library = next((base for base in kind.__mro__ if base.__module__.startswith("sklearn.")), object)
    if not library.__module__.startswith(compat.SELF_CONTAINED_MODULES) or issubclass(
        library, MetaEstimatorMixin
    ):
        return False
    names = {name for base in kind.__mro__ if base not in library.__mro__ for name in _names_set_by(base)}
    return not any(
        name in (*ROW_METHODS, "fit_transform", "__getattr__") or callable(getattr(library, name, None))
        for name in names - _TRAINING_METHODS
        if not name.endswith("_request")  # scikit-learn writes these into every subclass
    )


def _names_set_by(kind: type) -> Iterator[str]:
    """The names that a class defines, and the attributes that its methods assign."""
    for name, member in vars(kind).items():
        yield name
        if isinstance(member, FunctionType):
            steps = dis.get_instructions(inspect.unwrap(member))
            yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def plain_settings(part: BaseEstimator) -> Iterator[object]:
    """The values in an estimator's parameters and grids that may act on forecasts, other than estimators."""
    return filterfalse(is_estimator, nested_values(settings_of(part), compat.FIT_SETTINGS))


def is_step(value: object) -> bool:
    """Whether an object transforms or forecasts rows, be it a scikit-learn estimator or not."""
    return not isinstance(value, type) and any(hasattr(value, name) for name in ("transform", "predict"))


def _may_read_rows(value: object) -> bool:
    if isinstance(value, np.ufunc):
        return value.signature is not None  # the others work element by element
    if isinstance(value, type) or compat.is_row_wise_class(type(value)):  # a dtype, or a choice of columns
        return False
    return callable(value) or is_step(value)


def by_date(method: Callable[[Matrix], Matrix], X: Matrix, dates: pd.Index | np.ndarray) -> Matrix:
    """`method(X)`, computed on each date's rows alone. `dates` labels the rows, which may be in any order."""
    codes = pd.factorize(dates, use_na_sentinel=False)[0]
    if not codes.any():
        return method(X)
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    joined = _joined([method(compat.take_rows(X, rows)) for rows in groups])
    if np.shape(joined)[0] != len(codes):
        raise ValueError(f"{len(codes)} rows gave {np.shape(joined)[0]} results. Return one for each row.")
    joined = compat.take_rows(joined, np.argsort(order))
    renumbered = isinstance(joined, pd.Series | pd.DataFrame) and not joined.index.is_unique
    return joined.reset_index(drop=True) if renumbered else joined


def _joined(pieces: list[Matrix]) -> Matrix:
    if isinstance(pieces[0], pd.Series | pd.DataFrame):
        return pd.concat(pieces)
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    return np.concatenate([np.atleast_1d(piece) for piece in pieces])
