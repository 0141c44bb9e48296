"""A function's code in a form that is the same on every version of Python: its syntax tree."""

import ast
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_NO_EFFECT = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params"}
# Of the function itself. The caller has the values of its defaults, and whatever its decorators made of it.
_OUTSIDE = {"name", "decorator_list", "defaults", "kw_defaults"}


def syntax(code: CodeType) -> str:
    """The code without its name, comments, layout, docstrings and annotations.

    A function whose source is gone, as after `exec` or an edit to its file, is known by its bytecode. That
    differs between versions of Python, but it never takes two functions for one.
    """
    return _syntax(code, code.co_filename)  # equal code objects may come from different files


@lru_cache(maxsize=4096)
def _syntax(code: CodeType, file: str) -> str:
    definition = _definition(code, _source(code, file))
    return repr(_bytecode(code) if definition is None else _tree(definition, _OUTSIDE))


def _source(code: CodeType, file: str) -> str:
    """The text of the file, notebook cell, `python -c` command or prompt that the code may have come from."""
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.orig_argv[max(len(sys.orig_argv) - len(sys.argv), 0)]
    linecache.checkcache(file)
    with suppress(OSError):
        return "".join(linecache.getlines(file) or inspect.findsource(code)[0])
    return ""


def _definition(code: CodeType, source: str) -> Definition | None:
    """The definition that compiles to this very code, since the file may have changed after it was run."""
    wanted = _bytecode(code)
    try:
        for unit, compiled in _units(source):
            twins = [inner for inner in nested_code(compiled) if inner.co_name == code.co_name]
            for twin in sorted(twins, key=lambda inner: abs(inner.co_firstlineno - code.co_firstlineno)):
                if _bytecode(twin) == wanted:
                    return _locate(twin, unit)
    except (SyntaxError, ValueError):
        pass
    return None


def _units(source: str) -> Iterator[tuple[ast.Module, CodeType]]:
    """The source compiled whole, as a file is, and then a statement at a time, as a notebook's cell is."""
    whole = _compiled(source)
    yield whole
    for statement in whole[0].body:
        yield _compile(ast.Module([statement], []))


@lru_cache(maxsize=16)
def _compiled(source: str) -> tuple[ast.Module, CodeType]:
    with warnings.catch_warnings(action="ignore"):
        return _compile(ast.parse(source))


def _compile(unit: ast.Module) -> tuple[ast.Module, CodeType]:
    with warnings.catch_warnings(action="ignore"):  # the user saw them when the code was first run
        return unit, compile(unit, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _locate(code: CodeType, unit: ast.Module) -> Definition | None:
    """Where code that was compiled from `unit` is defined. Lambdas on one line go by their columns."""
    found = [
        node
        for node in ast.walk(unit)
        if isinstance(node, Definition) and getattr(node, "name", "<lambda>") == code.co_name
        if [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    if len(found) == 1:
        return found[0]
    starts = [(line, column) for line, _, column, end in code.co_positions() if end]
    around = [node for node in found if starts and all(_holds(node.body, start) for start in starts)]
    return around[-1] if around else None  # the innermost


def _holds(body: Any, position: tuple[Any, Any]) -> bool:
    return (body.lineno, body.col_offset) <= position < (body.end_lineno, body.end_col_offset)


def _tree(node: Any, leave_out: set[str] | frozenset[str] = frozenset()) -> Any:
    """Empty fields are left out, so that those which a later Python adds change nothing."""
    if isinstance(node, list):
        return [_tree(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    parts = {
        name: _tree(value, leave_out if name == "args" else frozenset())
        for name, value in sorted(ast.iter_fields(node))
        if name not in _NO_EFFECT and name not in leave_out
    }
    return type(node).__name__, {name: part for name, part in parts.items() if part not in (None, [])}


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(code: Any) -> Any:
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not isinstance(code, CodeType):
        return repr(code)
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
    return code.co_code, code.co_exceptiontable, names, [_bytecode(constant) for constant in code.co_consts]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of each function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
