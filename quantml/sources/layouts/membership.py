"""Index membership, from spells, changes or dated lists. Nobody knows of an exit until it happens."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days
from quantml.errors import InputError
from quantml.facts import build
from quantml.facts.table import Info
from quantml.sources import cells
from quantml.sources.layouts.records import ENTITIES, date_column, entity_column
from quantml.sources.options import NotDataError, Options, Reading
from quantml.sources.table import Table, key
from quantml.sources.upload import Upload

_STARTS = (
    "opt_in", "start_date", "start", "from", "from_date", "date_added", "added", "entry_date", "entry",
    "joined",
)  # fmt: skip
_LAST_DAYS_IN = ("thru", "thru_date", "through", "ending", "last_date")
_ENDS = (
    "opt_out",
    "end_date",
    "end",
    "to",
    "to_date",
    "date_removed",
    "removed",
    "exit_date",
    "exit",
    "left",
    *_LAST_DAYS_IN,
)
_ADDS = ("add", "added", "additions", "added_ticker")
_REMOVALS = ("remove", "removed", "removals", "deletions", "removed_ticker")
_LISTS = ("tickers", "symbols", "members", "constituents")
_TIMING = "Joining is known on the first day in, and leaving on the first day out, never earlier."


def read(upload: Upload, options: Options) -> Reading | None:
    """Spells (id, start, end), changes (date, add, remove) or lists (date, tickers)."""
    keys = {key(name) for name in upload.header(options)}

    def has(*names: str | None) -> bool:
        return not keys.isdisjoint(key(name) for name in names if name)

    if options.kind not in (None, "membership") or (has("value", "known_at") and options.kind is None):
        return None
    if has(*_STARTS) and has(*_ENDS) and has(*ENTITIES, options.entity_column):
        return _spells(upload.table(options), upload.stem)
    if has(*_ADDS) and has(*_REMOVALS):
        return _changes(upload.table(options), upload.stem)
    if (has(*_LISTS) and len(keys) == 2) or options.kind == "membership":
        return _lists(upload.table(options), upload.stem)
    if has("date_added") and has(*ENTITIES):
        raise NotDataError(
            f"{upload.name} lists today's members only. Used for the past, it hides every firm that left. "
            "Import a table of spells (ticker, start_date, end_date) that has the former members too."
        )
    return None


def _spells(table: Table, stem: str) -> Reading | None:
    first, last, entity = str(table.find(*_STARTS)), str(table.find(*_ENDS)), str(entity_column(table))
    others = [
        name for name in table.names if key(name) not in {*map(key, (first, last, entity, *ENTITIES)), ""}
    ]
    if table.options.kind is None and any(
        cells.is_number(c) for name in others for c in table.sample(name)[:1]
    ):
        return None  # figures for fiscal periods
    ids, start, end = (
        table.ids(entity),
        table.dates(first, allow_missing=True),
        table.dates(last, allow_missing=True),
    )
    remarks = [f"{last!r} is taken as the first day out."]
    if key(last) in map(key, _LAST_DAYS_IN):
        end, remarks = np.where(end == NEVER, NEVER, end + 1), [f"{last!r} is taken as the last day in."]
    if (undated := start == NEVER).any():
        if undated.all():
            raise InputError(f"{table.where(first)(-1)} is empty. Give the day on which each member joined.")
        start = np.where(undated, np.minimum(start.min(), end), start)
        remarks.append(f"{undated.sum():,} spells have no start, and begin with the file's earliest date.")
    facts = build.from_spells(stem, ids, start, end, Info(kind="membership"))
    return Reading(table.options.named(stem, {"member": facts}), "membership spells", _TIMING, tuple(remarks))


def _changes(table: Table, stem: str) -> Reading | None:
    columns = [str(table.find(*names)) for names in (_REMOVALS, _ADDS)]
    if table.options.kind is None and all(cells.is_number(c) for name in columns for c in table.sample(name)):
        return None  # counts of something
    days = table.dates(date_column(table))
    (gone, gone_on), (come, come_on) = (_listed(table, name, days) for name in columns)
    ids = cells.ids(pa.array(gone + come, pa.string()), lambda _: table.source)
    flags = pd.Series(np.repeat([False, True], [len(gone), len(come)]))
    state = flags.groupby([ids.codes, np.concatenate([gone_on, come_on])]).max()
    note = (
        f"Only changes from {periods.day_text(days.min())} are listed, so earlier members are missing "
        "unless their spells are stored under the same name."
    )
    return _reading(table, stem, "membership changes", state, ids.categories, [note])


def _lists(table: Table, stem: str) -> Reading | None:
    column = table.find(*_LISTS) or entity_column(table)
    if table.options.kind is None and all(map(cells.is_number, table.sample(str(column)))):
        return None
    date = date_column(table)
    flags = [name for name in table.names if name not in (date, column) and _is_flag(table, name)]
    if column is None or flags:
        raise InputError(
            f"{table.source} is no list of members. Give spells (ticker, start_date, end_date), changes "
            "(date, add, remove) or the members on each date (date, ticker). Import columns of 0 and 1 with "
            "--kind market."
        )
    tickers, days = _listed(table, column, table.dates(date))
    ids = cells.ids(pa.array(tickers, pa.string()), lambda _: table.source)
    dates, positions = np.unique(days, return_inverse=True)
    inside = np.zeros((len(ids.categories), len(dates)), dtype=bool)
    inside[ids.codes, positions] = True
    entity, position = np.nonzero(np.diff(inside, prepend=False))
    state = pd.Series(inside[entity, position], [entity, dates[position]])
    return _reading(
        table, stem, "lists of members", state, ids.categories, ["Each list holds until the next."]
    )


def _is_flag(table: Table, name: str) -> bool:
    return bool({cell.lower() for cell in table.sample(name)} & {"0", "false"})


def _listed(table: Table, name: str, days: Days) -> tuple[list[str], Days]:
    """Every ticker in a column whose cells may hold several, with its row's date."""
    texts = map(cells.cell_text, table.columns[name].to_pylist())
    lists = [[t.strip() for t in re.findall(r"[^,;\[\]'\"]+", text) if t.strip(" -")] for text in texts]
    return [ticker for tickers in lists for ticker in tickers], np.repeat(days, list(map(len, lists)))


def _reading(table: Table, stem: str, layout: str, state: pd.Series, ids: Any, remarks: list[str]) -> Reading:
    """`state` is in or out, by entity position and day, in order."""
    state = state[state.ne(state.groupby(level=0).shift())]
    codes, days = (state.index.get_level_values(level).to_numpy() for level in (0, 1))
    entity = pd.Categorical.from_codes(codes, ids)
    facts = build.from_columns(stem, "D", days, None, state, Info(kind="membership"), entity)
    return Reading(table.options.named(stem, {"member": facts}), layout, _TIMING, tuple(remarks))
