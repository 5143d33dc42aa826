"""Cancels a run's batches from their receipts alone.

Their steps may be gone, or be in a function that existed only in a notebook, and calling that could have effects.
"""

import asyncio
from types import SimpleNamespace
from typing import Any, cast

from fanfold.errors import FanfoldError
from fanfold.tasks.base import Context
from fanfold.tasks.llm.batch.api import Api
from fanfold.tasks.llm.batch.job import Batch, find_receipt
from fanfold.tasks.llm.client import Client
from fanfold.tasks.llm.providers import find_server
from fanfold.tasks.resources import Resources

CANCEL_SECONDS = 60.0


async def cancel_batches(**members: Any) -> dict[str, str]:
    """Takes what a `Context` outside a run needs. Gives what went wrong, by the name of the batch."""
    async with Resources() as resources:
        context = cast(Context, SimpleNamespace(timeout=None, shared=resources.get, **members))
        names = list(context.remote_jobs.outstanding())
        problems = await asyncio.gather(*(_cancel(name, context) for name in names))
    return {name: problem for name, problem in zip(names, problems, strict=True) if problem}


async def try_to_cancel(batch: Batch) -> str | None:
    """What went wrong, if anything."""
    try:
        async with asyncio.timeout(CANCEL_SECONDS):
            await batch.cancel()
    except (FanfoldError, TimeoutError) as error:
        return f"The batch {batch.label} could not be cancelled, so do that at the provider. {error}"
    return None


async def _cancel(name: str, context: Context) -> str | None:
    receipt = find_receipt(context.remote_jobs, name)
    assert receipt
    api = Api(Client(find_server(receipt.url), ""), None, context) if receipt.url else None
    if not api or api.account(name) != receipt.account:  # today's key may be for another provider
        return f"The batch {receipt.id or name} was sent with a key that is not set here, so cancel it at the provider."
    return await try_to_cancel(Batch(api, name))
