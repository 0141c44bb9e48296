"""Who could be traded on a date, as an expression, so that past cross-sections can leave out the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.features.current import Reading
from quantml.features.grid import Grid
from quantml.features.traded import Traded


@dataclass(frozen=True, eq=False, repr=False)
class Tradable(Reading):
    """True where an asset had a return at its market's latest close, and was not delisted at it."""

    @cached_property
    def freq(self) -> None:
        return None

    def spell(self, *inputs: str) -> str:
        return f"traded({inputs[0]})"

    def read(self, grid: Grid, plain: bool) -> Floats:
        return Traded(self.inputs[0]).eligible(grid).astype(np.float64)

    def pace(self, freq: str, days: Days, settled: bool) -> None:
        return None
