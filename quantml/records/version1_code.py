"""How run records of format version 1 pickled functions and classes. Any change here loses those records."""

import dis
import hashlib
import importlib
import pickle
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from quantml.execution.syntax import nested_code
from quantml.execution.usercode import is_users

_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__module__", "__firstlineno__", "_abc_impl"}


class CodePickler(pickle.Pickler):
    """Writes bytes to be hashed, never loaded. They are the same in every process for the same code."""

    def __init__(self, stream: BytesIO) -> None:
        super().__init__(stream, protocol=4)
        self.fast = True  # no memo: which equal objects are shared must not matter
        self.seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            if id(value) in self.seen:
                return "again", self.seen[id(value)][0]
            self.seen[id(value)] = len(self.seen), value
            return _class(value) if isinstance(value, type) else _function(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if isinstance(value, set | frozenset):
            return "set", sorted(map(_member_hash, value))
        if isinstance(value, MappingProxyType):
            return "mapping", dict(value)
        if isinstance(value, property):
            return "property", value.fget, value.fset
        if isinstance(value, cached_property):
            return "property", value.func
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return type(value).__name__, value.__wrapped__
        return None


def _member_hash(member: Any) -> str:
    stream = BytesIO()
    CodePickler(stream).dump(member)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


def _class(kind: type) -> Any:
    if not is_users(kind.__module__):
        return kind.__module__, kind.__qualname__
    members = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
    return kind.__qualname__, kind.__bases__, members


def _function(function: FunctionType) -> Any:
    if function.__globals__.get("__name__") == "quantml.tracebacks":  # version 1 had no such wrapper
        function = vars(function)["__wrapped__"]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    code = function.__code__
    if not is_users(function.__globals__.get("__name__", function.__module__)):
        return function.__module__, code.co_qualname, cells  # a decorator's cells hold what it wraps
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
    names = sorted({name for inner in nested_code(code) for name in inner.co_names})
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = {
        name: function.__globals__[name] for name in names if name in loaded & function.__globals__.keys()
    }
    imported = [importlib.import_module(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    reached = list(_attributes([*used.values(), *cells, *imported], names, set()))
    return code, function.__defaults__, function.__kwdefaults__, vars(function), cells, used, reached


def _attributes(values: list[Any], names: list[str], visited: set[str]) -> Iterator[Any]:
    """What a function that uses these names can reach in the user's modules among the values."""
    for module in values:
        if isinstance(module, ModuleType) and module.__name__ not in visited and is_users(module.__name__):
            visited.add(module.__name__)
            members = [vars(module)[name] for name in names if name in vars(module)]
            yield members
            yield from _attributes(members, names, visited)
