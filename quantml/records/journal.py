"""Records that are only ever added: a JSON file each, so that two writers never share a file."""

import json
import warnings
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from quantml.errors import StoreError
from quantml.facts.files import atomic
from quantml.facts.strict_json import plain, to_json

FORMAT_VERSION = 2
Record = dict[str, Any]


def stamped(record: Mapping[str, Any], at: datetime | None = None) -> Record:
    """Return a record as it is stored, with the format version and the time, by default now."""
    recorded_at = (at or datetime.now(UTC)).isoformat(timespec="microseconds")
    return plain({"format_version": FORMAT_VERSION, "recorded_at": recorded_at, **record})


def append(folder: Path, name: str, record: Record) -> None:
    """Add a record, unless one has that name. If the store is read-only, only warn."""
    path = folder / f"{name}.json"
    try:
        if not path.exists():
            with atomic(path) as scratch:
                scratch.write_text(to_json(record), encoding="utf-8")
    except (StoreError, OSError) as error:
        warnings.warn(f"Nothing was recorded. {error}", stacklevel=1)


def read(folder: Path, prefix: str = "") -> list[Record]:
    """Return the records whose names start with `prefix`, oldest first. Warn of any that is unreadable."""
    records = []
    for path in folder.glob(f"{prefix}*.json"):
        try:
            record = json.loads(path.read_bytes())
            if record["format_version"] > FORMAT_VERSION:
                raise ValueError(f"format version {record['format_version']} needs a newer quantml")
            records.append((str(record["recorded_at"]), path.name, record))
        except (OSError, ValueError, KeyError, TypeError) as error:
            warnings.warn(f"{path} cannot be read ({error}), and is left out.", stacklevel=1)
    return [record for *_, record in sorted(records)]


def have_same_labels(new: Record, old: Record) -> bool:
    """Whether two runs share their file, title, parameters and the names of their inputs."""
    labels = ("file", "title", "parameters")
    return all(new[key] == old[key] for key in labels) and new["inputs"].keys() == old["inputs"].keys()
