"""`sh>`, `py>` and `rb>`, all on the process task."""

import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import DataError, Failure, WorkflowError
from fanfold.formats.digdag import needed_secrets, trust
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.files import fields_of
from fanfold.formats.digdag.frame import export, store
from fanfold.formats.digdag.operators.containers import container_of
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import unpacked, word
from fanfold.formats.digdag.pieces import is_scalar, joined, to_text
from fanfold.json_parser import parse_json
from fanfold.plan import Action, Expand, Task
from fanfold.tasks import Context, run
from fanfold.tasks.process.container import Container
from fanfold.templates import Destination
from fanfold.values import Scope, to_json

RUNNER = Path(__file__).with_name("runner")
_LONGEST_VARIABLE = 120_000  # bytes; Linux starts no program with one over 128 KiB


def lower_sh(operator: Operator) -> Lowered:
    operator.keys.check({"shell": _program})
    folder, container = operator.context.folder, container_of(operator)
    trust.note_script(operator, operator.command)
    needed_secrets.need_named(operator, operator.command, operator.written("_env"))

    def request(scope: Scope) -> run.RunOptions:
        options, secret = Options(operator.keys, scope), Options(operator.keys, scope, reveals=True)
        shell, pieces = options.get("shell", _program, ["/bin/sh"]), secret.parts(operator.command)
        try:  # data is quoted for a POSIX shell, and another interpreter could read the same characters as code
            run.check({"shell": shell}, folder)
        except ValueError:
            if not all(isinstance(piece, str) or is_scalar(piece[0]) for piece in pieces):
                raise options.error("shell", "only a POSIX shell's script can hold data. Pass it in _env.") from None
            pieces = [joined(pieces)]
        variables = {name: to_text(value) for name, value in options.everything().items()}
        env = {name: text for name, text in variables.items() if _fits_environment(name, text)}
        script = options.spliced(pieces, Destination.SHELL)
        return run.RunOptions(
            command=script, shell=shell, env=env | _environment(secret), cwd=str(folder), container=container(options)
        )

    def essence(request: run.RunOptions) -> Any:
        """Every variable is in its environment, but it is taken to read only those that its task names."""
        named = f"{request.command} {operator.fields.source}"
        return [request.command, {name: text for name, text in request.env.items() if name in named}]

    return Lowered(Task(request, run.perform, essence))


def lower_py(operator: Operator) -> Lowered:
    operator.keys.check({"python": _program, "py>": _function})

    def start(options: Options, contained: bool) -> tuple[list[str], dict[str, Any]]:
        python = options.get("python", _program, ["python" if contained else sys.executable])
        return [*python, str(RUNNER)], {"function": options.need("py>", _function)}

    return _calling(operator, start)


def lower_rb(operator: Operator) -> Lowered:
    operator.keys.check({"ruby": _program, "rb>": word})

    def start(options: Options, contained: bool) -> tuple[list[str], dict[str, Any]]:
        call = {"function": options.need("rb>", word), "require": options.authors("require", options.source("require"))}
        return [*options.get("ruby", _program, ["ruby"]), str(RUNNER / "runner.rb")], call

    return _calling(operator, start)


def _calling(operator: Operator, start: Callable[[Options, bool], tuple[list[str], dict[str, Any]]]) -> Lowered:
    """`start` gives the command of the language's runner, and what that is to call."""
    container = container_of(operator)
    needed_secrets.need_named(operator, operator.written("_env"))

    def request(scope: Scope) -> tuple[run.RunOptions, dict[str, Any]]:
        options = Options(operator.keys, scope)
        options.authors(operator.keys.key, operator.command)
        inside = container(options)
        env = _environment(Options(operator.keys, scope, reveals=True))
        command, call = start(options, inside is not None)
        call["params"] = options.everything()
        return run.RunOptions(command=command, env=env, cwd=str(operator.context.folder), container=inside), call

    def publish(scope: Scope, _: Scope, state: str, output: Any) -> None:
        if state != "failed":
            export(scope, output["export"])
            store(scope, output["store"])

    def essence(request: tuple[run.RunOptions, dict[str, Any]]) -> Any:
        """It may be given any variable, but is taken to read only those that its task sets."""
        options, call = request
        return [options.env, call["function"], {name: call["params"].get(name) for name in operator.keys.local}]

    function = operator.step("", Task(request, _call, essence), publish=publish)

    def subtasks(scope: Scope) -> Action:
        if not (generated := scope["steps"][function.id]["subtasks"]):
            return in_order()
        try:
            return in_order(operator.context.generate(fields_of(generated, operator.keys.at, "the generated subtasks")))
        except WorkflowError as error:
            raise DataError(str(error), kind="subtasks") from None

    return Lowered(in_order(function, operator.step("^sub", Expand(subtasks))), stores=True)


async def _call(request: tuple[run.RunOptions, dict[str, Any]], context: Context) -> Any:
    options, call = request
    with tempfile.NamedTemporaryFile(dir=context.run_folder, prefix="reply-") as reply:
        options = replace(options, stdin=to_json(call | {"reply": reply.name}))
        if isinstance(container := options.container, Container):
            os.chmod(reply.name, 0o666)  # for the image's user. No one else can enter its folder
            volumes = [*container.volumes, f"{RUNNER}:{RUNNER}:ro", f"{reply.name}:{reply.name}"]
            options.container = replace(container, volumes=volumes)
        await run.perform(options, context)
        if not (text := reply.read()):
            raise Failure(f"{call['function']} ended the process before it returned.", kind="exit")
    return parse_json(text)


def _environment(options: Options) -> dict[str, str]:
    env = {name: to_text(value) for name, value in options.value(options.members("_env", dict)).items()}
    for name in env:
        if not _fits_environment(name, ""):
            raise options.error("_env", f"{name!r} is not a name for an environment variable.")
    return env


def _fits_environment(name: str, text: str) -> bool:
    fits = "\0" not in text and len(text.encode(errors="replace")) < _LONGEST_VARIABLE
    return fits and name.isascii() and name.isidentifier()


def _program(value: Any) -> list[str]:
    value = unpacked(value) if isinstance(value, str) and value.startswith("[") else value
    return [to_text(each) for each in value] if isinstance(value, list) and value else [word(value)]


def _function(value: Any) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)+", name := word(value)):
        raise ValueError(f"{name!r} is not a name like module.function or module.Class.method.")
    return name
