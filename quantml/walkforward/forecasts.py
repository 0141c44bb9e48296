"""One model's forecasts, with the kind of number that they are."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.features.grid import Grid

Levels = tuple[float, ...]  # quantiles, in rising order
MEDIAN = 0.5
_MOST_LEVELS = 199


class Kind(StrEnum):
    """What a forecast is, which decides how it is scored and how it may be traded."""

    MEAN = "mean"  # the expected outcome, in the target's units
    PROBABILITY = "probability"  # of a yes-or-no event
    CLASSES = "classes"  # a probability for each of more than two classes
    QUANTILES = "quantiles"  # of the outcome, in the target's units
    SIGNAL = "signal"  # a score that only orders the rows

    @classmethod
    def of_classes(cls, classes: Floats | None) -> "Kind":
        """What a model forecasts if its target has these classes; None stands for a regression."""
        if classes is None:
            return cls.MEAN
        return cls.CLASSES if len(classes) > 2 else cls.PROBABILITY


@dataclass(frozen=True, eq=False)
class Forecasts:
    """A row of `values` for each row of `grid`, whose pandas labels are `index`.

    There is one column, or one for each of the `classes`, which may be quantiles. Those that come from past
    errors keep the `point` forecast that they surround. Every day of the grid is a decision.
    """

    kind: Kind
    grid: Grid
    index: pd.Index
    values: Floats
    classes: pd.Index | None = None
    point: "Forecasts | None" = None

    @property
    def scores(self) -> Floats:
        """One number a row, as a sizing rule takes it: the expected class, or the median of quantiles."""
        if self.kind is Kind.QUANTILES:
            return self.values[:, self.frame.columns.get_loc(MEDIAN)]
        return self.values[:, 0] if self.classes is None else self.values @ self.classes.to_numpy(np.float64)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The forecasts as a frame: a column "forecast", or one per class or quantile."""
        return _frame(self.values, self.index, self.classes)


def class_labels(classes: Floats | None) -> pd.Index | None:
    """The `Forecasts.classes` of a target with these classes: None unless there are more than two."""
    return pd.Index(np.asarray(classes, int)) if Kind.of_classes(classes) is Kind.CLASSES else None


def checked_levels(quantiles: object) -> Levels:
    """The user's `quantiles=`, in rising order."""
    listed = np.ravel(np.array(list(quantiles) if isinstance(quantiles, set) else quantiles, object)).tolist()
    if not listed or not all(isinstance(level, Real) and 0 < round(float(level), 10) < 1 for level in listed):
        raise InputError(
            f"quantiles must be numbers between 0 and 1, such as [0.05, 0.5, 0.95], not {quantiles!r:.200}."
        )
    levels = sorted(round(float(level), 10) for level in listed)  # as typed, be they from np.arange
    if len(set(levels)) < len(levels) or len(levels) > _MOST_LEVELS:
        raise InputError(f"List each quantile once, and at most {_MOST_LEVELS}, not {quantiles!r:.200}.")
    return tuple(levels)


def quantile_labels(levels: Levels) -> pd.Index:
    """The `Forecasts.classes` of these quantiles."""
    return pd.Index(levels, float, name="quantile")


def percent(level: float) -> str:
    """A quantile or a share as text, such as "2.5%"."""
    return f"{100 * level:.8g}%"


def reported(values: Floats, classes: Floats | None) -> Floats:
    """A view of the columns that are reported, out of one for each class.

    Of two classes that is only the probability of class 1, or of the greater class if neither is 1.
    """
    if classes is None or len(classes) > 2:
        return values
    return values[:, :1] if classes[0] == 1 else values[:, 1:]


def forecast_frame(values: Floats, index: pd.Index, classes: Floats | None) -> pd.DataFrame:
    """Return a model's output as a frame: one column "forecast", or one per class for more than two."""
    return _frame(reported(values, classes), index, class_labels(classes))


def _frame(values: Floats, index: pd.Index, labels: pd.Index | None) -> pd.DataFrame:
    return pd.DataFrame(values, index, ["forecast"] if labels is None else labels, copy=False)
