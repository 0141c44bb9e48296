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
        columns = ["forecast"] if self.classes is None else self.classes
        return pd.DataFrame(self.values, self.index, columns, copy=False)
