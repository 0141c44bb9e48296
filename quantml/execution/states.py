"""What a shared object held when a function was bound, and which changes since then came from outside.

A change while a function that reaches the object runs is that function's own. The value that it leaves, such
as a count, a default or a fitted model, takes the place of the one that it found. So it does for the other
functions that may write there, but not for those that only read it.
"""

import weakref
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from operator import is_
from threading import RLock
from types import CellType
from typing import Any

import numpy as np
import pandas as pd

from quantml.calls import Call
from quantml.execution.reach import ITEMS, TABLES, Reached, attributes_of, reached
from quantml.execution.usercode import StateHasher

_ABSENT, _WHOLE = object(), object()  # no value; the key of all that a table or a sequence holds
_Contents = dict[Any, Any]
_lock = RLock()


class _Shared:
    """One object, as all that watch it last saw it."""

    def __init__(self, place: Reached) -> None:
        self._value, self._is_attributes = place.value, place.is_attributes
        self._names: set[str] | None = set()
        self._last: _Contents = {}
        self._watches = weakref.WeakSet[Watch]()

    def join(self, watch: "Watch") -> None:
        """Add a watch, which expects the present contents."""
        self.read()
        if self._is_attributes and self._names is not None:
            self._names = None if watch.place.names is None else self._names.union(watch.place.names)
            self._last = self._contents() | self._last  # a change since the reading shows at the next
        watch.then = self._last
        self._watches.add(watch)

    def read(self) -> _Contents:
        """By key, what it holds now. That is the same dict for as long as nothing changes."""
        with _lock:
            old, new = self._last, self._contents()
            if keys := _replaced(old, new):
                self._last, watching = new, list(self._watches)
                for key in keys if any(watch.is_running for watch in watching) else ():
                    _adopt(watching, key, old.get(key, _ABSENT), new.get(key, _ABSENT))
            return self._last

    def _contents(self) -> _Contents:
        value, last = self._value, self._last.get(_WHOLE)
        if self._is_attributes:
            held = attributes_of(value)
            names = held if self._names is None else self._names
            return {name: held[name] for name in names if name in held}
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, CellType):
            with suppress(ValueError):  # not bound yet
                return {"": value.cell_contents}
            return {}
        if last is not None and _holds(value, last):
            return self._last
        if isinstance(value, TABLES):
            return {_WHOLE: copy(value) if isinstance(value, np.ndarray) else value.copy()}
        return {_WHOLE: frozenset(value) if isinstance(value, set) else tuple(value)}


class Watch:
    """What one function expects of one object. `call` is the last public call in which the function ran.

    `left` has what functions put there, each with its watches. A dict `is_cache` once they added an entry.
    """

    def __init__(self, place: Reached) -> None:
        self.place, self.is_cache = place, False
        self.call: Call | None = None
        self.then: _Contents = {}
        self.left: dict[Hashable, tuple[Any, list[Watch]]] = {}
        with _lock:
            self.shared = _shared.setdefault((id(place.value), place.is_attributes), _Shared(place))
            self.shared.join(self)

    @property
    def is_running(self) -> bool:
        return self.call is not None and self.call.is_open

    def changes(self) -> _Contents:
        """By key, the values that are not as expected."""
        with _lock:
            now = self.shared.read()
            pairs = ((key, now.get(key, _ABSENT)) for key in [*_replaced(self.then, now), *self.left])
            return dict(pair for pair in pairs if self._reads(*pair) and not self.expects(*pair))

    def _reads(self, key: Hashable, value: Any) -> bool:
        """Whether this may be a setting of the function's, and is no part of a cache."""
        _, owner, is_attributes, names, *_ = self.place
        if is_attributes and isinstance(getattr(type(owner), str(key), None), cached_property):
            return False
        return (names is None or key in names) and not (self.is_cache and self.is_entry(key, value))

    def unexplained(self, changes: _Contents) -> Iterator[Hashable]:
        """Yield the keys of `changes`, found before the function ran, but for what it then added to too."""
        now = self.shared.read()
        for key, found in changes.items():
            if any(_grew(value, found) for value in self._expected(key)) and _grew(found, now.get(key)):
                self.left[key] = now[key], []
            elif not (self.is_cache and self.is_entry(key, found)):
                yield key

    def expects(self, key: Hashable, value: Any) -> bool:
        """Whether this is the value that it was bound to, or the one that a function left in its place."""
        expected = self._expected(key)
        return any(one is value for one in expected) or any(_is_equal(one, value) for one in expected)

    def _expected(self, key: Hashable) -> list[Any]:
        return [*self.left.get(key, ())[:1], self.then.get(key, _ABSENT)]

    def is_entry(self, key: Hashable, value: Any) -> bool:
        """Whether this key, which the code does not spell, has come to a dict or left it."""
        is_item = isinstance(self.place.value, dict) and not self.place.is_attributes
        return is_item and key not in self.place.keys and (key not in self.then or value is _ABSENT)

    def may_write(self, key: Hashable) -> bool:
        """Whether the function could have made a change here."""
        written = self.place.written
        return self.is_running or written is None or (key if self.place.is_attributes else ITEMS) in written

    def label(self, key: Hashable) -> str:
        """The setting, as the user's code spells it."""
        label, value, is_attributes, *_ = self.place
        return f"{label}{key}" if is_attributes else f"{label}[{key!r}]" if isinstance(value, dict) else label


_shared = weakref.WeakValueDictionary[tuple[int, bool], _Shared]()


def _adopt(watching: list[Watch], key: Hashable, old: Any, new: Any) -> None:
    """Take a change as a function's own, for the watches that expected the old value."""
    inside = None
    for watch in watching:
        if watch.is_entry(key, new):
            watch.is_cache = True
        elif watch.may_write(key) and watch.expects(key, old):
            if inside is None:
                inside = [] if key is _WHOLE else watches(new, label=watch.label(key))
            _, earlier = watch.left.get(key, (old, []))  # a copy of what was edited is still an edit
            watch.left[key] = new, inside + [one for one in with_inner(earlier) if one.changes()]


def _grew(old: Any, new: Any) -> bool:
    """Whether a number has risen, or a sequence or a set has been added to."""
    if type(old) in (int, float) and type(new) in (int, float):
        return new > old
    if type(old) is type(new) is tuple:
        return len(new) > len(old) and all(map(is_, old, new))
    return type(old) is type(new) is frozenset and new > old


def watches(
    value: object, copies: Collection[int] = (), apart: Collection[int] = (), label: str = ""
) -> list[Watch]:
    """Return a watch on each object that a value reaches. The arguments are as for `reached`."""
    return list(map(Watch, reached(value, copies, apart, label)))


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
        is_same = (part(value).tobytes() == part(last).tobytes() for part in (np.asarray, np.ma.getmask))
        return value.shape == last.shape and all(is_same)
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.equals(last) and _is_equal(_labels(value), _labels(last))
    return value == last if isinstance(value, set) else _is_identical(value, last)


def _labels(table: pd.Series | pd.DataFrame) -> list[Any]:
    """What `equals` leaves out."""
    return [table.attrs, table.name if table.ndim == 1 else None, *(list(axis.names) for axis in table.axes)]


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
