"""A sweep's hold-out: hiding it, looking at it, and counting the looks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from quantml.clock import periods
from quantml.clock.periods import DateLike
from quantml.data import Data
from quantml.errors import InputError
from quantml.inputs.values import Table
from quantml.metrics.regimes import first_day
from quantml.portfolio.tables import table_freq
from quantml.records import journal, recorder
from quantml.records.journal import Record
from quantml.records.runs import with_aliases
from quantml.results.result import Result
from quantml.study import files
from quantml.study.study import Study
from quantml.text import counted, text_list, text_table

_HEADLINES = [
    "cagr",
    "volatility",
    "sharpe",
    "max_drawdown",
    "information_ratio",
    "auc",
    "oos_r2",
    "pinball_skill",
    "coverage",
    "rank_ic",
    "n",
]


@dataclass(frozen=True, eq=False, repr=False)
class Look:
    """One setting before and in a sweep's hold-out, as `Sweep.look` returns it.

    Attributes
    ----------
    setting : dict
    table : DataFrame
        By (`part`, `model`), the return statistics, or without a portfolio the scores. The parts are
        "before" and "holdout", and each has a `benchmark` row.
    count : int
        How many recorded runs have seen the hold-out, this one included. It is a fair test only at 1.
    result : Result
        The setting's result on all the data.
    """

    setting: Mapping[str, object]
    table: pd.DataFrame
    count: int
    result: Result

    def __repr__(self) -> str:
        verdict = "This is the first recorded look at the hold-out."
        if self.count > 1:
            verdict = (
                f"The hold-out had been seen by {counted(self.count - 1, 'earlier run')}. If those guided "
                "this choice, it is no longer a fair test."
            )
        table = text_table(self.table.filter(_HEADLINES).dropna(axis=1, how="all"), max_chars=18)
        return f"Hold-out of {setting_text(self.setting)}\n{table}\n{text_list([verdict])}"


def setting_text(setting: Mapping[str, object]) -> str:
    """As in "months=6, cost=10"."""
    return ", ".join(f"{name}={value}" for name, value in setting.items()) or "the default setting"


@dataclass(frozen=True, eq=False)
class Holdout:
    """The data from `day` on, and the function that builds a study on all of it."""

    day: int
    function: files.Builder
    data: Data

    @classmethod
    def starting(cls, date: DateLike, function: files.Builder, data: Data) -> Holdout:
        return cls(first_day(date, "holdout"), function, data)

    @property
    def date(self) -> str:
        return periods.day_text(self.day)

    @property
    def data_before(self) -> Data:
        return self.data.as_of(periods.day_text(self.day - 1))

    def cut(self, study: Study) -> Study:
        """Cut off any returns that a study on `data_before` has as a pandas table, and check the rest."""
        for source in study.sources:
            if source.cut is None or source.cut >= self.day:
                raise InputError(
                    f"The study reads {source.name} from another qm.Data than its argument `data`, so the "
                    "hold-out cannot be hidden from it. Take every feature from that argument."
                )
        if max(source.uncut.known_at.max() for source in study.sources) < self.day:
            raise InputError(f"holdout={self.date} is after the end of the data. Give an earlier date.")
        if study.portfolio is None or not isinstance(returns := study.portfolio.returns, Table):
            return study
        ends = periods.end_of(periods.to_days(returns.index), table_freq(returns.index, "returns"))
        cut = replace(study, portfolio=replace(study.portfolio, returns=returns[ends < self.day]))
        object.__setattr__(cut, "origin", study.origin)
        return cut

    def look(self, setting: Mapping[str, object], model: str, swept: Record, horizon: int) -> Look:
        """Run a setting on all the data. Its run record is the record of the look."""
        study = files.build(self.function, self.data, **setting)
        before = len(self.looks(study, swept))
        result = study.run()[horizon] if study.target.horizons else study.run()
        if result.backtests:
            table = result.luck.performance_by([self.date])
        else:
            table = result.luck.scores_by([self.date])
        parts = table.index.unique(0)
        if len(parts) < 2:
            raise InputError(f"The study ends before the hold-out of {self.date}. Extend its decide=.")
        table = table.rename(dict(zip(parts, ("before", "holdout"), strict=True)), level=0)
        table = table[table.index.isin([model, "benchmark"], level=1)].rename_axis(["part", "model"])
        return Look(setting, table, before + 1, result)

    def looks(self, study: Study, swept: Record) -> list[Record]:
        """Every recorded run that reached into the hold-out, on the same returns or the same outcomes."""
        keys = [key for key in ("returns", "outcomes") if swept[key] is not None]
        return [
            record
            for record in with_aliases(journal.read(recorder.store_of(study) / "runs"))
            if any(record.get(key) == swept[key] for key in keys)
            and min(record["as_of"] or record["day"], record.get("reach") or record["day"]) >= self.date
        ]
