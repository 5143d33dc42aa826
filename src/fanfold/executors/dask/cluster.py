"""On the coordinator: the connection to a cluster, and one call's way there and back."""

import asyncio
import logging
import os
import pickle
import shutil
import warnings
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import DataError, Failure, Halt, UsageError, require
from fanfold.executors.dask import freight, luggage, returns
from fanfold.executors.dask.code import code_of
from fanfold.executors.dask.courier import Courier
from fanfold.executors.dask.messages import Call, Code, Reply, changed, mismatch, versions
from fanfold.tasks.base import Context, Perform
from fanfold.tasks.python import PythonOptions
from fanfold.values import loaded

PATIENCE_SECONDS = 10  # for the scheduler, then for a first worker, then for the workers' versions
UNDER_WAY = 16  # calls on their way there or back, without which short ones would leave the workers idle
SMALL_CODE_BYTES = 16_000  # goes with every call; more goes once to each worker

# Sent as text, since it must run where Fanfold may be missing.
_ASK_VERSIONS = "__import__('fanfold.executors.dask.messages').workers.messages.versions()"


@contextmanager
def connected(cluster: Any) -> Iterator["Cluster"]:
    try:
        distributed = require("distributed", "cluster")
    except DataError as error:
        raise UsageError(str(error)) from None
    if getattr(cluster, "asynchronous", False):
        raise UsageError("an asynchronous Dask client cannot be used. Give its scheduler's address instead.")
    # Calls carry files on purpose: the scheduler must hold them, to run a lost call again.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning, "distributed")
    with ExitStack() as closing:
        try:
            client = cluster if isinstance(cluster, distributed.Client) else closing.enter_context(_client(cluster))
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
            found = client.run(eval, _ASK_VERSIONS, {}, on_error="return", callback_timeout=PATIENCE_SECONDS)
            ready = Cluster(client)
        except Exception as error:  # Dask has no class of its own for these
            raise UsageError(f"the cluster at {cluster} cannot be used: {str(error) or 'no answer'}") from None
        for address, theirs in found.items():
            if theirs != versions():
                what = theirs if isinstance(theirs, str) else f"no usable Fanfold ({theirs})"
                raise UsageError(mismatch(f"the worker {address}", what, versions()))
        yield ready


@contextmanager
def _client(cluster: Any) -> Iterator[Any]:
    from distributed import Client

    with ExitStack() as closing:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):  # we report what matters
            closing.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        client = Client(cluster, timeout=PATIENCE_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close(timeout=2)  # type: ignore[no-untyped-call]


class _Function(NamedTuple):
    id: str
    code: Code
    small: bool


class Cluster:
    def __init__(self, client: Any) -> None:
        self._threads: int = sum(client.nthreads().values())
        self.slots = self._threads + UNDER_WAY
        self._client = client
        self._functions: dict[tuple[object, Path], _Function] = {}

    async def perform(self, perform: Perform, options: Any, context: Context) -> Any:
        context.clock(running=False)  # the worker times it
        courier = await context.shared(Courier, lambda: Courier(self._client, self._threads, context.run_folder))
        call = Call(
            session=courier.session,
            perform=perform,
            options=changed(options, loaded),
            idempotency_key=context.idempotency_key,
            attempt=context.attempt,
            timeout=context.timeout,
            folder=str(context.folder),
        )
        arrivals = f"{courier.arrivals}/{os.urandom(8).hex()}"
        try:
            luggage.list_needs(call, context)
            loads = [freight.Load(path, path) for path in call.files]
            call.crate = await asyncio.to_thread(freight.carry_on, loads) if loads else []
            reply = await self._send(call, context.folder, partial(courier.send, call, context, loads, arrivals))
            if reply.files or reply.folders or reply.made or reply.removed:
                await returns.unpack(reply, call, context, arrivals)
        except OSError as error:
            raise Failure(f"a file cannot be moved to or from the worker: {error}", kind="file") from None
        finally:
            if os.path.exists(arrivals):
                shutil.rmtree(arrivals, ignore_errors=True)
        if reply.halt:
            raise Halt(reply.halt)
        if reply.failure:
            raise Failure(**reply.failure)
        return reply.output

    async def _send(self, call: Call, folder: Path, send: Callable[[], Awaitable[Reply]]) -> Reply:
        if not isinstance(call.options, PythonOptions) or call.options.function is None:
            return await send()
        function = self._function(call.options.function, folder)
        call.options.function, call.code_id, call.code = None, function.id, function.code if function.small else None
        if not (reply := await send()).needs_code:
            return reply
        call.code = function.code
        return await send()

    def _function(self, function: Any, folder: Path) -> _Function:
        # A plan keeps its functions alive, and not all of them can be hashed.
        if (key := (function if isinstance(function, str) else id(function), folder)) not in self._functions:
            pickled = pickle.dumps(code := code_of(function, folder))
            self._functions[key] = _Function(sha256(pickled).hexdigest()[:16], code, len(pickled) < SMALL_CODE_BYTES)
        return self._functions[key]
