"""`onError`: what becomes of a resource, or of one of its items, that has failed."""

from collections.abc import Mapping
from typing import Any

from fanfold import units
from fanfold.formats.fields import one_of
from fanfold.formats.kdeps import replies
from fanfold.formats.kdeps.actions import KINDS, http
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.language.variables import output
from fanfold.formats.kdeps.resources import Resource
from fanfold.formats.lowering import digest
from fanfold.plan import Retry, Sequence, Step, Value
from fanfold.values import Scope

FAIL, CONTINUE = "fail", "continue"
INNER = "inner"  # the kind of an outer item's failure when something in it has failed


def owner(error: Mapping[str, Any]) -> str:
    """The resource in which an error arose. A step's id is its resource's, and then a colon and its part."""
    return str(error["step"].partition(":")[0])


def failed_entry(output: Any, error: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    return {**(output if isinstance(output, dict) else {}), "success": False, "error": error["message"], **more}


class Recovery:
    def __init__(self, resource: Resource, language: Language) -> None:
        self._resource, self._verdict = resource, f"{resource.id}:onError"
        self._fields = fields = resource.fields.map("onError")
        fields.only(("action", "maxRetries", "retryDelay", "fallback", "when", "expr"))
        self.given = "onError" in resource.fields
        self._action = fields.parsed("action", one_of(FAIL, CONTINUE, "retry")) or FAIL
        self._when = language.conditions(fields, "when")
        self._expressions = language.statements(fields, "expr")
        self._fallback = language.loose(fields, "fallback") if "fallback" in fields else None
        tries = fields.parsed("maxRetries", units.whole) or 1
        delay = fields.parsed("retryDelay", units.duration) or 0
        self.retry = None
        if self._action == "retry":
            self.retry = Retry(
                extra_tries=tries - 1,
                delay_seconds=delay,
                max_delay_seconds=delay,
                factor=1,
                jitter=0,
                applies=self._applies,
                afresh=True,
            )

    def handler(self, *, of_item: bool) -> Sequence:
        """Its output is the resource's, or the item's entry."""
        at, written = self._fields.at, digest(self._fields.source)
        outcome = self._entry if of_item else self._output
        return Sequence(
            (
                Step(id=self._verdict, at=at, action=Value(self._judge), digest=written),
                Step(id=f"{self._resource.id}:fallback", at=at, action=Value(outcome), digest=written),
            )
        )

    def goes_on(self, scope: Scope) -> bool:
        """Asked outside `items`, after the handler."""
        verdict, error = self._verdict_in(scope), scope["error"]
        return verdict == CONTINUE or (verdict != FAIL and http.is_outcome(error))

    def ends_request(self, scope: Scope) -> bool:
        """Asked after the handler, where a failure otherwise ends only its item."""
        error = scope["error"]
        inner_one_did = owner(error) != self._resource.id
        an_item_did = error["step"] == self._resource.id and "item" in error
        return inner_one_did or an_item_did or self._verdict_in(scope) == FAIL

    def own_output(self, scope: Scope) -> Any:
        """What there is of the output, in spite of the error."""
        error, resource = scope["error"], self._resource
        if replies.is_refusal(error):
            return None
        if resource.action and error["step"] == f"{resource.id}:{resource.action}":
            kind = KINDS.get(resource.action)
            return error["output"] or (kind.unanswered(error) if kind else None)
        return error["output"] if error["kind"] == INNER else output(scope, resource.id)

    def _verdict_in(self, scope: Scope) -> Any:
        return scope["steps"].get(self._verdict)

    def _applies(self, scope: Scope) -> bool:
        return self.given and (not self._when or any(holds(scope) for holds in self._when))

    def _judge(self, scope: Scope) -> str | None:
        if not self._applies(scope):
            return None
        self._expressions(scope)
        return self._action

    def _output(self, scope: Scope) -> Any:
        own = self.own_output(scope)
        if self._verdict_in(scope) != CONTINUE:
            return own
        if self._fallback:
            return self._fallback(scope)
        return {
            **(own if isinstance(own, dict) else {}),
            "_error": {"message": scope["error"]["message"], "handled": True},
        }

    def _entry(self, scope: Scope) -> Any:
        own = self._output(scope)
        is_plain_fallback = self._fallback and self._verdict_in(scope) == CONTINUE and not isinstance(own, dict)
        return own if is_plain_fallback else failed_entry(own, scope["error"], item=scope["item"])
