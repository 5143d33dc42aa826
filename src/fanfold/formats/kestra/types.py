"""The task and trigger types that run here, by their names of today and of earlier versions."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from fanfold.errors import suggest

PLUGIN = "io.kestra.plugin."

# Each names the function that lowers it. A module is imported only for a flow that needs it.
FLOWABLE = {
    "core.flow.Sequential": "groups.sequential",
    "core.flow.AllowFailure": "groups.sequential",
    "core.flow.Parallel": "groups.parallel",
    "core.flow.Dag": "groups.dag",
    "core.flow.If": "groups.if_",
    "core.flow.Switch": "groups.switch",
    "core.flow.ForEach": "loops.for_each",
    "core.flow.EachSequential": "loops.each_sequential",
    "core.flow.EachParallel": "loops.each_parallel",
    "core.flow.Loop": "iterations.loop",
    "core.flow.ForEachItem": "foreachitem.for_each_item",
    "core.flow.Subflow": "subflows.subflow",
}
RUNNABLE = {
    "core.flow.Sleep": "tasks.core.sleep",
    "core.log.Log": "tasks.core.log",
    "core.debug.Echo": "tasks.core.echo",
    "core.debug.Return": "tasks.core.return_",
    "core.output.OutputValues": "tasks.core.output_values",
    "core.execution.Fail": "tasks.core.fail",
    "core.execution.Assert": "tasks.core.assert_",
    "core.execution.Labels": "tasks.core.labels",
    "core.storage.Split": "tasks.files.split",
    "core.storage.Concat": "tasks.files.concat",
    "core.storage.Size": "tasks.files.size",
    "core.kv.Set": "tasks.kv.set_",
    "core.kv.Get": "tasks.kv.get",
    "core.kv.Delete": "tasks.kv.delete",
    "core.kv.GetKeys": "tasks.kv.get_keys",
    "core.http.Request": "tasks.http.request",
    "core.http.Download": "tasks.http.download",
    "scripts.shell.Commands": "tasks.scripts.shell_commands",
    "scripts.shell.Script": "tasks.scripts.shell_script",
    "scripts.python.Commands": "tasks.scripts.python_commands",
    "scripts.python.Script": "tasks.scripts.python_script",
    "jdbc.duckdb.Query": "tasks.query.duckdb",
    "jdbc.postgresql.Query": "tasks.query.postgresql",
    "serdes.json.JsonToIon": "tasks.serdes.json_to_ion",
    "serdes.json.IonToJson": "tasks.serdes.ion_to_json",
    "serdes.csv.CsvToIon": "tasks.serdes.csv_to_ion",
    "serdes.csv.IonToCsv": "tasks.serdes.ion_to_csv",
    "aws.s3.List": "tasks.s3.list_",
    "aws.s3.Download": "tasks.s3.download",
    "aws.s3.Upload": "tasks.s3.upload",
}
TASKS = FLOWABLE | RUNNABLE
TRIGGERS = {
    "core.trigger.Schedule": "triggers.schedule",
    "core.trigger.Webhook": "triggers.webhook",
    "aws.s3.Trigger": "tasks.s3.trigger",
}

_OLD_PACKAGES = {
    "io.kestra.core.tasks.flows.": "core.flow.",
    "io.kestra.core.tasks.log.": "core.log.",
    "io.kestra.core.tasks.debugs.": "core.debug.",
    "io.kestra.core.tasks.executions.": "core.execution.",
    "io.kestra.core.tasks.storages.": "core.storage.",
    "io.kestra.core.models.triggers.types.": "core.trigger.",
    "io.kestra.plugin.fs.http.": "core.http.",
    PLUGIN: "",
}
_OLD_NAMES = {
    "core.flow.Flow": "core.flow.Subflow",
    "serdes.json.JsonReader": "serdes.json.JsonToIon",
    "serdes.json.JsonWriter": "serdes.json.IonToJson",
    "serdes.csv.CsvReader": "serdes.csv.CsvToIon",
    "serdes.csv.CsvWriter": "serdes.csv.IonToCsv",
}


def canonical(written: str) -> str:
    """Today's name, without `io.kestra.plugin.`; empty for a type from elsewhere."""
    name = next((new + written.removeprefix(old) for old, new in _OLD_PACKAGES.items() if written.startswith(old)), "")
    return _OLD_NAMES.get(name, name)


def unknown(written: str, known: Mapping[str, str]) -> str:
    """Two types of different plugins look alike too, so only a slip of the pen gets a guess."""
    from difflib import get_close_matches

    near = get_close_matches(canonical(written) or written.removeprefix(PLUGIN), known, cutoff=0.88)
    return f"the type {written} is not supported." + (f" {suggest(written, [PLUGIN + near[0]])}" if near else "")


def function(path: str) -> Callable[..., Any]:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]
