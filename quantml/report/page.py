"""The page: one HTML file that needs no script, font or network."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from quantml.errors import InputError
from quantml.facts.files import atomic
from quantml.report.blocks import Block, Chart, Notes, Table
from quantml.report.verdict import Finding
from quantml.text import shortened


@dataclass(frozen=True, kw_only=True)
class Page:
    """All that a report says. Sections without blocks are left out. `stamp` marks whose report it is."""

    title: str
    subtitle: str
    warning: str = ""
    stamp: str = ""
    findings: list[Finding]
    caveats: list[str]
    lead: list[Block]
    sections: dict[str, list[Block]]


def write(page: Page, path: str | Path) -> Path:
    """Draw the figures and write the file, in one step."""
    from quantml.report import svg

    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"{path} is no name for a report. Name a file that ends in .html.")
    with svg.page_style():
        text = _templates().get_template("page.html").render(page=page, svg=svg)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="\n")
    return path


def fragment(title: str, blocks: list[Block]) -> str:
    """Tables and notes for a notebook, whose own style they take."""
    return _templates().get_template("fragment.html").render(title=title, blocks=blocks)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("quantml.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    kinds: dict[str, type] = {"chart": Chart, "table": Table, "notes": Notes}
    environment.tests["a"] = lambda block, kind: isinstance(block, kinds[kind])
    environment.filters["shortened"] = shortened
    return environment
