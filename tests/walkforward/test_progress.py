import io
import sys
from types import SimpleNamespace

import pytest

from quantml.execution import progress as bars


class Terminal(io.StringIO):
    def isatty(self):
        return True


def work(monkeypatch, seconds_each):
    clock = [0.0]
    monkeypatch.setattr(bars, "monotonic", lambda: clock[0])
    monkeypatch.setattr(bars, "LONG", float("inf"))  # bars only, with no notice of a long run
    with bars.progress(4, "[b]<Refits>") as advance:
        for _ in range(4):
            clock[0] += seconds_each
            advance()


@pytest.mark.parametrize(
    ("stream", "seconds_each", "shown"),
    [(Terminal, 30, True), (Terminal, 0.1, False), (io.StringIO, 30, False)],
)
def test_a_bar_shows_time_left_only_on_a_terminal_and_in_a_long_run(monkeypatch, stream, seconds_each, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(sys, "stderr", stream())
    work(monkeypatch, seconds_each)
    text = sys.stderr.getvalue()
    assert ("[b]<Refits>" in text and "1/4, 0:01:30 left" in text) if shown else text == ""


def test_a_notebook_gets_a_bar_that_is_cleared_at_the_end(monkeypatch):
    drawn = []
    handle = SimpleNamespace(update=lambda data, raw: drawn.append(data))
    monkeypatch.setitem(
        sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=1))
    )
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: handle))
    work(monkeypatch, 30)
    assert drawn[0]["text/html"].startswith('[b]&lt;Refits&gt; <progress value="1" max="4">')
    assert drawn[-1] == {"text/plain": ""}
