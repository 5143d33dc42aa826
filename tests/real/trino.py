"""A real Trino, with the catalogs `tpch` and `memory`. It is large, so its tests need FANFOLD_TEST_TRINO=1."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from real.postgres import free_port
from support import write
from trino import exceptions as errors
from trino.dbapi import connect

WANTED = os.environ.get("FANFOLD_TEST_TRINO") == "1"
INSTALLED = Path(__file__).parents[2] / ".servers/trino"


@dataclass(frozen=True)
class Trino:
    port: int

    def url(self, place: str = "tpch/tiny") -> str:
        return f"trino://tester@127.0.0.1:{self.port}/{place}"

    def query(self, text: str) -> list[Any]:
        """Straight through the driver."""
        with connect(host="127.0.0.1", port=self.port, user="tester") as connection:
            return connection.cursor().execute(text).fetchall()

    def is_up(self) -> bool:
        """It answers for a while before its node has joined."""
        with suppress(errors.Error, errors.HttpError):
            return bool(self.query("select * from tpch.tiny.region"))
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
            yield server
        finally:
            process.kill()
