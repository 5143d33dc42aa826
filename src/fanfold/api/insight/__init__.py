"""The part of the facade that pages need. What it reads does not grow with the number of items."""

from fanfold.api.insight.outlines import outline

__all__ = ["outline"]
