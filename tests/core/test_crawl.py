"""The crawl example, killed three times."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

import pytest
from support import counts, read_csv, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples/crawl"
PAGES, WINDOW, PER_HOST, RATE = 5000, 12, 4, 500


@pytest.fixture
def site(home):
    with subprocess.Popen([sys.executable, EXAMPLE / "hosts.py", "0"], stdout=subprocess.PIPE, text=True) as hosts:
        yield hosts.stdout.readline().strip()
        hosts.kill()


def visits(site, start=0):
    with urlopen(f"{site}/visits?from={start}") as reply:
        return json.load(reply)


def test_every_page_is_visited_once_apart_from_those_in_flight_and_no_host_is_pressed(cli, site):
    shutil.copy(EXAMPLE / "flow.yaml", ".")
    job = ("run", "flow.yaml", "-i", f"start={site}/pages/0", "--resume")
    for so_far in (300, 2000, 4000):
        running = cli.start(*job)
        wait_until(lambda: visits(site, so_far))  # noqa: B023
        running.kill()
    assert counts(cli.json(*job)) == {"success": PAGES}
    assert len(cli.json("runs")) == 1
    assert sorted(row["result"] for row in read_csv("pages.csv")) == sorted(f"Page {n}" for n in range(PAGES))

    seen = visits(site)
    assert {page for _, page, _, _ in seen} == set(range(PAGES))
    assert len(seen) <= PAGES + 3 * WINDOW
    assert max(at_once for *_, at_once in seen) <= PER_HOST
    hosts = Counter(host for host, *_ in seen)
    assert len(hosts) == 3
    for host in hosts:
        times = [time for at, _, time, _ in seen if at == host]
        # Those in flight may have started earlier, and a timer may be 5 ms late.
        most = RATE // 5 + PER_HOST + 3
        assert min(last - first for first, last in zip(times, times[most:], strict=False)) >= 0.2
