"""Recording a run, and counting the trials that came before it."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from secrets import token_hex
from typing import NamedTuple

import numpy as np

import quantml
from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.data import Data
from quantml.engine.spec import Spec
from quantml.facts.store import Store
from quantml.notes import Note, NoteKind
from quantml.records import checksums, journal, version1
from quantml.records.identity import Identity, unpriced
from quantml.records.journal import Record
from quantml.records.runs import with_aliases
from quantml.results.result import Result
from quantml.results.summary import Summary

_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn", "xgboost", "statsmodels", "arch")


class Run(NamedTuple):
    """A finished run. Take its `hashes` before it starts, as the user's code may fill caches."""

    study: Spec
    hashes: Record
    summary: Summary
    at: datetime | None = None


def store_of(study: Spec) -> Path:
    """Return the store that a study's target comes from."""
    return study.sources[0].store or Data().path


def checkpoint_folder(study: Spec) -> Path:
    """Return the folder that keeps a study's finished fits, in case it is interrupted."""
    return store_of(study) / "checkpoints"


def recorded(study: Spec) -> list[Record]:
    """Return every run in a study's store, with no more figures than it takes to count it as a trial."""
    return journal.read_abridged(store_of(study) / "runs", _as_trial)


def _as_trial(record: Record) -> Record:
    if record["format_version"] == 1:  # which may have to be recognised by its figures
        return record
    sharpes = {model: {"sharpe": own["sharpe"]} for model, own in record["performance"].items()}
    return record | {"scores": {}, "performance": sharpes, "versions": {}}


def runs_of(study: Spec, hashes: Identity) -> list[Record]:
    """Return the recorded runs of the study that has these hashes."""
    records = journal.read(store_of(study) / "runs")
    known = version1.aliases(study, hashes) if _has_version_1(records) else None
    return [record for record in with_aliases(records, known) if record["code"] == hashes.code]


def _has_version_1(records: Sequence[Record]) -> bool:
    return any(record["format_version"] == 1 for record in records)


def add(runs: Sequence[Run], earlier: Sequence[Record]) -> list[Record]:
    """Record runs on the same data, with the hashes that they had in any `earlier` records of format 1."""
    study = runs[0].study
    inputs = checksums.by_input(study.sources)
    cut = min((source.cut for source in study.sources if source.cut is not None), default=None)
    shared = {
        "as_of": None if cut is None else periods.day_text(cut),
        "day": periods.day_text(periods.today()),
        "data": checksums.combined(inputs),
        "inputs": inputs,
        "replacements": _replacements(unpriced(study)),
        "versions": _versions(),
    }
    records, has_version_1 = list[Record](), _has_version_1(earlier)
    for study, hashes, summary, at in runs:
        labels = {"run": token_hex(5), "title": study.title, **study.origin._asdict()}
        figures = {"reach": summary.reach, "scores": summary.scores, "performance": summary.performance}
        records.append(record := journal.stamped(labels, at) | hashes | shared | figures)
        if has_version_1:
            record["aliases"] = version1.recognise(study, record, summary.returns, earlier)
    journal.append(store_of(study) / "runs", records[0]["run"], *records)
    return records


def _replacements(study: Spec) -> int:
    """How often the stored history of an input was replaced, as a signal is when it is worked out anew."""
    store = Store(store_of(study))
    return sum(len(store.backups(name)) for name in {source.panel or source.name for source in study.sources})


def _versions() -> dict[str, str]:
    versions = {"python": python_version(), "quantml": quantml.__version__}
    for library in _LIBRARIES:
        if found := getattr(sys.modules.get(library), "__version__", None) or _installed(library):
            versions[library] = found
    return versions


@cache
def _installed(library: str) -> str | None:
    try:
        return version({"sklearn": "scikit-learn"}.get(library, library))
    except PackageNotFoundError:
        return None


def with_history(result: Result, record: Record, records: Sequence[Record]) -> Result:
    """Return the result with the trials before it, and a note if its date's data has changed."""
    records = with_aliases(records, record.get("aliases"))
    trials, forecast_trials = _trials(record, records), _forecast_trials(record, records)
    return result.with_history(trials, forecast_trials, _changes(record, records))


def _trials(record: Record, records: Sequence[Record]) -> tuple[float, ...]:
    """The latest Sharpe ratio of each distinct trial. One that never left cash has none, and counts as 0."""
    return tuple(_sharpes(_sharing("returns", record, records)).values())


def trials_of_each(own: Sequence[Record], records: Sequence[Record]) -> Iterator[Floats]:
    """Yield the trials of each of a sweep's records, which are among `records`, without a pass for each."""
    records, shared = with_aliases(records), {}
    for record in own:
        if record["returns"] not in shared:
            runs = list(_sharing("returns", record, records))[:-1]
            latest = _sharpes(runs)
            places = {trial: place for place, trial in enumerate(latest)}
            histories = {other["data"]: history for other, history in runs}
            shared[record["returns"]] = np.array(list(latest.values())), places, histories
        ratios, places, histories = shared[record["returns"]]
        ratios = ratios.copy()
        for trial, ratio in _sharpes([(record, histories[record["data"]])]).items():
            ratios[places[trial]] = ratio
        yield ratios


def _sharpes(runs: Iterable[tuple[Record, int]]) -> dict[tuple[str, int], float]:
    return {
        (other["trials"][model], history): statistics["sharpe"] or 0.0
        for other, history in runs
        for model, statistics in other["performance"].items()
        if model != "benchmark"
    }


def _forecast_trials(record: Record, records: Sequence[Record]) -> int:
    """How many distinct models have forecast the same series, whether or not they were traded."""
    runs = _sharing("outcomes", record, records)
    return len({(digest, history) for other, history in runs for digest in other["forecasters"].values()})


def _sharing(key: str, record: Record, records: Sequence[Record]) -> Iterator[tuple[Record, int]]:
    """The runs that share a hash with this one, which comes last, each with the history that it read.

    Newer releases are the same history, but other values put in place of an input are another.
    """
    histories: dict[str, int] = {}
    for other in [*records, record]:
        if other.get(key) == record[key]:
            yield other, histories.setdefault(other["data"], other.get("replacements", 0))


def _changes(record: Record, records: Sequence[Record]) -> list[Note]:
    """A note if an earlier run for the same date read other data under the same names."""
    for earlier in records:
        # An upgrade of Python may have hidden the code of a version-1 record, but not its data.
        is_namesake = earlier["format_version"] == 1 and journal.have_same_labels(record, earlier)
        is_same = earlier["code"] == record["code"] or is_namesake
        if is_same and record["as_of"] == (earlier["as_of"] or earlier["day"]):
            changed = [
                name for name, digest in record["inputs"].items() if earlier["inputs"].get(name) != digest
            ]
            if changed:
                text = (
                    f"The data as of {record['as_of']} has changed since run {earlier['run']} of "
                    f"{earlier['day']}, so the numbers may differ. New fingerprint: {', '.join(changed)}."
                )
                return [Note(NoteKind.CHANGED_DATA, text)]
    return []
