"""The Survey of Professional Forecasters: a sheet per variable, a row per survey and a column per horizon."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.facts import build
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import web
from quantml.sources.table import Table, key
from quantml.sources.upload import Options, Reading, Upload

SITE = web.Site(
    "the Philadelphia Fed",
    "QUANTML_SPF_URL",
    "https://www.philadelphiafed.org/-/media/frbp/assets/surveys-and-data/"
    "survey-of-professional-forecasters/historical-data",
)
NAMES = [
    *(f"spf/growth/{name}" for name in ("RGDP", "NGDP", "PGDP", "RCONSUM", "INDPROD", "HOUSING", "EMP_AVG")),
    *(
        f"spf/level/{name}"
        for name in ("UNEMP", "CPI", "CORECPI", "PCE", "COREPCE", "TBILL", "TBOND", "RGDP")
    ),
]
_COLUMN = re.compile(r"([A-Z_]+)(\d+)", re.IGNORECASE)
_OWN_QUARTER = 2  # the number of the column that forecasts the survey's own quarter
_PAYROLLS = {"EMPA": "EMP_AVG", "EMPB": "EMP_PCG"}
# From the publisher's list of release dates: over this span, all but the late surveys came out by the end of
# their quarter's middle month. That of 1990Q2 was collected afterwards.
_LISTED, _LATE, _NOT_LIVE = ("1990Q3", "2026Q3"), ("1993Q1", "1993Q2", "1996Q1", "2019Q1", "2026Q1"), "1990Q2"
_TIMING = (
    "A Survey of Professional Forecasters is taken as known at the end of its quarter's middle month, or of "
    "its quarter if it came out late or its date is unknown, as before 1990. That of 1990Q2 was not taken in "
    "real time, and is left out."
)


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """Every variable of the workbook that holds `name`."""
    match = re.fullmatch(r"spf/(mean/)?(growth|level)/[A-Z_]+", name)
    if match is None:
        near = suggest(f"spf/growth/{name.rpartition('/')[2].upper()}", NAMES)
        raise UnknownNameError(
            f"{name!r} is not in the survey.{near} Write spf/growth/RGDP or spf/level/UNEMP for the median "
            "forecast, and spf/mean/growth/RGDP for the mean."
        )
    file = f"{'mean' if match[1] else 'median'}{match[2].title()}.xlsx"
    body = SITE.get(file)
    with SITE.parsing(name):
        reading = read(Upload.from_bytes(file, body), Options())
        if reading is None:
            raise InputError(f"{file} is not a workbook of the survey.")
    web.require_name(name, reading.facts)
    return dict(reading.facts)


def read(upload: Upload, options: Options) -> Reading | None:
    """A workbook of median or mean forecasts, of growth or of levels; or one of its sheets saved as text."""
    sheets = list(upload.sheets) if upload.format == "workbook" and options.sheet is None else [options.sheet]
    mine = [sheet for sheet in sheets if any(map(_variables, upload.top(sheet)[:3]))]
    if not mine:
        return None
    statistic = "mean" if "mean" in key(upload.stem) else "median"
    fields: dict[str, Facts] = {}
    for sheet in mine:
        table = upload.table(replace(options, sheet=sheet), lambda row: bool(_variables(row)))
        if table.find("id"):
            raise InputError(
                f"{upload.name} holds each forecaster's own answers. Import the workbook of median or mean "
                "forecasts, or store the answers with data.add(kind='forecast')."
            )
        fields |= _fields(table, statistic)
    remarks = []
    if statistic not in key(upload.stem):
        remarks.append("They are taken to be medians. For means, put 'mean' in the file's name.")
    if others := [sheet for sheet in sheets if sheet and sheet not in mine]:
        remarks.append(f"Sheets without forecasts by quarter, which were not read: {', '.join(others)}.")
    layout = (
        f"The Survey of Professional Forecasters' {statistic} forecasts, by the quarter that they forecast"
    )
    return Reading(options.named("spf", fields), layout, _TIMING, tuple(remarks))


def _variables(header: list[str]) -> dict[str, dict[int, str]]:
    """Each variable's columns, by quarters ahead. Probabilities are numbered otherwise, and left out."""
    if not {"year", "quarter"} <= set(map(key, header)):
        return {}
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_COLUMN.fullmatch, header)):
        found[match[1].upper()][int(match[2]) - _OWN_QUARTER] = match[0]
    return {stem: columns for stem, columns in found.items() if set(columns) - {-1} == set(range(5))}


def _fields(table: Table, statistic: str) -> dict[str, Facts]:
    surveys = _surveys(table)
    is_live = surveys != periods.to_day(_NOT_LIVE)
    quarter, known_at = periods.period_number(surveys[is_live], "Q"), _known_at(surveys[is_live])
    axis = np.arange(quarter.min() - 1, quarter.max() + 5)
    fields = {}
    for stem, columns in _variables(table.names).items():
        is_growth = stem.startswith("D") and -1 not in columns
        variable = _PAYROLLS.get(stem[1:], stem[1:]) if is_growth else stem
        paths = np.full((len(axis), len(quarter)), np.nan)
        for ahead, column in columns.items():
            paths[quarter + ahead - axis[0], np.arange(len(quarter))] = table.numbers(column)[is_live]
        form, ends = "growth" if is_growth else "level", periods.period_end(axis, "Q")
        info = Info(
            "forecast", description=f"SPF {statistic} forecast of {variable}, {form}", notes=(_TIMING,)
        )
        facts = build.from_vintages(variable, "Q", ends, known_at, paths, info)
        if len(facts):
            fields[f"{'mean/' * (statistic == 'mean')}{form}/{variable}"] = facts
    return fields


def _surveys(table: Table) -> Days:
    """The last day of each survey's quarter."""
    column = table.require("quarter")
    year, quarter = table.numbers(table.require("year")), table.numbers(column)
    is_held = np.isin(year, np.arange(1968, 2243)) & np.isin(quarter, (1, 2, 3, 4))
    number = np.where(is_held, 4 * (year - 1970) + quarter - 1, 0).astype(np.int32)
    is_held &= (number <= periods.period_number(periods.today(), "Q")) & ~pd.Index(number).where(
        is_held
    ).duplicated()
    if not is_held.all():
        raise InputError(
            f"{table.where(column)(int(is_held.argmin()))} names no survey from 1968 to today, or repeats "
            "one. Correct its YEAR and QUARTER."
        )
    return periods.period_end(number, "Q")


def _known_at(surveys: Days) -> Days:
    """A survey that is in hand is out by today."""
    first, last = periods.to_days(_LISTED)
    is_on_time = (surveys >= first) & (surveys <= last) & ~np.isin(surveys, periods.to_days(_LATE))
    return np.minimum(np.where(is_on_time, periods.start_of(surveys, "M") - 1, surveys), periods.today())
