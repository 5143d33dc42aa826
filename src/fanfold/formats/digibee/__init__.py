"""Digibee's pipelines, as its platform exports them or as they are copied from its canvas."""

from fanfold.formats.digibee.pipeline import load

__all__ = ["load"]
