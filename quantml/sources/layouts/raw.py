"""Which closes a file proves to be raw: the price quoted on the day, with no later split in it."""

from collections.abc import Callable

import numpy as np

from quantml.clock.periods import Floats, Mask
from quantml.facts.moves import SPLITS
from quantml.sources.layouts import bars, columns
from quantml.sources.layouts.records import Records
from quantml.sources.options import Options
from quantml.sources.pieces import MANY_SPLITS
from quantml.sources.table import key


def raw_rows(
    records: Records,
    header: list[str],
    close: str,
    changes: Callable[[], Floats],
    returns: Floats | None,
    options: Options,
) -> Mask:
    """Which rows belong to an entity whose close is raw. `changes` gives those of the close."""
    if options.kind in ("raw", "adjusted"):
        return np.full(len(records.period), options.kind == "raw")
    if key(close) in map(key, (*columns.RAW_CLOSES, "prc")) or bars.is_old_yahoo(records, header):
        return np.ones(len(records.period), bool)
    entity = np.cumsum(~records.follows) - 1
    if (splits := records.find(*columns.SPLITS)) is not None:
        votes = _follows_splits(records.values[splits], changes())
        verdict = np.bincount(entity, votes)
        # Yahoo's clients list splits beside an adjusted close, and write 0 or nothing where there is none.
        is_listed_daily = key(splits) != "stocksplits" and (records.values[splits] > 0).mean() > 0.5
        otherwise = votes.sum() > 0 if votes.any() else is_listed_daily
        return np.asarray(np.where(verdict == 0, otherwise, verdict > 0)[entity])
    if returns is None:
        return np.zeros(len(entity), bool)
    shown = (
        np.bincount(entity[_shows_a_split(records, close, changes, returns)], minlength=entity[-1] + 1) > 0
    )
    return np.asarray((shown | (shown.sum() >= MANY_SPLITS))[entity])


def _follows_splits(ratio: Floats, change: Floats) -> Floats:
    """By row: 1 where the close moves by a listed split, -1 where it ignores one, else 0."""
    rows = np.flatnonzero((ratio > 0) & ((ratio > 1.4) | (ratio < 0.7)) & ~np.isnan(change))
    move, votes = np.log1p(change[rows]), np.zeros(len(ratio))
    votes[rows] = np.where(np.abs(move + np.log(ratio[rows])) < np.abs(move), 1, -1)
    return votes


def _shows_a_split(
    records: Records, close: str, changes: Callable[[], Floats], returns: Floats
) -> np.ndarray:
    """The rows at which the close parts from the total return by a split's ratio."""
    with np.errstate(all="ignore"):
        if (adjusted := records.find(*columns.ADJUSTED)) is None:
            jumps = (1 + returns) / (1 + changes())
        else:  # what is left at an entity's last row comes of a split after the file's end
            factor = records.values[close] / records.values[adjusted]
            if np.fmin.reduce(factor) > 0.87 and np.fmax.reduce(factor) < 1.15:
                return np.empty(0, np.intp)
            jumps = factor / np.roll(np.where(records.follows, factor, 1), -1)
        rows = np.flatnonzero((jumps > 1.35) | (jumps < 0.75))
        # Years of later dividends add up to any ratio, so at a last row only an exact one counts.
        slack = np.where(np.roll(records.follows, -1)[rows] | (adjusted is None), 0.002, 1e-5)
        misses = np.abs(np.abs(np.log(jumps[rows]))[:, None] - np.log(SPLITS))
        return rows[misses.min(axis=1) < slack]
