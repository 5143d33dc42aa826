"""The four databases that take a table of results, each reached straight through its driver."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import duckdb
import pytest


class Database(NamedTuple):
    kind: str
    url: str
    query: Callable[[str], list]


@pytest.fixture(
    params=["duckdb", "sqlite", *(pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb"))]
)
def database(request, tmp_path):
    if request.param in ("postgres", "mariadb"):
        server = request.getfixturevalue(request.param)
        return Database(request.param, server.url, server.query)
    path = tmp_path / f"shop.{request.param}"

    def query(text):
        if request.param == "sqlite":
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                return connection.execute(text).fetchall()
        with duckdb.connect(path, config={"autoinstall_known_extensions": False}) as connection:
            return connection.execute(text).fetchall()

    return Database(request.param, f"{request.param}:{path}", query)
