"""Options that several commands share."""

from ast import literal_eval
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantml.errors import InputError

if TYPE_CHECKING:
    from quantml.data import Data


def option(flag: str, metavar: str, help: str) -> object:
    """Declare an option that takes a value, and whose help says what its absence means."""
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


DataOption = Annotated[
    Path | None, option("--data", "DIR", "The store. By default QUANTML_DATA, else ./data_cache.")
]
AsOfOption = Annotated[str | None, option("--as-of", "DATE", "See only what was published by this date.")]
ReplaceOption = Annotated[
    bool, typer.Option("--replace", help="Put the new history in place of the stored one, keeping a copy.")
]
StudyFile = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file that defines study(data).")]
JobsOption = Annotated[
    int | None, option("--jobs", "N", "Worker processes. By default all cores, if they pay.")
]
ClusterOption = Annotated[
    str | None, option("--cluster", "ADDRESS", "Spread the fits over this Dask cluster.")
]
SetOption = Annotated[
    list[str] | None, option("--set", "NAME=VALUE", "A parameter of study(data, ...). Repeat it for more.")
]


def parameters(settings: list[str] | None, flag: str = "--set") -> dict[str, object]:
    """Parse the NAME=VALUE pairs of an option."""
    found: dict[str, object] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or not name.isidentifier() or name in found:
            raise InputError(
                f"{flag} {setting} cannot be used. Set each parameter once, as in {flag} window=120."
            )
        found[name] = literal(text)
    return found


def literal(text: str) -> object:
    """A Python literal if the text reads as one, else the text."""
    try:
        return literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def open_data(path: Path | None, as_of: str | None = None) -> "Data":
    """Open the store that --data and --as-of name."""
    from quantml.data import Data

    return Data(path) if as_of is None else Data(path).as_of(as_of)
