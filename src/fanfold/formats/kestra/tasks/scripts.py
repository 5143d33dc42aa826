"""Shell and Python scripts, on the `run` task."""

import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec

from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.document import located, where
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import short_id
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.containers import lower_container
from fanfold.formats.kestra.tasks.core import kept_levels
from fanfold.formats.kestra.tasks.workdir import WorkingDir, input_files, working_dir
from fanfold.json_parser import parse_json
from fanfold.plan import Action, Task
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered
from fanfold.templates import Destination
from fanfold.values import Scope

_KEYS = (
    *("runner", "taskRunner", "containerImage", "docker", "interpreter", "failFast", "beforeCommands", "env"),
    *("inputFiles", "outputFiles", "outputDirectory", "warningOnStdErr", "namespaceFiles"),
)
_OUTPUT_DIR, _SCRIPT = ".outputs", ".script.py"


def shell_commands(spec: Spec) -> Action:
    return _script(spec.takes("commands", *_KEYS), _commands(spec))


def shell_script(spec: Spec) -> Action:
    return _script(spec.takes("script", *_KEYS), [spec.need("script")])


def python_commands(spec: Spec) -> Action:
    return _script(spec.takes("commands", "dependencies", *_KEYS), _commands(spec))


def python_script(spec: Spec) -> Action:
    spec.takes("script", "dependencies", *_KEYS).need("script")
    return _script(spec, [f'python "$WORKING_DIR/{_SCRIPT}"'], python=True)


def _commands(spec: Spec) -> list[Any]:
    spec.need("commands")
    return spec.list("commands")


def _script(spec: Spec, commands: list[Any], *, python: bool = False) -> Action:
    lines = [*spec.list("beforeCommands"), *commands]
    if any(isinstance(line, dict | list) for line in lines):
        raise spec.error("commands", "a command must be text. Put quotes around one that holds ': ' or starts with {{.")
    text, at = "\n".join(map(to_text, lines)), where(lines[0] if lines else None, spec.at)
    if spec.flag("failFast", True):
        text, at = f"set -e\n{text}", at._replace(line=at.line - 1)
    words = [*(spec.list("interpreter") or ["/bin/sh", "-c"]), located(text, at)]
    if spec.map("namespaceFiles").flag("enabled", "namespaceFiles" in spec):
        raise spec.error("namespaceFiles", "namespaceFiles is not supported. Use inputFiles with {{ read('FILE') }}.")
    image, levels = lower_container(spec), kept_levels(spec)
    dependencies = tuple(spec.parsed("dependencies", properties.texts) or ())
    if image and dependencies:
        raise spec.error("dependencies", "in a container, install the dependencies with beforeCommands.")

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        folder, printed = WorkingDir(scope, context), _Printed(context.log, levels)
        folder.add(given["inputFiles"] | ({_SCRIPT: folder.localise(given["script"])} if python else {}))
        argv = [folder.localise(word) for word in given["argv"]]
        env = {"WORKING_DIR": scope["workingDir"], "OUTPUT_DIR": scope["outputDir"], "PYTHONUNBUFFERED": "1"}
        env |= given["env"]
        if not image:
            env = {"PATH": _path(), **await _installed(dependencies, context), **env}
        async with folder.filled(_OUTPUT_DIR):
            options = run.RunOptions(command=argv, cwd=str(folder.path), env=env, container=given["container"])
            try:
                await run.perform(options, Altered(context, log=printed.log))
            except Failure as failure:
                if failure.output:
                    failure.output = {"exitCode": failure.output["exit_code"], "vars": printed.vars, "outputFiles": {}}
                raise
            files = await folder.store(folder.matching(given["outputFiles"]) | folder.under(_OUTPUT_DIR))
        return {"exitCode": 0, "vars": printed.vars, "outputFiles": files}

    rendered = {
        "argv": spec.template(words, "type", Destination.COMMAND).render,
        "script": spec.value("script", into=Destination.PYTHON) if python else lowering.constant(None),
        "container": image or lowering.constant(None),
        "env": spec.setting("env", properties.mapping, {}),
        "inputFiles": input_files(spec),
        "outputFiles": spec.setting("outputFiles", properties.texts, []),
    }
    task = spec.effect(perform, rendered)

    def request(scope: Scope) -> Any:
        folder = working_dir(scope)
        return task.request({**scope, "workingDir": str(folder), "outputDir": str(folder / _OUTPUT_DIR)})

    return Task(request, task.perform)


def _path() -> str:
    """Where `python` is not the name of any other, it is Fanfold's own."""
    return os.pathsep.join((os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)))


class _Printed:
    """Logs what a script prints, but for the lines in which it speaks to Kestra."""

    def __init__(self, log: Callable[[str, str], None], levels: dict[str, str]) -> None:
        self._log, self._levels = log, levels
        self.vars: dict[str, Any] = {}

    def log(self, text: str, stream: str) -> None:
        for place, piece in enumerate(re.split(r"(?m)^::(\{.*\})::\r?$\n?", text)):
            if place % 2 and self._obeys(piece):
                continue
            if piece := f"::{piece}::" if place % 2 else piece.removesuffix("\n"):
                self._write("INFO" if stream == "stdout" else "ERROR", piece)

    def _obeys(self, line: str) -> bool:
        with suppress(ValueError):
            said = msgspec.convert(parse_json(line), _Said)
            self.vars |= said.outputs or {}
            for entry in said.logs or ():
                self._write(str(entry.get("level", "INFO")).upper(), to_text(entry.get("message")))
            return True
        return False

    def _write(self, level: str, text: str) -> None:
        if level in self._levels:
            self._log(text, self._levels[level])


class _Said(msgspec.Struct):
    outputs: dict[str, Any] | None = None
    logs: list[dict[str, Any]] | None = None


async def _installed(dependencies: tuple[str, ...], context: Context) -> dict[str, str]:
    """The variables with which Python finds these packages. Missing ones are installed once, in the run's folder."""

    @asynccontextmanager
    async def install() -> AsyncIterator[dict[str, str]]:
        async def pip(*arguments: str) -> str:
            command = ["env", "python", "-m", "pip", "install", "--quiet", *arguments, "--", *dependencies]
            quiet: Any = Altered(context, log=lambda text, level: context.log(text, "debug"))
            return str((await run.perform(run.RunOptions(command=command, env={"PATH": _path()}), quiet))["stdout"])

        target = str(context.run_folder / "packages" / short_id(" ".join(dependencies)))
        try:
            missing = msgspec.json.decode(await pip("--dry-run", "--no-index", "--report", "-"))["install"]
        except Failure:
            missing = True
        if missing:
            await pip("--upgrade", "--target", target)
        yield {"PYTHONPATH": os.pathsep.join(filter(None, (target, os.environ.get("PYTHONPATH"))))}

    return await context.shared((__name__, dependencies), install) if dependencies else {}
