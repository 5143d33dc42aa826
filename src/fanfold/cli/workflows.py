"""Commands that run a workflow."""

from dataclasses import replace
from typing import Any

import click

from fanfold import api
from fanfold.cli import options
from fanfold.cli.display import Display
from fanfold.cli.summary import print_json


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
@options.dry_run
@options.showing
@options.starting
@options.implement
@options.from_format
@options.of_formats
def run(file: str, only: str | None, inputs: tuple[str, ...], **given: Any) -> int:
    """Run a workflow file. Its outputs are printed as JSON."""
    if only and not only.startswith("+"):
        raise click.UsageError(f"{only!r} is one argument too many. An input is given as -i NAME=VALUE.")
    given["fresh"] |= given.pop("rerun")
    given["task"] = only or given["task"]
    how: dict[str, Any] = {"options": options.take_format_options(given)} | {
        key: given.pop(key) for key in ("flows", "format", "trust_data", "implement")
    }
    values = {name: api.Argument(value) for name, value in options.pairs(inputs, "=", "-i", "NAME=VALUE").items()}
    showing = options.take_showing(given)
    if given.pop("dry_run"):
        from fanfold.cli.dry_run import print_dry_run

        job = replace(
            api.with_inputs(api.prepare(file, **how), values),
            settings=api.settings("start", **api.options.chosen(given, api.options.StartOptions)),
        )
        return print_dry_run(job, as_json=showing["as_json"])
    with Display(**showing) as display:
        job = api.prepare(file, **how)
        if values or not job.plan.serves_on:
            return display.close(api.run(job, values, watcher=display, **given))
    from fanfold.cli.serve import serve_workflow

    return serve_workflow(file, job.plan.serves_on, quiet=showing["quiet"], log_format=showing["log_format"], **how)


@click.command(epilog=options.examples("fanfold resume", "fanfold resume 3f9a1c --update -j 10 --rate 20/s"))
@options.run_argument
@options.declared(api.options.ResumeOptions)
@options.implement
@options.showing
def resume(run: str | None, **given: Any) -> int:
    """Continue an interrupted or cancelled run.

    The run keeps its original items and workflow files. Steps that have a checkpoint do not run again.
    """
    with Display(**options.take_showing(given)) as display:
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
@options.implement
@options.showing
def retry(run: str | None, **given: Any) -> int:
    """Run the failed, cancelled and pending items again.

    A retry is part of the same run, and reloads the workflow and its code from disk. A step that has succeeded runs
    again only if it was edited or a value that it reads has changed.
    """
    with Display(**options.take_showing(given)) as display:
        return display.close(api.retry(run, watcher=display, **given))


@click.command(epilog=options.examples("fanfold schema > fanfold.schema.json"))
def schema() -> None:
    """Print the JSON Schema of workflow files, for an editor."""
    print_json(api.json_schema())
