"""Settings that a bound function still shares with the rest of the program, and so must not change.

Binding cannot copy the user's classes and modules, nor the globals that their code reads. A loop over
`Config.window` would give every function the last value, so that is refused.

1. On binding, watch each shared object that the function can reach.
2. At its first use in a public call, look for changes. What changes from then to the call's end is its own.
3. Refuse any change that was found, unless that first use shows it to be a counter's, a log's or a cache's.
"""

import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, Self

from quantml.calls import Call, current_call
from quantml.errors import InputError
from quantml.execution.states import Watch, watches, with_inner


@dataclass(eq=False)
class _Watched:
    """A bound callable's watches, and the last public call in which it passed."""

    watches: list[Watch]
    passed_in: Call | None = None

    @property
    def has_passed(self) -> bool:
        return not self.watches or (self.passed_in is not None and self.passed_in.is_open)

    def changes(self) -> list[tuple[Watch, dict[Any, Any]]]:
        found = () if self.has_passed else list(with_inner(self.watches))
        return [(watch, changes) for watch in found if (changes := watch.changes())]


_watched: dict[int, _Watched] = {}  # by the id of a bound callable, while it lives
_kept: list[object] = []  # objects with slots, whose end cannot be seen
_NOTHING = _Watched([])


class KeepsBound:
    """Holds a bound callable. Its deep copy holds the same one, since a copy of that would not be watched."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        for value in vars(self).values():
            held = value.values() if isinstance(value, dict) else [value]
            memo |= {id(one): one for one in held if is_bound(one)}
        new = memo[id(self)] = copy(self)
        vars(new).update(deepcopy(vars(self), memo))
        return new


def watch(function: object, original: object, copies: Collection[int]) -> None:
    """Watch what a bound callable reaches, but for its own `copies`, given by their ids."""
    _watched[id(function)] = _watched.get(id(original)) or _Watched(watches(function, copies, _watched))
    try:
        weakref.finalize(function, _watched.pop, id(function), None)
    except TypeError:
        _kept.append(function)


def is_bound(function: object) -> bool:
    """Whether this callable is a bound copy."""
    return id(function) in _watched


def shared_by(function: object) -> set[int]:
    """The ids of the objects that a bound callable shares."""
    return {id(watch.place.value) for watch in _watched.get(id(function), _NOTHING).watches}


def has_changed(function: object) -> bool:
    """Whether anything that a bound callable shares has changed."""
    return is_bound(function) and bool(_watched[id(function)].changes())


def require_unchanged(function: object) -> None:
    """Refuse a callable whose shared settings have changed since it was bound."""
    for watch, changes in _watched.get(id(function), _NOTHING).changes():
        raise _refusal(function, watch.label(next(iter(changes))))


@contextmanager
def running(function: object) -> Iterator[None]:
    """Run a bound callable in this block. Afterwards, refuse it if it read a setting that had changed."""
    watched = _watched.get(id(function), _NOTHING)
    if watched.has_passed:
        yield
        return
    found = watched.changes()
    with Call() if (call := current_call()) is None else nullcontext(call) as call:
        for watch in with_inner(watched.watches):
            watch.call = call
            call.due.append(watch.shared.read)
        yield
        for watch, changes in found:
            for key in watch.unexplained(changes):
                raise _refusal(function, watch.label(key))
        watched.passed_in = call


def _refusal(function: object, setting: str) -> InputError:
    name = getattr(function, "__name__", type(function).__name__)
    return InputError(
        f"{setting} has changed since the function {name}, which can read it, was handed over. Functions "
        "made in a loop would all use its last value. Hand the value over as an argument, as in "
        "functools.partial(function, window=Config.window), or build the feature or study again. If it only "
        "remembers a helper's results, use functools.cache."
    )
