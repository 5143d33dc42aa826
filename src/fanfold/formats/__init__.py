"""From workflow files to a plan. Each format has a folder, and only lowers: it runs nothing."""

from fanfold.formats.definition import FORMATS, Definition, load
from fanfold.formats.inputs import Argument

__all__ = ["FORMATS", "Argument", "Definition", "load"]
