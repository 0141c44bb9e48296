"""Hand an estimator one date's rows at a time, unless it is known to treat rows separately.

A step that centres or ranks whatever batch it is given would otherwise read later dates' features.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from quantml.models import compat
from quantml.models.estimators import is_estimator, parts, settings_of


def is_row_wise(model: Any) -> bool:
    """Whether each row's forecast is known not to depend on the other rows that are forecast with it."""
    return all(map(treats_rows_separately, parts(model)))


def treats_rows_separately(part: Any) -> bool:
    """The same for one estimator, leaving aside those inside it. A subclass of a known class is not known."""
    return compat.is_row_wise_class(type(part)) and not any(
        _may_read_rows(value) for value in plain_settings(part)
    )


def plain_settings(part: Any) -> Iterator[Any]:
    """The values in an estimator's settings and grids that may act on forecasts, other than estimators."""
    return _leaves(settings_of(part))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [one for key, one in value.items() if str(key).rpartition("__")[2] not in compat.FIT_SETTINGS]
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        for item in value:
            if not isinstance(item, str | int | float | None):
                yield from _leaves(item)
    elif not is_estimator(value):
        yield value


def is_step(value: Any) -> bool:
    """Whether an object transforms or forecasts rows, be it a scikit-learn estimator or not."""
    return not isinstance(value, type) and any(hasattr(value, name) for name in ("transform", "predict"))


def _may_read_rows(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return value.signature is not None  # the others work element by element
    if isinstance(value, type) or compat.is_row_wise_class(type(value)):  # a dtype, or a choice of columns
        return False
    return callable(value) or is_step(value)


def by_date(method: Callable[[Any], Any], X: Any, dates: Any) -> Any:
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


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], pd.Series | pd.DataFrame):
        return pd.concat(pieces)
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    return np.concatenate([np.atleast_1d(piece) for piece in pieces])
