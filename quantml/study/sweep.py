"""One study under many settings, each of them a recorded trial."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, product
from typing import Any

import pandas as pd

from quantml.data import Data
from quantml.engine import run as running
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map
from quantml.execution.progress import progress
from quantml.records import identity, journal
from quantml.records import runs as records
from quantml.results.result import Result
from quantml.study import files
from quantml.study.study import Study

MAX_SETTINGS = 10_000
Setting = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """`table` has a row for each setting and model, indexed by the parameters and `model`.

    Its columns are the scores, the return statistics, the `deflated_sharpe` given every recorded trial, the
    `run` id and the `setting`, which is a position in `settings` and `results`.
    """

    table: pd.DataFrame
    settings: list[Setting]
    results: list[Result]

    def result(self, **parameters: Any) -> Result:
        """The result of the one setting that has these values."""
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
    study: files.Builder | str | os.PathLike[str],
    data: Data | None,
    grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]],
    *,
    n_jobs: int | None = None,
    cluster: str | None = None,
) -> Sweep:
    """Run `study(data, **setting)`, a function or a file that defines it, for every setting of a grid.

    `grid` gives each parameter's values, all combinations of which are run, or is a list of settings.
    `n_jobs` and `cluster` spread the settings as `qm.walk_forward` spreads fits; workers need no store.

    >>> import quantml as qm
    >>> def study(data, months):
    ...     market = data["sample/Mkt"]
    ...     models = {"trend": market.compound(months)}
    ...     return qm.Study({}, qm.ahead(market, 1), models, qm.month_ends("1990", "2009"))
    >>> qm.sweep(study, qm.Data(), {"months": [3, 12]}).table.index.tolist()
    [(3, 'trend'), (12, 'trend')]
    """
    function, data, settings = files.load(study), records.require_data(data), _settings(grid)
    studies = [_built(function, data, setting) for setting in settings]  # so that mistakes show at once
    hashes = [identity.identify(one) for one in studies]
    folder = records.checkpoint_folder(studies[0]) if cluster is None else None
    task = partial(_run, studies, checkpoints=folder, n_jobs=1 if n_jobs == 1 else None)
    finished = parallel_map(task, range(len(studies)), n_jobs=n_jobs, cluster=cluster)
    done, earlier, started = {}, records.recorded(studies[0]), datetime.now(UTC)
    with closing(finished), progress(len(studies), "Settings") as advance:
        for position, result in finished:
            # In the grid's order, whichever ends first: of one strategy's costs, the last one counts.
            at = started + timedelta(microseconds=position)
            done[position] = result, records.add(studies[position], hashes[position], result, earlier, at)
            advance()
    results, own = map(list, zip(*(done[position] for position in sorted(done)), strict=True))
    history = [*records.recorded(studies[0]), *own]
    results = [records.informed(result, record, history) for result, record in zip(results, own, strict=True)]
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


def _run(studies: list[Study], position: int, **execution: Any) -> Result:
    try:
        return running.run(studies[position], **execution)
    except Exception as error:
        error.add_note(f"With the setting {studies[position].origin.parameters}.")
        raise


def _table(settings: list[Setting], results: list[Result], own: list[journal.Record]) -> pd.DataFrame:
    names = list(dict.fromkeys(name for setting in settings for name in setting))
    labels, rows = [], []
    for position, (result, record) in enumerate(zip(results, own, strict=True)):
        values = [record["parameters"].get(name) for name in names]
        for model, figures in records.figures(record).items():
            labels.append((*(str(one) if isinstance(one, list | dict) else one for one in values), model))
            rows.append(figures | _deflated(result, model) | {"run": record["run"], "setting": position})
    table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(labels, names=[*names, "model"]))
    return table.astype({column: float for column in table if column not in ("run", "setting")})


def _deflated(result: Result, model: str) -> dict[str, float]:
    from quantml.metrics import deflated_sharpe

    if model not in result.backtests or not result.trials:
        return {}
    backtest = result.backtests[model]
    return {"deflated_sharpe": deflated_sharpe(backtest.returns, result.trials, backtest.cash_returns)}
