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
from quantml.features.nodes import Node, Source, reduce, with_sources

T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]
Operand = Floats | float
FILLNA = "{}.fillna({})"


def comparison(compare: np.ufunc) -> Callable[[Operand, Operand], Floats]:
    """A comparison that gives 1 or 0, and is missing where either side is."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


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
    "{}.clip({}, {})": np.clip,
    "{}.where({})": lambda a, keep: np.where((keep != 0) & ~np.isnan(keep), a, np.nan),
    FILLNA: lambda a, b: np.where(np.isnan(a), b, a),
}


@dataclass(frozen=True, eq=False, repr=False)
class Pointwise(Node):
    """Arithmetic on inputs and constants. In `operands`, None stands for the next input."""

    form: str
    operands: tuple[float | None, ...]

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
        out[np.isinf(out)] = np.nan
        return out


@dataclass(frozen=True, eq=False, repr=False)
class Lag(Node):
    n: int

    def depth(self) -> int:
        return self.n

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.lag({self.n})"

    def apply(self, *values: Floats) -> Floats:
        return windows.shift(values[0], self.n)


@dataclass(frozen=True, eq=False, repr=False)
class ForwardFill(Node):
    limit: int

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

    def depth(self) -> int:
        return self.n - 1

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.rolling({self.n}).{self.stat}({''.join(inputs[1:])})"

    def apply(self, *values: Floats) -> Floats:
        return windows.rolling(self.stat, self.n, self.min_periods, dict(self.options), *values)


@dataclass(frozen=True, eq=False, repr=False)
class Ewm(Node):
    stat: str
    options: Options

    def depth(self) -> int:
        return NEVER

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.ewm({', '.join(f'{key}={value}' for key, value in self.options)}).{self.stat}()"

    def apply(self, *values: Floats) -> Floats:
        return windows.by_pandas(pd.DataFrame(values[0].T).ewm(**dict(self.options)), self.stat, {})


@dataclass(frozen=True, eq=False, repr=False)
class Resample(Node):
    """A statistic of each slower period, which counts only once that period is complete."""

    to: str
    stat: str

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
    def lookback(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.resample({self.to!r}).{self.stat}()"

    def compute(self, day: int, *blocks: Block) -> Block:
        block = blocks[0]
        ends = periods.end_of(block.period, self.to)
        frame = pd.DataFrame(block.values.T + 1 if self.stat == "compound" else block.values.T)
        groups = frame.groupby(ends)
        if self.stat in ("sum", "compound"):
            result = groups.sum(min_count=1) if self.stat == "sum" else groups.prod(min_count=1) - 1
            is_whole = groups.count() >= self._parts()
            if self.stat == "compound" and self.entities is not None and self._parts() > 1:
                is_whole |= self._cut_short(frame.notna(), block.period, ends)
            result = result.where(is_whole)
        else:
            result = getattr(groups, self.stat)()
        axis = full_axis(ends, self.to)
        return Block(
            axis, Block(result.index.to_numpy(), result.to_numpy(dtype=np.float64).T).on(axis).values
        )

    def _cut_short(self, present: pd.DataFrame, period: Days, ends: Days) -> pd.DataFrame:
        """Where returns run from a slower period's start and then stop, so that an exit's loss is kept."""
        opens = periods.start_of(period, str(self.inputs[0].freq)) == periods.start_of(period, self.to)
        resumes = present & ~present.shift(fill_value=False) & ~opens[:, None]
        return ~resumes.groupby(ends).any()

    def _parts(self) -> int:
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


@dataclass(frozen=True, eq=False, repr=False)
class Pipe(Node):
    """The user's own pandas function."""

    function: Callable[[Any], Any]
    causal: bool

    @cached_property
    def lookback(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.pipe({getattr(self.function, '__name__', 'function')})"

    def _settings(self) -> list[object]:
        return [*super()._settings(), self.spell("")]  # so that an error names the function that was given

    def compute(self, day: int, *blocks: Block) -> Block:
        block = blocks[0] if self.causal else vintage_within_reach(self.inputs[0], blocks[0], day)
        if np.isnan(block.values).all():
            return block
        history = to_pandas(self, block)
        index = history.index
        try:
            result = self.function(history)
        except Exception as error:
            error.add_note(f"Raised by {self.text} on the vintage of {periods.day_text(day)}.")
            raise
        values = self._matrix(result, index)
        return Block(block.period, values, None if block.open is None else block.open | ~np.isnan(values))

    def _matrix(self, result: Any, index: pd.Index) -> Floats:
        kind = pd.Series if self.entities is None else pd.DataFrame
        if isinstance(result, kind) and isinstance(result.index, pd.DatetimeIndex):
            result = result.set_axis(periods.to_periods(periods.to_days(result.index), str(self.freq)))
        if not isinstance(result, kind) or result.index.dtype != index.dtype or not result.index.is_unique:
            raise InputError(
                f"{self.text} must return a {kind.__name__} on the periods that it was given, but returned a "
                f"{type(result).__name__} that is not. Keep the index; change frequency with .resample()."
            )
        frame = result.to_frame() if self.entities is None else result.reindex(columns=self.entities)
        try:
            values = frame.reindex(index).to_numpy(dtype=np.float64, na_value=np.nan).T
        except (TypeError, ValueError):
            raise InputError(
                f"{self.text} returned values that are not numbers. Give numeric codes."
            ) from None
        return np.where(np.isinf(values), np.nan, values)


def reach_of(root: Node, days: Days, *, idle: bool = False) -> Days:
    """Entity by sorted day: the end of the last period of an expression that could be computed."""
    return reduce(root, lambda node, *inputs: node.reach(days, idle, *inputs))


def with_future(root: Node) -> Node:
    """The same expression, with its forecasts reaching past the present to the last period that they hold."""

    def as_series(source: Source) -> Source:
        facts = source.stored
        if facts.info.kind != "forecast":
            return source
        return replace(source, stored=replace(facts, info=replace(facts.info, kind="series")))

    return with_sources(root, as_series)


def vintage_within_reach(node: Node, block: Block, day: int) -> Block:
    """A node's block less what runs past each entity's reach, such as a lag of a firm that has died."""
    if not node.inputs:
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
