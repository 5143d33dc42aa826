"""Where a call runs: on a thread, in a local process or on a Dask cluster. Each is a `tasks.base.Executor`.

Worker processes import this package too, so it imports nothing itself. `selection` makes the executor of a run.
"""
