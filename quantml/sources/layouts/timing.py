"""When the values of a table are taken to be known."""

from dataclasses import dataclass, replace
from typing import Any

from quantml.clock import periods
from quantml.clock.periods import Days, Floats
from quantml.facts import build
from quantml.facts.table import Facts, Info
from quantml.sources.options import Options


@dataclass(frozen=True, eq=False)
class Timing:
    """A rule and its wording. Values are known on `known_at`, or else `lag` days after their period's end."""

    words: str
    info: Info
    known_at: Days | int | None = None
    lag: int = 0

    def facts(
        self, name: str, freq: str, period: Days, value: Floats, entity: Any = None, **info: Any
    ) -> Facts:
        """These columns as facts dated by the rule."""
        known_at = periods.end_of(period, freq) + self.lag if self.lag else self.known_at
        return build.from_columns(name, freq, period, known_at, value, replace(self.info, **info), entity)


AT_CLOSE = Timing("Each value is known at the close of its period.", Info(timing="close"))


def undated(options: Options) -> Timing:
    """The rule for values that come without publication dates and are not market data."""
    if (lag := options.lag_days) is not None:
        words = f"Each value is assumed known {lag} days after its period ends, and never revised."
        return Timing(words, Info(timing="assumed", notes=(words,)), lag=lag)
    words = (
        f"The file has no publication dates, so it is one vintage, known from "
        f"{periods.day_text(options.download_day)}. To decide earlier, use .assume_lag() on the feature."
    )
    return Timing(words, Info(timing="download", full_vintages=True), options.download_day)
