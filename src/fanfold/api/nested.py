"""A fan-out that a run's function starts. It is part of that run, and is recorded as a call of the function."""

from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from fanfold.api.results import Outcome, R, Results, T, failure_of
from fanfold.api.status import Counts
from fanfold.errors import UsageError
from fanfold.formats import Definition, EachJob, load
from fanfold.formats.definition import WithSetup
from fanfold.journal import FanOut
from fanfold.plan import Policy, Step
from fanfold.tasks.python.plain import comparable
from fanfold.tasks.python.protocol import Done, Failed, Reply
from fanfold.tasks.python.recorder import Recorder
from fanfold.values import Row, Scope

_FUNCTION = "_function"  # in the fan-out's scope


class Nested(NamedTuple):
    """What a function asks for."""

    name: str
    place: str
    captured: list[Any]
    job: EachJob
    function: Any
    items: list[Any] | None  # unless the job names a source

    def identity(self) -> list[Any]:
        """How hard it tries is no part of it."""
        options = [self.job.options.get(name) for name in ("batch", "split_failed", "skip", "result")]
        items = self.items if self.single_items is None else None
        return comparable([self.place, self.captured, items, self.job.source, options])  # type: ignore[no-any-return]

    @property
    def single_items(self) -> list[Any] | None:
        """Those that a replay can match one by one. The rows of a batch cannot be."""
        return None if self.job.options.get("batch") else self.items


class Ended(NamedTuple):
    fanout: FanOut
    rows: list[Row]
    failed: Failed | None


async def fan_out(context: Any, nested: Nested) -> Reply:
    """On the run's event loop."""
    calls, job, function = context.calls, nested.job, nested.function
    calls.heed_asker()
    build = partial(_step_of, nested, str(context.folder))
    # Closures of one code share a plan, unless it has something of their variables in it.
    if (
        hasattr(function, "__code__")
        and not hasattr(function, "__wrapped__")
        and not (job.step.get("cache") or job.options.get("reuse"))
    ):
        step = calls.known_step((function.__code__, nested.place), lambda _: build(), repr(job))
    else:
        step = build()
    scope = {"inputs": {"items": nested.items}, "trigger": {}, _FUNCTION: WithSetup.split(function)[0]}
    reply: Reply = await calls.run(step, nested.identity(), scope, items=nested.single_items)
    output = reply.output if isinstance(reply, Done) else reply.failure.output if isinstance(reply, Failed) else None
    if output is None:
        return reply
    journal = context.replay.run.journal
    fanout = journal.fanout(output["items"].reference[1])
    rows = [row._replace(item=_whole(row.item, fanout)) for page in journal.rows(fanout) for row in page]
    if isinstance(reply, Failed):  # its output would have to be read from the journal
        reply.failure.output = None
    return Done(Ended(fanout, rows, reply if isinstance(reply, Failed) else None))


def _whole(item: Any, fanout: FanOut) -> Any:
    return item if fanout.shape.records is None else list(item)


def _step_of(nested: Nested, folder: str) -> Step:
    plan: Any = load(Definition(folder=folder, job=nested.job), nested.function)
    [step] = plan.entry.body.action.steps
    [call] = step.action.body.steps

    def request(scope: Scope) -> Any:
        return replace(call.action.request(scope), function=scope[_FUNCTION])

    body = replace(step.action.body, steps=(replace(call, action=replace(call.action, request=request)),))
    return replace(step, id="", name=nested.name, action=replace(step.action, body=body), policy=Policy())  # type: ignore[no-any-return]


class NestedRun(Results[T, R]):
    """It has those members of a `Run` that concern its items. Its rows come once it has ended."""

    def __init__(self, recorder: Recorder, request: Future[Reply], function: Callable[..., Any] | None) -> None:
        self._recorder, self._request, self._function = recorder, request, function
        self._ended: Ended | None = None
        recorder.unchecked[request] = self._raise_if_failed

    def wait(self) -> Self:
        if self._ended is None:
            if not self._request.done():
                self._recorder.refuse_blocking("waiting for a fan-out", "Write: await fanfold.start(...)")
            check = self._recorder.unchecked.pop(self._request, None)  # what is raised here, the function has seen
            self._ended = ended = self._recorder.output(self._recorder.answer(self._request))
            if check and ended.failed:
                self._recorder.unchecked[self._request] = check
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        if not self._request.done():
            yield from self._recorder.answer_async(self._request).__await__()
        return self.wait()

    def __iter__(self) -> Iterator[Row]:
        return self.results()

    async def __aiter__(self) -> AsyncIterator[Row]:
        for row in await self:
            yield row

    def cancel(self) -> None:
        self._request.cancel()

    @property
    def state(self) -> str:
        ended = self._end()
        return "failed" if ended.failed else "warning" if ended.fanout.failed else "success"

    @property
    def error(self) -> str | None:
        return str(failed.failure) if (failed := self._end().failed) else None

    @property
    def counts(self) -> Counts:
        return Counts.of(self._end().fanout)

    def results(self, step: str | None = None, *, failed: bool = False) -> Iterator[Row]:
        return (row for row in self._end().rows if not failed or row.state == "failed")

    def pages(self, step: str | None = None, *, failed: bool = False) -> Iterator[list[Row]]:
        yield list(self.results(failed=failed))

    def raise_for_failures(self) -> None:
        self._raise_if_failed()
        fanout = self._end().fanout
        if failure := failure_of(fanout.total, fanout.failed, fanout.pending, fanout.describe_causes()):
            raise failure

    def __getattr__(self, name: str) -> Any:
        if name in ("id", "status", "save", "logs", "details", "outputs", "debug"):
            raise UsageError(f"a fan-out inside a run has no {name!r} of its own. With name=, it is a separate run.")
        raise AttributeError(name)

    def _outcome(self, step: str | None) -> Outcome:
        return Outcome(self._end().fanout, "value", self._function)

    def _raise_if_failed(self) -> None:
        if failed := self._end().failed:
            self._recorder.output(failed)

    def _end(self) -> Ended:
        ended = self.wait()._ended
        self._recorder.unchecked.pop(self._request, None)
        assert ended
        return ended
