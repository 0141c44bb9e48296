"""Columns of cells as numbers, dates and ids, however people spell them. What is ambiguous is refused."""

import calendar
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError

Where = Callable[[int], str]  # a row's place in its file, for a message

MISSING = (
    "", ".", "..", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "#na", "#n/a n/a", "<na>", "nan",
    "nat", "nd", "null", "none",
)  # fmt: skip
FLAGS = ("false", "true")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$"
_DRESSING = r"[$€£¥%\s\x{a0}\x{202f}\x{2009}'’]"
_SCALES = {"K": 1e3, "M": 1e6, "B": 1e9}
_MONTHS = {
    name.lower(): number
    for number in range(1, 13)
    for name in (calendar.month_name[number], calendar.month_abbr[number])
} | {"sept": 9}
_OPEN_END = re.compile(r"^9999|[-/.]9999$|^(present|current)$", re.IGNORECASE)
_TIME = r"(?P<time>,?[ T]+\d{1,2}:\d\d.*)?"
_DATE_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<y>\d{4})(?P<s>[-/.]?)(?P<m>\d\d)(?P=s)(?P<d>\d\d)",
        r"(?P<y>\d{4})[-/. ](?P<m>\d\d?|[a-z]{3,9})[-/. ](?P<d>\d\d?)",
        r"(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<y>\d{4}|\d\d)",
        r"(?:[a-z]+,? )?(?P<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?P<m>[a-z]{3,9})[-/., ]*(?P<y>\d{4}|\d\d)",
        r"(?:[a-z]+,? )?(?P<m>[a-z]{3,9})[-/. ]+(?P<d>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<y>\d{4}|\d\d)",
        r"(?P<y>\d{4})(?:[-/: ]?m|[-/: ]|(?=\d\d$))(?P<m>\d\d?|[a-z]{3,9})",
        r"(?P<m>\d\d?(?=[-/])|[a-z]{3,9})[-/ ]?(?P<y>\d{4})",
        r"(?P<m>[a-z]{3,9})[-/ ](?P<y>\d\d)",
        r"(?P<y>\d{4})[-/: ]?q(?P<q>[1-4])",
        r"q(?P<q>[1-4])[-/ ]?(?P<y>\d{4})",
        r"(?P<y>1[7-9]\d\d|2[01]\d\d)",
    )
]


def is_text(column: pa.Array) -> bool:
    """Whether the cells are still text."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def cell_text(cell: Any) -> str:
    """A cell as it would be typed: a workbook's 1990.0 is 1990."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def is_date(cell: Any) -> bool:
    """Whether a cell is spelled like a date, a month, a quarter or a year."""
    return _date_parts(cell_text(cell)) is not None


def is_number(cell: Any) -> bool:
    """Whether a cell is spelled like a number."""
    return bool(re.fullmatch(r"[-+−($€£ ]*[.,]?\d[\d.,\s'’]*([eE][-+]?\d+)?[ %)€KMB]*", cell_text(cell)))


def decimal_mark(column: pa.Array) -> str | None:
    """The decimal mark that these text cells prove, if any: 1,234 and 1.234 prove nothing."""
    bare = pc.replace_substring_regex(column, _DRESSING + "|[-+−()KMB]", "")
    for mark, other in (".,", ",."):
        forms = (
            rf"\d*[{mark}](\d\d?|\d{{4,}})",
            rf"(0?|\d{{4,}})[{mark}]\d+",
            rf"\d+([{other}]\d{{3}})+[{mark}]\d+",
            rf"\d+([{other}]\d{{3}}){{2,}}",
        )
        proof = f"^({'|'.join(forms)})([eE]\\d+)?$"
        if pc.any(pc.match_substring_regex(bare, proof)).as_py():
            return mark
    return None


def numbers(column: pa.Array, where: Where, mark: str | None, missing: Sequence[str] = ()) -> Floats:
    """Cells as floats, NaN where missing; 5% is 0.05. `mark` is the file's decimal mark, if known."""
    if pa.types.is_temporal(column.type):
        raise InputError(f"{where(0)} holds {column[0]}, which is not a number. Choose another column.")
    if not is_text(column) or (mark == "." and not missing):
        try:
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        except pa.ArrowInvalid:
            pass
    coded = column.dictionary_encode(null_encoding="encode")
    codes = coded.indices.to_numpy()

    def refuse(cells: Mask, complaint: str) -> None:
        if cells.any():
            row = int(cells[codes].argmax())
            raise InputError(f"{where(row)} holds {column[row].as_py()[:60]!r}, {complaint}")

    return _spelled_numbers(coded.dictionary.fill_null(""), mark, missing, refuse)[codes]


def _spelled_numbers(
    cells: pa.Array, mark: str | None, missing: Sequence[str], refuse: Callable[[Mask, str], None]
) -> Floats:
    cells = pc.utf8_trim_whitespace(cells)
    absent = _mask(pc.is_in(pc.utf8_lower(cells), pa.array([*MISSING, *map(str.lower, missing)])))
    try:
        if mark == ".":
            return np.asarray(pc.if_else(absent, "nan", cells).cast(pa.float64()))
    except pa.ArrowInvalid:
        pass
    text = pc.replace_substring(pc.replace_substring_regex(cells, _DRESSING, ""), "−", "-")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")
    for number, flag in enumerate(FLAGS):
        text = pc.replace_substring_regex(text, f"(?i)^{flag}$", str(number))
    percent = _matches(cells, "%")
    scale = np.select([percent, *(_matches(text, rf"\d{s}$") for s in _SCALES)], [0.01, *_SCALES.values()], 1)
    text = pc.replace_substring_regex(text, r"(\d)[KMB]$", r"\1")
    mark = mark or decimal_mark(text)
    if mark is None:
        refuse(
            _matches(text, r"^[-+]?\d+[.,]\d{3}$"),
            "in which the mark may set off decimals or thousands. Pass --decimal . or --decimal , to say "
            "which is the decimal mark.",
        )
    if mark == ",":
        for old, new in (".;", ",.", ";,"):
            text = pc.replace_substring(text, old, new)
    text = pc.if_else(_matches(text, _GROUPED), pc.replace_substring(text, ",", ""), text)
    refuse(~absent & ~_matches(text, _NUMBER), "which is not a number. Correct it or leave it empty.")
    values = np.asarray(pc.if_else(absent, "nan", text).cast(pa.float64()))
    if percent.any():
        refuse(~absent & ~percent & (values != 0), "while other cells end in %. Write them all one way.")
    return values * scale


def _mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=bool)


def _matches(cells: pa.Array, pattern: str) -> Mask:
    return _mask(pc.match_substring_regex(cells, pattern))


def distinct(column: pa.Array) -> tuple[Days, list[str]]:
    """Each row's position among the column's distinct cells, and those as text."""
    coded = column.dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy(), [cell_text(cell) for cell in coded.dictionary.to_pylist()]


def ids(column: pa.Array, where: Where) -> pd.Categorical:
    """Cells as ids, missing where empty. They are integers only if that loses nothing: 001004 stays text."""
    codes, texts = distinct(column)
    texts = [unicodedata.normalize("NFKC", text) for text in texts]
    spellings = set(texts)
    for position, text in enumerate(texts):
        # Mixed case is left alone: BCpC is a preferred share, and BCPC another firm.
        is_twin = (text.islower() or text.istitle()) and text != text.upper() and text.upper() in spellings
        if is_twin or "\ufffd" in text:
            complaint = (
                f"and elsewhere {text.upper()!r}. Spell it one way"
                if is_twin
                else "which is not UTF-8. Save the file as UTF-8"
            )
            raise InputError(f"{where(int((codes == position).argmax()))} holds {text!r}, {complaint}.")
    if pa.types.is_floating(column.type):
        texts = ["" if text == "nan" else text for text in texts]
    whole = all(re.fullmatch(r"|0|[1-9]\d{0,17}", text) for text in texts)
    present = pd.Series(texts, dtype=object)[lambda text: text != ""]
    ranks, labels = present.astype(np.int64 if whole else str).factorize(sort=True)
    positions = np.full(len(texts), -1, dtype=np.int32)
    positions[present.index] = ranks
    return pd.Categorical.from_codes(positions[codes], labels)


def _date_parts(text: str) -> dict[str, str] | None:
    text = re.sub(r"^(\d{4,8})\.0+$", r"\1", text)  # a date that passed through a column of floats
    for form in _DATE_FORMS:
        if match := form.fullmatch(text):
            parts = {key: part for key, part in match.groupdict().items() if part}
            month = parts.get("m", "1")
            if month.isdigit() or month.lower() in _MONTHS:
                return parts
    return None


def spelled_freq(cell: Any) -> str | None:
    """The frequency that a cell such as 2024-01, 2024Q1 or 2024 names; None for a day."""
    parts = _date_parts(cell_text(cell))
    if parts is None or "d" in parts or "a" in parts:
        return None
    return "Q" if "q" in parts else "M" if "m" in parts else "Y"


def settle_dayfirst(texts: Sequence[str]) -> bool | None:
    """Whether dates such as 01/02/2024 put the day first; None if these do not tell."""
    found = [parts for parts in map(_date_parts, texts) if parts and "a" in parts]
    first, second, years = ({int(parts[key]) for parts in found} for key in "aby")
    if max(first | second, default=0) > 12:
        return max(first) > 12
    if len(years) > 1:  # the first of every month or quarter, year after year
        for day, month, answer in ((first, second, True), (second, first, False)):
            if day == {1} and month in ({1, 4, 7, 10}, {3, 6, 9, 12}, set(range(1, 13))):
                return answer
    return None


def dates(
    column: pa.Array, where: Where, dayfirst: bool | None, *, allow_missing: bool, intraday: bool
) -> Days:
    """Cells as days. A month, quarter or year stands for its last day; a missing date is NEVER."""
    codes, texts = distinct(column)
    days = np.full(len(texts), NEVER, dtype=np.int32)
    spelled: dict[int, str] = {}
    for position, text in enumerate(texts):
        try:
            if text.lower() not in MISSING and not _OPEN_END.search(text):
                spelled[position] = _year_first(text, dayfirst)
            elif not allow_missing:
                raise ValueError("where a date is needed. Fill it in or remove the row.")
        except ValueError as complaint:
            row = int((codes == position).argmax())
            raise InputError(f"{where(row)} holds {text[:60]!r}, {complaint}") from None
    days[list(spelled)] = periods.to_days(list(spelled.values()), where(-1), intraday=intraday)
    years = np.unique(periods.period_number(days[days < NEVER], "Y"))
    if len(years) > 1 and (np.diff(years).max() > 15 or len(years) > 95) and _has_short_years(texts):
        raise InputError(f"{where(-1)} has two-digit years whose century is in doubt. Write all four digits.")
    return days[codes]


def _has_short_years(texts: Sequence[str]) -> bool:
    return any(parts and len(parts["y"]) == 2 for parts in map(_date_parts, texts[:100]))


def _year_first(text: str, dayfirst: bool | None) -> str:
    """A date respelled for `periods.to_days`, else a ValueError that completes the sentence about it."""
    parts = _date_parts(text)
    if parts is None:
        serial = " A spreadsheet's day number must be formatted as a date." * bool(re.match(r"\d{5}\b", text))
        raise ValueError(f"which is not a date. Write it as 2024-01-31.{serial}")
    if "a" in parts:
        if dayfirst is None and int(parts["a"]) != int(parts["b"]):
            raise ValueError(
                "and no date in the file shows whether the day or the month comes first. Pass --dayfirst or "
                "--monthfirst (dayfirst=True or False in Python)."
            )
        parts["d"], parts["m"] = (parts["a"], parts["b"]) if dayfirst else (parts["b"], parts["a"])
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 2000 if year + 2000 <= date.today().year + 1 else 1900
    if "m" not in parts:
        return f"{year}Q{parts['q']}" if "q" in parts else str(year)
    month = _MONTHS.get(parts["m"].lower()) or int(parts["m"])
    try:
        day = date(year, month, int(parts.get("d", 1))).isoformat()
    except ValueError:
        order = f" with the {'day' if dayfirst else 'month'} first" * ("a" in parts)
        raise ValueError(f"which is not a date{order}. Write it as 2024-01-31.") from None
    return f"{day} {parts.get('time', '').lstrip(', Tt')}".strip() if "d" in parts else day[:7]
