"""A feature of returns as something to trade: its closes, its market, and who can be bought."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from quantml.clock import periods
from quantml.clock.calendar import LONG_WEEKEND, WEEKDAYS, TradingCalendar
from quantml.clock.periods import LAST_DAY, NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.facts.gaps import longest_halt, open_joints, spanned_periods
from quantml.facts.quotes import Quotes, is_many, named_calendars
from quantml.facts.table import Facts
from quantml.facts.vintage import Block, distinct_days, positions
from quantml.features import vintages
from quantml.features.current import Latest
from quantml.features.feature import node_of
from quantml.features.grid import Grid
from quantml.features.history import periodic
from quantml.features.market import Market
from quantml.features.nodes import Node, Source, entities_among, is_leaf, sources, walk
from quantml.features.operators import vintage_within_reach
from quantml.inputs.labels import entity_positions


def returns_node(feature: object, role: str) -> Node:
    """The expression of a feature that can stand for returns."""
    node = node_of(feature, role)
    if isinstance(node, Latest):
        raise InputError(
            f"{role} needs returns by period, but {node.text} is a latest value. Drop .latest()."
        )
    if isinstance(node, Source) and node.stored.info.kind in ("price", "membership", "state"):
        raise InputError(
            f"{role} needs simple returns, but {node.text} is a {node.stored.info.kind}. Use the source's "
            "returns, which include dividends and allow for splits."
        )
    node = periodic(node)
    for source, lost, among in dropped_returns(node):
        if is_many(len(lost), among):
            raise InputError(
                f"{role} would lose the returns of {source.name} on {len(lost):,} days, from "
                f"{periods.day_text(lost[0])} on, as {node.text} has only the days that all its series "
                "share. Subtract bills with excess= or cash=, hold several assets with qm.panel(), or "
                '.resample("W").compound() each series first.'
            )
    return node


def dropped_returns(node: Node) -> Iterator[tuple[Source, Days, int]]:
    """Daily returns that arithmetic leaves out: their source, the days, and how many days it keeps."""
    if node.freq != "D":
        for child in node.inputs:
            yield from dropped_returns(child)
        return
    parts = walk(node, stop=lambda part: part.assembles or is_leaf(part))
    for child in (child for part in parts if part.assembles for child in part.inputs):
        yield from dropped_returns(child)
    daily = [part for part in parts if isinstance(part, Source) and part.freq == "D" and part.expires]
    if len(daily) < 2:
        return
    shared = reduce(np.intersect1d, (source.timeline.axis(source.quotes.days) for source in daily))
    for source in daily if len(shared) else ():
        if source.stored.info.kind == "returns":
            days = source.quotes.main_days
            if len(lost := np.setdiff1d(days[(days > shared[0]) & (days < shared[-1])], shared)):
                yield source, lost, len(shared)


@dataclass(frozen=True, eq=False)
class Traded:
    """An expression of returns, with its closes, calendars and market. Each is worked out once.

    `is_bare` marks returns that came as a plain frame, in which nothing says that a gap is a closure.
    """

    node: Node
    is_bare: bool = False

    @property
    def freq(self) -> str:
        return str(self.node.freq)

    @cached_property
    def ends(self) -> Days:
        """The end of every period that the returns have reached."""
        node = self.node
        if isinstance(node, Source) and not node.timeline.withdraws:
            return node.timeline.axis(node.facts.period)
        return self.market.ends

    @cached_property
    def thin_days(self) -> Days:
        """The days on which almost none of a daily panel is quoted, and on which nothing is decided."""
        panels = [
            source
            for source in sources(self.node)
            if source.entities is not None and source.freq == self.freq == "D"
        ]
        return np.unique(
            np.concatenate([np.empty(0, np.int32), *(Quotes(source.facts).thin_days for source in panels)])
        )

    @cached_property
    def calendars(self) -> dict[TradingCalendar, Days]:
        """Each exchange calendar that was named, with the positions of its assets."""
        node = self.node
        if node.assembles:
            own = [next(iter(Traded(series).calendars), None) for series in node.inputs]
            return {one: np.flatnonzero([one == other for other in own]) for one in own if one is not None}
        for source in sources(node):
            if named := named_calendars(source.facts):
                if node.entities is None and (source.entities is None or len(named) == 1):
                    return dict.fromkeys(named, np.zeros(1, np.intp))
                if node.entities is not None and source.entities is not None:
                    position = entity_positions(node.entities, source.entities)
                    return {one: position[group][position[group] >= 0] for one, group in named.items()}
        return {}

    @cached_property
    def calendar(self) -> TradingCalendar:
        """The trading days that the returns do not show: before them, after them, and inside a month."""
        return self._known_calendar or TradingCalendar.from_days(self.ends)

    @cached_property
    def _known_calendar(self) -> TradingCalendar | None:
        """The calendar, unless it must be read from daily returns themselves."""
        if len(self.calendars) == 1:
            [(calendar, assets)] = self.calendars.items()
            if self.node.entities is None or len(assets) == len(self.node.entities):
                return calendar
        return None if self.freq == "D" else WEEKDAYS

    @cached_property
    def market(self) -> Market:
        """The latest vintage."""
        return self.vintage(LAST_DAY)

    def market_on(self, day: int) -> Market:
        """A vintage that serves for `day`: the latest, unless something was rewritten since."""
        days = np.unique([day, LAST_DAY])
        is_same = len(vintages.epochs([self.node], days, idle=self.node.entities is not None)) == 1
        return self.market if is_same else self.vintage(day)

    def vintage(self, day: int) -> Market:
        """Return the market as it was known on `day`."""
        block = vintage_within_reach(self.node, vintages.vintage(self.node, day), day)
        asset, period, _ = self.exits
        found = np.isin(period, block.period)
        exits = asset[found], np.searchsorted(block.period, period[found])
        calendar = self._known_calendar or TradingCalendar.from_days(block.period)
        longest = min(longest_halt(source.stored) for source in sources(self.node))
        joints = self._joints
        values, shut = _with_stops(block, self.freq, joints), self._shut(block.period)
        return Market(
            self.node.entities, self.freq, block.period, values, exits, calendar, shut, longest, joints
        )

    @cached_property
    def _joints(self) -> tuple[Days, Days] | None:
        """Each joint that an import left open: the asset's position, and the day whose move is unknown."""
        found, entities = [], self.node.entities
        for source in sources(self.node):
            asset, day = open_joints(source.stored)
            if len(asset) and (entities is None) == (source.stored.entities is None):
                if entities is not None and source.stored.entities is not None:
                    asset = entity_positions(entities, source.stored.entities)[asset]
                found.append((asset[asset >= 0], day[asset >= 0]))
        if not found:
            return None
        asset, day = map(np.concatenate, zip(*found, strict=True))
        return asset, day

    def _shut(self, ends: Days) -> tuple[int, ...]:
        """The weeks or slower periods in which nothing traded, and which the next return spans."""
        if self.freq == "D" or not len(ends):
            return ()

        def without(days: Days) -> Days:
            return np.setdiff1d(ends, periods.end_of(days, self.freq))

        by_source = (
            without(source.quotes.days) if source.freq == "D" else spanned_periods(source.stored)
            for source in sources(self.node)
        )
        shut = reduce(np.intersect1d, by_source)
        if self.calendar.code is not None:
            first = int(periods.start_of(ends[0], self.freq))
            shut = np.union1d(shut, without(self.calendar.sessions(first, int(ends[-1]))))
        return tuple(shut.tolist())

    def close_days(self, beside: Sequence[Source] = ()) -> Days:
        """The day on which each period closed: its end, or the last trading day if returns came then.

        Market data `beside` the returns, which stands for the same close, is waited for.
        """
        ends = self.ends
        if self.freq == "D" or not len(ends):
            return ends
        close = np.full(len(ends), -NEVER, dtype=ends.dtype)
        for source in [
            *sources(self.node),
            *(source for source in beside if source.stored.info.timing == "close"),
        ]:
            if source.freq == self.freq and source.facts.known_at is source.facts.period:
                close = np.where(np.isin(ends, distinct_days(source.facts.period)), ends, close)
            elif source.freq == self.freq:
                facts = source.facts.take(source.facts.known_at <= source.facts.period)
                slot = np.minimum(positions(ends, facts.period), len(ends) - 1)
                np.maximum.at(close, slot, np.where(ends[slot] == facts.period, facts.known_at, -NEVER))
        return np.where(close >= ends - self._slack, close, ends)

    @property
    def _slack(self) -> int:
        """How long before its end a period may close."""
        return {"D": 0, "W": 2}.get(self.freq[0], LONG_WEEKEND)

    @cached_property
    def exits(self) -> tuple[Days, Days, Days]:
        """Of each delisting: the asset's position, the end of its last period, and the day known."""
        node = self.node
        found: list[tuple[Days, ...]] = [(np.empty(0, np.int32),) * 3]

        def is_alike(part: Node | Facts) -> bool:
            return (part.entities is None) == (node.entities is None)

        for part in filter(is_alike, walk(node, stop=lambda part: part.assembles or not is_alike(part))):
            if isinstance(part, Source) and part.exits is not None and is_alike(part.exits):
                exits = part.exits.take(part.exits.in_force(LAST_DAY))
                found.append((entities_among(exits, node.entities), exits.period, exits.known_at))
            elif part.assembles and node.entities is not None and part.entities is not None:
                for place, series in zip(
                    entity_positions(node.entities, part.entities), part.inputs, strict=True
                ):
                    first, *dates = Traded(series).exits
                    found.append((first + place, *dates))
        asset, period, known_at = map(np.concatenate, zip(*found, strict=True))
        return asset[asset >= 0], periods.end_of(period[asset >= 0], self.freq), known_at[asset >= 0]

    def is_delisted(self, asset: Days, period: Days, day: Days) -> Mask:
        """Whether each asset's return of `period` was known on `day` to be its last. All broadcast."""
        found = np.zeros(np.broadcast_shapes(asset.shape, period.shape), dtype=bool)
        waiting, width = self.exits, 1 if self.node.entities is None else len(self.node.entities)
        while len(waiting[0]):  # once for each time that an id can delist
            _, first = np.unique(waiting[0], return_index=True)
            table = np.full((2, width + 1), NEVER, dtype=np.int32)
            table[:, waiting[0][first]] = waiting[1][first], waiting[2][first]
            found |= (period == table[0][asset]) & (table[1][asset] <= day)
            waiting = tuple(np.delete(column, first) for column in waiting)  # type: ignore[assignment]
        return found

    def eligible(self, grid: Grid) -> Mask:
        """The rows whose asset had a return at its market's latest close, and was not delisted at it.

        Without a calendar, a daily asset's market counts as shut for as long as its last return is fresh.
        """
        period, asset = vintages.latest(self.node, grid)[1], grid.positions_in(self.node.entities)
        close = self._latest_close(grid, period)
        if self.freq != "D" or self.is_bare:
            alive = period == close[grid.date]
        else:
            alive = period > -NEVER
            for calendar, assets in self.calendars.items():
                due = calendar.last_session(np.where(close > periods.FIRST_DAY, close, grid.days))
                alive &= (period >= due[grid.date]) | ~np.isin(asset, assets)
        return alive & ~self.is_delisted(asset, period, grid.day) if len(self.exits[0]) else alive

    def _latest_close(self, grid: Grid, period: Days) -> Days:
        """Each day's latest period. A few exits that come early do not close it for the rest."""

        def last(period: Days) -> Days:
            close = np.full(len(grid.days), -NEVER + 1, dtype=np.int32)
            np.maximum.at(close, grid.date, period)
            return close

        newest = last(period)
        if (newest <= grid.days + self._slack).all():
            return newest
        is_early = period > grid.day + self._slack
        closed = last(np.where(is_early, np.int32(-NEVER), period))
        early, waiting = (
            np.bincount(grid.date, rows, len(closed)) for rows in (is_early, period == closed[grid.date])
        )
        return np.where(early > waiting, newest, closed)


def _with_stops(block: Block, freq: str, joints: tuple[Days, Days] | None) -> Floats:
    """The returns less the first at an open joint or after over a year of none, which may have no column.

    Nobody can earn that return, and without it the break shows as the stop that it is.
    """
    is_stop = np.diff(block.period, prepend=block.period[:1]) > periods.LONGEST_HALT
    values = np.where(is_stop, np.nan, block.values) if freq == "D" and is_stop.any() else block.values
    if joints is not None:
        column = np.searchsorted(block.period, joints[1])
        inside = (column > 0) & (column < len(block.period))
        values = values.copy()
        values[joints[0][inside], column[inside]] = np.nan
    return values


class Markets:
    """The returns of one run, so that labels, rows and trades share one `Traded` for each expression."""

    def __init__(self) -> None:
        self._traded: dict[bytes, Traded] = {}

    def of(self, node: Node, *, is_bare: bool = False) -> Traded:
        return self._traded.setdefault(node.key, Traded(node, is_bare))
