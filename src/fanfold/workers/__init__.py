"""Effects on a Dask cluster. The engine stays here; Dask schedules the calls and recovers from lost workers."""

from fanfold.workers.cluster import connect

__all__ = ["connect"]
