"""Scripts and commands, in every language, on the `run` task."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.document import located, where
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import LONE, Spec
from fanfold.formats.kestra.tasks import packages
from fanfold.formats.kestra.tasks.containers import lower_container
from fanfold.formats.kestra.tasks.core import kept_levels
from fanfold.formats.kestra.tasks.printed import Printed
from fanfold.formats.kestra.tasks.workdir import OWN, WorkingDir, in_working_dir, staged_files
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, run
from fanfold.tasks.base import Altered
from fanfold.templates import Destination
from fanfold.values import Scope

KEYS = (
    *("runner", "taskRunner", "containerImage", "docker", "interpreter", "failFast", "beforeCommands", "env"),
    *("inputFiles", "outputFiles", "outputDirectory", "warningOnStdErr", "namespaceFiles", "targetOS"),
)
_PYTHON_KEYS = ("dependencies", "pythonVersion", "packageManager", "dependencyCacheEnabled")
# A command that is a whole namespace file is the author's code.
_READ_FILE = re.compile(r"""\A\s*\{\{\s*(read\(\s*(?:'[^']*'|"[^"#]*")\s*\))\s*\}\}\s*\Z""")
_OUTPUT_DIR = f"{OWN}/outputs"


class _Language(NamedTuple):
    runs: str  # the command that takes a script's file
    suffix: str
    into: Destination = Destination.CODE


SHELL = _Language("", ".sh", Destination.SHELL)
_LANGUAGES = {
    "shell": SHELL,
    "python": _Language("python", ".py", Destination.PYTHON),
    "node": _Language("node", ".js"),
    "bun": _Language("bun run", ".ts"),
    "deno": _Language("deno run", ".ts"),
    "go": _Language("go run", ".go"),
    "groovy": _Language("groovy", ".groovy"),
    "julia": _Language("julia", ".jl"),
    "lua": _Language("lua", ".lua"),
    "perl": _Language("perl", ".pl"),
    "php": _Language("php", ".php"),
    "r": _Language("Rscript", ".R"),
    "ruby": _Language("ruby", ".rb"),
}


class Tool(NamedTuple):
    """What a task that wraps a tool adds to a script."""

    bare: bool = True  # its commands are all that runs, with no `beforeCommands` or `set -e`
    shell: str = "/bin/sh"
    env: Mapping[str, Expr] = {}  # a variable whose value is null is not set
    files: Mapping[str, Expr] = {}  # the task's own input files replace them. Null is no file
    code: Mapping[str, Destination] = {}  # the suffixes of the input files that are programs
    printed: type[Printed] = Printed
    # After a success. It gives further output files.
    collect: Callable[[WorkingDir, Scope, Context], Awaitable[dict[str, Path]]] | None = None


def commands(spec: Spec) -> Action:
    language = _language(spec, "commands")
    return lower(spec, spec.list("commands"), language)


def script(spec: Spec) -> Action:
    language = _language(spec, "script")
    lines = [f'{language.runs} "$WORKING_DIR/{OWN}/script{language.suffix}"' if language.runs else spec.get("script")]
    return lower(spec, lines, language)


def _language(spec: Spec, key: str) -> _Language:
    name = types.canonical(str(spec.get("type"))).split(".")[1]
    spec.takes(key, *KEYS, *(_PYTHON_KEYS if name == "python" else ())).need(key)
    spec.parsed("targetOS", one_of("LINUX", "AUTO"))
    spec.ignores({"pythonVersion": "the script runs in the `python` of its PATH"})
    return _LANGUAGES[name]


def old_bash(spec: Spec) -> Action:
    spec.need("commands")
    return _old(spec, "shell", spec.list("commands"))


def old_python(spec: Spec) -> Action:
    """Its commands name the programs of a virtual environment that is not made here."""
    arguments = "".join(f" {to_text(word)}" for word in spec.list("args"))
    lines = [re.sub(r"^\./bin/", "", to_text(line)) + arguments for line in spec.list("commands") or ["python main.py"]]
    return _old(spec, "python", lines, "requirements", "args", "virtualEnv")


def _old(spec: Spec, language: str, lines: list[Any], *own: str) -> Action:
    """The script tasks from before 0.10, whose `outputFiles` are names, each with its path in `outputFiles.NAME`."""
    same = ("commands", "inputFiles", "outputFiles", "env", "warningOnStdErr", "runner")
    spec.takes(*same, "dockerOptions", "exitOnFailed", "interpreter", "interpreterArgs", *own)
    spec.source.update(
        docker=spec.get("dockerOptions") if spec.get("runner") == "DOCKER" else None,
        interpreter=[spec.get("interpreter", "/bin/sh"), *spec.get("interpreterArgs", ["-c"])],
        failFast=spec.get("exitOnFailed"),
        dependencies=spec.get("requirements") if spec.flag("virtualEnv", True) else None,
    )
    return lower(spec, lines, _LANGUAGES[language], spec.parsed("outputFiles", properties.texts) or [])


def lower(
    spec: Spec,
    commands: list[Any],
    language: _Language,
    named_outputs: list[str] | None = None,
    tool: Tool | None = None,
) -> Action:
    container, levels = lower_container(spec), kept_levels(spec)
    wanted = spec.setting("dependencies", properties.texts, [])
    # Kestra's own image has this package.
    implied = ["kestra"] if not container and re.search(r"(from|import) kestra\b", str(spec.source)) else []
    first = [packages.IN_CONTAINER] if container and "dependencies" in spec else []
    tool = tool or Tool(bare=False)
    if not tool.bare:
        commands = [*spec.list("beforeCommands"), *commands]
        first = ["set -e"] * spec.flag("failFast", True) + first
    words = [*(spec.list("interpreter") or [tool.shell, "-c"]), joined(spec, first, commands)]

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        folder, printed = WorkingDir(scope, context), tool.printed(context.log, levels)
        for name, content in given.get("tool_files", {}).items():
            if content is not None:
                folder.write(name, content)
        await folder.add(given["files"])
        if given["script"] is not None:
            folder.write(f"{OWN}/script{language.suffix}", folder.localise(given["script"]))
        argv = [folder.localise(word) for word in given["argv"]]
        env = {"WORKING_DIR": str(folder.path), "OUTPUT_DIR": str(folder.path / _OUTPUT_DIR), "PYTHONUNBUFFERED": "1"}
        env |= {name: value for name, value in given.get("tool_env", {}).items() if value is not None}
        if container:
            env |= packages.for_container(given["dependencies"], folder.path)
        else:
            env |= await packages.installed(given["dependencies"], implied, context)
        async with folder.filled(_OUTPUT_DIR):
            how = {"cwd": str(folder.path), "env": env | given["env"], "container": given["container"]}
            try:
                await run.perform(run.RunOptions(command=argv, **how), Altered(context, log=printed.log))
            except Failure as failure:
                if failure.output:
                    failure.output = {"exitCode": failure.output["exit_code"], **printed.outputs(), "outputFiles": {}}
                raise
            own = await tool.collect(folder, scope, context) if tool.collect else {}
            files = await folder.store(folder.matching(given["outputFiles"]) | folder.under(_OUTPUT_DIR) | own)
        return {"exitCode": 0, **printed.outputs(), "outputFiles": files}

    # A script that is data as a whole would be a string in Python, and do nothing.
    is_data = LONE.fullmatch(text := str(spec.get("script"))) and not re.search(r"render|vars\b", text)
    into = Destination.CODE if is_data else language.into
    rendered = {
        "argv": spec.template(words, "type", Destination.COMMAND).render,
        "script": spec.value("script", into=into) if language.runs else lowering.constant(None),
        "container": container or lowering.constant(None),
        "dependencies": wanted,
        "env": spec.setting("env", properties.mapping, {}),
        "files": staged_files(spec, code={language.suffix: language.into, **tool.code}),
        "outputFiles": spec.setting("outputFiles", properties.texts, []),
    }
    # Only a task that has them, since the request of any other is on record without them.
    rendered |= {
        key: lowering.together(each) for key, each in (("tool_env", tool.env), ("tool_files", tool.files)) if each
    }
    return in_working_dir(spec.effect(perform, rendered), named_outputs or (), outputDir=_OUTPUT_DIR)


def joined(spec: Spec, first: list[str], lines: list[Any]) -> Any:
    """One script, which knows its line in the flow."""
    if any(isinstance(line, dict | list) for line in lines):
        raise spec.error("commands", "a command must be text. Put quotes around one that holds ': ' or starts with {{.")
    at = where(lines[0] if lines else None, spec.at)
    code = [_READ_FILE.sub(r"{{ \1 | raw }}", to_text(line)) for line in lines]
    return located("\n".join(first + code), at._replace(line=at.line - len(first)))
