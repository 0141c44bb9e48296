"""What makes two runs the same: the hashes of a study, of its trials and of the returns that it trades.

They are of the study as built, and depend on what it does, not on how it is laid out in memory.

- One of our objects, or an estimator, is its lasting name and the settings that are not at their defaults.
  A field that follows from the others must be declared with `compare=False`, which leaves it out.
- Stored data is its name, so that newer releases change nothing.
- The rest, the user's own code included, is as in `Hasher`.
"""

import inspect
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache, partial
from numbers import Real
from types import FunctionType
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from quantml.data import Data
from quantml.engine.forecasters import Average
from quantml.engine.likeness import Digest, Likeness
from quantml.engine.spec import Spec
from quantml.execution.usercode import Hasher, is_own
from quantml.facts.table import Facts
from quantml.features.current import CrossSection
from quantml.features.nodes import Node, Source, reduce
from quantml.portfolio.portfolio import PRICING
from quantml.portfolio.rule import Reads, reads
from quantml.records import names
from quantml.records.checksums import fingerprint, short

NOT_SETTINGS = ("models", "title", "origin")
_REMEMBERED = 1000  # values, some of them copies, that a hasher keeps alive from one study to the next
_WHERE_STORED = ("inputs", "stored", "cut", "lens", "exits", "store")


class Identity(NamedTuple):
    """`code` is the hash of the whole study, and `returns` that of what it trades, if anything.

    `trials` has a hash for each model, which leaves out the costs and the models that it does not use.
    """

    code: str
    trials: dict[str, str]
    returns: str | None


class _Terms(NamedTuple):
    """The hashes of all but a study's models: with costs, without them, and without the portfolio."""

    priced: str
    strategy: str
    forecasting: str
    returns: str | None
    outcomes: str


class Identifier:
    """Hashes studies, and each part that several share once. So none of them may change meanwhile."""

    def __init__(self) -> None:
        self._nodes: dict[bytes, str] = {}
        self._terms: dict[Hashable, _Terms] = {}
        self._versions: dict[Hashable, str] = {}  # the hashes of studies without their costs or portfolio
        self._firsts: dict[Hashable, Spec] = {}  # by rows: the study whose settings the hasher has met
        self._hasher = StudyHasher(self._nodes)

    def __call__(self, study: Spec) -> tuple[dict[str, Any], Likeness]:
        """Return the hashes that a run's record holds, and what the study has in common with others.

        Beside those of `Identity`, `outcomes` is the hash of the series that the target looks ahead at, at
        whatever horizon. `forecasters` has a hash for each model, which leaves out how it is traded.
        """
        digest = partial(_digest, self._hasher)
        likeness = Likeness.of(study, digest)
        if (terms := self._terms.get(likeness[:-1])) is None:
            terms = self._terms[likeness[:-1]] = self._new_terms(study, likeness, digest)
        trials, forecasters = (_trials(study, own, digest) for own in (terms.strategy, terms.forecasting))
        identity = Identity(digest([terms.priced, sorted(trials.items())]), trials, terms.returns)
        if len(self._hasher) > _REMEMBERED:
            self._hasher = StudyHasher(self._nodes)
        return identity._asdict() | {"outcomes": terms.outcomes, "forecasters": forecasters}, likeness

    def _new_terms(self, study: Spec, likeness: Likeness, digest: Digest) -> _Terms:
        def hashed(key: Hashable, version: Callable[[], Spec]) -> str:
            if key not in self._versions:
                self._versions[key] = digest(_settings_without(version(), *NOT_SETTINGS))
            return self._versions[key]

        rows, market, sizing, price, _ = likeness
        study = self._firsts.setdefault(rows, study).changed(portfolio=study.portfolio)
        reads_price = study.portfolio is not None and reads(study.portfolio.sizing) > Reads.FORECASTS
        return _Terms(
            priced=digest(_settings_without(study, *NOT_SETTINGS)),
            strategy=hashed((rows, market, sizing, reads_price and price), partial(unpriced, study)),
            forecasting=hashed((rows,), partial(study.changed, portfolio=None)),
            returns=None if study.portfolio is None else digest(study.portfolio.returns),
            outcomes=digest(study.target.nodes[0]),
        )


def identify(study: Spec) -> Identity:
    """Return the hashes of a study."""
    hashes, _ = Identifier()(study)
    return Identity(*(hashes[name] for name in Identity._fields))


def _trials(study: Spec, terms: str, digest: Digest) -> dict[str, str]:
    trials: dict[str, str] = {}
    for name, model in study.models.items():
        if isinstance(model, Average):
            model = ([trials[part] for part in model.names], _settings_without(model, "names"))
        trials[name] = digest([terms, model])
    return trials


def _digest(hasher: Hasher, value: object) -> str:
    try:
        return short(hasher(value).encode())
    except Exception:  # what cannot be compared, such as a lock, is always new
        return short(uuid4().bytes)


def unpriced(study: Spec) -> Spec:
    """Return the same strategy with no costs and no capital."""
    if study.portfolio is None:
        return study
    free: dict[str, Any] = {
        field.name: field.default for field in fields(study.portfolio) if field.name in PRICING
    }
    if reads(study.portfolio.sizing) is Reads.FORECASTS:  # then the benchmark moves no trade
        free["benchmark"] = None
    return study.changed(portfolio=replace(study.portfolio, **free))


def _settings_without(value: object, *omitted: str) -> list[tuple[str, object]]:
    return sorted(item for item in settings(value).items() if item[0] not in omitted)


def settings(value: Any) -> dict[str, Any]:
    """Return the fields of a dataclass or named tuple that are not at their defaults."""
    kind: type = Source if isinstance(value, Source) else type(value)
    defaults = _field_defaults(kind)
    values = {name: _whole(getattr(value, name)) for name in defaults}
    return {name: setting for name, setting in values.items() if not _is_default(setting, defaults[name])}


@cache
def _field_defaults(kind: Any) -> dict[str, Any]:
    if issubclass(kind, tuple):
        defaults = dict.fromkeys(kind._fields, MISSING) | kind._field_defaults
    else:
        defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(kind)
            if field.compare and not (kind is Source and field.name in _WHERE_STORED)
        }
    return {name: _whole(default) for name, default in defaults.items()}


def _whole(value: object) -> object:
    """In our own settings, 1.0 means 1. In scikit-learn's it may not."""
    if type(value) is tuple:
        return tuple(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_default(value: object, default: object) -> bool:
    value = value.item() if isinstance(value, np.generic) else value
    return value is default or (type(value) is type(default) and repr(value) == repr(default))


class StudyHasher(Hasher):
    """Leaves out stored data, default settings and the paths of our modules."""

    def __init__(self, nodes: dict[bytes, str] | None = None) -> None:
        super().__init__()
        self._nodes = {} if nodes is None else nodes  # by key: a block's features and a sweep's share most

    def __len__(self) -> int:
        return len(self._done)

    def _name(self, definition: Any) -> str | None:
        if not names.is_ours(definition):
            return super()._name(definition)
        return None if "<" in definition.__qualname__ else f"quantml.{names.tag(definition)}"

    def _describe(self, value: Any) -> Any:
        if isinstance(value, Node):
            if all(node.key in self._nodes for node in value.inputs):
                return self._node(value, *(self._nodes[node.key] for node in value.inputs))
            return reduce(value, self._node, stop=lambda node: node.key in self._nodes)
        if type(value) in (list, tuple, dict):
            return self._builtin(value)
        if isinstance(value, Data | Facts):
            return "data"
        if names.is_ours(type(value)) and (is_dataclass(value) or hasattr(type(value), "_fields")):
            return self(type(value)), self._each(settings(value))
        if _inherits(value, "rv_frozen") and (law := self._scipy_law(value)):
            return law
        return self._estimator(value) if _inherits(value, "BaseEstimator") else super()._describe(value)

    def _scipy_law(self, frozen: Any) -> Any:
        """One of SciPy's own distributions, without the global random generator that it holds."""
        name = frozen.dist.name
        if type(getattr(sys.modules["scipy.stats"], name, None)) is not type(frozen.dist):
            return None
        return "scipy.stats", name, self(frozen.args), self._each(frozen.kwds)

    def _node(self, node: Node, *inputs: str) -> str:
        if node.key not in self._nodes:
            self._nodes[node.key] = self._new_node(node, inputs)
        return self._nodes[node.key]

    def _new_node(self, node: Node, inputs: tuple[str, ...]) -> str:
        own = settings(node)
        own.pop("inputs", None)
        if isinstance(node, CrossSection):
            del own["operator"]  # its name says which
        if isinstance(node, Source) and node.stored.info.simulated:
            own["rows"] = fingerprint(node.stored)  # simulated markets share their names
        kind = Source if isinstance(node, Source) else type(node)
        return self([names.tag(kind), sorted(self._each(own).items()), inputs])

    def _estimator(self, estimator: Any) -> Any:
        from quantml.models.estimators import settings_of  # slow to import, and a study may fit nothing

        kind, params = names.original(type(estimator)), settings_of(estimator)
        defaults = _defaults(kind)
        changed = {
            name: setting for name, setting in params.items() if not _is_default(setting, defaults.get(name))
        }
        if _inherits(estimator, "LogisticRegression"):
            changed = dict(_as_alpha(name, setting) for name, setting in changed.items())
            changed = {name: setting for name, setting in changed.items() if name != "alpha" or setting != 1}
        if "param_grid" in changed and "estimator" in params:
            grids = changed["param_grid"]
            grids = [grids] if isinstance(grids, Mapping) else grids
            changed["param_grid"] = [_candidates(params["estimator"], grid) for grid in grids]
        state = {name: setting for name, setting in vars(estimator).items() if name not in params}
        is_fitted = any(state[name] is not None for name in state if name.endswith(("_", "_Booster")))
        state.pop("_sklearn_output_config", None)
        return self(kind), self._each(changed), self._each(state if is_fitted or is_own(kind) else {})


def _inherits(value: object, name: str) -> bool:
    return name in [base.__name__ for base in type(value).__mro__]


@cache
def _defaults(kind: type) -> dict[str, Any]:
    """An estimator's default settings, with those that it hands on to its base classes, as XGBoost's do."""
    constructors = [vars(base).get("__init__") for base in reversed(kind.__mro__)]
    return {
        name: parameter.default
        for constructor in constructors
        if isinstance(constructor, FunctionType)
        for name, parameter in inspect.signature(constructor).parameters.items()
    }


def _as_alpha(name: str, value: object) -> tuple[str, object]:
    """A logit's penalty, which scikit-learn calls `C` up to 1.9 and `alpha`, its inverse, from 1.10."""
    if name not in ("C", "alpha") or not isinstance(value, Real):
        return name, value
    return "alpha", float(f"{1 / float(value) if name == 'C' and value else float(value):.12g}")


def _part(estimator: Any, path: str) -> object:
    return estimator.get_params().get(path) if path else estimator


def _candidates(estimator: Any, grid: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    """A grid in the order in which it is searched, with a logit's penalty under one name."""
    from quantml.models.estimators import parts

    candidates, has_logit = {}, any(_inherits(part, "LogisticRegression") for part in parts(estimator))
    for path, values in grid.items():
        owner, _, name = path.rpartition("__")
        if has_logit and name in ("C", "alpha") and _inherits(_part(estimator, owner), "LogisticRegression"):
            candidates[f"{owner}__alpha"] = [_as_alpha(name, value)[1] for value in values]
        else:
            candidates[path] = list(values)
    return sorted(candidates.items())
