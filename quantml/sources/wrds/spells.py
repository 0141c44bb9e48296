"""Facts from spells: frames of `permno`, `start` and `end`, where both days are included."""

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER
from quantml.facts.build import from_columns
from quantml.facts.table import Facts, Info


def opened(spells: pd.DataFrame) -> pd.DataFrame:
    """CRSP closes running spells on the last day of its data. Reopen them, as nothing ended there."""
    return spells.assign(end=spells["end"].where(spells["end"] < spells["end"].max(), NEVER))


def membership(name: str, spells: pd.DataFrame, description: str) -> Facts:
    """1 from the first day of a spell, and 0 from the day after its last; only where `member` is true."""
    held = _running(spells, "permno", spells["member"].astype(int))
    info = Info("membership", "close", description=description)
    return state(name, held["key"], held["day"], held["total"] > 0, info)


def owner(name: str, spells: pd.DataFrame, key: str, description: str) -> Facts:
    """The permno that each value of the column `key` stands for; 0 while there is none, or several."""
    spells = spells.drop_duplicates([key, "permno", "start", "end"])
    held = _running(spells, key, spells["permno"])
    info = Info("state", "close", description=description)
    return state(name, held["key"], held["day"], held["total"].where(held["count"] == 1, 0), info)


def state(name: str, entity: pd.Series, day: pd.Series, value: pd.Series, info: Info) -> Facts:
    """Values that hold from their day on, less those that change nothing."""
    rows = pd.DataFrame({"entity": entity, "day": day, "value": value.astype(float)}).dropna()
    rows = rows.sort_values(["entity", "day"]).drop_duplicates(["entity", "day"], keep="last")
    rows = rows[rows["value"] != rows.groupby("entity")["value"].shift()]
    return from_columns(name, "D", rows["day"].to_numpy(np.int32), None, rows["value"], info, rows["entity"])


def _running(spells: pd.DataFrame, key: str, amount: pd.Series) -> pd.DataFrame:
    """On each `day` that a `key` gains or loses a spell, the `count` of those running and their `total`."""
    starts = pd.DataFrame({"key": spells[key], "day": spells["start"], "count": 1, "total": amount})
    ends = starts.assign(day=spells["end"] + 1, count=-1, total=-amount)[spells["end"] < NEVER]
    return pd.concat([starts, ends]).groupby(["key", "day"]).sum().groupby("key").cumsum().reset_index()
