"""The price levels behind imported returns. They serve only to join pieces, and no feature can read them.

An adjusted level holds later splits, so the store keeps these under levels/, apart from its facts.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import StoreError
from quantml.facts.table import Facts

_OPTIONAL = ("worth", "close", "rounding")


class Origin(IntFlag):
    """What kind of level a row holds, and whether its file held other entities too."""

    ADJUSTED = 1
    RAW = 2
    IN_PANEL = 4


@dataclass(frozen=True, eq=False)
class Levels:
    """Rows sorted by entity and period, one for each price, the first of an entity included.

    change: the return since the entity's row before; missing in its first row.
    level: the price; missing where only the return is known.
    worth: what a share held since the row before is worth, after a split or a dividend. None if `level`.
    close: the close beside an adjusted level; None if there is none.
    rounding: the most by which any download of this level was rounded, as a share of it; None if unknown.
    """

    entity: Days
    period: Days
    change: Floats
    level: Floats
    origin: Days
    worth: Floats | None = None
    close: Floats | None = None
    rounding: Floats | None = None

    def __len__(self) -> int:
        return len(self.period)

    def select(self, rows: Mask | Days) -> Levels:
        """A copy of some rows, given as a mask or as positions."""
        return replace(self, **{name: c[rows] for name, c in vars(self).items() if c is not None})

    def column(self, name: str) -> np.ndarray:
        """A column by name, with the meaning of None filled in."""
        if (column := getattr(self, name)) is not None:
            return np.asarray(column)
        return self.level if name == "worth" else np.broadcast_to(np.nan, len(self))

    @staticmethod
    def concatenate(parts: Sequence[Levels]) -> Levels:
        """The rows of all the parts, in the order given."""
        names = [name for name in vars(parts[0]) if any(getattr(part, name) is not None for part in parts)]
        return Levels(**{name: np.concatenate([part.column(name) for part in parts]) for name in names})


@dataclass(frozen=True, eq=False, kw_only=True)
class Priced(Facts):
    """Returns on their way to the store, with their `levels`, whose entities are coded as theirs are.

    `suspects` is the user's answer for a joint that looks like a split.
    """

    levels: Levels
    suspects: str | None = None


def write(path: Path, returns: Priced, checksum: list[int] | None) -> None:
    """Save the levels, with the checksum of the stored returns that they belong to."""
    levels = returns.levels
    entities = None if returns.entities is None else returns.entities.tolist()
    header = {"freq": returns.freq, "entities": entities, "returns_crc32": checksum}
    columns = {
        name: c for name, c in vars(levels).items() if c is not None and name not in ("entity", "change")
    }
    bounds = np.searchsorted(levels.entity, np.arange(returns.width + 1, dtype=np.int32))
    with path.open("wb") as file:
        np.savez(file, header=np.array(json.dumps(header)), bounds=bounds, **columns)


def read(path: Path, checksum: list[int] | None) -> tuple[str, pd.Index | None, Levels] | None:
    """The frequency, entities and levels in a file, if they belong to the returns that have this checksum.

    They do not once those were deleted, restored or changed by other means. The changes are left missing.
    """
    if not path.is_file():
        return None
    try:
        with path.open("rb") as opened, np.load(opened) as file:
            header = json.loads(str(file["header"]))
            if header["returns_crc32"] != checksum:
                return None
            counts, level = np.diff(file["bounds"]), file["level"]
            entity = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            optional = {name: file[name] for name in _OPTIONAL if name in file}
            levels = Levels(entity, file["period"], level * np.nan, level, file["origin"], **optional)
    except (BadZipFile, EOFError, OSError, KeyError, ValueError) as error:
        raise StoreError(
            f"{path} is damaged ({error}). Delete it. It only joins new prices to stored returns, so "
            "let the next file that you import overlap those."
        ) from error
    entities = None if header["entities"] is None else pd.Index(header["entities"], name="entity")
    return header["freq"], entities, levels
