"""A resource's `validations`: what skips it, and what refuses the request."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fanfold.formats.fields import Fields, http_methods
from fanfold.formats.kdeps import replies, rules
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.language.operators import to_text
from fanfold.plan import Expr, match_path
from fanfold.templates import Destination

_KEYS = ("methods", "routes", "skip", "check", "error", "required", "rules", "fields", "expr", "params", "headers")


class Validations(NamedTuple):
    skip: Expr | None
    skip_item: Expr | None
    check: Expr | None  # raises a refusal
    check_item: Expr | None
    readable: dict[str, set[str]]


def lower_validations(fields: Fields, language: Language, *, has_items: bool, nested: bool) -> Validations:
    fields.only(_KEYS)

    def split(key: str, per_item: bool) -> tuple[list[Expr], list[Expr]]:
        """Those that are tested once, and those that are tested for each item."""
        parts: tuple[list[Expr], list[Expr]] = ([], [])
        for source in fields.listed(key):
            at = fields.position(key)
            parts[per_item and language.reads_item(source, at)].append(language.condition(source, at))
        return parts

    skip, skip_item = split("skip", has_items)
    check, check_item = split("check", has_items and not nested)
    if methods := fields.parsed("methods", http_methods):
        skip.insert(0, lambda scope: scope["request"]["method"] not in methods)
    if routes := fields.listed("routes"):
        skip.insert(
            0, lambda scope: not any(match_path(str(route), scope["request"]["path"]) is not None for route in routes)
        )
    preflight = _preflight(fields.map("error").only(("code", "message")), language)
    tests = [preflight(check), _input_check(fields, language)]
    return Validations(
        skip=_any(skip),
        skip_item=_any(skip_item),
        check=_any([test for test in tests if test]),
        check_item=preflight(check_item),
        readable={
            "params": set(map(str, fields.list("params"))),
            "headers": {str(name).lower() for name in fields.list("headers")},
        },
    )


def _any(tests: list[Expr]) -> Expr | None:
    return (lambda scope: any(test(scope) for test in tests)) if tests else None


def _preflight(error: Fields, language: Language) -> Callable[[list[Expr]], Expr | None]:
    status = error.parsed("code", replies.status_code) or 400
    message = language.value(error, "message", Destination.TEXT, "Preflight check failed")

    def of(conditions: list[Expr]) -> Expr | None:
        def check(scope: Any) -> None:
            if not all(holds(scope) for holds in conditions):
                raise replies.refusal(status, "PREFLIGHT_FAILED", message(scope))

        return check if conditions else None

    return of


def _input_check(fields: Fields, language: Language) -> Expr | None:
    of_fields = rules.lower_rules(fields)
    conditions = list(zip(fields.listed("expr"), language.conditions(fields, "expr"), strict=True))

    def check(scope: Any) -> None:
        problems = [problem for rule in of_fields for problem in rule(scope)] or [
            rules.problem("", "expression", f"{to_text(source)} does not hold")
            for source, holds in conditions
            if not holds(scope)
        ]
        if problems:
            raise replies.invalid(problems)

    return check if of_fields or conditions else None
