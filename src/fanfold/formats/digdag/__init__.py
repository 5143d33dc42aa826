"""Digdag's `.dig` workflows."""

from fanfold.formats.digdag.entry import load

__all__ = ["load"]
