"""The node that hands a vintage to the user's own pandas function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import Floats
from quantml.errors import InputError
from quantml.execution.shared import KeepsBound, running
from quantml.facts.vintage import Block
from quantml.features.nodes import Node
from quantml.features.operators import to_pandas, vintage_within_reach


@dataclass(frozen=True, eq=False, repr=False)
class Pipe(Node, KeepsBound):
    """The user's own pandas function, of one input or several."""

    function: Callable[..., Any]
    causal: bool

    looks_across = True

    @property
    def is_users(self) -> bool:
        """Not so for the causal functions that the indicators of `qm.library` pipe."""
        return getattr(self.function, "__module__", None) != f"{__package__}.library"

    @property
    def is_costly(self) -> bool:
        return self.is_users

    @property
    def is_two_sided(self) -> bool:
        return not self.causal

    @cached_property
    def lookback(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return f"{inputs[0]}.pipe({', '.join([getattr(self.function, '__name__', 'function'), *inputs[1:]])})"

    def _settings(self) -> list[object]:
        return [*super()._settings(), self.spell("")]  # so that an error names the function that was given

    def compute(self, day: int, *blocks: Block) -> Block:
        blocks = self.meet(*blocks)
        if not self.causal:
            limit = self if len(blocks) > 1 else self.inputs[0]
            blocks = tuple(vintage_within_reach(limit, block, day) for block in blocks)
        block, shape = blocks[0], np.broadcast_shapes(*(block.values.shape for block in blocks))
        if any(np.isnan(given.values).all() for given in blocks):
            return Block(block.period, np.full(shape, np.nan), block.open)
        histories = self._histories(blocks)
        index = histories[0].index
        with running(self.function):
            try:
                result = self.function(*histories)
            except Exception as error:
                error.add_note(f"Raised by {self.text} on the vintage of {periods.day_text(day)}.")
                raise
        values = self._matrix(result, index)
        return Block(block.period, values, None if block.open is None else block.open | ~np.isnan(values))

    def _histories(self, blocks: tuple[Block, ...]) -> list[Any]:
        """A Series for each single series, and for the panels frames with the same columns."""
        histories = []
        for node, block in zip(self.inputs, blocks, strict=True):
            if node.entities is None and len(block.values) > 1:  # it was cut to each entity's reach
                block = Block(block.period, np.fmax.reduce(block.values, keepdims=True))
            histories.append(to_pandas(node if node.entities is None else self, block))
        panels = [history for history in histories if history.ndim == 2]
        if len(panels) < 2 or self.entities is None:
            return histories
        columns = self.entities[np.any([self.entities.isin(panel.columns) for panel in panels], axis=0)]
        return [history if history.ndim == 1 else history.reindex(columns=columns) for history in histories]

    def _matrix(self, result: Any, index: pd.Index) -> Floats:
        kind = pd.Series if self.entities is None else pd.DataFrame
        if isinstance(result, kind) and isinstance(result.index, pd.DatetimeIndex):
            result = result.set_axis(periods.to_periods(periods.to_days(result.index), str(self.freq)))
        if not isinstance(result, kind) or result.index.dtype != index.dtype or not result.index.is_unique:
            raise InputError(
                f"{self.text} must return a {kind.__name__} on the periods that it was given, but returned a "
                f"{type(result).__name__} that is not. Keep the index. To change frequency use .resample(), "
                "and to reduce a panel .across()."
            )
        result = result if self.entities is None else result.reindex(columns=self.entities)
        try:
            result = result if result.index.equals(index) else result.reindex(index)
            values = np.atleast_2d(result.to_numpy(dtype=np.float64, na_value=np.nan).T)
        except (TypeError, ValueError):
            raise InputError(
                f"{self.text} returned values that are not numbers. Give numeric codes."
            ) from None
        return np.where(np.isinf(values), np.nan, values)
