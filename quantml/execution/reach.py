"""The objects that a user's function can reach, and that other code can change in place."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.execution.usercode import (
    globals_in,
    holds_settings,
    imported_by,
    is_own,
    is_users,
    names_in,
    slots_of,
    variables,
)

TABLES = (np.ndarray, pd.Series, pd.DataFrame)
_SEQUENCES = (list, set, deque, bytearray)
_PLAIN = frozenset({type(None), bool, int, float, str})
_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}  # ways to read what is unnamed
_MODELLING = ("sklearn.", "scipy.", "statsmodels.", "arch.")
_Labelled = tuple[str, Any]


class Reached(NamedTuple):
    """A container, a table or a closure's cell; or the attributes of something, of which `names` are read.

    `names` is None if any may be. A dict of globals has its variables as its attributes.
    """

    label: str
    value: Any
    is_attributes: bool = False
    names: Collection[str] | None = None


def reached(function: object, copies: Collection[int]) -> list[Reached]:
    """Return what a callable reaches, leaving out the objects whose ids are in `copies`."""
    return _Search(copies).run(function)


def attributes_of(value: Any) -> Mapping[str, Any]:
    """By name, what an object, class, module or dict of globals holds."""
    if type(value) is dict:
        return value
    if isinstance(value, type | ModuleType):
        return {name: member for name, member in vars(value).items() if name != "__slotnames__"}
    return getattr(value, "__dict__", {}) | slots_of(value)


class _Search:
    """Code is followed wherever it is. Other attributes are followed once some code names them."""

    def __init__(self, copies: Collection[int]) -> None:
        self._copies, self._found = copies, list[Reached]()
        self._names: set[str] = set()
        self._unnamed: dict[str, list[_Labelled]] = defaultdict(list)

    def run(self, function: object) -> list[Reached]:
        pending, seen = [("", function)], {}
        while pending or (pending := self._newly_named()):
            label, value = pending.pop()
            if type(value) not in _PLAIN and id(value) not in seen:
                seen[id(value)] = value
                pending += self._parts(label, value)
        if self._names & _ANY_NAME:
            return [one._replace(names=None) if one.names is self._names else one for one in self._found]
        return self._found

    def _newly_named(self) -> list[_Labelled]:
        names = self._unnamed.keys() if self._names & _ANY_NAME else self._unnamed.keys() & self._names
        return [one for name in sorted(names) for one in self._unnamed.pop(name)]

    def _note(self, place: Reached) -> None:
        if id(place.value) not in self._copies:
            self._found.append(place)

    def _parts(self, label: str, value: Any) -> Iterator[_Labelled]:
        if isinstance(value, (dict, *_SEQUENCES, *TABLES)):
            self._note(Reached(label, value))
        if isinstance(value, dict | tuple | list | deque):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{label}[{key!r}]", item) for key, item in items if type(item) not in _PLAIN)
        if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
            yield from self._function(value)
        elif isinstance(value, type):
            for base in filter(is_own, (*value.__mro__, type(value))):
                yield from self._attributes(base.__name__, base) if base is value else [(label, base)]
        elif isinstance(value, ModuleType):
            yield from self._attributes(value.__name__, value) if is_users(value.__name__) else ()
        elif holds_settings(value):
            yield label, type(value)
            yield from self._attributes(label or type(value).__name__, value)
        else:
            if type(value).__module__.startswith(_MODELLING):  # such as a splitter. The rest is its cache
                public = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
                self._note(Reached(f"{label}.", value, True, public))
            yield from ((label, one) for one in _wrapped(value))

    def _function(self, function: FunctionType) -> Iterator[_Labelled]:
        code = function.__code__
        self._names.update(names_in(code))
        if id(function) not in self._copies:
            self._note(Reached("", function.__globals__, True, globals_in(code)))
            self._found += map(Reached, code.co_freevars, function.__closure__ or ())
        yield from variables(function).items()
        yield from (("", module) for module in imported_by(function))
        if vars(function):
            yield from self._attributes(function.__name__, function)

    def _attributes(self, owner: str, value: Any) -> Iterator[_Labelled]:
        """A library may read any attribute of an estimator, and call any method."""
        is_estimator = hasattr(type(value), "get_params")
        self._note(Reached(f"{owner}.", value, True, None if is_estimator else self._names))
        for name, member in attributes_of(value).items():
            is_method = isinstance(value, type) and hasattr(type(member), "__get__")
            if is_estimator or is_method:
                yield f"{owner}.{name}", member
            elif name != "__builtins__":
                self._unnamed[name].append((f"{owner}.{name}", member))


def _wrapped(value: Any) -> Iterable[Any]:
    """What Python's or a library's wrapper hands its work on to."""
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if not callable(value):
        return ()
    inner = list(getattr(value, "__dict__", {}).values())
    for cell in value.__closure__ or () if isinstance(value, FunctionType) else ():
        with suppress(ValueError):  # not bound yet
            inner.append(cell.cell_contents)
    return filter(callable, inner)
