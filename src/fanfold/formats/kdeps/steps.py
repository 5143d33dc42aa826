"""A resource as a step: its validations, and then its body, once or as a fan-out."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.definition import Definition
from fanfold.formats.kdeps import replies, rules
from fanfold.formats.kdeps.actions import Place
from fanfold.formats.kdeps.body import as_output, lower_response, lower_work, value_step
from fanfold.formats.kdeps.entries import entries_of
from fanfold.formats.kdeps.language import Language, listed
from fanfold.formats.kdeps.language.operators import LIST, to_text
from fanfold.formats.kdeps.language.variables import ALL, READABLE, output
from fanfold.formats.kdeps.order import Lowered, arrange
from fanfold.formats.kdeps.recovery import INNER, Recovery, failed_entry
from fanfold.formats.kdeps.resources import Resource, every
from fanfold.formats.kdeps.settings import Settings
from fanfold.formats.kdeps.validations import Validations, lower_validations
from fanfold.formats.lowering import digest
from fanfold.plan import Each, Expr, Policy, Sequence, Step
from fanfold.values import Scope, type_name

DEFAULT_WINDOW = 8


@dataclass
class Lowering:
    definition: Definition
    settings: Settings
    ids: Collection[str]  # at any depth
    paged: bool

    def __post_init__(self) -> None:
        self.languages: dict[int, Language] = {}

    def language(self, resource: Resource) -> Language:
        trusted = resource.id in self.definition.trust_data
        return self.languages.setdefault(id(resource), Language(self.ids, trusted=trusted))

    def remembers(self, resources: list[Resource]) -> bool:
        return any(self.language(each).uses.remembers for each in every(resources))

    def lower(self, resource: Resource, *, nested: bool = False) -> Lowered:
        fields, language = resource.fields, self.language(resource)
        place = Place(language, self.settings, self.definition.folder, "items" in fields)
        validations = lower_validations(fields.map("validations"), language, has_items=place.has_items, nested=nested)
        recovery = Recovery(resource, language)
        inner = [self.lower(each, nested=True) for each in resource.inner]
        steps = _checking(resource, validations.check)
        if place.has_items:
            steps += self._fan_out(resource, place, validations, recovery, inner)
        else:
            steps += _once(resource, place, recovery)
        named = [*sorted(language.uses.names), *(id for each in inner for id in each.needs)] if self.paged else []
        needs = [*resource.requires, *(id for id in named if id != resource.id)]
        return Lowered(resource, _whole(resource, steps, validations, recovery, nested), list(dict.fromkeys(needs)))

    def _fan_out(
        self, resource: Resource, place: Place, validations: Validations, recovery: Recovery, inner: list[Lowered]
    ) -> list[Step]:
        fields, language = resource.fields, place.language
        items = _items(resource, language)
        work = [*lower_work(resource, place, recovery), *lower_response(resource, place)]
        if recovery.retry:
            work = [_group(resource, "tries", work, Policy(retry=recovery.retry))]
        body = [*_checking(resource, validations.check_item), *work]
        if inner:
            body.append(Step(id=f"{resource.id}:resources", at=fields.at, action=arrange(inner, side_by_side=True)))
            body.append(value_step(resource, "result", partial(_gather, resource), publish=as_output(resource)))
        # The list is recorded as one value, which limits its size, only if the items look at each other.
        is_kept = any(self.language(each).uses.other_items for each in every([resource]))
        listing = value_step(resource, "items", lambda scope: list(items(scope)), fields.get("items"))

        async def source(scope: Scope, context: object) -> Any:
            return scope[ALL] if is_kept else items(scope)

        each = Each(
            source=source,
            body=Sequence(tuple(body)),
            parent=lambda scope: {key: scope[key] for key in ("item", "index", "parent") if key in scope} or None,
            concurrency=language.setting(
                fields, "concurrency", units.count, 1 if self.remembers([resource]) else DEFAULT_WINDOW
            ),
            skip=validations.skip_item,
            result=partial(output, id=resource.id),
            on_item_error=recovery.handler(of_item=True),
            failure_result=_failure_result,
            stop_when=recovery.ends_request,
            tolerate=units.Share(100, percent=True),
        )
        publish = as_output(resource)
        fan_out = Step(
            id=resource.id,
            at=fields.at,
            action=each,
            digest=listing.digest,
            enter=(lambda scope, _: {**scope, ALL: scope["steps"][listing.id]}) if is_kept else None,
            publish=lambda outer, scope, state, ended: publish(
                outer, scope, state, state != "failed" and entries_of(ended)
            ),
        )
        return [listing, fan_out] if is_kept else [fan_out]


def _checking(resource: Resource, check: Expr | None) -> list[Step]:
    return [value_step(resource, "validations", check, resource.fields.get("validations"))] if check else []


def _group(resource: Resource, part: str, steps: list[Step], policy: Policy, **more: Any) -> Step:
    return Step(id=f"{resource.id}:{part}", at=resource.fields.at, action=Sequence(tuple(steps)), policy=policy, **more)


def _once(resource: Resource, place: Place, recovery: Recovery) -> list[Step]:
    work, response = lower_work(resource, place, recovery), lower_response(resource, place)
    if not recovery.given:
        return work + response
    if not resource.action:  # otherwise the response is made of whatever the action's output turns out to be
        work, response = work + response, []
    policy = Policy(retry=recovery.retry, on_error=recovery.handler(of_item=False), allow_failure=recovery.goes_on)
    last = value_step(resource, "output", partial(output, id=resource.id))
    return [_group(resource, "tries", [*work, last], policy, publish=as_output(resource)), *response]


def _whole(resource: Resource, steps: list[Step], validations: Validations, recovery: Recovery, nested: bool) -> Step:
    skip, handling = validations.skip, {}
    if nested:  # it fails its outer item, once the other inner resources have had their turn
        failed = value_step(
            resource,
            "failed",
            lambda scope: failed_entry(recovery.own_output(scope), scope["error"]),
            publish=as_output(resource),
        )
        handling = {"on_error": Sequence((failed,)), "allow_failure": lambda scope: not recovery.ends_request(scope)}

    def publish(outer: Scope, scope: Scope, state: str, _: Any) -> None:
        outer["steps"][_state_key(resource.id)] = state

    return _group(
        resource,
        "",
        steps,
        Policy(when=skip and (lambda scope: not skip(scope)), **handling),  # type: ignore[arg-type]
        digest=digest(resource.fields.get("validations")),
        enter=lambda scope, _: {**scope, READABLE: validations.readable},
        publish=publish,
    )


def _state_key(id: str) -> str:
    return f"?{id}"


def state_of(scope: Scope, id: str) -> str:
    """success, warning (something in it failed) or skipped."""
    return str(scope["steps"][_state_key(id)])


def _items(resource: Resource, language: Language) -> Expr:
    fields = resource.fields
    render, is_list = language.loose(fields, "items"), isinstance(fields.get("items"), list)
    names = [to_text(each).strip("{} ").removeprefix("input.") for each in listed(fields, "items")]

    def items(scope: Scope) -> Any:
        entries = render(scope) if is_list else [render(scope)]
        for name, entry in zip(names, entries, strict=True):
            if entry is None:
                raise replies.invalid([rules.missing(name)])
            if not (is_list or isinstance(entry, LIST)):
                raise replies.invalid(
                    [rules.problem(name, "array", f"field '{name}' must be a list, not {type_name(entry)}")]
                )
        if len(entries) == 1 and isinstance(entries[0], LIST):
            return entries[0]  # it may be a list on disk, which then streams
        return [item for entry in entries for item in (entry if isinstance(entry, LIST) else [entry])]

    return items


def _gather(resource: Resource, scope: Scope) -> dict[str, Any]:
    own = output(scope, resource.id)
    result = dict(own) if isinstance(own, dict) else {} if own is None else {"data": own}
    result |= {each.id: output(scope, each.id) for each in resource.inner}
    if failed := [each.id for each in resource.inner if state_of(scope, each.id) == "warning"]:
        raise Failure(f"something failed in {' and '.join(failed)}", kind=INNER, output=result)
    return {"success": True, **result}


def _failure_result(scope: Scope) -> Any:
    entry = scope["result"]  # null if `onError` itself has failed
    return failed_entry(None, scope["error"], item=scope["item"]) if entry is None else entry
