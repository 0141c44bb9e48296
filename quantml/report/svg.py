"""Figures as SVG inside a page. Titles and legends are lifted out into HTML, where they can wrap."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from quantml.report.blocks import Draw
from quantml.text import shortened

NARROW, WIDE, INLINE = (5.0, 3.1), (10.4, 2.9), (8.5, 2.9)  # inches
_LETTER = 0.078  # inches that a tick label's character takes
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "quantml",
    "font.size": 9.5,
    "font.family": "DejaVu Sans",
    "axes.edgecolor": "#999999",
    "xtick.color": "#444444",
    "ytick.color": "#444444",
    "path.simplify_threshold": 0.3,
}
_NUMBERS = re.compile(r"(?<=\.\d)\d+")
_TAG = re.compile(r"<[^>]+>")
_PATH = re.compile(r' d="[^"]+"')


class Key(NamedTuple):
    """An entry of a legend. `kind` is "solid", "dashed", "dotted" or "area"."""

    label: str
    color: str
    kind: str


class Drawing(NamedTuple):
    """A figure's title, legend and markup."""

    title: str
    keys: list[Key]
    markup: str

    @property
    def uri(self) -> str:
        """The figure as the source of an image, which a notebook shows even if it is not trusted."""
        markup = self.markup.replace("'DejaVu Sans'", "'DejaVu Sans', sans-serif")
        return f"data:image/svg+xml;base64,{base64.b64encode(markup.encode(errors='replace')).decode()}"


@contextmanager
def page_style() -> Iterator[None]:
    """Matplotlib's defaults in place of the user's settings, so that a report is the same everywhere."""
    defaults: dict[Any, Any] = {
        key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"
    }
    with matplotlib.rc_context(defaults | _SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support"
        )  # browsers have them
        yield


def render(draw: Draw, size: tuple[float, float]) -> Drawing:
    """Draw on new Axes of this size."""
    figure = Figure(size)
    ax = figure.add_axes((0, 0, 1, 1))
    draw(ax=ax)
    title, keys = ax.get_title("left"), _lifted_legend(ax)
    ax.set_title("", loc="left", y=1)  # a given height spares matplotlib from measuring the whole figure
    _place(ax, *size)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Drawing(title, keys, _tidy(text.getvalue()))


def _lifted_legend(ax: Axes) -> list[Key]:
    legend = ax.get_legend()
    if legend is None:
        return []
    legend.remove()
    keys = []
    for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True):
        label = shortened(text.get_text().replace(r"\$", "$"), 40)
        if isinstance(handle, Line2D):
            kind = {"-": "solid", ":": "dotted"}.get(str(handle.get_linestyle()), "dashed")
            keys.append(Key(label, to_hex(handle.get_color()), kind))
        else:
            keys.append(Key(label, to_hex(handle.get_facecolor()), "area"))  # type: ignore[union-attr]
    return keys


def _place(ax: Axes, width: float, height: float) -> None:
    """Margins from the length of the labels. A layout engine would draw the figure twice more."""
    left, bottom = 0.1, 0.1
    if ax.axison:
        labels = ax.yaxis.get_major_formatter().format_ticks(list(ax.get_yticks()))
        left = 0.16 + _LETTER * max(map(len, labels), default=0) + (0.2 if ax.get_ylabel() else 0)
        bottom = 0.48
        ax.yaxis.set_label_coords(0.16 / width, (height + bottom - 0.16) / 2 / height, ax.figure.transFigure)
        ax.xaxis.set_label_coords((width + left - 0.25) / 2 / width, 0.19 / height, ax.figure.transFigure)
    box = (left / width, bottom / height, 1 - (left + 0.25) / width, 1 - (bottom + 0.16) / height)
    ax.set_position(box)


def _tidy(markup: str) -> str:
    """Without the XML prologue, the ids that would repeat in a page, and digits that no screen shows."""

    def tidy(tag: re.Match[str]) -> str:
        text = _PATH.sub(lambda path: " ".join(["", *_NUMBERS.sub("", path[0]).split()]), tag[0])
        return re.sub(r'^<g id="[^"]*"', "<g", text)

    return re.sub(r">\s+<", "><", _TAG.sub(tidy, markup[markup.index("<svg") :]))
