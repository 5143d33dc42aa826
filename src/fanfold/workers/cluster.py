"""On the coordinator: the connection to a cluster, and one call's way there and back."""

import asyncio
import logging
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fanfold.errors import DataError, Failure, Halt, UsageError, require, timed_out
from fanfold.tasks import Context
from fanfold.tasks.python import PythonOptions
from fanfold.workers import agent, luggage
from fanfold.workers.messages import Call, Reply, versions

PATIENCE_SECONDS = 10  # for the scheduler, and then for a first worker

# Sent as text, since it must run where Fanfold may be missing.
_ASK_VERSIONS = "__import__('fanfold.workers.messages').workers.messages.versions()"


@contextmanager
def connect(cluster: Any) -> Iterator["Cluster"]:
    """`cluster` is a scheduler's address, or a client, which stays open."""
    try:
        distributed = require("distributed", "cluster")
    except DataError as error:
        raise UsageError(str(error)) from None
    with ExitStack() as closing:
        try:
            if isinstance(client := cluster, str):
                for name in ("distributed", "distributed.client"):  # what matters is reported from here
                    logging.getLogger(name).setLevel(logging.CRITICAL)
                client = distributed.Client(cluster, timeout=PATIENCE_SECONDS, set_as_default=False)
                closing.callback(client.close, timeout=2)
            client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
            found = client.run(eval, _ASK_VERSIONS, {}, on_error="return")
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"the cluster at {cluster} cannot be used: {error}") from None
        for address, theirs in found.items():
            if theirs != versions():
                what = theirs if isinstance(theirs, str) else f"no usable Fanfold ({theirs})"
                raise UsageError(
                    f"the worker {address} has {what}, and this is {versions()}. Install the same on both."
                )
        yield Cluster(client)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.slots: int = sum(client.nthreads().values())
        self._client = client
        self._versions, self._session = versions(), os.urandom(8).hex()
        self._code: dict[Any, tuple[Any, dict[str, bytes]]] = {}

    async def perform(self, perform: Callable[..., Any], options: Any, context: Context) -> Any:
        context.clock(running=False)  # the worker times it, so that waiting in Dask's queue does not count
        call = Call(
            versions=self._versions,
            session=self._session,
            perform=perform,
            options=options,
            idempotency_key=context.idempotency_key,
            attempt=context.attempt,
            timeout=context.timeout,
            folder=str(context.folder),
        )
        try:
            luggage.pack(call, context)
            if isinstance(options, PythonOptions) and options.function is not None:
                if (key := (options.function, context.folder)) not in self._code:
                    self._code[key] = luggage.code_of(*key)
                luggage.with_code(call, self._code[key])
            reply = await self._send(call)
            luggage.unpack(reply, call, context)
        except OSError as error:
            raise Failure(f"a file cannot be moved to or from the worker: {error}", kind="file") from None
        for name, args, kwargs in reply.asked:
            getattr(context, name)(*args, **kwargs)
        if reply.halt:
            raise Halt(reply.halt)
        if reply.failure:
            raise Failure(**reply.failure) if "message" in reply.failure else timed_out(context.timeout or 0)
        return reply.output

    async def _send(self, call: Call) -> Reply:
        sending = asyncio.run_coroutine_threadsafe(self._submit(pickle.dumps(call)), self._client.loop.asyncio_loop)
        reply: Reply = pickle.loads(await asyncio.wrap_future(sending))
        return reply

    async def _submit(self, sent: bytes) -> bytes:
        """On the client's own loop."""
        from distributed import KilledWorker

        future = None
        try:
            future = self._client.submit(agent.execute, sent, key=f"fanfold-{os.urandom(12).hex()}")
            return bytes(await future)
        except KilledWorker:
            raise Failure("every worker that ran it has died", kind="crash", retryable=False) from None
        except (Exception, asyncio.CancelledError) as error:
            if asyncio.current_task().cancelling():  # type: ignore[union-attr]
                raise
            raise Halt(f"the cluster is lost: {error or type(error).__name__}") from None
        finally:
            if future:
                future.release()  # if it is still running, the worker sees that and ends it
