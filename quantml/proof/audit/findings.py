"""What an audit finds, and how two tables of values are told apart."""

import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats, Mask
from quantml.features.grid import Grid

FindingKind = Literal[
    "feature",
    "universe",
    "target",
    "schedule",
    "setting",
    "forecast",
    "weights",
    "portfolio",
    "timing",
    "escape",
]

TOLERANCE = 1e-7  # relative to a value plus the typical size of its neighbours

BLIND_SPOTS = (
    "Values that were stored with false dates, or already revised, adjusted or chosen with hindsight.",
    "Features, settings and dates that you chose after seeing the results, and numbers typed into the study.",
    "Files, databases and variables that the study reads without going through a store.",
    "A leak so rare that it shows on none of the dates checked.",
)


@dataclass(frozen=True)
class Finding:
    """A leak or a suspicion.

    Attributes
    ----------
    kind : str
        "feature", "universe", "target", "schedule", "setting", "forecast", "weights", "portfolio", "timing"
        or "escape", which is data that the study reads without a store.
    name : str
        The feature, model, series or file at fault.
    message : str
        What was found, and the remedy.
    date, entity : optional
        Where it first shows.
    """

    kind: FindingKind
    name: str
    message: str
    date: pd.Timestamp | None = None
    entity: Hashable = None

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, repr=False)
class Audit:
    """What `qm.audit` returns. Print it to read the findings.

    Attributes
    ----------
    title : str
        The study's title.
    leaks : list of Finding
        Look-ahead that was proved.
    suspicions : list of Finding
        Signs of look-ahead that truncating the data cannot prove.
    checked : list of str
        What was compared, and on how many dates.
    """

    title: str
    leaks: list[Finding]
    suspicions: list[Finding]
    checked: list[str]

    @property
    def passed(self) -> bool:
        """Whether no leak was proved. There may still be suspicions."""
        return not self.leaks

    def to_frame(self) -> pd.DataFrame:
        """Return the leaks and suspicions as a table.

        Returns
        -------
        DataFrame
            A row for each finding, with the columns `proven`, `kind`, `name`, `entity`, `date` and `message`.
        """
        findings = [*self.leaks, *self.suspicions]
        rows = [vars(finding) | {"proven": finding in self.leaks} for finding in findings]
        return pd.DataFrame(rows, columns=["proven", "kind", "name", "entity", "date", "message"])

    def __repr__(self) -> str:
        verdict = "no leak proved" if self.passed else "LEAK PROVED"
        sections: dict[str, Sequence[object]] = {
            "Proven leaks": self.leaks,
            "Suspicions": self.suspicions,
            "Checked": self.checked,
            "What no audit can see": BLIND_SPOTS,
        }
        parts = ["\n".join([f"{title}:", *map(_item, items)]) for title, items in sections.items() if items]
        return "\n\n".join([f"Audit of {self.title!r}: {verdict}", *parts])


def _item(item: object) -> str:
    return textwrap.fill(
        f"- {item}", 100, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def finding_at(kind: FindingKind, name: str, message: str, day: int, entity: Hashable = None) -> Finding:
    """Make a finding on a day. `{where}` in the message stands for the day and the entity."""
    entity = entity.item() if isinstance(entity, np.generic) else entity
    where = ("" if entity is None else f"for {entity} ") + f"on {periods.day_text(day)}"
    return Finding(kind, name, message.replace("{where}", where, 1), periods.to_dates([day])[0], entity)


def locate(grid: Grid, row: int) -> tuple[int, Hashable]:
    """Return a row's day and entity."""
    return int(grid.day[row]), None if grid.entities is None else grid.entities[grid.entity[row]]


def differs(full: Floats, truncated: Floats) -> Mask:
    """Return which values differ by more than rounding. Two missing values are equal."""
    unequal = (full != truncated) & ~(np.isnan(full) & np.isnan(truncated))
    if not unequal.any():
        return unequal
    sizes = np.abs(full[np.isfinite(full) & (full != 0)])
    typical = np.median(sizes) if len(sizes) else 0
    return unequal & ~(np.abs(full - truncated) <= TOLERANCE * (np.abs(full) + typical) + 1e-14)


def contrast(full: float, truncated: float, cut: int) -> str:
    """Describe two values of one thing, with enough digits to tell them apart."""
    digits = next((n for n in range(4, 17) if f"{full:.{n}g}" != f"{truncated:.{n}g}"), 17)
    now, then = ("missing" if np.isnan(value) else f"{value:.{digits}g}" for value in (full, truncated))
    return f"is {now} with all the data, but {then} with only what was known on {periods.day_text(cut)}"
