"""An operator's options: its own keys, else inherited variables, else the map named after its family."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats.digdag.frame import FRAME, Variables, merge
from fanfold.formats.digdag.pieces import Piece, joined, to_text
from fanfold.formats.digdag.text import Text, is_fixed
from fanfold.formats.digdag.view import View
from fanfold.formats.document import where
from fanfold.templates import Destination
from fanfold.templates.access import MISSING
from fanfold.templates.tree import Site
from fanfold.values import Scope, secret_variable, type_name

T = TypeVar("T")

# Where the rows of a query may go.
TARGETS = ("insert_into", "create_table", "download_file")
RESULTS = (*TARGETS, "store_last_results")


class Keys(NamedTuple):
    """An operator's keys as they were written."""

    local: Variables
    key: str  # the operator's own, such as `sh>`
    at: Position
    task: str  # its name for --trust-data
    trusted: bool
    find_secret: Callable[[str], str | None]

    @property
    def family(self) -> str:
        start = self.key.removesuffix(">").partition("_")[0]
        return start if start in ("td", "http", "s3") else self.key.removesuffix(">")

    def open_secret(self, name: str) -> str | None:
        """A setting that is kept among the secrets. Were it masked like one, no log could say `true`."""
        return os.environ.get(secret_variable(name)) or self.find_secret(name)

    def position(self, name: str) -> Position:
        return next((where(own, self.at) for own in self.local if own == name), self.at)

    def check(self, parsers: Mapping[str, Callable[[Any], Any]]) -> None:
        """Refuse at load the faulty options that hold no template."""
        for name, parser in parsers.items():
            if (source := self.local.get(name)) is not None and is_fixed(source):
                try:
                    parser(fixed(source))
                except ValueError as error:
                    raise WorkflowError(f"{name}: {error}", self.position(name)) from None


def fixed(source: Any) -> Any:
    """The value of something that `is_fixed`."""
    return View({FRAME: None}).value(source)


class Options(View):
    __slots__ = ("keys",)

    def __init__(self, keys: Keys, scope: Scope, *, reveals: bool = False) -> None:
        super().__init__(scope, keys.task, reveals=reveals)
        self.keys = keys

    def source(self, name: str) -> Any:
        """Not yet rendered, or None."""
        local = self.keys.local
        if name in (self.keys.key, "_parallel", "_retry"):  # these are never inherited
            return local.get(name)
        defaults = self.find(self.keys.family, local)
        default = defaults.get(name) if isinstance(defaults, dict) else None
        if (own := self.find(name, local)) is MISSING or own is None:
            return default
        return merge(default, own) if isinstance(own, dict) else own

    def get(self, name: str, parser: Callable[[Any], T], default: Any = None) -> T:
        source = self.source(name)
        try:
            return default if source is None else parser(self.value(source))
        except ValueError as error:
            raise self.error(name, error) from None

    def need(self, name: str, parser: Callable[[Any], T]) -> T:
        if self.source(name) is None:
            raise self.error(name, "it is required.")
        return self.get(name, parser)

    def members(self, name: str, kind: type[list[Any]] | type[dict[str, Any]], source: Any = MISSING) -> Any:
        """The option, or else `source`, as a list or map whose members are not yet rendered."""
        try:
            found = self.structure(self.source(name) if source is MISSING else source)
        except ValueError as error:
            raise self.error(name, error) from None
        if found is not None and not isinstance(found, kind):
            raise self.error(name, f"expected {type_name(kind())}, but found {type_name(found)}.")
        return found or kind()

    def parts(self, source: Any) -> list[Piece]:
        """As the author's text and the data in it."""
        if isinstance(source, Text):
            pieces = self.pieces(source)
        else:
            value, is_authors = self.judged(source)
            pieces = [to_text(value) if is_authors else (to_text(value), Site(self.keys.key, self.keys.at))]
        return [joined(pieces)] if self.keys.trusted else pieces

    def into(self, destination: Destination, source: Any) -> str:
        return self.spliced(self.parts(source), destination)

    def everything(self) -> Variables:
        local = self.keys.local
        return {str(name): self.value(self.find(name, local)) for name in self.names(local)}

    def optional_secret(self, name: str) -> str | None:
        try:
            return self.secret(name)
        except DataError:
            return None

    def setting(self, name: str, parser: Callable[[Any], T], default: Any = None) -> T:
        """An option that the secret of its name beats."""
        full = f"{self.keys.family}.{name}"
        secret = self.keys.open_secret(self.secret_name(full))
        try:
            return parser(secret) if secret else self.get(name, parser, default)
        except ValueError as error:
            raise self.error(f"the secret {full}", error) from None

    def aws_key(self, name: str) -> str:
        return self.optional_secret(f"aws.s3.{name}") or self.secret(f"aws.{name}")

    def authors(self, name: str, source: Any) -> Any:
        """The value of something that is code, which data must have no part in."""
        value, is_authors = self.judged(source)
        if not (is_authors or self.keys.trusted):
            raise self.error(name, f"data cannot choose this. If you trust it, run with `--trust-data {self.task}`.")
        return value

    def error(self, name: str, reason: object) -> DataError:
        return DataError(f"{name}: {reason}", self.keys.position(name), kind="option")
