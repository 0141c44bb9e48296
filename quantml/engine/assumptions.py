"""What a result takes on trust, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.engine.dataset import Dataset, exit_return
from quantml.engine.spec import Spec
from quantml.features import current
from quantml.features.grid import Grid
from quantml.features.market import Break
from quantml.features.nodes import Source, sources
from quantml.results.views import UNTRADED

_SAMPLED_DATES = 250  # enough for a share in whole percent
_TIMING = {
    "published": "as published",
    "close": "at the close",
    "download": "from the download date",
    "assumed": "by an assumed lag",
}


def inputs(study: Spec) -> pd.DataFrame:
    """By name: `freq`, the `first` and `last` period, how values are `known`, and how many `revisions`."""
    rows = {}
    for source in sorted(study.sources, key=lambda source: source.lag is not None):
        facts = source.facts
        span = (
            [periods.period_text(day, facts.freq) for day in source.timeline.span] if len(facts) else ["", ""]
        )
        rows[source.name] = [
            facts.freq,
            *span,
            _known(source),
            int(facts.is_revision.sum()),
            facts.info.description,
        ]
    columns = ["freq", "first", "last", "known", "revisions", "description"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("name").sort_index()


def sentences(
    study: Spec, dataset: Dataset, runs: Mapping[str, Any], backtests: Mapping[str, Any]
) -> list[str]:
    """Every assumption about the data, the labels, the fits and the trades. Like ones are said once."""
    by_source = {
        source.name: _about(source) for source in sorted(study.sources, key=lambda s: s.lag is not None)
    }
    by_model = {name: run.notes for name, run in runs.items()}
    by_backtest = {name: backtest.notes for name, backtest in backtests.items()}
    shared = [note for note in _grouped(by_backtest) if all(note in notes for notes in by_backtest.values())]
    if dataset.timetable.same_close and not backtests:
        shared.append("Outcomes start at the same close that the decision saw.")
    provisional = int(dataset.provisional.sum())
    return [
        *(f"{', '.join(names)}: {note}" for note, names in _grouped(by_source).items()),
        *dataset.notes,
        *untraded_members(study, dataset, above=0.01),
        *_stopped_returns(study, dataset),
        *([f"The last {provisional:,} outcomes are provisional, and are not scored."] if provisional else []),
        *(f"{', '.join(names)}: {note}" for note, names in _grouped(by_model).items()),
        *shared,
        *(
            f"{', '.join(names)}: {note}"
            for note, names in _grouped(by_backtest).items()
            if note not in shared
        ),
    ]


def untraded_members(study: Spec, dataset: Dataset, above: float) -> Iterator[str]:
    """For each membership in the universe, the share of members that the returns lack, if above a limit."""
    markets = [one for one in dataset.timetable.traded if one.node.entities is not None]
    if study.universe is None or not markets or dataset.start == len(dataset.grid):
        return
    days = dataset.grid.days[dataset.grid.date[dataset.start] :]
    for source in sources(study.universe.node):
        if source.stored.info.kind == "membership" and source.entities is not None:
            grid = Grid.full(days[:: len(days) // _SAMPLED_DATES + 1], source.entities)
            grid = grid.keep(current.members(source, grid))
            absent = ~markets[0].eligible(grid)
            if absent.sum() > above * len(grid):
                commonest = np.argsort(-np.bincount(grid.entity[absent]), kind="stable")
                named = source.entities[commonest[: min(3, len(np.unique(grid.entity[absent])))]]
                yield (
                    f"{UNTRADED}: {absent.mean():.0%} of {source.name} on average, such as "
                    f"{', '.join(map(str, named))}. If those firms failed, the result is flattered."
                )


def _stopped_returns(study: Spec, dataset: Dataset) -> list[str]:
    """How often the outcomes had to assume a return."""
    node, grid = study.target.returns, dataset.grid
    if node is None or node.entities is None:
        return []
    market = dataset.timetable.markets.of(node).market
    last = dataset.outcome.ends_at.max(initial=0, where=dataset.outcome.ends_at < periods.NEVER)
    gaps = market.gaps.take(market.gaps.kind != Break.DELISTING)
    is_sampled = np.bincount(grid.positions_in(node.entities), minlength=len(market.returns)) > 0
    began = market.ends[gaps.start]
    counts = np.bincount(
        gaps.kind[is_sampled[gaps.asset] & (began > grid.days[0]) & (began <= last)], None, 3
    )
    notes = {
        Break.STOP: "Returns that stop for good with no delisting return: {:,}. Outcomes take the first "
        f"missing return as {exit_return(study):g}, and the rest as 0.",
        Break.HALT: "Halts: {:,}. Outcomes take the first return after each as the whole move across it.",
    }
    return [note.format(counts[kind]) for kind, note in notes.items() if counts[kind]]


def _grouped(notes: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """For each note, the names that it is made about."""
    names = defaultdict(list)
    for name, own in notes.items():
        for note in own:
            names[note].append(name)
    return names


def _backdated_from(source: Source) -> int | None:
    """The date of the vintage that `assume_lag` moved, if it moved anything."""
    if source.lag is None or source.lens is not None:
        return None
    moved = source.uncut.known_at != source.stored.known_at
    return int(source.stored.known_at[moved].max()) if moved.any() else None


def _known(source: Source) -> str:
    info, day = source.stored.info, _backdated_from(source)
    if day is None:
        return "simulated" if info.simulated else _TIMING[info.timing]
    later = (
        "" if day >= source.stored.known_at.max() else f" until {periods.day_text(day)}, then as published"
    )
    return f"assumed {source.lag} days after each period{later}"


def _about(source: Source) -> list[str]:
    info, day, notes = source.stored.info, _backdated_from(source), []
    if info.simulated:
        notes.append("Simulated data, which says nothing about real markets.")
    if day is not None:
        extent = "" if day >= source.stored.known_at.max() else f" before {periods.day_text(day)}"
        notes.append(
            f"Not true vintages{extent}. Revised values are taken as known {source.lag} days "
            "after each period."
        )
    elif info.timing == "assumed":
        notes.append("Not true vintages. Values are dated by an assumed lag.")
    return [*notes, *(() if info.simulated else info.notes)]
