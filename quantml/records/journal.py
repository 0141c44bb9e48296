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
    """A record as it is stored, with the format version and the time, which by default is now."""
    recorded_at = (at or datetime.now(UTC)).isoformat(timespec="microseconds")
    return plain({"format_version": FORMAT_VERSION, "recorded_at": recorded_at, **record})


def append(folder: Path, name: str, record: Record) -> None:
    """Add a record, unless one has that name. A read-only store costs the record, not the work."""
    path = folder / f"{name}.json"
    try:
        if not path.exists():
            with atomic(path) as scratch:
                scratch.write_text(to_json(record), encoding="utf-8")
    except (StoreError, OSError) as error:
        warnings.warn(f"Nothing was recorded. {error}", stacklevel=1)


def read(folder: Path, prefix: str = "") -> list[Record]:
    """The records whose names start so, oldest first. One that cannot be read is named in a warning."""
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


def have_same_labels(one: Record, other: Record) -> bool:
    """Whether two runs share their file, title, parameters and the names of their inputs."""
    labels = ("file", "title", "parameters")
    return all(one[key] == other[key] for key in labels) and one["inputs"].keys() == other["inputs"].keys()
