"""Moves of a price that are more likely a split or a change of unit than a return."""

import numpy as np

from quantml.clock.periods import Days, Floats, Mask

SUSPECTS = ("keep", "drop")
SPLITS = np.array([1.5, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 20, 25, 30, 35, 40, 50])
_UNITS = np.array([100, 1000])
_LEAST, _MOST = 0.03, 0.12  # how far the market may move on the day of a split, in logs
_STANDS_OUT = 6  # times the entity's median move


def large_moves(change: Floats) -> Days:
    """The rows whose return is large enough to be a split."""
    return np.flatnonzero((change < -0.3) | (change > 0.9))


def usual_moves(entity: Days, change: Floats, rows: Days) -> Floats:
    """For each of `rows`, the median size of its entity's other returns within 30 rows of it."""
    near = rows[:, None] + np.r_[-30:0, 1:31]
    is_own = (near >= 0) & (near < len(change)) & (entity.take(near, mode="clip") == entity[rows, None])
    sizes = np.sort(np.where(is_own, np.abs(change.take(near, mode="clip")), np.nan), axis=1)
    middle = np.maximum((~np.isnan(sizes)).sum(axis=1) - 1, 0) // 2
    return np.nan_to_num(sizes[np.arange(len(rows)), middle])


def is_split(change: Floats, usual: Floats, *, least: float = 0, within: float | None = None) -> Mask:
    """Which returns are a split's ratio, give or take an ordinary move of that asset.

    Stocks often lose a third, so a split of 3 for 2 must fit more closely. Only ratios from `least` up
    count. `within` sets the fit, in logs, in place of the ordinary move.
    """
    size = _size(change)
    slack = np.clip(3 * usual, _LEAST, _MOST)[:, None] * np.where(SPLITS < 2, 0.5, 1)
    fits = np.abs(size[:, None] - np.log(SPLITS)) < (within or slack) * (least <= SPLITS)
    return np.asarray(fits.any(axis=1) & (size > _STANDS_OUT * usual))


def is_change_of_unit(change: Floats) -> Mask:
    """Which returns are a factor of about 100 or 1,000, as between pence and pounds."""
    return np.asarray((np.abs(_size(change)[:, None] - np.log(_UNITS)) < 0.15).any(axis=1))


def describe_move(change: float) -> str:
    """A suspect return and what it looks like, to follow "moves by"."""
    ratios = np.append(SPLITS, _UNITS)
    ratio = ratios[np.abs(np.log(ratios) - abs(np.log1p(change))).argmin()]
    if ratio in _UNITS:
        return f"{change:+,.1%}, which looks like a {ratio:,g}-fold change of unit, as from pence to pounds"
    terms = ("3", "2") if ratio < 2 else (f"{ratio:g}", "1")
    return f"{change:+,.1%}, which looks like a split of {' for '.join(terms[:: 1 if change < 0 else -1])}"


def _size(change: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.abs(np.log1p(change))
