"""Importing files: recognise each one's layout, join what they hold, and store all of it or none."""

import dataclasses
import os
import textwrap
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from quantml.clock import periods
from quantml.errors import InputError, require_choice
from quantml.facts.quotes import with_calendar
from quantml.facts.store import Change, Store
from quantml.facts.table import Facts
from quantml.sources import fred as fred_api
from quantml.sources import fred_md, french, goyal, nber, philly, sec, spf
from quantml.sources.adding import for_store
from quantml.sources.joining import join
from quantml.sources.layouts import (
    boe,
    categories,
    filings,
    fred,
    membership,
    nyfed,
    refusals,
    tables,
    turning_points,
)
from quantml.sources.packing import members, read_bytes
from quantml.sources.pooling import Piece, pooled
from quantml.sources.upload import NotDataError, Options, Reading, Upload
from quantml.sources.wrds import exports as wrds_exports

Frame: TypeAlias = pd.DataFrame | pd.Series
Input: TypeAlias = str | os.PathLike[str] | Frame | Mapping[str, Frame]

# Tried in order: publishers first, then tables of any origin.
LAYOUTS: list[Callable[[Upload, Options], Reading | Piece | None]] = [
    fred_md.read,  # first, as it comes in hundreds of files and knows them at a glance
    fred_api.read,
    sec.read,
    french.read,
    philly.read,
    spf.read,
    boe.read,
    goyal.read,
    wrds_exports.read,
    turning_points.read,
    refusals.read,
    fred.read,
    nyfed.read,
    filings.read,
    categories.read,
    membership.read,
    tables.read,
]


_DATA_SUFFIXES = (
    ".csv", ".tsv", ".txt", ".tab", ".json", ".parquet", ".pq", ".gz", ".zip", ".xls", ".xlsx", ".xlsm",
    ".xlsb", ".ods", ".dta", ".sas7bdat", ".xpt",
)  # fmt: skip
_BAR_KINDS = (None, "adjusted", "raw")
_READ_AHEAD = 4  # files of bars, whose parsing and arithmetic let other threads run
_SHOWN = 40  # names, in the account of an import
_NOT_DATA = "{} holds no table. Import CSV, Excel or Parquet with a header row, such as date,value."


@dataclass(frozen=True, repr=False)
class Imported:
    """What an import did: its `changes`, and an `account` of what it understood, which `str` gives."""

    changes: list[Change]
    account: str

    @property
    def names(self) -> list[str]:
        """The names that the files were stored under."""
        return [change.name for change in self.changes]

    def __repr__(self) -> str:
        return self.account


def import_files(store: Store, paths: Iterable[Input], *, replace: bool = False, **options: Any) -> Imported:
    """Store all that these files, folders and frames hold, or none of it. `Options` lists the options."""
    for option in options:
        require_choice(
            "option", option, (f.name for f in dataclasses.fields(Options) if f.name != "as_prefix")
        )
    is_excess = options.get("kind") == "excess_returns"
    chosen = dataclasses.replace(Options(**options), kind="returns") if is_excess else Options(**options)
    if chosen.name is not None:
        store.file(chosen.name)  # refuses a bad name before the work of reading
    readings, skipped = _read_all(list(paths), chosen, store)
    turns = [reading.facts[nber.TURNS] for _, reading in readings if nber.TURNS in reading.facts]
    joined = join([one for one in readings if nber.TURNS not in one[1].facts], chosen.name, store, replace)
    joined = filings.with_fourth_quarters(joined, store, replace)
    joined = {name: with_calendar(name, facts, chosen.calendar) for name, facts in joined.items()}
    if is_excess:
        joined = {name: _as_excess(facts) for name, facts in joined.items()}
    if turns:
        joined[nber.TURNS] = _chronology(turns, store, replace)
    joined = {name: for_store(name, facts, store, replace) for name, facts in joined.items()}
    changes = store.add(joined, replace=replace)
    lines = [*_understood(readings), *(f"Skipped: {reason}" for reason in skipped)]
    if turns:
        checked_at = joined[nber.TURNS].info.extra["checked_at"]
        lines.append(f"The NBER's chronology is complete to {checked_at}. Give a later day with --known-at.")
    elif chosen.known_at is not None and all(facts.info.timing != "download" for facts in joined.values()):
        lines.append("--known-at was not used: it dates only values that have no dates of their own.")
    if chosen.lag is not None and all(facts.info.timing == "close" for facts in joined.values()):
        lines.append("--lag was not used: market data is known at its close. To delay it, use .lag().")
    lines.append("Stored:")
    lines += [f"  {_describe(change, joined[change.name])}" for change in changes[:_SHOWN]]
    if len(changes) > _SHOWN:
        lines.append(f"  and {len(changes) - _SHOWN} more, which `quantml list` shows")
    return Imported(changes, "\n".join(lines))


def _as_excess(facts: Facts) -> Facts:
    """Returns marked as excess returns. The prices and volumes that came with them stay as they are."""
    is_returns = facts.info.kind == "returns"
    return dataclasses.replace(facts, info=dataclasses.replace(facts.info, excess=is_returns))


def _chronology(turns: list[Facts], store: Store, replace: bool) -> Facts:
    """The built-in turning points, continued by the stored ones and those of the files."""
    if nber.NAME in store:
        raise InputError(
            f"This store has its own {nber.NAME}, which turning points cannot extend. To use the built-in "
            f"one, delete {store.file(nber.NAME)}."
        )
    stored = [store.read(nber.TURNS)] if nber.TURNS in store and not replace else []
    return nber.chronology([*stored, *turns])


def read_file(upload: Upload, options: Options) -> Reading:
    """Return what the first layout that recognises a file makes of it."""
    found = _recognised(upload, options)
    return _read(found) if isinstance(found, Piece) else found


def _recognised(upload: Upload, options: Options) -> Reading | Piece:
    with _naming(upload.name):
        for layout in [tables.read] if upload.is_plain_bars and options.kind in _BAR_KINDS else LAYOUTS:
            if (found := layout(upload, options)) is not None:
                return found
    raise NotDataError(_NOT_DATA.format(upload.name))


def _read(piece: Piece) -> Reading:
    with _naming(piece.table.source, *piece.table.files):
        return piece.reading()


@contextmanager
def _naming(*files: str) -> Iterator[None]:
    """Put a file's name before any refusal that names none."""
    try:
        yield
    except InputError as error:
        if not any(file in str(error) for file in files):
            error.args = (f"{files[0]}: {error}",)
        raise


def _read_all(
    inputs: list[Input], options: Options, store: Store
) -> tuple[list[tuple[str, Reading]], list[str]]:
    """Return each file's name and reading, and why others were skipped."""
    readings: list[tuple[str, Reading]] = []
    pieces: list[Piece] = []
    skipped: list[str] = []
    optional, unnamed = set(), set()

    @contextmanager
    def skipping(name: str) -> Iterator[None]:
        try:
            yield
        except NotDataError as error:
            if name not in optional:
                raise
            skipped.append(str(error))

    for (upload, is_optional, is_named, _), recognised in _ahead(
        _uploads(inputs, options, store, skipped), options
    ):
        optional.update([upload.name] * is_optional)
        unnamed.update([upload.name] * (not is_named))
        with skipping(upload.name):
            found = recognised()
            if isinstance(found, Piece):
                pieces.append(found)
            else:
                readings.append((upload.name, found))
    for piece in pooled(pieces):
        with skipping((piece.table.files or [piece.table.source])[0]):
            readings.append((piece.table.source, _read(piece)))
    if not readings:
        where = ", ".join(str(path) for path in inputs if isinstance(path, str | os.PathLike)) or "no files"
        raise InputError("\n  ".join([f"There is nothing to import in {where}. Name a data file.", *skipped]))
    readings = [
        (
            name,
            dataclasses.replace(reading, entity=None)
            if name in unnamed and reading.entity == name
            else reading,
        )
        for name, reading in readings
    ]
    return wrds_exports.gathered(fred_md.gathered(readings, store)), skipped


class _Found(NamedTuple):
    upload: Upload
    is_optional: bool  # it lies in a folder or an archive, and is skipped if it holds no data
    is_named: bool  # its name may be a ticker
    is_one_of_several: bool


def _ahead(
    uploads: Iterator[_Found], options: Options
) -> Iterator[tuple[_Found, Callable[[], Reading | Piece]]]:
    """Yield each file in order, with the call that recognises it. Files of bars are read ahead in threads."""
    waiting: deque[tuple[_Found, Callable[[], Reading | Piece]]] = deque()
    with ThreadPoolExecutor(min(_READ_AHEAD, os.cpu_count() or 1)) as pool:
        for found in uploads:
            chosen = dataclasses.replace(options, as_prefix=found.is_one_of_several)
            recognise, is_bars = partial(_recognised, found.upload, chosen), found.upload.is_plain_bars
            waiting.append((found, pool.submit(recognise).result if is_bars else recognise))
            while len(waiting) > _READ_AHEAD * is_bars:
                yield waiting.popleft()
        yield from waiting


def _uploads(inputs: list[Input], options: Options, store: Store, skipped: list[str]) -> Iterator[_Found]:
    """Open the frames, and then the files one at a time. `skipped` gains a line for each other file."""
    paths = [Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)]
    files = dict(found for path in paths for found in _files(path, store))
    frames = [
        pair for one in inputs if not isinstance(one, str | os.PathLike) for pair in _frames(one, options)
    ]
    several = len(files) + len(frames) > 1
    for number, (label, frame) in enumerate(frames, 1):
        name = label or (f"frame {number}" if len(frames) > 1 else "the frame")
        yield _Found(Upload.from_frame(name, frame), False, label is not None, several)
    for file, in_folder in files.items():
        if in_folder and file.suffix.lower() not in _DATA_SUFFIXES:
            skipped.append(f"{file.name} is not a data file.")
            continue
        count, contents = members(file.name, read_bytes(file))
        is_optional = in_folder or count > 1
        for name, data in contents:
            yield _Found(Upload(name, data, file), is_optional, True, several or is_optional)


def _frames(given: object, options: Options) -> list[tuple[str | None, Frame]]:
    """Return a frame, or those of a mapping, each with the ticker that it stands for."""
    found = (
        [(str(label), frame) for label, frame in given.items()]
        if isinstance(given, Mapping)
        else [(None, given)]
    )
    frames = [(label, frame) for label, frame in found if isinstance(frame, Frame)]
    if len(frames) < len(found):
        raise InputError(
            f"import_files takes paths, DataFrames or a dict of DataFrames by ticker, and cannot read this "
            f"{type(given).__name__}. Pass its tables one by one, as in import_files(*files)."
        )
    if options.name is None:
        raise InputError("A DataFrame has no file name to be stored under. Pass name=, such as name='my'.")
    return list(frames)


def _files(path: Path, store: Store) -> Iterator[tuple[Path, bool]]:
    """A file, or a folder's files less hidden ones and the store's own; and whether each is a folder's."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        yield path.absolute(), False
        return
    folder, own = path.resolve(), store.path.resolve()
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
        if (
            file.is_file()
            and not hidden
            and not any(file.is_relative_to(own / kept) for kept in ("facts", "replaced"))
        ):
            yield file, True


def _understood(readings: list[tuple[str, Reading]]) -> Iterator[str]:
    """A paragraph for each group of files that were read alike."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, reading in readings:
        alike.setdefault((reading.layout, reading.timing, *reading.remarks), []).append(name)
    for (layout, *sentences), names in alike.items():
        yield f"Read {', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {layout}."
        for sentence in sentences:
            yield textwrap.fill(
                sentence, 110, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
            )


def _describe(change: Change, facts: Facts) -> str:
    if not len(facts):
        return f"{change.name}: " + (f"{change.added:,} values added" if change.added else "no values")
    kind = facts.info.label + ("" if facts.entities is None else f" for {facts.width:,} entities")
    first, last = (periods.period_text(day, facts.freq) for day in (facts.period.min(), facts.period.max()))
    known = f", first known {periods.day_text(facts.known_at.min())}" * (facts.info.timing != "close")
    outcome = f"{change.added:,} values added" if change.added else "nothing new"
    return (
        f"{change.name}: {periods.freq_name(facts.freq)} {kind}, {first} to {last}{known}; {outcome}"
        + " in place of the stored history" * change.replaced
        + f"; {change.open_joints:,} open joints, which `quantml check` lists" * bool(change.open_joints)
    )
