"""`quantml audit` and `quantml hindsight`."""

from pathlib import Path
from typing import Annotated

import typer

from quantml.cli.options import AsOfOption, DataOption, JobsOption, StudyFile, open_data


def audit(
    file: StudyFile,
    cuts: Annotated[int, typer.Option(metavar="N", help="On how many dates to refit the models.")] = 4,
    dates: Annotated[
        int | None,
        typer.Option(metavar="N", help="On how many dates to check features. By default all, unless large."),
    ] = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
) -> None:
    """Look for look-ahead in a study. Exit with 1 if a leak is proved; suspicions are only printed."""
    from quantml.proof.audit import audit as api
    from quantml.study import files

    with files.blaming(file):
        result = api.audit(file, open_data(data, as_of), cuts=cuts, dates=dates)
    print(result)
    if not result.passed:
        raise typer.Exit(1)


def hindsight(
    file: StudyFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the table and a figure here.")
    ] = None,
    shortcut: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Take only this shortcut, such as 'revised data'. May be repeated."
        ),
    ] = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
    jobs: JobsOption = None,
) -> None:
    """Show what each common shortcut would have added to a study's scores and returns."""
    from quantml.proof.hindsight import hindsight as api
    from quantml.study import files

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)  # better to fail now than after the runs
    with files.blaming(file):
        result = api.hindsight(file, open_data(data, as_of), shortcuts=shortcut or None, n_jobs=jobs)
    print(result)
    if out is not None:
        print("\nWrote {} and {}".format(*result.save(out)))
