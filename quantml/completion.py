"""Completion inside quotes for IPython and Jupyter, which do not read `Literal` types as editors do."""

import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, Literal, get_args, get_origin, get_overloads

_STRINGS = re.compile(r"""\"[^"\n]*"|'[^'\n]*'|#.*""")
_OPEN_QUOTE = re.compile(r"""(?:(\w+)\s*=\s*)?["'](\w*)\Z""")
_CALLEE = re.compile(r"[\w.]*\Z")


def register(shell: Any) -> None:
    """Add `choices` to a running IPython's own ways of completing."""
    completer = sys.modules["IPython.core.completer"]
    if not hasattr(completer, "context_matcher"):  # before IPython 8.6, which must still import quantml
        return

    def quantml_choices(context: Any) -> dict[str, Any]:
        lines = context.full_text.split("\n")[: context.cursor_line]
        found = choices("\n".join([*lines, context.text_until_cursor]), shell.user_ns)
        return {"completions": [completer.SimpleCompletion(name) for name in found], "suppress": bool(found)}

    shell.Completer.custom_matchers.append(completer.context_matcher()(quantml_choices))


def choices(code: str, names: Mapping[str, Any]) -> list[str]:
    """Return the strings that can finish an argument of one of our functions. `code` ends at the cursor."""
    code = _STRINGS.sub("0", code)
    if typed := _OPEN_QUOTE.search(code):
        with suppress(Exception):  # code that is half typed may be anything
            callee, position = _open_call(code[: typed.start()])
            first, *rest = callee.split(".")
            allowed = _literals(_annotation(reduce(getattr, rest, names[first]), typed[1] or position))
            return [choice for choice in allowed if choice.startswith(typed[2])]
    return []


def _open_call(code: str) -> tuple[str, int]:
    """The dotted name before the innermost open bracket, and the number of arguments since."""
    opened: list[list[int]] = []
    for place, char in enumerate(code):
        if char in "([{":
            opened.append([place, 0])
        elif char in ")]}":
            del opened[-1:]
        elif char == "," and opened:
            opened[-1][1] += 1
    place, commas = opened[-1]
    return _CALLEE.findall(code[:place])[0] if code[place] == "(" else "", commas


def _annotation(function: Any, argument: str | int) -> object:
    if not function.__module__.startswith("quantml."):
        return None
    typed = next(iter(get_overloads(function)), function)
    parameters = inspect.signature(typed).parameters
    parameter = parameters[argument] if isinstance(argument, str) else list(parameters.values())[argument]
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    # Postponed annotations may name types that are never imported, so only this one is evaluated.
    owners = reversed(getattr(function, "__mro__", [function]))
    scope = {name: value for one in owners for name, value in vars(sys.modules[one.__module__]).items()}
    return eval(parameter.annotation, scope)


def _literals(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for part in get_args(annotation) for choice in _literals(part)]
