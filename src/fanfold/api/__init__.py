"""The one facade. The command line calls nothing else, and `fanfold` itself offers its main parts."""

from fanfold.api.each import each, each_step
from fanfold.api.home import get, prune, runs
from fanfold.api.owner import Watcher
from fanfold.api.start import check, resume, retry, run
from fanfold.api.view import Counts, Run
from fanfold.formats import FORMATS, Argument
from fanfold.items import FORMATS as SOURCE_FORMATS
from fanfold.items import result_lines
from fanfold.journal import LogLine
from fanfold.templates import literal

__all__ = [
    "FORMATS",
    "SOURCE_FORMATS",
    "Argument",
    "Counts",
    "LogLine",
    "Run",
    "Watcher",
    "check",
    "each",
    "each_step",
    "get",
    "literal",
    "prune",
    "result_lines",
    "resume",
    "retry",
    "run",
    "runs",
]
