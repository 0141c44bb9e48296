"""The NBER's peaks and troughs with the days of their announcements, which extend `nber/recession`."""

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.sources import cells, nber
from quantml.sources.options import Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_KINDS = ("turningpoint", "peakortrough", "peaktrough", "turn", "type", "kind", "event")
_MONTHS = ("month", "turningpointdate", "turningpointmonth", "date", "period")
_ANNOUNCED = (
    "announced", "announcement", "announcementdate", "announcementdatewithlink", "announcedat", "announcedon",
    "knownat",
)  # fmt: skip
_TIMING = f"{nber.NAME} takes in each turning point from the day of its announcement."


def read(upload: Upload, options: Options) -> Reading | None:
    """A row for each turning point: `turning_point` (peak or trough), `month` and `announced`."""
    header = set(map(key, upload.header(options)))
    words = {key(cell) for row in upload.top(options.sheet) for cell in row} if header & {*_KINDS} else set()
    if not (header & {*_KINDS[:2]} or words & {*nber.KINDS}) or not header & {*_ANNOUNCED}:
        return None
    table = upload.table(options)
    kind, month, announced = (table.require(table.find(*n) or n[0]) for n in (_KINDS, _MONTHS, _ANNOUNCED))
    if any(cells.spelled_freq(cell) in ("Q", "Y") for cell in table.sample(month)):
        raise InputError(f"{table.where(month)(-1)} must name months. Write them as 2020-02.")
    if any(map(cells.spelled_freq, table.sample(announced))):
        raise InputError(f"{table.where(announced)(-1)} must name days. Write them as 2020-06-08.")
    months, days = periods.end_of(table.dates(month), "M"), table.dates(announced, allow_missing=True)
    turns = list(map(nber.Turn, months.tolist(), _kinds(table, kind), days.tolist()))
    covered = [turn for turn in turns if turn.month >= periods.to_day(nber.FIRST_MONTH)]
    facts, remarks = nber.to_facts(covered, _checked_at(table, options)), []
    if len(covered) < len(turns):
        remarks.append(f"Turning points before {nber.FIRST_MONTH} are left out.")
    if options.name is not None:
        remarks.append("--as was not used: turning points have one name.")
    return Reading({nber.TURNS: facts}, "the NBER's turning points", _TIMING, tuple(remarks))


def _kinds(table: Table, column: str) -> list[str]:
    texts = [cells.cell_text(cell) for cell in table.columns[column].to_pylist()]
    for row, text in enumerate(texts):
        if key(text) not in nber.KINDS:
            raise InputError(f"{table.where(column)(row)} holds {text[:60]!r}. Write peak or trough.")
    return list(map(key, texts))


def _checked_at(table: Table, options: Options) -> int:
    """The last day on which the user says that the list was complete; -NEVER if they do not say."""
    column = table.find("checked_at", "checked")
    days = np.empty(0, int) if column is None else table.dates(column, allow_missing=True)
    day = int(days[days < NEVER].max(initial=-NEVER if options.known_at is None else options.download_day))
    if day > periods.today():
        raise InputError(f"checked_at is {periods.day_text(day)}, which has not come yet. Correct it.")
    return day
