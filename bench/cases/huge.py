"""One run of 100 million light items: its memory, its disk, `status` and `resume`. Runs only when named."""

from collections.abc import Iterator
from functools import partial

from bench.cases.large import LEFT, job, killed_near_the_end, reports
from bench.figures import Figure, Target
from bench.harness import Bench

DEFAULT = False


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(100_000_000, quick=300_000)
    home, peak_mb = killed_near_the_end(bench.folder / "huge", count)
    command = partial(job, home, count)
    jobs = [
        command("status, interrupted", "status", "--json", check=reports("interrupted")),
        command(f"resume, {LEFT} items left", "resume", "--json", check=reports("success", count)),
        command("status", "status", "--json", check=reports("success", count)),
    ]
    seconds = {each.name: bench.time(each).seconds for each in jobs}
    yield Figure(f"A run of {count:,} items", "s", seconds, [Target(peak_mb, "MB while it ran", 150, at_most=True)])
    stored = sum(path.stat().st_size for path in home.rglob("*") if path.is_file())
    yield Figure("Its disk", "bytes an item", {"the home": stored / count})
