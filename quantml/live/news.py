"""The change in a forecast since an earlier day, split by the releases that came between.

Starting from that day's forecast and fits, one thing changes at a time:

1. The date becomes today's, which may move the period that is forecast.
2. The periods that were already published take today's values.
3. Each release of new periods comes in, in the order of publication, at today's values. Those of one day
   share its change: each gets the mean of its effect when it comes first and when it comes last.
4. Today's fits replace the old ones.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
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
    inputs, level = then.inputs(rows), previous.to_numpy()[0]
    changes = {("previous", since): level}

    def inputs_with(changed: dict[bytes, Source]) -> Floats:
        read = then.read(today, rows, reached | changed)
        return np.where(np.isnan(read), inputs, read)  # what is stale by today stands until its release

    def step(day: int, causes: dict[str, dict[bytes, Source]]) -> None:
        nonlocal inputs, level

        @cache
        def known(*names: str) -> Floats:
            return inputs_with({key: source for name in names for key, source in causes[name].items()})

        def level_with(*names: str) -> Floats:
            return then(known(*names), rows)[0] if names else level

        whole = level_with(*causes)
        first = np.array([level_with(name) - level for name in causes])
        last = np.array([whole - level_with(*(n for n in causes if n != name)) for name in causes])
        changes.update(
            zip([(name, day) for name in causes], _shares(first, last, whole - level), strict=True)
        )
        inputs, level = known(*causes), whole
        for changed in causes.values():
            reached.update(changed)

    step(today, {"time passing": {}})
    step(today, {"revisions": {source.key: _known(source, since, today) for source in sources}})
    for day, releases in groupby(sorted(_releases(sources, since, today).items()), lambda item: item[0][0]):
        step(day, {name: {one.key: _known(one, day, today) for one in own} for (_, name), own in releases})
    changes["refitting", today] = forecast.to_numpy()[0] - level
    index = pd.MultiIndex.from_tuples([(cause, periods.day_text(day)) for cause, day in changes])
    steps = pd.DataFrame(list(changes.values()), index, forecast.columns)
    is_idle = (steps.abs() < 1e-10).all(axis=1) & index.isin(["time passing", "refitting"], level=0)
    last = forecast.set_axis(pd.MultiIndex.from_tuples([("forecast", periods.day_text(today))]))
    return pd.concat([steps[~is_idle], last]).rename_axis(["cause", "date"])


def _shares(first: Floats, last: Floats, whole: Floats) -> Floats:
    """Release by model: parts of the `whole` change. For two releases they are the Shapley values.

    What the means leave unexplained goes to the releases whose effect depends on the others.
    """
    means, dependence = (first + last) / 2, np.abs(last - first) + np.finfo(float).tiny
    return means + (whole - means.sum(axis=0)) * (dependence / dependence.sum(axis=0))


def _known(source: Source, released: int, revised: int) -> Source:
    """The periods that were out by the day `released`, with their revisions up to the day `revised`."""
    facts = source.facts
    known = facts.take((_release_days(source) <= released) & (facts.known_at <= revised))
    return replace(source, stored=known, cut=None, lens=None, lag=None)


def _release_days(source: Source) -> Days:
    """For each fact, the day on which its period came out. A rival's new forecast is a release of its own."""
    facts = source.facts
    if source.stored.info.kind == "forecast":
        return facts.known_at
    return facts.known_at[~facts.is_revision][np.cumsum(~facts.is_revision) - 1]


def _releases(sources: list[Source], since: int, today: int) -> dict[tuple[int, str], list[Source]]:
    """By day and name, the sources that published new periods after `since`."""
    sizes = Counter(block_name(source) for source in sources if source.optional)
    by_name = defaultdict(list)
    for source in sources:
        block = block_name(source)
        by_name[block if sizes[block] > _MOST_STEPS else source.name].append(source)
    found: dict[tuple[int, str], list[Source]] = {}
    for name, own in by_name.items():
        days = np.unique(np.concatenate([_release_days(source) for source in own]))
        days = days[(days > since) & (days <= today)]
        found |= {(day, name): own for day in days[-1 if len(days) > _MOST_STEPS else 0 :].tolist()}
    return found
