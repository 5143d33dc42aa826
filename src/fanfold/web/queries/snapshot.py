"""One moment of a run, and all that its pages show of it. Secrets are masked, as in all that a `Run` gives."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fanfold.api import Run, previews
from fanfold.errors import NotFound
from fanfold.journal import FanOut, LogLine, Part, State, item_key
from fanfold.journal.insight import Ending, InsightReader, Trace
from fanfold.values import to_json
from fanfold.web.queries import listing
from fanfold.web.queries.diagram import Diagram, logged_paths
from fanfold.web.queries.listing import Brief, Page, Wanted
from fanfold.web.queries.progress import Progress, progress
from fanfold.web.queries.sketches import Box

CAUSES_SHOWN = 20
ITEMS_SHOWN = 5  # of the slowest, and of those that are running
LOG_LINES = 200


@dataclass(frozen=True)
class ItemDetail:
    """One item."""

    fanout: FanOut
    brief: Brief
    within: list[tuple[FanOut, int]]  # the enclosing items, from the outermost
    key: int  # of its steps' records
    item: str
    ending: Ending | None
    result: str | None
    steps: list[Box]
    logs: list[LogLine]
    files: list[previews.Named]


class RunSnapshot:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.status = run.status()
        self.live = self.status["state"] == "running"
        self.needs_budget = bool(self.status["halt"] and self.status["halt"]["budget"])
        self.can_retry = not (self.live or self.needs_budget)
        self._reader = InsightReader(run.folder.database)
        self._running = self._reader.metadata.running if self.live else []
        self.fanouts = self._reader.outermost_fanouts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.__exit__()

    def fanout(self, id: int | None) -> FanOut:
        """The default is the last that is not inside another."""
        if found := (next(reversed(self.fanouts), None) if id is None else self._reader.find(id)):
            return found
        raise NotFound("no fan-out has started in this run." if id is None else "this run has no such fan-out.")

    def steps(self) -> list[Box]:
        diagram = Diagram(self._reader, 0, self.status["state"], self.status["failed_step"])
        return diagram.draw(diagram.sketcher.steps)

    def inputs(self) -> dict[str, str]:
        given = self._reader.metadata.inputs
        return {name: previews.block(value) for name, value in given.items() if value is not None}

    def fact(self, name: str) -> str | None:
        """The run's `outputs` or `trigger`, for reading."""
        return previews.block(value) if (value := self._reader.metadata.read(name)) else None

    def progress(self, fanout: FanOut) -> Progress:
        return progress(self._reader, fanout, set(self._in_flight(fanout)), live=self.live)

    def causes(self, fanout: FanOut) -> list[dict[str, Any]]:
        """The commonest. `place` identifies one, `cause` is its number for a retry, and `item` a sample."""
        ids = [each.id for each in self.fanouts]
        earlier = sum(len(each.causes) for each in self.fanouts[: ids.index(fanout.id)]) if fanout.id in ids else None
        described = fanout.describe_causes(first=1 + (earlier or 0))
        return [
            each | {"place": fanout.tally.causes.index(cause), "retriable": earlier is not None, "item": item}
            for cause, each in zip(fanout.causes[:CAUSES_SHOWN], described, strict=False)
            for item in [previews.line(next(self._reader.items(fanout, cause.index, cause.index + 1)))]
        ]

    def slowest(self, fanout: FanOut) -> list[Brief]:
        indexes = list(dict.fromkeys(index for seconds, index in sorted(fanout.tally.slowest, reverse=True) if seconds))
        briefs = [listing.brief(self._reader, fanout, index, {}) for index in indexes[:ITEMS_SHOWN]]
        return sorted((each for each in briefs if each.seconds), key=lambda each: -(each.seconds or 0))

    def running(self, fanout: FanOut) -> list[Brief]:
        """Those that have been in flight the longest."""
        began = self._in_flight(fanout)
        return [listing.brief(self._reader, fanout, index, began) for index in list(began)[:ITEMS_SHOWN]]

    def page(self, fanout: FanOut, wanted: Wanted) -> Page:
        return listing.page(self._reader, fanout, wanted, self._in_flight(fanout))

    def logs(self, limit: int = LOG_LINES, *, before: int | None = None) -> list[LogLine]:
        return self._reader.last_logs(limit, before=before)

    def files(self, key: int = 0, *values: Any) -> list[previews.Named]:
        """Those that the run's own steps name, or an item's."""
        outputs = [self._output(trace) for trace in self._reader.traces(key).values()]
        given = values if key else [self._reader.metadata.inputs]
        return list(dict.fromkeys(previews.files([*given, *outputs], self.run.folder.files)))

    def file(self, place: str) -> Path:
        if path := previews.inside(self.run.folder.files, place):
            return path
        raise NotFound("this run has stored no such file.")

    def output(self, box: Box) -> str | None:
        """What a step gave, if that is recorded and worth showing."""
        shows = box.trace and not box.lanes and box.kind not in ("log", "sleep")
        return None if not shows or (value := self._output(box.trace)) is None else previews.block(value)

    def whole_output(self, key: int, path: str) -> bytes:
        if (packed := self._reader.output(key, path)) is None:
            raise NotFound("no output is recorded for that step.")
        return to_json(self._reader.codec.unpack(packed))

    def item_detail(self, fanout: FanOut, index: int) -> ItemDetail:
        if index >= fanout.total:
            raise NotFound(f"{fanout.shape.address} has {fanout.total:,} items, which are numbered from 0.")
        reader, within = self._reader, self.enclosing(fanout)
        brief, ending = listing.brief(reader, fanout, index, self._in_flight(fanout)), reader.ending(fanout, index)
        key, first, prefix = self._batch(fanout, index)
        blamed = fanout.tally.causes[ending.cause].step if ending and ending.cause is not None else None
        own = f"{fanout.shape.address}[{first}]."
        logs = reader.last_logs(LOG_LINES, item=within[0][1] if within else first, under=own + prefix)
        logged = logged_paths([line.address.removeprefix(own) for line in logs])
        diagram = Diagram(reader, key, brief.state, blamed, logged)
        starts = [0, *(len(f"{outer.shape.address}[{at}].") for outer, at in within)]
        chain = [*(outer for outer, _ in within), fanout]
        body = diagram.sketcher.body_of([each.shape.address[start:] for each, start in zip(chain, starts, strict=True)])
        item = next(reader.items(fanout, index, index + 1))
        result = reader.codec.unpack(ending.result) if ending and ending.result else None
        return ItemDetail(
            fanout=fanout,
            brief=brief,
            within=within,
            key=key,
            item=previews.block(item),
            ending=ending,
            result=None if result is None else previews.block(result),
            steps=diagram.draw(body, prefix),
            logs=logs,
            files=self.files(key, item, result),
        )

    def enclosing(self, fanout: FanOut) -> list[tuple[FanOut, int]]:
        """Found from the outside in, since there may be a million fan-outs to search."""
        address, found, candidates = fanout.shape.address, [], iter(self.fanouts)
        while outer := next((each for each in candidates if address.startswith(f"{each.shape.address}[")), None):
            index = int(address[len(outer.shape.address) + 1 :].partition("]")[0])
            found.append((outer, index))
            candidates = self._opened(self._batch(outer, index)[0])
        return found

    def _opened(self, key: int) -> Iterator[FanOut]:
        for (_, part), trace in self._reader.traces(key).items():
            if part == Part.FANOUT and (found := self._reader.find(self._output(trace))):
                yield found

    def _batch(self, fanout: FanOut, index: int) -> tuple[int, int, str]:
        """The key, first index and prefix of an item's steps. For a split batch, those of the least part with it."""
        if fanout.shape.cuts is not None:
            key = self._reader.batch_of(fanout, index)
            parts = filter(
                None, (re.match(r"(\d+)-rows-(\d+)-(\d+)(-\w+)?\.", path) for path, _ in self._reader.traces(key))
            )
            if holding := [part for part in parts if int(part[2]) <= index <= int(part[3])]:
                least = min(holding, key=lambda part: int(part[1]))
                return key, int(least[2]), least[0]
        return item_key(fanout.id, index), index, ""

    def _output(self, trace: Trace | None) -> Any:
        if not (trace and trace.value):
            return None
        value = self._reader.codec.unpack(trace.value)
        return value["output"] if trace.state == State.FAILED else value

    def _in_flight(self, fanout: FanOut) -> dict[int, float]:
        """The list is up to a second old, so those that have ended since are left out."""
        listed = ((index, began) for address, index, began in self._running if address == fanout.shape.address)
        return {index: began for index, began in listed if not self._reader.ending(fanout, index)}
