"""JSON that any parser reads: no NaN, no infinity and no NumPy types."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def to_json(value: Any, indent: int | None = None) -> str:
    """The value as strict JSON, after `plain`."""
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def plain(value: Any) -> Any:
    """The same value in strict JSON's types. What is missing or infinite is None, and a date is its text."""
    if type(value) is str:
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, pd.Timestamp):
        return value.date().isoformat()
    # An object's address would differ from one call to the next.
    return value if isinstance(value, int | str) else " ".join(repr(value).split(" at 0x")[0].split())
