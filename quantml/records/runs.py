"""Listing and comparing the recorded runs."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from quantml.data import Data
from quantml.errors import InputError, UnknownNameError
from quantml.records import journal
from quantml.records.journal import Record

_ABOUT = ("recorded_at", "title", "file", "parameters", "as_of", "code", "data")


def runs(data: Data | None = None) -> pd.DataFrame:
    """List every recorded run in a store, oldest first.

    Parameters
    ----------
    data : Data, optional
        The store; by default `qm.Data()`.

    Returns
    -------
    DataFrame
        Indexed by (`run`, `model`). The columns are `recorded_at` (UTC), `title`, `file`, `parameters`,
        `as_of`, the `code` hash and the `data` fingerprint, then the scores and the return statistics.

    Examples
    --------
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
    """Put recorded runs side by side.

    Parameters
    ----------
    *ids : str
        The runs' ids, as `qm.runs` lists them. The start of an id is enough.
    data : Data, optional
        The store; by default `qm.Data()`.

    Returns
    -------
    DataFrame
        A column for each run, indexed by (`part`, `item`): what the runs were, then each parameter, input and
        library version that differs, then every model's scores and return statistics.

    Examples
    --------
    >>> import quantml as qm
    >>> market = qm.Data()["sample/Mkt"]
    >>> study = qm.Study({}, qm.ahead(market, 1), {"last": market}, qm.month_ends("2010"), title="Last")
    >>> result = study.run()
    >>> qm.compare_runs(qm.runs().index[-1][0]).loc["run", "title"].tolist()
    ['Last']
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
    return with_aliases(journal.read(require_data(data).path / "runs"))


def with_aliases(records: Sequence[Record], more: dict[str, str] | None = None) -> list[Record]:
    """Return the records, with today's hashes in those of format version 1 whose study was recognised."""
    known = {old: new for record in records for old, new in record.get("aliases", {}).items()} | (more or {})

    def renamed(record: Record) -> Record:
        hashes = {key: known.get(record[key], record[key]) for key in ("code", "returns")}
        trials = {model: known.get(digest, digest) for model, digest in record["trials"].items()}
        return record | hashes | {"trials": trials}

    return [renamed(record) if record["format_version"] == 1 else record for record in records]


def require_data(data: Data | None) -> Data:
    """Return this store, or the default one."""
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
    """Return each model's scores and return statistics. `n` counts scored rows, and `periods` returns."""
    by_model = {model: dict(scores) for model, scores in record["scores"].items() if model != "benchmark"}
    for model, numbers in by_model.items():
        for name, value in record["performance"].get(model, {}).items():
            numbers["periods" if name == "n" else name] = value
    return by_model
