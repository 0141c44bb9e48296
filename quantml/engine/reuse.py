"""Never computing twice: a study's markets, features, labels and fits, each kept by what it was made from.

An expression stands for its data by the digests of its tables, so a new vintage or a replaced series is
another key. Whatever a result shows is handed out as a copy, so that editing one result spoils no other.
"""

import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from io import BytesIO
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from quantml.clock.periods import Days, Floats
from quantml.execution import cache
from quantml.execution.cache import Key
from quantml.execution.content import ContentHasher, array_digest
from quantml.facts.labels import Labels
from quantml.features.expressions import Node, Source, read_matrix, sources, walk
from quantml.features.grid import Grid
from quantml.features.labels import Clock, Outcome
from quantml.features.labels import labels as labels_of
from quantml.features.opens import open_sources
from quantml.features.targets import Target
from quantml.features.traded import Markets, Traded
from quantml.walkforward.plan import make_plan
from quantml.walkforward.rows import Rows
from quantml.walkforward.vintage_rows import VintageRows

T = TypeVar("T")
_FACT_BYTES = 64  # that a fact may keep alive: its row, its timeline and its cell of the market
_LABEL_BYTES = 48
_SAMPLED_ROWS = 64
_FREE_TO_HASH, _HASHED_A_SECOND = 1e7, 5e7  # bytes; the second is a tenth of what a slow machine does


class _Hasher(ContentHasher):
    def _describe(self, value: Any) -> Any:
        if isinstance(value, Node):
            # Its key was taken when it was built, and a function of the user's may read more than that holds.
            settings = (
                getattr(node, part.name) for node in walk(value) for part in fields(node) if part.compare
            )
            return value.key.hex(), [self(setting) for setting in settings if callable(setting)]
        if isinstance(value, Grid):
            return array_digest([value.days, value.date, value.entity]), self(value.entities)
        return "markets" if isinstance(value, Markets) else super()._describe(value)


def _lazy_key(inputs: object, size: int) -> Key | None:
    """Work that goes on lazily cannot be watched, so it is shared only if it has no code of the user's."""
    key = Key.of(inputs, _Hasher()) if cache.has_room(size) else None
    return None if key is None or key.has_user_code else key


def _shared(key: Key | None, size: int, compute: Callable[[], T]) -> T:
    if key is not None and (entry := key.find()) is not None:
        return entry.value
    value = compute()
    if key is not None:
        key.keep(value, size)
    return value


def _held_by(*nodes: Node) -> int:
    return _FACT_BYTES * sum(len(source.stored) for source in sources(*nodes))


class SharedMarkets(Markets):
    """Markets that runs on the same returns share."""

    def of(self, node: Node, *, is_bare: bool = False) -> Traded:
        if node.key not in self._traded:
            size = _held_by(node)
            key = _lazy_key(("market", node, is_bare), size)
            self._traded[node.key] = _shared(key, size, lambda: Traded(node, is_bare))
        return self._traded[node.key]


def markets_for(fill: str | None) -> Markets:
    """The markets of a run. Opens are no part of their returns' key, so a run that reads them shares none."""
    return Markets() if fill == "next_open" else SharedMarkets()


def _opens(target: Target, timing: Clock) -> list[Source]:
    return open_sources(*target.nodes) if timing.fill == "next_open" else []


def features(nodes: Sequence[Node], grid: Grid, dtype: str) -> Floats:
    """`read_matrix`, which computes only the columns that are new."""
    if not cache.has_room(len(grid) * len(nodes) * np.dtype(dtype).itemsize):
        return read_matrix(nodes, grid, dtype)
    rows = _Hasher()(grid)
    keys = [Key.of(("feature", node, rows, dtype), _Hasher()) for node in nodes]
    found = [None if key is None else key.find() for key in keys]
    new = [column for column, entry in enumerate(found) if entry is None]
    with cache.watched() as effects:
        made = read_matrix([nodes[column] for column in new], grid, dtype)
    for column, values in zip(new, made.T, strict=True):
        if (key := keys[column]) and not (key.has_user_code and (effects.drew or effects.warned)):
            key.keep(values.copy(), values.nbytes)
    if len(new) == len(nodes):
        return made
    matrix = np.empty((len(grid), len(nodes)), dtype)
    matrix[:, new] = made
    for column, entry in enumerate(found):
        if entry is not None:
            matrix[:, column] = entry.value
    return matrix


def outcome(target: Target, timing: Clock) -> Outcome:
    """The target's outcome with this timing, as `Outcome.kept` leaves it."""
    size = _held_by(*target.nodes) + _LABEL_BYTES * len(timing.grid)
    key = _lazy_key(("outcome", target, timing, _opens(target, timing)), size)
    if key is None:
        return target.outcome(timing).kept()
    # With markets of its own, so that it keeps alive none that a portfolio reads.
    kept = _shared(
        key, size, lambda: target.outcome(replace(timing, markets=markets_for(timing.fill))).kept()
    )
    return replace(kept, values=lambda day: kept.values(day).copy()).kept()


def labels(target: Target, timing: Clock, known: Outcome, fit_days: Days) -> Labels:
    """The labels that the fits on these days see of the target's outcome."""
    inputs, size = (
        ("labels", target, timing, _opens(target, timing), fit_days),
        _LABEL_BYTES * len(timing.grid),
    )
    return made(inputs, size, lambda: labels_of(known, target.nodes, fit_days))


def made(inputs: object, size: int, compute: Callable[[], T]) -> T:
    """A copy of what `compute` gives for these inputs, which is about `size` bytes of plain data."""
    key = Key.of(inputs, _Hasher()) if cache.has_room(size) else None
    if key is None:
        return compute()
    if (entry := key.find()) is not None:
        cache.warn_again(entry.warned)
        return pickle.loads(entry.value)
    with cache.watched() as effects:
        value = compute()
    if not effects.drew:
        key.keep(frozen := pickle.dumps(value), len(frozen), effects.warned)
    return value


def fits(walk_forward: Callable[..., T], model: object, rows: Rows, fit_days: Days, **settings: Any) -> T:
    """`walk_forward(model, rows, fit_days, **settings)`, unless the same fits have been made.

    Rows count by their values, however those came about. Large ones are looked up by a sample, and hashed
    whole only if that finds something, or if fitting took far longer than hashing will.
    """
    arrays = [rows.X, rows.day, *(getattr(rows.labels, part.name) for part in fields(rows.labels))]
    arrays += getattr(rows.index, "codes", [])
    key = _fits_key(walk_forward, model, rows, fit_days, settings, arrays)
    if key is None:
        return walk_forward(model, rows, fit_days, **settings)
    if (entry := key.find()) is not None and entry.value[0] == array_digest(arrays):
        cache.warn_again(entry.warned)
        _, frozen, code = entry.value
        return _Thawer(frozen, code, rows, fit_days, settings.get("window")).load()
    started = perf_counter()
    with cache.watched() as effects:
        run = walk_forward(model, rows, fit_days, **settings)
    if not effects.drew and rows.X.nbytes <= _FREE_TO_HASH + _HASHED_A_SECOND * (perf_counter() - started):
        with suppress(pickle.PicklingError, TypeError):
            frozen, code = _Freezer(rows).freeze(run)
            key.keep((array_digest(arrays), frozen, code), len(frozen), effects.warned)
    return run


def _fits_key(
    walk_forward: object, model: object, rows: Rows, days: Days, settings: dict[str, Any], arrays: list[Any]
) -> Key | None:
    from sklearn import get_config

    if not cache.has_room(8 * len(rows.day)):
        return None
    sample = array_digest(array[:: len(array) // _SAMPLED_ROWS + 1] for array in arrays)
    own: Any = rows.vintages
    history = own and (own.target, own.history.nodes)
    names = list(rows.columns), rows.members, list(getattr(rows.index, "levels", [rows.index]))
    bearing = {name: value for name, value in settings.items() if name not in ("label", "checkpoints")}
    return Key.of((walk_forward, model, sample, names, history, days, bearing, get_config()), _Hasher())


class _Freezer(pickle.Pickler):
    """Pickles a walk-forward without its rows, which the next run brings, and with code by reference."""

    def __init__(self, rows: Rows) -> None:
        self._stream, self._rows, self._code = BytesIO(), rows, list[object]()
        super().__init__(self._stream, pickle.HIGHEST_PROTOCOL)

    def freeze(self, run: object) -> tuple[bytes, list[object]]:
        self.dump(run)
        return self._stream.getvalue(), self._code

    def persistent_id(self, value: object) -> object:
        if isinstance(value, type | FunctionType):
            self._code.append(value)
            return len(self._code) - 1
        if isinstance(value, VintageRows):
            return "vintages"
        return "rows" if isinstance(value, Rows) and value.X is self._rows.X else None


class _Thawer(pickle.Unpickler):
    def __init__(self, frozen: bytes, code: list[object], rows: Rows, days: Days, window: int | None) -> None:
        super().__init__(BytesIO(frozen))
        self._code, self._rows, self._days, self._window = code, rows, days, window

    def persistent_load(self, name: Any) -> object:
        rows = self._rows
        if name == "vintages":
            return make_plan(rows, self._days, "regression", window=self._window).vintages
        if name == "rows":
            return rows if rows.vintages is None else replace(rows, vintages=None)
        return self._code[name]
