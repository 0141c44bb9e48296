"""The models of a study that need no fitting: features taken as forecasts, and averages of other models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, UnknownNameError, require_choice, suggest
from quantml.features.expressions import Node
from quantml.features.feature import Feature, node_of
from quantml.features.rivals import ForTarget, is_rival
from quantml.features.targets import Target
from quantml.models.timeseries import ARMA, GARCH
from quantml.walkforward.rows import Rows


@dataclass(frozen=True, eq=False)
class Forecast:
    """Use a feature as a model, and score it as a forecast of the target.

    A bare feature in a study's `models=` is only a signal, which is judged by how it ranks the rows.
    Facts of the kind "forecast" need no wrapping, and are read for the period that the target forecasts.

    Parameters
    ----------
    feature : Feature
        A forecast in the target's units, or a probability if the target is an event. Each decision reads its
        latest published value.

    Examples
    --------
    >>> import quantml as qm
    >>> models = {"last year": qm.Forecast(qm.Data()["sim/market"].rolling(12).mean())}
    """

    feature: Feature

    def __post_init__(self) -> None:
        require_piped(self.feature, "qm.Forecast()", "qm.Forecast({})")
        node_of(self.feature, "qm.Forecast()")


@dataclass(frozen=True, init=False)
class Average:
    """A combination of models that are named before it in the same study.

    Parameters
    ----------
    *names : str
        Keys of the study's `models=`. All are forecasts, or all are raw signals.
    how : {"mean", "median", "discounted"}
        "discounted" weights each model by the inverse of its past squared errors, as known at the latest fit.
    discount : float
        With "discounted", the factor by which an error shrinks for every decision date since. Up to 1.

    Examples
    --------
    >>> Average("ridge", "forest", how="median")
    Average(names=('ridge', 'forest'), how='median', discount=0.9)
    """

    names: tuple[str, ...]
    how: str
    discount: float

    def __init__(
        self, *names: str, how: Literal["mean", "median", "discounted"] = "mean", discount: float = 0.9
    ) -> None:
        require_choice("how", how, ("mean", "median", "discounted"))
        if not names or not all(isinstance(name, str) for name in names) or not 0 < discount <= 1:
            raise InputError(
                "qm.Average takes model names and a discount above 0, up to 1: Average('a', 'b')."
            )
        for field, value in {"names": names, "how": how, "discount": discount}.items():
            object.__setattr__(self, field, value)

    def combine(self, forecasts: Floats, rows: Rows, fit_days: Days) -> Floats:
        """Combine an array of model by row by class, for the last of `rows`, into one of row by class."""
        if self.how == "discounted":
            return self._discounted(forecasts, rows, fit_days)
        combined = forecasts.mean(axis=0) if self.how == "mean" else np.median(forecasts, axis=0)
        return combined if combined.shape[1] == 1 else combined / combined.sum(axis=1, keepdims=True)

    def _discounted(self, forecasts: Floats, rows: Rows, fit_days: Days) -> Floats:
        count, combined = forecasts.shape[1], forecasts.mean(axis=0)
        starts = np.searchsorted(rows.day[-count:], fit_days)
        for fit_day, first, last in zip(fit_days, starts, [*starts[1:], count], strict=True):
            weights = self.discounted_weights(forecasts, rows, fit_day)
            combined[first:last] = np.average(forecasts[:, first:last], axis=0, weights=weights)
        return combined

    def discounted_weights(self, forecasts: Floats, rows: Rows, fit_day: int) -> Floats | None:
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


def given_feature(model: object) -> Feature | None:
    """The feature that supplies a model's forecasts, if one does."""
    model = model.feature if isinstance(model, Forecast) else model
    return model if isinstance(model, Feature) else None


def raw_signals(models: Mapping[str, object]) -> list[str]:
    """The models whose forecasts only order the rows, and are not in the target's units."""
    raw: list[str] = []
    for name, model in models.items():
        is_signal = not is_rival(model.node) if isinstance(model, Feature) else _is_ranker(model)
        if is_signal or (isinstance(model, Average) and model.names[0] in raw):
            raw.append(name)
    return raw


def _is_ranker(model: object) -> bool:
    if isinstance(model, Forecast | Average):
        return False
    from quantml.models.ranking import is_ranker  # slow to import, and a study may fit nothing

    return is_ranker(model)


def check_rivals(models: Mapping[str, object], given: Mapping[str, Node], target: Target) -> None:
    """Refuse a bare rival if the target is a class, rank or deviation, since it may be in either's units."""
    for name, node in given.items():
        if target.steps and isinstance(node, ForTarget) and isinstance(models.get(name), Feature):
            raise InputError(
                f"{name!r} is the forecast {node.text}, but the target {target.text} is not in the units of "
                "its series. If it does forecast this target, as a probability would an event, wrap it in "
                "qm.Forecast()."
            )


def require_piped(value: object, role: str, spelling: str = "{}") -> None:
    """Refuse an ARMA or GARCH that has no series. `spelling` is what `role` wants around the feature."""
    if isinstance(value, ARMA | GARCH):
        kind = type(value)
        settings = ", ".join(
            f"{key}={setting!r}"
            for key, setting in vars(value).items()
            if setting != getattr(kind, key, None)
        )
        piped = spelling.format(f"data['source/field'].pipe(qm.models.{kind.__name__}({settings}))")
        raise InputError(
            f"{role} got a bare {kind.__name__}, which forecasts a series from its own history and has not "
            f"been given one. Pipe the series into it: {piped}."
        )


def check_models(models: Mapping[str, object]) -> None:
    """Refuse a study's models if there are none, or if an average cannot be formed."""
    if not models or "benchmark" in models:
        raise InputError(
            "models= needs at least one model, and none named 'benchmark', which is kept for it."
        )
    raw = raw_signals(models)
    earlier: list[str] = []
    for name, model in models.items():
        require_piped(model, f"models[{name!r}]", "qm.Forecast({})")
        if getattr(type(model), "looks_ahead", False):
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
