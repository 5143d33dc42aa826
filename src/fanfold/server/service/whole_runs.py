"""Running all items of a run that was a sample, with the same inputs."""

import shutil
from typing import Any

from msgspec.structs import replace

from fanfold.api import Job, RunView
from fanfold.api.continuity import obstacle as obstacle_to_resuming
from fanfold.engine import Settings
from fanfold.errors import UsageError
from fanfold.formats import load
from fanfold.journal import Journal, sync_tree
from fanfold.server.service.trigger_context import TriggerContext
from fanfold.values import File, LazyList


def obstacle(sample: RunView) -> str | None:
    definition = sample.definition()
    with sample.reader() as reader:
        if definition.job and (reader.metadata.given or definition.job.source.get("unread")):
            return "its items came from a pipe or from Python. Give that command again, without the sample."
        _ = reader.metadata.given, definition.job and reader.metadata.definition
        if reader.codec.has_masked:
            return "it was given a secret, which a run does not keep. Start it again, without the sample."
    return obstacle_to_resuming(sample, reloads=False)


def job_for(sample: RunView) -> Job:
    """Equal for each call, so that a second press of the button finds the first one's run."""
    status = sample.status()
    if reason := obstacle(sample) if status["sample"] else "this run is no sample.":
        raise UsageError(f"nothing was started, since {reason}")
    definition = sample.definition().reloaded()
    plan = load(definition)
    with sample.reader() as reader:
        settings, labels = reader.metadata.settings, reader.metadata.about["labels"]

    def stage(journal: Journal) -> tuple[dict[str, Any], dict[str, Any]]:
        context = TriggerContext(plan, journal.vault, journal.path.parent)

        def copied(value: Any) -> Any:
            """What lives in the sample's folder, which may be pruned."""
            if isinstance(value, File) and value.path.startswith(f"{sample.folder.path}/"):
                copy = File.at(shutil.copy(value.path, folder := context.new_folder()))
                sync_tree(folder)
                copy.mime_type = value.mime_type
                return copy
            if isinstance(value, LazyList):
                for _ in journal.fill(stored := journal.new_list(), value):
                    pass
                return stored
            return {key: copied(member) for key, member in value.items()} if isinstance(value, dict) else value

        with sample.reader() as reader:
            return copied(reader.metadata.given), {}

    return Job(
        definition=definition,
        plan=plan,
        identity=["whole", sample.id],
        settings=replace(Settings(**settings), sample=None),
        labels=labels,
        served=status["served"],
        stage=stage,
    )
