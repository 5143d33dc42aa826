"""`paginate`: a request that is repeated for each page. Every page is an effect of its own, so each is recorded."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold import units
from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.place import Place
from fanfold.plan import Expr, Policy, Repeat, Sequence, Step, Task, Value
from fanfold.tasks.http.links import find_link
from fanfold.tasks.http.request import HttpOptions, at_url
from fanfold.values import Scope, to_text, type_name

MOST_PAGES = 10_000
_STATE = "<pages>"


class _Pages(Struct):
    request: HttpOptions | None = None  # for the next page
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


def paginated(step: Step, paging: Fields, place: Place) -> Step:
    """Retry, time-out and rate apply to each page; the step's other keys to them all."""
    ways = [way for way in ("link", "next", "cursor") if way in paging]
    if len(ways) != 1:
        raise paging.error("link", "'paginate' needs one of 'link: true', 'next' and 'cursor'.")
    place, task, policy = place.seeing("page"), step.action, step.policy or Policy()
    assert isinstance(task, Task)
    find_next = _next_link if ways == ["link"] else place.expression(paging, ways[0])
    find_items = place.expression(paging, "items") or _only_list
    param = to_text(paging.get("param", "cursor")) if ways == ["cursor"] else None

    def request(scope: Scope) -> HttpOptions:
        return scope[_STATE].request or task.request(scope)  # type: ignore[no-any-return]

    def turn(outer: Scope, scope: Scope, state: str, page: Any) -> None:
        if state != "failed":
            seeing = {"attempt": 1, "idempotency_key": "", **scope, "page": page}
            _turn(scope[_STATE], request(seeing), seeing, find_items, find_next, param)  # type: ignore[arg-type]

    each_page = Policy(retry=policy.retry, timeout_seconds=policy.timeout_seconds, rate=policy.rate)
    page = replace(step, action=replace(task, request=request), reads=None, policy=each_page, publish=turn)
    most = lowering.constant(paging.parsed("max_pages", units.count) or MOST_PAGES)
    loop = Repeat(body=Sequence((page,)), times=most, until=lambda scope: scope[_STATE].request is None)
    whole = Value(lambda scope: {**scope[_STATE].last, "items": scope[_STATE].items, "pages": scope[_STATE].count})
    digest = lowering.digest([step.digest, paging.source])
    parts = (
        Step(id=f"{step.id}.pages", at=step.at, numbered=step.numbered, action=loop, digest=digest),
        Step(id=f"{step.id}.items", at=step.at, numbered=step.numbered, action=whole, digest=digest),
    )
    return replace(
        step,
        action=Sequence(parts),
        policy=replace(policy, retry=None, timeout_seconds=None, rate=None),
        enter=lambda scope, address: {**scope, "steps": dict(scope["steps"]), _STATE: _Pages()},
    )


def _turn(pages: _Pages, sent: HttpOptions, scope: Scope, find_items: Expr, find_next: Expr, param: str | None) -> None:
    if not isinstance(found := find_items(scope), list):
        raise DataError(f"paginate: 'items' must give a list, not {type_name(found)}.", kind="paginate")
    try:
        following = to_text(find_next(scope) or None)
    except DataError as error:
        raise DataError(f"{error} If the last page lacks it, add '| default(none)'.", kind="paginate") from None
    if following in pages.seen:
        raise DataError(f"paginate: page {pages.count + 1} leads back to an earlier one.", kind="paginate")
    pages.last, pages.count, pages.request = scope["page"], pages.count + 1, None
    pages.items += found
    if following:
        pages.seen.add(following)
        if param:
            pages.request = replace(sent, query=sent.query | {param: following})
        else:
            pages.request = at_url(sent, following, base=pages.last.get("url", sent.url))


def _next_link(scope: Scope) -> str | None:
    return find_link(scope["page"]["headers"].get("link", ""), "next")


def _only_list(scope: Scope) -> Any:
    body = scope["page"]["json"]
    lists = [value for value in body.values() if isinstance(value, list)] if isinstance(body, dict) else [body]
    if len(lists) != 1 or not isinstance(lists[0], list):
        raise DataError("paginate: say where a page's list is, as in 'items: page.json.data'.", kind="paginate")
    return lists[0]
