"""Check a user's X, y and known_at, and turn them into rows."""

import numpy as np
import pandas as pd
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError, LookAheadError
from quantml.facts.labels import Labels
from quantml.inputs.labels import date_first, index_days, panel_codes, require_distinct, require_unique
from quantml.inputs.tables import on_rows
from quantml.inputs.values import Table, numbers
from quantml.walkforward.rows import Positions, Rows


def rows_from_frames(X: Table, y: Table, known_at: Table, *, classify: bool) -> tuple[Rows, pd.Index | None]:
    """The rows in (date, entity) order, and the names of the classes if `y` holds text.

    `y` and `known_at` join X by period, but a row is decided on X's own date, and no date is ever moved.
    """
    X = X.to_frame() if isinstance(X, pd.Series) else X
    if not isinstance(X, pd.DataFrame) or X.empty:
        raise InputError("X must be a DataFrame with rows and columns, indexed by date or by (date, entity).")
    X = X if date_first(X.index) is X.index else X.swaplevel()
    day, order = _order(X.index)
    names = [str(name) for name in X.columns.tolist()]
    index, values = X.index, _features(X, names)
    if order is not None:
        day, index, values = day[order], index[order], values[order]
    value, class_names = _outcomes(_aligned(y, "y", X.index), classify)
    known = periods.to_days(_aligned(known_at, "known_at", X.index), "known_at", allow_missing=True)
    if order is not None:
        value, known = value[order], known[order]
    known = known + (known == day)  # no fit may train on a row that it forecasts
    rows = Rows(day, values, names, index, Labels(known, value))
    _check_labels(rows)
    return _checked_features(rows), class_names


def _order(index: pd.Index) -> tuple[Days, Positions | None]:
    """Each row's day, and the order that sorts the rows if they need it."""
    if isinstance(index, pd.MultiIndex):
        days, date, entities, entity = panel_codes(index, "X")
        day = days[date]
        key = date.astype(np.int64) * len(entities) + entity
    else:
        day = index_days(index, "X")
        key = day.astype(np.int64)
    if (key[1:] > key[:-1]).all():
        return day, None
    order = np.argsort(key, kind="stable")
    if (np.diff(key[order]) == 0).any():
        require_unique(index, "X", key)
    return day, order


def _features(X: pd.DataFrame, names: list[str]) -> np.ndarray:
    require_distinct(pd.Index(names), "X")
    kinds = set(X.dtypes.to_numpy())
    for kind in kinds:
        if not is_numeric_dtype(kind) or is_complex_dtype(kind):
            raise InputError(
                f"The feature {X.columns[X.dtypes == kind][0]!r} holds {kind}, not numbers. Convert it, with "
                "pd.to_numeric or pd.get_dummies, or drop it."
            )
    return X.to_numpy() if kinds == {np.dtype(np.float32)} else numbers(X, "X", finite=False)


def _aligned(series: Table, name: str, index: pd.Index) -> pd.Series:
    """The series on X's labels. A row that it lacks has no outcome yet."""
    if isinstance(series, pd.DataFrame) and series.shape[1] == 1:
        series = series.iloc[:, 0]
    if not isinstance(series, pd.Series):
        raise InputError(f"{name} must be a Series on the index of X, not a {type(series).__name__}.")
    if series.index.nlevels != index.nlevels:
        raise InputError(f"{name} and X share no label, since only one is a panel. Index both alike.")
    return on_rows(series, index, name, "X")


def _outcomes(y: pd.Series, classify: bool) -> tuple[Floats, pd.Index | None]:
    if not is_numeric_dtype(y) and y.dropna().astype(object).infer_objects().dtype.kind not in "biuf":
        if not classify:
            raise InputError(
                f"y holds {y.dtype}, but the model is a regressor. Give numbers, or use a classifier."
            )
        codes, names = pd.factorize(y, sort=True)
        return np.where(codes < 0, np.nan, codes), pd.Index(list(names))
    return numbers(y, "y"), None


def _check_labels(rows: Rows) -> None:
    value, known_at = rows.labels.value, rows.labels.known_at
    if (early := (known_at < rows.day) & ~np.isnan(value)).any():
        row = early.argmax()
        raise LookAheadError(
            f"The label of {rows.describe(row)} has known_at {periods.day_text(known_at[row])}, before "
            "the row's own date. Date each row at its decision, and each outcome at its publication."
        )
    if not ((known_at < NEVER) & ~np.isnan(value)).any():
        raise InputError(
            "No row of X has both a y and a known_at, so the training window is empty. Check both."
        )


def _checked_features(rows: Rows) -> Rows:
    """Refuse infinities, and drop the leading dates on which a feature is still warming up."""
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(~np.isfinite(np.ones(len(rows.X), rows.X.dtype) @ rows.X))
    start = 0
    for column in suspects.tolist():
        values, name = rows.X[:, column], rows.columns[column]
        if (infinite := np.isinf(values)).any():
            where = rows.describe(infinite.argmax())
            raise InputError(f"The feature {name!r} is infinite on {where}. Correct it, or make it NaN.")
        if (missing := np.isnan(values)).all():
            raise InputError(f"The feature {name!r} has no value on any date. Drop it.")
        start = max(start, int(np.searchsorted(rows.day, rows.day[missing.argmin()])))
    if not start:
        return rows
    labels = Labels(rows.labels.known_at[start:], rows.labels.value[start:])
    return Rows(rows.day[start:], rows.X[start:], rows.columns, rows.index[start:], labels)
