"""Names for classes and functions that stay the same when their modules move.

Run records hold hashes of these names. What we export goes by its public name. Whatever else can be part of
a study has a tag here: rename or move it freely, but never change its tag. One without a tag, such
as the function that `qm.library.rsi` pipes, goes by its own name, and needs that as its tag when renamed.
"""

from functools import cache
from typing import Any

from quantml.clock.schedules import Schedule
from quantml.features import (
    current,
    history,
    nodes,
    operators,
    panels,
    pipes,
    releases,
    targets,
    universes,
    whole_sample,
)
from quantml.models import vintage

_TAGS: dict[Any, str] = {
    nodes.Source: "Source",
    operators.Pointwise: "Pointwise",
    operators.Lag: "Lag",
    operators.ForwardFill: "ForwardFill",
    operators.Rolling: "Rolling",
    operators.Ewm: "Ewm",
    operators.Resample: "Resample",
    pipes.Pipe: "Pipe",
    releases.Release: "Release",
    operators.Cumulative: "Cumulative",
    operators.Fill: "Fill",
    history.Within: "Within",
    history.History: "History",
    panels.Pick: "Pick",
    panels.Assembled: "Assembled",
    panels.Reduction: "Reduction",
    panels.Pooled: "Pooled",
    universes.Tradable: "Tradable",
    current.Latest: "Latest",
    current.CrossSection: "CrossSection",
    whole_sample.WithoutOutliers: "WithoutOutliers",
    whole_sample.PrincipalComponents: "PrincipalComponents",
    whole_sample.Factor: "Factor",
    vintage.VintageFunction: "VintageFunction",
    targets.Ahead: "Ahead",
    targets.ForwardReturn: "ForwardReturn",
    targets.Step: "Step",
    Schedule: "Schedule",
}


@cache
def _estimator_tags() -> dict[Any, str]:
    from quantml.models import linear, search  # slow to import, and a study may fit nothing

    return {
        search.Pipeline: "Pipeline",
        search.KernelSearch: "KernelSearch",
        linear.SparseLogit: "SparseLogit",
        linear.Components: "Components",
        linear.PartialLeastSquares: "PartialLeastSquares",
        linear.LinearMarginClassifier: "LinearMarginClassifier",
        linear.LinearMarginRegressor: "LinearMarginRegressor",
    }


def is_ours(definition: Any) -> bool:
    """Whether quantml defines this class or function."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] == "quantml"


def tag(definition: Any) -> str:
    """The lasting name of one of our classes or functions."""
    tags = _estimator_tags() if hasattr(definition, "get_params") else _TAGS
    return tags.get(definition, definition.__qualname__)


def original(kind: type) -> type:
    """A class itself, or scikit-learn's of the same name, where ours only stands in for that."""
    if is_ours(kind) and kind.__name__ in ("LogisticRegression", "Lasso", "ElasticNet"):
        return next(base for base in kind.__mro__ if not is_ours(base))
    return kind
