"""What the actions share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fanfold.formats.definition import Definition
from fanfold.formats.fields import Fields
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.settings import Settings
from fanfold.plan import Task


class CompileContext(NamedTuple):
    language: Language
    settings: Settings
    definition: Definition
    has_items: bool  # of its own


class Kind(NamedTuple):
    keys: tuple[str, ...]
    lower: Callable[[Fields, CompileContext], Task]
    timeout_seconds: float | None = 30
    # The output of a failure that has none of its own, such as a time-out.
    unanswered: Callable[[Mapping[str, Any]], dict[str, Any] | None] = lambda error: None
