"""Run independent tasks in this process, on local workers or on a Dask cluster, with the same results.

1. Tasks start here, and are timed.
2. Once those that remain would take longer here than on workers that have yet to start, they move to joblib.
   What workers would have saved earlier jobs counts too, so that a series of short jobs gets them.
   A number of workers above one, or a cluster, skips the wait.
3. Each task gets one thread wherever it runs, so cores are not oversubscribed and sums keep their order. A
   job of a few tasks is the exception: in this process it keeps all threads, as little can run side by side.
"""

import signal
import sys
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pickle import PicklingError
from time import perf_counter, process_time
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from quantml.errors import InputError, require_count
from quantml.execution.progress import side_by_side, unannounced

T = TypeVar("T")
Pending = dict[int, Any]  # the items not yet done, by position
MANY = 8  # with fewer tasks than this, threads inside a task may serve better than workers
COLD_START = 2.0  # seconds for a worker to import the libraries
WARM_START = 0.2
_IDLE_LIFE = 240.0  # joblib keeps idle workers for 300 seconds
_inside: ContextVar[bool] = ContextVar("inside", default=False)
_warm_until = 0.0
_forgone = 0.0  # seconds that running workers would have saved the earlier jobs of this process


def parallel_map(
    function: Callable[[Any], T],
    items: Sequence[Any],
    *,
    n_jobs: int | None = None,
    cluster: str | None = None,
    total: int | None = None,
    heavy: bool = False,
) -> Generator[tuple[int, T], None, None]:
    """Yield `(position, function(item))` for each item, in the order in which they finish.

    Bind large data into `function`, which reaches each cluster worker once, and keep the items small.
    `n_jobs` is a number of local workers; None or -1 takes every core once timing shows that it pays.
    `cluster` is the address of a Dask scheduler. `total` is the size of the whole job, if the items are the
    rest of one. `heavy` tasks go untimed to workers that are already running. A map inside a worker runs
    serially. Wrap the call in `contextlib.closing`, so that an error in the caller stops the workers at once.

    >>> sorted(parallel_map(abs, [-3, 4]))
    [(0, 3), (1, 4)]
    """
    workers = worker_count(n_jobs)
    total, pending = total or len(items), dict(enumerate(items))
    if _inside.get():
        workers = 1
    elif cluster is not None and pending:
        yield from _on_cluster(function, pending, cluster)
    if n_jobs in (None, -1) and not (heavy and total >= MANY and perf_counter() < _warm_until):
        yield from _here(function, pending, total, workers)
    if len(pending) > 1 and workers > 1:
        yield from _on_local_workers(function, pending, workers)
    yield from _here(function, pending, total, workers=1)


def worker_count(n_jobs: int | None) -> int:
    """How many local workers to use. Far more than the cores would only fill the memory."""
    if n_jobs is None or n_jobs == -1:
        return joblib.cpu_count()
    require_count("n_jobs", n_jobs)
    return min(n_jobs, 2 * joblib.cpu_count())


def threads_for(tasks: int) -> AbstractContextManager[Any]:
    """The thread limit under which one task of a job of this size runs."""
    return _thread_pools(len(sys.modules)).limit(limits=1) if tasks >= MANY else nullcontext()


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding the pools is slow, so it is redone only after an import, which may have brought another."""
    return ThreadpoolController()


def _here(
    function: Callable[[Any], T], pending: Pending, total: int, workers: int
) -> Iterator[tuple[int, T]]:
    """Work in this process until workers would be quicker."""
    global _forgone
    previous, most = None, 0.0
    for position in list(pending):
        wall, cpu = perf_counter(), process_time()
        with threads_for(total):
            result = function(pending.pop(position))
        wall, cpu = perf_counter() - wall, process_time() - cpu
        yield position, result
        start_up = WARM_START if perf_counter() < _warm_until else COLD_START
        # A short first task is mostly imports and caches, and one slow task may be a hiccup.
        each = min(wall, previous) if previous is not None else wall if wall > start_up else 0.0
        previous = wall
        rounds_saved = len(pending) - -(-len(pending) // workers)
        saving = each * rounds_saved if total >= MANY or cpu < 1.3 * wall else 0.0
        if saving > 1.25 * WARM_START:
            if saving + _forgone > 1.25 * start_up:
                _forgone = 0.0
                return
            most = max(most, saving)
    _forgone += most


def _on_local_workers(
    function: Callable[[Any], T], pending: Pending, workers: int
) -> Iterator[tuple[int, T]]:
    from quantml.execution.usercode import shipped_by_value

    global _warm_until
    _warm_until = 0.0
    # Ctrl-C reaches every process on the terminal. The workers leave it to this one, which ends them.
    backend = joblib.parallel.LokyBackend(
        inner_max_num_threads=1, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        with shipped_by_value():
            yield from _spread(function, pending, backend, workers)
        _warm_until = perf_counter() + _IDLE_LIFE
    except (PicklingError, BrokenExecutor) as error:
        cause = (
            "ran out of memory or crashed"
            if isinstance(error, BrokenExecutor)
            else "cannot be sent the model"
        )
        warnings.warn(f"The workers {cause}, so the rest of the job runs in one process.", stacklevel=1)


def _on_cluster(function: Callable[[Any], T], pending: Pending, address: str) -> Iterator[tuple[int, T]]:
    if find_spec("distributed") is None:
        raise InputError("A cluster needs Dask. Install it: pip install 'dask[distributed]'.")
    from quantml.execution.cluster import connected
    from quantml.execution.usercode import shipped_by_value

    with shipped_by_value(), connected(address, function) as (backend, shipped, threads):
        yield from _spread(shipped, pending, backend, -1, fan_out=2 * len(pending) <= threads)


def _spread(
    function: Callable[[Any], T], pending: Pending, backend: Any, workers: int, fan_out: bool = False
) -> Iterator[tuple[int, T]]:
    parallel = joblib.Parallel(n_jobs=workers, backend=backend, return_as="generator_unordered")
    side_by_side(backend.effective_n_jobs(workers))
    config = sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None
    calls = [joblib.delayed(_call)(function, *entry, fan_out, config) for entry in pending.items()]
    results = parallel(calls)
    try:
        for position, result in results:
            del pending[position]
            yield position, result
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that closing cancels
            results.close()


def _call(
    function: Callable[[Any], T], position: int, item: Any, fan_out: bool, config: dict[str, Any] | None
) -> tuple[int, T]:
    """One task on a worker, under the caller's scikit-learn `config`, which may make steps return frames.

    With `fan_out`, its own joblib calls may spread over the cluster.
    """
    token = _inside.set(True)
    configured = nullcontext() if config is None else import_module("sklearn").config_context(**config)
    try:
        with configured, threads_for(MANY), unannounced():
            if fan_out:
                # What it scatters dies with a worker. It then starts again, alone; a true error recurs there.
                with suppress(Exception), joblib.parallel_config(n_jobs=1):
                    return position, function(item)
            with joblib.parallel_config(backend="sequential"):
                return position, function(item)
    finally:
        _inside.reset(token)
