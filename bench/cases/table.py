"""Saving results to a table, against the driver's own batched upsert; and the same through an API, with kills."""

import random
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import FANFOLD, environment, expect, fanfold, script
from bench.servers import real_server
from bench.workloads import loopback_server

DEFAULT = False  # it needs servers

FLOW = """
inputs:
  items: {type: file}
steps:
  - each: "{{ inputs.items }}"
    steps:
      - set: {label: "{{ item.name }}-{{ item.id * 2 }}"}
    save: {table: labels, on: bench, upsert: id}
"""
KILLS = 5

Query = Callable[[str], list[Any]]


def measure(bench: Bench) -> Iterator[Figure]:
    def in_sqlite(text: str) -> list[Any]:
        with closing(sqlite3.connect(bench.folder / "labels.db", isolation_level=None)) as connection:
            return connection.execute(text).fetchall()

    with real_server("postgres")[1] as postgres, real_server("mariadb")[1] as mariadb:
        servers = [("PostgreSQL", postgres.url, postgres.query), ("MariaDB", mariadb.url, mariadb.query)]
        for database in (*servers, ("SQLite", f"sqlite:{bench.folder / 'labels.db'}", in_sqlite)):
            yield _against_the_driver(bench, *database)
        for database in servers:
            yield _with_kills(bench, postgres.url, *database)


def _against_the_driver(bench: Bench, name: str, url: str, query: Query) -> Figure:
    count = bench.size(1_000_000, quick=100_000)

    def prepare(folder: Path) -> None:
        query("drop table if exists labels")
        query("create table labels (id bigint primary key, name text, label text)")

    def check(folder: Path) -> None:
        expect("rows", query("select count(*), count(distinct label) from labels"), [(count, count)])

    items, common = bench.items(count), {"items": count, "check": check, "prepare": prepare}
    env = {"FANFOLD_CONNECTION_BENCH": url}
    ours = fanfold("run", "flow.yaml", "-i", f"items={items}", files={"flow.yaml": FLOW}, env=env, **common)
    driver = script("the driver", "table_driver.py", items, url, **common)
    return bench.against(f"{count:,} results upserted into {name}", ours, driver, share=0.7)


def _with_kills(bench: Bench, source: str, name: str, url: str, query: Query) -> Figure:
    count = bench.size(200_000, quick=10_000)
    query("create table paths (id bigint primary key, path text)")
    env = environment() | {"FANFOLD_CONNECTION_SOURCE": source, "FANFOLD_CONNECTION_TARGET": url}
    with loopback_server(0) as api, tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        command = [FANFOLD, "each", "--sql", f"select generate_series(1, {count}) as id", "--on", "source", "-j", "100"]
        command += ["--http", api + "/{{ item.id }}", "--into", "paths", "--into-on", "target", "--upsert", "id"]
        options: dict[str, Any] = {
            "cwd": folder,
            "env": env,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        began = time.monotonic()
        for rows in sorted(random.Random(1).sample(range(1, count * 3 // 4), KILLS)):
            with subprocess.Popen([*command, "--resume"], **options) as process:
                while process.poll() is None and query("select count(*) from paths")[0][0] < rows:
                    time.sleep(0.1)
                process.kill()
        expect("exit code", subprocess.call([*command, "--resume"], **options), 0)
        seconds = time.monotonic() - began
    expect(
        "rows", query("select count(*), sum(case when path = concat('/', id) then 1 end) from paths"), [(count, count)]
    )
    return Figure(
        f"{count:,} rows from PostgreSQL through an API into {name}, killed {KILLS} times", "s", {"Fanfold": seconds}
    )
