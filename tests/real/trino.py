"""A real Trino, with the catalogs `tpch` and `memory`. It is large, so its tests need FANFOLD_TEST_TRINO=1."""

import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from real.postgres import free_port
from support import write

WANTED = os.environ.get("FANFOLD_TEST_TRINO") == "1"
INSTALLED = Path(__file__).parents[2] / ".servers/trino"


@dataclass(frozen=True)
class Trino:
    port: int

    def url(self, place: str = "tpch/tiny") -> str:
        return f"trino://tester@127.0.0.1:{self.port}/{place}"

    def query(self, text: str) -> list[Any]:
        """Straight through the driver."""
        from trino.dbapi import connect

        with connect(host="127.0.0.1", port=self.port, user="tester") as connection:
            return connection.cursor().execute(text).fetchall()

    def is_up(self) -> bool:
        with suppress(OSError, ValueError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/v1/info") as reply:
            return not json.load(reply)["starting"]
        return False


@pytest.fixture(scope="session")
def trino(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Trino]:
    folder, home, server = tmp_path_factory.mktemp("trino"), INSTALLED / "opt/trino-server", Trino(free_port())
    (folder / "plugins").mkdir()
    for catalog in ("tpch", "memory"):
        (folder / "plugins" / catalog).symlink_to(home / "plugin" / catalog)
        write(folder / f"etc/catalog/{catalog}.properties", f"connector.name={catalog}\n")
    write(
        folder / "etc/jvm.config", "-Xmx1G\n-XX:+UseG1GC\n-XX:TieredStopAtLevel=1\n-Djdk.attach.allowAttachSelf=true\n"
    )
    write(
        folder / "etc/node.properties",
        "node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\n",
    )
    write(
        folder / "etc/config.properties",
        f"""
        coordinator=true
        node-scheduler.include-coordinator=true
        discovery.uri=http://127.0.0.1:{server.port}
        http-server.http.port={server.port}
        plugin.dir={folder}/plugins
        """,
    )
    command = [home / "bin/launcher", "run", "--etc-dir", folder / "etc", "--data-dir", folder / "data"]
    java = INSTALLED / "lib/jvm"
    environment = {**os.environ, "JAVA_HOME": str(java), "PATH": f"{java}/bin:{INSTALLED}/bin:{os.environ['PATH']}"}
    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        try:
            while not server.is_up():  # the test's own time limit bounds this
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.5)
            server.query("select * from tpch.tiny.region")  # waits until the node has joined
            yield server
        finally:
            process.kill()
