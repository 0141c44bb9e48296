"""What a study with a list of horizons returns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantml.notes import Note, sentences
from quantml.results import horizon_tables, horizon_views
from quantml.results.by_horizon import ByHorizon
from quantml.results.contents import Contents
from quantml.tracebacks import entry_point

if TYPE_CHECKING:
    from quantml.results.horizon_plots import HorizonPlots


@entry_point
@dataclass(frozen=True, eq=False, repr=False)
class HorizonResults(ByHorizon[Contents]):
    """The results of a study whose target lists several horizons. `results[3]` is an ordinary `Result`.

    Attributes
    ----------
    horizons : list of int
        In rising order.
    target : str
        The target as it was written.
    """

    target: str

    @property
    def title(self) -> str:
        """The study's title."""
        return self[self.horizons[0]].title

    @property
    def scores(self) -> pd.DataFrame:
        """By (horizon, model), the columns of `Result.scores`. Each horizon is scored on its own rows."""
        return self._stacked("scores")

    @property
    def performance(self) -> pd.DataFrame:
        """By (horizon, strategy), the columns of `Result.performance`; empty without a portfolio."""
        return self._stacked("performance")

    @property
    def comparison(self) -> pd.DataFrame:
        """By (horizon, model), the columns of `Result.comparison`."""
        return self._stacked("comparison")

    @property
    def forecasts(self) -> pd.DataFrame:
        """By row, a column for each (horizon, model)."""
        table = self._stacked("forecasts", axis=1)
        return table.rename_axis(columns=["horizon", "model", *table.columns.names[2:]])

    @property
    def outcomes(self) -> pd.DataFrame:
        """By row, each horizon's outcome."""
        return self._stacked("outcomes", axis=1)

    @property
    def benchmark(self) -> pd.DataFrame:
        """By row, each horizon's forecast to beat."""
        return self._stacked("benchmark", axis=1)

    @property
    def periods(self) -> pd.DataFrame:
        """By row, the period that each horizon forecasts."""
        return self._stacked("periods", axis=1)

    @property
    def features(self) -> pd.DataFrame:
        """The features as first seen, at the shortest horizon."""
        return self[self.horizons[0]].features

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """All horizons' notes. One that does not hold for them all names its horizon as a subject."""
        counts = Counter(note for result in self.values() for note in set(result.notes))
        notes = (
            note
            if counts[note] == len(self)
            else replace(
                note, subject=f"{note.subject} at {horizon}" if note.subject else f"horizon {horizon}"
            )
            for horizon, result in self.items()
            for note in result.notes
        )
        return tuple(dict.fromkeys(notes))

    @property
    def assumptions(self) -> list[str]:
        """The `notes` as sentences."""
        return sentences(self.notes)

    @property
    def plot(self) -> HorizonPlots:
        """The figures across horizons: `paths`, `forecasts`, `relative_rmse` and `days_to_release`."""
        from quantml.results.horizon_plots import HorizonPlots

        return HorizonPlots(self)

    def relative_rmse(self, against: str = "benchmark") -> pd.DataFrame:
        """Compare every model's errors with those of one, at each horizon.

        Parameters
        ----------
        against : str
            A model's name, or "benchmark".

        Returns
        -------
        DataFrame
            By (horizon, model), the columns of `Result.relative_rmse`.
        """
        return pd.concat({n: result.relative_rmse(against) for n, result in self.items()}, names=["horizon"])

    def relative_pinball(self, against: str = "benchmark") -> pd.DataFrame:
        """Compare every model's quantiles with those of one, at each horizon.

        Parameters
        ----------
        against : str
            A model's name, or "benchmark".

        Returns
        -------
        DataFrame
            By (horizon, model), the columns of `Result.relative_pinball`.
        """
        return pd.concat(
            {n: result.relative_pinball(against) for n, result in self.items()}, names=["horizon"]
        )

    def by_quantile(self) -> pd.DataFrame:
        """Return `Result.by_quantile` by (horizon, quantile, model)."""
        return pd.concat({n: result.by_quantile() for n, result in self.items()}, names=["horizon"])

    def by_days_to_release(self) -> pd.DataFrame:
        """Measure accuracy as the outcome's first release comes nearer.

        Only periods that every horizon has scored count, so that the horizons can be compared.

        Returns
        -------
        DataFrame
            By (horizon, days_to_release, model), the `rmse`, `relative_rmse` and the number of rows `n`.
        """
        return horizon_tables.by_days_to_release(self)

    def report(self, path: str | Path | None = None, *, against: str = "benchmark") -> Any:
        """Write one report on all the horizons, an HTML file that needs no network.

        Parameters
        ----------
        path : str or Path, optional
            A file name that ends in .html. Without one, nothing is written.
        against : str
            The model, or "benchmark", that relative RMSE is measured against.

        Returns
        -------
        Path or Report
            The file written, or else the page. A notebook shows either inline.
        """
        from quantml.report.page import write

        return write(horizon_views.page(self, self.target, self.notes, against), path)

    def save(self, folder: str | Path) -> Path:
        """Write the files of `Result.save`, with `horizon` as the first level of their rows.

        Parameters
        ----------
        folder : str or Path
            It is made if it does not exist. `qm.Result.load` reads it.

        Returns
        -------
        Path
            The folder.
        """
        from quantml.results import storage

        folder = Path(folder).expanduser()
        storage.save_horizons(self, self.target, self.assumptions, folder)
        return folder

    def __repr__(self) -> str:
        return horizon_views.text(self, self.target, self.notes)

    def _repr_html_(self) -> str:
        return horizon_views.notebook(self, self.target, self.notes)
