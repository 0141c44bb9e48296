"""What a result takes on trust, typed, so that no code has to search the sentences."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class NoteKind(StrEnum):
    """What a note is about, gravest first. Saved results hold these values, so never change one."""

    SIMULATED = "simulated"  # the data is invented
    VINTAGES = "vintages"  # revised values are dated by an assumed lag
    EARLY_VINTAGES = "early vintages"  # likewise, but only until true vintages begin
    CHANGED_DATA = "changed data"  # an earlier run of the same date read other values
    CAVEAT = "caveat"  # a backtest is unchecked for look-ahead, or stops before its decisions do
    UNTRADED = "untraded"  # members of the universe have no returns
    DATA = "data"  # what a source says of itself
    DELAYED = "delayed"  # same-close decisions see an input later than it was published
    ROWS = "rows"  # dates or outcomes that were left out or assumed
    MISSING_FEATURES = "missing features"  # fitted models were handed missing values
    FIT = "fit"
    TRADING = "trading"
    OTHER = "other"  # a sentence of a result that was saved before notes had kinds


@dataclass(frozen=True)
class Note:
    """One thing that a result takes on trust.

    Attributes
    ----------
    kind : NoteKind
        What it is about. It compares equal to its value, as in ``note.kind == "simulated"``.
    text : str
        One or two sentences.
    subject : str
        The input or model that it concerns; empty if it concerns the whole result.
    """

    kind: NoteKind
    text: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text


def sentences(notes: Iterable[Note]) -> list[str]:
    """Write notes in order. Those that differ only in their subject are said once.

    >>> sentences([Note(NoteKind.FIT, "It failed.", "ridge"), Note(NoteKind.FIT, "It failed.", "lasso")])
    ['ridge, lasso: It failed.']
    """
    subjects = defaultdict(list)
    for note in notes:
        subjects[note.kind, note.text, bool(note.subject)].append(note.subject)
    return [
        str(Note(kind, text, ", ".join(names) if has_subject else ""))
        for (kind, text, has_subject), names in subjects.items()
    ]


def gravest_first(notes: Iterable[Note]) -> list[Note]:
    """Sort notes by kind, and otherwise keep their order."""
    return sorted(notes, key=lambda note: list(NoteKind).index(note.kind))
