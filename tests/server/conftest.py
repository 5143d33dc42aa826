import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import httpx
import pytest
from real.s3 import bucket, s3_server  # noqa: F401
from support import PATIENCE_SECONDS, Cli, Process, wait_until, write

from fanfold.server import Guard, Listener
from fanfold.server.service import Limits, Service, scheduler, service
from fanfold.web.app import PAGES

TOKEN = "a-token-for-tests"


class Client(httpx.Client):
    """Sends the token. `anonymous` does not."""

    service: Service
    process: Process

    def __init__(self, url: str, token: str = TOKEN) -> None:
        self.token = token
        options: dict[str, Any] = {"base_url": url, "timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
        super().__init__(headers={"Authorization": f"Bearer {token}"}, **options)
        self.anonymous = httpx.Client(**options)

    def close(self) -> None:
        super().close()
        self.anonymous.close()

    def json(self, path: str, **query: Any) -> Any:
        return self.get(path, params=query).raise_for_status().json()

    def runs(self, **query: Any) -> list[Any]:
        """The oldest first."""
        return self.json("/api/runs", limit=1000, **query)["runs"][::-1]

    def ended(self, run: str) -> Any:
        wait_until(
            lambda: self.json(f"/api/runs/{run}")["state"] not in ("running", "interrupted"), f"the end of {run}"
        )
        return self.json(f"/api/runs/{run}")

    def outputs(self, count: int) -> list[Any]:
        """Those of all runs, once there are at least that many."""
        runs = wait_until(lambda: len(found := self.runs()) >= count and found, f"{count} runs")
        return [self.ended(each["run"])["outputs"] for each in runs]


@pytest.fixture
def serve(home: Any, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., Client]]:
    """Serves the current folder from this process. Texts are written to flow.yaml, flow2.yaml and so on first."""
    for module, name in ((service, "WATCH_SECONDS"), (service, "UPKEEP_SECONDS"), (scheduler, "TICK_SECONDS")):
        monkeypatch.setattr(module, name, 0.05)

    def start(*texts: str, names: tuple[str, ...] = (), path: str = ".", options: Any = None, **limits: Any) -> Client:
        for number, text in enumerate(texts, 1):
            write(f"flow{number if number > 1 else ''}.yaml", text)
        served = Service([path], Limits(**limits), options=options or {})
        listener = Listener(served, Guard(TOKEN, names=names), PAGES, "127.0.0.1", 0)
        (thread := threading.Thread(target=listener.serve_until_stopped)).start()
        client = Client(listener.url)
        client.service = served
        for undo in (thread.join, served.stop, lambda: listener.handle_exit(0, None), client.close):
            stack.callback(undo)
        return client

    with ExitStack() as stack:
        yield start


@pytest.fixture
def spawn(cli: Cli) -> Iterator[Callable[..., Client]]:
    """Starts `fanfold serve` itself."""

    def start(*arguments: str, token: str = TOKEN) -> Client:
        process = cli.start("serve", "--port", 0, *arguments, env={"FANFOLD_TOKEN": token})
        said = wait_until(lambda: re.search(r" at (http://\S+)|error: .*", process.stderr), "the server")
        assert said[1], process.stderr
        client = Client(said[1], token or (cli.home / "token").read_text().strip())
        client.process = process
        stack.callback(client.close)
        return client

    with ExitStack() as stack:
        yield start
