"""A run's status and logs as text."""

import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, BinaryIO

import click
import msgspec

from fanfold.api import FanOutStatus, LogLine, Run, Status
from fanfold.units import money
from fanfold.values import to_json

CAUSES_SHOWN = 5
_COLOURS = {"success": "green", "warning": "yellow", "interrupted": "yellow", "failed": "red", "cancelled": "red"}
_SAMPLE_OF = {
    "exact": "All {of:,} items of {step}",
    "estimate": "The whole of {step}, an estimated {of:,} items,",
    "minimum": "The total of {step} is not known. Its first {of:,} items",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # text from items must not steer the terminal


def print_json(value: Any, file: BinaryIO | None = None) -> None:
    text, file = to_json(value), file or sys.stdout.buffer
    file.write((msgspec.json.format(text) if file.isatty() else text) + b"\n")


def usage(counts: Mapping[str, Any], prefix: str = "") -> str:
    tokens, cost, unpriced = (counts.get(prefix + name) or 0 for name in ("tokens", "cost", "unpriced_tokens"))
    amount = money(cost)
    if unpriced:
        return f"{tokens:,.0f} tokens, cost {f'at least {amount}' if cost else 'unknown'}"
    return f"{tokens:,.0f} tokens" + (f", cost {amount}" if cost else "")


def harmless(text: str) -> str:
    return _CONTROLS.sub("", re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text))


def format_log(line: LogLine, *, timed: bool = False) -> str:
    level = "" if line.level in ("info", "stdout") else f" ({line.level})"
    head = f"{line.address}{level}: ".lstrip(": ")
    if timed:
        head = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(line.time))} {head}"
    return head + line.text.replace("\n", f"\n{head}") + "\n"


def elapsed(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def counts(fanout: FanOutStatus) -> str:
    reused = fanout.get("reused", 0)  # a status that is kept in the catalogue may be older
    numbers = {"succeeded": fanout["success"], "reused": reused, "failed": fanout["failed"]}
    numbers |= {"skipped": fanout["skipped"] - reused, "cancelled": fanout["cancelled"], "pending": fanout["pending"]}
    shown = (name for name, count in numbers.items() if count or (name == "succeeded" and not reused))
    return ", ".join(f"{numbers[name]:,} {name}" for name in shown)


def summary(status: Status, seconds: float | None = None) -> str:
    """How it went, what failed and why, and what to type next."""
    state = click.style(status["state"], fg=_COLOURS.get(status["state"]), bold=True)
    lines = [f"Run {status['run']} ({status['workflow']}): {state}{f' after {elapsed(seconds)}' if seconds else ''}"]
    for step, labels in {"": status["labels"], **status["child_labels"]}.items():
        lines += [f"  labels{step and f' under {step}'}: {_labels(labels)}"] if labels else []
    for fanout in status["fanouts"][-10:]:
        lines.append(f"  {fanout['step']}: {fanout['total']:,} item{'s' * (fanout['total'] != 1)}, {counts(fanout)}")
        lines += _growth(fanout)
        for cause in fanout["causes"][:CAUSES_SHOWN]:
            which = (
                f"item {cause['index']}"
                if cause["count"] == 1
                else f"{cause['count']:,} items, such as {cause['index']}"
            )
            lines.append(
                f"    cause {cause['cause']} ({cause['step'] and cause['step'] + ', '}{which}): {_first_line(cause)}"
            )
            lines += _inner_causes(cause, "      ")
        if rest := fanout["causes"][CAUSES_SHOWN:]:
            lines.append(f"    and {sum(cause['count'] for cause in rest):,} with {len(rest)} other causes")
        lines += _uneven_batches(fanout)
    explained = any(
        f".{each['step']}".endswith(f".{status['failed_step']}") and each["causes"] for each in status["fanouts"]
    )
    if status["error"] and (status["bad_input"] or not explained or "(then " in status["error"]):
        lines.append(f"  {status['failed_step'] or 'outputs'}: {harmless(status['error'])}")
    if status["usage"]:
        lines.append(f"  Used {usage(status['usage'])}")
    if hits := status["cache_hits"]:
        lines.append(f"  {hits:,} output{'s' * (hits != 1)} came from the cache")
    for step, (oldest, newest) in status["reused_from"].items():
        runs = f"run {oldest}" if oldest == newest else f"the runs from {oldest} to {newest}"
        lines.append(f"  {step} reused results of {runs}, made since {_started(oldest)}")
    if status["halt"]:
        lines.append(f"  Stopped: {harmless(status['halt']['message'])}".replace("\n", "\n    "))
    for sample in status["sample"]:
        spending = f" and use {usage(sample, 'projected_')}" if sample.get("projected_tokens") else ""
        whole = _SAMPLE_OF[sample.get("of_is", "exact")].format_map(sample)
        lines.append(
            f"  This was a sample, and nothing was saved. {whole} would take "
            f"about {elapsed(sample['projected_seconds'])}{spending}.\n"
            "  A full run repeats these items, with their effects, unless both runs have `reuse`."
        )
    if changed := status["changed_variables"]:
        lines.append(f"  Accepted a new value of {', '.join(changed)} for the unfinished items")
    if repeated := status["repeated"]:
        lines.append(f"  {repeated:,} effect{'s' * (repeated != 1)} that had succeeded ran again")
    if status["stale"]:
        lines.append(
            f"  Stale, since they were edited or ran on results that have changed: {', '.join(status['stale'])}"
        )
    lines += (
        f"  Saved {path if '://' in path else min(os.path.relpath(path), path, key=len)}" for path in status["saved"]
    )
    if any(fanout["success"] or fanout["skipped"] for fanout in status["fanouts"]):
        lines += (f"  Successful rows are in the table {name}" for name in status["sinks"])
    lines += (f"  {notice}" for notice in status["altered"])
    if steps := _next_steps(status):
        width = max(len(command) for command, _ in steps)
        lines += ["Next:", *(f"  {command:{width}}  # {reason}" for command, reason in steps)]
    return "\n".join(lines)


def _growth(fanout: FanOutStatus) -> Iterator[str]:
    if found := fanout.get("found"):  # a status that is kept in the catalogue may be older
        yield f"    {found:,} of them were added by others"
    if duplicates := fanout.get("duplicates"):
        yield f"    passed over {duplicates:,} record{'s' * (duplicates != 1)} whose key was stored already"
    if fanout.get("reading"):
        yield "    its input has not ended, so there may be more"


def _started(run_id: str) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.strptime(run_id[:15], "%Y%m%d-%H%M%S"))


def _first_line(cause: dict[str, Any]) -> str:
    return harmless(cause["message"]).partition("\n")[0][:300]


def _inner_causes(outer: dict[str, Any], indent: str) -> Iterator[str]:
    causes = outer.get("inner", [])
    for cause in causes[:CAUSES_SHOWN]:
        items = f"{cause['count']:,} item{'s' * (cause['count'] != 1)} of {outer['step']}"
        yield f"{indent}{items}{cause['step'] and ', at ' + cause['step']}: {_first_line(cause)}"
        yield from _inner_causes(cause, indent + "  ")
    if rest := causes[CAUSES_SHOWN:]:
        yield f"{indent}and {sum(cause['count'] for cause in rest):,} with {len(rest)} other causes"


def _uneven_batches(fanout: FanOutStatus) -> Iterator[str]:
    batches = fanout.get("uneven_batches", [])  # a status that is kept in the catalogue may be older
    for batch in batches[:CAUSES_SHOWN]:
        yield (
            f"    the batch at {batch['index']} gave {batch['results']:,} results for {batch['rows']:,} rows, "
            "so they are not matched to its rows"
        )
    if batches[CAUSES_SHOWN:]:
        yield "    and so did others, which --json lists"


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
    if failing := next((fanout for fanout in status["fanouts"] if fanout["causes"]), None):
        step = f" --step {failing['step']}" if len(status["fanouts"]) > 1 else ""
        steps.append((f"fanfold logs {run} --item {failing['causes'][0]['index']}", "see why one failed"))
        steps.append((f"fanfold results {run}{step} --failed", "list all that failed"))
    if status["halt"] and status["halt"]["budget"]:
        steps.append((f"fanfold resume {run} --budget N", "continue up to a higher budget"))
    elif state in ("interrupted", "cancelled"):
        steps.append((f"fanfold resume {run}", "continue where it stopped"))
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
