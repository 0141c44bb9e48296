"""What each fit trains on under `train_on="vintage"`.

1. Move the fit day's own row of features back a period of the target at a time, inside that day's vintage.
2. Move the period that it forecasts back likewise, and read the labels there from the same vintage.
3. Keep the last `window` rows that have a label, from the first on which the features have begun.
4. Leave out a block's members that are missing on the fit's own row or on the first of those rows.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from quantml.clock import periods
from quantml.clock.periods import NEVER, Days, Floats, Mask
from quantml.errors import InputError
from quantml.features.block import is_optional
from quantml.features.expressions import Node, sources
from quantml.features.grid import Grid
from quantml.features.labels import Clock
from quantml.features.past_rows import PastRows, past_rows
from quantml.features.targets import Ahead, Target
from quantml.features.traded import Markets
from quantml.features.whole_sample import common_start, warm_up
from quantml.walkforward.vintage_rows import VintageRows

_SPARE = 32  # more rows than are asked for are read, so that longer horizons share them


@dataclass(eq=False)
class FeatureHistory:
    """A study's features by name. The rows that were last read are kept for its other horizons."""

    nodes: dict[str, Node]
    _last: tuple[Days, int, PastRows] | None = None

    def rows(self, days: Days, freq: str, count: int) -> PastRows:
        """At least `count` rows back from each day."""
        if self._last is None or self._last[1] < count or not np.array_equal(self._last[0], days):
            count += _SPARE
            self._last = days, count, past_rows(list(self.nodes.values()), days, freq, count)
        return self._last[2]


@dataclass(eq=False)
class VintageTraining:
    """Makes the training rows of the fits on any days. With no features, they serve the benchmark."""

    target: Target
    history: FeatureHistory
    _made: dict[tuple[bytes, int | None], VintageRows] = field(default_factory=dict)

    def __call__(self, days: Days, window: int | None) -> VintageRows:
        if (key := (days.tobytes(), window)) not in self._made:
            self._made[key] = self._rows(days, window)
        return self._made[key]

    def _rows(self, days: Days, window: int | None) -> VintageRows:
        freq, labels = str(self.target.nodes[0].freq), _labels(self.target, days)
        delay = np.isnan(labels).argmin(axis=1)
        if window is not None:
            labels[np.cumsum(~np.isnan(labels), axis=1) > window] = np.nan
        labels = labels[:, : np.flatnonzero(~np.isnan(labels).all(axis=0)).max(initial=0) + 1]
        past = self.history.rows(days, freq, labels.shape[1] + warm_up(freq))
        optional = np.array([is_optional(node) for node in self.history.nodes.values()], bool)
        kept = np.ones((len(days), len(optional)), bool)
        for k, day in enumerate(days.tolist()):
            has_label = np.flatnonzero(~np.isnan(labels[k]))
            is_known = ~np.isnan(past.on(k, np.arange(has_label.max(initial=0) + 1 + warm_up(freq))))
            oldest = _oldest_step(is_known, optional, has_label, freq)
            labels[k, oldest + 1 :] = np.nan
            kept[k] = ~optional | (is_known[0] & is_known[oldest:].any(axis=0))
            if not oldest or (len(optional) and not kept[k].any()):
                raise self._no_rows(day, is_known, optional, has_label)
        return VintageRows(days, freq, past, labels, kept, optional, delay)

    def _no_rows(self, day: int, is_known: Mask, optional: Mask, has_label: Days) -> InputError:
        cause = f"{self.target.text} has no known outcome yet. Start later"
        if len(has_label):
            counts = np.where(optional & ~optional.all(), NEVER, is_known[has_label].sum(axis=0))
            cause = (
                f"{list(self.history.nodes)[counts.argmin()]!r} has no values to go with the known outcomes. "
                "Start later, leave it out, or use train_on='first_seen'"
            )
        return InputError(f"The vintage of {periods.day_text(day)} has no row to train on: {cause}.")


def _oldest_step(is_known: Mask, optional: Mask, has_label: Days, freq: str) -> int:
    """How far back the first training row lies, or 0. `is_known` is a matrix of step by feature."""
    is_complete = is_known[:, ~optional].all(axis=1)
    oldest = len(is_known) - 1 - common_start(is_known[::-1, optional & is_known[0]].T, freq)
    oldest = min(oldest, np.flatnonzero(is_complete).max(initial=0))
    return int(has_label[has_label <= oldest].max(initial=0))


def forecast_periods(target: Target, days: Days) -> Days:
    """The last day of the period that a decision on each day forecasts, or NEVER."""
    assert isinstance(target.window, Ahead)
    return target.window.ends(Grid.full(days, None), Markets())[:]


def _labels(target: Target, days: Days) -> Floats:
    """Day by step back: the label of the period that many before the day's own, as the day may use it."""
    assert isinstance(target.window, Ahead)
    window, freq = target.window, str(target.nodes[0].freq)
    ends = forecast_periods(target, days)
    own = periods.period_number(np.where(ends < NEVER, ends, days), freq)
    begins = min(source.facts.period.min(initial=days[0]) for source in sources(window.node))
    numbers = np.arange(min(int(periods.period_number(begins, freq)), int(own.min())), own.max() + 1)
    # One decision for each period, whose window ends with it.
    window = replace(window, n=max(window.n, 1), start="decision")
    grid = Grid.full(periods.period_end(numbers - window.n, freq).astype(np.int32), None)
    outcome = replace(target, window=window).outcome(Clock(grid, grid.days, days, None))
    usable_at, labels = outcome.usable_at, np.full((len(days), len(numbers)), np.nan)
    for k in np.flatnonzero(ends < NEVER):
        earlier = np.where(usable_at <= days[k], outcome.values(int(days[k])), np.nan)[: own[k] - numbers[0]]
        labels[k, 1 : len(earlier) + 1] = earlier[::-1]
    return labels
