"""Checks on the frames that diagnostics are given."""

import numpy as np
import pandas as pd

from quantml.clock.periods import Days
from quantml.errors import InputError
from quantml.inputs.labels import date_codes, date_first, is_dated
from quantml.inputs.tables import on_rows
from quantml.inputs.values import Table, Values, float_frame

INTERCEPT = "(intercept)"


def numeric_frame(X: Values, what: str = "X") -> pd.DataFrame:
    """Floats with distinct column names, in date order if the rows have dates."""
    frame = float_frame(pd.DataFrame(X), what)
    return frame.iloc[date_order(frame)]


def date_order(rows: pd.DataFrame) -> Days:
    """The positions that put rows in date order. Those of one date, and undated ones, keep theirs."""
    index = date_first(rows.index)
    if not is_dated(index.levels[0] if index.nlevels > 1 else index):
        return np.arange(len(rows))
    return date_codes(index, "X")[0].argsort(kind="stable")


def outcomes_for(X: Values, y: Values) -> Values:
    """Return y in the order of X's rows: by label if both have labels, else as it is."""
    return on_rows(y, X.index, "y", "X") if isinstance(X, Table) and isinstance(y, pd.Series) else y


def labelled_rows(X: Values, y: Values) -> tuple[pd.DataFrame, pd.Series]:
    """Return the rows of X that have an outcome, and those outcomes, in date order."""
    frame, y = pd.DataFrame(X), outcomes_for(X, y)
    if np.shape(y) != (len(frame),):
        raise InputError(f"y must have one value for each of X's {len(frame)} rows, not shape {np.shape(y)}.")
    outcome = pd.Series(np.asarray(y), frame.index, name=getattr(y, "name", None))
    known = outcome.notna().to_numpy()
    if not known.any():
        raise InputError("y has no value for any row of X. Check that their indexes match.")
    frame, outcome = frame[known], outcome[known].infer_objects()
    return numeric_frame(frame), outcome.iloc[date_order(frame)]
