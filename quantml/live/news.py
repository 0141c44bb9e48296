"""The change in a forecast since an earlier day, split by the releases that came between.

Starting from that day's forecast and fits, one thing changes at a time:

1. The date becomes today's, which may move the period that is forecast.
2. The periods that were already published take today's values.
3. Each release of new periods comes in, in the order of publication, at today's values.
4. Today's fits replace the old ones.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days
from quantml.features.block import block_name
from quantml.features.expressions import Source
from quantml.live.attribution import Forecaster
from quantml.live.decision import rows_on

_MOST_STEPS = 12  # more series of one block, or more releases of one series, are taken together


def news(then: Forecaster, now: Forecaster, previous: pd.DataFrame, forecast: pd.DataFrame) -> pd.DataFrame:
    """By cause and date, each model's steps from its `previous` forecast to today's."""
    since, today, rows = then.day, now.day, rows_on(then.dataset, then.day)
    sources = now.sources
    reached: dict[bytes, Source] = {source.key: _known(source, since, since) for source in sources}
    inputs, levels = then.inputs(rows), {("previous", since): previous.to_numpy()[0]}

    def step(cause: str, day: int) -> None:
        nonlocal inputs
        read = then.read(today, rows, reached)
        inputs = np.where(np.isnan(read), inputs, read)  # what is stale by today stands until its release
        levels[cause, day] = then(inputs, rows)[0]

    step("time passing", today)
    reached = {source.key: _known(source, since, today) for source in sources}
    step("revisions", today)
    for (day, name), released in sorted(_releases(sources, since, today).items()):
        reached |= {source.key: _known(source, day, today) for source in released}
        step(name, day)
    levels["refitting", today] = forecast.to_numpy()[0]
    index = pd.MultiIndex.from_tuples([(cause, periods.day_text(day)) for cause, day in levels])
    steps = pd.DataFrame(np.diff(list(levels.values()), axis=0, prepend=0), index, forecast.columns)
    is_idle = (steps.abs() < 1e-10).all(axis=1) & index.isin(["time passing", "refitting"], level=0)
    last = forecast.set_axis(pd.MultiIndex.from_tuples([("forecast", periods.day_text(today))]))
    return pd.concat([steps[~is_idle], last]).rename_axis(["cause", "date"])


def _known(source: Source, released: int, revised: int) -> Source:
    """The periods that were out by the day `released`, with their revisions up to the day `revised`."""
    facts = source.facts
    is_out = _first_days(source) <= released
    known = facts.take(is_out[np.cumsum(~facts.is_revision) - 1] & (facts.known_at <= revised))
    return replace(source, stored=known, cut=None, lens=None, lag=None)


def _first_days(source: Source) -> Days:
    return source.facts.known_at[~source.facts.is_revision]


def _releases(sources: list[Source], since: int, today: int) -> dict[tuple[int, str], list[Source]]:
    """By day and name, the sources that published new periods after `since`."""
    sizes = Counter(block_name(source) for source in sources if source.optional)
    by_name = defaultdict(list)
    for source in sources:
        block = block_name(source)
        by_name[block if sizes[block] > _MOST_STEPS else source.name].append(source)
    found: dict[tuple[int, str], list[Source]] = {}
    for name, own in by_name.items():
        days = np.unique(np.concatenate([_first_days(source) for source in own]))
        days = days[(days > since) & (days <= today)]
        found |= {(day, name): own for day in days[-1 if len(days) > _MOST_STEPS else 0 :].tolist()}
    return found
