"""On the coordinator: puts in place what a call wrote. It never replaces or removes what that call has not seen."""

import asyncio
import filecmp
import os
import shutil
import threading
from pathlib import Path
from typing import Any

from fanfold.errors import DataError
from fanfold.executors.dask import freight
from fanfold.executors.dask.luggage import under
from fanfold.executors.dask.messages import Call, Change, Reply, changed, digest
from fanfold.tasks import Context
from fanfold.values import File

_placing = threading.Lock()  # between the look at a file and the change to it

_OUTSIDE = "it is outside the workflow's folder. Write it under that folder."
_UNSEEN = (
    "a file of that name is here, and the worker had no copy of it. "
    "Write a file for each item, or name this one in the command so that it travels."
)
_OVERTAKEN = "it has changed here since the worker got its copy. Write a file for each item, or set concurrency to 1."


async def unpack(reply: Reply, call: Call, context: Context, arrivals: str) -> None:
    """The reply's files are in its crate or under `arrivals`. A change that is refused fails the call."""
    refusals = await asyncio.to_thread(_apply, reply, call, context, arrivals)

    def keep(name: str, path: str) -> Path:
        return Path(arrivals + name).rename(context.new_folder() / Path(path).name)

    for path in refusals.keys() & reply.files.keys():
        refusals[path] += f" The worker's version is {keep(reply.files[path].name, path)}."
    places = {path: keep(name, path) for path, name in reply.made.items()}

    def here(leaf: Any) -> Any:
        if isinstance(leaf, File) and (leaf.path in places or leaf.path in reply.files) and leaf.path not in refusals:
            file = File.at(places.get(leaf.path, leaf.path))
            file.mime_type = leaf.mime_type
            return file
        return leaf

    reply.output, reply.failure = changed(reply.output, here), changed(reply.failure, here)
    for path, reason in refusals.items():
        message = f"what the worker did to {path} is not done here: {reason}"
        if reply.failure:
            context.log(message, "warning")
        else:
            reply.failure = DataError(message, kind="conflict").fields()


def _apply(reply: Reply, call: Call, context: Context, arrivals: str) -> dict[str, str]:
    """Gives the reason for each file that is left as it is."""
    freight.unload(reply.crate or [], arrivals)
    # A worker may write only where the command could be expected to: beside its inputs, or under its folders.
    roots = {context.folder, context.run_folder, *(Path(name).parent for name in call.files)}
    for folder in reply.folders:
        if under(path := Path(os.path.normpath(folder)), roots):
            path.mkdir(parents=True, exist_ok=True)
    refusals = {}
    for name, change in reply.files.items():
        path = Path(os.path.normpath(name))
        if reason := _place(path, Path(arrivals + change.name), change) if under(path, roots) else _OUTSIDE:
            refusals[name] = reason
    for name in () if refusals else reply.removed.keys() & call.files:  # a move that is refused keeps its source
        with _placing:
            if os.path.exists(name) and digest(name) != reply.removed[name]:
                refusals[name] = _OVERTAKEN
            else:
                Path(name).unlink(missing_ok=True)
    return refusals


def _place(path: Path, arrived: Path, change: Change) -> str | None:
    """Gives the reason if it cannot."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _placing:
        if not change.appended and path.exists() and digest(path) != change.seen:
            same = filecmp.cmp(path, arrived, shallow=False)
            return None if same else _OVERTAKEN if change.seen else _UNSEEN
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
