"""The Bank of England's forecast evaluation data: long tables of outturns and forecasts, by vintage."""

import re

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.table import Facts, Info
from quantml.sources.options import Options, Reading
from quantml.sources.table import key
from quantml.sources.upload import Upload

_COLUMNS = ("date", "vintage_date", "variable", "source", "frequency", "forecast_horizon", "value")
_TIMING = (
    "Each value is known from its vintage_date, and each vintage takes the place of the one before, so no "
    "growth rate spans two of them."
)


def read(upload: Upload, options: Options) -> Reading | None:
    """A series for each source and variable. A user who names columns gets the general reader instead."""
    is_described = options.entity_column or options.known_column or options.date_column or options.columns
    if is_described or not set(map(key, _COLUMNS)) <= set(map(key, upload.header(options))):
        return None
    table = upload.table(options)
    labels = [name for name in ("source", "variable", "metric", "frequency") if table.find(name)]
    rows = pd.DataFrame(
        {
            **{name: table.ids(table.require(name)) for name in labels},
            **{name: table.dates(table.require(name)) for name in ("date", "vintage_date")},
            "value": table.numbers(table.require("value")),
        }
    )
    fields: dict[str, Facts] = {}
    for (*parts, freq), own in rows.groupby(labels, observed=True):
        field = "/".join(re.sub(r"\W+", "_", str(part)).strip("_") for part in parts if part != "levels")
        if field in fields:
            raise InputError(
                f"{table.source} has {field} at two frequencies. Import them from separate files."
            )
        fields[field] = _facts(field, periods.parse_freq(str(freq), own["date"].to_numpy()), own)
    return Reading(options.named("boe", fields), "The Bank of England's outturns or forecasts", _TIMING)


def _facts(name: str, freq: str, rows: pd.DataFrame) -> Facts:
    repeated = rows.duplicated(["date", "vintage_date"])
    if repeated.any():
        period, day = map(periods.day_text, rows.loc[repeated.idxmax(), ["date", "vintage_date"]])
        raise InputError(f"{name} has two values for {period} in the vintage of {day}. Keep one.")
    wide = rows.pivot(index="date", columns="vintage_date", values="value")
    is_forecast = (rows["vintage_date"] <= periods.end_of(rows["date"].to_numpy(), freq)).any()
    info = Info("forecast" if is_forecast else "series")
    return build.from_vintages(
        name, freq, np.asarray(wide.index), np.asarray(wide.columns), wide.to_numpy(), info
    )
