"""The manual's Python and shell examples run, and its links lead somewhere."""

import glob
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import quantml as qm
from quantml.cli.main import app, main
from tests import readers_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("research/**/README.md"))]
# A block that needs an account, the network or another package says so in a comment on the line above it.
BLOCK = re.compile(r"^(<!--[^\n]*-->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

CALLS = re.compile(r"^\| Method \| Call \|\n.*\n((?:\|.*\n)+)", re.MULTILINE)


def statements(text):
    """A page's examples as Python: a command becomes a call of `shell`, and a file one of `save`."""
    for needs, language, body in BLOCK.findall(text):
        if needs:
            continue
        if language == "python":
            if file := re.match(r"# (\w+\.py)\n", body):
                yield f"save({file[1]!r}, {body!r})"
            yield body
        elif language == "console" or body.startswith("$ "):
            yield from (f"shell({line!r})" for line in re.findall(r"^\$ (.*)", body, re.MULTILINE))
        elif language in ("sh", "bash", "shell") or body.startswith("quantml "):
            yield from (f"shell({line!r})" for line in body.splitlines())
    for row in "".join(CALLS.findall(text)).splitlines():  # a table's calls follow the page's blocks
        yield re.fullmatch(r"\|.*\| `([^`]+)` \|", row)[1]


def shell(line):
    """Run a command in this process, where a deprecation is an error."""
    words = shlex.split(line, comments=True)
    if not words:
        return
    assert words[0] == "quantml", f"Only quantml is run. Put <!-- needs ... --> above the block of: {line}"
    expanded = [match for word in words for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", expanded)
        main()
    assert stop.value.code == 0, line


def save(name, code):
    Path(name).write_text(code, "utf-8")


def follow(text):
    """Do what a page says, from top to bottom, in the current folder."""
    save("examples.py", "\n".join(statements(text)))
    runpy.run_path("examples.py", {"shell": shell, "save": save}, "__main__")


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(statements(page.read_text("utf-8")))], ids=page_id
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "strategies", "strategies")
    readers_files.write(tmp_path)
    follow(page.read_text("utf-8"))


@pytest.mark.parametrize("block", ["console\n$ {}", "sh\n{}", "\n{}"])
def test_a_command_that_fails_fails_its_page_unless_it_says_what_it_needs(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = f"```{block.format('quantml run absent.py')}\n```\n"
    with pytest.raises(AssertionError, match="quantml run absent"):
        follow(page)
    follow(f"<!-- needs an account -->\n{page}")


def test_a_saved_file_cannot_lean_on_the_imports_of_an_earlier_block(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = [
        "python\nimport quantml as qm",
        "python\n# mine.py\nqm.Data()",
        "console\n$ quantml run mine.py",
    ]
    with pytest.raises(AssertionError, match="quantml run mine"):
        follow("".join(f"```{block}\n```\n" for block in blocks))
    assert "name 'qm' is not defined" in capsys.readouterr().err


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_within_the_project_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_names_the_whole_public_interface():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in qm.__all__ if f"qm.{name}" not in reference] == []
    assert [
        command.name for command in app.registered_commands if f"quantml {command.name}" not in reference
    ] == []
