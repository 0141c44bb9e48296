"""The public call under way, for work that is due once when it ends."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Self


class Call:
    """A public call. The functions in `due` are called as it ends, even by an error, while it `is_open`."""

    def __enter__(self) -> Self:
        self.due: list[Callable[[], object]] = []
        self.is_open, self._token = True, _innermost.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        try:
            while self.due:
                self.due.pop()()
        finally:
            self.is_open = False
            _innermost.reset(self._token)


_innermost = ContextVar[Call | None]("call", default=None)


def current_call() -> Call | None:
    """Return the innermost public call, if there is one."""
    call = _innermost.get()
    return call if call is not None and call.is_open else None
