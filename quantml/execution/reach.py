"""The objects that a user's function can reach, and that other code can change in place."""

import gc
import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantml.execution.usercode import (
    SCALARS,
    added_to_libraries,
    enclosed,
    globals_in,
    holds_settings,
    imported_by,
    is_own,
    is_own_function,
    is_users,
    names_in,
    operands,
    slots_of,
    texts_in,
    variables,
)

TABLES = (np.ndarray, pd.Series, pd.DataFrame)
ITEMS = "[]"  # among what code may assign: the contents of any container
_EDITS = re.compile("append|extend|insert|add|update|setdefault|pop|popitem|remove|discard|clear|sort|fill")
_FORMATTED = re.compile(r"\.(\w+)(?=[^{}]*})")  # an attribute in a field for str.format
_SEQUENCES = (list, set, deque, bytearray)
_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}  # ways to read what is unnamed
_BUILDING = ("__init__", "__new__", "__post_init__")  # run only if the class itself is called
_CLASS_HOOKS = (*_BUILDING, "__init_subclass__")
# The modules of base classes that call no method of the user's.
_INERT_BASES = ("builtins", "abc", "typing", "enum", "types", "argparse")
_HOLDERS = ("ConfigParser", "RawConfigParser", "SectionProxy", "ChainMap", "_local")  # of Python's own
_MODELLING = ("sklearn.", "scipy.", "statsmodels.", "arch.")
_Labelled = tuple[str, Any]


class Reached(NamedTuple):
    """A container, a table or a closure's cell; or the attributes of something, of which `names` are read.

    `names` is None if any may be. The variables of a module or of the environment count as attributes.
    `keys` are those that the code may ask a dict for, and `written` what it may assign.
    """

    label: str
    value: Any
    is_attributes: bool = False
    names: Collection[str] | None = None
    keys: Collection[str] = ()
    written: Collection[str] | None = None


def reached(value: object, copies: Collection[int], apart: Collection[int], label: str) -> list[Reached]:
    """Return what a value reaches. Of ids, `copies` are passed through, and those `apart` are not entered."""
    return _Search(copies).run(label, value, apart)


def attributes_of(value: Any) -> Mapping[str, Any]:
    """By name, what an object, class, module or table of variables holds."""
    if type(value) is dict or value is os.environ:
        return value
    if isinstance(value, type | ModuleType):
        return vars(value)
    return getattr(value, "__dict__", {}) | slots_of(value)


class _Search:
    """An attribute or a method is followed once some code names it, or if Python or a library may use it."""

    def __init__(self, copies: Collection[int]) -> None:
        self._copies, self._found = copies, list[Reached]()
        self._names, self._texts, self._written = set[str](), set[str](), set[str]()
        self._unnamed: dict[str, list[_Labelled]] = defaultdict(list)
        self._opened: set[type] = set()

    def run(self, label: str, value: object, apart: Collection[int]) -> list[Reached]:
        pending, seen = [(label, value)], {}
        while pending or (pending := self._newly_named()):
            label, value = pending.pop()
            if type(value) not in SCALARS and id(value) not in seen and id(value) not in apart:
                seen[id(value)] = value
                pending += self._parts(label, value)
        if self._names & {"environ", "getenv"}:
            self._found.append(Reached("The environment variable ", os.environ, True, self._texts))
        return self._found

    def _newly_named(self) -> list[_Labelled]:
        if self._names & _ANY_NAME:
            self._names.update(name for name in self._unnamed if not name.startswith("_"))
        return [one for name in sorted(self._unnamed.keys() & self._names) for one in self._unnamed.pop(name)]

    def _note(self, place: Reached) -> None:
        if id(place.value) not in self._copies:
            self._found.append(place)

    def _parts(self, label: str, value: Any) -> Iterator[_Labelled]:
        if _is_container(value):
            self._note(Reached(label, value, keys=self._texts, written=self._written))
        if isinstance(value, dict | tuple | list | deque | set | frozenset):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{label}[{key!r}]", item) for key, item in items if type(item) not in SCALARS)
        if isinstance(value, TABLES):
            yield from ((label, cell) for cell in _mutable_cells(value))
        if is_own_function(value):
            yield from self._function(value)
        elif isinstance(value, type):  # which may be called
            yield from self._class(value)
            yield from self._class(type(value))
            own = (vars(base) for base in filter(is_own, value.__mro__))
            yield from ((label, members.get(name)) for members in own for name in _BUILDING)
        elif isinstance(value, ModuleType):
            yield from self._attributes(value.__name__, value) if is_users(value.__name__) else ()
        elif holds_settings(value) or type(value).__name__ in _HOLDERS:
            yield from self._class(type(value))
            yield from self._attributes(label or type(value).__name__, value)
        else:
            if type(value).__module__.startswith(_MODELLING):  # such as a splitter. The rest is its cache
                public = {name: one for name, one in attributes_of(value).items() if not name.startswith("_")}
                self._note(Reached(f"{label}.", value, True, list(public)))
                yield from ((f"{label}.{name}", one) for name, one in public.items() if _is_container(one))
            yield from ((label, one) for one in _wrapped(value))

    def _function(self, function: FunctionType) -> Iterator[_Labelled]:
        code = function.__code__
        self._names.update(names_in(code))
        self._texts.update(texts := texts_in(code))
        self._names.update(name for text in texts for name in _FORMATTED.findall(text))
        self._written.update(operands(code, "STORE_ATTR", "STORE_GLOBAL"))
        if operands(code, "STORE_SUBSCR", "STORE_SLICE") or any(map(_EDITS.fullmatch, names_in(code))):
            self._written.add(ITEMS)
        if id(function) not in self._copies:
            self._note(Reached("", function.__globals__, True, globals_in(code), written=self._written))
            self._found += map(Reached, code.co_freevars, function.__closure__ or ())
        yield from variables(function).items()
        yield from (("", module) for module in imported_by(function))
        for (owner, name), member in added_to_libraries(function).items():
            self._note(Reached(f"{owner.__name__}.", owner, True, [name], written=self._written))
            yield name, member
        if vars(function):
            yield from self._attributes(function.__name__, function)

    def _class(self, kind: type) -> Iterator[_Labelled]:
        for base in filter(is_own, kind.__mro__):
            if base not in self._opened:
                self._opened.add(base)
                yield from self._attributes(base.__name__, base, _is_driven(kind))

    def _attributes(self, owner: str, value: Any, is_driven: bool = False) -> Iterator[_Labelled]:
        is_class = isinstance(value, type)
        is_whole = not is_class and _is_driven(type(value))
        names, written = (None, None) if is_whole else (self._names, self._written)
        self._note(Reached(f"{owner}.", value, True, names, written=written))
        for name, member in attributes_of(value).items():
            is_method = is_class and hasattr(type(member), "__get__") and name not in _CLASS_HOOKS
            if is_whole or (is_method and (is_driven or name.startswith("__"))):
                yield f"{owner}.{name}", member
            elif name != "__builtins__":
                self._unnamed[name].append((f"{owner}.{name}", member))


def _is_container(value: object) -> bool:
    return isinstance(value, (dict, *_SEQUENCES, *TABLES))


def _mutable_cells(table: Any) -> Iterator[Any]:
    """The containers and the user's objects in a table. Its copy holds the same ones."""
    for column in (one for _, one in table.items()) if isinstance(table, pd.DataFrame) else [table]:
        cells = np.ravel(column).tolist() if column.dtype == object else []
        samples = dict(zip(map(type, cells), cells, strict=True))
        kinds = {kind for kind, one in samples.items() if _is_container(one) or holds_settings(one)}
        yield from (cell for cell in cells if type(cell) in kinds) if kinds else ()


def _is_driven(kind: type) -> bool:
    """Whether a library may read any attribute of its objects and call any method, as of an estimator."""
    bases = (base for base in kind.__mro__ if base.__module__ not in _INERT_BASES)
    return hasattr(kind, "get_params") or not all(map(is_own, bases))


def _wrapped(value: Any) -> Iterable[Any]:
    """What Python's or a library's wrapper hands its work on to, or hands out."""
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, MappingProxyType):
        return gc.get_referents(value)
    if hasattr(type(value), "cache_info"):  # its results, such as an object of settings, and not its table
        held = gc.get_referents(value)
        return [one for part in held for one in (part.values() if type(part) is dict else [part])]
    if not callable(value):
        return ()
    inner = list(getattr(value, "__dict__", {}).values())
    inner += enclosed(value).values() if isinstance(value, FunctionType) else ()
    return [one for one in inner if callable(one) or isinstance(one, MappingProxyType)]
