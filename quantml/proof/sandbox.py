"""A store for rebuilding a study in: it may be truncated, it is watched, and nothing reaches the disk."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from quantml.clock import periods
from quantml.data import STAND_IN, Data
from quantml.errors import InputError
from quantml.execution.cache import Trust, trusting
from quantml.facts.build import stack
from quantml.facts.merge import merge, overwrite
from quantml.facts.store import Change, Store
from quantml.facts.table import Facts
from quantml.facts.timeline import Timeline
from quantml.features.expressions import Lens, Source
from quantml.sources import registry

_current: ContextVar[Build] = ContextVar("build")


@dataclass(eq=False)
class Build:
    """One build of a study: how its stores look, and what it did with them.

    `derived` are stored names that the study makes itself unless it finds them, so it is told that they are
    absent. `scratch` takes the records of any study that is run meanwhile.
    """

    cut: int | None = None
    lens: Lens | None = None
    scratch: Path | None = None
    derived: frozenset[str] = frozenset()
    downloads: dict[str, Facts] = field(default_factory=dict)
    written: dict[str, Facts] = field(default_factory=dict)
    asked: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    has_read: bool = False

    @contextmanager
    def around(self, data: Data) -> Iterator[Data]:
        """Yield the sandbox of `data`. Any store that is opened meanwhile is a sandbox too."""
        build, stand_in = _current.set(self), STAND_IN.set(Sandbox)
        try:
            with trusting(Trust.NONE):  # or a study that is run inside would not be seen to read values
                yield Sandbox.over(data)
        finally:
            _current.reset(build)
            STAND_IN.reset(stand_in)


@dataclass(frozen=True, eq=False, repr=False)
class WatchedSource(Source):
    """A source that tells its build when values are read from it."""

    build: Build = field(default_factory=Build)

    @cached_property
    def timeline(self) -> Timeline:
        self.build.has_read = True
        return Timeline(self.facts, self.view)


class _Overlay(Store):
    """The store on disk, under what the study has written and downloaded, which stays in memory."""

    def __init__(self, path: os.PathLike[str], build: Build) -> None:
        super().__init__(path)
        self._build = build

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or name in self._build.written or name in self._build.downloads

    def names(self) -> list[str]:
        return sorted({*super().names(), *self._build.written, *self._build.downloads})

    def read(self, name: str) -> Facts:
        held = self._build.downloads | self._build.written
        return held[name] if name in held else super().read(name)

    def add(
        self, tables: Mapping[str, Facts], *, replace: bool = False, today: int | None = None
    ) -> list[Change]:
        written = self._build.written
        for name, new in tables.items():
            if name in written:
                today = periods.today() if today is None else today
                new = overwrite(written[name], new) if replace else merge(name, written[name], new, today)
            elif not len(new):
                raise InputError(f"{name} holds no values, so there is nothing to store. Check the input.")
            elif name in self and not replace:
                new = _after(self.read(name), new)
            written[name] = new
        return [Change(name, len(new), len(written[name])) for name, new in tables.items()]


def _after(stored: Facts, new: Facts) -> Facts:
    """`new`, led by the stored periods before it. The others may be an earlier run's, made with hindsight."""
    earlier = stored.take(stored.period < new.period.min())
    is_alike = stored.freq == new.freq and (stored.entities is None) == (new.entities is None)
    return stack([earlier, new], new.info) if is_alike and len(earlier) else new


class Sandbox(Data):
    """What `study(data)` is handed in a build."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(path)
        self._join()

    @classmethod
    def over(cls, data: Data) -> Sandbox:
        """Return a sandbox with the same cut and simulated market as `data`."""
        sandbox = object.__new__(cls)
        vars(sandbox).update(vars(data))
        cls._join(sandbox)
        return sandbox

    def _join(self) -> None:
        build = _current.get()
        self._build, self._store = build, _Overlay(self.path, build)
        self._cut = min((day for day in (self._cut, build.cut) if day is not None), default=None)
        self._lens = build.lens or self._lens
        self._made = {}  # so that each table is cut once a build

    def __contains__(self, name: str) -> bool:
        found = super().__contains__(name)
        if found and name not in self._build.written:
            self._build.asked.add(name)
            return name not in self._build.derived
        return found

    def add(self, name: str, *args: Any, **options: Any) -> Change:
        self._build.added.add(name)
        return super().add(name, *args, **options)

    def fetch(self, *names: str, replace: bool = False) -> list[Change]:
        """Nothing is refreshed, since every build must see the same history."""
        for name in names:
            if name not in self._store:
                found = registry.fetch(name, Store(self.path))
                self._build.downloads.update({key: found[key] for key in found if key not in self._store})
        return []

    def facts(self, name: str) -> pd.DataFrame:
        self._build.has_read = True
        return super().facts(name)

    def _new_source(self, **settings: Any) -> Source:
        return WatchedSource((), store=self._build.scratch, build=self._build, **settings)

    def _facts(self, name: str) -> Facts:
        if isinstance(name, str) and (name in self._build.written or name in self._build.downloads):
            return self._store.read(name)
        return super()._facts(name)
