"""What a study with a list of horizons gives: one answer for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

import pandas as pd

from quantml.errors import UnknownNameError

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class ByHorizon(Mapping[int, T], Generic[T]):
    """A mapping from each horizon, shortest first, to its own answer."""

    _parts: Mapping[int, T]

    @property
    def horizons(self) -> list[int]:
        """The horizons, in rising order."""
        return list(self._parts)

    def __getitem__(self, horizon: int) -> T:
        if horizon not in self._parts:
            raise UnknownNameError(f"The study has no horizon {horizon!r}. Choose from: {self.horizons}.")
        return self._parts[horizon]

    def __iter__(self) -> Iterator[int]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __getattr__(self, name: str) -> NoReturn:
        parts = vars(self).get("_parts", {})
        remedy = ""
        if not name.startswith("_") and any(name in dir(part) for part in parts.values()):
            remedy = f" Each horizon has its own: pick one first, as in [{next(iter(parts))}].{name}."
        raise AttributeError(f"{type(self).__name__} has no .{name}.{remedy}")

    def _stacked(self, name: str, axis: int = 0) -> pd.DataFrame:
        """Every horizon's table of this name, under a new first level of an axis."""
        tables = {horizon: getattr(part, name) for horizon, part in self.items()}
        return pd.concat(tables, axis=axis, names=["horizon"])
