"""Reading and writing an S3 server, against bare obstore."""

import os
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from bench.harness import Bench
from bench.jobs import expect, fanfold, script
from bench.servers import real_server

DEFAULT = False  # it needs a server

FLOW = """
steps:
  - each: {glob: "s3://BUCKET/parts/*.jsonl", rows: true}
    steps:
      - set: null
    save: s3://BUCKET/out.jsonl
"""
ROWS_IN_A_PART = 2000


def measure(bench: Bench) -> Iterator[Figure]:
    parts, megabytes = bench.size(500, quick=100), bench.size(1000, quick=100)
    s3, server = real_server("s3")
    with server as endpoint:
        bucket = s3.Bucket(endpoint, "").another()
        env = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench"}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull}

        def copied(folder: Path) -> None:
            expect("bytes", int(bucket.headers("copy")["Content-Length"]), megabytes << 20)
            bucket.request("DELETE", "/copy")

        bucket.put("large", os.urandom(1 << 20) * megabytes)
        ours, bare = (
            script(name, "store_bytes.py", way, bucket.name, items=megabytes, check=copied, env=env)
            for name, way in (("Fanfold", "fanfold"), ("bare obstore", "obstore"))
        )
        yield bench.against(
            f"An object of {megabytes:,} MiB down and up again; an item is a MiB", ours, bare, share=0.8
        )

        def saved(folder: Path) -> None:
            expect("rows", bucket.get("out.jsonl").count(b"\n"), count)
            bucket.request("DELETE", "/out.jsonl")

        count = parts * ROWS_IN_A_PART
        for part in range(parts):
            numbers = range(part * ROWS_IN_A_PART, (part + 1) * ROWS_IN_A_PART)
            bucket.put(f"parts/{part:04}.jsonl", "".join(f'{{"id": {n}, "name": "item{n}"}}\n' for n in numbers))
        files = {"flow.yaml": FLOW.replace("BUCKET", bucket.name)}
        ours = fanfold("run", "flow.yaml", items=count, check=saved, files=files, env=env)
        bare = script("bare obstore", "store_obstore.py", bucket.name, items=count, check=saved, env=env)
        yield bench.against(f"{count:,} rows from {parts} parts, saved as one object", ours, bare, share=0.8)
