"""A step that waits for a person. It is suspended meanwhile, so it holds no slot and survives a crash."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from fanfold.errors import DataError, Failure, JournalError, timed_out
from fanfold.storage.answers import Answer, Answers
from fanfold.tasks.base import Context

KIND = "pause"  # of its token
_LOOK_SECONDS = 0.2


class Question(NamedTuple):
    message: str
    fields: Mapping[str, Any]  # for people: the inputs, described as a workflow's are
    bind: Callable[[Answer], dict[str, Any]]  # checks the inputs of an answer, and adds defaults. Raises DataError
    seconds: float | None = None  # it then goes on by itself


class Outcome(NamedTuple):
    inputs: dict[str, Any]
    expired: bool
    time: float


async def wait(question: Question, context: Context) -> Outcome:
    """The step's time-out fails it, and counts from when it first paused."""
    inbox = await context.shared(_Inbox, lambda: _Inbox(Answers(context.run_folder)))
    token = context.token or _begin(question, context)
    id, until = token["id"], token["until"]
    if id not in inbox.answers and until is not None and time.time() >= until:
        await inbox.expire(id)
    if (answer := inbox.answers.get(id)) is None:
        context.suspend(token, inbox.wake(id, until))
    try:
        inputs = question.bind(answer) if answer.how == "continued" else {}
    except DataError as error:
        del inbox.answers[id]
        context.log(f"an answer is refused: {error}", "warning")
        await asyncio.to_thread(inbox.store.judge, id, str(error))
        return await wait(question, context)
    await asyncio.to_thread(inbox.store.judge, id, "")
    if answer.how == "rejected":
        raise Failure("it was rejected.", kind="rejected", retryable=False)
    if answer.how == "expired" and context.timeout is not None and not _goes_on(question, context.timeout):
        raise timed_out(context.timeout)
    return Outcome(inputs, answer.how == "expired", answer.time)


def _goes_on(question: Question, timeout: float) -> bool:
    return question.seconds is not None and question.seconds <= timeout


def _begin(question: Question, context: Context) -> dict[str, Any]:
    id, now = os.urandom(5).hex(), time.time()
    limits = [now + seconds for seconds in (question.seconds, context.timeout) if seconds is not None]
    command = f"fanfold continue {context.run_folder.name} --pause {id}"
    context.log(f"{question.message or 'paused.'} To go on: {command}", "info" if question.seconds else "warning")
    about = {"message": question.message, "inputs": dict(question.fields)}
    return {"kind": KIND, "id": id, **about, "since": now, "until": min(limits, default=None)}


class _Inbox:
    """Looks for new answers on behalf of all the run's pauses."""

    def __init__(self, store: Answers) -> None:
        self.store = store
        self.answers: dict[str, Answer] = {}
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._seen = 0
        self._looking = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self._look()
        self._watcher = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        await asyncio.wait([self._watcher])

    def wake(self, id: str, until: float | None) -> asyncio.Future[None]:
        if self._watcher.done():
            self._watcher.result()  # raises why no answer can arrive
        loop = asyncio.get_running_loop()
        self._waiting[id] = future = loop.create_future()
        if until is not None:
            timer = loop.call_later(until - time.time(), self._release, id)
            future.add_done_callback(lambda _: timer.cancel())
        return future

    async def expire(self, id: str) -> None:
        """As an answer of its own, so that a person's either comes first or is turned down."""
        await asyncio.to_thread(self.store.give, [id], Answer("expired", time.time()))
        await self._look()

    def _release(self, id: str) -> None:
        if (future := self._waiting.pop(id, None)) and not future.done():
            future.set_result(None)

    async def _look(self) -> None:
        async with self._looking:
            for number, id, answer in await asyncio.to_thread(self.store.after, self._seen):
                self._seen, self.answers[id] = number, answer
                self._release(id)

    async def _watch(self) -> None:
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                if self._waiting:
                    await self._look()
        except JournalError:
            for id in list(self._waiting):
                self._release(id)
            raise
