"""On the coordinator: the connection to a cluster, and one call's way there and back."""

import asyncio
import logging
import os
import pickle
import warnings
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import Any

from fanfold.errors import DataError, Failure, UsageError, require
from fanfold.executors.dask import file_transfer, input_files, output_files
from fanfold.executors.dask.code import code_of
from fanfold.executors.dask.dispatcher import Dispatcher
from fanfold.executors.dask.messages import Code, Inputs, Work, changed, mismatch, versions
from fanfold.executors.requests import nesting_depth
from fanfold.executors.shipping import Shipments
from fanfold.tasks.base import Context, Function, Perform
from fanfold.tasks.run import RunOptions
from fanfold.values import loaded

PATIENCE_SECONDS = 10  # for the scheduler, then for a first worker, then for the workers' versions
UNDER_WAY = 32  # calls on their way there or back, without which short ones would leave the workers idle

# Sent as text, since it must run where Fanfold may be missing.
_ASK_VERSIONS = "__import__('fanfold.executors.dask.messages').executors.dask.messages.versions()"


@contextmanager
def connected(cluster: Any) -> Iterator["DaskExecutor"]:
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
            ready = DaskExecutor(client)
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


class DaskExecutor:
    def __init__(self, client: Any) -> None:
        self.cluster = self
        self._client = client
        self._threads: int = sum(client.nthreads().values())
        self._dispatcher: Dispatcher | None = None
        self._functions = Shipments(self._prepare)
        self._codes: dict[str, Code] = {}

    @property
    def least_window(self) -> int:
        """It follows the cluster as that grows and shrinks."""
        return 2 * (self._dispatcher.threads if self._dispatcher else self._threads) + UNDER_WAY

    @property
    def window(self) -> int:
        if not (dispatcher := self._dispatcher):
            return self.least_window
        return 2 * dispatcher.threads * dispatcher.chunk_size + max(UNDER_WAY, 2 * dispatcher.chunk_size)

    def call(self, function: Function, args: list[Any], kwargs: dict[str, Any], context: Context) -> Awaitable[Any]:
        arguments = [args, kwargs]
        return self._send(self._functions.of(function, context), arguments, input_files.of_values(arguments), context)

    def perform(self, perform: Perform, options: Any, context: Context) -> Awaitable[Any]:
        options = changed(options, loaded)
        if not isinstance(options, RunOptions):
            return self._send(perform, options, input_files.of_values(options), context)
        if isinstance(options.stdin, bytes) and os.fsencode(context.run_folder) in options.stdin:
            options.stdin = os.fsdecode(options.stdin)  # a format's message to its script, whose paths must be moved
        return self._send(perform, options, input_files.of_command(options, context), context)

    def _prepare(self, function: Function, context: Context) -> str:
        code = code_of(function, context.folder)
        self._codes[id := sha256(pickle.dumps(code)).hexdigest()[:16]] = code
        return id

    async def _send(self, task: Perform | str, options: Any, inputs: Inputs | None, context: Context) -> Any:
        if context.timeout is not None:
            context.clock(running=False)  # the worker times it
        if (dispatcher := self._dispatcher) is None:
            opening = partial(Dispatcher, self._client, self._threads, self._codes, context.run_folder)
            dispatcher = self._dispatcher = await context.shared(Dispatcher, opening)
        work = Work(task, str(context.folder), inputs is not None, nesting_depth())
        pending = dispatcher.new_call(work, options, inputs, context)
        try:
            if inputs:
                transfers = pending.transfers()
                inputs.pieces = await asyncio.to_thread(file_transfer.read_inline, transfers) if transfers else []
            output, failure, outputs = await dispatcher.send(pending)
            if outputs:
                output, failure = await output_files.put_in_place(
                    [output, failure], outputs, inputs or Inputs(), context, pending.arrivals()
                )
        except OSError as error:
            raise Failure(f"a file cannot be moved to or from the worker: {error}", kind="file") from None
        finally:
            pending.remove_arrivals()
        if failure:
            raise Failure(**failure)
        return output
