"""Index membership, from spells, changes or dated lists. Nobody knows of an exit until it happens."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days
from quantml.errors import InputError
from quantml.facts import build, memberships
from quantml.facts.table import Info
from quantml.sources import cells
from quantml.sources.layouts.records import ENTITIES, date_column, entity_column
from quantml.sources.options import NotDataError, Options, Reading
from quantml.sources.pooling import Piece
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


def read(upload: Upload, options: Options) -> Piece | None:
    """Spells (id, start, end), changes (date, add, remove) or lists (date, tickers)."""
    keys = {key(name) for name in upload.header(options)}

    def has(*names: str | None) -> bool:
        return not keys.isdisjoint(key(name) for name in names if name)

    if options.kind not in (None, "membership") or (has("value", "known_at") and options.kind is None):
        return None
    if has(*_STARTS) and has(*_ENDS) and has(*ENTITIES, options.entity_column):
        table = upload.table(options)
        return Piece(table, upload.stem, _spells) if options.kind or not _has_figures(table) else None
    if has(*_ADDS) and has(*_REMOVALS):
        table = upload.table(options)
        is_count = _holds_counts(table, _ADDS) and _holds_counts(table, _REMOVALS)
        return Piece(table, upload.stem, _changes) if options.kind or not is_count else None
    if (has(*_LISTS) and len(keys) == 2) or options.kind == "membership":
        table = upload.table(options)
        return Piece(table, upload.stem, _lists) if options.kind or not _holds_counts(table, _LISTS) else None
    if has("date_added") and has(*ENTITIES):
        raise NotDataError(
            f"{upload.name} lists today's members only. Used for the past, it hides every firm that left. "
            "Import a table of spells (ticker, start_date, end_date) that has the former members too."
        )
    return None


def _has_figures(table: Table) -> bool:
    """Whether numbers stand beside the starts and ends, which are then those of fiscal periods."""
    used = {table.find(*_STARTS), table.find(*_ENDS), entity_column(table), ""}
    others = [name for name in table.names if name not in used and key(name) not in map(key, ENTITIES)]
    return any(cells.is_number(cell) for name in others for cell in table.sample(name)[:1])


def _holds_counts(table: Table, spellings: tuple[str, ...]) -> bool:
    return all(map(cells.is_number, table.sample(str(table.find(*spellings)))))


def _spells(table: Table, stem: str) -> Reading:
    first, last, entity = str(table.find(*_STARTS)), str(table.find(*_ENDS)), str(entity_column(table))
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
    # A later export has the end of a spell that an earlier one left open.
    closed = (
        pd.Series(np.where(end == NEVER, -NEVER, end)).groupby([ids.codes, start]).transform("max").to_numpy()
    )
    end = np.where((end == NEVER) & (closed > start), closed, end)
    facts = build.from_spells(stem, ids, start, end, Info(kind="membership"))
    return Reading(table.options.named(stem, {"member": facts}), "membership spells", _TIMING, tuple(remarks))


def _changes(table: Table, stem: str) -> Reading:
    columns = [str(table.find(*names)) for names in (_REMOVALS, _ADDS)]
    days = table.dates(date_column(table))
    (gone, gone_on), (come, come_on) = (_listed(table, name, days) for name in columns)
    ids = cells.ids(pa.array(gone + come, pa.string()), lambda _: table.source)
    flags = pd.Series(np.repeat([False, True], [len(gone), len(come)]))
    state = flags.groupby([ids.codes, np.concatenate([gone_on, come_on])]).max()
    note = (
        f"Only changes from {periods.day_text(days.min())} are listed, so earlier members are missing "
        "unless their spells are stored under the same name."
    )
    codes, changed = (state.index.get_level_values(level).to_numpy() for level in (0, 1))
    info = Info(kind="membership", extra={memberships.FORM: memberships.CHANGES})
    entity = pd.Categorical.from_codes(codes, ids.categories)
    facts = build.from_columns(stem, "D", changed, None, state, info, entity)
    return Reading(table.options.named(stem, {"member": facts}), "membership changes", _TIMING, (note,))


def _lists(table: Table, stem: str) -> Reading:
    column = table.find(*_LISTS) or entity_column(table)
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
    facts = memberships.from_lists(stem, ids.categories, dates, inside, Info(kind="membership"))
    remark = "Each list holds until the next."
    return Reading(table.options.named(stem, {"member": facts}), "lists of members", _TIMING, (remark,))


def _is_flag(table: Table, name: str) -> bool:
    return bool({cell.lower() for cell in table.sample(name)} & {"0", "false"})


def _listed(table: Table, name: str, days: Days) -> tuple[list[str], Days]:
    """Every ticker in a column whose cells may hold several, with its row's date."""
    texts = map(cells.cell_text, table.columns[name].to_pylist())
    lists = [[t.strip() for t in re.findall(r"[^,;\[\]'\"]+", text) if t.strip(" -")] for text in texts]
    return [ticker for tickers in lists for ticker in tickers], np.repeat(days, list(map(len, lists)))
