"""A real MariaDB. Import both fixtures into a conftest, and mark the tests `servers`."""

import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from real.postgres import PASSWORD, USER, free_port, is_listening
from support import wait_until


@dataclass(frozen=True)
class MariaDB:
    port: int
    database: str = "mysql"
    host = "127.0.0.1"
    user = USER
    password = PASSWORD

    @property
    def url(self) -> str:
        return f"mysql://{USER}:{PASSWORD}@{self.host}:{self.port}/{self.database}"

    def query(self, text: str) -> list[Any]:
        """Straight through the driver. Gives the rows as tuples."""
        import pymysql

        address = {"host": self.host, "port": self.port, "database": self.database, "ssl_disabled": True}
        with pymysql.connect(user=USER, password=PASSWORD, autocommit=True, **address) as connection:
            cursor = connection.cursor()
            cursor.execute(text)
            return list(cursor.fetchall())


@pytest.fixture(scope="session")
def mariadb_server() -> Iterator[MariaDB]:
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        common += ["--user=root"] * (os.geteuid() == 0)
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, **quiet)
        grant = f"GRANT ALL ON *.* TO '{USER}'@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        Path(folder, "init.sql").write_text(grant)
        server = MariaDB(free_port())
        start = [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *common, f"--init-file={folder}/init.sql"]
        start += [f"--bind-address={server.host}", f"--port={server.port}", f"--socket={folder}/socket"]
        start += ["--character-set-server=utf8mb4", "--default-time-zone=+02:00", "--innodb-flush-log-at-trx-commit=0"]
        with subprocess.Popen(start, **quiet) as process:
            try:
                wait_until(lambda: is_listening(server.port), "MariaDB")
                yield server
            finally:
                process.kill()


@pytest.fixture
def mariadb(mariadb_server: MariaDB) -> MariaDB:
    """An empty database of the test's own."""
    name = f"test_{uuid.uuid4().hex}"
    mariadb_server.query(f"create database {name}")
    return MariaDB(mariadb_server.port, name)
