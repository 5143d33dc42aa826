"""A function of three steps against the same DBOS workflow on SQLite. Runs only when named, and installs DBOS."""

from collections.abc import Iterator

from bench import peers
from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import script
from bench.workloads import labelled

DEFAULT = False


def measure(bench: Bench) -> Iterator[Figure]:
    # Each gets enough items that its start counts for little.
    ours, theirs = bench.size(50_000, quick=5_000), bench.size(1_000, quick=100)
    job = script("Fanfold", "steps_three.py", bench.items(ours), items=ours, check=labelled(ours))
    dbos = script(
        f"DBOS {peers.VERSIONS['DBOS']}",
        "steps_three_dbos.py",
        *("light", bench.items(theirs), "8", ""),
        python=peers.python(),
        env=peers.ENVIRONMENT,
        items=theirs,
        check=labelled(theirs),
    )
    yield bench.against("Items of three steps", job, dbos, share=100)
