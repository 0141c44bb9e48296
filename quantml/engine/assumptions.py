"""What a result takes on trust, left out or imputed, as notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.engine.dataset import Dataset, exit_return
from quantml.engine.spec import Spec
from quantml.features import expressions
from quantml.features.block import block_name
from quantml.features.expressions import Source, sources
from quantml.features.grid import Grid
from quantml.features.market import Break
from quantml.features.targets import Ahead
from quantml.features.traded import dropped_returns
from quantml.notes import Note, NoteKind
from quantml.portfolio.result import Backtest
from quantml.results.periods import RowPeriods
from quantml.walkforward.rows import slices

if TYPE_CHECKING:
    from quantml.walkforward.loop import Run

_SAMPLED_DATES = 250  # enough for a share in whole percent
_FEW_SERIES = 10  # that a note still names one by one
_TIMING = {
    "published": "as published",
    "close": "at the close",
    "download": "from the download date",
    "assumed": "by an assumed lag",
}


def inputs(study: Spec) -> pd.DataFrame:
    """By name: `freq`, the `first` and `last` period, how values are `known`, and how many `revisions`."""
    rows = {}
    for source in _named_sources(study):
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
    return pd.DataFrame([rows[name] for name in sorted(rows)], pd.Index(sorted(rows), name="name"), columns)


def data_notes(study: Spec, dataset: Dataset) -> Iterator[Note]:
    """Notes on the inputs, on the dates and members left out, and on the returns that outcomes assumed."""
    yield from _by_block([note for source in _named_sources(study) for note in _about(source)], study)
    yield from dict.fromkeys(note for source in study.sources for note in _delays(source))
    yield from (Note(NoteKind.UNTRADED, text) for text in untraded_members(study, dataset, above=0.01))
    for text in (
        *dataset.notes,
        *_thin_days(dataset),
        *_dropped_days(dataset),
        *_stopped_returns(study, dataset),
    ):
        yield Note(NoteKind.ROWS, text)


def target_notes(study: Spec, dataset: Dataset, row_periods: RowPeriods) -> Iterator[Note]:
    """Say which release is scored, and how far the period forecast lies past the data if that is not `n`."""
    if study.release is not None:
        release = "first release" if study.release == 1 else f"release {study.release}"
        yield Note(NoteKind.ROWS, f"Outcomes are each period's {release}, not today's revised values.")
    window, freq = study.target.window, row_periods.freq
    if not isinstance(window, Ahead) or study.target.is_timed_by_releases or freq == "D":
        return
    days = dataset.forecast_grid.days
    reach = expressions.reach_of(window.node, days).max(axis=0, initial=-periods.NEVER)
    own, last = (periods.period_number(ends[reach > -periods.NEVER], freq) for ends in (days, reach))
    if len(own) and (lag := int(np.median(own - last))) > 0:
        text = f"The target counts from the decision's own period, typically {lag} past the last published."
        yield Note(NoteKind.ROWS, f"{text} To count from that one, use start='published'.")


def left_out(dataset: Dataset) -> dict[str, int]:
    """By cause, how many forecast rows have no outcome to score although their period is published."""
    outcome, rows, counts = dataset.outcome, slice(dataset.start, None), {}
    if outcome.published is not None:
        counts["already published at the decision"] = int(outcome.published[rows].sum())
    if outcome.released is not None:
        is_lost = np.isnan(outcome.released[rows]) & ~np.isnan(outcome.values(periods.LAST_DAY)[rows])
        counts["that release is not in the stored vintages"] = int(is_lost.sum())
    return counts


def unscored_rows(
    outcomes: pd.Series,
    provisional: pd.Series,
    forecasts: Mapping[str, Floats],
    causes: Mapping[str, int],
) -> Iterator[Note]:
    """Count the forecast rows that are not scored, by cause. `forecasts` includes the benchmark."""
    is_settled = outcomes.notna().to_numpy() & ~provisional.to_numpy()
    unknown = "no outcome yet" + (", or never tradable" if outcomes.index.nlevels > 1 else "")
    for cause, count in {**causes, unknown: len(outcomes) - outcomes.count() - sum(causes.values())}.items():
        if count:
            yield Note(NoteKind.ROWS, f"Rows not scored ({cause}): {count:,} of {len(outcomes):,}.")
    if unsettled := int(provisional.sum()):
        yield Note(NoteKind.ROWS, f"The last {unsettled:,} outcomes are provisional, and are not scored.")
    for name, table in forecasts.items():
        is_missing = np.isnan(table).reshape(len(table), table.size // max(len(table), 1)).any(axis=1)
        if missing := np.count_nonzero(is_missing & is_settled):
            text = f"Rows with no forecast, on which no model is scored: {missing:,} of {len(outcomes):,}."
            yield Note(NoteKind.ROWS, text, name)


def fit_notes(dataset: Dataset, runs: Mapping[str, Run]) -> Iterator[Note]:
    """Notes on the missing values that the fitted models were handed, and on their fits."""
    if not runs:
        return
    features = dataset.rows.X
    counts = sum(np.isnan(features[rows]).sum(axis=0) for rows in slices(len(features), 4096))
    missing = pd.Series(counts, dataset.rows.columns)
    if missing.any():
        yield Note(
            NoteKind.MISSING_FEATURES,
            f"Missing feature values, left to each fitted model to handle: {missing.sum():,} of "
            f"{features.size:,}, with the most in {missing.idxmax()} ({missing.max():,}).",
        )
    members = dataset.rows.members
    if members is not None and missing[members].any():
        yield Note(
            NoteKind.FIT,
            f"Of the decisions' missing values, {missing[members].sum():,} are in a block. A model that "
            "refuses gaps leaves out the members that most of its training rows lack, and takes other gaps "
            "at the member's training mean.",
        )
    yield from (Note(NoteKind.FIT, text, name) for name, run in runs.items() for text in run.notes)


def trading_notes(dataset: Dataset, backtests: Mapping[str, Backtest]) -> list[Note]:
    """Each backtest's notes. Those that all share come first, and have no subject."""
    if not backtests and dataset.timetable.same_close:
        return [Note(NoteKind.TRADING, "Outcomes start at the same close that the decision saw.")]
    texts = {name: backtest.notes for name, backtest in backtests.items()}
    notes = (
        Note(
            NoteKind.CAVEAT if text in backtests[name].caveats else NoteKind.TRADING,
            text,
            "" if all(text in other for other in texts.values()) else name,
        )
        for name, own in texts.items()
        for text in own
    )
    return sorted(dict.fromkeys(notes), key=lambda note: bool(note.subject))


def untraded_members(study: Spec, dataset: Dataset, above: float) -> Iterator[str]:
    """For each membership in the universe, the share of members that the returns lack, if above a limit."""
    markets = [traded for traded in dataset.timetable.traded if traded.node.entities is not None]
    if study.universe is None or not markets or dataset.start == len(dataset.grid):
        return
    days = dataset.grid.days[dataset.grid.date[dataset.start] :]
    for source in sources(study.universe.node):
        if source.stored.info.kind == "membership" and source.entities is not None:
            grid = Grid.full(days[:: len(days) // _SAMPLED_DATES + 1], source.entities)
            grid = grid.keep(expressions.members(source, grid))
            absent = ~markets[0].eligible(grid)
            if absent.sum() > above * len(grid):
                commonest = np.argsort(-np.bincount(grid.entity[absent]), kind="stable")
                named = source.entities[commonest[: min(3, len(np.unique(grid.entity[absent])))]]
                yield (
                    f"Members with no returns are left out: {absent.mean():.0%} of {source.name} on average, "
                    f"such as {', '.join(map(str, named))}. If those firms failed, the result is flattered."
                )


def _stopped_returns(study: Spec, dataset: Dataset) -> list[str]:
    """How often the outcomes had to assume a return."""
    node, grid = study.target.returns, dataset.grid
    if node is None or node.entities is None:
        return []
    market = dataset.timetable.markets.of(node).market
    ends = (dataset.outcome.ends[rows] for rows in slices(len(grid)))
    last = max(own.max(initial=0, where=own < periods.NEVER) for own in ends)
    gaps = market.gaps.take(market.gaps.kind != Break.DELISTING)
    is_sampled = np.zeros(len(market.returns), bool)
    is_sampled[grid.positions_in(node.entities)] = True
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


def _thin_days(dataset: Dataset) -> list[str]:
    """How many days within the study had so few quotes that they counted as no trading day."""
    if not dataset.timetable.traded:
        return []
    days, (first, last) = dataset.timetable.traded[0].thin_days, dataset.grid.days[[0, -1]]
    days = days[(days >= first) & (days <= last)]
    if not len(days):
        return []
    examples = ", ".join(periods.day_text(day) for day in days[:3]) + (", ..." if len(days) > 3 else "")
    return [f"Days skipped because almost no asset was quoted: {len(days):,} ({examples})."]


def _dropped_days(dataset: Dataset) -> list[str]:
    """How many daily returns within the study fell on a day that the other side of some arithmetic lacks."""
    notes = []
    for traded in dict.fromkeys(dataset.timetable.traded):
        for source, lost, _ in dropped_returns(traded.node):
            if len(days := lost[(lost > dataset.grid.days[0]) & (lost <= dataset.timetable.now)]):
                notes.append(
                    f"Days on which {traded.node.text} leaves out a return of {source.name}, as another of "
                    f"its series has no value: {len(days):,}, from {periods.day_text(days[0])} on. "
                    "Subtract bills with excess= or cash= to keep them."
                )
    return notes


def _by_block(notes: list[Note], study: Spec) -> list[Note]:
    """The notes, with one that holds for many series of a block said once, of the block."""
    blocks = {source.name: block_name(source) for source in study.sources if source.optional}
    shared = [replace(note, subject=blocks.get(note.subject, note.subject)) for note in notes]
    counts = Counter(shared)
    return list(
        dict.fromkeys(
            whole if counts[whole] > _FEW_SERIES else one for one, whole in zip(notes, shared, strict=True)
        )
    )


def _named_sources(study: Spec) -> list[Source]:
    """One source for each name: the backdated one, if the study reads it both ways."""
    ordered = sorted(study.sources, key=lambda source: source.lag is not None)
    return list({source.name: source for source in ordered}.values())


def _delays(source: Source) -> Iterator[Note]:
    """Why same-close decisions see an input later than it was published."""
    view = source.view
    if view is None:
        return
    if view.later:
        which = "Closes" if view.later is True else f"The closes of {len(view.later):,} of its entities"
        text = (
            f"{which} are seen a day late, as that market may close after the one traded. If it does not, "
            "store both with calendar=."
        )
        yield Note(NoteKind.DELAYED, text, source.name)
    if (view.through < view.days).any() and replace(view, later=False).apply(
        source.uncut
    ) is not source.uncut:
        text = (
            "Values published after a period's last close, as on a weekend, wait for the next decision. "
            "Store the returns with calendar= to allow for holidays too."
        )
        yield Note(NoteKind.DELAYED, text, source.name)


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


def _about(source: Source) -> Iterator[Note]:
    """What is invented or assumed about an input, and what its publisher warns of."""
    info, day, name = source.stored.info, _backdated_from(source), source.name
    if info.simulated:
        yield Note(NoteKind.SIMULATED, "Simulated data, which says nothing about real markets.", name)
    lag = f"Revised values are taken as known {source.lag} days after each period."
    if day is not None and day < source.stored.known_at.max():
        yield Note(NoteKind.EARLY_VINTAGES, f"Not true vintages before {periods.day_text(day)}. {lag}", name)
    elif day is not None:
        yield Note(NoteKind.VINTAGES, f"Not true vintages. {lag}", name)
    elif info.timing == "assumed":
        yield Note(NoteKind.VINTAGES, "Not true vintages. Values are dated by an assumed lag.", name)
    if not info.simulated:
        yield from (Note(NoteKind.DATA, text, name) for text in info.notes)
