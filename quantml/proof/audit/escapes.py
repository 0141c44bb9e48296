"""The ways in which a study can get at data that truncation does not reach."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

import pandas as pd

from quantml.data import Data
from quantml.engine.spec import Spec
from quantml.execution.usercode import is_users, names_in
from quantml.features.feature import Feature
from quantml.proof.audit.findings import Finding
from quantml.proof.rebuilder import surroundings
from quantml.proof.sandbox import WatchedSource
from quantml.study.files import StudySource

_opened: ContextVar[dict[str, None] | None] = ContextVar("opened", default=None)
# These reach files and databases from compiled code, where no hook sees them.
_READERS = {
    "read_parquet",
    "scan_parquet",
    "read_feather",
    "read_orc",
    "read_hdf",
    "read_sql",
    "duckdb",
    "polars",
}
_REMEDY = "so the audit cannot truncate it. Store such data with its dates, and take it from `data`."


@contextmanager
def watching() -> Iterator[dict[str, None]]:
    """Yield the files and connections that the user's code opens meanwhile, through Python."""
    _listen()
    opened: dict[str, None] = {}
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_record_open)  # a hook cannot be removed, so there is only ever one


def _record_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "sqlite3.connect", "socket.connect") or (opened := _opened.get()) is None:
        return
    hook = inspect.currentframe()
    if hook is None or not _is_by_user(hook.f_back):
        return
    if event == "socket.connect":
        opened["a network connection"] = None
    elif isinstance(arguments[0], str | os.PathLike) and not (event == "open" and arguments[2] & os.O_WRONLY):
        path = Path(arguments[0])
        # Libraries read these for themselves, as pandas does to count the cores.
        is_system = "zoneinfo" in path.parts or any(map(path.is_relative_to, ("/sys", "/proc")))
        if path.suffix not in (".py", ".pyc") and not is_system and path.is_file():
            opened[str(path)] = None


def _is_by_user(frame: FrameType | None) -> bool:
    """Whether the user's code is behind this call, with neither an import nor quantml in between."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in ("quantml", "importlib", "threadpoolctl"):
            return False
        if is_users(module):
            return True
        frame = frame.f_back
    return False


def escapes(source: StudySource, study: Spec, opened: dict[str, None]) -> list[Finding]:
    """Return what the study took from elsewhere than the store that it was handed."""
    outside = Data | Feature | pd.DataFrame | pd.Series
    variables = [name for name, value in surroundings(source).items() if isinstance(value, outside)]
    features = dict.fromkeys(leaf.name for leaf in study.sources if not isinstance(leaf, WatchedSource))
    readers = [] if opened else sorted(_READERS.intersection(_names_used(source)))
    noun, made_outside = ("variable", variables) if variables else ("feature", list(features))
    causes = [(name, f"The study reads data through {name}") for name in readers]
    causes += [(name, f"The {noun} {name} was made outside study(data)") for name in made_outside]
    return [*files(opened), *(Finding("escape", name, f"{cause}, {_REMEDY}") for name, cause in causes)]


def files(opened: dict[str, None]) -> list[Finding]:
    """Return the first few files and connections that the user's code opened."""
    return [Finding("escape", name, f"The study opens {name} itself, {_REMEDY}") for name in list(opened)[:5]]


def _names_used(source: StudySource) -> list[str]:
    """The names in a study's own code."""
    if not callable(source):
        return names_in(compile(Path(source).read_bytes(), source, "exec"))
    functions = (value for value in surroundings(source).values() if isinstance(value, FunctionType))
    return [name for function in functions for name in names_in(function.__code__)]
