"""The public call under way, for work that is due once when it ends."""

from collections.abc import Callable
from contextvars import ContextVar

_due = ContextVar[list[Callable[[], None]] | None]("due", default=None)


class Call:
    """A public call. The functions in `due` are called as it ends, even by an error."""

    def __enter__(self) -> list[Callable[[], None]]:
        self._due = list[Callable[[], None]]()
        self._token = _due.set(self._due)
        return self._due

    def __exit__(self, *error: object) -> None:
        _due.reset(self._token)
        for task in self._due:
            task()


def due_at_end() -> list[Callable[[], None]] | None:
    """Return what the innermost public call will do as it ends, to add to; None outside any."""
    return _due.get()
