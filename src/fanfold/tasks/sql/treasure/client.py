"""Treasure Data's REST calls, sent through the `http` task, and tried again when the trouble can pass."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.tasks import http
from fanfold.tasks.base import Context, Options
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.limits import excerpt

T = TypeVar("T")

KEY_VARIABLE = "FANFOLD_SECRET_TD_APIKEY"
POLL_VARIABLE = "FANFOLD_TD_POLL"
TRIES = 12  # about four minutes at the usual pace
_LONGEST_RETRY_AFTER = 300


class Account(Options):
    endpoint: str = ""  # host[:port], or a URL. By default, TD_API_SERVER or the service in the US
    use_ssl: bool = True
    apikey: Any = None  # text, or a function that reads it. By default, from KEY_VARIABLE or TD_API_KEY


def pauses() -> Iterator[float]:
    """Between polls, and between tries: doubling up to 30 times the first."""
    try:
        first = seconds = units.duration(os.environ.get(POLL_VARIABLE, "1s"))
    except ValueError as error:
        raise DataError(f"{POLL_VARIABLE}: {error}") from None
    while True:
        yield seconds
        seconds = min(seconds * 2, first * 30)


class Client:
    """A call raises a Failure whose `status` is the reply's, and whose `output` is the job it conflicts with."""

    def __init__(self, account: Account, context: Context) -> None:
        self._account = account
        self.context = context
        host = (account.endpoint or os.environ.get("TD_API_SERVER") or "api.treasuredata.com").strip().rstrip("/")
        self._url = host if "://" in host else f"{'https' if account.use_ssl else 'http'}://{host}"

    async def create_database(self, database: str) -> None:
        """Like all the calls that create or drop, it succeeds if there is nothing left to do."""
        with ignoring(409):
            await self.call("POST", "database/create", database)

    async def drop_database(self, database: str) -> None:
        with ignoring(404):
            await self.call("POST", "database/delete", database)

    async def create_table(self, database: str, table: str) -> None:
        with ignoring(409):
            await self.call("POST", "table/create", database, table, "log")

    async def drop_table(self, database: str, table: str) -> None:
        with ignoring(404):
            await self.call("POST", "table/delete", database, table)

    async def rename_table(self, database: str, old: str, new: str) -> None:
        """It replaces a table of the new name."""
        await self.call("POST", "table/rename", database, old, new, form={"overwrite": True})

    async def list_tables(self, database: str) -> list[str]:
        return [table["name"] for table in (await self.call("GET", "table/list", database)).get("tables", ())]

    async def call(self, method: str, action: str, *names: str, **options: Any) -> dict[str, Any]:
        reply = await self.persist(lambda: self.send(method, action, *names, **options))
        if not isinstance(answer := (reply["text"] or {}) if reply["json"] is None else reply["json"], dict):
            raise Failure(f"{self._url} does not answer as Treasure Data does: {excerpt(answer)}", kind="treasure")
        return answer

    async def send(self, method: str, action: str, *names: str, **options: Any) -> dict[str, Any]:
        """One request. The output and the further options are those of the `http` task."""
        if unusable := [name for name in names if not name.strip(". ")]:
            raise DataError(f"{unusable[0]!r} is not the name of a database or table.", kind="treasure")
        key = self._key()
        start = self._url + (action if action.startswith("/") else f"/v3/{action}")
        url = "/".join((start, *(quote(name, safe="") for name in names)))
        request = HttpOptions(url=url, method=method, headers={"Authorization": f"TD1 {key}"}, **options)
        try:
            return await http.perform(request, self.context)
        except Failure as failure:
            # A reply may quote the key, and a failure is stored with its output.
            failure.args, failure.output = (str(failure).replace(key, "***"),), _conflict(failure)
            raise

    async def persist(self, work: Callable[[], Awaitable[T]]) -> T:
        tries, refusals, waits = 0, 0, pauses()
        while True:
            try:
                return await work()
            except Failure as failure:
                tries, refused = tries + 1, failure.status in (401, 403)
                refusals += refused
                if tries == TRIES or not (failure.retryable or (refused and refusals == 1)):
                    raise
                seconds = max(next(waits), min(failure.retry_after or 0, _LONGEST_RETRY_AFTER))
                self.context.log(f"{failure} (trying again in {seconds:.3g}s)", "warning")
            await asyncio.sleep(seconds)

    def _key(self) -> str:
        """Read for every request, so that a key which is replaced during a long job is picked up."""
        given = self._account.apikey
        usual = os.environ.get(KEY_VARIABLE) or os.environ.get("TD_API_KEY", "")
        key = str((given() if callable(given) else given) or usual).strip()
        if not key:
            raise DataError(
                f"Treasure Data needs an API key. Put it in the variable {KEY_VARIABLE} or TD_API_KEY.", kind="secret"
            )
        if not (key.isascii() and key.isprintable()):
            raise DataError("the Treasure Data API key holds characters that no key has.", kind="secret")
        return key


@contextmanager
def ignoring(status: int) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if failure.status != status:
            raise


def _conflict(failure: Failure) -> str | None:
    match failure.status, failure.output:
        case 409, {"json": {"details": {"conflicts_with": int() | str() as job_id}}}:
            return str(job_id)
    return None
