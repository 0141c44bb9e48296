"""The one look of all figures. It is set on each Axes, so matplotlib's global settings stay the user's."""

from collections.abc import Hashable, Iterable, Mapping
from weakref import WeakKeyDictionary

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
# Paul Tol's muted palette, for what is not a model: features, groups, the long and the short side.
OTHERS = ("#332288", "#882255", "#999933", "#44AA99", "#CC6677", "#117733", "#AA4499", "#88CCEE", "#DDCC77")
GREY = "#767676"  # Benchmarks and reference lines.
SHADE = "#E3E3E3"  # Grid lines and shaded spans.
DIVERGING = "RdBu_r"
SEQUENTIAL = "Blues"
SIZE = (7.5, 4.0)

_PALETTES: WeakKeyDictionary[Axes, Mapping[Hashable, str]] = WeakKeyDictionary()


def text(label: object) -> str:
    """A user's name as matplotlib must be given it to draw it as typed, not as mathematics."""
    return str(label).replace("$", r"\$")


def axes(ax: Axes | None = None, *, x: object = "", y: object = "", title: object = "") -> Axes:
    """`ax`, or new Axes, styled and labelled. Past seven lines the colours return with other dashes."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=SIZE, layout="constrained").add_subplot()
    if not ax.has_data():
        ax.set_prop_cycle(cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLORS))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=SHADE, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.set(xlabel=text(x), ylabel=text(y))
    ax.set_title(text(title), loc="left", fontweight="bold", fontsize="medium")
    return ax


def painted(ax: Axes | None, palette: Mapping[Hashable, str]) -> Axes:
    """`ax`, or new Axes, on which each of these names has its own colour, whatever else is drawn."""
    ax = axes() if ax is None else ax
    _PALETTES[ax] = palette
    return ax


def palette(
    names: Iterable[Hashable], colors: tuple[str, ...] = OTHERS, first: Iterable[Hashable] = ()
) -> dict[Hashable, str]:
    """A different colour for each name, as far as they go. One among `first` takes that of its place."""
    names = list(names)
    fixed = {name: color for name, color in zip(first, colors, strict=False) if name in names}
    free = [color for color in colors if color not in fixed.values()]
    return fixed | dict(zip((name for name in names if name not in fixed), free, strict=False))


def color(ax: Axes, name: Hashable) -> str | None:
    """The colour that `painted` gave to a name, if any."""
    return _PALETTES.get(ax, {}).get(name)


def legend(ax: Axes, handles: Iterable[Artist | Container], labels: Iterable[object]) -> None:
    """A legend beside the Axes. Labels are given outright, or those that start with "_" would be hidden."""
    names = [text(label) for label in labels]
    drawn = ax.legend(
        list(handles),
        [""] * len(names),
        frameon=False,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    for entry, name in zip(drawn.get_texts(), names, strict=True):
        entry.set_text(name)
