"""Write a table as CSV, Markdown or LaTeX. Names and other text stay text in each."""

import csv
import io
import re
from collections.abc import Callable, Hashable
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
_BY_ROW = ["estimate", "t", "p_value"]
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

    In LaTeX, a table with `estimate` and `t` columns is laid out as in a paper: each t in parentheses under
    its estimate, a `p_value` as stars for 10%, 5% and 1%, and any figure of the whole regression at the foot.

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
    if (regressions := _regressions(frame)) is None:
        heading, *rows = _grid(frame, _latex_text, digits)
        blocks, layout = [[heading], rows], "".join("r" if right else "l" for right in _numeric(frame))
    else:
        blocks, layout = _as_in_papers(regressions, frame.index, digits), "l" + "c" * len(regressions)
    ruled = "\\midrule\n".join("".join(" & ".join(row) + " \\\\\n" for row in block) for block in blocks)
    return f"\\begin{{tabular}}{{{layout}}}\n\\toprule\n{ruled}\\bottomrule\n\\end{{tabular}}\n"


def _latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _regressions(frame: pd.DataFrame) -> dict[Hashable, pd.DataFrame] | None:
    """The table as regressions by heading, if all it has by row is an estimate, a t and a p-value."""
    if frame.index.nlevels > 1 or frame.columns.nlevels > 2 or not frame.columns.is_unique or frame.empty:
        return None
    parts = (
        {"estimate": frame}
        if frame.columns.nlevels == 1
        else {name: frame[name] for name in frame.columns.unique(0)}
    )
    for part in parts.values():
        if (
            not isinstance(part, pd.DataFrame)
            or not {"estimate", "t"} <= set(part)
            or not all(_numeric(part)[1:])
        ):
            return None
        if (part.drop(columns=_BY_ROW, errors="ignore").nunique() > 1).any():
            return None
    return parts


def _as_in_papers(regressions: dict[Hashable, pd.DataFrame], terms: pd.Index, digits: int) -> list[Grid]:
    """The heading, two lines for each term, and the foot if there is one."""

    def text(value: object) -> str:
        return _cell(value, _latex_text, digits)

    def number(value: float, decimals: int = digits, form: str = "{}") -> str:
        is_lost = form == "{}" and 0 < abs(value) < 10.0**-decimals
        shown = text(value) if is_lost else f"{value:.{decimals}f}"
        return "" if pd.isna(value) else form.format(re.sub("^-", "$-$", shown))

    def starred(row: pd.Series) -> str:
        stars = "*" * sum(row.get("p_value", 1) < level for level in (0.1, 0.05, 0.01))
        return number(row["estimate"]) + (stars and f"$^{{{stars}}}$")

    tables, body, foot = [table.astype(float) for table in regressions.values()], [], []
    for place, term in enumerate(terms):
        body.append([text(term), *(starred(table.iloc[place]) for table in tables)])
        body.append(["", *(number(table["t"].iloc[place], min(digits, 2), "({})") for table in tables)])
    for name in dict.fromkeys(name for table in tables for name in table if name not in _BY_ROW):
        values = [table[name].max() if name in table else np.nan for table in tables]
        foot.append([text(name), *(number(value, 0 if value % 1 == 0 else digits) for value in values)])
    return [[list(map(text, [terms.name, *regressions]))], body, *([foot] if foot else [])]
