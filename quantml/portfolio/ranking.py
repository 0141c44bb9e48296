"""Rules that compare the assets of a universe."""

from dataclasses import dataclass

import numpy as np

from quantml.clock.periods import Days, Floats, Mask
from quantml.errors import InputError, require_count
from quantml.inputs.values import Table
from quantml.portfolio.desk import Desk, Step
from quantml.portfolio.rule import Reads, Rule, like, read, require_on, shares, without_dust
from quantml.portfolio.side_inputs import Input
from quantml.portfolio.tables import matrix
from quantml.portfolio.weights import Sized
from quantml.tracebacks import entry_point

_THIN = 0.25  # of an equal part: less cash than this buys no new place, and is not worth spreading


@entry_point
@dataclass(frozen=True, eq=False)
class EqualWeight(Rule):
    """Hold every asset that has a forecast, in equal parts."""

    def _size(self, forecasts: Table) -> Sized:
        return Sized(like(forecasts, shares(~np.isnan(matrix(forecasts)))), forecasts.index[:0])


@entry_point
@dataclass(frozen=True, eq=False)
class TopN(Rule):
    """Hold the `n` highest forecasts in equal parts. Assets tied at the cut-off share the places left.

    Parameters
    ----------
    n : int
        The number of assets to hold.
    drop : int, optional
        Replace at most this many holdings at a decision, the worst first, and only by better ones. The
        others are left to drift, and the sales pay for the purchases in equal parts. An asset that leaves
        the universe is sold besides. A tie goes to the asset that is held, then to the earlier column.
    """

    n: int
    drop: int | None = None

    def __post_init__(self) -> None:
        require_count("n", self.n)
        if self.drop is not None:
            require_count("drop", self.drop, 0)

    @property
    def reads(self) -> Reads:
        return Reads.FORECASTS if self.drop is None else Reads.HOLDINGS

    def _size(self, forecasts: Table) -> Sized:
        scores = _cross_section(forecasts, self)
        weights, tied = _top(scores, scores, np.full((len(scores), 1), self.n))
        return Sized(like(forecasts, weights), forecasts.index[tied])

    def start(self, desk: Desk) -> Step:
        _cross_section(desk.forecasts(slice(0, 1)), self)

        def step(decision: int, held: Floats) -> Floats:
            kept, bought = self._members(desk.scores(decision), held > 0)
            weights = np.zeros(len(held))
            if not (count := len(kept) + len(bought)):
                return weights
            weights[kept] = held[kept]
            cash = 1 - weights.sum()
            is_growing = count > np.count_nonzero(held > 0)
            if desk.is_rescaled or (len(bought) and cash <= is_growing * _THIN * len(bought) / count):
                weights[kept] = weights[bought] = 1 / count
            elif len(bought):
                weights[bought] = cash / len(bought)
            elif abs(cash) > _THIN / count:
                weights /= weights.sum()
            return weights

        return step

    def _members(self, scores: Floats, is_held: Mask) -> tuple[Days, Days]:
        """The holdings to keep and the assets to buy."""
        drop = self.drop or 0
        ranked = np.lexsort((~is_held, -scores))[: np.isfinite(scores).sum()]
        is_old = is_held[ranked]
        pool = ranked[is_old | (np.cumsum(~is_old) <= self.n + drop - is_old.sum())]
        worst = pool[self.n :][is_held[pool[self.n :]]][::-1][:drop]
        kept = np.setdiff1d(ranked[is_old], worst)
        return kept, ranked[~is_old][: max(self.n - len(kept), 0)]


@entry_point
@dataclass(frozen=True, eq=False)
class LongOnly(Rule):
    """Hold the top quantile in equal parts.

    Parameters
    ----------
    quantiles : int
        The number of groups; 10 gives deciles.
    breakpoints : Feature or DataFrame, optional
        True for the assets that set the cut-off, such as those listed on the NYSE. By default all do.
    """

    quantiles: int = 10
    breakpoints: Input | None = None

    def __post_init__(self) -> None:
        require_count("quantiles", self.quantiles, 2)

    def _size(self, forecasts: Table) -> Sized:
        scores = reference = _cross_section(forecasts, self)
        if self.breakpoints is not None:
            reference = np.where(read(self.breakpoints, forecasts, "breakpoints") > 0, scores, np.nan)
            lacking = np.isnan(reference).all(axis=1) & ~np.isnan(scores).all(axis=1)
            require_on(lacking, forecasts, "breakpoints marks no asset that has a forecast")
        places = (np.isfinite(reference).sum(axis=1, keepdims=True) - 1) / self.quantiles
        weights, tied = self._legs(scores, reference, places)
        return Sized(like(forecasts, weights), forecasts.index[tied])

    def _legs(self, scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
        return _top(scores, reference, places)


@entry_point
@dataclass(frozen=True, eq=False)
class LongShort(LongOnly):
    """Hold 100% in the top quantile and -100% in the bottom one, each in equal parts.

    Parameters
    ----------
    quantiles, breakpoints
        As for `LongOnly`.
    """

    def _legs(self, scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
        long, tied_top = _top(scores, reference, places)
        short, tied_bottom = _top(-scores, -reference, places)
        return without_dust(long - short), tied_top | tied_bottom


@entry_point
@dataclass(frozen=True, eq=False)
class RankWeight(Rule):
    """Weights in proportion to rank less the mean rank, 100% long and 100% short. Ties share their rank."""

    def _size(self, forecasts: Table) -> Sized:
        _cross_section(forecasts, self)
        ranks = forecasts.rank(axis=1)
        centred = np.nan_to_num(matrix(ranks.sub(ranks.mean(axis=1), axis=0)))
        tied = ~centred.any(axis=1) & (ranks.count(axis=1).to_numpy() > 1)
        return Sized(like(forecasts, 2 * shares(np.abs(centred)) * np.sign(centred)), forecasts.index[tied])


def _cross_section(forecasts: Table, rule: Rule) -> Floats:
    if forecasts.ndim == 1:
        raise InputError(
            f"{type(rule).__name__} compares assets, but the forecasts are one series. Give a frame of "
            "dates by asset, or time one asset with Switch, Scale or MeanVariance."
        )
    return matrix(forecasts)


def _top(scores: Floats, reference: Floats, places: Floats) -> tuple[Floats, Mask]:
    """Equal weights above the cut-off that leaves `places` of the reference above it, and where ties split.

    A fraction of a place interpolates the cut-off, as a quantile does. If all scores are equal they say
    nothing, and nothing is held.
    """
    ranked = -np.sort(-reference, axis=1)
    count = np.isfinite(reference).sum(axis=1, keepdims=True)
    whole = np.clip(np.ceil(places), 1, np.maximum(count, 1)).astype(int)
    last_in = np.take_along_axis(ranked, whole - 1, axis=1)
    first_out = np.take_along_axis(ranked, np.minimum(whole, ranked.shape[1] - 1), axis=1)
    cut = np.fmin(first_out + np.clip(whole - places, 0, 1) * (last_in - first_out), last_in)
    above, level = (test.sum(axis=1, keepdims=True) for test in (reference > last_in, reference == last_in))
    share = (whole - above) / np.maximum(level, 1)
    tied = (share < 1) & (count > 0)
    members = np.where(scores == last_in, share, scores > cut)
    uninformative = tied & ((scores == last_in) | np.isnan(scores)).all(axis=1, keepdims=True)
    return shares(np.where(uninformative, 0, members)), tied[:, 0]
