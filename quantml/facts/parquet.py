"""The stored form of facts: one Parquet file, whose metadata holds the format version and the `Info`.

The header has a checksum, and holds one of the rows. Parquet's own would cover neither the metadata nor a
file that another program has sorted and saved again.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from quantml.clock.periods import Days, Floats
from quantml.errors import StoreError
from quantml.facts.gaps import with_unspanned_gaps
from quantml.facts.table import BLOCK_CELLS, Facts, Info

FORMAT_VERSION = 1


class DamagedError(StoreError):
    """A stored file that is not as it was written."""


def write(path: Path, name: str, facts: Facts, is_early: bool = False) -> None:
    """Write the columns `entity` (for a panel), `period` (its last day), `known_at` and `value`.

    `is_early` says that some rows were stored by the first release, which checked less.
    """
    columns = {
        "period": pa.array(facts.period, pa.int32()).view(pa.date32()),
        "known_at": pa.array(facts.known_at, pa.int32()).view(pa.date32()),
        "value": pa.array(facts.value),
    }
    if facts.entities is not None:
        ids = pa.array(facts.entities.astype(str).tolist(), pa.string())
        columns = {"entity": pa.DictionaryArray.from_arrays(facts.entity, ids), **columns}
    header = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "spans_halts": True,
        "checked": not is_early,
        "freq": facts.freq,
        "entities": None if facts.entities is None else facts.entities.tolist(),
        "entity_rows": np.diff(facts.bounds).tolist(),
        "info": asdict(facts.info),
        "summary": summarise(facts),
        "rows_crc32": checksum(facts),
    }
    sample = facts.value[:: len(facts) // 1000 + 1]
    is_sparse = len(np.unique(sample)) < 0.9 * len(sample)  # else compression takes time and saves nothing
    text = json.dumps(header).encode()
    fields = [pa.field(name, column.type, nullable=False) for name, column in columns.items()]
    pq.write_table(
        pa.table(columns, pa.schema(fields, {"quantml": text, "quantml_crc32": str(crc32(text))})),
        path,
        write_batch_size=1 << 16,
        compression={
            "entity": "snappy",
            "period": "snappy",
            "known_at": "snappy",
            "value": "snappy" if is_sparse else "none",
        },
        write_statistics=False,
        use_dictionary=["entity"],
        column_encoding=dict.fromkeys(["period", "known_at"], "DELTA_BINARY_PACKED"),
    )


def checksum(facts: Facts) -> list[int]:
    """A checksum of each of `period`, `known_at` and `value`."""
    return _checksum(facts.period, facts.known_at, facts.value)


def _checksum(period: Days, known_at: Days, value: Floats) -> list[int]:
    def of(column: Days | Floats, dtype: str) -> int:
        return crc32(np.ascontiguousarray(column, dtype).data)

    of_period = of(period, "<i4")
    return [of_period, of_period if known_at is period else of(known_at, "<i4"), of(value, "<f8")]


def summarise(facts: Facts) -> dict[str, int]:
    """The counts and date ranges that a listing shows."""
    summary = {"rows": len(facts), "entities": facts.width, "revisions": int(facts.is_revision.sum())}
    for column in ("period", "known_at"):
        days = getattr(facts, column)
        summary |= {f"first_{column}": int(days.min()), f"last_{column}": int(days.max())}
    return summary


def read_header(path: Path) -> dict[str, Any]:
    """A file's name, frequency, info and summary, without reading its rows."""
    with _opened(path) as (_, header):
        return header


def read(path: Path) -> Facts:
    """The facts in a file."""
    with _opened(path) as (file, header):
        period, known_at, value = _columns(file)
        if _checksum(period, known_at, value) != header["rows_crc32"]:
            raise ValueError("its rows do not match their checksum")
        # Rows are sorted by entity, so the counts give that column without decoding it.
        counts = header["entity_rows"]
        entity = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        entities = None if header["entities"] is None else pd.Index(header["entities"], name="entity")
        info = Info(**{**header["info"], "notes": tuple(header["info"]["notes"])})
        facts = Facts(header["freq"], entities, entity, period, known_at, value, info)
        return facts if header.get("spans_halts") else with_unspanned_gaps(header["name"], facts)


def _columns(file: pq.ParquetFile) -> tuple[Days, Days, Floats]:
    """Read `period`, `known_at` and `value` in batches, as Arrow keeps the memory that it has once used."""
    count, done = file.metadata.num_rows, 0
    period, known_at, value = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count)
    for batch in file.iter_batches(BLOCK_CELLS, columns=["period", "known_at", "value"]):
        rows = slice(done, done + len(batch))
        done = rows.stop
        for name, days in (("period", period), ("known_at", known_at)):
            days[rows] = batch[name].cast(pa.int32()).fill_null(0).to_numpy()
        value[rows] = batch["value"].to_numpy(zero_copy_only=False)
    for column in (period, known_at, value):
        column.flags.writeable = False
    return period, period if np.array_equal(period, known_at) else known_at, value


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            metadata = file.metadata.metadata
            if crc32(metadata[b"quantml"]) != int(metadata[b"quantml_crc32"]):
                raise ValueError("its header does not match its checksum")
            header = json.loads(metadata[b"quantml"])
            if header["format_version"] > FORMAT_VERSION:
                raise StoreError(
                    f"{path} has format version {header['format_version']}, and this quantml reads up to "
                    f"{FORMAT_VERSION}. Upgrade quantml."
                )
            yield file, header
    except PermissionError as error:
        raise StoreError(f"{path} may not be read by this user. Change its permissions.") from error
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(
            f"{path} is damaged or is not a quantml file ({str(error).strip()}). Restore it from a backup, "
            "or import or fetch the data again with --replace."
        ) from error
