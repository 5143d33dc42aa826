"""/bin/echo, 8 at once, against xargs."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import Job
from bench.workloads import PROCESSES_AT_ONCE, echoed, process_job


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(10_000, quick=2_000)
    numbers = bench.numbers(count)
    command = ["xargs", f"-P{PROCESSES_AT_ONCE}", "-n1", "/bin/echo"]
    xargs = Job(name=" ".join(command[:2]), command=command, stdin=numbers, items=count, check=echoed(count))
    title = f"{count:,} processes, {PROCESSES_AT_ONCE} at once"
    yield bench.against(title, process_job(numbers, count), xargs, share=0.85)
