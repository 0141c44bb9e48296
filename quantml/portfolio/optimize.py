"""`Optimize`: the weights that earn the highest forecast within limits."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantml.clock.periods import Days, Floats
from quantml.errors import InputError, require_choice, require_count
from quantml.inputs.values import require_number
from quantml.portfolio.covariance import Covariance, Risk, as_covariance
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.groups import group_reader
from quantml.portfolio.program import Ball, Box, Problem, Solver
from quantml.portfolio.rule import Reads, StepRule
from quantml.portfolio.side_inputs import Input
from quantml.tracebacks import entry_point

Range: TypeAlias = float | tuple[float, float]
_WINDOWS = {"D": 252, "W": 156}  # and 60 for slower returns
_DUST = 1e-7  # a weight or a trade that is only the solver's error
_HELD = "Decisions at which no weights met the limits of Optimize, so that nothing was traded"
_IMPUTED = "Decisions at which Optimize gave an asset with too few returns the risk of a typical one"


@entry_point
@dataclass(frozen=True, eq=False)
class Optimize(StepRule):
    """Maximise forecast return, less penalties on variance and on trading, within limits. Needs cvxpy.

    The objective is `forecasts @ w - risk_aversion / 2 * variance - turnover_penalty * sum(|w - held|)`.
    An asset with no forecast is sold, or held at its benchmark weight if any limit refers to the benchmark.
    A limit given as one number x runs from -x to x; a pair is (least, greatest).

    Parameters
    ----------
    risk_aversion : float
        The penalty on variance over `horizon` periods. If any limit refers to the benchmark, it is the
        variance of the return over the benchmark's.
    turnover_penalty : float
        The penalty on each unit bought or sold from the drifted book, in the units of the forecasts. An
        empty book counts as holding the benchmark, if any limit refers to that.
    market_neutral : bool
        Whether longs and shorts cancel. Otherwise the weights add up to 1.
    long_only : bool, optional
        By default, true unless `market_neutral`, or `position` is a pair that starts below zero.
    net : float or (float, float), optional
        Another sum of the weights, or a range for it: (0, 1) allows cash.
    leverage : float, optional
        The greatest sum of absolute weights; 2 by default if shorts are allowed.
    position, active : float or (float, float), optional
        The limit on each weight, and on each weight less the benchmark's.
    groups : dict, Series, DataFrame or Feature, optional
        Each asset's group, such as its sector, as known at each decision.
    group_weight, group_active : float, (float, float) or dict, optional
        The limit on each group's net weight, and on that less the benchmark's. A dict gives it by group.
    volatility, tracking_error : float, optional
        The greatest yearly standard deviation of the return, and of the return over the benchmark's.
    turnover : float, optional
        The most that one decision may buy plus sell. The first purchase from cash is exempt.
    covariance : {"ledoit_wolf", "sample", "exponential", "factor"} or Covariance
    window : int, optional
        The periods of returns to estimate from: by default 252 days, 156 weeks or 60 slower ones.
    horizon : float
        The number of periods of the portfolio's returns that a forecast spans.
    infeasible : {"raise", "hold"}
        What to do at a decision where no weights meet the limits.
    """

    risk_aversion: float = 0.0
    _: KW_ONLY
    turnover_penalty: float = 0.0
    market_neutral: bool = False
    long_only: bool | None = None
    net: Range | None = None
    leverage: float | None = None
    position: Range | None = None
    active: Range | None = None
    groups: Mapping[Any, Hashable] | Input | None = None
    group_weight: Range | Mapping[Any, Range] | None = None
    group_active: Range | Mapping[Any, Range] | None = None
    volatility: float | None = None
    tracking_error: float | None = None
    turnover: float | None = None
    covariance: str | Covariance = "ledoit_wolf"
    window: int | None = None
    horizon: float = 1
    infeasible: str = "raise"

    def __post_init__(self) -> None:
        if find_spec("cvxpy") is None:
            raise InputError("Optimize needs cvxpy, which is an extra. Install it with `pip install cvxpy`.")
        for name in ("risk_aversion", "turnover_penalty", "horizon"):
            require_number(name, getattr(self, name), 0)
        for name in ("leverage", "turnover", "volatility", "tracking_error"):
            if getattr(self, name) is not None:
                require_number(
                    name, getattr(self, name), 0, np.inf if name in ("leverage", "turnover") else 1
                )
        for name in ("position", "active", "group_weight", "group_active"):
            limit = getattr(self, name)
            for one in limit.values() if isinstance(limit, Mapping) and "group" in name else [limit]:
                _range(one, name)
        _range((self.net, self.net) if np.isscalar(self.net) else self.net, "net")
        if (self.groups is None) != (self.group_weight is None and self.group_active is None):
            raise InputError(
                "groups= works together with group_weight= or group_active=. Give both or neither."
            )
        if self.market_neutral and (self.long_only or self.net is not None):
            raise InputError("market_neutral=True means shorts and net=0. Leave out long_only= and net=.")
        if self.window is not None:
            require_count("window", self.window, 2)
        as_covariance(self.covariance)
        require_choice("infeasible", self.infeasible, ("raise", "hold"))

    @property
    def is_relative(self) -> bool:
        """Whether any limit refers to the benchmark."""
        return any(limit is not None for limit in (self.active, self.group_active, self.tracking_error))

    @property
    def reads(self) -> Reads:
        is_free = not self.turnover_penalty and self.turnover is None and self.infeasible == "raise"
        return Reads.MARKET if is_free else Reads.HOLDINGS

    def start(self, desk: Desk) -> Step:
        if desk.forecasts(slice(0, 1)).ndim == 1 and not desk.is_lone:
            raise InputError("Optimize needs a forecast for each asset, but the forecasts are one series.")
        return _Run(self, desk, Solver()).step


@dataclass(frozen=True, eq=False)
class _Run:
    rule: Optimize
    desk: Desk
    solver: Solver

    def step(self, decision: int, held: Floats) -> Floats:
        scores, weights = self.desk.scores(decision), np.zeros(len(held))
        index = self._benchmark(decision) if self.rule.is_relative else weights.copy()
        if not len(assets := np.flatnonzero(~np.isnan(scores) | (index != 0))):
            return weights
        problem = self._problem(decision, assets, scores[assets], held, index)
        if (found := self.solver.solve(problem)) is not None:
            found = np.where(np.abs(found - held[assets]) < _DUST, held[assets], found)
            weights[assets] = np.where(np.abs(found) < _DUST, 0, found)
            return weights
        if self.rule.infeasible == "hold":
            self.desk.notes[_HELD] += 1
            return held
        raise self.desk.refusal(
            decision,
            f"no weights in {len(assets):,} assets meet all of {', '.join(self.solver.at_odds(problem))}. "
            "Loosen one of these, or pass infeasible='hold' to trade nothing on such dates.",
        )

    def _problem(self, decision: int, assets: Days, scores: Floats, held: Floats, index: Floats) -> Problem:
        rule, own = self.rule, index[assets]
        start = held if held.any() else index
        balls = {}
        if (leverage := 2 if rule.leverage is None and not self._is_long else rule.leverage) is not None:
            balls[f"leverage={leverage:g}"] = Ball("sum", np.zeros(len(own)), leverage)
        if rule.turnover is not None and held.any():
            left = rule.turnover - np.abs(np.delete(held, assets)).sum()  # after the forced sales
            balls[f"turnover={rule.turnover:g}"] = Ball("sum", held[assets], left)
        risk, aversion = None, 0.0
        if rule.risk_aversion or rule.volatility is not None or rule.tracking_error is not None:
            risk, per_year = self._yearly_risk(decision, assets)
            aversion = rule.risk_aversion * rule.horizon / per_year
        for name, centre in (("volatility", np.zeros(len(own))), ("tracking_error", own)):
            if (limit := getattr(rule, name)) is not None:
                balls[f"{name}={limit:g}"] = Ball("risk", centre, limit)
        limits = self._positions(scores, own) | self._sums(decision, assets, own) | balls
        return Problem(
            np.nan_to_num(scores), start[assets], rule.turnover_penalty, own, aversion, risk, limits
        )

    def _positions(self, scores: Floats, index: Floats) -> dict[str, Box]:
        rule, boxes = self.rule, {}
        if self._is_long:
            boxes["long_only=True"] = Box(None, 0, np.inf)
        if rule.position is not None:
            boxes[f"position={rule.position}"] = Box(None, *_range(rule.position))
        if rule.active is not None:
            boxes[f"active={rule.active}"] = Box(None, *(index + bound for bound in _range(rule.active)))
        if (is_blank := np.isnan(scores)).any():
            bounds = (np.where(is_blank, index, bound) for bound in (-np.inf, np.inf))
            boxes["the benchmark's weight in assets with no forecast"] = Box(None, *bounds)
        return boxes

    def _sums(self, decision: int, assets: Days, index: Floats) -> dict[str, Box]:
        rule = self.rule
        net = int(not rule.market_neutral) if rule.net is None else rule.net
        boxes = {f"net={net}": Box(np.ones((1, len(assets))), *np.broadcast_to(net, 2))}
        if rule.groups is None:
            return boxes
        labels = self._groups(decision)[assets]
        codes, names = pd.factorize(labels)
        if (codes < 0).any():
            asset = self.desk.assets[assets].tolist()[codes.argmin()]
            raise self.desk.refusal(decision, f"groups= has no group for {asset!r}. Give every asset one.")
        for name in ("group_weight", "group_active"):
            if (limit := getattr(rule, name)) is None:
                continue
            limits = limit if isinstance(limit, Mapping) else dict.fromkeys(names, limit)
            members = np.array([labels == group for group in limits], float)
            if not members.any():
                raise self.desk.refusal(decision, f"{name}= names none of its groups, such as {names[0]!r}.")
            self.desk.notes[f"Decisions at which a group named in {name}= had no assets"] += not members.any(
                axis=1
            ).all()
            bounds = np.transpose([_range(one) for one in limits.values()])
            boxes[f"{name}={limit}"] = Box(members, *(bounds + (name == "group_active") * members @ index))
        return boxes

    def _yearly_risk(self, decision: int, assets: Days) -> tuple[Risk, float]:
        desk = self.desk
        recent = desk.window(decision, self.rule.window or _WINDOWS.get(desk.data.freq[0], 60))
        per_year = recent.per_year
        risk = as_covariance(self.rule.covariance).estimate(recent.values[:, assets] * np.sqrt(per_year))
        if not risk.is_known.any():
            raise desk.refusal(decision, "no asset has returns for half the window. Start later.")
        desk.notes[_IMPUTED] += not risk.is_known.all()
        return risk.imputed(), per_year

    @property
    def _is_long(self) -> bool:
        """A negative least position asks for shorts as plainly as long_only=False does."""
        rule = self.rule
        if rule.long_only is not None:
            return rule.long_only
        return not (rule.market_neutral or (isinstance(rule.position, tuple | list) and rule.position[0] < 0))

    @cached_property
    def _benchmark(self) -> Callable[[int], Floats]:
        return self.desk.rows(self.desk.benchmark(), "benchmark")

    @cached_property
    def _groups(self) -> Callable[[int], np.ndarray]:
        return group_reader(self.rule.groups, self.desk.days, self.desk.assets)


def _range(limit: Any, name: str = "") -> tuple[float, float]:
    """The least and the greatest value that a limit allows."""
    if limit is None:
        return -np.inf, np.inf
    if not isinstance(limit, tuple | list):
        require_number(name, limit, 0)
        return -limit, limit
    if len(limit) != 2:
        raise InputError(f"{name} must be a number or a pair such as (0, 0.05), not {limit!r}.")
    require_number(f"The lower bound of {name}", limit[0])
    require_number(f"The upper bound of {name}", limit[1], limit[0])
    return limit[0], limit[1]
