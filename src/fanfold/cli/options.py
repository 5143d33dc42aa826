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
trust_data = click.option("--trust-data", multiple=True, metavar="STEP", help="Do not escape data in this step.")
implement = click.option(
    "--implement",
    multiple=True,
    metavar="TYPE=FILE:FUNCTION",
    callback=lambda context, parameter, given: pairs(given, "=", "--implement", "TYPE=FILE:FUNCTION"),
    help="Implement this task type with a Python function.",
)
from_format = click.option(
    "--from", "format", type=click.Choice(list(api.FORMATS)), help="The file's format. Default: detected."
)


def _if_bare(value: str | None) -> dict[str, Any]:
    return {"flag_value": value} if value else {}


def declared(*groups: type, only: str | None = None) -> Callable[[Any], Any]:
    """The flags of options that workflows and Python have too."""
    return together(
        *(
            click.option(
                *option.flags or [f"--{name.replace('_', '-')}"],
                name,
                metavar=option.metavar,
                is_flag=option.metavar is None,
                type=click.Path() if option.metavar == "FILE" else None,
                help=option.help,
                multiple=option.repeats,
                **_if_bare(option.bare),
            )
            for name, option in api.options.declared(*groups).items()
            if only in (None, name)
        )
    )


exact = declared(api.options.EachOptions, only="exact")
state_store = declared(api.options.RunOptions, only="state_store")
log_format = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="With json, log one JSON event a line."
)
showing: Callable[[Any], Any] = together(
    click.option("-q", "--quiet", is_flag=True, help="Show no progress and no logs."),
    as_json,
    click.option("--live", is_flag=True, help="Print output line by line as it comes, not in input order."),
    log_format,
)
dry_run = click.option("--dry-run", is_flag=True, help="Print each command, request, query or prompt; run nothing.")
starting: Callable[[Any], Any] = together(
    trust_data,
    click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels, help="Label the run."),
    flows,
)
label_filter = click.option(
    "--label", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels, help="Only runs with this label."
)

_OF_FORMATS = {option.name: option for format in api.FORMATS.values() for option in format.options}
of_formats: Callable[[Any], Any] = together(
    *(
        click.option(
            *option.flags,
            option.name,
            help=f"[{', '.join(name for name, each in api.FORMATS.items() if option in each.options)}] {option.help}",
            metavar=option.value,
            multiple=option.repeats,
            is_flag=not option.value,
        )
        for option in _OF_FORMATS.values()
    )
)


def take_showing(given: dict[str, Any]) -> dict[str, Any]:
    """Take the options of `showing` out of a command's arguments."""
    if given["live"] and given["as_json"]:
        raise click.UsageError("--live and --json exclude each other, since both print on standard output.")
    return {name: given.pop(name) for name in ("quiet", "as_json", "live", "log_format")}


def take_format_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take the options of `of_formats` out of a command's arguments, and give those that were used."""
    used = {name: value for name in _OF_FORMATS if (value := given.pop(name))}
    return {
        name: os.path.abspath(value)
        if _OF_FORMATS[name].is_path
        else list(value)
        if isinstance(value, tuple)
        else value
        for name, value in used.items()
    }
