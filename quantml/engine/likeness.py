"""What two studies have in common, as values that are quick to compare within one process."""

from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple

from quantml.engine.spec import Spec
from quantml.features.expressions import Node
from quantml.features.feature import Feature
from quantml.portfolio.portfolio import PRICING, Portfolio

Digest = Callable[[object], str]
_ROWS = tuple(one.name for one in fields(Spec) if one.name not in ("models", "portfolio", "title", "origin"))
_PRICE = (*PRICING, "against")
_MARKET = tuple(one.name for one in fields(Portfolio) if one.name not in ("sizing", *_PRICE))


class Likeness(NamedTuple):
    """A study in parts. Studies whose parts are equal have the same settings there, on the same data.

    `rows` is all but the models and the portfolio. `price` is the portfolio's costs, capital and benchmark,
    and `market` the rest of it but the sizing rule.
    """

    rows: Hashable
    market: Hashable
    sizing: Hashable
    price: Hashable
    models: dict[str, Hashable]

    @classmethod
    def of(cls, study: Spec, digest: Digest) -> "Likeness":
        """`digest` stands in for what is not ours, such as an estimator, a function or a table."""
        rows, portfolio = _each(study, _ROWS, digest), study.portfolio
        models = {name: _plain(model, digest) for name, model in study.models.items()}
        if portfolio is None:
            return cls(rows, None, None, None, models)
        market, price = _each(portfolio, _MARKET, digest), _each(portfolio, _PRICE, digest)
        return cls(rows, market, _plain(portfolio.sizing, digest), price, models)

    @property
    def strategy(self) -> Hashable:
        """The models, and the rule that sizes their forecasts."""
        return self.sizing, *self.models.values()


def _each(value: object, names: tuple[str, ...], digest: Digest) -> Hashable:
    settings = [getattr(value, name) for name in names]
    return tuple([one if one is None or type(one) is str else _plain(one, digest) for one in settings])


def _plain(value: Any, digest: Digest) -> Hashable:
    kind: Any = type(value)
    if kind in (int, float, bool, str):
        return repr(value)
    if kind is Feature:
        return value.node.key
    if isinstance(value, Node):
        return "node", value.key
    if kind is dict:
        return "dict", *((_plain(key, digest), _plain(item, digest)) for key, item in value.items())
    if kind in (tuple, list):
        return kind.__name__, *(_plain(item, digest) for item in value)
    if names := _own_fields(kind):
        return kind.__name__, _each(value, names, digest)
    return digest(value)


@cache
def _own_fields(kind: type) -> tuple[str, ...]:
    """The settings of one of our dataclasses."""
    is_ours = kind.__module__.startswith("quantml.") and is_dataclass(kind)
    return tuple(one.name for one in fields(kind) if one.compare) if is_ours else ()
