"""Tasks as the command line names them: by the end of the full name."""

from fanfold.errors import UsageError, suggest
from fanfold.formats.digdag.files import fields_of
from fanfold.formats.digdag.project import ends_with
from fanfold.formats.fields import Fields


def only(root: Fields, name: str, wanted: str) -> tuple[Fields, str]:
    """A workflow of just the task that is meant, and the name of that task's parent."""
    found: dict[str, tuple[Fields, str]] = {}

    def search(group: Fields, parent: str) -> None:
        for key in (key for key in group.source if key.startswith("+")):
            task = fields_of(group.source[key], group.position(key), key)
            alone = {own: value for own, value in task.source.items() if own not in ("_after", "_background")}
            found[parent + key] = Fields({"_export": root.get("_export"), key: alone}, root.at, root.what), parent
            search(task, parent + key)

    search(root, name)
    matches = [full for full in found if ends_with(full, wanted)]
    if len(matches) > 1:
        raise UsageError(f"{wanted} could be {' or '.join(matches)}. Write more of its name.")
    if not matches:
        known = [full.removeprefix(name) for full in found]
        raise UsageError(f"there is no task {wanted}. {suggest(wanted, known, 'tasks')}")
    return found[matches[0]]
