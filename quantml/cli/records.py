"""`quantml runs`."""

from typing import Annotated, Any

import typer

from quantml.cli.options import DataOption, open_data

_HEADLINES = ("auc", "oos_r2", "rank_ic", "sharpe")


def runs(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs to compare.")] = None,
    data: DataOption = None,
) -> None:
    """List the recorded runs, or put the named ones side by side."""
    from quantml.records import runs as records

    store = open_data(data)
    if ids:
        print(records.compare_runs(*ids, data=store).map(_cell).to_string())
        return
    table = records.runs(store)
    if table.empty:
        print(f"No run is recorded in {store.path}. Start one with `quantml run FILE`.")
        return
    table["recorded_at"] = table["recorded_at"].dt.strftime("%Y-%m-%d %H:%M")
    table["parameters"] = [
        " ".join(f"{k}={v}" for k, v in one.items()) or None for one in table["parameters"]
    ]
    columns = ["recorded_at", "title", "parameters", "as_of", "code", "data", *_HEADLINES]
    print(table.reindex(columns=columns).dropna(axis=1, how="all").map(_cell).to_string())


def _cell(value: Any) -> str:
    from quantml.report.formats import ascii_signs, number, shortened

    return shortened(ascii_signs(number(value)), 40)
