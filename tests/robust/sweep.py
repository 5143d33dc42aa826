"""A seeded sweep of `kill -9`s. From tests/: python -m robust.sweep KILLS [SEED] [JOB]..."""

import os
import random
import re
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any

from llm import batch_standin
from robust.combined import COMBINED, ON_DASK
from robust.jobs import JOBS, Job, answer
from robust.warm import Warm
from support import Cli, Server, wait_until
from workers.conftest import Dask

import fanfold

EARLY = 0.15  # the share of kills that are timed from the command's start, and so hit the making of the run


class Sweep:
    jobs = JOBS | COMBINED | ON_DASK

    def __init__(self, scratch: Path, server: Server, seed: int) -> None:
        self.scratch, self.server, self.random = scratch, server, random.Random(seed)
        self.warm = Warm(str(scratch), FANFOLD_LLM_URL=f"{server.url}/v1")
        self._closing = ExitStack()
        self.seen = Counter[str]()
        self.faults: list[str] = []
        self._trials = 0
        answer(server)

    def close(self) -> None:
        self.warm.close()
        self._closing.close()

    @cached_property
    def _cluster(self) -> str:
        """It outlives the kills."""
        (folder := self.scratch / "cluster").mkdir()
        dask = self._closing.enter_context(Dask(folder))
        dask.add_worker()
        dask.add_worker()
        return dask.address

    def kill(self, name: str, kills: int) -> None:
        """Runs the job over and over, until that many kills have hit it."""
        self._trial(job := self.jobs[name], ())  # warms the caches, so that the next one tells the time
        expected, needed, seconds, _ = self._trial(job, ())
        assert needed, f"{name} makes no request: {expected}"
        while self.seen[name] < kills:
            moments = [self.random.random() * seconds / n for n in range(1, self.random.choice((2, 2, 3)))]
            try:
                outcome, paths, _, landed = self._trial(job, moments)
            except fanfold.FanfoldError as error:
                self.faults.append(f"{name}, killed after {moments} s: {error}")
                self.seen.update([name, "kills", "runs"])
                continue
            seconds *= 1.01 if landed else 0.85  # the machine's load changes
            again = Counter(paths) - Counter(needed)
            self.seen.update({name: landed, "kills": landed, "runs": 1, "repeated effects": again.total()})
            wrong = [
                f"{key} is {outcome.get(key)}, not {expected.get(key)}"[:900]
                for key in {*outcome, *expected}
                if outcome.get(key) != expected.get(key)
            ]
            if set(paths) != set(needed):
                wrong.append(f"the effects differ by {set(paths) ^ set(needed)}")
            if again.total() > job.window * landed or max(again.values(), default=0) > landed:
                wrong.append(f"{landed} kills repeated {dict(again)}")
            if late := [path for n, path in enumerate(paths) if path[:3] == "/a/" and f"/b/{path[3:]}" in paths[:n]]:
                wrong.append(f"{late} ran again after the item had moved on")
            if late := _out_of_order(paths):
                wrong.append(f"{late} ran after a later item of the same value")
            self.faults += [f"{name}, killed after {moments} s: {fault}" for fault in wrong]

    def _command(self, first: tuple[str, ...], *, has_run: bool) -> tuple[str, ...]:
        return ("resume",) if has_run else first

    def _after_command(self, folder: Path) -> Path:
        """After a kill, or the earlier run. Gives where the project is then."""
        return folder

    def _outcome(self, job: Job, folder: Path) -> dict[str, Any]:
        return _outcome(job, folder)

    def _trial(self, job: Job, moments: Iterable[float]) -> tuple[dict[str, Any], list[str], float, int]:
        """What came of it, the requests, the last command's time, and how many kills found it alive."""
        self._trials += 1
        folder, prefix = self.scratch / "job", f"/trial{self._trials:05}"  # of one length, as replies state theirs
        shutil.rmtree(folder, ignore_errors=True)
        command = job.write(folder, self.server.url + prefix)
        cluster = ("--cluster", self._cluster) if job.on_dask else ()
        provider = _provider(self.server)
        earlier = None
        if job.earlier:
            self.warm.start(folder, *self._command(command, has_run=False), *job.earlier)
            assert self.warm.wait() == 0
            earlier = fanfold.get(home=folder / "home").id
            folder = self._after_command(folder)
        self.server.requests.clear()
        landed, seconds = 0, 0.0

        def listed() -> list[dict[str, Any]]:
            return [run for run in fanfold.runs(home=folder / "home") if run["run"] != earlier]

        for moment in (*moments, None):
            runs = listed()
            if runs and runs[0]["state"] != "interrupted":
                break
            pid = self.warm.start(folder, *self._command(command, has_run=bool(runs)), *cluster)
            if not runs and (moment is None or self.random.random() > EARLY):
                wait_until(listed, "the run to be listed")
            began = time.monotonic()
            if moment is not None:
                time.sleep(moment)
                os.kill(pid, signal.SIGKILL)
            killed = self.warm.wait() == -signal.SIGKILL
            seconds = time.monotonic() - began
            assert "Traceback" not in (folder / "stderr").read_text(), (folder / "stderr").read_text()
            if killed:
                landed += 1
                now = listed()
                self.seen[f"left {now[0]['state'] if now else 'no run'}"] += 1
                folder = self._after_command(folder)
        others = Cli(folder, self.scratch).processes
        wait_until(lambda: [process.pid for process in others()] == [self.warm.process.pid], "the children to end")
        paths = [path.replace(prefix, "") for path in self.server.paths if path.startswith(prefix + "/")]
        submitted = sorted(prompt for prompts in provider.prompts for prompt in prompts)  # none may be there twice
        return self._outcome(job, folder) | {"submitted": submitted}, paths, seconds, landed


def _provider(server: Server) -> batch_standin.Batches:
    """One without batches. It leaves the prompt `flaky` unanswered once."""
    provider, unanswered = batch_standin.Batches(server), {"flaky": None}
    provider.answer = lambda line: unanswered.pop(line["body"]["messages"][-1]["content"], batch_standin.answer(line))
    return provider


def _out_of_order(paths: list[str]) -> list[str]:
    late, latest = [], dict[str, int]()
    for path in paths:
        if match := re.search(r"/in-order/(\w+)/(\d+)", path):
            latest[match[1]] = max(int(match[2]), latest.get(match[1], 0))
            late += [path] * (int(match[2]) < latest[match[1]])
    return late


def _saved(path: Path, *, any_order: bool) -> list[str]:
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as db:
            return sorted(map(str, db.execute("SELECT * FROM results")))
    lines = path.read_text().splitlines(keepends=True)
    return sorted(re.sub(r'"index": ?\d+', "", line) for line in lines) if any_order else lines


def _rows(rows: Iterable[fanfold.Row], *, any_order: bool) -> list[Any]:
    return sorted(str(row[1:]) for row in rows) if any_order else list(rows)


def _outcome(job: Job, folder: Path) -> dict[str, Any]:
    assert fanfold.runs(home=folder / "home"), (folder / "stderr").read_text()
    run = fanfold.get(home=folder / "home")
    status = run.status()
    counted = ("step", "total", "success", "failed", "skipped", "cancelled", "pending")
    outcome = {
        "state": status["state"],
        "outputs": status["outputs"],
        "provider": [status["usage"].get("tokens"), status["batches"]],
        "counts": [[fanout[key] for key in counted] for fanout in status["fanouts"]],
        "rows": [_rows(run.results(step=fanout["step"]), any_order=job.finds_items) for fanout in status["fanouts"]],
        **{path.name: _saved(path, any_order=job.finds_items) for path in folder.glob("out.*") if "-" not in path.name},
        "files": sorted({*os.listdir(folder)} - {"__pycache__"}),
    }
    varying = rf"/trial\d+|/tasks/\w+/\w+|{run.id}|\w{{3}}, \d\d \w{{3}} \d{{4}} [\d:]+ GMT|\d{{4}}-\d\d-\d\dT[\d:.]+"
    return {key: re.sub(varying, "", str(value)) for key, value in outcome.items()}


def main(kills: str = "500", seed: str = "1", *names: str, kind: type[Sweep] = Sweep) -> int:
    os.environ["no_proxy"] = "127.0.0.1"
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Server()) as server,
        closing(kind(Path(scratch), server, int(seed))) as sweep,
    ):
        for name in names or kind.jobs:
            known = len(sweep.faults)
            sweep.kill(name, -(-int(kills) // len(names or kind.jobs)))
            print(f"{name}: {sweep.seen[name]} kills", *sweep.faults[known:], sep="\n  ", flush=True)
        print(dict(sweep.seen), f"{len(sweep.faults)} faults")
    return bool(sweep.faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
