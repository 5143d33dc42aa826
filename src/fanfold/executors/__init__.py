"""Where a call runs: on a thread, in a local process or on a Dask cluster."""
