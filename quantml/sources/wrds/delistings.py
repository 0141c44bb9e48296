"""Delistings in either of CRSP's formats, as a frame with one row per delisted security.

Its columns: `permno`; the `day` whose period books the delisting; the delisting return `exit`; whether the
stock file's return has it `included` already; and whether it is `imputed`.
"""

import numpy as np
import pandas as pd

from quantml.clock.periods import NEVER
from quantml.sources.wrds.securities import NASDAQ

# For a stock dropped for poor performance with no return recorded: Shumway (1997), Shumway and Warther (1999)
_SHUMWAY, _SHUMWAY_NASDAQ = -0.30, -0.55
_POOR_PERFORMANCE = (
    *("UNAV", "MVOT", "MTMK", "SHLD", "LP", "INSC", "INSF", "CORQ"),
    *("DERE", "BKPY", "OFFRE", "DELQ", "FARG", "EQRQ", "DEEX", "FING"),
)


def legacy(rows: pd.DataFrame, history: pd.DataFrame, freq: str) -> pd.DataFrame:
    """From permno, dlstdt, dlstcd, dlret and dlpdt. Legacy returns never include the delisting."""
    rows = rows.reindex(columns=["permno", "dlstdt", "dlstcd", "dlret", "dlpdt"])
    recorded = rows["dlret"] >= -1  # lower values are codes for a missing return
    delisted = (rows["dlstcd"] >= 200) | (rows["dlstcd"].isna() & recorded)
    # Where the true return is missing, the monthly file holds the return of the part month, paid by dlstdt.
    partial = (rows["dlpdt"] <= rows["dlstdt"]) & (freq == "M")
    poor = (rows["dlstcd"] == 500) | rows["dlstcd"].between(520, 584)
    events = rows.assign(
        day=rows["dlstdt"],
        exit=rows["dlret"].where(recorded),
        included=False,
        imputed=poor & (partial | ~recorded),
    )
    return _imputed(events[delisted], history)


def ciz(rows: pd.DataFrame, flagged: pd.DataFrame, history: pd.DataFrame, freq: str) -> pd.DataFrame:
    """From permno, deldlydt, delret, delactiontype and delreasontype, and the stock file's flagged rows."""
    if "delistingdt" in rows:  # the last trade, for want of the day on which the return is booked
        booked = rows.get("deldlydt", rows["delistingdt"])
        rows = rows.assign(deldlydt=booked.where(booked < NEVER, rows["delistingdt"]))
    rows = rows.reindex(columns=["permno", "deldlydt", "delret", "delactiontype", "delreasontype"])
    flagged = flagged.sort_values("day").drop_duplicates("permno", keep="last")
    events = rows.merge(flagged.reindex(columns=["permno", "day", "flag", "returns"]), "outer", on="permno")
    included = events["flag"].isin(("A", "P", "V", "Y")) & events["returns"].notna()
    # A flagged day is an extra row that holds nothing but the delisting return.
    known = events["returns"].where(included & (freq == "D"), events["delret"].where(events["delret"] >= -1))
    reason = events["delreasontype"]
    poor = events["delactiontype"].isin(("GDR",)) & (reason.isin((*_POOR_PERFORMANCE, "")) | reason.isna())
    day = events["day"].fillna(events["deldlydt"])
    return _imputed(
        events.assign(day=day, exit=known, included=included, imputed=poor & known.isna() & ~included),
        history,
    )


def _imputed(events: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    events = events[events["day"] < NEVER].sort_values("day").drop_duplicates("permno", keep="last")
    listings = history.reindex(columns=["permno", "start", "exchange"]).sort_values("start")
    last_exchange = events["permno"].map(listings.groupby("permno")["exchange"].last())
    loss = np.where(last_exchange == NASDAQ, _SHUMWAY_NASDAQ, _SHUMWAY)
    known = events["exit"].fillna(0)
    events = events.assign(exit=known.where(~events["imputed"], known + loss + known * loss))
    return events[["permno", "day", "exit", "included", "imputed"]].astype(
        {"permno": np.int32, "day": np.int32}
    )
