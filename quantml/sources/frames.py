"""Typed tables as Arrow columns: pandas objects, and Parquet, Stata and SAS files."""

import io
import struct
from collections.abc import Hashable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from quantml.errors import InputError
from quantml.sources.cells import cell_text
from quantml.sources.packing import readable, require_within
from quantml.sources.table import Column

MAX_CELLS = 500_000_000
_SAS_DATE_FORMATS = (b"DATE", b"YYMM", b"MMDDYY", b"DDMMYY", b"E8601DA", b"MONYY", b"YYQ")
_SAS_ZERO = 1e-78  # pandas reads a transport file's 0 as 5.4e-79


def is_stata_or_sas(name: str) -> bool:
    """Whether a file is named as Stata and SAS name theirs."""
    return name.lower().endswith((".dta", ".sas7bdat", ".xpt"))


def read_stata_or_sas(name: str, data: bytes) -> pd.DataFrame:
    """Return the table in a .dta, .sas7bdat or .xpt file."""
    file = io.BytesIO(data)
    try:
        if name.lower().endswith(".dta"):
            return pd.read_stata(file)
        if name.lower().endswith(".xpt"):
            return _read_transport(file)
        return pd.read_sas(file, format="sas7bdat", encoding="infer")
    except (ValueError, LookupError, TypeError, OverflowError, StopIteration, struct.error) as error:
        raise InputError(
            f"{name} is damaged, or of a version that pandas cannot read ({error}). Export it as CSV."
        ) from error


def _read_transport(file: io.BytesIO) -> pd.DataFrame:
    """pandas leaves a transport file's dates as days since 1960."""
    reader: Any = pd.read_sas(file, format="xport", encoding="latin-1", iterator=True)
    frame: pd.DataFrame = reader.read()
    for name, field in zip(frame.columns, reader.fields, strict=True):
        if field["ntype"] == "numeric":
            frame[name] = frame[name].mask(frame[name].abs() < _SAS_ZERO, 0)
            if field["nform"].startswith(_SAS_DATE_FORMATS):
                unit = "s" if field["nform"].startswith(b"DATETIME") else "D"
                frame[name] = pd.to_datetime(frame[name], unit=unit, origin="1960-01-01")
    return frame


def parquet_columns(name: str, data: bytes) -> tuple[list[str], list[Column]]:
    """Return the names and the columns of a Parquet file."""
    with readable(name):
        file = pq.ParquetFile(pa.BufferReader(data))
        require_within(name, file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
        table = file.read()
        table.validate(full=True)
        described = (table.schema.pandas_metadata or {}).get("columns", [])
    saved = {column.get("field_name"): str(column.get("numpy_type")) for column in described}
    return table.column_names, [
        _plain(column, saved.get(name, ""))
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]


def _plain(column: Column, pandas_type: str = "") -> Column:
    """Return pandas' periods as dates. Lists and records hold nothing to read."""
    if pandas_type.startswith("period["):
        ordinals = column.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
        return _periods(pd.PeriodIndex.from_ordinals(ordinals, freq=pandas_type[7:-1]))
    unreadable = pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)
    return pa.nulls(len(column), pa.string()) if unreadable else column


def _periods(index: pd.PeriodIndex) -> Column:
    """Calendar months, quarters and years as text, which names their frequency; others as their last days."""
    if index.freqstr not in ("M", "Q-DEC", "Y-DEC"):
        return pa.array(
            index.end_time.floor("s") if index.freqstr[0] in "hms" else index.end_time.normalize()
        )
    codes, distinct = index.factorize()
    return pa.array(list(map(str, distinct)), pa.string()).take(pa.array(codes, mask=codes < 0))


def flat(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Return a frame whose columns are named by text, and start with the levels of its index."""
    if isinstance(table, pd.Series):
        table = table.to_frame("value" if table.name in (None, 0) else table.name)
    labels = table.columns
    if labels.nlevels == 2 and str(labels.names[0]).lower() in ("ticker", "symbols"):
        labels = labels.swaplevel()
    frame = table.set_axis([_heading(label) for label in labels], axis=1).reset_index(drop=True)
    for level in reversed(range(table.index.nlevels)):
        values = table.index.get_level_values(level)
        name = _level_name(values, table) if values.name is None else str(values.name)
        if name is not None and name not in frame:
            frame.insert(0, name, values)
    return frame


def _heading(label: Hashable) -> str:
    """Two levels are written as pandas writes them to Parquet: ('Close', 'AAPL')."""
    if not isinstance(label, tuple):
        return cell_text(label.date() if isinstance(label, pd.Timestamp) else label)
    parts = [part for part in map(_heading, label) if part]
    return f"('{parts[0]}', '{parts[1]}')" if len(parts) == 2 else " ".join(parts)


def _level_name(values: pd.Index, table: pd.DataFrame) -> str | None:
    """Return a name for an unnamed level of the index, or None if it only numbers the rows."""
    if isinstance(values, pd.DatetimeIndex | pd.PeriodIndex):
        return "date"
    if values.dtype.kind in "iu":
        has_dates = any(dtype.kind == "M" for dtype in table.dtypes)
        return None if not len(values) or values[0] == 0 or (has_dates and table.index.nlevels == 1) else ""
    return "entity" if table.index.nlevels > 1 and not str(values[0])[:4].isdigit() else ""


def frame_columns(frame: pd.DataFrame) -> tuple[list[str], list[Column]]:
    """Return the names and the columns of a flat frame."""
    return list(frame.columns), [_column(column) for _, column in frame.items()]


def _column(column: pd.Series) -> Column:
    if isinstance(column.dtype, pd.PeriodDtype):
        return _periods(pd.PeriodIndex(column))
    try:
        return _plain(pa.array(column, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError):  # cells of mixed types
        texts = column.astype(object).map(cell_text, na_action="ignore")
        return pa.array(texts.astype(object), pa.string(), from_pandas=True)
