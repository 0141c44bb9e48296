"""The parameters that the plotting methods share, written once and added to each one's docstring."""

import inspect
from typing import TypeVar

T = TypeVar("T")

_PARAMETERS = {
    "ax": ("Axes, optional", "Where to draw; by default on a new figure."),
    "models": ("str or list of str, optional", "The models to draw; by default the best six."),
    "model": ("str, optional", "The model to draw; by default the best."),
    "against": ("str", 'The model to compare with, or "benchmark".'),
    "depth": ("int", "How many levels of splits to draw."),
    "entity": ("str or int, optional", "The entity to draw, in a panel."),
    "feature": ("str", "The feature's name in the study."),
    "groups": ("int, optional", "How many quantiles; by default those that are traded, else five."),
}


def documented(plots: type[T]) -> type[T]:
    """Give each public method of a class of figures its Parameters and Returns sections, once."""
    for name, method in vars(plots).items():
        if (
            not name.startswith("_")
            and inspect.isfunction(method)
            and "\nParameters\n" not in str(method.__doc__)
        ):
            taken = [name for name in inspect.signature(method).parameters if name in _PARAMETERS]
            entries = "".join("{} : {}\n    {}\n".format(name, *_PARAMETERS[name]) for name in taken)
            sections = f"Parameters\n----------\n{entries}\nReturns\n-------\nAxes"
            method.__doc__ = f"{inspect.getdoc(method)}\n\n{sections}"
    return plots
