"""A real PostgreSQL, and PgBouncer before it. Import the fixtures into a conftest, and mark the tests `servers`."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from support import wait_until

USER, PASSWORD = "tester", "plover-quince-41"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Postgres:
    port: int
    database: str = "postgres"
    host = "127.0.0.1"
    user = USER
    password = PASSWORD

    @property
    def url(self) -> str:
        return f"postgresql://{USER}:{PASSWORD}@{self.host}:{self.port}/{self.database}"

    def query(self, text: str) -> list[Any]:
        """Straight through the driver. Gives the rows as tuples."""
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else []


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Postgres]:
    programs = Path(shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))).resolve().parent
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if owner:
            shutil.chown(folder, owner)
        Path(folder, "password").write_text(PASSWORD)
        common: dict[str, Any] = {"user": owner, "cwd": folder, "stdout": subprocess.DEVNULL}
        create = ["-D", "data", "-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *create], check=True, **common)
        server = Postgres(free_port())
        address = ["-h", server.host, "-p", str(server.port)]
        start = [programs / "postgres", "-D", "data", *address, "-k", "", "-F", "-c", "timezone=UTC"]
        with subprocess.Popen(start, stderr=subprocess.DEVNULL, **common) as process:
            try:
                wait_until(lambda: subprocess.call([programs / "pg_isready", "-q", *address]) == 0, "PostgreSQL")
                yield server
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture
def postgres(postgres_server: Postgres) -> Postgres:
    """An empty database of the test's own."""
    name = f"test_{uuid.uuid4().hex}"
    postgres_server.query(f"create database {name}")
    return Postgres(postgres_server.port, name)


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server: Postgres) -> Iterator[int]:
    """Its port. It pools by transaction, and hands its three sessions round in turn."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres_server.port} user={USER} password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        user = ["-u", "postgres"] * (os.geteuid() == 0)
        start = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "-q", *user, f"{folder}/pgbouncer.ini"]
        with subprocess.Popen(start) as process:
            try:
                wait_until(lambda: is_listening(port), "PgBouncer")
                yield port
            finally:
                process.kill()


@pytest.fixture
def pgbouncer(postgres: Postgres, pgbouncer_server: int) -> Postgres:
    """The test's database, by way of the pooler."""
    return Postgres(pgbouncer_server, postgres.database)
