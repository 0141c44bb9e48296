"""Training labels with their vintages."""

from dataclasses import dataclass, field

import numpy as np

from quantml.clock.periods import Days, Floats


@dataclass(frozen=True, eq=False)
class Labels:
    """One label per row of a feature table, and every later change to it.

    `value[i]` is row i's label as first usable, on the day `known_at[i]`. Where that is NEVER, no fit may
    use the value, which can be a later outcome.
    The three `revised_*` arrays list later changes in date order; a missing value withdraws the label.
    """

    known_at: Days
    value: Floats
    revised_row: Days = field(default_factory=lambda: np.empty(0, np.int64))
    revised_at: Days = field(default_factory=lambda: np.empty(0, np.int32))
    revised_value: Floats = field(default_factory=lambda: np.empty(0))

    def as_of(self, day: int) -> Floats:
        """Every row's label as it stood at the end of `day`; NaN where a fit on that day may not use it."""
        labels = np.where(self.known_at <= day, self.value, np.nan)
        seen = np.searchsorted(self.revised_at, day, side="right")
        rows, newest = np.unique(self.revised_row[:seen][::-1], return_index=True)
        labels[rows] = self.revised_value[:seen][::-1][newest]
        return labels
