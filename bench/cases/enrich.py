"""examples/enrich, against the time that its API's limit allows. Runs only when named."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import chain
from pathlib import Path

from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import HERE, expect, fanfold
from fanfold.sources import read_file

DEFAULT = False
EXAMPLE = HERE.parent / "examples" / "enrich"
LIMIT = 1000  # requests a second


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(200_000, quick=20_000)
    accounts = bench.folder / "accounts.xlsx"
    subprocess.run([sys.executable, EXAMPLE / "make_accounts.py", accounts, str(count)], check=True)

    def check(folder: Path) -> None:
        rows = chain.from_iterable(read_file(folder / "enriched.xlsx").chunks)
        wanted = [(n, 2, 30) if n % 10 else (n, 5, 150) for n in range(1, count + 1)]
        expect("rows", [(row["Account"], row["invoices"], row["billed"]) for row in rows], wanted)

    with api() as port:
        inputs = ["-i", f"accounts={accounts}", "-i", f"api=http://127.0.0.1:{port}"]
        files, env = {"flow.yaml": (EXAMPLE / "flow.yaml").read_text()}, {"FANFOLD_SECRET_BILLING": "demo-secret"}
        seconds = bench.time(
            fanfold("run", "flow.yaml", *inputs, items=count, files=files, env=env, check=check)
        ).seconds
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/totals")
        totals = json.load(connection.getresponse())
    allowed = (count + count // 10) / LIMIT  # every tenth account has a second page
    targets = [
        Target(100 * (seconds / allowed - 1), "% over the limit's time", 10, at_most=True),
        Target(100 * totals.get("refused", 0) / sum(totals.values()), "% of requests refused", 1, at_most=True),
    ]
    title = f"{count:,} rows of a workbook, through an API that allows {LIMIT:,} requests a second"
    yield Figure(title, "s", {"Fanfold": seconds, "the limit allows": allowed}, targets)


@contextmanager
def api() -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-u", EXAMPLE / "api.py", str(port), str(LIMIT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            expect("the API is listening", "Running on" in server.stdout.readline(), True)
            yield port
        finally:
            server.terminate()
