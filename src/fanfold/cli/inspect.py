"""Commands that look at runs, end them and remove them."""

import sys
import time
from functools import partial
from typing import Any

import click
from click.shell_completion import get_completion_class

from fanfold import api
from fanfold.cli import options
from fanfold.cli.summary import format_log, paused, print_json, runs_table, summary
from fanfold.errors import UsageError
from fanfold.units import counted
from fanfold.values import to_json

STATES = ("running", "interrupted", "success", "warning", "failed", "cancelled")


@click.command(epilog=options.examples("fanfold runs", "fanfold runs --state failed --json"))
@click.option(
    "-n", "--limit", type=click.IntRange(min=0), default=20, metavar="N", help="How many; 0 for all. Default: 20."
)
@click.option("--state", type=click.Choice(STATES), help="Only runs in this state.")
@options.label_filter
@options.state_store
@options.as_json
def runs(limit: int, state: str | None, labels: dict[str, str], state_store: str | None, as_json: bool) -> None:
    """List runs, the newest first."""
    statuses = api.runs(limit=limit or None, state=state, labels=labels, state_store=state_store)
    if as_json:
        print_json(statuses)
    elif statuses:
        click.echo(runs_table(statuses))
    else:
        click.echo("No runs here. Start one with 'fanfold each' or 'fanfold run'.", err=True)


@click.command(epilog=options.examples("fanfold status", "fanfold status 3f9a1c --json"))
@options.run_argument
@options.state_store
@options.as_json
def status(run: str | None, state_store: str | None, as_json: bool) -> None:
    """Show a run's counts and its failures by cause.

    RUN is an id, a prefix or suffix of one, or a workflow's name. The default is the latest run.
    """
    _show(api.get(run, state_store=state_store, files=False), as_json)


@click.command(epilog=options.examples("fanfold logs --item 17", "fanfold logs 3f9a1c --follow"))
@options.run_argument
@click.option("--item", type=click.IntRange(min=0), metavar="N", help="Only the item with this index.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@options.state_store
@options.as_json
def logs(run: str | None, item: int | None, follow: bool, state_store: str | None, as_json: bool) -> None:
    """Print a run's log, including the output of its items."""
    found, last = api.get(run, state_store=state_store, files=False), 0
    if item is not None and item >= (total := max((each["total"] for each in found.status()["fanouts"]), default=0)):
        raise UsageError(f"the run has no item {item}. It has {total:,}, counted from 0.")
    if as_json:
        return print_json([line._asdict() for line in found.logs(item)])
    while True:
        live = follow and found.state == "running"
        for line in found.logs(item, after=last):
            sys.stdout.write(format_log(line, timed=True))
            last = line.id
        if not live:
            return None
        sys.stdout.flush()
        time.sleep(5 if found.live_elsewhere else 0.2)
        found = api.get(found, state_store=state_store, files=False)


@click.command(
    epilog=options.examples("fanfold results --failed", "fanfold results 3f9a1c --step profiles -o out.xlsx")
)
@options.run_argument
@click.option("--step", metavar="ID", help="Which fan-out. Default: the last.")
@click.option("--failed", is_flag=True, help="Only the items that failed.")
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Write .jsonl, .csv, .parquet or .xlsx instead."
)
@click.option("--details", is_flag=True, help="Add each row's time, and the version of the workflow that made it.")
@click.option("--json", is_flag=True, expose_value=False, help="No effect: the lines are JSON anyway.")
@options.exact
@options.state_store
def results(
    run: str | None,
    step: str | None,
    failed: bool,
    output: str | None,
    details: bool,
    exact: bool,
    state_store: str | None,
) -> None:
    """Print a JSON line for every item, in input order."""
    found = api.get(run, state_store=state_store)
    found.on_masked = say = partial(click.echo, err=True)
    if step is None and len(steps := [fanout["step"] for fanout in found.status()["fanouts"]]) > 1:
        click.echo(
            f"These are the items of {steps[-1]!r}. --step picks another: {', '.join(steps[:-1][:10])}.", err=True
        )
    if output:
        found.save(output, step, failed=failed, exact=exact, notify=say)
        click.echo(f"Saved {output}", err=True)
    elif details:
        sys.stdout.buffer.writelines(to_json(row) + b"\n" for row in found.details(step, failed=failed))
    else:
        for page in found.pages(step, failed=failed):
            sys.stdout.buffer.write(api.result_lines(page))


@click.command(
    "continue",
    epilog=options.examples(
        "fanfold continue", "fanfold continue 3f9a1c --pause 'orders[3].approve' -i note=fine", "fanfold continue --all"
    ),
)
@options.run_argument
@click.option("--pause", metavar="NAME", help="Which pause, by id or step, if there are several.")
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="NAME=VALUE", help="A value for one of the pause's inputs."
)
@click.option("--all", is_flag=True, help="Answer all pauses, or all that match --pause.")
@click.option("--reject", is_flag=True, help="Fail the step instead.")
def continue_(run: str | None, pause: str | None, inputs: tuple[str, ...], all: bool, reject: bool) -> None:
    """Answer a paused step. `fanfold status` lists them."""
    found = api.get(run)
    values = {name: api.Argument(value) for name, value in options.pairs(inputs, "=", "-i", "NAME=VALUE").items()}
    answered = found.answer(pause, values, all=all, reject=reject)
    what = answered[0]["step"] if len(answered) == 1 else f"{len(answered):,} steps"
    later = f" The run takes the answer with: fanfold resume {found.id}" if found.state == "interrupted" else ""
    click.echo(f"{'Rejected' if reject else 'Continued'} {what}.{later}", err=True)


@click.command(epilog=options.examples("fanfold cancel"))
@options.run_argument
@options.state_store
@options.as_json
def cancel(run: str | None, state_store: str | None, as_json: bool) -> None:
    """Cancel a run, and stop its commands."""
    found = api.get(run, state_store=state_store, files=False)
    if found.state not in ("running", "interrupted"):
        click.echo("The run had ended already.", err=True)
    found.cancel()
    _show(found, as_json)


@click.command(
    epilog=options.examples("fanfold prune --older-than 30d", "fanfold prune --all --keep 5", "fanfold prune 3f9a1c")
)
@click.argument("named", nargs=-1, metavar="[RUN]...")
@click.option("--all", is_flag=True, help="Also runs that could still be resumed or retried.")
@click.option("--older-than", default="0", metavar="7d", help="Only runs that ended longer ago than this.")
@click.option("--keep", type=click.IntRange(min=0), default=0, metavar="N", help="Keep the newest N runs.")
@click.option("--cache", is_flag=True, help="Empty the step cache instead of removing runs.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list them.")
@options.state_store
@options.as_json
def prune(named: tuple[str, ...], as_json: bool, cache: bool, **given: Any) -> None:
    """Remove the runs that succeeded, or those named.

    This deletes their results, logs and stored files. Files saved outside the home are kept.
    """
    if cache:
        if named or given["all"] or given["keep"] or given["state_store"]:
            raise click.UsageError(
                "--cache removes no runs, so it does not go with RUN, --all, --keep or --state-store."
            )
        _prune_cache(given["older_than"], as_json, dry_run=given["dry_run"])
        return
    removed = api.prune(named, **given)
    if as_json:
        print_json({"removed": removed})
    elif given["dry_run"]:
        click.echo("".join(f"{id}\n" for id in removed), nl=False)
    else:
        left = sum(each["state"] not in ("success", "running") for each in api.runs(state_store=given["state_store"]))
        hint = (
            f" Kept {left} that can be resumed or retried; --all removes those too."
            if left and not (given["all"] or named)
            else ""
        )
        click.echo(f"Removed {counted(len(removed), 'run')}.{hint}")


def _prune_cache(older_than: str, as_json: bool, *, dry_run: bool) -> None:
    count = api.prune_cache(older_than=older_than, dry_run=dry_run)
    if as_json:
        print_json({"removed_outputs": count})
    else:
        click.echo(f"{'Would remove' if dry_run else 'Removed'} {counted(count, 'cached output')}.")


@click.command(epilog=options.examples('eval "$(fanfold completion bash)"', "fanfold completion fish | source"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's tab completion script."""
    if completer := get_completion_class(shell):
        click.echo(completer(context.find_root().command, {}, "fanfold", "_FANFOLD_COMPLETE").source())


def _show(run: api.Run, as_json: bool) -> None:
    if as_json:
        print_json({**run.status(outputs=True), **({"pauses": found} if (found := list(run.pauses())) else {})})
    else:
        click.echo(summary(run.status()) + paused(run))
