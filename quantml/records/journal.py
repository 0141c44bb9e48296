"""Records that are only ever added, each time in a new file, so that two writers never share one.

A single record is a JSON file. Several, such as those of a sweep's batch, are the lines of a JSON Lines file.
"""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from typing import Any

from quantml.errors import StoreError
from quantml.facts.files import atomic
from quantml.facts.strict_json import plain

FORMAT_VERSION = 2
Record = dict[str, Any]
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
    records = []
    for path in (*folder.glob(f"{prefix}*.json"), *folder.glob(f"{prefix}*.jsonl")):
        with _or_left_out(path):
            text, has_lines = path.read_bytes(), path.suffix == ".jsonl"
            for number, line in enumerate(text.splitlines() if has_lines and text else [text], 1):
                with _or_left_out(f"Line {number} of {path}" if has_lines else path):
                    record = json.loads(line)
                    if record["format_version"] > FORMAT_VERSION:
                        raise ValueError(f"format version {record['format_version']} needs a newer quantml")
                    records.append(((str(record["recorded_at"]), path.name), record))
    return [record for _, record in sorted(records, key=itemgetter(0))]


@contextmanager
def _or_left_out(place: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        warnings.warn(f"{place} cannot be read ({error}), and is left out.", stacklevel=1)


def have_same_labels(new: Record, old: Record) -> bool:
    """Whether two runs share their file, title, parameters and the names of their inputs."""
    labels = ("file", "title", "parameters")
    return all(new[key] == old[key] for key in labels) and new["inputs"].keys() == old["inputs"].keys()
