"""The record of every run, which says what was tried and so how much of the best result is luck."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pandas as pd

import quantml
from quantml.clock import periods
from quantml.data import Data
from quantml.errors import InputError, UnknownNameError
from quantml.facts.store import Store
from quantml.records import checksums, journal
from quantml.records.journal import Record

if TYPE_CHECKING:
    from quantml.engine.spec import Spec
    from quantml.records.identity import Identity
    from quantml.results.result import Result

_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn", "xgboost", "statsmodels", "arch")
_ABOUT = ("recorded_at", "title", "file", "parameters", "as_of", "code", "data")


def runs(data: Data | None = None) -> pd.DataFrame:
    """Every recorded run in the store, oldest first, with a row for each (`run`, `model`).

    The columns are `recorded_at` (UTC), `title`, `file`, `parameters`, `as_of`, the `code` hash and the
    `data` fingerprint, then the scores and the return statistics.

    >>> import quantml as qm
    >>> qm.runs(qm.Data("a store in which nothing has run")).empty
    True
    """
    rows = {
        (record["run"], model): {key: record[key] for key in _ABOUT} | numbers
        for record in _read(data)
        for model, numbers in figures(record).items()
    }
    index = pd.MultiIndex.from_tuples(list(rows), names=["run", "model"])
    table = pd.DataFrame(list(rows.values()), index, None if rows else list(_ABOUT))
    numeric = {column: float for column in table if column not in _ABOUT}
    return table.astype(numeric).assign(recorded_at=pd.to_datetime(table["recorded_at"], utc=True))


def compare_runs(*ids: str, data: Data | None = None) -> pd.DataFrame:
    """Runs side by side, a column each: what they were, then each parameter, input and version that differs,
    then every model's figures. The rows are (`part`, `item`). The start of a run's id is enough.
    """
    if not ids:
        raise InputError("Name the runs to compare. `quantml runs` and qm.runs() list them.")
    records = _read(data)
    chosen = {record["run"]: record for record in (_find(records, wanted) for wanted in ids)}

    def side_by_side(parts: Iterable[dict[str, Any]]) -> pd.DataFrame:
        return pd.DataFrame(list(parts), list(chosen), dtype=object).T

    about = [key for key in _ABOUT if key != "parameters"]
    tables = {"run": side_by_side({key: record[key] for key in about} for record in chosen.values())}
    for part in ("parameters", "inputs", "versions"):
        table = side_by_side(record[part] for record in chosen.values())
        tables[part] = table[[len(set(map(str, row))) > 1 or len(row) == 1 for row in table.to_numpy()]]
    by_run = [figures(record) for record in chosen.values()]
    for model in dict.fromkeys(model for models in by_run for model in models):
        tables[f"model {model}"] = side_by_side(models.get(model, {}) for models in by_run)
    return pd.concat({part: table for part, table in tables.items() if len(table)}, names=["part", "item"])


def _read(data: Data | None) -> list[Record]:
    return _with_aliases(journal.read(require_data(data).path / "runs"))


def _with_aliases(records: Sequence[Record], more: dict[str, str] | None = None) -> list[Record]:
    """The records, with today's hashes in those of format version 1 whose study has been recognised."""
    known = {old: new for record in records for old, new in record.get("aliases", {}).items()} | (more or {})

    def renamed(record: Record) -> Record:
        hashes = {key: known.get(record[key], record[key]) for key in ("code", "returns")}
        return (
            record
            | hashes
            | {"trials": {name: known.get(one, one) for name, one in record["trials"].items()}}
        )

    return [renamed(record) if record["format_version"] == 1 else record for record in records]


def require_data(data: Data | None) -> Data:
    """This store, or the default one."""
    if not isinstance(data, Data | None):
        raise InputError(
            f"data takes a qm.Data, not a {type(data).__name__}. For a folder, use qm.Data(path)."
        )
    return Data() if data is None else data


def _find(records: list[Record], wanted: str) -> Record:
    found = [record for record in records if record["run"].startswith(str(wanted).lower())]
    if len(found) != 1:
        raise UnknownNameError(
            f"{len(found) or 'No'} runs have an id that starts with {wanted!r}. `quantml runs` lists them."
        )
    return found[0]


def figures(record: Record) -> dict[str, dict[str, Any]]:
    """By model, its scores and return statistics. `n` counts the scored rows, and `periods` the returns."""
    return {
        model: scores
        | {
            "periods" if key == "n" else key: value
            for key, value in record["performance"].get(model, {}).items()
        }
        for model, scores in record["scores"].items()
        if model != "benchmark"
    }


def run(study: Spec, *, checkpoints: Any = None, **execution: Any) -> Result:
    """See `Study.run`."""
    from quantml.engine import run as running
    from quantml.records.identity import identify

    folder = checkpoint_folder(study) if checkpoints is None else checkpoints or None
    hashes = identify(study)  # first, as the user's code may fill caches or draw random numbers as it runs
    result = running.run(study, checkpoints=folder, **execution)
    if all(source.lens is None for source in study.sources):  # hindsight let in on purpose is no trial
        earlier = recorded(study)
        return informed(result, add(study, hashes, result, earlier), earlier)
    return result


def store_of(study: Spec) -> Path:
    """The store that a study's target comes from."""
    return study.sources[0].store or Data().path


def checkpoint_folder(study: Spec) -> Path:
    """Where a study's finished fits wait, in case it is interrupted."""
    return store_of(study) / "checkpoints"


def recorded(study: Spec) -> list[Record]:
    """Every run in a study's store."""
    return journal.read(store_of(study) / "runs")


def runs_of(study: Spec, hashes: Identity) -> list[Record]:
    """The recorded runs of this very study, whose hashes are given."""
    records = recorded(study)
    known = None
    if any(record["format_version"] == 1 for record in records):
        from quantml.records import version1

        known = version1.aliases(study, hashes)
    return [record for record in _with_aliases(records, known) if record["code"] == hashes.code]


def add(
    study: Spec, hashes: Identity, result: Result, earlier: Sequence[Record], at: datetime | None = None
) -> Record:
    """Record a run, with the hashes that it had in any `earlier` records of format version 1."""
    from quantml.records import identity

    inputs = checksums.by_input(study.sources)
    cut = min((source.cut for source in study.sources if source.cut is not None), default=None)
    record = journal.stamped(
        {
            "run": uuid4().hex[:10],
            "title": study.title,
            "file": study.origin.file,
            "parameters": study.origin.parameters,
            "as_of": None if cut is None else periods.day_text(cut),
            "day": periods.day_text(periods.today()),
            **hashes._asdict(),
            "data": checksums.combined(inputs),
            "inputs": inputs,
            "replacements": _replacements(identity.unpriced(study)),
            "versions": _versions(),
            **_scores(result),
        },
        at,
    )
    if any(one["format_version"] == 1 for one in earlier):
        from quantml.records import version1

        record["aliases"] = version1.recognise(study, record, result.backtests, earlier)
    journal.append(store_of(study) / "runs", record["run"], record)
    return record


def _replacements(study: Spec) -> int:
    """How often the stored history of an input was replaced, as a signal is when it is worked out anew."""
    store = Store(store_of(study))
    return sum(len(store.backups(name)) for name in {source.name for source in study.sources})


def _scores(result: Result) -> dict[str, Any]:
    """A result too short to be scored is still a result."""
    models = result.forecasts.columns.unique(0)
    tables: dict[str, Any] = {"scores": {model: {} for model in models}, "performance": {}}
    for name in tables:
        with suppress(InputError):
            tables[name] = getattr(result, name).to_dict("index")
    return tables


def _versions() -> dict[str, str]:
    versions = {"python": python_version(), "quantml": quantml.__version__}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            loaded = getattr(sys.modules.get(library), "__version__", None)
            versions[library] = loaded or version({"sklearn": "scikit-learn"}.get(library, library))
    return versions


def informed(result: Result, record: Record, records: Sequence[Record]) -> Result:
    """A new result with the trials before it, and a note if its date's data has changed."""
    records = _with_aliases(records, record.get("aliases"))
    return result._with_history(_trials(record, records), _changes(record, records))


def _trials(record: Record, records: Sequence[Record]) -> tuple[float, ...]:
    """The latest Sharpe ratio of each distinct trial. One that never left cash has none, and counts as 0.

    Newer releases and other costs make no new trial, but other values put in place of an input do.
    """
    latest: dict[tuple[str, int], float] = {}
    histories: dict[str, int] = {}
    for other in (one for one in [*records, record] if one["returns"] == record["returns"]):
        history = histories.setdefault(other["data"], other.get("replacements", 0))
        for model, statistics in other["performance"].items():
            if model != "benchmark":
                latest[other["trials"][model], history] = statistics["sharpe"] or 0.0
    return tuple(latest.values())


def _changes(record: Record, records: Sequence[Record]) -> list[str]:
    """A sentence if an earlier run for the same date read other data under the same names."""
    for earlier in records:
        # An upgrade of Python may have hidden the code of a version-1 record, but not its data.
        is_namesake = earlier["format_version"] == 1 and journal.have_same_labels(record, earlier)
        is_same = earlier["code"] == record["code"] or is_namesake
        if is_same and record["as_of"] == (earlier["as_of"] or earlier["day"]):
            changed = [
                name for name, digest in record["inputs"].items() if earlier["inputs"].get(name) != digest
            ]
            if changed:
                return [
                    f"The data as of {record['as_of']} has changed since run {earlier['run']} of "
                    f"{earlier['day']}, so the numbers may differ. New fingerprint: {', '.join(changed)}."
                ]
    return []
