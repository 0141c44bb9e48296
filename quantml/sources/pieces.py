"""Files of market data as pieces of one history: whose they are, and what in them is new."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import LONGEST_CLOSURE
from quantml.clock.periods import NEVER, Mask
from quantml.facts.build import with_entities
from quantml.facts.levels import Priced
from quantml.facts.splicing import NOISE
from quantml.facts.table import Facts, union_entities
from quantml.sources.options import Reading

Part = tuple[str, str | None, Facts]  # the file, the entity that it stands for, and its facts

MANY_SPLITS = 10  # entities whose splits show in a column, and so prove it raw for those that had none
_RAW_IN = "raw_in"  # in `Info.extra`: the columns of the files that proved a level raw
_DATE = r"(?:19|20)\d\d(?:[-_. ]?(?:\d\d|[qh]\d)){0,2}"
_DATES = rf"({_DATE})(?:(?:[-_ ]|[-_ ]?to[-_ ]?){_DATE})?"
_DATED = (re.compile(rf"(?:^|[-_ .]+|(?<=[a-z])){_DATES}$", re.I), re.compile(rf"^{_DATES}[-_ ]+", re.I))
_NUMBERED = re.compile(r" ?\(\d+\)$|(^|[-_ ]+)(part|piece|chunk)[-_ ]?\d+$", re.I)
# How far two downloads of one value may differ, as a share of it. Cheap stocks' bars are rounded to cents.
_TOLERANCE = dict.fromkeys(("price", "volume", "dividend"), 1e-6) | dict.fromkeys(
    ("open_ratio", "high_ratio", "low_ratio", "vwap_ratio", "dollar_volume"), 0.01
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Unproven(Facts):
    """Levels that count only where the close is raw. `proven` marks the entities that show it here."""

    proven: Mask

    @classmethod
    def of(cls, facts: Facts, proven: Mask, header: list[str]) -> "Unproven":
        """Mark these facts, which come from a file with these columns."""
        info = replace(facts.info, extra={**facts.info.extra, _RAW_IN: ",".join(header)})
        rows = facts.entity, facts.period, facts.known_at, facts.value
        return cls(facts.freq, facts.entities, *rows, info, proven=proven)


def proven(parts: list[Part], stored: Callable[[], dict[str, Any] | None]) -> list[Part]:
    """The parts less the levels that no file with the same columns proves raw.

    `stored` gives the header of what earlier files proved.
    """

    def ids(label: str | None, facts: Facts) -> np.ndarray:
        return np.array([label] if facts.entities is None else facts.entities, object)

    shown: dict[str, set[object]] = defaultdict(set)
    if any(isinstance(facts, Unproven) for _, _, facts in parts) and (earlier := stored()):
        own = earlier["entities"] or [label for _, label, _ in parts[:1] if len({p[1] for p in parts}) == 1]
        shown[earlier["info"]["extra"].get(_RAW_IN)].update(own)
    for _, label, facts in parts:
        if isinstance(facts, Unproven):
            shown[facts.info.extra[_RAW_IN]].update(ids(label, facts)[facts.proven])
    kept = []
    for file, label, facts in parts:
        if isinstance(facts, Unproven) and len(raw := shown[facts.info.extra[_RAW_IN]]) < MANY_SPLITS:
            is_raw = np.array([one in raw for one in ids(label, facts)])
            if not is_raw.any():
                continue
            facts = facts.take(is_raw[facts.entity])
        kept.append((file, label, facts))
    return kept


def owners(readings: list[Reading], stored: set[str]) -> list[str | None]:
    """The entity that each one-asset file stands for. Ids that are `stored` stay as they are.

    AAPL_2022 and AAPL_2023 are both AAPL. Files of any names are one asset if each starts as another ends.
    """
    labels = [reading.entity for reading in readings]
    spans = {at: span for at, one in enumerate(readings) if one.entity and (span := _span(one))}
    bare = {
        at: undated_name(str(labels[at]), span[0]) for at, span in spans.items() if labels[at] not in stored
    }
    steps = [(after[0] - before[1], after[2]) for before, after in pairwise(sorted(spans.values()))]
    is_chain = len(steps) > 0 and all(0 <= step <= longest for step, longest in steps)
    if len(bare) == len(spans) and (not any(bare.values()) or (is_chain and not stored)):
        bare = dict.fromkeys(bare, next((bare[at] or str(labels[at]) for at in bare), ""))
    return [bare.get(at) or label for at, label in enumerate(labels)]


def _span(reading: Reading) -> tuple[int, int, int] | None:
    """The first and last period of a file of one asset's market data, and the days from one to the next."""
    facts = next(iter(reading.facts.values()), None)
    if facts is None or facts.entities is not None or facts.info.timing != "close":
        return None
    period = facts.levels.period if isinstance(facts, Priced) else facts.period
    if not len(period):
        return None
    first = int(period[0])
    step = LONGEST_CLOSURE if facts.freq == "D" else first + 1 - int(periods.start_of(first, facts.freq))
    return first, int(period[-1]), step


def undated_name(label: str, first: int) -> str:
    """A file's name less a part number, or a date in the year in which its rows start."""
    label = _NUMBERED.sub("", label)
    for pattern in _DATED:
        if (found := pattern.search(label)) and found[1][:4] in (
            periods.day_text(first + n)[:4] for n in (0, 7)
        ):
            return pattern.sub("", label)
    return label


def without_noise(name: str, old: Facts, new: Facts) -> Facts:
    """`new` with the old values wherever it differs from them only by rounding or rescaling."""
    field = name.rpartition("/")[2]
    if not is_noisy(name, new) or old.freq != new.freq or (old.entities is None) != (new.entities is None):
        return new
    entities = union_entities([old.entities, new.entities])
    new = with_entities(new, entities)
    known = with_entities(old, entities).lookup(new.entity, new.period, NEVER)
    if new.info.kind == "returns":
        return replace(new, value=np.where(np.abs(new.value - known) <= NOISE, known, new.value))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = new.value / known
    if field == "dollar_volume":  # each dividend scales down all earlier adjusted closes alike
        scale = pd.Series(ratio).groupby(new.entity).transform("median").to_numpy()
        ratio = ratio / np.where((scale > 0.5) & (scale < 2) | (scale > 0) & ~np.isnan(known).any(), scale, 1)
    return replace(new, value=np.where(np.abs(ratio - 1) <= _TOLERANCE.get(field, 1e-6), known, new.value))


def is_noisy(name: str, facts: Facts) -> bool:
    """Whether `without_noise` applies. Returns that come with their prices are compared by those."""
    is_market = facts.info.kind in ("returns", "price") or name.rpartition("/")[2] in _TOLERANCE
    return is_market and facts.info.timing == "close" and not isinstance(facts, Priced)
