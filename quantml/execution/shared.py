"""Settings that a bound function still shares with the rest of the program, and so must not change.

Binding copies a function's variables, but not the user's classes and modules, nor the globals that their code
reads. A loop over `Config.window` would give every function the last value, so that is refused.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from operator import getitem
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from quantml.errors import InputError
from quantml.execution.usercode import (
    fingerprint,
    holds_settings,
    is_own,
    is_users,
    module_members,
    names_in,
    operands,
    variables,
)

_EDITS = {"update", "setdefault", "pop", "popitem", "clear"}  # of a dict, beside assigning to an item
_MOST_ITEMS = 100  # of a container of settings. A longer one is data


class _Setting(NamedTuple):
    """`attribute` is its own name; None for what a dict holds."""

    label: str
    attribute: str | None
    read: Callable[[], Any]
    value: Any


_watched: dict[int, list[_Setting]] = {}  # by the id of a bound callable, while it lives


def watch(function: object) -> None:
    """Remember the shared settings that a bound callable reads, and that its own code does not write."""
    if settings := _Search().settings(function):
        with suppress(TypeError):  # an object with slots has no weak references
            weakref.finalize(function, _watched.pop, id(function), None)
            _watched[id(function)] = settings


def require_unchanged(function: object) -> None:
    """Refuse a callable whose shared settings have changed since it was bound."""
    for label, _, read, value in _watched.get(id(function), ()):
        with suppress(Exception):  # it is gone, or cannot be compared
            if (now := read()) is value or fingerprint(now) == fingerprint(value):
                continue
        name = getattr(function, "__name__", type(function).__name__)
        raise InputError(
            f"{label} has changed since the function {name}, which reads it, was handed over. Functions made "
            "in a loop would all use its last value. Hand the value over as an argument, as in "
            "functools.partial(function, window=Config.window), or build the feature or study again."
        )


class _Search:
    def __init__(self) -> None:
        self._found: list[_Setting] = []
        self._read: set[str] = set()
        self._written: set[str | None] = set()

    def settings(self, function: object) -> list[_Setting]:
        pending, seen = [("", function, False)], {}
        while pending:
            label, value, is_shared = pending.pop()
            if (id(value), is_shared) not in seen:
                seen[id(value), is_shared] = value
                pending += self._parts(label, value, is_shared)
        used = {None, *self._read} - self._written
        return [setting for setting in self._found if setting.attribute in used]

    def _parts(self, label: str, value: Any, is_shared: bool) -> Iterator[tuple[str, Any, bool]]:
        """What a value leads to, each with its label and whether it is shared."""
        if isinstance(value, FunctionType):
            yield from self._function(value, is_shared)
        elif isinstance(value, type):
            for base in filter(is_own, value.__mro__):
                yield from self._members(f"{base.__name__}.", vars(base), list(vars(base)))
        elif isinstance(value, partial):
            yield from ((label, one, is_shared) for one in (value.func, *value.args, value.keywords or None))
        elif isinstance(value, MethodType):
            yield from ((label, one, is_shared) for one in (value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod | property):
            yield label, value.fget if isinstance(value, property) else value.__func__, True
        elif type(value) in (dict, list, tuple) and len(value) <= _MOST_ITEMS:
            items = list(value.items() if isinstance(value, dict) else enumerate(value))
            if isinstance(value, dict) and (is_shared or not value):  # binding copies no empty one
                self._found.append(_Setting(label, None, partial(len, value), len(value)))
                for key, item in items:
                    self._found.append(_Setting(f"{label}[{key!r}]", None, partial(value.get, key), item))
            yield from ((f"{label}[{key!r}]", item, is_shared) for key, item in items)
        elif holds_settings(value):
            yield label, type(value), True
            owner, members = f"{type(value).__name__}.", getattr(value, "__dict__", {})
            if is_shared:
                yield from self._members(owner, members, list(members))
            else:
                yield from ((owner + name, member, False) for name, member in members.items())

    def _function(self, function: FunctionType, is_shared: bool) -> Iterator[tuple[str, Any, bool]]:
        if not is_users(function.__globals__.get("__name__")):
            return
        code, reads = function.__code__, variables(function)
        self._read.update(names := names_in(code))
        self._written.update(operands(code, "STORE_ATTR", "STORE_GLOBAL"))
        if operands(code, "STORE_SUBSCR", "DELETE_SUBSCR") or _EDITS.intersection(names):
            self._written.add(None)
        if is_shared:
            own = [name for name in reads if name in names and name in function.__globals__]
            yield from self._members("", function.__globals__, own)
        yield from ((name, one, is_shared) for name, one in reads.items())
        for module in (*reads.values(), *module_members(function).values()):
            if isinstance(module, ModuleType) and is_users(module.__name__):
                named = [name for name in vars(module) if name in names]
                yield from self._members(f"{module.__name__}.", vars(module), named)

    def _members(self, owner: str, members: Any, names: list[str]) -> Iterator[tuple[str, Any, bool]]:
        """Code is no setting: an edited helper is picked up, as it is anywhere in Python."""
        for name in names:
            value = members[name]
            is_code = callable(value) or hasattr(type(value), "__get__") or isinstance(value, ModuleType)
            if not is_code and name.endswith("_"):  # Python's own, or what an estimator has learnt
                continue
            if not is_code:
                self._found.append(_Setting(owner + name, name, partial(getitem, members, name), value))
            yield owner + name, value, True
