"""The public interface, by page of the API reference. A test holds the same objects to their docstrings."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name

import quantml as qm

# Each page's names in `quantml`. A module stands for all that it exports.
TOPICS = {
    "Data and features": (
        "Data Feature FeatureBlock where minimum maximum panel library Target ahead forward_return"
    ),
    "Studies": (
        "Study Forecast Average business_days week_ends month_ends quarter_ends year_ends "
        "walk_forward splitters QuantmlError"
    ),
    "Models": "model model_names models",
    "Portfolios": "Portfolio backtest sizing sizing.Covariance sizing.Book",
    "Results": "Result HorizonResults tear_sheet export_table",
    "Audits, sweeps and predictions": "audit hindsight sweep runs compare_runs predict",
    "Screens and asset pricing": "screen sort fama_macbeth",
    "Metrics": "metrics",
    "Diagnostics": "metrics.diagnostics report.diagnostics",
}
# Classes that only come back from a call, so that their constructors are not public.
RETURNED = {
    "Data and features": (
        "features.statistics.RollingWindow",
        "features.statistics.EwmWindow",
        "features.statistics.Resampler",
    ),
    "Screens and asset pricing": ("metrics.screening.Screen", "metrics.sorts.Sort"),
    "Studies": ("walkforward.api.WalkForward",),
    "Portfolios": ("portfolio.result.Backtest",),
    "Results": (
        "results.plots.ResultPlots",
        "results.luck.Luck",
        "results.explanation.Explanation",
        "results.horizon_plots.HorizonPlots",
    ),
    "Audits, sweeps and predictions": (
        "proof.audit.findings.Audit",
        "proof.hindsight.summary.Hindsight",
        "study.sweep_result.Sweep",
        "live.prediction.Prediction",
    ),
}
NOT_CONSTRUCTED = {"Feature", "Target", "Result", "HorizonResults", "Vintage", "Summary", "Book"} | {
    name.rpartition(".")[2] for names in RETURNED.values() for name in names
}
# What scikit-learn defines for every estimator and splitter is documented there.
SCIKIT_LEARN = {
    *("fit", "predict", "predict_proba", "decision_function", "score", "transform"),
    *("get_feature_names_out", "split", "get_n_splits", "get_support", "n_features_in_", "feature_names_in_"),
}
# Methods that one part of the package calls on another, by the class that introduces them. Others say so
# in their docstrings.
INTERNAL = {
    "Rule": {"sized", "start", "by_asset", "reads", "earlier_decisions", "is_relative", "has_mixes"},
    "DateSplitter": {"fold", "folds", "tests"},
    "Average": {"combine", "discounted_weights"},
    "Spec": {"release", "estimators", "vintage_models", "fitted_models", "given", "sources"},
    "Target": {"at", "outcome", "nodes", "returns", "decisions", "is_timed_by_releases", "is_cumulative"},
    "Result": {"with_history"},
    "Interactions": {"expand"},
    "Search": {"estimator_for"},
    "Run": {"forecasts_on", "fit_on", "forecaster_on"},
    "Backtest": {"target_rows", "target_axes"},
    "Covariance": {"estimate"},
    "RollingWindow": {"apply"},  # it only refuses, with advice
    **{name: {"check", "fit", "forecast", "path"} for name in ("Bridge", "DynamicFactor", "VAR")},
}


def objects(topic: str) -> dict[str, Callable]:
    """A page's functions and classes, by full name."""
    found = {}
    for name in (*TOPICS[topic].split(), *RETURNED.get(topic, ())):
        value = resolve_name(f"quantml.{name}")
        names = [f"{name}.{part}" for part in value.__all__] if inspect.ismodule(value) else [name]
        for path in (f"quantml.{name}" for name in names):
            if callable(value := resolve_name(path)) and value not in found.values():
                found[path] = value
    return found


def members(cls: type) -> dict[str, object]:
    """A class's public methods and properties, with those that it inherits from the package's own."""
    own = [base for base in reversed(cls.__mro__) if base.__module__.startswith("quantml")]
    hidden = set().union(*(INTERNAL.get(base.__name__, ()) for base in own))
    if hasattr(cls, "get_params") or hasattr(cls, "get_n_splits"):
        hidden |= SCIKIT_LEARN
    names = [name for base in own for name in vars(base) if name[0] != "_" and name not in hidden]
    return {name: getattr(cls, name) for name in names if _is_public(getattr(cls, name, None))}


def _is_public(member: object) -> bool:
    is_method = callable(member) and inspect.isroutine(member) and member.__module__.startswith("quantml")
    is_property = isinstance(member, property | functools.cached_property)
    return (is_method or is_property) and "package's own use" not in " ".join((member.__doc__ or "").split())


def callables() -> Iterator[tuple[str, Callable]]:
    """Everything that a user calls: functions, constructors and methods."""
    for topic in TOPICS:
        for path, value in objects(topic).items():
            if value.__name__ not in NOT_CONSTRUCTED:
                yield path, value
            if inspect.isclass(value):
                yield from (
                    (f"{path}.{n}", member) for n, member in members(value).items() if callable(member)
                )


def mismatches(function: Callable) -> list[str]:
    """The parameters that the docstring leaves out or does not describe, and those that it invents."""
    text = inspect.getdoc(function)
    if not text:
        return ["no docstring"]
    code = function.__init__ if inspect.isclass(function) else function
    taken = inspect.signature(code).parameters if inspect.isfunction(code) or inspect.ismethod(code) else {}
    names = {name for name in taken if name != "self" and name[0] != "_"}
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", text, re.MULTILINE | re.DOTALL)
    heads = re.findall(r"^(\S[^:\n]*).*", section[1] if section else "", re.MULTILINE)
    listed = {name.strip(" *") for head in heads for name in head.split(",")}
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
    return sorted(names - listed) + ([] if open_ended else [f"no such {n}" for n in sorted(listed - names)])


def write(folder: Path) -> None:
    """Write the reference's pages, for Sphinx's autodoc to fill."""
    folder.mkdir()
    names = {topic: re.sub(r"\W+", "-", topic.lower()) for topic in TOPICS}
    for topic, name in names.items():
        entries = "\n".join(_entry(path, value) for path, value in objects(topic).items())
        (folder / f"{name}.rst").write_text(f"{topic}\n{'=' * len(topic)}\n\n{entries}", "utf-8")
    contents = "".join(f"   {name}\n" for name in names.values())
    (folder / "index.rst").write_text(f"{INTRODUCTION}\n.. toctree::\n   :maxdepth: 2\n\n{contents}", "utf-8")


INTRODUCTION = f"""API reference
=============

Every public function and class of quantml {qm.__version__}, from its docstring. The manual writes ``qm`` for
``quantml``. Models and splitters also have scikit-learn's usual methods, such as ``fit``, ``predict``,
``transform`` and ``split``, with their usual parameters.
"""


def _entry(path: str, value: Callable) -> str:
    if not inspect.isclass(value):
        return f".. autofunction:: {path}\n"
    signature = "()" if value.__name__ in NOT_CONSTRUCTED else ""
    listed = "".join(
        f"\n   .. auto{'method' if callable(member) else 'property'}:: {name}\n"
        for name, member in members(value).items()
    )
    return f".. autoclass:: {path}{signature}\n{listed}"
