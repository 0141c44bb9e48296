"""What other packages may ask of an expression. The modules behind this one are the features package's own.

- What it reads: `sources`, `with_sources`, `require_vintage`, `least_lag`.
- Its values on a grid of rows: `read`, `read_one`, `members`, `has_fresh_data`, and `latest`, which also
  gives their periods and holds the one rule of staleness. With `plain=True`, each day is computed inside its
  own vintage. The audit holds a single pass to that, wherever its `Tails` do not confirm it.
- How far it has got: `reach_of`, `epochs`, and the `readings` at which values go stale.
"""

from quantml.features.current import (
    Latest,
    current,
    has_fresh_data,
    members,
    panels_in,
    read,
    read_matrix,
    read_one,
)
from quantml.features.history import has_own_rows, in_universes
from quantml.features.nodes import (
    PICKED,
    Lens,
    Node,
    Source,
    entities_among,
    is_leaf,
    reduce,
    require_vintage,
    sources,
    walk,
    with_sources,
)
from quantml.features.operators import Lag, reach_of
from quantml.features.pipes import Pipe
from quantml.features.tails import Tails
from quantml.features.vintages import epochs, latest

__all__ = [
    "PICKED",
    "Latest",
    "Lens",
    "Node",
    "Pipe",
    "Source",
    "Tails",
    "entities_among",
    "epochs",
    "has_fresh_data",
    "has_own_rows",
    "in_universes",
    "latest",
    "least_lag",
    "members",
    "panels_in",
    "reach_of",
    "read",
    "read_matrix",
    "read_one",
    "readings",
    "require_vintage",
    "sources",
    "walk",
    "with_sources",
]


def readings(root: Node, *, past: bool = True) -> list[Latest]:
    """Return the places at which an expression takes a latest value, each once.

    Without `past`, those that only give its history of past days are left out.
    """
    found = walk(current(root), stop=lambda node: not past and is_leaf(node))
    return [node for node in found if isinstance(node, Latest)]


def least_lag(root: Node) -> int:
    """Return the fewest periods by which `.lag()` delays any input of an expression."""

    def delay(node: Node, *inputs: int) -> int:
        return min(inputs, default=0) + (node.n if isinstance(node, Lag) else 0)

    return reduce(root, delay)
