"""What the findings share: their input files, a scratch store, and how figures and tables are written."""

import os
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import quantml as qm
from quantml.figures import style


@dataclass(frozen=True)
class Input:
    """A file below QUANTML_REFERENCE_DATA, what it is, and the name to import it under."""

    path: str
    origin: str
    name: str | None = None


SP500 = (
    Input(
        "equity/prices/sp500_monthly_panel.parquet",
        "monthly ticker, date, ret and close of past S&P 500 members, from Quandl WIKI and Yahoo Finance",
        "sp500",
    ),
    Input(
        "equity/membership/sp500_spells.csv",
        "entry and exit dates, from github.com/fja05680/sp500",
        "sp500/member",
    ),
)
RECESSION = (
    *(
        Input(f"macro/alfred/{series}.csv.gz", f"every vintage of {series}, from alfred.stlouisfed.org")
        for series in ("GS10", "TB3MS", "PAYEMS", "UNRATE", "HOUST")
    ),
    Input(
        "macro/french/F-F_Research_Data_Factors_CSV.zip",
        "the monthly factors in Kenneth French's data library",
    ),
)
FRED_MD = Input(
    "macro/fred_md/all_vintages.tar.xz",
    "every monthly vintage of FRED-MD, from the St. Louis Fed, packed in order as files like 2016-01.csv",
)


def locate(*inputs: Input) -> list[Path]:
    """Where the files are. If any is absent, exit with a list of what to get."""
    folder = os.environ.get("QUANTML_REFERENCE_DATA")
    absent = [one for one in inputs if not folder or not Path(folder, one.path).is_file()]
    if absent:
        problem = (
            f"{folder} lacks these files" if folder else "Set QUANTML_REFERENCE_DATA to a folder that holds"
        )
        sys.exit("\n".join([f"{problem}:", *(f"  {one.path}: {one.origin}" for one in absent)]))
    return [Path(str(folder), one.path) for one in inputs]


@contextmanager
def scratch_store(*inputs: Input) -> Iterator[qm.Data]:
    """A temporary store that holds these files."""
    paths = locate(*inputs)
    with TemporaryDirectory() as folder:
        data = qm.Data(folder)
        for one, path in zip(inputs, paths, strict=True):
            data.import_files(path, name=one.name)
        yield data


@contextmanager
def fred_md_files(until: str = "9999") -> Iterator[dict[str, Path]]:
    """FRED-MD's vintages up to a month, unpacked into a temporary folder, by month."""
    with tarfile.open(*locate(FRED_MD)) as archive, TemporaryDirectory() as folder:
        files = (member for member in archive if member.isfile())
        wanted = takewhile(lambda member: Path(member.name).stem <= until, files)
        archive.extractall(folder, wanted, filter="data")
        yield {path.stem: path for path in sorted(Path(folder).rglob("*.csv"))}


def write_table(table: pd.DataFrame, path: Path, digits: int = 3) -> None:
    """Export a table, and print it."""
    table = table.round(digits) + 0.0  # Adding zero clears the sign of -0.0, which varies by machine.
    qm.export_table(table, path, digits=digits)
    print(f"\n{path.name}\n{table.to_string()}")


def new_axes(**labels: str) -> Axes:
    """Axes in the library's style, on a figure that needs no display."""
    return style.axes(Figure(style.SIZE, layout="constrained").add_subplot(), **labels)


def draw_lines(ax: Axes, lines: pd.DataFrame) -> Axes:
    """A line for each column, with a legend."""
    style.legend(ax, ax.plot(lines.index, lines.to_numpy(), linewidth=1.2), lines.columns)
    return ax


def shade(ax: Axes, event: pd.Series) -> None:
    """Grey behind the dates on which `event` is 1."""
    ax.fill_between(
        event.index, 0, 1, where=event == 1, color=style.SHADE, transform=ax.get_xaxis_transform()
    )


def write_figure(ax: Axes, path: Path) -> None:
    """Save the Axes' figure as a small PNG."""
    ax.figure.savefig(path, dpi=100, metadata={"Software": None})
