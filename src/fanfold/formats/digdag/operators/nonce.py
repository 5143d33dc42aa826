"""A step's idempotency key is the same on every attempt, but when its group is tried again its work must run again."""

import uuid

from fanfold.formats.digdag.context import Operator
from fanfold.plan import Step, Value
from fanfold.templates import HOST
from fanfold.values import Scope


def nonce_step(operator: Operator, digest: int) -> Step:
    """Its output is new for each such try, and the same after a crash."""
    return operator.step("^key", Value(_draw), digest=digest)


def _draw(scope: Scope) -> str:
    scope[HOST].observed()
    return uuid.uuid4().hex[:12]
