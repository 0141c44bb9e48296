"""Finished refits on disk, so that an interrupted run resumes.

A file is named for the model and its code, then for the data, the plan and the installed libraries, so
nothing is reused once any of them changes. Files hold arrays and JSON, never pickles.
"""

import hashlib
import json
import sys
import warnings
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from time import monotonic, time
from typing import Self
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from sklearn import get_config

from quantml.errors import StoreError
from quantml.execution.usercode import fingerprint
from quantml.facts.files import atomic
from quantml.walkforward.fitting import Job, Record, Task
from quantml.walkforward.rows import slices

SAVE_EVERY = 5.0  # seconds
KEEP_SECONDS = 30 * 86_400  # for the files of a run that was never resumed
_SUFFIX = ".refits.npz"


class Checkpoints:
    """The records of a job's finished fits, by their place in the plan, then those of its shared folds.

    As a context manager it loads what was saved, saves if the block is interrupted, and cleans up if it ends.
    """

    def __init__(self, job: Job, folder: Path | None) -> None:
        self.records: dict[int, Record] = {}
        self._job, self._saved_at = job, monotonic()
        self._folder = None if job.keep_models else folder
        self._unsaved: list[int] = []
        if self._folder is not None:
            try:
                self._model_key = fingerprint(job.model)[:24]
            except Exception:  # the user's code holds something, such as a lock, that cannot be compared
                self._folder = None

    def __enter__(self) -> Self:
        """Read what an earlier run of the same job saved. A damaged file's fits are done again."""
        for path in self._files():
            with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), path.open("rb") as file:
                saved = np.load(file, allow_pickle=False)
                details = json.loads(saved["details"].item())
                for k, record in details.items():
                    self.records[int(k)] = Record(**record | {"forecasts": saved[k]})
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        if error_type is None:
            self.remove()
        else:
            self.save()

    def add(self, span: Task, records: list[Record]) -> None:
        """Keep these records, and save those that are new every few seconds."""
        self.records.update(zip(span, records, strict=True))
        self._unsaved.extend(span)
        is_due = monotonic() - self._saved_at > SAVE_EVERY
        if is_due and any(k not in self.records for k in range(len(self._job.plan))):
            self.save()

    def save(self) -> None:
        """Write the unsaved records. A folder that cannot be written costs the checkpoints, not the run."""
        if self._folder is None or not self._unsaved:
            return
        records = {str(k): self.records[k] for k in self._unsaved}
        details = {k: {**vars(record), "forecasts": None} for k, record in records.items()}
        arrays = {k: record.forecasts for k, record in records.items()}
        try:
            with (
                atomic(self._folder / f"{self._key}-{uuid4().hex}{_SUFFIX}") as path,
                path.open("wb") as file,
            ):
                np.savez(file, details=np.array(json.dumps(details).encode()), allow_pickle=False, **arrays)
        except (StoreError, OSError) as error:
            warnings.warn(f"This run cannot be resumed if it is interrupted. {error}", stacklevel=1)
            self._folder = None
        self._unsaved, self._saved_at = [], monotonic()

    def remove(self) -> None:
        """Delete this job's files, and any that were abandoned long ago."""
        if self._folder is None:
            return
        with suppress(OSError):
            own = self._files()
            for path in self._folder.glob(f"*{_SUFFIX}"):
                if path in own or time() - path.stat().st_mtime > KEEP_SECONDS:
                    path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        if self._folder is None:
            return []
        # Hashing the data takes time, so it waits until a file of this model is found.
        candidates = self._folder.glob(f"{self._model_key}-*{_SUFFIX}")
        return [path for path in candidates if path.name.startswith(self._key)]

    @cached_property
    def _key(self) -> str:
        plan, rows = self._job.plan, self._job.plan.rows
        schedule = [getattr(plan, field.name) for field in fields(plan) if field.name != "rows"]
        is_panel = isinstance(rows.index, pd.MultiIndex)
        levels, codes = (rows.index.levels, rows.index.codes) if is_panel else ([rows.index], [])
        names = [list(map(str, level)) for level in (rows.columns, *levels)]
        arrays = [
            rows.day,
            rows.X,
            *codes,
            *(getattr(rows.labels, field.name) for field in fields(rows.labels)),
        ]
        layouts = [(array.shape, array.dtype.str) for array in arrays]
        output = get_config()["transform_output"]
        digest = hashlib.sha256(fingerprint((schedule, names, layouts, output, _environment())).encode())
        for array in arrays:
            for block in slices(len(array), 4096):
                digest.update(np.ascontiguousarray(array[block]).data)
        return f"{self._model_key}-{digest.hexdigest()[:24]}"


def _environment() -> list[object]:
    """The versions of Python and of every library, and our own source, which a checkout changes in place."""
    from importlib.metadata import distributions

    package = Path(__file__).parents[1]
    sources = [path for part in ("facts", "models", "walkforward") for path in (package / part).rglob("*.py")]
    metadata = (library.metadata for library in distributions())
    versions = sorted({f"{about['Name']} {about['Version']}" for about in metadata})
    return [sys.version, versions, [path.read_bytes() for path in sorted(sources)]]
