"""Calls on a Dask cluster. The engine stays here; Dask schedules the chunks and recovers from lost workers.

On the coordinator: `executor` makes a call, `dispatcher` puts it in a chunk, and `link` talks to a running chunk.
On a worker: `worker` is what Dask calls, `execution` runs one chunk, and `session` holds what a run's chunks share.
"""
