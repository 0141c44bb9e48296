"""`Study`: a specification that can be run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from quantml.engine.dataset import build_datasets
from quantml.engine.spec import Spec
from quantml.engine.timetable import as_seen
from quantml.tracebacks import entry_point


@entry_point
@dataclass(frozen=True, eq=False, repr=False)
class Study(Spec):
    """What to forecast, from what, with which models, and when.

    Parameters
    ----------
    features : dict of Feature
        By name, or a block such as `data["fred_md/*"]`. Each row holds them as seen on its decision date.
    target : Target
        From `qm.ahead` or `qm.forward_return`. If it is a panel, so is the study.
    models : dict
        By name, scikit-learn estimators. A feature serves as a raw signal with no fitting,
        `qm.Forecast(feature)` as a forecast in the target's units, and `qm.Average` combines other models.
        A plain function, or a `qm.models.VintageModel` such as `Bridge`, is handed each date's whole vintage.
    decide : Schedule or dates
        The decision dates. Each has a row, or one for each entity.
    refit : Schedule or dates, optional
        The dates of fits. Forecasts start at the first; a study that fits nothing needs none. Without
        it, vintage models and `train_on="vintage"` fit at every decision.
    universe : Feature, optional
        True for the entities that are in the study on each date.
    window : int, optional
        How many decision dates with usable labels a fit trains on; by default, all.
    portfolio : Portfolio, optional
        How each model's forecasts are traded.
    fill : {"next_close", "same_close", "next_open"}, optional
        The price at which a decision trades. It must be named for monthly and slower returns.
    benchmark : float or Feature, optional
        The forecast to beat, in place of the training window's mean or base rate.
    threshold : float
        The probability above which the event is predicted, if the target is yes or no.
    half_life, balance, tune
        Sample weights, and a slower schedule for hyperparameter searches, as in `qm.walk_forward`.
    score_on : "latest", "first" or int
        The outcomes to score: today's values, the first release of each period, or its release of this
        number. Fits always train on the values as they stood at the time.
    train_on : {"first_seen", "vintage"}
        The training rows: the earlier decisions' own, or the fit day's row moved back one period of the
        target at a time inside that day's vintage. These reach back as far as the vintage does, and all have
        the same ragged edge. `window` then counts them.
    quantiles : list of float, optional
        Forecast these quantiles of the outcome, such as [0.05, 0.5, 0.95], and score them by pinball loss. An
        estimator with a quantile loss is fitted for each. Any other model, and a named `benchmark`, gets them
        from its own past errors. A portfolio trades the median. Without it, estimators that have a quantile
        loss are scored at their own quantile.
    dtype : {"float64", "float32"}
        The type in which features are held, after they are computed in 64 bits. 32 halves the memory.
    title : str
        The report's heading.

    Examples
    --------
    >>> import quantml as qm
    >>> market = qm.Data()["sample/Mkt"]
    >>> models, decide = {"trend": market.compound(12)}, qm.month_ends("1990", "1999")
    >>> len(qm.Study({}, qm.forward_return(market), models, decide, fill="same_close").run().forecasts)
    120
    """

    def run(
        self,
        *,
        n_jobs: int | None = None,
        cluster: str | None = None,
        checkpoints: str | os.PathLike[str] | Literal[False] | None = None,
    ) -> Any:
        """Walk every model forward, score it beside the benchmark, and trade it if there is a portfolio.

        The run is recorded in the store, for `qm.runs` and the deflated Sharpe ratio.

        Parameters
        ----------
        n_jobs, cluster
            The processes or the Dask cluster to fit on, as in `qm.walk_forward`.
        checkpoints : path or False, optional
            The folder from which an interrupted run resumes. By default it is in the store.

        Returns
        -------
        Result
            Or, if the target lists several horizons, `HorizonResults`, which holds a `Result` for each.
        """
        from quantml.engine.run import run_horizons  # slow to import, and building a study needs none of them
        from quantml.records import recorder
        from quantml.records.identity import Identifier
        from quantml.results.horizons import HorizonResults
        from quantml.results.summary import summarise

        folder = recorder.checkpoint_folder(self) if checkpoints is None else checkpoints or None
        studies = self.by_horizon()
        identify = Identifier()
        hashes = {n: identify(study)[0] for n, study in studies.items()}
        results = run_horizons(self, n_jobs=n_jobs, cluster=cluster, checkpoints=folder)
        if all(source.lens is None for source in self.sources):  # look-ahead on purpose is no trial
            earlier = recorder.recorded(self)
            runs = [recorder.Run(study, hashes[n], summarise(results[n])) for n, study in studies.items()]
            own = dict(zip(studies, recorder.add(runs, earlier), strict=True))
            history = [*earlier, *own.values()]
            results = {n: recorder.with_history(results[n], record, history) for n, record in own.items()}
        return (
            HorizonResults(results, self.target.text)
            if self.target.horizons
            else results[self.target.window.n]
        )

    def frame(self) -> pd.DataFrame:
        """Return the features as first seen and the `outcome` to score, without fitting anything.

        Returns
        -------
        DataFrame
            Indexed by `decided_at`, and by `entity` for a panel. Several horizons have a column each,
            such as `outcome_3`.
        """
        datasets = {own.target.window.n: dataset for own, dataset in build_datasets(as_seen(self))}
        names = {n: f"outcome_{n}" if self.target.horizons else "outcome" for n in datasets}
        return datasets[min(datasets)].features.assign(**{names[n]: datasets[n].outcomes for n in datasets})
