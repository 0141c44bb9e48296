"""The specification of a study: features, a target, models and two schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self

from quantml.clock.fills import FILLS, Fill
from quantml.clock.schedules import Dates
from quantml.engine.forecasters import (
    Average,
    Forecast,
    check_models,
    check_rivals,
    given_feature,
    raw_signals,
    require_piped,
)
from quantml.errors import InputError, WrongTypeError, require_choice, require_count
from quantml.features.expressions import Node, Source, sources
from quantml.features.feature import Feature, node_of
from quantml.features.opens import open_sources
from quantml.features.reading import float_type
from quantml.features.releases import require_release
from quantml.features.rivals import as_regressor, for_target
from quantml.features.targets import Target
from quantml.models.vintage import VintageModel, as_model
from quantml.portfolio.portfolio import Portfolio
from quantml.walkforward.forecasts import MEDIAN, Levels, checked_levels


class Origin(NamedTuple):
    """The name of the file that built a study, and the parameters that it was given."""

    file: str | None
    parameters: Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """A study's settings, checked, and the data that they name. `qm.Study` describes each."""

    features: Mapping[str, Feature]
    target: Target
    models: Mapping[str, Any]
    decide: Dates
    refit: Dates | None = None
    _: KW_ONLY
    universe: Feature | None = None
    window: int | None = None
    portfolio: Portfolio | None = None
    fill: Fill | None = None
    benchmark: Feature | float | None = None
    threshold: float = 0.5
    half_life: float | None = None
    balance: bool = False
    tune: Dates | None = None
    score_on: Literal["latest", "first"] | int = "latest"
    train_on: Literal["first_seen", "vintage"] = "first_seen"
    quantiles: Sequence[float] | None = None
    dtype: Literal["float64", "float32"] = "float64"
    title: str = "Study"
    origin: Origin = field(default_factory=lambda: Origin(None, {}), init=False)

    def __post_init__(self) -> None:
        for argument in ("features", "models"):
            named = getattr(self, argument)
            if not isinstance(named, Mapping) or not all(isinstance(name, str) for name in named):
                raise InputError(f"{argument}= takes a dict keyed by names, such as {{'name': ...}}.")
            object.__setattr__(self, argument, dict(named))
        for name, feature in self.features.items():
            require_piped(feature, f"features[{name!r}]")
            node_of(feature, f"features[{name!r}]")
        if not isinstance(self.target, Target):
            raise WrongTypeError(
                f"target= takes qm.ahead(feature, n) or qm.forward_return(returns, n), not {self.target!r}."
            )
        check_models(self.models)
        object.__setattr__(self, "models", {name: as_model(model) for name, model in self.models.items()})
        require_choice("train_on", self.train_on, ("first_seen", "vintage"))
        if self.estimators and (not self.features or (self.refit is None and self.train_on != "vintage")):
            raise InputError(
                f"The model {next(iter(self.estimators))!r} needs features= and a refit= schedule."
            )
        self._check_options()
        check_rivals(self.models, self.given, self.target)
        self._check_vintages()
        self._check_quantiles()

    def _check_options(self) -> None:
        if self.universe is not None:
            node_of(self.universe, "universe=")
        if not isinstance(self.benchmark, int | float | None):
            require_piped(self.benchmark, "benchmark=")
            node_of(self.benchmark, "benchmark=")
        if self.portfolio is not None and not isinstance(self.portfolio, Portfolio):
            raise InputError(f"portfolio= takes a qm.Portfolio, not a {type(self.portfolio).__name__}.")
        if self.window is not None:
            require_count("window", self.window)
        if self.fill is not None:
            require_choice("fill", self.fill, FILLS)
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold={self.threshold!r} must be a probability between 0 and 1.")
        object.__setattr__(self, "dtype", float_type(self.dtype))
        self._check_release()

    def _check_vintages(self) -> None:
        users = [f"The model {name!r}, which is handed whole vintages," for name in self.vintage_models]
        users += ["train_on='vintage'"] * (self.train_on == "vintage")
        node = self.target.nodes[0]
        if users and (self.target.returns is not None or node.entities is not None or node.freq == "D"):
            raise InputError(
                f"{users[0]} needs a target of qm.ahead on a single series that is weekly or slower, not "
                f"{self.target.text}. Pick or resample one, or train estimators on rows as first seen."
            )
        for name, model in self.vintage_models.items():
            if self.half_life is not None or self.balance:
                raise InputError(f"{name!r} cannot take half_life= or balance=. Give it a study of its own.")
            model.check(self.features, self.target)

    def _check_quantiles(self) -> None:
        if self.quantiles is not None:
            object.__setattr__(self, "quantiles", checked_levels(self.quantiles))
        if self.levels and (signals := raw_signals(self.models)):
            raise InputError(
                f"{signals[0]!r} only orders the rows, so it has no quantiles. Use a regressor or, for a "
                "feature in the target's units, qm.Forecast(feature)."
            )
        if self.levels and self.portfolio is not None and MEDIAN not in self.levels:
            raise InputError(
                f"A portfolio trades the median, but the quantiles are {list(self.levels)}. Pass quantiles= "
                "with 0.5 among them, or leave out portfolio=."
            )

    @cached_property
    def levels(self) -> Levels:
        """For the package's own use: the quantiles forecast, from `quantiles=` or else the estimators."""
        if self.quantiles is not None or not self.estimators:
            return tuple(self.quantiles or ())
        from quantml.models.quantiles import shared_quantiles  # slow to import

        return shared_quantiles(
            {name: one for name, one in self.models.items() if not isinstance(one, Average)}
        )

    def _check_release(self) -> None:
        if isinstance(self.score_on, str):
            if self.score_on not in ("latest", "first"):
                raise InputError(
                    f"score_on={self.score_on!r} is unknown. Use 'latest', 'first' or a release's number."
                )
        else:
            require_count("score_on", self.score_on)
            object.__setattr__(self, "score_on", "first" if self.score_on == 1 else int(self.score_on))
        if self.release is not None:
            if self.target.returns is not None:
                raise InputError(
                    f"score_on={self.score_on!r} names a release, but returns have none. Leave it out."
                )
            require_release(self.target.nodes[0], self.release, "score_on")

    @property
    def release(self) -> int | None:
        """The number of the release that forecasts are scored on; None for the latest values."""
        return None if self.score_on == "latest" else 1 if self.score_on == "first" else int(self.score_on)

    def by_horizon(self) -> dict[int, Self]:
        """For the package's own use: the study at each horizon of its target, be they one or a list."""
        if not self.target.horizons:
            return {self.target.window.n: self}
        studies = {horizon: copy(self) for horizon in self.target.horizons}
        for horizon, study in studies.items():
            vars(study)["target"] = self.target.at(horizon)
        return studies

    def changed(self, **settings: Any) -> Self:
        """For the package's own use: the study with other settings, which need no second check."""
        other = copy(self)
        vars(other).pop("sources", None)
        if settings.keys() & {"models", "quantiles"}:
            vars(other).pop("levels", None)
        vars(other).update(settings)
        return other

    @property
    def estimators(self) -> dict[str, Any]:
        """The models that are fitted on rows."""
        others = Feature | Forecast | Average | VintageModel
        return {name: model for name, model in self.models.items() if not isinstance(model, others)}

    @property
    def vintage_models(self) -> dict[str, VintageModel]:
        """The models that are handed whole vintages."""
        return {name: model for name, model in self.models.items() if isinstance(model, VintageModel)}

    @property
    def fitted_models(self) -> dict[str, Any]:
        """The models that are fitted on the `refit` dates or, if there are none, at every decision."""
        return self.estimators | self.vintage_models

    @property
    def regressors(self) -> dict[str, Node]:
        """For the package's own use: the features as the rows hold them. Rivals are joined."""
        return {name: as_regressor(feature.node, self.target) for name, feature in self.features.items()}

    @property
    def given(self) -> dict[str, Node]:
        """The forecasts that come straight from features, the benchmark included. Rivals are joined."""
        candidates = {**self.models, "benchmark": self.benchmark}
        found = {name: given_feature(model) for name, model in candidates.items()}
        return {
            name: for_target(feature.node, self.target, repr(name))
            for name, feature in found.items()
            if feature is not None
        }

    @cached_property
    def sources(self) -> list[Source]:
        """Every table of facts that the study names."""
        nodes = [*self.target.nodes, *(feature.node for feature in features_in(self))]
        if self.fill == "next_open":
            traded = [] if self.portfolio is None else features_in(self.portfolio.returns)
            nodes += open_sources(*self.target.nodes, *(feature.node for feature in traded))
        return sources(*nodes)

    def __repr__(self) -> str:
        lines = {
            "target": self.target.text,
            "features": ", ".join(self.features),
            "models": ", ".join(self.models),
            "decide": self.decide,
            "refit": self.refit,
            "universe": None if self.universe is None else self.universe.node.text,
        }
        shown = (f"  {name}: {str(value)[:200]}" for name, value in lines.items() if value is not None)
        return "\n".join([f"<Study {self.title!r}>", *shown])


def features_in(value: Any) -> Iterator[Feature]:
    """Every feature in a value, in its dicts and in its dataclasses' fields. A target's are left out."""
    if isinstance(value, Feature):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from features_in(item)
    else:
        kind: Any = type(value)
        for name in _searched_fields(kind):
            if (setting := getattr(value, name)) is not None:
                yield from features_in(setting)


@lru_cache(maxsize=256)
def _searched_fields(kind: type) -> list[str]:
    return [one.name for one in fields(kind)] if is_dataclass(kind) and not issubclass(kind, Target) else []


def map_features(value: Any, change: Callable[[Feature], Feature]) -> Any:
    """The same value with each feature that `features_in` finds changed."""
    if isinstance(value, Feature):
        return change(value)
    if isinstance(value, dict):
        return {name: map_features(item, change) for name, item in value.items()}
    if next(features_in(value), None) is None:
        return value
    changed = copy(value)
    for setting in fields(value):
        vars(changed)[setting.name] = map_features(getattr(value, setting.name), change)
    return changed
