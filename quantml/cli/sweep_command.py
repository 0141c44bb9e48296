"""The command `sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import quantml
from quantml.cli.options import (
    AsOfOption,
    ClusterOption,
    DataOption,
    JobsOption,
    SetOption,
    StudyFile,
    literal,
    open_data,
    option,
    parameters,
)
from quantml.errors import InputError


def sweep(
    file: StudyFile,
    grid: Annotated[
        list[str] | None, option("--grid", "NAME=A,B,C", "The values of a parameter. Repeat it for more.")
    ] = None,
    settings: SetOption = None,
    holdout: Annotated[str | None, option("--holdout", "DATE", "Hide the data from this day on.")] = None,
    look: Annotated[
        bool, typer.Option("--look", help="Show the best setting in the hold-out, and record the look.")
    ] = False,
    out: Annotated[Path | None, option("--out", "DIR", "Write sweep.csv and sweep.png here.")] = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
    jobs: JobsOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Run a study under every setting of a grid, and say whether the best is more than luck."""
    from quantml.study import files

    values = _grid(grid, parameters(settings))
    if look and holdout is None:
        raise InputError("--look needs a hold-out to look at. Add --holdout DATE.")
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)  # better to fail now than after the runs
    with files.blaming(file):
        swept = quantml.sweep(
            file, open_data(data, as_of), values, holdout=holdout, n_jobs=jobs, cluster=cluster
        )
        print(swept)
        if look:
            print(f"\n{swept.look()}")
    if out is not None:
        from matplotlib.figure import Figure

        figure = Figure((7.5, 4.5), layout="constrained")
        swept.heatmap(ax=figure.add_subplot())
        figure.savefig(out / "sweep.png", dpi=150)
        print(f"\nWrote {quantml.export_table(swept.table, out / 'sweep.csv')} and {out / 'sweep.png'}")


def _grid(axes: list[str] | None, fixed: dict[str, object]) -> dict[str, list[object]]:
    """Parse --grid. Python literals may hold commas of their own, as in (1,2),(3,4)."""
    if not axes:
        raise InputError("Name the values to try, as in --grid months=3,6,12.")
    grid = {}
    for name, given in parameters(axes, "--grid").items():
        if name in fixed:
            raise InputError(f"{name} is in both --grid and --set. Keep one.")
        words = given.split(",") if isinstance(given, str) else None
        listed = list(given) if isinstance(given, tuple | list) else [given]
        grid[name] = listed if words is None else [literal(word.strip()) for word in words if word.strip()]
    return grid | {name: [value] for name, value in fixed.items()}
