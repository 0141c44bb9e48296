"""A portfolio's convex program, compiled once by cvxpy and solved again with each decision's numbers.

Every number is a parameter. The arrays are padded with assets that are held at zero, so that a universe
which changes a little needs no new program.

An answer often holds few of a large universe. So the program is first solved on the assets that are held
or look best. Its dual values then price the others, and any that would improve the answer join for another
round. When none would, the answer is that of the whole problem. If a part cannot meet the limits, it doubles.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.errors import InputError
from quantml.portfolio.covariance import Risk

_FAR = 100.0  # times wealth: stands for no bound
_FIRST = 60  # assets with the best forecasts on each side, which the first round tries
_MOST_TRIED = 0.6  # of the assets; beyond it, more rounds would cost more than trying them all
_BY_ASSET = ("gain", "low", "high", "rows", "loadings", "specific")  # and the `centre` or `own` of each term
_MANY_FACTORS = 40
_TIE = 1e-6  # an asset this close to being worth buying joins too
_SETTINGS = {
    "tol_gap_abs": 1e-9,
    "tol_gap_rel": 1e-9,
    "direct_solve_method": "qdldl",  # twice as fast here
    "input_sparse_dropzeros": True,
}


class Box(NamedTuple):
    """Bounds on `rows @ w`, or without `rows` on each weight."""

    rows: Floats | None
    low: Floats | float
    high: Floats | float


class Ball(NamedTuple):
    """A limit on the distance of the weights from `centre`, as a sum of absolute values or a volatility."""

    norm: Literal["sum", "risk"]
    centre: Floats
    radius: float


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise gain @ w - penalty * |w - held| - aversion / 2 * variance(w - centre), within named limits."""

    gain: Floats
    held: Floats
    penalty: float
    centre: Floats
    aversion: float
    risk: Risk | None
    limits: dict[str, Box | Ball]


class Solver:
    """Solves one problem after another, and keeps a compiled program for each form that they take."""

    def __init__(self) -> None:
        self._programs: dict[tuple[tuple[str, tuple[int, ...]], ...], _Program] = {}

    def solve(self, problem: Problem) -> Floats | None:
        """Return the best weights, or None if none meet the limits."""
        values, count = dict(_numbers(problem)), _FIRST
        tried = _first_tried(values, count)
        while True:
            tried |= tried.mean() > _MOST_TRIED
            values = _rotated(values, tried)
            part = _part(values, tried)
            program = self._program(part)
            if (found := program.solve(part, is_whole=bool(tried.all()))) is None:
                if tried.all():
                    return None
                count = 2 * max(count, tried.sum())
                tried |= _first_tried(values, count) | (count >= len(tried))
                continue
            worth = np.where(tried, -np.inf, program.marginal_gains(values))
            if not (joining := np.count_nonzero(worth > -_TIE)):
                weights = np.zeros(len(tried))
                weights[tried] = found[: tried.sum()]
                return weights
            tried[np.argsort(-worth)[: min(joining, tried.sum() // 2 + 1)]] = True

    def _program(self, values: dict[str, Any]) -> "_Program":
        form = tuple((name, tuple(map(_with_room, np.shape(value)))) for name, value in values.items())
        if form not in self._programs:
            self._programs[form] = _Program(dict(form))
        return self._programs[form]

    def at_odds(self, problem: Problem) -> list[str]:
        """Return limits that cannot all be met, though they could be without any one of them."""
        limits = dict(problem.limits)
        for name in reversed(problem.limits):
            others = {other: limit for other, limit in limits.items() if other != name}
            if self.solve(replace(problem, gain=0 * problem.gain, aversion=0, limits=others)) is None:
                limits = others
        return list(limits)


def _with_room(size: int) -> int:
    """A size rounded up by at most an eighth, so that similar sizes share a program."""
    step = 1 << max(size.bit_length() - 4, 0)
    return -(-size // step) * step


def _first_tried(values: dict[str, Any], count: int) -> Mask:
    """The assets that look best or riskiest to leave out, and all for which zero is barred or costly."""
    centres = [centre != 0 for name, centre in values.items() if name.endswith("centre")]
    tried = np.any([values["low"] > 0, values["high"] < 0, *centres], axis=0)
    for own in (np.abs(own) for name, own in values.items() if name.endswith(" own")):
        tried[np.argsort(-own)[: min(count, np.count_nonzero(own))]] = True
    for side, room in ((1, values["high"]), (-1, -values["low"])):
        best = np.argsort(-side * values["gain"])
        best = best[room[best] > 0]
        enough = np.searchsorted(np.cumsum(room[best]), 1.5)  # to spend wealth, and more
        tried[best[: max(count, enough)]] = True
    return tried | (not tried.any())


def _rotated(values: dict[str, Any], tried: Mask) -> dict[str, Any]:
    """The same risk on other factors, which make the tried assets' loadings a triangle: it has more zeros."""
    if "loadings" not in values or len(values["loadings"]) < _MANY_FACTORS:
        return values
    turn = np.linalg.qr(values["loadings"][:, tried], mode="complete")[0].T
    return values | {name: turn @ values[name] for name in values if name.endswith(("loadings", "exposure"))}


def _part(values: dict[str, Any], tried: Mask) -> dict[str, Any]:
    """The values for the tried assets. The own risk of leaving out the others is one number."""
    by_asset = (name for name in values if name in _BY_ASSET or name.endswith(("centre", "own")))
    part = values | {name: values[name][..., tried] for name in by_asset}
    if len(values.get("loadings", ())) >= _MANY_FACTORS:
        part["loadings"] = np.triu(part["loadings"])  # the rest is rounding error
    owns = (name for name in values if name.endswith(" own"))
    return part | {f"{name} left": [np.linalg.norm(values[name][~tried])] for name in owns}


def _numbers(problem: Problem) -> Iterator[tuple[str, Any]]:
    """The values of the program's parameters. Their names say which terms it has."""
    width, risk = len(problem.gain), problem.risk
    unit = max(np.abs(problem.gain).max(), problem.penalty) or 1  # the solver's tolerances are absolute
    yield "gain", problem.gain / unit
    boxes = [limit for limit in problem.limits.values() if isinstance(limit, Box)]
    own = [Box(None, -_FAR, _FAR), *(box for box in boxes if box.rows is None)]
    yield "low", np.max([np.broadcast_to(box.low, width) for box in own], axis=0)
    yield "high", np.min([np.broadcast_to(box.high, width) for box in own], axis=0)
    if sums := [(box.rows, box) for box in boxes if box.rows is not None]:
        yield "rows", np.vstack([rows for rows, _ in sums])
        yield "rows low", np.concatenate([np.broadcast_to(box.low, len(rows)) for rows, box in sums])
        yield "rows high", np.concatenate([np.broadcast_to(box.high, len(rows)) for rows, box in sums])
    terms = [("limit", limit) for limit in problem.limits.values() if isinstance(limit, Ball)]
    terms += [("cost", Ball("sum", problem.held, problem.penalty / unit))] * bool(problem.penalty)
    terms += [("cost", Ball("risk", problem.centre, problem.aversion / 2 / unit))] * bool(problem.aversion)
    for number, (role, (norm, centre, size)) in enumerate(terms):
        yield f"{number} {norm} {role}", size
        if norm == "sum" or risk is None:
            yield f"{number} centre", centre
            continue
        yield "loadings", risk.loadings
        yield f"{number} exposure", risk.loadings @ centre
        if risk.specific.any():
            yield "specific", np.sqrt(risk.specific)
            yield f"{number} own", np.sqrt(risk.specific) * centre


class _Program:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        import cvxpy as cp  # an extra, and slow to import

        self.given = given = {
            name: cp.Parameter(shape, nonneg=name.endswith("cost")) for name, shape in shapes.items()
        }
        self.weights = w = cp.Variable(given["gain"].shape)
        gain, limits = given["gain"] @ w, [w >= given["low"], w <= given["high"]]
        links: dict[str, Any] = {}  # the constraints that tie the assets together
        self.links = links
        if "rows" in given:
            links["floor"] = given["rows"] @ w >= given["rows low"]
            links["ceiling"] = given["rows"] @ w <= given["rows high"]
        if "loadings" in given:
            exposure = cp.Variable(given["loadings"].shape[0])
            links["exposure"] = exposure == given["loadings"] @ w
        for name in (name for name in given if name.endswith(("limit", "cost"))):
            number, norm, role = name.split()
            if norm == "sum":
                size, gap = cp.Variable(w.shape), w - given[f"{number} centre"]
                limits += [size >= gap, size >= -gap]
                measure = cp.sum(size)
            else:
                gap = exposure - given[f"{number} exposure"]
                if "specific" in given:
                    own = cp.multiply(given["specific"], w) - given[f"{number} own"]
                    gap = cp.hstack([gap, own, given[f"{number} own left"]])
                if role == "limit":
                    measure = cp.norm(gap)
                else:  # cvxpy compiles once only if no parameter multiplies another
                    free = cp.Variable(gap.shape)
                    limits.append(free == gap)
                    measure = cp.sum_squares(free)
            if role == "limit":
                links[name] = measure <= given[name]
            else:
                gain -= given[name] * measure
        self.problem = cp.Problem(cp.Maximize(gain), [*limits, *links.values()])

    def marginal_gains(self, values: dict[str, Any]) -> Floats:
        """At the last answer, the most that a first unit of each asset left out would add."""
        gains, toll = values["gain"], sum(size for name, size in values.items() if name.endswith("sum cost"))
        for name, link in self.links.items():
            if name.endswith("sum limit"):
                toll += link.dual_value
            elif not name.endswith("limit"):
                rows = values["loadings" if name == "exposure" else "rows"]
                gains = gains + (-1 if name == "ceiling" else 1) * link.dual_value[: len(rows)] @ rows
        for name in (name for name in values if "specific" in values and " risk " in name):
            size = values[name]  # a first unit takes back some of the own risk of leaving the asset out
            price = self.links[name].dual_value / max(size, _TIE) if name in self.links else 2 * size
            gains = gains + price * values["specific"] * values[f"{name.split()[0]} own"]
        buying, shorting = np.where([values["high"] > 0, values["low"] < 0], [gains, -gains], -np.inf)
        return np.maximum(buying, shorting) - toll

    def solve(self, values: dict[str, Any], *, is_whole: bool) -> Floats | None:
        """Return None if no weights meet the limits, or if the solver fails on a part of the assets."""
        from cvxpy import SolverError

        for name, value in values.items():
            padded = np.zeros(self.given[name].shape)
            padded[tuple(map(slice, np.shape(value)))] = value
            self.given[name].value = padded
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the status is read below
                self.problem.solve("CLARABEL", warm_start=False, **_SETTINGS)
            status = self.problem.status
        except SolverError:
            status = "a numerical error"
        if status.startswith("infeasible") or not (is_whole or status == "optimal"):
            return None
        if not status.startswith("optimal"):
            raise InputError(
                f"The solver of Optimize stopped with {status}. Loosen limits that leave almost no room, or "
                "bring the forecasts and the penalties to like sizes."
            )
        return np.asarray(self.weights.value)
