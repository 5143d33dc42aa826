"""Install the peers, once, outside the project's own environment."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.harness import SCRATCH
from bench.jobs import BenchError

FOLDER = SCRATCH / "peers"
VERSIONS = {"DBOS": "3.9.0", "Prefect": "3.10.0"}

# Paths are relative, so that they lie in each job's own folder.
ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_HOME": "prefect",
    "PARALLEL_HOME": ".",
}


def python() -> Path:
    """An interpreter that has DBOS and Prefect."""
    venv = FOLDER / "venv"
    pins = [f"{name.lower()}=={version}" for name, version in VERSIONS.items()]
    stamp = venv / "+".join(pins)
    if not stamp.exists():
        _run(sys.executable, "-m", "venv", venv)
        _run(venv / "bin/pip", "install", *pins)
        stamp.touch()
    return venv / "bin/python"


def parallel() -> Path:
    """GNU parallel: the system's, or else Debian's package, unpacked here."""
    if found := shutil.which("parallel"):
        return Path(found)
    program = FOLDER / "parallel/usr/bin/parallel"
    if not program.exists():
        if not shutil.which("apt-get"):
            raise BenchError("Install GNU parallel, and run this again.")
        _run("apt-get", "download", "parallel")
        _run("dpkg", "--extract", max(FOLDER.glob("parallel_*.deb")), "parallel")
    return program


def _run(*command: str | Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    typed = " ".join(map(str, command))
    print(typed, file=sys.stderr)
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchError(f"{typed}: {done.stderr[-2000:]}")
