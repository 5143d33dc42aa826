"""One batch, from its first line to its results."""

import asyncio
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from fanfold.errors import Failure, Halt
from fanfold.json_parser import parse_json
from fanfold.storage.atomic_write import replacing
from fanfold.tasks.llm.batch import api
from fanfold.tasks.llm.batch.api import Api, Remote, patiently
from fanfold.values import to_json

MOST_LINES = 50_000
MOST_BYTES = 100_000_000  # the API takes twice that, but an upload has 10 minutes


class _Line(msgspec.Struct):
    custom_id: str


class Batch:
    def __init__(self, calls: Api, folder: Path, name: str | None = None) -> None:
        """With a `name`, it is one that an earlier process may have submitted."""
        self.name = name or f"{int(time.time())}-{secrets.token_hex(8)}"
        self.is_earlier = name is not None
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.remote: Remote | None = None  # still None after the end if it was never submitted
        self.halt: Halt | None = None
        self.lines = self.tokens = 0
        self.reserved: set[int] = set()  # lines that count against the budget
        self.paid: set[int] = set()
        self._api, self._size = calls, 0
        self._receipt = folder / f"{self.name}.id"  # empty from just before the submission until its reply
        self._withdrawal = folder / f"{self.name}.cancelled"
        self._requests = folder / "scratch" / f"{self.name}.jsonl"
        self._writing: BinaryIO | None = None
        self._results: dict[str, tuple[Path, int]] = {}

    @property
    def label(self) -> str:
        """Its id at the provider if that is known, else the name in its metadata."""
        if self.remote:
            return self.remote.id
        return (self._receipt.exists() and self._receipt.read_text()) or self.name

    @property
    def was_withdrawn(self) -> bool:
        """Whether it was this run that cancelled it."""
        return self._withdrawal.exists()

    def add(self, endpoint: str, body: dict[str, Any]) -> int | None:
        """Its line, from 1; None if the batch is full."""
        request = {"custom_id": self._id(self.lines + 1), "method": "POST", "url": endpoint, "body": body}
        line = to_json(request) + b"\n"
        if self.lines and (self.lines >= MOST_LINES or self._size + len(line) > MOST_BYTES):
            return None
        self._writing = self._writing or self._requests.open("wb")
        self._size += self._writing.write(line)
        self.lines += 1
        return self.lines

    def result(self, line: int) -> Any:
        """None if the provider has given none."""
        if not (found := self._results.get(self._id(line))):
            return None
        with found[0].open("rb") as file:
            file.seek(found[1])
            return parse_json(file.readline())

    async def run(self, endpoint: str) -> None:
        try:
            self.remote = await (self._find() if self.is_earlier else self._submit(endpoint))
            if self.remote:
                await self._follow(self.remote)
        except Halt as halt:
            self.halt = halt
        except Exception as error:  # such as a full disk. Its items must not wait for ever
            self.halt = Halt(f"the batch {self.name} cannot go on: {error}")
        self.ended.set_result(None)

    async def cancel(self) -> None:
        if not self.remote and (self.is_earlier or self._receipt.exists()):
            self.remote = await self._find()
        if self.remote and not self.remote.has_ended:
            self._withdrawal.touch()
            await self._api.cancel(self.remote.id)
            self._api.context.log(f"The batch {self.remote.id} is cancelled.")

    def close(self) -> None:
        if self._writing:
            self._writing.close()

    def _id(self, line: int) -> str:
        return f"{self.name}-{line}"

    async def _submit(self, endpoint: str) -> Remote:
        self.close()
        await self._api.context.committed()  # the token of every line
        file = await self._api.upload(self._requests)
        self._requests.unlink()

        async def create() -> Remote:
            if self._receipt.exists() and (found := await self._find()):
                return found
            await self._keep_receipt("")
            try:
                return await self._api.create(self.name, file, endpoint)
            except Failure as failure:
                if failure.trouble == "unreachable" or failure.status in range(400, 500):  # surely not created
                    self._receipt.unlink()
                raise

        remote = self.remote = await patiently(create)
        await self._keep_receipt(remote.id)
        self._api.context.log(f"{self.lines:,} requests are submitted as the batch {remote.id}.")
        return remote

    async def _keep_receipt(self, id: str) -> None:
        await asyncio.to_thread(_write, self._receipt, id)

    async def _find(self) -> Remote | None:
        sent_at = 0.0
        with suppress(FileNotFoundError):  # with a run's machine lost, a batch may exist even so
            if id := self._receipt.read_text():
                return await self._api.get(id)
            sent_at = self._receipt.stat().st_mtime
        named_at = int(self.name.partition("-")[0])
        settled = time.monotonic() + min(sent_at - time.time(), 0) + api.SETTLE_SECONDS
        while True:
            is_last_look = time.monotonic() >= settled
            if (found := await self._api.find(self.name, named_at)) or is_last_look:
                return found
            await asyncio.sleep(api.SETTLE_SECONDS / 10)

    async def _follow(self, remote: Remote) -> None:
        pause = api.FIRST_PAUSE
        while not remote.has_ended:
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, api.LONGEST_PAUSE)
            self.remote = remote = await self._api.get(remote.id)
        for file in filter(None, (remote.error_file_id, remote.output_file_id)):
            await asyncio.to_thread(self._index, await self._api.download(file))

    def _index(self, path: Path) -> None:
        offset = 0
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # a line that cannot be read is a missing one
                    self._results[msgspec.json.decode(line, type=_Line).custom_id] = path, offset
                offset += len(line)


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text)
