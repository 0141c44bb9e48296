import os
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster
from joblib.externals.loky import get_reusable_executor
from sklearn import config_context, get_config
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from threadpoolctl import threadpool_info

from quantml.errors import InputError, QuantmlError
from quantml.execution import cluster, parallel
from quantml.execution.parallel import parallel_map

pytestmark = pytest.mark.xdist_group("workers")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def where(item):
    return os.getpid(), max(pool["num_threads"] for pool in threadpool_info())


def doubled(X):
    return X * 2


def models():
    search = GridSearchCV(LassoCV(alphas=3, cv=2), {"tol": [1e-3, 1e-4]}, cv=2)
    return make_pipeline(FunctionTransformer(doubled), search), RandomForestRegressor(3, n_jobs=-1)


@pytest.fixture(scope="module", autouse=True)
def _end_workers():
    yield
    get_reusable_executor().shutdown(kill_workers=True)


def test_a_small_job_starts_no_worker():
    assert {result for _, result in parallel_map(where, range(9))} == {(os.getpid(), 1)}


def test_a_long_job_moves_to_workers_of_one_thread_each(monkeypatch):
    monkeypatch.setattr(parallel, "COLD_START", 0)
    monkeypatch.setattr(parallel, "WARM_START", 0)
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 2)
    results = dict(parallel_map(where, range(9)))
    assert [results[item][0] == os.getpid() for item in range(9)] == [True] + [False] * 8
    assert {threads for _, threads in results.values()} == {1}


def test_forecasts_are_the_same_whatever_the_number_of_workers(sample):
    s = sample(50, 3)
    for model in models():
        one, two = (s.walk(model, refit=s.dates[-8:], n_jobs=n_jobs) for n_jobs in (1, 2))
        assert one.forecasts.equals(two.forecasts) and one.folds.equals(two.folds)


def output_kind(item):
    return get_config()["transform_output"]


def test_workers_follow_the_callers_scikit_learn_configuration(dask):
    for execution in ({"n_jobs": 2}, {"cluster": dask.scheduler_address}):
        for kind in ("pandas", "default"):
            with config_context(transform_output=kind):
                assert {found for _, found in parallel_map(output_kind, range(4), **execution)} == {kind}


def test_a_job_that_cannot_be_sent_runs_here():
    with pytest.warns(UserWarning, match="runs in one process"):
        results = dict(parallel_map(partial(lambda lock, item: item, threading.Lock()), "ab", n_jobs=2))
    assert results == {0: "a", 1: "b"}


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C to a process group")
def test_ctrl_c_stops_the_run_and_leaves_no_process(tmp_path):
    script = (
        "import signal, time\n"
        "from contextlib import closing\n"
        "from quantml.execution.parallel import parallel_map\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n"
        "    with closing(parallel_map(time.sleep, [0, 600, 600, 600], n_jobs=2)) as results:\n"
        "        for _ in results:\n"
        "            print(flush=True)\n"
        "except KeyboardInterrupt:\n"
        "    print('stopped')\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, text=True, **pipes) as run:
        run.stdout.readline()
        children = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)
        out, _ = run.communicate(timeout=60)  # returns once no child holds the pipes
    assert out == "stopped\n" and len(children) >= 2
    alive = psutil.wait_procs(children, timeout=0.5)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)


@pytest.fixture(scope="module")
def dask():
    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local,
    ):
        yield local


class Logged:
    """Notes each process that it arrives in."""

    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        with self.path.open("a") as log:
            log.write(f"{os.getpid()}\n")

    def __call__(self, item):
        time.sleep(0.01)
        return os.getpid()


def test_data_reaches_each_cluster_worker_once_and_is_taken_away_again(dask, tmp_path):
    results = dict(parallel_map(Logged(tmp_path / "log"), range(20), cluster=dask.scheduler_address))
    arrivals = (tmp_path / "log").read_text().split()
    assert sorted(map(int, arrivals)) == sorted(set(results.values())) and len(arrivals) == 2
    with Client(dask, set_as_default=False) as client:
        assert "quantml" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_a_cluster_gives_the_local_results_and_errors(dask, sample):
    s = sample(50, 3)
    for refit in (s.dates[-8:], s.dates[-1:]):  # a lone refit spreads its search instead
        local, remote = (
            s.walk(models()[0], refit=refit, cluster=at) for at in (None, dask.scheduler_address)
        )
        assert local.forecasts.equals(remote.forecasts) and local.folds.equals(remote.folds)
    with pytest.raises(InputError, match="alpha"):
        s.walk(Ridge(alpha=-1), cluster=dask.scheduler_address)


def test_a_killed_worker_changes_nothing(dask, sample, tmp_path):
    s, here, killed = sample(50), os.getpid(), tmp_path / "killed"

    def fatal_once(X):
        if os.getpid() != here and len(X) == 44 and not killed.exists():
            killed.touch()
            psutil.Process().kill()
        return X

    model = make_pipeline(FunctionTransformer(fatal_once), Ridge())
    local, remote = (s.walk(model, refit=s.dates[-9:], cluster=at) for at in (None, dask.scheduler_address))
    assert killed.exists() and local.forecasts.equals(remote.forecasts)


def test_a_task_that_kills_every_worker_is_an_error_and_no_hang(dask):
    with pytest.raises(QuantmlError, match="killed several workers"):
        list(parallel_map(lambda _: psutil.Process().kill(), [0], cluster=dask.scheduler_address))


def test_a_cluster_without_workers_or_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE", 0.5)
    with LocalCluster(n_workers=0, **LOOPBACK) as empty, pytest.raises(InputError, match="no workers"):
        list(parallel_map(abs, [1], cluster=empty.scheduler_address))
    with socket.socket() as deaf, pytest.raises(InputError, match="No Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        list(parallel_map(abs, [1], cluster=f"127.0.0.1:{deaf.getsockname()[1]}"))
