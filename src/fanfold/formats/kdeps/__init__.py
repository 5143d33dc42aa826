"""KDeps workflows, in the flat, the wrapped and the page dialect."""

from fanfold.formats.kdeps.workflow import load

__all__ = ["load"]
