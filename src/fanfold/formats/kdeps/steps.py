"""A resource as a step: its validations, and then its body, once or as a fan-out."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from fanfold.formats.definition import Definition
from fanfold.formats.findings import Findings
from fanfold.formats.kdeps.actions import CompileContext
from fanfold.formats.kdeps.body import as_output, checking, group, lower_response, lower_work, value_step
from fanfold.formats.kdeps.items import lower_items
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.language.parser import Uses
from fanfold.formats.kdeps.language.variables import READABLE, output_of, state_key
from fanfold.formats.kdeps.order import Lowered
from fanfold.formats.kdeps.recovery import Recovery, failed_entry
from fanfold.formats.kdeps.resources import Resource, every
from fanfold.formats.kdeps.settings import Settings
from fanfold.formats.kdeps.validations import Validations, lower_validations
from fanfold.formats.lowering import digest
from fanfold.plan import Policy, Sequence, Step
from fanfold.values import Scope


class Lowering(Struct):
    definition: Definition
    settings: Settings
    ids: Collection[str]  # at any depth
    paged: bool
    findings: Findings
    languages: dict[int, Language] = {}

    def language(self, resource: Resource) -> Language:
        trusted = resource.id in self.definition.trust_data
        return self.languages.setdefault(id(resource), Language(self.ids, trusted=trusted))

    def uses(self, resources: list[Resource]) -> list[Uses]:
        """Of these and all inside them. Each is complete once its resource is lowered."""
        return [self.language(each).uses for each in every(resources)]

    def lower(self, resource: Resource, *, nested: bool = False) -> Lowered:
        """After an obstacle, an empty step, so that the other resources are looked at too."""
        inner = [self.lower(each, nested=True) for each in resource.inner]
        with self.findings.collecting(resource.id):
            return self._lower(resource, inner, nested)
        return Lowered(resource, group(resource, "", [], Policy()), list(resource.requires))

    def _lower(self, resource: Resource, inner: list[Lowered], nested: bool) -> Lowered:
        fields, language = resource.fields, self.language(resource)
        context = CompileContext(language, self.settings, self.definition, "items" in fields)
        validations = lower_validations(fields.map("validations"), language, has_items=context.has_items, nested=nested)
        recovery = Recovery(resource, language)
        steps = checking(resource, validations.check)
        if context.has_items:
            steps += lower_items(resource, context, validations, recovery, inner, self.uses([resource]))
        else:
            steps += _once(resource, context, recovery)
        named = [*sorted(language.uses.names), *(id for each in inner for id in each.needs)] if self.paged else []
        needs = [*resource.requires, *(id for id in named if id != resource.id)]
        return Lowered(resource, _whole(resource, steps, validations, recovery, nested), list(dict.fromkeys(needs)))


def _once(resource: Resource, context: CompileContext, recovery: Recovery) -> list[Step]:
    work, response = lower_work(resource, context, recovery), lower_response(resource, context)
    if not recovery.given:
        return work + response
    if not resource.action:  # otherwise the response is made of whatever the action's output turns out to be
        work, response = work + response, []
    policy = Policy(retry=recovery.retry, on_error=recovery.handler(of_item=False), allow_failure=recovery.goes_on)
    last = value_step(resource, "output", output_of(resource.id))
    return [group(resource, "tries", [*work, last], policy, publish=as_output(resource)), *response]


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
        handling["provisional"] = True

    def publish(outer: Scope, scope: Scope, state: str, _: Any) -> None:
        outer["steps"][state_key(resource.id)] = state

    return group(
        resource,
        "",
        steps,
        Policy(when=skip and (lambda scope: not skip(scope)), **handling),  # type: ignore[arg-type]
        digest=digest(resource.fields.get("validations")),
        enter=lambda scope, _: {**scope, READABLE: validations.readable},
        publish=publish,
    )
