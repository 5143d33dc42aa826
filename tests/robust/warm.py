"""The command line, forked from a process that has done its imports, so that a kill lands in the engine."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from fanfold.formats import FORMATS


class Warm:
    """Runs one command at a time. All that it starts has `mark` as STARTED_BY_TEST."""

    def __init__(self, mark: str, **environment: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "STARTED_BY_TEST": mark, **environment},
        )

    def start(self, folder: Path, *arguments: str) -> int:
        """Gives the process id. The home is `home` in the folder, and the output goes to `stdout` and `stderr`."""
        (folder / "stderr").write_text("")  # a kill may come before the command opens it
        print(json.dumps([str(folder), arguments]), file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def wait(self) -> int:
        """Only this frees the process id, so a late kill cannot hit a stranger."""
        print(file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())

    def close(self) -> None:
        self.process.communicate()


def _serve() -> None:
    for module in ("aiohttp", "yaml", "jinja2", "fanfold.cli", *(f"fanfold.formats.{name}" for name in FORMATS)):
        import_module(module)
    batch_api = import_module("fanfold.tasks.llm.batch.api")  # less waiting, so that more kills land in work
    batch_api.FIRST_PAUSE, batch_api.SETTLE_SECONDS = 0.01, 1
    import_module("fanfold.tasks.llm.batch.service").QUIET_SECONDS = 0.01
    while line := sys.stdin.readline():
        folder, arguments = json.loads(line)
        if "--cluster" in arguments:
            import_module("distributed")
        if not (pid := os.fork()):
            os.setsid()
            os.chdir(folder)
            os.environ["FANFOLD_HOME"] = os.path.join(folder, "home")
            for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
                os.dup2(os.open(name, os.O_RDWR | os.O_CREAT | os.O_TRUNC), descriptor)
            sys.argv[1:] = arguments
            import_module("fanfold.__main__").main()
        print(pid, flush=True)
        sys.stdin.readline()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
