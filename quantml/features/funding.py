"""Which returns are excess returns: those of futures and long-short factors, which tie up no cash."""

import numpy as np
import pandas as pd

from quantml.clock.periods import Floats, Mask
from quantml.features.history import Within
from quantml.features.nodes import Node, Source, reduce
from quantml.features.operators import Pointwise
from quantml.features.panels import Assembled, Pick
from quantml.inputs.labels import entity_positions


def is_excess(node: Node) -> Mask:
    """Return, for each asset of an expression of returns, whether it needs no funding.

    So does `market - bills`, while `factor + bills` is a funded return again.
    """
    return np.abs(reduce(node, _capital)) < 1e-9


def _capital(node: Node, *inputs: Floats) -> Floats:
    """By asset, the cash that earning one unit of this return ties up; NaN for what is no return."""
    width = 1 if node.entities is None else len(node.entities)
    if isinstance(node, Source):
        info = node.stored.info
        return np.full(width, float(not info.excess) if info.kind == "returns" else np.nan)
    if isinstance(node, Pick) and not isinstance(node.ids, tuple):
        among = node.inputs[0].entities
        assert among is not None
        return np.append(inputs[0], np.nan)[entity_positions(among, pd.Index([node.ids]))]
    if isinstance(node, Assembled):
        return np.concatenate(inputs)
    if isinstance(node, Within):  # the rest are universes
        return inputs[0]
    parts = [_by_asset(values, child, node) for values, child in zip(inputs, node.inputs, strict=True)]
    if isinstance(node, Pointwise):
        is_sum = node.form in ("({} + {})", "({} - {})") and len(parts) == 2
        if is_sum or (node.form in ("({} * {})", "({} / {})", "-{}") and len(parts) == 1):
            return node.apply(*parts)
    return np.fmax.reduce(np.abs(parts))


def _by_asset(values: Floats, child: Node, node: Node) -> Floats:
    """An input's values for the node's assets; NaN for those that it lacks."""
    if node.entities is None or child.entities is None:
        return np.full(1 if node.entities is None else len(node.entities), values[np.abs(values).argmax()])
    return np.append(values, np.nan)[entity_positions(child.entities, node.entities)]
