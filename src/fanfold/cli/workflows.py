"""Commands that run or check a workflow."""

import os
from pathlib import Path
from typing import Any

import click

from fanfold import api
from fanfold.cli import options
from fanfold.cli.display import Display
from fanfold.cli.serve import serve_workflow
from fanfold.cli.summary import print_json
from fanfold.errors import UsageError


@click.command(
    epilog=options.examples(
        "fanfold run flow.yaml -i users=users.csv -i query=@query.json", "fanfold run nightly.yaml --resume --json"
    )
)
@click.argument("file", type=click.Path())
@click.argument("only", required=False, metavar="")
@click.option("-i", "--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input. VALUE may be @FILE.")
@options.declared(api.options.StartOptions)
@click.option("--rerun", "--no-save", "-a", is_flag=True, help="[digdag] The same as --fresh.")
@options.showing
@options.starting
@options.from_format
@options.of_formats
def run(file: str, only: str | None, inputs: tuple[str, ...], quiet: bool, as_json: bool, **given: Any) -> int:
    """Run a workflow file. Its outputs are printed as JSON."""
    if only and not only.startswith("+"):
        raise click.UsageError(f"{only!r} is one argument too many. An input is given as -i NAME=VALUE.")
    given["fresh"] |= given.pop("rerun")
    given["task"] = only or given["task"]
    how: dict[str, Any] = {"options": options.take_format_options(given)} | {
        key: given.pop(key) for key in ("flows", "format", "trust_data")
    }
    values = {name: api.Argument(value) for name, value in options.pairs(inputs, "=", "-i", "NAME=VALUE").items()}
    with Display(quiet=quiet, as_json=as_json) as display:
        job = api.prepare(file, **how)
        if values or not job.plan.serves_on:
            return display.close(api.run(job, values, watcher=display, **given))
    return serve_workflow(file, job.plan.serves_on, quiet=quiet, **how)


@click.command(epilog=options.examples("fanfold resume", "fanfold resume 3f9a1c --update -j 10 --rate 20/s"))
@options.run_argument
@options.declared(api.options.ResumeOptions)
@options.showing
def resume(run: str | None, quiet: bool, as_json: bool, **given: Any) -> int:
    """Continue an interrupted or cancelled run.

    It goes on with the items and workflows that it began with. Recorded work is not repeated.
    """
    with Display(quiet=quiet, as_json=as_json) as display:
        return display.close(api.resume(run, watcher=display, **given))


@click.command(
    epilog=options.examples(
        "fanfold retry",
        "fanfold retry 3f9a1c --cause 2 -j 2",
        "fanfold retry --where \"result.label == 'other'\" --downstream",
    )
)
@options.run_argument
@options.declared(api.options.RetryOptions)
@options.showing
def retry(run: str | None, quiet: bool, as_json: bool, **given: Any) -> int:
    """Run again what did not succeed.

    It stays in the same run, and reloads the workflow and its code from disk. An effect that has succeeded runs again
    only if its step was edited or a value that it reads has changed.
    """
    with Display(quiet=quiet, as_json=as_json) as display:
        return display.close(api.retry(run, watcher=display, **given))


@click.command(epilog=options.examples("fanfold check flow.yaml", "fanfold check flows/"))
@click.argument("paths", nargs=-1, required=True, type=click.Path(), metavar="FILE_OR_DIR...")
@options.flows
@options.from_format
@options.as_json
@options.of_formats
def check(paths: tuple[str, ...], as_json: bool, flows: str | None, **given: Any) -> int:
    """Load and validate workflows, and run nothing.

    For a folder it says which of its workflows can run, and what stands in the way of the others.
    """
    given["options"] = options.take_format_options(given)
    reports = [
        _report(str(file), flows=flows or (path if os.path.isdir(path) else None), **given)
        for path in paths
        for file in (api.workflow_files(Path(path)) if os.path.isdir(path) else [path])
    ]
    if not reports:
        raise UsageError(f"there is no workflow file in {', '.join(paths)}.")
    lone, valid = len(paths) == 1 and not os.path.isdir(paths[0]), sum(report["valid"] for report in reports)
    if as_json:
        print_json(reports[0] if lone else reports)
    elif lone and not valid:
        raise UsageError(reports[0]["error"])
    else:
        for report in reports:
            verdict = f"workflow {report['workflow']!r} is valid." if report["valid"] else "cannot run."
            remarks = "".join(f"\n  {line}" for line in report["notices"] or (report["error"] or "").splitlines())
            click.echo(f"{report['file']}: {verdict}{remarks}")
        click.echo("" if lone else f"{valid} of {len(reports)} can run.\n", nl=False)
    return 0 if valid == len(reports) else 2


def _report(file: str, **how: Any) -> dict[str, Any]:
    try:
        plan = api.prepare(file, **how).plan
    except UsageError as error:
        return {"file": file, "valid": False, "workflow": None, "error": str(error), "notices": []}
    return {"file": file, "valid": True, "workflow": plan.entry.id, "error": None, "notices": plan.notices}


@click.command(epilog=options.examples("fanfold schema > fanfold.schema.json"))
def schema() -> None:
    """Print the JSON Schema of workflow files, for an editor."""
    print_json(api.json_schema())


COMMANDS = (run, resume, retry, check, schema)
