"""Recognising a study in run records of format version 1, whose hashes were of pickles.

1. Work out the hashes that version 1 would have given it, from the paths and fields of that time, which are
   frozen here. Those of estimators and users' functions hold only for the same Python and libraries.
2. Where those differ, take a model for a recorded one if it has the same labels and earned the same returns.

The pairs of old and new hashes go into the new record as its `aliases`, for runs of other studies to use.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from io import BytesIO
from types import FunctionType, ModuleType
from typing import Any

import pandas as pd

from quantml import metrics
from quantml.data import Data
from quantml.engine.forecasters import Average
from quantml.engine.spec import Spec
from quantml.features.current import CrossSection
from quantml.features.nodes import Node, Source, reduce
from quantml.features.targets import Ahead, Target
from quantml.records import names
from quantml.records.checksums import fingerprint, short
from quantml.records.identity import NOT_SETTINGS, Identity, settings
from quantml.records.journal import Record, have_same_labels
from quantml.records.version1_code import CodePickler

_STUDY = (
    "features target decide refit universe window portfolio fill benchmark threshold half_life balance tune"
)
# By module, each class or function by its tag, and after a colon the fields of a dataclass.
_LAYOUT = {
    "facts.schedules": "Schedule:freq,start,end,every",
    "features.feature": "Feature:node",
    "features.current": "Latest:max_age CrossSection:name,operator,options,fill",
    "features.operators": "Pointwise:form,operands Lag:n Rolling:stat,n,min_periods,options Ewm:stat,options "
    "Resample:to,stat Pipe:function,causal",
    "features.targets": "Target",
    "features.library": "_wealth",
    "study.forecasters": "Forecast:feature",
    "portfolio.portfolio": "Portfolio:returns,sizing,cost_bps,cash,missing,exits,borrow_bps,financing_bps,"
    "capital,volume,impact_bps,max_participation,halted,buffer",
    "portfolio.rule": "Rule Custom:function,check",
    "portfolio.sizing": "Switch:threshold,above,below Scale:zero,full EqualWeight: RankWeight: TopN:n "
    "MeanVariance:variance,risk_aversion,bounds LongOnly:quantiles,breakpoints ValueWeight:rule,cap "
    "LongShort:quantiles,breakpoints InverseVolatility:rule,volatility Capped:rule,position,leverage "
    "VolatilityTarget:rule,returns,volatility,window,leverage Overlapping:rule,n",
    "walkforward.splitters": "Forward:known_at,n_splits HoldOut:known_at,test_size "
    "PurgedKFold:known_at,n_splits,embargo CombinatorialPurged:known_at,n_splits,embargo,n_test",
    "models.timeseries": "ARMA:p,q,horizon,window,min_periods,how GARCH:p,q,horizon,window,min_periods",
    "models.boosting": "XGBoostRegressor XGBoostClassifier",
    "models.calibration": "Calibrated CostThreshold",
    "models.interactions": "Interactions",
    "models.linear": "SparseLogit Probit Components PartialLeastSquares LinearMarginClassifier "
    "LinearMarginRegressor",
    "models.preparation": "DropMissing DropConstant DropCollinear Winsorize Regimes Trimmed",
    "models.search": "Pipeline Search KernelSearch",
    "models.signed": "SignedRegression",
    "models.stepwise": "StepwiseRegressor StepwiseClassifier",
    "models.validation": "neg_brier",
}
_ENTRIES = [(module, *one.partition(":")) for module, text in _LAYOUT.items() for one in text.split()]
_MODULES = {name: f"quantml.{module}" for module, name, _, _ in _ENTRIES}
_FIELDS = {name: listed.replace(",", " ") for _, name, colon, listed in _ENTRIES if colon}


def aliases(study: Spec, new: Identity) -> dict[str, str]:
    """By the hash that version 1 gave the study, a trial or the returns, the hash that it has now."""
    found: dict[str, str] = {}
    if study.portfolio is not None and new.returns is not None:
        with suppress(Exception):  # it cannot be pickled, or uses what version 1 did not have
            found[_digest(study.portfolio.returns)] = new.returns
    old: dict[str, str] = {}
    with suppress(Exception):
        setting = _digest(_values(study, _STUDY, NOT_SETTINGS))
        for name, model in study.models.items():
            with suppress(Exception):
                if isinstance(model, Average):
                    parts, how, discount = _values(model, "names how discount")
                    model = ([old[part] for part in parts], how, discount)
                old[name] = _digest([setting, model])
    if len(old) == len(study.models):
        found[_digest(old)] = new.code
    return found | {old[name]: new.trials[name] for name in old}


def recognise(
    study: Spec, record: Record, returns: Mapping[str, pd.Series], earlier: Sequence[Record]
) -> dict[str, str]:
    """The `aliases` of a new record: those of its hashes that the `earlier` records hold under others."""
    olds = [one for one in earlier if one["format_version"] == 1]
    held = {digest for old in olds for digest in (old["code"], old["returns"], *old["trials"].values())}
    exact = aliases(study, Identity(record["code"], record["trials"], record["returns"]))
    found = {old: new for old, new in exact.items() if old in held}
    known = {old: new for one in earlier for old, new in one.get("aliases", {}).items()}
    for old in reversed(olds):
        if _libraries(old) != _libraries(record) and have_same_labels(record, old):
            found |= _by_returns(record, returns, old, olds, known | found)
    return found


def _by_returns(
    record: Record,
    returns: Mapping[str, pd.Series],
    old: Record,
    olds: Sequence[Record],
    known: dict[str, str],
) -> dict[str, str]:
    """Two trials that happened to earn the same are still two, but one trial at two costs is one."""

    def is_paired(name: str) -> bool:
        return any(
            known.get(digest) == record["trials"][name]
            and _earned(returns[name], other["performance"].get(model, {}))
            for other in olds
            for model, digest in other["trials"].items()
        )

    same = [name for name, one in returns.items() if _earned(one, old["performance"].get(name, {}))]
    found = {
        old["trials"][name]: record["trials"][name]
        for name in same
        if old["trials"][name] not in known and not is_paired(name)
    }
    if found:
        found[old["returns"]] = record["returns"]
        if set(same) == old["trials"].keys() == record["trials"].keys():
            found[old["code"]] = record["code"]
    return found


def _libraries(record: Record) -> dict[str, str]:
    return {name: version for name, version in record["versions"].items() if name != "quantml"}


def _earned(returns: pd.Series, statistics: Mapping[str, Any]) -> bool:
    """Whether these returns begin with the recorded ones. Staying in cash throughout proves nothing."""
    if not statistics.get("sharpe") or len(returns) < statistics["n"]:
        return False
    then = returns.iloc[: int(statistics["n"])]
    again = {"cagr": metrics.cagr(then), "volatility": metrics.volatility(then)}
    return all(math.isclose(value, statistics[key] or 0, rel_tol=1e-9) for key, value in again.items())


def _values(value: Any, listed: str, others: Sequence[str] = ("inputs",)) -> list[Any]:
    if newer := settings(value).keys() - {*listed.split(), *others}:
        raise LookupError(f"Version 1 had no {newer}.")
    return [getattr(value, name) for name in listed.split()]


def _digest(value: Any) -> str:
    stream = BytesIO()
    _Pickler(stream).dump(value)
    return short(stream.getvalue())


class _Function:
    """Stands for a function of version 1, with the values that it closed over."""

    def __init__(self, module: str, name: str, *cells: Any) -> None:
        self.description = f"quantml.features.{module}", name, list(cells)

    def __call__(self, *arguments: Any) -> None:
        """Lets `partial` take it."""


class _Fields(list[Any]):
    """Stands for a `Target` of version 1."""


_DEMEAN = _Function("cross_section", "demean")


class _Pickler(CodePickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Node):
            return reduce(value, _node)
        if isinstance(value, Data):
            return "data"
        if isinstance(value, pd.Index | pd.Series | pd.DataFrame):
            return pd.util.hash_pandas_object(value).to_numpy().tobytes(), list(getattr(value, "columns", ()))
        if isinstance(value, Target | _Fields):
            return Target, list(_target(value) if isinstance(value, Target) else value)
        if is_dataclass(value) and not isinstance(value, type):
            if names.is_ours(type(value)):
                return type(value), _values(value, _FIELDS[names.tag(type(value))])
            return type(value), [getattr(value, field.name, None) for field in fields(value)]
        if isinstance(value, ModuleType) and value.__name__.startswith("quantml."):
            last = value.__name__.rpartition(".")[2]
            return "module", next((f"quantml.{m}" for m in _LAYOUT if m.endswith(f".{last}")), value.__name__)
        value = names.original(value) if isinstance(value, type) else value
        return super().persistent_id(value) if not _was_ours(value) else self._definition(value)

    def reducer_override(self, value: Any) -> Any:
        """`Regimes` had no `method`, and was always k-means. The ready lasso was scikit-learn's own."""
        if (library_class := names.original(kind := type(value))) is not kind:
            library: Any = object.__new__(library_class)
            vars(library).update(vars(value))
            return *value.__reduce_ex__(4)[:2], library.__getstate__()
        if names.is_ours(type(value)) and names.tag(type(value)) == "Regimes" and value.method == "kmeans":
            build, arguments, state, *rest = value.__reduce_ex__(4)
            return build, arguments, {name: state[name] for name in state if name != "method"}, *rest
        return NotImplemented

    def _definition(self, value: Any) -> Any:
        if id(value) in self.seen:
            return "again", self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, _Function):
            return value.description
        path = _MODULES[names.tag(value)], names.tag(value)
        return path if isinstance(value, type) else (*path, [])


def _was_ours(value: Any) -> bool:
    if isinstance(value, type | FunctionType):
        return names.is_ours(value) and names.tag(value) in _MODULES
    return isinstance(value, _Function)


def _node(node: Node, *inputs: str) -> str:
    if isinstance(node, Source):
        return _digest([*_values(node, "name lag"), node.stored.info.simulated and fingerprint(node.stored)])
    values = _values(node, _FIELDS[names.tag(type(node))])
    if isinstance(node, CrossSection) and names.is_ours(node.operator):
        values[1] = _Function("cross_section", node.name)
    return _digest([type(node), values, inputs])


def _target(target: Target) -> _Fields:
    """A target was its text, its nodes, a chain of closures, its returns and its count of decisions."""
    window, steps = _values(target, "window steps")
    closure = partial(_Function, "targets")
    outcome: Any
    if isinstance(window, Ahead):
        outcome = partial(_Function("labelling", "ahead_outcome"), *_values(window, "node n how settle"))
    else:
        node, n, excess = _values(window, "node n excess")
        outcome = partial(_Function("labelling", "return_outcome"), node, n)
        if excess is not None:
            outcome = closure("forward_return.<locals>.outcome", excess, n, node)
    old = _Fields([window.text, window.nodes, outcome, target.returns, target.decisions])
    for step in steps:
        name, levels = _values(step, "name levels")
        if name in ("demean", "rank"):
            operator = _DEMEAN if name == "demean" else closure("Target.rank.<locals>.<lambda>")
            outcome = closure("Target._across.<locals>.outcome", operator, old)
        else:
            cells = [levels] if name == "classes" else [f"({{}} {name} {{}})", *levels]
            inner = closure(
                f"Target.{'classes' if name == 'classes' else '_compared'}.<locals>.<lambda>", *cells
            )
            outcome = closure("Target._mapped.<locals>.<lambda>", inner, old)
        old = _Fields([step.spell(old[0]), old[1], outcome, *old[3:]])
    return old
