"""`quantml run`, `demo` and `new`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from quantml.cli.options import (
    AsOfOption,
    ClusterOption,
    DataOption,
    JobsOption,
    SetOption,
    StudyFile,
    open_data,
    parameters,
)
from quantml.errors import InputError

OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where the report and results go.")]


class Template(StrEnum):
    recession = "recession"
    timing = "timing"
    stocks = "stocks"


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
    result.save(out)
    print(result)
    print(f"\nReport: {result.report(out / 'report.html')}")


def demo(out: OutOption = Path("out"), data: DataOption = None) -> None:
    """Forecast recessions and trade the forecast, on real data, offline."""
    run(_template(Template.recession), out, data=data)


def new(
    template: Annotated[Template, typer.Argument(help="The kind of study.")], data: DataOption = None
) -> None:
    """Write a study file here, which runs offline and is yours to change."""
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
