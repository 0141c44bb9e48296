"""The functions that build a feature from several: `qm.where`, `qm.minimum`, `qm.maximum` and `qm.panel`."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from quantml.errors import InputError
from quantml.features import panels
from quantml.features.arithmetic import node_of, pointwise
from quantml.features.feature import Feature
from quantml.features.operators import MAXIMUM, MINIMUM, WHERE
from quantml.tracebacks import entry_point


@entry_point
def where(condition: Feature, a: Feature | float, b: Feature | float) -> Feature:
    """Choose between two features or numbers, value by value.

    Parameters
    ----------
    condition : Feature
        True is any value but 0. Where it is missing, so is the result.
    a, b : Feature or float
        The result where the condition is true, and where it is false. Inputs of one frequency meet period by
        period, and others at their latest values.

    Examples
    --------
    >>> import quantml as qm
    >>> market = qm.Data()["sample/Mkt"]
    >>> qm.where(market < 0, market, 0).as_of("2009-03")["2009-02":].round(3).tolist()
    [-0.101, 0.0]
    """
    node_of(condition, "The condition of qm.where()")
    return pointwise(WHERE, condition, a, b, any_freqs=True)


@entry_point
def minimum(*features: Feature | float) -> Feature:
    """Take the smallest of some features and numbers, value by value. It is missing if any of them is.

    Parameters
    ----------
    *features : Feature or float
        Two or more. Those of one frequency meet period by period, and others at their latest values.
    """
    return _extreme(MINIMUM, features)


@entry_point
def maximum(*features: Feature | float) -> Feature:
    """Take the largest of some features and numbers, value by value. It is missing if any of them is.

    Parameters
    ----------
    *features : Feature or float
        Two or more. Those of one frequency meet period by period, and others at their latest values.
    """
    return _extreme(MAXIMUM, features)


def _extreme(form: str, operands: tuple[Any, ...]) -> Feature:
    if len(operands) < 2 or not any(isinstance(operand, Feature) for operand in operands):
        raise InputError(
            f"qm.{form.partition('(')[0]}() compares two or more values, at least one of them a feature. For "
            f"the extreme of one feature, use .rolling(n).{form[:3]}() or .across({form[:3]!r})."
        )
    first, *rest = sorted(operands, key=lambda operand: not isinstance(operand, Feature))
    return reduce(lambda so_far, other: pointwise(form, so_far, other, any_freqs=True), rest, first)


@entry_point
def panel(series: Mapping[Any, Feature]) -> Feature:
    """Assemble single series into a panel.

    Parameters
    ----------
    series : dict
        The features, by the id that each gets as an entity. Each keeps its own trading days and publication
        dates. If their frequencies differ, the panel holds their latest values.

    Examples
    --------
    >>> import quantml as qm
    >>> data = qm.Data()
    >>> both = qm.panel({"stocks": data["sample/Mkt"], "bills": data["sample/RF"]})
    >>> both.rank().at(["2008-10"]).to_dict("list")
    {'bills': [1.0], 'stocks': [0.5]}
    """
    if not isinstance(series, Mapping):
        raise InputError('qm.panel() takes a dict of features by id, such as {"SPY": spy, "IEF": ief}.')
    return Feature(panels.assemble({id: node_of(one, f"qm.panel()'s {id!r}") for id, one in series.items()}))
