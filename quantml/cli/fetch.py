"""`quantml fetch`: download series into the store."""

import warnings
from typing import Annotated

import typer

from quantml.cli.options import DataOption, ReplaceOption

_LISTED = 12  # a download of more names than this is summed up
_TIMINGS = {
    "published": "known from each vintage's date",
    "download": "latest values only, known from the day of the download",
    "close": "known at each period's close",
    "assumed": "known from assumed dates",
}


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
