"""Putting together what several files hold under one name, before any of it is stored."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.errors import InputError
from quantml.facts.build import stack
from quantml.facts.merge import RewriteError, merge
from quantml.facts.parquet import DamagedError
from quantml.facts.store import Store
from quantml.facts.table import Facts, require_same_shape
from quantml.sources.options import Reading, is_whole_name

Part = tuple[str, str | None, Facts]  # the file, the entity that it stands for, and its facts


def join(
    readings: list[tuple[str, Reading]], name: str | None, store: Store, overwriting: bool
) -> dict[str, Facts]:
    """Facts by name from files and their readings. `name` is the user's, which was applied as a prefix."""
    parts: dict[str, list[Part]] = defaultdict(list)
    for file, reading in readings:
        for target, facts in reading.facts.items():
            if len(facts) or len(reading.facts) == 1:
                parts[target].append((file, reading.entity, facts))
    if name is not None and is_whole_name(name, [target.removeprefix(f"{name}/") for target in parts]):
        parts = dict.fromkeys([name], *parts.values())
    return {
        target: _joined(target, _as_panel_rows(target, of_name, store, overwriting))
        for target, of_name in parts.items()
    }


def _as_panel_rows(name: str, parts: list[Part], store: Store, overwriting: bool) -> list[Part]:
    """One-ticker files become the entities of a panel, if there are several or a panel is stored."""
    labels = {label for _, label, facts in parts if label is not None and facts.entities is None}
    if not labels:
        return parts
    panels = [facts.entities is not None for _, _, facts in parts]
    if len(labels) == 1 and not any(panels) and not _is_stored_panel(name, store, overwriting):
        if name in store and not overwriting:
            _refuse_another_asset(name, store.read(name), parts[0])
        return parts
    whole = all(label.isdecimal() and str(int(label)) == label and len(label) < 19 for label in labels)
    return [
        (file, label, facts)
        if label is None or facts.entities is not None
        else (file, label, replace(facts, entities=pd.Index([int(label) if whole else label], name="entity")))
        for file, label, facts in parts
    ]


def _is_stored_panel(name: str, store: Store, overwriting: bool) -> bool:
    try:
        return name in store and store.header(name)["entities"] is not None
    except DamagedError:
        if overwriting:  # replacing is the remedy for a damaged file
            return False
        raise


def _refuse_another_asset(name: str, old: Facts, part: Part) -> None:
    """A second ticker under the first one's name would be stored as a revision of every return."""
    file, _, new = part
    gaps = np.abs(old.lookup(0, new.period, NEVER) - new.value)
    gaps = gaps[~np.isnan(gaps)]
    if new.info.kind == "returns" and len(gaps) > 2 and (gaps > 1e-3).mean() > 0.6:
        raise RewriteError(
            f"Most returns in {file} differ from those stored as {name}, so it seems to hold another asset. "
            "Use another name; or pass --replace, with all the files at once to make a panel of them."
        )


def _joined(name: str, parts: list[Part]) -> Facts:
    """True vintages come first, in date order, and downloads of latest values last."""
    if len(parts) == 1:
        return parts[0][2]
    parts = sorted(parts, key=lambda part: (part[2].info.timing == "download", _order(part[2])))
    tables = [facts for _, _, facts in parts]
    for file, _, facts in parts:
        require_same_shape(f"{name} in {parts[0][0]}", tables[0], facts, f"Import {file} under another name.")
    ids = [str(entity) for facts in tables if facts.entities is not None for entity in facts.entities]
    if ids and len(set(ids)) == len(ids) and len({facts.info.timing for facts in tables}) == 1:
        notes = tuple(dict.fromkeys(note for facts in tables for note in facts.info.notes))
        return stack(tables, replace(tables[0].info, notes=notes))
    joined = tables[0]
    for file, _, facts in parts[1:]:
        try:
            joined = merge(name, joined, facts, periods.today())
        except RewriteError as error:
            clash = str(error).partition(" To put the new history")[0]
            raise InputError(
                f"{file} disagrees with the files read before it, from {parts[0][0]} on. {clash} Leave one "
                "out, or import them one at a time, giving each download its day with --known-at."
            ) from error
    return joined


def _order(facts: Facts) -> tuple[int, int]:
    """Of two price files the later one has the last word; of two sets of vintages the earlier starts."""
    first, last = int(facts.known_at.min(initial=NEVER)), int(facts.known_at.max(initial=-NEVER))
    return (first, last) if facts.info.timing == "published" else (last, first)
