"""From workflow files to a plan. Each format has a folder, and only lowers: it runs nothing."""

from fanfold.formats.definition import Definition, EachJob, load
from fanfold.formats.files import workflow_files
from fanfold.formats.inputs import Argument
from fanfold.formats.registry import FORMATS

__all__ = ["FORMATS", "Argument", "Definition", "EachJob", "load", "workflow_files"]
