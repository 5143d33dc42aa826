"""One moment of a run, and all that its pages show of it. Every value passes through a `Display`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

from fanfold.api import Run
from fanfold.api.display import Display
from fanfold.api.pauses import Pause
from fanfold.errors import NotFound
from fanfold.journal import FanOut, LogLine, Part, State, item_key, numbered_causes
from fanfold.journal.insight import Ending, InsightReader, Trace
from fanfold.plan.outline import nodes_in
from fanfold.values import Row
from fanfold.web.queries import sheet, stored_values
from fanfold.web.queries.diagram import Diagram, logged_paths
from fanfold.web.queries.filters import readable
from fanfold.web.queries.logs import PAGE_LINES
from fanfold.web.queries.progress import Progress, progress
from fanfold.web.queries.sketches import Box
from fanfold.web.queries.stored_values import Address, Attachment, Kind

CAUSES_SHOWN = 20
ITEMS_SHOWN = 5  # of the slowest, and of those that are running
RECORDS_SHOWN = 50  # of a batch


class Brief(NamedTuple):
    number: int
    state: str
    item: str
    seconds: float | None


class ShownLine(NamedTuple):
    line: LogLine
    fanout: FanOut | None  # the outermost that it is within


@dataclass(frozen=True)
class ItemDetail:
    fanout: FanOut
    row: Row
    seconds: float | None
    within: list[tuple[FanOut, int]]  # the enclosing items, from the outermost
    key: int  # of its steps' records
    display: Display
    records: sheet.Sheet | None  # the first of a batch
    ending: Ending | None
    steps: list[Box]
    logs: list[ShownLine]
    attachments: list[Attachment]


class RunSnapshot:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.status = run.status()
        self.live = self.status["state"] == "running"
        self.reader = InsightReader(run.folder.database)
        self.metadata = self.reader.metadata
        self._running = self.metadata.running if self.live else []
        self.fanouts = self.reader.outermost_fanouts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.__exit__()

    def fanout(self, id: int | None) -> FanOut:
        """The default is the last that is not inside another."""
        if found := (next(reversed(self.fanouts), None) if id is None else self.reader.find(id)):
            return found
        raise NotFound("no fan-out has started in this run." if id is None else "this run has no such fan-out.")

    @cached_property
    def display(self) -> Display:
        """For what belongs to the run itself. Its error may quote an item that failed."""
        failed = (self._item(fanout, cause.index) for fanout in self.fanouts[-4:] for cause in fanout.causes[:3])
        return Display(*failed, self.metadata.inputs)

    @cached_property
    def steps(self) -> list[Box]:
        diagram = Diagram(self.reader, 0, self.status["state"], self.status["failed_step"])
        return diagram.draw(diagram.sketcher.steps)

    def title(self, id: str) -> str:
        """What the step's author calls it."""
        return self._titles.get(id, id)

    @cached_property
    def _titles(self) -> dict[str, str]:
        return {node["id"]: node["title"] for node in nodes_in(self.metadata.outline) if node.get("title")}

    def pauses(self, limit: int) -> list[Pause]:
        return list(map(self._shown_pause, islice(self.run.pauses(), limit)))

    def pause(self, id: str) -> Pause:
        for each in self.run.pauses():
            if each["id"] == id:
                return self._shown_pause(each)
        raise NotFound("that step is no longer paused. It has been answered, or its time is up.")

    def _shown_pause(self, pause: Pause) -> Pause:
        address, _, rest = pause["step"].partition("[")
        items = [
            self._item(each, int(rest.partition("]")[0]))
            for each in self.fanouts
            if rest and each.shape.address == address
        ]
        return {**pause, "message": Display(*items, self.metadata.inputs).text(pause["message"])}

    def inputs(self) -> dict[str, str]:
        given = self.metadata.inputs
        return {name: self.display.block(value, name) for name, value in given.items() if value is not None}

    def value(self, of: Kind) -> str | None:
        """The run's outputs or trigger, for reading."""
        return self.display.block(value) if (value := stored_values.read(self.reader, Address(of))) else None

    def progress(self, fanout: FanOut) -> Progress:
        return progress(self.reader, fanout, set(self.in_flight(fanout)), live=self.live)

    def cause_number(self, fanout: FanOut, place: int) -> int | None:
        """Its number for a retry. None if no item has it, or the fan-out is an inner one."""
        wanted = [(fanout.id, cause) for cause in fanout.tally.causes[place : place + 1]]
        return next(
            (number for number, each, cause in numbered_causes(self.fanouts) if (each.id, cause) in wanted), None
        )

    def causes(self, fanout: FanOut) -> list[dict[str, Any]]:
        """The commonest. `place` identifies one, and `item` is a sample."""
        shown = []
        for cause, described in zip(fanout.causes[:CAUSES_SHOWN], fanout.describe_causes(), strict=False):
            display, place = Display(item := self._item(fanout, cause.index)), fanout.tally.causes.index(cause)
            number = self.cause_number(fanout, place) or described["cause"]
            texts = {"item": display.line(item), "message": display.text(cause.message)}
            inner = _innermost(described)[:CAUSES_SHOWN]
            described["inner"] = [each | {"message": display.text(each["message"])} for each in inner]
            shown.append(described | texts | {"cause": number, "place": place})
        return shown

    def tolerated(self, fanout: FanOut) -> list[dict[str, Any]]:
        return [
            cause.describe() | {"message": Display(self._item(fanout, cause.index)).text(cause.message)}
            for cause in fanout.tally.tolerated[:CAUSES_SHOWN]
        ]

    def slowest(self, fanout: FanOut) -> list[Brief]:
        indexes = list(dict.fromkeys(index for seconds, index in sorted(fanout.tally.slowest, reverse=True) if seconds))
        briefs = self._briefs(fanout, indexes[:ITEMS_SHOWN], {})
        return sorted((each for each in briefs if each.seconds), key=lambda each: -(each.seconds or 0))

    def running(self, fanout: FanOut) -> list[Brief]:
        """Those that have been in flight the longest."""
        began = self.in_flight(fanout)
        return list(self._briefs(fanout, list(began)[:ITEMS_SHOWN], began))

    def in_flight(self, fanout: FanOut) -> dict[int, float]:
        """When each began. The list is up to a second old, so those that have ended since are left out."""
        listed = ((index, began) for address, index, began in self._running if address == fanout.shape.address)
        return {index: began for index, began in listed if not self.reader.ending(fanout, index)}

    def latest_logs(self, limit: int) -> list[ShownLine]:
        return self.shown_logs(self.reader.last_logs(limit))

    def shown_logs(self, lines: Iterable[LogLine], display: Display | None = None) -> list[ShownLine]:
        by_address, shown = {fanout.shape.address: fanout for fanout in self.fanouts}, []
        for line in lines:
            fanout = by_address.get(line.address.partition(f"[{line.item}]")[0]) if line.item is not None else None
            own = display or (Display(self._item(fanout, line.item or 0)) if fanout else self.display)
            shown.append(ShownLine(line._replace(text=own.text(line.text)), fanout))
        return shown

    def attachments(self, key: int = 0, values: Iterable[tuple[Address, Any]] = ()) -> list[Attachment]:
        """Those of the run's own inputs and steps, or of an item's `values` and steps."""
        traces = self.reader.traces(key).items()
        outputs = [(Address("step", key=key, path=path), each) for (path, part), each in traces if part == Part.OUTPUT]
        sources = [
            *(values if key else [(Address("inputs"), self.metadata.inputs)]),
            *((address, self.reader.codec.unpack(trace.value)) for address, trace in outputs if trace.value),
        ]
        distinct: dict[tuple[str, int, Any], Attachment] = {}
        for address, value in sources:
            for each in stored_values.attachments(value, address, self.run.folder.files):
                distinct.setdefault((each.name, each.size, each.content), each)
        given = {(name, size) for name, size, content in distinct if content is not None}
        return [each for each in distinct.values() if each.content is not None or (each.name, each.size) not in given]

    def output(self, box: Box, display: Display) -> str | None:
        """What a step gave, if that is recorded and worth showing."""
        shows = box.trace and not box.lanes and box.kind not in ("log", "sleep")
        return None if not shows or (value := self._output(box.trace)) is None else display.block(value)

    def item_detail(self, fanout: FanOut, index: int) -> ItemDetail:
        if index >= fanout.total:
            raise NotFound(f"{fanout.shape.address} has {fanout.total:,} items, which are numbered from 0.")
        reader, within = self.reader, self.enclosing(fanout)
        row, seconds = sheet.timed_row(reader, fanout, index, self.in_flight(fanout))
        ending = reader.ending(fanout, index)
        row = row._replace(result=reader.codec.unpack(ending.result)) if ending and ending.result else row
        row = row._replace(item=readable(reader, row.item))
        display = Display(row.item, *(self._item(*each) for each in within))
        key, first, prefix = self._batch(fanout, index)
        blamed = fanout.tally.causes[ending.cause].step if ending and ending.cause is not None else None
        own = f"{fanout.shape.address}[{first}]."
        logs = reader.last_logs(PAGE_LINES, item=within[0][1] if within else first, under=own + prefix)
        logged = logged_paths([line.address.removeprefix(own) for line in logs])
        diagram = Diagram(reader, key, row.state, blamed, logged)
        starts = [0, *(len(f"{outer.shape.address}[{at}].") for outer, at in within)]
        chain = [*(outer for outer, _ in within), fanout]
        body = diagram.sketcher.body_of([each.shape.address[start:] for each, start in zip(chain, starts, strict=True)])
        values = [(Address("item", fanout.id, index), row.item), (Address("result", fanout.id, index), row.result)]
        return ItemDetail(
            fanout=fanout,
            row=row,
            seconds=seconds,
            within=within,
            key=key,
            display=display,
            records=None if fanout.shape.records is None else sheet.of_records(row.item, RECORDS_SHOWN),
            ending=ending,
            steps=diagram.draw(body, prefix),
            logs=self.shown_logs(logs, display),
            attachments=self.attachments(key, values),
        )

    def enclosing(self, fanout: FanOut) -> list[tuple[FanOut, int]]:
        """Found from the outside in, since there may be a million fan-outs to search."""
        address, found, candidates = fanout.shape.address, [], iter(self.fanouts)
        while outer := next((each for each in candidates if address.startswith(f"{each.shape.address}[")), None):
            index = int(address[len(outer.shape.address) + 1 :].partition("]")[0])
            found.append((outer, index))
            candidates = self._opened(self._batch(outer, index)[0])
        return found

    def _item(self, fanout: FanOut, index: int) -> Any:
        return readable(self.reader, next(self.reader.items(fanout, index, min(index + 1, fanout.total)), None))

    def _briefs(self, fanout: FanOut, indexes: list[int], running: dict[int, float]) -> Iterator[Brief]:
        for index in indexes:
            row, seconds = sheet.timed_row(self.reader, fanout, index, running)
            yield Brief(index, row.state, Display(row.item).line(readable(self.reader, row.item)), seconds)

    def _opened(self, key: int) -> Iterator[FanOut]:
        for (_, part), trace in self.reader.traces(key).items():
            if part == Part.FANOUT and (found := self.reader.find(self._output(trace))):
                yield found

    def _batch(self, fanout: FanOut, index: int) -> tuple[int, int, str]:
        """The key, first index and prefix of an item's steps. For a split batch, those of the least part with it."""
        if fanout.shape.cuts is not None:
            key = self.reader.batch_of(fanout, index)
            paths = (path for path, _ in self.reader.traces(key))
            parts = filter(None, map(re.compile(r"(\d+)-rows-(\d+)-(\d+)(-\w+)?\.").match, paths))
            if holding := [part for part in parts if int(part[2]) <= index <= int(part[3])]:
                least = min(holding, key=lambda part: int(part[1]))
                return key, int(least[2]), least[0]
        return item_key(fanout.id, index), index, ""

    def _output(self, trace: Trace | None) -> Any:
        if not (trace and trace.value):
            return None
        value = self.reader.codec.unpack(trace.value)
        return value["output"] if trace.state == State.FAILED else value


def _innermost(cause: dict[str, Any]) -> list[dict[str, Any]]:
    """The causes of the fan-outs inside."""
    return [deepest for inner in cause.get("inner", ()) for deepest in _innermost(inner) or [inner]]
