"""The calls that a running function records: its steps, its questions to a model and its fan-outs.

Each is a step like any other, whose path lies under the function's and is made of its name, a digest of its arguments
and its place among equal calls. So the order of calls does not matter.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

from fanfold.engine.attempts import run_attempts
from fanfold.engine.context import Attempt
from fanfold.engine.dispatch import run_action
from fanfold.engine.fanout.step import OTHER_ITEMS
from fanfold.engine.flow import DEEPEST_CALL
from fanfold.engine.replay import CALL_MARK, NO_CHECKPOINTS, ReplayState, unused_calls
from fanfold.engine.steps import blame
from fanfold.engine.unwinding import Suspended, any_of
from fanfold.errors import DataError, Failure, FanfoldError, Position
from fanfold.executors.requests import ASKER, Requests
from fanfold.journal import Checkpoints, Part, Reader
from fanfold.plan import Action, Cache, Policy, Reads, Retry, Step, Task
from fanfold.tasks.current import call_has_ended
from fanfold.tasks.python.plain import comparable
from fanfold.tasks.python.protocol import Declaration, Done, Failed, Go, Reply, Stop
from fanfold.templates import HOST
from fanfold.values import Scope

Send = Callable[[Reply], None]

# In a scope: the request of a step; the state of the enclosing call; and that an earlier attempt has made calls.
_REQUEST, _ENCLOSING, _HAS_CALLED = "_request", "_enclosing_call", "_has_called"


class CallPaths:
    def __init__(self, path: str, digest: Callable[[Any], int]) -> None:
        self.prefix, self._digest = f"{path}.", digest
        self._counts: dict[str, int] = {}
        self._given: set[str] = set()

    def next(self, name: str, identity: Any) -> str:
        return self._give(self._numbered(self._first(name, identity)))

    def of_list(
        self, name: str, identity: Any, items: list[Any], checkpoints: Checkpoints, reader: Reader
    ) -> tuple[str, bool]:
        """The path of a fan-out over a list, and whether that was recorded with other items.

        A replay may find its list longer, shorter or in another order. It then continues the fan-out of the same
        function that has most items in common with it, so that those keep their results and idempotency keys.
        """
        family = self._first(name, identity)
        path = self._numbered(f"{family}{self._digest(comparable(items)):014x}")
        is_recorded = (path, Part.FANOUT) in checkpoints
        recorded = [path] if is_recorded else self._left_over(family, checkpoints)
        wanted = [self._digest(comparable(item)) for item in items] if recorded else []
        most, differs = 0, False
        for each in recorded:
            fanout = reader.fanout(reader.codec.unpack(checkpoints[each, Part.FANOUT].value))
            listed = reader.items(fanout, 0, fanout.total - fanout.tally.found)
            stored = [self._digest(comparable(item)) for item in listed]
            if (shared := len(set(stored).intersection(wanted))) > most or is_recorded:
                path, most, differs = each, shared, stored != wanted
        return self._give(path), differs

    def was_given(self, path: str) -> bool:
        return path in self._given

    def _first(self, name: str, identity: Any) -> str:
        return f"{self.prefix}{name}{CALL_MARK}{self._digest(identity):014x}"

    def _numbered(self, first: str) -> str:
        """With its place among equal calls."""
        while True:
            self._counts[first] = place = self._counts.get(first, 0) + 1
            if (path := first if place == 1 else f"{first}-{place}") not in self._given:
                return path

    def _give(self, path: str) -> str:
        self._given.add(path)
        return path

    def _left_over(self, family: str, checkpoints: Checkpoints) -> list[str]:
        paths = (path for path, part in checkpoints if part == Part.FANOUT and path.startswith(family))
        return [path for path in paths if path not in self._given and "." not in path[len(family) :]]


def declared_step(declaration: Declaration, action: Action) -> Step:
    rate, timeout = declaration.rate, declaration.timeout
    policy = Policy(
        retry=Retry(extra_tries=declaration.retry) if declaration.retry else None,
        timeout_seconds=(lambda scope: timeout) if timeout else None,
        rate=(lambda scope: rate) if rate else None,
        quota=declaration.quota,
    )
    name, version = declaration.name, declaration.version
    return Step(id="", name=name, at=Position(""), action=action, version=version, reads=Reads(), policy=policy)


def _step_of(declaration: Declaration) -> Step:
    cache = declaration.cache and Cache(max_age_seconds=declaration.cache, version=lambda: declaration.cache_version)
    task = Task(
        request=lambda scope: scope[_REQUEST],
        perform=_perform,
        essence=lambda request: request[0],
        cache=cache or None,
        origin=lambda request: "",
    )
    return declared_step(declaration, task)


async def _perform(request: tuple[Any, Callable[[Go], Awaitable[Any]]], context: Attempt) -> Any:
    context.clock(running=False)
    return await request[1](Go(context.idempotency_key, context.attempt, context.timeout, context))


class _Conversation:
    """With a step whose body runs on another thread, or in a worker."""

    __slots__ = ("context", "outcome", "send", "task")
    task: asyncio.Task[None]

    def __init__(self, send: Send) -> None:
        self.send: Send | None = send  # None while the function is not waiting
        self.context: Attempt | None = None
        self.outcome: asyncio.Future[Any] | None = None

    def reply(self, reply: Reply) -> None:
        if send := self.send:
            self.send = None
            send(reply)

    def perform(self, go: Go) -> Awaitable[Any]:
        self.context, self.outcome = go.context, self.task.get_loop().create_future()
        self.reply(go)
        return self.outcome


class Calls:
    """Of one attempt. Every method is called on the event loop."""

    def __init__(self, context: Attempt) -> None:
        self._context, self._replay = context, (replay := context.replay)
        self._run = run = replay.run
        self._paths = CallPaths(context.path, run.journal.digest)
        has_records = replay.checkpoints or _HAS_CALLED in context.scope
        self._checkpoints = run.journal.checkpoints(replay.key, self._paths.prefix) if has_records else NO_CHECKPOINTS
        context.scope[_HAS_CALLED] = True
        self._requests = Requests(context.depth)
        self._conversations: dict[int, _Conversation] = {}
        self._abandoned: set[int] = set()
        self._running: dict[ReplayState, asyncio.Task[Any] | None] = {}
        self._failures: dict[str, tuple[ReplayState, Failure]] = {}
        self._escaped: Failure | None = None
        self._wakes: set[asyncio.Future[Any]] = set()
        self._all_suspended: asyncio.Event | None = None

    def known_step(self, key: Any, build: Callable[[Any], Step], options: str = "") -> Step:
        """One for all items, which then share its rate. Options may differ by item, so only the latest are kept."""
        known = self._run.called_steps.get(key)
        if known is None or known[0] != options:
            known = self._run.called_steps[key] = options, build(key)
        return known[1]

    def run_step(self, declaration: Declaration, arguments: Any, body: Callable[[Go], Any]) -> Awaitable[Reply]:
        identity = [declaration.place, arguments]
        return self.run(self.known_step(declaration, _step_of), identity, {_REQUEST: (identity, body)})

    async def run(
        self, step: Step, identity: Any, scope: Scope, *, suspends: bool = False, items: list[Any] | None = None
    ) -> Reply:
        """With `suspends`, the function is left while the call is suspended. Otherwise it waits where it is.

        `items` are those of a fan-out over a list.
        """
        if self._context.ended:
            return Stop(call_has_ended())
        if self._all_suspended and self._all_suspended.is_set():
            return Stop()
        if self._context.depth >= DEEPEST_CALL:
            return Stop(DataError(f"steps and fan-outs are nested over {DEEPEST_CALL} deep. Does one call itself?"))
        if items is None:
            path = self._paths.next(step.name, identity)
        else:
            path, scope[OTHER_ITEMS] = self._paths.of_list(
                step.name, identity, items, self._checkpoints, self._run.journal
            )
        replay = self._replay.for_call(path, self._checkpoints)
        replay.pinned, replay.found, replay.warned = not suspends, self._context.found, False
        scope[HOST], scope["steps"], scope[_ENCLOSING] = self._context.scope[HOST], {}, replay
        if not self._running:
            self._run.gate.step_aside()
        self._running[replay], asker = asyncio.current_task(), ASKER.set(self._requests)
        try:
            return await self._outcome(step, replay, scope)
        except Suspended as suspended:
            self._wakes.add(suspended.wake)
            all_suspended = self._all_suspended = self._all_suspended or asyncio.Event()
        except FanfoldError as error:
            return Stop(error)
        finally:
            ASKER.reset(asker)
            del self._running[replay]
            if not self._running:
                self._run.gate.step_back()
                if self._all_suspended:
                    self._all_suspended.set()
        await all_suspended.wait()  # leaving the function earlier would end the calls beside this one
        return Stop()

    async def _outcome(self, step: Step, replay: ReplayState, scope: Scope) -> Reply:
        """The function may catch a failure, so that is settled like an allowed one, until `unsettle`."""
        assert step.policy
        path = replay.prefix
        was_settled = bool(replay.checkpoints) and replay.recall_allowed(path)
        failures_from = replay.horizon.failures_from
        try:
            if step.policy.retry:
                output = await run_attempts(step, step.policy, replay, scope)
            else:  # a task paces and times itself
                output = await run_action(step.action, step, replay, scope)
        except Failure as failure:
            blame(failure, step, replay, scope)
            if type(step.action) is Task and not (was_settled and failure.replayed):
                replay.settle_failure(path, failures_from)
            self._failures[path] = replay, failure
            self._context.warned |= type(step.action) is not Task
            return Failed(path, Failure(**failure.fields()))
        if was_settled:
            replay.settle_failure(path, None)
        self._context.warned |= replay.warned
        return Done(output)

    # From a function on another thread, or in a worker

    def heed_asker(self) -> None:
        """A worker's thread has to be given back while the function waits for calls on other workers."""
        if (asker := ASKER.get()) and asker is not self._requests:
            self._requests.on_nested_call = asker.on_nested_call

    def begin(self, send: Send, id: int, declaration: Declaration, arguments: Any) -> None:
        conversation = _Conversation(send)

        async def converse() -> None:
            reply: Reply = Stop()
            try:
                if id not in self._abandoned:
                    reply = await self.run_step(declaration, arguments, conversation.perform)
            finally:
                del self._conversations[id]
                conversation.reply(reply)

        self._conversations[id] = conversation
        conversation.task = self._run.loop.create_task(converse(), context=contextvars.Context())

    def report(self, send: Send, id: int, output: Any, error: Exception | None) -> None:
        conversation = self._conversations.get(id)
        if not (conversation and conversation.outcome) or conversation.outcome.done():
            return send(Stop())
        conversation.send = send
        return conversation.outcome.set_exception(error) if error else conversation.outcome.set_result(output)

    def abandon(self, id: int) -> None:
        self._abandoned.add(id)
        if (conversation := self._conversations.get(id)) and conversation.task in self._running.values():
            conversation.task.cancel()

    def context_of(self, id: int) -> Attempt:
        if not (conversation := self._conversations.get(id)) or not conversation.context:
            raise call_has_ended()
        return conversation.context

    def notify(self, id: int, method: str, args: Any, kwargs: Any) -> None:
        if id in self._conversations:
            getattr(self.context_of(id), method)(*args, **kwargs)

    def unsettle(self, paths: list[str]) -> None:
        """These failures have ended the function. The first is the one to blame."""
        for path in () if self._context.ended else paths:
            replay, failure = self._failures[path]
            replay.settle_failure(path, None)
            self._escaped = self._escaped or failure

    async def close(self, failure: BaseException | None) -> None:
        """The function has ended, with this error if there is one. No call outlives it."""
        tasks = {task for task in self._running.values() if task and task is not asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        if self._wakes and (failure is None or isinstance(failure, Failure)):
            if enclosing := self._context.scope.get(_ENCLOSING):
                enclosing.pinned = 0
            raise Suspended(any_of(self._wakes) if len(self._wakes) > 1 else self._wakes.pop())
        if failure is None:
            self._run.unused_calls += unused_calls(self._checkpoints, self._paths.prefix, self._paths.was_given)
        elif isinstance(failure, Failure) and (inner := self._escaped):
            failure.step, failure.causes = inner.step, inner.causes
            failure.logged = str(failure) == str(inner)
