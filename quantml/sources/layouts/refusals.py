"""Files that look like data and hold no values to store. Each is told what it is and what to use."""

import re

from quantml.errors import InputError
from quantml.sources import cells
from quantml.sources.layouts.records import TICKERS
from quantml.sources.options import NotDataError, Options
from quantml.sources.table import key
from quantml.sources.upload import Upload

_TURNING_POINTS = (
    "lists business cycle turning points. The NBER's are built in, as nber/recession. To add a new one, "
    "give the columns turning_point (peak or trough), month and announced."
)
_BY_HEADER = {
    ("turningpoint",): _TURNING_POINTS,
    ("peak", "trough"): _TURNING_POINTS,
    ("eventtype", "oldsymbol"): (
        "lists ticker renames and retirements, which have no values to store. Give each firm one id in your "
        "price and membership files."
    ),
}


def read(upload: Upload, options: Options) -> None:
    """Raise for such a file."""
    if not upload.is_typed and (not upload.data or upload.data.isspace()):
        raise NotDataError(f"{upload.name} is empty. Download or save it again.")
    if upload.format == "text" and re.match(r"\s*<(!doctype|html|head|body|\?xml)", upload.head, flags=re.I):
        raise InputError(
            f"{upload.name} is a web page, not data. The download may have failed: try it again."
        )
    if upload.format == "text" and "\0" in upload.head:
        raise InputError(
            f"{upload.name} is not UTF-8 text, a workbook, Parquet, Stata or SAS. Save it as CSV in UTF-8."
        )
    top = upload.top(options.sheet)
    if any(row[:1] == ["Release Dates:"] for row in top):
        raise NotDataError(
            f"{upload.name} is a calendar of release dates, without values. Import the series' vintages from "
            "ALFRED, which carry these dates."
        )
    if _is_undated_list(top):
        raise NotDataError(
            f"{upload.name} lists tickers with no dates, which says nothing of the past. For members, import "
            "spells (ticker, start_date, end_date) that have the former ones too. Store sectors as dated "
            "codes, with data.add(..., kind='state')."
        )
    keys = set(map(key, upload.header(options)))
    for names, explanation in _BY_HEADER.items():
        if keys.issuperset(names):
            raise NotDataError(f"{upload.name} {explanation}")


def _is_undated_list(top: list[list[str]]) -> bool:
    """Whether a column of tickers stands alone, or beside nothing but words."""
    rows = [row for row in top if any(row)]
    only_words = all(cell and not (cells.is_number(cell) or cells.is_date(cell)) for r in rows for cell in r)
    return len(rows) > 2 and only_words and any(key(cell) in TICKERS for cell in rows[0])
