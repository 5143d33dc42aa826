"""Result files and tables. Everything here streams; a format's code is imported at first use."""

from fanfold.sinks.changes import Changes
from fanfold.sinks.outputs import printed
from fanfold.sinks.results import check_target, result_lines, write_results

__all__ = ["Changes", "check_target", "printed", "result_lines", "write_results"]
