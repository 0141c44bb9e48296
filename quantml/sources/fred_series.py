"""What FRED's dates and values mean, whether they come from its API or from a saved file."""

from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.facts.table import Info


def frequency(period: Days, usual: str, known_at: Days | int | None = None) -> str:
    """The frequency of a series whose spacing, read in whole weeks, months or quarters, is `usual`.

    FRED dates a half-year by its first day. A fortnight is taken to start on its date too, unless a value
    was published before such a fortnight would have ended.
    """
    days = np.unique(period)
    if usual == "Q" and periods.start_half_years(days):
        return "SA"
    steps = np.diff(days)
    is_fortnightly = len(days) > 3 and (steps % 14 == 0).all() and np.median(steps) == 14
    if usual.upper() not in ("BW", "BIWEEKLY") and not (usual[0] == "W" and is_fortnightly):
        return periods.parse_freq(usual, days)
    is_dated_at_end = isinstance(known_at, np.ndarray) and (known_at < period + 13).any()
    return periods.parse_freq("BW", days if is_dated_at_end else days + 13)


def with_kind(info: Info, freq: str, period: Days, known_at: Days | int, value: Floats) -> Info:
    """A series with values for periods that had not begun is a projection, as potential GDP is."""
    is_early = (known_at < periods.start_of(period, freq)) & ~np.isnan(value)
    return replace(info, kind="forecast") if is_early.any() else info
