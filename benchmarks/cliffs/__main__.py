"""List the slowest public calls against their floors: `python -m benchmarks.cliffs [TEXT...]`."""

import argparse
import functools
import gc
import io
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple

import matplotlib.pyplot as plt

from benchmarks.cliffs import CASES
from benchmarks.cliffs.inputs import Inputs
from quantml.execution import cache

CLIFF = 10  # times the floor
QUICK = 0.03  # seconds. Nobody waits for less, whatever the floor
PATIENCE = 0.3  # seconds. A first run that takes longer is not repeated for the sake of imports
RETRIES = 2
STEEP = 2  # times the growth of the input, or of the floor if that is more


class Row(NamedTuple):
    """Processor seconds of one case, on the large input and the small."""

    name: str
    ours: float
    floor: float
    ours_small: float
    floor_small: float
    reason: str = ""

    @property
    def fault(self) -> str:
        if self.ours < QUICK:
            return ""
        if self.ours / self.ours_small > STEEP * max(10, self.floor / self.floor_small):
            return "grows too fast"
        return "slow" if self.ours > CLIFF * self.floor else ""

    def __str__(self) -> str:
        verdict = self.fault and (self.reason or f"**{self.fault}**")
        return (
            f"| {self.name} | {1e3 * self.ours:,.1f} | {1e3 * self.floor:,.1f} "
            f"| {self.ours / self.floor:,.1f} "
            f"| {self.ours / self.ours_small:.1f} | {self.floor / self.floor_small:.1f} | {verdict} |"
        )


@functools.cache
def seconds(work: Callable[[Inputs], object], inputs: Inputs, least_runs: int) -> float:
    """The best of a few runs, with nothing to reuse, less any time spent on building inputs.

    A floor that several cases share is timed once.
    """
    times: list[float] = []
    while len(times) < 3 and sum(times) < (PATIENCE if len(times) < least_runs else 2 * QUICK):
        cache.clear()
        start = process_time() - inputs.seconds_building
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            work(inputs)
        times.append(process_time() - inputs.seconds_building - start)
        plt.close("all")
    return max(min(times), 1e-6)


def measure(name: str, small: Inputs, large: Inputs) -> Row:
    ours, floor, *reason = CASES[name]
    first = [seconds(side, small, least_runs=2) for side in (ours, floor)]  # the first run pays for imports
    row = Row(name, seconds(ours, large, 1), seconds(floor, large, 1), *first, *reason)
    for _ in range(RETRIES):
        if row.fault and not row.reason:  # a hiccup of the machine does not repeat, and a cliff does
            row = row._replace(ours=min(row.ours, seconds.__wrapped__(ours, large, 1)))
    return row


def main() -> None:
    """Print a Markdown table, worst first. Exit with 1 if a case fails, or is a cliff without a reason."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="only cases with any of these in their name")
    parser.add_argument("--all", action="store_true", help="list every case, not only the slowest 40")
    options = parser.parse_args()
    names = [name for name in CASES if any(text in name for text in options.texts or [""])]
    if not names:
        parser.error(f"no case is named like {options.texts[0]!r}. Try a public name, such as metrics.auc")
    plt.switch_backend("Agg")
    gc.freeze()  # or a collection of all the libraries' objects would be charged to some quick case
    rows = []
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        small, large = Inputs(1, Path(folder, "small")), Inputs(10, Path(folder, "large"))
        for name in names:
            try:
                rows.append(measure(name, small, large))
            except Exception as error:
                print(f"{name} failed: {error!r}", file=sys.stderr)
    rows.sort(key=lambda row: (bool(row.fault), row.ours >= QUICK, row.ours / row.floor), reverse=True)
    faults = [row for row in rows if row.fault]
    unexplained = sum(not row.reason for row in faults)
    print("| Call | Ours, ms | Floor, ms | Ratio | Our growth | Floor's growth | Why |\n" + "|---" * 7 + "|")
    print(*rows[: None if options.all else max(40, len(faults))], sep="\n")
    print(
        f"\n{len(rows)} cases in {process_time():.0f} s. Off: {len(faults)}; with no reason: {unexplained}."
    )
    sys.exit(bool(unexplained or len(rows) < len(names)))


if __name__ == "__main__":
    main()
