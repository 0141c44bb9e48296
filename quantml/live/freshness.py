"""How old a study's inputs are on one day, and the refusal to decide on stale ones."""

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER
from quantml.engine.spec import Spec, features_in
from quantml.engine.timetable import traded_returns
from quantml.errors import InputError
from quantml.facts.table import Facts
from quantml.features.block import is_optional
from quantml.features.expressions import (
    Latest,
    Node,
    Source,
    reach_of,
    read_one,
    readings,
    require_vintage,
    sources,
)
from quantml.features.grid import Grid
from quantml.portfolio.rule import Reads, reads

_MOST_NAMED = 20


def ages(study: Spec, day: int) -> pd.DataFrame:
    """Return each input's latest `period`, last release (`known_at`), and `age` and `max_age` in days."""
    rows = {}
    for source in sorted(study.sources, key=lambda source: (source.name, source.lag is not None)):
        reach = _reach(source, day)
        rows[source.name] = {
            "period": periods.period_text(reach, source.freq) if reach > -NEVER else None,
            "known_at": periods.to_dates([_last_release(source.facts, day)])[0],
            "age": day - reach if reach > -NEVER else None,
            "max_age": periods.max_age(source.freq) if source.expires else None,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("input")
    return table.astype({"age": "Int64", "max_age": "Int64"})


def _last_release(facts: Facts, day: int) -> int:
    return int(facts.known_at.max(where=facts.known_at <= day, initial=-NEVER))


def _reach(node: Node, day: int) -> int:
    """The end of the latest period that any entity has."""
    return int(reach_of(node, np.array([day])).max(initial=-NEVER))


def require_fresh(study: Spec, day: int) -> None:
    """Refuse to decide if something that the decision reads is out of date, and name it."""
    stale: dict[str, tuple[Node, int]] = {}
    roots = _read_by_decisions(study)
    require_vintage(day, *roots)
    members = [root for root in roots if is_optional(root)]
    if any(
        day - _reach(one.inputs[0], day) <= one.limit(day)
        for root in members
        for one in readings(root, past=False)
    ):
        roots = [root for root in roots if not is_optional(root)]  # a block outlives some of its series
    for root in roots:
        for latest in readings(root):
            inner, limit = latest.inputs[0], latest.limit(day)
            if day - _reach(inner, day) > limit and not _is_filled_on_purpose(root, latest, day):
                late: list[Node] = [
                    leaf for leaf in sources(inner) if leaf.expires and day - _reach(leaf, day) > limit
                ]
                for node in late or [inner]:
                    name = node.name if isinstance(node, Source) else node.text
                    stale[name] = node, limit
    if stale:
        last = _last_fresh_day(list(stale.values()), day)
        earlier = (
            f" decide on an earlier date, such as --as-of {periods.day_text(last)};" if last > -NEVER else ""
        )
        raise InputError(
            f"The inputs are stale on {periods.day_text(day)}, so there is no forecast.\n"
            + "".join(f"  {_complaint(name, *stale[name], day)}\n" for name in list(stale)[:_MOST_NAMED])
            + f"  and {len(stale) - _MOST_NAMED:,} more.\n" * (len(stale) > _MOST_NAMED)
            + f"Update them with `quantml fetch NAME` or `quantml import FILE`;{earlier} or let a feature "
            'use older values by ending it with a longer limit, as in .latest(max_age="400D").'
        )


def _read_by_decisions(study: Spec) -> list[Node]:
    """Features, the universe, what sizing reads, and the returns that say who can be traded."""
    sizing = None if study.portfolio is None else study.portfolio.sizing
    used = {"features": study.features, "universe": study.universe, "sizing": sizing}
    reads_market = sizing is not None and reads(sizing) > Reads.FORECASTS
    markets = [node for node in traded_returns(study) if node.entities is not None or reads_market]
    return [*(feature.node for feature in features_in(used)), *study.given.values(), *markets]


def _is_filled_on_purpose(root: Node, latest: Latest, day: int) -> bool:
    """Whether the feature fills this gap, and it is no sign of a store that has fallen behind.

    It is none if the user set the limit, or if the data resumes later.
    """
    resumes = all(source.uncut.known_at.max(initial=-NEVER) > day for source in sources(latest))
    if latest.max_age is None and not resumes:
        return False
    return not np.isnan(read_one(root, Grid.full(np.array([day]), root.entities))).all()


def _last_fresh_day(stale: list[tuple[Node, int]], day: int) -> int:
    """The day of these inputs' last news, or an earlier one if market data ends or a limit runs out first."""
    news, bounds = [], []
    for node, limit in stale:
        facts, reach = [source.facts for source in sources(node)], _reach(node, day)
        is_market = all(table.info.timing == "close" for table in facts)
        news += [_last_release(table, day) for table in facts]
        bounds.append(reach if is_market or reach <= -NEVER else reach + limit)
    return min(max(news), *bounds)


def _complaint(name: str, node: Node, limit: int, day: int) -> str:
    reach = _reach(node, day)
    if reach <= -NEVER:
        return f"{name} has no value yet."
    period = periods.period_text(reach, str(node.freq))
    return f"{name} ends with {period}, which is {day - reach:,} days old; the limit is {limit:,}."
