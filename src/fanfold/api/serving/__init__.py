"""The part of the facade that a server needs. All of it blocks, and may be called from any thread."""

from fanfold.api.serving.jobs import Text, Upload
from fanfold.api.serving.owned import Overloaded, Stopping
from fanfold.api.serving.reports import log
from fanfold.api.serving.service import Limits, Service
from fanfold.api.serving.shelf import NotFound, Served
from fanfold.plan import Reply, Route
from fanfold.plan.triggers import match_path

__all__ = [
    "Limits",
    "NotFound",
    "Overloaded",
    "Reply",
    "Route",
    "Served",
    "Service",
    "Stopping",
    "Text",
    "Upload",
    "log",
    "match_path",
]
