"""Progress bars with time left, and a notice of any run that will take over a minute.

Bars appear on terminals and in notebooks. The notice goes to standard error wherever that leads.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from html import escape
from time import monotonic
from typing import Any

DELAY = 1.0  # seconds before a bar appears
_REDRAW = 0.2
_Draw = Callable[[int, str], None]
_showing: ContextVar[bool] = ContextVar("showing", default=False)
LONG, NOTICE_DELAY = 60.0, 3.0  # seconds that a run must take for a notice, and before its pace is believed
_FEWER_FITS = "refit or tune less often, try fewer hyperparameters, or train on a shorter window="


@dataclass(eq=False)
class _Pace:
    """Work of `total` steps, which may be part of a step of `outer` work."""

    total: int
    label: str
    advice: str
    outer: "_Pace | None"
    started: float
    done: int = 0
    workers: int = 1
    first: tuple[float, int] | None = None  # when the first steps ended, and how many they were
    announced: float = 0.0  # seconds in all; it speaks again only if that doubles

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        now, pace, label = monotonic(), self, self.label
        # The first step may be mostly imports, so it sets the pace only if it is very long.
        since, before = self.first or (self.started, 0)
        is_measured = now - since >= (NOTICE_DELAY if self.first else LONG / 2)
        self.first = self.first or (now, self.done)
        if not is_measured or not before < self.done < self.total:
            return
        done = self.done if before else min(self.done * self.workers, self.total)  # the others end about now
        left = (now - since) * (self.total - done) / (done - before)
        while pace.outer is not None:
            pace = pace.outer
            left += (now - pace.started + left) * max(pace.total - pace.done - 1, 0) / (pace.done + 1)
            label = pace.label if pace.total > 1 else label
        if (whole := now - pace.started + left) > max(LONG, 2 * pace.announced):
            pace.announced = whole
            text = f"{label}: about {_duration(left)} to go at this pace. To shorten it, {pace.advice}."
            print(text, file=sys.stderr, flush=True)


_pace: ContextVar[_Pace | None] = ContextVar("pace", default=None)


@contextmanager
def paced(total: int, label: str, advice: str) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`, with no bar. Work inside counts as part of a step, and gets this advice."""
    pace = _Pace(total, label, advice, _pace.get(), monotonic())
    token = _pace.set(pace)
    try:
        yield pace.advance
    finally:
        _pace.reset(token)


def side_by_side(workers: int) -> None:
    """Say that so many workers share the steps of the work in hand."""
    if (pace := _pace.get()) is not None:
        pace.workers = workers


@contextmanager
def unannounced() -> Iterator[None]:
    """Give no notice or bar for the work inside, which is a worker's part of some larger work."""
    token = _pace.set(_Pace(1, "", "", None, monotonic(), announced=float("inf")))
    showing = _showing.set(True)
    try:
        yield
    finally:
        _showing.reset(showing)
        _pace.reset(token)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"


@contextmanager
def progress(total: int, label: str, advice: str = _FEWER_FITS) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`, to call as work finishes. Only one bar shows at a time.

    `advice` ends the sentence "To shorten it, ..." in the notice of a long run.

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
        keep_pace(steps)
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

    with paced(total, label, advice) as keep_pace, ExitStack() as stack:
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
