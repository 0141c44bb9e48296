"""The store: a folder with one Parquet file per name, which only ever gains knowledge."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from quantml.clock import periods
from quantml.errors import InputError, StoreError, UnknownNameError, suggest
from quantml.facts import gaps, levels, parquet, splicing
from quantml.facts.files import atomic, flush
from quantml.facts.levels import Priced
from quantml.facts.merge import count_news, merge, overwrite
from quantml.facts.table import Facts

MAX_NAME_LENGTH = 200
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Change:
    """What one write did to one name: `added` of its `rows` are new.

    `open_joints` counts the places in it where two files of prices could not be joined.
    """

    name: str
    added: int
    rows: int
    replaced: bool = False
    open_joints: int = 0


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
        if not isinstance(name, str):
            raise _invalid(name)
        return _file(self._facts, name)

    def stamp(self, name: str) -> tuple[int, int, int] | None:
        """What changes whenever a name is written; None if it is not stored."""
        file = self.file(name)
        stat = file.stat() if file.is_file() else None
        return stat and (stat.st_ino, stat.st_mtime_ns, stat.st_size)

    def read(self, name: str) -> Facts:
        """The facts stored under a name."""
        return parquet.read(self._stored_file(name))

    def header(self, name: str) -> dict[str, Any]:
        """A name's frequency, info and summary, without reading its rows."""
        return parquet.read_header(self._stored_file(name))

    def is_early(self, name: str) -> bool:
        """Whether a name holds rows that the first release stored, whose importer checked less."""
        return name in self and not self.header(name).get("checked")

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
        with self._locked(), ExitStack() as pending, ThreadPoolExecutor(2) as pool:
            spellings = self._new_spellings(list(files))
            # New names are only written, which takes little memory and lets another thread run.
            each = pool.map if len(files) > 1 and not any(map(Path.exists, files.values())) else map
            changes = list(each(lambda name: self._stage(pending, name, tables[name], replace, today), files))
            for entry, spelling in spellings.items():
                entry.parent.mkdir(exist_ok=True)
                entry.write_text(spelling, "utf-8")
            return changes

    def _stage(self, pending: ExitStack, name: str, new: Facts, replace: bool, today: int) -> Change:
        if not len(new) and name not in self and not isinstance(new, Priced):
            raise InputError(f"{name} holds no values, so there is nothing to store. Check the input.")
        replaced = replace and name in self and len(new) > 0
        old = self._backed_up(name) if replaced else self.read(name) if name in self else None
        if isinstance(new, Priced):
            merged, whole = splicing.extend(
                name, old, self._piece(name, old), new, today, overwriting=replaced
            )
            with _staged(pending, self._levels_file(name)) as scratch:
                levels.write(scratch, whole, parquet.checksum(merged) if len(merged) else None)
        else:
            merged = new if old is None else overwrite(old, new) if replaced else merge(name, old, new, today)
        is_fresh = old is None or replaced
        added = len(new if replaced else merged) if old is None or replaced else count_news(old, merged)
        if len(merged) and (
            is_fresh or added or (old and (merged.info, len(merged)) != (old.info, len(old)))
        ):
            is_whole = old is None or (replaced and len(merged) == len(new))
            with _staged(pending, self.file(name)) as scratch:
                parquet.write(scratch, name, merged, not is_whole and self.is_early(name))
        return Change(name, added, len(merged), replaced, len(gaps.open_joints(merged)[0]))

    def _backed_up(self, name: str) -> Facts | None:
        """Copy a name's file to replaced/, and read it. Replacing is the remedy for a damaged one."""
        file = self.file(name)
        stamp = datetime.now().strftime("%Y%m%dT%H%M%S%f")
        with atomic(self.path / "replaced" / stamp / file.relative_to(self._facts)) as backup:
            shutil.copyfile(file, backup)
        try:
            return self.read(name)
        except parquet.DamagedError:
            return None

    def _levels_file(self, name: str) -> Path:
        return self.path / "levels" / self.file(name).relative_to(self._facts).with_suffix(".npz")

    def _piece(self, name: str, old: Facts | None) -> Priced | None:
        """The stored returns with the levels that were kept for them."""
        kept = levels.read(self._levels_file(name), None if old is None else parquet.checksum(old))
        return splicing.stored_piece(old, kept)

    def _new_spellings(self, names: list[str]) -> dict[Path, str]:
        """Refuse names that differ only in case, which would share a file or folder on Windows and macOS.

        So that an add need not list the store, .spellings/ has a file for each name and folder, which is
        found by its lower case and holds its spelling. This gives the files that it lacks.
        """
        index, lacking = self.path / ".spellings", {}
        taken: dict[str, str] = {}
        for name in (*(() if index.is_dir() else self.names()), *names):
            for part in (*(name[: slash.end()] for slash in re.finditer("/", name)), name):
                if part.lower() not in taken:
                    entry = index / sha256(part.lower().encode()).hexdigest()[:32]
                    known = entry.read_text("utf-8") if entry.is_file() else ""
                    if known != part and not (known.lower() == part.lower() and self._holds(known)):
                        known = lacking[entry] = part
                    taken[part.lower()] = known
                if (twin := taken[part.lower()]) != part and name in names:
                    raise InputError(
                        f"{part!r} differs from {twin!r} only in letter case. Use that or another name."
                    )
        return lacking

    def _holds(self, part: str) -> bool:
        """Whether this name, or any in this folder, is stored."""
        file = self.file(part.rstrip("/"))
        return any(file.with_suffix("").rglob("*.parquet")) if part.endswith("/") else file.is_file()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock  # slow to import, and only writers need it

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock").acquire()
        except OSError as error:
            raise StoreError(f"The store {self.path} cannot be written ({error}). Name another.") from error
        with lock:
            mark = self.path / ".writing"
            for folder in ("facts", "levels", "replaced") if mark.exists() else ():
                for leftover in (self.path / folder).rglob(".*.partial"):  # of a writer that was killed
                    leftover.unlink()
            try:
                mark.touch()
                yield
            except OSError as error:
                raise StoreError(
                    f"The store {self.path} cannot be written ({error}). Check its disk."
                ) from error
            finally:
                mark.unlink(missing_ok=True)


@contextmanager
def _staged(pending: ExitStack, path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once all that is pending is written."""
    scratch = pending.enter_context(atomic(path))
    yield scratch
    flush(scratch)  # so that a full disk shows before any name takes its new file


@lru_cache(maxsize=1024)
def _file(folder: Path, name: str) -> Path:
    parts = name.split("/")
    if any(part.strip() in ("", ".", "..") or "\\" in part or not part.isprintable() for part in parts):
        raise _invalid(name)
    encoded = [_encode(part) for part in parts]
    if len("/".join(encoded)) > MAX_NAME_LENGTH:
        raise InputError(f"The name {name[:40]!r}... is over {MAX_NAME_LENGTH} characters. Shorten it.")
    return folder.joinpath(*encoded[:-1], encoded[-1] + ".parquet")


def _invalid(name: object) -> InputError:
    return InputError(f"{name!r} is not a valid name. Write it as source/field, such as 'my/sales'.")


def _encode(part: str) -> str:
    encoded = quote(part, safe="").replace(".", "%2E")
    return f"%{ord(part[0]):02X}{part[1:]}" if _WINDOWS_DEVICES.fullmatch(part) else encoded
