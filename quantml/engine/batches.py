"""Which of a sweep's studies can run as one: those that differ only in signals, sizing rule or costs.

Studies that differ only in their costs always go together. Others do if each is quick on its own. What takes
long stays apart, so that it can go to another worker and shows its progress.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple, TypeVar

from quantml.engine.forecasters import given_feature
from quantml.engine.likeness import Likeness
from quantml.engine.spec import Spec, features_in
from quantml.features.expressions import Node, Source, panels_in, sources, walk
from quantml.features.rivals import is_rival
from quantml.portfolio.portfolio import Portfolio
from quantml.portfolio.rule import Reads, is_users_code, nested, reads
from quantml.portfolio.stepping import stop_limits

T = TypeVar("T")
_MOST_FACTS = 1 << 21  # of the largest table that a batch reads, times its strategies
_MOST_MERGED, _MOST_RESULTS = 256, 32  # studies of a batch, whose backtests are all in memory at once


class Member(NamedTuple):
    """One study of a batch. A study of several horizons is a batch of its own, with a member for each."""

    study: Spec
    likeness: Likeness


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def batches(members: Sequence[Member], parts: int = 1) -> Iterator[list[int]]:
    """Yield the positions of the studies of each batch. Signals are cut into `parts`, for workers."""
    known: dict[Hashable, tuple[Hashable, bool]] = {}
    for positions in grouped(range(len(members)), lambda at: _key(members[at], known)):
        study = members[positions[0]].study
        if study.target.horizons:
            yield positions
            continue
        positions.sort(key=lambda at: _warm_up(members[at].study))
        strategies = grouped(positions, lambda at: members[at].likeness.strategy)
        most, room = _MOST_RESULTS, _MOST_FACTS // max(1, *(len(source.stored) for source in study.sources))
        if signals_of(study) is not None and len(strategies) > 1:
            most, room = _MOST_MERGED, min(room, ceil(len(strategies) / parts))
        batch: list[int] = []
        for number, prices in enumerate(strategies):
            if batch and (number % max(room, 1) == 0 or len(batch) + len(prices) > most):
                yield from _in_pieces(batch, most)
                batch = []
            batch += prices
        yield from _in_pieces(batch, most)


def _warm_up(study: Spec) -> list[int]:
    """Signals that look equally far back mostly start on the same date, and then share their rows."""
    return [node.lookback or 0 for node in signals_of(study) or ()]


def _in_pieces(positions: list[int], size: int) -> Iterator[list[int]]:
    return (sorted(positions[at : at + size]) for at in range(0, len(positions), size))


def _key(member: Member, known: dict[Hashable, tuple[Hashable, bool]]) -> Hashable:
    """Equal for studies that have the same timetable and rows, if none of their signals has gaps."""
    study, (rows, market, sizing, price, models) = member
    if study.target.horizons:
        return study
    if (market, sizing, price) not in known:
        known[market, sizing, price] = _tables(study.portfolio), _is_quick(study.portfolio)
    tables, is_quick = known[market, sizing, price]
    opens = [source.key for source in study.sources] if study.fill == "next_open" else []
    shared = rows, market, tables, *opens
    signals = signals_of(study) if is_quick else None
    nodes = walk(*signals or ())
    if signals is None or any(node.is_costly for node in nodes):
        return shared, None if is_quick else sizing, *models.items()
    kinds = [(name, type(model)) for name, model in study.models.items()]
    entities = [None if node.entities is None else tuple(node.entities) for node in signals]
    read = [node for node in nodes if isinstance(node, Source)], panels_in(signals) if any(entities) else []
    return shared, *kinds, *entities, *(frozenset(node.key for node in part) for part in read)


def signals_of(study: Spec) -> list[Node] | None:
    """The features that are a study's models; None if any model is more than its feature's latest value."""
    features = [given_feature(model) for model in study.models.values()]
    nodes = [feature.node for feature in features if feature is not None and not is_rival(feature.node)]
    return nodes if len(nodes) == len(features) and study.quantiles is None else None


def _tables(portfolio: Portfolio | None) -> Hashable:
    """The stored tables that a portfolio reads, and those that its sizing rule does."""
    parts = () if portfolio is None else (portfolio, portfolio.sizing)
    found = (sources(*(feature.node for feature in features_in(part))) for part in parts)
    return tuple(frozenset(source.key for source in own) for own in found)


def _is_quick(portfolio: Portfolio | None) -> bool:
    """Whether neither its sizing nor its backtest needs a step for each date."""
    if portfolio is None:
        return True
    sizing, limits = portfolio.sizing, (portfolio.volume, portfolio.halted, stop_limits(portfolio.sizing))
    is_stepwise = reads(sizing) > Reads.FORECASTS or any(map(is_users_code, nested(sizing)))
    return not (is_stepwise or portfolio.buffer or any(limit is not None for limit in limits))
