"""On the coordinator: puts in place what a call wrote. It never replaces or removes what that call has not seen."""

import asyncio
import filecmp
import os
import shutil
import threading
from pathlib import Path
from typing import Any

from fanfold.errors import DataError
from fanfold.executors.dask import file_transfer
from fanfold.executors.dask.input_files import stamp, under
from fanfold.executors.dask.messages import Change, Inputs, Outputs, changed, digest, is_local
from fanfold.tasks import Context
from fanfold.values import File

_placing = threading.Lock()  # between the look at a file and the change to it

_OUTSIDE = "it is outside the workflow's folder. Write it under that folder."
_UNSEEN = (
    "a file of that name is here, and the worker had no copy of it. "
    "Write a file for each item, or name this one in `output_files`."
)
_OVERTAKEN = "it has changed here since the worker got its copy. Write a file for each item, or set concurrency to 1."


async def put_in_place(
    outcome: list[Any], outputs: Outputs, inputs: Inputs, context: Context, arrivals: str
) -> list[Any]:
    """Gives the call's output and failure with this disk's files in them. A change that is refused fails the call.

    The files are among `outputs` or under `arrivals`.
    """
    refusals = await asyncio.to_thread(_apply, outputs, inputs, context, arrivals)

    def keep(name: str, path: str) -> Path:
        return Path(arrivals + name).rename(context.new_folder() / Path(path).name)

    for path in refusals.keys() & outputs.files.keys():
        refusals[path] += f" The worker's version is {keep(outputs.files[path].name, path)}."
    places = {path: keep(name, path) for path, name in outputs.made.items()}

    def here(leaf: Any) -> Any:
        if is_local(leaf) and (leaf.path in places or leaf.path in outputs.files) and leaf.path not in refusals:
            file = File.at(places.get(leaf.path, leaf.path))
            file.mime_type = leaf.mime_type
            return file
        return leaf

    output, failure = changed(outcome, here)
    for path, reason in refusals.items():
        message = f"what the worker did to {path} is not done here: {reason}"
        if failure:
            context.log(message, "warning")
        else:
            failure = DataError(message, kind="conflict").fields()
    return [output, failure]


def _apply(outputs: Outputs, inputs: Inputs, context: Context, arrivals: str) -> dict[str, str]:
    """Gives the reason for each file that is left as it is."""
    file_transfer.write(outputs.pieces or [], arrivals)
    # A worker may write only where the command could be expected to: beside its inputs, or under its folders.
    roots = {context.folder, context.run_folder, *(Path(name).parent for name in inputs.files)}
    for folder in outputs.folders:
        if under(path := Path(os.path.normpath(folder)), roots):
            path.mkdir(parents=True, exist_ok=True)
    refusals = {}
    for name, change in outputs.files.items():
        path, replaceable = Path(os.path.normpath(name)), inputs.replaces.get(name)
        arrived = Path(arrivals + change.name)
        if reason := _place(path, arrived, change, replaceable) if under(path, roots) else _OUTSIDE:
            refusals[name] = reason
    for name in () if refusals else outputs.removed.keys() & inputs.files:  # a move that is refused keeps its source
        with _placing:
            if os.path.exists(name) and digest(name) != outputs.removed[name]:
                refusals[name] = _OVERTAKEN
            else:
                Path(name).unlink(missing_ok=True)
    return refusals


def _place(path: Path, arrived: Path, change: Change, replaceable: tuple[int, int] | None) -> str | None:
    """Gives the reason if it cannot. `replaceable` is the stamp that a declared output had when the call was sent."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _placing:
        if not change.appended and path.exists() and stamp(path) != replaceable and digest(path) != change.seen:
            same = filecmp.cmp(path, arrived, shallow=False)
            return None if same else _OVERTAKEN if change.seen or replaceable else _UNSEEN
        # In place, as the command would have: a format may hold it open.
        with arrived.open("rb") as source, path.open("ab" if change.appended else "wb") as file:
            shutil.copyfileobj(source, file)
        shutil.copymode(arrived, path)
        os.utime(path)
        written = os.open(path, os.O_RDONLY)
    try:
        os.fsync(written)  # before the record that says that it was made
    finally:
        os.close(written)
    return None
