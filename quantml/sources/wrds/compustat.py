"""Compustat's accounts, dated by their report, by gvkey or (through CCM's dated links) by permno."""

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts.build import from_columns
from quantml.facts.table import Facts, Info
from quantml.sources.wrds import spells
from quantml.sources.wrds.columns import matches

_STANDARD = {"indfmt": ("INDL",), "datafmt": ("STD",), "popsrc": ("D",), "consol": ("C",)}
QUARTER_COLUMNS = ("gvkey", "datadate", *_STANDARD, "curcdq", "rdq", "fyearq", "fqtr")
ANNUAL_COLUMNS = ("gvkey", "datadate", *_STANDARD, "curcd")
LINK_COLUMNS = ("gvkey", "lpermno", "linkdt", "linkenddt", "linktype", "linkprim")
_DOLLARS = {"curcd": ("USD",), "curcdq": ("USD",)}
_PRIMARY_LINKS = {"linktype": ("LC", "LU"), "linkprim": ("P", "C")}
_LAG_MONTHS = 6
_AVERAGES = ("cshpry", "cshfdy")  # share counts over the year to date, which unlike flows do not add up
_NOTES = (
    "Compustat overwrites its history with restated values, so these may not be the ones first reported.",
    "Compustat values are taken as known on the earnings date, which the full filing can follow, or six "
    "months after the fiscal period where that date is missing.",
)


def standard(rows: pd.DataFrame) -> pd.DataFrame:
    """The consolidated, industrial-format statements in US dollars."""
    return rows[matches(rows, _STANDARD | _DOLLARS) & (rows["datadate"] < periods.NEVER)]


def with_report_dates(annual: pd.DataFrame, quarterly: pd.DataFrame) -> pd.DataFrame:
    """Annual rows have no report date of their own, so each takes that of its last quarter."""
    reported = standard(quarterly).groupby(["gvkey", "datadate"], as_index=False)["rdq"].max()
    return annual.merge(reported, "left", on=["gvkey", "datadate"])


def primary(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that are linked to their company's main security, as `permno`."""
    return rows[matches(rows, _PRIMARY_LINKS) & (rows["lpermno"] > 0)].rename(columns={"lpermno": "permno"})


def links(rows: pd.DataFrame) -> pd.DataFrame:
    """The primary links, as spells of gvkey and permno."""
    renamed = primary(rows).rename(columns={"linkdt": "start", "linkenddt": "end"})
    return renamed[["gvkey", "permno", "start", "end"]].drop_duplicates()


def permnos(name: str, linked: pd.DataFrame) -> Facts:
    """`links` as facts."""
    return spells.owner(name, linked, "gvkey", "The permno that each gvkey is linked to; 0 if none")


def item_facts(
    name: str, rows: pd.DataFrame, item: str, freq: str, linked: pd.DataFrame | None = None
) -> Facts:
    """One item of `standard` rows, in the calendar period in which each fiscal period ends.

    It is by permno if the rows have one, or given `links`: then by the one linked on the day of the report.
    """
    rows = rows.filter(["gvkey", "permno", "datadate", "fyearq", "fqtr"]).assign(
        value=rows[item], known_at=_known_at(rows)
    )
    accumulates = freq == "Q" and item.endswith("y") and item not in _AVERAGES
    if accumulates and not {"fyearq", "fqtr"} <= set(rows):
        raise InputError(f"{item} runs through the fiscal year. Export it with fyearq and fqtr, to split it.")
    rows = (_by_quarter(rows) if accumulates else rows).dropna(subset="value")
    if linked is not None:
        rows = rows.merge(linked, on="gvkey").query("start <= known_at <= end")
    entity = "permno" if "permno" in rows else "gvkey"
    rows = rows.assign(period=periods.end_of(rows["datadate"].to_numpy(np.int32), freq))
    # A change of fiscal year can put two statements in one period: the later one then revises the earlier.
    rows = rows.sort_values([entity, "period", "known_at", "datadate", "gvkey", "value"])
    rows = rows[rows["datadate"] == rows.groupby([entity, "period"])["datadate"].cummax()]
    rows = rows.drop_duplicates([entity, "period", "known_at"], keep="last")
    about = f"Compustat {item}{', for the quarter alone' if accumulates else ''}, by {entity}"
    info = Info(timing="assumed", description=about, notes=_NOTES)
    return from_columns(
        name, freq, rows["period"].to_numpy(), rows["known_at"], rows["value"], info, rows[entity]
    )


def _known_at(rows: pd.DataFrame) -> np.ndarray:
    ended = rows["datadate"].to_numpy(np.int32)
    lagged = periods.period_end(periods.period_number(ended, "M") + _LAG_MONTHS, "M")
    reported = rows["rdq"].to_numpy() if "rdq" in rows else ended
    return np.where((reported > ended) & (reported < periods.NEVER), reported, lagged)


def _by_quarter(rows: pd.DataFrame) -> pd.DataFrame:
    """Year-to-date values less those of three months before, known once both are."""
    keys = ["gvkey", "fyearq", "fqtr", "month"]
    rows = rows.assign(month=periods.period_number(rows["datadate"].to_numpy(np.int32), "M"))
    before = rows.assign(fqtr=rows["fqtr"] + 1, month=rows["month"] + 3).dropna(subset=keys)
    rows = rows.merge(before[[*keys, "value", "known_at"]], "left", on=keys, suffixes=("", "_before"))
    return rows.assign(
        value=rows["value"] - rows["value_before"].where(rows["fqtr"] != 1, 0),
        known_at=np.fmax(rows["known_at"], rows["known_at_before"]),
    )
