import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

PLUG_INS = Path(__file__).with_name("plug_ins")  # as if installed on the shared worker


class Dask:
    """A scheduler and workers on loopback, each in a folder of its own and without the test's variables."""

    def __init__(self, folder, tls=None):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.address = f"{'tls' if tls else 'tcp'}://127.0.0.1:{self.port}"
        self.folder, self.workers, self._started = folder, [], []
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("FANFOLD")}
        self._env |= {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "4s", **(tls or {})}
        listen = ("--host", self.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self.scheduler = self._start("scheduler", *listen)

    def add_worker(self, threads=2, **env):
        options = ("--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host", "127.0.0.1")
        self.workers.append(
            self._start("worker", self.address, *options, "--local-directory", ".", "--nthreads", threads, **env)
        )
        return self.workers[-1]

    def _start(self, *arguments, **env):
        (cwd := self.folder / str(len(self._started))).mkdir()
        with (cwd / "log").open("w") as log:
            command = [sys.executable, "-m", "dask", *map(str, arguments)]
            self._started.append(subprocess.Popen(command, cwd=cwd, env=self._env | env, stdout=log, stderr=log))
        return self._started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with suppress(psutil.Error):
                process.kill()
            process.wait()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Dask(tmp_path_factory.mktemp("cluster")) as dask:
        dask.add_worker(PYTHONPATH=str(PLUG_INS), PATH=f"{os.environ['PATH']}:/only/on/the/worker")
        yield dask.address


@pytest.fixture
def new_cluster(tmp_path_factory):
    """Makes one that the test may break."""
    return lambda **options: Dask(tmp_path_factory.mktemp("cluster"), **options)


@pytest.fixture(params=["workers", pytest.param("cluster", marks=pytest.mark.servers)])
def on_workers(request, home):
    """The arguments of `each` that give it two workers."""
    return {"workers": 2} if request.param == "workers" else {"cluster": request.getfixturevalue("cluster")}


@pytest.fixture(params=["threads", "workers", pytest.param("cluster", marks=pytest.mark.servers)])
def anywhere(request, home):
    if request.param == "cluster":
        return {"cluster": request.getfixturevalue("cluster")}
    return {"workers": 2} if request.param == "workers" else {}
