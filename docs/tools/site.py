"""Build the manual as a site, offline: python -m docs.tools.site out/site

1. Copy the Markdown pages, and the files that they link to, keeping the repository's layout.
2. Run the gallery. Check its outputs, add the figures that are not committed, and write its notebooks.
3. Make the README the front page, and the tables under its "Manual" the sidebar. Other guides go last.
4. Run Sphinx. Any warning fails the build: a broken link or anchor, or a malformed docstring.
5. Refuse a site that would load anything from the network.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from docs.tools import GALLERY, PAGES, ROOT, api, notebooks, outputs, runner
from docs.tools.pages import outside_requests, replaced

SOURCES = [*PAGES, ROOT / "CHANGELOG.md"]
LINK = re.compile(r"\]\((?!https?:|#)([^)#\s]+)")


def build(site: Path) -> list[str]:
    """Write the site into a folder, and return what is wrong with it."""
    with tempfile.TemporaryDirectory() as name:
        source = Path(name).resolve() / "source"
        for page in SOURCES:
            _copy(page, source)
        faults = [fault for page in GALLERY for fault in _run(source / page.relative_to(ROOT))]
        api.write(source / "api")
        _add_contents(source)
        options = ["--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs", "--doctree-dir", name]
        if build_main([str(word) for word in (*options, source, site)]):
            faults.append("Sphinx found the faults above.")
    for file in (*site.rglob("*.html"), *site.rglob("*.css")):
        faults += [f"{file} loads {address}" for address in outside_requests(file.read_text("utf-8"))]
    return faults


def _copy(page: Path, source: Path) -> None:
    """Copy a page and what it links to. A link to a folder leads to its README, as in the repository."""

    def follow(link: re.Match) -> str:
        target = (page.parent / link[1]).resolve()
        if target.is_dir():
            target /= "README.md"
        if target.is_file() and target.suffix != ".md":
            shutil.copy(target, _place(target, source))
        elif target.is_file() and target not in SOURCES:  # a table of results, which has no title
            text = f"---\norphan: true\n---\n# {target.name}\n\n{target.read_text('utf-8')}"
            _place(target, source).write_text(text, "utf-8")
        return f"]({Path(os.path.relpath(_place(target, source), copy.parent)).as_posix()}"

    copy = _place(page, source)
    copy.write_text(LINK.sub(follow, page.read_text("utf-8")), "utf-8")


def _place(file: Path, source: Path) -> Path:
    place = source / ("index.md" if file == ROOT / "README.md" else file.relative_to(ROOT))
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def _run(page: Path) -> list[str]:
    text = page.read_text("utf-8")
    shown = runner.run(text)
    page.with_suffix(".ipynb").write_text(notebooks.notebook(text, shown), "utf-8")
    top = text.index("\n")
    edits = [((top, top), f"\n\n[Download this page as a notebook]({page.stem}.ipynb)")]
    for count, one in enumerate(shown):
        end = one.example.place.end()
        for number, figure in enumerate(one.figures[:-1] if one.example.picture else one.figures):
            file = page.with_name(f"{page.stem}-{count}-{number}.png")
            file.write_bytes(outputs.png(figure))
            edits.append(((end, end), f"\n![{figure.axes[0].get_title('left')}]({file.name})\n"))
    page.write_text(replaced(text, edits), "utf-8")
    advice = f"To update it: make outputs PAGES=docs/gallery/{page.name}"
    return [f"{fault}\n{advice}" for fault in outputs.faults(shown)]


def _add_contents(source: Path) -> None:
    front = source / "index.md"
    manual = front.read_text("utf-8").partition("\n## Manual\n")[2]
    for caption, rows in re.findall(r"^\| ([^|]+) \|.*\n\|-.*\n((?:\|.*\n)+)", manual, re.MULTILINE):
        cells = "".join(row.split("|")[1] for row in rows.splitlines())
        entries = [f"{title} <{path}>" for title, path in re.findall(r"\[([^\]]+)\]\(([^)#]+\.md)\)", cells)]
        if caption == "Reference":
            guides = (f"docs/{page.name}" for page in sorted(source.glob("docs/*.md")))
            entries = ["api/index", *entries, *(path for path in guides if f"({path})" not in manual)]
        _append_tree(front, entries, caption)
    _append_tree(source / "docs/gallery/README.md", [page.name for page in GALLERY])
    findings = sorted(source.glob("research/*/README.md"))
    _append_tree(source / "research/README.md", [f"{page.parent.name}/README" for page in findings])


def _append_tree(page: Path, entries: list[str], caption: str | None = None) -> None:
    lines = [
        "",
        "```{toctree}",
        ":hidden:",
        *([f":caption: {caption}"] if caption else []),
        *entries,
        "```\n",
    ]
    page.write_text("\n".join([page.read_text("utf-8"), *lines]), "utf-8")


if __name__ == "__main__":
    runner.pyplot.switch_backend("Agg")
    folder = Path(sys.argv[1]).resolve()
    if found := build(folder):
        sys.exit("\n\n".join(found))
    print(f"Open {folder / 'index.html'}")
