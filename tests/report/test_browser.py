"""The page in headless Chromium."""

import os
import shutil

import pandas as pd
import pytest

import quantml as qm
from quantml.notes import Note, NoteKind
from tests.report.results import made

NAMES = [
    "<b id=planted>&amp;</b>",
    r"$\frac{1$",
    "_hidden",
    "../../up",
    "模型",
    "long" * 60,
    "a\nb",
    "{{ 7 * 7 }}",
]
OUTSIDE_THE_PAGE = """() => [...document.querySelectorAll('body *')]
    .filter(one => !one.closest('svg, .scroll > *') && one.getBoundingClientRect().right > innerWidth + 1)
    .map(one => one.tagName)"""
CLIPPED_LABELS = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const [own, box] = [text, text.closest('svg')].map(one => one.getBoundingClientRect());
    return own.width && (own.left < box.left - 1 || own.right > box.right + 1
        || own.top < box.top - 1 || own.bottom > box.bottom + 1);
}).map(text => text.textContent)"""
SCROLLING_TABLES = """() => [...document.querySelectorAll('.scroll')]
    .filter(one => one.scrollWidth > one.clientWidth + 1)
    .map(one => one.previousElementSibling.textContent)"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        stop = pytest.fail if os.environ.get("QUANTML_REQUIRE_SERVICES") == "1" else pytest.skip
        stop("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        with playwright.chromium.launch(executable_path=program, args=flags) as opened:
            yield opened


def awkward():
    from tests.study.result_studies import fitted

    result = made(entities=12, dates=40, skills=range(1, 9), names=NAMES)
    learnt = {NAMES[-1]: fitted().explain("tree").tables, NAMES[-2]: fitted().explain("lasso").tables}
    learnt[NAMES[-2]] = {
        kind: one.set_axis(NAMES[:3] + NAMES[5:6], axis=1) if kind in ("coefficients", "kept") else one
        for kind, one in learnt[NAMES[-2]].items()
    }
    fields = {name: getattr(result, name) for name in result.__dataclass_fields__}
    features = pd.DataFrame(1.0, result.features.index, NAMES)
    return qm.Result(
        **fields
        | {
            "title": NAMES[0],
            "target": NAMES[5],
            "notes": tuple(Note(NoteKind.DATA, name) for name in NAMES),
            "features": features,
            "saved_tables": learnt,
        }
    )


@pytest.mark.parametrize(
    "make", [lambda: made(task="classification", skills=(1, 2, 3)), awkward], ids=["plain", "awkward"]
)
def test_the_page_is_quiet_offline_and_fits_a_phone_a_laptop_and_paper(browser, make, tmp_path):
    result, problems, requests = make(), [], []
    address = result.report(tmp_path / "report.html").as_uri()
    page = browser.new_page(offline=True)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    for width, media in ((360, "screen"), (1280, "screen"), (690, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(OUTSIDE_THE_PAGE) == []
        assert page.evaluate(CLIPPED_LABELS) == []
        assert width == 360 or page.evaluate(SCROLLING_TABLES) == []
        if width == 1280:
            assert page.evaluate("document.querySelector('.reasons').getBoundingClientRect().bottom") < 800
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.locator("#planted").count() == 0
    assert page.inner_text("h1") == result.title
    headings = page.locator("thead th").all_inner_texts()
    assert all(name in headings for name in result.forecasts if len(name) < 40 and "\n" not in name)
    page.close()
