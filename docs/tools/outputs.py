"""Write the examples' outputs into a page, and check that those in a page are still true."""

import io
import re
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from docs.tools.pages import replaced
from docs.tools.runner import Shown

TOKEN = re.compile(r"(?P<number>[-+−]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)|[^\W\d]+|[<>=%]")
# How pandas and NumPy name their types changes with their versions.
TYPES = re.compile(r"dtype[:=] ?\S+|np\.[a-z]+\d*_?(?=\()|Freq: \S+")


def fill(page: Path, shown: list[Shown]) -> None:
    """Rewrite the page's output blocks, and save the figures that it links to."""
    edits = [(one.example.place.span("output"), one.text) for one in shown if one.example.output is not None]
    page.write_text(replaced(page.read_text("utf-8"), edits), "utf-8")
    for one in shown:
        if one.example.picture and one.figures:
            path = page.parent / one.example.picture
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(png(one.figures[-1]))


def png(figure: Figure) -> bytes:
    """A figure in 256 colours, which takes under half of the space."""
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=100)
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return small.getvalue()


def faults(shown: list[Shown]) -> list[str]:
    """A message for each example that did not give what its page shows."""
    found = []
    for one in shown:
        example = one.example
        if example.output is not None and not (one.text and agree(example.output, one.text, example.loose)):
            found.append(f"{example.code}\nThe page shows:\n{example.output}\nIt now prints:\n{one.text}")
        if example.picture and not one.figures:
            found.append(f"{example.code}\nThe page shows {example.picture}, but nothing is drawn.")
    return found


def agree(written: str, printed: str, loose: bool = False) -> bool:
    """Whether two outputs have the same words, and numbers as close as other library versions give.

    Whole numbers, and so dates, must be equal. Decimals may differ by 1%, or by 1 in the last digit.
    If `loose`, for models that draw random numbers, any number may differ by 20%, or by 3 in the last digit.
    """
    old, new = (list(TOKEN.finditer(TYPES.sub("", text))) for text in (written, printed))
    return len(old) == len(new) and all(
        _close(a[0], b[0], loose) if a["number"] and b["number"] else a[0] == b[0]
        for a, b in zip(old, new, strict=True)
    )


def _close(written: str, printed: str, loose: bool) -> bool:
    old, new = (float(text.replace(",", "").replace("−", "-")) for text in (written, printed))
    decimals = re.search(r"\.(\d+)", written)
    if not decimals and not loose:
        return old == new
    share, units = (0.2, 3) if loose else (0.01, 1)
    digit = 10.0 ** -len(decimals[1]) if decimals else 1
    return abs(old - new) <= max(share * abs(old), 1.001 * units * digit)
