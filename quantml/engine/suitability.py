"""Whether a study's sizing rule can make sense of what its models forecast."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from quantml.engine.dataset import Dataset
from quantml.engine.forecasters import Average, raw_signals
from quantml.engine.spec import Spec
from quantml.errors import InputError
from quantml.portfolio.rule import is_users_code, nested
from quantml.portfolio.sizing import MeanVariance, Scale, Switch

Kind = Literal["means", "probabilities", "expected classes", "ranks", "raw signals"]
_FOR_MEANS = "forecast the return itself, with a regressor and qm.forward_return(returns)"
_REMEDIES: dict[Kind, str] = {
    "probabilities": (
        "Use Switch(0.5) or Scale(0, 1) for a good event, and Switch(0.5, above=0, below=1) or Scale(1, 0) "
        f"for a bad one; or {_FOR_MEANS}."
    ),
    "expected classes": f"Use Switch or Scale with levels between the classes; or {_FOR_MEANS}.",
    "ranks": f"Use Switch(0) or a rule that ranks, such as TopN or LongShort; or {_FOR_MEANS}.",
    "raw signals": (
        "Use Switch, Scale or a rule that ranks. If the feature is an expected return, give it as "
        "qm.Forecast(feature); otherwise make it a feature of a regressor."
    ),
}


@dataclass(frozen=True)
class Output:
    """What a model forecasts. A level that is not between `low` and `high` cannot divide its forecasts."""

    kind: Kind
    low: float = -np.inf
    high: float = np.inf


def require_suitable_sizing(study: Spec, dataset: Dataset, task: str) -> None:
    """Refuse a rule that would misread some model's forecasts. A user's own rule is not judged."""
    if study.portfolio is None:
        return
    *_, rule = nested(study.portfolio.sizing)  # the others see only its weights
    if is_users_code(rule) or not isinstance(rule, MeanVariance | Switch | Scale):
        return
    fitted, raw = _of_target(study, dataset, task), raw_signals(study.models)
    for name, model in study.models.items():
        if not isinstance(model, Average):  # which is of the kind of its parts
            output = _of_feature(dataset, name, fitted, name in raw) if name in dataset.given else fitted
            if problem := _problem(rule, output):
                raise InputError(f"{name!r} gives {output.kind}, but {problem}. {_REMEDIES[output.kind]}")


def _of_target(study: Spec, dataset: Dataset, task: str) -> Output:
    """What a model that is fitted to the target forecasts."""
    outcomes = dataset.outcomes.dropna()
    if study.target.text.replace(".demean()", "").endswith(".rank()"):
        return Output("ranks", -0.5, 0.5)
    is_event = outcomes.isin([0, 1]).all() and outcomes.any()
    has_classes = (task == "classification" and study.estimators) or ".classes(" in study.target.text
    if outcomes.empty or not (is_event or has_classes):
        return Output("means")
    if outcomes.nunique() > 2:
        return Output("expected classes", outcomes.min(), outcomes.max())
    # A level far below the base rate was meant for a return: nearly every probability exceeds it.
    return Output("probabilities", (outcomes == outcomes.max()).mean() / 10, 1)


def _of_feature(dataset: Dataset, name: str, fitted: Output, is_raw: bool) -> Output:
    """What a feature forecasts. Any level from 0 to 1 divides a feature of 0s and 1s."""
    values = dataset.given[name][~np.isnan(dataset.given[name])]
    if fitted.kind == "probabilities" and np.isin(values, (0, 1)).all():
        return Output("raw signals") if is_raw else Output("probabilities", -np.finfo(float).tiny, 1)
    is_probability = fitted.kind == "probabilities" and ((values > 0) & (values < 1)).all()
    return Output("raw signals") if is_raw and not is_probability else fitted


def _problem(rule: MeanVariance | Switch | Scale, output: Output) -> str | None:
    if isinstance(rule, MeanVariance):
        return None if output.kind == "means" else "MeanVariance takes each forecast for an expected return"
    levels = [rule.threshold] if isinstance(rule, Switch) else [rule.zero, rule.full]
    is_constant = isinstance(rule, Switch) and rule.above == rule.below
    if is_constant or (max(levels) > output.low and min(levels) < output.high):
        return None
    side = "above" if max(levels) <= output.low else "below"
    return f"all or nearly all of them lie {side} the levels of {rule}, so the position would not follow them"
