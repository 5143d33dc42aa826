"""`--dry-run`: walks a native plan one item after another, and describes each effect in place of performing it.

An effect's output is not known, and neither is a step that reads it. This is not the interpreter with its effects
switched off: here a new feature does nothing until it is added, and there it would act until it was taken out. A test
compares the two.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fanfold import sources
from fanfold.engine.execution import Settings
from fanfold.engine.fanout.reading import open_reading
from fanfold.engine.flow import DEEPEST_CALL
from fanfold.errors import DataError, Failure
from fanfold.journal import Vault
from fanfold.journal.vault import MASK
from fanfold.plan import (
    Action,
    Branch,
    Call,
    Each,
    Feed,
    Log,
    Parallel,
    Plan,
    Policy,
    Reads,
    Repeat,
    Sequence,
    Sleep,
    Step,
    Task,
    Value,
    Workflow,
    steps_in,
)
from fanfold.tasks.resources import Resources
from fanfold.templates import HOST
from fanfold.templates.host import DRY_RUN
from fanfold.values import File, Scope


class Planned(NamedTuple):
    """What a step would do."""

    step: str  # its address
    kind: str  # effect, unknown or failure
    text: str


class _Unknown(msgspec.Struct):
    """In place of an output."""

    step: str  # whose effect it waits for


class _Host(msgspec.Struct):
    folder: Path
    secret: Callable[[str], str]

    def note_read(self, path: Path) -> None:
        """Nothing is saved here."""

    def observed(self) -> None:
        """Nothing is recorded here."""


class _SourceContext(msgspec.Struct, kw_only=True):
    """The part of `tasks.Context` that reading a source needs."""

    folder: Path
    run_folder: Path
    hide: Callable[[str], None]
    shared: Callable[[object, Callable[[], AbstractAsyncContextManager[Any]]], Any]
    log: Callable[..., None]
    idempotency_key: str = ""
    timeout: None = None


class DryRun:
    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        vault: Vault,
        scratch: Path,
        show: Callable[[Planned], None],
        warn: Callable[[str], None],
    ) -> None:
        self._plan, self._settings, self._vault, self._scratch = plan, settings, vault, scratch
        self._show, self._warn = show, warn
        self._resources = Resources()
        self._depth = 0
        for secret in list(vault.given.values()):
            self._hide_quoted(secret)

    async def run(self, inputs: dict[str, Any]) -> None:
        """Raises SourceError if an outermost source cannot be read."""
        async with self._resources:
            try:
                await self._workflow(self._plan.entry, inputs, {}, "")
            except Failure as failure:
                if not failure.logged:
                    raise

    async def _workflow(self, workflow: Workflow, inputs: dict[str, Any], inherited: Scope, prefix: str) -> None:
        host = _Host(workflow.folder, self._secret)
        scope = {"trigger": {}, **inherited, HOST: host, DRY_RUN: True, "inputs": inputs, "steps": {}}
        await self._step(workflow.body, scope, prefix)

    async def _step(self, step: Step, outer: Scope, prefix: str) -> Any:
        path, outputs, policy = prefix + step.id, outer["steps"], step.policy or Policy()
        scope, failure = step.enter(outer, path) if step.enter else outer, None
        try:
            if output := _awaited(step.reads, outputs):
                self._skip(step, path, output, outputs)
            elif policy.when and not policy.when(scope):
                outputs[step.name] = None
                return None
            else:
                output = await self._action(step.action, step, scope, prefix)
                if step.publish and not isinstance(output, _Unknown):
                    step.publish(outer, scope, "success", output)
        except Failure as error:
            if error.kind == "source" and "index" not in outer:
                raise
            self._blame(failure := error, step, path)
            output = _Unknown(step.name)
            await self._handle(policy.on_error, failure, step, scope, prefix)
        outputs[step.name] = output
        failure = None if policy.allow_failure else failure
        await self._handle(policy.finally_, failure, step, scope, prefix)
        if failure and not policy.detached:
            raise failure
        return output

    async def _handle(
        self, handler: Action | None, failure: Failure | None, step: Step, scope: Scope, prefix: str
    ) -> None:
        if handler:
            await self._action(handler, step, {**scope, "error": failure and failure.describe()}, prefix)

    def _blame(self, failure: Failure, step: Step, path: str) -> None:
        if not failure.logged:
            failure.step, failure.logged = step.name, True
            self._tell(path, "failure", str(failure))

    async def _action(self, action: Action, step: Step, scope: Scope, prefix: str) -> Any:
        match action:
            case Task():
                self._tell(prefix + step.id, "effect", self._describe(action, scope) or step.name)
                return _Unknown(step.name)
            case Value():
                return action.compute(scope)
            case Log():
                action.message(scope)
            case Sleep():
                action.seconds(scope)
            case Sequence():
                outputs = [await self._step(inner, scope, prefix) for inner in action.steps]
                return _unknown_in(outputs) or (outputs[-1] if outputs else None)
            case Parallel():
                return await self._parallel(action, scope, prefix)
            case Branch():
                arm = action.arms.get(action.choose(scope))
                return await self._action(arm, step, scope, prefix) if arm else None
            case Repeat():
                return await self._repeat(action, step, scope, prefix)
            case Call():
                await self._call(action, step, scope, prefix)
                return _Unknown(step.name)
            case Each():
                await self._each(action, step, scope, prefix)
                return _Unknown(step.name)
        return None

    async def _parallel(self, parallel: Parallel, scope: Scope, prefix: str) -> Any:
        outputs, failure = dict[str, Any](), None
        for step in parallel.steps:
            try:
                if outputs.keys() >= set(parallel.needs.get(step.name, ())):
                    outputs[step.name] = await self._step(step, scope, prefix)
            except Failure as error:
                failure = failure if failure and error.logged else error
        if failure:
            raise failure
        return _unknown_in(outputs.values()) or outputs

    async def _repeat(self, repeat: Repeat, step: Step, scope: Scope, prefix: str) -> Any:
        path, output = prefix + step.id, None
        with suppress(Failure):  # it may read what is not known
            if (
                repeat.while_
                and not _unknown_in(scope["steps"].values())
                and not repeat.while_({**scope, "iteration": 0})
            ):
                return None
        for iteration in range(repeat.times(scope) if repeat.times and not (repeat.until or repeat.while_) else 1):
            output = await self._action(repeat.body, step, {**scope, "iteration": iteration}, f"{path}[{iteration}].")
        if repeat.until or repeat.while_:
            self._tell(path, "unknown", "how many passes it makes is not known")
            return _Unknown(step.name)
        return output

    async def _call(self, call: Call, step: Step, scope: Scope, prefix: str) -> None:
        workflow = self._plan.workflows[call.workflow(scope)]
        if self._depth >= DEEPEST_CALL:
            raise DataError(f"calls are nested over {DEEPEST_CALL} deep.", step.at)
        inherited = {name: scope[name] for name in workflow.inherits}
        self._depth += 1
        try:
            await self._workflow(workflow, workflow.bind(call.inputs(scope)), inherited, f"{prefix}{step.id}.")
        finally:
            self._depth -= 1

    async def _each(self, each: Each, step: Step, outer: Scope, prefix: str) -> None:
        base = {**outer, "parent": each.parent(outer)} if each.parent else outer
        most, index = None if "index" in outer else self._settings.sample, 0
        async with aclosing(self._items(each, outer)) as items:
            async for variables in items:
                scope = {**base, **variables, "index": index, "slot": 0, "steps": dict(outer["steps"])}
                await self._item(each, step, scope, f"{prefix}{step.id}[{index}]")
                if (index := index + 1) == most:
                    break
        if each.more:
            self._tell(prefix + step.id, "unknown", "the items that `more` adds are not known")

    async def _item(self, each: Each, step: Step, scope: Scope, path: str) -> None:
        try:
            if _awaited(each.skip_reads, scope["steps"]):
                self._tell(path, "unknown", "whether it is skipped is not known")
            elif each.skip and each.skip(scope):
                return
            await self._action(each.body, step, scope, f"{path}.")
        except Failure as failure:
            self._blame(failure, step, path)
            with suppress(Failure):  # it has been told
                await self._handle(each.failures.on_item_error, failure, step, scope, f"{path}.")

    async def _items(self, each: Each, scope: Scope) -> AsyncGenerator[Scope, None]:
        """The variables of each."""
        batching, context = each.source.batching, self._context(scope)
        found = await each.source.read(scope, context)
        feed = found if isinstance(found, Feed) else Feed(partial(sources.read_iterable, found))
        reading = await open_reading(feed, each.source, self._settings, partial(_fetch, context), stream=True)
        try:
            if check := each.source.check_item:  # of all the items, before the first
                items, columns = list[Any](), dict.fromkeys(reading.layout.columns or ())
                while (chunk := await reading.take()) is not None:
                    items += chunk
                for index, item in enumerate(items):
                    columns.update(check(item, index))
                for item in items:
                    yield {each.name: item, each.source.columns_as or "": list(columns)}
                return
            if not batching:
                while (chunk := await reading.take()) is not None:
                    for item in chunk:
                        yield {each.name: item}
                return
            async for records in _batches(reading.take, batching.by, batching.amount(scope), reading.layout):
                batch: dict[str, Any] = {"size": len(records)}
                if batching.as_file:
                    batch["file"] = File.at(sources.write_batch(self._scratch / "batch", records, reading.layout))
                yield {each.name: records, "batch": batch}
        finally:
            await reading.close()

    def _describe(self, task: Task, scope: Scope) -> str:
        scope = {**scope, "attempt": 1, "idempotency_key": "IDEMPOTENCY-KEY"}
        describe = task.describe or (lambda request: "")
        # A secret that is never there cannot be shown, however it is encoded. But a URL, say, may need its text.
        with suppress(Failure):
            return describe(task.request({**scope, HOST: _Host(scope[HOST].folder, self._masked_secret)}))
        return describe(task.request(scope))

    def _skip(self, step: Step, path: str, awaited: _Unknown, outputs: dict[str, Any]) -> None:
        inside = list(steps_in(step.action))
        outputs.update(dict.fromkeys((inner.name for inner in inside), awaited))
        if any(isinstance(each.action, Task | Call) for each in (step, *inside)):
            self._tell(path, "unknown", f"not known before {awaited.step!r} has run")

    def _tell(self, path: str, kind: str, text: str) -> None:
        self._show(Planned(path, kind, self._vault.mask(text)))

    def _context(self, scope: Scope) -> _SourceContext:
        return _SourceContext(
            folder=scope[HOST].folder,
            run_folder=self._scratch,
            hide=self._vault.hide,
            shared=self._resources.get,
            log=lambda text, level="info": self._warn(self._vault.mask(text)),
        )

    def _secret(self, name: str) -> str:
        self._hide_quoted(secret := self._vault.read(name))
        return secret

    def _masked_secret(self, name: str) -> str:
        self._secret(name)
        return MASK

    def _hide_quoted(self, secret: str) -> None:
        """As a script spells it."""
        if "'" in secret:
            self._vault.hide(secret.replace("'", r"'\''"))
            self._vault.hide(secret.replace("'", "'\"'\"'"))


def _awaited(reads: Reads | None, outputs: dict[str, Any]) -> _Unknown | None:
    """The first output that is read and is not known."""
    paths = [path for path in reads.paths if path[0] == "steps"] if reads else []
    return _unknown_in(each for path in paths for each in ([outputs.get(path[1])] if path[1:] else outputs.values()))


def _unknown_in(outputs: Iterable[Any]) -> _Unknown | None:
    return next((output for output in outputs if isinstance(output, _Unknown)), None)


async def _fetch(context: _SourceContext, step: Step, scope: Scope) -> Any:
    assert isinstance(step.action, Task)
    return await step.action.perform(step.action.request({**scope, "attempt": 1, "idempotency_key": ""}), context)


async def _batches(take: Callable[[], Any], by: str, amount: int, layout: sources.Layout) -> AsyncIterator[list[Any]]:
    cutter = None if by == "partitions" else sources.Cutter(by, amount, layout)
    records: list[Any] = []
    while (chunk := await take()) is not None:
        records += chunk
        for start, stop in cutter.add(chunk) if cutter else ():
            yield records[: stop - start]
            del records[: stop - start]
    for start, stop in sources.batches_by_partitions(len(records), 1 if cutter else amount):
        yield records[start:stop]
