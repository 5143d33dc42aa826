"""Options that several commands share."""

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from fanfold import api

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def pairs(given: Iterable[str], separator: str, option: str, form: str) -> dict[str, str]:
    found = {}
    for text in given:
        name, separated, value = text.partition(separator)
        if not (separated and name.strip()):
            raise click.UsageError(f"{option} takes {form}.")
        found[name.strip()] = value
    return found


def _labels(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return pairs(given, "=", "--label", "KEY=VALUE")


def _run_ids(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [status["run"] for status in api.runs(limit=100) if status["run"].startswith(typed)]


run_argument = click.argument("run", required=False, shell_complete=_run_ids)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")
flows = click.option("--flows", type=click.Path(), metavar="DIR", help="Also find sub-workflows under this folder.")
from_format = click.option(
    "--from", "format", type=click.Choice(list(api.FORMATS)), help="The file's format. Default: by its content."
)
exact = click.option(
    "--exact", is_flag=True, help="In a CSV, leave cells as they are even if a spreadsheet would run them."
)

running: Callable[[Any], Any] = together(
    click.option(
        "-j",
        "--concurrency",
        type=click.IntRange(min=1),
        metavar="N",
        help="Items at once. Default: 8, or the workflow's.",
    ),
    click.option("--rate", metavar="50/s", help="Item starts per second, minute (/m) or hour (/h)."),
    click.option("--budget", metavar="N", help="Stop, resumably, once this is spent on models: '2M tokens' or '$5'."),
    click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Run Python functions in N processes."),
    click.option("--cluster", metavar="ADDRESS", help="Run commands and functions on a Dask cluster."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress and no logs."),
    as_json,
)
starting: Callable[[Any], Any] = together(
    click.option("--resume", is_flag=True, help="Continue this job's interrupted run if there is one, else start."),
    click.option(
        "--fresh",
        "--rerun",
        "--no-save",
        "-a",
        "fresh",
        is_flag=True,
        help="Start anew even if this job has an interrupted run.",
    ),
    click.option(
        "--sample", type=click.IntRange(min=1), metavar="N", help="Try the first N items, and project the whole."
    ),
    click.option("--trust-data", multiple=True, metavar="STEP", help="Let data become code in this step."),
    click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels, help="Label the run."),
    flows,
)
label_filter = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels, help="Only runs with this label."
)

_OF_FORMATS = {option.name: (name, option) for name, format in api.FORMATS.items() for option in format.options}
of_formats: Callable[[Any], Any] = together(
    *(
        click.option(
            *option.flags,
            option.name,
            help=f"[{name}] {option.help}",
            metavar=option.value,
            multiple=option.repeats,
            is_flag=not option.value,
        )
        for name, option in _OF_FORMATS.values()
    )
)


def take_format_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take the options of `of_formats` out of a command's arguments, and give those that were used."""
    used = {name: value for name in _OF_FORMATS if (value := given.pop(name))}
    return {
        name: os.path.abspath(value)
        if _OF_FORMATS[name][1].is_path
        else list(value)
        if isinstance(value, tuple)
        else value
        for name, value in used.items()
    }
