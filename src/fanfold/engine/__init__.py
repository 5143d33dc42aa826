"""Walks a plan: replay, effects, limits and fan-outs. It knows no format and no task."""

import fanfold.engine.fanout.step
import fanfold.engine.flow  # noqa: F401  (each registers the actions that it runs)
from fanfold.engine.execution import Settings
from fanfold.engine.fanout.intake import check_disk
from fanfold.engine.fanout.saving import export_rows, save_again_if_lost
from fanfold.engine.fanout.targets import refuse_replacing
from fanfold.engine.supervisor import Supervisor

__all__ = ["Settings", "Supervisor", "check_disk", "export_rows", "refuse_replacing", "save_again_if_lost"]
