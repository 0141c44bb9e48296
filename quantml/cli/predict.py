"""`quantml predict`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from quantml.cli.options import (
    AsOfOption,
    DataOption,
    JobsOption,
    SetOption,
    StudyFile,
    open_data,
    parameters,
)


def predict(
    file: StudyFile,
    as_of: AsOfOption = None,
    holdings: Annotated[
        Path | None,
        typer.Option("--holdings", metavar="FILE", help="What you hold, as weights or as money with cash."),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option("--decimal", metavar="MARK", help="The holdings' decimal mark, if in doubt.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Use only this model.")] = None,
    settings: SetOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")] = False,
    data: DataOption = None,
    jobs: JobsOption = None,
) -> None:
    """Give today's forecast, weights and trades, say what drives them, and add them to the track record."""
    from quantml.live import predict as predicting
    from quantml.study import files

    with files.blaming(file), _output_to_stderr():
        prediction = predicting.predict(
            file,
            open_data(data),
            as_of=as_of,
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
