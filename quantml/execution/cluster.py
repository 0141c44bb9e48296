"""A joblib backend for an existing Dask cluster, with the data placed on each worker once."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from joblib._dask import DaskDistributedBackend

from quantml.errors import InputError, QuantmlError

PATIENCE = 10  # seconds to wait for the scheduler, and then for a worker


class _FunctionPlugin(WorkerPlugin):
    """Dask hands a plugin to every worker, also to one that joins or restarts later.

    Scattered data would not do: the scheduler drops spare copies, and the last one dies with its worker.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.packed = cloudpickle.dumps(function)

    def setup(self, worker: Any) -> None:
        self.function = cloudpickle.loads(self.packed)
        del self.packed


@dataclass(frozen=True)
class _RemoteFunction:
    """Stands for a function that the workers already hold."""

    name: str

    def __call__(self, item: Any) -> Any:
        plugin: Any = get_worker().plugins[self.name]
        return plugin.function(item)


class _Backend(DaskDistributedBackend):
    """joblib's own backend waits for ever on a task that the scheduler gives up."""

    def effective_n_jobs(self, n_jobs: int) -> int:
        return max(super().effective_n_jobs(n_jobs), 2)  # given one, joblib would work in this process

    def submit(self, func: Any, callback: Any = None) -> Any:
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, KilledWorker):
            raise QuantmlError("One task killed several workers in turn. Give the workers more memory.")
        if isinstance(out, CancelledError):
            raise QuantmlError(f"The cluster dropped a task ({out!r}). Check the scheduler and run again.")
        return super().retrieve_result_callback(out)


@contextmanager
def connected(
    address: str, function: Callable[[Any], Any]
) -> Iterator[tuple[Any, Callable[[Any], Any], int]]:
    """Yield a joblib backend, a light stand-in for the function, and the number of threads in the cluster."""
    with _client(address) as client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise InputError(
                f"The cluster has no workers. Start some with `dask worker {address}`."
            ) from None
        name = f"quantml-{uuid4().hex}"
        try:
            _ship(client, function, name)
            yield _Backend(client=client), _RemoteFunction(name), sum(client.nthreads().values())
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError, CancelledError):
                    client.unregister_worker_plugin(name)


def _client(address: str) -> Client:
    remedy = "Start one with `dask scheduler`, and pass the address that it prints."
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"cluster must be the address of a Dask scheduler, not {address!r}. {remedy}")
    try:
        return Client(address, timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r} ({error}). {remedy}") from None


def _ship(client: Client, function: Callable[[Any], Any], name: str) -> None:
    try:
        client.register_plugin(_FunctionPlugin(function), name=name)
    except Exception as error:
        raise InputError(
            f"The job could not be loaded on the cluster ({error}). Install the same quantml and libraries "
            "on every worker, and keep open files, locks and connections out of the model."
        ) from error
