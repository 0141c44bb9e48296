"""Columns of cells as numbers, dates and ids, however people spell them. What is ambiguous is refused."""

import calendar
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.sources.stamps import NO_OFFSET, local_days

Where = Callable[[int], str]  # a row's place in its file, for a message

MISSING = (
    "", ".", "..", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "#na", "#n/a n/a", "<na>", "nan",
    "nat", "nd", "null", "none", ":", "...", "***", "(na)", "no data",
)  # fmt: skip
FLAGS = ("false", "true")
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?$"
_DRESSING = r"[$€£¥%\s\x{a0}\x{202f}\x{2009}'’]"
_SCALES = {"K": 1e3, "M": 1e6, "B": 1e9}
_LIKE_A_NUMBER = re.compile(r"[-+−($€£ ]*[.,]?\d[\d.,\s'’]*([eE][-+]?\d+)?[ %)€KMB]*")
_EPOCH = date(1970, 1, 1).toordinal()
_CACHED_DATES = 1 << 16  # the files of one import mostly share their dates
MONTHS = {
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
    return bool(_LIKE_A_NUMBER.fullmatch(cell_text(cell)))


def is_figure(cell: Any) -> bool:
    """Whether a cell is a number or a date, and so no heading."""
    return is_number(cell) or is_date(cell)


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
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2")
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
    if is_text(column):
        texts = pc.utf8_trim_whitespace(coded.dictionary).fill_null("")
        return coded.indices.to_numpy(), texts.to_numpy(zero_copy_only=False).tolist()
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


@lru_cache(_CACHED_DATES)
def _date_parts(text: str) -> dict[str, str] | None:
    text = re.sub(r"^(\d{4,8})\.0+$", r"\1", text)  # a date that passed through a column of floats
    for form in _DATE_FORMS:
        if match := form.fullmatch(text):
            parts = {key: part for key, part in match.groupdict().items() if part}
            month = parts.get("m", "1")
            if month.isdigit() or month.lower() in MONTHS:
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
    first, second, years = set(), set(), set()
    for parts in map(_date_parts, texts):
        if parts and "a" in parts:
            if max(int(parts["a"]), int(parts["b"])) > 12:
                return int(parts["a"]) > 12
            first.add(int(parts["a"]))
            second.add(int(parts["b"]))
            years.add(int(parts["y"]))
    if len(years) > 1:  # the first of every month or quarter, year after year
        for day, month, answer in ((first, second, True), (second, first, False)):
            if day == {1} and month in ({1, 4, 7, 10}, {3, 6, 9, 12}, set(range(1, 13))):
                return answer
    return None


def iso_dates(column: pa.Array) -> Days | None:
    """Return the days of a column that is all written as 2024-01-31, else None. It is the fast `dates`."""
    if not is_text(column) or column.null_count or not len(column):
        return None
    try:
        column[:1].cast(pa.date32())  # a cast fails slowly, with a message for each cell
        days = np.array(column.cast(pa.date32()).view(pa.int32()))
    except pa.ArrowInvalid:
        return None
    return days if days.min() >= periods.FIRST_DAY and days.max() <= periods.LAST_DAY else None


def dates(
    column: pa.Array,
    where: Where,
    dayfirst: bool | None,
    *,
    allow_missing: bool,
    intraday: bool,
    timezone: str | None = None,
) -> Days:
    """Return cells as days. A month, quarter or year stands for its last day; a missing date is NEVER."""
    codes, texts = distinct(column)
    parsed: list[_Stamp] = []
    try:
        for text in texts:
            parsed.append(stamp := _stamp(text, dayfirst))
            if stamp.day == NEVER and not allow_missing:
                raise ValueError("where a date is needed. Fill it in or remove the row.")
    except ValueError as complaint:
        row = int((codes == texts.index(text)).argmax())
        raise InputError(f"{where(row)} holds {text[:60]!r}, {complaint}") from None
    stamps = np.fromiter(chain.from_iterable(parsed), np.int32).reshape(-1, 3)
    days = local_days(stamps[:, 0], stamps[:, 1], stamps[:, 2], where(-1), timezone, intraday=intraday)
    if _has_short_years(texts):
        years = np.unique(periods.period_number(days[days < NEVER], "Y"))
        if len(years) > 1 and (np.diff(years).max() > 15 or len(years) > 95):
            raise InputError(
                f"{where(-1)} has two-digit years whose century is in doubt. Write all four digits."
            )
    return days[codes]


def _has_short_years(texts: Sequence[str]) -> bool:
    return any(parts and len(parts["y"]) == 2 for parts in map(_date_parts, texts[:100]))


class _Stamp(NamedTuple):
    day: int
    seconds: int = 0  # after midnight
    offset: int = NO_OFFSET  # seconds ahead of UTC


@lru_cache(_CACHED_DATES)
def _stamp(text: str, dayfirst: bool | None) -> _Stamp:
    """Parse one cell, or raise a ValueError that completes the sentence about it."""
    if text.lower() in MISSING or _OPEN_END.search(text):
        return _Stamp(NEVER)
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
        parts = parts | dict(zip("dm" if dayfirst else "md", (parts["a"], parts["b"]), strict=True))
    try:
        day, time = _day(parts), _time(parts["time"]) if "time" in parts else ()
    except ValueError:
        order = f" with the {'day' if dayfirst else 'month'} first" * ("a" in parts)
        raise ValueError(f"which is not a date{order}. Write it as 2024-01-31.") from None
    if not periods.FIRST_DAY <= day <= periods.LAST_DAY:
        raise ValueError("which is outside the years 1697 to 2242. Correct it.")
    return _Stamp(day, *time)


def _day(parts: dict[str, str]) -> int:
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 2000 if year + 2000 <= date.today().year + 1 else 1900
    month = MONTHS.get(parts["m"].lower()) or int(parts["m"]) if "m" in parts else 3 * int(parts.get("q", 4))
    day = int(parts["d"]) if "d" in parts else calendar.monthrange(year, month)[1]
    return date(year, month, day).toordinal() - _EPOCH


@lru_cache(_CACHED_DATES)
def _time(text: str) -> tuple[int, int]:
    """Return a time of day and its offset from UTC, in seconds."""
    stamp = pd.Timestamp(f"2000-01-03 {text.lstrip(', Tt')}")
    offset = stamp.utcoffset()
    seconds = 3600 * stamp.hour + 60 * stamp.minute + stamp.second
    return seconds, NO_OFFSET if offset is None else int(offset.total_seconds())
