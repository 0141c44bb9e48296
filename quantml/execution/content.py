"""Keys that stand for all that a computation depends on, or no key where that is in doubt.

A key holds data by its content, and the user's code by its syntax and by the values of all that it reads.
Code may also depend on what no variable holds: a file, the clock, the environment, fresh random numbers.
So the user's code gets a key only if it keeps to the numerical libraries, and names none of their ways out.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from quantml.execution.shared import has_changed
from quantml.execution.syntax import nested_code
from quantml.execution.usercode import StateHasher, imports_in, is_own, is_users, names_in, operands

_LIBRARIES = re.compile(
    "numpy|pandas|scipy|sklearn|statsmodels|arch|xgboost|lightgbm|catboost|bottleneck|quantml|builtins|abc|"
    "collections|copy|copyreg|dataclasses|datetime|enum|functools|itertools|math|numbers|operator|statistics|"
    "types|typing|warnings"
)
_WAYS_OUT = re.compile(
    r"_?random|default_rng|rvs|qmc|simulate|now|utcnow|today|"  # chance and the clock
    r"open|input|print|io|os|sys|Data|datasets|(read|load|fetch|save)(_\w+|txt|z)?|genfromtxt|from(file|regex)|"
    r"tofile|to_(csv|excel|json|parquet|pickle|sql)|\w*memmap|ExcelFile|HDFStore|Booster|DMatrix|Dataset|Pool|"
    r"eval|exec|query|getattr|get_option|options|globals|vars|id|fields|"  # hidden names
    r"__(import|globals|dict|builtins)__"
)
_HIDDEN = re.compile(r"__(?!init__|call__|class__)\w+__")  # attributes that no hash holds
_BLOCK = 1 << 20  # cells that are copied at a time


class UnsureError(Exception):
    """The value may depend on something that a key cannot hold."""


class ContentHasher(StateHasher):
    """Raises `UnsureError` for what may behave differently next time. `has_user_code` if it met any."""

    def __init__(self) -> None:
        super().__init__()
        self.has_user_code = False

    def __call__(self, value: Any) -> str:
        digest = super().__call__(value)
        return f"{value.dtype} {digest}" if isinstance(value, np.number) else digest

    def _describe(self, value: Any) -> Any:
        if has_changed(value):  # it would pass for a function that was bound after the change
            raise UnsureError("a shared setting")
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, np.ndarray | pd.Index | pd.Series | pd.DataFrame):
            return super()._describe(value)
        if hasattr(type(value), "cache_info") and is_own(value):  # what it remembers cannot be read
            raise UnsureError(value.__name__)
        if callable(value) and not isinstance(value, type | FunctionType):  # compiled, perhaps
            _require_closed([str(getattr(value, "__name__", ""))])
            _require_module(getattr(value, "__module__", None) or type(value).__module__)
        _require_module(type(value).__module__)
        return super()._describe(value)

    def _module(self, module: ModuleType) -> Any:
        """One of the user's may be handed on to any function, so all its members count."""
        _require_module(module.__name__)
        members = vars(module) if is_users(module.__name__) else {}
        return module.__name__, self._each({name: members[name] for name in members if name[:2] != "__"})

    def _class(self, kind: type) -> Any:
        if is_own(kind):
            self.has_user_code = True
            return super()._class(kind)
        _require_module(kind.__module__)
        _require_closed([kind.__name__])
        patches = [
            member
            for base in kind.__mro__
            for member in vars(base).values()
            if isinstance(member, FunctionType) and _is_users(member.__globals__.get("__name__"))
        ]
        return kind.__qualname__, id(kind), self(patches)

    def _function(self, function: FunctionType) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__", function.__module__)
        if not is_users(module):
            _require_module(module)
            _require_closed([function.__name__])
            return super()._function(function)
        self.has_user_code = True
        constants = {str(constant) for inner in nested_code(code) for constant in inner.co_consts}
        _require_closed([*names_in(code), *constants & {"now", "today"}])
        if hidden := [name for name in operands(code, "LOAD_ATTR") if _HIDDEN.fullmatch(name)]:
            raise UnsureError(hidden[0])
        for name in imports_in(code):
            if is_users(name):
                raise UnsureError(name)
            _require_module(name)
        return super()._function(function)

    def _table(self, table: Any) -> Any:
        if type(table) is np.ndarray and table.dtype.kind in "biuf":
            return array_digest([table])
        if isinstance(table, pd.DataFrame):
            return super()._table(table)
        if isinstance(table, np.ma.MaskedArray) or isinstance(table.dtype, pd.CategoricalDtype):
            raise UnsureError(type(table).__name__)
        if isinstance(table, pd.Index) and table.inferred_type == "string":
            return self(list(table.names)), table.tolist()
        step = getattr(table, "freqstr", None) if isinstance(table, pd.Index) else None
        return step, super()._table(table)


def array_digest(arrays: Iterable[np.ndarray]) -> str:
    """Return a SHA-256 of the shapes, types and values of numeric arrays, without a copy of any whole one."""
    digest = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        digest.update(repr((array.shape, array.dtype.str)).encode())
        step = max(_BLOCK * len(array) // max(array.size, 1), 1)
        for start in range(0, len(array), step):
            digest.update(np.ascontiguousarray(array[start : start + step]).data)
    return digest.hexdigest()


_is_users = cache(is_users)  # for the methods of libraries' classes, of which there are many


def _require_module(name: str) -> None:
    if not _is_closed_library(name) and not is_users(name):
        raise UnsureError(name)


@cache
def _is_closed_library(name: str) -> bool:
    top, *rest = name.split(".")
    is_store = top == "quantml" and rest[:1] in (["data"], ["sources"])
    return (
        bool(_LIBRARIES.fullmatch(top.lstrip("_")))
        and not is_store
        and not any(map(_WAYS_OUT.fullmatch, rest))
    )


def _require_closed(names: Iterable[str]) -> None:
    for name in filter(_WAYS_OUT.fullmatch, names):
        raise UnsureError(name)
