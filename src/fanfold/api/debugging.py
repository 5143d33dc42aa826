"""Calls a run's function on one item in the foreground. Recorded calls are replayed, and nothing is recorded."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fanfold.api.nested import Ended, Nested
from fanfold.api.questions import Question
from fanfold.api.shared_loop import run_shared
from fanfold.api.view import RunView
from fanfold.engine.calls import CallPaths
from fanfold.engine.context import idempotency_key
from fanfold.engine.replay import recall_to_debug
from fanfold.errors import Failure, UsageError
from fanfold.formats.definition import WithSetup
from fanfold.formats.environment import credential_variables, credentials_in
from fanfold.journal import Checkpoints, FanOut, Part, Reader, Shape, State, Tally, Vault, item_key
from fanfold.journal.digests import digest_of
from fanfold.journal.identities import serial_of
from fanfold.tasks.python.calling import UNFINISHED, Attempt
from fanfold.tasks.python.plain import plain
from fanfold.tasks.python.protocol import Declaration, Done, Failed, Go, Reply
from fanfold.tasks.python.recorder import Body, Recorder, StepAttempt
from fanfold.values import Row

_STEP = "python"  # the id of a function's own step


def debug(run: RunView, function: Any, index: int) -> Any:
    with _reader(run) as reader:
        [fanout] = reader.outermost_fanouts()
        if not 0 <= index < fanout.total:
            raise UsageError(f"the run has {fanout.total:,} items, which are numbered from 0.")
        item = next(reader.items(fanout, index, index + 1))
    return _call(run, function, [item] if fanout.shape.cuts is not None else item, fanout, index)


def _reader(run: RunView) -> Reader:
    run.reader().__exit__()  # refuses one that has been pruned
    return Reader(run.folder.database, _vault(run), eager=True)


def _vault(run: RunView) -> Vault:
    vault = Vault(run.folder.secrets())
    vault.inherit(credentials_in(credential_variables()))
    return vault


def _call(run: RunView, function: Any, item: Any, fanout: FanOut, index: int) -> Any:
    function, setup = WithSetup.split(function)
    with _reader(run) as reader:
        checkpoints = reader.checkpoints(item_key(fanout.id, index)) if fanout.id else {}
        identity = f"{fanout.shape.identity}[{serial_of(reader, fanout, index)}]."
    attempt = Attempt()
    attempt.resource = None
    _Replayer(run, checkpoints, identity, _STEP).attach(attempt)
    try:
        attempt.resource = setup and _finished(attempt, attempt.call(setup, (), {}))
        return _finished(attempt, attempt.call(function, [item], {}))
    except Failure as failure:
        error = failure.__cause__ if failure is attempt.failure and failure.__cause__ else failure
    raise error


def _finished(attempt: Attempt, result: Any) -> Any:
    return run_shared(attempt.finish(result)) if type(result) in UNFINISHED else result


class _Replayer(Recorder):
    def __init__(self, run: RunView, checkpoints: Checkpoints, identity: str, path: str) -> None:
        self._run, self._checkpoints, self._identity, self._path = run, checkpoints, identity, path
        with _reader(run) as reader:
            digest = partial(digest_of, vault=_vault(run), roots=reader.roots)
        self._paths = CallPaths(path, digest)

    def attach(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        attempt.recorder, attempt.context = self, self._context()

    def call(self, declaration: Declaration, arguments: Any, body: Body) -> Any:
        path, reply = self._recall(declaration, [declaration.place, arguments])
        try:
            return self.output(reply) if reply else plain(body.run(self._inner(path)))
        except Failure as failure:
            error = body.raised or failure
        raise error

    async def call_async(self, declaration: Declaration, arguments: Any, body: Body) -> Any:
        path, reply = self._recall(declaration, [declaration.place, arguments])
        try:
            return self.output(reply) if reply else plain(await body.run_async(self._inner(path)))
        except Failure as failure:
            error = body.raised or failure
        raise error

    def request(self, handler: Any, *args: Any) -> Future[Any]:
        """A question that is not recorded gets None, and is then asked as it would be outside a run."""
        answer, (asked,) = Future[Any](), args
        if isinstance(asked, Question):
            answer.set_result(self._recall(asked.declaration, asked.identity())[1])
            return answer
        path = self._path_of(asked)

        def fan_out() -> None:
            try:
                answer.set_result(Done(self._fan_out(asked, path)))
            except BaseException as error:
                answer.set_exception(error)

        # An async function has to leave its loop free for those inside it.
        threading.Thread(target=fan_out, daemon=True).start() if asyncio._get_running_loop() else fan_out()
        return answer

    def _path_of(self, nested: Nested) -> str:
        if (items := nested.single_items) is None:
            return self._paths.next(nested.name, nested.identity())
        with _reader(self._run) as reader:
            path, differs = self._paths.of_list(nested.name, nested.identity(), items, self._checkpoints, reader)
        if differs:
            raise UsageError("debug cannot replay a fan-out whose items have changed. A retry can.")
        return path

    def _fan_out(self, nested: Nested, path: str) -> Ended:
        if checkpoint := self._checkpoints.get((path, Part.FANOUT)):
            with _reader(self._run) as reader:
                fanout = reader.fanout(reader.codec.unpack(checkpoint.value))
                rows = [row for page in reader.rows(fanout) for row in page]
        elif nested.items is None or nested.job.options.get("batch"):
            raise UsageError("debug cannot start a fan-out over a file or in batches. It can replay a recorded one.")
        else:
            shape = Shape(
                "", self._identity + path, items=0, records=None, item_bytes=0, layout={}, file=None, started=0
            )
            fanout = FanOut(0, shape, Tally(len(nested.items), True, 0, 0))
            rows = [Row(index, item, "pending", None, None) for index, item in enumerate(nested.items)]
        is_split = fanout.shape.cuts is not None
        for index, item, state, _, _ in rows:
            if state not in ("success", "skipped"):
                result = plain(_call(self._run, nested.function, [item] if is_split else item, fanout, index))
                rows[index] = Row(index, item, "success", result[0] if is_split else result, None)
        counts = fanout.tally.counts
        counts[State.FAILED] = counts[State.CANCELLED] = 0
        counts[State.SUCCESS] += fanout.pending
        fanout.tally.causes = []
        return Ended(fanout, rows, None)

    def _recall(self, declaration: Declaration, identity: Any) -> tuple[str, Reply | None]:
        path = self._paths.next(declaration.name, identity)
        if (checkpoint := recall_to_debug(self._checkpoints, path, declaration.version)) is None:
            return path, None
        with _reader(self._run) as reader:
            value = reader.codec.unpack(checkpoint.value)
        return path, Failed(path, Failure(**value)) if checkpoint.state == State.FAILED else Done(value)

    def _inner(self, path: str) -> StepAttempt:
        inner = _Replayer(self._run, self._checkpoints, self._identity, path)
        inner.attach(attempt := StepAttempt(self.attempt, 0, Go("", 1, None)))
        return attempt

    def _context(self) -> Any:
        def log(text: str, level: str = "info") -> None:
            if level != "debug":
                print(text, file=sys.stderr)

        ignored: dict[str, Callable[..., None]] = dict.fromkeys(
            ("add", "hide", "spend", "tell_calls"), lambda *_, **__: None
        )
        key = idempotency_key(self._run.id, self._identity + self._path)
        context = SimpleNamespace(
            idempotency_key=key, attempt=1, timeout=None, log=log, owner=self._checkpoints, **ignored
        )
        with suppress(UsageError):
            context.folder, context.run_folder = Path(self._run.definition().folder), self._run.folder.path
        return context
