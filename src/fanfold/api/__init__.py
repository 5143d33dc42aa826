"""The one facade. The command line calls nothing else, and `fanfold` itself offers its main parts."""

from fanfold.api.adhoc import Product, Query, each_job, each_step
from fanfold.api.arguments import settings
from fanfold.api.handle import Run
from fanfold.api.home import get, prune, prune_cache, runs
from fanfold.api.inspection import Report, inspect_file, inspect_folder
from fanfold.api.launch import Job, launch, resume_run
from fanfold.api.owner import Owner, Watcher
from fanfold.api.status import Counts, FanOutStatus, Status
from fanfold.api.view import MASKED, RunView
from fanfold.api.workflows import check, json_schema, prepare, resume, retry, run, with_inputs
from fanfold.formats import FORMATS, Argument
from fanfold.journal import LogLine
from fanfold.plan import options
from fanfold.plan.options import Table
from fanfold.sinks import printed, result_lines
from fanfold.sources import FORMATS as SOURCE_FORMATS
from fanfold.sources import HIDDEN as HIDDEN_CHOICES

__all__ = [
    "FORMATS",
    "HIDDEN_CHOICES",
    "MASKED",
    "SOURCE_FORMATS",
    "Argument",
    "Counts",
    "FanOutStatus",
    "Job",
    "LogLine",
    "Owner",
    "Product",
    "Query",
    "Report",
    "Run",
    "RunView",
    "Status",
    "Table",
    "Watcher",
    "check",
    "each_job",
    "each_step",
    "get",
    "inspect_file",
    "inspect_folder",
    "json_schema",
    "launch",
    "options",
    "prepare",
    "printed",
    "prune",
    "prune_cache",
    "result_lines",
    "resume",
    "resume_run",
    "retry",
    "run",
    "runs",
    "settings",
    "with_inputs",
]
