"""The formats: how each is recognised, and the options that it takes from the command line.

Each is a package here with `load(definition) -> Plan`, imported only for a file of that format.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from fanfold.formats.outline import outline

Document = dict[str, Any]


class Option(Struct, frozen=True):
    """It arrives in `Definition.options` under `name`: text, a list of texts, or True for a flag."""

    name: str
    flags: tuple[str, ...]
    help: str
    value: str | None = None  # what to call its value; None for a flag
    repeats: bool = False
    is_path: bool = False


class Format(Struct, frozen=True):
    recognises: Callable[[Document], bool]
    options: tuple[Option, ...] = ()


def _is_kestra(document: Document) -> bool:
    tasks = document["tasks"] if isinstance(document.get("tasks"), list) else []
    types = (str(task.get("type")) for task in tasks if isinstance(task, dict))
    return "namespace" in document or any(name.startswith("io.kestra") for name in types)


def is_bare_flow_spec(document: Document) -> bool:
    """Digibee's tracks, without the pipeline around them."""
    return "start" in document and all(isinstance(track, list) for track in document.values())


_LOCAL_SCRIPTS = Option("local_scripts", ("--local-scripts",), "Run scripts locally, not in their container image.")

# The first that recognises a file gets it.
FORMATS = {
    "digibee": Format(
        lambda document: "flowSpec" in document or is_bare_flow_spec(document),
        (Option("digibee_policy", ("--digibee-policy",), "Error policy: reference (default) or current.", "NAME"),),
    ),
    "digdag": Format(
        lambda document: any(key == "_export" or key.startswith("+") for key in document),
        (
            Option("params", ("-p", "--param"), "A variable.", "K=V", repeats=True),
            Option("params_file", ("-P", "--params-file"), "Variables from a YAML or JSON map.", "FILE", is_path=True),
            Option("session", ("-t", "--session"), "Session time: a date, daily, hourly, schedule or last.", "WHEN"),
            Option("project", ("--project",), "The root that FILE is relative to.", "DIR", is_path=True),
            Option("config", ("-c", "--config"), "A file with secrets and params.", "FILE", is_path=True),
            Option("td_on", ("--td-on",), "Send td operators to this connection instead.", "CONNECTION"),
            _LOCAL_SCRIPTS,
            Option("task", ("--task",), "Run only this task; also written +TASK after FILE.", "+TASK"),
        ),
    ),
    "native": Format(
        lambda document: bool(document.keys() & {"steps", "triggers"}) and not document.keys() & {"tasks", "namespace"}
    ),
    "kdeps": Format(
        lambda document: str(document.get("apiVersion")).startswith("kdeps") or "resources" in document,
        (Option("body", ("--body",), "Run once, on the request body in this file.", "FILE", is_path=True),),
    ),
    "kestra": Format(
        _is_kestra,
        (
            _LOCAL_SCRIPTS,
            Option(
                "namespace_files",
                ("--namespace-files",),
                "Namespace files. Default: the flow's folder.",
                "DIR",
                is_path=True,
            ),
            Option(
                "namespaces", ("--namespaces",), "A folder with a subfolder for each namespace.", "DIR", is_path=True
            ),
            Option("first_iteration", ("--first-iteration",), "ForEachItem counts from 1 (default) or 0.", "N"),
        ),
    ),
}


def format_of(document: Document, path: Path) -> str | None:
    if path.suffix.lower() == ".dig":
        return "digdag"
    return next((name for name, format in FORMATS.items() if format.recognises(document)), None)


def recognise(text: str, path: Path) -> str:
    """A file that looks like nothing is taken as native, whose messages say what a workflow looks like."""
    return format_of(outline(text), path) or "native"
