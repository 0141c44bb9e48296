"""Progress bars with time left. They appear on terminals and in notebooks once a run proves long."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from html import escape
from time import monotonic
from typing import Any

DELAY = 1.0  # seconds before a bar appears
_REDRAW = 0.2
_Draw = Callable[[int, str], None]
_showing: ContextVar[bool] = ContextVar("showing", default=False)


@contextmanager
def progress(total: int, label: str) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`, to call as work finishes. Only one bar shows at a time.

    >>> with progress(3, "Refits") as advance:
    ...     for _ in range(3):
    ...         advance()
    """
    bar = _notebook_bar if _in_notebook() else _terminal_bar if sys.stderr and sys.stderr.isatty() else None
    started, done, due = monotonic(), 0, DELAY
    draw: _Draw | None = None

    def advance(steps: int = 1) -> None:
        nonlocal done, due, draw
        done += steps
        elapsed = monotonic() - started
        if bar is None or elapsed < due or not 0 < done < total:
            return
        if draw is None and not _showing.get():
            stack.callback(_showing.reset, _showing.set(True))
            draw = stack.enter_context(bar(total, label))
        if draw is not None:
            left = timedelta(seconds=round(elapsed * (total - done) / done))
            draw(done, f"{done:,}/{total:,}, {left} left")
            due = elapsed + _REDRAW

    with ExitStack() as stack:
        yield advance


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _terminal_bar(total: int, label: str) -> Iterator[_Draw]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[status]}")
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task(label, total=total, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status, refresh=True)


@contextmanager
def _notebook_bar(total: int, label: str) -> Iterator[_Draw]:
    """Plain HTML, since Rich needs ipywidgets to redraw in a notebook."""
    from IPython.display import display

    handle: Any = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(done: int, status: str) -> None:
        html = f'{escape(label)} <progress value="{done}" max="{total}"></progress> {status}'
        handle.update({"text/html": html, "text/plain": f"{label} {status}"}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)
