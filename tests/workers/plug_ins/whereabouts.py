"""Tasks of another package, which say where they ran."""

import os

from fanfold.tasks import Options, TaskType
from fanfold.values import File


class Note(Options):
    text: str


async def perform(options, context):
    (path := context.new_folder() / "note.txt").write_text(options.text)
    return {"pid": os.getpid(), "note": File.at(path)}


MOVES = TaskType(options=Note, perform=perform, short="text")
STAYS = TaskType(options=Note, perform=perform, short="text", stays=True)
