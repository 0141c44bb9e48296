"""The Philadelphia Fed's Real-Time Data Set: a workbook per variable, with a column per vintage."""

import re
from dataclasses import replace

import numpy as np

from quantml.clock import periods
from quantml.errors import InputError, UnknownNameError, suggest
from quantml.facts import build
from quantml.facts.store import Store
from quantml.facts.table import Facts, Info
from quantml.sources import web
from quantml.sources.layouts.timing import undated
from quantml.sources.table import key
from quantml.sources.upload import Options, Reading, Upload

SITE = web.Site(
    "the Philadelphia Fed",
    "QUANTML_PHILLY_URL",
    "https://www.philadelphiafed.org/-/media/FRBP/Assets/Surveys-And-Data/real-time-data/data-files/xlsx",
)
# Each variable's workbook: the frequency of its vintages (v) and of its data (d).
_KNOWN = {
    "ROUTPUT": ("MvQd", "Real GNP/GDP"),
    "RCON": ("MvQd", "Real personal consumption"),
    "EMPLOY": ("MvMd", "Nonfarm payroll employment"),
    "IPT": ("MvMd", "Industrial production"),
    "HSTARTS": ("MvMd", "Housing starts"),
    "PCPI": ("MvMd", "Consumer price index"),
    "CPI": ("QvMd", "Consumer price index"),
    "RUC": ("QvMd", "Unemployment rate"),
}
NAMES = [f"philly/{variable}" for variable in _KNOWN]

_VINTAGE = re.compile(r"([A-Z]\w*?)(\d\d)(?:M(1[0-2]|0?[1-9])|Q([1-4]))", re.IGNORECASE)
_RELEASES = {"first": "first", "second": "second", "third": "third", "mostrecent": "most_recent"}
_FIRST_YEAR = 1960  # no vintage is older, which settles two-digit years
_TIMING = (
    "The Philadelphia Fed dates a vintage by its month, so it is taken as known on that month's last day."
)


def fetch(name: str, store: Store) -> dict[str, Facts]:
    """The workbook that holds `name`."""
    match = re.fullmatch(
        rf"philly/(quarterly/)?([A-Z][A-Z0-9_]*)(/(?:{'|'.join(_RELEASES.values())}))?", name
    )
    if match is None:
        raise UnknownNameError(
            f"{name!r} is no real-time variable.{suggest(name, NAMES)} Write it as philly/ROUTPUT."
        )
    file, body = _download(name, *match.groups())
    with SITE.parsing(name):
        reading = read(Upload.from_bytes(file, body), Options())
        if reading is None:
            raise InputError(f"{file} is not a real-time workbook.")
    web.require_name(name, reading.facts)
    return dict(reading.facts)


def _download(name: str, quarterly: str | None, variable: str, release: str | None) -> tuple[str, bytes]:
    if release or quarterly:
        endings = ["_level" * (variable == "EMPLOY") + "_first_second_third" if release else "QvQd"]
    else:
        endings = [_KNOWN[variable][0]] if variable in _KNOWN else ["MvMd", "MvQd", "QvMd"]
    for ending in endings:
        file = f"{variable if ending == 'QvQd' else variable.lower()}{ending}.xlsx"
        try:
            return file, SITE.get(file)
        except web.AbsentError:
            if len(endings) == 1:
                raise
    raise web.AbsentError(
        f"The Philadelphia Fed sent no workbook for {name}.{suggest(name, NAMES)} Check the name; "
        f"a quarterly variable with only quarterly vintages is philly/quarterly/{variable}."
    )


def read(upload: Upload, options: Options) -> Reading | None:
    """A workbook of vintages, or of first, second and third releases; or its sheet saved as text."""
    if upload.format not in ("text", "workbook"):
        return None
    for sheet in list(upload.sheets) if upload.format == "workbook" else [None]:
        top = upload.top(sheet)
        if any(map(_names_vintages, top)):
            return _vintages(upload, replace(options, sheet=sheet))
        if any(map(_names_releases, top)):
            return _releases(upload, replace(options, sheet=sheet))
    return None


def _names_vintages(row: list[str]) -> bool:
    vintages = sum(bool(_VINTAGE.fullmatch(cell)) for cell in row)
    return vintages >= max(1, (sum(map(bool, row)) - 1) / 2) and "date" in map(key, row)


def _names_releases(row: list[str]) -> bool:
    return [key(cell) for cell in row[:5]] == ["date", *_RELEASES]


def _vintages(upload: Upload, options: Options) -> Reading:
    table = upload.table(options, _names_vintages)
    date, columns = table.require("date"), list(filter(_VINTAGE.fullmatch, table.names))
    parts = [match.groups() for column in columns if (match := _VINTAGE.fullmatch(column))]
    variable, *others = sorted({part[0].upper() for part in parts})
    if others:
        raise InputError(f"{upload.name} mixes {variable} and {others[0]}. Keep one variable to a file.")
    # A quarterly vintage is what was known in the middle of the quarter's second month.
    months = [
        f"{_FIRST_YEAR + (int(year) - _FIRST_YEAR) % 100}-{int(month or 3 * int(quarter) - 1):02}"
        for _, year, month, quarter in parts
    ]
    vintages = np.minimum(periods.to_days(months), periods.today())
    days, values = table.dates(date), table.matrix(columns)
    freq, filled = table.freq(date, days), ~np.isnan(values).all(axis=0)
    if not filled.any():
        raise InputError(f"{upload.name} holds no values. Download it again.")
    info = Info(description=_KNOWN.get(variable, ("", variable))[1], notes=(_TIMING,))
    facts = build.from_vintages(variable, freq, days, vintages[filled], values[:, filled], info)
    # Such a variable mostly has monthly vintages too, which are another history.
    field = f"quarterly/{variable}" if freq == "Q" and parts[0][3] else variable
    first = periods.day_text(vintages[filled].min())
    return Reading(
        options.named("philly", {field: facts}),
        f"The Philadelphia Fed's {'quarterly' if parts[0][3] else 'monthly'} vintages",
        f"{_TIMING} The history inside the first vintage is known only from {first}.",
    )


def _releases(upload: Upload, options: Options) -> Reading:
    """The file gives no release dates, and no fixed lag is safe: shutdowns delay releases by months."""
    table = upload.table(options, _names_releases)
    titles = [row[0] for row in upload.top(options.sheet)[:2] if row]
    named = re.search(r"\(([A-Z][A-Z0-9_]*)\)$", titles[0]) if titles else None
    variable = named[1] if named else upload.stem.split("_")[0].upper()
    variable += "_PCT_CHG" * ("pct_chg" in upload.stem.lower())  # payrolls have two such workbooks
    date, *columns = table.names
    days, timing = table.dates(date), undated(options)
    fields = {}
    for release, column in zip(_RELEASES.values(), columns, strict=False):
        description = ", ".join([*(titles if named else [variable]), f"{release} release"])
        field = release if options.name else f"{variable}/{release}"
        fields[field] = timing.facts(
            field, table.freq(date, days), days, table.numbers(column), description=description
        )
    return Reading(
        options.named("philly", {field: facts for field, facts in fields.items() if len(facts)}),
        "The Philadelphia Fed's first, second and third releases",
        timing.words,
        (f"For releases with their dates, use the workbook of vintages: philly/{variable}.",),
    )
