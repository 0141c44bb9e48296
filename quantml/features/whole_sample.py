"""The operators of a block that use a whole vintage at once: the outlier rule and principal components."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import bottleneck as bn
import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.facts.vintage import Block, full_axis
from quantml.features.nodes import Node, sources
from quantml.features.vintages import vintage

_CARRIED = 2  # periods over which a series that is published late keeps its last value
_KEPT_CELLS = 1 << 19  # of one node's results


@dataclass(eq=False)
class _Results:
    """What a node has computed, by day. Equal nodes share one, so that a copy computes nothing again."""

    blocks: dict[int, Block] = field(default_factory=dict)
    loadings: dict[int, Floats] = field(default_factory=dict)


_RESULTS: WeakValueDictionary[bytes, _Results] = WeakValueDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class _WholeSample(Node):
    @property
    def is_whole_sample(self) -> bool:
        return True

    @cached_property
    def lookback(self) -> None:
        return None

    @cached_property
    def results(self) -> _Results:
        return _RESULTS.setdefault(self.key, _Results())

    def compute(self, day: int, *blocks: Block) -> Block:
        kept = self.results.blocks
        if day in kept:
            return kept[day]
        block = self.of_vintage(day, [vintage(node, day) for node in self.inputs])
        if len(kept) * block.values.size < _KEPT_CELLS:
            kept[day] = block
        return block

    def of_vintage(self, day: int, blocks: list[Block]) -> Block:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class WithoutOutliers(_WholeSample):
    """A series less its values that lie more than `iqrs` interquartile ranges from its median."""

    iqrs: float

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.without_outliers({self.iqrs:g})"

    def of_vintage(self, day: int, blocks: list[Block]) -> Block:
        [block] = blocks
        known = np.sort(block.values[~np.isnan(block.values)])
        if not len(known):
            return block
        low, median, high = np.interp([0.25, 0.5, 0.75], np.linspace(0, 1, len(known)), known)
        if low == high:  # a series that seldom moves has no scale by which a move is an outlier
            return block
        is_far = np.abs(block.values - median) > self.iqrs * (high - low)
        return Block(block.period, np.where(is_far, np.nan, block.values), block.open)


class _Sample(NamedTuple):
    """The series that take part, standardised, as a matrix of series by period."""

    period: Days
    values: Floats
    takes_part: Mask


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(_WholeSample):
    """The first `k` components of its inputs, a row each. Only `Factor` reads it."""

    k: int
    window: int | None = None

    def spell(self, *inputs: str) -> str:
        window = "" if self.window is None else f", window={self.window}"
        return f"block({len(inputs)} series).factors({self.k}{window})"

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        return _common_end(np.concatenate(inputs), str(self.freq))[None]

    def of_vintage(self, day: int, blocks: list[Block]) -> Block:
        period, values, takes_part = self._sample(blocks)
        if min(len(values), len(period) - 1) < self.k:
            return Block(period, np.full((self.k, len(period)), np.nan))
        loadings = np.zeros((self.k, len(blocks)))
        loadings[:, takes_part] = np.linalg.eigh(values @ values.T)[1][:, : -self.k - 1 : -1].T
        agreement = (loadings * self._earlier_loadings(day)).sum(axis=1)
        loadings[np.where(agreement == 0, (loadings**3).sum(axis=1), agreement) < 0] *= -1
        self.results.loadings[day] = loadings
        return Block(period, loadings[:, takes_part] @ values)

    def _earlier_loadings(self, day: int) -> Floats | float:
        """Those of last year's end, or of the first vintage. Signs follow them, so that old fits serve on."""
        first, last = self._published
        if day <= first:
            return 0.0
        earlier = max(min(int(periods.start_of(day, "Y")) - 1, int(periods.end_of(last, "Y"))), first)
        if earlier not in self.results.loadings:
            self.compute(earlier)
        return self.results.loadings.get(earlier, 0.0)

    @cached_property
    def _published(self) -> tuple[int, int]:
        """The first and the last day on which any input had news."""
        days = np.concatenate([source.facts.known_at for source in sources(self)])
        return (int(days.min()), int(days.max())) if len(days) else (NEVER, 0)

    def _sample(self, blocks: list[Block]) -> _Sample:
        freq = str(self.freq)
        ends = np.array([[block.period[-1] if len(block.period) else -NEVER] for block in blocks])
        period = full_axis(np.concatenate([block.period for block in blocks]), freq)
        period = period[period <= _common_end(ends, freq)[0]]
        if not len(period):
            return _Sample(period, np.empty((0, 0)), np.zeros(len(blocks), bool))
        values = bn.push(np.concatenate([block.on(period).values for block in blocks]), _CARRIED)
        is_known = ~np.isnan(values)
        first = common_start(is_known[is_known[:, -1]], freq)
        first = first if self.window is None else max(first, len(period) - self.window)
        values = values[:, first:]
        takes_part = is_known[:, first] & is_known[:, -1] & (bn.nanmax(values, 1) > bn.nanmin(values, 1))
        values = values[takes_part] - bn.nanmean(values[takes_part], 1)[:, None]
        return _Sample(period[first:], np.nan_to_num(values / bn.nanstd(values, 1)[:, None]), takes_part)


@dataclass(frozen=True, eq=False, repr=False)
class Factor(Node):
    """One of the principal components, counted from 1."""

    number: int

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}['factor{self.number}']"

    def compute(self, day: int, *blocks: Block) -> Block:
        return Block(blocks[0].period, blocks[0].values[[self.number - 1]])


def _common_end(ends: Days, freq: str) -> Days:
    """For each day of a matrix of series by day, the last period that half of the live series had reached."""
    ends = np.sort(ends, axis=0)
    live = (ends >= ends[-1] - periods.max_age(freq)).sum(axis=0)
    return ends[len(ends) - (live + 1) // 2, np.arange(ends.shape[1])]


def common_start(is_known: Mask, freq: str) -> int:
    """In a matrix of series by period, the first period of all that begin within a year of the median one.

    Differences and lags delay a series by a few periods, which is no reason to leave it out.
    """
    starts = np.sort(is_known[is_known.any(axis=1)].argmax(axis=1))
    if not len(starts):
        return 0
    return int(starts[starts <= starts[len(starts) // 2] + warm_up(freq)].max())


def warm_up(freq: str) -> int:
    """How many periods after most others a series may begin, and still be waited for."""
    return max(periods.PER_YEAR[freq[0]], 4)
