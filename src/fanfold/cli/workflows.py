"""Commands that run or check a workflow."""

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
@click.option("-i", "--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input. VALUE may be @FILE.")
@options.running
@options.starting
@options.from_format
def run(file: str, inputs: tuple[str, ...], quiet: bool, as_json: bool, **given: Any) -> int:
    """Run a workflow file. Its outputs are printed as JSON."""
    values = {name: api.Argument(value) for name, value in options.pairs(inputs, "=", "-i", "NAME=VALUE").items()}
    with Display(quiet=quiet, as_json=as_json) as display:
        return display.close(api.run(file, values, watcher=display, **given))


@click.command(epilog=options.examples("fanfold resume", "fanfold resume 3f9a1c -j 10 --rate 20/s"))
@options.run_argument
@options.running
def resume(run: str | None, quiet: bool, as_json: bool, **given: Any) -> int:
    """Continue an interrupted or cancelled run.

    It goes on with the items and workflows that it began with. Recorded work is not repeated.
    """
    with Display(quiet=quiet, as_json=as_json) as display:
        return display.close(api.resume(run, watcher=display, **given))


@click.command(epilog=options.examples("fanfold retry", "fanfold retry 3f9a1c -j 2 --downstream"))
@options.run_argument
@click.option("--downstream", is_flag=True, help="Also run again the later effects that ran on partial results.")
@options.running
def retry(run: str | None, quiet: bool, as_json: bool, **given: Any) -> int:
    """Run again what did not succeed.

    It stays in the same run, and uses today's workflow file and code. An item keeps its steps up to the first that
    failed or was edited.
    """
    with Display(quiet=quiet, as_json=as_json) as display:
        return display.close(api.retry(run, watcher=display, **given))


@click.command(epilog=options.examples("fanfold check flow.yaml"))
@click.argument("file", type=click.Path())
@options.flows
@options.from_format
@options.as_json
def check(file: str, as_json: bool, **given: Any) -> None:
    """Load and validate a workflow, and run nothing."""
    workflow = api.check(file, **given)
    if as_json:
        print_json({"file": file, "workflow": workflow, "valid": True})
    else:
        click.echo(f"{file}: workflow {workflow!r} is valid.")


COMMANDS = (run, resume, retry, check)
