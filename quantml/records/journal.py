"""Records that are only ever added, each time in a new file, so that two writers never share one.

A single record is a JSON file. Several, such as those of a sweep's batch, are the lines of a JSON Lines file.
"""

import json
import pickle
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from quantml.errors import StoreError
from quantml.execution.cache import Key
from quantml.execution.content import ContentHasher
from quantml.facts.files import atomic
from quantml.facts.strict_json import plain

FORMAT_VERSION = 2
Record = dict[str, Any]
_IN_MEMORY = 8  # bytes that a record takes, for each of its pickle
_to_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def stamped(record: Mapping[str, Any], at: datetime | None = None) -> Record:
    """Return a record as it is stored, with the format version and the time, by default now."""
    recorded_at = (at or datetime.now(UTC)).isoformat(timespec="microseconds")
    return plain({"format_version": FORMAT_VERSION, "recorded_at": recorded_at, **record})


def append(folder: Path, name: str, *records: Record) -> None:
    """Add a file of `stamped` records, unless one has that name. If the store is read-only, only warn."""
    path = folder / f"{name}.{'json' if len(records) == 1 else 'jsonl'}"
    try:
        if not path.exists():
            with atomic(path) as scratch:
                scratch.write_text("\n".join(map(_to_json, records)), encoding="utf-8")
    except (StoreError, OSError) as error:
        warnings.warn(f"Nothing was recorded. {error}", stacklevel=1)


def read(folder: Path, prefix: str = "") -> list[Record]:
    """Return the records in the files whose names start with `prefix`, oldest first.

    Warn of any that is unreadable.
    """
    return _in_order(map(_parsed, _paths(folder, prefix)))


def read_abridged(folder: Path, abridge: Callable[[Record], Record]) -> list[Record]:
    """Return all the records as `abridge` shortens them. Leave them unchanged, since later calls share them.

    Every run counts the trials before it, so a file is parsed again only if it has changed.
    """
    key = Key.of((str(folder.absolute()), abridge.__name__), ContentHasher())
    entry = None if key is None else key.find()
    known, files, size = {} if entry is None else entry.value, {}, 0
    for path in _paths(folder):
        file, pickled = known.get(stamp := _stamp(path), (None, 0))
        if file is None or file.faults:
            file = _parsed(path, abridge)
            pickled = len(pickle.dumps(file.records))
        files[stamp], size = (file, pickled), size + _IN_MEMORY * pickled
    if key is not None:
        key.keep(files, size)
    return _in_order(file for file, _ in files.values())


class _File(NamedTuple):
    """A file's records, each behind what orders it, and a warning for each part that cannot be read."""

    records: list[tuple[tuple[str, str], Record]]
    faults: list[str]


def _paths(folder: Path, prefix: str = "") -> list[Path]:
    return [*folder.glob(f"{prefix}*.json"), *folder.glob(f"{prefix}*.jsonl")]


def _stamp(path: Path) -> Hashable:
    with suppress(OSError):  # reading it says why
        status = path.stat()
        return path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return path.name


def _parsed(path: Path, abridge: Callable[[Record], Record] = dict) -> _File:
    file = _File([], [])
    with _or_left_out(path, file):
        text, has_lines = path.read_bytes(), path.suffix == ".jsonl"
        for number, line in enumerate(text.splitlines() if has_lines and text else [text], 1):
            with _or_left_out(f"Line {number} of {path}" if has_lines else path, file):
                record = json.loads(line)
                if record["format_version"] > FORMAT_VERSION:
                    raise ValueError(f"format version {record['format_version']} needs a newer quantml")
                file.records.append(((str(record["recorded_at"]), path.name), abridge(record)))
    return file


@contextmanager
def _or_left_out(place: object, file: _File) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        file.faults.append(f"{place} cannot be read ({error}), and is left out.")


def _in_order(files: Iterable[_File]) -> list[Record]:
    records = []
    for file in files:
        records += file.records
        for fault in file.faults:
            warnings.warn(fault, stacklevel=1)
    return [record for _, record in sorted(records, key=itemgetter(0))]


def have_same_labels(new: Record, old: Record) -> bool:
    """Whether two runs share their file, title, parameters and the names of their inputs."""
    labels = ("file", "title", "parameters")
    return all(new[key] == old[key] for key in labels) and new["inputs"].keys() == old["inputs"].keys()
