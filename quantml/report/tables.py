"""Write a table as CSV, Markdown or LaTeX. Names and other text stay text in each."""

import csv
import io
import re
from collections.abc import Callable
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import pandas as pd

from quantml.errors import InputError, StoreError, require_count
from quantml.facts.files import atomic

Grid = list[list[str]]

# Where a spreadsheet could see a formula begin: one set to semicolons also starts a cell after each of those.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+\-@])|^(?=[\t\r\n])")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain
_LATEX = {
    **{ord(char): rf"\{char}" for char in "&%$#_{}"},
    **{ord(char): f"{{{char}}}" for char in "[]*"},  # which a line break would take as its own options
    ord("\\"): r"\textbackslash{}",
    ord("~"): r"\textasciitilde{}",
    ord("^"): r"\textasciicircum{}",
    ord("<"): r"\textless{}",
    ord(">"): r"\textgreater{}",
    ord("|"): r"\textbar{}",
}


def export_table(frame: pd.DataFrame | pd.Series, path: str | Path, *, digits: int = 4) -> Path:
    """Write a table with its index as CSV, Markdown or LaTeX. Missing values are blank.

    Parameters
    ----------
    frame : DataFrame or Series
        The table.
    path : str or Path
        Its ending sets the format: .csv, .md or .tex (for booktabs).
    digits : int
        Decimals for Markdown and LaTeX, or significant digits of a number that would otherwise lose most of
        its own. CSV keeps every digit.

    Returns
    -------
    Path
        The file written.
    """
    path = Path(path).expanduser()
    write = {".csv": _csv, ".md": _markdown, ".tex": _latex}.get(path.suffix.lower())
    if write is None:
        raise InputError(f"The format of {path} is unknown. End its name in .csv, .md or .tex.")
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise InputError(f"export_table takes a DataFrame or a Series, not {type(frame).__name__}.")
    require_count("digits", digits, least=0)
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    text = write(frame, digits)
    try:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace", newline="")
    except StoreError as error:
        reason = getattr(error.__cause__, "strerror", error)
        raise InputError(f"Cannot write {path}: {reason}. Choose another path.") from None
    return path


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return _FORMULA.sub("'", text)


def _grid(frame: pd.DataFrame, escape: Callable[[str], str], digits: int | None) -> Grid:
    """The heading and the rows as text, with the index first."""
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else name for name in frame.columns]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [*levels, *(column for _, column in frame.items())]
    rows = [[*frame.index.names, *names], *zip(*columns, strict=True)]
    return [[_cell(value, escape, digits) for value in row] for row in rows]


def _cell(value: object, escape: Callable[[str], str], digits: int | None) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    if isinstance(value, Integral | np.bool_):
        return str(value)
    if not isinstance(value, Real):
        return escape(str(value))
    if digits is None:
        return str(value)
    small = 0 < abs(float(value)) < 10.0 ** (1 - digits)
    return format(float(value), f".{digits}g" if small and digits > 1 else f".{digits}f")


def _numeric(frame: pd.DataFrame) -> list[bool]:
    """Which columns of the grid align to the right."""
    return [False] * frame.index.nlevels + [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]


def _csv(frame: pd.DataFrame, digits: int) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(_grid(frame, spreadsheet_text, None))
    return buffer.getvalue()


def _markdown(frame: pd.DataFrame, digits: int) -> str:
    heading, *rows = _grid(frame, lambda text: _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split())), digits)
    rule = ["---:" if right else "---" for right in _numeric(frame)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def _latex(frame: pd.DataFrame, digits: int) -> str:
    grid = _grid(frame, lambda text: " ".join(text.split()).translate(_LATEX), digits)
    heading, *rows = (" & ".join(row) + r" \\" for row in grid)
    layout = "".join("r" if right else "l" for right in _numeric(frame))
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])
