"""A flow's revisions are numbered by content: each new text that a run uses takes the next number.

They are kept in the home, as `revisions/<namespace>/<flow>/<number>.<hash>.txt`. They outlast the runs that used
them, or `revision: 1` would name another text once those were pruned.
"""

from hashlib import sha256
from pathlib import Path

from fanfold.formats.definition import Definition
from fanfold.storage.atomic_write import replacing


class Revisions:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._folder = Path(definition.home, "revisions")

    def number(self, flow: str, text: str) -> int:
        known = self._known(flow)
        return next((number for number, hash in known.items() if hash == _hash(text)), max(known, default=0) + 1)

    def is_kept(self, flow: str, number: int) -> bool:
        return number in self._known(flow)

    def text(self, flow: str, number: int) -> str:
        """Empty if that revision is not known, or its text was not kept."""
        hash = self._known(flow).get(number)
        path = self._folder / flow / f"{number}.{hash}.txt"
        return str(self._definition.look_up(f"revision {number} of {flow}", path.read_text)) if hash else ""

    def _known(self, flow: str) -> dict[int, str]:
        names = self._definition.look_up(
            f"revisions of {flow}", lambda: sorted(path.stem for path in (self._folder / flow).glob("[0-9]*.*.txt"))
        )
        return {int(name.partition(".")[0]): name.partition(".")[2] for name in names}


def keep(home: Path, revisions: list[tuple[str, int, str, bool]]) -> None:
    """Each is a flow's name, its number, its text, and whether that may be stored."""
    for flow, number, text, storable in revisions:
        folder = home / "revisions" / flow
        if not any(folder.glob(f"{number}.*.txt")):
            with replacing(folder / f"{number}.{_hash(text)}.txt") as draft:
                draft.write_text(text if storable else "", encoding="utf-8")


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
