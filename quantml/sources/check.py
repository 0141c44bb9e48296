"""A health check of stored facts: what a careful researcher looks at before trusting a data set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantml.clock import periods
from quantml.clock.calendar import TradingCalendar
from quantml.clock.periods import NEVER, Days, Floats
from quantml.facts.gaps import open_joints
from quantml.facts.quotes import Quotes
from quantml.facts.releases import NEAR_THE_JOINT, shows_rebasing
from quantml.facts.table import Facts, same_as_previous
from quantml.sources.faults import early_faults
from quantml.text import text_table

_STALE_RUN = {"D": 10, "W": 8, "B": 8, "M": 12, "Q": 8, "S": 6, "Y": 5}
_LONGEST_HOLIDAY = 5  # days from one close to the next
_JUMP_DEVIATIONS = 10
_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What `check` found; `str` gives the report. All but `revisions` describe the latest vintage.

    coverage: by year, the count of `values` and, for a panel, of `entities`, `entries` and `exits`.
    gaps: periods missing between `after` and `before`, longest first. Daily gaps count weekdays.
    stale: runs of one `value` from `first` to `last`, longest first.
    jumps: returns, or else changes, over 10 robust deviations from their entity's median, largest first.
    revisions: the `first` and `latest` value of each revised period, largest `change` first. A change of
        base year is no revision, so `first` is put on the latest base.
    thin_days: the days on which almost none of a daily panel is quoted, and how many `entities` are.
    joints: where two imported files could not be joined. The move into `period` is unknown.
    faults: signs that an earlier release stored something wrongly, each with its remedy.
    survivors_only: whether this is a panel from which nobody ever leaves.

    For a panel, gaps, stale, jumps, revisions and joints have an `entity` column.
    """

    summary: str
    coverage: pd.DataFrame
    gaps: pd.DataFrame
    stale: pd.DataFrame
    jumps: pd.DataFrame
    revisions: pd.DataFrame
    thin_days: pd.DataFrame
    survivors_only: bool
    joints: pd.DataFrame
    faults: tuple[str, ...]

    def __repr__(self) -> str:
        sizes = self.revisions["change"].abs()
        parts = [
            self.summary,
            f"Coverage by year\n{_table(self.coverage.reset_index())}",
            _section("Gaps", self.gaps),
            _section("Stale runs", self.stale),
            _section("Suspicious jumps", self.jumps),
            _section("Revisions", self.revisions, f" periods, by {sizes.median():.4g} at the median"),
        ]
        if len(self.thin_days):
            parts.append(_section("Thin days", self.thin_days, ", which are no trading days for the rest"))
        if len(self.joints):
            parts.append(
                _section("Open joints", self.joints, ", where the move between two files is unknown")
                + "\nA holding stops at each. Import a file that covers the gap and a day on either side."
            )
        if self.faults:
            parts.append(
                "\n".join(
                    [
                        "Stored by an earlier quantml, which checked less:",
                        *(f"- {one}" for one in self.faults),
                    ]
                )
            )
        if self.survivors_only:
            parts.append(
                "Survivorship: nobody ever dies or leaves in this panel. If it holds firms, they were "
                "probably chosen for having survived, which flatters any backtest."
            )
        elif "exits" in self.coverage:
            parts.append(f"Survivorship: {self.coverage['exits'].sum():,} exits before the data ends.")
        return "\n\n".join(parts)


def _table(frame: pd.DataFrame) -> str:
    """Floats get six digits. Whole numbers, which may be years or ids, are written in full."""
    formats = {name: ".6g" if column.dtype.kind == "f" else ".0f" for name, column in frame.items()}
    return text_table(frame, formats, width=None, max_chars=None, index=False)


def _section(title: str, frame: pd.DataFrame, detail: str = "") -> str:
    if frame.empty:
        return f"{title}: none"
    shown = _table(frame.head(_SHOWN))
    return f"{title}: {len(frame):,}{detail}{'; the largest' * (len(frame) > _SHOWN)}\n{shown}"


def check(name: str, facts: Facts, *, is_early: bool = False) -> Check:
    """Coverage by year, gaps, stale runs, suspicious jumps, revisions and missing deaths."""
    latest = facts.take(facts.in_force(NEVER))
    # A state is stored only where it changes, so it has no gaps, runs or jumps.
    moving = latest.take(np.full(len(latest), facts.info.kind not in ("membership", "state")))
    coverage = _coverage(latest)
    lasting = len(latest) > 0 and np.ptp(latest.period) > 365
    survivors_only = bool(facts.width > 1 and lasting and not coverage["exits"].any())
    return Check(
        _summary(name, facts),
        coverage,
        _gaps(moving),
        _stale(moving),
        _jumps(moving),
        _revisions(facts),
        _thin_days(moving),
        survivors_only,
        _joints(facts),
        tuple(early_faults(name, facts)) if is_early and len(facts) else (),
    )


def _joints(facts: Facts) -> pd.DataFrame:
    entity, period = open_joints(facts)
    ids = {} if facts.entities is None else {"entity": facts.entities.take(entity)}
    return pd.DataFrame({**ids, "period": periods.to_periods(period, facts.freq)})


def _summary(name: str, facts: Facts) -> str:
    if not len(facts):
        return f"{name} holds no values."
    width = "" if facts.entities is None else f" for {facts.width:,} entities"
    first, last = (periods.period_text(day, facts.freq) for day in (facts.period.min(), facts.period.max()))
    line = (
        f"{name}: {periods.freq_name(facts.freq)} {facts.info.kind}{width}, {first} to {last}, "
        f"first known {periods.day_text(facts.known_at.min())} (timing: {facts.info.timing})."
    )
    return "\n".join([line, *facts.info.notes])


def _coverage(facts: Facts) -> pd.DataFrame:
    year = pd.Series(periods.period_number(facts.period, "Y") + 1970, name="year")
    columns = {"values": year.value_counts()}
    if facts.entities is not None and facts.info.kind == "membership":
        steps = facts.value - np.where(same_as_previous(facts.entity), np.roll(facts.value, 1), 0)
        columns = {"entries": year[steps > 0].value_counts(), "exits": year[steps < 0].value_counts()}
    elif facts.entities is not None:
        first = ~same_as_previous(facts.entity)
        ended = facts.period < facts.period.max(initial=-NEVER) - periods.max_age(facts.freq)
        columns |= {
            "entities": year[first | ~same_as_previous(year.to_numpy())].value_counts(),
            "entries": year[first].value_counts(),
            "exits": year[np.roll(first, -1) & ended].value_counts(),
        }
    years = pd.RangeIndex(*((year.min(), year.max() + 1) if len(year) else (0,)), name="year")
    return pd.DataFrame(columns).reindex(years).fillna(0).astype(int)


def _frame(facts: Facts, rows: Days, size: Floats | Days, **columns: object) -> pd.DataFrame:
    """These columns beside the entities of `rows`, largest `size` first."""
    entity = {} if facts.entities is None else {"entity": facts.entities.take(facts.entity[rows])}
    order = np.argsort(-np.abs(size), kind="stable")
    return pd.DataFrame({**entity, **columns}).iloc[order].reset_index(drop=True)


def _periods(facts: Facts, rows: Days) -> pd.PeriodIndex:
    return periods.to_periods(facts.period[rows], facts.freq)


def _gaps(facts: Facts) -> pd.DataFrame:
    steps = np.diff(periods.period_number(facts.period, facts.freq))
    rows = np.flatnonzero(same_as_previous(facts.entity)[1:] & (steps > 1))
    missing = steps[rows] - 1
    if facts.freq == "D":
        busy = Quotes(facts).main_days
        days, week = facts.period.astype("datetime64[D]"), TradingCalendar.from_days(busy).weekmask
        missing = np.busday_count(days[rows] + np.timedelta64(1, "D"), days[rows + 1], week)
        # A short break is a holiday, unless most of a panel traded through it.
        skipped = np.searchsorted(busy, facts.period[rows + 1]) > np.searchsorted(
            busy, facts.period[rows], "right"
        )
        real = (missing > 0) & (skipped | (steps[rows] > _LONGEST_HOLIDAY))
        rows, missing = rows[real], missing[real]
    return _frame(
        facts, rows, missing, after=_periods(facts, rows), before=_periods(facts, rows + 1), missing=missing
    )


def _thin_days(facts: Facts) -> pd.DataFrame:
    days = Quotes(facts).thin_days if facts.freq == "D" else np.empty(0, int)
    counts = np.unique(facts.period[np.isin(facts.period, days)], return_counts=True)[1]
    return pd.DataFrame({"day": periods.to_periods(days, "D"), "entities": counts})


def _stale(facts: Facts) -> pd.DataFrame:
    starts = np.flatnonzero(~(same_as_previous(facts.entity) & same_as_previous(facts.value)))
    lengths = np.diff(starts, append=len(facts))
    long = lengths >= _STALE_RUN[facts.freq[0]]
    rows, lengths = starts[long], lengths[long]
    first, last = _periods(facts, rows), _periods(facts, rows + lengths - 1)
    return _frame(facts, rows, lengths, first=first, last=last, length=lengths, value=facts.value[rows])


def _jumps(facts: Facts) -> pd.DataFrame:
    moves = pd.Series(facts.value)
    if facts.info.kind != "returns":  # levels that stay positive move in proportion
        moves = (np.log(moves) if (moves > 0).all() else moves).diff().where(same_as_previous(facts.entity))
    distance = (moves - moves.groupby(facts.entity).transform("median")).abs()
    usual = 1.4826 * distance.where(distance > 0).groupby(facts.entity).transform("median")
    deviations = (distance / usual).to_numpy()
    rows = np.flatnonzero(deviations > _JUMP_DEVIATIONS)
    before = {} if facts.info.kind == "returns" else {"previous": facts.value[rows - 1]}
    columns = {"period": _periods(facts, rows), **before, "value": facts.value[rows]}
    return _frame(facts, rows, deviations[rows], **columns, deviations=deviations[rows].round(1))


def _revisions(facts: Facts) -> pd.DataFrame:
    valued = facts.take(~np.isnan(facts.value))
    starts = np.flatnonzero(~valued.is_revision)
    times = np.diff(starts, append=len(valued)) - 1
    rebased, factor = _rebased(valued), np.ones(len(starts))
    own, lasts = np.searchsorted(starts, rebased, side="right") - 1, starts + times
    np.multiply.at(factor, own, valued.value[rebased] / valued.value[rebased - 1])
    times -= np.bincount(own, minlength=len(starts))
    rows, lasts, factor, times = starts[times > 0], lasts[times > 0], factor[times > 0], times[times > 0]
    first, latest = valued.value[rows] * factor, valued.value[lasts]
    columns = {"period": _periods(valued, rows), "first": first, "latest": latest, "change": latest - first}
    return _frame(valued, rows, latest - first, **columns, times=times)


def _rebased(facts: Facts) -> Days:
    """The rows of releases that rescaled an entity's history, as a change of base year does."""
    rows = np.flatnonzero(facts.is_revision)
    rows = rows[facts.value[rows - 1] != 0]
    rows = rows[np.lexsort((-facts.period[rows], facts.known_at[rows], facts.entity[rows]))]
    release = np.cumsum(~(same_as_previous(facts.entity[rows]) & same_as_previous(facts.known_at[rows]))) - 1
    sizes = np.bincount(release)
    is_rebasing = shows_rebasing(release, facts.value[rows - 1], facts.value[rows], len(sizes))
    return rows[(is_rebasing & (sizes >= NEAR_THE_JOINT))[release]]
