"""The commands on the store: `list`, `show`, `fetch`, `import` and `check`."""

import csv
import io
import warnings
from pathlib import Path
from typing import Annotated

import typer

from quantml.cli.options import AsOfOption, DataOption, ReplaceOption, open_data, option
from quantml.errors import InputError

_LINES = 100_000  # printed at a time
_LISTED = 12  # a download of more names than this is summed up
_TIMINGS = {
    "published": "known from each vintage's date",
    "download": "latest values only, known from the day of the download",
    "close": "known at each period's close",
    "assumed": "known from assumed dates",
}


def list_names(data: DataOption = None) -> None:
    """List what the store holds, and the built-in names."""
    from quantml.sources import built_in
    from quantml.text import text_table

    store = open_data(data)
    summary = store.summary()
    if len(summary):
        print(text_table(summary.rename_axis(None), width=None, max_chars=None))
    else:
        print(f"The store {store.path} is empty. Fill it with `quantml import FILE` or `quantml fetch NAME`.")
    print(f"\n{built_in.listing()}")


def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as fred/PAYEMS.")],
    as_of: AsOfOption = None,
    data: DataOption = None,
) -> None:
    """Print a series or panel as CSV, as it stands now or as it stood on a date."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    from quantml.clock import periods
    from quantml.features.expressions import require_vintage
    from quantml.report.tables import spreadsheet_text

    store = open_data(data, as_of)
    source = store.source(name)
    day = periods.LAST_DAY if source.cut is None else source.cut
    require_vintage(day, source)
    facts = source.facts.take(source.facts.in_force(day))
    codes, ends = pd.factorize(facts.period)
    columns = {"period": (pa.array(periods.period_texts(ends, facts.freq), pa.string()), codes)}
    if facts.entities is not None:
        ids = pa.array([_csv_cell(spreadsheet_text(str(entity))) for entity in facts.entities], pa.string())
        columns = {"entity": (ids, facts.entity), **columns}
    print(*columns, "value", sep=",")
    for first in range(0, len(facts), _LINES):
        rows = slice(first, first + _LINES)
        cells = [texts.take(which[rows]) for texts, which in columns.values()]
        lines = pc.binary_join_element_wise(*cells, pa.array(facts.value[rows]).cast(pa.string()), ",")
        print("\n".join(lines.to_pylist()))


def _csv_cell(text: str) -> str:
    csv.writer(line := io.StringIO()).writerow([text])
    return line.getvalue().removesuffix("\r\n")


def fetch(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Such as fred/PAYEMS or french/Mkt.")],
    replace: ReplaceOption = False,
    data: DataOption = None,
) -> None:
    """Download series from their publishers, or bring stored ones up to date.

    Each download is stored whole or not at all. The command stops at the first that fails.
    """
    from quantml.facts.store import Store
    from quantml.sources import registry

    store = Store(data)
    done: set[str] = set()
    for name in names:
        if name in done:
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            tables = registry.fetch(name, store, replace=replace)
        changes = store.add(tables, replace=replace)
        done |= {name, *tables}
        listed = [change for change in changes if len(changes) <= _LISTED or change.name in names]
        for change in listed:
            news = "replaced" if change.replaced else f"{change.added:,} new"
            print(
                f"{change.name}: {change.rows:,} rows, {news}; {_TIMINGS[tables[change.name].info.timing]}."
            )
        if len(listed) < len(changes):
            added = sum(change.added for change in changes)
            print(f"{name} brought {len(changes):,} names and {added:,} new rows in all: see `quantml list`.")
        shown = [tables[change.name] for change in listed or changes]
        for note in dict.fromkeys(note for facts in shown for note in facts.info.notes):
            print(f"  {note}")
        for warning in caught:
            typer.echo(f"Warning: {warning.message}", err=True)


def import_files(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    name: Annotated[
        str | None, option("--as", "NAME", "The name of one series, or the prefix of several.")
    ] = None,
    kind: Annotated[
        str | None,
        option(
            "--kind",
            "KIND",
            "What the values are: returns, excess_returns, adjusted, raw, market, category or membership.",
        ),
    ] = None,
    units: Annotated[str | None, option("--units", "UNITS", "Of returns: percent or decimal.")] = None,
    known_at: Annotated[
        str | None,
        option(
            "--known-at",
            "DATE",
            "When latest values were downloaded (by default today), or NBER dates checked.",
        ),
    ] = None,
    lag: Annotated[
        str | None, option("--lag", "DAYS", "Assume undated values known this long after their period: 45D.")
    ] = None,
    freq: Annotated[str | None, option("--freq", "FREQ", "D, W, M, Q or Y.")] = None,
    dayfirst: Annotated[
        bool | None,
        typer.Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.", show_default=False),
    ] = None,
    decimal: Annotated[str | None, option("--decimal", "MARK", "The decimal mark: . or ,")] = None,
    date_column: Annotated[str | None, option("--date-column", "COLUMN", "The column of periods.")] = None,
    entity_column: Annotated[str | None, option("--entity-column", "COLUMN", "The column of ids.")] = None,
    known_column: Annotated[
        str | None, option("--known-column", "COLUMN", "The column of publication dates.")
    ] = None,
    columns: Annotated[
        list[str] | None, option("--column", "COLUMN", "Read only this column of values. Repeat for more.")
    ] = None,
    wide: Annotated[bool, typer.Option("--wide", help="The columns are the entities of one panel.")] = False,
    sheet: Annotated[str | None, option("--sheet", "SHEET", "The sheet of a workbook.")] = None,
    dated: Annotated[
        str | None, option("--dated", "WHEN", "Weekly bars are dated at their start, or at their end.")
    ] = None,
    suspects: Annotated[
        str | None,
        option("--suspects", "WHAT", "Moves that look like a split or a new unit: keep, or drop the ticker."),
    ] = None,
    table: Annotated[int | None, option("--table", "N", "Which of several tables to read, from 1.")] = None,
    timezone: Annotated[
        str | None, option("--timezone", "ZONE", "The market's time zone, for dates saved in UTC.")
    ] = None,
    calendar: Annotated[
        list[str] | None,
        option("--calendar", "CODE", "An exchange's calendar, as XTKS; or by entity, repeated: N225=XTKS."),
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
    print(open_data(data, as_of).check(name))
