"""`s3_wait>`, on the S3 task."""

import asyncio
import time
from email.utils import format_datetime
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.operators.templated import has_no_command
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.plan import Task
from fanfold.tasks import Context, s3
from fanfold.tasks.s3.options import S3Options
from fanfold.values import Scope

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 300

_Request = tuple[S3Options, float | None, bool]  # the listing, for how long to try it, and whether to go on after that


def lower_s3_wait(operator: Operator) -> Lowered:
    keys = operator.keys
    keys.check({"timeout": units.duration, "continue_on_timeout": truth, "version_id": _unsupported})
    needed_secrets.need_aws_keys(operator)

    def request(scope: Scope) -> _Request:
        options = Options(keys, scope)
        if has_no_command(operator):
            bucket, key = options.need("bucket", word), options.need("key", word)
        else:
            bucket, _, key = options.need(keys.key, word).partition("/")
        if not key:
            raise options.error(keys.key, "write it as BUCKET/KEY.")
        endpoint = keys.open_secret("aws.s3.endpoint") or options.get("endpoint", word)
        listing = S3Options(
            bucket=bucket,
            prefix=key,
            limit=1,
            endpoint=endpoint and (endpoint if "://" in endpoint else f"https://{endpoint}"),
            region=keys.open_secret("aws.s3.region") or keys.open_secret("aws.region") or options.get("region", word),
            access_key_id=options.aws_key("access_key_id"),
            secret_access_key=options.aws_key("secret_access_key"),
        )
        return listing, options.get("timeout", units.duration), options.get("continue_on_timeout", truth, False)

    return Lowered(in_order(operator.step("^wait", Task(request, _wait), publish=storing(_params))), stores=True)


def _unsupported(value: Any) -> None:
    raise ValueError("waiting for one version is not supported. Remove it to wait for any.")


async def _wait(request: _Request, context: Context) -> dict[str, Any] | None:
    listing, timeout, goes_on = request
    began, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
    while True:
        for found in (await s3.perform(listing, context))["objects"]:
            if found["key"] == listing.prefix:  # of the keys that start with it, it is the first
                return dict(found)
        left = float("inf") if timeout is None else timeout - (time.monotonic() - began)
        if left <= 0 and goes_on:
            return None
        if left <= 0:
            raise Failure(f"{listing.bucket}/{listing.prefix} was not there after {timeout:g}s", kind="timeout")
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)


def _params(scope: Scope, found: dict[str, Any] | None) -> Variables:
    if found is None:
        return {"s3": {}}
    metadata = {
        "Content-Length": found["size"],
        "ETag": found["etag"],
        "Last-Modified": format_datetime(found["modified"]),
    }
    return {"s3": {"last_object": {"metadata": metadata}}}
