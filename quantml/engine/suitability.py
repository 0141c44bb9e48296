"""Whether a study's sizing rule can make sense of what its models forecast."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from quantml.engine.dataset import Dataset
from quantml.engine.forecasters import Average, raw_signals
from quantml.engine.spec import Spec
from quantml.errors import InputError
from quantml.portfolio.combine import Combine
from quantml.portfolio.rule import Sizing, inside, is_users_code
from quantml.portfolio.timing import MeanVariance, PerAsset, Switch, Timing, require_one_asset
from quantml.walkforward.forecasts import Kind

_FOR_MEANS = "forecast the return itself, with a regressor and qm.forward_return(returns)"
# What an error calls each kind of forecast, and the remedy that it gives.
_WORDING = {
    Kind.PROBABILITY: (
        "probabilities",
        "Use Switch(0.5) or Scale(0, 1) for a good event, and Switch(0.5, above=0, below=1) or Scale(1, 0) "
        f"for a bad one; or {_FOR_MEANS}.",
    ),
    Kind.CLASSES: (
        "expected classes",
        f"Use Switch or Scale with levels between the classes; or {_FOR_MEANS}.",
    ),
    Kind.MEAN: ("ranks", f"Use Switch(0) or a rule that ranks, such as TopN or LongShort; or {_FOR_MEANS}."),
    Kind.SIGNAL: (
        "raw signals",
        "Use Switch, Scale or a rule that ranks. If the feature is an expected return, give it as "
        "qm.Forecast(feature); otherwise make it a feature of a regressor.",
    ),
}


@dataclass(frozen=True)
class Output:
    """What a model forecasts. A level that is not between `low` and `high` cannot divide its forecasts."""

    kind: Kind
    low: float = -np.inf
    high: float = np.inf


_RETURNS = Output(Kind.MEAN)  # suits every rule, so a mean that is refused is always a mean of ranks
_RANKS = Output(Kind.MEAN, -0.5, 0.5)


def require_suitable_sizing(study: Spec, dataset: Dataset, kind: Kind) -> None:
    """Refuse a rule that would misread some model's forecasts. `kind` is that of the fitted models.

    A user's own rule is not judged.
    """
    if study.portfolio is None:
        return
    width = np.diff(dataset.forecast_grid.bounds).max(initial=0)
    for rule, is_per_asset in _timing_rules(study.portfolio.sizing):
        require_one_asset(rule, 1 if is_per_asset else width)
        _require_suitable(rule, study, dataset, kind)


def _timing_rules(rule: Sizing, is_per_asset: bool = False) -> Iterator[tuple[Timing, bool]]:
    """The rules for one asset that are handed the forecasts, each with whether `PerAsset` applies it."""
    if isinstance(rule, Timing) and not is_users_code(rule):
        yield rule, is_per_asset
    parts = inside(rule)
    if parts and isinstance(rule, Combine):
        parts = [part for name, part in rule.rules.items() if name not in rule.signals]
    for part in parts:
        yield from _timing_rules(part, isinstance(rule, PerAsset))


def _require_suitable(rule: Timing, study: Spec, dataset: Dataset, kind: Kind) -> None:
    fitted, raw = _of_target(study, dataset, kind), raw_signals(study.models)
    for name, model in study.models.items():
        if not isinstance(model, Average):  # which is of the kind of its parts
            output = Output(Kind.SIGNAL) if name in raw else fitted
            if name in dataset.given:
                output = _of_feature(dataset, name, fitted, name in raw)
            if problem := _problem(rule, output):
                noun, remedy = _WORDING[output.kind]
                raise InputError(f"{name!r} gives {noun}, but {problem}. {remedy}")


def _of_target(study: Spec, dataset: Dataset, kind: Kind) -> Output:
    """What a model that is fitted to the target forecasts. A regressor of classes gives their expectation."""
    steps = [step.name for step in study.target.steps if step.name != "demean"]
    if steps[-1:] == ["rank"]:
        return _RANKS
    has_classes = (kind is not Kind.MEAN and bool(study.estimators)) or "classes" in steps
    if not (has_classes or dataset.is_yes_or_no):
        return _RETURNS
    counts = dataset.outcomes.value_counts().sort_index()
    if counts.empty or not (has_classes or 1 in counts.index):
        return _RETURNS
    if len(counts) > 2:
        return Output(Kind.CLASSES, counts.index[0], counts.index[-1])
    # A level far below the base rate was meant for a return: nearly every probability exceeds it.
    return Output(Kind.PROBABILITY, counts.iloc[-1] / counts.sum() / 10, 1)


def _of_feature(dataset: Dataset, name: str, fitted: Output, is_raw: bool) -> Output:
    """What a feature forecasts. Any level from 0 to 1 divides a feature of 0s and 1s."""
    if fitted.kind is Kind.PROBABILITY:
        values = dataset.given[name][~np.isnan(dataset.given[name])]
        if np.isin(values, (0, 1)).all():
            return Output(Kind.SIGNAL) if is_raw else Output(Kind.PROBABILITY, -np.finfo(float).tiny, 1)
        if ((values > 0) & (values < 1)).all():
            return fitted
    return Output(Kind.SIGNAL) if is_raw else fitted


def _problem(rule: Timing, output: Output) -> str | None:
    if isinstance(rule, MeanVariance):
        return None if output == _RETURNS else "MeanVariance takes each forecast for an expected return"
    levels = [rule.threshold] if isinstance(rule, Switch) else [rule.zero, rule.full]
    is_constant = isinstance(rule, Switch) and rule.above == rule.below
    if is_constant or (max(levels) > output.low and min(levels) < output.high):
        return None
    side = "above" if max(levels) <= output.low else "below"
    return f"all or nearly all of them lie {side} the levels of {rule}, so the position would not follow them"
