"""What `--dry-run` prints."""

import os
import sys

import click

from fanfold import api
from fanfold.api.summary import harmless
from fanfold.values import to_json


def print_dry_run(job: api.Job, *, as_json: bool) -> int:
    """Gives the exit status: 1 if an item would fail."""
    from fanfold.api.dry_run import Planned, dry_run

    out, is_terminal = sys.stdout.buffer, sys.stdout.isatty()
    has_one_step = bool(job.definition.job and job.definition.job.action != "call")
    count = failures = 0

    def show(planned: Planned) -> None:
        nonlocal count, failures
        step, kind, text = planned
        count, failures = count + 1, failures + (kind == "failure")
        if as_json:
            out.write((b",\n" if count > 1 else b"[\n") + to_json(planned._asdict()))
        elif kind == "failure":
            click.echo(harmless(f"{step} would fail: {text}"), err=True)
        else:
            text = f"# {step}: {text}" if kind == "unknown" else text if has_one_step else f"# {step}\n{text}"
            out.write(os.fsencode(harmless(text) if is_terminal else text) + b"\n")
        out.flush()

    dry_run(job, show, lambda text: click.echo(f"warning: {harmless(text)}", err=True))
    if as_json:
        out.write(b"\n]\n" if count else b"[]\n")
    elif not count:
        click.echo("There is no command, request, query or prompt to show.", err=True)
    return 1 if failures else 0
