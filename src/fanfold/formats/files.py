"""Workflow files on disk: finding them, reading them, and naming them in a message."""

import os
from collections.abc import Iterator
from pathlib import Path

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.findings import Unsupported
from fanfold.formats.outline import outline
from fanfold.formats.registry import format_of

MAX_FILE_BYTES = 4 << 20
SUFFIXES = (".yaml", ".yml", ".json", ".dig")


def shown(path: Path) -> str:
    """A path as short as the user would write it."""
    return min(os.path.relpath(path), str(path), key=len)


def read_text(path: Path, at: Position | None = None) -> str:
    name = shown(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise WorkflowError(f"{name} is over the limit of 4 MiB. Keep the data in a file of its own.", at)
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except FileNotFoundError:
        beside = os.listdir(path.parent) if path.parent.is_dir() else []
        message = f"there is no file {name}. {suggest(path.name, beside, 'files')}"
        raise Unsupported(message, at, kind="a missing file") from None
    except OSError as error:
        raise WorkflowError(f"cannot read {name}: {error.strerror}.", at) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkflowError("this is not UTF-8 text. Save it with the encoding UTF-8.", Position(name, line)) from None


def is_searched(folder: str) -> bool:
    """A hidden folder may be a home, whose runs keep copies of workflows."""
    return not folder.startswith(".") and folder != "node_modules"


def files_under(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(filter(is_searched, folders))
        yield from (Path(root, name) for name in sorted(names))


def workflow_files(folder: Path) -> list[Path]:
    """The files under a folder that look like workflows. One that cannot be read is listed, so that it is reported."""
    return [path for path in files_under(folder) if path.name.lower().endswith(SUFFIXES) and _is_workflow(path)]


def _is_workflow(path: Path) -> bool:
    is_json = path.suffix.lower() == ".json"
    try:
        text = read_text(path)
    except WorkflowError:
        return not is_json
    format = format_of(document := outline(text), path)
    if format == "kdeps":
        return path.parent.name != "resources" and not is_json  # or it is a part of the workflow.yaml above it
    # Much other JSON has `steps`, `resources` or a `namespace` too.
    return format is not None and (not is_json or format == "digibee" or "id" in document)
