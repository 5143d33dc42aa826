"""What a case is given: inputs, interleaved timings, and the comparisons that targets are stated in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bench.figures import RATE, Figure, Target, number
from bench.jobs import Job, Timing, script, time_job
from bench.workloads import labelled

# Not the system's temporary folder: that may be in memory, where a sync costs nothing.
SCRATCH = Path(__file__).parent.parent / ".servers"

HUEY, BARE = "Huey", "bare asyncio"
# Huey's rate follows the disk. On a fast one, 60 times Huey need not exceed 75% of the bare script.
CAP_PER_HUEY = 0.75 / 60


@dataclass
class Bench:
    folder: Path
    quick: bool
    repeats: int
    _light_baselines: dict[str, float] = field(default_factory=dict)

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def file(self, name: str, lines: Iterable[str]) -> Path:
        """An input, written once per run."""
        path = self.folder / name
        if not path.exists():
            with path.open("w", encoding="utf-8") as file:
                file.writelines(f"{line}\n" for line in lines)
        return path

    def items(self, count: int) -> Path:
        return self.file(f"items-{count}.jsonl", (f'{{"id": {n}, "name": "item{n}"}}' for n in range(count)))

    def numbers(self, count: int) -> Path:
        return self.file(f"numbers-{count}.txt", map(str, range(count)))

    def time(self, job: Job) -> Timing:
        return time_job(job, self.folder)

    def seconds(self, *jobs: Job, repeats: int | None = None) -> dict[str, float]:
        """The best time of each job. They take turns, so that a busy minute hits them all."""
        rounds = [{job.name: self.time(job).seconds for job in jobs} for _ in range(repeats or self.repeats)]
        return {job.name: min(times[job.name] for times in rounds) for job in jobs}

    def rates(self, *jobs: Job, repeats: int | None = None) -> dict[str, float]:
        seconds = self.seconds(*jobs, repeats=repeats)
        return {job.name: job.items / seconds[job.name] for job in jobs}

    def against(self, title: str, job: Job, baseline: Job, *, share: float) -> Figure:
        """`job` should reach this share of the baseline's rate."""
        rates = self.rates(job, baseline)
        percent = 100 * rates[job.name] / rates[baseline.name]
        return Figure(title, RATE, rates, [Target(percent, f"% of {baseline.name}", 100 * share)])

    def within(self, title: str, job: Job, baseline: Job, *, times: float, repeats: int | None = None) -> Figure:
        """`job` should take at most so many times as long as the baseline."""
        seconds = self.seconds(job, baseline, repeats=repeats)
        ratio = seconds[job.name] / seconds[baseline.name]
        return Figure(title, "s", seconds, [Target(ratio, f"times {baseline.name}", times, at_most=True)])

    def against_huey(self, title: str, job: Job, *, times: float) -> Figure:
        """`job` should reach so many times Huey's rate on light items, which is measured once per run."""
        baselines = [] if self._light_baselines else self._light_baseline_jobs()
        rates = self.rates(job, *baselines) | self._light_baselines
        self._light_baselines = {name: rates[name] for name in (BARE, HUEY)}
        goal = times * min(1, CAP_PER_HUEY * rates[BARE] / rates[HUEY])
        cap = f" ({number(times)}, capped at {number(100 * times * CAP_PER_HUEY)}% of {BARE})" if goal < times else ""
        return Figure(title, RATE, rates, [Target(rates[job.name] / rates[HUEY], f"times {HUEY}", goal, note=cap)])

    def flat_memory(self, title: str, jobs: Iterable[Job]) -> Figure:
        """The same job on inputs that grow tenfold: the last should need little more than the one before."""
        peaks = {f"{job.items:,} items": self.time(job).peak_mb for job in jobs}
        *_, tenth, largest = peaks
        ceiling = Target(peaks[largest], f"MB at {largest}", 150, at_most=True)
        growth = Target(peaks[largest] / peaks[tenth], f"times that of {tenth}", 1.25, at_most=True)
        return Figure(title, "MB", peaks, [ceiling, growth])

    def _light_baseline_jobs(self) -> list[Job]:
        return [
            script(name, file, self.items(count), items=count, check=labelled(count))
            for name, file, count in [
                (BARE, "light_asyncio.py", self.size(100_000, quick=50_000)),
                (HUEY, "light_huey.py", self.size(5_000, quick=1_000)),
            ]
        ]
