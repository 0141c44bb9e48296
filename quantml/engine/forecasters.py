"""The models of a study that need no fitting: features taken as forecasts, and averages of other models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, UnknownNameError, require_choice, suggest
from quantml.features.feature import Feature, node_of
from quantml.models.timeseries import ARMA, GARCH
from quantml.walkforward.rows import Rows


@dataclass(frozen=True, eq=False)
class Forecast:
    """A feature that is already a forecast in the target's units, or a probability, and is scored as one."""

    feature: Feature

    def __post_init__(self) -> None:
        require_piped(self.feature, "qm.Forecast()", "qm.Forecast({})")
        node_of(self.feature, "qm.Forecast()")


@dataclass(frozen=True, init=False)
class Average:
    """A combination of models that are named before it in the same study.

    `how` is "mean", "median", or "discounted": weights inverse to each model's past squared errors as known
    at the latest fit, each error shrunk by `discount` for every decision date since.

    >>> Average("ridge", "forest", how="median")
    Average(names=('ridge', 'forest'), how='median', discount=0.9)
    """

    names: tuple[str, ...]
    how: str
    discount: float

    def __init__(self, *names: str, how: str = "mean", discount: float = 0.9) -> None:
        require_choice("how", how, ("mean", "median", "discounted"))
        if not names or not all(isinstance(name, str) for name in names) or not 0 < discount <= 1:
            raise InputError(
                "qm.Average takes model names and a discount above 0, up to 1: Average('a', 'b')."
            )
        for field, value in {"names": names, "how": how, "discount": discount}.items():
            object.__setattr__(self, field, value)

    def combine(self, forecasts: Floats, rows: Rows, fit_days: Days) -> Floats:
        """From an array of model by row by class, for the last of `rows`, to one of row by class."""
        if self.how == "discounted":
            return self._discounted(forecasts, rows, fit_days)
        combined = forecasts.mean(axis=0) if self.how == "mean" else np.median(forecasts, axis=0)
        return combined if combined.shape[1] == 1 else combined / combined.sum(axis=1, keepdims=True)

    def _discounted(self, forecasts: Floats, rows: Rows, fit_days: Days) -> Floats:
        if forecasts.shape[2] > 1:
            raise InputError("how='discounted' needs one forecast a row. With more classes, use how='mean'.")
        count, combined = forecasts.shape[1], forecasts.mean(axis=0)
        starts = np.searchsorted(rows.day[-count:], fit_days)
        for fit_day, first, last in zip(fit_days, starts, [*starts[1:], count], strict=True):
            weights = self._weights(forecasts, rows, fit_day)
            combined[first:last] = np.average(forecasts[:, first:last], axis=0, weights=weights)
        return combined

    def _weights(self, forecasts: Floats, rows: Rows, fit_day: int) -> Floats | None:
        """Each model's discounted weight from this fit on; None until an error is known."""
        count = forecasts.shape[1]
        day = rows.day[-count:][rows.day[-count:] < fit_day]
        errors = (forecasts[:, : len(day), 0] - rows.labels.as_of(fit_day)[-count:][: len(day)]) ** 2
        known = ~np.isnan(errors).any(axis=0)
        if not known.any():
            return None
        number = np.cumsum(np.diff(day, prepend=day[0]) > 0)[known]
        loss = np.maximum(errors[:, known] @ self.discount ** (number.max() - number), np.finfo(float).tiny)
        return loss.min() / loss


def given_feature(model: Any) -> Feature | None:
    """The feature that supplies a model's forecasts, if one does."""
    model = model.feature if isinstance(model, Forecast) else model
    return model if isinstance(model, Feature) else None


def raw_signals(models: Mapping[str, Any]) -> list[str]:
    """The models whose forecasts only order the rows, and are not in the target's units."""
    raw: list[str] = []
    for name, model in models.items():
        if isinstance(model, Feature) or (isinstance(model, Average) and model.names[0] in raw):
            raw.append(name)
    return raw


def require_piped(value: Any, role: str, spelling: str = "{}") -> None:
    """Refuse an ARMA or GARCH that has no series. `spelling` is what `role` wants around the feature."""
    if isinstance(value, ARMA | GARCH):
        kind = type(value)
        settings = ", ".join(
            f"{key}={one!r}" for key, one in vars(value).items() if one != getattr(kind, key, None)
        )
        piped = spelling.format(f"data['source/field'].pipe(qm.models.{kind.__name__}({settings}))")
        raise InputError(
            f"{role} got a bare {kind.__name__}, which forecasts a series from its own history and has not "
            f"been given one. Pipe the series into it: {piped}."
        )


def check_models(models: Mapping[str, Any]) -> None:
    """Refuse a study's models if there are none, or if an average cannot be formed."""
    if not models or "benchmark" in models:
        raise InputError(
            "models= needs at least one model, and none named 'benchmark', which is kept for it."
        )
    raw = raw_signals(models)
    earlier: list[str] = []
    for name, model in models.items():
        require_piped(model, f"models[{name!r}]", "qm.Forecast({})")
        if getattr(model, "looks_ahead", False):
            node_of(model, f"models[{name!r}]")
        parts = model.names if isinstance(model, Average) else ()
        for part in parts:
            if part not in earlier:
                raise UnknownNameError(
                    f"The average {name!r} names {part!r}, no model before it.{suggest(part, earlier)}"
                )
            if (part in raw) != (name in raw):
                raise InputError(
                    f"The average {name!r} mixes raw signals with forecasts, whose units differ. Make the "
                    "signal a feature of a model, or wrap it in qm.Forecast if it is in the target's units."
                )
        earlier.append(name)
