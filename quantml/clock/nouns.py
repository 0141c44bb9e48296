"""What a reader calls the step from one date to the next."""

import numpy as np
import pandas as pd

from quantml.clock import periods

_DAYS = {  # the usual gap between two dates, from and to
    "day": (1, 3),
    "week": (6, 8),
    "fortnight": (13, 15),
    "month": (27, 33),
    "quarter": (87, 94),
    "half-year": (179, 186),
    "year": (362, 368),
}


def period_noun(dates: pd.Index, otherwise: str = "period") -> str:
    """Return "day", "month" and so on for sorted dates, or `otherwise` if they keep no such pace."""
    if len(dates) < 2:
        return otherwise
    gaps = np.diff(periods.to_days(dates))
    return next(
        (noun for noun, (low, high) in _DAYS.items() if np.mean((low <= gaps) & (gaps <= high)) > 0.6),
        otherwise,
    )
