"""Code that is the user's own, and so may change between two runs or be absent from a worker."""

import copyreg
import dis
import hashlib
import importlib
import inspect
import json
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from operator import attrgetter
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from quantml.execution.syntax import nested_code, syntax

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)
_TABLES = (pd.Series, pd.DataFrame)
_MOST_REPEATS = 1000  # of objects that lead to a cycle, in one value
_to_json = json.JSONEncoder(sort_keys=True).encode


def is_users(module: str | None) -> bool:
    """Whether the module of this name is neither Python's, an installed library's nor ours."""
    name = module or ""
    if name.partition(".")[0] in ("quantml", "builtins"):
        return False
    if name == "__main__":  # even if its file is that of a tool, such as a profiler, which runs the script
        return True
    members = getattr(sys.modules.get(name), "__dict__", {})
    path = members.get("__file__")
    if not isinstance(path, str):
        return name.partition(".")[0] not in sys.stdlib_module_names
    if path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path:
        return False
    depth = name.count(".") + (Path(path).stem == "__init__")
    return not (depth and any(map(_holds_libraries, Path(path).parents[depth : depth + 1])))


@cache
def _holds_libraries(folder: Path) -> bool:
    """Whether packages were installed here, as `pip install --target` does."""
    return any(folder.glob("*.dist-info"))


@contextmanager
def shipped_by_value() -> Iterator[None]:
    """Send the user's functions and classes to workers as they are in memory.

    A worker that imported them by name might not find them, or might run an older or newer edit.
    """
    import cloudpickle

    before = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name and name not in before
        if str(vars(module).get("__file__")).endswith(".py") and is_users(name)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            with suppress(ValueError):  # another thread's run may have been first
                cloudpickle.unregister_pickle_by_value(module)


def variables(function: FunctionType) -> dict[str, Any]:
    """By name, the values that a function reads: its defaults, its closure and the globals that it loads."""
    code = function.__code__
    found = {name: function.__globals__[name] for name in globals_in(code) if name in function.__globals__}
    found |= enclosed(function)
    arguments = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(arguments, reversed(function.__defaults__ or ()), strict=False))
    for name, value in (defaults | (function.__kwdefaults__ or {})).items():
        found[f"{name}=" if name in found else name] = value
    return found


def enclosed(function: FunctionType) -> dict[str, Any]:
    """By name, the values in a function's closure. Those that are not assigned yet are left out."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def module_members(function: FunctionType) -> dict[str, Any]:
    """By dotted name, what a function can reach in the user's modules that it reads or imports."""
    names = set(names_in(function.__code__))
    pending = [*variables(function).values(), *imported_by(function)]
    found: dict[str, Any] = {}
    while pending:
        module = pending.pop()
        if isinstance(module, ModuleType) and is_users(module.__name__):
            members = {
                f"{module.__name__}.{name}": vars(module)[name] for name in names & vars(module).keys()
            }
            pending += [member for name, member in members.items() if name not in found]
            found |= members
    return found


def imported_by(function: FunctionType) -> list[ModuleType]:
    """The modules that a function imports when it runs, and their top packages."""
    modules = []
    for name in imports_in(function.__code__):
        for path in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):  # or relative
            with suppress(ImportError, ValueError):
                modules += [importlib.import_module(path), sys.modules[path.partition(".")[0]]]
                break
    return modules


def globals_in(code: CodeType) -> list[str]:
    """The global names that code loads, at any depth, or spells in a query, a formula or text for `eval`."""
    loaded = operands(code, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    texts, is_query = texts_in(code), not {"eval", "query"}.isdisjoint(names_in(code))
    if {"eval", "exec", "globals"}.isdisjoint(loaded):
        queries = [name for text in texts if is_query for name in re.findall(r"@(\w+)", text)]
        texts = queries + [text.partition("(")[2] for text in texts if "~" in text]
    return loaded + re.findall(r"\w+", " ".join(texts))


def texts_in(code: CodeType) -> list[str]:
    """The strings that code uses, at any depth. Docstrings are not among them."""
    return [one for one in operands(code, "LOAD_CONST") if type(one) is str]


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that code uses, at any depth."""
    return [name for inner in nested_code(code) for name in inner.co_names]


def imports_in(code: CodeType) -> list[str]:
    """The modules that code imports, at any depth."""
    return operands(code, "IMPORT_NAME")


def operands(code: CodeType, *operations: str) -> list[str]:
    """The argument of each of these operations in the code, at any depth."""
    return [argument for operation, argument in _steps(code) if operation in operations]


@lru_cache(maxsize=1024)
def _steps(code: CodeType) -> list[tuple[str, Any]]:
    return [(step.opname, step.argval) for inner in nested_code(code) for step in dis.get_instructions(inner)]


def fingerprint(value: Any) -> str:
    """A digest of a value, with the code, constants and globals of the user's functions and classes in it."""
    return _sha(StateHasher()(value).encode())


class Hasher:
    """Hashes values alike in every process, and remembers those that it has met.

    - A library's class or function is its public name.
    - A user's class or function is its syntax, and the values of the variables that it reads.
    - Anything else is what pickle would keep of it. What pickle refuses, such as a lock, raises.

    What leads to a cycle is hashed again on each path that reaches it, as its hash depends on the path.
    Objects that point at one another have countless paths, so past a limit each goes by its first visit.

    Run records hold these hashes, so what exists today must keep the hash that it has.
    """

    def __init__(self) -> None:
        self._done: dict[int, tuple[str, Any]] = {}  # with the value, so that its id is not used again
        self._open: list[int] = []
        self._first_visits: dict[int, tuple[str, Any]] = {}
        self._cycles = self._repeats = 0

    def __call__(self, value: Any) -> str:
        if isinstance(value, _NUMPY_SCALARS):
            value = value.item()
        if type(value) in SCALARS:
            return ascii(value)
        if id(value) in self._done:
            return self._done[id(value)][0]
        if id(value) in self._open:
            self._cycles += 1
            return f"up {len(self._open) - self._open.index(id(value))}"
        if not self._open:
            self._first_visits, self._repeats = {}, 0
        elif id(value) in self._first_visits:
            self._repeats += 1
            if self._repeats > _MOST_REPEATS:
                self._cycles += 1
                return self._first_visits[id(value)][0]
        cycles = self._cycles
        self._open.append(id(value))
        try:
            digest = _sha(_to_json(self._describe(value)).encode())
        finally:
            self._open.pop()
        if cycles == self._cycles:
            self._done[id(value)] = digest, value
        else:  # numbered, as two objects may look alike from where they were first met
            self._first_visits.setdefault(id(value), (f"{digest} {len(self._first_visits)}", value))
        return digest

    def _each(self, named: Mapping[str, Any]) -> dict[str, str]:
        return {name: self(value) for name, value in named.items()}

    def _name(self, definition: Any) -> str | None:
        return _public_name(definition)

    def _describe(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if is_dataclass(value):
            own = {field.name: getattr(value, field.name, None) for field in fields(value)}
            declared = value.__dataclass_fields__
            if any("InitVar" in str(one.type) for name, one in declared.items() if name not in own):
                own |= getattr(value, "__dict__", {})  # where an argument that is no field ends up
            return self(type(value)), self._each(own)
        if isinstance(value, np.ndarray | pd.Index | pd.Series | pd.DataFrame):
            return self._table(value)
        return self._builtin(value) or self._pickled(value)

    def _class(self, kind: type) -> Any:
        if not is_own(kind):
            return self._name(kind) or f"{kind.__module__}.{kind.__qualname__}"
        members = {name: member for name, member in vars(kind).items() if _is_written(name, member)}
        if is_dataclass(kind):
            factories = ((field.name, field.default_factory) for field in fields(kind))
            members["<fields>"] = [(name, None if make is MISSING else make) for name, make in factories]
            defaults = {field.name: field.default for field in fields(kind) if field.default is not MISSING}
            members |= defaults if "__slots__" in vars(kind) else {}  # whose slots hide them
        if issubclass(kind, tuple) and "_fields" in members:  # Python wrote the rest of a named tuple
            generated = {"__new__", "_make", "_replace", "_asdict", *members["_fields"]}
            members = {name: member for name, member in members.items() if name not in generated}
        if issubclass(kind, Enum):
            members = {name: member for name, member in members.items() if not name.startswith("_")}
        return kind.__name__, self(kind.__bases__), self._each(members)

    def _function(self, function: FunctionType) -> Any:
        if not is_users(function.__globals__.get("__name__", function.__module__)):
            # With no public name it is a closure, such as a decorator's, whose cells hold what it wraps.
            name = None if is_own(function) else self._name(function)
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            code = function.__code__
            label = syntax(code) if code.co_name == "<lambda>" else code.co_qualname
            return name or (label, self(cells), self(function.__defaults__))
        attributes = {name: member for name, member in vars(function).items() if not name.startswith("__")}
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
            return "global", (is_named and self._name(value)) or parts
        return [
            self(list(part) if isinstance(part, Iterator) else part) for part in parts if part is not None
        ]


class StateHasher(Hasher):
    """For finding finished work again. It also tells apart what the hashes in run records do not.

    That is the attributes of the user's objects that are no field or that pickle drops, the user's
    metaclasses, the names, types, masks and `attrs` of tables, and what has been added to a library.
    """

    def _describe(self, value: Any) -> Any:
        described = super()._describe(value)
        if isinstance(value, FunctionType):
            added = added_to_libraries(value).items()
            more = {f"{owner.__name__}.{name}": member for (owner, name), member in added}
        elif isinstance(value, type):
            more = {"metaclass": type(value)} if is_own(type(value)) else {}
        else:
            more = getattr(value, "__dict__", {}) | slots_of(value) if is_own(type(value)) else {}
            more = more | {"attrs": value.attrs} if isinstance(value, _TABLES) and value.attrs else more
        return (described, self._each(more)) if more else described

    def _table(self, table: np.ndarray | pd.Index | pd.Series | pd.DataFrame) -> object:
        if isinstance(table, pd.DataFrame):
            return self(table.index), self(table.columns), [self(column) for _, column in table.items()]
        if isinstance(table, np.ma.MaskedArray):
            return self(table.data), self(np.ma.getmaskarray(table))
        names = list(table.names) if isinstance(table, pd.Index) else getattr(table, "name", None)
        return str(table.dtype), self(names), super()._table(table)


def added_to_libraries(function: FunctionType) -> dict[tuple[Any, str], Any]:
    """What a function of the user's may find on pandas objects, or on the modules and classes that it reads.

    That is constants, and functions that the library did not put there, each by its owner and its name.
    """
    if not is_own_function(function):
        return {}
    names, found = set(names_in(function.__code__)), {}
    read = (one for one in variables(function).values() if isinstance(one, ModuleType | type))
    for owner in (*_TABLES, pd.Index, *read):
        for name in names & vars(owner).keys():
            is_pandas = owner in (*_TABLES, pd.Index)
            member = getattr(owner, name, None) if is_pandas else vars(owner)[name]
            member = member.fget if isinstance(member, property) else member
            home = str(getattr(member, "__module__", "pandas"))
            is_added = not home.startswith("pandas") if is_pandas else is_users(home)
            if type(member) in SCALARS or (callable(member) and is_added):
                found[owner, name] = member
    return found


def _sha(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


def is_own(definition: Any) -> bool:
    """Whether this class or function is the user's."""
    return is_users(definition.__module__)


def is_own_function(value: object) -> bool:
    """Whether this is a function whose code is the user's. A library's decorator only borrows the name."""
    return isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__"))


def holds_settings(value: Any) -> bool:
    """Whether this is an object of the user's, an estimator, or a namespace of options."""
    kind = type(value)
    is_known = is_own(kind) or hasattr(kind, "get_params") or kind.__name__.endswith("Namespace")
    return is_known and not isinstance(value, type) and (hasattr(value, "__dict__") or bool(slots_of(value)))


def slots_of(value: Any) -> dict[str, Any]:
    """By name, what an object holds in the slots of the user's classes."""
    members = (item for base in filter(is_own, type(value).__mro__) for item in vars(base).items())
    names = (name for name, member in members if inspect.ismemberdescriptor(member))
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _is_written(name: str, member: Any) -> bool:
    """Whether the user wrote this member of a class, as against Python, dataclasses or scikit-learn."""
    if name.startswith("__"):
        function = inspect.unwrap(member) if callable(member) else None
        code = getattr(function, "__code__", None)
        is_generated = code is None or code.co_qualname.startswith("__create_fn__") or "annotate" in name
        return not is_generated and is_own(function)
    is_request = name.startswith("set_") and name.endswith("_request")
    is_slot = inspect.ismemberdescriptor(member)
    return not (is_request or is_slot or name.startswith(("_abc_", "_sklearn_")))


def _public_name(definition: Any) -> str | None:
    """The shortest path from which a library's class or function can be imported, if there is one."""
    name = getattr(definition, "__qualname__", None) or definition.__name__
    parts = str(getattr(definition, "__module__", "")).split(".")
    for depth in range(1, len(parts) + 1):
        path = ".".join(parts[:depth])
        module = sys.modules.get(path)
        with suppress(AttributeError):
            # A look at its names first, as asking a module for one that it lacks may import or warn.
            is_listed = name.partition(".")[0] in getattr(module, "__dict__", ())
            if is_listed and _essence(attrgetter(name)(module)) is _essence(definition):
                return f"{path.lstrip('_')}.{name}"
    return None


def _essence(definition: Any) -> Any:
    return definition if isinstance(definition, type) else getattr(definition, "__code__", definition)
