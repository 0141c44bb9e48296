"""One study under many settings, each of them a recorded trial."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import pandas as pd

from quantml.data import Data
from quantml.engine.run import run
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map
from quantml.execution.progress import progress
from quantml.records import recorder
from quantml.records.journal import Record
from quantml.records.runs import figures, require_data
from quantml.results.result import Result
from quantml.study import files
from quantml.study.study import Study

MAX_SETTINGS = 10_000
Setting = dict[str, Any]
ParameterGrid = Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `qm.sweep` returns.

    Attributes
    ----------
    table : DataFrame
        Indexed by the parameters and `model`. The columns are the scores, the return statistics, the
        `deflated_sharpe` given every recorded trial, the `run` id, and the `setting`, which is a position in
        `settings` and `results`.
    settings : list of dict
        The parameters of each run, in the grid's order.
    results : list of Result
        The result of each.
    """

    table: pd.DataFrame
    settings: list[Setting]
    results: list[Result]

    def result(self, **parameters: object) -> Result:
        """Return the result of one setting.

        Parameters
        ----------
        **parameters
            Enough of the setting's values to tell it from the others.

        Returns
        -------
        Result
        """
        found = [
            result
            for setting, result in zip(self.settings, self.results, strict=True)
            if all(name in setting and setting[name] == value for name, value in parameters.items())
        ]
        if len(found) != 1:
            raise InputError(
                f"{len(found) or 'No'} settings match {parameters}. See .settings, and name one."
            )
        return found[0]

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=60)


def sweep(
    study: files.StudySource,
    data: Data | None,
    grid: ParameterGrid,
    *,
    n_jobs: int | None = None,
    cluster: str | None = None,
) -> Sweep:
    """Run a study under every setting of a grid, and record each as a trial.

    Parameters
    ----------
    study : callable or path
        The function `study(data, **setting)`, or a file that defines it.
    data : Data or None
        The store; None for `qm.Data()`.
    grid : dict of lists, or list of dicts
        Each parameter's values, all combinations of which are run; or the settings themselves.
    n_jobs, cluster
        Spread the settings as `qm.walk_forward` spreads fits. Workers need no store.

    Returns
    -------
    Sweep
        Its `table` has a row for each setting and model.

    Examples
    --------
    >>> import quantml as qm
    >>> def study(data, months):
    ...     market = data["sample/Mkt"]
    ...     models = {"trend": market.compound(months)}
    ...     return qm.Study({}, qm.ahead(market, 1), models, qm.month_ends("1990", "2009"))
    >>> qm.sweep(study, qm.Data(), {"months": [3, 12]}).table.index.tolist()
    [(3, 'trend'), (12, 'trend')]
    """
    function, data, settings = files.load(study), require_data(data), _settings(grid)
    studies = [_built(function, data, setting) for setting in settings]  # so that mistakes show at once
    hashes = [recorder.hashes_of(built) for built in studies]
    folder = recorder.checkpoint_folder(studies[0]) if cluster is None else None
    task = partial(_run, studies, checkpoints=folder, n_jobs=1 if n_jobs == 1 else None)
    finished = parallel_map(task, range(len(studies)), n_jobs=n_jobs, cluster=cluster)
    done, earlier, started = {}, recorder.recorded(studies[0]), datetime.now(UTC)
    with closing(finished), progress(len(studies), "Settings") as advance:
        for position, result in finished:
            # In the grid's order, whichever ends first: of one strategy's costs, the last one counts.
            at = started + timedelta(microseconds=position)
            done[position] = result, recorder.add(studies[position], hashes[position], result, earlier, at)
            advance()
    own = [done[position][1] for position in sorted(done)]
    history = [*recorder.recorded(studies[0]), *own]
    results = [recorder.with_history(*done[position], history) for position in sorted(done)]
    return Sweep(_table(settings, results, own), settings, results)


def _settings(grid: Any) -> list[Setting]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if not pd.api.types.is_list_like(values) or isinstance(values, Mapping):
                raise InputError(f"The grid gives {name} as {values!r}. Give a list: {name!r}: [{values!r}].")
        axes = [list(islice(values, MAX_SETTINGS + 1)) for values in grid.values()]
        names = list(grid)
        grid = (dict(zip(names, values, strict=True)) for values in product(*axes))
    settings = list(islice(grid, MAX_SETTINGS + 1)) if isinstance(grid, Iterable) else []
    if not settings or not all(isinstance(setting, Mapping) for setting in settings):
        raise InputError(
            "The grid holds no settings. Write it as {'window': [60, 120]}, or as a list of dicts."
        )
    if len(settings) > MAX_SETTINGS:
        raise InputError(
            f"The grid has over {MAX_SETTINGS:,} settings. Make it coarser, or sweep it in parts."
        )
    return [dict(setting) for setting in settings]


def _built(function: files.Builder, data: Data, setting: Setting) -> Study:
    try:
        return files.build(function, data, **setting)
    except Exception as error:
        error.add_note(f"With the setting {setting}.")
        raise


def _run(studies: list[Study], position: int, checkpoints: Path | None, n_jobs: int | None) -> Result:
    try:
        return run(studies[position], checkpoints=checkpoints, n_jobs=n_jobs)
    except Exception as error:
        error.add_note(f"With the setting {studies[position].origin.parameters}.")
        raise


def _table(settings: list[Setting], results: list[Result], own: list[Record]) -> pd.DataFrame:
    names = list(dict.fromkeys(name for setting in settings for name in setting))
    labels, rows = [], []
    for position, (result, record) in enumerate(zip(results, own, strict=True)):
        values = [record["parameters"].get(name) for name in names]
        for model, numbers in figures(record).items():
            labels.append(
                (*(str(value) if isinstance(value, list | dict) else value for value in values), model)
            )
            rows.append(numbers | _deflated(result, model) | {"run": record["run"], "setting": position})
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(labels, names=[*names, "model"]))
    return table.astype({column: float for column in table if column not in ("run", "setting")})


def _deflated(result: Result, model: str) -> dict[str, float]:
    traded = result.backtest_evaluation
    return {"deflated_sharpe": traded.deflated_sharpe(model)} if traded and result.trials else {}
