"""The `ui` and `report` commands."""

import math
import sys
import threading
from pathlib import Path

import click

from fanfold import api
from fanfold.cli import options
from fanfold.cli.serve import LOOPBACK
from fanfold.errors import UsageError


@click.command(epilog=options.examples("fanfold ui", "fanfold ui enrich --port 8700 --no-browser"))
@options.run_argument
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: a free port.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def ui(run: str | None, port: int, no_browser: bool) -> int:
    """Watch, resume and retry runs in the browser.

    It opens on RUN, or else on the list of runs. It listens only on loopback, and runs no triggers.
    """
    import webbrowser

    from fanfold.server import Guard, Listener
    from fanfold.server.service import Limits, Service
    from fanfold.web.app import PAGES

    path = f"/runs/{api.get(run).id}" if run else "/"
    service = Service([], Limits(keep_runs=sys.maxsize, keep_seconds=math.inf))  # looking removes nothing
    guard = Guard(service.token())
    listener = Listener(service, guard, PAGES, LOOPBACK, port)
    click.echo(listener.url + guard.invitation(path))
    click.echo("This link signs one browser in. To stop, press Ctrl-C.", err=True)
    if not no_browser:  # a browser for the terminal would not return
        threading.Thread(target=webbrowser.open, args=[listener.url + guard.invitation(path)], daemon=True).start()
    listener.serve_until_stopped()
    return 0


@click.command(epilog=options.examples("fanfold report -o run.html", "fanfold report enrich > run.html"))
@options.run_argument
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
def report(run: str | None, output: Path | None) -> int:
    """Write a run's page as one HTML file that needs no server.

    It holds the run's inputs and outputs, sample items and the last log lines. Secrets are masked.
    """
    from fanfold.web import rendering

    if output and output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"a report is an .html file, and {output} is none. For the items: fanfold results -o FILE")
    if not output and sys.stdout.isatty():
        raise UsageError("say where the report goes, as in: fanfold report -o run.html")
    html = rendering.report(api.get(run)).encode()
    if not output:
        sys.stdout.buffer.write(html)
        return 0
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(html)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {error.strerror}.") from None
    click.echo(f"Saved {output}", err=True)
    return 0
