"""The command line. A command parses, calls `api`, and prints."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import pairwise, takewhile
from typing import Any

import click

from fanfold.cli.display import exit_status_of
from fanfold.cli.events import emit, log_as_events
from fanfold.errors import FanfoldError

EXAMPLES = """\b
Examples:
  fanfold each users.csv -j 50 --http 'https://api.example.com/users/{{ item.id }}' -o out.xlsx
  fanfold each '*.png' -- convert '{{ item }}' '{{ item.stem }}.jpg'
  fanfold run flow.yaml -i users=users.csv
  fanfold resume
"""


# By the module that has each. Only that of the command in hand is imported.
_COMMANDS = {
    "each": ("each",),
    "workflows": ("run", "resume", "retry", "schema"),
    "check": ("check",),
    "inspect": ("runs", "status", "logs", "results", "continue", "cancel", "prune", "completion"),
    "serve": ("serve",),
    "ui": ("ui", "report"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in _COMMANDS.values() for name in names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        wanted = [module for module, names in _COMMANDS.items() if cmd_name in names]
        for module in wanted or _COMMANDS:  # an unknown name is compared with all
            for member in vars(import_module(f"{__name__}.{module}")).values():
                if isinstance(member, click.Command):
                    self.add_command(member)
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:  # as a program that SIGPIPE ends would; click would make it a failure
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
            return 141
        return status


@click.group(
    cls=_Commands, epilog=EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="fanfold")
def cli() -> None:
    """Run a workflow for every item, survive a crash, and account for every item.

    Runs are kept in $FANFOLD_HOME, by default ./.fanfold. Exit status: 0 success or warning; 1 failed or cancelled;
    2 bad usage, workflow or input; 3 the same job is still running; 130 interrupted.
    """


def _wants_events() -> bool:
    """Without parsing the arguments, since an error may be that they cannot be parsed."""
    own = list(takewhile("--".__ne__, sys.argv[1:]))
    return "--log-format=json" in own or ("--log-format", "json") in pairwise(own)


def _report(error: str, show: Callable[[], None]) -> None:
    if _wants_events():
        emit("error", text=error)
    else:
        show()


def main() -> None:
    if _wants_events():
        log_as_events()
    try:
        status = cli(prog_name="fanfold", standalone_mode=False)
    except click.ClickException as error:
        _report(error.format_message(), error.show)
        status = 2
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except FanfoldError as error:
        _report(str(error), partial(click.echo, f"{click.style('error:', fg='red', bold=True)} {error}", err=True))
        status = exit_status_of(error)
    sys.exit(status)
