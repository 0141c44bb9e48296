"""Building one study again and again, with nothing carried over from one build to the next."""

import io
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, MethodType

import numpy as np

from quantml.data import Data
from quantml.engine.spec import Spec
from quantml.errors import InputError
from quantml.execution.usercode import is_users, variables
from quantml.facts.table import Facts
from quantml.features.expressions import Lens
from quantml.proof.sandbox import Build
from quantml.study import files
from quantml.study.files import StudySource


@dataclass(eq=False)
class Rebuilder:
    """Builds the study of a function or file in a sandbox of `data`, executing a file anew each time.

    With `horizon`, a study that lists several is built at that one.
    """

    source: StudySource
    data: Data
    scratch: Path
    derived: frozenset[str] = frozenset()
    downloads: dict[str, Facts] = field(default_factory=dict)
    horizon: int | None = None

    def first(self) -> tuple[Spec, Build]:
        """Build on all the data, and learn which stored names the study would make itself if absent."""
        study, build = self.build()
        if build.asked:
            self.derived, remade = frozenset(build.asked), set[str]()
            with suppress(Exception):  # it needs what it asked for, and cannot make it
                remade = self.build()[1].added
            self.derived &= remade
        return self.build() if self.derived else (study, build)

    def build(self, cut: int | None = None, lens: Lens | None = None) -> tuple[Spec, Build]:
        """Build on the data up to the day `cut`, seen through `lens`."""
        build = Build(cut, lens, self.scratch, self.derived, self.downloads)
        with build.around(self.data) as sandbox, _quiet_and_seeded(), self._uncached():
            study: Spec = files.build(files.load(self.source), sandbox)
        return study.by_horizon()[
            self.horizon
        ] if study.target.horizons and self.horizon is not None else study, build

    @contextmanager
    def _uncached(self) -> Iterator[None]:
        """Caches are emptied afterwards too, or the user's next run would meet truncated values."""
        caches = [value for value in surroundings(self.source).values() if hasattr(value, "cache_clear")]
        for cache in caches:
            cache.cache_clear()
        try:
            yield
        finally:
            for cache in caches:
                cache.cache_clear()
            for name in _modules_beside(self.source):
                del sys.modules[name]


@contextmanager
def rebuilder(source: StudySource, data: Data | str | os.PathLike[str] | None) -> Iterator[Rebuilder]:
    """Yield a `Rebuilder`. Meanwhile the modules beside a study file are imported anew for each build."""
    if not isinstance(data, Data | str | os.PathLike | None):
        raise InputError(f"data= takes a qm.Data or the folder of a store, not a {type(data).__name__}.")
    set_aside = {name: sys.modules.pop(name) for name in _modules_beside(source)}
    try:
        with TemporaryDirectory() as scratch:
            yield Rebuilder(source, data if isinstance(data, Data) else Data(data), Path(scratch))
    finally:
        sys.modules.update(set_aside)


def _modules_beside(file: StudySource) -> list[str]:
    """The loaded modules that a study file could import because they lie beside it."""
    if not isinstance(file, str | os.PathLike) or not Path(file).is_file():
        return []
    folder = Path(file).absolute().parent
    tops = {path.stem for path in folder.iterdir()} & sys.modules.keys()
    names = [name for name in list(sys.modules) if name.partition(".")[0] in tops] if tops else []
    paths = {name: getattr(sys.modules[name], "__file__", None) for name in names if is_users(name)}
    return [name for name, path in paths.items() if path and Path(path).is_relative_to(folder)]


def surroundings(function: StudySource) -> dict[str, object]:
    """Return by name the globals, closures and defaults of a function and of its helpers."""
    found: dict[str, object] = {}
    pending: list[tuple[str, object]] = [("study", function)] if callable(function) else []
    seen: set[int] = set()
    while pending:
        name, value = pending.pop()
        if id(value) in seen or (callable(value) and not _is_users(value)):
            continue
        seen.add(id(value))
        found[name if name not in found else f"{name} ({len(found)})"] = value
        pending += _parts(name, value)
    return found


def _is_users(function: object) -> bool:
    return isinstance(function, partial) or is_users(getattr(function, "__module__", None))


def _parts(name: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, partial):
        return [*((name, part) for part in (value.func, *value.args)), *value.keywords.items()]
    if isinstance(value, MethodType):
        return [(name, value.__func__)]
    if not isinstance(value, FunctionType):
        return [(name, value.__wrapped__)] if callable(value) and hasattr(value, "__wrapped__") else []
    return list(variables(value).items())


@contextmanager
def _quiet_and_seeded() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
