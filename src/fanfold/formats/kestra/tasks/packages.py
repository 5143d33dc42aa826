"""The Python packages that a script depends on."""

import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import DataError, Failure
from fanfold.formats.kestra.context import short_id
from fanfold.formats.kestra.tasks.workdir import OWN
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered

IN_CONTAINER = 'printf %s "$DEPENDENCIES" | python -m pip install --quiet --target "$PYTHONPATH" -r /dev/stdin'


def for_container(dependencies: list[str], folder: Path) -> dict[str, str]:
    """The variables that `IN_CONTAINER` reads."""
    for wanted in dependencies:
        if not re.fullmatch(r"\w.*", wanted):  # a line of a requirements file could be an option
            raise DataError(f"dependencies: {wanted!r} is not a package.")
    return {"DEPENDENCIES": "\n".join(dependencies), "PYTHONPATH": f"{folder}/{OWN}/packages"} if dependencies else {}


async def installed(named: list[str], implied: list[str], context: Context) -> dict[str, str]:
    """The variables with which Python finds these packages. Missing ones are installed once, in the run's folder."""
    dependencies = tuple(dict.fromkeys([*named, *implied]))
    # Where `python` is not the name of any other, it is Fanfold's own.
    path = {"PATH": os.pathsep.join((os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)))}

    async def pip(*arguments: str) -> str:
        command = ["env", "python", "-m", "pip", "install", "--quiet", *arguments, "--", *dependencies]
        quiet: Any = Altered(context, log=lambda text, level: context.log(text, "debug"))
        return str((await run.perform(run.RunOptions(command=command, env=path), quiet))["stdout"])

    @asynccontextmanager
    async def install() -> AsyncIterator[dict[str, str]]:
        target = str(context.run_folder / "packages" / short_id(" ".join(dependencies)))
        try:
            missing = msgspec.json.decode(await pip("--dry-run", "--no-index", "--report", "-"))["install"]
        except Failure:
            missing = True
        if missing:
            await pip("--upgrade", "--target", target)
        yield {"PYTHONPATH": os.pathsep.join(filter(None, (target, os.environ.get("PYTHONPATH"))))}

    return path | (await context.shared((__name__, dependencies), install) if dependencies else {})
