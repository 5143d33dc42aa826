"""`exec` and `python`."""

import sys
from collections.abc import Mapping
from typing import Any

from fanfold.errors import Failure, WorkflowError
from fanfold.formats.fields import Fields
from fanfold.formats.kdeps.actions.base import CompileContext, Kind
from fanfold.formats.kdeps.language.operators import from_json, to_text
from fanfold.plan import Task
from fanfold.tasks import Context, run
from fanfold.tasks.run import RunOptions
from fanfold.templates import HOST, Destination
from fanfold.values import Scope


def _lower_exec(fields: Fields, place: CompileContext) -> Task:
    language, program, at = place.language, fields.need("command"), fields.position("command")
    arguments = fields.list("args")
    command = language.template([program, *arguments] if arguments else to_text(program), at, Destination.COMMAND)
    env = language.template(fields.map("env").source, fields.position("env"), Destination.TEXT)
    folder = language.value(fields, "workingDir", Destination.TEXT, place.definition.folder)

    def request(scope: Scope) -> RunOptions:
        return RunOptions(command=command(scope), env=place.settings.env | env(scope), cwd=to_text(folder(scope)))

    return Task(request, _execute)


async def _execute(options: RunOptions, context: Context) -> Any:
    command = options.command if isinstance(options.command, str) else " ".join(options.command)
    return await _run(options, context, command=command)


async def _run(options: RunOptions, context: Context, **more: str) -> dict[str, Any]:
    try:
        return _output(await run.perform(options, context)) | more
    except Failure as failure:
        failure.output = failure.output and _output(failure.output) | more
        raise


def _output(ended: Mapping[str, Any], *, timed_out: bool = False) -> dict[str, Any]:
    return {
        "success": ended["exit_code"] == 0,
        "exitCode": ended["exit_code"],
        "stdout": ended["stdout"],
        "stderr": ended["stderr"],
        "result": ended["stdout"],
        "timedOut": timed_out,
    }


def _never_ended(error: Mapping[str, Any]) -> dict[str, Any]:
    return _output({"exit_code": -1, "stdout": "", "stderr": ""}, timed_out=error["kind"] == "timeout")


def _lower_python(fields: Fields, place: CompileContext) -> Task:
    if ("script" in fields) == ("scriptFile" in fields):
        raise WorkflowError("'python' needs either 'script' or 'scriptFile'.", fields.at)
    if "{{" in (file := to_text(fields.get("scriptFile"))):
        raise fields.error("scriptFile", "data cannot choose the script. Write its path out, and pass data in 'args'.")
    script = place.language.value(fields, "script", Destination.PYTHON)
    arguments = place.language.template(fields.list("args"), fields.position("args"), Destination.TEXT)

    def request(scope: Scope) -> RunOptions:
        # The script comes on standard input, where it may be of any length.
        source = str(scope[HOST].folder / file) if file else "-"
        command = [sys.executable, source, *map(to_text, arguments(scope))]
        return RunOptions(command=command, stdin=script(scope), env=place.settings.env, cwd=place.definition.folder)

    return Task(request, _run_python)


async def _run_python(options: RunOptions, context: Context) -> Any:
    return from_json((await _run(options, context))["stdout"], dict)


EXEC = Kind(("command", "args", "env", "workingDir"), _lower_exec, unanswered=_never_ended)
PYTHON = Kind(("script", "scriptFile", "args"), _lower_python, timeout_seconds=60)
