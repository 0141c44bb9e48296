"""What a result takes on trust, typed, so that no code has to search the sentences."""

from dataclasses import dataclass
from enum import StrEnum


class NoteKind(StrEnum):
    """What a note is about, gravest first. Saved results hold these values, so never change one."""

    SIMULATED = "simulated"  # the data is invented
    VINTAGES = "vintages"  # revised values are dated by an assumed lag
    CHANGED_DATA = "changed data"  # an earlier run of the same date read other values
    UNTRADED = "untraded"  # members of the universe have no returns
    DATA = "data"  # what a source says of itself
    ROWS = "rows"  # dates or outcomes that were left out or assumed
    FIT = "fit"
    TRADING = "trading"


@dataclass(frozen=True)
class Note:
    """A sentence, and the inputs or models that it is about. With no `subject`, it is about the whole."""

    kind: NoteKind
    text: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text
