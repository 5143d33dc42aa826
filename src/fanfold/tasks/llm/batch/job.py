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
from fanfold.tasks.base import RemoteJobs
from fanfold.tasks.llm.batch import api
from fanfold.tasks.llm.batch.api import Api, NotFound, Remote, patiently
from fanfold.units import counted
from fanfold.values import to_json

MOST_LINES = 50_000
MOST_BYTES = 100_000_000  # the API takes twice that, but an upload has 10 minutes


class _Line(msgspec.Struct):
    custom_id: str


class Receipt(msgspec.Struct):
    """What the run keeps of a batch. It is committed before the batch is submitted, so without one there is none."""

    url: str | None
    account: str
    steps: list[str]
    sent_at: float
    lines: int
    taken: int = 0  # lines that their items have come for
    id: str = ""  # until the reply to its submission
    withdrawn: bool = False  # it was this run that cancelled it


def find_receipt(jobs: RemoteJobs, name: str) -> Receipt | None:
    return msgspec.convert(jobs.get(name), Receipt | None)


class Batch:
    def __init__(self, calls: Api, name: str | None = None) -> None:
        """With a `name`, it is one that an earlier process may have submitted."""
        self.name = name or f"{int(time.time())}-{secrets.token_hex(8)}"
        self.is_earlier = name is not None
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.remote: Remote | None = None  # still None after the end if it was never submitted
        self.halt: Halt | None = None
        self.lines = self.tokens = 0
        self.reserved: set[int] = set()  # lines that count against the budget
        self.paid: set[int] = set()
        self.steps: set[str] = set()
        self._api, self._jobs, self._size = calls, calls.context.remote_jobs, 0
        self._receipt = find_receipt(self._jobs, name) if name else None
        if name and not self._receipt:
            self.ended.set_result(None)
        self._taken: set[int] = set()
        self._requests: Path | None = None
        self._writing: BinaryIO | None = None
        self._results: dict[str, tuple[Path, int]] = {}

    @property
    def label(self) -> str:
        """Its id at the provider if that is known, else the name in its metadata."""
        return (self._receipt and self._receipt.id) or self.name

    @property
    def was_withdrawn(self) -> bool:
        return bool(self._receipt and self._receipt.withdrawn)

    def add(self, endpoint: str, body: dict[str, Any]) -> int | None:
        """Its line, from 1; None if the batch is full."""
        request = {"custom_id": self._id(self.lines + 1), "method": "POST", "url": endpoint, "body": body}
        line = to_json(request) + b"\n"
        if self.lines and (self.lines >= MOST_LINES or self._size + len(line) > MOST_BYTES):
            return None
        if not self._writing:
            self._requests = self._api.context.new_folder() / f"{self.name}.jsonl"
            self._writing = self._requests.open("wb")
        self._size += self._writing.write(line)
        self.lines += 1
        return self.lines

    def take(self, line: int) -> None:
        """Its item has come for it. With the last, the batch is collected."""
        if (receipt := self._receipt) and line not in self._taken:  # with `cache`, items share a line
            self._taken.add(line)
            receipt.taken += 1
            self._keep(receipt)
            if receipt.taken >= receipt.lines:
                self._jobs.close(self.name)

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
        except NotFound as halt:
            if not self.is_earlier or self.remote:
                self.halt = halt
            elif self.name in self._jobs.outstanding():  # else it has been given up, and its items ask again
                self.halt = Halt(f"{halt} Go back to that account, or give up {self.label} with `fanfold cancel`.")
        except Halt as halt:
            self.halt = halt
        except Exception as error:  # such as a full disk. Its items must not wait for ever
            self.halt = Halt(f"the batch {self.name} cannot go on: {error}")
        self.ended.set_result(None)

    async def cancel(self) -> None:
        if not (receipt := self._receipt) or receipt.taken >= receipt.lines:
            return
        remote, context = self.remote or await self._find(), self._api.context
        if remote and not (remote.has_ended or remote.status == "cancelling"):
            receipt.withdrawn = True
            self._keep(receipt)
            await context.committed()
            await self._api.cancel(remote.id)
            context.log(f"The batch {remote.id} is cancelled.", "warning")
        elif remote and not receipt.withdrawn:
            left = counted(receipt.lines - receipt.taken, "request")
            context.log(f"The batch {remote.id} had ended, and no step has taken the answers to {left}.", "warning")
        self._jobs.close(self.name)

    def close(self) -> None:
        if self._writing:
            self._writing.close()

    def _id(self, line: int) -> str:
        return f"{self.name}-{line}"

    async def _submit(self, endpoint: str) -> Remote:
        assert self._requests
        file = await self._api.upload(self._requests)
        self._requests.unlink()

        async def create() -> Remote:
            if found := await self._find():
                return found
            account = self._api.account(self.name)
            self._open(Receipt(self._api.url, account, sorted(self.steps), time.time(), self.lines))
            await self._api.context.committed()  # with the token of every line
            try:
                remote = await self._api.create(self.name, file, endpoint)
            except (Failure, NotFound) as error:
                if isinstance(error, NotFound) or error.trouble == "unreachable" or error.status in range(400, 500):
                    self._keep(None)  # surely not created
                    self._jobs.close(self.name)
                raise
            self._identify(remote)
            return remote

        remote = await patiently(create)
        self._api.context.log(f"{self.lines:,} requests are submitted as the batch {remote.id}.")
        return remote

    def _keep(self, receipt: Receipt | None) -> None:
        self._receipt = receipt
        self._jobs.keep(self.name, msgspec.to_builtins(receipt))

    def _open(self, receipt: Receipt) -> None:
        self._keep(receipt)
        self._jobs.open(self.name, self.label, receipt.steps)

    def _identify(self, remote: Remote) -> None:
        assert self._receipt
        self._receipt.id = remote.id
        (self._open if self.name in self._jobs.outstanding() else self._keep)(self._receipt)

    async def _find(self) -> Remote | None:
        if not (receipt := self._receipt):
            return None
        if receipt.id:
            return await self._api.get(receipt.id)
        settled = time.monotonic() + min(receipt.sent_at - time.time(), 0) + api.SETTLE_SECONDS
        while True:
            is_last_look = time.monotonic() >= settled
            if found := await self._api.find(self.name, receipt.sent_at):
                self._identify(found)
                return found
            if is_last_look:
                break
            await asyncio.sleep(api.SETTLE_SECONDS / 10)
        if self._api.account(self.name) != receipt.account:
            raise NotFound(f"the batch {self.name} was sent with another key or URL, and is not found with today's.")
        self._jobs.close(self.name)
        return None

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
