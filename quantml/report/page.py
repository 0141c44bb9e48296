"""The page: one HTML file that needs no script, font or network."""

import html
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from quantml.errors import InputError
from quantml.facts.files import atomic
from quantml.report.blocks import Block, Chart, Notes, Table
from quantml.report.verdict import Finding
from quantml.text import shortened

_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True, kw_only=True)
class Page:
    """All that a report says. Sections without blocks are left out. `stamp` marks whose report it is."""

    title: str
    subtitle: str = ""
    warning: str = ""
    stamp: str = ""
    findings: list[Finding] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    lead: list[Block] = field(default_factory=list)
    sections: dict[str, list[Block]]


class Report:
    """A report that is in no file. A notebook shows it inline.

    Attributes
    ----------
    html : str
        The whole page.
    """

    def __init__(self, html: str) -> None:
        self.html = html

    def __repr__(self) -> str:
        return "<Report: a notebook shows it inline. To write it to a file, give a name that ends in .html>"

    def _repr_html_(self) -> str:
        return _framed(self.html)


class ReportFile(type(Path())):  # type: ignore[misc]
    """The path of a report. A notebook shows the page inline."""

    def _repr_html_(self) -> str | None:
        is_page = self.suffix.lower() in _SUFFIXES and self.is_file()  # `.parent` is of this class too
        return _framed(self.read_text(encoding="utf-8")) if is_page else None


def _framed(text: str) -> str:
    """In a frame, so that the page and the notebook keep their own styles, and links stay inside."""
    inside = html.escape(text.replace("<head>", '<head><base href="about:srcdoc">', 1))
    look = "width:100%;height:860px;border:1px solid #dcdfe3;resize:vertical"
    return f'<iframe sandbox title="Report" style="{look}" srcdoc="{inside}"></iframe>'


def write(page: Page, path: str | Path | None) -> Any:
    """Draw the figures and write the file, in one step. Without a path, return a `Report`."""
    if path is None:
        return Report(_render("page.html", page))
    path = Path(path).expanduser()
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(f"{path} is no name for a report. Name a file that ends in .html.")
    text = _render("page.html", page)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace", newline="\n")
    return ReportFile(path)


def inline(page: Page) -> str:
    """A short page as part of a notebook, whose fonts and colours it takes."""
    return _render("inline.html", page)


def fragment(title: str, blocks: list[Block]) -> str:
    """Tables and notes for a notebook, without a verdict."""
    return inline(Page(title=title, sections={"": blocks}))


def _render(template: str, page: Page) -> str:
    from quantml.report import svg

    with svg.page_style():
        return _templates().get_template(template).render(page=page, svg=svg)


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
    environment.filters["anchor"] = lambda name: name.replace("Horizon ", "horizon_").split()[0].lower()
    environment.filters["shortened"] = shortened
    return environment
