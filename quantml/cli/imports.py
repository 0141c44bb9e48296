"""`quantml import` and `quantml check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from quantml.cli.options import AsOfOption, DataOption, ReplaceOption
from quantml.errors import InputError


def _option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    name: Annotated[
        str | None, _option("--as", "NAME", "The name of one series, or the prefix of several.")
    ] = None,
    kind: Annotated[
        str | None,
        _option("--kind", "KIND", "What the values are: returns, adjusted, raw, market or membership."),
    ] = None,
    units: Annotated[str | None, _option("--units", "UNITS", "Of returns: percent or decimal.")] = None,
    known_at: Annotated[
        str | None,
        _option(
            "--known-at",
            "DATE",
            "When latest values were downloaded (by default today), or NBER dates checked.",
        ),
    ] = None,
    lag: Annotated[
        str | None, _option("--lag", "DAYS", "Assume undated values known this long after their period: 45D.")
    ] = None,
    freq: Annotated[str | None, _option("--freq", "FREQ", "D, W, M, Q or Y.")] = None,
    dayfirst: Annotated[
        bool | None,
        typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.", show_default=False),
    ] = None,
    decimal: Annotated[str | None, _option("--decimal", "MARK", "The decimal mark: . or ,")] = None,
    date_column: Annotated[str | None, _option("--date-column", "COLUMN", "The column of periods.")] = None,
    entity_column: Annotated[str | None, _option("--entity-column", "COLUMN", "The column of ids.")] = None,
    known_column: Annotated[
        str | None, _option("--known-column", "COLUMN", "The column of publication dates.")
    ] = None,
    columns: Annotated[
        list[str] | None, _option("--column", "COLUMN", "Read only this column of values. Repeat for more.")
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="The columns are the entities of one panel.")] = False,
    sheet: Annotated[str | None, _option("--sheet", "SHEET", "The sheet of a workbook.")] = None,
    calendar: Annotated[
        list[str] | None,
        _option("--calendar", "CODE", "An exchange's calendar, as XTKS; or by entity, repeated: N225=XTKS."),
    ] = None,
    replace: ReplaceOption = False,
    data: DataOption = None,
) -> None:
    """Store files or folders, saying what was understood and when each value is known."""
    options = {**locals(), "columns": tuple(columns or ()), "calendar": _calendar(calendar or [])}
    from quantml.facts.store import Store
    from quantml.sources import importing

    print(importing.import_files(Store(options.pop("data")), options.pop("paths"), **options))


def _calendar(codes: list[str]) -> str | dict[str, str] | None:
    by_entity = dict(code.rsplit("=", 1) for code in codes if "=" in code)
    if len(codes) > 1 and len(by_entity) < len(codes):
        raise InputError("--calendar takes one code for all, or ENTITY=CODE once for each entity.")
    return by_entity or next(iter(codes), None)


def check(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A stored or built-in name.")],
    as_of: AsOfOption = None,
    data: DataOption = None,
) -> None:
    """Report coverage, gaps, stale runs, jumps, revisions and missing deaths."""
    from quantml.data import Data

    store = Data(data)
    print((store if as_of is None else store.as_of(as_of)).check(name))
