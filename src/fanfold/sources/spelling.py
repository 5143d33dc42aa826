"""A source's option in a message, as the user would write it in the interface at hand."""

from typing import Literal, Protocol

from fanfold.values import to_text

Spelling = Literal["workflow", "command", "python"]


class Spell(Protocol):
    def __call__(self, name: str, value: str | int | None = None) -> str: ...


def _key(name: str, value: str | int | None = None) -> str:
    return f"`{name}`" if value is None else f"`{name}: {to_text(value)}`"


def _flag(name: str, value: str | int | None = None) -> str:
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


def _argument(name: str, value: str | int | None = None) -> str:
    written = "..." if value is None else f'"{value}"' if isinstance(value, str) else value
    return f'read={{"{name}": {written}}}'


def beside_file(source: str) -> Spell:
    """For a workflow that names only the file, and has to write a map to give an option."""
    return lambda name, value=None: f'{{file: "{source}", {name}: {"..." if value is None else to_text(value)}}}'


SPELLINGS: dict[Spelling, Spell] = {"workflow": _key, "command": _flag, "python": _argument}
