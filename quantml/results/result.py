"""What a study returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from quantml.notes import Note
from quantml.results import views
from quantml.results.contents import Contents
from quantml.tracebacks import entry_point


@entry_point
class Result(Contents):
    """A study's forecasts, scores and backtests, as returned by `Study.run`.

    Rows are indexed by `decided_at`, the date on which a forecast was made, and for a panel by `entity`.

    Attributes
    ----------
    forecasts : DataFrame
        A column per model, from the first fit on. A binary classifier gives the probability of class 1.
        With more classes the columns are (model, class), and with quantiles (model, quantile).
    kinds : dict
        By model, what its forecasts are: "mean", "probability", "classes", "quantiles" or "signal".
    task : {"regression", "classification"}
        Whether the benchmark and the fitted models forecast a mean or probabilities.
    outcomes : Series
        What followed each decision, in the vintage that `score_on` names; missing while it is unknown.
    periods, released_at : Series
        The period that each row forecasts, and the date of its first release.
    provisional : Series
        Which outcomes have not settled yet. They are left out of every score, test and figure.
    benchmark : Series or DataFrame
        The forecast to beat, by default the mean, base rate or quantiles of each fit's training window.
    benchmark_text : str
        What the benchmark is, if the study named one.
    features : DataFrame
        The features as first seen, on every row, those before the first fit included.
    folds : DataFrame
        By (model, fitted_at), each fit's training rows, flags and chosen hyperparameters.
    backtests : dict
        By model, its `Backtest`.
    passive : Backtest or None
        The portfolio's benchmark on the same dates: by default buy-and-hold, or the equal-weighted universe.
    inputs : DataFrame
        By name, the data that was read and when its values are taken as known.
    notes : tuple of Note
        All that the result takes on trust, left out or imputed, each with a `kind`, `subject` and `text`.
    horizon : int
        How many decision dates one outcome spans.
    trials : tuple of float
        The annual Sharpe ratios of all recorded trials, this result's included, for the deflated Sharpe.
    forecast_trials : int
        How many distinct models are recorded as forecasting the same series, traded or not, this result's
        included. The verdict on the forecasts allows for them.
    sort_groups : int
        The number of quantiles that figures sort a panel into: those that the portfolio trades, or else 5.
    spells : DataFrame
        The `name`, `start` and `end` of each spell of a yes-or-no series that the target looks ahead at.
    """

    def report(self, path: str | Path | None = None) -> Any:
        """Write the report, one HTML file that needs no network.

        Parameters
        ----------
        path : str or Path, optional
            A file name that ends in .html. Without one, nothing is written.

        Returns
        -------
        Path or Report
            The file written, or else the page. A notebook shows either inline.
        """
        from quantml.report.page import write

        return write(views.page(self), path)

    def save(self, folder: str | Path) -> Path:
        """Write the result into a folder, in place of any earlier one and its report.

        `metrics.json` has the scores and performance by model. `forecasts.parquet`, `weights.parquet` and
        `returns.parquet` have a column per model, and the last two are empty without a portfolio.
        `result.zip` has the rest for `load`, including the features. Other files are left alone.

        Parameters
        ----------
        folder : str or Path
            It is made if it does not exist.

        Returns
        -------
        Path
            The folder.
        """
        from quantml.results import storage

        folder = Path(folder).expanduser()
        storage.save(self, folder)
        return folder

    @classmethod
    def load(cls, folder: str | Path) -> Any:
        """Read a saved result.

        Parameters
        ----------
        folder : str or Path
            The folder given to `save`, or to ``quantml run --out``.

        Returns
        -------
        Result
            It has the same scores and report, but no estimators, and its backtests have no `events`.
            The results of several horizons come back as `HorizonResults`.
        """
        from quantml.results import storage
        from quantml.results.horizons import HorizonResults

        fields = storage.load(Path(folder).expanduser())
        if "horizons" not in fields:
            return cls(**fields)
        return HorizonResults({n: cls(**own) for n, own in fields["horizons"].items()}, fields["target"])

    def with_history(self, trials: tuple[float, ...], forecast_trials: int, notes: Sequence[Note]) -> Result:
        """For the package's own use: return a copy with the recorded trials, and these notes first."""
        informed = replace(self, trials=trials, forecast_trials=forecast_trials, notes=(*notes, *self.notes))
        vars(informed)["forecast_evaluation"] = self.forecast_evaluation  # depends on neither, and is slow
        return informed

    def __repr__(self) -> str:
        return views.text(self)

    def _repr_html_(self) -> str:
        return views.notebook(self)
