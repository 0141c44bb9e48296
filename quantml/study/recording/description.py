"""A hash of anything in a study, which depends on what it does and not on how it is laid out in memory.

- One of our objects, or an estimator, is its lasting name and the settings that are not at their defaults.
  A field that follows from the others must be declared with `compare=False`, which leaves it out.
- A library's class or function is its public name.
- A user's class or function is its syntax, and the values of the variables that it reads.
- Stored data is its name, so that newer releases change nothing.
- Anything else is what pickle would keep of it.
"""

import copyreg
import hashlib
import inspect
import json
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Real
from pathlib import PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from quantml.data import Data
from quantml.facts.table import Facts
from quantml.features.current import CrossSection
from quantml.features.nodes import Node, Source, reduce
from quantml.study.recording import names
from quantml.study.recording.checksums import fingerprint
from quantml.study.recording.syntax import syntax
from quantml.walkforward.usercode import is_users, module_members, variables

_WHERE_STORED = ("inputs", "stored", "cut", "lens", "exits", "store")


def settings(value: Any) -> dict[str, Any]:
    """The fields of a dataclass or named tuple that are not at their defaults. A source's say what it is."""
    if isinstance(value, tuple):
        defaults = dict.fromkeys(value._fields, MISSING) | value._field_defaults  # type: ignore[attr-defined]
    else:
        defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(Source if isinstance(value, Source) else value)
            if field.compare and not (isinstance(value, Source) and field.name in _WHERE_STORED)
        }
    given = {name: _whole(getattr(value, name)) for name in defaults}
    return {name: one for name, one in given.items() if not _is_default(one, _whole(defaults[name]))}


def _whole(value: Any) -> Any:
    """In our own settings, 1.0 means 1. In scikit-learn's it may not."""
    if type(value) is tuple:
        return tuple(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_default(value: Any, default: Any) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    return value is default or (type(value) is type(default) and repr(value) == repr(default))


class Hasher:
    """Hashes values, and remembers those that it has met. What pickle refuses, such as a lock, raises."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[str, Any]] = {}  # with the value, so that its id is not used again
        self._open: list[int] = []
        self._cycles = 0

    def __call__(self, value: Any) -> str:
        if isinstance(value, np.number | np.bool_ | np.str_):
            value = value.item()
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return ascii(value)
        if id(value) in self._done:
            return self._done[id(value)][0]
        if id(value) in self._open:
            self._cycles += 1
            return f"up {len(self._open) - self._open.index(id(value))}"
        cycles = self._cycles
        self._open.append(id(value))
        try:
            digest = _sha(json.dumps(self._describe(value), sort_keys=True).encode())
        finally:
            self._open.pop()
        if cycles == self._cycles:
            self._done[id(value)] = digest, value
        return digest

    def _each(self, named: Mapping[str, Any]) -> dict[str, str]:
        return {name: self(value) for name, value in named.items()}

    def _describe(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, Node):
            return reduce(value, self._node)
        if isinstance(value, Data | Facts):
            return "data"
        if names.is_ours(type(value)) and (is_dataclass(value) or hasattr(type(value), "_fields")):
            return self(type(value)), self._each(settings(value))
        if _inherits(value, "BaseEstimator"):
            return self._estimator(value)
        if is_dataclass(value):
            return self(type(value)), {
                one.name: self(getattr(value, one.name, None)) for one in fields(value)
            }
        if isinstance(value, np.ndarray | pd.Index | pd.Series | pd.DataFrame):
            return self._table(value)
        return self._builtin(value) or self._pickled(value)

    def _node(self, node: Node, *inputs: str) -> str:
        own = settings(node)
        own.pop("inputs", None)
        if isinstance(node, CrossSection):
            del own["operator"]  # its name says which
        if isinstance(node, Source) and node.stored.info.simulated:
            own["rows"] = fingerprint(node.stored)  # simulated markets share their names
        kind = Source if isinstance(node, Source) else type(node)
        return self([names.tag(kind), sorted(self._each(own).items()), inputs])

    def _estimator(self, estimator: Any) -> Any:
        kind, given = names.original(type(estimator)), estimator.get_params(deep=False)
        defaults = _defaults(kind)
        changed = {name: one for name, one in given.items() if not _is_default(one, defaults.get(name))}
        if _inherits(estimator, "LogisticRegression"):
            changed = dict(_as_alpha(name, one) for name, one in changed.items())
            changed = {name: one for name, one in changed.items() if name != "alpha" or one != 1}
        if "param_grid" in changed and "estimator" in given:
            grids = changed["param_grid"]
            grids = [grids] if isinstance(grids, Mapping) else grids
            changed["param_grid"] = [_candidates(given["estimator"], grid) for grid in grids]
        state = {name: one for name, one in vars(estimator).items() if name not in given}
        is_fitted = any(state[name] is not None for name in state if name.endswith(("_", "_Booster")))
        state.pop("_sklearn_output_config", None)
        return self(kind), self._each(changed), self._each(state if is_fitted or _is_own(kind) else {})

    def _class(self, kind: type) -> Any:
        if not _is_own(kind):
            return names.public_name(kind) or f"{kind.__module__}.{kind.__qualname__}"
        members = {name: one for name, one in vars(kind).items() if _is_written(name, one)}
        if is_dataclass(kind):
            factories = ((one.name, one.default_factory) for one in fields(kind))
            members["<fields>"] = [(name, None if make is MISSING else make) for name, make in factories]
        if issubclass(kind, Enum):
            members = {name: one for name, one in members.items() if not name.startswith("_")}
        return kind.__name__, self(kind.__bases__), self._each(members)

    def _function(self, function: FunctionType) -> Any:
        if not is_users(function.__globals__.get("__name__", function.__module__)):
            # With no public name it is a closure, such as a decorator's, whose cells hold what it wraps.
            name = None if _is_own(function) else names.public_name(function)
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            code = function.__code__
            label = syntax(code) if code.co_name == "<lambda>" else code.co_qualname
            return name or (label, self(cells), self(function.__defaults__))
        attributes = {name: one for name, one in vars(function).items() if not name.startswith("__")}
        parts = variables(function), module_members(function), attributes
        return syntax(function.__code__), *map(self._each, parts)

    def _table(self, table: Any) -> Any:
        if isinstance(table, pd.DataFrame):
            return self(table.index), self(table.columns), self(table.to_numpy())
        if isinstance(table, pd.Series):
            return self(table.index), self(table.to_numpy())
        if isinstance(table, pd.MultiIndex):
            return [self(table.get_level_values(level)) for level in range(table.nlevels)]
        if isinstance(table, pd.PeriodIndex):
            return self(table.astype(str))
        array = np.asarray(table)
        if array.dtype.kind in "OUT":
            return array.shape, self(array.ravel().tolist())
        wide = {"M": "<M8[us]", "m": "<m8[us]", "i": "<i8"}.get(array.dtype.kind, array.dtype)
        array = np.ascontiguousarray(array, wide)
        return array.shape, array.dtype.str, _sha(array.reshape(-1).view(np.uint8).data)

    def _builtin(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value).__name__, [self(item) for item in value]
        if type(value) in (dict, MappingProxyType):
            return "dict", [(self(key), self(item)) for key, item in value.items()]
        if isinstance(value, set | frozenset):
            return "set", sorted(map(self, value))
        if isinstance(value, Enum):
            return self(type(value)), value.name, self(value.value)
        if isinstance(value, date | PurePath | pd.Period | np.datetime64):
            return type(value).__name__, str(value)
        if isinstance(value, ModuleType):
            path = value.__name__.split(".")
            return "module", [path[0], path[-1]] if path[0] == "quantml" else path
        if isinstance(value, partial):
            return "partial", self(value.func), self(value.args), self._each(value.keywords)
        if isinstance(value, property):
            return "property", self(value.fget), self(value.fset)
        if isinstance(value, cached_property):
            return "property", self(value.func)
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return "wrapped", self(value.__wrapped__)
        return None

    def _pickled(self, value: Any) -> Any:
        reducer = copyreg.dispatch_table.get(type(value))
        parts: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(parts, str):  # a compiled function, or a constant such as pd.NA
            pickle.dumps(value)  # refuses it unless that name finds it
            is_named = hasattr(value, "__name__") and not isinstance(value, np.ufunc)
            return "global", (is_named and names.public_name(value)) or parts
        return [
            self(list(part) if isinstance(part, Iterator) else part) for part in parts if part is not None
        ]


def _sha(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


def _inherits(value: Any, name: str) -> bool:
    return any(base.__name__ == name for base in type(value).__mro__)


def _is_own(definition: Any) -> bool:
    return is_users(definition.__module__)


def _is_written(name: str, member: Any) -> bool:
    """Whether the user wrote this member of a class, as against Python, dataclasses or scikit-learn."""
    if name.startswith("__"):
        function = inspect.unwrap(member) if callable(member) else None
        code = getattr(function, "__code__", None)
        is_generated = code is None or code.co_qualname.startswith("__create_fn__") or "annotate" in name
        return not is_generated and _is_own(function)
    is_request = name.startswith("set_") and name.endswith("_request")
    is_slot = inspect.ismemberdescriptor(member)
    return not (is_request or is_slot or name.startswith(("_abc_", "_sklearn_")))


@cache
def _defaults(kind: type) -> dict[str, Any]:
    """An estimator's default settings, with those that it hands on to its base classes, as XGBoost's do."""
    constructors = [vars(base).get("__init__") for base in reversed(kind.__mro__)]
    return {
        name: parameter.default
        for constructor in constructors
        if isinstance(constructor, FunctionType)
        for name, parameter in inspect.signature(constructor).parameters.items()
    }


def _as_alpha(name: str, value: Any) -> tuple[str, Any]:
    """A logit's penalty, which scikit-learn calls `C` up to 1.9 and `alpha`, its inverse, from 1.10."""
    if name not in ("C", "alpha") or not isinstance(value, Real):
        return name, value
    return "alpha", float(f"{1 / float(value) if name == 'C' and value else float(value):.12g}")


def _candidates(estimator: Any, grid: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    """A grid in the order in which it is searched, with a logit's penalty under one name."""
    parts, candidates = estimator.get_params() | {"": estimator}, {}
    for path, values in grid.items():
        owner, _, name = path.rpartition("__")
        if name in ("C", "alpha") and _inherits(parts.get(owner), "LogisticRegression"):
            candidates[f"{owner}__alpha"] = [_as_alpha(name, value)[1] for value in values]
        else:
            candidates[path] = list(values)
    return sorted(candidates.items())
