"""Putting per-share figures on the split basis of each day."""

from dataclasses import replace

import numpy as np

from quantml.clock.periods import LAST_DAY, NEVER
from quantml.errors import InputError
from quantml.facts.build import stack
from quantml.facts.table import Facts, ranges, sort_keys
from quantml.inputs.labels import entity_positions


def on_split_basis(name: str, figures: Facts, splits: Facts) -> Facts:
    """Figures as published, each revised at every later split until its next revision."""
    if figures.info.timing == "download":
        raise InputError(
            f"{name} is a download of latest values, which vendors restate for later splits. Import the "
            "figures as they were published, with their publication dates."
        )
    if (figures.entities is None) != (splits.entities is None):
        raise InputError(f"{name} and its splits must both be panels, or both be single series.")
    splits = splits.take(splits.in_force(NEVER) & (splits.value > 0) & (splits.value != 1))
    entity = figures.entity
    if figures.entities is not None and splits.entities is not None:
        entity = entity_positions(splits.entities, figures.entities)[entity]
    until = np.where(np.roll(figures.is_revision, -1), np.roll(figures.known_at, -1) - 1, LAST_DAY)
    keys = sort_keys(splits.entity, splits.period, 0)
    first, last = (
        np.searchsorted(keys, sort_keys(entity, day, 0), "right") for day in (figures.known_at, until)
    )
    counts = np.where(np.isnan(figures.value), 0, last - first)
    row, split = np.repeat(np.arange(len(figures)), counts), ranges(first, counts)
    value = figures.value[row]
    for back in range(counts.max(initial=0)):
        value = value / np.where(split - back >= first[row], splits.value[split - back], 1)
    revisions = replace(figures.select(row), known_at=splits.period[split], value=value)
    return stack([figures, revisions], figures.info)
