"""A result's folder.

`metrics.json` and three Parquet files are for people and other programs. `result.zip` holds the rest: a
manifest with the format version and the other files' checksums, and numbered Parquet tables. Every file is
written in full before any takes the place of an old one, and every save writes all five.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from quantml.errors import InputError, StoreError
from quantml.facts.files import atomic, flush
from quantml.facts.strict_json import to_json
from quantml.notes import Note, NoteKind
from quantml.portfolio.positions import Positions
from quantml.results.periods import RowPeriods
from quantml.results.saved_backtest import SavedBacktest, totals_frame
from quantml.walkforward.forecasts import Kind

if TYPE_CHECKING:
    from quantml.portfolio.result import Backtest
    from quantml.results.contents import Contents

FORMAT_VERSION = 1
_FORMAT = "quantml result"
_ARCHIVE, _MANIFEST, _METRICS, _REPORT = "result.zip", "result.json", "metrics.json", "report.html"
_FORECASTS, _WEIGHTS, _RETURNS = "forecasts.parquet", "weights.parquet", "returns.parquet"
_FILES = (_ARCHIVE, _METRICS, _FORECASTS, _WEIGHTS, _RETURNS)
_PLAIN = ("title", "target", "task", "horizon", "threshold", "benchmark_text")
_FOR_FIGURES = ("sort_groups", "is_return")  # which the first release did not save
_TABLES = ("features", "folds", "inputs", "spells")
_FIGURES = ("scores", "performance")
_OF_BACKTEST = ("name", "capital", "is_capped")
_CELLS = 2_000_000  # converted at a time, which bounds the memory
# How the first release began the sentences whose kind matters to a report.
_FIRST_RELEASE_NOTES = {
    "Simulated data": NoteKind.SIMULATED,
    "Not true vintages before": NoteKind.EARLY_VINTAGES,
    "Not true vintages": NoteKind.VINTAGES,
    "The data as of": NoteKind.CHANGED_DATA,
    "Members with no returns are left out": NoteKind.UNTRADED,
}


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


def save(result: Contents, folder: Path) -> None:
    """See `Result.save`."""
    _save(folder, metrics_json(result), _parts(result), partial(_manifest, result))


def save_horizons(results: Mapping[int, Contents], target: str, assumptions: list[str], folder: Path) -> None:
    """See `HorizonResults.save`."""
    parts = {horizon: _parts(result) for horizon, result in results.items()}

    def stacked(name: str) -> Iterator[pa.Table]:
        frames = {n: pa.concat_tables(own[name]).to_pandas() for n, own in parts.items()}
        return _split(pd.concat(frames, names=["horizon"]))

    def manifest(shelf: _Shelf) -> dict[str, Any]:
        horizons = {n: _manifest(result, shelf) for n, result in results.items()}
        return {"format": _FORMAT, "format_version": FORMAT_VERSION, "target": target, "horizons": horizons}

    tables = {name: stacked(name) for name in (_FORECASTS, _WEIGHTS, _RETURNS)}
    _save(folder, horizons_json(results, target, assumptions), tables, manifest)


def _parts(result: Contents) -> dict[str, Iterator[pa.Table]]:
    traded = result.backtest_evaluation
    return {
        _FORECASTS: _split(result.forecasts),
        _WEIGHTS: _weights(result.backtests),
        _RETURNS: _split(pd.DataFrame() if traded is None else traded.returns),
    }


def _save(
    folder: Path,
    figures: bytes,
    parts: Mapping[str, Iterable[pa.Table]],
    shelve: Callable[[_Shelf], dict[str, Any]],
) -> None:
    require_free(folder)
    is_outdated = _has_outdated_report(folder, figures)
    with ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(folder / name)) for name in _FILES}
        for name, tables in parts.items():
            _write(tables, scratch[name])
        scratch[_METRICS].write_bytes(figures)
        with ZipFile(scratch[_ARCHIVE], "w") as archive:
            manifest = shelve(_Shelf(archive))
            manifest["crc32"] = {name: _checksum(scratch[name]) for name in (_FORECASTS, _WEIGHTS)}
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


def metrics_json(result: Contents) -> bytes:
    """Strict JSON: null stands for a value that is undefined or infinite."""
    tables = {name: getattr(result, name).to_dict("index") for name in _FIGURES}
    return _json(title=result.title, target=result.target, **tables, assumptions=result.assumptions)


def horizons_json(results: Mapping[int, Contents], target: str, assumptions: list[str]) -> bytes:
    """`metrics_json`, with the scores and the performance keyed by horizon first."""
    tables = {
        name: {str(n): getattr(result, name).to_dict("index") for n, result in results.items()}
        for name in _FIGURES
    }
    title = next(iter(results.values())).title
    return _json(title=title, target=target, horizons=list(results), **tables, assumptions=assumptions)


def _json(**figures: object) -> bytes:
    return f"{to_json({'format': _FORMAT, 'format_version': FORMAT_VERSION, **figures}, indent=2)}\n".encode()


def _manifest(result: Contents, shelf: _Shelf) -> dict[str, Any]:
    def entry(backtest: Backtest) -> dict[str, Any]:
        totals = shelf.put(totals_frame(backtest, with_mix=backtest is not result.passive))
        return {"totals": totals, **{name: getattr(backtest, name) for name in ("notes", *_OF_BACKTEST)}}

    def with_positions(backtest: Backtest) -> dict[str, Any]:
        if not backtest.has_positions:
            return entry(backtest)
        positions = backtest.positions
        assets = shelf.put(pd.DataFrame({"n": 0}, positions.assets))
        return entry(backtest) | {"positions": shelf.put(positions.rows), "assets": assets}

    rows = {"outcome": result.outcomes.to_numpy(), "provisional": result.provisional.to_numpy()}
    rows |= {} if result.row_periods is None else result.row_periods.columns()
    return {
        "format": _FORMAT,
        "format_version": FORMAT_VERSION,
        **{name: getattr(result, name) for name in (*_PLAIN, "kinds", "trials", "scores_provisional")},
        "forecast_trials": result.forecast_trials,
        **{name: getattr(result, name) for name in _FOR_FIGURES},
        "freq": result.row_periods and result.row_periods.freq,
        **{name: getattr(result, name) for name in ("assumptions", "signals")},  # part of version 1
        **{name: shelf.put(getattr(result, name)) for name in _TABLES},
        "notes": [asdict(note) for note in result.notes],
        "rows": shelf.put(pd.DataFrame(rows, copy=False)),
        "benchmark": shelf.put(pd.DataFrame(result.benchmark, copy=False).reset_index(drop=True)),
        "weights": {
            name: [shelf.put(pd.DataFrame({"n": 0}, axis)) for axis in backtest.target_axes]
            for name, backtest in result.backtests.items()
        },
        "backtests": {name: with_positions(backtest) for name, backtest in result.backtests.items()},
        "passive": None if result.passive is None else entry(result.passive),
        "learnt": {
            name: {kind: shelf.put(table) for kind, table in tables.items()}
            for name, tables in result.model_tables.items()
        },
    }


def load(folder: Path) -> dict[str, Any]:
    """The fields of the result in a folder; or its `target` and, under `horizons`, the fields of each."""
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
        if "horizons" in manifest:
            horizons = {
                int(n): _fields(
                    own, _Shelf(archive), *(_rows_at(table, int(n)) for table in (forecasts, weights))
                )
                for n, own in manifest["horizons"].items()
            }
            return {"target": manifest["target"], "horizons": horizons}
        return _fields(_completed(manifest, forecasts), _Shelf(archive), forecasts, weights)


def _rows_at(table: pd.DataFrame, horizon: int) -> pd.DataFrame:
    if table.index.nlevels == 1:  # there is no portfolio
        return table
    return table[table.index.get_level_values(0) == horizon].droplevel(0)


def _completed(manifest: dict[str, Any], forecasts: pd.DataFrame) -> dict[str, Any]:
    """A manifest with the keys that the first release did not write."""
    if "notes" in manifest:
        return manifest
    kind = Kind.MEAN if manifest["task"] == "regression" else Kind.PROBABILITY
    kind = Kind.CLASSES if forecasts.columns.nlevels > 1 else kind
    kinds = {
        name: Kind.SIGNAL if name in manifest["signals"] else kind for name in forecasts.columns.unique(0)
    }
    notes = [asdict(note) for sentence in manifest["assumptions"] for note in _typed(sentence)]
    return {"scores_provisional": True, "kinds": kinds, "notes": notes} | manifest


def _typed(sentence: str) -> list[Note]:
    """The notes that a sentence of the first release stands for, as in "a, b: Simulated data, ..."."""
    for opening, kind in _FIRST_RELEASE_NOTES.items():
        subjects, found, rest = sentence.partition(f": {opening}")
        if found:
            return [Note(kind, opening + rest, subject) for subject in subjects.split(", ")]
        if sentence.startswith(opening):
            return [Note(kind, sentence)]
    return [Note(NoteKind.OTHER, sentence)]


def _fields(
    manifest: dict[str, Any], shelf: _Shelf, forecasts: pd.DataFrame, weights: pd.DataFrame
) -> dict[str, Any]:
    def backtest(entry: dict[str, Any]) -> SavedBacktest:
        totals = SavedBacktest.from_totals(shelf.get(entry["totals"]), entry["notes"])
        if "positions" in entry:
            held = Positions(
                totals.wealth.index, shelf.get(entry["assets"]).index, shelf.get(entry["positions"])
            )
            totals = replace(totals, saved_positions=held)
        return replace(totals, **{name: entry[name] for name in _OF_BACKTEST if name in entry})

    def with_targets(name: str) -> SavedBacktest:
        axes, rows = [shelf.get(axis).index for axis in manifest["weights"][name]], weights[name]
        return replace(backtest(manifest["backtests"][name]), target_rows=rows[rows != 0], target_axes=axes)

    rows, benchmark = (shelf.get(manifest[name]).set_axis(forecasts.index) for name in ("rows", "benchmark"))
    return {
        **{name: manifest[name] for name in (*_PLAIN, "scores_provisional")},
        **{name: manifest[name] for name in _FOR_FIGURES if name in manifest},
        **{name: shelf.get(manifest[name]) for name in _TABLES},
        "kinds": {name: Kind(kind) for name, kind in manifest["kinds"].items()},
        "notes": tuple(
            Note(NoteKind(note["kind"]), note["text"], note["subject"]) for note in manifest["notes"]
        ),
        "trials": tuple(manifest["trials"]),
        "forecast_trials": manifest.get("forecast_trials", 0),
        "forecasts": forecasts,
        "outcomes": rows["outcome"],
        "provisional": rows["provisional"],
        "row_periods": manifest.get("freq")
        and RowPeriods(
            manifest["freq"], *(rows[name].to_numpy() for name in ("ends", "released") if name in rows)
        ),
        "benchmark": benchmark if Kind.QUANTILES in manifest["kinds"].values() else benchmark.squeeze(axis=1),
        "backtests": {name: with_targets(name) for name in manifest["backtests"]},
        "passive": manifest["passive"] and backtest(manifest["passive"]),
        "saved_tables": {
            name: {kind: shelf.get(entry) for kind, entry in tables.items()}
            for name, tables in manifest["learnt"].items()
        },
    }


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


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
            _write(_split(table), file)
        return {"member": member, "json": mixed}

    def get(self, entry: dict[str, Any]) -> pd.DataFrame:
        table = _read(self.archive.read(entry["member"]))
        for name in entry["json"]:
            table[name] = pd.Series([json.loads(text) for text in table[name]], table.index, object)
        return table


def _split(frame: pd.DataFrame) -> Iterator[pa.Table]:
    """A frame in parts of bounded size, and at least one."""
    step = max(_CELLS // max(frame.shape[1], 1), 1)
    is_numbered = frame.index.nlevels == 1 and frame.index.equals(pd.RangeIndex(len(frame)))
    keep_index = None if len(frame) <= step else not is_numbered
    for start in range(0, max(len(frame), 1), step):
        yield pa.Table.from_pandas(frame.iloc[start : start + step], preserve_index=keep_index)


def _weights(backtests: Mapping[str, Backtest]) -> Iterator[pa.Table]:
    """A column per model, by `decided_at` and for several assets `entity`. Rows of zeros are left out."""
    axes = next((backtest.target_axes for backtest in backtests.values()), [])
    if len(axes) < 2:
        targets = {name: backtest.targets for name, backtest in backtests.items()}
        yield from _split(pd.DataFrame(targets).rename_axis("decided_at"))
        return
    held = {name: rows for name, backtest in backtests.items() if (rows := backtest.target_rows) is not None}
    decisions, step = axes[0], max(_CELLS // (len(axes[1]) * len(held)), 1)
    has_rows = False
    for start in range(0, len(decisions), step):
        first, last = decisions[start : start + step][[0, -1]]
        block = pd.concat({name: rows.loc[first:last] for name, rows in held.items()}, axis=1)
        has_rows |= len(block) > 0
        # An empty block may not show the type of its ids, so it is written only if there is no other.
        if len(block) or (last == decisions[-1] and not has_rows):
            yield pa.Table.from_pandas(block.fillna(0).sort_index())


def _write(parts: Iterable[pa.Table], where: Path | IO[bytes]) -> None:
    parts = iter(parts)
    first = next(parts)
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(where, first.schema, use_dictionary=coded, write_statistics=False) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _read(content: bytes) -> pd.DataFrame:
    return pq.ParquetFile(pa.BufferReader(content)).read().to_pandas()
