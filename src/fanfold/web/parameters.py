"""What the pages read from an address or a form."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from fanfold.errors import UsageError
from fanfold.server.runs import TheService
from fanfold.web.queries.filters import FAILED_INSIDE, STATES, ItemFilter
from fanfold.web.queries.snapshot import RunSnapshot

Place = Annotated[int, Path(ge=0, lt=1 << 31)]
Number = Annotated[int | None, Query(ge=0, lt=1 << 31)]
Texts = Annotated[list[str], Query(default_factory=list)]


def _snapshot(service: TheService, request: Request, run: str) -> Iterator[RunSnapshot]:
    found = service.run(run)
    request.state.run = found.id  # a refusal then has a way back
    with RunSnapshot(found) as snapshot:
        yield snapshot


def _item_filter(
    column: Texts,
    texts: Annotated[list[str], Query(alias="is", default_factory=list)],
    state: str = "",
    cause: Number = None,
    q: str = "",
) -> ItemFilter:
    if state not in ("", *STATES, FAILED_INSIDE):
        raise UsageError(f"no item is {state!r}. The states are: {', '.join(STATES)}.")
    if len(column) != len(texts):
        raise UsageError("each 'column' needs one 'is'.")
    values = tuple(dict.fromkeys(zip(column, texts, strict=True)))
    return ItemFilter(state=state or None, cause=cause, text=q.strip(), values=values)


# Closed before the reply is sent, since a download may be long, and an open snapshot keeps the journal's log growing.
TheSnapshot = Annotated[RunSnapshot, Depends(_snapshot, scope="function")]
TheFilter = Annotated[ItemFilter, Depends(_item_filter)]
