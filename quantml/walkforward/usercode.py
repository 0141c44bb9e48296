"""Code that is the user's own, and so may change between two runs or be absent from a worker."""

import dis
import hashlib
import importlib
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__module__", "__firstlineno__", "_abc_impl"}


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


def fingerprint(value: Any) -> str:
    """A digest of a value, with the code, constants and globals of the user's functions and classes in it."""
    stream = BytesIO()
    Describer(stream).dump(value)
    return hashlib.sha256(stream.getbuffer()).hexdigest()


class Describer(pickle.Pickler):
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
            return "set", sorted(map(fingerprint, value))
        if isinstance(value, MappingProxyType):
            return "mapping", dict(value)
        if isinstance(value, property):
            return "property", value.fget, value.fset
        if isinstance(value, cached_property):
            return "property", value.func
        if isinstance(value, staticmethod | classmethod) or hasattr(type(value), "cache_info"):
            return type(value).__name__, value.__wrapped__
        return None


def _class(kind: type) -> Any:
    if not is_users(kind.__module__):
        return kind.__module__, kind.__qualname__
    members = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
    return kind.__qualname__, kind.__bases__, members


def _function(function: FunctionType) -> Any:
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


def variables(function: FunctionType) -> dict[str, Any]:
    """By name, the values that a function reads: its defaults, its closure and the globals that it loads."""
    code = function.__code__
    loaded = _operands(code, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    found = {name: function.__globals__[name] for name in loaded if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not bound yet
            found[name] = cell.cell_contents
    arguments = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(arguments, reversed(function.__defaults__ or ()), strict=False))
    for name, value in (defaults | (function.__kwdefaults__ or {})).items():
        found[f"{name}=" if name in found else name] = value
    return found


def module_members(function: FunctionType) -> dict[str, Any]:
    """By dotted name, what a function can reach in the user's modules that it reads or imports."""
    names, pending = set(names_in(function.__code__)), list(variables(function).values())
    for name in _operands(function.__code__, "IMPORT_NAME"):
        for path in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):  # or relative
            with suppress(ImportError, ValueError):
                pending += [importlib.import_module(path), sys.modules[path.partition(".")[0]]]
                break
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


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that code uses, at any depth."""
    return [name for inner in nested_code(code) for name in inner.co_names]


def _operands(code: CodeType, *operations: str) -> list[str]:
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return [step.argval for step in steps if step.opname in operations]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of each function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _attributes(values: list[Any], names: list[str], visited: set[str]) -> Iterator[Any]:
    """What a function that uses these names can reach in the user's modules among the values."""
    for module in values:
        if isinstance(module, ModuleType) and module.__name__ not in visited and is_users(module.__name__):
            visited.add(module.__name__)
            members = [vars(module)[name] for name in names if name in vars(module)]
            yield members
            yield from _attributes(members, names, visited)
