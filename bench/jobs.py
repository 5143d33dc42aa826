"""A job is one whole command and the proof that it did its work. Each timing gets a new, empty folder."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
FANFOLD = Path(sysconfig.get_path("scripts")) / "fanfold"

# Gets the folder that the job ran in, where its streams are the files `stdout` and `stderr`.
Check = Callable[[Path], None]


class BenchError(Exception):
    """A job failed or did not do its work, so it has no figure."""


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    command: Sequence[str | Path]
    items: int
    check: Check
    files: Mapping[str, str] = field(default_factory=dict)  # written into the folder before the clock starts
    prepare: Callable[[Path], object] | None = None  # likewise untimed
    stdin: Path = Path(os.devnull)
    env: Mapping[str, str] = field(default_factory=dict)
    exit_code: int = 0


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    processor_seconds: float


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: expected {wanted!r:.200}, found {found!r:.200}")


def fanfold(*arguments: str | Path, items: int, check: Check | None = None, **rest) -> Job:
    """A `fanfold` command whose fan-outs must report `items` successes, and then pass `check`."""

    def verify(folder: Path) -> None:
        status = subprocess.run(
            [FANFOLD, "status", "--json"], cwd=folder, env=environment(), stdout=subprocess.PIPE, check=False
        )
        expect("successful items", sum(each["success"] for each in json.loads(status.stdout)["fanouts"]), items)
        if check:
            check(folder)

    return Job(command=[FANFOLD, *arguments], items=items, check=verify, **{"name": "Fanfold", **rest})


def script(name: str, file: str, *arguments: str | Path, python: str | Path = sys.executable, **rest) -> Job:
    """A script in `baselines/`."""
    return Job(name=name, command=[python, HERE / "baselines" / file, *arguments], **rest)


def environment() -> dict[str, str]:
    """The caller's, less what would share a home, recompile at each start or send loopback through a proxy."""
    dropped = ("FANFOLD_", "PREFECT_", "DBOS_", "PYTHONDONTWRITEBYTECODE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}


def time_job(job: Job, scratch: Path) -> Timing:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for path, text in job.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        if job.prepare:
            job.prepare(folder)
        with job.stdin.open() as stdin, (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            watched = [sys.executable, "-I", "-S", HERE / "stopwatch.py", "timing", *job.command]
            env = environment() | dict(job.env)
            stopwatch = subprocess.run(watched, cwd=folder, env=env, stdin=stdin, stdout=out, stderr=err, check=False)
        try:
            expect("could be started", stopwatch.returncode == 0, True)
            exit_code, seconds, peak_bytes, processor_seconds = (folder / "timing").read_text().split()
            expect("exit code", int(exit_code), job.exit_code)
            job.check(folder)
        except (BenchError, OSError, LookupError, TypeError, ValueError) as error:
            said = (folder / "stderr").read_text(errors="replace")[-2000:]
            raise BenchError(f"{job.name}: {error}\n{said}") from error
        return Timing(float(seconds), int(peak_bytes) / 1e6, float(processor_seconds))
