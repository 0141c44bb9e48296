"""Short tracebacks. A mistake in what the user passed is not made clearer by the frames that found it."""

import functools
import inspect
import os
import sysconfig
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

from quantml.calls import Call
from quantml.errors import QuantmlError

Entry = TypeVar("Entry", bound=Callable[..., Any])

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LEFT_ALONE = ("__getattr__", "__setattr__", "__delattr__", "__repr__", "__hash__", "__len__", "__iter__")


def entry_point(entry: Entry) -> Entry:
    """Mark a public function, or every public method of a class.

    A `QuantmlError` that leaves it keeps only the frames of the user's own code, unless QUANTML_DEBUG is 1.
    Any other error keeps them all, since it may be a bug.
    """
    if isinstance(entry, type):
        for name, method in inspect.getmembers_static(entry, inspect.isfunction):
            if not name.startswith("_") or (name.endswith("__") and name not in _LEFT_ALONE):
                setattr(entry, name, entry_point(method))
        return entry

    @functools.wraps(entry)
    def call(*args: Any, **options: Any) -> Any:
        try:
            with Call():
                return entry(*args, **options)
        except QuantmlError as error:
            if os.environ.get("QUANTML_DEBUG") != "1":
                error.__traceback__ = _users_frames(error.__traceback__)
            raise

    return cast(Entry, call)


def _users_frames(whole: TracebackType | None) -> TracebackType | None:
    steps, kept = [], None
    while whole is not None:
        steps.append(whole)
        whole = whole.tb_next
    for step in reversed(steps):
        if _is_users(step.tb_frame):
            kept = TracebackType(kept, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return kept


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package != "quantml" and not frame.f_code.co_filename.startswith(_LIBRARIES)
