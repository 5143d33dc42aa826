"""What the components of one pipeline share while they are lowered."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from fanfold.errors import Position
from fanfold.formats.digibee.roots import Roots
from fanfold.formats.findings import Findings
from fanfold.plan import Sequence


class LowerTrack(Protocol):
    def __call__(self, name: str, at: Position, *, in_loop: bool) -> Sequence: ...


class CompileContext(Struct, frozen=True, kw_only=True):
    roots: Roots
    policy: str
    findings: Findings
    lower_track: LowerTrack
    include: Callable[[str, int, Position], str]  # from a pipeline's name and major version to its key in the plan
    statuses: dict[str, int]  # of the steps that throw an error without a `code` in it
