"""The web pages: of a large run against a small one, and what an open page costs a run."""

import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from bench.figures import RATE, Figure, Target
from bench.harness import Bench
from bench.jobs import FANFOLD, environment, expect

SMALL = 1000
REFRESH_SECONDS = 1.5  # of a live run's page
# One item in 16 fails, so that the small run has a full page of failures too.
FLOW = """
id: NAME
inputs: {items: file}
steps:
  - id: rows
    each: "{{ inputs.items }}"
    tolerate: 10%
    steps:
      - id: check
        assert: "{{ item.id % 16 != 7 }}"
      - id: label
        set: "{{ item.name }}-{{ item.id * 2 }}"
"""


def measure(bench: Bench) -> Iterator[Figure]:
    large, live = bench.size(10_000_000, quick=1_000_000), bench.size(2_000_000, quick=500_000)
    with tempfile.TemporaryDirectory(dir=bench.folder) as name, browsing(folder := Path(name)) as client:
        for count in (SMALL, large):
            run(bench, folder, count)
        pages = [addresses(client, count) for count in (SMALL, large)]
        for title in pages[0]:
            times = [[milliseconds(client, each[title]) for each in pages] for _ in range(15 * bench.repeats)]
            few, many = map(statistics.median, zip(*times, strict=True))
            ratio = Target(many / few, f"times that of {SMALL:,} items", 2, at_most=True)
            yield Figure(f"The page of {title}", "ms", {f"{SMALL:,} items": few, f"{large:,} items": many}, [ratio])

        speeds = {"a column's value": "column=id&is=7", "a text": "q=item7-", "all values": "count=1"}
        speeds = {title: large / scanned(client, f"/runs/n{large}/items?{query}") for title, query in speeds.items()}
        yield Figure(f"Reading {large:,} items for a filter", RATE, speeds)

        run(bench, folder, live)  # so that the page has a run of that name from its first request on
        rounds = [(run(bench, folder, live), watched(bench, folder, live, client)) for _ in range(bench.repeats + 1)]
        alone, shown = map(min, zip(*rounds, strict=True))
        slowed = Target(100 * (shown / alone - 1), "% slower", 5, at_most=True)
        yield Figure(f"{live:,} light items", "s", {"alone": alone, "with their page open": shown}, [slowed])


@contextmanager
def browsing(folder: Path) -> Iterator[httpx.Client]:
    """A client of `fanfold ui` that is signed in."""
    command, quiet = [FANFOLD, "ui", "--no-browser"], subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, env=environment(), stdout=subprocess.PIPE, stderr=quiet) as ui:
        try:
            link = httpx.URL(ui.stdout.readline().decode().strip())
            expect("a link from fanfold ui", link.host, "127.0.0.1")
            with httpx.Client(base_url=link.join("/"), trust_env=False, timeout=60) as client:
                client.get(link)
                yield client
        finally:
            ui.terminate()


def run(bench: Bench, folder: Path, count: int) -> float:
    (folder / "flow.yaml").write_text(FLOW.replace("NAME", f"n{count}"))
    command, quiet = [FANFOLD, "run", "flow.yaml", "-i", f"items={bench.items(count)}", "-q"], subprocess.DEVNULL
    started = time.perf_counter()
    code = subprocess.run(command, cwd=folder, env=environment(), stdout=quiet, stderr=quiet, check=False).returncode
    expect("exit code", code, 0)
    return time.perf_counter() - started


def watched(bench: Bench, folder: Path, count: int, client: httpx.Client) -> float:
    """The page is fetched as its script would. A browser's own work is left out: it may be on another machine."""
    ended = threading.Event()

    def refresh() -> None:
        while not ended.wait(REFRESH_SECONDS):
            milliseconds(client, f"/runs/n{count}")

    (thread := threading.Thread(target=refresh)).start()
    try:
        return run(bench, folder, count)
    finally:
        ended.set()
        thread.join()


def addresses(client: httpx.Client, count: int) -> dict[str, str]:
    path = f"/runs/n{count}"
    last = client.get(f"{path}/items?before={count}").text
    item = re.search(rf'href="([^"]*)">#{count - 1}<', last)
    expect("the last item on the last page", bool(item), True)
    return {
        "the run": path,
        "the first items": f"{path}/items",
        "the last items": f"{path}/items?before={count}",
        "the last failed items": f"{path}/items?state=failed&before={count}",
        "a cause": f"{path}/items?cause=0",
        "the last item": item[1],
        "the log": f"{path}/logs",
    }


def scanned(client: httpx.Client, address: str) -> float:
    """The seconds until a filter's count is complete, if the page is fetched as its script would."""
    started = time.perf_counter()
    while "data-onward" in client.get(address).raise_for_status().text:
        pass
    return time.perf_counter() - started


def milliseconds(client: httpx.Client, address: str) -> float:
    started = time.perf_counter()
    expect(address, client.get(address).status_code, 200)
    return 1000 * (time.perf_counter() - started)
