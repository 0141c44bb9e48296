"""The store: a folder with one Parquet file per name, which only ever gains knowledge."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import FileLock

from quantml.clock import periods
from quantml.errors import InputError, StoreError, UnknownNameError, suggest
from quantml.facts import parquet
from quantml.facts.files import atomic, flush
from quantml.facts.merge import count_news, merge, overwrite
from quantml.facts.table import Facts

MAX_NAME_LENGTH = 200
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Change:
    """What one write did to one name: `added` of its `rows` are new."""

    name: str
    added: int
    rows: int
    replaced: bool = False


class Store:
    """Facts by name, under `path`: by default QUANTML_DATA, else ./data_cache."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("QUANTML_DATA") or "data_cache").expanduser().absolute()
        if self.path.is_file():
            raise StoreError(f"The store {self.path} is a file. Name a folder.")
        self._facts = self.path / "facts"

    def names(self) -> list[str]:
        """Every stored name, sorted."""
        files = (file.relative_to(self._facts).with_suffix("") for file in self._facts.rglob("[!.]*.parquet"))
        return sorted(unquote(file.as_posix()) for file in files)

    def __contains__(self, name: str) -> bool:
        return self.file(name).is_file()

    def file(self, name: str) -> Path:
        """Where a name is kept. Each part is percent-encoded, so that none can lead out of the store."""
        parts = name.split("/") if isinstance(name, str) else [""]
        if any(part.strip() in ("", ".", "..") or "\\" in part or not part.isprintable() for part in parts):
            raise InputError(f"{name!r} is not a valid name. Write it as source/field, such as 'my/sales'.")
        encoded = [_encode(part) for part in parts]
        if len("/".join(encoded)) > MAX_NAME_LENGTH:
            raise InputError(f"The name {name[:40]!r}... is over {MAX_NAME_LENGTH} characters. Shorten it.")
        return self._facts.joinpath(*encoded[:-1], encoded[-1] + ".parquet")

    def read(self, name: str) -> Facts:
        """The facts stored under a name."""
        return parquet.read(self._stored_file(name))

    def header(self, name: str) -> dict[str, Any]:
        """A name's frequency, info and summary, without reading its rows."""
        return parquet.read_header(self._stored_file(name))

    def backups(self, name: str) -> list[Path]:
        """The former files of a name, one for each time that it was replaced, oldest first."""
        return sorted(self.path.glob(f"replaced/*/{self.file(name).relative_to(self._facts).as_posix()}"))

    def _stored_file(self, name: str) -> Path:
        if name not in self:
            raise UnknownNameError(
                f"The store {self.path} has no {name!r}.{suggest(name, self.names())} Import it first."
            )
        return self.file(name)

    def add(
        self, tables: Mapping[str, Facts], *, replace: bool = False, today: int | None = None
    ) -> list[Change]:
        """Merge facts into the store. If any of them is refused or cannot be written, none is stored.

        With `replace`, they take the place of the stored history of their entities, and the former file is
        kept under replaced/. `today` dates the revisions of values that have no date of their own.
        """
        today = periods.today() if today is None else today
        files = {name: self.file(name) for name in tables}
        with self._locked(), ExitStack() as pending:
            self._refuse_case_twins(list(files))
            return [self._stage(pending, name, tables[name], replace, today) for name in files]

    def _stage(self, pending: ExitStack, name: str, new: Facts, replace: bool, today: int) -> Change:
        if not len(new) and name not in self:
            raise InputError(f"{name} holds no values, so there is nothing to store. Check the input.")
        old, merged = None, new
        replaced = replace and name in self and len(new) > 0
        if replaced:
            merged = self._overwritten(name, new)
        elif name in self:
            old = self.read(name)
            merged = merge(name, old, new, today)
        added = len(new) if old is None else count_news(old, merged)
        if old is None or added or merged.info != old.info:
            scratch = pending.enter_context(atomic(self.file(name)))
            parquet.write(scratch, name, merged)
            flush(scratch)  # so that a full disk shows before any name takes its new file
        return Change(name, added, len(merged), replaced)

    def _overwritten(self, name: str, new: Facts) -> Facts:
        file = self.file(name)
        stamp = datetime.now().strftime("%Y%m%dT%H%M%S%f")
        with atomic(self.path / "replaced" / stamp / file.relative_to(self._facts)) as backup:
            shutil.copyfile(file, backup)
        try:
            return overwrite(self.read(name), new)
        except parquet.DamagedError:  # replacing is the remedy for a damaged file
            return new

    def _refuse_case_twins(self, names: list[str]) -> None:
        """Two such names would share a file or folder on Windows and macOS."""
        taken: dict[str, str] = {}
        for name in (*self.names(), *names):
            folders = [name[: slash.end()] for slash in re.finditer("/", name)]
            for part in (*folders, name):
                twin = taken.setdefault(part.lower(), part)
                if twin != part and name in names:
                    raise InputError(
                        f"{part!r} differs from {twin!r} only in letter case. Use that or another name."
                    )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire()
        except OSError as error:
            raise StoreError(f"The store {self.path} cannot be written ({error}). Name another.") from error
        with lock:
            for folder in (self._facts, self.path / "replaced"):
                for leftover in folder.rglob(".*.partial"):  # of a writer that was killed
                    leftover.unlink()
            yield


def _encode(part: str) -> str:
    encoded = quote(part, safe="").replace(".", "%2E")
    return f"%{ord(part[0]):02X}{part[1:]}" if _WINDOWS_DEVICES.fullmatch(part) else encoded
