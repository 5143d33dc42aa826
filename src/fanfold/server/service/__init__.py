"""What a server does apart from HTTP. All of it blocks, and may be called from any thread."""

from fanfold.plan import Reply, Route
from fanfold.plan.triggers import match_path
from fanfold.server.service.active_runs import Overloaded, Stopping
from fanfold.server.service.jobs import Text, Upload
from fanfold.server.service.problems import log
from fanfold.server.service.registry import Served
from fanfold.server.service.service import Limits, Service

__all__ = [
    "Limits",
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
