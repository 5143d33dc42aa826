"""A run's status and logs as text."""

import sys
import time
from itertools import islice
from typing import Any, BinaryIO

import click
import msgspec

from fanfold.api import LogLine, Run, Status
from fanfold.api.summary import CAUSES_SHOWN, counts, details, elapsed, harmless
from fanfold.values import to_json

_COLOURS = {"success": "green", "warning": "yellow", "interrupted": "yellow", "failed": "red", "cancelled": "red"}


def print_json(value: Any, file: BinaryIO | None = None) -> None:
    text, file = to_json(value), file or sys.stdout.buffer
    file.write((msgspec.json.format(text) if file.isatty() else text) + b"\n")


def format_log(line: LogLine, *, timed: bool = False) -> str:
    level = "" if line.level in ("info", "stdout") else f" ({line.level})"
    head = f"{line.address}{level}: ".lstrip(": ")
    if timed:
        head = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(line.time))} {head}"
    return head + line.text.replace("\n", f"\n{head}") + "\n"


def summary(status: Status, seconds: float | None = None) -> str:
    """How it went, what failed and why, and what to type next."""
    state = click.style(status["state"], fg=_COLOURS.get(status["state"]), bold=True)
    lines = [f"Run {status['run']} ({status['workflow']}): {state}{f' after {elapsed(seconds)}' if seconds else ''}"]
    for step, labels in {"": status["labels"], **status["child_labels"]}.items():
        lines += [f"  labels{step and f' under {step}'}: {_labels(labels)}"] if labels else []
    lines += details(status)
    if steps := _next_steps(status):
        width = max(len(command) for command, _ in steps)
        lines += ["Next:", *(f"  {command:{width}}  # {reason}" for command, reason in steps)]
    return "\n".join(lines)


def paused(run: Run) -> str:
    """Lines to go under the summary."""
    pauses, lines = run.pauses(), []
    for pause in islice(pauses, CAUSES_SHOWN):
        inputs = "".join(f" -i {name}=VALUE" for name, about in pause["inputs"].items() if about["required"])
        refusal = f" (an answer was refused: {pause['refusal']})" if pause["refusal"] else ""
        lines.append(harmless(f"  {pause['step']}: {pause['message'] or 'paused'}{refusal}"))
        lines.append(harmless(f"    fanfold continue {run.id} --pause {pause['id']}{inputs}"))
    lines += [f"  and {more:,} more, which --json lists"] if (more := sum(1 for _ in pauses)) else []
    return "\n".join(["", "Paused:", *lines]) if lines else ""


def _labels(labels: dict[str, str]) -> str:
    return harmless(" ".join(f"{key}={value}" for key, value in labels.items()))


def _next_steps(status: Status) -> list[tuple[str, str]]:
    run, state, steps = status["run"], status["state"], []
    if place := status.get("state_store"):  # these may be read on another machine
        import shlex

        run += f" --state-store {shlex.quote(place)}"
    if failing := next((fanout for fanout in status["fanouts"] if fanout["causes"]), None):
        step = f" --step {failing['step']}" if len(status["fanouts"]) > 1 else ""
        steps.append((f"fanfold logs {run} --item {failing['causes'][0]['index']}", "see why one failed"))
        steps.append((f"fanfold results {run}{step} --failed", "list all that failed"))
    if needs_input := state != "running" and any(fanout.get("needs_input") for fanout in status["fanouts"]):
        steps.append(("the same command with --resume", "give the input again, and continue"))
    if status["halt"] and status["halt"]["budget"]:
        steps.append((f"fanfold resume {run} --budget N", "continue up to a higher budget"))
    elif state in ("interrupted", "cancelled"):
        if not needs_input:
            steps.append((f"fanfold resume {run}", "continue where it stopped"))
        elif any(fanout["pending"] or fanout["cancelled"] for fanout in status["fanouts"]):
            steps.append((f"fanfold resume {run}", "finish the stored items"))
        if failing:
            steps.append((f"fanfold retry {run}", "or continue, and run again what failed"))
    elif state == "warning" and not failing:  # what was allowed is settled, so a retry would run nothing
        steps.append((f"fanfold logs {run}", "see why it warns"))
    elif state in ("failed", "warning"):
        steps.append((f"fanfold retry {run}", "run again what did not succeed"))
        if failing and failing["pending"]:
            steps.append((f"fanfold retry {run}{step} --where 'state == \"pending\"'", "or go on past the failures"))
        if sum(len(fanout["causes"]) for fanout in status["fanouts"]) > 1:
            steps.append((f"fanfold retry {run} --cause 1", "or only the items of one cause"))
    if status["stale"] or any(_has_stale(each["causes"]) for each in status["fanouts"]):
        steps.append((f"fanfold retry {run} --downstream", "run the stale steps again"))
        steps.append((f"fanfold retry {run} --keep-stale", "or keep their results"))
    if status["reused_from"] and status["fanouts"] and state != "running":
        reusing = next((each for each in status["fanouts"] if each["reused"]), status["fanouts"][-1])
        step = f" --step {reusing['step']}" if len(status["fanouts"]) > 1 else ""
        where = "'state == \"skipped\"'" if reusing["reused"] else "true"
        steps.append((f"fanfold retry {run}{step} --where {where}", "redo what was reused"))
    return steps


def _has_stale(causes: list[dict[str, Any]]) -> bool:
    return any(cause["kind"] == "stale" or _has_stale(cause.get("inner", [])) for cause in causes)


def runs_table(statuses: list[Status]) -> str:
    rows = [
        (
            "RUN",
            "WORKFLOW",
            "STATE",
            "STARTED",
            "TOOK",
            "ITEMS",
            "LABELS" if any(status["labels"] for status in statuses) else "",
        )
    ]
    for status in statuses:
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(status["started"]))
        took = elapsed(status["ended"] - status["started"]) if status["ended"] else ""
        items = "; ".join(map(counts, status["fanouts"][:3]))
        name = f"{status['workflow']} {status.get('source') or ''}".strip()[:40]
        rows.append((status["run"], name, status["state"], started, took, items, _labels(status["labels"])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
