"""The `serve` command."""

import gc
import os
from collections.abc import Sequence
from typing import Any

import click

from fanfold.cli import options
from fanfold.cli.events import event_line
from fanfold.errors import UsageError

LOOPBACK = "127.0.0.1"


@click.command(
    epilog=options.examples("fanfold serve flows/", "fanfold serve orders.yaml --port 9000 --keep 7d --keep 500")
)
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[FILE_OR_DIR]...")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8080, or the workflow's own port.")
@click.option("--host", default=LOOPBACK, metavar="ADDRESS", help="The address to bind. Default: loopback.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="Accept this host name in requests.")
@click.option("--max-runs", type=click.IntRange(min=1), metavar="N", help="Concurrent runs; more get 429. Default: 64.")
@click.option(
    "--keep",
    multiple=True,
    metavar="N|AGE",
    help="Delete served runs beyond a count or an age. Default: 10000 and 30d.",
)
@click.option("-q", "--quiet", is_flag=True, help="Report only problems.")
@options.log_format
@options.flows
@options.implement
@options.of_formats
def serve(paths: tuple[str, ...], **given: Any) -> int:
    """Serve workflows: schedules, webhooks, a JSON API and web pages.

    The default is the current folder. Edited files are reloaded, and interrupted runs are resumed. The API needs
    the token in $FANFOLD_TOKEN, or else the one in the home's file `token`.
    """
    return _serve(paths or ["."], options=options.take_format_options(given), **given)


def serve_workflow(file: str, port: int, **how: Any) -> int:
    """`how` holds arguments of `api.prepare`, and any of the options of `serve`."""
    return _serve([file], port=port, **how)


def _serve(
    paths: Sequence[str],
    *,
    port: int | None,
    host: str = LOOPBACK,
    names: Sequence[str] = (),
    max_runs: int | None = None,
    keep: Sequence[str] = (),
    quiet: bool = False,
    log_format: str = "text",
    **how: Any,
) -> int:
    import logging

    from fanfold.server import Guard, Listener
    from fanfold.server.service import Limits, Service, log
    from fanfold.web.app import PAGES

    class AsEvent(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return event_line("log", record.created, level=record.levelname.lower(), text=super().format(record))

    gc.set_threshold(700)  # Python's own. With the commands' rarer collections, ended runs would pile up
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(AsEvent() if log_format == "json" else text)
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False

    service = Service(paths, Limits(runs=max_runs or Limits.runs).keeping(*keep), **how)
    plans = [served.job.plan for served in service.registry.workflows.values()]
    if not plans and not any(map(os.path.isdir, paths)):
        raise UsageError("there is nothing to serve.")
    if port is None:
        port = (plans[0].serves_on if len(plans) == 1 else None) or 8080
    token_at = "$FANFOLD_TOKEN" if os.environ.get("FANFOLD_TOKEN", "").strip() else service.home / "token"
    listener = Listener(service, Guard(service.token(), host, names), PAGES, host, port)
    listener.serve_until_stopped(f" (API token: {token_at})")
    return 0
