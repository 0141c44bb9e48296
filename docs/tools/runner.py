"""Follow a page as a reader would, and collect what each example prints and draws.

1. The examples become one script, so that functions defined in them have source code, as a user's do.
2. As in a notebook, an example with an output block also shows the value of its last expression.
3. After each example the script calls `_done`, which takes the printed text and the open figures.
"""

import ast
import contextlib
import glob
import io
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pandas as pd
from matplotlib import pyplot
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from docs.tools import ROOT
from docs.tools.pages import Example, examples
from quantml.cli.main import main
from tests import readers_files

WIDTH = 110
DISPLAY = ("display.width", WIDTH, "display.max_columns", 30)


@dataclass(frozen=True)
class Shown:
    """What an example printed and drew when it was run."""

    example: Example
    text: str
    figures: list[Figure]


def run(text: str) -> list[Shown]:
    """Follow a page offline, in an empty folder that has the strategies and the reader's data files."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        folder = Path.cwd()
        shutil.copytree(ROOT / "strategies", "strategies")
        readers_files.write(folder)
        settings = {"QUANTML_DATA": str(folder / "store"), "QUANTML_OFFLINE": "1", "COLUMNS": str(WIDTH)}
        with mock.patch.dict(os.environ, settings), pd.option_context(*DISPLAY):
            return follow(text)


def follow(text: str) -> list[Shown]:
    """Do what a page says, from top to bottom, in the current folder."""
    found, shown, printed = examples(text), [], io.StringIO()
    folder = f"{Path.cwd()}{os.sep}"

    def done(value: object = None) -> None:
        if value is not None and not isinstance(value, Artist):
            print(repr(value))
        lines = printed.getvalue().replace(folder, "").strip("\n").splitlines()
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        shown.append(Shown(found[len(shown)], "".join(f"{line.rstrip()}\n" for line in lines), figures))
        pyplot.close("all")
        printed.seek(0)
        printed.truncate()

    pyplot.close("all")
    _save("examples.py", "\n".join(line for example in found for line in _statements(example)))
    with contextlib.redirect_stdout(printed):
        runpy.run_path("examples.py", {"_shell": _shell, "_save": _save, "_done": done}, "__main__")
    return shown


def _statements(example: Example) -> Iterator[str]:
    if example.commands:
        yield from (f"_shell({line!r})" for line in example.commands)
        yield "_done()"
        return
    if file := re.match(r"# (\w+\.py)\n", example.code):
        yield f"_save({file[1]!r}, {example.code!r})"
    last = ast.parse(example.code).body[-1]
    lines = example.code.splitlines()
    if example.output is not None and isinstance(last, ast.Expr):
        lines[last.lineno - 1] = f"_value = {lines[last.lineno - 1]}"
        yield from (*lines, "_done(_value)")
    else:
        yield from (*lines, "_done()")


def _shell(line: str) -> None:
    """Run a command in this process, where a deprecation is an error."""
    words = shlex.split(line, comments=True)
    if not words:
        return
    assert words[0] == "quantml", f"Only quantml is run. Put <!-- needs ... --> above the block of: {line}"
    expanded = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
    status = re.search(r"# exits with (\d)", line)
    try:
        with mock.patch.object(sys, "argv", expanded):
            main()
    except SystemExit as stop:
        assert stop.code == (int(status[1]) if status else 0), line


def _save(name: str, code: str) -> None:
    Path(name).write_text(code, "utf-8")
