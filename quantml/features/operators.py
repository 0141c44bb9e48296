"""The operators that run along periods inside one vintage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import bottleneck as bn
import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats
from quantml.errors import InputError
from quantml.facts.vintage import Block, full_axis
from quantml.features import windows
from quantml.features.nodes import Node, Source, is_leaf, leaves, reduce, with_sources

T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]
Operand = Floats | float
FILLNA, WHERE = "{}.fillna({})", "where({}, {}, {})"
MINIMUM, MAXIMUM = "minimum({}, {})", "maximum({}, {})"


def comparison(compare: np.ufunc) -> Callable[[Operand, Operand], Floats]:
    """A comparison that gives 1 or 0, and is missing where either side is."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _finite(values: Floats) -> Floats:
    """The same array, with its infinities made missing."""
    if (is_infinite := np.isinf(values)).any():
        values[is_infinite] = np.nan
    return values


def _both(a: Operand, b: Operand) -> Floats:
    return np.where((a == 0) | (b == 0), 0.0, np.where(np.isnan(a + b), np.nan, 1.0))


def _not(a: Operand) -> Floats:
    return np.where(np.isnan(a), np.nan, a == 0)


POINTWISE: dict[str, Callable[..., Any]] = {
    "({} + {})": np.add,
    "({} - {})": np.subtract,
    "({} * {})": np.multiply,
    "({} / {})": np.divide,
    "({} ** {})": lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, np.power(a, b)),
    "({} < {})": comparison(np.less),
    "({} <= {})": comparison(np.less_equal),
    "({} > {})": comparison(np.greater),
    "({} >= {})": comparison(np.greater_equal),
    "({} == {})": comparison(np.equal),
    "({} != {})": comparison(np.not_equal),
    "({} & {})": _both,
    "({} | {})": lambda a, b: _not(_both(_not(a), _not(b))),
    "~{}": _not,
    "-{}": np.negative,
    "{}.abs()": np.abs,
    "{}.log()": np.log,
    "{}.exp()": np.exp,
    "{}.sign()": np.sign,
    MINIMUM: np.minimum,
    MAXIMUM: np.maximum,
    WHERE: lambda is_true, a, b: np.where(np.isnan(is_true), np.nan, np.where(is_true != 0, a, b)),
    "{}.clip({}, {})": np.clip,
    "{}.round({})": lambda a, decimals: np.round(a, int(decimals)),
    "{}.where({})": lambda a, keep: np.where((keep != 0) & ~np.isnan(keep), a, np.nan),
    FILLNA: lambda a, b: np.where(np.isnan(a), b, a),
}


@dataclass(frozen=True, eq=False, repr=False)
class Pointwise(Node):
    """Arithmetic on inputs and constants. In `operands`, None stands for the next input."""

    form: str
    operands: tuple[float | None, ...]

    by_row = True

    @property
    def invents(self) -> bool:
        return self.form == FILLNA

    def _fill(self, inputs: tuple[T, ...]) -> list[T | float]:
        rest = iter(inputs)
        return [next(rest) if operand is None else operand for operand in self.operands]

    def spell(self, *inputs: str) -> str:
        return self.form.format(*(x if isinstance(x, str) else f"{x:g}" for x in self._fill(inputs)))

    def apply(self, *values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            out = np.asarray(POINTWISE[self.form](*self._fill(values)), dtype=np.float64)
        return _finite(out)


@dataclass(frozen=True, eq=False, repr=False)
class Lag(Node):
    n: int

    by_row = True

    def depth(self) -> int:
        return self.n

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.lag({self.n})"

    def apply(self, *values: Floats) -> Floats:
        return windows.shift(values[0], self.n)


@dataclass(frozen=True, eq=False, repr=False)
class ForwardFill(Node):
    limit: int

    by_row = True

    def depth(self) -> int:
        return self.limit

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.ffill({self.limit})"

    def apply(self, *values: Floats) -> Floats:
        return bn.push(values[0], min(self.limit, values[0].shape[1]))


@dataclass(frozen=True, eq=False, repr=False)
class Rolling(Node):
    stat: str
    n: int
    min_periods: int
    options: Options = ()

    by_row = True

    @cached_property
    def window(self) -> windows.Window:
        return windows.Window(self.stat, self.n, self.min_periods, self.options)

    def depth(self) -> int:
        return self.n - 1

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.rolling({self.n}).{self.stat}({''.join(inputs[1:])})"

    def apply(self, *values: Floats) -> Floats:
        return windows.rolling([self.window], *values)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Ewm(Node):
    stat: str
    options: Options

    by_row = True

    def depth(self) -> int:
        return NEVER

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.ewm({', '.join(f'{key}={value}' for key, value in self.options)}).{self.stat}()"

    def apply(self, *values: Floats) -> Floats:
        return windows.ewm(self.stat, dict(self.options), values[0])


@dataclass(frozen=True, eq=False, repr=False)
class Cumulative(Node):
    """A running "sum", "prod", "max" or "min". A missing value is skipped, and stays missing."""

    stat: str

    by_row = True

    def depth(self) -> int:
        return NEVER

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.cum{self.stat}()"

    def apply(self, *values: Floats) -> Floats:
        running: Any = {"sum": np.nancumsum, "prod": np.nancumprod}.get(self.stat)
        with np.errstate(all="ignore"):
            out = (running or getattr(np, f"f{self.stat}").accumulate)(values[0], axis=1)
            return _finite(out + 0 * values[0])


@dataclass(frozen=True, eq=False, repr=False)
class Fill(Node):
    """`fillna` along periods: with `value`, or with a second series if that is None.

    A daily entity with no named calendar gets the trading days of the rest of its panel.
    """

    value: float | None

    looks_across = uses_idle = True

    @property
    def invents(self) -> bool:
        return True

    @property
    def is_two_sided(self) -> bool:
        """A value that is published late takes the place of its stand-in."""
        return self.value is None

    @cached_property
    def lookback(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return FILLNA.format(inputs[0], inputs[-1] if self.value is None else f"{self.value:g}")

    def compute(self, day: int, *blocks: Block) -> Block:
        if self.value is None:
            axis = full_axis(np.concatenate([block.period for block in blocks]), str(self.freq))
            cut = map(vintage_within_reach, self.inputs, blocks, [day, day])
            return Block(axis, POINTWISE[FILLNA](*(block.on(axis).values for block in cut)))
        [block], tables = blocks, leaves(self)
        is_open, values = block.open, POINTWISE[FILLNA](block.values, self.value)
        if is_open is not None and not any(leaf.timeline.calendars for leaf in tables):
            thin = np.concatenate([leaf.quotes.thin_days for leaf in tables])
            is_open = is_open | ~np.isin(block.period, thin)
        return Block(block.period, values if is_open is None else np.where(is_open, values, np.nan), is_open)

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        if self.value is None:
            return np.maximum(*inputs)
        return inputs[0] if idle else settled_reach(self.inputs[0], days)


@dataclass(frozen=True, eq=False, repr=False)
class Resample(Node):
    """A statistic of each slower period, which counts only once that period is complete."""

    to: str
    stat: str

    by_row = uses_idle = True

    @cached_property
    def freq(self) -> str:
        faster = str(self.inputs[0].freq)
        if periods.FASTEST_FIRST.index(self.to[0]) <= periods.FASTEST_FIRST.index(faster[0]):
            raise InputError(
                f"{self.inputs[0].text} is {periods.freq_name(faster)}, but .resample() needs a slower "
                f"frequency, not {periods.freq_name(self.to)}. To use it beside faster data, call .latest()."
            )
        return self.to

    @cached_property
    def lookback(self) -> int | None:
        faster = self.inputs[0].lookback
        return None if faster is None or self.parts == 1 else -(-faster // self.parts)

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.resample({self.to!r}).{self.stat}()"

    def compute(self, day: int, *blocks: Block) -> Block:
        [block] = blocks
        if not len(block.period):
            return Block(block.period, block.values)
        number = periods.period_number(block.period, self.to)
        if self.parts > 1:
            place = periods.period_number(block.period, str(self.inputs[0].freq)) % self.parts
        else:
            place = np.arange(len(number)) - np.searchsorted(number, number)
        groups = np.full((len(block.values), np.ptp(number) + 1, max(place.max() + 1, self.parts)), np.nan)
        groups[:, number - number[0], place] = block.values
        return Block(periods.period_end(np.arange(number[0], number[-1] + 1), self.to), self._of(groups))

    def apply(self, *values: Floats) -> Floats:
        """The result for periods that fill whole slower ones."""
        return self._of(values[0].reshape(len(values[0]), -1, self.parts))

    def _of(self, groups: Floats) -> Floats:
        """The statistic, given entity by slower period by its parts."""
        result = windows.summarise(self.stat, groups)
        if self.stat not in ("sum", "compound") or self.parts == 1:
            return result
        present = ~np.isnan(groups)
        if self.stat == "compound" and self.entities is not None:  # returns may stop, so that an exit is kept
            return np.where((present[..., 1:] > present[..., :-1]).any(axis=-1), np.nan, result)
        return np.where(present.all(axis=-1), result, np.nan)

    @cached_property
    def parts(self) -> int:
        """How many values a total needs: every month or quarter, but any number of days or weeks."""
        return {"MQ": 3, "MSA": 6, "MY": 12, "QSA": 2, "QY": 4, "SAY": 2}.get(
            f"{self.inputs[0].freq}{self.to}", 1
        )

    def reach(self, days: Days, idle: bool, *inputs: Days) -> Days:
        seen = inputs[0]
        covered = seen if idle else reach_of(self.inputs[0], days, idle=True)
        is_known = seen > -NEVER
        whole = periods.start_of(np.where(is_known, covered, 0) + 1, self.to) - 1
        last = periods.end_of(np.where(is_known, seen, 0), self.to)
        return np.where(is_known, np.minimum(whole, last), -NEVER)


def reach_of(root: Node, days: Days, *, idle: bool = False) -> Days:
    """Entity by sorted day: the end of the last period of an expression that could be computed."""
    return reduce(root, lambda node, *inputs: node.reach(days, idle, *inputs), stop=is_leaf)


def settled_reach(root: Node, days: Days) -> Days:
    """Each entity's reach, moved on past the periods that others have and that it is not awaited for."""
    reach, freq = reach_of(root, days), str(root.freq)
    is_known = reach > -NEVER
    passed = np.minimum(reach_of(root, days, idle=True), reach.max(axis=0, initial=-NEVER))
    whole = periods.start_of(np.where(is_known, passed, 0) + 1, freq) - 1
    return np.where(is_known, np.maximum(whole, reach), -NEVER).astype(np.int32)


def with_future(root: Node) -> Node:
    """The same expression, with its forecasts reaching past the present to the last period that they hold."""

    def as_series(source: Source) -> Source:
        if source.stored.info.kind != "forecast":
            return source
        series = replace(source.uncut, info=replace(source.uncut.info, kind="series"))
        return replace(source, stored=series, lens=None, lag=None)

    return with_sources(root, as_series)


def vintage_within_reach(node: Node, block: Block, day: int) -> Block:
    """A node's block less what runs past each entity's reach, such as a lag of a firm that has died."""
    if is_leaf(node):
        return block
    within = block.period <= reach_of(with_future(node), np.array([day]))
    end = within.any(axis=0).sum()
    is_open = None if block.open is None else (block.open & within)[:, :end]
    return Block(block.period[:end], np.where(within, block.values, np.nan)[:, :end], is_open)


def to_pandas(node: Node, block: Block) -> Any:
    """A Series by period, or a frame of period by the entities that have a value."""
    index = periods.to_periods(block.period, str(node.freq))
    if node.entities is None:
        return pd.Series(block.values[0], index, name=node.text, copy=True)
    present = ~np.isnan(block.values).all(axis=1)
    return pd.DataFrame(block.values[present].T, index, node.entities[present], copy=False)
