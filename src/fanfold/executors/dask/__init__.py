"""Effects on a Dask cluster. The engine stays here; Dask schedules the calls and recovers from lost workers."""

from contextlib import AbstractContextManager
from typing import Any

from fanfold.tasks.base import Remote

__all__ = ["connect"]


def connect(cluster: Any) -> AbstractContextManager[Remote]:
    """`cluster` is a scheduler's address, a Dask cluster, or a client, which stays open. Raises UsageError."""
    from fanfold.executors.dask.cluster import connected

    return connected(cluster)
