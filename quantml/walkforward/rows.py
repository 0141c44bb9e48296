"""The table that a walk-forward runs on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from quantml.clock.periods import Days, day_text
from quantml.facts.labels import Labels

Positions = NDArray[np.integer[Any]]
_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class Rows:
    """Features and labels of a series or a panel, sorted by (date, entity).

    `day[i]` is row i's decision date, `X[i]` its features as first seen, and `index[i]` its pandas label,
    which is unique: a date, or (date, entity).
    """

    day: Days
    X: NDArray[np.floating[Any]]
    columns: Sequence[Any]
    index: pd.Index
    labels: Labels

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.columns)

    def values(self, which: slice | Positions) -> NDArray[np.floating[Any]]:
        """A copy of some rows, so that an estimator that works in place cannot spoil a later fit.

        It is always stored by column, since the layout decides the order of sums and so their last digits.
        """
        count = len(self.day[which])
        values = np.empty((count, self.X.shape[1]), self.X.dtype, order="F")
        for start in range(0, count, _BLOCK):  # blocks stay in the cache while they are turned
            part = slice(start, start + _BLOCK)
            values[part] = self.X[which][part] if isinstance(which, slice) else self.X[which[part]]
        return values

    def frame(self, which: slice | Positions) -> pd.DataFrame:
        """The same with its labels."""
        return pd.DataFrame(
            self.values(which), index=self.index[which], columns=self._names.view(), copy=False
        )

    def describe(self, row: int | np.integer[Any]) -> str:
        """A row's date, with its entity in a panel."""
        entity = f" for {self.index[row][1]}" if self.index.nlevels > 1 else ""
        return day_text(self.day[row]) + entity
