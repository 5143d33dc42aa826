"""A real SPARQL endpoint. Import both fixtures into a conftest, and mark the tests `servers`."""

import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from real.postgres import free_port
from support import wait_until

PROGRAM = Path(__file__).parents[2] / ".servers/oxigraph/bin/oxigraph"


@dataclass(frozen=True)
class Oxigraph:
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/query"

    def load(self, turtle: str) -> None:
        """Replaces the default graph."""
        store = f"http://127.0.0.1:{self.port}/store?default"
        request = urllib.request.Request(store, turtle.encode(), {"Content-Type": "text/turtle"}, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def is_up(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="session")
def oxigraph_server() -> Iterator[Oxigraph]:
    server = Oxigraph(free_port())
    with subprocess.Popen(
        [PROGRAM, "serve", "--bind", f"127.0.0.1:{server.port}"], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_until(server.is_up, "Oxigraph")
            yield server
        finally:
            process.kill()


@pytest.fixture
def oxigraph(oxigraph_server: Oxigraph, monkeypatch: pytest.MonkeyPatch) -> Oxigraph:
    """An empty store."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    oxigraph_server.load("")
    return oxigraph_server
