"""`quantml list` and `show`."""

import csv
import io
from typing import Annotated

import typer

from quantml.cli.options import AsOfOption, DataOption, open_data

_LINES = 100_000  # printed at a time


def list_names(data: DataOption = None) -> None:
    """List what the store holds."""
    from quantml.report.formats import text_table

    store = open_data(data)
    summary = store.summary()
    if len(summary):
        print(text_table(summary.rename_axis(None), width=None, max_chars=None))
    else:
        print(f"The store {store.path} is empty. Fill it with `quantml import FILE` or `quantml fetch NAME`.")
    print("\nBuilt in: nber/recession, sample/* (real series) and sim/* (a simulated market).")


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
    from quantml.features.nodes import require_vintage
    from quantml.report.tables import spreadsheet_text

    store = open_data(data, as_of)
    source = store._source(name)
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
