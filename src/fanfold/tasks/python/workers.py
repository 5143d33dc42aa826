"""Reusable processes for functions: a thread can neither be stopped nor use a second core."""

import asyncio
import os
import pickle
import socket
import sys
from pathlib import Path
from typing import Any, Self

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.lines import Lines
from fanfold.tasks.process.child import Child, describe_exit
from fanfold.tasks.process.launcher import Command, Launcher
from fanfold.tasks.python.worker import HEADER_BYTES, RemoteContext, framed
from fanfold.values import loaded

# -P keeps the current folder from hiding the standard library; -u lets what is printed arrive before the result.
_COMMAND = (sys.executable, "-P", "-u", "-c", "from fanfold.tasks.python.worker import serve; serve()")


class NeedsThread(Exception):
    """Another process cannot import the function, so it was not called."""


class _Worker:
    child: Child
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter

    def __init__(self, context: Context) -> None:
        self._context = context
        self.known: set[int] = set()  # the functions that it has loaded. One may hold a large model.
        self._streams = (Lines(self._log, "stdout"), Lines(self._log, "stderr"))

    def _log(self, text: str, level: str) -> None:
        self._context.log(text, level)

    async def start(self) -> None:
        launcher = await Launcher.of(self._context)
        ours, theirs = socket.socketpair()
        with theirs:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            try:
                sinks = (lines.write for lines in self._streams)
                command = Command(_COMMAND, os.getcwd(), {}, lambda: os.dup(theirs.fileno()))
                self.child = await launcher.start(command, self._context, *sinks)
            except BaseException:
                self._writer.close()
                raise
        self.child.ended.add_done_callback(lambda _: self._writer.close())

    async def call(self, request: tuple[Any, ...], context: Context) -> tuple[str, Any]:
        self._context = context
        try:
            self._writer.write(framed(request))
            while True:
                size = int.from_bytes(await self._reader.readexactly(HEADER_BYTES))
                kind, value = pickle.loads(await self._reader.readexactly(size))
                if kind == "ask":
                    name, args, kwargs = value
                    self._writer.write(framed(getattr(context, name)(*args, **kwargs)))
                else:
                    return kind, value
        except (asyncio.IncompleteReadError, ConnectionError):
            code = await self.child.wait()
            raise Failure(f"the function's process {describe_exit(code)}", kind="crash", status=code) from None
        except BaseException:
            await self.child.stop()
            raise
        finally:
            self.child.drain()
            for lines in self._streams:
                lines.finish()


class Workers:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._numbers: dict[tuple[str | bytes, Path], int] = {}
        self._unimportable: dict[int, str] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(worker.child.stop() for worker in self._idle))

    async def call(self, reference: str | bytes, args: list[Any], kwargs: dict[str, Any], context: Context) -> Any:
        number = self._numbers.setdefault((reference, context.folder), len(self._numbers))
        if number in self._unimportable:
            raise NeedsThread(self._unimportable[number])
        remote = RemoteContext(
            context.idempotency_key, context.attempt, context.timeout, context.folder, context.run_folder
        )
        arguments = loaded(args), loaded(kwargs), remote
        worker = await self._take(context)
        introduction = None if number in worker.known else (reference, sys.path)
        kind, value = await worker.call((number, introduction, *arguments), context)
        worker.known.add(number)
        self._idle.append(worker)
        if kind == "unimportable":
            self._unimportable[number] = value
            raise NeedsThread(value)
        if kind == "failure":
            raise Failure(**value)
        return value

    async def _take(self, context: Context) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).child.running:
                return worker
        worker = _Worker(context)
        await worker.start()
        return worker
