"""The manual's examples run and give what it shows, and its links lead somewhere."""

import re

import pytest

import quantml as qm
from docs.tools import GALLERY, PAGES, ROOT, api, outputs
from docs.tools.pages import examples, outside_requests
from docs.tools.runner import follow, run
from quantml.cli.main import app


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


# `make docs` runs the gallery.
GUIDES = [page for page in PAGES if page not in GALLERY and examples(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", GUIDES, ids=page_id)
def test_the_examples_of_a_page_run_in_order_and_give_what_it_shows(page):
    faults = outputs.faults(run(page.read_text("utf-8")))
    assert not faults, "\n".join([*faults, f"To update it: make outputs PAGES={page_id(page)}"])


def test_filling_a_page_writes_its_outputs_and_figures_and_the_check_holds_them(tmp_path):
    page = tmp_path / "page.md"
    text = (
        "```python\nprint('a')\n(1 +\n 1)\n```\n\n```output\n{}```\n\nProse.\n\n"
        "```python\nfrom matplotlib import pyplot\npyplot.plot([1])\n```\n\n![A dot](figures/dot.png)\n"
    )
    page.write_text(text.format(""))
    shown = run(page.read_text())
    assert len(outputs.faults(shown)) == 1
    outputs.fill(page, shown)
    assert page.read_text() == text.format("a\n2\n")
    assert (tmp_path / "figures/dot.png").read_bytes().startswith(b"\x89PNG")
    assert outputs.faults(run(page.read_text())) == []
    assert "nothing is drawn" in outputs.faults(run(page.read_text().replace("pyplot.plot([1])", "")))[0]


@pytest.mark.parametrize(
    ("written", "printed", "strictly", "loosely"),
    [
        ("auc  0.84\ndtype: object", "auc 0.85\ndtype: str", True, True),
        ("np.float64(1,234.5)", "1,240.0", True, True),
        ("auc 0.84", "auc 0.87", False, True),
        ("auc 0.84", "auc 0.48", False, False),
        ("0.25", "-0.25", False, False),
        ("470 months", "471 months", False, True),
        ("logit wins", "forest wins", False, False),
        ("0.5", "0.5 0.5", False, False),
        ("0.5", "NaN", False, False),
    ],
)
def test_an_output_may_differ_only_as_library_versions_make_it(written, printed, strictly, loosely):
    assert outputs.agree(written, printed) == strictly
    assert outputs.agree(written, printed, loose=True) == loosely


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


def test_the_api_reference_has_a_place_for_every_public_name():
    placed = {name for names in api.TOPICS.values() for name in names.split()}
    assert set(qm.__all__) - placed == {"report"}  # its public part is report.diagnostics


def test_every_public_callable_documents_every_parameter():
    found = {name: api.mismatches(function) for name, function in api.callables()}
    assert {"quantml.Study", "quantml.Feature.diff", "quantml.metrics.auc"} < set(found)
    assert {name: faults for name, faults in found.items() if faults} == {}


def test_a_parameter_that_is_left_out_or_invented_is_noticed():
    def function(a, b, *rest, c=1):
        """Mention `c` in passing.

        Parameters
        ----------
        a, gone : int
            Not b.
        *rest
            More.

        Returns
        -------
        b : int
        """

    assert api.mismatches(function) == ["b", "c", "no such gone"]
    assert api.mismatches(lambda: None) == ["no docstring"]


def test_what_a_page_would_load_from_the_network_is_told_from_its_links():
    page = (
        '<a href="https://a.test">a</a><img src="own.png"><img alt="b" src="https://b.test/b.png">'
        '<link rel="stylesheet" href="//c.test/c.css"><style>@import "http://d.test"; a {b: url(//e.test)}'
    )
    assert outside_requests(page) == ["https://b.test/b.png", "//c.test/c.css", "http://d.test", "//e.test"]
