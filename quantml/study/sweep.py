"""One study under many settings, each of them a recorded trial.

1. Every setting is built first, so that mistakes show at once. With a hold-out, none sees data past it.
2. Settings that differ only in their costs form one task, which fits once and trades at each price.
3. Each result is recorded as it arrives, and then dropped. Only its returns and the best result stay.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import pandas as pd

from quantml.clock.periods import DateLike
from quantml.data import Data
from quantml.engine.run import run_at_each_price, run_horizons
from quantml.engine.spec import features_in
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map
from quantml.execution.progress import progress
from quantml.records import recorder
from quantml.records.identity import unpriced
from quantml.records.journal import Record
from quantml.records.runs import require_data
from quantml.results.result import Result
from quantml.study import files
from quantml.study.holdout import Holdout
from quantml.study.study import Study
from quantml.study.sweep_result import Setting, Sweep, Tally
from quantml.tracebacks import entry_point

MAX_SETTINGS = 10_000
_MOST_PRICES = 32  # in one task, whose results are all in memory at once
_ADVICE = "try a coarser grid first, refit less often, or spread the settings with cluster="
ParameterGrid = Mapping[str, Iterable[object]] | Sequence[Mapping[str, object]]


@entry_point
def sweep(
    study: files.StudySource,
    data: Data | None,
    grid: ParameterGrid,
    *,
    holdout: DateLike | None = None,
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
    holdout : date-like, optional
        The first day of the hold-out; a year or month stands for its first day. The settings see only what
        was published before it, and `Sweep.look` shows what came after.
    n_jobs, cluster
        Spread the settings as `qm.walk_forward` spreads fits. Workers need no store.

    Returns
    -------
    Sweep
        Its `table` has a row for each setting and model, and its `selection` says if the best is luck.
        If the target lists several horizons, `horizon` is one more parameter.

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
    held = None if holdout is None else Holdout.starting(holdout, function, data)
    seen = (data if held is None else held.data_before).sharing()
    wholes = [_built(function, seen, setting) for setting in settings]
    nodes: dict[bytes, str] = {}
    hashes = [recorder.hashes_of(own, nodes) for whole in wholes for own in whole.by_horizon().values()]
    wholes = wholes if held is None else [held.cut(whole) for whole in wholes]
    settings, studies, wholes = map(list, zip(*_each_horizon(settings, wholes), strict=True))
    tally, earlier, started = Tally(hashes), recorder.recorded(studies[0]), datetime.now(UTC)
    finished = _results(wholes, hashes, n_jobs, cluster)
    with closing(finished):
        for position, result in finished:
            # In the grid's order, whichever ends first: of one strategy's costs, the last one counts.
            at = started + timedelta(microseconds=position)
            record = recorder.add(studies[position], hashes[position], result, earlier, at)
            tally.add(position, result, record)
    return Sweep(settings, studies, wholes, tally, earlier, held)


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


def _each_horizon(settings: list[Setting], wholes: list[Study]) -> Iterator[tuple[Any, Any, Any]]:
    """Each setting, its study of one horizon and its whole study. Each listed horizon is a setting."""
    name = "target_horizon" if any("horizon" in setting for setting in settings) else "horizon"
    for setting, whole in zip(settings, wholes, strict=True):
        if not whole.target.horizons:
            yield setting, whole, whole
            continue
        for horizon, own in whole.by_horizon().items():
            vars(own)["origin"] = whole.origin._replace(parameters=setting | {name: horizon})
            yield setting | {name: horizon}, own, whole


def _results(
    studies: list[Study], hashes: list[Record], n_jobs: int | None, cluster: str | None
) -> Generator[tuple[int, Result], None, None]:
    """Each setting's position and result, as they finish."""
    tasks = list(_alike(studies, hashes))
    groups = [[studies[position] for position in task] for task in tasks]
    if cluster is None:
        folder = recorder.checkpoint_folder(studies[0])
        finished = parallel_map(partial(_run, checkpoints=folder, n_jobs=n_jobs), groups, n_jobs=n_jobs)
    else:  # bound, so that the data reaches each worker once
        task = partial(_run_one_of, groups, 1 if n_jobs == 1 else None)
        finished = parallel_map(task, range(len(groups)), n_jobs=n_jobs, cluster=cluster)
    label = "Settings" if len(tasks) == len(studies) else "Groups of settings"
    with closing(finished), progress(len(tasks), label, _ADVICE) as advance:
        for number, results in finished:
            yield from zip(tasks[number], results, strict=True)
            advance()


def _alike(studies: list[Study], hashes: list[Record]) -> Iterator[list[int]]:
    """The positions of settings that differ only in price: they are the same trials on the same data.

    The horizons of one study go together too.
    """
    alike, together = defaultdict(list), defaultdict(list)
    for position, (study, own) in enumerate(zip(studies, hashes, strict=True)):
        if study.target.horizons:
            together[study].append(position)
            continue
        nodes = [*study.sources, *study.target.nodes, *(one.node for one in features_in(unpriced(study)))]
        alike[tuple(own["trials"].items()), *(node.key for node in nodes)].append(position)
    yield from together.values()
    for positions in alike.values():
        yield from (positions[at : at + _MOST_PRICES] for at in range(0, len(positions), _MOST_PRICES))


def _run(studies: list[Study], checkpoints: Path | None, n_jobs: int | None) -> list[Result]:
    results: list[Result] = []
    try:
        if studies[0].target.horizons:
            return list(run_horizons(studies[0], checkpoints=checkpoints, n_jobs=n_jobs).values())
        for result in run_at_each_price(studies, checkpoints=checkpoints, n_jobs=n_jobs):
            results.append(result)
    except Exception as error:
        error.add_note(f"With the setting {studies[len(results)].origin.parameters}.")
        raise
    return results


def _run_one_of(groups: list[list[Study]], n_jobs: int | None, number: int) -> list[Result]:
    return _run(groups[number], None, n_jobs)
