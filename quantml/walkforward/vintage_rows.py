"""Training rows that belong to one fit each, as `train_on="vintage"` makes them."""

from dataclasses import dataclass

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats, Mask
from quantml.features.past_rows import PastRows, moved_back


@dataclass(frozen=True, eq=False)
class VintageRows:
    """For the fit at each position of `days`, its own row moved back by steps of one `freq` period.

    `labels` is a matrix of fit by step, with NaN on the rows that the fit does not train on. `kept` marks the
    columns that each fit uses, and `optional` those of blocks. The first label that a fit's vintage holds
    is `delay` steps back.
    """

    days: Days
    freq: str
    past: PastRows
    labels: Floats
    kept: Mask
    optional: Mask
    delay: Days

    def fill_values(self, k: int, X: np.ndarray) -> Floats:
        """What fit k takes for a block's member that is missing on a later row, given its training rows.

        That is the member's mean, unless the model has met gaps in it and so has its own way with them.
        """
        return np.where(self.optional[self.kept[k]], X.mean(axis=0), np.nan)

    def steps(self, k: int) -> Days:
        """How far back each of fit k's rows lies, oldest first."""
        return np.flatnonzero(~np.isnan(self.labels[k]))[::-1]

    def timing(self, k: int) -> tuple[Days, Days]:
        """The date of each of fit k's rows, and that on which its label would have become known."""
        steps = self.steps(k)
        day, known_at = moved_back(self.days[k], np.stack([steps, steps - self.delay[k]]), self.freq)
        return day.astype(np.int32), known_at.astype(np.int32)

    def spans(self) -> tuple[Days, Days]:
        """The date of each fit's first row, and that of its last."""
        is_used = ~np.isnan(self.labels)
        steps = np.stack([is_used.shape[1] - 1 - is_used[:, ::-1].argmax(axis=1), is_used.argmax(axis=1)])
        first, last = moved_back(self.days, steps, self.freq)
        return np.maximum(first, periods.FIRST_DAY), last
