"""Walks a plan: window, rate, retry, failure policy, cancellation and replay. It knows no format."""

from fanfold.engine import fanout, flow  # noqa: F401  (each registers the actions that it runs)
from fanfold.engine.execution import Settings
from fanfold.engine.export import export_rows
from fanfold.engine.intake import check_disk
from fanfold.engine.supervisor import Supervisor

__all__ = ["Settings", "Supervisor", "check_disk", "export_rows"]
