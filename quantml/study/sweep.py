"""One study under many settings, each of them a recorded trial.

1. Every setting is built first, so that mistakes show at once. With a hold-out, none sees data past it.
2. Settings that differ only in their signals, sizing rule or costs form a batch, which runs as one study.
3. Each batch is recorded as it arrives, and then dropped. Only its returns and the best result stay.
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, product
from typing import Any

import pandas as pd

from quantml.clock.periods import DateLike
from quantml.data import Data
from quantml.engine.batches import Member, batches
from quantml.engine.together import ADVICE, Outcome, run_together
from quantml.errors import InputError
from quantml.execution.parallel import parallel_map, worker_count
from quantml.execution.progress import progress
from quantml.records import recorder
from quantml.records.identity import Identifier
from quantml.records.runs import require_data
from quantml.study import files
from quantml.study.building import build_all
from quantml.study.holdout import Holdout
from quantml.study.study import Study
from quantml.study.sweep_result import Setting, Sweep, Tally
from quantml.tracebacks import entry_point

MAX_SETTINGS = 10_000
_CLUSTER_PARTS = 32  # batches for a cluster, whose size may change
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
    wholes = build_all(function, seen, settings)
    identify = Identifier()
    hashes, likenesses = zip(
        *(identify(own) for one in wholes for own in one.by_horizon().values()), strict=True
    )
    wholes = wholes if held is None else [held.cut(whole) for whole in wholes]
    settings, studies, wholes = map(list, zip(*_each_horizon(settings, wholes), strict=True))
    tally, earlier, started = Tally(hashes), recorder.recorded(studies[0]), datetime.now(UTC)
    finished = _outcomes(list(map(Member, wholes, likenesses)), n_jobs, cluster)
    with closing(finished):
        for batch in finished:
            # In the grid's order, whichever ends first: of one strategy's costs, the last one counts.
            runs = [
                recorder.Run(studies[at], hashes[at], outcome.summary, started + timedelta(microseconds=at))
                for at, outcome in batch.items()
            ]
            for (at, outcome), record in zip(batch.items(), recorder.add(runs, earlier), strict=True):
                tally.add(at, outcome, record)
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


def _outcomes(
    members: list[Member], n_jobs: int | None, cluster: str | None
) -> Generator[dict[int, Outcome], None, None]:
    """The outcomes of each batch by position, as they finish."""
    parts = 1 if n_jobs in (None, -1, 1) else 2 * worker_count(n_jobs)
    tasks = list(batches(members, parts if cluster is None else _CLUSTER_PARTS))
    groups = [[members[position] for position in task] for task in tasks]
    if cluster is None:
        folder = recorder.checkpoint_folder(members[0].study)
        finished = parallel_map(
            partial(run_together, checkpoints=folder, n_jobs=n_jobs), groups, n_jobs=n_jobs
        )
    else:  # bound, so that the data reaches each worker once
        task = partial(_run_one_of, groups, 1 if n_jobs == 1 else None)
        finished = parallel_map(task, range(len(groups)), n_jobs=n_jobs, cluster=cluster)
    label = "Settings" if len(tasks) == len(members) else "Groups of settings"
    with closing(finished), progress(len(tasks), label, ADVICE) as advance:
        for number, outcomes in finished:
            yield dict(zip(tasks[number], outcomes, strict=True))
            advance()


def _run_one_of(groups: list[list[Member]], n_jobs: int | None, number: int) -> list[Outcome]:
    return run_together(groups[number], checkpoints=None, n_jobs=n_jobs)
