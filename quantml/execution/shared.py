"""Settings that a bound function still shares with the rest of the program, and so must not change.

Binding cannot copy the user's classes and modules, nor the globals that their code reads. A loop over
`Config.window` would give every function the last value, so that is refused.

1. On binding, note what each shared object that the function can reach holds.
2. What changes while such a function runs, as a counter or a cache does, is its own, and no setting.
3. If anything else differs from the note, the function's result is refused.
"""

import weakref
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property
from operator import is_
from types import CellType
from typing import Any

import numpy as np

from quantml.errors import InputError
from quantml.execution.reach import TABLES, Reached, attributes_of, reached
from quantml.execution.usercode import fingerprint

_ABSENT, _KEYS, _WHOLE = object(), object(), object()  # no value; which keys a dict has; all that it holds


class _Holder:
    """A shared object, with what all that watch it know: its `scratch` keys, and a table's last copy."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.scratch: set[Hashable] = set()
        self.copy: Any = None


class _Watch:
    """What one object held when a function was bound."""

    def __init__(self, place: Reached) -> None:
        self._place = place
        self._holder = _holders.setdefault((id(place.value), place.is_attributes), _Holder(place.value))
        self.then = self.read()

    def read(self) -> dict[Any, Any]:
        """By key, what it holds now. Attributes that the code does not name are left out."""
        holder, (_, value, is_attributes, names) = self._holder, self._place
        if _WHOLE in holder.scratch:
            return {}
        if is_attributes:
            held = attributes_of(value)
            return {name: held[name] for name in (held if names is None else names) if name in held}
        if isinstance(value, dict):
            return {key: value[key] for key in self.then if key in value} if self._grows else dict(value)
        if isinstance(value, TABLES):
            if holder.copy is None or not _is_same_table(holder.copy, value):
                holder.copy = copy(value) if isinstance(value, np.ndarray) else value.copy()
            return {_WHOLE: holder.copy}
        if isinstance(value, CellType):
            return {_WHOLE: value.cell_contents if value != CellType() else _ABSENT}
        return {_WHOLE: tuple(value)}

    @property
    def _grows(self) -> bool:
        return _KEYS in self._holder.scratch and hasattr(self, "then")

    def excuse(self, before: dict[Any, Any], after: dict[Any, Any]) -> None:
        """Take what differs between two readings as the function's own."""
        for key in _replaced(before, after):
            self._holder.scratch |= {key, self._kind(key, before, after)}

    def change(self, now: dict[Any, Any]) -> str | None:
        """The name of a setting that is not as it was."""
        for key in _replaced(self.then, now):
            if {key, self._kind(key, self.then, now)} & self._holder.scratch:
                continue
            label, value, is_attributes, _ = self._place
            if is_attributes and isinstance(getattr(type(value), key, None), cached_property):
                continue
            if not _is_equal(self.then.get(key, _ABSENT), now.get(key, _ABSENT)):
                return label if key is _WHOLE else label + (key if is_attributes else f"[{key!r}]")
        return None

    def _kind(self, key: Hashable, old: dict[Any, Any], new: dict[Any, Any]) -> Hashable:
        """All the keys that come to a dict, or leave it, are one change."""
        is_dict = not self._place.is_attributes and key is not _WHOLE
        return _KEYS if is_dict and (key in old) != (key in new) else key


_holders = weakref.WeakValueDictionary[tuple[int, bool], _Holder]()
_watched: dict[int, list[_Watch]] = {}  # by the id of a bound callable, while it lives
_kept: list[object] = []  # objects with slots, whose end cannot be seen


def watch(function: object, original: object, copies: Collection[int]) -> None:
    """Note what a bound callable reaches, but for its own `copies`, given by their ids."""
    if watches := _watched.get(id(original)) or list(map(_Watch, reached(function, copies))):
        _watched[id(function)] = watches
        try:
            weakref.finalize(function, _watched.pop, id(function), None)
        except TypeError:
            _kept.append(function)


def has_changed(function: object) -> bool:
    """Whether anything that a bound callable shares, and is not known to change itself, has changed."""
    return any(one.change(one.read()) for one in _watched.get(id(function), ()))


def require_unchanged(function: object) -> None:
    """Refuse a callable whose shared settings have changed since it was bound."""
    for one in _watched.get(id(function), ()):
        _refuse(function, one.change(one.read()))


@contextmanager
def running(function: object) -> Iterator[None]:
    """Run a bound callable in this block. Afterwards, refuse it if it read a setting that had changed."""
    readings = [(one, one.read()) for one in _watched.get(id(function), ())]
    try:
        yield
    finally:
        for one, before in readings:
            one.excuse(before, one.read())
    for one, before in readings:
        _refuse(function, one.change(before))


def _refuse(function: object, setting: str | None) -> None:
    if setting is not None:
        name = getattr(function, "__name__", type(function).__name__)
        raise InputError(
            f"{setting} has changed since the function {name}, which reads it, was handed over. Functions "
            "made in a loop would all use its last value. Hand the value over as an argument, as in "
            "functools.partial(function, window=Config.window), or build the feature or study again."
        )


def _replaced(old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    """The keys that do not hold the very same objects."""
    if _is_identical(old, new) and _is_identical(old.values(), new.values()):
        return []
    pairs = ((key, old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in old | new)
    return [
        key
        for key, one, other in pairs
        if one is not other and not (type(one) is type(other) is tuple and _is_identical(one, other))
    ]


def _is_identical(items: Collection[Any], others: Collection[Any]) -> bool:
    return len(items) == len(others) and all(map(is_, items, others))


def _is_equal(one: Any, other: Any) -> bool:
    with suppress(Exception):  # what cannot be compared counts as changed
        return _ABSENT is not one and _ABSENT is not other and fingerprint(one) == fingerprint(other)
    return False


def _is_same_table(table: Any, other: Any) -> bool:
    if isinstance(table, np.ndarray):
        return table.shape == other.shape and table.tobytes() == other.tobytes()
    return table.equals(other)
