"""A run's status in words, for the command line and for a program's own output."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from fanfold.api.status import FanOutStatus, Status
from fanfold.units import counted, money

CAUSES_SHOWN = 5
_SAMPLE_OF = {
    "exact": "All {of:,} items of {step}",
    "estimate": "The whole of {step}, an estimated {of:,} items,",
    "minimum": "The total of {step} is not known. Its first {of:,} items",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # text from items must not steer the terminal


def usage(counts: Mapping[str, Any], prefix: str = "") -> str:
    tokens, cost, unpriced = (counts.get(prefix + name) or 0 for name in ("tokens", "cost", "unpriced_tokens"))
    amount = money(cost)
    if unpriced:
        return f"{tokens:,.0f} tokens, cost {f'at least {amount}' if cost else 'unknown'}"
    return f"{tokens:,.0f} tokens" + (f", cost {amount}" if cost else "")


def harmless(text: str) -> str:
    return _CONTROLS.sub("", re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text))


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


def details(status: Status) -> list[str]:
    """A line for each fan-out, and more for what has failed, was spent or was saved."""
    lines = []
    for fanout in status["fanouts"][-10:]:
        lines.append(f"  {fanout['step']}: {counted(fanout['total'], 'item')}, {counts(fanout)}")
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
        lines += _tolerated(fanout)
        lines += _uneven_batches(fanout)
    explained = any(
        f".{each['step']}".endswith(f".{status['failed_step']}") and each["causes"] for each in status["fanouts"]
    )
    if status["error"] and (status["bad_input"] or not explained or "(then " in status["error"]):
        lines.append(f"  {status['failed_step'] or 'outputs'}: {harmless(status['error'])}")
    if status["usage"]:
        lines.append(f"  Used {usage(status['usage'])}")
    if batches := status.get("batches"):
        lines.append(f"  At the provider, and not collected: {', '.join(batches)}")
    if hits := status["cache_hits"]:
        lines.append(f"  {counted(hits, 'output')} came from the cache")
    for step, (oldest, newest) in status["reused_from"].items():
        runs = f"run {oldest}" if oldest == newest else f"the runs from {oldest} to {newest}"
        lines.append(f"  {step} reused results of {runs}, made since {_started(oldest)}")
    if status["halt"]:
        lines.append(f"  Stopped: {harmless(status['halt']['message'])}".replace("\n", "\n    "))
    for sample in status["sample"]:
        spending = f" and use {usage(sample, 'projected_')}" if sample.get("projected_tokens") else ""
        whole = _SAMPLE_OF[sample.get("of_is", "exact")].format_map(sample)
        forecast = f"{whole} would take about {elapsed(sample['projected_seconds'])}{spending}."
        if sample.get("all_skipped"):
            forecast = f"It ran no item of {sample['step']}, so it gives no forecast. Take a larger one."
        lines.append(f"  This was a sample, and nothing was saved. {forecast}")
    if status["sample"]:
        lines.append("  Its effects were real. A new run repeats them, unless both runs have `reuse`.")
        if all(sample.get("resumable") for sample in status["sample"]):
            lines.append("  To run only the rest, replace --sample by --resume (in Python, resume=True).")
    if changed := status["changed_variables"]:
        lines.append(f"  Accepted a new value of {', '.join(changed)} for the unfinished items")
    if repeated := status["repeated"]:
        lines.append(f"  {counted(repeated, 'effect')} that had succeeded ran again")
    if unused := status.get("unused_calls"):
        lines.append(
            f"  {counted(unused, 'recorded call')} of steps went unused. If an argument holds the time or "
            "a random id, take that from a step, or `ignore` it"
        )
    if status["stale"]:
        lines.append(
            f"  Stale, since they were edited or ran on results that have changed: {', '.join(status['stale'])}"
        )
    lines += (_saved(path, status) for path in status["saved"])
    if any(fanout["success"] or fanout["skipped"] for fanout in status["fanouts"]):
        lines += (f"  Successful rows are in the table {name}" for name in status["sinks"])
    lines += (f"  {notice}" for notice in status["altered"])
    return lines


def _saved(path: str, status: Status) -> str:
    if "://" in path:
        return f"  Saved {path}"
    name = min(os.path.relpath(path), path, key=len)
    if status.get("state_store") and not os.path.exists(path):
        return f"  {name} was saved, but is not on this disk. `fanfold results {status['run']} -o FILE` writes the rows"
    return f"  Saved {name}"


def _growth(fanout: FanOutStatus) -> Iterator[str]:
    if found := fanout.get("found"):  # a status that is kept in the catalogue may be older
        yield f"    {found:,} of them were added by others"
    if duplicates := fanout.get("duplicates"):
        yield f"    passed over {counted(duplicates, 'record')} whose key was stored already"
    if fanout.get("reading"):
        yield "    its input has not ended, so there may be more"


def _started(run_id: str) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.strptime(run_id[:15], "%Y%m%d-%H%M%S"))


def _first_line(cause: dict[str, Any]) -> str:
    return harmless(cause["message"]).partition("\n")[0][:300]


def _inner_causes(outer: dict[str, Any], indent: str) -> Iterator[str]:
    causes = outer.get("inner", [])
    for cause in causes[:CAUSES_SHOWN]:
        items = f"{counted(cause['count'], 'item')} of {outer['step']}"
        yield f"{indent}{items}{cause['step'] and ', at ' + cause['step']}: {_first_line(cause)}"
        yield from _inner_causes(cause, indent + "  ")
    if rest := causes[CAUSES_SHOWN:]:
        yield f"{indent}and {sum(cause['count'] for cause in rest):,} with {len(rest)} other causes"


def _tolerated(fanout: FanOutStatus) -> Iterator[str]:
    causes = fanout.get("tolerated", [])  # a status that is kept in the catalogue may be older
    for cause in causes[:CAUSES_SHOWN]:
        items = f"{counted(cause['count'], 'inner item')}"
        yield f"    tolerated {items}{cause['step'] and ' at ' + cause['step']}: {_first_line(cause)}"
    if rest := causes[CAUSES_SHOWN:]:
        yield f"    and {sum(cause['count'] for cause in rest):,} with {len(rest)} other causes"


def _uneven_batches(fanout: FanOutStatus) -> Iterator[str]:
    batches = fanout.get("uneven_batches", [])  # a status that is kept in the catalogue may be older
    for batch in batches[:CAUSES_SHOWN]:
        yield (
            f"    the batch at {batch['index']} gave {batch['results']:,} results for {batch['rows']:,} rows, "
            "so they are not matched to its rows"
        )
    if batches[CAUSES_SHOWN:]:
        yield "    and so did others, which --json lists"
