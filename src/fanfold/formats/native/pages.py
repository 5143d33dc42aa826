"""`paginate`: a request that is repeated for each page. In a step, every page is a recorded effect of its own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold import units
from fanfold.errors import DataError, Failure, SourceError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.compile_context import CompileContext
from fanfold.formats.native.policy import lower_policy
from fanfold.formats.native.task import lower_task, option_names
from fanfold.plan import Expr, Feed, Fetch, Policy, Reads, Repeat, Sequence, Step, Task, Value
from fanfold.templates.host import DRY_RUN
from fanfold.values import Scope, to_text, type_name

MOST_PAGES = 10_000
_STATE = "<pages>"


class _Pages(Struct):
    request: Any = None  # the options of the `http` task for the next page
    last: dict[str, Any] = {}
    items: list[Any] = []
    seen: set[str] = set()
    count: int = 0


def take_paging(step: Fields) -> tuple[Fields, Fields | None]:
    """The step without its `paginate`, which may be beside `http` or under it, and that."""
    under = step.source["http"] if isinstance(step.source["http"], dict) else {}
    source = step.get("paginate", under.get("paginate"))
    if source is None:
        return step, None
    rest = {key: value for key, value in step.source.items() if key != "paginate"}
    rest["http"] = {key: value for key, value in under.items() if key != "paginate"} or rest["http"]
    paging = Fields({"link": True} if source in ("link", True) else source, step.position("paginate"), "'paginate'")
    return Fields(rest, step.at, step.what), paging.only(("link", "next", "cursor", "param", "items", "max_pages"))


class _Paging:
    """How to find a page's items, and the request for the next."""

    def __init__(self, paging: Fields, ctx: CompileContext) -> None:
        ways = [way for way in ("link", "next", "cursor") if way in paging]
        if len(ways) != 1:
            raise paging.error("link", "'paginate' needs one of 'link: true', 'next' and 'cursor'.")
        ctx = ctx.seeing("page")
        self._find_next = _next_link if ways == ["link"] else ctx.expression(paging, ways[0])
        self._find_items = ctx.expression(paging, "items") or _only_list
        self._param = to_text(paging.get("param", "cursor")) if ways == ["cursor"] else None
        self.max_pages = paging.parsed("max_pages", units.count)

    def turn(self, pages: _Pages, first: Expr, scope: Scope, page: dict[str, Any]) -> list[Any]:
        """Gives the page's items. `first` renders the first request."""
        from fanfold.tasks.http.request import at_url

        assert self._find_next
        scope = {"attempt": 1, "idempotency_key": "", **scope, "page": page}
        sent = pages.request or first(scope)
        if not isinstance(found := self._find_items(scope), list):
            raise DataError(f"paginate: 'items' must give a list, not {type_name(found)}.", kind="paginate")
        try:
            following = to_text(self._find_next(scope) or None)
        except DataError as error:
            raise DataError(f"{error} If the last page lacks it, add '| default(none)'.", kind="paginate") from None
        if following in pages.seen:
            raise DataError(f"paginate: page {pages.count + 1} leads back to an earlier one.", kind="paginate")
        pages.last, pages.count, pages.request = page, pages.count + 1, None
        if following:
            if len(pages.seen) >= MOST_PAGES:  # an endless source must not fill memory
                pages.seen.clear()
            pages.seen.add(following)
            if self._param:
                pages.request = replace(sent, query=sent.query | {self._param: following})
            else:
                pages.request = at_url(sent, following, base=page.get("url", sent.url))
        return found


def _for_next_page(task: Task) -> Task:
    return replace(task, request=lambda scope: scope[_STATE].request or task.request(scope))


def paginated(step: Step, fields: Fields, ctx: CompileContext) -> Step:
    """Retry, time-out and rate apply to each page; the step's other keys to them all."""
    paging, task, policy = _Paging(fields, ctx), step.action, step.policy or Policy()
    assert isinstance(task, Task)

    def turn(outer: Scope, scope: Scope, state: str, page: Any) -> None:
        if state != "failed":
            scope[_STATE].items += paging.turn(scope[_STATE], task.request, scope, page)

    each_page = Policy(retry=policy.retry, timeout_seconds=policy.timeout_seconds, rate=policy.rate, quota=policy.quota)
    page = replace(step, action=_for_next_page(task), reads=None, policy=each_page, publish=turn)
    most = lowering.constant(paging.max_pages or MOST_PAGES)
    loop = Repeat(body=Sequence((page,)), times=most, until=lambda scope: scope[_STATE].request is None)
    whole = Value(lambda scope: {**scope[_STATE].last, "items": scope[_STATE].items, "pages": scope[_STATE].count})
    digest = lowering.digest([step.digest, fields.source])
    parts = (
        Step(id=f"{step.id}.pages", at=step.at, numbered=step.numbered, action=loop, digest=digest),
        Step(id=f"{step.id}.items", at=step.at, numbered=step.numbered, action=whole, digest=digest),
    )
    return replace(
        step,
        action=Sequence(parts),
        policy=replace(policy, retry=None, timeout_seconds=None, rate=None, quota=None),
        enter=lambda scope, address: {**scope, "steps": dict(scope["steps"]), _STATE: _Pages()},
    )


def lower_paged_source(source: Fields, ctx: CompileContext) -> Callable[[Scope, Any], Awaitable[Feed]]:
    """`{http, paginate}` as a source. Its pages are read and not recorded, so their sum has no limit."""
    request, fields = take_paging(source)
    request.only(("http", "retry", "timeout", "rate", "quota", *option_names("http")))
    if fields is None:
        raise source.error("http", "an 'http' source needs 'paginate'. For one document, give its URL as the source.")
    paging, task = _Paging(fields, ctx), lower_task("http", request, ctx)
    policy = lower_policy(request, ctx, takes_rate=False)
    step = Step(id="http", at=source.at, action=_for_next_page(task), policy=policy, reads=Reads())

    async def read_pages(outer: Scope, fetch: Fetch) -> AsyncIterator[list[Any]]:
        scope = {**outer, _STATE: (pages := _Pages())}
        while pages.request or not pages.count:
            try:
                if pages.count == paging.max_pages:
                    raise DataError("there are more pages than 'max_pages'.")
                found = paging.turn(pages, task.request, scope, await fetch(step, scope))
            except Failure as failure:
                raise SourceError(f"page {pages.count + 1:,}: {failure.reason}", source.at) from None
            yield found

    async def read(scope: Scope, context: Any) -> Feed:
        if DRY_RUN in scope:
            from fanfold.tasks.http.request import prepare

            if (method := prepare(task.request({"attempt": 1, "idempotency_key": "", **scope})).method) != "GET":
                raise SourceError(f"a dry run has to send the source's request, and a {method} may change something.")
        return Feed(pages=partial(read_pages, scope))

    return read


def _next_link(scope: Scope) -> str | None:
    from fanfold.tasks.http.links import find_link

    return find_link(scope["page"]["headers"].get("link", ""), "next")


def _only_list(scope: Scope) -> Any:
    body = scope["page"]["json"]
    lists = [value for value in body.values() if isinstance(value, list)] if isinstance(body, dict) else [body]
    if len(lists) != 1 or not isinstance(lists[0], list):
        raise DataError("paginate: say where a page's list is, as in 'items: page.json.data'.", kind="paginate")
    return lists[0]
