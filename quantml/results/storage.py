"""A result's folder.

`metrics.json` and three Parquet files are for people and other programs. `result.zip` holds the rest: a
manifest with the format version and the other files' checksums, and numbered Parquet tables. Every file is
written in full before any takes the place of an old one, and every save writes all five.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from quantml.errors import InputError, StoreError
from quantml.facts.files import atomic, flush
from quantml.facts.strict_json import to_json
from quantml.results import totals

if TYPE_CHECKING:
    from quantml.results.result import Result

FORMAT_VERSION = 1
_FORMAT = "quantml result"
_ARCHIVE, _MANIFEST, _METRICS, _REPORT = "result.zip", "result.json", "metrics.json", "report.html"
_FORECASTS, _WEIGHTS, _RETURNS = "forecasts.parquet", "weights.parquet", "returns.parquet"
_FILES = (_ARCHIVE, _METRICS, _FORECASTS, _WEIGHTS, _RETURNS)
_PLAIN = ("title", "target", "task", "horizon", "threshold", "benchmark_text", "assumptions")
_TABLES = ("features", "folds", "inputs", "spells")
_CELLS = 4_000_000  # converted at a time, which bounds the memory


def require_free(folder: Path) -> None:
    """Refuse a folder in which a result would overwrite someone else's file."""
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not _holds_result(folder):
        raise InputError(
            f"{folder / taken[0]} is not part of a saved result, and is left as it is. Move it, or choose "
            "another folder."
        )


def _holds_result(folder: Path) -> bool:
    """Either file that names the format will do, so that a damaged result can be replaced."""
    try:
        with ZipFile(folder / _ARCHIVE) as archive:
            return json.loads(archive.read(_MANIFEST))["format"] == _FORMAT
    except (OSError, BadZipFile, KeyError, TypeError, ValueError):
        pass
    try:
        return json.loads((folder / _METRICS).read_bytes())["format"] == _FORMAT
    except (OSError, KeyError, TypeError, ValueError):
        return False


def save(result: Result, folder: Path) -> None:
    """See `Result.save`."""
    require_free(folder)
    figures = metrics_json(result)
    is_outdated = _has_outdated_report(folder, figures)
    returns = pd.DataFrame() if result._trading is None else result._trading.returns
    frames = {_FORECASTS: result.forecasts, _WEIGHTS: _stacked(result.weights), _RETURNS: returns}
    with ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(folder / name)) for name in _FILES}
        for name, frame in frames.items():
            _write(frame, scratch[name])
        scratch[_METRICS].write_bytes(figures)
        with ZipFile(scratch[_ARCHIVE], "w") as archive:
            manifest = _manifest(result, _Shelf(archive))
            manifest["crc32"] = {
                name: zlib.crc32(scratch[name].read_bytes()) for name in (_FORECASTS, _WEIGHTS)
            }
            archive.writestr(ZipInfo(_MANIFEST), json.dumps(manifest, default=np.generic.item))
        for path in scratch.values():
            flush(path)
    if is_outdated:
        (folder / _REPORT).unlink(missing_ok=True)


def stamp(figures: bytes) -> str:
    """What ties a report to the `metrics.json` of its result."""
    return f"result {zlib.crc32(figures):08x}"


def _has_outdated_report(folder: Path, figures: bytes) -> bool:
    """Whether the folder's report is that of the very result which is about to be replaced."""
    try:
        earlier = (folder / _METRICS).read_bytes()
        return earlier != figures and stamp(earlier).encode() in (folder / _REPORT).read_bytes()[:1000]
    except OSError:
        return False


def metrics_json(result: Result) -> bytes:
    """Strict JSON: null stands for a value that is undefined or infinite."""
    figures = {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        "title": result.title,
        "target": result.target,
        "scores": result.scores.to_dict("index"),
        "performance": result.performance.to_dict("index"),
        "assumptions": result.assumptions,
    }
    return f"{to_json(figures, indent=2)}\n".encode()


def _manifest(result: Result, shelf: _Shelf) -> dict[str, Any]:
    def kept(backtest: Any) -> dict[str, Any]:
        return {"totals": shelf.put(totals.to_frame(backtest)), "notes": backtest.notes}

    benchmark = pd.DataFrame(result.benchmark).reset_index(drop=True)
    rows = pd.DataFrame({"outcome": result.outcomes, "provisional": result.provisional}).reset_index(
        drop=True
    )
    return {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        **{name: getattr(result, name) for name in (*_PLAIN, "signals", "trials")},
        **{name: shelf.put(getattr(result, name)) for name in _TABLES},
        "rows": shelf.put(rows),
        "scores_provisional": result._scores_provisional,
        "benchmark": shelf.put(benchmark),
        "weights": {
            name: [shelf.put(pd.DataFrame({"n": 0}, axis)) for axis in one.axes]
            for name, one in result.weights.items()
        },
        "backtests": {name: kept(one) for name, one in result.backtests.items()},
        "passive": None if result.passive is None else kept(result.passive),
        "learnt": {
            name: {kind: shelf.put(table) for kind, table in result._shown(name).items()}
            for name in result._fitted
        },
    }


def load(folder: Path) -> dict[str, Any]:
    """The fields of the result in a folder."""
    if not (folder / _ARCHIVE).is_file():
        raise InputError(
            f"{folder} holds no saved result: it has no {_ARCHIVE}. Name the folder given to save or --out."
        )
    with _reading(folder / _ARCHIVE), ZipFile(folder / _ARCHIVE) as archive:
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format_version"] > FORMAT_VERSION:
            raise StoreError(
                f"{folder} has format version {manifest['format_version']}, and this quantml reads up to "
                f"{FORMAT_VERSION}. Upgrade quantml."
            )
        forecasts, weights = (
            _checked(folder / name, manifest["crc32"][name]) for name in (_FORECASTS, _WEIGHTS)
        )
        return _fields(manifest, _Shelf(archive), forecasts, weights)


def _fields(
    manifest: dict[str, Any], shelf: _Shelf, forecasts: pd.DataFrame, weights: pd.DataFrame
) -> dict[str, Any]:
    def kept(entry: dict[str, Any]) -> totals.Totals:
        return totals.Totals.from_frame(shelf.get(entry["totals"]), entry["notes"])

    rows, benchmark = (shelf.get(manifest[name]).set_axis(forecasts.index) for name in ("rows", "benchmark"))
    return {
        **{name: manifest[name] for name in _PLAIN},
        **{name: tuple(manifest[name]) for name in ("signals", "trials")},
        **{name: shelf.get(manifest[name]) for name in _TABLES},
        "forecasts": forecasts,
        "outcomes": rows["outcome"],
        "provisional": rows["provisional"],
        "_scores_provisional": manifest.get("scores_provisional", True),
        "benchmark": benchmark.squeeze(axis=1),
        "weights": {
            name: _unstacked(weights[name], [shelf.get(axis).index for axis in axes])
            for name, axes in manifest["weights"].items()
        },
        "backtests": {name: kept(entry) for name, entry in manifest["backtests"].items()},
        "passive": manifest["passive"] and kept(manifest["passive"]),
        "_saved": {
            name: {kind: shelf.get(entry) for kind, entry in tables.items()}
            for name, tables in manifest["learnt"].items()
        },
    }


def _checked(path: Path, checksum: int) -> pd.DataFrame:
    with _reading(path):
        content = path.read_bytes()
        if zlib.crc32(content) != checksum:
            raise ValueError("it was changed, or belongs to another run")
        return _read(content)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise StoreError(f"{path} may not be read by this user. Change its permissions.") from error
    except (
        pa.ArrowException,
        BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
    ) as error:
        raise StoreError(
            f"{path} is missing or damaged ({str(error).strip()}). Restore it from a backup, or run the "
            "study again."
        ) from error


class _Shelf:
    """The tables of the archive. They go by number, so that no name becomes a path."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive

    def put(self, table: pd.DataFrame) -> dict[str, Any]:
        """Columns that mix types, as chosen settings do, are kept as JSON text."""
        member = f"{len(self.archive.filelist)}.parquet"
        mixed = [name for name, dtype in table.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
        if mixed:
            table = table.copy()
            table[mixed] = table[mixed].map(lambda value: json.dumps(value, default=np.generic.item))
        with self.archive.open(ZipInfo(member), "w", force_zip64=True) as file:
            _write(table, file)
        return {"member": member, "json": mixed}

    def get(self, entry: dict[str, Any]) -> pd.DataFrame:
        table = _read(self.archive.read(entry["member"]))
        for name in entry["json"]:
            table[name] = pd.Series([json.loads(text) for text in table[name]], table.index, object)
        return table


def _write(frame: pd.DataFrame, where: Any) -> None:
    step = max(_CELLS // max(frame.shape[1], 1), 1)
    keep_index = None if len(frame) <= step else not frame.index.equals(pd.RangeIndex(len(frame)))
    parts = (
        pa.Table.from_pandas(frame.iloc[start : start + step], preserve_index=keep_index)
        for start in range(0, max(len(frame), 1), step)
    )
    first = next(parts)
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(where, first.schema, use_dictionary=coded, write_statistics=False) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _read(content: bytes) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(content)).read().to_pandas()


def _stacked(weights: dict[str, Any]) -> pd.DataFrame:
    """A column per model, by `decided_at` and for several assets `entity`. Rows of zeros are left out."""
    if all(one.ndim == 1 for one in weights.values()):
        return pd.DataFrame(weights).rename_axis("decided_at")
    held = {}
    for name, table in weights.items():
        values = table.to_numpy(float)
        cells = values.nonzero()
        held[name] = pd.Series(
            values[cells], pd.MultiIndex(table.axes, cells, names=["decided_at", "entity"])
        )
    return pd.concat({name: one.fillna(0) for name, one in held.items()}, axis=1).fillna(0).sort_index()


def _unstacked(weights: pd.Series, axes: list[pd.Index]) -> Any:
    if len(axes) == 1:
        return weights.reindex(axes[0]).rename(None)
    return (
        weights.unstack(fill_value=0.0).reindex(index=axes[0], columns=axes[1], fill_value=0.0).astype(float)
    )
