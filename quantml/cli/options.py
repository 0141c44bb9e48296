"""Options that several commands share."""

from ast import literal_eval
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quantml.errors import InputError

if TYPE_CHECKING:
    from quantml.data import Data

DataOption = Annotated[
    Path | None,
    typer.Option("--data", metavar="DIR", help="The store. By default QUANTML_DATA, else ./data_cache."),
]
AsOfOption = Annotated[
    str | None, typer.Option("--as-of", metavar="DATE", help="See only what was published by this date.")
]
ReplaceOption = Annotated[
    bool, typer.Option("--replace", help="Put the new history in place of the stored one, keeping a copy.")
]
StudyFile = Annotated[Path, typer.Argument(metavar="FILE", help="A Python file that defines study(data).")]
JobsOption = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", help="Worker processes. By default all cores, if they pay."),
]
ClusterOption = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="Spread the fits over this Dask cluster.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A parameter of study(data, ...). Repeat it for more."),
]


def parameters(settings: list[str] | None) -> dict[str, object]:
    """Parse --set. A value is a Python literal if it reads as one, else text."""
    found: dict[str, object] = {}
    for setting in settings or ():
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or not name.isidentifier() or name in found:
            raise InputError(
                f"--set {setting} cannot be used. Set each parameter once, as in --set window=120."
            )
        try:
            found[name] = literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found[name] = text
    return found


def open_data(path: Path | None, as_of: str | None = None) -> "Data":
    """Open the store that --data and --as-of name."""
    from quantml.data import Data

    return Data(path) if as_of is None else Data(path).as_of(as_of)
