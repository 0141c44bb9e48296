"""Binding a user's function to the values that its outer variables have now.

Features are computed later than they are written. Without this, every function made in a loop would use the
loop's last value, which pandas' own `.pipe` never does.
"""

import builtins
import inspect
from collections.abc import Collection
from copy import copy
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from quantml.execution.shared import shared_by, watch
from quantml.execution.usercode import (
    enclosed,
    globals_in,
    holds_settings,
    is_own_function,
    operands,
    slots_of,
)


def bound(value: Any, *, if_defined: bool = False) -> Any:
    """A copy of a callable that later assignments, and changes to its settings, do not reach.

    What cannot be copied is watched, so use it inside `shared.running`. With `if_defined`, a callable that
    names a global which does not exist yet is returned as it is.
    """
    binder = _Binder(kept=shared_by(value))
    if (made := binder.whole(value)) is value or (if_defined and binder.lacks_global):
        return value
    watch(made, value, binder.copies)
    return made


def snapshot(models: Any) -> Any:
    """A copy of estimators that later changes to their settings do not reach. Code and tables are shared."""
    return _Binder(shared=(FunctionType, np.ndarray, pd.Series, pd.DataFrame)).whole(models)


class _Binder:
    def __init__(self, shared: tuple[type, ...] = (), kept: Collection[int] = ()) -> None:
        """Values of the `shared` types are not copied, nor those whose ids are `kept`."""
        self._copies: dict[int, Any] = {}
        self._shared, self._kept = shared, kept
        self.lacks_global = False
        self._unfilled: list[tuple[Any, Any]] = []

    @property
    def copies(self) -> set[int]:
        """The ids of the copies made."""
        return set(map(id, self._copies.values()))

    def whole(self, value: Any) -> Any:
        """Objects are filled in one after another, as a chain of them may be too long for recursion."""
        made = self.bind(value)
        while self._unfilled:
            old, new = self._unfilled.pop()
            if hasattr(old, "__dict__"):
                vars(new).update({name: self.bind(member) for name, member in vars(old).items()})
            for name, member in slots_of(old).items():
                object.__setattr__(new, name, self.bind(member))
        return made

    def bind(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, self._shared) or id(value) in self._kept:
            return value
        if isinstance(value, FunctionType):
            is_own = is_own_function(value) or is_own_function(inspect.unwrap(value))  # in a decorator
            return self._function(value) if is_own else value
        if isinstance(value, partial):
            new = partial(self.bind(value.func), *self.bind(value.args), **self.bind(value.keywords))
            vars(new).update({name: one for name, one in vars(value).items() if not name.startswith("__")})
            return new
        if isinstance(value, MethodType):
            return MethodType(self.bind(value.__func__), self.bind(value.__self__))
        if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            return self._copies.setdefault(id(value), value.copy())
        if type(value) in (tuple, list, set, dict):
            return self._container(value)
        return self._instance(value) if holds_settings(value) else value

    def _container(self, value: Any) -> Any:
        """An empty one holds no setting, and is there for the function to fill, as a cache or a log is."""
        if not value or isinstance(value, set):
            return copy(value) if value else value
        if isinstance(value, tuple):
            return tuple(map(self.bind, value))
        new = self._copies[id(value)] = copy(value)
        for key in value if isinstance(value, dict) else range(len(value)):
            new[key] = self.bind(value[key])
        return new

    def _instance(self, value: Any) -> Any:
        try:
            new = copy(value)
        except TypeError:  # it stands for something outside the program, such as a connection
            return value
        if new is value:  # there is only one of it, as of an enumeration's member
            return value
        self._copies[id(value)] = new
        self._unfilled.append((value, new))
        return new

    def _function(self, function: FunctionType) -> FunctionType:
        code, outer = function.__code__, dict(function.__globals__)
        assigned = operands(code, "STORE_DEREF")
        old = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells = {name: CellType() for name in enclosed(function) if name not in assigned}
        new = FunctionType(code, outer, function.__name__, None, tuple((old | cells).values()))
        self._copies[id(function)] = new
        for name, cell in cells.items():
            cell.cell_contents = self.bind(old[name].cell_contents)
        for name in outer.keys() & globals_in(code) if is_own_function(function) else ():
            outer[name] = self.bind(outer[name])
        self.lacks_global |= any(
            name not in outer and not hasattr(builtins, name) for name in operands(code, "LOAD_GLOBAL")
        )
        new.__defaults__, new.__kwdefaults__ = map(
            self.bind, (function.__defaults__, function.__kwdefaults__)
        )
        new.__qualname__, new.__module__ = function.__qualname__, function.__module__
        new.__doc__ = function.__doc__
        vars(new).update({name: self.bind(member) for name, member in vars(function).items()})
        return new
