"""A checked way to take a map of a workflow file apart, and parsers for the values that every format has."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.document import as_map, where
from fanfold.formats.findings import Findings, Unsupported
from fanfold.values import type_name

T = TypeVar("T")


class Fields:
    """A map from a workflow file. A key that is null counts as absent."""

    def __init__(self, source: object, at: Position, what: str) -> None:
        self.source, self.at, self.what = as_map(source, at, what), where(source, at), what

    def __contains__(self, key: str) -> bool:
        return self.source.get(key) is not None

    def only(self, known: Collection[str]) -> "Fields":
        with Findings() as findings:
            for key in (key for key in self.source if key not in known):
                message = f"unknown key {key!r} in {self.what}. {suggest(key, known, 'keys')}"
                findings.add(Unsupported(message, self.position(key), kind=f"the key {key!r}"))
        return self

    def position(self, key: str) -> Position:
        return next((where(own, self.at) for own in self.source if own == key), self.at)

    def error(self, key: str, message: str) -> WorkflowError:
        return WorkflowError(message, self.position(key))

    def need(self, key: str) -> Any:
        if key not in self:
            raise self.error(key, f"{self.what} needs {key!r}.")
        return self.source[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.source[key] if key in self else default

    def parsed(self, key: str, parser: Callable[[Any], T]) -> T | None:
        return self.required(key, parser) if key in self else None

    def required(self, key: str, parser: Callable[[Any], T]) -> T:
        """The value as `parser` reads it. That raises ValueError to refuse it."""
        try:
            return parser(self.need(key))
        except ValueError as error:
            raise self.error(key, f"{key}: {error}") from None

    def flag(self, key: str, default: bool = False) -> bool:
        return self.required(key, boolean) if key in self else default

    def map(self, key: str) -> "Fields":
        return Fields(self.get(key, {}), self.position(key), repr(key))

    def long_form(self, key: str, short: str, beside: Collection[str] = ()) -> "Fields":
        """The map under a key, in which a lone value is the option `short`. Some options may stand `beside` the key."""
        value = self.source.get(key)
        outside = {name: option for name, option in self.source.items() if name in beside and name != key}
        return Fields((value if isinstance(value, dict) else {short: value}) | outside, self.position(key), repr(key))

    def options(self, key: str, short: str, *others: str) -> "Fields":
        """The same for a key whose options are few, and may all stand beside it."""
        return self.long_form(key, short, others).only((short, *others))

    def listed(self, key: str) -> list[Any]:
        """One entry may stand for a list of it."""
        return value if isinstance(value := self.get(key, []), list) else [value]

    def list(self, key: str) -> list[Any]:
        if not isinstance(value := self.get(key, []), list):
            raise self.error(key, f"{key!r} must be a list, not {type_name(value)}. Start each entry with '- '.")
        return value


def boolean(value: object) -> bool:
    if (word := str(value).strip().lower()) in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        return word in ("true", "yes", "on", "1")
    raise ValueError(f"{value!r} is neither true nor false.")


def one_of(*choices: str) -> Callable[[Any], str]:
    def choose(value: object) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is not known. {suggest(value, choices, 'values')}")
        return str(value)

    return choose


def http_method(value: object) -> str:
    return one_of("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")(str(value).upper())


def http_methods(value: object) -> tuple[str, ...]:
    return tuple(map(http_method, value if isinstance(value, list) else [value]))
