"""Putting together what several files hold under one name, before any of it is stored."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Mask
from quantml.errors import InputError
from quantml.facts.build import concatenate
from quantml.facts.levels import Priced
from quantml.facts.merge import RewriteError, merge
from quantml.facts.parquet import DamagedError
from quantml.facts.splicing import as_piece, splice
from quantml.facts.store import Store
from quantml.facts.table import Facts, require_same_shape
from quantml.sources import pieces
from quantml.sources.options import Reading, is_whole_name
from quantml.sources.pieces import Part


def join(
    readings: list[tuple[str, Reading]], name: str | None, store: Store, overwriting: bool
) -> dict[str, Facts]:
    """Facts by name from files and their readings. `name` is the user's, which was applied as a prefix."""
    parts: dict[str, list[Part]] = defaultdict(list)
    labels = pieces.owners([reading for _, reading in readings], _stored_ids(name, store, overwriting))
    left_out = {ticker for _, reading in readings for ticker in reading.left_out} if name else set()
    for (file, reading), label in zip(
        readings, labels if name else (r.entity for _, r in readings), strict=True
    ):
        for target, facts in reading.facts.items():
            if left_out and facts.entities is None and label in left_out:
                continue
            if left_out and facts.entities is not None:
                facts = _without(facts, facts.entities.astype(str).isin(left_out))
            if len(facts) or len(reading.facts) == 1 or isinstance(facts, Priced):
                parts[target].append((file, label, facts))

    def stored(target: str) -> dict[str, Any] | None:
        return store.header(target) if target in store and not overwriting else None

    parts = {
        target: kept
        for target, of_name in parts.items()
        if (kept := pieces.proven(of_name, partial(stored, target)))
    }
    if name is not None and is_whole_name(name, [target.removeprefix(f"{name}/") for target in parts]):
        parts = dict.fromkeys([name], *parts.values())
    # A field that only one of several tickers has, such as a raw price, belongs to their panel too.
    is_panel = len({label for label in labels if label is not None}) > 1 and f"{name}/returns" in parts
    is_panel |= name is not None and _is_stored_panel(f"{name}/returns", store, overwriting)
    joined, ids = (
        {},
        cache(lambda label: pd.Index([label], object if isinstance(label, str) else None, name="entity")),
    )
    for target, of_name in parts.items():
        is_market = is_panel and of_name[0][2].info.timing == "close"
        joined[target] = _joined(target, _as_panel_rows(target, of_name, store, overwriting, is_market, ids))
    return {target: _linked(target, facts, joined) for target, facts in joined.items()}


def _without(facts: Facts, is_dropped: Mask) -> Facts:
    """The facts, and any prices behind them, less the entities that are marked."""
    if isinstance(facts, Priced):
        facts = replace(facts, levels=facts.levels.select(~is_dropped[facts.levels.entity]))
    return facts.take(~is_dropped[facts.entity])


def _linked(name: str, facts: Facts, others: dict[str, Facts]) -> Facts:
    """Returns with the name of the opens that came with them."""
    opens = name.removesuffix("returns") + "open_ratio"
    if not name.endswith("/returns") or opens not in others:
        return facts
    return replace(facts, info=replace(facts.info, extra={**facts.info.extra, "opens": opens}))


def _stored_ids(name: str | None, store: Store, overwriting: bool) -> set[str]:
    """The entities of the returns that are stored under the user's name."""
    for returns in (f"{name}/returns", name) if name else ():
        if _is_stored_panel(returns, store, overwriting):
            return set(map(str, store.header(returns)["entities"]))
    return set()


def _as_panel_rows(
    name: str,
    parts: list[Part],
    store: Store,
    overwriting: bool,
    is_panel: bool,
    ids: Callable[[object], pd.Index],
) -> list[Part]:
    """One-ticker files become the entities of a panel, if there are several or a panel is stored."""
    labels = {label for _, label, facts in parts if label is not None and facts.entities is None}
    if not labels:
        return parts
    panels = [facts.entities is not None for _, _, facts in parts]
    if len(labels) == 1 and not (is_panel or any(panels)) and not _is_stored_panel(name, store, overwriting):
        if name in store and not overwriting and parts[0][2].info.kind == "returns":
            _refuse_another_asset(name, store.read(name), parts[0])
        return parts
    whole = all(label.isdecimal() and str(int(label)) == label and len(label) < 19 for label in labels)
    return [
        (file, label, facts)
        if label is None or facts.entities is not None
        else (file, label, replace(facts, entities=ids(int(label) if whole else label)))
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
    if len(gaps) > 2 and (gaps > 1e-3).mean() > 0.6 and not _moves_alike(old, new):
        raise RewriteError(
            f"Most returns in {file} differ from those stored as {name}, so it seems to hold another asset. "
            "Use another name; or pass --replace, with all the files at once to make a panel of them."
        )


def _moves_alike(old: Facts, new: Facts) -> bool:
    """Whether the returns differ by little beside their size, as those of prices rounded to cents do."""
    known = old.lookup(0, new.period, NEVER)
    return bool(np.nanmedian(np.abs(known - new.value)) < 0.25 * np.nanmedian(np.abs(known)))


def _joined(name: str, parts: list[Part]) -> Facts:
    """True vintages come first, in date order, and downloads of latest values last."""
    if len(parts) == 1:
        return parts[0][2]
    ids = [
        str(entity)
        for _, _, facts in parts
        if facts.entities is not None
        for entity in facts.entities.tolist()
    ]
    are_apart = len(set(ids)) == len(ids) > 0
    if not are_apart or len({facts.info.timing for _, _, facts in parts}) > 1:
        parts = sorted(parts, key=lambda part: (part[2].info.timing == "download", _order(part[2])))
    else:
        parts = sorted(parts, key=lambda part: str(part[1]))
    tables = [facts for _, _, facts in parts]
    for file, _, facts in parts:
        require_same_shape(f"{name} in {parts[0][0]}", tables[0], facts, f"Import {file} under another name.")
    timings = {facts.info.timing for facts in tables}
    info = replace(
        tables[0].info, notes=tuple(dict.fromkeys(n for facts in tables for n in facts.info.notes))
    )
    if timings == {"close"} and (with_prices := [facts for facts in tables if isinstance(facts, Priced)]):
        return splice(
            name, [replace(as_piece(facts), suspects=with_prices[0].suspects) for facts in tables], info
        )
    if len(timings) == 1 and (are_apart or (timings == {"close"} and not info.is_state)):
        together = concatenate(tables, info)
        if are_apart or not together.is_revision.any():
            return together
    joined = tables[0]
    for file, _, facts in parts[1:]:
        try:
            joined = merge(name, joined, pieces.without_noise(name, joined, facts), periods.today())
        except RewriteError as error:
            clash = str(error).partition(" To put the new history")[0]
            raise InputError(
                f"{file} disagrees with the files read before it, from {parts[0][0]} on. {clash} Leave one "
                "out, or import them one at a time, giving each download its day with --known-at."
            ) from error
    return joined


def _order(facts: Facts) -> tuple[int, int]:
    """Of two price files the later one has the last word; of two sets of vintages the earlier starts."""
    known_at = facts.levels.period if isinstance(facts, Priced) else facts.known_at
    first, last = int(known_at.min(initial=NEVER)), int(known_at.max(initial=-NEVER))
    return (first, last) if facts.info.timing == "published" else (last, first)
