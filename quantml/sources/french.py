"""Kenneth French's data library: prose, then tables in percent, each under its own title."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.errors import InputError, UnknownNameError
from quantml.facts import build
from quantml.facts.quotes import NEW_YORK
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import cells, web
from quantml.sources.table import Grid, Table, is_note, key
from quantml.sources.upload import Options, Reading, Upload

SITE = web.Site(
    "Kenneth French's data library",
    "QUANTML_FRENCH_URL",
    "https://mba.tuck.dartmouth.edu/pages/faculty/ken.french/ftp",
)
# The US factor files, by their columns, and the prefix that stands for each in names.
_US_FACTORS = {
    "F-F_Research_Data_Factors": ("", ("Mkt-RF", "SMB", "HML", "RF")),
    "F-F_Research_Data_5_Factors_2x3": ("ff5/", ("Mkt-RF", "SMB", "HML", "RMW", "CMA", "RF")),
    "F-F_Momentum_Factor": ("", ("Mom",)),
    "F-F_ST_Reversal_Factor": ("", ("ST_Rev",)),
    "F-F_LT_Reversal_Factor": ("", ("LT_Rev",)),
}
_FILES = {prefix + column: file for file, (prefix, columns) in _US_FACTORS.items() for column in columns}
_FILES |= {"Mkt": "F-F_Research_Data_Factors", "ff5/Mkt": "F-F_Research_Data_5_Factors_2x3"}
_INDUSTRIES = [f"{count}_Industry_Portfolios" for count in (5, 10, 12, 17, 30, 38, 48, 49)]
NAMES = [f"french/{speed}{field}" for speed in ("", "daily/") for field in (*_FILES, *_INDUSTRIES)]

_FACTORS = {key(column): column for _, columns in _US_FACTORS.values() for column in columns} | {"wml": "WML"}
_FIRST_INDUSTRIES = (["cnsmr", "manuf"], ["nodur", "durbl"], ["agric", "food"], ["food", "beer"])
_SIGNATURE = re.compile(r"(created|using the) .*\d{6} (CRSP|Bloomberg) database|created by CMPT_", re.I)
_ABROAD = re.compile(
    r"bloomberg|developed|emerging|europe|japan|asia|north.america|global|international", re.I
)
_SPEEDS = {"D": "daily/", "W": "weekly/", "M": "", "Y": "annual/"}
_TITLES = {  # the first that matches names the table
    r"prior returns": "/prior_return",
    r"^(average )?equal.weight.*returns": "/equal",
    r"value.weight.*returns|^$": "",
    r"number of firms": "/firms",
    r"average (firm size|market cap)": "/size",
}
_MISSING = (-99.99, -999.0)
_NOTE = (
    "Kenneth French rebuilds his whole history with each update; it is not what was published at the time."
)


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """Every table of the file that holds `name`."""
    match = re.fullmatch(r"french/(?:(daily|weekly)/|annual/)?(([\w()-]+)(/[\w-]+)?)", name)
    if match is None:
        raise UnknownNameError(
            f"{name!r} names no file of {SITE.label}. Write a factor, such as french/daily/HML, or a file's "
            "name, such as french/49_Industry_Portfolios."
        )
    speed, field, dataset = match[1], match[2], match[3]
    if field not in _FILES and (dataset == "ff5" or "_" not in dataset):  # every file's name has a _
        web.require_name(name, NAMES)
    file = f"{_FILES.get(field, dataset)}{f'_{speed}' if speed else ''}_CSV.zip"
    body = SITE.get(file)
    with SITE.parsing(name):
        if not body.startswith(b"PK"):
            raise InputError(f"{file} is not a zip file.")
        tables = _read(Upload.from_bytes(file, body), Options(), file.removesuffix("_CSV.zip"))
    web.require_name(name, tables)
    return tables


def read(upload: Upload, options: Options) -> Reading | None:
    """A file of the library, as served or cut down to one table."""
    if upload.format in ("json", "parquet") or not _is_french(upload.top(), options):
        return None
    return Reading(
        _read(upload, options, upload.stem),
        f"Kenneth French's tables, with returns in {options.units or 'percent'}",
        "Each value is known at the close of its period.",
        (_NOTE,),
    )


def _is_french(top: Grid, options: Options) -> bool:
    """Without its prose, a table must have the library's columns and still be in its two-place percent."""
    at = next(_header_rows(top), None)
    if at is None:
        return False
    if any(_SIGNATURE.search(" ".join(row)) for row in top[:at]):
        return True
    columns = [key(cell) for cell in top[at][1:] if cell]
    if not ("mktrf" in columns and set(columns) <= set(_FACTORS)) and columns[:2] not in _FIRST_INDUSTRIES:
        return False
    values = " ".join(cell for row in top[at + 1 :] if row and cells.is_date(row[0]) for cell in row[1:])
    return options.units is not None or not re.search(r"[.,]\d\d0*[1-9]|%", values)


def _header_rows(rows: Grid) -> Iterator[int]:
    """The rows that name a table's columns: no date in the first cell, and a dated row next."""
    filled = [(n, _is_dated(row)) for n, row in enumerate(rows) if any(cell != "" for cell in row)]
    for (n, dated), (_, next_dated) in pairwise(filled):
        if next_dated and not dated and not is_note(rows[n]):
            yield n


def _is_dated(row: list[object]) -> bool:
    first = cells.cell_text(row[0])
    return first.isdigit() or cells.is_date(first)


def _tables(upload: Upload, options: Options) -> Iterator[tuple[str, Table]]:
    """Each table with its title: the lines just above its header."""
    rows = next(iter(upload.sheets.values()))
    starts = list(_header_rows(rows))
    if not starts:
        raise InputError(f"{upload.name} holds no table. Download it again.")
    for start, stop in pairwise([*starts, len(rows)]):
        stop = max(n for n in range(start, stop) if rows[n] and _is_dated(rows[n])) + 1
        separator = upload.separator if upload.format == "text" else ","
        table = Table.from_rows(
            upload.name, rows[start:stop], options, first_row=start + 1, separator=separator
        )
        if len(rows[stop - 1]) < len(table.names):
            raise InputError(f"{upload.name} stops in the middle of row {stop}. Download it again.")
        yield _title(rows[:start]), table


def _title(above: Grid) -> str:
    lines: list[str] = []
    for row in reversed(above[-6:]):
        line = " ".join(word for cell in row for word in cells.cell_text(cell).split())
        if (lines and not line) or (line and _is_dated(row)):
            break
        lines += [line] if line else []
    return " ".join(reversed(lines))


def _read(upload: Upload, options: Options, stem: str) -> dict[str, Facts]:
    dataset = re.sub(r"(_(daily|weekly|csv))*( ?\(\d+\))?$", "", stem, flags=re.I)
    abroad = bool(_ABROAD.search(stem + " ".join(map(" ".join, upload.top()[:3]))))
    fields: dict[str, Facts] = {}
    for position, (title, table) in enumerate(_tables(upload, options)):
        date, *columns = table.names
        days = table.dates(date)
        freq = table.freq(date, days)
        freq = "W-SAT" if freq[0] == "W" else freq  # until 1952 a week's last close was on Saturday
        values = table.matrix(columns)
        values = np.where(np.isin(values, _MISSING), np.nan, values)
        speed = _SPEEDS.get(freq[0], "quarterly/")
        info = Info(kind="returns", timing="close", notes=(_NOTE,), extra={} if abroad else NEW_YORK)
        percent = 1 if options.units == "decimal" else 100
        if all(key(column) in _FACTORS for column in columns):
            factors = _factors(dataset, abroad, columns, values)
            for field, column in factors.items():
                described = replace(info, description=f"Fama-French {field}, {periods.freq_name(freq)}")
                described = replace(described, excess=field.rpartition("/")[2] not in ("Mkt", "RF"))
                fields[speed + field] = build.from_columns(
                    field, freq, days, None, column / percent, described
                )
            continue
        part = _part(title, is_first=position == 0)
        field = speed + dataset + part
        field += f"_{position + 1}" if field in fields else ""
        info = replace(info, description=f"{dataset}: {title}" if title else dataset)
        if part not in ("", "/equal"):
            info, percent = replace(info, kind="series"), 1
        fields[field] = build.from_matrix(field, freq, days, columns, values / percent, info)
    return options.named("french", {field: facts for field, facts in fields.items() if len(facts)})


def _factors(dataset: str, abroad: bool, columns: list[str], values: Floats) -> dict[str, Floats]:
    """Factors by field, with the market's total return. Regions share the US files' column names."""
    factors = {_FACTORS[key(column)]: values[:, n] for n, column in enumerate(columns)}
    known = (prefix for prefix, names in _US_FACTORS.values() if set(names) == set(factors) and not abroad)
    prefix = next(known, f"{dataset}/")
    if {"Mkt-RF", "RF"} <= set(factors):
        factors["Mkt"] = factors["Mkt-RF"] + factors["RF"]
    return {prefix + field: column for field, column in factors.items()}


def _part(title: str, is_first: bool) -> str:
    """What a portfolio table adds to its file's name. The first table of a file holds its returns."""
    known = (part for pattern, part in _TITLES.items() if re.search(pattern, title, re.I))
    part = next(known, "/" + "_".join(re.findall(r"[a-z0-9]+", title.lower()))[:60].rstrip("_"))
    return "" if is_first and part not in _TITLES.values() else part
