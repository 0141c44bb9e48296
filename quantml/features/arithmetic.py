"""What a feature does value by value: arithmetic, comparisons, logic and NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn, Self, TypeVar

import numpy as np

from quantml.errors import InputError, WrongTypeError
from quantml.features import advice
from quantml.features.current import current
from quantml.features.history import operand
from quantml.features.nodes import Node, sources
from quantml.features.operators import FILLNA, POINTWISE, WHERE, Pointwise
from quantml.features.statistics import EwmWindow, Resampler, RollingWindow

F = TypeVar("F", bound="Arithmetic")

_UFUNCS: dict[np.ufunc, str] = {
    **{function: form for form, function in POINTWISE.items() if isinstance(function, np.ufunc)},
    **{np.power: "({} ** {})", np.equal: "({} == {})", np.not_equal: "({} != {})"},
    **{np.less: "({} < {})", np.less_equal: "({} <= {})"},
    **{np.fabs: "{}.abs()", np.greater: "({} > {})", np.greater_equal: "({} >= {})"},
}
_FORMULAS: dict[np.ufunc, Callable[[Any], Any]] = {
    np.sqrt: lambda x: x**0.5,
    np.square: lambda x: x * x,
    np.log1p: lambda x: (1 + x).log(),
    np.expm1: lambda x: x.exp() - 1,
}


def _is_scalar_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.ndim


def _operator(form: str, *, reflected: bool = False) -> Callable[[F, Arithmetic | float], F]:
    def method(self: F, other: Arithmetic | float) -> F:
        return pointwise(form, other, self) if reflected else pointwise(form, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Arithmetic:
    """The base of `Feature`, with the operations that need neither periods nor other entities."""

    node: Node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Self:
        """Serves `np.log(feature)` and `np.float64(2) * feature`."""
        if ufunc in _FORMULAS and method == "__call__" and not options:
            return _FORMULAS[ufunc](self)
        if ufunc not in _UFUNCS or method != "__call__" or options:
            raise WrongTypeError(
                f"np.{ufunc.__name__} cannot take a feature. {advice.for_ufunc(ufunc, method)}"
            )
        return pointwise(_UFUNCS[ufunc], *(x.item() if _is_scalar_array(x) else x for x in inputs))

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        """NumPy would otherwise treat the feature as one opaque object."""
        remedy = advice.for_function(function, dir(self))
        raise WrongTypeError(f"np.{function.__name__} cannot take a feature. {remedy}")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        """scikit-learn, matplotlib and the metrics ask for this."""
        raise WrongTypeError(f"A feature is a formula, not an array of numbers. {advice.TO_PANDAS}")

    def log(self) -> Self:
        """Take the natural logarithm."""
        return pointwise("{}.log()", self)

    def exp(self) -> Self:
        """Take the exponential."""
        return pointwise("{}.exp()", self)

    def abs(self) -> Self:
        """Take the absolute value."""
        return pointwise("{}.abs()", self)

    def sign(self) -> Self:
        """Take the sign: -1, 0 or 1."""
        return pointwise("{}.sign()", self)

    def round(self, decimals: int = 0) -> Self:
        """Round each value.

        Parameters
        ----------
        decimals : int
            The places to keep, from -15 to 15. A negative number rounds to tens, hundreds and so on.
        """
        if not (isinstance(decimals, int | np.integer) and abs(decimals) <= 15):
            raise InputError(f"decimals must be a whole number from -15 to 15, not {decimals!r}.")
        return pointwise("{}.round({})", self, decimals)

    def clip(self, lower: float | None = None, upper: float | None = None) -> Self:
        """Limit values to a range.

        Parameters
        ----------
        lower, upper : float, optional
            The smallest and largest values, in the feature's units. Either may be left out.
        """
        bounds = -np.inf if lower is None else lower, np.inf if upper is None else upper
        return pointwise("{}.clip({}, {})", self, *bounds)

    def where(self, condition: Arithmetic, other: Arithmetic | float | None = None) -> Self:
        """Take the latest value where a condition holds, and another value elsewhere.

        Parameters
        ----------
        condition : Feature
            True where the value is kept.
        other : Feature or float, optional
            The value elsewhere; by default missing.
        """
        if other is not None:
            return pointwise(WHERE, condition, self._current(), other)
        return pointwise("{}.where({})", self._current(), condition)

    def fillna(self, value: Arithmetic | float) -> Self:
        """Take the latest value, or a replacement where there is none.

        Parameters
        ----------
        value : Feature or float
            What replaces a missing value.
        """
        return pointwise(FILLNA, self._current(), value)

    __add__, __radd__ = _operator("({} + {})"), _operator("({} + {})", reflected=True)
    __sub__, __rsub__ = _operator("({} - {})"), _operator("({} - {})", reflected=True)
    __mul__, __rmul__ = _operator("({} * {})"), _operator("({} * {})", reflected=True)
    __truediv__, __rtruediv__ = _operator("({} / {})"), _operator("({} / {})", reflected=True)
    __pow__, __rpow__ = _operator("({} ** {})"), _operator("({} ** {})", reflected=True)
    __lt__, __le__ = _operator("({} < {})"), _operator("({} <= {})")
    __gt__, __ge__ = _operator("({} > {})"), _operator("({} >= {})")
    __eq__, __ne__ = _operator("({} == {})"), _operator("({} != {})")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __abs__ = abs

    def __and__(self, other: Arithmetic) -> Self:
        return _logical("({} & {})", self, other)

    def __or__(self, other: Arithmetic) -> Self:
        return _logical("({} | {})", self, other)

    def __invert__(self) -> Self:
        return pointwise("~{}", self)

    def __neg__(self) -> Self:
        return pointwise("-{}", self)

    def __bool__(self) -> NoReturn:
        raise WrongTypeError(
            "A feature has no single truth value. Combine conditions with &, | and ~, in brackets."
        )

    def _current(self) -> Self:
        return type(self)(current(self.node))


def node_of(feature: object, role: str) -> Node:
    """The expression of a feature. Anything else is a TypeError that says what `role` needs."""
    if isinstance(feature, Arithmetic):
        return feature.node
    if getattr(feature, "looks_ahead", False):
        raise WrongTypeError(
            f"{role} needs a feature, but {feature!r} looks ahead, and can serve only as target=."
        )
    if isinstance(feature, RollingWindow | EwmWindow | Resampler):
        raise WrongTypeError(
            f"{role} needs a feature, not a window. Finish it with a statistic, such as .mean()."
        )
    raise WrongTypeError(
        f"{role} needs a feature, not a {type(feature).__name__}. Get one with data['source/field']; "
        "store your own values first with data.add()."
    )


def pointwise(form: str, *operands: Any, any_freqs: bool = False) -> Any:
    """An operation value by value. With `any_freqs`, different frequencies meet at their latest values."""
    constants = tuple(float(x) if isinstance(x, Real | np.bool_) else None for x in operands)
    features = [x for x, constant in zip(operands, constants, strict=True) if constant is None]
    nodes = [operand(node_of(x, "Arithmetic on a feature")) for x in features]
    freqs = {node.freq for node in nodes}
    if None in freqs or (any_freqs and len(freqs) > 1):
        nodes = [current(node) for node in nodes]
    return type(features[0])(Pointwise(tuple(nodes), form, constants))


def _logical(form: str, left: F, right: Arithmetic) -> F:
    """Conditions meet at their latest values if they differ in frequency or in the panels that they read."""
    nodes = left.node, node_of(right, "Combining conditions")
    panels = [{source.key for source in sources(node) if source.entities is not None} for node in nodes]
    is_alike = nodes[0].freq == nodes[1].freq and (panels[0] == panels[1] or not all(panels))
    return pointwise(form, left if is_alike else type(left)(current(left.node)), right)
