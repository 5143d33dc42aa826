"""The formats: how each is recognised, and the options that it takes from the command line.

Each is a package here with `load(definition) -> Plan`, imported only for a file of that format.
"""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Option(NamedTuple):
    """It arrives in `Definition.options` under `name`: text, a list of texts, or True for a flag."""

    name: str
    flags: tuple[str, ...]
    help: str
    value: str | None = None  # what to call its value; None for a flag
    repeats: bool = False
    is_path: bool = False


class Format(NamedTuple):
    recognises: Callable[[str, Path], object]
    options: tuple[Option, ...] = ()


def _has(pattern: str) -> Callable[[str, Path], object]:
    return lambda text, path: re.search(pattern, text, re.MULTILINE)


# The first that recognises a file gets it.
FORMATS = {
    "digibee": Format(
        _has(r'"flowSpec"\s*:'),
        (Option("digibee_policy", ("--digibee-policy",), "Error policy: reference (default) or current.", "NAME"),),
    ),
    "digdag": Format(
        lambda text, path: path.suffix.lower() == ".dig" or _has(r"^(\+[^\s:]+|_export) *:")(text, path),
        (
            Option("params", ("-p", "--param"), "A variable.", "K=V", repeats=True),
            Option("params_file", ("-P", "--params-file"), "Variables from a YAML or JSON map.", "FILE", is_path=True),
            Option("session", ("-t", "--session"), "Its time: a date, daily, hourly, schedule or last.", "WHEN"),
            Option("project", ("--project",), "The root that FILE is relative to.", "DIR", is_path=True),
            Option("config", ("-c", "--config"), "A file with secrets and params.", "FILE", is_path=True),
            Option("td_on", ("--td-on",), "Send td operators to this connection instead.", "CONNECTION"),
            Option("task", ("--task",), "Run only this task; also written +TASK after FILE.", "+TASK"),
        ),
    ),
    "native": Format(
        lambda text, path: _has("^(steps|triggers) *:")(text, path) and not _has("^(tasks|namespace) *:")(text, path)
    ),
    "kdeps": Format(
        _has(r"^(apiVersion *: *[\"']?kdeps|resources *:)"),
        (Option("body", ("--body",), "Run once, on the request body in this file.", "FILE", is_path=True),),
    ),
    "kestra": Format(
        _has(r"^namespace *:|^tasks *:(?s:.*)type *: *[\"']?io\.kestra"),
        (
            Option("local_scripts", ("--local-scripts",), "Run scripts here even if they name a container image."),
            Option("first_iteration", ("--first-iteration",), "ForEachItem counts from 1 (default) or 0.", "N"),
        ),
    ),
}


def recognise(text: str, path: Path) -> str:
    """A file that looks like nothing is taken as native, whose messages say what a workflow looks like."""
    text = textwrap.dedent(text)  # as when it was copied out of a page
    return next((name for name, format in FORMATS.items() if format.recognises(text, path)), "native")
