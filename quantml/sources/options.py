"""What the user can tell an import, and what a layout tells back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from quantml.clock import periods
from quantml.errors import InputError, require_choice, require_count
from quantml.facts.moves import SUSPECTS
from quantml.facts.quotes import CalendarCodes
from quantml.facts.table import Facts

KINDS = ("returns", "excess_returns", "adjusted", "raw", "market", "category", "membership", "forecast")
_CHOICES = {
    "kind": KINDS,
    "units": ("percent", "decimal"),
    "decimal": (".", ","),
    "dated": ("start", "end"),
    "suspects": SUSPECTS,
}


@dataclass(frozen=True)
class Options:
    """What a file may leave open. Each is a keyword of `import_files` and an option of `quantml import`.

    name: the name of a one-series file, or the prefix for a file of several.
    known_at: the day on which a file of latest values was downloaded; by default today.
    lag: take undated values to be known this long after their period's end, such as "45D".
    kind: what the values are: "returns", the "excess_returns" of futures and factors, "adjusted" prices,
        the "raw" prices of each day, other "market" data known at its close, a "category" as text,
        "membership", or a "forecast".
    units: "percent" or "decimal", for returns.
    freq: "D", "W", "M", "Q" or "Y".
    dayfirst: whether 01/02/2024 is 1 February.
    decimal: the decimal mark, "." or ",".
    date_column, entity_column, known_column: the columns of periods, ids and publication dates.
    columns: the only value columns to read.
    wide: the columns are the entities of one panel.
    sheet: the sheet of a workbook.
    table: which of the tables that lie one below another to read, from 1.
    calendar: an exchange-calendars code such as "XTKS", or a dict of them by entity.
    timezone: the time zone whose dates the time stamps stand for, such as "Asia/Tokyo".
    dated: whether weekly bars are dated at their "start" or their "end".
    suspects: "keep" moves that look like a split or a change of unit, or "drop" the entities that have any.
    as_prefix: `name` is a prefix even for one series. Set when several files are read together.
    """

    name: str | None = None
    known_at: str | None = None
    lag: str | None = None
    kind: str | None = None
    units: str | None = None
    freq: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    date_column: str | None = None
    entity_column: str | None = None
    known_column: str | None = None
    columns: tuple[str, ...] = ()
    wide: bool = False
    sheet: str | None = None
    table: int | None = None
    calendar: CalendarCodes | None = None
    timezone: str | None = None
    dated: str | None = None
    suspects: str | None = None
    as_prefix: bool = False

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if getattr(self, option) is not None:
                require_choice(option, getattr(self, option), choices)
        if self.table is not None:
            require_count("table", self.table)
        if self.timezone is not None:
            _require_timezone(self.timezone)
        if self.freq is not None:
            periods.parse_freq(self.freq)
        if self.lag is not None and not re.fullmatch(r"\d{1,4}[dD]?", str(self.lag)):
            raise InputError(f"lag={self.lag!r} is not a number of days. Write it as 45D.")
        if self.lag is not None and self.known_at is not None:
            raise InputError("--lag and --known-at both say when the values were known. Give one of them.")
        if self.download_day > periods.today():
            raise InputError(f"--known-at {self.known_at} is in the future. Give the day of the download.")
        object.__setattr__(
            self, "columns", (self.columns,) if isinstance(self.columns, str) else self.columns
        )

    @property
    def download_day(self) -> int:
        """The day from which a file of latest values is known."""
        return periods.today() if self.known_at is None else periods.to_day(self.known_at, "--known-at")

    @property
    def lag_days(self) -> int | None:
        """`lag` in days."""
        return None if self.lag is None else int(str(self.lag).rstrip("dD"))

    def named(self, prefix: str, fields: dict[str, Facts]) -> dict[str, Facts]:
        """Facts by field as facts by name: prefix/field, unless `name` gives the whole name or the prefix."""
        if self.name is not None and not self.as_prefix and is_whole_name(self.name, list(fields)):
            return dict.fromkeys([self.name], *fields.values())
        return {f"{self.name or prefix}/{field}": facts for field, facts in fields.items()}


def _require_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise InputError(f"The time zone {name!r} is unknown. Write it as Europe/Berlin or UTC.") from None


def is_whole_name(name: str, fields: list[str]) -> bool:
    """Whether the user's name is that of the one series, and no prefix.

    A bare word stays a prefix for returns and members, so that both can be imported under the same word.
    """
    return len(fields) == 1 and ("/" in name or fields[0] not in ("returns", "member", "delisting"))


@dataclass(frozen=True)
class Reading:
    """What a layout made of a file: facts by name and, in words, what it is and when its values are known.

    `entity` is the id that the file's single series take if several such files form a panel.
    """

    facts: Mapping[str, Facts]
    layout: str
    timing: str
    remarks: tuple[str, ...] = ()
    entity: str | None = None
    left_out: tuple[str, ...] = ()  # suspect tickers, which the other files of the import lose too


class NotDataError(InputError):
    """A file that holds no dated values. In a folder it is skipped."""
