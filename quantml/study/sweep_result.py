"""What a sweep returns: its table, and whether its best setting is more than the luck of the draw."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from quantml import metrics
from quantml.engine.run import run_horizons
from quantml.engine.together import Outcome
from quantml.errors import InputError, require_choice
from quantml.metrics.history import year_length
from quantml.metrics.selection import deflated
from quantml.records import recorder
from quantml.records.journal import Record
from quantml.records.runs import figures
from quantml.results.result import Result
from quantml.study.holdout import Holdout, Look, setting_text
from quantml.study.study import Study
from quantml.text import ascii_signs, counted, number, shown, term, text_list, text_table
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Setting = dict[str, Any]
Row = tuple[int, str]  # a setting's position, and a model
_SHOWN = [
    "auc",
    "oos_r2",
    "pinball_skill",
    "coverage",
    "rank_ic",
    "cagr",
    "sharpe",
    "max_drawdown",
    "turnover",
    "deflated_sharpe",
]


class Leader(NamedTuple):
    """The best row so far. Of two with the same `rank`, the earlier in the grid leads."""

    rank: tuple[float, int]
    row: Row
    measure: str
    result: Result | None  # None until it is asked for, if it ran among other signals


@dataclass(eq=False)
class Tally:
    """What is kept of each result. `series` are net returns or, without a portfolio, gains in accuracy."""

    hashes: Sequence[Record]
    records: dict[int, Record] = field(default_factory=dict)
    series: dict[Row, pd.Series] = field(default_factory=dict)
    cash: dict[int, pd.Series] = field(default_factory=dict)
    leader: Leader | None = None

    @cached_property
    def distinct(self) -> set[Row]:
        """One row for each trial: of one strategy's costs, the last."""
        rows = (
            (digest, (at, model))
            for at, own in enumerate(self.hashes)
            for model, digest in own["trials"].items()
        )
        return set(dict(rows).values())

    def add(self, position: int, outcome: Outcome, record: Record) -> None:
        self.records[position], measure = record, outcome.measure
        for model, numbers in figures(record).items():
            if (own := outcome.series.get(model)) is not None:
                self.series[position, model] = _shared(own, self.series)
            rank = (-np.inf if numbers.get(measure) is None else numbers[measure], -position)
            if (position, model) in self.distinct and (self.leader is None or rank > self.leader.rank):
                self.leader = Leader(rank, (position, model), measure, outcome.result)
        if outcome.summary.cash is not None:
            self.cash[position] = _shared(outcome.summary.cash, self.cash)

    def is_repeated(self, position: int, result: Result) -> bool:
        """Whether a new run of a setting gives the series that were kept of it."""
        kept = {model: own for (at, model), own in self.series.items() if at == position}
        again = Outcome.of(result).series
        pairs = ((own, np.asarray(again.get(model), float)) for model, own in kept.items())
        return all(old.shape == new.shape and np.allclose(old, new, equal_nan=True) for old, new in pairs)


def _shared(series: pd.Series, kept: dict[Any, pd.Series]) -> pd.Series:
    """The series, in the memory of the last one kept as far as the two are equal."""
    last = next(reversed(kept.values()), None)
    if last is None or last.index.is_(series.index) or not last.index.equals(series.index):
        return series
    return last if last.equals(series) else pd.Series(series.to_numpy(), last.index)


@entry_point
@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `qm.sweep` returns. With a hold-out, all but `look` describes only what came before it.

    Attributes
    ----------
    table : DataFrame
        Indexed by the parameters and `model`. The columns are the scores, the return statistics, the
        `deflated_sharpe` given every recorded trial, the `run` id, and the `setting`, which is a position in
        `settings` and `results`.
    settings : list of dict
        The parameters of each run, in the grid's order.
    best, best_model
        The setting and the model with the highest Sharpe ratio or, without a portfolio, the best score.
        Costs are not yours to pick: of settings that differ only in them, the last in the grid competes.
    """

    settings: list[Setting]
    _studies: list[Study]
    _wholes: list[Study]  # with all their horizons
    _tally: Tally
    _earlier: list[Record]
    _holdout: Holdout | None

    @cached_property
    def table(self) -> pd.DataFrame:
        labels, rows, positions = [], [], []
        years: dict[int, float] = {}  # most settings share one series of cash
        trials = recorder.trials_of_each(self._own, self._history)
        for position, (record, tried) in enumerate(zip(self._own, trials, strict=True)):
            setting = [record["parameters"].get(name) for name in self._names]
            for model, numbers in figures(record).items():
                labels.append(
                    (*(str(one) if isinstance(one, list | dict) else one for one in setting), model)
                )
                if record["performance"]:
                    returns, cash = self._tally.series[position, model], self._tally.cash[position]
                    year = years.get(id(cash)) or years.setdefault(id(cash), year_length(cash.index, None))
                    numbers["deflated_sharpe"] = deflated(returns.to_numpy() - cash.to_numpy(), year, tried)
                rows.append(numbers)
                positions.append(position)
        columns = list({name: None for row in rows for name in row})
        values = np.array([list(map(row.get, columns)) for row in rows], float)
        runs = {"run": [self._own[position]["run"] for position in positions], "setting": positions}
        index = pd.MultiIndex.from_tuples(labels, names=[*self._names, "model"])
        return pd.DataFrame(dict(zip(columns, values.T, strict=True)) | runs, index)

    @property
    def best(self) -> Setting:
        return self.settings[self._leader.row[0]]

    @property
    def best_model(self) -> str:
        return self._leader.row[1]

    @cached_property
    def selection(self) -> pd.Series:
        """Whether picking the best setting means anything.

        `trials` counts all that are recorded, and `deflated_sharpe` is the best setting's, given them. The
        `overfitting_probability` and `spa_p`, the p-value that none beats the best one's benchmark, compare
        this sweep's settings on the dates that they share. Without a portfolio they compare squared errors
        or rank ICs, and are NaN where there are none.
        """
        result, model = self.result(), self.best_model
        found = dict.fromkeys(["deflated_sharpe", "overfitting_probability", "spa_p"], np.nan)
        traded, cash, horizon = result.backtest_evaluation, None, result.horizon
        rival: pd.Series | float | None = 0.0
        if traded is not None:
            found["deflated_sharpe"] = self.table["deflated_sharpe"].iloc[self._best_row]
            cash, horizon = traded.cash, 1
            rival = cash if traded.benchmark_for(model) is None else traded.benchmark
        if series := {
            row: own for row, own in sorted(self._tally.series.items()) if row in self._tally.distinct
        }:
            found["overfitting_probability"] = metrics.overfitting_probability(series, cash, horizon=horizon)
            found["spa_p"] = metrics.spa(series, rival, horizon=horizon)["p_value"]
        return pd.Series({"trials": result.models_tried if traded is None else traded.trial_count, **found})

    @property
    def results(self) -> Sequence[Result]:
        """The result of each setting, which is run again when it is read."""
        return _Results(self._rerun, len(self.settings))

    def result(self, **parameters: object) -> Result:
        """Return the result of one setting. Any but the best is run again, which is no new trial.

        Parameters
        ----------
        **parameters
            Enough of the setting's values to tell it from the others; none for the best.

        Returns
        -------
        Result
        """
        return self._rerun(self._position(parameters))

    def look(self, **parameters: object) -> Look:
        """Run one setting on into the hold-out, and record the look in the store.

        Parameters
        ----------
        **parameters
            As for `result`.

        Returns
        -------
        Look
            Print it, or read its `table`, its `count` of looks and its `result`.
        """
        position = self._position(parameters)
        scores = figures(self._own[position])
        model = max(
            scores,
            key=lambda name: np.nan_to_num(np.float64(scores[name].get(self._leader.measure)), nan=-np.inf),
        )
        setting, horizon = self._wholes[position].origin.parameters, self._studies[position].target.window.n
        return self._held.look(setting, model, self._own[position], horizon)

    @property
    def looks(self) -> pd.DataFrame:
        """By `run`, every recorded run that has seen the hold-out, whether or not through `look`."""
        records = self._held.looks(self._studies[0], self._own[self._leader.row[0]])
        return pd.DataFrame(records, columns=["run", "recorded_at", "title", "parameters"]).set_index("run")

    def heatmap(
        self, x: str | None = None, y: str | None = None, *, value: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw a statistic over two parameters. Any others, and the model, stay at the best setting's.

        Parameters
        ----------
        x, y : str, optional
            Parameters, or "model". By default the first two that vary.
        value : str, optional
            A column of `table`; by default the one that picks the best.
        ax : Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        Axes
        """
        from quantml.report.sweep_figures import plot_heatmap

        value = value or self._leader.measure
        require_choice("value", value, self.table.columns.drop(["run", "setting"]))
        return plot_heatmap(self.table[value], self._best_row, x, y, ax)

    def __repr__(self) -> str:
        table = text_table(self.table.filter(_SHOWN).dropna(axis=1, how="all"), max_rows=30, width=110)
        return f"{table}\n\n{text_list(self._findings())}"

    def _repr_html_(self) -> str:
        from quantml.report.blocks import Chart, listing
        from quantml.report.page import Page, inline
        from quantml.report.sweep_figures import MOST_WRITTEN
        from quantml.report.verdict import Finding

        best, *evidence = self._findings()
        table = self.table.filter(_SHOWN).dropna(axis=1, how="all")
        labels = zip(self.table["setting"], table.index.get_level_values(-1), strict=True)
        rows = table.set_axis([f"{setting_text(self.settings[place])}: {model}" for place, model in labels])
        sizes = [table.index.get_level_values(level).nunique() for level in range(table.index.nlevels)]
        is_grid = sum(size > 1 for size in sizes) > 1 and max(sizes) <= MOST_WRITTEN
        page = Page(
            title=f"Sweep of {counted(len(self.settings), 'setting')}",
            findings=[Finding("Is it luck?", best, [], evidence or ["There is too little to test."])],
            lead=[Chart(self.heatmap)] if is_grid and self._leader.measure in self.table else [],
            sections={"": listing("All settings", rows, "Every column is in .table.")},
        )
        return inline(page)

    def _findings(self) -> list[str]:
        measure = self._leader.measure
        best = shown(measure, self.table[measure].iloc[self._best_row] if measure in self.table else None)
        found = [f"Best: {setting_text(self.best)}, model {self.best_model} ({term(measure).label} {best})."]
        with suppress(InputError):  # settings of several frequencies cannot be compared
            trials, deflated, overfitting, spa = self.selection
            sentences = {
                f"Deflated Sharpe ratio: {number(deflated, '.1%')}, given {counted(int(trials), 'trial')}. "
                "Under 95%, the best may be luck.": deflated,
                f"Probability of overfitting: {number(overfitting, '.0%')}. Near 50% or above, picking the "
                "best is no better than picking at random.": overfitting,
                f"SPA p-value: {number(spa, 'p')}. Under 0.05, some setting beats the benchmark.": spa,
            }
            found += [sentence for sentence, value in sentences.items() if pd.notna(value)]
        if self._holdout is not None:
            seen = counted(len(self.looks), "recorded run")
            found.append(f"All this is before the hold-out of {self._holdout.date}, seen by {seen} so far.")
        return [ascii_signs(sentence) for sentence in found]

    @property
    def _leader(self) -> Leader:
        assert self._tally.leader is not None
        return self._tally.leader

    @property
    def _best_row(self) -> int:
        position, model = self._leader.row
        rows = (self.table["setting"] == position) & self.table.index.isin([model], level=-1)
        return int(rows.argmax())

    @property
    def _held(self) -> Holdout:
        if self._holdout is None:
            raise InputError("This sweep has no hold-out. Pass holdout=DATE to qm.sweep.")
        return self._holdout

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for setting in self.settings for name in setting))

    @cached_property
    def _own(self) -> list[Record]:
        return [self._tally.records[position] for position in range(len(self.settings))]

    @cached_property
    def _history(self) -> list[Record]:
        return [*self._earlier, *self._own]

    def _position(self, parameters: Setting) -> int:
        if not parameters:
            return self._leader.row[0]
        found = [
            position
            for position, setting in enumerate(self.settings)
            if all(name in setting and setting[name] == value for name, value in parameters.items())
        ]
        if len(found) != 1:
            raise InputError(
                f"{len(found) or 'No'} settings match {parameters}. See .settings, and name one."
            )
        return found[0]

    def _rerun(self, position: int) -> Result:
        is_leader = position == self._leader.row[0]
        if (result := self._leader.result if is_leader else None) is None:
            result = run_horizons(self._wholes[position])[self._studies[position].target.window.n]
            if not self._tally.is_repeated(position, result):
                warnings.warn(
                    f"{setting_text(self.settings[position])} was run again, and differs from its row of the "
                    "table. If the study's own code draws random numbers, give it a seed.",
                    stacklevel=1,
                )
        if is_leader:
            self._tally.leader = self._leader._replace(result=result)
        return recorder.with_history(result, self._own[position], self._history)


@dataclass(frozen=True)
class _Results(Sequence[Result]):
    result: Callable[[int], Result]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        positions = range(self.length)[at]
        return list(map(self.result, positions)) if isinstance(positions, range) else self.result(positions)
