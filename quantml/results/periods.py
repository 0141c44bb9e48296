"""Which period each row of a result forecasts, and when that period was first published."""

from dataclasses import dataclass

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.features.grid import ByRow


@dataclass(frozen=True, eq=False)
class RowPeriods:
    """For the rows from `start` on, the day on which each one's period `ends` and is `released`, or NEVER."""

    freq: str
    ends: ByRow
    released: ByRow | None = None
    start: int = 0

    def periods(self, index: pd.Index) -> pd.Series:
        """Return the periods, on the rows' index."""
        return pd.Series(periods.to_periods(self.ends[self.start :], self.freq), index, name="period")

    def released_at(self, index: pd.Index) -> pd.Series:
        """Return the dates of the first releases, on the rows' index."""
        dates = pd.NaT if self.released is None else periods.to_dates(self.released[self.start :])
        return pd.Series(dates, index, name="released_at")

    def columns(self) -> dict[str, Days]:
        """Return the days to save, by the names of their fields."""
        days = {"ends": self.ends, "released": self.released}
        return {name: own[self.start :] for name, own in days.items() if own is not None}
