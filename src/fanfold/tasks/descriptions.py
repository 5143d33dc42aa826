"""A task's options as a dry run prints them."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import msgspec

from fanfold.values import CREDENTIAL, to_text


def describe_options(options: msgspec.Struct, first: str) -> str:
    """The option `first`, and under it the others that are set."""
    return to_text(getattr(options, first)) + other_options(options, [first])


def other_options(options: msgspec.Struct, shown: Collection[str]) -> str:
    values = ((name, getattr(options, name), usual) for name, usual in _defaults(type(options)))
    return details({name: value for name, value, usual in values if name not in shown and value != usual})


def details(values: Mapping[str, Any]) -> str:
    """A line for each. They are comments, so that a list of commands stays a script."""
    lines = (f"{name}: {to_text(value)}" for name, value in _masked(values).items())
    return "".join("\n#   " + line.replace("\n", "\n#     ") for line in lines)


def _masked(value: Any) -> Any:
    """Also the credentials that come from an item, which no run takes for secrets."""
    if isinstance(value, msgspec.Struct):
        value = {name: member for name, member in msgspec.structs.asdict(value).items() if member is not None}
    if isinstance(value, Mapping):
        return {key: "***" if CREDENTIAL.fullmatch(str(key)) else _masked(member) for key, member in value.items()}
    return value


@cache
def _defaults(kind: type[msgspec.Struct]) -> list[tuple[str, Any]]:
    return [
        (field.name, field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory())
        for field in msgspec.structs.fields(kind)
    ]
