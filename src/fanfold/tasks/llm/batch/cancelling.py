"""Cancels the batches that a function has started, once its process is gone.

A workflow is walked again to its suspended steps. A function cannot be: it may have existed only in a notebook, and
calling it could have effects. So its tokens name their server.
"""

from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from fanfold.tasks.base import Context
from fanfold.tasks.llm.batch.api import Api
from fanfold.tasks.llm.batch.job import Batch
from fanfold.tasks.llm.batch.service import Ticket, try_to_cancel
from fanfold.tasks.llm.client import Client
from fanfold.tasks.llm.options import ModelOptions
from fanfold.tasks.llm.providers import find_server
from fanfold.tasks.resources import Resources


def with_server(token: Any, options: ModelOptions) -> Any:
    """Not if the request has a credential of its own, which is never stored."""
    server = find_server(options.url)
    has_query = any(not part.startswith("api-version=") for part in server.base.query.split("&") if part)
    if not isinstance(token, list) or options.api_key or has_query or "@" in server.base.netloc:
        return token
    return list(Ticket(*token)._replace(url=server.url()))


async def cancel_batches(tokens: Iterable[Any], run_folder: Path) -> list[str]:
    """Gives a line for each that may still be running."""
    tickets = (Ticket(*token) for token in tokens if isinstance(token, list))
    folder, problems = run_folder / "batches", []
    async with Resources() as resources:
        outside = SimpleNamespace(timeout=None, shared=resources.get, hide=_ignore, log=_ignore)
        for name, url in {ticket.batch: ticket.url for ticket in tickets}.items():
            folder.mkdir(exist_ok=True)
            batch = Batch(Api(Client(find_server(url), ""), None, cast(Context, outside)), folder, name)
            if problem := await try_to_cancel(batch) if url else _lacks_key(batch):
                key = find_server(url).key(None)
                problems.append(problem.replace(key, "***") if key else problem)
    return problems


def _lacks_key(batch: Batch) -> str:
    return f"The batch {batch.label} was sent with a key that is not stored, so cancel it at the provider."


def _ignore(*args: Any, **kwargs: Any) -> None:
    """No log is written outside a run."""
