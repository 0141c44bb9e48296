"""Finished work, kept in this process by the content of what it was made from.

1. A key is made of a computation's inputs, if `content` is sure of them all.
2. Work that is found under it is handed back, and its warnings are given again.
3. New work is kept unless it proves to have a state: it drew random numbers, or changed its own inputs.
4. Past the memory limit, what has gone unused for longest is dropped.
"""

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from quantml.clock import periods
from quantml.errors import InputError
from quantml.execution.content import ContentHasher

SETTING, DEFAULT_MB = "QUANTML_CACHE_MB", 256
_OVERHEAD = 2000  # bytes of any entry beside its value


class Trust(IntEnum):
    """Whose work may be reused."""

    NONE = 0
    LIBRARIES = 1
    ALL = 2


class Entry(NamedTuple):
    value: Any
    size: int
    warned: Sequence[warnings.WarningMessage]


_entries: OrderedDict[str, Entry] = OrderedDict()
_lock = threading.Lock()
_used = 0
_trust: ContextVar[Trust] = ContextVar("trust", default=Trust.ALL)


@contextmanager
def trusting(level: Trust) -> Iterator[None]:
    """Meanwhile, neither keep nor reuse any work beyond this level."""
    token = _trust.set(min(level, _trust.get()))
    try:
        yield
    finally:
        _trust.reset(token)


def limit() -> float:
    """Return the bytes that may be kept."""
    text = os.environ.get(SETTING) or str(DEFAULT_MB)
    if not text.isdecimal():
        raise InputError(f"{SETTING} is {text!r}. Give whole megabytes, such as {DEFAULT_MB}, or 0 for none.")
    return int(text) * 1e6


def has_room(size: float) -> bool:
    """Return whether work of this many bytes would be kept. None may take over half the memory."""
    return _trust.get() > Trust.NONE and size + _OVERHEAD <= limit() / 2


def used() -> int:
    """Return the bytes that are kept now."""
    return _used


def clear() -> None:
    """Drop all that is kept."""
    _shrink(0)


def _shrink(most: float) -> None:
    global _used
    with _lock:
        while _used > most:
            _used -= _entries.popitem(last=False)[1].size


@dataclass(frozen=True, eq=False)
class Key:
    """The digest of some inputs."""

    digest: str
    has_user_code: bool
    inputs: object
    hasher: type[ContentHasher]

    @classmethod
    def of(cls, inputs: object, hasher: ContentHasher) -> "Key | None":
        """Return the key of these inputs; None if their work must not be reused."""
        try:
            digest = f"{hasher(inputs)} {periods.today()}"
        except Exception:  # the user's objects may raise anything when they are inspected
            return None
        if _trust.get() < (Trust.ALL if hasher.has_user_code else Trust.LIBRARIES):
            return None
        return cls(digest, hasher.has_user_code, inputs, type(hasher))

    def find(self) -> Entry | None:
        """Return the work that is kept under this key."""
        with _lock:
            if (entry := _entries.get(self.digest)) is not None:
                _entries.move_to_end(self.digest)
        return entry

    def keep(self, value: object, size: int, warned: Sequence[warnings.WarningMessage] = ()) -> None:
        """Keep a value of this many bytes, unless making it changed what the user's code reads."""
        global _used
        again = Key.of(self.inputs, self.hasher()) if self.has_user_code else self
        if again is None or again.digest != self.digest or not has_room(size):
            return
        entry = Entry(value, size + _OVERHEAD, warned)
        with _lock:
            earlier = _entries.pop(self.digest, None)
            _entries[self.digest] = entry
            _used += entry.size - (0 if earlier is None else earlier.size)
        _shrink(limit())


@dataclass(eq=False)
class Effects:
    """What some work did besides giving its value."""

    warned: list[warnings.WarningMessage]
    drew: bool = False  # from NumPy's global generator, as a library's function does when it has no seed


@contextmanager
def watched() -> Iterator[Effects]:
    """Yield the effects of the block, which are complete once it ends. Its warnings are given then."""
    effects, before = Effects([]), _chance()
    try:
        with warnings.catch_warnings(record=True) as effects.warned:
            yield effects
    finally:
        warn_again(effects.warned)
    effects.drew = _chance() != before


def warn_again(warned: Sequence[warnings.WarningMessage]) -> None:
    """Give recorded warnings, from the places at which they arose."""
    for one in warned:
        warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)


def _chance() -> tuple[object, ...]:
    state = np.random.get_state(legacy=False)
    return tuple(np.asarray(part).tobytes() for part in (*state["state"].values(), state["has_gauss"]))
