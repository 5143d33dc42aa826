"""The one facade. The command line calls nothing else, and `fanfold` itself offers its main parts."""

from fanfold.api.adhoc import Query, each, each_step
from fanfold.api.home import get, prune, runs
from fanfold.api.launch import Job, launch, take_up
from fanfold.api.owner import Owner, Watcher
from fanfold.api.view import Counts, Run
from fanfold.api.workflows import check, json_schema, prepare, resume, retry, run, settings, with_inputs
from fanfold.formats import FORMATS, Argument, workflow_files
from fanfold.journal import LogLine
from fanfold.sinks import result_lines
from fanfold.sources import FORMATS as SOURCE_FORMATS
from fanfold.templates import literal

__all__ = [
    "FORMATS",
    "SOURCE_FORMATS",
    "Argument",
    "Counts",
    "Job",
    "LogLine",
    "Owner",
    "Query",
    "Run",
    "Watcher",
    "check",
    "each",
    "each_step",
    "get",
    "json_schema",
    "launch",
    "literal",
    "prepare",
    "prune",
    "result_lines",
    "resume",
    "retry",
    "run",
    "runs",
    "settings",
    "take_up",
    "with_inputs",
    "workflow_files",
]
