"""One model's forecasts, with the kind of number that they are."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats
from quantml.features.grid import Grid


class Kind(StrEnum):
    """What a forecast is, which decides how it is scored and how it may be traded."""

    MEAN = "mean"  # the expected outcome, in the target's units
    PROBABILITY = "probability"  # of a yes-or-no event
    CLASSES = "classes"  # a probability for each of more than two classes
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

    There is one column, or one for each of the `classes`. Every day of the grid is a decision.
    """

    kind: Kind
    grid: Grid
    index: pd.Index
    values: Floats
    classes: pd.Index | None = None

    @property
    def scores(self) -> Floats:
        """One number a row, as a sizing rule takes it. With several classes, the expected class."""
        return self.values[:, 0] if self.classes is None else self.values @ self.classes.to_numpy(np.float64)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The forecasts as a frame: a column "forecast", or one per class."""
        return _frame(self.values, self.index, self.classes)


def class_labels(classes: Floats | None) -> pd.Index | None:
    """The `Forecasts.classes` of a target with these classes: None unless there are more than two."""
    return pd.Index(np.asarray(classes, int)) if Kind.of_classes(classes) is Kind.CLASSES else None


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
