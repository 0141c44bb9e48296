"""The entry point: registers the commands and turns errors into messages."""

import io
import os
import sys
import traceback
from typing import Annotated

import typer

from quantml import __version__
from quantml.cli import data_commands
from quantml.cli.study_commands import audit, demo, hindsight, new, predict, run, runs
from quantml.cli.sweep_command import sweep
from quantml.errors import explain

app = typer.Typer(
    help="Point-in-time data, walk-forward machine learning and backtests, without look-ahead.",
    no_args_is_help=True,
    context_settings={"max_content_width": 110},
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print("quantml", __version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The options that come before a command."""


for command in (demo, new, run, sweep, audit, hindsight, predict, runs):
    app.command(command.__name__)(command)
app.command("list")(data_commands.list_names)
app.command("show")(data_commands.show)
app.command("fetch")(data_commands.fetch)
app.command("import")(data_commands.import_files)
app.command("check")(data_commands.check)


def main() -> None:
    """Run the command line. Every failure exits with 2, as 1 means that the audit proved a leak."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        if os.environ.get("QUANTML_DEBUG") == "1":
            traceback.print_exc()
        print("Error:", explain(error), file=sys.stderr)
        sys.exit(2)
