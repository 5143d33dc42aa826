"""Commands on a run of 10 million items, and `runs` among 10,000. Runs only when named."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.figures import Figure, Target
from bench.harness import Bench
from bench.jobs import FANFOLD, Check, Job, environment, expect

DEFAULT = False
LEFT = 10
GATED_FLOW = """
steps:
  - id: rows
    each: {range: COUNT}
    concurrency: 1
    steps:
      - when: item == GATE
        run: test -e reached || { touch reached; sleep 600; }
      - set: "item{{ item }}"
"""
MANY_RUNS = "import sys, fanfold\nfor n in range(int(sys.argv[1])): fanfold.each([n], str)"


def measure(bench: Bench) -> Iterator[Figure]:
    count = bench.size(10_000_000, quick=300_000)
    home, _ = killed_near_the_end(bench.folder / "large", count)
    command = partial(job, home, count)
    jobs = [  # each needs the state that the one before leaves
        command("status, interrupted", "status", "--json", check=reports("interrupted")),
        command(f"resume, {LEFT} items left", "resume", "--json", check=reports("success", count)),
        command("status", "status", "--json", check=reports("success", count)),
        command("results --failed", "results", "--failed", check=has_lines("stdout", 0)),
        command("results", "results", check=has_lines("stdout", count)),
        command("results -o out.csv", "results", "-o", "out.csv", check=has_lines("out.csv", count + 1)),
        command("prune", "prune", check=emptied(home)),
    ]
    timings = {each.name: bench.time(each) for each in jobs}
    memory = Target(max(timing.peak_mb for timing in timings.values()), "MB at the most", 150, at_most=True)
    yield Figure(f"A run of {count:,} items", "s", {name: each.seconds for name, each in timings.items()}, [memory])

    count = bench.size(10_000, quick=500)
    home = bench.folder / "many"
    env = environment() | {"FANFOLD_HOME": str(home)}
    made = subprocess.run([sys.executable, "-c", MANY_RUNS, str(count)], env=env, capture_output=True, check=False)
    expect("errors in making the runs", made.returncode and made.stderr[-200:], 0)
    command = partial(job, home, count)
    seconds = bench.seconds(
        command("runs", "runs", "--json", check=lists(20)),
        command("runs -n 0", "runs", "--json", "-n", "0", check=lists(count)),
        command("runs --state failed", "runs", "--json", "--state", "failed", check=lists(0)),
        command("status", "status", "--json", check=reports("success", 1)),
    )
    prune = command("prune", "prune", check=emptied(home))
    yield Figure(f"A home of {count:,} runs", "s", seconds | bench.seconds(prune, repeats=1))


def killed_near_the_end(folder: Path, count: int) -> tuple[Path, float]:
    """The home of a run whose owner died with a few items left, and that owner's peak memory in MB."""
    folder.mkdir()
    (folder / "flow.yaml").write_text(GATED_FLOW.replace("COUNT", str(count)).replace("GATE", str(count - LEFT)))
    with subprocess.Popen([FANFOLD, "run", "flow.yaml", "-q"], cwd=folder, env=environment()) as run:
        try:
            while not (folder / "reached").exists():
                expect("exit code before the gate", run.poll(), None)
                time.sleep(0.05)
            peak_kb = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{run.pid}/status").read_text())[1]
        finally:
            run.kill()
    return folder / ".fanfold", int(peak_kb) * 1024 / 1e6


def job(home: Path, count: int, name: str, *arguments: str, check: Check) -> Job:
    return Job(name=name, command=[FANFOLD, *arguments], items=count, env={"FANFOLD_HOME": str(home)}, check=check)


def reports(state: str, successes: int | None = None) -> Check:
    def check(folder: Path) -> None:
        status = json.loads((folder / "stdout").read_text())
        expect("state", status["state"], state)
        if successes is not None:
            expect("successful items", status["fanouts"][0]["success"], successes)

    return check


def has_lines(name: str, count: int) -> Check:
    def check(folder: Path) -> None:
        with (folder / name).open("rb") as lines:
            expect("lines", sum(1 for _ in lines), count)

    return check


def lists(count: int) -> Check:
    return lambda folder: expect("runs", len(json.loads((folder / "stdout").read_text())), count)


def emptied(home: Path) -> Check:
    return lambda _: expect("runs left", [path for path in (home / "runs").iterdir() if path.is_dir()], [])
