"""The commands on studies: `run`, `demo`, `new`, `audit`, `hindsight`, `predict` and `runs`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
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
    open_data,
    option,
    parameters,
)
from quantml.errors import InputError

OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where the report and results go.")]
_HEADLINES = ("auc", "oos_r2", "pinball_skill", "rank_ic", "sharpe")


class Template(StrEnum):
    recession = "recession"
    timing = "timing"
    stocks = "stocks"
    nowcast = "nowcast"
    inflation = "inflation"


def run(
    file: StudyFile,
    out: OutOption = Path("out"),
    as_of: AsOfOption = None,
    data: DataOption = None,
    jobs: JobsOption = None,
    cluster: ClusterOption = None,
    settings: SetOption = None,
) -> None:
    """Run a study, print its scores, and write its report and results."""
    from quantml.results import storage
    from quantml.study import files

    store = open_data(data, as_of)
    out.mkdir(parents=True, exist_ok=True)  # better to fail now than after the run
    storage.require_free(out)
    with files.blaming(file):
        study = files.build(files.load(file), store, **parameters(settings))
        result = study.run(n_jobs=jobs, cluster=cluster)
    del study, store  # their tables would otherwise stay in memory while the report is made
    result.save(out)
    print(result)
    print(f"\nReport: {result.report(out / 'report.html')}")


def demo(out: OutOption = Path("out"), data: DataOption = None) -> None:
    """Forecast recessions and trade the forecast, on real data, offline."""
    run(_template(Template.recession), out, data=data)


def new(
    template: Annotated[Template, typer.Argument(help="The kind of study.")], data: DataOption = None
) -> None:
    """Write a study file here, which is yours to change. All but nowcast and inflation run offline."""
    file = Path(f"{template}.py")
    try:
        with file.open("xb") as copy:
            copy.write(_template(template).read_bytes())
    except FileExistsError:
        raise InputError(f"{file} exists already, and is left as it is. Rename it first.") from None
    print(f"Wrote {file}. Run it with: quantml run {file} --out out")


def _template(name: Template) -> Path:
    """The strategies lie inside an installed package, and beside the package in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "strategies" if (package / "strategies").is_dir() else package.parent / "strategies"
    return folder / ("recession_offline.py" if name is Template.recession else f"{name}.py")


def audit(
    file: StudyFile,
    cuts: Annotated[int, typer.Option(metavar="N", help="On how many dates to refit the models.")] = 4,
    dates: Annotated[
        int | None,
        option("--dates", "N", "On how many dates to check features. By default all, unless large."),
    ] = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
) -> None:
    """Look for look-ahead in a study. Exit with 1 if a leak is proved; suspicions are only printed."""
    from quantml.study import files

    with files.blaming(file):
        result = quantml.audit(file, open_data(data, as_of), cuts=cuts, dates=dates)
    print(result)
    if not result.passed:
        raise typer.Exit(1)


def hindsight(
    file: StudyFile,
    out: Annotated[
        Path | None, option("--out", "DIR", "Write the table, a figure and an HTML page here.")
    ] = None,
    shortcut: Annotated[
        list[str] | None,
        option("--shortcut", "NAME", "Take only this shortcut, such as 'revised data'. May be repeated."),
    ] = None,
    as_of: AsOfOption = None,
    data: DataOption = None,
    jobs: JobsOption = None,
) -> None:
    """Show what each common shortcut would have added to a study's scores and returns."""
    from quantml.study import files

    if out is not None:
        out.mkdir(parents=True, exist_ok=True)  # better to fail now than after the runs
    with files.blaming(file):
        result = quantml.hindsight(file, open_data(data, as_of), shortcuts=shortcut or None, n_jobs=jobs)
    print(result)
    if out is not None:
        print(f"\nWrote {', '.join(map(str, result.save(out)))}")


def predict(
    file: StudyFile,
    as_of: AsOfOption = None,
    since: Annotated[
        str | None, option("--since", "DATE", "Split the change in the forecast since this day by release.")
    ] = None,
    holdings: Annotated[
        Path | None, option("--holdings", "FILE", "What you hold, as weights or as money with cash.")
    ] = None,
    decimal: Annotated[
        str | None, option("--decimal", "MARK", "The holdings' decimal mark, if in doubt.")
    ] = None,
    model: Annotated[str | None, option("--model", "NAME", "Use only this model.")] = None,
    settings: SetOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
    data: DataOption = None,
    jobs: JobsOption = None,
) -> None:
    """Give today's forecast, weights and trades, say what drives them, and add them to the track record."""
    from quantml.study import files

    with files.blaming(file), _output_to_stderr():
        prediction = quantml.predict(
            file,
            open_data(data),
            as_of=as_of,
            since=since,
            holdings=holdings,
            decimal=decimal,
            model=model,
            parameters=parameters(settings),
            n_jobs=jobs,
        )
    print(prediction.to_json() if as_json else prediction)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keep stdout for the answer. Compiled estimators and worker processes write to the descriptor itself."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def runs(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs to compare.")] = None,
    data: DataOption = None,
) -> None:
    """List the recorded runs, or put the named ones side by side."""
    from quantml.text import text_table

    store = open_data(data)
    if ids:
        print(text_table(quantml.compare_runs(*ids, data=store), ".4g", width=None))
        return
    table = quantml.runs(store)
    if table.empty:
        print(f"No run is recorded in {store.path}. Start one with `quantml run FILE`.")
        return
    table["recorded_at"] = table["recorded_at"].dt.strftime("%Y-%m-%d %H:%M")
    table["parameters"] = [
        " ".join(f"{name}={value}" for name, value in setting.items()) or None
        for setting in table["parameters"]
    ]
    columns = ["recorded_at", "title", "parameters", "as_of", "code", "data", *_HEADLINES]
    print(text_table(table.reindex(columns=columns).dropna(axis=1, how="all"), ".4g", width=None))
