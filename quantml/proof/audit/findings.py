"""What an audit finds, and how two tables of values are told apart."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats, Mask
from quantml.features.grid import Grid

TOLERANCE = 1e-7  # relative to a value plus the typical size of its neighbours

BLIND_SPOTS = (
    "Values that were stored with false dates, or already revised, adjusted or chosen with hindsight.",
    "Features, settings and dates that you chose after seeing the results, and numbers typed into the study.",
    "Files, databases and variables that the study reads without going through a store.",
    "A leak so rare that it shows on none of the dates checked.",
)


@dataclass(frozen=True)
class Finding:
    """A leak or a suspicion. `entity` and `date` say where it first shows, if it has a place.

    `kind` is "feature", "universe", "target", "schedule", "setting", "forecast", "weights", "portfolio",
    "timing" or "escape", and `name` is that of the feature, model, series or file.
    """

    kind: str
    name: str
    message: str
    date: pd.Timestamp | None = None
    entity: Any = None

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, repr=False)
class Audit:
    """The proven `leaks`, the `suspicions`, and sentences on what was `checked`. Print it to read them."""

    title: str
    leaks: list[Finding]
    suspicions: list[Finding]
    checked: list[str]

    @property
    def passed(self) -> bool:
        """Whether no leak was proved. There may still be suspicions."""
        return not self.leaks

    def to_frame(self) -> pd.DataFrame:
        """A row for each finding: `proven`, `kind`, `name`, `entity`, `date` and `message`."""
        rows = [vars(one) | {"proven": one in self.leaks} for one in (*self.leaks, *self.suspicions)]
        return pd.DataFrame(rows, columns=["proven", "kind", "name", "entity", "date", "message"])

    def __repr__(self) -> str:
        verdict = "no leak proved" if self.passed else "LEAK PROVED"
        sections: dict[str, Any] = {
            "Proven leaks": self.leaks,
            "Suspicions": self.suspicions,
            "Checked": self.checked,
            "What no audit can see": BLIND_SPOTS,
        }
        parts = ["\n".join([f"{title}:", *map(_item, items)]) for title, items in sections.items() if items]
        return "\n\n".join([f"Audit of {self.title!r}: {verdict}", *parts])


def _item(item: object) -> str:
    unbroken: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    return textwrap.fill(str(item), 100, initial_indent="- ", subsequent_indent="  ", **unbroken)


def found(kind: str, name: str, message: str, day: Any, entity: Any = None) -> Finding:
    """A finding on a day. `{where}` in the message stands for the day and the entity."""
    entity = entity.item() if isinstance(entity, np.generic) else entity
    where = ("" if entity is None else f"for {entity} ") + f"on {periods.day_text(day)}"
    return Finding(kind, name, message.replace("{where}", where, 1), periods.to_dates([day])[0], entity)


def place(grid: Grid, row: Any) -> tuple[int, Any]:
    """A row's day and entity."""
    return int(grid.day[row]), None if grid.entities is None else grid.entities[grid.entity[row]]


def differs(one: Floats, other: Floats) -> Mask:
    """Which values differ by more than rounding. Two gaps are equal."""
    unequal = (one != other) & ~(np.isnan(one) & np.isnan(other))
    if not unequal.any():
        return unequal
    sizes = np.abs(one[np.isfinite(one) & (one != 0)])
    typical = np.median(sizes) if len(sizes) else 0
    return unequal & ~(np.abs(one - other) <= TOLERANCE * (np.abs(one) + typical) + 1e-14)


def contrast(full: float, truncated: float, cut: Any) -> str:
    """Two values of one thing in words, with enough digits to tell them apart."""
    digits = next((n for n in range(4, 17) if f"{full:.{n}g}" != f"{truncated:.{n}g}"), 17)
    one, other = ("missing" if np.isnan(value) else f"{value:.{digits}g}" for value in (full, truncated))
    return f"is {one} with all the data, but {other} with only what was known on {periods.day_text(cut)}"
