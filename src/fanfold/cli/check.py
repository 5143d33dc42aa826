"""`check`: what stands between workflow files and a run."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import click

from fanfold import api
from fanfold.cli import options
from fanfold.cli.summary import print_json
from fanfold.errors import UsageError


@click.command(epilog=options.examples("fanfold check flow.yaml", "fanfold check flows/"))
@click.argument("paths", nargs=-1, required=True, type=click.Path(), metavar="FILE_OR_DIR...")
@options.flows
@options.from_format
@options.trust_data
@options.implement
@options.as_json
@options.of_formats
def check(paths: tuple[str, ...], as_json: bool, flows: str | None, **given: Any) -> int:
    """Validate workflows without running them.

    It lists everything that stops a file from running, and the tasks that need --trust-data. For a folder, it ranks
    those obstacles by how many files each blocks.
    """
    given["options"] = options.take_format_options(given)
    reports = []
    for path in paths:
        if os.path.isdir(path):
            reports += api.inspect_folder(Path(path), flows=flows or path, **given)
        else:
            reports.append(api.inspect_file(path, flows=flows, **given))
    if not reports:
        raise UsageError(f"there is no workflow file in {', '.join(paths)}.")
    lone, valid = len(paths) == 1 and not os.path.isdir(paths[0]), sum(report.valid for report in reports)
    if as_json:
        print_json(reports[0].as_json() if lone else [report.as_json() for report in reports])
    elif lone and not valid:
        raise UsageError("\n".join(_remarks(reports[0])))
    else:
        for report in reports:
            verdict = f"workflow {report.workflow!r} is valid." if report.valid else "cannot run."
            click.echo("\n  ".join([f"{report.file}: {verdict}", *_remarks(report)]))
        if not lone:
            click.echo("\n".join([*_ranking(reports), f"{valid} of {len(reports)} can run."]))
    return 0 if valid == len(reports) else 2


def _remarks(report: api.Report) -> list[str]:
    flags = " ".join(f"--trust-data {step}" for step in report.needs_trust)
    trust = [f"To let data become code there, add: {flags}"] if flags else []
    return [*map(str, report.obstacles), *(f"notice: {text}" for text in report.notices), *trust]


def _ranking(reports: list[api.Report]) -> list[str]:
    kinds = [list(dict.fromkeys(obstacle.kind for obstacle in report.obstacles)) for report in reports]
    blocked, alone = Counter(kind for own in kinds for kind in own), Counter(own[0] for own in kinds if len(own) == 1)
    rows = [f"{files:>7}  {alone[kind]:>5}  {kind}" for kind, files in blocked.most_common()]
    return ["", " blocks  alone  obstacle", *rows, ""] if rows else []
