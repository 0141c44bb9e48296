"""`qm.audit`.

1. Build the study on all the data, and watch what it reads.
2. Check its timing, and hold each single pass to the vintage of each date.
3. If `study(data)` reads values while it builds, rebuild it on every forecast date and compare the rows and
   features. Otherwise it is the same expression on any data, which step 2 has covered.
4. At a few cuts, rebuild it and compare all the rows and features, then labels, forecasts and weights.
5. If sizing is the user's own code, compare its weights at many more cuts. A peek at the next return shows
   only in the last weight before a cut, and not at every cut.
6. Look for the signs of what truncation cannot show.

Several horizons share their features, so only steps 4 to 6 are repeated for each.

Cuts start with the first forecast: what was learnt from the data before it is no hindsight to any forecast.
"""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from quantml.clock.periods import FIRST_DAY, Days, day_text
from quantml.data import Data
from quantml.engine.dataset import build_datasets
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.errors import InputError, require_count
from quantml.execution.cache import Trust, trusting
from quantml.execution.progress import paced, progress
from quantml.portfolio.rule import is_users_code, nested
from quantml.proof.audit import escapes
from quantml.proof.audit.baseline import FEWEST_DATES, Baseline, evenly_spaced, single_passes
from quantml.proof.audit.findings import Audit, Finding
from quantml.proof.audit.refits import Refits
from quantml.proof.audit.settings import other_choices, other_tables, tuning
from quantml.proof.audit.suspicions import suspicions
from quantml.proof.audit.timing import timing_leaks
from quantml.proof.rebuilder import Rebuilder, rebuilder
from quantml.proof.sandbox import Build
from quantml.study.files import StudySource
from quantml.tracebacks import entry_point

_REBUILD_WORK, _BUILD_COST = 1e9, 300_000  # in facts gone through: over all dates, and for any one build
_SIZING_CUTS = 24
_FEWER_DATES, _FEWER_CUTS = "check fewer dates=", "use fewer cuts=, or audit a shorter study"
_CACHED = (
    "study(data) read values on its first build only, so it keeps them in a cache that the audit cannot "
    "empty. Audit it as a file, which is executed anew for each build."
)


@entry_point
def audit(
    study: StudySource,
    data: Data | str | os.PathLike[str] | None = None,
    *,
    cuts: int = 4,
    dates: int | None = None,
) -> Audit:
    """Look for look-ahead by rebuilding a study on the data as it stood on earlier dates.

    Parameters
    ----------
    study : callable or path
        The function `study(data)`, or a file that defines it.
    data : Data or path, optional
        The store, which is left as it is.
    cuts : int
        On how many dates to compare labels, forecasts and weights. Each costs two fits of every model.
    dates : int, optional
        On how many decision dates to compare features and the universe. By default all, or fewer if the
        data is large.

    Returns
    -------
    Audit
        The proven `leaks`, each with its feature, entity and first date, and the `suspicions`.

    Examples
    --------
    >>> import quantml as qm
    >>> def study(data):
    ...     market = data["sample/Mkt"]
    ...     smooth = market.pipe(lambda past: past.rolling(3, center=True).mean(), causal=True)
    ...     target, decide = qm.forward_return(market), qm.month_ends("2010")
    ...     return qm.Study({}, target, {"smooth": smooth}, decide, fill="next_close")
    >>> [(leak.name, str(leak.date.date())) for leak in qm.audit(study).leaks]
    [('smooth', '2010-01-31')]
    """
    require_count("cuts", cuts)
    if dates is not None:
        require_count("dates", dates)
    # The user's own code is what is under test, so it always runs.
    with (
        rebuilder(study, data) as builder,
        warnings.catch_warnings(action="ignore"),
        trusting(Trust.LIBRARIES),
    ):
        with escapes.watching() as opened:
            full, build = builder.first()
            reads = build.has_read or bool(build.added)
            full = as_seen(full)
            baselines = [Baseline(*horizon) for horizon in build_datasets(full)]
        if baselines[0].dataset.start == len(baselines[0].dataset.grid):
            raise InputError("No refit is dated on or before a decision, so there is nothing to audit.")
        doubts, checked = list[Finding](), list[str]()
        for baseline in baselines:
            auditor = _Auditor(replace(builder, horizon=baseline.study.target.window.n), baseline, reads)
            leaks = auditor.leaks(cuts, dates) if baseline is baselines[0] else auditor.refit_leaks(cuts)
            doubts += [*auditor.doubts, *suspicions(baseline.study, baseline.dataset)]
            checked += auditor.checked
            if leaks:
                break
        else:
            checked += [f"Each of the horizons {list(full.target.horizons)}."] if len(baselines) > 1 else []
        doubts = [*escapes.escapes(study, full, opened), *doubts]
        return Audit(full.title, leaks, list(dict.fromkeys(doubts)), list(dict.fromkeys(checked)))


@dataclass(eq=False)
class _Auditor:
    """The state of one audit.

    `reads` is whether `study(data)` reads values while it builds, `retuned` the days on which it then chose
    other hyperparameters or sizing, and `failures` the error of each day on which it could not be built.
    """

    builder: Rebuilder
    baseline: Baseline
    reads: bool
    doubts: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    retuned: list[int] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)

    def leaks(self, cuts: int, dates: int | None) -> list[Finding]:
        """The leaks of the first step that finds any, since all that follows would only repeat them."""
        study, dataset, days = self.baseline.study, self.baseline.dataset, self.baseline.days
        with paced(1, "Audit", _FEWER_DATES):
            leaks, count = single_passes(study, dataset, dates)
        leaks += timing_leaks(study, dataset, days)
        self.checked += [
            f"Fills and the returns that they earn against decisions, on all {len(days):,} forecast dates.",
            f"Features and the universe against their own vintage, on {_share(count, dataset.grid.days)}.",
        ]
        if not leaks and self.reads:
            leaks = self._rebuild_often(dates)
        return self.refit_leaks(cuts, leaks)

    def refit_leaks(self, cuts: int, found: Sequence[Finding] = ()) -> list[Finding]:
        """Unless leaks are `found` already, the steps that depend on the horizon."""
        leaks = list(found) or self._refit(cuts)
        self._note_failures()
        if leaks:
            self.checked.append("The audit stops at the first leaks. Fix them, and run it again.")
        return leaks

    def _rebuild_often(self, dates: int | None) -> list[Finding]:
        """Rebuild on many dates, and compare the rows since the last."""
        size = sum(len(source.facts) for source in self.baseline.study.sources) + _BUILD_COST
        days = evenly_spaced(self.baseline.days, dates or max(_REBUILD_WORK / size, FEWEST_DATES))
        with progress(len(days), "Rebuilds", _FEWER_DATES) as advance:
            for since, cut in zip([FIRST_DAY, *days[:-1].tolist()], days.tolist(), strict=True):
                if leaks := self._compare_at(cut, partial(self._compare, since)):
                    return self._compare_at(cut, partial(self._compare, FIRST_DAY)) or leaks
                advance()
        share = _share(len(days) - len(self.failures), self.baseline.days)
        self.checked.append(f"Features and the universe of the study as rebuilt on {share} with a forecast.")
        return []

    def _refit(self, count: int) -> list[Finding]:
        """Rebuild on a few dates, and compare everything."""
        days = np.setdiff1d(self.baseline.days, list(self.failures))
        if not len(days):
            return []
        early = days[: max(len(days) * 9 // 10, 1)]  # the last date would cut nothing off
        cuts = evenly_spaced(early, count)
        cuts = np.union1d(cuts, evenly_spaced(np.array(self.retuned, dtype=cuts.dtype), 2))
        refits = Refits(self.baseline.study, self.baseline.dataset, cuts)

        def everything(rebuilt: Spec, cut: int) -> list[Finding]:
            leaks = self._compare(FIRST_DAY, rebuilt, cut) or self._tables(rebuilt, cut)
            return leaks or refits.differences(rebuilt, cut)

        with paced(2, "Audit", _FEWER_CUTS) as advance:  # the same fits, on all the data and then at each cut
            leaks = refits.run()
            advance()
            if leaks := leaks or self._repeatable(cuts, everything):
                return leaks
        if done := [day_text(cut) for cut in cuts.tolist() if cut not in self.failures]:
            what = "Rows, features, labels, forecasts and weights"
            self.checked.append(f"{what} of the study as rebuilt on {', '.join(done)}.")
        return self._check_sizing(refits, days)

    def _check_sizing(self, refits: Refits, days: Days) -> list[Finding]:
        """Rebuild on more dates, and compare the weights that the user's own sizing code gives."""
        portfolio = self.baseline.study.portfolio
        if portfolio is None or not any(map(is_users_code, nested(portfolio.sizing))):
            return []
        cuts = evenly_spaced(days[: max(len(days) - 1, 1)], _SIZING_CUTS)

        def weights(rebuilt: Spec, cut: int) -> list[Finding]:
            # The function may open a store of its own, which must be cut too.
            with Build(cut, scratch=self.builder.scratch).around(self.builder.data):
                return refits.weight_differences(rebuilt, cut)

        with escapes.watching() as opened:
            leaks = self._repeatable(cuts, weights)
        self.doubts += escapes.files(opened)
        done = len(np.setdiff1d(cuts, list(self.failures)))
        self.checked.append(f"The weights of your own sizing code, as rebuilt on {_share(done, days)}.")
        return leaks

    def _repeatable(self, cuts: Days, compare: Callable[[Spec, int], list[Finding]]) -> list[Finding]:
        """The leaks at the first cut that shows the same ones twice."""
        with progress(len(cuts), "Rebuilds", _FEWER_CUTS) as advance:
            for cut in cuts.tolist():
                if leaks := self._compare_at(cut, compare):
                    with trusting(Trust.NONE):
                        again = self._compare_at(cut, compare)
                    self._doubt_chance([leak for leak in leaks if leak not in again])
                    if leaks := [leak for leak in leaks if leak in again]:
                        return leaks
                advance()
        return []

    def _compare(self, since: int, rebuilt: Spec, cut: int) -> list[Finding]:
        """How a rebuild differs before anything is fitted."""
        if tuning(rebuilt) != tuning(self.baseline.study):
            self.retuned.append(cut)
        leaks = self._unfitted(since, rebuilt, cut)
        return [leak for leak in leaks if (leak.kind, leak.name) not in self._unrepeatable]

    def _tables(self, rebuilt: Spec, cut: int) -> list[Finding]:
        """The portfolio's tables that were worked out from later data. Unproved ones become doubts."""
        found = list(other_tables(self.baseline.study, rebuilt, int(self.baseline.days[0]), cut))
        known = {doubt.name for doubt in self.doubts}
        self.doubts += [one for one, is_proved in found if not is_proved and one.name not in known]
        return [one for one, is_proved in found if is_proved]

    def _unfitted(self, since: int, rebuilt: Spec, cut: int) -> list[Finding]:
        leaks = self.baseline.differences(rebuilt, since, cut)
        return leaks + other_choices(self.baseline.study, rebuilt, cut)

    @cached_property
    def _unrepeatable(self) -> set[tuple[str, str]]:
        """What differs even with nothing cut off, where a difference is no proof."""
        chance = self._unfitted(FIRST_DAY, as_seen(self.builder.build()[0]), int(self.baseline.days[-1]))
        self._doubt_chance(chance)
        return {(finding.kind, finding.name) for finding in chance}

    def _compare_at(self, cut: int, compare: Callable[[Spec, int], list[Finding]]) -> list[Finding]:
        """Compare with the rebuild of one day. One that fails, as for lack of data, proves nothing."""
        try:
            rebuilt, build = self.builder.build(cut)
            if self.reads and not (build.has_read or build.added):
                self._doubt("cache", _CACHED)
            # With the baseline's closes, since returns that the study stores itself end at the cut.
            return compare(as_seen(rebuilt, self.baseline.dataset.timetable), cut)
        except Exception as error:
            self.failures[cut] = f"{type(error).__name__}: {error}"
            return []

    def _doubt_chance(self, differences: list[Finding]) -> None:
        for finding in differences:
            message = "differs between two builds on the same data, so it cannot be checked. Seed it."
            self._doubt(finding.name, f"{finding.name!r} ({finding.kind}) {message}")

    def _doubt(self, name: str, message: str) -> None:
        if all(doubt.name != name for doubt in self.doubts):
            self.doubts.append(Finding("escape", name, message))

    def _note_failures(self) -> None:
        if not self.failures:
            return
        first, last, days = min(self.failures), max(self.failures), self.baseline.days
        message = (
            f"The study could not be rebuilt on {len(self.failures):,} of the dates tried, from "
            f"{day_text(first)} to {day_text(last)}, which are unchecked. On the last: {self.failures[last]}"
        )
        if last < days[len(days) // 2]:
            self.checked.append(message)
        else:
            self._doubt("rebuild", message)


def _share(count: int, days: Days) -> str:
    return f"all {count:,} dates" if count == len(days) else f"{count:,} of the {len(days):,} dates"
