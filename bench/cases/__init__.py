"""One module per group. Its docstring says what it times, and its `measure(bench)` yields figures.

    def measure(bench: Bench) -> Iterator[Figure]:
        count = bench.size(100_000, quick=10_000)
        job = fanfold("run", "flow.yaml", "-i", f"items={bench.items(count)}", items=count, files={"flow.yaml": FLOW})
        yield bench.against_huey("rows that log", job, times=15)

A module that sets `DEFAULT = False` runs only when it is named.
"""
