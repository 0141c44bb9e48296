"""What a shared object held when a function was bound, and which changes since then came from outside.

A change while a function that reaches the object runs is that function's own. What it adds to, such as a
counter, a log or a cache, is no setting from then on. Any other value that it leaves, such as a default or
a fitted model, takes the place of the one that it found.
"""

import weakref
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from numbers import Real
from operator import is_
from types import CellType
from typing import Any

import numpy as np
import pandas as pd

from quantml.execution.reach import TABLES, Reached, attributes_of, reached
from quantml.execution.usercode import StateHasher

_ABSENT, _KEYS, _WHOLE = object(), object(), object()  # no value; which keys a dict has; all that it holds
_Contents = dict[Any, Any]


class Shared:
    """One object, as all that watch it last saw it. `runs` counts those that are running."""

    def __init__(self, place: Reached) -> None:
        self._value, self._is_attributes = place.value, place.is_attributes
        self._names: set[str] | None = set()
        self._keys: set[str] = set()
        self._last: _Contents = {}
        self._watches = weakref.WeakSet[Watch]()
        self._added_to: set[Hashable] = set()
        self.runs = 0

    def join(self, watch: "Watch", place: Reached) -> _Contents:
        """Add a watch of this place's attributes or keys, and return the contents."""
        self.read()
        self._keys.update(place.keys if isinstance(self._value, dict) else ())
        self._watches.add(watch)
        if self._is_attributes and self._names is not None:
            self._names = None if place.names is None else self._names.union(place.names)
            self._last = self._contents()
        return self._last

    def read(self) -> _Contents:
        """By key, what it holds now. That is the same dict for as long as nothing changes."""
        old, new = self._last, self._contents()
        if keys := _replaced(old, new):
            self._last = new
            for key in keys if self.runs else ():
                self._adopt(key, old.get(key, _ABSENT), new.get(key, _ABSENT))
        return self._last

    def kind(self, key: Hashable, old: Any, new: Any) -> Hashable:
        """All the keys that come to a dict, or leave it, are one change, but for those that code spells."""
        is_item = not self._is_attributes and key is not _WHOLE and key not in self._keys
        return _KEYS if is_item and (old is _ABSENT or new is _ABSENT) else key

    def is_setting(self, kind: Hashable) -> bool:
        """Whether no function has been seen to add to it."""
        return kind not in self._added_to

    def _adopt(self, key: Hashable, old: Any, new: Any) -> None:
        kind = self.kind(key, old, new)
        is_counted = isinstance(old, Real) and isinstance(new, Real) and float(new) > float(old)
        is_longer = key is _WHOLE and isinstance(old, tuple | frozenset) and len(new) > len(old)
        if kind is _KEYS or is_counted or is_longer:
            self._added_to.add(kind)
        elif self.is_setting(kind) and (found := [one for one in self._watches if one.expects(key, old)]):
            inside = [] if key is _WHOLE else watches(new, label=found[0].label(key))
            for watch in found:
                _, earlier = watch.left.get(key, (old, []))  # a copy of what was edited is still an edit
                watch.left[key] = new, inside + [one for one in with_inner(earlier) if one.changes()]

    def _contents(self) -> _Contents:
        value, last = self._value, self._last.get(_WHOLE)
        if self._is_attributes:
            held = attributes_of(value)
            return {
                name: held[name] for name in (held if self._names is None else self._names) if name in held
            }
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, CellType):
            with suppress(ValueError):  # not bound yet
                return {"": value.cell_contents}
            return {}
        if last is not None and (not self.is_setting(_WHOLE) or _holds(value, last)):
            return self._last
        if isinstance(value, TABLES):
            return {_WHOLE: copy(value) if isinstance(value, np.ndarray) else value.copy()}
        return {_WHOLE: frozenset(value) if isinstance(value, set) else tuple(value)}


class Watch:
    """What one function expects of one object. `left` has what functions put there, each with its watches."""

    def __init__(self, place: Reached) -> None:
        self._place = place
        self.left: dict[Hashable, tuple[Any, list[Watch]]] = {}
        self._then: _Contents = {}
        self.shared = _shared.setdefault((id(place.value), place.is_attributes), Shared(place))
        self._then = self.shared.join(self, place)

    def expects(self, key: Hashable, value: Any) -> bool:
        """Whether this is the value that it was bound to, or that a function left in its place."""
        return _is_equal(self.left[key][0] if key in self.left else self._then.get(key, _ABSENT), value)

    def label(self, key: Hashable) -> str:
        """The setting, as the user's code spells it."""
        label, value, is_attributes, *_ = self._place
        return f"{label}{key}" if is_attributes else f"{label}[{key!r}]" if isinstance(value, dict) else label

    def changes(self) -> dict[Hashable, str]:
        """By `Shared.kind`, the label of each setting that is not as expected."""
        (_, value, is_attributes, names, _), now = self._place, self.shared.read()
        found: dict[Hashable, str] = {}
        for key in [*_replaced(self._then, now), *self.left]:
            kind = self.shared.kind(key, self._then.get(key, _ABSENT), new := now.get(key, _ABSENT))
            if kind in found or not self.shared.is_setting(kind) or (names is not None and key not in names):
                continue
            is_cached = is_attributes and isinstance(getattr(type(value), str(key), None), cached_property)
            if not is_cached and not self.expects(key, new):
                found[kind] = self.label(key)
        return found


_shared = weakref.WeakValueDictionary[tuple[int, bool], Shared]()


def watches(value: object, copies: Collection[int] = (), label: str = "") -> list[Watch]:
    """Return a watch on each object that a value reaches, but for the `copies`, given by their ids."""
    return list(map(Watch, reached(value, copies, label)))


def with_inner(outer: list[Watch]) -> Iterator[Watch]:
    """Yield the watches, and those of what functions have put into their objects."""
    pending, seen = outer[::-1], set[int]()
    while pending:
        if id(watch := pending.pop()) not in seen:
            seen.add(id(watch))
            yield watch
            pending += [one for _, inside in watch.left.values() for one in inside]


def _replaced(old: _Contents, new: _Contents) -> list[Any]:
    """The keys that do not hold the very same objects."""
    if old is new or (_is_identical(old, new) and _is_identical(old.values(), new.values())):
        return []
    return [key for key in old | new if old.get(key, _ABSENT) is not new.get(key, _ABSENT)]


def _is_identical(items: Collection[Any], others: Collection[Any]) -> bool:
    return len(items) == len(others) and all(map(is_, items, others))


def _holds(value: Any, last: Any) -> bool:
    """Whether a table or a container still holds what its last copy does."""
    if isinstance(value, np.ndarray):
        return value.shape == last.shape and value.tobytes() == last.tobytes()
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.equals(last)
    return value == last if isinstance(value, set) else _is_identical(value, last)


def _is_equal(one: Any, other: Any) -> bool:
    if one is other or one is _ABSENT or other is _ABSENT:
        return one is other
    with suppress(Exception):  # what cannot be compared counts as changed
        return _Twins(one, other).are_alike()
    return False


class _Twins(StateHasher):
    """Compares two values. A class whose cell has run again names its successor, so both go by one name."""

    def __init__(self, *pair: Any) -> None:
        super().__init__()
        self._pair = pair

    def are_alike(self) -> bool:
        one, other = self._pair
        if not (callable(one) and callable(other)):
            return self(one) == self(other)
        self._done = {id(value): ("itself", value) for value in self._pair}
        return self._describe(one) == self._describe(other)
