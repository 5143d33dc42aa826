"""What can be done about a run, and what each button would run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fanfold.api.continuity import obstacle
from fanfold.journal import FanOut
from fanfold.server.service import whole_runs
from fanfold.units import counted
from fanfold.web.queries.sketches import Box
from fanfold.web.queries.snapshot import RunSnapshot
from fanfold.web.wording import whole_size


@dataclass(frozen=True, kw_only=True)
class Action:
    path: str  # that it posts to, under the run's
    label: str
    runs: str  # what it will run
    fields: dict[str, Any] = field(default_factory=dict)
    name: str = ""  # for a screen reader, where the label alone says too little
    confirms: bool = False  # it repeats work that succeeded
    obstacle: str | None = None  # why it cannot work here
    command: str = ""  # that does the same


class Actions:
    """Each is None if it does not apply."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        self._snapshot, self._status, self._id = snapshot, snapshot.status, snapshot.run.id
        halt = self._status["halt"]
        self.needs_budget = bool(halt and halt["budget"])
        self.budget_unit = snapshot.metadata.settings.get("budget", (0, None))[1] or (halt and halt.get("unit"))
        self._can_retry = not (snapshot.live or self.needs_budget)  # a retry could only stop again

    @cached_property
    def resume(self) -> Action | None:
        if self._status["state"] not in ("interrupted", "cancelled"):
            return None
        cancelled = self._status["state"] == "cancelled"
        counts = [(each, each.pending + each.cancelled * cancelled) for each in self._snapshot.fanouts]
        blocked = obstacle(self._snapshot.run, reloads=False)
        return Action(
            path="resume",
            label="Resume",
            runs=self._work(counts, "unfinished item"),
            obstacle=blocked,
            command=self.command("resume") + " --budget TOTAL" * self.needs_budget,
        )

    @cached_property
    def retry(self) -> Action | None:
        fanouts = self._snapshot.fanouts
        failed, total = sum(each.failed for each in fanouts), sum(_unsuccessful(each) for each in fanouts)
        state = self._status["state"]
        if not (failed or state == "failed" or (state == "warning" and total)):  # a tolerated failure inside is settled
            return None
        label = "Retry" + f" {failed:,} failed" * bool(failed) + " and the rest" * (0 < failed < total)
        return self._retrying(label, self._work([(each, _unsuccessful(each)) for each in fanouts], "item"))

    @cached_property
    def rerun_stale(self) -> Action | None:
        if not (stale := self._status["stale"]):
            return None
        items = sum(each.total for each in self._snapshot.fanouts if each.shape.address in stale)
        within = f" with {counted(items, 'item')}" if items else ""
        runs = f"Runs {counted(len(stale), 'stale step')}{within} again, and nothing that failed"
        return self._retrying("Run again", runs, "retry --downstream", stale="rerun")

    @cached_property
    def keep_stale(self) -> Action | None:
        rerun = self.rerun_stale
        return rerun and self._retrying("Keep as it is", "Runs nothing again", "retry --keep-stale", stale="keep")

    @cached_property
    def whole(self) -> Action | None:
        """After a sample."""
        if not (samples := self._status["sample"]) or self._snapshot.live:
            return None
        steps = sum(not box.inner for box in _all(self._snapshot.steps))
        return Action(
            path="whole",
            label=f"Run {whole_size(*samples)}",
            runs=f"Starts a new run of {counted(steps, 'step')} with the same inputs, and repeats the sample's effects",
            obstacle=whole_runs.obstacle(self._snapshot.run),
        )

    def for_cause(self, fanout: FanOut, place: int) -> list[Action]:
        """Items that failed at a stale step would only fail again, unless the user chooses what becomes of it."""
        if (number := self._snapshot.cause_number(fanout, place)) is None:
            return []
        cause, words = fanout.tally.causes[place], f"retry --cause {number}"
        runs, items = self._work([(fanout, cause.count)], "item"), counted(cause.count, "item")
        choices: list[tuple[str, str, str, str | None]] = [(f"Retry {cause.count:,}", runs, words, None)]
        if cause.kind == "stale":
            choices = [
                ("Keep its result", f"{runs}, keeping all stale steps", f"{words} --keep-stale", "keep"),
                ("Run it again", f"{runs}, and all stale steps again", f"{words} --downstream", "rerun"),
            ]
        actions = (self._retrying(*texts, cause=f"{fanout.id}.{place}", stale=stale) for *texts, stale in choices)
        return [replace(each, name=f"{each.label}: {items} of cause {number}") for each in actions if each]

    def retry_items(self, fanout: FanOut, count: int, query: dict[str, Any], *, from_start: bool) -> Action | None:
        """Of a filter: its failed items from where they failed, or all its items from their start."""
        if not count or fanout.id not in [each.id for each in self._snapshot.fanouts]:
            return None
        fields = {**query, "fanout": fanout.id, "count": count, "from_start": "true" if from_start else None}
        if from_start:
            steps = counted(self._steps_in(fanout), "step")
            label = f"Run {count:,} again"
            runs = f"Runs {counted(count, 'item')} from the start, of {steps} each, also what has succeeded"
        else:
            label, runs = f"Retry {count:,} failed of these", self._work([(fanout, count)], "item")
        action = self._retrying(label, runs, "retry --where CONDITION", **fields)
        return action and replace(action, path="retry-items", confirms=from_start)

    def command(self, words: str) -> str:
        """To be typed where the run was started."""
        verb, _, options = words.partition(" ")
        job = self._snapshot.run.definition().job
        if job and job.from_python:
            return f'fanfold.{verb}("{self._id}", function=...)'
        return f"fanfold {verb} {self._id} {options}".rstrip()

    @cached_property
    def _obstacle_to_retry(self) -> str | None:
        return obstacle(self._snapshot.run, reloads=True)

    def _retrying(self, label: str, runs: str, words: str = "retry", **fields: Any) -> Action | None:
        if not self._can_retry:
            return None
        blocked = self._obstacle_to_retry
        command = self.command(words) if blocked else ""
        return Action(path="retry", label=label, runs=runs, fields=fields, obstacle=blocked, command=command)

    def _work(self, counts: list[tuple[FanOut, int]], noun: str) -> str:
        parts = []
        if items := sum(count for _, count in counts):
            most = max(self._steps_in(fanout) for fanout, count in counts if count)
            parts.append(f"{counted(items, noun)} ({'up to ' * (most > 1)}{counted(most, 'step')} each)")
        reading = [fanout for fanout, _ in counts if fanout.tally.reading]
        if any(not fanout.shape.once for fanout in reading):
            parts.append("the rest of the input")
        if any(fanout.shape.once for fanout in reading):
            stored = f"Runs {parts[0]}" if parts else "Runs no item"
            return f"{stored}. The rest needs its input: give the first command again, with --resume"
        if others := sum(box.state not in ("success", "warning", "skipped") for box in _leaves(self._snapshot.steps)):
            parts.append(f"up to {counted(others, 'other step' if parts else 'step')}")
        return f"Runs {' and '.join(parts) or 'what has not succeeded'}"

    def _steps_in(self, fanout: FanOut) -> int:
        box = next((each for each in _all(self._snapshot.steps) if each.fanout and each.fanout.id == fanout.id), None)
        return max(1, sum(not each.inner for each in _all(box.inner))) if box else 1


def _unsuccessful(fanout: FanOut) -> int:
    return fanout.failed + fanout.cancelled + fanout.pending


def _all(boxes: list[Box]) -> Iterator[Box]:
    for box in boxes:
        yield box
        yield from _all(box.inner)


def _leaves(boxes: list[Box]) -> Iterator[Box]:
    """The steps outside the fan-outs that have started."""
    for box in boxes:
        if not box.fanout:
            yield from _leaves(box.inner) if box.inner else [box]
